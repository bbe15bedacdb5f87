// SPDX-License-Identifier: GPL-2.0-only
/*
 * Compares an answer with the running service.
 *
 * A plan takes three steps. It gives each member its addresses and server IDs, then decides
 * which backends get new connections, and last writes down what differs.
 *
 * All that must outlive qlbd is in the backends themselves. One that discovery drains also
 * gets weight 0, so any other drain is an operator's and is left alone. A terminating pod that
 * serves is a backup, so that its disappearance is not taken for a source that has gone blank.
 */
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "common/model/endpoint.h"
#include "libqlb/server-id.h"
#include "plan.h"

#define RECHECK_MIN_MS 1000
/* Looking for a backend's TCP connections reads all of conntrack. */
#define TCP_RECHECK_MAX_MS 30000
/* Two services that get one server together hear of it about this far apart. */
#define ARRIVAL_SPREAD_MS 500
/* How much less a member of weight 0 gets than one of weight 1. */
#define ZERO_WEIGHT_ODDS 1000
#define CLAIMS_MAX (2 + QLB_SERVER_IDS_MAX)

/* A backend that the service has, or is to get. */
struct tenant {
	const struct backend *running;	/* NULL for a new one */
	const struct member *member;	/* that lists it, if any does */
	const struct backend *before;	/* that has had its name, if any has */
	const char *evicted;		/* why it is removed at once, or NULL */
	bool displaced;			/* a new server has its name */
	struct absence absence;		/* for a backend of ours without a member */

	bool placed;			/* @wanted has its addresses and server IDs */
	bool fit;			/* and its member's entry is of use */
	struct backend wanted;

	bool serves;			/* it is to be active */
	bool backup;
	uint16_t weight, priority;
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
	/* the running backends in their order, then a member each */
	struct tenant *tenants;
	size_t n_tenants;
	void *claims;			/* a tree */
};

static const char *name_of(const struct tenant *tenant)
{
	return tenant->running ? tenant->running->name : tenant->member->name;
}

static bool is_ours(const struct tenant *tenant)
{
	return tenant->running && backend_is_discovered(tenant->running);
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
			if (address_same_host(own, other) &&
			    (!with_port || own->port == other->port))
				return true;
	return false;
}

