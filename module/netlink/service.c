// SPDX-License-Identifier: GPL-2.0-only
/* service-set, service-del and service-get. */

#include <linux/sizes.h>

#include "core/quotas.h"
#include "forward/auto.h"
#include "health.h"
#include "path/sample.h"
#include "search/search.h"
#include "transaction.h"

/* With the most listeners, a service does not fit in a dump's usual buffer. */
#define SERVICE_MESSAGE_MAX	SZ_16K
/* What any reader can receive, less the room for the message that ends a dump. */
#define SMALL_DATAGRAM		(SZ_8K - SZ_128)

#define SETTING(name)		offsetof(struct qlb_service_settings, name)

/* The settings that are numbers from 1 to @max. One whose default is zero is optional. */
static const struct number {
	int type;
	size_t offset;
	u32 fallback, max;
} numbers[] = {
	{ QLB_A_SERVICE_HANDSHAKE_TIMEOUT_MS, SETTING(handshake_timeout_ms),
	  QLB_DEFAULT_HANDSHAKE_TIMEOUT_MS, QLB_TIMEOUT_MAX },
	{ QLB_A_SERVICE_FLOW_TIMEOUT_MS, SETTING(flow_timeout_ms),
	  QLB_DEFAULT_FLOW_TIMEOUT_MS, QLB_TIMEOUT_MAX },
	{ QLB_A_SERVICE_FLOW_LIMIT, SETTING(flow_limit), 0, U32_MAX },
	{ QLB_A_SERVICE_PIN_LIMIT, SETTING(pin_limit), QLB_DEFAULT_PIN_LIMIT, QLB_TABLE_MAX },
	{ QLB_A_SERVICE_SEARCH_BUDGET, SETTING(search_budget),
	  QLB_DEFAULT_SEARCH_BUDGET, QLB_SEARCH_BUDGET_MAX },
	{ QLB_A_SERVICE_CID_TABLE_SIZE, SETTING(cid_limit),
	  QLB_DEFAULT_CID_TABLE_SIZE, QLB_TABLE_MAX },
	{ QLB_A_SERVICE_CID_TABLE_TTL_MS, SETTING(cid_ttl_ms),
	  QLB_DEFAULT_CID_TABLE_TTL_MS, QLB_TIMEOUT_MAX },
	{ QLB_A_SERVICE_ZERO_RTT_PACKETS, SETTING(zero_rtt_packets), 0, QLB_ZERO_RTT_PACKETS_MAX },
	{ QLB_A_SERVICE_ZERO_RTT_PERIOD_MS, SETTING(zero_rtt_period_ms),
	  QLB_DEFAULT_ZERO_RTT_PERIOD_MS, QLB_TIMEOUT_MAX },
};

#define LABEL(type, name) \
	{ type, SETTING(labels.name), sizeof_field(struct qlb_service_labels, name) }

static const struct label {
	int type;
	size_t offset, size;
} labels[] = {
	LABEL(QLB_A_SERVICE_INCLUDED_BY, included_by),
	LABEL(QLB_A_SERVICE_DISCOVER_DNS, discover_dns),
	LABEL(QLB_A_SERVICE_DISCOVER_KUBERNETES, discover_kubernetes),
	LABEL(QLB_A_SERVICE_DISCOVER_PORT, discover_port),
	LABEL(QLB_A_SERVICE_DISCOVER_TCP_PORT, discover_tcp_port),
};

static void read_labels(struct nlattr **attrs, struct qlb_service_settings *set)
{
	const struct label *label;

	for (label = labels; label < labels + ARRAY_SIZE(labels); label++)
		if (attrs[label->type])
			strscpy_pad((char *)set + label->offset, nla_data(attrs[label->type]),
				    label->size);
	set->labels.discover_server_id = qlb_nl_u32(attrs[QLB_A_SERVICE_DISCOVER_SERVER_ID],
						    QLB_ID_SOURCE_NONE);
	set->labels.discover_type = qlb_nl_u32(attrs[QLB_A_SERVICE_DISCOVER_TYPE],
					       QLB_RECORD_TYPE_AUTO);
}

