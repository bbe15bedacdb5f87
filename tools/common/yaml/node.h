/* SPDX-License-Identifier: GPL-2.0-only */
/* Keys and typed values from a document. */
#ifndef QLB_TOOLS_NODE_H
#define QLB_TOOLS_NODE_H

#include "document.h"

/*
 * Typed values from a document. A bad one is recorded in the document and gives
 * @fallback, as does a NULL node, so read everything and then test doc->failed:
 *
 *	node_check_keys(map, keys);
 *	rise = node_uint(node_get(map, "rise"), 1, 100, 2);
 */

/* Records "NAME:LINE: KEY: text". */
__printf(2, 3) void node_fail(const struct node *node, const char *format, ...);

/* True for a map or an empty value; anything else but NULL is a failure. */
bool node_is_map(const struct node *node);
/* Also refuses any key that is not in @keys, which ends with NULL, and suggests one. */
bool node_check_keys(const struct node *map, const char *const *keys);

const struct node *node_get(const struct node *map, const char *key);
const struct node *node_require(const struct node *map, const char *key);

/* The items of a list; a lone value is a list of one, and an empty value of none. */
size_t node_items(const struct node *node, const struct node **items);

const char *node_text(const struct node *node, const char *fallback);
bool node_is_bool(const struct node *node);
bool node_bool(const struct node *node, bool fallback);
uint32_t node_uint(const struct node *node, uint32_t min, uint32_t max, uint32_t fallback);
uint32_t node_duration(const struct node *node, uint32_t min_ms, uint32_t max_ms,
		       uint32_t fallback);
/* The index in @words, which ends with NULL. */
uint32_t node_word(const struct node *node, const char *const *words, uint32_t fallback);
/* Its family is 0 if there is none. */
struct address node_address(const struct node *node);
struct address node_address_range(const struct node *node);

#endif
