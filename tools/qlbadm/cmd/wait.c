// SPDX-License-Identifier: GPL-2.0-only
/* Watches a backend until it has drained or passed a check, through restarts too. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/model/flows.h"
#include "common/model/names.h"
#include "common/util/duration.h"
#include "qlbadm/output/changes.h"
#include "qlbadm/state-file/snapshot.h"
#include "wait.h"

#define POLL_MS			200
/* A round may list a million flows, so it takes at most this part of the time. */
#define DUTY_CYCLE		5
#define LOG_PERIOD_MS		5000
#define TERMINAL_PERIOD_MS	1000
#define CHECK_TIMEOUT_MS	60000

/* A client's tuple may have both a pin and a conntrack entry, and counts once. */
struct tuple {
	struct address client, listener;
};

struct tally {
	struct tuple *quic;
	size_t n_quic, n_tcp;
};

static void tally_flow(const struct flow *flow, void *arg)
{
	struct tally *tally = arg;

	if (flow_is_tcp(flow))
		tally->n_tcp += flow_is_open_tcp(flow);
	else if (flow->protocol ? flow->answered : !strcmp(flow->table, "held-pins"))
		*append(tally->quic, tally->n_quic) =
			(struct tuple){ flow->client, flow->listener };
}

static int compare_tuples(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct tuple));
}

static int count_open(struct call *call, struct leftovers *open, struct error *err)
{
	struct tally tally = {};
	int ret = flows_walk_pins(call->nl, &call->state, tally_flow, &tally, err) ?:
		  flows_walk_conntrack(&call->state, tally_flow, &tally, err);

	sort(tally.quic, tally.n_quic, sizeof(struct tuple), compare_tuples);
	*open = (struct leftovers){ .tcp = tally.n_tcp };
	for_each(tuple, tally.quic, tally.n_quic)
		open->quic += tuple == tally.quic || compare_tuples(tuple, tuple - 1);
	free(tally.quic);
	return ret;
}

/* Whether a QUIC connection may be open of which the kernel has no flow or pin. */
static bool hides_connections(const struct service *s, const struct backend *b, uint64_t timeout_ms)
{
	bool outlives_its_flow = timeout_ms > s->flow_timeout_ms;
	bool is_stateless = s->mode != QLB_MODE_NAT && (b->n_server_ids || s->cid_table.length);
	bool was_restarted = !traffic_total(&b->traffic).in_packets;

	return s->n_listen && b->used && b->idle_ms < timeout_ms &&
	       (outlives_its_flow || is_stateless || was_restarted);
}

static struct long_text leftovers_text(const struct leftovers *open)
{
	uint64_t count = open->quic + open->tcp;
	struct long_text text = {};

	if (!count && open->uncounted)
		text_add(&text, "", "idle connections cannot be counted, and may still be open");
	else if (count)
		text_add(&text, "", "%s%s may still be open", open->uncounted ? "at least " : "",
			 count_text(count, "connection").s);
	if (open->tcp)
		text_add(&text, " ", "(%" PRIu64 " TCP)", open->tcp);
	return text;
}

/* Of a backend in all its services. */
struct silence {
	uint64_t idle_ms, wanted_ms;	/* in the service that has longest to go */
	uint64_t packets;
	bool outlasted;			/* every QUIC connection has timed out */
	bool hides, has_tcp, is_enabled;
};

static struct silence measure_silence(const struct config *state, struct wait *wait)
{
	struct silence all = { .outlasted = true };
	int64_t most_left = INT64_MIN;

	for_each(s, state->services, state->n_services) {
		const struct backend *b = s->backends;
		uint64_t timeout_ms, wanted_ms;

		wait->is_discovered = backend_is_discovered(b);
		wait->idle_timeout_ms = MAX(wait->idle_timeout_ms, b->idle_timeout_ms);
		timeout_ms = MAX(s->flow_timeout_ms, wait->idle_timeout_ms);
		wanted_ms = wait->quiet_ms == NEVER ? timeout_ms : wait->quiet_ms;
		if ((int64_t)(wanted_ms - b->idle_ms) > most_left) {
			most_left = wanted_ms - b->idle_ms;
			all.idle_ms = b->idle_ms;
			all.wanted_ms = wanted_ms;
		}
		all.packets += traffic_total(&b->traffic).in_packets;
		all.outlasted &= b->idle_ms >= timeout_ms;
		all.hides |= hides_connections(s, b, timeout_ms);
		all.has_tcp |= s->n_listen_tcp > 0;
		all.is_enabled |= b->state == QLB_STATE_ACTIVE;
	}
	return all;
}

