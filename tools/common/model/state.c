// SPDX-License-Identifier: GPL-2.0-only
/* Dumps the services, layouts and backends of one generation. */
#include <errno.h>

#include "common/netlink/attr.h"
#include "setting-netlink.h"
#include "state.h"

static uint64_t nested_uint(const struct nlattr *nest, uint16_t type)
{
	return attr_uint(attr_find(nest, type));
}

static void read_traffic(struct traffic_list *list, const struct nlattr *nest)
{
	*append(list->items, list->count) = (struct traffic){
		.family = nested_uint(nest, QLB_A_TRAFFIC_FAMILY),
		.protocol = nested_uint(nest, QLB_A_TRAFFIC_PROTOCOL),
		.in_packets = nested_uint(nest, QLB_A_TRAFFIC_IN_PACKETS),
		.in_bytes = nested_uint(nest, QLB_A_TRAFFIC_IN_BYTES),
		.out_packets = nested_uint(nest, QLB_A_TRAFFIC_OUT_PACKETS),
		.out_bytes = nested_uint(nest, QLB_A_TRAFFIC_OUT_BYTES),
	};
}

static void read_counter(struct counters *counters, const struct nlattr *nest)
{
	struct counter *counter = append(counters->items, counters->count);

	attr_copy_str(counter->name, attr_find(nest, QLB_A_COUNTER_NAME));
	counter->value = nested_uint(nest, QLB_A_COUNTER_VALUE);
}

static void read_table(struct table *table, const struct nlattr *nest)
{
	attr_copy_str(table->name, attr_find(nest, QLB_A_TABLE_NAME));
	table->entries = nested_uint(nest, QLB_A_TABLE_ENTRIES);
	table->limit = nested_uint(nest, QLB_A_TABLE_LIMIT);
}

static void read_usage(struct usage *usage, const struct nlattr *nest)
{
	usage->format = nested_uint(nest, QLB_A_USAGE_FORMAT);
	usage->config_id = nested_uint(nest, QLB_A_USAGE_CONFIG_ID);
	usage->packets = nested_uint(nest, QLB_A_USAGE_PACKETS);
	usage->idle_ms = nested_uint(nest, QLB_A_USAGE_IDLE_MS);
}

static void read_id_use(struct id_use *use, const struct nlattr *nest)
{
	use->id.len = attr_bytes(attr_find(nest, QLB_A_ID_USE_SERVER_ID), use->id.bytes,
				 sizeof(use->id.bytes));
	use->idle_ms = nested_uint(nest, QLB_A_ID_USE_IDLE_MS);
}

static uint64_t uint_or(const struct nlattr *attr, uint64_t fallback)
{
	return attr ? attr_uint(attr) : fallback;
}

static char *text_or_null(const struct nlattr *attr)
{
	return *attr_str(attr) ? xstrndup(attr_str(attr), QLB_TEXT_MAX) : NULL;
}

static void read_config(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *a[__QLB_A_CONFIG_MAX] = {};
	struct config *config = arg;

	attr_index(msg, a, ARRAY_SIZE(a));
	settings_get(msg, config_settings, config);
	config->generation = attr_uint(a[QLB_A_CONFIG_GENERATION]);
	attr_copy_str(config->version, a[QLB_A_CONFIG_VERSION]);
}

static void read_service_lists(struct service *s, const struct nlmsghdr *msg)
{
	const struct nlattr *attr;

	attr_for_each(attr, msg) {
		switch (mnl_attr_get_type(attr)) {
		case QLB_A_SERVICE_TRAFFIC:
			read_traffic(&s->traffic, attr);
			break;
		case QLB_A_SERVICE_ROUTED:
			read_counter(&s->routed, attr);
			break;
		case QLB_A_SERVICE_DROPPED:
			read_counter(&s->dropped, attr);
			break;
		case QLB_A_SERVICE_EVENTS:
			read_counter(&s->events, attr);
			break;
		case QLB_A_SERVICE_XDP:
			read_counter(&s->xdp, attr);
			break;
		case QLB_A_SERVICE_TABLES:
			read_table(append(s->tables, s->n_tables), attr);
			break;
		}
	}
}

