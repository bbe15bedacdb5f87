// SPDX-License-Identifier: GPL-2.0-only
/*
 * Compares an answer with the running service.
 *
 * All that must outlive qlbd is in the backends themselves. One that discovery drains also
 * gets weight 0, so any other drain is an operator's and is left alone.
 */
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "libqlb/server-id.h"
#include "plan.h"

#define RECHECK_MIN_MS 1000
#define CLAIMS_MAX (2 + QLB_SERVER_IDS_MAX)

/* A backend that the service has, or is to get. */
struct tenant {
	const struct backend *running;	/* NULL for a new one */
	const struct member *member;	/* that lists it, if any does */
	bool evicted;			/* a new server has its address */
	bool displaced;			/* a new server has its name */
};

/* An address or a server ID, which only one backend may have. */
struct claim {
	struct address address;
	struct id id;
	struct tenant *holder;
};

struct planner {
	const struct plan_input *in;
	struct plan *plan;
	struct tenant *tenants;		/* the running backends in their order, then a member each */
	void *claims;			/* a tree */
};

static const char *name_of(const struct tenant *tenant)
{
	return tenant->running ? tenant->running->name : tenant->member->name;
}

static int compare_claims(const void *left, const void *right)
{
	const struct claim *a = left, *b = right;

	return memcmp(&a->id, &b->id, sizeof(a->id)) ?: address_compare(&a->address, &b->address);
}

static size_t list_claims(const struct backend *backend, struct claim claims[CLAIMS_MAX])
{
	size_t count = 0;

	for_each(address, backend->addresses, backend->n_addresses)
		claims[count++] = (struct claim){ .address = *address };
	for_each(id, backend->server_ids, backend->n_server_ids)
		claims[count++] = (struct claim){ .id = *id };
	return count;
}

static struct claim *find_claim(struct planner *p, const struct claim *key)
{
	struct claim **found = tfind(key, &p->claims, compare_claims);

	return found ? *found : NULL;
}

static void stake_claims(struct planner *p, struct tenant *tenant, const struct backend *backend)
{
	struct claim claims[CLAIMS_MAX];
	size_t count = list_claims(backend, claims);

	for_each(key, claims, count) {
		struct claim *claim = find_claim(p, key);

		if (!claim) {
			claim = xcalloc(1, sizeof(*claim));
			*claim = *key;
			checked(tsearch(claim, &p->claims, compare_claims));
		}
		claim->holder = tenant;
	}
}

static bool shares_address(const struct backend *a, const struct backend *b, bool with_port)
{
	for_each(own, a->addresses, a->n_addresses)
		for_each(other, b->addresses, b->n_addresses)
			if (address_same_host(own, other) && (!with_port || own->port == other->port))
				return true;
	return false;
}

/* An address that has gone to another server leads to none of the old one's connections. */
static bool gives_way(const struct tenant *holder, const struct member *member,
		      const struct backend *wanted)
{
	return member->standing == MEMBER_READY && holder->running &&
	       backend_is_discovered(holder->running) &&
	       (!holder->member || holder->member->standing != MEMBER_READY) &&
	       shares_address(holder->running, wanted, false);
}

/* Gives the tenant all that @wanted needs, or nothing. */
static int acquire(struct planner *p, struct tenant *tenant, const struct member *member,
		   const struct backend *wanted, struct error *err)
{
	struct tenant *losers[CLAIMS_MAX];
	struct claim claims[CLAIMS_MAX];
	size_t count = list_claims(wanted, claims), n_losers = 0;

	for_each(key, claims, count) {
		const struct claim *claim = find_claim(p, key);

		if (!claim || claim->holder == tenant || claim->holder->evicted)
			continue;
		if (!gives_way(claim->holder, member, wanted))
			return error_set(err, -EEXIST, "its %s %s is that of %s",
					 key->id.len ? "server ID" : "address",
					 key->id.len ? server_id_text(&key->id).s :
						       address_text(&key->address).s,
					 name_of(claim->holder));
		losers[n_losers++] = claim->holder;
	}
	for_each(loser, losers, n_losers)
		(*loser)->evicted = true;
	stake_claims(p, tenant, wanted);
	return 0;
}

static void add_id(struct backend *backend, const struct id *id)
{
	for_each(own, backend->server_ids, backend->n_server_ids)
		if (!memcmp(own, id, sizeof(*id)))
			return;
	if (backend->n_server_ids < QLB_SERVER_IDS_MAX)
		*append(backend->server_ids, backend->n_server_ids) = *id;
}

