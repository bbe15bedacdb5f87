// SPDX-License-Identifier: GPL-2.0-only
/*
 * A client's address is translated in three cases: for a loopback backend; with source-nat;
 * and for a "hairpin", a client whom the backend would answer directly. The result is an
 * ordinary source translation in the flow's conntrack entry.
 *
 * A server takes a new source for a rebinding, and TCP does not survive one. So the source
 * is not random, but follows from the client's tuple. Another balancer gives the same
 * one, unless a second flow has come first on either. This one remembers what it gave.
 */

#include <linux/siphash.h>
#include <net/netfilter/nf_conntrack_zones.h>
#include <net/netfilter/nf_nat.h>

#include "forward/conntrack.h"
#include "forward/count.h"
#include "forward/route/host.h"
#include "forward/route/source.h"
#include "forward/translations.h"
#include "source.h"

#define PORT_MIN	1024
#define PORTS		(65536 - PORT_MIN)

/* With nine tenths of a backend's ports in use, one flow in a thousand finds none. */
#define TRIES		64

/* Public, like the pool's. Balancers of different releases must agree on the candidates. */
static const siphash_key_t shared_key = { { 0x716c622d736e6174ULL, 0x736f757263657321ULL } };

/* A new entry that needs a source. */
struct flow {
	struct qlb_packet pkt;		/* with the client's tuple */
	struct nf_conn *ct;
	struct qlb_endpoint server;
};

/* The addresses from which its source may be. */
struct addresses {
	const union nf_inet_addr *list[QLB_SOURCE_NAT_MAX];
	unsigned int count;
};

/* What stands in the way of a source, from the least to the most. */
enum claim {
	FREE,
	REMEMBERED,	/* another flow's, which has lost its entry but may come back */
	EVICTABLE,	/* by an entry that is no connection's */
	TAKEN,
};

static bool is_evictable(const struct nf_conn *ct)
{
	return qlb_ct_is_ours(ct) && (!test_bit(IPS_ASSURED_BIT, &ct->status) || qlb_ct_has_closed(ct));
}

static bool has_role(const struct qlb_packet *pkt, const struct qlb_endpoint *host, u32 role)
{
	struct qlb_endpoint key = { .addr = host->addr, .family = host->family };

	return qlb_matcher_find(&pkt->config->matcher, &key, role);
}

static bool is_same_flow(const struct flow *flow, const struct qlb_tuple *request)
{
	return !memcmp(request, &flow->pkt.tuple, sizeof(*request));
}

/* With @evict, it also removes an entry that is evictable. */
static enum claim claim_on(const struct flow *flow, const struct qlb_endpoint *source, bool evict)
{
	const struct qlb_packet *pkt = &flow->pkt;
	struct qlb_tuple reply = { flow->server, *source }, request;
	struct qlb_translation record;
	enum ip_conntrack_dir dir;
	enum claim claim = TAKEN;
	struct nf_conn *ct;

	/* The replies would be balanced. */
	if (qlb_matcher_find(&pkt->config->matcher, source, QLB_ROLE_LISTENER))
		return TAKEN;

	ct = qlb_ct_find(pkt->state->net, &nf_ct_zone_dflt, &reply.src, &reply.dst, &dir);
	if (!ct)
		return qlb_translation_find(pkt->qn->translations, &reply, &record) &&
		       !is_same_flow(flow, &record.request) ? REMEMBERED : FREE;

	request = qlb_ct_tuple(ct, IP_CT_DIR_ORIGINAL);
	if (is_same_flow(flow, &request) && nf_ct_zone(ct)->id == nf_ct_zone(flow->ct)->id) {
		/* Another CPU has had a packet of this flow. Conntrack merges entries that are alike. */
		claim = FREE;
	} else if (is_evictable(ct)) {
		claim = EVICTABLE;
		if (evict && nf_ct_kill(ct) && !qlb_ct_has_closed(ct))
			qlb_count_event(pkt->service, QLB_EVENT_FLOW_EVICTED);
	}
	nf_ct_put(ct);
	return claim;
}

