// SPDX-License-Identifier: GPL-2.0-only
/*
 * A backend can pass its checks and still fail its clients. In every mode the kernel counts the
 * Initials that clients send each backend, and the Handshake packets, which a client sends only
 * once it has heard its server. This compares each backend with its peers.
 *
 * Anyone can aim junk Initials at one backend, so a bad ratio only raises suspicion. Junk cannot
 * make qlbd's own handshake fail, and it cannot take away the handshakes that real clients
 * complete. A backend is ejected for one of those two.
 *
 * The kernel is told that an ejected backend is unhealthy, so its connections stay with it.
 */
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/netlink/attr.h"
#include "common/util/duration.h"
#include "outliers.h"

/* The counts are read at the checks' interval, within these bounds. */
#define PERIOD_MIN_MS 500
#define PERIOD_MAX_MS 4000
#define FADING_MS 20000.0

/* At most one backend in so many is ejected, which leaves a smaller pool alone. */
#define BACKENDS_PER_EJECTION 3
#define EJECTIONS_REMEMBERED 10

/* Less than this says nothing of a backend, or of its peers. */
#define SAMPLE_MIN 10
/* A connection sends up to three Handshake datagrams, so these stand for at least eight. */
#define DROUGHT_MISSED_MIN 24
#define DROUGHT_MIN_MS 8000
#define DROUGHT_MAX_MS 300000

#define FAILURES_TO_CONFIRM 3
/* In all services together. Each takes two of the files that target.c keeps spare. */
#define INQUIRIES_MAX 8

/*
 * qlbd's own handshakes with a suspect. A firewall or a missing name may make them fail everywhere,
 * so each counts only if one with a peer, at the same time, succeeds.
 */
struct inquiry {
	struct target *suspect, *peer;	/* NULL between inquiries */
	struct probe *of_suspect, *of_peer;
	unsigned int running, failures;
};

struct outliers {
	struct target_group *group;
	struct target **targets;
	struct outlier_settings settings;
	struct event *timer;
	uint64_t read_ms;		/* when the counts last were */
	size_t next_suspect;		/* they take turns, so that a decoy cannot shield another */
	struct inquiry inquiry;
};

/* The sums over the backends that serve. */
struct pool_totals {
	struct handshake_counts latest, recent;
	double weight, connections;
};

static unsigned int inquiries;

#define for_each_target(it, outliers) \
	for_each(it, (outliers)->targets, (outliers)->group->service->n_backends)

/* Whether it would get new connections if it were not ejected. */
static bool is_member(const struct target *target)
{
	const struct backend *backend = target->backend;

	return backend->state == QLB_STATE_ACTIVE && backend->weight && !backend->backup &&
	       target->health == QLB_HEALTH_HEALTHY;
}

static bool serves(const struct target *target)
{
	return is_member(target) && !target->clients.ejection;
}

static bool is_on(const struct outliers *outliers)
{
	return outliers->settings.eject && outliers->group->kind != CHECK_NONE &&
	       outliers->group->service->n_listen;
}

/* How many more may be ejected. It is negative if the pool has shrunk since the last ones were. */
static long room_to_eject(const struct outliers *outliers)
{
	long members = 0, ejected = 0;

	for_each_target(target, outliers) {
		members += is_member(*target);
		ejected += is_member(*target) && (*target)->clients.ejection;
	}
	return (is_on(outliers) ? members / BACKENDS_PER_EJECTION : 0) - ejected;
}

static void forget_clients(struct client_record *clients)
{
	clients->latest = (struct handshake_counts){};
	clients->recent = (struct handshake_counts){};
	clients->drought = (struct drought){};
}

static void announce(struct target *target, const char *news)
{
	warnx("%s/%s: %s", target->group->service->name, target->backend->name, news);
	forget_clients(&target->clients);
	target->clients.changed_ms = monotonic_ms();
	target->unreported = true;
	target->group->report_soon(target->group, true);
}

static uint64_t ejection_ms(const struct outliers *outliers, const struct target *target)
{
	return (uint64_t)outliers->settings.ejection_time_ms * target->clients.ejections;
}

