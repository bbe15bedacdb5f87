/* SPDX-License-Identifier: GPL-2.0-only */
/* Ending a takeover whose socket has been closed. */
#ifndef QLB_NETLINK_TAKEOVER_H
#define QLB_NETLINK_TAKEOVER_H

struct qlb_net;

void qlb_nl_end_abandoned_takeover(struct qlb_net *qn);

#endif
