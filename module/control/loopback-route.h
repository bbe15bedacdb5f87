/* SPDX-License-Identifier: GPL-2.0-only */
/* The one route that qlb adds, while a service has a backend on an IPv4 loopback address. */
#ifndef QLB_CONTROL_LOOPBACK_ROUTE_H
#define QLB_CONTROL_LOOPBACK_ROUTE_H

#include <net/net_namespace.h>

int qlb_loopback_route_add(struct net *net);
void qlb_loopback_route_remove(struct net *net);

#endif
