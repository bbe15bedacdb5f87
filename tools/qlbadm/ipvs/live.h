/* SPDX-License-Identifier: GPL-2.0-only */
/* What IPVS is doing in this namespace. None of this loads it. */
#ifndef QLB_TOOLS_IPVS_LIVE_H
#define QLB_TOOLS_IPVS_LIVE_H

#include "saved.h"

struct ipvs_connection {
	uint8_t protocol;
	struct address client, listener, server;
	bool fin_wait;			/* TCP that one side has closed */
	/* how much longer IPVS keeps it if it stays idle; at least 1000 */
	uint32_t expires_ms;
};

/* Counts the UDP, TCP and marked services, and gives an array to free. */
size_t ipvs_list_services(struct ipvs_key **keys);
/* Connections outlast their service. */
bool ipvs_has_connections(void);

typedef void ipvs_connection_fn(const struct ipvs_connection *connection, void *arg);

/* Calls @fn for each UDP and TCP connection that has not ended. */
int ipvs_walk_connections(ipvs_connection_fn *fn, void *arg, struct error *err);

#endif
