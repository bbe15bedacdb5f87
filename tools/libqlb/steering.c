// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Builds and attaches the filter that sends each CID to its worker's socket. */

#include <linux/filter.h>
#include <sys/socket.h>

#include "steering.h"

/* An index past the group's end leaves the choice to the kernel's address hash. */
#define BY_ADDRESS	0xffffffff
#define DCID_OFFSET	1

#define SELECT_LEN	5
#define SLOT_LEN	4

/* A handshake stays on one address, so long headers need no steering. */
static const struct sock_filter select_slot[SELECT_LEN] = {
	BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
	BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, QLB_QUIC_LONG_FORM, 0, 1),
	BPF_STMT(BPF_RET | BPF_K, BY_ADDRESS),
	BPF_STMT(BPF_LD | BPF_B | BPF_ABS, DCID_OFFSET),
	BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, QLB_CID_SLOT_SHIFT),
};

int qlb_steering_attach(const struct qlb_steering *steering, int fd)
{
	struct sock_filter code[SELECT_LEN + QLB_CID_SLOTS * SLOT_LEN + 1];
	struct sock_fprog program = { .len = SELECT_LEN, .filter = code };
	unsigned int slot;

	memcpy(code, select_slot, sizeof(select_slot));
	for (slot = 0; slot < QLB_CID_SLOTS; slot++) {
		const struct sock_filter read_worker[SLOT_LEN] = {
			BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, slot, 0, SLOT_LEN - 1),
			BPF_STMT(BPF_LD | BPF_B | BPF_ABS, DCID_OFFSET + steering->offset[slot]),
			BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, steering->workers),
			BPF_STMT(BPF_RET | BPF_A, 0),
		};

		if (steering->offset[slot]) {
			memcpy(code + program.len, read_worker, sizeof(read_worker));
			program.len += SLOT_LEN;
		}
	}
	code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, BY_ADDRESS);

	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program));
}
