// SPDX-License-Identifier: GPL-2.0-only
/* Keeps a pool for each of the kernel's services. */
#include <err.h>
#include <errno.h>
#include <stdlib.h>

#include "common/model/state.h"
#include "common/netlink/attr.h"
#include "follow.h"
#include "pool.h"

/* Unloading the module sends no event, so it is asked now and then. */
#define HEARTBEAT_MS 3000

static const struct settings *settings;
static struct nl *requests, *events;
static struct event *listener, *refresher;
static struct config state;
static struct pool **pools;		/* in the order of the state's services */
static bool lost;

static void replace_state(struct config *next)
{
	struct pool **next_pools = xcalloc(next->n_services, sizeof(*next_pools));
	struct stagger stagger = {};

	for_each(service, next->services, next->n_services)
		stagger.count += service->n_backends;
	for (size_t i = 0; i < next->n_services; i++) {
		const struct service *service = &next->services[i];
		const struct service *old = config_service(&state, service->name);

		if (old) {
			next_pools[i] = pools[old - state.services];
			pools[old - state.services] = NULL;
		} else {
			next_pools[i] = pool_new(settings_for(settings, service->name), requests);
		}
		pool_follow(next_pools[i], service, &stagger);
	}
	for_each(pool, pools, state.n_services)
		pool_free(*pool);
	free(pools);
	config_free(&state);
	pools = next_pools;
	state = *next;
}

static int read_state(struct error *err)
{
	size_t backends = 0;
	struct config next;
	int ret = state_read(requests, NULL, NULL, &next, err);

	if (ret)
		return ret;
	replace_state(&next);
	for_each(service, state.services, state.n_services)
		backends += service->n_backends;
	warnx("following generation %u: %zu service%s, %zu backend%s", state.generation,
	      state.n_services, state.n_services == 1 ? "" : "s", backends,
	      backends == 1 ? "" : "s");
	return 0;
}

static void disconnect(void)
{
	replace_state(&(struct config){});
	loop_forget(listener);
	nl_close(events);
	nl_close(requests);
	listener = NULL;
	events = NULL;
	requests = NULL;
}

/* Our own reports come back as events too, but only a commit brings a new generation. */
static void note_event(const struct nlmsghdr *msg, void *changed)
{
	const struct nlattr *attrs[QLB_A_EVENT_MAX + 1] = {};

	attr_index(msg, attrs, ARRAY_SIZE(attrs));
	if (attr_uint(attrs[QLB_A_EVENT_GENERATION]) != state.generation)
		*(bool *)changed = true;
}

static void read_events(int fd, short what, void *arg)
{
	bool changed = false;
	struct error err;

	if (nl_read_events(events, note_event, &changed, &err) || changed)
		event_active(refresher, EV_TIMEOUT, 0);
}

static int connect_to_module(struct error *err)
{
	int ret = nl_open(&requests, err) ?: nl_open(&events, err) ?: nl_subscribe(events, err) ?:
		  read_state(err);

	if (ret)
		return ret;
	listener = loop_watch(nl_fd(events), EV_READ, read_events, NULL);
	for_each(check, settings->services, settings->n_services)
		if (!config_service(&state, check->service))
			warning("there are settings for \"%s\", but no such service yet",
				check->service);
	return 0;
}

static void note_generation(const struct nlmsghdr *msg, void *generation)
{
	const struct nlattr *attrs[QLB_A_CONFIG_MAX + 1] = {};

	attr_index(msg, attrs, ARRAY_SIZE(attrs));
	*(uint32_t *)generation = attr_uint(attrs[QLB_A_CONFIG_GENERATION]);
}

static int catch_up(struct error *err)
{
	uint32_t generation = 0;
	int ret;

	nl_start(requests, QLB_CMD_CONFIG_GET);
	ret = nl_call(requests, note_generation, &generation, err);
	return ret || generation == state.generation ? ret : read_state(err);
}

static int synchronise(struct error *err)
{
	int ret = requests ? catch_up(err) : -ENOTCONN;

	if (ret) {
		disconnect();
		ret = connect_to_module(err);
	}
	if (ret) {
		disconnect();
		if (!lost && ret != -EPERM)
			warning("%s; trying again", err->text);
	}
	lost = ret;
	loop_arm(refresher, HEARTBEAT_MS);
	return ret;
}

static void refresh(int fd, short what, void *arg)
{
	struct error err;

	synchronise(&err);
}

int follow_start(const struct settings *chosen, struct error *err)
{
	settings = chosen;
	refresher = loop_timer(LOOP_DEADLINE, refresh, NULL);
	return synchronise(err) == -EPERM ? -EPERM : 0;
}

void follow_stop(void)
{
	disconnect();
	loop_forget(refresher);
}
