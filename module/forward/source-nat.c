// SPDX-License-Identifier: GPL-2.0-only
/*
 * SNAT. A client's address is translated in three cases: for a loopback backend; with source-nat;
 * and for a "hairpin", a client whom the backend would answer directly. The result is an ordinary
 * source translation in the flow's conntrack entry.
 *
 * A QUIC server takes a new source for a rebinding, and TCP does not survive one. So the source is
 * not random: the client's tuple gives a sequence of "candidates", and the flow takes the first
 * that is free. After a failover, another balancer thus picks the same source, unless a second flow
 * took a candidate first on either balancer. The flow table remembers the choice.
 */

#include <linux/siphash.h>
#include <net/netfilter/nf_nat.h>

#include "conntrack.h"
#include "core/quotas.h"
#include "packet.h"
#include "route/host.h"
#include "route/source.h"
#include "source-nat.h"

#define PORT_MIN	1024
#define PORTS		(65536 - PORT_MIN)

/* With nine tenths of a backend's ports in use, one flow in a thousand finds none that is free. */
#define TRIES		64
/* Listeners' ports do not count as tries, up to this many. */
#define CANDIDATES_MAX	1024

/* How long a flow that is not yet proven may be taken for a handshake that is under way. */
#define HANDSHAKE_GRACE	HZ

/*
 * This key is public, like that of the pool's hash. Balancers of different releases must agree on
 * the candidates.
 */
static const siphash_key_t shared_key = { { 0x716c622d736e6174ULL, 0x736f757263657321ULL } };

/* A flow's first packet, whose entry needs a source. */
struct newcomer {
	struct qlb_packet pkt;		/* with the client's tuple */
	struct nf_conn *ct;
	struct qlb_endpoint server;
};

/* The addresses from which a newcomer's source may be chosen. */
struct addresses {
	const union nf_inet_addr *list[QLB_SOURCE_NAT_MAX];
	unsigned int count;
};

/* The addresses take turns, so that one with no port left hides no other. */
static struct qlb_endpoint candidate(const struct qlb_endpoint *server,
				     const struct addresses *addresses, u64 hash, unsigned int try)
{
	u32 first = lower_32_bits(hash), step = upper_32_bits(hash);
	u16 port = PORT_MIN + reciprocal_scale(first + try * step, PORTS);

	return qlb_endpoint(qlb_is_v6(server),
			    addresses->list[((u16)first + try) % addresses->count], htons(port),
			    server->protocol);
}

/* Whether conntrack has the tuple for another flow. Another CPU may be opening this same flow. */
static bool is_taken_in_conntrack(const struct qlb_packet *pkt, const struct qlb_tuple *reply)
{
	enum ip_conntrack_dir dir;
	struct nf_conn *ct = qlb_ct_find(pkt->state->net, &nf_ct_zone_dflt, reply, &dir);
	bool taken = ct &&
		     !(qlb_ct_is_ours(ct) && qlb_ct_has_tuple(ct, IP_CT_DIR_ORIGINAL, &pkt->tuple));

	nf_ct_put(ct);
	return taken;
}

/* Of the flows that have a newcomer's candidates, the one that is worth least. */
struct least {
	struct qlb_flow *flow;
	u64 worth;
	unsigned int seen;
};

static void weigh(struct least *least, struct qlb_flow *holder, const struct qlb_eviction *rule)
{
	u64 worth = qlb_flow_worth(holder, rule);

	least->seen++;
	if (worth < least->worth) {
		least->flow = holder;
		least->worth = worth;
	}
}

static bool may_be_handshaking(const struct qlb_flow *flow)
{
	return qlb_claim_standing(&flow->translation) != QLB_PROVEN && !READ_ONCE(flow->closed) &&
	       (u32)jiffies - READ_ONCE(flow->translation.since) < HANDSHAKE_GRACE;
}

/*
 * Sets the destination of @reply to the first candidate that is free. If none is, the flow that is
 * worth least gives its port up. Junk is worth less than an idle connection, but a real handshake
 * looks like junk for a moment, and would not survive a new port. So very young flows are spared,
 * unless they are so many that most must be a flood's. A search's copy never takes a young flow's
 * port.
 */
static bool choose_source(const struct qlb_packet *pkt, const struct addresses *addresses,
			  struct qlb_tuple *reply)
{
	const struct qlb_eviction rule = { QLB_DORMANT, QLB_PROVEN, qlb_idle_time(pkt->service) };
	struct least old = { .worth = QLB_MUST_STAY }, young = old;
	u64 hash = siphash(&pkt->tuple, sizeof(pkt->tuple), &shared_key);
	struct qlb_flow *holder;
	unsigned int n, tries = 0;