/* One for each address, since the server may know itself by either, and for each length. */
static void derive_ids(const struct service *service, struct backend *backend)
{
	if (service->discover.server_id != QLB_ID_SOURCE_FROM_ADDRESS)
		return;
	for_each(layout, service->layouts, service->n_layouts) {
		for_each(address, backend->addresses, backend->n_addresses) {
			size_t size = address->family == AF_INET ? sizeof(address->v4) :
								   sizeof(address->v6);
			struct id id = { .len = layout->server_id_len };

			memcpy(id.bytes, qlb_server_id_from_address(address->bytes, size, id.len).bytes,
			       id.len);
			add_id(backend, &id);
		}
	}
}

static void start_backend(struct backend *backend, const char *name)
{
	*backend = (struct backend){ .owner = DISCOVER_OWNER };
	memcpy(backend->name, name, sizeof(backend->name));
}

static void copy_backend(struct backend *copy, const struct backend *backend)
{
	start_backend(copy, backend->name);
	memcpy(copy->addresses, backend->addresses, sizeof(copy->addresses));
	copy->n_addresses = backend->n_addresses;
	copy->backup = backend->backup;
	for_each(id, backend->server_ids, backend->n_server_ids)
		add_id(copy, id);
}

/* The kernel would refuse these too, but only one for each attempt. */
static bool is_usable(const struct address *a)
{
	if (a->family == AF_INET)
		return a->v4.s_addr && a->v4.s_addr != INADDR_BROADCAST &&
		       !IN_MULTICAST(ntohl(a->v4.s_addr));
	return !IN6_IS_ADDR_UNSPECIFIED(&a->v6) && !IN6_IS_ADDR_MULTICAST(&a->v6) &&
	       !IN6_IS_ADDR_LINKLOCAL(&a->v6) && !IN6_IS_ADDR_V4MAPPED(&a->v6);
}

/* Starts @wanted with the member's name and addresses. Returns why it is of no use, or NULL. */
static const char *locate(const struct plan_input *in, const struct member *member,
			  struct backend *wanted)
{
	start_backend(wanted, member->name);
	if (member->fault)
		return member->fault;
	for (int v6 = 0; v6 < 2; v6++) {
		struct address address = member->addresses[v6];

		if (!address.family && in->question->needs_family[v6])
			return v6 ? "it has no IPv6 address, which a listener needs" :
				    "it has no IPv4 address, which a listener needs";
		if (!address.family)
			continue;
		if (!is_usable(&address))
			return "its address cannot be a backend's";
		if (!in->question->needs_port)
			address.port = 0;
		else if (!address.port)
			address.port = service_default_port(in->service, address.family);
		if (in->question->needs_port && !address.port)
			return "the listeners' ports differ, so discover needs a port";
		wanted->addresses[wanted->n_addresses++] = address;
	}
	return NULL;
}

/* A pod leaves its two slices one at a time, and its server ID may be that of either address. */
static void keep_other_family(struct backend *wanted, const struct backend *running)
{
	if (wanted->n_addresses == 1 && running->n_addresses == 2) {
		memcpy(wanted->addresses, running->addresses, sizeof(wanted->addresses));
		wanted->n_addresses = 2;
	}
}

/* @before is the backend that has had the name, if any has. A weight of 0 asks for a drain. */
static void set_state(struct backend *wanted, const struct backend *before, uint16_t weight)
{
	if (before && before->state != QLB_STATE_ACTIVE && !backend_is_drained_by_discovery(before)) {
		wanted->state = before->state;
		wanted->weight = weight ?: before->weight ?: 1;
	} else {
		wanted->state = weight ? QLB_STATE_ACTIVE : QLB_STATE_DRAINING;
		wanted->weight = weight;
	}
}

static uint16_t weight_of(const struct member *member)
{
	return member->standing == MEMBER_READY ? member->weight : 0;
}

static bool has_same_settings(const struct backend *a, const struct backend *b)
{
	return a->state == b->state && a->weight == b->weight && a->backup == b->backup &&
	       !address_compare(&a->addresses[0], &b->addresses[0]) &&
	       !address_compare(&a->addresses[1], &b->addresses[1]) &&
	       a->n_server_ids == b->n_server_ids &&
	       (!a->n_server_ids ||
		!memcmp(a->server_ids, b->server_ids, a->n_server_ids * sizeof(struct id)));
}

/* These take over what @backend holds. */
static void add_edit(struct plan *plan, uint8_t cmd, const char *deed, struct backend *backend)
{
	*append(plan->edits, plan->n_edits) = (struct edit){ cmd, deed, *backend };
}

