// SPDX-License-Identifier: GPL-2.0-only
/*
 * Where backends have no route through the balancer, IPVS is run with conntrack and a
 * masquerade rule. A server then knows each client by a port that only that entry records.
 * A new port would be a rebinding to QUIC, and the end of a TCP connection. So the first
 * packet in either direction turns the entry into one of ours that translates alike.
 */

#include <net/netfilter/nf_conntrack_zones.h>

#include "adopt.h"
#include "core/choose.h"
#include "forward/census.h"
#include "forward/translations.h"

/* Whether the flow is pinned to where the entry leads. It fills in the service and the zone. */
static bool is_pinned_alike(struct qlb_packet *flow, const struct nf_conn *ct, u16 *zone)
{
	struct qlb_endpoint server = qlb_ct_tuple(ct, IP_CT_DIR_REPLY).src;
	const struct qlb_config *config = flow->config;
	const struct qlb_backend *backend;
	const struct qlb_match *match;

	match = qlb_matcher_find(&config->matcher, &flow->tuple.dst, QLB_ROLE_LISTENER);
	backend = match ? qlb_choose_pinned(match->service, &flow->tuple) : NULL;
	if (!backend)
		return false;

	*zone = qlb_ct_is_tcp(ct) ? config->zone_min : qlb_backend_zone(config, backend);
	return qlb_ct_backend_at(config, &flow->tuple.dst, &server, *zone, &flow->service) == backend;
}

static unsigned long lifetime_of(const struct qlb_service *service, const struct nf_conn *old)
{
	if (!test_bit(IPS_ASSURED_BIT, &old->status))
		return service->handshake_timeout;
	return qlb_ct_is_tcp(old) ? nf_ct_expires(old) : service->flow_timeout;
}

struct nf_conn *qlb_adopt(const struct qlb_packet *pkt, struct nf_conn *old)
{
	struct qlb_packet flow = *pkt;
	struct nf_conn *ct;
	u16 zone;

	flow.tuple = qlb_ct_tuple(old, IP_CT_DIR_ORIGINAL);
	if (!is_pinned_alike(&flow, old, &zone) || !qlb_census_make_room(&flow))
		return NULL;

	/* The kernel assures UDP only after two seconds, but the pin vouches for a shorter exchange. */
	if (!qlb_ct_is_tcp(old) && test_bit(IPS_SEEN_REPLY_BIT, &old->status))
		set_bit(IPS_ASSURED_BIT, &old->status);

	/* For a reply that another CPU handles between the two entries. */
	qlb_translation_keep(pkt->qn->translations, old, flow.service);
	ct = qlb_ct_replace(old, zone, lifetime_of(flow.service, old));
	if (!ct || !qlb_census_add(&flow, ct)) {
		nf_ct_put(ct);
		return NULL;
	}
	qlb_count_event(flow.service, QLB_EVENT_FLOW_ADOPTED);
	return ct;
}

void qlb_adopt_request(const struct qlb_packet *pkt)
{
	enum ip_conntrack_dir dir;
	struct nf_conn *old;

	old = qlb_ct_find(pkt->state->net, &nf_ct_zone_dflt, &pkt->tuple.src, &pkt->tuple.dst, &dir);
	if (old && dir == IP_CT_DIR_ORIGINAL)
		nf_ct_put(qlb_adopt(pkt, old));
	nf_ct_put(old);
}
