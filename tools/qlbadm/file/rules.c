// SPDX-License-Identifier: GPL-2.0-only
/* Hands a configuration to module/rules, and words its refusal. There is no rule here. */
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "../../../module/rules/succession.h"
#include "common/model/endpoint.h"
#include "layout-codec.h"
#include "rules.h"

static void copy_numbers(const struct setting *table, const void *object, void *set)
{
	for_each_setting(s, table) {
		uint32_t number = s->rules_size ? number_load(object + s->offset, s->size) : 0;

		copy_numbers(s->members, object, set);
		if (number)
			number_store(set + s->rules_offset, s->rules_size,
				     s->type == SETTING_PORT ? htons(number) : number);
	}
}

/* The document owns the views' memory. */
#define allocate(doc, count, type) ((type *)document_keep(doc, xcalloc(count, sizeof(type))))

static struct qlb_backend_view view_backend(const struct backend *b,
					    struct qlb_backend_settings *set)
{
	copy_numbers(backend_settings, b, set);
	for_each(a, b->addresses, b->n_addresses)
		set->address[a->family == AF_INET6] = endpoint_of(a, IPPROTO_UDP);
	for_each(a, b->preferred, b->n_preferred)
		set->preferred[a->family == AF_INET6] = endpoint_of(a, IPPROTO_UDP);
	for_each(id, b->server_ids, b->n_server_ids)
		qlb_server_id_set(&set->ids[set->id_count++], id->bytes, id->len);
	return (struct qlb_backend_view){ .name = b->name, .set = set };
}

static void add_listener(struct qlb_service_settings *set, const struct address *a,
			 uint8_t protocol)
{
	set->last_ports[set->listener_count] = htons(a->last_port);
	set->listeners[set->listener_count++] = endpoint_of(a, protocol);
}

static const struct qlb_service_view *view_service(struct document *doc, const struct service *s)
{
	struct qlb_backend_settings *sets = allocate(doc, s->n_backends, typeof(*sets));
	struct qlb_backend_view *backends = allocate(doc, s->n_backends, typeof(*backends));
	struct qlb_service_settings *set = allocate(doc, 1, typeof(*set));
	struct qlb_service_view *view = allocate(doc, 1, typeof(*view));

	copy_numbers(service_settings, s, set);
	for_each(a, s->listen, s->n_listen)
		add_listener(set, a, IPPROTO_UDP);
	for_each(a, s->listen_tcp, s->n_listen_tcp)
		add_listener(set, a, IPPROTO_TCP);
	set->source_nat = s->source_nat.on;
	for_each(a, s->source_nat.addresses, s->source_nat.n_addresses)
		set->sources[set->source_count++] = endpoint_of(a, 0);
	for (size_t i = 0; i < s->n_backends; i++)
		backends[i] = view_backend(&s->backends[i], &sets[i]);
	*view = (struct qlb_service_view){
		.name = s->name, .set = set, .layout_count = s->n_layouts,
		.backends = backends, .backend_count = s->n_backends,
	};
	return view;
}

static struct qlb_kin *list_kin(struct document *doc, const struct service *s)
{
	struct qlb_backend_settings *sets = allocate(doc, s->n_backends, typeof(*sets));
	struct qlb_kin *kin = allocate(doc, s->n_backends, typeof(*kin));

	for (size_t i = 0; i < s->n_backends; i++) {
		const struct backend *b = &s->backends[i];

		kin[i] = (struct qlb_kin){ b->name, b->owner, view_backend(b, &sets[i]).set, NULL };
	}
	return kin;
}

struct backend **backend_predecessors(const struct service *old, const struct service *new)
{
	struct backend **predecessors = xcalloc(new->n_backends, sizeof(*predecessors));
	struct document scratch = {};
	struct qlb_kin *before = list_kin(&scratch, old), *after = list_kin(&scratch, new);

	if (!qlb_match_backends(before, old->n_backends, after, new->n_backends, strverscmp))
		errx(1, "out of memory");
	for (size_t i = 0; i < new->n_backends; i++)
		if (after[i].other)
			predecessors[i] = &old->backends[after[i].other - before];
	document_free(&scratch);
	return predecessors;
}

