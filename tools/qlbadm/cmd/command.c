// SPDX-License-Identifier: GPL-2.0-only
/* What all commands share: their flags, and the connection to the kernel. */
#include "command.h"
#include "qlbadm/file/layout-codec.h"

struct flag *command_flags(const struct command *command)
{
	struct flag *flags = NULL;
	size_t count = 0;

	for_each_setting(s, command->settings)
		*append(flags, count) =
			(struct flag){ s->name, s->value_name, s->help, s->max_items };
	for (const struct flag *flag = command->flags; flag && flag->name; flag++)
		*append(flags, count) = *flag;
	*append(flags, count) = (struct flag){ .name = "json", .help = "print JSON" };
	return xgrow(flags, count, sizeof(*flags));
}

const struct node *call_flag(const struct call *call, const char *name)
{
	return node_get(&call->flags.root, name);
}

bool call_switch(const struct call *call, const char *name)
{
	return node_bool(call_flag(call, name), false);
}

const char *call_value(struct call *call, const char *name, size_t index)
{
	const struct node *flag = call_flag(call, name);

	if (flag && call->args[index])
		node_fail(flag, "already given as \"%s\"", call->args[index]);
	return node_text(flag, call->args[index]);
}

struct id call_cid(struct call *call, const char *what, const char *text)
{
	struct id cid = {};
	const char *problem = text ? cid_parse(text, &cid) : NULL;

	if (problem)
		call_misuse(call, "%s \"%.64s\" %s", what, text, problem);
	return cid;
}

int call_connect(struct call *call)
{
	if (call->flags.failed)
		return -EINVAL;
	return call->nl ? 0 : nl_open(&call->nl, &call->err);
}

int call_read_state(struct call *call, const char *service, const char *backend)
{
	config_free(&call->state);
	return call_connect(call) ?:
	       state_read(call->nl, service, backend, &call->state, &call->err);
}

int call_read_service(struct call *call, const char *service)
{
	config_free(&call->state);
	return call_connect(call) ?:
	       state_read_service(call->nl, service, &call->state, &call->err);
}
