/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * An Ethernet frame in a driver's XDP buffer: by which link it came, by which it can leave,
 * and writing its new link header.
 */
#ifndef QLB_FORWARD_FRAME_H
#define QLB_FORWARD_FRAME_H

#include <linux/etherdevice.h>
#include <linux/if_arp.h>
#include <linux/if_vlan.h>
#include <net/neighbour.h>

#include "compat/xdp.h"
#include "packet.h"

/* What the XDP program has yet to do with a frame that is to be sent. Programs depend on this. */
struct qlb_xdp_exit {
	s32 head;	/* for bpf_xdp_adjust_head() */
	u32 ifindex;	/* for bpf_redirect(); zero for XDP_TX */
};

struct qlb_frame {
	struct qlb_packet pkt;
	struct nf_hook_state state;	/* as prerouting would have it */
	struct xdp_buff *xdp;
	struct net_device *port;	/* the driver's device, or its bond */
	unsigned int len;		/* from the IP header on */

	/* The frame's way out, which qlb_frame_aim() sets. */
	__be16 vlan_protocol;		/* zero for no tag */
	u16 vlan_tag;
	struct qlb_xdp_exit exit;
};

/* Whether this CPU may have passed up a handshake datagram that the hook has yet to see. */
DECLARE_PER_CPU(bool, qlb_handshake_waits);

/* The out-of-line parts of the functions below, which a single untagged link seldom needs. */
enum qlb_detour qlb_frame_find_link(struct qlb_frame *frame, const struct vlan_ethhdr *tagged);
enum qlb_detour qlb_frame_find_exit(struct qlb_frame *frame, struct net_device *port);
void qlb_frame_finish_checksum(const struct qlb_frame *frame);
bool qlb_frame_find_handshake(const struct qlb_frame *frame);

/* Records that the frame has a long header and is being passed up. */
void qlb_frame_note_handshake(const struct qlb_frame *frame);

/* Whether serving the frame would let it overtake a handshake datagram of its own flow. */
static __always_inline bool qlb_frame_is_behind_handshake(const struct qlb_frame *frame)
{
	return unlikely(this_cpu_read(qlb_handshake_waits)) && qlb_frame_find_handshake(frame);
}

/*
 * With a jumbo MTU, mlx5 leaves the first buffer empty and puts the whole frame in fragments.
 * This makes @view show the first fragment, from which the headers can be read but not sent.
 */
bool qlb_frame_view_fragment(struct xdp_buff *xdp, struct xdp_buff *view);

/*
 * Sets the link on which the stack would receive the frame. If that is not known, this returns the
 * reason and sets the driver's device instead. @tagged is the frame's header if it has a VLAN tag.
 */
static __always_inline enum qlb_detour qlb_frame_arrive(struct qlb_frame *frame,
						     const struct vlan_ethhdr *tagged)
{
	struct net_device *dev = frame->xdp->rxq->dev;
	const struct ethhdr *eth = frame->xdp->data;
	enum qlb_detour outcome = QLB_NO_DETOUR;

	frame->port = dev;
	frame->state.in = dev;
	if (tagged || !list_empty(&dev->adj_list.upper) || rcu_access_pointer(dev->rx_handler))
		outcome = qlb_frame_find_link(frame, tagged);
	if (!outcome && (dev->type != ARPHRD_ETHER ||
			 !ether_addr_equal_unaligned(eth->h_dest, frame->state.in->dev_addr)))
		return QLB_DETOUR_INGRESS_LINK;
	return outcome;
}

/* Whether the frame came by a software device, such as a veth. */
static inline bool qlb_frame_is_virtual(const struct qlb_frame *frame)
{
	return frame->xdp->rxq->dev->rtnl_link_ops;
}

/* Whether there is the headroom that bpf_xdp_adjust_head() demands; it moves any metadata too. */
static inline bool qlb_frame_has_room(const struct qlb_frame *frame, unsigned int overhead)
{
	const struct xdp_buff *xdp = frame->xdp;

	return min(xdp->data, xdp->data_meta) - overhead - VLAN_HLEN >=
	       xdp->data_hard_start + sizeof(struct xdp_frame);
}

/* Whether the frame, with @overhead more bytes, can leave by @dev from the driver. */
static __always_inline enum qlb_detour qlb_frame_aim(struct qlb_frame *frame,
						     struct net_device *dev, unsigned int overhead)
{
	const struct xdp_buff *xdp = frame->xdp;

	frame->vlan_protocol = 0;
	frame->exit.ifindex = 0;
	if (dev != xdp->rxq->dev || qlb_frame_is_virtual(frame)) {
		enum qlb_detour outcome = qlb_frame_find_exit(frame, dev);

		if (unlikely(outcome))
			return outcome;
	}
	/* With legacy-rx, Intel's drivers leave no headroom, and drop what they should send. */
	if (unlikely(overhead || frame->vlan_protocol ? !qlb_frame_has_room(frame, overhead) :
							xdp->data == xdp->data_hard_start))
		return QLB_DETOUR_NO_HEADROOM;
	return QLB_NO_DETOUR;
}

/*
 * Writes a link header for the next hop, in front of the IP header at @ip. The program
 * moves the frame's start there: the verifier would not know that a kfunc had done so.
 */
static __always_inline void qlb_frame_send(struct qlb_frame *frame, struct neighbour *neigh,
					   void *ip, bool v6)
{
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
	memcpy(eth->h_source, neigh->dev->dev_addr, ETH_ALEN);
	do {
		sequence = read_seqbegin(&neigh->ha_lock);
		memcpy(eth->h_dest, neigh->ha, ETH_ALEN);
	} while (read_seqretry(&neigh->ha_lock, sequence));

	/* As the stack does when it sends, start probing a stale neighbour. */
	if (unlikely(READ_ONCE(neigh->nud_state) == NUD_STALE))
		neigh_event_send(neigh, NULL);
	frame->exit.head = (void *)eth - frame->xdp->data;
}

#endif