static void change(struct plan *plan, const struct backend *running, struct backend *backend)
{
	if (has_same_settings(running, backend))
		backend_free(backend);
	else
		add_edit(plan, QLB_CMD_BACKEND_SET, backend->state == running->state ? "changed" :
			 backend->state == QLB_STATE_ACTIVE ? "active again" : "draining", backend);
}

static void remove_backend(struct plan *plan, const struct backend *running, const char *deed)
{
	struct backend backend;

	start_backend(&backend, running->name);
	add_edit(plan, QLB_CMD_BACKEND_DEL, deed, &backend);
}

static void leave_out(struct plan *plan, const struct member *member, const char *why)
{
	if (member->standing == MEMBER_READY && !plan->left_out++)
		error_set(&plan->first_left_out, 0, "%s: %s", member->name, why);
}

static const char *rejection_of(const struct plan_input *in, const struct member *member)
{
	for_each(rejection, in->rejections, in->n_rejections)
		if (!strcmp(rejection->name, member->name))
			return rejection->why.text;
	return NULL;
}

static struct tenant *tenant_named(const struct planner *p, const char *name)
{
	const struct backend *running = service_backend(p->in->service, name);

	return running ? &p->tenants[running - p->in->service->backends] : NULL;
}

/* A backend is a member's if it has the name and an address, even if the entry is of no use now. */
static void recognise(struct planner *p, const struct member *member)
{
	struct tenant *tenant = tenant_named(p, member->name);
	struct backend listed;
	bool usable;

	if (!tenant || !backend_is_discovered(tenant->running))
		return;
	usable = !locate(p->in, member, &listed);
	if (!usable) {
		memcpy(listed.addresses, member->addresses, sizeof(listed.addresses));
		listed.n_addresses = ARRAY_SIZE(listed.addresses);
	}
	if (shares_address(tenant->running, &listed, usable))
		tenant->member = member;
}

/*
 * If it cannot have a new address or ID, it goes on with the old ones. If its entry is of
 * no use, as when one family has gone, it keeps its connections and gets no more.
 */
static void update(struct planner *p, struct tenant *tenant)
{
	const struct member *member = tenant->member;
	struct backend wanted;
	const char *useless = locate(p->in, member, &wanted);
	const char *fault = useless ?: rejection_of(p->in, member);
	uint16_t weight = useless ? 0 : weight_of(member);
	struct error err;

	keep_other_family(&wanted, tenant->running);
	derive_ids(p->in->service, &wanted);
	if (!fault && acquire(p, tenant, member, &wanted, &err))
		fault = err.text;
	if (fault) {
		leave_out(p->plan, member, fault);
		backend_free(&wanted);
		copy_backend(&wanted, tenant->running);
	}
	wanted.backup = member->backup;
	set_state(&wanted, tenant->running, weight);
	change(p->plan, tenant->running, &wanted);
	p->plan->accepted += !!weight;
}

