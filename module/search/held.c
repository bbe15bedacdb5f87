// SPDX-License-Identifier: GPL-2.0-only
/*
 * Holding packets for a search, and sending them on later. They are the backends' replies, and
 * duplicates of the client's packets. A held packet may outlive the hook that saw it by seconds. It
 * then goes through the rest of that hook's chain, so the firewall and SNAT treat it like any
 * other.
 */

#include <net/dst_metadata.h>
#include <net/l3mdev.h>

#include "forward/forward.h"
#include "held.h"

static_assert(sizeof(struct inet_skb_parm) + sizeof(struct qlb_held) <=
	      sizeof_field(struct sk_buff, cb));
static_assert(sizeof(struct inet6_skb_parm) + sizeof(struct qlb_held) <=
	      sizeof_field(struct sk_buff, cb));

struct sk_buff *qlb_hold(const struct qlb_packet *pkt)
{
	bool local = qlb_packet_is_local(pkt);
	struct sk_buff *skb;

	/* route_and_deliver() would skip the kernel's checks of IPv4 options. */
	if (skb_shinfo(pkt->skb)->gso_type & SKB_GSO_FRAGLIST ||
	    (!qlb_packet_is_v6(pkt) && pkt->l4off != sizeof(struct iphdr)))
		return NULL;
	skb = skb_copy(pkt->skb, GFP_ATOMIC | __GFP_NOWARN);
	if (!skb)
		return NULL;

	if (!local) {
		skb_dst_drop(skb);
	} else if (!skb_dst_force(skb)) {
		kfree_skb(skb);
		return NULL;
	}
	skb_gso_reset(skb);
	nf_reset_ct(skb);
#if IS_ENABLED(CONFIG_BRIDGE_NETFILTER)
	skb_ext_del(skb, SKB_EXT_BRIDGE_NF);
#endif
	skb->dev = NULL;
	*qlb_held(skb) = (struct qlb_held){
		.ifindex = local ? 0 : pkt->state->in->ifindex,
		.payload_offset = qlb_payload_offset(pkt),
	};
	return skb;
}

static u8 family_of(const struct sk_buff *skb)
{
	return ip_hdr(skb)->version == 6 ? NFPROTO_IPV6 : NFPROTO_IPV4;
}

/* The okfn that follows prerouting. The stack does not export its own, and a bridge's differs. */
static int route_and_deliver(struct net *net, struct sock *sk, struct sk_buff *skb)
{
	struct nf_hook_state state = { .hook = NF_INET_PRE_ROUTING,
				       .pf = family_of(skb),
				       .net = net };
	struct qlb_packet pkt = { .state = &state, .qn = qlb_net(net) };

	pkt.skb = state.pf == NFPROTO_IPV6 ? l3mdev_ip6_rcv(skb) : l3mdev_ip_rcv(skb);
	if (!pkt.skb)
		return NET_RX_SUCCESS;
	if (skb_valid_dst(pkt.skb) || (qlb_packet_read(&pkt) && qlb_route_onward(&pkt)))
		return dst_input(pkt.skb);

	kfree_skb(pkt.skb);
	return NET_RX_DROP;
}

static int send_on(struct net *net, struct sock *sk, struct sk_buff *skb)
{
	return dst_output(net, sk, skb);
}

bool qlb_was_held(const struct qlb_packet *pkt)
{
	return pkt->state->okfn == route_and_deliver || pkt->state->okfn == send_on;
}

/* Rebuilds the hook state in which the packet was held. Fails if the packet's link has gone. */
static bool resume(struct net *net, struct sk_buff *skb, struct nf_hook_state *state)
{
	int ifindex = qlb_held(skb)->ifindex;

	*qlb_held(skb) = (struct qlb_held){};
	*state = (struct nf_hook_state){ .pf = family_of(skb), .net = net };
	if (!ifindex) {
		state->hook = NF_INET_LOCAL_OUT;
		state->out = skb_dst(skb)->dev;
		state->okfn = send_on;
		return net_eq(dev_net(state->out), net);
	}
	state->hook = NF_INET_PRE_ROUTING;
	state->in = dev_get_by_index_rcu(net, ifindex);
	state->okfn = route_and_deliver;
	skb->dev = state->in;
	return state->in && netif_running(state->in);
}

void qlb_held_release(struct qlb_net *qn, const struct qlb_service *service, struct sk_buff *skb)
{
	struct nf_hook_state state;
	struct qlb_packet pkt = { .skb = skb, .state = &state, .qn = qn, .service = service };

	if (resume(qn->net, skb, &state)) {
		qlb_reinject(&pkt, skb, QLB_REINJECT_AT_QLB);
		return;
	}
	this_cpu_inc(service->stats->dropped[QLB_DROP_NO_ROUTE]);
	kfree_skb(skb);
}

void qlb_held_copy(struct qlb_net *qn, const struct qlb_config *config,
		   const struct qlb_service *service, struct sk_buff *skb,
		   const struct qlb_backend *backend)
{
	struct nf_hook_state state;
	struct qlb_packet pkt = { .state = &state, .qn = qn, .service = service, .copy = true };
	unsigned int verdict = NF_DROP;

	pkt.skb = skb_clone(skb, GFP_ATOMIC | __GFP_NOWARN);
	if (pkt.skb && !resume(qn->net, pkt.skb, &state)) {
		this_cpu_inc(service->stats->dropped[QLB_DROP_NO_ROUTE]);
	} else if (!pkt.skb || !qlb_packet_read(&pkt)) {
		this_cpu_inc(service->stats->dropped[QLB_DROP_NO_MEMORY]);
	} else {
		pkt.config = config;
		verdict = service->set.mode == QLB_MODE_NAT ? qlb_nat_forward(&pkt, backend) :
							      qlb_forward(&pkt, backend);
	}
	if (verdict == NF_ACCEPT)
		qlb_reinject(&pkt, pkt.skb, QLB_REINJECT_AFTER_QLB);
	else if (verdict == NF_DROP)
		kfree_skb(pkt.skb);
}
