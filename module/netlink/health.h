/* SPDX-License-Identifier: GPL-2.0-only */
/* The parts of qlbd's reports that a service's and a backend's own messages carry too. */
#ifndef QLB_NETLINK_HEALTH_H
#define QLB_NETLINK_HEALTH_H

#include "message.h"

/* They are unseen if @nest is NULL, or gives no length that a CID can have. */
struct qlb_traits qlb_nl_traits(const struct nlattr *nest);
int qlb_nl_put_traits(struct sk_buff *skb, const struct qlb_service *service,
		      const struct qlb_backend *backend);

/* Puts nothing for a service that has no source. */
int qlb_nl_put_discovery(struct sk_buff *skb, const struct qlb_service *service);

#endif
