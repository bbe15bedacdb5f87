// SPDX-License-Identifier: GPL-2.0-only
/*
 * A stop silences the services, saves their flows and then removes them. A start silences them
 * again, applies its file, puts the flows back and lifts the silence. So no packet is balanced
 * between the saving and the putting back, unless IPVS serves its listener too.
 *
 * qlbadm may be killed at any point, and the file's name tells the next one where that was:
 *
 *   name        services      meaning
 *   .flows      running       a stop did not get to remove them, so the kernel knows better
 *   .flows      not running   the flows are waiting
 *   .restoring  either        a start has begun, and the kernel may lack some of the flows
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/model/state.h"
#include "common/netlink/attr.h"
#include "handover.h"
#include "older-module.h"
#include "qlbadm/file/rules.h"
#include "qlbadm/output/json.h"
#include "silence.h"

#define SAVED		".flows"
#define RESTORING	".restoring"

static struct long_text path_of(const struct handover *handover, const char *suffix)
{
	return state_file_runtime_path(handover->state_file, suffix);
}

static struct store_origin origin_of(const struct handover *handover)
{
	return (struct store_origin){ handover->state_file->boot, handover->state_file->namespace };
}

static void silence(const struct config *config)
{
	struct error err;

	if (silence_begin(config, &err))
		warning("this host may answer clients while qlb is stopped: %s", err.text);
}

static void lift_silence(bool expected)
{
	struct error err;

	if (silence_end(&err) && expected)
		warning("the services may stay silent for 30 seconds: %s", err.text);
}

static void save_flow(const struct nlmsghdr *msg, void *store)
{
	const struct nlattr *attr;

	attr_for_each(attr, msg)
		if (mnl_attr_get_type(attr) == QLB_A_FLOWS_FLOW)
			mnl_attr_put_check(store_add(store), STORE_BLOCK_MAX, attr->nla_type,
					   mnl_attr_get_payload_len(attr),
					   mnl_attr_get_payload(attr));
}

static int save_service(struct store *store, struct nl *nl, const char *name, struct error *err)
{
	int ret;

	store_set_service(store, name);
	nl_start(nl, QLB_CMD_FLOW_GET);
	if (name)
		nl_put_str(nl, QLB_A_FLOWS_SERVICE, name);
	ret = nl_dump(nl, save_flow, store, err);
	/* Another program may have just removed the service. */
	return ret == -ENOENT ? 0 : ret;
}

static int save(struct handover *handover, FILE *file, const struct config *running,
		struct error *err)
{
	struct store_origin origin = origin_of(handover);
	struct store store;
	int ret = 0;

	store_begin(&store, file, &origin, running);
	for_each(service, running->services, ret ? 0 : running->n_services)
		ret = save_service(&store, handover->nl, service->name, err);
	if (ret == -EOPNOTSUPP)
		ret = older_module_save(&store, handover->nl, running, err);
	else if (!ret)
		ret = save_service(&store, handover->nl, NULL, err);
	if (!ret) {
		ret = store_end(&store);
		if (ret)
			error_set(err, ret, "%s", strerror(-ret));
	}
	store_close(&store);
	return ret;
}

struct restoration {
	struct nl *nl;
	struct config running;
	size_t no_room;

	/* The service whose flows are being sent, as it was and as it is; either may be NULL. */
	const struct service *old, *new;
	const struct backend **successors;	/* of the old one's backends */
};

/* As in a reload, a backend is known by its address before its name. */
static void turn_to(struct restoration *r, const struct service *old)
{
	struct backend **predecessors;

	r->old = old;
	r->new = old ? config_service(&r->running, old->name) : NULL;
	if (!r->new)
		return;

	free(r->successors);
	r->successors = xcalloc(old->n_backends, sizeof(*r->successors));
	predecessors = backend_predecessors(old, r->new);
	for (size_t i = 0; i < r->new->n_backends; i++)
		if (predecessors[i])
			r->successors[predecessors[i] - old->backends] = &r->new->backends[i];
	free(predecessors);
}

/* The kernel leaves out a pin that names no backend. */
static void put_flow(struct restoration *r, const struct nlattr *flow)
{
	struct nlattr *nest = nl_nest(r->nl, QLB_A_FLOWS_FLOW);
	const struct backend *backend;
	const struct nlattr *attr;

	mnl_attr_for_each_nested(attr, flow) {
		if (mnl_attr_get_type(attr) != QLB_A_FLOW_BACKEND) {
			nl_put_named(r->nl, attr->nla_type, "QLB_A_FLOWS_FLOW",
				     mnl_attr_get_payload(attr), mnl_attr_get_payload_len(attr));
			continue;
		}
		backend = r->new ? service_backend(r->old, attr_str(attr)) : NULL;
		backend = backend ? r->successors[backend - r->old->backends] : NULL;
		if (backend)
			nl_put_str(r->nl, QLB_A_FLOW_BACKEND, backend->name);
	}
	nl_nest_end(r->nl, nest);
}

static void count_no_room(const struct nlmsghdr *msg, void *no_room)
{
	const struct nlattr *attr;

	attr_for_each(attr, msg)
		if (mnl_attr_get_type(attr) == QLB_A_FLOWS_NO_ROOM)
			*(size_t *)no_room += attr_uint(attr);
}

