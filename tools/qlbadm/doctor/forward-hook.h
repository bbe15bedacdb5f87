/* SPDX-License-Identifier: GPL-2.0-only */
/* Netfilter's forward hook: who is on it, and how many packets go in and come out. */
#ifndef QLBADM_DOCTOR_FORWARD_HOOK_H
#define QLBADM_DOCTOR_FORWARD_HOOK_H

#include "common/model/config.h"

/* The packets to an address and port or, for replies, from it. */
struct tally {
	struct address address;
	uint8_t protocol;
	bool reply;
	const struct backend *backend;
	uint64_t entered, left;
};

struct forward_hook {
	/* of nftables and both kinds of iptables, with commas between */
	struct long_text chains;
	struct tally *tallies;		/* the caller's, made with append() */
	size_t n_tallies;
	struct text error;		/* why the tallies are not to be trusted, or empty */
	struct nft_ctx *nft;
};

/* Lists the chains into a zeroed @hook. */
void forward_hook_open(struct forward_hook *hook);
/* Counting changes no verdict, and ends with forward_hook_close() or with the process. */
void forward_hook_start_counting(struct forward_hook *hook);
void forward_hook_read_counts(struct forward_hook *hook);
void forward_hook_close(struct forward_hook *hook);

#endif
