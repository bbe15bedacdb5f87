/* SPDX-License-Identifier: GPL-2.0-only */
/* The state of a service's source of backends. */
#ifndef QLB_NETLINK_DISCOVERY_H
#define QLB_NETLINK_DISCOVERY_H

#include "message.h"

/* Puts nothing for a service that has no source. */
int qlb_nl_put_discovery(struct sk_buff *skb, const struct qlb_service *service);

#endif