static int judge_drain(struct call *call, struct wait *wait)
{
	struct silence silence = measure_silence(&call->state, wait);
	bool waits_for_tcp = wait->quiet_ms == NEVER && silence.has_tcp;
	bool is_quiet = silence.idle_ms >= silence.wanted_ms;
	struct leftovers *open = &wait->open;
	struct long_text left;
	int ret;

	if (silence.is_enabled)
		return error_set(&wait->progress, -ECANCELED, "it was enabled again");
	if (!is_quiet && !wait->reports)
		return -EINPROGRESS;
	ret = count_open(call, open, &wait->progress);
	if (ret && is_quiet && waits_for_tcp)
		return ret;
	/* A flow that the backend has kept alive by itself is no sign of a client. */
	open->quic = silence.outlasted ? 0 : open->quic;
	open->uncounted = silence.hides || (ret && !silence.outlasted);
	left = leftovers_text(open);

	if (is_quiet && !(waits_for_tcp && open->tcp))
		return error_set(&wait->progress, 0, "drained: no packet for %s%s%s",
				 duration_text(silence.wanted_ms).s, *left.s ? ", but " : "",
				 left.s);
	return error_set(&wait->progress, -EINPROGRESS, "quiet for %s of %s, after %s%s%s",
			 duration_rough(silence.idle_ms).s, duration_text(silence.wanted_ms).s,
			 count_text(silence.packets, "packet").s, *left.s ? "; " : "", left.s);
}

static int judge_one_check(struct wait *wait, const struct backend *b)
{
	if (b->state != wait->state)
		return error_set(&wait->progress, -ECANCELED, "it was set to %s again",
				 words_at(state_names, b->state));
	if (b->health_age_ms > monotonic_ms() - wait->started)
		return error_set(&wait->progress, -EINPROGRESS, "no check yet%s",
				 b->health_age_ms == NEVER || b->health_stale ?
				 "; is qlbd running?" : "");
	if (b->health == QLB_HEALTH_HEALTHY)
		return error_set(&wait->progress, 0, "passed its check");
	return error_set(&wait->progress, -EINPROGRESS, "%s%s%s", words_at(health_names, b->health),
			 b->health_detail ? ": " : "", b->health_detail ?: "");
}

static int judge_check(struct call *call, struct wait *wait)
{
	for_each(service, call->state.services, call->state.n_services) {
		int ret = judge_one_check(wait, service->backends);

		if (ret)
			return wait->service ? ret :
			       error_prefix(&wait->progress, ret, "in service %s", service->name);
	}
	return 0;
}

static uint64_t read_duration(const struct call *call, const char *name, uint64_t fallback)
{
	const struct node *flag = call_flag(call, name);

	return flag ? node_duration(flag, 0, 30U * QLB_TIMEOUT_MAX, 0) : fallback;
}

bool wait_for_drain(const struct call *call, struct wait *wait)
{
	wait->judge = judge_drain;
	wait->timeout_ms = read_duration(call, "timeout", NEVER);
	wait->quiet_ms = read_duration(call, "quiet-for", NEVER);
	return call_switch(call, "wait") || call_flag(call, "timeout") ||
	       call_flag(call, "quiet-for");
}

bool wait_for_check(const struct call *call, struct wait *wait)
{
	wait->judge = judge_check;
	wait->timeout_ms = read_duration(call, "timeout", CHECK_TIMEOUT_MS);
	return call_switch(call, "wait") || call_flag(call, "timeout");
}

int read_backend_state(struct call *call, const char *service, const char *backend)
{
	int ret = call_read_state(call, service, service ? backend : NULL);

	if (ret || service)
		return ret;
	config_keep_backend(&call->state, backend);
	return call->state.n_services ? 0 :
	       error_set(&call->err, -ENOENT, "no service has a backend \"%s\"", backend);
}