/* An address that has gone to another server leads to none of the old one's connections. */
static bool gives_way(const struct tenant *holder, const struct member *member,
		      const struct backend *wanted)
{
	return member->standing == MEMBER_READY && is_ours(holder) &&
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
		(*loser)->evicted = "removed, as another has its address";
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

			memcpy(id.bytes,
			       qlb_server_id_from_address(address->bytes, size, id.len).bytes,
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
	copy->tcp_port = backend->tcp_port;
	for_each(id, backend->server_ids, backend->n_server_ids)
		add_id(copy, id);
}

/* Starts @wanted with the member's name and addresses. Returns why it is of no use, or NULL. */
static const char *locate(const struct plan_input *in, const struct member *member,
			  struct backend *wanted)
{
	start_backend(wanted, member->name);
	if (member->fault)
		return member->fault;
	wanted->tcp_port = member->tcp_port;
	for (int v6 = 0; v6 < 2; v6++) {
		struct address address = member->addresses[v6];
		struct qlb_endpoint endpoint = endpoint_of(&address, IPPROTO_UDP);

		if (!address.family && in->question->needs_family[v6])
			return v6 ? "it has no IPv6 address, which a listener needs" :
				    "it has no IPv4 address, which a listener needs";
		if (!address.family)
			continue;
		if (qlb_address_fault(&endpoint))
			return qlb_address_fault(&endpoint);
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

/* Passes over the addresses of @known, which may be NULL. */
static bool has_forbidden_address(const struct plan_input *in, const struct backend *backend,
				  const struct backend *known)
{
	for_each(address, backend->addresses, backend->n_addresses) {
		const struct address *old = known ? backend_address(known, address->family) : NULL;

		if ((!old || !address_same_host(old, address)) &&
		    in->surroundings.forbids(in->surroundings.arg, address))
			return true;
	}
	return false;
}

static const char *refuse_local(const struct plan_input *in, const struct backend *wanted,
				const struct backend *running)
{
	return has_forbidden_address(in, wanted, running) ?
	       "its address is local to this host, which needs allow-local in qlbd.yaml" : NULL;
}

/* A pod leaves its two slices one at a time, and its server ID may be that of either address. */
static void keep_other_family(struct backend *wanted, const struct backend *running)
{
	if (wanted->n_addresses == 1 && running->n_addresses == 2) {
		memcpy(wanted->addresses, running->addresses, sizeof(wanted->addresses));
		wanted->n_addresses = 2;
	}
}

static bool has_same_settings(const struct backend *a, const struct backend *b)
{
	return a->state == b->state && a->weight == b->weight && a->backup == b->backup &&
	       a->tcp_port == b->tcp_port &&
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

	if (!tenant || !is_ours(tenant) || tenant->evicted)
		return;
	usable = !locate(p->in, member, &listed);
	if (!usable) {
		memcpy(listed.addresses, member->addresses, sizeof(listed.addresses));
		listed.n_addresses = ARRAY_SIZE(listed.addresses);
	}
	if (shares_address(tenant->running, &listed, usable))
		tenant->member = member;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

/* After a restart, a drain that discovery began goes on from where it was. */
static struct absence recall_absence(const struct plan_input *in, const struct backend *running)
{
	const struct absence *known = !in->absences ? NULL :
		search(running->name, in->absences->items, in->absences->count, sizeof(*known),
		       compare_names);
	int64_t state_began_ms = in->now_ms - (int64_t)running->state_age_ms;
	struct absence absence = { .drain_began_ms = in->now_ms, .unexplained = !in->absences };

	if (known)
		return *known;
	absence.listed_ms = MAX(in->last_answer_ms, state_began_ms + ARRIVAL_SPREAD_MS);
	if (backend_is_drained_by_discovery(running))
		absence.listed_ms = state_began_ms;
	if (backend_is_drained_by_discovery(running) && !in->absences)
		absence.drain_began_ms = state_began_ms;
	return absence;
}

/* If the address has not passed on, the plan notes the leaver, since it still may. */
static bool has_passed_on(struct planner *p, const struct backend *backend, bool listed,
			  int64_t ready_ms)
{
	struct leaver leaver = { .tcp_port = backend->tcp_port, .listed = listed,
				 .ready_ms = ready_ms };

	memcpy(leaver.name, backend->name, sizeof(leaver.name));
	memcpy(leaver.addresses, backend->addresses, sizeof(leaver.addresses));
	if (p->in->surroundings.has_passed_on(p->in->surroundings.arg, &leaver))
		return true;
	*append(p->plan->leavers, p->plan->n_leavers) = leaver;
	return false;
}

/* For a backend of ours that the source does not list as ready. */
static void examine_leaver(struct planner *p, struct tenant *tenant)
{
	const struct backend *running = tenant->running;
	int64_t ready_ms = p->in->last_answer_ms;

	if (!tenant->member) {
		tenant->absence = recall_absence(p->in, running);
		ready_ms = tenant->absence.listed_ms;
	} else if (backend_is_drained_by_discovery(running)) {
		ready_ms = p->in->now_ms - (int64_t)running->state_age_ms;
	}
	if (has_passed_on(p, running, tenant->member, ready_ms))
		tenant->evicted = "removed, as another service has its address";
}

/*
 * If it cannot have a new address or ID, it goes on with the old ones. If its entry is of
 * no use, as when one family has gone, it is not fit for new connections.
 */
static void update(struct planner *p, struct tenant *tenant)
{
	const struct member *member = tenant->member;
	struct backend *wanted = &tenant->wanted;
	const char *useless = locate(p->in, member, wanted) ?:
			      refuse_local(p->in, wanted, tenant->running);
	const char *fault = useless ?: rejection_of(p->in, member);
	struct error err;

	keep_other_family(wanted, tenant->running);
	derive_ids(p->in->service, wanted);
	if (!fault && acquire(p, tenant, member, wanted, &err))
		fault = err.text;
	if (fault) {
		leave_out(p->plan, member, fault);
		backend_free(wanted);
		copy_backend(wanted, tenant->running);
	}
	tenant->placed = true;
	tenant->fit = !useless;
}

static void admit(struct planner *p, struct tenant *tenant, const struct member *member)
{
	struct tenant *namesake = tenant_named(p, member->name);
	struct backend *wanted = &tenant->wanted;
	const char *fault;
	struct error err;

	if (namesake && namesake->member)
		return;
	fault = locate(p->in, member, wanted) ?: rejection_of(p->in, member) ?:
		refuse_local(p->in, wanted, NULL);
	if (!fault && namesake && !is_ours(namesake)) {
		error_set(&err, 0, "its name is taken by a backend of the owner \"%s\"",
			  *namesake->running->owner ? namesake->running->owner : "file");
		fault = err.text;
	}
	if (!fault && member->standing != MEMBER_READY &&
	    has_passed_on(p, wanted, true, p->in->last_answer_ms))
		return;
	derive_ids(p->in->service, wanted);
	if (fault || acquire(p, tenant, member, wanted, &err)) {
		leave_out(p->plan, member, fault ?: err.text);
		backend_free(wanted);
		return;
	}
	if (namesake)
		namesake->displaced = true;
	tenant->member = member;
	tenant->before = namesake ? namesake->running : NULL;
	tenant->placed = true;
	tenant->fit = true;
}

/* Among those of one standing, the members that are backends already come first. */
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

static void place_all(struct planner *p)
{
	const struct plan_input *in = p->in;

	for (size_t i = 0; i < in->service->n_backends; i++) {
		struct tenant *tenant = &p->tenants[i];

		tenant->running = &in->service->backends[i];
		tenant->before = tenant->running;
		stake_claims(p, tenant, tenant->running);
		if (in->rechecks_addresses && is_ours(tenant) &&
		    has_forbidden_address(in, tenant->running, NULL))
			tenant->evicted = "removed, as its address is local to this host";
	}
	for_each(member, in->members->items, in->members->count) {
		recognise(p, member);
		p->plan->offered += member->standing == MEMBER_READY;
	}
	for_each(tenant, p->tenants, in->service->n_backends)
		if (is_ours(tenant) && !tenant->evicted &&
		    (!tenant->member || tenant->member->standing != MEMBER_READY))
			examine_leaver(p, tenant);
	for (enum standing standing = MEMBER_READY; standing <= MEMBER_UNREADY; standing++)
		place_members(p, standing);
}

/* An ejected backend passes its checks, and may still serve the connections that it has. */
static bool is_unhealthy(const struct backend *backend)
{
	return backend->health == QLB_HEALTH_UNHEALTHY && !backend->health_stale &&
	       !backend->ejection;
}

static bool is_operators_drain(const struct backend *backend)
{
	return backend && backend->state != QLB_STATE_ACTIVE &&
	       !backend_is_drained_by_discovery(backend);
}

/* Lets the usable members of a standing serve, and returns how many they are. */
static size_t call_up(struct planner *p, enum standing standing)
{
	size_t count = 0;

	for_each(tenant, p->tenants, p->n_tenants) {
		if (!tenant->fit || tenant->member->standing != standing)
			continue;
		tenant->serves = true;
		tenant->backup = standing == MEMBER_LAST_RESORT;
		tenant->weight = tenant->member->weight;
		tenant->priority = tenant->member->priority;
		count++;
	}
	return count;
}

static bool is_worth_keeping(const struct backend *backend, enum patience patience)
{
	if (patience == KEEP_IF_HEALTHY)
		return backend->health == QLB_HEALTH_HEALTHY || backend->waiting;
	return patience == KEEP_ALL || !is_unhealthy(backend);
}

/*
 * After a restart nobody knows which backends a failing target had, so any that is missing may be.
 */
static const struct doubt *doubt_about(const struct planner *p, const struct tenant *tenant)
{
	if (tenant->member)
		return NULL;
	return members_find_doubt(p->in->members, tenant->running->name) ?:
	       tenant->absence.unexplained ? members_find_doubt(p->in->members, "") : NULL;
}

static bool is_known_to_terminate(const struct planner *p, const struct tenant *tenant)
{
	if (tenant->member)
		return tenant->member->standing == MEMBER_LAST_RESORT ||
		       tenant->member->standing == MEMBER_TERMINATING;
	return *p->in->question->kubernetes && tenant->running->backup;
}

/* A backend goes on serving if DNS has lost track of it, or the source offers no other. */
static void consider_keeping(struct planner *p, struct tenant *tenant, bool has_others)
{
	const struct backend *running = tenant->running;
	const struct doubt *doubt = doubt_about(p, tenant);
	enum patience patience = p->in->patience;

	if (backend_is_drained_by_discovery(running) || tenant->displaced ||
	    !question_has_source(p->in->question) || is_known_to_terminate(p, tenant) ||
	    (has_others && !doubt))
		return;
	if (p->in->source_fails || (doubt && !doubt->denied))
		patience = KEEP_ALL;
	else if (has_others)
		patience = KEEP_IF_HEALTHY;
	if (!is_worth_keeping(running, patience))
		return;

	tenant->serves = true;
	/*
	 * Without any record to go by, the backends keep the weights and the order that they have.
	 */
	tenant->weight = has_others ? doubt->weight : running->weight ?: 1;
	tenant->priority = has_others ? doubt->priority : running->backup + !running->weight;
	p->plan->kept++;
	p->plan->follows_health = true;
}

static bool is_peer(const struct tenant *a, const struct tenant *b)
{
	return a->serves && b->serves && a->priority == b->priority;
}

/*
 * RFC 2782 gives a record of weight 0 "a very small chance" beside the others of its priority.
 * A backend of weight 0 would have none, so it gets 1 and the others are scaled up.
 */
static void scale_weights(struct planner *p)
{
	for_each(tenant, p->tenants, p->n_tenants) {
		uint16_t most = 1, factor;

		if (!tenant->serves || tenant->weight)
			continue;
		for_each(other, p->tenants, p->n_tenants)
			if (is_peer(tenant, other))
				most = MAX(most, other->weight);
		factor = MIN(ZERO_WEIGHT_ODDS, UINT16_MAX / most);
		for_each(other, p->tenants, p->n_tenants)
			if (is_peer(tenant, other))
				other->weight = (other->weight * factor) ?: 1;
	}
}

/* The higher it is, the likelier the backend is to take new connections well. */
static int promise_of(const struct tenant *tenant)
{
	if (is_operators_drain(tenant->before) ||
	    (tenant->running && is_unhealthy(tenant->running)))
		return 0;
	return !tenant->running || tenant->running->waiting ? 1 : 2;
}

/*
 * RFC 2782 has any number of priorities, and the kernel has two: it turns to the backups by
 * itself when the others fail. So the backups have their weights only down to the first priority
 * that works, and those beyond it wait with weight 0.
 */
static void rank_by_priority(struct planner *p)
{
	const struct tenant *reserve = NULL;
	uint16_t best = UINT16_MAX;

	for_each(tenant, p->tenants, p->n_tenants)
		if (tenant->serves)
			best = MIN(best, tenant->priority);
	for_each(tenant, p->tenants, p->n_tenants) {
		if (!tenant->serves || tenant->priority == best)
			continue;
		tenant->backup = true;
		if (!reserve || (promise_of(tenant) - promise_of(reserve) ?:
				 reserve->priority - tenant->priority) > 0)
			reserve = tenant;
	}
	for_each(tenant, p->tenants, reserve ? p->n_tenants : 0) {
		if (tenant->priority > reserve->priority)
			tenant->weight = 0;
		/* Only the next reading tells whether a new backend has to wait for a check. */
		if (tenant->serves && !tenant->running)
			p->plan->due_in_ms = 0;
	}
	p->plan->follows_health |= !!reserve;
}

/* As in kube-proxy, pods that terminate and still serve are used only while none is ready. */
static void choose_who_serves(struct planner *p)
{
	struct plan *plan = p->plan;

	plan->accepted = call_up(p, MEMBER_READY);
	plan->last_resorts = plan->accepted ? 0 : call_up(p, MEMBER_LAST_RESORT);
	for_each(tenant, p->tenants, p->n_tenants)
		if (is_ours(tenant) && !tenant->evicted && !tenant->serves)
			consider_keeping(p, tenant, plan->accepted || plan->last_resorts);
	scale_weights(p);
	rank_by_priority(p);
}

static void set_state(struct backend *wanted, const struct tenant *tenant)
{
	const struct backend *before = tenant->before;

	wanted->backup = tenant->serves && tenant->backup;
	if (is_operators_drain(before)) {
		wanted->state = before->state;
		wanted->weight = tenant->weight ?: before->weight ?: 1;
	} else {
		wanted->state = tenant->serves ? QLB_STATE_ACTIVE : QLB_STATE_DRAINING;
		wanted->weight = tenant->weight;
	}
}

/*
 * Returns how long a drain goes on at least, which is 0 or less if it is over. Quiet counts only
 * from the start of the drain, since until then it took connections through other balancers too.
 */
static int64_t drain_left_ms(const struct plan_input *in, const struct backend *b, int64_t age_ms)
{
	int64_t quiet_ms = MAX(in->service->flow_timeout_ms, b->idle_timeout_ms);
	int64_t left_ms = quiet_ms - MIN((int64_t)b->idle_ms, age_ms);

	/* A TCP connection may be quiet for any time. */
	if (left_ms <= 0 && in->service->n_listen_tcp &&
	    in->surroundings.has_open_tcp(in->surroundings.arg, b))
		left_ms = MIN(quiet_ms, TCP_RECHECK_MAX_MS);
	if (in->drain_timeout_ms == NO_DEADLINE)
		return left_ms;
	return MIN(left_ms, in->drain_timeout_ms - age_ms);
}

/* For a backend that is not listed and does not serve. */
static bool is_drain_over(struct planner *p, const struct tenant *tenant)
{
	struct plan *plan = p->plan;
	int64_t left_ms;

	if (p->in->source_fails)
		return false;
	/* Its server has gone, and whatever answers at that address next may be anybody's. */
	plan->follows_health = true;
	if (is_unhealthy(tenant->running))
		return true;
	/* An answer of which no entry can be used is likelier a mistake than news. */
	if (plan_is_useless(plan))
		return false;
	left_ms = drain_left_ms(p->in, tenant->running,
				p->in->now_ms - tenant->absence.drain_began_ms);
	if (left_ms > 0)
		plan->due_in_ms = MIN(plan->due_in_ms, (uint64_t)MAX(left_ms, RECHECK_MIN_MS));
	return left_ms <= 0;
}

/* The kernel knows a backend by its address, so one that is renamed keeps its connections. */
static void edit_absent(struct planner *p, struct tenant *tenant)
{
	const struct backend *running = tenant->running;
	struct backend *wanted = &tenant->wanted;
	struct plan *plan = p->plan;

	/* It has been serving until now, so its drain has not begun earlier. */
	if (running->state == QLB_STATE_ACTIVE || tenant->serves)
		tenant->absence.drain_began_ms = p->in->now_ms;
	copy_backend(wanted, running);
	if (tenant->displaced)
		name_after_address(wanted->name, running->addresses, true);
	if ((!tenant->serves && is_drain_over(p, tenant)) ||
	    (tenant->displaced && tenant_named(p, wanted->name))) {
		remove_backend(plan, running, "removed");
		backend_free(wanted);
		return;
	}
	memcpy(tenant->absence.name, wanted->name, sizeof(wanted->name));
	*append(plan->absences.items, plan->absences.count) = tenant->absence;
	set_state(wanted, tenant);
	if (tenant->displaced) {
		remove_backend(plan, running, "renamed after its address");
		add_edit(plan, QLB_CMD_BACKEND_NEW, "draining", wanted);
	} else {
		change(plan, running, wanted);
	}
}

static void edit_listed(struct plan *plan, struct tenant *tenant)
{
	set_state(&tenant->wanted, tenant);
	if (tenant->running)
		change(plan, tenant->running, &tenant->wanted);
	else
		add_edit(plan, QLB_CMD_BACKEND_NEW, tenant->serves ? "added" : "added, draining",
			 &tenant->wanted);
}

void plan_make(const struct plan_input *in, struct plan *plan)
{
	size_t n_tenants = in->service->n_backends + in->members->count;
	struct planner p = { in, plan, xcalloc(n_tenants, sizeof(struct tenant)), n_tenants, NULL };

	*plan = (struct plan){ .due_in_ms = NEVER };
	place_all(&p);
	choose_who_serves(&p);
	for_each(tenant, p.tenants, n_tenants) {
		if (tenant->evicted)
			remove_backend(plan, tenant->running, tenant->evicted);
		else if (tenant->placed)
			edit_listed(plan, tenant);
		else if (is_ours(tenant))
			edit_absent(&p, tenant);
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
	free(plan->leavers);
	*plan = (struct plan){};
}