static int read_numbers(struct qlb_request *req, struct qlb_service_settings *set)
{
	const struct nlattr *attr = req->info->attrs[QLB_A_SERVICE_CID_TABLE_LENGTH];
	const struct number *number;

	set->cid_length = qlb_nl_u8(attr);
	if (attr && (set->cid_length < QLB_CID_TABLE_LENGTH_MIN || set->cid_length > QLB_CID_MAX))
		return qlb_nl_refuse_attr(req, -ERANGE, "must be 4 to 20", attr);

	for (number = numbers; number < numbers + ARRAY_SIZE(numbers); number++) {
		u32 *value = (void *)set + number->offset;

		attr = req->info->attrs[number->type];
		*value = qlb_nl_u32(attr, number->fallback);
		if (attr && (!*value || *value > number->max))
			return qlb_nl_refuse_attr(req, -ERANGE, "out of range", attr);
	}
	return 0;
}

static int read_listeners(struct qlb_request *req, struct qlb_draft_service *service, int type,
			  u8 protocol)
{
	struct qlb_service_settings *set = &service->set;
	unsigned int count = 0;
	const struct nlattr *attr;
	int err;

	qlb_nl_for_each(attr, req->info, type) {
		if (++count > QLB_LISTENERS_MAX)
			return qlb_refuse(&req->refusal, -ENOSPC,
					  "at most " __stringify(QLB_LISTENERS_MAX)
					  " listeners for each protocol", .service = service->name);

		err = qlb_nl_range(req, attr, protocol, &set->listeners[set->listener_count],
				   &set->last_ports[set->listener_count]);
		if (err)
			return err;
		set->listener_count++;
	}
	return 0;
}

static int read_sources(struct qlb_request *req, struct qlb_draft_service *service)
{
	struct qlb_service_settings *set = &service->set;
	const struct nlattr *attr;
	int err;

	set->source_nat = req->info->attrs[QLB_A_SERVICE_SOURCE_NAT];
	qlb_nl_for_each(attr, req->info, QLB_A_SERVICE_SOURCE_NAT_ADDRESS) {
		if (set->source_count == QLB_SOURCE_NAT_MAX)
			return qlb_refuse(&req->refusal, -ENOSPC, "source-nat takes at most "
					  __stringify(QLB_SOURCE_NAT_MAX) " addresses",
					  .service = service->name);

		err = qlb_nl_endpoint(req, attr, 0, &set->sources[set->source_count++]);
		if (err)
			return err;
	}
	return 0;
}

