// SPDX-License-Identifier: GPL-2.0-only
/* Lists the commands, finds the one that is asked for, and checks its arguments. */
#include <getopt.h>
#include <stdlib.h>

#include "arguments.h"

#define WORDS_MAX 64

const struct command *const commands[] = {
	&show_command,
	&apply_command,
	&save_command,
	&import_ipvs_command,
	&import_keepalived_command,
	&ipvs_replaced_command,
	&start_command,
	&stop_command,
	&xdp_attach_command,
	&service_del_command,
	&backend_add_command,
	&backend_set_command,
	&backend_del_command,
	&backend_drain_command,
	&backend_disable_command,
	&backend_enable_command,
	&layout_add_command,
	&layout_del_command,
	&key_gen_command,
	&key_fingerprint_command,
	&cid_encode_command,
	&cid_decode_command,
	&cid_publish_command,
	&cid_withdraw_command,
	&explain_command,
	&ready_command,
	&flows_command,
	&monitor_command,
	&metrics_command,
	&doctor_command,
	&version_command,
	NULL
};

struct given_flag {
	const char *name, *value;
};

struct parts {
	const char **words;
	size_t n_words;
	struct given_flag *flags;
	size_t n_flags;
};

/* Flags may precede the command, so a name has to mean the same to all commands. */
static struct option *all_options(struct document *doc)
{
	struct option *options = NULL;
	size_t count = 0;

	for (const struct command *const *command = commands; *command; command++)
		for (struct flag *f = document_keep(doc, command_flags(*command)); f->name; f++)
			*append(options, count) = (struct option){
				.name = f->name,
				.has_arg = f->value ? required_argument : optional_argument,
			};
	return document_keep(doc, xgrow(options, count, sizeof(*options)));
}

/* Flags are kept as typed: an abbreviation would stop working when a new flag came. */
static struct parts split(struct document *doc, int argc, char **argv)
{
	const struct option *options = all_options(doc);
	struct parts parts = {};

	while (optind < argc) {
		const char *typed = argv[optind];
		int found = getopt_long(argc, argv, "-:", options, NULL);

		if (found == -1)
			break;
		if (found == 1) {
			*append(parts.words, parts.n_words) = optarg;
			continue;
		}
		/* The next flag is no value. */
		if (optarg == argv[optind - 1] && !strncmp(optarg, "--", 2)) {
			optarg = NULL;
			optind--;
		}
		typed += typed[1] == '-' ? 2 : 0;
		*append(parts.flags, parts.n_flags) = (struct given_flag){
			document_keep(doc, xstrndup(typed, strcspn(typed, "="))), optarg
		};
	}
	while (optind < argc)
		*append(parts.words, parts.n_words) = argv[optind++];
	document_keep(doc, parts.words);
	document_keep(doc, parts.flags);
	return parts;
}

static const char *shift(struct parts *parts)
{
	if (!parts->n_words)
		return NULL;
	parts->n_words--;
	return *parts->words++;
}

bool command_in_group(const struct command *command, const char *group)
{
	size_t len = strlen(group);

	return !strncmp(command->name, group, len) && command->name[len] == ' ';
}

static const struct command *find_command(struct call *call, const char *group, const char *word)
{
	const char *names[WORDS_MAX] = {}, *closest;
	size_t count = 0;

	for (const struct command *const *command = commands; *command; command++) {
		const char *name = (*command)->name;

		if (group && !command_in_group(*command, group))
			continue;
		name += group ? strlen(group) + 1 : 0;
		if (word && !strcmp(name, word))
			return *command;
		names[count++] = document_keep(&call->flags, xstrndup(name, strcspn(name, " ")));
	}

	closest = word ? words_closest(names, word) : NULL;
	if (closest)
		call_misuse(call, "unknown command \"%s\"; did you mean \"%s\"?", word, closest);
	else if (group)
		call_misuse(call, "\"%s\" must be followed by %s", group, words_join(names).s);
	else
		call_misuse(call, "unknown command \"%s\"", word);
	return NULL;
}