	for (n = 0; n < CANDIDATES_MAX && tries < TRIES; n++) {
		reply->dst = candidate(&reply->src, addresses, hash, n);
		/* Replies to a listener's address and port would be balanced as requests. */
		if (qlb_matcher_find(&pkt->config->matcher, &reply->dst, QLB_ROLE_LISTENER))
			continue;

		tries++;
		holder = qlb_flow_of_reply(pkt->qn->flows, reply);
		/* A direct client's record predates the firewall, so only its entry counts. */
		if (holder && qlb_flow_is_direct(holder))
			holder = NULL;
		if (holder ? qlb_tuple_equal(&holder->request.key.tuple, &pkt->tuple) :
			     !is_taken_in_conntrack(pkt, reply))
			return true;
		if (holder)
			weigh(may_be_handshaking(holder) ? &young : &old, holder, &rule);
	}

	if (!pkt->copy && young.worth < old.worth && (!old.flow || young.seen >= TRIES / 8))
		old = young;
	if (!old.flow)
		return false;

	if (!READ_ONCE(old.flow->closed))
		qlb_count_event(pkt->service, QLB_EVENT_FLOW_EVICTED);
	reply->dst = old.flow->reply.key.tuple.dst;
	qlb_translation_end(pkt->qn->flows, old.flow, QLB_FLOW_REASON_EVICTED);
	return true;
}

static noinline unsigned int translate(const struct newcomer *new)
{
	struct qlb_tuple reply = { new->server };
	struct addresses addresses = {};
	const struct qlb_endpoint *source;
	union nf_inet_addr link;

	qlb_for_each_source(source, &new->pkt.service->set)
		if (source->family == new->server.family)
			addresses.list[addresses.count++] = &source->addr;

	if (!addresses.count) {
		if (!qlb_route_link_source(&new->pkt, &new->server, &link))
			return qlb_drop(&new->pkt, QLB_DROP_NO_ROUTE);
		addresses.list[addresses.count++] = &link;
	}
	if (!choose_source(&new->pkt, &addresses, &reply))
		return qlb_drop(&new->pkt, QLB_DROP_NO_SOURCE_PORT);
	return qlb_ct_bind_source(new->ct, &reply.dst) ? NF_ACCEPT :
							 qlb_drop(&new->pkt, QLB_DROP_CONNTRACK);
}

static bool opens_flow_to_other_host(const struct nf_conn *ct, const struct nf_hook_state *state)
{
	return state->out && !(state->out->flags & IFF_LOOPBACK) && qlb_ct_is_ours(ct);
}

/* For a packet that opens a flow to another host. Fails if the listener has just gone. */
static bool read_newcomer(struct newcomer *new, struct qlb_net *qn, struct sk_buff *skb,
			  const struct nf_hook_state *state)
{
	struct qlb_packet *pkt = &new->pkt;
	const struct qlb_match *match;

	new->ct = (struct nf_conn *)skb_nfct(skb);
	*pkt = qlb_ct_request(qn, skb, state, new->ct);
	new->server = qlb_ct_tuple(new->ct, IP_CT_DIR_REPLY).src;
	match = qlb_matcher_find(&pkt->config->matcher, &pkt->tuple.dst, QLB_ROLE_LISTENER);
	pkt->service = match ? match->service : NULL;
	return match;
}

static noinline unsigned int apply_source_nat(struct qlb_net *qn, struct sk_buff *skb,
					      const struct nf_hook_state *state)
{
	struct newcomer new __uninitialized;

	return read_newcomer(&new, qn, skb, state) && new.pkt.service->set.source_nat ?
	       translate(&new) : NF_ACCEPT;
}

unsigned int qlb_nat_source_hook(void *priv, struct sk_buff *skb, const struct nf_hook_state *state)
{
	static const struct nf_nat_range2 loopback_clients = {
		.flags = NF_NAT_RANGE_MAP_IPS | NF_NAT_RANGE_PERSISTENT,
		.min_addr.ip = htonl(QLB_LOOPBACK_CLIENTS + 1),
		.max_addr.ip =
			htonl(QLB_LOOPBACK_CLIENTS + (U32_MAX >> QLB_LOOPBACK_CLIENTS_BITS) - 1),
	};
	struct nf_conn *ct = (struct nf_conn *)skb_nfct(skb);
	struct qlb_net *qn = priv;

	if (state->pf == NFPROTO_IPV4 &&
	    ipv4_is_loopback(ct->tuplehash[IP_CT_DIR_REPLY].tuple.src.u3.ip) && qlb_ct_is_ours(ct))
		return nf_nat_setup_info(ct, &loopback_clients, NF_NAT_MANIP_SRC);

	if (rcu_dereference(qn->config)->has_source_nat && opens_flow_to_other_host(ct, state))
		return apply_source_nat(qn, skb, state);
	return NF_ACCEPT;
}