static int set_service(struct qlb_request *req, struct qlb_draft *draft)
{
	const char *name = qlb_nl_name(req, QLB_A_SERVICE_NAME);
	struct nlattr **attrs = req->info->attrs;
	struct qlb_service_settings *set;
	struct qlb_draft_service *service;
	int err;

	err = PTR_ERR_OR_ZERO(name) ?: qlb_draft_set_service(draft, name, &service, &req->refusal);
	if (err)
		return err;

	set = &service->set;
	set->mode = qlb_nl_u32(attrs[QLB_A_SERVICE_MODE], QLB_MODE_NAT);
	set->always_fast = attrs[QLB_A_SERVICE_FAST_PATH];
	set->never_fast = attrs[QLB_A_SERVICE_NO_FAST_PATH];
	if (set->always_fast && set->never_fast)
		return qlb_nl_refuse_attr(req, -EINVAL,
					  "fast-path and no-fast-path exclude each other",
					  attrs[QLB_A_SERVICE_NO_FAST_PATH]);

	set->affinity = qlb_nl_u32(attrs[QLB_A_SERVICE_AFFINITY], QLB_AFFINITY_TUPLE);
	set->unknown_id = qlb_nl_u32(attrs[QLB_A_SERVICE_UNKNOWN_ID], QLB_UNKNOWN_ID_FALLBACK);
	set->owner_search = qlb_nl_u32(attrs[QLB_A_SERVICE_OWNER_SEARCH], QLB_OWNER_SEARCH_AUTO);
	set->bypass_guard = qlb_nl_u32(attrs[QLB_A_SERVICE_BYPASS_GUARD], QLB_BYPASS_GUARD_NONE);
	set->guard_action = qlb_nl_u32(attrs[QLB_A_SERVICE_GUARD_ACTION], QLB_GUARD_ACTION_DROP);
	set->hairpin = qlb_nl_u32(attrs[QLB_A_SERVICE_HAIRPIN], QLB_HAIRPIN_TRANSLATE);
	set->hide_rebinding = attrs[QLB_A_SERVICE_HIDE_REBINDING];
	set->placement = qlb_nl_u32(attrs[QLB_A_SERVICE_PLACEMENT], QLB_PLACEMENT_HASH);
	set->slow_start_ms = qlb_nl_u32(attrs[QLB_A_SERVICE_SLOW_START_MS], 0);
	if (set->slow_start_ms > QLB_TIMEOUT_MAX)
		return qlb_nl_refuse_attr(req, -ERANGE, "out of range",
					  attrs[QLB_A_SERVICE_SLOW_START_MS]);

	set->learn = attrs[QLB_A_SERVICE_CID_TABLE_LEARN];
	read_labels(attrs, set);
	return read_numbers(req, set) ?: read_sources(req, service) ?:
	       read_listeners(req, service, QLB_A_SERVICE_LISTEN, IPPROTO_UDP) ?:
	       read_listeners(req, service, QLB_A_SERVICE_LISTEN_TCP, IPPROTO_TCP);
}

int qlb_nl_service_set_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_edit(skb, info, set_service, 0);
}

static int delete_service(struct qlb_request *req, struct qlb_draft *draft)
{
	const char *name = qlb_nl_name(req, QLB_A_SERVICE_NAME);

	return PTR_ERR_OR_ZERO(name) ?: qlb_draft_remove_service(draft, name);
}

int qlb_nl_service_del_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_edit(skb, info, delete_service, 0);
}

static int put_settings(struct sk_buff *skb, const struct qlb_service *service)
{
	const struct qlb_service_settings *set = &service->set;
	const struct qlb_endpoint *listener, *source;
	const struct number *number;

	qlb_for_each_source(source, set)
		if (qlb_nl_put_endpoint(skb, QLB_A_SERVICE_SOURCE_NAT_ADDRESS, source))
			return -EMSGSIZE;

	qlb_for_each_listener(listener, &service->set)
		if (qlb_nl_put_range(skb, listener->protocol == IPPROTO_TCP ?
				     QLB_A_SERVICE_LISTEN_TCP : QLB_A_SERVICE_LISTEN, listener,
				     qlb_last_port(set, listener)))
			return -EMSGSIZE;

	for (number = numbers; number < numbers + ARRAY_SIZE(numbers); number++) {
		const u32 *value = (const void *)set + number->offset;

		if (*value && nla_put_u32(skb, number->type, *value))
			return -EMSGSIZE;
	}

	if (nla_put_u32(skb, QLB_A_SERVICE_MODE, set->mode) ||
	    (set->always_fast && nla_put_flag(skb, QLB_A_SERVICE_FAST_PATH)) ||
	    (set->never_fast && nla_put_flag(skb, QLB_A_SERVICE_NO_FAST_PATH)) ||
	    (set->source_nat && nla_put_flag(skb, QLB_A_SERVICE_SOURCE_NAT)) ||
	    nla_put_u32(skb, QLB_A_SERVICE_HAIRPIN, set->hairpin) ||
	    (set->hide_rebinding && nla_put_flag(skb, QLB_A_SERVICE_HIDE_REBINDING)) ||
	    nla_put_u32(skb, QLB_A_SERVICE_PLACEMENT, set->placement) ||
	    nla_put_u32(skb, QLB_A_SERVICE_SLOW_START_MS, set->slow_start_ms) ||
	    nla_put_u32(skb, QLB_A_SERVICE_AFFINITY, set->affinity) ||
	    nla_put_u32(skb, QLB_A_SERVICE_UNKNOWN_ID, set->unknown_id) ||
	    nla_put_u32(skb, QLB_A_SERVICE_OWNER_SEARCH, set->owner_search) ||
	    (set->cid_length && nla_put_u8(skb, QLB_A_SERVICE_CID_TABLE_LENGTH, set->cid_length)) ||
	    (set->learn && nla_put_flag(skb, QLB_A_SERVICE_CID_TABLE_LEARN)) ||
	    nla_put_u32(skb, QLB_A_SERVICE_BYPASS_GUARD, set->bypass_guard) ||
	    nla_put_u32(skb, QLB_A_SERVICE_GUARD_ACTION, set->guard_action))
		return -EMSGSIZE;
	return 0;
}

