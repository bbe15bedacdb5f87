/* SPDX-License-Identifier: GPL-2.0-only */
/* ICMP: errors that quote a backend's packet or a tunnel's, and this host's own redirects. */
#ifndef QLB_PATH_ICMP_H
#define QLB_PATH_ICMP_H

#include "forward/packet.h"

/* For an error about a packet from a listener. */
unsigned int qlb_balance_icmp(struct qlb_packet *pkt);

/* For any ICMP error. The packet goes on unchanged. */
void qlb_note_tunnel_mtu(const struct qlb_packet *pkt);

/* For any packet that this host sends. */
bool qlb_is_harmful_redirect(const struct qlb_config *config, const struct sk_buff *skb, bool v6);

#endif
