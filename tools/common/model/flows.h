/* SPDX-License-Identifier: GPL-2.0-only */
/* What the kernel remembers of clients: conntrack entries, pins and table CIDs. */
#ifndef QLB_TOOLS_FLOWS_H
#define QLB_TOOLS_FLOWS_H

#include "common/netlink/netlink.h"
#include "config.h"

struct flow {
	const struct service *service;
	const struct backend *backend;
	char table[32];
	struct address client, listener;
	struct address source, server;	/* the same as the backend sees them, where that is known */
	uint8_t protocol;		/* 0 if the kernel does not say */
	struct id cid;
	uint64_t expires_ms;
	bool searched;			/* an owner search made the pin */
	bool rebound;			/* its backend still sees the client's former port */
	bool answer_known, answered;	/* whether the backend has replied on the tuple */
	bool established;		/* a TCP connection, as conntrack sees it */
};

bool flow_is_tcp(const struct flow *flow);
/* Each open TCP connection has one flow for which this is true. */
bool flow_is_open_tcp(const struct flow *flow);

typedef void flow_fn(const struct flow *flow, void *arg);

/* Both call @fn for each flow of the backends in @state, in no order. */
int flows_walk_pins(struct nl *nl, const struct config *state, flow_fn *fn, void *arg,
		    struct error *err);
int flows_walk_conntrack(const struct config *state, flow_fn *fn, void *arg, struct error *err);
/* The same for the translations of nat, whether or not conntrack has an entry for them. */
int flows_walk_translations(struct nl *nl, const struct config *state, flow_fn *fn, void *arg,
			    struct error *err);

#endif