/* The addresses take turns, so that one with no port left hides no other. */
static struct qlb_endpoint candidate(const struct flow *flow, const struct addresses *addresses,
				     u64 hash, unsigned int try)
{
	u32 first = lower_32_bits(hash), step = upper_32_bits(hash);
	u16 port = PORT_MIN + reciprocal_scale(first + try * step, PORTS);

	return qlb_endpoint(qlb_is_v6(&flow->server),
			    addresses->list[((u16)first + try) % addresses->count], htons(port),
			    flow->server.protocol);
}

static unsigned int bind(const struct flow *flow, const struct qlb_endpoint *source)
{
	return qlb_ct_bind_source(flow->ct, source) ? NF_ACCEPT : qlb_drop(&flow->pkt, QLB_DROP_CONNTRACK);
}

static unsigned int bind_candidate(const struct flow *flow, const struct addresses *addresses)
{
	u64 hash = siphash(&flow->pkt.tuple, sizeof(flow->pkt.tuple), &shared_key);
	enum claim claim, least = TAKEN;
	struct qlb_endpoint source, best;
	unsigned int try;

	for (try = 0; try < TRIES && least != FREE; try++) {
		source = candidate(flow, addresses, hash, try);
		claim = claim_on(flow, &source, false);
		if (claim < least) {
			least = claim;
			best = source;
		}
	}
	/* A search's copy, which has no lifetime yet, must not cost a handshake its port. */
	if (least == EVICTABLE)
		least = READ_ONCE(flow->ct->timeout) ? claim_on(flow, &best, true) : TAKEN;
	if (least == TAKEN)
		return qlb_drop(&flow->pkt, QLB_DROP_NO_SOURCE_PORT);
	return bind(flow, &best);
}

static bool opens_with_syn(const struct flow *flow)
{
	return qlb_ct_is_tcp(flow->ct) && flow->ct->proto.tcp.state == TCP_CONNTRACK_SYN_SENT;
}

/* The source that the flow had before it lost its entry, if that can still be used. */
static bool recall_source(const struct flow *flow, struct qlb_endpoint *source)
{
	const struct qlb_packet *pkt = &flow->pkt;
	struct qlb_tuple ends = { pkt->tuple.src, flow->server };
	struct qlb_translation record;

	if (opens_with_syn(flow) || !qlb_translation_find_source(pkt->qn->translations, &ends, &record))
		return false;

	*source = record.reply.dst;
	return (has_role(pkt, source, QLB_ROLE_SOURCE) || qlb_is_host_address(pkt->state, source)) &&
	       claim_on(flow, source, false) == FREE;
}

/* Whether it is a TCP connection under way, whose server is known to see the client's own address. */
static bool began_untranslated(const struct flow *flow)
{
	struct qlb_tuple reply = { flow->server, flow->pkt.tuple.src };
	struct qlb_translation record;

	return qlb_ct_is_tcp(flow->ct) && !opens_with_syn(flow) &&
	       qlb_translation_find(flow->pkt.qn->translations, &reply, &record) &&
	       is_same_flow(flow, &record.request);
}

static noinline unsigned int translate(const struct flow *flow)
{
	struct addresses addresses = {};
	const struct qlb_endpoint *source;
	struct qlb_endpoint former;
	union nf_inet_addr link;

	if (recall_source(flow, &former))
		return bind(flow, &former);
	if (began_untranslated(flow))
		return NF_ACCEPT;

	qlb_for_each_source(source, &flow->pkt.service->set)
		if (source->family == flow->server.family)
			addresses.list[addresses.count++] = &source->addr;

	if (!addresses.count) {
		if (!qlb_route_link_source(&flow->pkt, &flow->server, &link))
			return qlb_drop(&flow->pkt, QLB_DROP_NO_ROUTE);
		addresses.list[addresses.count++] = &link;
	}
	return bind_candidate(flow, &addresses);
}

