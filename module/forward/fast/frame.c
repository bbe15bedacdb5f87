// SPDX-License-Identifier: GPL-2.0-only
/* What the stack would do between a driver and IP, for bonds, VLANs and virtual links. */

#include <net/bonding.h>
#include <net/ip6_checksum.h>

#include "frame.h"

/* NULL for any other master that takes a port's frames, such as a bridge. */
static struct net_device *port_of(struct net_device *dev)
{
	struct slave *slave;

	if (!rcu_access_pointer(dev->rx_handler) || netif_is_macvlan_port(dev))
		return dev;
	if (!netif_is_bond_slave(dev))
		return NULL;

	slave = bond_slave_get_rcu(dev);
	if (!slave || bond_is_slave_inactive(slave) || rcu_access_pointer(slave->bond->dev->rx_handler))
		return NULL;
	return slave->bond->dev;
}

static bool has_vlans(struct net_device *port)
{
	struct net_device *upper;
	struct list_head *iter;

	netdev_for_each_upper_dev_rcu(port, upper, iter)
		if (is_vlan_dev(upper))
			return true;
	return false;
}

enum qlb_xdp qlb_frame_find_link(struct qlb_frame *frame, const struct vlan_ethhdr *tagged)
{
	const netdev_features_t stripping = NETIF_F_HW_VLAN_CTAG_RX | NETIF_F_HW_VLAN_STAG_RX;
	struct net_device *dev = frame->xdp->rxq->dev, *port = port_of(dev), *link = port;

	if (!port)
		return QLB_XDP_INGRESS_LINK;
	/* XDP is not shown a tag that the hardware has taken off, so this may be any VLAN's frame. */
	if (!tagged && dev->features & stripping && has_vlans(port))
		return QLB_XDP_VLAN_OFFLOAD;

	if (tagged) {
		link = __vlan_find_dev_deep_rcu(port, tagged->h_vlan_proto,
						ntohs(tagged->h_vlan_TCI) & VLAN_VID_MASK);
		if (!link || !(link->flags & IFF_UP) ||
		    (rcu_access_pointer(link->rx_handler) && !netif_is_macvlan_port(link)))
			return QLB_XDP_INGRESS_LINK;
	}
	frame->port = port;
	frame->state.in = link;
	return QLB_XDP_SERVED;
}

/* Gives the device under the VLAN, or NULL if that is a VLAN too. */
static struct net_device *add_tag(struct qlb_frame *frame, struct net_device *vlan)
{
	struct net_device *port = vlan_dev_real_dev(vlan);

	frame->vlan_protocol = vlan_dev_vlan_proto(vlan);
	frame->vlan_tag = vlan_dev_vlan_id(vlan) | vlan_dev_get_egress_qos_mask(vlan, 0);
	return dev_get_iflink(vlan) == port->ifindex ? port : NULL;
}

bool qlb_frame_find_exit(struct qlb_frame *frame)
{
	const struct net_device *dev = frame->xdp->rxq->dev;
	struct net_device *port = frame->hop.dev;

	if (is_vlan_dev(port))
		port = add_tag(frame, port);
	if (!port)
		return false;

	/* On some kernels a veth's XDP_TX does not wake a peer without a program. A redirect does. */
	if (port == frame->port && !qlb_frame_is_virtual(frame))
		return true;

	frame->exit.ifindex = port->ifindex;
	return qlb_driver_redirects(dev) && qlb_driver_takes_frames(port) &&
	       net_eq(dev_net(port), dev_net(dev));
}

static __sum16 udp_checksum(const struct qlb_packet *pkt, unsigned int len, __wsum sum)
{
	const union nf_inet_addr *src = &pkt->tuple.src.addr, *dst = &pkt->tuple.dst.addr;

	return qlb_packet_is_v6(pkt) ? csum_ipv6_magic(&src->in6, &dst->in6, len, IPPROTO_UDP, sum) :
				       csum_tcpudp_magic(src->ip, dst->ip, len, IPPROTO_UDP, sum);
}

/*
 * A sender on this machine leaves its checksum for hardware to finish, with only the
 * pseudo-header's sum in it. A frame cannot carry that request along, so it is met here.
 */
void qlb_frame_finish_checksum(const struct qlb_frame *frame)
{
	const struct qlb_packet *pkt = &frame->pkt;
	struct udphdr *udp = pkt->frame_ip + pkt->l4off;
	unsigned int len = frame->len - pkt->l4off;

	if (!udp->check || udp->check != (__force __sum16)~udp_checksum(pkt, len, 0))
		return;

	udp->check = csum_fold(csum_partial(udp, len, 0)) ?: CSUM_MANGLED_0;
}
