/* SPDX-License-Identifier: GPL-2.0-only */
/* hide-rebinding: when only a client's port changes, its backend goes on seeing the old one. */
#ifndef QLB_PATH_REBINDING_H
#define QLB_PATH_REBINDING_H

#include "core/choose.h"
#include "forward/packet.h"

/*
 * For a short header whose plan is in doubt. Returns the pin of another port of the same client on
 * which the CID is in use, or NULL.
 */
static inline struct qlb_flow *qlb_pin_at_old_port(const struct qlb_plan *plan)
{
	struct qlb_flow *pin = plan->service->set.hide_rebinding ?
			       qlb_pin_by_cid(plan->service, plan->tuple, plan->header.dcid) : NULL;

	return pin == plan->pin.flow ? NULL : pin;
}

/*
 * If the packet has a pin at an old port and may move, this forwards it as part of that flow, sets
 * @verdict and returns true.
 */
bool qlb_hide_rebinding(struct qlb_packet *pkt, struct qlb_plan *plan, unsigned int *verdict);

/* In prerouting, for a reply of a flow that is marked as rebinding. */
unsigned int qlb_reply_while_rebinding(struct qlb_packet *pkt, const struct qlb_backend *backend,
				       struct qlb_flow *flow);

/* Whether a reply in postrouting may need qlb_reply_to_new_port(). */
static inline bool qlb_is_any_rebinding(const struct qlb_net *qn)
{
	unsigned long until = READ_ONCE(qn->rebinding_until);

	return unlikely(until) && time_before(jiffies, until);
}

/* Copies a translated reply that is past the firewall to the new port, if its flow is rebinding. */
void qlb_reply_to_new_port(struct qlb_packet *pkt);

#endif
