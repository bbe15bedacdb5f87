// SPDX-License-Identifier: GPL-2.0-only
/*
 * A UDP server that is bound to no address, and does not name one, answers from whichever
 * the route to its client has. That need not be the backend's, by which qlb knows a reply.
 */

#include <net/sock.h>

#include "forward/rewrite.h"
#include "forward/route/host.h"
#include "wildcard.h"

struct hunt {
	const struct qlb_packet *pkt;
	struct qlb_endpoint backend;
	bool any;		/* of the host's addresses is a backend's, at this port */
	bool any_at_all;	/* the same, at whichever port */
};

static bool is_from_wildcard(const struct qlb_packet *pkt)
{
	const struct sock *sk = pkt->state->sk;

	return sk && sk_fullsock(sk) && sk->sk_protocol == IPPROTO_UDP &&
	       (qlb_packet_is_v6(pkt) ? ipv6_addr_any(&sk->sk_v6_rcv_saddr) : !sk->sk_rcv_saddr);
}

static bool try_address(const struct net_device *dev, const union nf_inet_addr *addr, bool is_source,
			void *data)
{
	struct hunt *hunt = data;
	const struct qlb_packet *pkt = hunt->pkt;
	struct qlb_endpoint host = qlb_endpoint(qlb_packet_is_v6(pkt), addr, 0, 0);
	const struct qlb_match *match;

	if (!qlb_matcher_find(&pkt->config->matcher, &host, QLB_ROLE_HIDDEN))
		return false;

	hunt->any_at_all = true;
	hunt->backend = qlb_endpoint(qlb_packet_is_v6(pkt), addr, pkt->tuple.src.port, IPPROTO_UDP);
	match = qlb_matcher_find(&pkt->config->matcher, &hunt->backend,
				 QLB_ROLE_TRACKED | QLB_ROLE_STATELESS);
	hunt->any |= !!match;
	return match && qlb_flow_of_reply(pkt->qn->flows, &(struct qlb_tuple){ hunt->backend, pkt->tuple.dst });
}

/* One word that names a port or none, the family, the configuration and the present second. */
static u64 memo_for(const struct qlb_packet *pkt, u16 port)
{
	return (u64)(jiffies / HZ) << 32 | (pkt->config->generation << 1 | qlb_packet_is_v6(pkt)) << 16 |
	       port;
}

bool qlb_mend_wildcard_source(struct qlb_packet *pkt)
{
	u64 *port_memo, *host_memo;
	struct hunt hunt = { pkt };
	u16 port;
	bool v6;

	if (!qlb_packet_read(pkt) || !is_from_wildcard(pkt))
		return false;

	/* Another server may have the backends' port, and the host a great many addresses. */
	port = ntohs(pkt->tuple.src.port);
	v6 = qlb_packet_is_v6(pkt);
	port_memo = &pkt->qn->no_local_backend[hash_32(port, 2) * 2 + v6];
	host_memo = &pkt->qn->no_backend_address[v6];
	if (READ_ONCE(*host_memo) == memo_for(pkt, 0) || READ_ONCE(*port_memo) == memo_for(pkt, port))
		return false;
	if (qlb_walk_host_addresses(pkt->state->net, v6, try_address, &hunt))
		return qlb_rewrite(pkt, v6, IPPROTO_UDP, QLB_SRC, &hunt.backend);

	if (!hunt.any_at_all)
		WRITE_ONCE(*host_memo, memo_for(pkt, 0));
	else if (!hunt.any)
		WRITE_ONCE(*port_memo, memo_for(pkt, port));
	return false;
}