static void eject(struct outliers *outliers, struct target *target, enum qlb_ejection ejection,
		  const char *why)
{
	struct client_record *clients = &target->clients;

	if (!serves(target) || room_to_eject(outliers) <= 0)
		return;
	clients->ejection = ejection;
	clients->ejections = MIN(clients->ejections + 1, EJECTIONS_REMEMBERED);
	snprintf(clients->reason, sizeof(clients->reason), "ejected for %.20s: %.220s",
		 duration_text(ejection_ms(outliers, target)).s, why);
	announce(target, clients->reason);
}

static void let_back(struct target *target, const char *why)
{
	target->clients.ejection = QLB_EJECTION_NONE;
	announce(target, text_format("no longer ejected: %s", why).s);
}

/* A backend that serves for long enough to be judged again has one ejection taken off its count. */
static void end_ejections(struct outliers *outliers, uint64_t now)
{
	long room;

	for_each_target(it, outliers) {
		struct client_record *clients = &(*it)->clients;
		uint64_t age_ms = now - MIN(clients->changed_ms, now);

		if (clients->ejection && !is_member(*it)) {
			let_back(*it, "it is out of the pool anyway");
		} else if (clients->ejection && age_ms >= ejection_ms(outliers, *it)) {
			let_back(*it, "it is back on trial");
		} else if (!clients->ejection && clients->ejections &&
			   age_ms >= MAX(outliers->settings.ejection_time_ms, 2 * FADING_MS)) {
			clients->ejections--;
			clients->changed_ms = now;
		}
	}

	room = room_to_eject(outliers);
	for_each_target(target, outliers)
		if ((*target)->clients.ejection && room++ < 0)
			let_back(*target,
				 is_on(outliers) ? "too few others are left" : "ejection is off");
}

static void end_probes(struct inquiry *inquiry)
{
	probe_free(inquiry->of_suspect);
	probe_free(inquiry->of_peer);
	inquiry->of_suspect = NULL;
	inquiry->of_peer = NULL;
}

static void end_inquiry(struct inquiry *inquiry)
{
	inquiries -= !!inquiry->suspect;
	end_probes(inquiry);
	*inquiry = (struct inquiry){};
}

static void probe_done(void *owner);

/* Any answer will do, since the check's sni and alpn may be meant for another protocol. */
static struct probe *shake_hands(struct outliers *outliers, const struct target *target)
{
	const struct target_group *group = outliers->group;
	unsigned int number = outliers->inquiry.suspect->clients.next_path;
	struct probe *probe = NULL;
	struct paths paths;
	struct error err;

	/* The target's own check has complained of whatever cannot be probed. */
	paths_find(group->service, target->backend, (struct path_wish){}, &paths, &err);
	if (paths.count)
		probe = probe_start(&quic_probe, (struct probe_question){ .any_answer = true },
				    group->settings, &paths.items[number % paths.count], probe_done,
				    outliers);
	free(paths.items);
	return probe;
}

static void ask_both(struct outliers *outliers)
{
	struct inquiry *inquiry = &outliers->inquiry;

	inquiry->of_suspect = shake_hands(outliers, inquiry->suspect);
	inquiry->of_peer = shake_hands(outliers, inquiry->peer);
	inquiry->running = 2;
	if (!inquiry->of_suspect || !inquiry->of_peer)
		end_inquiry(inquiry);
}

static void probe_done(void *owner)
{
	struct outliers *outliers = owner;
	struct inquiry *inquiry = &outliers->inquiry;
	const struct probe *own = inquiry->of_suspect;
	enum probe_outcome peers = inquiry->of_peer->result.outcome;
	struct long_text why = {};

	if (--inquiry->running)
		return;

	if (own->result.outcome != PROBE_FAILED ||
	    (peers != PROBE_PASSED && peers != PROBE_ALERTED)) {
		inquiry->suspect->clients.next_path++;
	} else if (++inquiry->failures >= FAILURES_TO_CONFIRM) {
		text_add(&why, "", "its clients fail far more often than its peers'");
		text_add(&why, ", ", "and qlbd's handshake with %s fails too: %s",
			 address_text(&own->path.to).s, own->result.detail);
		eject(outliers, inquiry->suspect, QLB_EJECTION_HANDSHAKE_FAILS, why.s);
	} else {
		end_probes(inquiry);
		ask_both(outliers);
		return;
	}
	end_inquiry(inquiry);
}

