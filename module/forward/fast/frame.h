/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * An Ethernet frame in a driver's XDP buffer: by which link it came, by which it can leave,
 * and writing its new link header.
 */
#ifndef QLB_FAST_FRAME_H
#define QLB_FAST_FRAME_H

#include <linux/etherdevice.h>
#include <linux/if_vlan.h>

#include "compat/xdp.h"
#include "hop.h"

struct qlb_frame {
	struct qlb_packet pkt;
	struct nf_hook_state state;	/* as prerouting would have it */
	struct xdp_buff *xdp;
	struct net_device *port;	/* the driver's device, or its bond */
	unsigned int len;		/* from the IP header on */

	/* Its way out, once qlb_frame_aim() has agreed to it. */
	struct qlb_hop hop;
	union nf_inet_addr tunnel_source;
	__be16 vlan_protocol;		/* zero for no tag */
	u16 vlan_tag;
	int action;			/* XDP_TX, or minus the index of another link */
};

/* The parts of the next functions that a lone untagged link has no need of. */
enum qlb_xdp qlb_frame_find_link(struct qlb_frame *frame, const struct vlan_ethhdr *tagged);
bool qlb_frame_find_exit(struct qlb_frame *frame);
void qlb_frame_finish_checksum(const struct qlb_frame *frame);

/*
 * Sets the link on which the stack would receive the frame, or says why it is not known.
 * Then the driver's device stands in for it. @tagged is the frame if it has a VLAN tag.
 */
static __always_inline enum qlb_xdp qlb_frame_arrive(struct qlb_frame *frame,
						     const struct vlan_ethhdr *tagged)
{
	struct net_device *dev = frame->xdp->rxq->dev;
	const struct ethhdr *eth = frame->xdp->data;
	enum qlb_xdp outcome = QLB_XDP_SERVED;

	frame->port = dev;
	frame->state.in = dev;
	if (tagged || !list_empty(&dev->adj_list.upper) || rcu_access_pointer(dev->rx_handler))
		outcome = qlb_frame_find_link(frame, tagged);
	if (!outcome && (dev->type != ARPHRD_ETHER ||
			 !ether_addr_equal_unaligned(eth->h_dest, frame->state.in->dev_addr)))
		return QLB_XDP_INGRESS_LINK;
	return outcome;
}

/* A veth and its like, which no hardware is behind. */
static inline bool qlb_frame_is_virtual(const struct qlb_frame *frame)
{
	return frame->xdp->rxq->dev->rtnl_link_ops;
}

/* Whether the frame, with @overhead more bytes, can go to its hop from the driver. */
static __always_inline enum qlb_xdp qlb_frame_aim(struct qlb_frame *frame, unsigned int overhead)
{
	const struct xdp_buff *xdp = frame->xdp;
	const struct qlb_hop *hop = &frame->hop;

	if (unlikely(frame->len + overhead > hop->mtu))
		return QLB_XDP_ROUTE;
	if (unlikely(!hop->neigh))
		return QLB_XDP_NEIGHBOUR;
	if (unlikely(frame->pkt.frame_ip - overhead - VLAN_ETH_HLEN <
		     xdp->data_hard_start + sizeof(struct xdp_frame)))
		return QLB_XDP_ODD_PACKET;

	frame->vlan_protocol = 0;
	frame->action = XDP_TX;
	if ((hop->dev != frame->port || qlb_frame_is_virtual(frame)) && !qlb_frame_find_exit(frame))
		return QLB_XDP_EGRESS_LINK;
	return QLB_XDP_SERVED;
}

/* Once nothing can fail any more, and before any other change to the frame. */
static __always_inline void qlb_frame_take_hop(const struct qlb_frame *frame, bool v6)
{
	if (qlb_frame_is_virtual(frame))
		qlb_frame_finish_checksum(frame);
	qlb_decrease_ttl(frame->pkt.frame_ip, v6);
}

/* Makes the frame begin with a link header for its hop, in front of the IP header at @ip. */
static __always_inline void qlb_frame_send(const struct qlb_frame *frame, void *ip, bool v6)
{
	struct neighbour *neigh = frame->hop.neigh;
	struct xdp_buff *xdp = frame->xdp;
	struct ethhdr *eth = ip - ETH_HLEN;
	struct vlan_ethhdr *tagged;
	unsigned int sequence;

	eth->h_proto = htons(v6 ? ETH_P_IPV6 : ETH_P_IP);
	if (frame->vlan_protocol) {
		tagged = ip - VLAN_ETH_HLEN;
		tagged->h_vlan_proto = frame->vlan_protocol;
		tagged->h_vlan_TCI = htons(frame->vlan_tag);
		eth = (void *)tagged;
	}
	memcpy(eth->h_source, frame->hop.dev->dev_addr, ETH_ALEN);
	do {
		sequence = read_seqbegin(&neigh->ha_lock);
		memcpy(eth->h_dest, neigh->ha, ETH_ALEN);
	} while (read_seqretry(&neigh->ha_lock, sequence));

	/* As the stack does when it sends: it has the address confirmed, or given up. */
	if (unlikely(READ_ONCE(neigh->nud_state) == NUD_STALE))
		neigh_event_send(neigh, NULL);

	/* Any metadata is dropped. A driver that has none says so by this being past the data. */
	xdp->data_meta = (void *)eth + xdp_data_meta_unsupported(xdp);
	xdp->data = eth;
}

#endif