/* The one in which a service stands. @service may be NULL. */
static struct document *document_of(struct document *doc, const struct service *service)
{
	for_each(part, doc->included, service && service->file ? doc->n_included : 0)
		if (!strcmp((*part)->name, service->file))
			return *part;
	return doc;
}

static void check_layouts(struct document *doc, const struct service *service)
{
	struct qlb_cid_layout codecs[QLB_CID_SLOTS];
	const struct layout *l = service->layouts;

	for (size_t i = 0; i < service->n_layouts; i++) {
		layout_codec_init(&codecs[i], &l[i]);
		for (size_t earlier = 0; earlier < i; earlier++) {
			const char *fault = qlb_overlap_fault(&codecs[earlier], &codecs[i]);

			if (fault)
				document_fail(document_of(doc, service), l[i].line,
					      "layout %s: %s (conflicts with layout %s on line %u)",
					      layout_text(&l[i]).s, fault,
					      layout_text(&l[earlier]).s, l[earlier].line);
		}
	}
}

unsigned int line_of(const struct config *config, const char *service, const char *backend,
		     int config_id)
{
	const struct service *s = config_service(config, service);
	const struct backend *b = s ? service_backend(s, backend) : NULL;

	if (b || !s)
		return b ? b->line : 0;
	for_each(layout, s->layouts, s->n_layouts)
		if (layout->config_id == config_id)
			return layout->line;
	return s->line;
}

/* A service's own fault lies in a listener, or in the key with which the cause begins. */
static const struct node *key_at_fault(const struct document *doc, const struct qlb_refusal *r)
{
	const struct node *service = node_get(node_get(&doc->root, "services"), r->service);

	if (*r->backend)
		return NULL;
	if (r->address.family && !r->address.protocol)
		return node_get(service, "source-nat");
	if (r->address.family)
		return node_get(service,
				r->address.protocol == IPPROTO_TCP ? "listen-tcp" : "listen");
	return node_get(service, text_format("%.*s", (int)strcspn(r->cause, " :"), r->cause).s);
}

static void report(struct document *whole, const struct config *config, const struct qlb_refusal *r)
{
	struct document *doc = document_of(whole, config_service(config, r->service));
	struct document *other = document_of(whole, config_service(config, r->other_service));
	const struct node *key = key_at_fault(doc, r);
	struct culprit culprit = {
		.config_id = -1,
		.address = { .family = r->address.family, .port = ntohs(r->address.port) },
		.server_id = text_hex(r->server_id.bytes, qlb_server_id_len(&r->server_id)),
		.other_line = line_of(config, *r->other_service ? r->other_service :
				      *r->other_backend ? r->service : "", r->other_backend, -1),
		.other_file = *r->other_service && other != doc ? other->name : NULL,
	};
	struct error err;

	memcpy(culprit.address.bytes, &r->address.addr, sizeof(culprit.address.bytes));
	memcpy(culprit.service, r->service, sizeof(r->service));
	memcpy(culprit.backend, r->backend, sizeof(r->backend));
	memcpy(culprit.other_service, r->other_service, sizeof(r->other_service));
	memcpy(culprit.other_backend, r->other_backend, sizeof(r->other_backend));
	error_set(&err, 0, "%s", r->cause);
	culprit_blame(&culprit, &err);
	document_fail(doc, key ? key->line : line_of(config, r->service, r->backend, -1), "%s",
		      err.text);
}

void rules_check(struct document *doc, struct config *config)
{
	const struct qlb_service_view **views = allocate(doc, config->n_services, typeof(*views));
	unsigned int zones = config->zone_max - config->zone_min + 1;
	struct qlb_refusal refusal = {};
	int ret = 0;

	for (size_t i = 0; !ret && i < config->n_services; i++) {
		check_layouts(doc, &config->services[i]);
		views[i] = view_service(doc, &config->services[i]);
		ret = qlb_validate_service(views[i], zones, &refusal);
	}
	ret = ret ?: qlb_validate_addresses(views, config->n_services, &refusal);
	config_sort(config);
	if (refusal.cause)
		report(doc, config, &refusal);
	else if (ret)
		document_fail(doc, 0, "%s", strerror(-ret));
}
