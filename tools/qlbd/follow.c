// SPDX-License-Identifier: GPL-2.0-only
/* Keeps a pool for each of the kernel's services, and rereads those that a commit changes. */
#include <err.h>
#include <errno.h>
#include <stdlib.h>

#include "common/netlink/attr.h"
#include "follow.h"
#include "module.h"
#include "pool.h"
#include "reader.h"

/* Unloading the module sends no event, so it is asked now and then. */
#define HEARTBEAT_MS 1000

static const struct settings *settings;
static struct nl *requests, *dumps, *events;
static struct event *listener, *heartbeat;
static bool lost;			/* and that has been said */

static struct pool **pools;		/* by their services' names */
static size_t n_pools;
static bool complete;			/* all services have been read since connecting */
static uint16_t zone_min, zone_max;	/* as they were then */

static uint32_t announced;		/* the generation of the last event */
static struct wish changed;		/* since the last reading began */

static int compare_name(const void *name, const void *pool)
{
	return strcmp(name, (*(struct pool *const *)pool)->group.service->name);
}

static int compare_pools(const void *a, const void *b)
{
	return compare_name((*(struct pool *const *)a)->group.service->name, b);
}

static struct pool **find_pool(const char *name, size_t count)
{
	return search(name, pools, count, sizeof(*pools), compare_name);
}

static size_t backend_count(void)
{
	size_t count = 0;

	for_each(pool, pools, n_pools)
		count += (*pool)->group.service->n_backends;
	return count;
}

static bool is_gone(const struct reading *reading, const char *name)
{
	if (reading->wish.all)
		return !config_service(reading->states, name);
	for (size_t i = 0; i < reading->wish.count; i++)
		if (!strcmp(reading->wish.names[i], name))
			return !reading->states[i].n_services;
	return false;
}

static void remove_pools(const struct reading *reading)
{
	size_t kept = 0;

	for_each(pool, pools, n_pools) {
		if (is_gone(reading, (*pool)->group.service->name))
			pool_free(*pool);
		else
			pools[kept++] = *pool;
	}
	n_pools = kept;
}

static void update_pools(struct reading *reading)
{
	struct stagger stagger = {};
	size_t sorted = n_pools;

	for_each(state, reading->states, READING_NAMES_MAX)
		for_each(service, state->services, state->n_services)
			stagger.count += service->n_backends;

	for_each(state, reading->states, READING_NAMES_MAX) {
		for_each(service, state->services, state->n_services) {
			struct pool **pool = find_pool(service->name, sorted);

			if (!pool) {
				pool = append(pools, n_pools);
				*pool = pool_new(settings_for(settings, service->name), requests);
			}
			pool_follow(*pool, service, state->generation, &stagger);
		}
	}
	sort(pools, n_pools, sizeof(*pools), compare_pools);
}

static void list_listeners(void)
{
	struct address *listeners = NULL;
	size_t count = 0;

	for_each(pool, pools, n_pools)
		for_each_listener(vip, (*pool)->group.service)
			*append(listeners, count) = vip.address;
	paths_avoid(listeners, count);
}

static void warn_of_unused_settings(void)
{
	for_each(choices, settings->services, settings->n_services)
		if (!find_pool(choices->check.service, n_pools))
			warning("there are settings for \"%s\", but no such service yet",
				choices->check.service);
}

static void read_what_changed(void)
{
	if (reader_is_busy() || (!changed.all && !changed.count))
		return;
	reader_start(dumps, &changed);
	changed = (struct wish){};
}

static void disconnect(void)
{
	reader_abandon();
	for_each(pool, pools, n_pools)
		pool_free(*pool);
	n_pools = 0;
	complete = false;
	loop_forget(listener);
	nl_close(events);
	nl_close(dumps);
	nl_close(requests);
	listener = NULL;
	events = NULL;
	dumps = NULL;
	requests = NULL;
}

/* The heartbeat connects again. */
static void give_up(const struct error *err)
{
	disconnect();
	if (!lost)
		warning("%s; trying again", err->text);
	lost = true;
}