static int send_batch(struct restoration *r, const struct store_batch *batch, struct error *err)
{
	const struct nlattr *attr;

	if (batch->service != r->old)
		turn_to(r, batch->service);
	nl_start(r->nl, QLB_CMD_FLOW_ADD);
	if (r->new)
		nl_put_str(r->nl, QLB_A_FLOWS_SERVICE, r->new->name);
	nl_put_u32(r->nl, QLB_A_FLOWS_AGE_MS, batch->age_ms);
	mnl_attr_for_each(attr, batch->flows, 0)
		if (mnl_attr_get_type(attr) == QLB_A_FLOWS_FLOW)
			put_flow(r, attr);
	return nl_call(r->nl, count_no_room, &r->no_room, err);
}

/* Puts back what is waiting, if anything is. Tells whether any service runs. */
static bool restore(struct handover *handover)
{
	struct restoration r = { .nl = handover->nl };
	struct store_batch batch;
	struct error err;
	int ret = state_read(r.nl, NULL, NULL, &r.running, &err);
	bool runs = r.running.n_services;

	while (!ret && runs && handover->store.file &&
	       (ret = store_next(&handover->store, &batch, &err)) > 0)
		ret = send_batch(&r, &batch, &err);
	if (ret && handover->store.file)
		warning("not all flows are put back from %s: %s",
			path_of(handover, SAVED).s, err.text);
	if (r.no_room)
		warning("%s found no room: pin-limit, the cid-table's size or nf_conntrack_max is too low",
			count_text(r.no_room, "saved flow").s);

	store_close(&handover->store);
	config_free(&r.running);
	free(r.successors);
	return runs;
}

/* Leaves the store closed unless it is of use. */
static void open_store(struct handover *handover)
{
	int fd = open(path_of(handover, RESTORING).s,
		      O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC),
	    ret;
	struct store_origin origin = origin_of(handover);
	struct error err;

	if (fd < 0 && (errno == ENOENT || errno == ENOTDIR))
		return;

	handover->found = true;
	ret = fd < 0 ? error_set(&err, -errno, "%s", strerror(errno)) :
		       store_open(&handover->store, checked(fdopen(fd, "r")), &origin, &err);
	if (ret && ret != -ESTALE)
		warning("no flows are put back from %s: %s", path_of(handover, SAVED).s, err.text);
	if (ret)
		store_close(&handover->store);
}

void handover_before_stop(struct handover *handover, const struct config *running)
{
	struct long_text path = path_of(handover, SAVED);
	struct error err;
	int fd, ret;

	open_store(handover);
	if (handover->store.file)
		restore(handover);
	remove(path_of(handover, RESTORING).s);

	/* The file comes before the silence, so that whoever finds it knows to lift that. */
	remove(path.s);
	fd = open(path.s, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	ret = fd < 0 ? error_set(&err, -errno, "%s", strerror(errno)) : 0;
	silence(running);
	if (running->n_services && silence_is_ruled_out())
		warning("this host may answer clients while qlb is stopped: IPVS has a service for a firewall mark, which may be for any listener");
	ret = ret ?: save(handover, checked(fdopen(fd, "w")), running, &err);
	if (!ret)
		return;

	warning("the flows are not saved in %s: %s", path.s, err.text);
	/* Others need the room in /run more. */
	if (fd >= 0 && truncate(path.s, 0))
		remove(path.s);
}

void handover_after_stop(struct handover *handover, const struct config *running, bool removed)
{
	struct error ignored;

	/*
	 * This starts the 30 seconds anew, and forgets as askers the clients that qlb last let
	 * through.
	 */
	if (removed) {
		silence_begin(running, &ignored);
		return;
	}
	lift_silence(true);
	remove(path_of(handover, SAVED).s);
}

void handover_before_start(struct handover *handover, const struct config *running)
{
	struct long_text saved = path_of(handover, SAVED);

	if (running->n_services)
		handover->found = !access(saved.s, F_OK);
	else
		rename(saved.s, path_of(handover, RESTORING).s);
	open_store(handover);
	/* Services that run have been answering since the silence lapsed, if it has. */
	if (handover->store.file && !running->n_services)
		silence(&handover->store.config);
}

/* Whether the stop's own silence would have ended by now. */
static bool stopped_long_ago(const struct handover *handover)
{
	struct stat file;

	return !stat(path_of(handover, RESTORING).s, &file) &&
	       time(NULL) - file.st_mtime > SILENCE_SECONDS;
}

void handover_after_start(struct handover *handover, bool starting, bool failed)
{
	bool expected = handover->found || handover->stopped;
	bool runs = (handover->store.file || (expected && failed)) && restore(handover);

	if (failed && expected && !runs) {
		/* Another program may have been given a listener since. */
		if (stopped_long_ago(handover))
			lift_silence(true);
		return;
	}
	if (handover->stopped && !handover->found)
		warning("no flows are put back: %s is missing", path_of(handover, SAVED).s);
	if (expected || starting)
		lift_silence(expected);
	if (!handover->found)
		return;

	remove(path_of(handover, RESTORING).s);
	remove(path_of(handover, SAVED).s);
}
