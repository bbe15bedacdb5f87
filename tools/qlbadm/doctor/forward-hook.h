/* SPDX-License-Identifier: GPL-2.0-only */
/* Netfilter's forward hook: who is on it, and how many packets go in and come out. */
#ifndef QLBADM_DOCTOR_FORWARD_HOOK_H
#define QLBADM_DOCTOR_FORWARD_HOOK_H

#include "common/netlink/netlink.h"

/* The packets to an address and port or, for replies, from it. */
struct tally {
	struct address address;
	uint8_t protocol;
	bool reply;
	uint64_t entered, left;
};

struct forward_counters {
	struct tally *tallies;		/* the caller's, made with append() */
	size_t n_tallies;
	struct mnl_socket *socket;
	int error;			/* the first errno; later requests are not sent */
};

/* Those of nftables and of both kinds of iptables, with commas between; empty if none. */
struct long_text forward_chains(void);

/* Counting changes no verdict, and ends with forward_counters_free() or with the process. */
void forward_counters_start(struct forward_counters *counters);
void forward_counters_read(struct forward_counters *counters);
void forward_counters_free(struct forward_counters *counters);
/* After the start. NULL if the address, protocol and direction of @key are not counted. */
struct tally *forward_tally(const struct forward_counters *counters, const struct tally *key);

#endif
