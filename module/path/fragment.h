/* SPDX-License-Identifier: GPL-2.0-only */
/* Reassembling the fragments that are to or from qlb's addresses. */
#ifndef QLB_FRAGMENT_H
#define QLB_FRAGMENT_H

#include "core/namespace.h"

/* With NF_ACCEPT, @skb is either whole now or none of qlb's business. */
unsigned int qlb_reassemble(struct qlb_net *qn, struct sk_buff *skb, bool v6);

#endif