static void admit(struct planner *p, struct tenant *tenant, const struct member *member)
{
	struct tenant *namesake = tenant_named(p, member->name);
	struct backend wanted;
	const char *fault = locate(p->in, member, &wanted) ?: rejection_of(p->in, member);
	struct error err;

	if (namesake && namesake->member)
		return;
	if (!fault && namesake && !backend_is_discovered(namesake->running)) {
		error_set(&err, 0, "its name is taken by a backend of the owner \"%s\"",
			  *namesake->running->owner ? namesake->running->owner : "file");
		fault = err.text;
	}
	derive_ids(p->in->service, &wanted);
	if (fault || acquire(p, tenant, member, &wanted, &err)) {
		leave_out(p->plan, member, fault ?: err.text);
		backend_free(&wanted);
		return;
	}
	if (namesake)
		namesake->displaced = true;
	tenant->member = member;
	wanted.backup = member->backup;
	set_state(&wanted, namesake ? namesake->running : NULL, weight_of(member));
	add_edit(p->plan, QLB_CMD_BACKEND_NEW, wanted.weight ? "added" : "added, draining", &wanted);
	p->plan->accepted += member->standing == MEMBER_READY;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

/* After a restart, a drain that discovery began goes on from where it was. */
static int64_t absent_since(const struct plan_input *in, const struct backend *running)
{
	const struct absence *known;

	if (!in->absences && backend_is_drained_by_discovery(running))
		return in->now_ms - (int64_t)running->state_age_ms;
	if (!in->absences)
		return in->now_ms;
	known = search(running->name, in->absences->items, in->absences->count, sizeof(*known),
		       compare_names);
	return known ? known->since_ms : in->now_ms;
}

/*
 * Quiet counts only from when it left the source, since until then it took connections
 * through other balancers too. A TCP connection may be quiet for any time.
 */
static int64_t drain_left_ms(const struct plan_input *in, const struct backend *b, int64_t absent_ms)
{
	int64_t quiet_ms = MAX(in->service->flow_timeout_ms, b->idle_timeout_ms);
	int64_t left_ms = in->drain_timeout_ms - absent_ms;

	if (traffic_sum(&b->traffic, 0, IPPROTO_TCP).in_packets)
		return left_ms;
	return MIN(left_ms, quiet_ms - MIN((int64_t)b->idle_ms, absent_ms));
}

static void note_absence(struct plan *plan, const char *name, int64_t since_ms, int64_t left_ms)
{
	struct absence *absence = append(plan->absences.items, plan->absences.count);

	memcpy(absence->name, name, sizeof(absence->name));
	absence->since_ms = since_ms;
	plan->due_in_ms = MIN(plan->due_in_ms, (uint64_t)MAX(left_ms, RECHECK_MIN_MS));
}

/* The kernel knows a backend by its address, so one that is renamed keeps its connections. */
static void retire(struct planner *p, const struct tenant *tenant)
{
	const struct backend *running = tenant->running;
	int64_t since_ms = absent_since(p->in, running);
	int64_t left_ms = drain_left_ms(p->in, running, p->in->now_ms - since_ms);
	struct backend leaving;

	copy_backend(&leaving, running);
	if (tenant->displaced)
		name_after_address(leaving.name, running->addresses, true);
	if (left_ms <= 0 || (tenant->displaced && tenant_named(p, leaving.name))) {
		remove_backend(p->plan, running, "removed");
		backend_free(&leaving);
		return;
	}
	note_absence(p->plan, leaving.name, since_ms, left_ms);
	set_state(&leaving, running, 0);
	if (tenant->displaced) {
		remove_backend(p->plan, running, "renamed after its address");
		add_edit(p->plan, QLB_CMD_BACKEND_NEW, "draining", &leaving);
	} else {
		change(p->plan, running, &leaving);
	}
}

/* Those that are ready come first, and among them those that are backends already. */
static void place_members(struct planner *p, enum standing standing)
{
	const struct members *members = p->in->members;
	size_t n_running = p->in->service->n_backends;

	for_each(tenant, p->tenants, n_running)
		if (tenant->member && tenant->member->standing == standing && !tenant->evicted)
			update(p, tenant);
	/* One that is not ready, and is no backend yet, is most likely still starting. */
	for (size_t i = 0; i < members->count && standing != MEMBER_UNREADY; i++)
		if (members->items[i].standing == standing)
			admit(p, &p->tenants[n_running + i], &members->items[i]);
}

void plan_make(const struct plan_input *in, struct plan *plan)
{
	size_t n_running = in->service->n_backends;
	struct planner p = {
		in, plan, xcalloc(n_running + in->members->count, sizeof(struct tenant)), NULL
	};

	*plan = (struct plan){ .due_in_ms = NEVER };
	for (size_t i = 0; i < n_running; i++) {
		const struct backend *running = &in->service->backends[i];

		p.tenants[i].running = running;
		stake_claims(&p, &p.tenants[i], running);
		plan->serving += backend_is_discovered(running) && running->state == QLB_STATE_ACTIVE;
	}
	for_each(member, in->members->items, in->members->count) {
		recognise(&p, member);
		plan->offered += member->standing == MEMBER_READY;
	}
	place_members(&p, MEMBER_READY);
	place_members(&p, MEMBER_TERMINATING);
	place_members(&p, MEMBER_UNREADY);
	for_each(tenant, p.tenants, n_running) {
		if (tenant->evicted)
			remove_backend(plan, tenant->running, "removed, as another has its address");
		else if (!tenant->member && backend_is_discovered(tenant->running))
			retire(&p, tenant);
	}
	sort(plan->absences.items, plan->absences.count, sizeof(struct absence), compare_names);
	tdestroy(p.claims, free);
	free(p.tenants);
}

void plan_free(struct plan *plan)
{
	for_each(edit, plan->edits, plan->n_edits)
		backend_free(&edit->backend);
	free(plan->edits);
	free(plan->absences.items);
	*plan = (struct plan){};
}
