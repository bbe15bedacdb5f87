/* SPDX-License-Identifier: GPL-2.0-only */
/* What IPVS is doing in this namespace, from /proc. Asking through netlink would load it. */
#ifndef QLB_TOOLS_IPVS_LIVE_H
#define QLB_TOOLS_IPVS_LIVE_H

#include "saved.h"

struct ipvs_connection {
	uint8_t protocol;
	struct address client, listener, server;
	bool fin_wait;			/* TCP that one side has closed */
};

/* Counts the UDP, TCP and marked services, and gives an array to free. Marks lack their family. */
size_t ipvs_list_services(struct ipvs_key **keys);
/* Connections outlast their service. */
bool ipvs_has_connections(void);

typedef void ipvs_connection_fn(const struct ipvs_connection *connection, void *arg);

/* Calls @fn for each UDP and TCP connection that has not ended. */
int ipvs_walk_connections(ipvs_connection_fn *fn, void *arg, struct error *err);

#endif
