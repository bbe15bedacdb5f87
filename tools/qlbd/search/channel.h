/* SPDX-License-Identifier: GPL-2.0-only */
/* The searches' link to the module: samples come from there, and results and counts go back. */
#ifndef QLBD_SEARCH_CHANNEL_H
#define QLBD_SEARCH_CHANNEL_H

#include "../../../module/codec/quic.h"
#include "common/netlink/netlink.h"

/* A client's short-header datagram, whose backend was only a guess. */
struct sample {
	const char *service;
	const char *backend;		/* to which it went; empty if the pool was */
	struct address client, listener;
	const uint8_t *datagram;
	size_t len;			/* more than QLB_CID_MAX */
};

struct search_report {
	uint8_t cid_length;		/* zero if no samples are wanted */
	size_t bytes;
	struct {
		uint32_t started, found, copies, over_budget, voided, no_owner;
	} events;			/* since the last report */
};

/* A tuple to pin. */
struct search_result {
	const char *backend;
	const struct address *client, *listener;
	const uint8_t *cid;		/* with what follows it, QLB_CID_MAX bytes in all */
	bool owns;			/* otherwise the backend is only the one that is left */
};

/* Does nothing if the channel is open. @take is called from the loop, for each sample. */
int channel_open(void (*take)(const struct sample *sample), struct error *err);
void channel_close(void);

/* On an open channel. It clears the report's events. @result may be NULL. */
int channel_report(const char *service, struct search_report *report,
		   const struct search_result *result, struct error *err);

#endif
