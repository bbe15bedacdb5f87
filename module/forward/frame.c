// SPDX-License-Identifier: GPL-2.0-only
/*
 * The work that XDP must do in place of the stack between a driver and IP: following bonds, VLANs
 * and virtual links, finding a transmit queue, and keeping a flow's datagrams in order.
 */

#include <linux/hash.h>
#include <linux/if_macvlan.h>
#include <linux/kernel_stat.h>
#include <net/bonding.h>
#include <net/ip6_checksum.h>

#include "frame.h"

#define KNOWN_EXITS		8
#define HANDSHAKE_BITS		5

/* What the drivers said of sending from @in to @out on this CPU. It holds for one jiffy. */
struct known_exit {
	const struct net_device *in, *out;	/* only compared, so they need no reference */
	u32 when;
	enum qlb_detour outcome;
};

struct passed_handshake {
	u32 flow;
	u16 poll, when;
};

struct passed_handshakes {
	struct passed_handshake latest, by_flow[1 << HANDSHAKE_BITS];
};

static DEFINE_PER_CPU(struct known_exit, known_exits[KNOWN_EXITS]);
static DEFINE_PER_CPU(struct passed_handshakes, passed_handshakes);
DEFINE_PER_CPU(bool, qlb_handshake_waits);

/* Whether a master, such as a bond or a bridge, takes the link's frames before IP sees them. */
static bool is_taken(const struct net_device *link)
{
	return rcu_access_pointer(link->rx_handler) && !netif_is_macvlan_port(link);
}

/* The device itself or its bond. NULL for any other master, and for a bond's standby port. */
static struct net_device *port_of(struct net_device *dev)
{
	struct slave *slave;

	if (!is_taken(dev))
		return dev;
	if (!netif_is_bond_slave(dev))
		return NULL;

	slave = bond_slave_get_rcu(dev);
	if (!slave || bond_is_slave_inactive(slave) || is_taken(slave->bond->dev))
		return NULL;
	return slave->bond->dev;
}

/*
 * The macvlan on @link that has the frame's destination address, or else @link itself. NULL if
 * a macvlan there takes frames that are addressed to others.
 */
static struct net_device *find_macvlan(struct net_device *link, const struct ethhdr *eth)
{
	struct net_device *upper, *found = link;
	struct list_head *iter;

	netdev_for_each_upper_dev_rcu(link, upper, iter) {
		const struct macvlan_dev *macvlan = netdev_priv(upper);

		if (!netif_is_macvlan(upper))
			continue;
		if (macvlan->mode == MACVLAN_MODE_PASSTHRU || macvlan->mode == MACVLAN_MODE_SOURCE)
			return NULL;
		if (upper->flags & IFF_UP &&
		    ether_addr_equal_unaligned(eth->h_dest, upper->dev_addr))
			found = upper;
	}
	return found;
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

enum qlb_detour qlb_frame_find_link(struct qlb_frame *frame, const struct vlan_ethhdr *tagged)
{
	const netdev_features_t stripping = NETIF_F_HW_VLAN_CTAG_RX | NETIF_F_HW_VLAN_STAG_RX;
	struct net_device *dev = frame->xdp->rxq->dev, *port = port_of(dev), *link = port;

	if (link && tagged)
		link = __vlan_find_dev_deep_rcu(port, tagged->h_vlan_proto,
						ntohs(tagged->h_vlan_TCI) & VLAN_VID_MASK);
	if (link && netif_is_macvlan_port(link))
		link = find_macvlan(link, frame->xdp->data);
	if (!link || !(link->flags & IFF_UP) || is_taken(link))
		return QLB_DETOUR_INGRESS_LINK;

	/* XDP cannot see a tag that the hardware has stripped, so this may be any VLAN's frame. */
	if (!tagged && dev->features & stripping &&
	    (has_vlans(port) || (link != port && has_vlans(link))))
		return QLB_DETOUR_VLAN_OFFLOAD;
	/* Without headroom, bpf_xdp_adjust_head() refuses even to take a tag off. */
	if (tagged && !qlb_frame_has_room(frame, 0))
		return QLB_DETOUR_NO_HEADROOM;

