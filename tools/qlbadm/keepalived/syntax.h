/* SPDX-License-Identifier: GPL-2.0-only */
/* The part of keepalived.conf that describes IPVS's services, as a tree of statements. */
#ifndef QLB_TOOLS_KEEPALIVED_SYNTAX_H
#define QLB_TOOLS_KEEPALIVED_SYNTAX_H

#include "lines.h"

/* A keyword with its values, and the block that follows it, if any. */
struct statement {
	struct origin origin;
	const char *keyword;		/* its current name; for a group's entry, "" */
	char **values;			/* they end with NULL */
	uint32_t number;		/* what a number or a time is; a time is in milliseconds */

	const struct keyword *grammar;
	struct statement *parent;
	/* The last statement of each keyword, and all of those that may be repeated, in order. */
	struct statement *settings, *items, *last_item;
	struct statement *next;
};

#define for_each_item(it, block) \
	for (const struct statement *it = (block)->items; it; it = it->next)

/*
 * Reads the file and checks its keywords, the number of their values, and the values of those that
 * take a number or a time. The statements belong to @doc, and the arguments are lines_read()'s.
 */
int syntax_read(struct document *doc, const char *path, const char *config_id,
		struct statement *root);

bool statement_is(const struct statement *statement, const char *keyword);
/* These return NULL if there is none. The second also looks in the blocks around @block. */
const struct statement *statement_get(const struct statement *block, const char *keyword);
const struct statement *statement_inherit(const struct statement *block, const char *keyword);

static inline uint32_t statement_number(const struct statement *statement, uint32_t fallback)
{
	return statement ? statement->number : fallback;
}

static inline const char *statement_word(const struct statement *statement, const char *fallback)
{
	return statement ? statement->values[0] : fallback;
}

/*
 * Splits a script's command line as keepalived does, and returns the number of words. They replace
 * @text, each with a zero byte at its end. It returns -1 for an open quote, or an escape such as
 * \n.
 */
int split_command(char *text);

#endif
