// SPDX-License-Identifier: GPL-2.0-only
/* Finds the settings that can have no effect, or will not do what was probably meant. */
#include "../../../module/rules/settings.h"
#include "advice.h"
#include "common/model/names.h"
#include "common/util/error.h"
#include "layout-codec.h"

/* Each check returns true, with the reason in @problem, if it finds such a setting. */
typedef bool backend_check(const struct service *s, const struct backend *b, struct error *problem);

#define found(problem, ...) error_set(problem, true, __VA_ARGS__)

static bool has_guard(const struct service *s)
{
	return s->bypass_guard != QLB_BYPASS_GUARD_NONE || s->zero_rtt.packets;
}

static bool searches(const struct service *s)
{
	return s->n_listen && (qlb_mode_searches(s->mode, s->owner_search) ||
			       qlb_mode_leaves_search_to_qlbd(s->mode, s->owner_search));
}

static bool is_askable(const struct service *s, const struct backend *b)
{
	return b->state != QLB_STATE_DISABLED && !(b->n_server_ids && s->n_layouts);
}

size_t count_askable(const struct service *service)
{
	size_t count = 0;

	for_each(backend, service->backends, service->n_backends)
		count += is_askable(service, backend);
	return count;
}

static bool fits_a_layout(const struct service *service, const struct id *id)
{
	for_each(layout, service->layouts, service->n_layouts)
		if (layout->server_id_len == id->len)
			return true;
	return false;
}

static bool idle_server_id(const struct service *s, const struct backend *b, struct error *problem)
{
	if (b->n_server_ids && !s->n_layouts)
		return found(problem, "server-id has no effect without a layout in cid-layouts%s",
			     searches(s) ? "" : ", so a connection that migrates is lost");
	for_each(id, b->server_ids, b->n_server_ids)
		if (!fits_a_layout(s, id))
			return found(problem,
				     "server-id %s routes nothing: no layout has server-id-length %u",
				     server_id_text(id).s, id->len);
	return false;
}

static bool listens_on_port(const struct service *service, uint16_t port)
{
	for_each(listener, service->listen, service->n_listen)
		if (address_has_port(listener, port))
			return true;
	return false;
}

static bool idle_port(const struct service *s, const struct backend *b, struct error *problem)
{
	bool ignores_ports = s->mode == QLB_MODE_DIRECT || s->mode == QLB_MODE_IPIP;

	for_each(address, b->addresses, ignores_ports && s->n_listen ? b->n_addresses : 0)
		if (address->port && !listens_on_port(s, address->port))
			return found(problem,
				     "mode %s ignores port %u; the server must listen on the service's own address and port",
				     words_at(mode_names, s->mode), address->port);
	return false;
}

static bool idle_tcp_port(const struct service *s, const struct backend *b, struct error *problem)
{
	return b->tcp_port && !s->n_listen_tcp &&
	       found(problem, "tcp-port has no effect without listen-tcp");
}

static bool idle_preferred(const struct service *s, const struct backend *b, struct error *problem)
{
	return b->n_preferred && !has_guard(s) &&
	       found(problem,
		     "preferred-address has no effect without bypass-guard or zero-rtt-limit");
}

static backend_check *const backend_checks[] = {
	idle_server_id, idle_port, idle_tcp_port, idle_preferred
};

static bool has_holder(const struct service *service, const struct layout *layout)
{
	for_each(backend, service->backends, service->n_backends)
		for_each(id, backend->server_ids, backend->n_server_ids)
			if (id->len == layout->server_id_len)
				return true;
	return false;
}

static void find_in_service(const struct service *s, idle_setting_fn *tell, void *arg)
{
	bool tracked = service_tracks(s, IPPROTO_UDP) || service_tracks(s, IPPROTO_TCP);
	bool told_to_search = s->owner_search == QLB_OWNER_SEARCH_ALWAYS;
	const struct {
		bool is_idle;
		const char *problem;
	} checks[] = {
		{ s->flow_limit && !tracked,
		  "flow-limit has no effect in a mode that makes no conntrack entries" },
		{ s->guard_action != QLB_GUARD_ACTION_DROP && !has_guard(s),
		  "guard-action has no effect without bypass-guard or zero-rtt-limit" },
		{ s->n_layouts && !s->n_listen, "cid-layouts has no effect without listen" },
		{ s->cid_table.length && !s->n_listen, "cid-table has no effect without listen" },
		{ s->zero_rtt.packets && !s->n_listen,
		  "zero-rtt-limit has no effect without listen" },
		{ told_to_search && !s->n_listen, "owner-search has no effect without listen" },
		{ s->discover.server_id && !s->n_layouts,
		  "discover's server-id has no effect without a layout in cid-layouts" },
		{ *s->discover.tcp_port && (!s->n_listen_tcp || !mode_rewrites(s->mode)),
		  "discover's tcp-port has no effect without listen-tcp and a mode that changes ports" },
		{ s->search_budget != QLB_DEFAULT_SEARCH_BUDGET && !searches(s),
		  "search-budget has no effect in a service that makes no owner search" },
	};
	struct error problem;

	for_each(check, checks, ARRAY_SIZE(checks))
		if (check->is_idle)
			tell(arg, s, NULL, check->problem);

	/* A service without backends may be waiting for another owner's. */
	for_each(layout, s->layouts, s->n_backends && s->n_listen ? s->n_layouts : 0) {
		if (has_holder(s, layout) || s->discover.server_id)
			continue;
		found(&problem, "layout %s has no effect: no backend has a server-id of %u bytes",
		      layout_text(layout).s, layout->server_id_len);
		tell(arg, s, NULL, problem.text);
	}
}

void find_idle_settings(const struct service *service, idle_setting_fn *tell, void *arg)
{
	struct error problem;

	find_in_service(service, tell, arg);
	for_each(check, backend_checks, ARRAY_SIZE(backend_checks)) {
		for_each(backend, service->backends, service->n_backends) {
			if (!(*check)(service, backend, &problem))
				continue;
			tell(arg, service, backend, problem.text);
			break;
		}
	}
}

static void warn(void *arg, const struct service *service, const struct backend *backend,
		 const char *problem)
{
	(void)arg;
	warning("service %s%s%s: %s", service->name, backend ? ", backend " : "",
		backend ? backend->name : "", problem);
}

void advise_on_backend(const struct service *service, const struct backend *backend)
{
	struct error problem;

	for_each(check, backend_checks, ARRAY_SIZE(backend_checks))
		if ((*check)(service, backend, &problem))
			warn(NULL, service, backend, problem.text);
}

void advise_on_service(const struct service *service)
{
	if (service->mode == QLB_MODE_HANDOFF)
		warning("service %s: in handoff mode backends answer from their own address, which RFC 9000 tells clients to ignore: aioquic and quic-go connect, but ngtcp2 and curl time out; the standard way is a preferred-address",
			service->name);
	find_idle_settings(service, warn, NULL);
}