static int put_labels(struct sk_buff *skb, const struct qlb_service_settings *set)
{
	u8 id_source = set->labels.discover_server_id, type = set->labels.discover_type;
	const struct label *label;

	for (label = labels; label < labels + ARRAY_SIZE(labels); label++) {
		const char *text = (const char *)set + label->offset;

		if (*text && nla_put_string(skb, label->type, text))
			return -EMSGSIZE;
	}
	if (type && nla_put_u32(skb, QLB_A_SERVICE_DISCOVER_TYPE, type))
		return -EMSGSIZE;
	return id_source ? nla_put_u32(skb, QLB_A_SERVICE_DISCOVER_SERVER_ID, id_source) : 0;
}

static int put_counters(struct sk_buff *skb, int type, const char *const *names,
			const u64 __percpu *values, unsigned int count)
{
	struct nlattr *nest;
	unsigned int i;

	for (i = 0; i < count; i++) {
		nest = nla_nest_start(skb, type);
		if (!nest || nla_put_string(skb, QLB_A_COUNTER_NAME, names[i]) ||
		    nla_put_u64_64bit(skb, QLB_A_COUNTER_VALUE, qlb_sum(&values[i]),
				      QLB_A_COUNTER_PAD))
			return -EMSGSIZE;
		nla_nest_end(skb, nest);
	}
	return 0;
}

static int put_table(struct sk_buff *skb, const char *name, int entries, u32 limit)
{
	struct nlattr *nest = nla_nest_start(skb, QLB_A_SERVICE_TABLES);

	if (!nest || nla_put_string(skb, QLB_A_TABLE_NAME, name) ||
	    nla_put_u32(skb, QLB_A_TABLE_ENTRIES, max(entries, 0)) ||
	    nla_put_u32(skb, QLB_A_TABLE_LIMIT, limit))
		return -EMSGSIZE;

	nla_nest_end(skb, nest);
	return 0;
}

static bool has_use_for(const struct qlb_service *service, enum qlb_quota quota)
{
	bool tcp = qlb_first_listener(&service->set, false, IPPROTO_TCP) ||
		   qlb_first_listener(&service->set, true, IPPROTO_TCP);

	switch (quota) {
	case QLB_UDP_ENTRIES:
		return qlb_mode_uses_conntrack(service->set.mode, IPPROTO_UDP);
	case QLB_TCP_ENTRIES:
		return tcp && qlb_mode_uses_conntrack(service->set.mode, IPPROTO_TCP);
	case QLB_TCP_PINS:
		return tcp;
	default:
		return service->set.cid_length || !qlb_quota_has_cids(quota);
	}
}

