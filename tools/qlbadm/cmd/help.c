// SPDX-License-Identifier: GPL-2.0-only
#include <stdio.h>

#include "arguments.h"
#include "help.h"

#define COLUMN 34

static void print_row(const char *left, const char *right)
{
	printf("  %-*s %s\n", COLUMN, left, right);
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
				  (*c)->summary);

	puts("\nFlags:");
	print_row("--json", "print JSON");
	print_row("--help", "show a command's flags and examples");
	print_row("--version", version_command.summary);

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
	printf("Usage: qlbadm %s%s%s [FLAGS]\n  %s\n", command->name, command->args ? " " : "",
	       command->args ?: "", command->summary);
	if (command->details)
		printf("\n%s\n", command->details);

	puts("\nFlags:");
	for (const struct flag *flag = command->flags; flag && flag->name; flag++)
		print_row(text_format("--%s %s%s", flag->name, flag->value ?: "",
				      flag->is_list ? ",..." : "").s, flag->help);
	print_row("--json", "print JSON");

	puts("\nExamples:");
	print_examples(command->examples);
}
