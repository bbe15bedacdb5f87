// SPDX-License-Identifier: GPL-2.0-only
/* Whatever a source says, the edits must be valid, leave others' backends alone, and come to rest. */

#include "../../module/rules/rules.h"
#include "fuzz.h"
#include "planned.h"

#define DRAIN_TIMEOUT_MS 3000
#define ANSWER_SPACING_MS 1000

static void add_listener(struct service *service, const char *text)
{
	address_parse(text, append(service->listen, service->n_listen));
}

void planned_init(struct planned *planned, uint8_t variant, const char *dns)
{
	struct service *service;
	struct backend *fixed;

	*planned = (struct planned){};
	service = append(planned->config.services, planned->config.n_services);
	if (!(variant & 1))
		add_listener(service, "198.51.100.1:443");
	if (variant & 3)
		add_listener(service, "[2001:db8::1]:443");
	if ((variant & 3) == 3)
		*append(service->listen_tcp, service->n_listen_tcp) = service->listen[0];
	service->mode = variant & 4 ? QLB_MODE_IPIP : QLB_MODE_NAT;
	service->flow_timeout_ms = DRAIN_TIMEOUT_MS;
	append(service->layouts, service->n_layouts)->server_id_len = variant & 8 ? 1 : 4;
	service->discover.server_id = variant & 16 ? QLB_ID_SOURCE_NONE : QLB_ID_SOURCE_FROM_ADDRESS;
	snprintf(service->discover.port, sizeof(service->discover.port), "%s",
		 !(variant & 32) ? "" : *dns ? "8443" : "quic");
	snprintf(service->discover.dns, sizeof(service->discover.dns), "%s", dns);
	snprintf(service->discover.kubernetes, sizeof(service->discover.kubernetes), "%s",
		 *dns ? "" : "web/web");

	fixed = append(service->backends, service->n_backends);
	*fixed = (struct backend){ .name = "fixed", .n_addresses = 1, .weight = 1 };
	address_parse("10.0.0.9:8443", fixed->addresses);
	question_of(service, &planned->question);
}

static void carry_out(struct config *config, struct edit *edit)
{
	struct service *service = config->services;
	struct backend *old = service_backend(service, edit->backend.name);

	insist(qlb_name_fault(edit->backend.name));
	if (!old != (edit->cmd == QLB_CMD_BACKEND_NEW))
		insist("a backend is added only if it is missing, and changed only if it is there");
	if (old && !backend_is_discovered(old))
		insist("another owner's backend is left alone");
	if (old) {
		backend_free(old);
		*old = service->backends[--service->n_backends];
	}
	if (edit->cmd != QLB_CMD_BACKEND_DEL) {
		*append(service->backends, service->n_backends) = edit->backend;
		edit->backend = (struct backend){};
	}
	config_sort(config);
}

static void check_pair(const struct backend *a, const struct backend *b)
{
	for_each(own, a->server_ids, a->n_server_ids)
		for_each(other, b->server_ids, b->n_server_ids)
			if (!memcmp(own, other, sizeof(*own)))
				insist("a server ID has one backend");
	for_each(own, a->addresses, a->n_addresses)
		for_each(other, b->addresses, b->n_addresses)
			if (!address_compare(own, other))
				insist("an address has one backend");
}

static bool is_listed_as_ready(const struct members *members, const struct backend *backend)
{
	for_each(member, members->items, members->count)
		if (!strcmp(member->name, backend->name))
			return member->standing == MEMBER_READY;
	return false;
}

static void check_service(const struct service *service, const struct members *members,
			  const struct plan *plan)
{
	bool has_primary = false;

	for_each(backend, service->backends, service->n_backends) {
		bool active = backend_is_discovered(backend) && backend->state == QLB_STATE_ACTIVE;

		if (active && plan->accepted && !members->n_doubts &&
		    !is_listed_as_ready(members, backend))
			insist("while any member is ready, only those that are ready are active");
		for_each(address, backend->addresses, backend->n_addresses)
			if (address_is_loopback(address))
				insist("no backend has a forbidden address");
		has_primary |= active && backend->weight && !backend->backup;
		for (const struct backend *other = service->backends; other < backend; other++)
			check_pair(backend, other);
	}
	if ((plan->accepted || plan->kept) && !has_primary)
		insist("some backend takes new connections");
}

static bool forbids(void *arg, const struct address *address)
{
	return address_is_loopback(address);
}

static bool has_passed_on(void *arg, const struct leaver *leaver)
{
	return leaver->addresses[0].bytes[3] == 7;
}

static bool has_open_tcp(void *arg, const struct backend *backend)
{
	return backend->addresses[0].bytes[3] & 1;
}

void planned_follow(struct planned *planned, struct members *members)
{
	struct plan_input input = {
		.service = planned->config.services,
		.question = &planned->question,
		.members = members,
		.absences = &planned->absences,
		.surroundings = { forbids, has_passed_on, has_open_tcp },
		.patience = KEEP_UNLESS_UNHEALTHY,
		.drain_timeout_ms = DRAIN_TIMEOUT_MS,
		.now_ms = planned->now_ms += ANSWER_SPACING_MS,
	};
	size_t n_edits, plans = 0;

	do {
		struct plan plan;

		if (plans++ > members->count + 2)
			insist("the plans come to rest");
		plan_make(&input, &plan);
		n_edits = plan.n_edits;
		for (int removing = 1; removing >= 0; removing--)
			for_each(edit, plan.edits, n_edits)
				if ((edit->cmd == QLB_CMD_BACKEND_DEL) == removing)
					carry_out(&planned->config, edit);
		check_service(input.service, members, &plan);
		free(planned->absences.items);
		planned->absences = plan.absences;
		plan.absences = (struct absences){};
		plan_free(&plan);
	} while (n_edits);
	members_free(members);
}

void planned_free(struct planned *planned)
{
	config_free(&planned->config);
	free(planned->absences.items);
}