static void read_service(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *a[__QLB_A_SERVICE_MAX] = {};
	struct config *config = arg;
	struct service *s = append(config->services, config->n_services);

	attr_index(msg, a, ARRAY_SIZE(a));
	attr_copy_str(s->name, a[QLB_A_SERVICE_NAME]);
	settings_get(msg, service_settings, s);
	s->discovery.age_ms = uint_or(a[QLB_A_SERVICE_DISCOVERY_AGE_MS], NEVER);
	s->discovery.stale = a[QLB_A_SERVICE_DISCOVERY_STALE];
	s->discovery.detail = text_or_null(a[QLB_A_SERVICE_DISCOVERY_DETAIL]);
	s->fast_path_obstacle = text_or_null(a[QLB_A_SERVICE_FAST_PATH_OBSTACLE]);
	read_service_lists(s, msg);
}

static void read_layout(const struct nlmsghdr *msg, void *config)
{
	const struct nlattr *a[__QLB_A_LAYOUT_MAX] = {};
	struct service *service;
	struct layout *l;

	attr_index(msg, a, ARRAY_SIZE(a));
	service = config_service(config, attr_str(a[QLB_A_LAYOUT_SERVICE]));
	if (!service)
		return;
	l = append(service->layouts, service->n_layouts);
	settings_get(msg, layout_settings, l);
	l->cid_len = attr_uint(a[QLB_A_LAYOUT_CID_LENGTH]);
	l->keyed = attr_bytes(a[QLB_A_LAYOUT_FINGERPRINT], l->fingerprint, sizeof(l->fingerprint));
	l->plaintext = !l->keyed;
	l->packets = attr_uint(a[QLB_A_LAYOUT_PACKETS]);
	l->unknown_ids = attr_uint(a[QLB_A_LAYOUT_UNKNOWN_IDS]);
	l->idle_ms = uint_or(a[QLB_A_LAYOUT_IDLE_MS], NEVER);
	l->unnamed = a[QLB_A_LAYOUT_UNNAMED];
}

static void read_backend_lists(struct backend *b, const struct nlmsghdr *msg)
{
	const struct nlattr *attr;

	attr_for_each(attr, msg) {
		switch (mnl_attr_get_type(attr)) {
		case QLB_A_BACKEND_TRAFFIC:
			read_traffic(&b->traffic, attr);
			break;
		case QLB_A_BACKEND_USAGE:
			read_usage(append(b->usage, b->n_usage), attr);
			break;
		case QLB_A_BACKEND_ID_USE:
			read_id_use(append(b->id_uses, b->n_id_uses), attr);
			break;
		}
	}
}

static void read_backend(const struct nlmsghdr *msg, void *config)
{
	const struct nlattr *a[__QLB_A_BACKEND_MAX] = {};
	struct service *service;
	struct backend *b;

	attr_index(msg, a, ARRAY_SIZE(a));
	service = config_service(config, attr_str(a[QLB_A_BACKEND_SERVICE]));
	if (!service)
		return;
	b = append(service->backends, service->n_backends);
	attr_copy_str(b->name, a[QLB_A_BACKEND_NAME]);
	settings_get(msg, backend_settings, b);
	backend_sort_addresses(b);
	b->zone = attr_uint(a[QLB_A_BACKEND_ZONE]);
	b->state_age_ms = attr_uint(a[QLB_A_BACKEND_STATE_AGE_MS]);
	b->idle_ms = attr_uint(a[QLB_A_BACKEND_IDLE_MS]);
	b->used = a[QLB_A_BACKEND_USED];
	b->unnamed = a[QLB_A_BACKEND_UNNAMED];
	b->health = attr_uint(a[QLB_A_BACKEND_HEALTH]);
	b->health_age_ms = uint_or(a[QLB_A_BACKEND_HEALTH_AGE_MS], NEVER);
	b->health_stale = a[QLB_A_BACKEND_HEALTH_STALE];
	b->waiting = a[QLB_A_BACKEND_WAITING];
	b->address_generation = attr_uint(a[QLB_A_BACKEND_ADDRESS_GENERATION]);
	b->cid_check = attr_uint(a[QLB_A_BACKEND_CID_CHECK]);
	b->traits = traits_get(a[QLB_A_BACKEND_TRAITS]);
	b->searchable = a[QLB_A_BACKEND_SEARCHABLE];
	b->moves.tried = attr_uint(a[QLB_A_BACKEND_MOVES_TRIED]);
	b->moves.followed = attr_uint(a[QLB_A_BACKEND_MOVES_FOLLOWED]);
	b->cid_limit = attr_uint(a[QLB_A_BACKEND_CID_LIMIT]);
	b->health_detail = text_or_null(a[QLB_A_BACKEND_HEALTH_DETAIL]);
	b->idle_timeout_ms = attr_uint(a[QLB_A_BACKEND_IDLE_TIMEOUT_MS]);
	b->handshakes_sent = attr_uint(a[QLB_A_BACKEND_HANDSHAKES_SENT]);
	b->handshakes_answered = attr_uint(a[QLB_A_BACKEND_HANDSHAKES_ANSWERED]);
	b->ejection = attr_uint(a[QLB_A_BACKEND_EJECTION]);
	b->connections = attr_uint(a[QLB_A_BACKEND_CONNECTIONS]);
	b->slow_start_percent = uint_or(a[QLB_A_BACKEND_SLOW_START_PERCENT], 100);
	read_backend_lists(b, msg);
}

