/* SPDX-License-Identifier: GPL-2.0-only */
/* Reading ICMP errors, and the packets that they quote. */
#ifndef QLB_FORWARD_QUOTE_H
#define QLB_FORWARD_QUOTE_H

#include <linux/icmp.h>
#include <linux/skbuff.h>

#include "core/tuple.h"

/* The header's length in both families. The quote follows it. */
#define QLB_ICMP_LEN	sizeof(struct icmphdr)

bool qlb_icmp_read_quote(const struct sk_buff *skb, bool v6, unsigned int l4off,
			 struct qlb_tuple *tuple, unsigned int *quote_l4off);
bool qlb_icmp_is_too_big(const struct sk_buff *skb, bool v6, unsigned int l4off, u32 *mtu);
__sum16 qlb_icmp_checksum(const struct sk_buff *skb, bool v6, unsigned int l4off);

#endif