/* Whether it has under half as many Handshake packets for its Initials as its peers have. */
static bool lags(const struct client_record *clients, const struct pool_totals *totals)
{
	const struct handshake_counts *own = &clients->recent;
	double initials = totals->recent.initials - own->initials;
	double handshakes = totals->recent.handshakes - own->handshakes;

	return own->initials >= SAMPLE_MIN && handshakes >= SAMPLE_MIN &&
	       2 * own->handshakes * initials < handshakes * own->initials;
}

static struct target *busiest_peer(const struct outliers *outliers, const struct target *suspect)
{
	struct target *best = NULL;

	for_each_target(peer, outliers)
		if (*peer != suspect && serves(*peer) &&
		    (!best || (*peer)->clients.recent.handshakes > best->clients.recent.handshakes))
			best = *peer;
	return best;
}

static void begin_inquiry(struct outliers *outliers, const struct pool_totals *totals)
{
	size_t count = outliers->group->service->n_backends;
	struct inquiry *inquiry = &outliers->inquiry;

	if (inquiry->suspect || inquiries == INQUIRIES_MAX || room_to_eject(outliers) <= 0)
		return;

	for (size_t tried = 0; tried < count; tried++) {
		struct target *target = outliers->targets[outliers->next_suspect++ % count];

		if (!serves(target) || !lags(&target->clients, totals))
			continue;
		/* There is room to eject, so at least two others serve. */
		*inquiry = (struct inquiry){ target, .peer = busiest_peer(outliers, target) };
		inquiries++;
		ask_both(outliers);
		return;
	}
}

static void follow_drought(struct outliers *outliers, struct target *target,
			   const struct pool_totals *totals, uint64_t now)
{
	struct client_record *clients = &target->clients;
	double peers_weight = totals->weight - clients->weight;
	struct drought *drought = &clients->drought;
	/* Least-connections gives few real clients to a backend that has more than its share. */
	bool passed_over = clients->connections * totals->weight >
			   totals->connections * clients->weight;

	if (clients->latest.handshakes || passed_over || now - drought->since_ms > DROUGHT_MAX_MS)
		*drought = (struct drought){};
	if (clients->latest.handshakes || passed_over || peers_weight <= 0)
		return;

	/* What the peers have completed in the drought's first reading may be from before it. */
	if (drought->since_ms)
		drought->missed += totals->latest.handshakes * clients->weight / peers_weight;
	else if (clients->latest.initials)
		drought->since_ms = now;
	drought->initials += clients->latest.initials;

	if (clients->latest.initials && totals->latest.handshakes &&
	    drought->initials >= SAMPLE_MIN && drought->missed >= DROUGHT_MISSED_MIN &&
	    now - drought->since_ms >= DROUGHT_MIN_MS)
		eject(outliers, target, QLB_EJECTION_NO_CLIENT_COMPLETES,
		      "no client completes a handshake with it, while many do with its peers");
}

static void add_counts(struct handshake_counts *sum, const struct handshake_counts *more)
{
	sum->initials += more->initials;
	sum->handshakes += more->handshakes;
}

static void judge(struct outliers *outliers, uint64_t now)
{
	double kept = FADING_MS / (FADING_MS + (now - outliers->read_ms));
	struct pool_totals totals = {};

	outliers->read_ms = now;
	for_each_target(target, outliers) {
		struct client_record *clients = &(*target)->clients;

		if (!serves(*target)) {
			forget_clients(clients);
			continue;
		}
		clients->recent.initials *= kept;
		clients->recent.handshakes *= kept;
		add_counts(&clients->recent, &clients->latest);
		add_counts(&totals.latest, &clients->latest);
		add_counts(&totals.recent, &clients->recent);
		totals.weight += clients->weight;
		totals.connections += clients->connections;
	}
	for_each_target(target, outliers)
		if (serves(*target))
			follow_drought(outliers, *target, &totals, now);
	begin_inquiry(outliers, &totals);
}

