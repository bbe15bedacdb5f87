/* SPDX-License-Identifier: GPL-2.0-only */
/* The text of --help. */
#ifndef QLB_TOOLS_HELP_H
#define QLB_TOOLS_HELP_H

#include "command.h"

/* Lists the commands of a group, or all of them if it is NULL. */
void help_overview(const char *group);
void help_command(const struct command *command);

#endif
