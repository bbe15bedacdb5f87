/* SPDX-License-Identifier: GPL-2.0-only */
/* Handing packets that qlb has made, such as the parts of a batch, back to netfilter. */
#ifndef QLB_FORWARD_REINJECT_H
#define QLB_FORWARD_REINJECT_H

#include "packet.h"

enum qlb_reinject {
	QLB_REINJECT_AT_QLB,
	QLB_REINJECT_AFTER_QLB,
};

/* Sends @skb on through the chain of hooks that @pkt is in, and consumes it. */
void qlb_reinject(const struct qlb_packet *pkt, struct sk_buff *skb, enum qlb_reinject where);

#endif
