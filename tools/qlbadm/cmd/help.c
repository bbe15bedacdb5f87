// SPDX-License-Identifier: GPL-2.0-only
/* Prints --help from the commands' descriptions and the table of settings. */
#include <stdio.h>
#include <stdlib.h>

#include "arguments.h"
#include "help.h"

#define COLUMN 34

/* Completion takes a setting's words from the end of its row. */
static void print_row(const char *left, const char *help, const struct setting *s)
{
	bool has_words = s && s->words;

	printf("  %-*s %s%s%s\n", COLUMN, left, help ?: "", help && has_words ? ": " : "",
	       has_words ? words_join(s->words).s : "");
}

static void print_keys(const struct setting *table, int indent)
{
	for_each_setting(s, table) {
		if (s->traits & SETTING_NO_KEY)
			continue;
		print_row(text_format("%*s%s", indent, "", s->name).s, s->help, s);
		if (s->type == SETTING_GROUP)
			print_keys(s->members, indent + 2);
	}
}

static void print_examples(const char *lines)
{
	while (lines && *lines) {
		int len = strcspn(lines, "\n");

		printf("  %.*s\n", len, lines);
		lines += len + !!lines[len];
	}
}

void help_overview(const char *group)
{
	const struct command *const *c;

	puts("Usage: qlbadm [COMMAND] [FLAGS]\n");
	puts("Configures and observes qlb, the kernel's QUIC load balancer.\n\nCommands:");
	for (c = commands; *c; c++)
		if (!group || command_in_group(*c, group))
			print_row(text_format("%s %s", (*c)->name, (*c)->args ?: "").s,
				  (*c)->summary, NULL);

	puts("\nFlags:");
	print_row("--json", "print JSON", NULL);
	print_row("--help", "show a command's flags and examples", NULL);
	print_row("--version", version_command.summary, NULL);

	puts("\nExamples:");
	for (c = commands; group && *c; c++)
		if (command_in_group(*c, group))
			print_examples((*c)->examples);
	if (!group)
		print_examples("qlbadm apply /etc/qlb/qlb.yaml\n"
			       "qlbadm show web --watch\n"
			       "qlbadm backend drain web be1 --wait\n"
			       "qlbadm backend add --help");
	puts("\nExit status: 0 done, 1 refused or failed, 2 wrong usage.");
	puts("See qlbadm(8) and qlb.yaml(5).");
}

void help_command(const struct command *command)
{
	struct flag *flags = command_flags(command);

	printf("Usage: qlbadm %s%s%s [FLAGS]\n  %s\n", command->name, command->args ? " " : "",
	       command->args ?: "", command->summary);
	if (command->details)
		printf("\n%s\n", command->details);

	puts("\nFlags:");
	for (const struct flag *flag = flags; flag->name; flag++)
		print_row(text_format("--%s %s%s", flag->name, flag->value ?: "",
				      flag->is_list ? ",..." : "").s, flag->help,
			  setting_named(command->settings, flag->name));
	free(flags);
	if (command->lists_keys) {
		puts("\nThe file's keys:");
		print_keys(config_settings, 0);
		puts("\nA service's keys:");
		print_keys(service_settings, 0);
	}

	puts("\nExamples:");
	print_examples(command->examples);
}
