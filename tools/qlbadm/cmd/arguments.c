// SPDX-License-Identifier: GPL-2.0-only
#include <stdlib.h>

#include "arguments.h"

#define WORDS_MAX 64

static const struct flag common_flags[] = { { .name = "json" }, { .name = "help" }, {} };

struct given_flag {
	const char *name, *value;
};

struct parts {
	const char **words;
	size_t n_words;
	struct given_flag *flags;
	size_t n_flags;
};

static const struct flag *find_flag(const struct flag *flags, const char *name)
{
	for (; flags && flags->name; flags++)
		if (!strcmp(flags->name, name))
			return flags;
	return NULL;
}

/* Flags may precede the command, so a name has to mean the same to all commands. */
static bool takes_value(const char *name)
{
	for (const struct command *const *command = commands; *command; command++) {
		const struct flag *flag = find_flag((*command)->flags, name);

		if (flag)
			return flag->value;
	}
	return false;
}

static struct given_flag split_flag(char *arg)
{
	char *value = strchr(arg, '=');

	if (!strcmp(arg, "-h"))
		return (struct given_flag){ .name = "help" };
	if (!strcmp(arg, "-V"))
		return (struct given_flag){ .name = "version" };
	if (value)
		*value++ = '\0';
	return (struct given_flag){ arg[1] == '-' ? arg + 2 : arg, value };
}

/* Works on copies, so that ps(1) still shows what was typed. */
static struct parts split(struct document *doc, char **argv)
{
	struct parts parts = {};
	bool only_words = false;

	for (; *argv; argv++) {
		struct given_flag flag;

		if (only_words || **argv != '-' || !strcmp(*argv, "-")) {
			*append(parts.words, parts.n_words) = *argv;
		} else if (!strcmp(*argv, "--")) {
			only_words = true;
		} else {
			flag = split_flag(document_keep(doc, xstrndup(*argv, strlen(*argv))));
			if (!flag.value && takes_value(flag.name) && argv[1] &&
			    strncmp(argv[1], "--", 2))
				flag.value = *++argv;
			*append(parts.flags, parts.n_flags) = flag;
		}
	}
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

static void refuse_flag(struct call *call, const struct command *command, const char *name)
{
	const char *names[WORDS_MAX] = { "json", "help" }, *closest;
	size_t count = 2;

	for (const struct flag *flag = command->flags; flag && flag->name; flag++)
		names[count++] = flag->name;
	closest = words_closest(names, name);
	call_misuse(call, "\"%s\" has no flag %s%s%s", command->name, *name == '-' ? "" : "--", name,
		    closest ? text_format("; did you mean --%s?", closest).s : "");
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
		const struct flag *flag = find_flag(command->flags, given->name) ?:
					  find_flag(common_flags, given->name);

		if (flag)
			add_flag(call, flag, given->value);
		else if (command != &version_command || strcmp(given->name, "version"))
			refuse_flag(call, command, given->name);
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

struct request arguments_parse(struct call *call, char **argv)
{
	struct request request = {};
	struct parts parts;
	const char *word;

	call->flags.err = &call->err;
	call->flags.root = (struct node){ .doc = &call->flags, .kind = NODE_MAP };
	parts = split(&call->flags, argv);
	call->json = was_given(&parts, "json");
	request.help = was_given(&parts, "help");

	word = shift(&parts);
	if (word && !strcmp(word, "help")) {
		request.help = true;
		word = shift(&parts);
	}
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