struct scope {
	const char *service, *backend;
	bool with_backends;
};

int state_read_settings(struct nl *nl, struct config *config, struct error *err)
{
	nl_start(nl, QLB_CMD_CONFIG_GET);
	return nl_call(nl, read_config, config, err);
}

static int dump_all(struct nl *nl, const struct scope *scope, struct config *state,
		    struct error *err)
{
	int ret;

	nl_start(nl, QLB_CMD_SERVICE_GET);
	if (scope->service)
		nl_put_str(nl, QLB_A_SERVICE_NAME, scope->service);
	ret = nl_dump(nl, read_service, state, err);
	if (ret == -ENOENT || (!ret && scope->service && !state->n_services))
		return error_set(err, -ENOENT, "there is no service \"%s\"", scope->service);
	if (ret)
		return ret;
	config_sort(state);

	nl_start(nl, QLB_CMD_LAYOUT_GET);
	if (scope->service)
		nl_put_str(nl, QLB_A_LAYOUT_SERVICE, scope->service);
	ret = nl_dump(nl, read_layout, state, err);
	if (ret || !scope->with_backends)
		return ret;

	nl_start(nl, QLB_CMD_BACKEND_GET);
	if (scope->service)
		nl_put_str(nl, QLB_A_BACKEND_SERVICE, scope->service);
	if (scope->backend)
		nl_put_str(nl, QLB_A_BACKEND_NAME, scope->backend);
	ret = nl_dump(nl, read_backend, state, err);
	if (scope->backend && (ret == -ENOENT || (!ret && !state->services->n_backends)))
		return error_set(err, -ENOENT, "service %s has no backend \"%s\"", scope->service,
				 scope->backend);
	return ret;
}

static int order(struct nl *nl, uint8_t cmd, struct error *err)
{
	nl_start(nl, cmd);
	return nl_call(nl, NULL, NULL, err);
}

/* While the socket holds a snapshot, all of its dumps show the same configuration. */
static int read_scope(struct nl *nl, const struct scope *scope, struct config *state,
		      struct error *err)
{
	struct error ignored;
	int ret;

	*state = (struct config){};
	if (strlen(scope->service ?: "") > QLB_NAME_MAX ||
	    strlen(scope->backend ?: "") > QLB_NAME_MAX)
		return error_set(err, -EINVAL, "a name has at most %d characters", QLB_NAME_MAX);

	ret = order(nl, QLB_CMD_SNAPSHOT_TAKE, err);
	if (ret)
		return ret;
	ret = state_read_settings(nl, state, err) ?: dump_all(nl, scope, state, err);
	order(nl, QLB_CMD_SNAPSHOT_DROP, &ignored);
	if (ret)
		config_free(state);
	else
		config_sort(state);
	return ret;
}

int state_read(struct nl *nl, const char *service, const char *backend, struct config *state,
	       struct error *err)
{
	return read_scope(nl, &(struct scope){ service, backend, true }, state, err);
}

int state_read_service(struct nl *nl, const char *service, struct config *state,
		       struct error *err)
{
	return read_scope(nl, &(struct scope){ .service = service }, state, err);
}