static bool is_group(const char *word)
{
	for (const struct command *const *command = commands; *command; command++)
		if (command_in_group(*command, word))
			return true;
	return false;
}

static const struct flag *find_flag(struct call *call, const struct command *command,
				    const char *name)
{
	const char *names[SETTINGS_MAX + WORDS_MAX] = { "help" }, **next = names + 1, *closest;

	for (struct flag *f = document_keep(&call->flags, command_flags(command)); f->name; f++) {
		if (!strcmp(f->name, name))
			return f;
		*next++ = f->name;
	}
	closest = words_closest(names, name);
	call_misuse(call, "\"%s\" has no flag %s%s%s",
		    command->name, *name == '-' ? "" : "--", name,
		    closest ? text_format("; did you mean --%s?", closest).s : "");
	return NULL;
}

static void add_values(struct node *list, const char *values)
{
	do {
		size_t len;

		values += strspn(values, " ");
		len = strcspn(values, ",");
		*append(list->items, list->count) = (struct node){
			.doc = list->doc, .kind = NODE_SCALAR, .key = list->key,
			.text = document_keep(list->doc, xstrndup(values, len)),
		};
		values += len;
	} while (*values++);
}

/* Flags become a map like a file's, so that one reader serves both. */
static void add_flag(struct call *call, const struct flag *flag, const char *value)
{
	struct node *node = (struct node *)call_flag(call, flag->name), *map = &call->flags.root;

	if (!value && flag->value) {
		call_misuse(call, "--%s needs a value", flag->name);
		return;
	}
	if (node && flag->value && !flag->is_list)
		call_misuse(call, "--%s is given twice", flag->name);
	if (!node) {
		node = append(map->items, map->count);
		node->doc = &call->flags;
		node->key = flag->name;
		node->kind = flag->is_list ? NODE_LIST : NODE_SCALAR;
	}
	if (flag->is_list)
		add_values(node, value);
	else
		node->text = value ?: "true";
}

static void take_flags(struct call *call, const struct command *command, const struct parts *parts)
{
	struct node *map = &call->flags.root;

	for_each(given, parts->flags, parts->n_flags) {
		bool is_command = command == &version_command && !strcmp(given->name, "version");
		const struct flag *flag = is_command ? NULL : find_flag(call, command, given->name);

		if (flag)
			add_flag(call, flag, given->value);
	}
	for_each(node, map->items, map->count)
		document_keep(&call->flags, node->items);
	document_keep(&call->flags, map->items);
}

static void take_words(struct call *call, const struct command *command, const struct parts *parts)
{
	if (parts->n_words > command->max_args)
		call_misuse(call, "\"%s\" does not expect \"%s\"", command->name,
			    parts->words[command->max_args]);
	else if (parts->n_words < command->min_args)
		call_misuse(call, "usage: qlbadm %s %s", command->name, command->args);
	else
		for (size_t i = 0; i < parts->n_words; i++)
			call->args[i] = parts->words[i];
}

static bool was_given(const struct parts *parts, const char *name)
{
	for_each(flag, parts->flags, parts->n_flags)
		if (!strcmp(flag->name, name))
			return true;
	return false;
}

struct request arguments_parse(struct call *call, int argc, char **argv)
{
	struct request request = {};
	struct parts parts;
	const char *word;

	call->flags.err = &call->err;
	call->flags.root = (struct node){ .doc = &call->flags, .kind = NODE_MAP };
	parts = split(&call->flags, argc, argv);
	call->json = was_given(&parts, "json");
	request.help = was_given(&parts, "help");

	word = shift(&parts);
	if (word && is_group(word)) {
		request.group = word;
		word = shift(&parts);
	}
	if (!word && request.help)
		return request;

	if (word || request.group)
		request.command = find_command(call, request.group, word);
	else
		request.command = was_given(&parts, "version") ? &version_command : &show_command;
	if (request.command && !request.help) {
		take_flags(call, request.command, &parts);
		take_words(call, request.command, &parts);
		call->json = call_switch(call, "json");
	}
	return request;
}
