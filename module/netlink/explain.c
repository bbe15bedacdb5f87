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
	struct qlb_plan plan;	/* without a tuple if no client was given */
	struct qlb_tuple tuple;
	struct qlb_server_id id;
	const char *outcomes[QLB_RULE_COUNT];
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

static const char *pin_outcome(const struct qlb_plan *plan)
{
	if (plan->step == QLB_FOLLOW_CID_PIN)
		return "the CID is pinned on this tuple";
	if (plan->step != QLB_FOLLOW_PIN)
		return plan->left_pin ? "the pin's backend takes no new connections" :
					"the tuple has no pin that holds";
	if (plan->rule == QLB_RULE_SEARCHED)
		return "the tuple's pin is the result of a search";
	if (plan->in_doubt && qlb_may_start_search(plan->service))
		return "the tuple is pinned; a search would follow unless that backend owns the CID";
	return "the tuple is pinned";
}

static const char *hash_outcome(const struct qlb_plan *plan)
{
	if (!plan->backend)
		return "no backend takes new connections";
	if (plan->lighter)
		return "it has fewer connections for its weight than the hash's backend";
	if (plan->backend != qlb_choose_hashed(plan->service, plan->tuple))
		return "the hash's backend is in its slow start, so another is drawn";
	if (plan->backend->set.backup)
		return "the backups are hashed, as no other backend is usable";
	return plan->service->set.affinity == QLB_AFFINITY_ADDRESS ?
	       "the client's address is hashed" : "the tuple is hashed";
}

/* Says what each rule found, up to the one that decided. */
static void describe(const struct qlb_plan *plan, const char **outcomes)
{
	const struct qlb_service *service = plan->service;

	outcomes[QLB_RULE_DECODED] = "a backend holds the CID's server ID";
	if (plan->rule == QLB_RULE_DECODED)
		return;
	if (qlb_named_backend(plan->decoded))
		outcomes[QLB_RULE_DECODED] = "the server ID's backend takes no new connections";
	else
		outcomes[QLB_RULE_DECODED] = plan->decoded.layout ?
					     "no enabled backend holds the CID's server ID" :
					     "no layout decodes the CID";

	outcomes[QLB_RULE_PUBLISHED] = plan->rule == QLB_RULE_PUBLISHED ? "the CID is published" :
				       service->set.cid_length ? "the CID is not published" :
								 "the service has no CID table";
	if (plan->rule == QLB_RULE_PUBLISHED ||
	    (!plan->backend && plan->drop == QLB_DROP_UNKNOWN_ID))
		return;

	outcomes[QLB_RULE_PINNED] = pin_outcome(plan);
	if (plan->rule == QLB_RULE_SEARCHED)
		outcomes[QLB_RULE_SEARCHED] = "the backend has proved that it owns the connection";
	if (plan->rule == QLB_RULE_PINNED || plan->rule == QLB_RULE_SEARCHED)
		return;

	outcomes[QLB_RULE_LEARNED] = plan->rule == QLB_RULE_LEARNED ?
				     "the CID was seen on a pinned tuple" :
				     service->set.learn ? "the CID has not been seen" :
							  "the service does not learn CIDs";
	if (plan->rule == QLB_RULE_LEARNED)
		return;

	if (plan->in_doubt && qlb_may_start_search(service))
		outcomes[QLB_RULE_SEARCHED] =
			"a search would ask the hashed backend, and then the others";
	outcomes[QLB_RULE_HASHED] = hash_outcome(plan);
}

static int put_decoding(struct sk_buff *skb, const struct qlb_plan *plan,
			const struct qlb_server_id *id)
{
	const struct qlb_backend *named = qlb_named_backend(plan->decoded);
	const struct qlb_layout *layout = NULL;

	/* A CID that is too short to decode still selects a layout. */
	if (plan->header.dcid_len)
		layout = plan->service->layout_by_slot[qlb_cid_slot(*plan->header.dcid)];
	if (!layout)
		return 0;

	if (nla_put_u32(skb, QLB_A_QUERY_FORMAT, layout->codec.spec.format) ||
	    nla_put_u8(skb, QLB_A_QUERY_CONFIG_ID, layout->codec.spec.config_id) ||
	    nla_put_u8(skb, QLB_A_QUERY_CID_LENGTH, layout->codec.min_len) ||
	    (plan->decoded.layout && qlb_nl_put_server_id(skb, QLB_A_QUERY_SERVER_ID, id)) ||
	    (named && nla_put_string(skb, QLB_A_QUERY_OWNER, named->name)))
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

static int put_verdict(struct sk_buff *skb, const struct qlb_plan *plan)
{
	const struct qlb_backend *backend = plan->backend;
	const struct qlb_endpoint *dst = &plan->tuple->dst;
	struct qlb_endpoint to;

	if (!backend)
		return nla_put_string(skb, QLB_A_QUERY_DROPPED, qlb_drop_names[plan->drop]);

	to = qlb_mode_is_dsr(plan->service->set.mode) ?
	     *qlb_backend_address(backend, qlb_is_v6(dst)) :
	     qlb_destination(plan->service, backend, dst);
	return nla_put_string(skb, QLB_A_QUERY_ROUTED, qlb_rule_names[plan->rule]) ?:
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
	const struct qlb_plan *plan = &explanation->plan;
	int err;

	err = nla_put_string(skb, QLB_A_QUERY_SERVICE, plan->service->name) ?:
	      put_decoding(skb, plan, &explanation->id);
	if (err || !plan->tuple)
		return err;

	return qlb_nl_put_endpoint(skb, QLB_A_QUERY_LISTENER, &plan->tuple->dst) ?:
	       put_steps(skb, explanation->outcomes) ?: put_verdict(skb, plan) ?:
	       put_waiting(skb, plan->service);
}

static int explain(struct qlb_request *req)
{
	struct explanation explanation = {};
	struct qlb_plan *plan = &explanation.plan;
	int err;

	plan->service = qlb_nl_running_service(req, QLB_A_QUERY_SERVICE);
	err = PTR_ERR_OR_ZERO(plan->service) ?: read_header(req, &plan->header);
	if (!err && req->info->attrs[QLB_A_QUERY_CLIENT]) {
		err = read_tuple(req, plan->service, &explanation.tuple);
		plan->tuple = &explanation.tuple;
	}
	if (err)
		return err;

	rcu_read_lock();
	plan->decoded = qlb_decode(plan->service, plan->header.dcid, plan->header.dcid_len,
				   &explanation.id);
	if (plan->tuple) {
		qlb_decide(plan);
		describe(plan, explanation.outcomes);
	}
	rcu_read_unlock();
	return qlb_nl_reply(req->info, put_explanation, &explanation);
}

int qlb_nl_explain_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_unlocked(info, explain);
}