/*
 * Whether the server would answer this client directly. The caller has found the two to be close.
 */
static bool is_hairpin(const struct newcomer *new)
{
	const struct qlb_packet *pkt = &new->pkt;

	if (nf_inet_addr_cmp(&pkt->tuple.src.addr, &new->server.addr))
		return true;
	/* The client may be this host, or be behind another of its links by way of proxy ARP. */
	return pkt->service->set.hairpin != QLB_HAIRPIN_KEEP_SOURCE &&
	       qlb_link_leads_to(pkt->state->out, &pkt->tuple.src);
}

static noinline unsigned int apply_hairpin(struct qlb_net *qn, struct sk_buff *skb,
					   const struct nf_hook_state *state)
{
	struct newcomer new;

	if (!read_newcomer(&new, qn, skb, state) || !is_hairpin(&new))
		return NF_ACCEPT;

	qlb_count_event(new.pkt.service, QLB_EVENT_HAIRPIN);
	return translate(&new);
}

unsigned int qlb_nat_hairpin_hook(void *priv, struct sk_buff *skb,
				  const struct nf_hook_state *state)
{
	const struct nf_conn *ct = (const struct nf_conn *)skb_nfct(skb);
	struct qlb_tuple reply = qlb_ct_tuple(ct, IP_CT_DIR_REPLY);
	struct qlb_net *qn = priv;

	/* In a subnet behind a router, the only clients known to be hairpins are backends. */
	if (opens_flow_to_other_host(ct, state) &&
	    (qlb_are_neighbours(state->out, &reply.dst, &reply.src) ||
	     qlb_host_has_role(rcu_dereference(qn->config), &reply.dst, QLB_ROLE_HIDDEN)))
		return apply_hairpin(qn, skb, state);
	return NF_ACCEPT;
}

/* The index of the link whose address masquerade gave the entry, or zero. */
static int masquerade_link(const struct nf_conn *ct)
{
#if IS_ENABLED(CONFIG_NF_NAT_MASQUERADE)
	const struct nf_conn_nat *nat = nfct_nat(ct);

	return nat ? READ_ONCE(nat->masq_index) : 0;
#else
	return 0;
#endif
}

/* Whether @source is listed in source-nat, or is an address of the host in the VRF of @link. */
static bool is_our_source(struct net *net, const struct qlb_config *config,
			  const struct qlb_endpoint *source, int link)
{
	const struct nf_hook_state state = { .net = net, .in = dev_get_by_index_rcu(net, link) };

	return qlb_host_has_role(config, source, QLB_ROLE_SOURCE) ||
	       qlb_is_host_address(&state, source);
}

void qlb_note_origin(struct qlb_new_translation *new, struct nf_conn *ct, struct net *net,
		     const struct qlb_config *config)
{
	if (masquerade_link(ct)) {
		new->origin = QLB_ORIGIN_MASQUERADE;
		new->link = masquerade_link(ct);
	} else if (!nf_inet_addr_cmp(&new->reply.dst.addr, &new->request.src.addr) &&
		   is_our_source(net, config, &new->reply.dst, new->link)) {
		new->origin = QLB_ORIGIN_HOST;
	}
}

/* The entry is not confirmed yet, so both it and its packet can still get another port. */
static int change_port(const struct qlb_packet *pkt, struct nf_conn *ct,
		       const struct qlb_new_translation *new)
{
	ct->tuplehash[IP_CT_DIR_REPLY].tuple.dst.u.all = new->reply.dst.port;
	ct->status |= IPS_SRC_NAT;
	if (nf_nat_packet(ct, IP_CT_NEW, pkt->state->hook, pkt->skb) != NF_ACCEPT)
		return -ENOMEM;

	if (qlb_endpoint_equal(&new->reply.dst, &new->request.src))
		ct->status &= ~IPS_SRC_NAT;
	return 0;
}

