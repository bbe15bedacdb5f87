/* SPDX-License-Identifier: GPL-2.0-only */
/* Translating a client's address, so that the backend's replies come back to this host. */
#ifndef QLB_NAT_SOURCE_H
#define QLB_NAT_SOURCE_H

#include "forward/packet.h"

/* 254.0.0.0/8, which is reserved: the addresses by which a loopback backend knows its clients. */
#define QLB_LOOPBACK_CLIENTS		0xfe000000
#define QLB_LOOPBACK_CLIENTS_BITS	8

/*
 * NAT functions, which see an entry's first packet once that is past the firewall.
 * The first goes before the user's NAT rules, and the second after them.
 */
unsigned int qlb_nat_source_hook(void *priv, struct sk_buff *skb, const struct nf_hook_state *state);
unsigned int qlb_nat_hairpin_hook(void *priv, struct sk_buff *skb, const struct nf_hook_state *state);

/* Whether the packet is for an address in some service's source-nat. The host need not hold it. */
bool qlb_is_to_listed_source(const struct qlb_packet *pkt);

#endif
