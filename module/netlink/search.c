// SPDX-License-Identifier: GPL-2.0-only
/* The messages of qlbd's owner search: sample-listen, sample-ntf and search-set. */

#include "message.h"
#include "path/sample.h"

/* Enough for a sample's two names and two endpoints. */
#define SAMPLE_OVERHEAD	256

static int put_sample(struct sk_buff *skb, const struct qlb_packet *pkt,
		      const struct qlb_backend *backend, unsigned int len)
{
	struct nlattr *datagram;

	if (nla_put_string(skb, QLB_A_SAMPLE_SERVICE, pkt->service->name) ||
	    qlb_nl_put_endpoint(skb, QLB_A_SAMPLE_CLIENT, &pkt->tuple.src) ||
	    qlb_nl_put_endpoint(skb, QLB_A_SAMPLE_LISTENER, &pkt->tuple.dst) ||
	    (backend && nla_put_string(skb, QLB_A_SAMPLE_BACKEND, backend->name)))
		return -EMSGSIZE;

	datagram = nla_reserve(skb, QLB_A_SAMPLE_DATAGRAM, len);
	if (!datagram)
		return -EMSGSIZE;
	return skb_copy_bits(pkt->skb, qlb_payload_offset(pkt), nla_data(datagram), len);
}

static int send_sample(const struct qlb_packet *pkt, const struct qlb_backend *backend, u32 portid)
{
	unsigned int len = qlb_payload_len(pkt);
	struct sk_buff *skb;
	void *header;

	skb = genlmsg_new(SAMPLE_OVERHEAD + nla_total_size(len), GFP_ATOMIC | __GFP_NOWARN);
	if (!skb)
		return -ENOMEM;

	header = genlmsg_put(skb, 0, 0, &qlb_nl_family, 0, QLB_CMD_SAMPLE_NTF);
	if (!header || put_sample(skb, pkt, backend, len)) {
		nlmsg_free(skb);
		return -EMSGSIZE;
	}
	genlmsg_end(skb, header);
	return genlmsg_unicast(pkt->qn->net, skb, portid);
}

int qlb_nl_sample_listen_doit(struct sk_buff *skb, struct genl_info *info)
{
	int err = qlb_sampler_attach(qlb_net(genl_info_net(info)), NETLINK_CB(skb).sk,
				     info->snd_portid, send_sample);

	if (err == -EBUSY)
		GENL_SET_ERR_MSG(info, "another program gets the samples");
	return err;
}

static int read_tuple(struct qlb_request *req, struct qlb_tuple *tuple)
{
	struct nlattr **attrs = req->info->attrs;
	const struct nlattr *client = attrs[QLB_A_SEARCH_CLIENT];
	int err;

	if (!client || !attrs[QLB_A_SEARCH_LISTENER] || !attrs[QLB_A_SEARCH_CID])
		return qlb_refuse(&req->refusal, -EINVAL,
				  "a result needs a client, a listener and a CID");

	err = qlb_nl_endpoint(req, client, IPPROTO_UDP, &tuple->src) ?:
	      qlb_nl_endpoint(req, attrs[QLB_A_SEARCH_LISTENER], IPPROTO_UDP, &tuple->dst);
	if (!err && (tuple->src.family != tuple->dst.family || !tuple->src.port))
		return qlb_nl_refuse_attr(req, -EINVAL,
					  "a client needs a port, and its listener's family",
					  client);
	return err;
}

/* This pins as a packet would: under RCU, and for the version of the service that is in force. */
static void pin_result(const struct qlb_account *account, const struct qlb_tuple *tuple,
		       struct nlattr **attrs)
{
	struct qlb_cid_owner owner = {
		.cid = nla_data(attrs[QLB_A_SEARCH_CID]),
		.searched = attrs[QLB_A_SEARCH_OWNS],
	};
	const struct qlb_service *service;

	local_bh_disable();
	rcu_read_lock();
	service = rcu_dereference(account->service);
	owner.backend = qlb_backend_by_name(service, nla_data(attrs[QLB_A_SEARCH_BACKEND]));
	if (owner.backend && owner.backend->set.state != QLB_STATE_DISABLED &&
	    qlb_mode_leaves_search_to_qlbd(service->set.mode, service->set.owner_search) &&
	    qlb_listener_at(&service->set, &tuple->dst)) {
		owner.cid_len = max(qlb_backend_cid_len(owner.backend), 0);
		qlb_pin_owner(service, tuple, &owner);
	}
	rcu_read_unlock();
	local_bh_enable();
}

static void count_events(const struct qlb_service *service, struct nlattr **attrs)
{
	static const struct {
		u8 attr, event;
	} counters[] = {
		{ QLB_A_SEARCH_STARTED, QLB_EVENT_SEARCH_STARTED },
		{ QLB_A_SEARCH_FOUND, QLB_EVENT_SEARCH_FOUND },
		{ QLB_A_SEARCH_COPIES, QLB_EVENT_SEARCH_COPY },
		{ QLB_A_SEARCH_OVER_BUDGET, QLB_EVENT_SEARCH_OVER_BUDGET },
		{ QLB_A_SEARCH_VOIDED, QLB_EVENT_SEARCH_VOID },
		{ QLB_A_SEARCH_NO_OWNER, QLB_EVENT_NO_OWNER },
	};
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(counters); i++)
		this_cpu_add(service->stats->events[counters[i].event],
			     qlb_nl_u32(attrs[counters[i].attr], 0));
}

static int set_search(struct qlb_request *req)
{
	struct qlb_service *service = qlb_nl_running_service(req, QLB_A_SEARCH_SERVICE);
	struct nlattr **attrs = req->info->attrs;
	struct qlb_sampling *sampling;
	struct qlb_tuple tuple;
	int err;

	if (IS_ERR(service))
		return PTR_ERR(service);
	if (attrs[QLB_A_SEARCH_BACKEND]) {
		err = read_tuple(req, &tuple);
		if (err)
			return err;
		pin_result(service->account, &tuple, attrs);
	}

	sampling = &service->lasting->sampling;
	WRITE_ONCE(sampling->cid_len, qlb_nl_u8(attrs[QLB_A_SEARCH_CID_LENGTH]));
	WRITE_ONCE(sampling->search_bytes, qlb_nl_u32(attrs[QLB_A_SEARCH_BYTES], 0));
	count_events(service, attrs);
	return 0;
}

int qlb_nl_search_set_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_unlocked(info, set_search);
}
