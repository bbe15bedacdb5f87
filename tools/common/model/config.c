// SPDX-License-Identifier: GPL-2.0-only
/* Frees, sorts and searches a configuration. */
#include <stdlib.h>
#include <string.h>

#include "config.h"

void layout_free(struct layout *layout)
{
	if (layout->key)
		explicit_bzero(layout->key, layout->key_len);
	free(layout->key);
	*layout = (struct layout){};
}

void backend_free(struct backend *backend)
{
	settings_free(backend_settings, backend);
	free(backend->health_detail);
	free(backend->traffic.items);
	free(backend->usage);
	free(backend->id_uses);
	*backend = (struct backend){};
}

static void service_free(struct service *service)
{
	for_each(layout, service->layouts, service->n_layouts)
		layout_free(layout);
	for_each(backend, service->backends, service->n_backends)
		backend_free(backend);
	free(service->file);
	free(service->layouts);
	free(service->backends);
	settings_free(service_settings, service);
	free(service->traffic.items);
	free(service->routed.items);
	free(service->dropped.items);
	free(service->events.items);
	free(service->xdp.items);
	free(service->discovery.detail);
	free(service->fast_path_obstacle);
	free(service->tables);
}

void config_free(struct config *config)
{
	for_each(service, config->services, config->n_services)
		service_free(service);
	for_each(file, config->included, config->n_included)
		free(*file);
	free(config->included);
	free(config->services);
	settings_free(config_settings, config);
	*config = (struct config){};
}

void config_remove_service(struct config *config, struct service *service)
{
	service_free(service);
	config->n_services--;
	memmove(service, service + 1,
		(config->services + config->n_services - service) * sizeof(*service));
}

void service_keep_backends(struct service *service, bool (*keep)(const struct backend *))
{
	size_t kept = 0;

	for_each(backend, service->backends, service->n_backends) {
		if (keep(backend))
			service->backends[kept++] = *backend;
		else
			backend_free(backend);
	}
	service->n_backends = kept;
}

void config_remove_empty_services(struct config *config)
{
	size_t kept = 0;

	for_each(service, config->services, config->n_services) {
		if (service->n_backends)
			config->services[kept++] = *service;
		else
			service_free(service);
	}
	config->n_services = kept;
}

void config_keep_backend(struct config *config, const char *name)
{
	for_each(service, config->services, config->n_services) {
		struct backend *wanted = service_backend(service, name);

		for_each(backend, service->backends, service->n_backends)
			if (backend != wanted)
				backend_free(backend);
		if (wanted)
			service->backends[0] = *wanted;
		service->n_backends = !!wanted;
	}
	config_remove_empty_services(config);
}

/* Services and backends both start with their name. */
static int compare_names(const void *a, const void *b)
{
	return strverscmp(a, b);
}

static int compare_layouts(const void *left, const void *right)
{
	const struct layout *a = left, *b = right;

	return a->config_id - b->config_id ?: (int)a->format - (int)b->format;
}

void config_sort(struct config *config)
{
	sort(config->services, config->n_services, sizeof(struct service), compare_names);
	for_each(service, config->services, config->n_services) {
		sort(service->backends, service->n_backends, sizeof(struct backend), compare_names);
		sort(service->layouts, service->n_layouts, sizeof(struct layout), compare_layouts);
	}
}

struct service *config_service(const struct config *config, const char *name)
{
	return search(name, config->services, config->n_services, sizeof(struct service),
		      compare_names);
}

struct backend *service_backend(const struct service *service, const char *name)
{
	return search(name, service->backends, service->n_backends, sizeof(struct backend),
		      compare_names);
}

struct layout *service_layout(const struct service *service, uint32_t format, uint8_t config_id)
{
	for_each(layout, service->layouts, service->n_layouts)
		if (layout->format == format && layout->config_id == config_id)
			return layout;
	return NULL;
}

struct listener service_listener(const struct service *s, size_t index)
{
	if (index < s->n_listen)
		return (struct listener){ s->listen[index], IPPROTO_UDP, s, index };
	if (index < s->n_listen + s->n_listen_tcp)
		return (struct listener){ s->listen_tcp[index - s->n_listen], IPPROTO_TCP, s,
					  index };
	return (struct listener){};
}

