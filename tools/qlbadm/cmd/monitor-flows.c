// SPDX-License-Identifier: GPL-2.0-only
/* monitor --flows: prints a line when a flow begins, moves or ends. */
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <time.h>

#include "common/model/names.h"
#include "common/netlink/attr.h"
#include "common/util/duration.h"
#include "monitor-flows.h"
#include "qlbadm/output/json.h"

#define NS_PER_SECOND 1000000000
#define NS_PER_MS 1000000
/* The module sends something every second. Unloading it ends that, and sends no word of it. */
#define SILENCE_MAX_MS 15000

struct watch {
	const char *service;
	bool json;
	uint64_t sequence;	/* of the next event, unless some are lost */
};

struct flow_event {
	struct text time;
	const char *action, *reason, *service, *backend;
	struct address client, listener, source, former_client;
	bool tcp, ends;
	uint64_t idle_ms;
};

static struct text time_text(uint64_t ns)
{
	time_t seconds = ns / NS_PER_SECOND;
	struct text text;

	strftime(text.s, sizeof(text.s), "%FT%T", gmtime(&seconds));
	return text_format("%.40s.%03uZ", text.s, (unsigned int)(ns % NS_PER_SECOND / NS_PER_MS));
}

static struct flow_event read_event(const struct nlattr *nest)
{
	const struct nlattr *backend = attr_find(nest, QLB_A_FLOW_EVENT_BACKEND);
	unsigned int action = attr_uint(attr_find(nest, QLB_A_FLOW_EVENT_ACTION));
	unsigned int reason = attr_uint(attr_find(nest, QLB_A_FLOW_EVENT_REASON));

	return (struct flow_event){
		.time = time_text(attr_uint(attr_find(nest, QLB_A_FLOW_EVENT_TIME_NS))),
		.action = words_at(flow_action_names, action),
		.reason = words_at(flow_reason_names, reason),
		.service = attr_str(attr_find(nest, QLB_A_FLOW_EVENT_SERVICE)),
		.backend = backend ? attr_str(backend) : NULL,
		.client = attr_address(attr_find(nest, QLB_A_FLOW_EVENT_CLIENT)),
		.listener = attr_address(attr_find(nest, QLB_A_FLOW_EVENT_LISTENER)),
		.source = attr_address(attr_find(nest, QLB_A_FLOW_EVENT_SOURCE)),
		.former_client = attr_address(attr_find(nest, QLB_A_FLOW_EVENT_FORMER_CLIENT)),
		.tcp = attr_uint(attr_find(nest, QLB_A_FLOW_EVENT_PROTOCOL)) == IPPROTO_TCP,
		.ends = action == QLB_FLOW_ACTION_END,
		.idle_ms = attr_uint(attr_find(nest, QLB_A_FLOW_EVENT_IDLE_MS)),
	};
}

static void print_json_line(struct json_object *object)
{
	json_print_compact(object);
	putchar('\n');
}

static void print_json(const struct flow_event *event)
{
	struct json_object *o = json_object_new_object();

	json_put_text(o, "time", event->time.s);
	json_put_text(o, "event", event->action);
	json_put_text(o, "reason", event->reason);
	json_put_text(o, "service", event->service);
	json_put_text(o, "backend", event->backend);
	json_put_text(o, "protocol", event->tcp ? "tcp" : "udp");
	json_put_text(o, "client", address_text(&event->client).s);
	json_put_text(o, "listener", address_text(&event->listener).s);
	if (event->source.family)
		json_put_text(o, "source", address_text(&event->source).s);
	if (event->former_client.family)
		json_put_text(o, "former-client", address_text(&event->former_client).s);
	if (event->ends)
		json_put_uint(o, "idle-ms", event->idle_ms);
	print_json_line(o);
}

/* A space follows each address, so that "grep -w" or a trailing space matches a whole port. */
static void print_text(const struct flow_event *event)
{
	printf("%s %s %s %s client %s listener %s backend %s", event->time.s, event->action,
	       event->service, event->tcp ? "tcp" : "udp", address_text(&event->client).s,
	       address_text(&event->listener).s, event->backend ?: "-");
	if (event->source.family)
		printf(" source %s", address_text(&event->source).s);
	if (event->former_client.family)
		printf(" former-client %s", address_text(&event->former_client).s);
	printf(" reason %s", event->reason);
	if (event->ends)
		printf(" idle %.1fs", event->idle_ms / 1000.0);
	putchar('\n');
}

/* This goes with the events, so that a log of them shows where it has a hole. */
static void print_missed(const struct watch *watch, uint64_t count)
{
	struct json_object *o;
	struct timespec now;
	struct text time;

	clock_gettime(CLOCK_REALTIME, &now);
	time = time_text((uint64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec);
	if (!watch->json) {
		printf("%s missed %s\n", time.s, count_text(count, "event").s);
		return;
	}
	o = json_object_new_object();
	json_put_text(o, "time", time.s);
	json_put_text(o, "event", "missed");
	json_put_uint(o, "missed", count);
	print_json_line(o);
}

static uint64_t sequence_of(const struct nlmsghdr *msg)
{
	const struct nlattr *a[__QLB_A_JOURNAL_MAX] = {};

	attr_index(msg, a, ARRAY_SIZE(a));
	return attr_uint(a[QLB_A_JOURNAL_SEQUENCE]);
}

static void print_events(const struct nlmsghdr *msg, void *arg)
{
	uint64_t sequence = sequence_of(msg);
	struct watch *watch = arg;
	const struct nlattr *attr;
	struct flow_event event;

	if (sequence > watch->sequence)
		print_missed(watch, sequence - watch->sequence);
	watch->sequence = sequence;
	attr_for_each(attr, msg) {
		if (mnl_attr_get_type(attr) != QLB_A_JOURNAL_EVENT)
			continue;
		watch->sequence++;
		event = read_event(attr);
		if (watch->service && strcmp(watch->service, event.service))
			continue;
		if (watch->json)
			print_json(&event);
		else
			print_text(&event);
	}
}

static void note_start(const struct nlmsghdr *msg, void *watch)
{
	((struct watch *)watch)->sequence = sequence_of(msg);
}

/* The module turns its reports off when nobody has joined the group, so joining comes first. */
static int start_watching(struct call *call, struct nl **events, struct watch *watch)
{
	int ret = nl_open(events, &call->err) ?: nl_subscribe_flows(*events, &call->err);

	if (ret)
		return ret;
	nl_start(call->nl, QLB_CMD_FLOW_WATCH);
	return nl_call(call->nl, note_start, watch, &call->err);
}

static int print_next(struct call *call, struct nl *events, struct watch *watch)
{
	struct pollfd waiting = { .fd = nl_fd(events), .events = POLLIN };
	int ret;

	if (!poll(&waiting, 1, SILENCE_MAX_MS))
		return error_set(&call->err, -ETIMEDOUT,
				 "the module has stopped reporting; was it unloaded?");
	ret = nl_read_events(events, print_events, watch, &call->err);
	/* The next message that fits tells how many events were lost. */
	return ret && ret != -ENOBUFS ? ret : output_flush(&call->err);
}

int monitor_flows(struct call *call, const char *service)
{
	struct watch watch = { .service = service, .json = call->json };
	struct nl *events = NULL;
	int ret = service ? call_read_service(call, service) : call_connect(call);

	ret = ret ?: start_watching(call, &events, &watch);
	if (!ret)
		warnx("watching flows");
	while (!ret)
		ret = print_next(call, events, &watch);
	nl_close(events);
	return ret;
}