static void read_load(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *a[__QLB_A_BACKEND_MAX] = {};
	const struct outliers *outliers = arg;
	const struct service *service = outliers->group->service;
	const struct nlattr *percent;
	uint64_t initials, handshakes;
	const struct backend *backend;
	struct client_record *clients;

	attr_index(msg, a, ARRAY_SIZE(a));
	backend = service_backend(service, attr_str(a[QLB_A_BACKEND_NAME]));
	if (!backend)
		return;

	clients = &outliers->targets[backend - service->backends]->clients;
	initials = attr_uint(a[QLB_A_BACKEND_CLIENT_INITIALS]);
	handshakes = attr_uint(a[QLB_A_BACKEND_CLIENT_HANDSHAKES]);
	percent = a[QLB_A_BACKEND_SLOW_START_PERCENT];
	/* The totals begin again if the backend has been removed and added meanwhile. */
	if (clients->counted && initials >= clients->initials && handshakes >= clients->handshakes)
		clients->latest = (struct handshake_counts){
			initials - clients->initials, handshakes - clients->handshakes
		};
	clients->counted = true;
	clients->initials = initials;
	clients->handshakes = handshakes;
	clients->weight = backend->weight * (percent ? attr_uint(percent) / 100.0 : 1);
	clients->connections = attr_uint(a[QLB_A_BACKEND_CONNECTIONS]);
}

/* It fails if the service has just gone, or if the module is too old to count. */
static bool read_loads(struct outliers *outliers)
{
	struct nl *nl = outliers->group->nl;
	struct error err;

	for_each_target(target, outliers)
		(*target)->clients.latest = (struct handshake_counts){};
	nl_start(nl, QLB_CMD_LOAD_GET);
	nl_put_str(nl, QLB_A_BACKEND_SERVICE, outliers->group->service->name);
	return !nl_dump(nl, read_load, outliers, &err);
}

static void arm(struct outliers *outliers)
{
	loop_arm(outliers->timer,
		 MIN(MAX(outliers->group->settings->interval_ms, PERIOD_MIN_MS), PERIOD_MAX_MS));
}

static void review(int fd, short what, void *arg)
{
	struct outliers *outliers = arg;
	uint64_t now = monotonic_ms();

	if (is_on(outliers) && outliers->group->service->n_backends >= BACKENDS_PER_EJECTION &&
	    read_loads(outliers))
		judge(outliers, now);
	else
		for_each_target(target, outliers)
			(*target)->clients.counted = false;
	end_ejections(outliers, now);
	arm(outliers);
}

struct outliers *outliers_new(struct target_group *group, const struct outlier_settings *settings)
{
	struct outliers *outliers = xcalloc(1, sizeof(*outliers));

	outliers->group = group;
	outliers->settings = *settings;
	outliers->timer = loop_timer(LOOP_NEW_WORK, review, outliers);
	return outliers;
}

/* An earlier qlbd may have ejected it. Only a backend that passes its checks stays ejected. */
static void recall_ejection(struct target *target)
{
	struct client_record *clients = &target->clients;
	const struct backend *backend = target->backend;

	clients->changed_ms = monotonic_ms();
	if (!backend->ejection)
		return;
	target->health = QLB_HEALTH_HEALTHY;
	clients->ejection = backend->ejection;
	clients->ejections = 1;
	snprintf(clients->reason, sizeof(clients->reason), "%s",
		 backend->health_detail ?: "ejected");
}

/* An inquiry goes on if both of its backends stay. */
void outliers_follow(struct outliers *outliers, struct target **targets)
{
	struct inquiry *inquiry = &outliers->inquiry;
	unsigned int parties = 0;

	outliers->targets = targets;
	for_each_target(target, outliers) {
		if (!(*target)->clients.changed_ms)
			recall_ejection(*target);
		else
			parties += *target == inquiry->suspect || *target == inquiry->peer;
	}
	if (parties < 2)
		end_inquiry(inquiry);
	if (!evtimer_pending(outliers->timer, NULL))
		arm(outliers);
}

void outliers_configure(struct outliers *outliers, const struct outlier_settings *settings)
{
	outliers->settings = *settings;
	end_inquiry(&outliers->inquiry);
	end_ejections(outliers, monotonic_ms());
}

void outliers_free(struct outliers *outliers)
{
	end_inquiry(&outliers->inquiry);
	loop_forget(outliers->timer);
	free(outliers);
}