const struct service *config_service_at(const struct config *config, const struct address *address,
					int protocol)
{
	for_each(service, config->services, config->n_services)
		for_each_listener(vip, service)
			if (vip.protocol == protocol && address_covers(&vip.address, address))
				return service;
	return NULL;
}

bool listener_is_first_of_host(const struct listener *listener)
{
	for_each_listener(other, listener->service)
		if (address_same_host(&other.address, &listener->address))
			return other.index == listener->index;
	return false;
}

/* A range keeps the client's port, so its first serves only where there is no single port. */
uint16_t service_default_port(const struct service *s, int family)
{
	uint16_t single = 0, range = 0;

	for_each(listener, s->n_listen ? s->listen : s->listen_tcp,
		 s->n_listen ?: s->n_listen_tcp) {
		if (!listener->port || (family && listener->family != family))
			continue;
		if (listener->last_port) {
			range = range ?: listener->port;
			continue;
		}
		if (single && single != listener->port)
			return 0;
		single = listener->port;
	}
	return single ?: range ?: family ? service_default_port(s, AF_UNSPEC) : 0;
}

bool mode_rewrites(uint32_t mode)
{
	return mode == QLB_MODE_NAT || mode == QLB_MODE_STATELESS_NAT || mode == QLB_MODE_HANDOFF;
}

bool mode_sees_replies(uint32_t mode)
{
	return mode == QLB_MODE_NAT || mode == QLB_MODE_STATELESS_NAT;
}

bool service_tracks(const struct service *s, int protocol)
{
	if (protocol == IPPROTO_TCP)
		return s->n_listen_tcp && (s->mode == QLB_MODE_NAT || s->mode == QLB_MODE_HANDOFF);
	return s->n_listen && s->mode == QLB_MODE_NAT;
}

struct address backend_tcp_address(const struct backend *backend, const struct address *address)
{
	struct address tcp = *address;

	tcp.port = backend->tcp_port ?: address->port;
	return tcp;
}

bool backend_is_files(const struct backend *backend)
{
	return !*backend->owner;
}

bool backend_is_discovered(const struct backend *backend)
{
	return !strcmp(backend->owner, DISCOVER_OWNER);
}

bool backend_is_drained_by_discovery(const struct backend *backend)
{
	return backend_is_discovered(backend) && backend->state == QLB_STATE_DRAINING &&
	       !backend->weight;
}

bool backend_state_is_given(const struct backend *backend)
{
	return backend->given &
	       setting_bit(backend_settings, setting_named(backend_settings, "state"));
}

bool backend_has_verdict(const struct backend *backend)
{
	return backend->health == QLB_HEALTH_HEALTHY || backend->health == QLB_HEALTH_UNHEALTHY;
}

const struct address *backend_address(const struct backend *backend, int family)
{
	for_each(address, backend->addresses, backend->n_addresses)
		if (address->family == family)
			return address;
	return NULL;
}

static int compare_addresses(const void *a, const void *b)
{
	return address_compare(a, b);
}

void backend_sort_addresses(struct backend *backend)
{
	sort(backend->addresses, backend->n_addresses, sizeof(struct address), compare_addresses);
	sort(backend->preferred, backend->n_preferred, sizeof(struct address), compare_addresses);
}

uint64_t counter_value(const struct counters *counters, const char *name)
{
	for_each(counter, counters->items, counters->count)
		if (!strcmp(counter->name, name))
			return counter->value;
	return 0;
}

uint64_t counters_sum(const struct counters *counters)
{
	uint64_t sum = 0;

	for_each(counter, counters->items, counters->count)
		sum += counter->value;
	return sum;
}

struct traffic traffic_sum(const struct traffic_list *list, int family, int protocol)
{
	struct traffic total = {};

	for_each(part, list->items, list->count) {
		if ((family && part->family != family) || (protocol && part->protocol != protocol))
			continue;
		total.in_packets += part->in_packets;
		total.in_bytes += part->in_bytes;
		total.out_packets += part->out_packets;
		total.out_bytes += part->out_bytes;
	}
	return total;
}