static void take_reading(struct reading *reading)
{
	const struct config *state = reading->states;
	size_t backends;

	if (reading->ret) {
		give_up(&reading->err);
		return;
	}
	remove_pools(reading);
	update_pools(reading);
	list_listeners();
	if (reading->wish.all) {
		zone_min = state->zone_min;
		zone_max = state->zone_max;
	}
	/*
	 * Probes are marked with their backends' zones, and no event tells that those have moved.
	 */
	changed.all |= state->zone_min != zone_min || state->zone_max != zone_max;

	backends = backend_count();
	warnx("following generation %u: %zu service%s, %zu backend%s", state->generation, n_pools,
	      n_pools == 1 ? "" : "s", backends, backends == 1 ? "" : "s");
	if (!complete)
		warn_of_unused_settings();
	complete = true;
	lost = false;
	read_what_changed();
}

/* Discovery keeps, ranks and removes some backends by their health. */
static void pass_on_verdicts(const struct nlmsghdr *msg)
{
	const struct nlattr *attr;
	struct pool **last = NULL;

	attr_for_each(attr, msg) {
		struct pool **pool;

		if (mnl_attr_get_type(attr) != QLB_A_EVENT_CHANGE)
			continue;
		pool = find_pool(attr_str(attr_find(attr, QLB_A_CHANGE_SERVICE)), n_pools);
		if (pool && pool != last)
			discovery_note_health((*pool)->discovery);
		last = pool;
	}
}

/* Our own reports come back as events too, but only a commit brings a new generation. */
static void note_event(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *attrs[QLB_A_EVENT_MAX + 1] = {}, *attr;

	attr_index(msg, attrs, ARRAY_SIZE(attrs));
	if (attr_uint(attrs[QLB_A_EVENT_GENERATION]) == announced) {
		pass_on_verdicts(msg);
		return;
	}

	announced = attr_uint(attrs[QLB_A_EVENT_GENERATION]);
	changed.all |= attrs[QLB_A_EVENT_OMITTED] || !attrs[QLB_A_EVENT_CHANGE];
	attr_for_each(attr, msg)
		if (mnl_attr_get_type(attr) == QLB_A_EVENT_CHANGE)
			wish_add(&changed, attr_str(attr_find(attr, QLB_A_CHANGE_SERVICE)));
}

static void read_events(int fd, short what, void *arg)
{
	struct error err;

	if (nl_read_events(events, note_event, NULL, &err))
		changed.all = true;
	read_what_changed();
}

static int ask_generation(uint32_t *generation, struct error *err)
{
	struct config config = {};
	int ret = state_read_settings(requests, &config, err);

	*generation = config.generation;
	config_free(&config);
	return ret;
}

/* @requests is open. Subscribing comes before reading, so that no commit falls between them. */
static int connect_to_module(struct error *err)
{
	int ret = module_open(&dumps, err) ?: module_open(&events, err) ?:
		  nl_subscribe(events, err) ?: ask_generation(&announced, err);

	if (ret)
		return ret;
	listener = loop_watch(nl_fd(events), EV_READ, read_events, NULL);
	changed = (struct wish){ .all = true };
	read_what_changed();
	return 0;
}

static void beat(int fd, short what, void *arg)
{
	uint32_t generation;
	struct error err;

	if (requests && ask_generation(&generation, &err))
		disconnect();
	if (!requests && (module_open(&requests, &err) || connect_to_module(&err)))
		give_up(&err);
	loop_arm(heartbeat, HEARTBEAT_MS);
}

int follow_start(const struct settings *chosen, struct error *err)
{
	int ret = reader_init(take_reading);

	if (ret)
		return error_set(err, ret, "cannot start: %s", strerror(-ret));
	settings = chosen;
	heartbeat = loop_timer(LOOP_DEADLINE, beat, NULL);
	loop_arm(heartbeat, HEARTBEAT_MS);

	/* Only this first attempt may load the module. */
	ret = nl_open(&requests, err) ?: connect_to_module(err);
	if (ret == -EPERM)
		return ret;
	if (ret)
		give_up(err);
	return 0;
}

void follow_new_settings(void)
{
	struct stagger stagger = { .count = backend_count() };

	for_each(pool, pools, n_pools)
		pool_configure(*pool, settings_for(settings, (*pool)->group.service->name),
			       &stagger);
	if (complete)
		warn_of_unused_settings();
}

void follow_stop(void)
{
	disconnect();
	discoveries_wait();
	free(pools);
	loop_forget(heartbeat);
}