static int put_tables(struct sk_buff *skb, const struct qlb_service *service)
{
	static const u8 shown[] = {
		QLB_UDP_ENTRIES, QLB_TCP_ENTRIES, QLB_HANDSHAKE_PINS, QLB_HELD_PINS, QLB_TCP_PINS,
		QLB_PUBLISHED_CIDS, QLB_LEARNED_CIDS,
	};
	const u8 *quota;
	int err = 0;

	for (quota = shown; !err && quota < shown + ARRAY_SIZE(shown); quota++)
		if (has_use_for(service, *quota))
			err = put_table(skb, qlb_quota_names[*quota],
					qlb_quota_count(service, *quota),
					qlb_quota_limit(service, *quota));
	if (!err && service->searches)
		err = put_table(skb, "search-bytes", atomic_read(&service->searches->bytes),
				QLB_SEARCH_BYTES_MAX);
	if (!err && qlb_service_is_sampled(qlb_net(sock_net(skb->sk)), service))
		err = put_table(skb, "search-bytes",
				READ_ONCE(service->lasting->sampling.search_bytes),
				QLB_SEARCH_BYTES_MAX);
	return err;
}

static int put_obstacle(struct sk_buff *skb, const struct qlb_service *service)
{
	char text[QLB_TEXT_MAX + 1];
	bool blocked;

	if (service->set.always_fast || service->set.never_fast)
		return 0;

	rcu_read_lock();
	blocked = qlb_describe_obstacle(sock_net(skb->sk), service, text, sizeof(text));
	rcu_read_unlock();
	return blocked ? nla_put_string(skb, QLB_A_SERVICE_FAST_PATH_OBSTACLE, text) : 0;
}

static int put_service(struct sk_buff *skb, const void *data)
{
	const struct qlb_service *service = data;
	const struct qlb_service_stats __percpu *stats = service->stats;

	return nla_put_string(skb, QLB_A_SERVICE_NAME, service->name) ?:
	       put_settings(skb, service) ?: put_labels(skb, &service->set) ?:
	       qlb_nl_put_discovery(skb, service) ?: put_obstacle(skb, service) ?:
	       nla_put_u32(skb, QLB_A_SERVICE_CHECKING,
			   READ_ONCE(service->lasting->checker.checking)) ?:
	       qlb_nl_put_traffic(skb, QLB_A_SERVICE_TRAFFIC, service, NULL) ?:
	       put_counters(skb, QLB_A_SERVICE_ROUTED, qlb_rule_names, stats->routed,
			    QLB_RULE_COUNT) ?:
	       put_counters(skb, QLB_A_SERVICE_DROPPED, qlb_drop_names, stats->dropped,
			    QLB_DROP_COUNT) ?:
	       put_counters(skb, QLB_A_SERVICE_EVENTS, qlb_event_names, stats->events,
			    QLB_EVENT_COUNT) ?:
	       put_counters(skb, QLB_A_SERVICE_XDP, qlb_detour_names, stats->xdp,
			    QLB_DETOUR_COUNT) ?:
	       put_tables(skb, service);
}

static int list_service(struct sk_buff *skb, struct netlink_callback *cb, struct qlb_cursor *cursor)
{
	unsigned int before = skb->len;
	int err = qlb_nl_dump_message(skb, cb, put_service, cursor->service);

	/* Netlink gives more than the least room only if the reader has shown a larger buffer. */
	if (!err && before && skb->len > SMALL_DATAGRAM &&
	    skb->len + skb_tailroom(skb) <= SERVICE_MESSAGE_MAX) {
		skb_trim(skb, before);
		return -EMSGSIZE;
	}
	return err;
}

int qlb_nl_service_get_start(struct netlink_callback *cb)
{
	cb->min_dump_alloc = SERVICE_MESSAGE_MAX;
	return 0;
}

int qlb_nl_service_get_dumpit(struct sk_buff *skb, struct netlink_callback *cb)
{
	return qlb_nl_dump(skb, cb, QLB_A_SERVICE_NAME, list_service);
}
