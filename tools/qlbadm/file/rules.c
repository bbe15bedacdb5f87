// SPDX-License-Identifier: GPL-2.0-only
#include <stdlib.h>
#include <string.h>

#include "common/model/names.h"
#include "layout-codec.h"
#include "rules.h"

/* Something that only one object may hold: an address, or a server ID. */
struct claim {
	struct address address;
	uint8_t protocol;
	struct id id;
	const struct service *service;
	const struct backend *backend;
	unsigned int line;
};

struct claims {
	struct claim *items;
	size_t count;
};

static int compare_claimed(const void *left, const void *right)
{
	const struct claim *a = left, *b = right;

	return address_compare(&a->address, &b->address) ?: a->protocol - b->protocol ?:
	       memcmp(&a->id, &b->id, sizeof(a->id));
}

static int compare_claims(const void *left, const void *right)
{
	const struct claim *a = left, *b = right;

	return compare_claimed(a, b) ?: (a->line > b->line) - (a->line < b->line);
}

/* Sorts the claims, and returns one that repeats the claim just before it. */
static const struct claim *find_repeat(struct claims *claims)
{
	sort(claims->items, claims->count, sizeof(struct claim), compare_claims);
	for (size_t i = 1; i < claims->count; i++)
		if (!compare_claimed(&claims->items[i - 1], &claims->items[i]))
			return &claims->items[i];
	return NULL;
}

static void claim_listeners(struct claims *claims, const struct service *service,
			    const struct address *list, size_t count, uint8_t protocol)
{
	for_each(address, list, count)
		*append(claims->items, claims->count) = (struct claim){
			.address = *address, .protocol = protocol,
			.service = service, .line = service->line,
		};
}

static struct claims check_listeners(struct document *doc, const struct config *config)
{
	struct claims claims = {};
	const struct claim *repeat;

	for_each(s, config->services, config->n_services) {
		claim_listeners(&claims, s, s->listen, s->n_listen, IPPROTO_UDP);
		claim_listeners(&claims, s, s->listen_tcp, s->n_listen_tcp, IPPROTO_TCP);
	}
	repeat = find_repeat(&claims);
	if (repeat)
		document_fail(doc, repeat->line,
			      "service %s: duplicate listener %s; service %s has it on line %u",
			      repeat->service->name, address_text(&repeat->address).s,
			      repeat[-1].service->name, repeat[-1].line);
	return claims;
}

static void check_server_ids(struct document *doc, const struct service *service)
{
	struct claims claims = {};
	const struct claim *repeat;

	for_each(b, service->backends, service->n_backends)
		for_each(id, b->server_ids, b->n_server_ids)
			*append(claims.items, claims.count) =
				(struct claim){ .id = *id, .backend = b, .line = b->line };
	repeat = find_repeat(&claims);
	if (repeat)
		document_fail(doc, repeat->line,
			      "backend %s: duplicate server-id %s; backend %s has it on line %u",
			      repeat->backend->name, server_id_text(&repeat->id).s,
			      repeat[-1].backend->name, repeat[-1].line);
	free(claims.items);
}

static void check_layouts(struct document *doc, const struct service *service)
{
	for_each(layout, service->layouts, service->n_layouts) {
		for (const struct layout *earlier = service->layouts; earlier < layout; earlier++) {
			if (!layouts_overlap(earlier, layout))
				continue;
			document_fail(doc, layout->line,
				      "the layout %s overlaps %s on line %u: a CID's first byte must select only one",
				      layout_text(layout).s, layout_text(earlier).s, earlier->line);
		}
	}
	if (service->unknown_id == QLB_UNKNOWN_ID_DROP && !service->n_layouts)
		document_fail(doc, service->line, "service %s: unknown-id: drop needs cid-layouts",
			      service->name);
}

static size_t count_family(const struct address *list, size_t count, int family)
{
	size_t found = 0;

	for_each(address, list, count)
		found += address->family == family;
	return found;
}

static void check_family(struct document *doc, const struct service *s, const struct backend *b,
			 int family)
{
	bool tunnels = s->mode == QLB_MODE_IPIP || s->mode == QLB_MODE_GUE;

	if (tunnels || backend_address(b, family))
		return;
	if (count_family(s->listen, s->n_listen, family) ||
	    count_family(s->listen_tcp, s->n_listen_tcp, family))
		document_fail(doc, b->line,
			      "backend %s: needs an IPv%d address, since service %s listens on one",
			      b->name, family == AF_INET ? 4 : 6, s->name);
}

static void check_backend(struct document *doc, const struct service *s, const struct backend *b,
			  const struct claims *listeners)
{
	check_family(doc, s, b, AF_INET);
	check_family(doc, s, b, AF_INET6);
	if (s->unknown_id == QLB_UNKNOWN_ID_DROP && !b->n_server_ids)
		document_fail(doc, b->line, "backend %s: unknown-id: drop needs it to have a server-id",
			      b->name);

	for_each(address, b->addresses, b->n_addresses) {
		struct claim wanted = { .address = *address, .protocol = IPPROTO_UDP };
		const struct claim *listener = search(&wanted, listeners->items, listeners->count,
						      sizeof(wanted), compare_claimed);

		if (listener && mode_rewrites(s->mode))
			document_fail(doc, b->line, "backend %s: %s is a listener of service %s",
				      b->name, address_text(address).s, listener->service->name);
		if (address_is_loopback(address) && s->mode != QLB_MODE_NAT)
			document_fail(doc, b->line, "backend %s: a loopback address needs mode nat",
				      b->name);
	}
}

/* Without state, a reply's source must tell which listener it answers for. */
static void check_stateless_replies(struct document *doc, const struct config *config)
{
	static const char why[] = "in stateless-nat mode a backend address serves one listener";
	struct claims claims = {};

	for_each(s, config->services, config->n_services) {
		for_each(b, s->backends, s->mode == QLB_MODE_STATELESS_NAT ? s->n_backends : 0) {
			for_each(address, b->addresses, b->n_addresses) {
				size_t served = count_family(s->listen, s->n_listen,
							     address->family);

				if (served > 1)
					document_fail(doc, b->line,
						      "backend %s: %s is shared by %zu listeners, but %s",
						      b->name, address_text(address).s, served, why);
				if (served)
					*append(claims.items, claims.count) = (struct claim){
						.address = *address, .service = s, .backend = b,
						.line = b->line,
					};
			}
		}
	}

	sort(claims.items, claims.count, sizeof(struct claim), compare_claims);
	for (size_t i = 1; i < claims.count; i++) {
		const struct claim *c = &claims.items[i];

		if (!compare_claimed(c - 1, c) && c[-1].service != c->service)
			document_fail(doc, c->line, "backend %s: %s is shared with service %s, but %s",
				      c->backend->name, address_text(&c->address).s,
				      c[-1].service->name, why);
	}
	free(claims.items);
}

void rules_check(struct document *doc, const struct config *config)
{
	struct claims listeners = check_listeners(doc, config);
	size_t zones = config->zone_max - config->zone_min + 1;

	for_each(s, config->services, config->n_services) {
		check_layouts(doc, s);
		check_server_ids(doc, s);
		for_each(backend, s->backends, s->n_backends)
			check_backend(doc, s, backend, &listeners);
		if (s->mode == QLB_MODE_NAT && s->n_backends > zones)
			document_fail(doc, s->line,
				      "service %s: each of its %zu backends needs a zone, but conntrack-zones has %zu",
				      s->name, s->n_backends, zones);
	}
	check_stateless_replies(doc, config);
	free(listeners.items);
}
