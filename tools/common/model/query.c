// SPDX-License-Identifier: GPL-2.0-only
/* Sends an explain request, and reads the answer. */
#include "common/netlink/attr.h"
#include "query.h"

static void read_answer(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *a[__QLB_A_QUERY_MAX] = {}, *attr;
	struct answer *answer = arg;
	struct id *id = &answer->server_id;

	attr_index(msg, a, ARRAY_SIZE(a));
	answer->has_layout = a[QLB_A_QUERY_FORMAT];
	answer->format = attr_uint(a[QLB_A_QUERY_FORMAT]);
	answer->config_id = attr_uint(a[QLB_A_QUERY_CONFIG_ID]);
	answer->cid_len = attr_uint(a[QLB_A_QUERY_CID_LENGTH]);
	id->len = attr_bytes(a[QLB_A_QUERY_SERVER_ID], id->bytes, sizeof(id->bytes));
	attr_copy_str(answer->owner, a[QLB_A_QUERY_OWNER]);
	answer->listener = attr_address(a[QLB_A_QUERY_LISTENER]);
	answer->address = attr_address(a[QLB_A_QUERY_ADDRESS]);
	attr_copy_str(answer->routed, a[QLB_A_QUERY_ROUTED]);
	attr_copy_str(answer->dropped, a[QLB_A_QUERY_DROPPED]);
	attr_copy_str(answer->backend, a[QLB_A_QUERY_BACKEND]);
	answer->waiting_count = attr_uint(a[QLB_A_QUERY_WAITING_COUNT]);

	attr_for_each(attr, msg) {
		struct step *step = &answer->steps[answer->n_steps];

		if (mnl_attr_get_type(attr) == QLB_A_QUERY_WAITING &&
		    answer->n_waiting < ARRAY_SIZE(answer->waiting))
			attr_copy_str(answer->waiting[answer->n_waiting++], attr);
		if (mnl_attr_get_type(attr) != QLB_A_QUERY_STEP ||
		    answer->n_steps == ARRAY_SIZE(answer->steps))
			continue;
		attr_copy_str(step->rule, attr_find(attr, QLB_A_STEP_RULE));
		attr_copy_str(step->outcome, attr_find(attr, QLB_A_STEP_OUTCOME));
		answer->n_steps++;
	}
}

int query_ask(struct nl *nl, const struct query *query, struct answer *answer, struct error *err)
{
	*answer = (struct answer){};
	nl_start(nl, QLB_CMD_EXPLAIN);
	nl_put_str(nl, QLB_A_QUERY_SERVICE, query->service);
	if (query->client.family)
		nl_put_address(nl, QLB_A_QUERY_CLIENT, &query->client);
	if (query->listener.family)
		nl_put_address(nl, QLB_A_QUERY_LISTENER, &query->listener);
	if (query->cid.len)
		nl_put(nl, QLB_A_QUERY_CID, query->cid.bytes, query->cid.len);
	if (query->has_packet)
		nl_put_u32(nl, QLB_A_QUERY_PACKET, query->packet);
	return nl_call(nl, read_answer, answer, err);
}
