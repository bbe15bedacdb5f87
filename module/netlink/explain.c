// SPDX-License-Identifier: GPL-2.0-only
/* explain: the packet path's own decision, for a packet that is only described. */

#include "control/health.h"
#include "core/choose.h"
#include "message.h"

#define WAITING_NAMES_MAX	8

static const enum qlb_quic_type packet_types[] = {
	[QLB_PACKET_TYPE_SHORT]	= QLB_QUIC_SHORT,
	[QLB_PACKET_TYPE_INITIAL]	= QLB_QUIC_INITIAL,
	[QLB_PACKET_TYPE_ZERO_RTT]	= QLB_QUIC_0RTT,
	[QLB_PACKET_TYPE_HANDSHAKE]	= QLB_QUIC_HANDSHAKE,
};

struct explanation {
	struct qlb_choice choice;	/* without a tuple if no client was given */
	struct qlb_tuple tuple;
	const char *outcomes[QLB_RULE_COUNT];
	const struct qlb_backend *backend;
};

static int read_header(struct qlb_request *req, struct qlb_quic_header *header)
{
	const struct nlattr *cid = req->info->attrs[QLB_A_QUERY_CID];
	u32 packet = cid ? QLB_PACKET_TYPE_SHORT : QLB_PACKET_TYPE_INITIAL;

	if (cid && nla_len(cid) > QLB_CID_MAX)
		return qlb_nl_refuse_attr(req, -ERANGE, "a CID has at most 20 bytes", cid);

	header->dcid = cid ? nla_data(cid) : NULL;
	header->dcid_len = cid ? nla_len(cid) : 0;
	header->type = packet_types[qlb_nl_u32(req->info->attrs[QLB_A_QUERY_PACKET], packet)];
	return 0;
}

static int read_tuple(struct qlb_request *req, const struct qlb_service *service,
		      struct qlb_tuple *tuple)
{
	const struct nlattr *wanted = req->info->attrs[QLB_A_QUERY_LISTENER];
	const struct qlb_endpoint *listener;
	int err;

	err = qlb_nl_endpoint(req, req->info->attrs[QLB_A_QUERY_CLIENT], IPPROTO_UDP, &tuple->src);
	if (!err && wanted)
		err = qlb_nl_endpoint(req, wanted, IPPROTO_UDP, &tuple->dst);
	if (err)
		return err;

	listener = wanted ? qlb_listener_at(&service->set, &tuple->dst) :
			    qlb_first_listener(&service->set, qlb_is_v6(&tuple->src), IPPROTO_UDP);
	if (listener && listener->family == tuple->src.family) {
		if (!wanted)
			tuple->dst = *listener;
		return 0;
	}
	return qlb_refuse(&req->refusal, -EINVAL, "no such listener in the client's family",
			  .service = service->name, .address = wanted ? &tuple->dst : NULL);
}

static int put_decoding(struct sk_buff *skb, const struct qlb_choice *choice)
{
	const struct qlb_decoded *decoded = &choice->decoded;
	const struct qlb_layout *layout = NULL;

	/* A CID that is too short to decode still selects a layout. */
	if (choice->header.dcid_len)
		layout = choice->service->layout_by_slot[qlb_cid_slot(*choice->header.dcid)];
	if (!layout)
		return 0;

	if (nla_put_u32(skb, QLB_A_QUERY_FORMAT, layout->codec.spec.format) ||
	    nla_put_u8(skb, QLB_A_QUERY_CONFIG_ID, layout->codec.spec.config_id) ||
	    nla_put_u8(skb, QLB_A_QUERY_CID_LENGTH, layout->codec.min_len) ||
	    (decoded->layout && qlb_nl_put_server_id(skb, QLB_A_QUERY_SERVER_ID, &decoded->id)) ||
	    (decoded->backend && nla_put_string(skb, QLB_A_QUERY_OWNER, decoded->backend->name)))
		return -EMSGSIZE;
	return 0;
}

