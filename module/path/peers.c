// SPDX-License-Identifier: GPL-2.0-only
/*
 * Where each backend is a balancer too, a packet that one has balanced reaches the next with
 * the listener's address still on it. Balanced again, it could go back and forth whenever
 * their pools differ. So what comes from another backend is for this host's own.
 */

#include <linux/etherdevice.h>
#include <linux/if_arp.h>
#include <net/arp.h>
#include <net/ndisc.h>

#include "core/choose.h"
#include "forward/rewrite.h"
#include "forward/route/host.h"
#include "peers.h"

/* Both answers take a look at every backend, and so are remembered for a while. */
#define OWN_BACKEND_TIME	HZ
#define SENDER_TIME		DIV_ROUND_UP(HZ, 50)
#define LINK_BACKENDS_MAX	256

/* A remembered sender is its link address, the period in which it was seen, and the answer. */
#define PERIOD_SHIFT		49
#define IS_PEER			BIT_ULL(48)

static const struct qlb_backend *own_backend(const struct qlb_packet *pkt)
{
	const struct qlb_service *service = pkt->service;
	struct qlb_peers *peers = &service->lasting->peers;
	const struct qlb_backend *backend;
	bool v6 = qlb_packet_is_v6(pkt);
	unsigned long left = READ_ONCE(peers->own_expires[v6]) - jiffies;
	u64 ref = 0;

	if (likely(left && left <= OWN_BACKEND_TIME &&
		   READ_ONCE(peers->version[v6]) == service->version))
		return qlb_backend_by_ref(service, READ_ONCE(peers->own_backend[v6]));

	qlb_for_each_backend(backend, service)
		if (!ref && backend->set.state != QLB_STATE_DISABLED &&
		    qlb_is_host_address(pkt->state, qlb_backend_address(backend, v6)))
			ref = backend->ref;
	WRITE_ONCE(peers->own_backend[v6], ref);
	WRITE_ONCE(peers->version[v6], service->version);
	WRITE_ONCE(peers->own_expires[v6], jiffies + OWN_BACKEND_TIME);
	return qlb_backend_by_ref(service, ref);
}

static bool has_link_address(struct net_device *dev, const struct qlb_endpoint *host, const u8 *mac)
{
	const struct neighbour *neigh;

	if (!host->family || (qlb_is_v6(host) && !ipv6_mod_enabled()))
		return false;

	neigh = qlb_is_v6(host) ? __ipv6_neigh_lookup_noref(dev, &host->addr.in6) :
				  __ipv4_neigh_lookup_noref(dev, (__force u32)host->addr.ip);
	return neigh && READ_ONCE(neigh->nud_state) & NUD_VALID && ether_addr_equal(neigh->ha, mac);
}

/* A gateway may answer for the backends, or be one. What it forwards has not been balanced. */
static bool is_peer(const struct qlb_packet *pkt, const u8 *mac)
{
	struct net_device *in = pkt->state->in;
	const struct qlb_backend *backend;
	struct qlb_endpoint gateway;

	qlb_for_each_backend(backend, pkt->service)
		if (has_link_address(in, &backend->set.address[0], mac) ||
		    has_link_address(in, &backend->set.address[1], mac))
			return !qlb_gateway_to_sender(pkt, &gateway) ||
			       !has_link_address(in, &gateway, mac);
	return false;
}

static bool came_from_neighbour(const struct qlb_packet *pkt, const u8 *mac)
{
	u64 sender = (u64)(jiffies / SENDER_TIME) << PERIOD_SHIFT | ether_addr_to_u64(mac);
	u64 *memos = pkt->service->lasting->peers.senders, *free = memos, memo;
	unsigned int i;

	for (i = 0; i < QLB_SENDERS_REMEMBERED; i++) {
		memo = READ_ONCE(memos[i]);
		if ((memo & ~IS_PEER) == sender)
			return memo & IS_PEER;
		if ((memo ^ sender) >> PERIOD_SHIFT)
			free = &memos[i];
	}
	memo = sender | (is_peer(pkt, mac) ? IS_PEER : 0);
	WRITE_ONCE(*free, memo);
	return memo & IS_PEER;
}

const struct qlb_backend *qlb_sent_by_neighbour(const struct qlb_packet *pkt, const u8 *mac)
{
	const struct qlb_backend *own;

	if (pkt->service->backend_count > LINK_BACKENDS_MAX)
		return NULL;

	own = own_backend(pkt);
	return own && came_from_neighbour(pkt, mac) ? own : NULL;
}

/* The tunnel's device has only stepped past the outer header, which ends @gap bytes earlier. */
static bool was_wrapped_by_peer(const struct qlb_packet *pkt, bool v6, unsigned int gap)
{
	unsigned int back = qlb_ip_header_len(v6) + gap;
	const void *outer = pkt->skb->data - back;
	const struct ipv6hdr *ip6 = outer;
	const struct iphdr *ip = outer;

	if (skb_headroom(pkt->skb) < back || ip->version != (v6 ? 6 : 4))
		return false;

	return qlb_match_address(pkt->config, v6, v6 ? (const void *)&ip6->saddr : &ip->saddr,
				 QLB_ROLE_TUNNEL_END);
}

const struct qlb_backend *qlb_sent_by_peer(const struct qlb_packet *pkt)
{
	const struct qlb_service *service = pkt->service;
	const struct net_device *in = pkt->state->in;

	if (!in)
		return NULL;

	if (service->set.mode == QLB_MODE_DIRECT) {
		if (in->type != ARPHRD_ETHER || !skb_mac_header_was_set(pkt->skb) ||
		    skb_mac_offset(pkt->skb) > -ETH_HLEN)
			return NULL;
		return qlb_sent_by_neighbour(pkt, eth_hdr(pkt->skb)->h_source);
	}
	if (in->type != ARPHRD_TUNNEL && in->type != ARPHRD_SIT && in->type != ARPHRD_TUNNEL6)
		return NULL;
	return was_wrapped_by_peer(pkt, in->type == ARPHRD_TUNNEL6,
				   service->set.mode == QLB_MODE_GUE ? QLB_GUE_LEN : 0) ?
	       own_backend(pkt) : NULL;
}

/*
 * To take listeners over from IPVS, user space copies its table into pins. That takes time, and
 * the table grows until qlb gets the new connections, so those come to qlb first. Until the copy
 * is complete, a packet from the middle of a connection that qlb does not know goes on to IPVS.
 */
bool __qlb_leaves_to_predecessor(const struct qlb_packet *pkt, const struct qlb_config *before)
{
	const struct qlb_flow *flow = qlb_flow_of_tuple(pkt->qn->flows, &pkt->tuple);

	if (qlb_matcher_find(&before->matcher, &pkt->tuple.dst, QLB_ROLE_LISTENER) ||
	    (flow && READ_ONCE(flow->account) == pkt->service->account))
		return false;

	qlb_count_event(pkt->service, QLB_EVENT_LEFT_TO_PREDECESSOR);
	return true;
}
