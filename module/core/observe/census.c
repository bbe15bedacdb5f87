// SPDX-License-Identifier: GPL-2.0-only
/*
 * Counting each backend's connections, for "placement: least-connections".
 *
 * A QUIC connection's end is encrypted, so one counts for as long as its client has lately spoken.
 * Packets only renew their own record. The count changes when a record's standing does, and when
 * the sweeper finds that a flow has fallen silent or has spoken again.
 */

#include "core/quotas.h"
#include "observers.h"

static bool is_active(const struct qlb_service *service, const struct qlb_claim *claim)
{
	return claim->standing == QLB_PROVEN && qlb_claim_idle(claim) < qlb_idle_time(service);
}

/* A FIN lowers the pin's standing, and a reset shortens its life. */
static bool is_open_tcp(const struct qlb_claim *pin)
{
	return pin->standing == QLB_PROVEN && READ_ONCE(pin->lifetime) >= QLB_TCP_IDLE_MAX;
}

/*
 * A sender can aim a packet at a backend by the hash or by a CID, unless that packet opens a
 * connection and is placed. That is why other flows count only if a search has found their owner.
 */
static bool is_connection(const struct qlb_service *service, const struct qlb_flow *flow)
{
	const struct qlb_flow_key *key = &flow->request.key;
	bool pinned = flow->pin.quota != QLB_NO_QUOTA;

	if (key->variant || flow->marks & (QLB_MARK_MIDSTREAM | QLB_MARK_AIMED) ||
	    qlb_is_internal_pin(flow))
		return false;
	/* Only with conntrack are all of a backend's replies sure to pass this balancer. */
	if (qlb_mode_uses_conntrack(service->set.mode, key->tuple.dst.protocol) &&
	    READ_ONCE(flow->notes.answer) != QLB_ANSWERED &&
	    READ_ONCE(flow->notes.made_by) != QLB_MADE_BY_SEARCH)
		return false;
	if (qlb_flow_is_tcp(flow))
		return pinned && is_open_tcp(&flow->pin);
	/* Packets with a routable CID renew their translation, and no pin. */
	return (pinned && is_active(service, &flow->pin)) ||
	       (flow->translates && is_active(service, &flow->translation));
}

/* NULL once the backend has been removed or disabled, after which its count begins again. */
static struct qlb_load *load_of(const struct qlb_service *service, const struct qlb_flow *flow)
{
	const struct qlb_backend *backend = service ? qlb_backend_by_ref(service, flow->ref) : NULL;

	return backend ? &backend->lasting->load : NULL;
}

void qlb_census_leave(struct qlb_flow *flow)
{
	struct qlb_load *load = load_of(rcu_dereference(flow->account->service), flow);

	flow->marks &= ~QLB_MARK_COUNTED;
	if (load)
		atomic_dec(&load->connections);
}

static void enter(struct qlb_flow *flow, struct qlb_load *load)
{
	u32 expected = READ_ONCE(load->expected);

	flow->marks |= QLB_MARK_COUNTED;
	atomic_inc(&load->connections);
	/* It may well be one of those that place.c has sent there. */
	if (expected)
		WRITE_ONCE(load->expected, expected - 1);
}

void qlb_census_review(struct qlb_flow *flow)
{
	const struct qlb_service *service = rcu_dereference(flow->account->service);
	bool counts = service && service->set.placement == QLB_PLACEMENT_LEAST_CONNECTIONS &&
		      is_connection(service, flow);
	struct qlb_load *load;

	if (flow->marks & QLB_MARK_COUNTED) {
		if (!counts)
			qlb_census_leave(flow);
		return;
	}
	load = counts ? load_of(service, flow) : NULL;
	if (load)
		enter(flow, load);
}