/*
 * Reads the backend afresh after a failure, which may mean a restart or a new module.
 * While the service is stopped the kernel is left alone, since to ask would load the module.
 */
static int look_again(struct call *call, struct wait *wait)
{
	struct snapshot memory;
	struct state_file file;
	int ret = 0;

	nl_close(call->nl);
	call->nl = NULL;
	state_file_open(&file);
	snapshot_read(&file, &memory);
	wait->stopped = memory.stopped &&
			(!wait->service || config_service(&memory.config, wait->service));
	if (!wait->stopped)
		ret = read_backend_state(call, wait->service, wait->backend);
	state_file_close(&file);
	config_free(&memory.config);
	return ret;
}

static struct long_text subject(const struct wait *wait)
{
	struct long_text text = {};

	text_add(&text, "", "backend %s%s%s", wait->service ?: "", wait->service ? "/" : "",
		 wait->backend);
	return text;
}

static int look_once(struct call *call, struct wait *wait, uint64_t next_report)
{
	bool was_stopped = wait->stopped, is_late;
	int ret = 0;

	if (wait->stopped || read_backend_state(call, wait->service, wait->backend))
		ret = look_again(call, wait);
	if (ret == -ENOENT && call->nl && wait->is_discovered) {
		wait->open = (struct leftovers){};
		return error_set(&wait->progress, 0,
				 "is no longer discovered, and has been removed");
	}
	if (ret)
		return ret;

	is_late = monotonic_ms() - wait->started >= wait->timeout_ms;
	wait->reports = is_late || wait->stopped != was_stopped || monotonic_ms() >= next_report;
	ret = wait->stopped ? error_set(&wait->progress, -EINPROGRESS, "the service is stopped") :
			      wait->judge(call, wait);
	if (ret == -EINPROGRESS && is_late)
		ret = error_prefix(&wait->progress, -ETIMEDOUT, "timed out after %s",
				   duration_text(wait->timeout_ms).s);
	return error_set(&call->err, ret, "%s: %s", subject(wait).s, wait->progress.text);
}

/* A terminal gets one line that changes, and a log a line now and then. */
static int watch(struct call *call, struct wait *wait)
{
	bool terminal = isatty(STDERR_FILENO);
	uint64_t next_report = 0;
	int ret;

	for (;;) {
		uint64_t began = monotonic_ms(), now, pause_ms;

		ret = look_once(call, wait, next_report);
		if (ret != -EINPROGRESS)
			break;
		now = monotonic_ms();
		if (wait->reports) {
			fprintf(stderr, "%s%s", text_escape(call->err.text).s,
				terminal ? "\033[K\r" : "\n");
			next_report = now + (terminal ? TERMINAL_PERIOD_MS : LOG_PERIOD_MS);
		}
		pause_ms = MAX(POLL_MS, MIN((DUTY_CYCLE - 1) * (now - began), LOG_PERIOD_MS));
		usleep(1000 * MIN(pause_ms,
				  wait->timeout_ms - MIN(wait->timeout_ms, now - wait->started)));
	}
	if (terminal)
		fputs("\033[K", stderr);
	return ret;
}

static void print_json(const struct wait *wait, struct json_object *changes)
{
	struct json_object *report = json_object_new_object(), *open;

	json_object_object_add(report, "changes", json_object_get(changes));
	if (wait->judge == judge_drain) {
		open = json_put_object(report, "may-be-open");
		json_put_uint(open, "quic", wait->open.quic);
		json_put_uint(open, "tcp", wait->open.tcp);
		json_put_bool(open, "uncounted", wait->open.uncounted);
	}
	json_print(report);
}

int wait_after(struct call *call, struct wait *wait, struct json_object *changes)
{
	int ret;

	/* JSON is one document, so it comes when the outcome is known. */
	if (!call->json)
		changes_print(json_object_get(changes), false);
	fflush(stdout);
	ret = watch(call, wait);
	if (!ret && call->json)
		print_json(wait, changes);
	else if (!ret)
		printf("%s %s\n", subject(wait).s, wait->progress.text);
	json_object_put(changes);
	return ret;
}
