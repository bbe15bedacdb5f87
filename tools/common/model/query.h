/* SPDX-License-Identifier: GPL-2.0-only */
/* Asking the kernel what it would do with a packet. */
#ifndef QLB_TOOLS_QUERY_H
#define QLB_TOOLS_QUERY_H

#include "common/netlink/netlink.h"
#include "config.h"

/* Only the service is required. */
struct query {
	const char *service;
	struct address client;		/* without it, the CID is only decoded */
	struct address listener;
	struct id cid;
	bool has_packet;
	uint32_t packet;
};

struct step {
	char rule[32];
	char outcome[QLB_TEXT_MAX + 1];
};

/* What the kernel did not report is empty. */
struct answer {
	bool has_layout;		/* the CID's first byte selects one */
	uint32_t format;
	uint8_t config_id, cid_len;
	struct id server_id;		/* empty if the CID is too short */
	char owner[QLB_NAME_MAX + 1];

	struct address listener, address;
	struct step steps[16];
	size_t n_steps;
	char routed[32], dropped[32];
	char backend[QLB_NAME_MAX + 1];

	/*
	 * The backends that the hash leaves out until they pass a check, and the first few names.
	 */
	uint32_t waiting_count;
	char waiting[8][QLB_NAME_MAX + 1];
	size_t n_waiting;
};

int query_ask(struct nl *nl, const struct query *query, struct answer *answer, struct error *err);

#endif
