// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Builds and attaches the filter that sends each CID to its worker's socket. */

#include <linux/filter.h>
#include <sys/socket.h>

#include "steering.h"

#define DCID_OFFSET	1
#define GOLDEN_RATIO	0x61c88647
#define PROGRAM_MAX	96

#define LEN(code)	(sizeof(code) / sizeof(*(code)))
#define IP(offset)	(SKF_NET_OFF + (offset))

/*
 * Hashes the client's address and port. The kernel's own hash would also pick
 * the sockets of another process that has bound the port.
 */
static const struct sock_filter hash_client[] = {
	BPF_STMT(BPF_LD | BPF_B | BPF_ABS, IP(0)),
	BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 6 << 4, 5, 0),
	/* IPv4: the port lies behind a header of any length. */
	BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, IP(0)),
	BPF_STMT(BPF_LD | BPF_H | BPF_IND, IP(0)),
	BPF_STMT(BPF_MISC | BPF_TAX, 0),
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, IP(12)),
	BPF_STMT(BPF_JMP | BPF_JA, 6),
	/* IPv6: the port, and the ends of the prefix and of the address. */
	BPF_STMT(BPF_LD | BPF_H | BPF_ABS, IP(40)),
	BPF_STMT(BPF_MISC | BPF_TAX, 0),
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, IP(12)),
	BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
	BPF_STMT(BPF_MISC | BPF_TAX, 0),
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, IP(20)),
	/* Both */
	BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, GOLDEN_RATIO),
	BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
	BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, GOLDEN_RATIO),
	BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 16),
};

static void emit(struct sock_fprog *program, const struct sock_filter *code, size_t len)
{
	memcpy(program->filter + program->len, code, len * sizeof(*code));
	program->len += len;
}

static int attach(const struct sock_fprog *program, int fd)
{
	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, program, sizeof(*program));
}

int qlb_steering_attach(const struct qlb_steering *steering, struct qlb_places places, int fd)
{
	/* A handshake stays on one address, so long headers go by that. */
	const struct sock_filter select_slot[] = {
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, QLB_QUIC_LONG_FORM, 2 + 3 * QLB_CID_SLOTS, 0),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, DCID_OFFSET),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, QLB_CID_SLOT_SHIFT),
	};
	const struct sock_filter return_place[] = {
		BPF_STMT(BPF_ALU | BPF_ADD | BPF_K, places.rotation),
		BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, steering->workers),
		BPF_STMT(BPF_ALU | BPF_ADD | BPF_K, places.first),
		BPF_STMT(BPF_RET | BPF_A, 0),
	};
	struct sock_filter code[PROGRAM_MAX];
	struct sock_fprog program = { .filter = code };
	unsigned int slot;

	emit(&program, select_slot, LEN(select_slot));
	for (slot = 0; slot < QLB_CID_SLOTS; slot++) {
		u8 offset = steering->offset[slot];
		const struct sock_filter read_worker[] = {
			BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, slot, offset ? 0 : 2, 2),
			BPF_STMT(BPF_LD | BPF_B | BPF_ABS, DCID_OFFSET + offset),
			BPF_STMT(BPF_JMP | BPF_JA,
				 3 * (QLB_CID_SLOTS - 1 - slot) + LEN(hash_client)),
		};

		emit(&program, read_worker, LEN(read_worker));
	}
	emit(&program, hash_client, LEN(hash_client));
	emit(&program, return_place, LEN(return_place));
	return attach(&program, fd);
}

int qlb_steering_attach_fixed(unsigned int place, int fd)
{
	struct sock_filter code = BPF_STMT(BPF_RET | BPF_K, place);

	return attach(&(struct sock_fprog){ 1, &code }, fd);
}
