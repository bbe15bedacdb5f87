/* SPDX-License-Identifier: GPL-2.0-only */
/* A backend's traits, which both a health report and a backend's own messages carry. */
#ifndef QLB_NETLINK_TRAITS_H
#define QLB_NETLINK_TRAITS_H

#include "message.h"

/* They are unseen if @nest is NULL, or gives no length that a CID can have. */
struct qlb_traits qlb_nl_traits(const struct nlattr *nest);
int qlb_nl_put_traits(struct sk_buff *skb, const struct qlb_service *service,
		      const struct qlb_backend *backend);

#endif