	frame->port = port;
	frame->state.in = link;
	return QLB_NO_DETOUR;
}

/* Gives the device under the VLAN, or NULL if that is a VLAN too. */
static struct net_device *add_tag(struct qlb_frame *frame, struct net_device *vlan)
{
	struct net_device *port = vlan_dev_real_dev(vlan);

	frame->vlan_protocol = vlan_dev_vlan_proto(vlan);
	frame->vlan_tag = vlan_dev_vlan_id(vlan) | vlan_dev_get_egress_qos_mask(vlan, 0);
	return dev_get_iflink(vlan) == port->ifindex ? port : NULL;
}

/*
 * mlx5 and i40e send a redirected frame by the queue that has the CPU's number. If there are fewer
 * queues than that, the kernel drops the frame, and no feature flag warns of it. These drivers, and
 * software devices, look for their queue before they look at the frames, so sending none at all
 * tells whether there is one. Others must not be asked: ice would touch a descriptor that is in
 * use.
 */
static bool may_be_asked(const struct net_device *dev)
{
	const char *driver = dev->dev.parent ? dev_driver_string(dev->dev.parent) : NULL;

	return !driver || strstarts(driver, "mlx5_core") || !strcmp(driver, "i40e");
}

static enum qlb_detour ask_driver(const struct net_device *in, struct net_device *out)
{
	struct xdp_frame *none = NULL;
	int ret;

	if (!qlb_driver_redirects(in) || !qlb_driver_takes_frames(out))
		return QLB_DETOUR_EGRESS_LINK;

	ret = may_be_asked(out) ? out->netdev_ops->ndo_xdp_xmit(out, 0, &none, 0) : 0;
	if (ret >= 0)
		return QLB_NO_DETOUR;
	return ret == -ENXIO ? QLB_DETOUR_NO_QUEUE : QLB_DETOUR_EGRESS_LINK;
}

/* A bond chooses its port later, so each one that it may choose has to take the frame. */
static noinline enum qlb_detour ask_drivers(const struct qlb_frame *frame, struct net_device *out)
{
	const struct net_device *in = frame->xdp->rxq->dev;
	struct bonding *bond = netdev_priv(out);
	struct list_head *iter;
	enum qlb_detour outcome;
	struct slave *slave;

	if (!net_eq(dev_net(out), dev_net(in)))
		return QLB_DETOUR_EGRESS_LINK;
	if (!netif_is_bond_master(out))
		return ask_driver(in, out);

	bond_for_each_slave_rcu(bond, slave, iter) {
		/* XDP_TX on a bond becomes a redirect, unless the bond picks the ingress port. */
		if (!bond_slave_can_tx(slave) || (slave->dev == in && !frame->exit.ifindex))
			continue;
		outcome = ask_driver(in, slave->dev);
		if (outcome)
			return outcome;
	}
	return QLB_NO_DETOUR;
}

enum qlb_detour qlb_frame_find_exit(struct qlb_frame *frame, struct net_device *port)
{
	const struct net_device *dev = frame->xdp->rxq->dev;
	struct known_exit *known;

	if (is_vlan_dev(port))
		port = add_tag(frame, port);
	if (!port)
		return QLB_DETOUR_EGRESS_LINK;

	/* On some kernels only a redirect, not XDP_TX, wakes a veth peer without a program. */
	if (port != frame->port || qlb_frame_is_virtual(frame)) {
		if (!qlb_driver_takes_frames(port))
			return QLB_DETOUR_EGRESS_LINK;
		frame->exit.ifindex = port->ifindex;
	} else if (port == dev) {
		return QLB_NO_DETOUR;
	}

