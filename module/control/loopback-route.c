// SPDX-License-Identifier: GPL-2.0-only
/*
 * The route by which a backend on an IPv4 loopback address answers its clients:
 * "local 254.0.0.0/8 dev lo". Such a socket's packets are refused before any hook sees
 * them, unless their route leads to the loopback device.
 */

#include <linux/rtnetlink.h>
#include <net/netlink.h>
#include <net/route.h>

#include "forward/source-nat.h"
#include "loopback-route.h"

/* The routing tables export no way in, so ask as "ip route" does, with the caller's privileges. */
static int request(struct net *net, int type, int flags)
{
	struct sk_buff *skb = nlmsg_new(NLMSG_DEFAULT_SIZE, GFP_KERNEL);
	struct nlmsghdr *header;

	if (!skb)
		return -ENOMEM;

	/* The message is empty, so there is room for all this. */
	header = nlmsg_put(skb, 0, 0, type, sizeof(struct rtmsg), NLM_F_REQUEST | flags);
	*(struct rtmsg *)nlmsg_data(header) = (struct rtmsg){
		.rtm_family = AF_INET,
		.rtm_dst_len = QLB_LOOPBACK_CLIENTS_BITS,
		.rtm_table = RT_TABLE_LOCAL,
		.rtm_protocol = RTPROT_KERNEL,
		.rtm_scope = RT_SCOPE_HOST,
		.rtm_type = RTN_LOCAL,
	};
	nla_put_in_addr(skb, RTA_DST, htonl(QLB_LOOPBACK_CLIENTS));
	nla_put_u32(skb, RTA_OIF, LOOPBACK_IFINDEX);
	nlmsg_end(skb, header);

	NETLINK_CB(skb).flags = NETLINK_SKB_DST;
	return min(netlink_unicast(net->rtnl, skb, 0, MSG_DONTWAIT), 0);
}

/* The request has been served when it returns, but has no socket to report an error to. */
int qlb_loopback_route_add(struct net *net)
{
	int err = request(net, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_EXCL);

	if (!err && inet_addr_type(net, htonl(QLB_LOOPBACK_CLIENTS + 1)) != RTN_LOCAL)
		err = -ENETUNREACH;
	return err;
}

void qlb_loopback_route_remove(struct net *net)
{
	/* A namespace that is being destroyed takes its routes with it. */
	if (check_net(net))
		request(net, RTM_DELROUTE, 0);
}