/* Fails unless the packet opens an entry of ours, and leaves for another host. */
static bool read_flow(struct flow *flow, struct qlb_net *qn, struct sk_buff *skb,
		      const struct nf_hook_state *state)
{
	struct qlb_packet *pkt = &flow->pkt;
	const struct qlb_match *match;

	flow->ct = (struct nf_conn *)skb_nfct(skb);
	if (!state->out || state->out->flags & IFF_LOOPBACK || !qlb_ct_is_ours(flow->ct))
		return false;

	*pkt = (struct qlb_packet){
		.skb = skb,
		.state = state,
		.qn = qn,
		.config = rcu_dereference(qn->config),
		.tuple = qlb_ct_tuple(flow->ct, IP_CT_DIR_ORIGINAL),
		.l4off = qlb_ip_header_len(state->pf == NFPROTO_IPV6),
	};
	flow->server = qlb_ct_tuple(flow->ct, IP_CT_DIR_REPLY).src;
	match = qlb_matcher_find(&pkt->config->matcher, &pkt->tuple.dst, QLB_ROLE_LISTENER);
	pkt->service = match ? match->service : NULL;
	return match;
}

unsigned int qlb_nat_source_hook(void *priv, struct sk_buff *skb, const struct nf_hook_state *state)
{
	static const struct nf_nat_range2 loopback_clients = {
		.flags = NF_NAT_RANGE_MAP_IPS | NF_NAT_RANGE_PERSISTENT,
		.min_addr.ip = htonl(QLB_LOOPBACK_CLIENTS + 1),
		.max_addr.ip = htonl(QLB_LOOPBACK_CLIENTS + (U32_MAX >> QLB_LOOPBACK_CLIENTS_BITS) - 1),
	};
	struct nf_conn *ct = (struct nf_conn *)skb_nfct(skb);
	struct flow flow;

	if (state->pf == NFPROTO_IPV4 &&
	    ipv4_is_loopback(ct->tuplehash[IP_CT_DIR_REPLY].tuple.src.u3.ip) && qlb_ct_is_ours(ct))
		return nf_nat_setup_info(ct, &loopback_clients, NF_NAT_MANIP_SRC);

	if (!read_flow(&flow, priv, skb, state) || !flow.pkt.service->set.source_nat)
		return NF_ACCEPT;
	return translate(&flow);
}

/* From one port to another, and seen by br_netfilter, which will show the reply to qlb too. */
static bool crosses_bridge(const struct sk_buff *skb)
{
#if IS_ENABLED(CONFIG_BRIDGE_NETFILTER)
	return nf_bridge_get_physoutif(skb) &&
	       nf_bridge_get_physoutif(skb) != nf_bridge_get_physinif(skb);
#else
	return false;
#endif
}

static bool is_hairpin(const struct flow *flow)
{
	const struct qlb_packet *pkt = &flow->pkt;
	const struct qlb_endpoint *client = &pkt->tuple.src;
	const struct net_device *out = pkt->state->out;

	if (nf_inet_addr_cmp(&client->addr, &flow->server.addr))
		return true;
	if (pkt->service->set.hairpin == QLB_HAIRPIN_KEEP_SOURCE || crosses_bridge(pkt->skb))
		return false;

	/* Of a subnet behind a router, only the backends are known. */
	if (!qlb_are_neighbours(out, client, &flow->server) && !has_role(pkt, client, QLB_ROLE_HIDDEN))
		return false;
	/* The client may be this host, or be behind another of its links by way of proxy ARP. */
	return qlb_link_leads_to(out, client);
}

unsigned int qlb_nat_hairpin_hook(void *priv, struct sk_buff *skb, const struct nf_hook_state *state)
{
	struct flow flow;

	if (!read_flow(&flow, priv, skb, state) || !is_hairpin(&flow))
		return NF_ACCEPT;

	qlb_count_event(flow.pkt.service, QLB_EVENT_HAIRPIN);
	return translate(&flow);
}

bool qlb_is_to_listed_source(const struct qlb_packet *pkt)
{
	return has_role(pkt, &pkt->tuple.dst, QLB_ROLE_SOURCE);
}