static int put_steps(struct sk_buff *skb, const char *const *outcomes)
{
	struct nlattr *nest;
	int rule;

	for (rule = 0; rule < QLB_RULE_COUNT; rule++) {
		if (!outcomes[rule])
			continue;

		nest = nla_nest_start(skb, QLB_A_QUERY_STEP);
		if (!nest || nla_put_string(skb, QLB_A_STEP_RULE, qlb_rule_names[rule]) ||
		    nla_put_string(skb, QLB_A_STEP_OUTCOME, outcomes[rule]))
			return -EMSGSIZE;
		nla_nest_end(skb, nest);
	}
	return 0;
}

static int put_verdict(struct sk_buff *skb, const struct explanation *explanation)
{
	const struct qlb_backend *backend = explanation->backend;
	const struct qlb_choice *choice = &explanation->choice;
	const struct qlb_endpoint *dst = &choice->tuple->dst;
	struct qlb_endpoint to;

	if (!backend)
		return nla_put_string(skb, QLB_A_QUERY_DROPPED, qlb_drop_names[choice->drop]);

	to = qlb_mode_is_dsr(choice->service->set.mode) ? *qlb_backend_address(backend, qlb_is_v6(dst)) :
							  qlb_destination(choice->service, backend, dst);
	return nla_put_string(skb, QLB_A_QUERY_ROUTED, qlb_rule_names[choice->rule]) ?:
	       nla_put_string(skb, QLB_A_QUERY_BACKEND, backend->name) ?:
	       qlb_nl_put_endpoint(skb, QLB_A_QUERY_ADDRESS, &to);
}

static int put_waiting(struct sk_buff *skb, const struct qlb_service *service)
{
	const struct qlb_backend *backend;
	unsigned int count = 0;

	qlb_for_each_backend(backend, service) {
		if (READ_ONCE(backend->in_pool) || !qlb_backend_is_open(backend) ||
		    !qlb_health_is_waiting(service, &backend->verdict))
			continue;
		if (++count <= WAITING_NAMES_MAX &&
		    nla_put_string(skb, QLB_A_QUERY_WAITING, backend->name))
			return -EMSGSIZE;
	}
	return count ? nla_put_u32(skb, QLB_A_QUERY_WAITING_COUNT, count) : 0;
}

static int put_explanation(struct sk_buff *skb, const void *data)
{
	const struct explanation *explanation = data;
	const struct qlb_choice *choice = &explanation->choice;
	int err;

	err = nla_put_string(skb, QLB_A_QUERY_SERVICE, choice->service->name) ?:
	      put_decoding(skb, choice);
	if (err || !choice->tuple)
		return err;

	return qlb_nl_put_endpoint(skb, QLB_A_QUERY_LISTENER, &choice->tuple->dst) ?:
	       put_steps(skb, explanation->outcomes) ?: put_verdict(skb, explanation) ?:
	       put_waiting(skb, choice->service);
}

static int explain(struct qlb_request *req)
{
	struct explanation explanation = {};
	struct qlb_choice *choice = &explanation.choice;
	int err;

	choice->service = qlb_nl_running_service(req, QLB_A_QUERY_SERVICE);
	err = PTR_ERR_OR_ZERO(choice->service) ?: read_header(req, &choice->header);
	if (!err && req->info->attrs[QLB_A_QUERY_CLIENT]) {
		err = read_tuple(req, choice->service, &explanation.tuple);
		choice->tuple = &explanation.tuple;
		choice->outcomes = explanation.outcomes;
	}
	if (err)
		return err;

	rcu_read_lock();
	qlb_decode(choice->service, choice->header.dcid, choice->header.dcid_len, &choice->decoded);
	if (choice->tuple)
		explanation.backend = qlb_choose(choice);
	rcu_read_unlock();
	return qlb_nl_reply(req->info, put_explanation, &explanation);
}

int qlb_nl_explain_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_unlocked(info, explain);
}
