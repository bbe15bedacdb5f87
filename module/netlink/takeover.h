/* SPDX-License-Identifier: GPL-2.0-only */
/* Ending a takeover whose socket has been closed. */
#ifndef QLB_NETLINK_TAKEOVER_H
#define QLB_NETLINK_TAKEOVER_H

int qlb_nl_takeovers_register(void);
void qlb_nl_takeovers_unregister(void);

#endif
