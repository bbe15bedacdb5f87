/* SPDX-License-Identifier: GPL-2.0-only */
/* From the command line to a command with its flags. */
#ifndef QLB_TOOLS_ARGUMENTS_H
#define QLB_TOOLS_ARGUMENTS_H

#include "command.h"

/* In the order of the help. Ends with NULL. */
extern const struct command *const commands[];

struct request {
	const struct command *command;	/* NULL if the words name none */
	const char *group;		/* such as "backend", when they name only that */
	bool help;
};

/* Fills in the call's arguments and flags, or records wrong usage in it. */
struct request arguments_parse(struct call *call, int argc, char **argv);

/* Whether the command's name is @group and one more word. */
bool command_in_group(const struct command *command, const char *group);

#endif
