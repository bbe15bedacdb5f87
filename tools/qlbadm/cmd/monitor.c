// SPDX-License-Identifier: GPL-2.0-only
/* monitor: prints the kernel's events as they come. */
#include <err.h>
#include <stdio.h>
#include <time.h>

#include "command.h"
#include "common/model/names.h"
#include "common/netlink/attr.h"
#include "monitor-flows.h"
#include "qlbadm/output/changes.h"

/* An enum's word or, without @words, a string. */
static void put_text(struct json_object *change, const char *key, const char *const *words,
		     const struct nlattr *attr)
{
	if (attr)
		json_put_text(change, key,
			      words ? words_at(words, attr_uint(attr)) : attr_str(attr));
}

static void read_change(struct json_object *change, const struct nlattr *nest)
{
	const struct nlattr *config_id = attr_find(nest, QLB_A_CHANGE_CONFIG_ID);

	put_text(change, "action", action_names, attr_find(nest, QLB_A_CHANGE_ACTION));
	put_text(change, "service", NULL, attr_find(nest, QLB_A_CHANGE_SERVICE));
	put_text(change, "backend", NULL, attr_find(nest, QLB_A_CHANGE_BACKEND));
	if (config_id)
		json_put_uint(change, "config-id", attr_uint(config_id));
	put_text(change, "state", state_names, attr_find(nest, QLB_A_CHANGE_STATE));
	put_text(change, "health", health_names, attr_find(nest, QLB_A_CHANGE_HEALTH));
	put_text(change, "cid-check", cid_check_names, attr_find(nest, QLB_A_CHANGE_CID_CHECK));
}

static struct text now_text(void)
{
	time_t now = time(NULL);
	struct text text;

	strftime(text.s, sizeof(text.s), "%FT%TZ", gmtime(&now));
	return text;
}

static void print_event(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *a[__QLB_A_EVENT_MAX] = {}, *attr;
	struct json_object *event = json_object_new_object(), *changes;
	struct text now = now_text(), prefix;
	const struct call *call = arg;
	unsigned int generation, omitted;
	size_t count;

	attr_index(msg, a, ARRAY_SIZE(a));
	generation = attr_uint(a[QLB_A_EVENT_GENERATION]);
	omitted = attr_uint(a[QLB_A_EVENT_OMITTED]);
	json_put_text(event, "time", now.s);
	json_put_uint(event, "generation", generation);
	changes = json_put_array(event, "changes");
	attr_for_each(attr, msg)
		if (mnl_attr_get_type(attr) == QLB_A_EVENT_CHANGE)
			read_change(json_append_object(changes), attr);
	if (omitted)
		json_put_uint(event, "omitted", omitted);
	if (call->json) {
		json_print_compact(event);
		putchar('\n');
		return;
	}

	prefix = text_format("%s generation %u:", now.s, generation);
	count = json_object_array_length(changes);
	for (size_t i = 0; i < count; i++) {
		printf("%s ", prefix.s);
		change_print(json_object_array_get_idx(changes, i));
	}
	if (omitted)
		printf("%s and %u more\n", prefix.s, omitted);
	else if (!count)
		printf("%s changed settings\n", prefix.s);
	json_object_put(event);
}

static int monitor_changes(struct call *call)
{
	int ret = call_connect(call) ?: nl_subscribe(call->nl, &call->err);

	if (!ret)
		warnx("watching for changes");
	while (!ret || ret == -ENOBUFS) {
		if (ret)
			warning("events came too fast, and some were lost");
		ret = nl_read_events(call->nl, print_event, call, &call->err) ?:
		      output_flush(&call->err);
	}
	return ret;
}

static int monitor(struct call *call)
{
	if (call_switch(call, "flows"))
		return monitor_flows(call, call->args[0]);
	return call->args[0] ? call_misuse(call, "a service can be named only with --flows") :
			       monitor_changes(call);
}

const struct command monitor_command = {
	.name = "monitor",
	.args = "[SERVICE]",
	.max_args = 1,
	.summary = "print changes, or flows, as they happen",
	.details = "An event is one commit, or one report of changed health. With --json, each is one line.",
	.flags = (const struct flag[]){
		{ "flows", NULL, "print the flows that begin, move or end instead", false },
		{}
	},
	.examples = "qlbadm monitor\n"
		    "qlbadm monitor --flows web\n"
		    "qlbadm monitor --json | jq '.changes[] | select(.health)'",
	.run = monitor,
};