	/* The factor 2 gives the two directions between a pair of links different slots. */
	known = this_cpu_ptr(&known_exits[(2U * dev->ifindex + port->ifindex) % KNOWN_EXITS]);
	if (unlikely(known->in != dev || known->out != port || known->when != (u32)jiffies))
		*known = (struct known_exit){ dev, port, jiffies, ask_drivers(frame, port) };
	return known->outcome;
}

/*
 * A frame that is passed up waits in the driver's batch until the poll ends, while one that is
 * served leaves before that. A client's first 1-RTT datagram would then overtake the Handshake
 * datagram that carries its Finished, and a server may drop it (RFC 9001, section 5.7). So the
 * rest of that flow is passed up too, until the receive softirq next runs on this CPU.
 *
 * Threaded NAPI and busy polling run no softirq, and with RPS the frame waits on another CPU.
 * There the wait ends with the next jiffy.
 */
static u16 current_poll(void)
{
	return kstat_softirqs_cpu(NET_RX_SOFTIRQ, smp_processor_id());
}

static bool may_still_wait(const struct passed_handshake *handshake)
{
	return (u16)(jiffies - handshake->when) <= 1 &&
	       (handshake->poll == current_poll() || qlb_host_uses_rps());
}

/* Flows that share a hash cost only a packet or two on the slower way, so it needs no key. */
static u32 flow_hash(const struct qlb_tuple *tuple)
{
	return __hash_32(ipv6_addr_hash(&tuple->src.addr.in6) ^ tuple->src.rest << 16) +
	       ipv6_addr_hash(&tuple->dst.addr.in6) + tuple->dst.rest;
}

void qlb_frame_note_handshake(const struct qlb_frame *frame)
{
	struct passed_handshakes *passed = this_cpu_ptr(&passed_handshakes);
	u32 flow = flow_hash(&frame->pkt.tuple);

	passed->latest = (struct passed_handshake){ flow, current_poll(), jiffies };
	passed->by_flow[hash_32(flow, HANDSHAKE_BITS)] = passed->latest;
	this_cpu_write(qlb_handshake_waits, true);
}

bool qlb_frame_find_handshake(const struct qlb_frame *frame)
{
	const struct passed_handshakes *passed = this_cpu_ptr(&passed_handshakes);
	const struct passed_handshake *own;
	u32 flow;

	if (!may_still_wait(&passed->latest)) {
		this_cpu_write(qlb_handshake_waits, false);
		return false;
	}
	flow = flow_hash(&frame->pkt.tuple);
	own = &passed->by_flow[hash_32(flow, HANDSHAKE_BITS)];
	return own->flow == flow && may_still_wait(own);
}

bool qlb_frame_view_fragment(struct xdp_buff *xdp, struct xdp_buff *view)
{
	const skb_frag_t *first = xdp_get_shared_info_from_buff(xdp)->frags;

	if (!xdp_buff_has_frags(xdp) || skb_frag_size(first) < VLAN_ETH_HLEN)
		return false;

	*view = *xdp;
	view->data = skb_frag_address_safe(first);
	view->data_meta = view->data;
	view->data_end = view->data + skb_frag_size(first);
	/* The view is never sent, and so must not be blamed for a lack of headroom. */
	view->data_hard_start = view->data - XDP_PACKET_HEADROOM;
	return view->data;
}

static __sum16 udp_checksum(const struct qlb_packet *pkt, unsigned int len)
{
	const union nf_inet_addr *src = &pkt->tuple.src.addr, *dst = &pkt->tuple.dst.addr;

	return qlb_packet_is_v6(pkt) ? csum_ipv6_magic(&src->in6, &dst->in6, len, IPPROTO_UDP, 0) :
				       csum_tcpudp_magic(src->ip, dst->ip, len, IPPROTO_UDP, 0);
}

/*
 * A sender on this machine leaves its checksum for hardware to finish, with only the
 * pseudo-header's sum in it. An XDP frame cannot carry CHECKSUM_PARTIAL, so the checksum is
 * finished here.
 */
void qlb_frame_finish_checksum(const struct qlb_frame *frame)
{
	const struct qlb_packet *pkt = &frame->pkt;
	struct udphdr *udp = pkt->frame_ip + pkt->l4off;
	unsigned int len = frame->len - pkt->l4off;

	if (!udp->check || udp->check != (__force __sum16)~udp_checksum(pkt, len))
		return;

	udp->check = csum_fold(csum_partial(udp, len, 0)) ?: CSUM_MANGLED_0;
}