/*
 * NAT has changed the client's port, since another entry has the tuple on which the backend would
 * answer. The change is undone if that entry is a leftover: either the backend opened it, or
 * something other than qlb made it for the same request. Any other entry keeps the port.
 */
static noinline int take_port_back(const struct qlb_packet *pkt, struct nf_conn *ct,
				   struct qlb_new_translation *new)
{
	const struct qlb_tuple reply = { new->reply.src, new->request.src };
	enum ip_conntrack_dir dir;
	struct nf_conn *other = qlb_ct_find(pkt->state->net, &nf_ct_zone_dflt, &reply, &dir);
	bool leftover = other && (dir == IP_CT_DIR_ORIGINAL ||
				  (!qlb_ct_is_ours(other) &&
				   qlb_ct_has_tuple(other, IP_CT_DIR_ORIGINAL, &new->request)));

	if (leftover) {
		nf_ct_kill(other);
		new->reply = reply;
	}
	nf_ct_put(other);
	return leftover ? change_port(pkt, ct, new) : 0;
}

/*
 * The host's own NAT knows only conntrack's entries, so it may hand out the port of @holder, a flow
 * that has lost its entry. The new flow then moves to another port.
 */
static noinline int give_way(const struct qlb_packet *pkt, struct nf_conn *ct,
			     struct qlb_new_translation *new, struct qlb_flow *holder)
{
	const union nf_inet_addr address = new->reply.dst.addr;
	const struct addresses same = { { &address }, 1 };
	const struct qlb_service *service;

	if (qlb_flow_backend(pkt->config, holder, &service) &&
	    !qlb_tuple_equal(&holder->request.key.tuple, &new->request)) {
		if (!choose_source(pkt, &same, &new->reply))
			return -ENOSPC;
		if (change_port(pkt, ct, new))
			return -ENOMEM;
		holder = qlb_flow_of_reply(pkt->qn->flows, &new->reply);
	}
	if (holder && qlb_tuple_equal(&holder->request.key.tuple, &new->request))
		return -EEXIST;

	/* The holder is a direct client that conntrack does not know, or its backend has gone. */
	if (holder)
		qlb_translation_discard(pkt->qn->flows, holder);
	return 0;
}

int qlb_settle_source(const struct qlb_packet *pkt, struct nf_conn *ct,
		      struct qlb_new_translation *new)
{
	const struct net_device *out = pkt->state->out;
	struct qlb_flow *holder;
	int err = 0;

	if (unlikely(ct->status & IPS_SRC_NAT) &&
	    nf_inet_addr_cmp(&new->reply.dst.addr, &new->request.src.addr))
		err = take_port_back(pkt, ct, new);

	holder = qlb_flow_of_reply(pkt->qn->flows, &new->reply);
	if (unlikely(holder) && !err)
		err = give_way(pkt, ct, new, holder);
	if (err || !out || out->flags & IFF_LOOPBACK)
		return err;

	new->link = out->ifindex;
	if (pkt->service->set.source_nat)
		new->origin = QLB_ORIGIN_HOST;
	else if (ct->status & IPS_SRC_NAT)
		qlb_note_origin(new, ct, pkt->state->net, pkt->config);
	return 0;
}

bool qlb_check_source(const struct qlb_packet *pkt, struct qlb_flow *flow)
{
	u32 epoch = qlb_address_epoch(pkt);

	if (!is_our_source(pkt->state->net, pkt->config, &flow->reply.key.tuple.dst, flow->link)) {
		qlb_translation_end(pkt->qn->flows, flow, QLB_FLOW_REASON_SOURCE_LOST);
		return false;
	}
	WRITE_ONCE(flow->checked, epoch);
	return true;
}

/*
 * NAT removes a masquerading entry whose packets come to leave by another link. That must end the
 * flow too, so a restored entry is told its link only here, once a packet has left by it.
 */
bool qlb_source_suits_link(const struct qlb_flow *flow, struct nf_conn *ct,
			   const struct net_device *out)
{
	if (flow->origin != QLB_ORIGIN_MASQUERADE)
		return true;
	if (!out || out->ifindex != flow->link)
		return false;

#if IS_ENABLED(CONFIG_NF_NAT_MASQUERADE)
	if (nfct_nat(ct))
		WRITE_ONCE(nfct_nat(ct)->masq_index, flow->link);
#endif
	return true;
}

bool qlb_is_to_listed_source(const struct qlb_packet *pkt)
{
	return qlb_host_has_role(pkt->config, &pkt->tuple.dst, QLB_ROLE_SOURCE);
}
