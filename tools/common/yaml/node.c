// SPDX-License-Identifier: GPL-2.0-only
/* Converts a document's values, and says what is wrong with a bad one. */
#include <string.h>

#include "common/util/duration.h"
#include "node.h"

void node_fail(const struct node *node, const char *format, ...)
{
	struct error cause;

	format_arguments(cause.text, format);
	if (node->key)
		error_prefix(&cause, 0, "%s%.64s", node->line ? "" : "--", node->key);
	document_fail(node->doc, node->line, "%s", cause.text);
}

bool node_is_map(const struct node *node)
{
	if (!node)
		return false;
	if (node->kind == NODE_MAP || node->kind == NODE_NULL)
		return true;
	if (node->kind == NODE_SCALAR && strstr(node->text, NO_BREAK_SPACE))
		node_fail(node, "a no-break space (U+00A0) is not a space to YAML");
	node_fail(node, "expected \"key: value\" pairs, not %s",
		  node->kind == NODE_LIST ? "a list" : "a single value");
	return false;
}

static void fail_unknown_key(const struct node *item, const char *const *keys)
{
	const char *closest = words_closest(keys, item->key);

	if (closest)
		document_fail(item->doc, item->line, "unknown key \"%.64s\"; did you mean \"%s\"?",
			      item->key, closest);
	else
		document_fail(item->doc, item->line, "unknown key \"%.64s\"; expected %s",
			      item->key, words_join(keys).s);
}

bool node_check_keys(const struct node *map, const char *const *keys)
{
	if (!node_is_map(map))
		return false;
	for_each(item, map->items, map->count) {
		int index = words_find(keys, item->key);

		if (index < 0 || strcmp(keys[index], item->key)) {
			fail_unknown_key(item, keys);
			return false;
		}
	}
	return true;
}

const struct node *node_get(const struct node *map, const char *key)
{
	if (!map || map->kind != NODE_MAP)
		return NULL;
	for_each(item, map->items, map->count)
		if (!strcmp(item->key, key))
			return item;
	return NULL;
}

const struct node *node_require(const struct node *map, const char *key)
{
	const struct node *node = node_get(map, key);

	if (map && !node)
		node_fail(map, map->line ? "\"%s\" is missing" : "--%s is missing", key);
	return node;
}

size_t node_items(const struct node *node, const struct node **items)
{
	bool is_list = node && node->kind == NODE_LIST;

	*items = is_list ? node->items : node;
	return is_list ? node->count : node && node->kind != NODE_NULL;
}

const char *node_text(const struct node *node, const char *fallback)
{
	if (!node)
		return fallback;
	if (node->kind == NODE_SCALAR)
		return node->text;
	node_fail(node, node->kind == NODE_NULL ? "needs a value" : "takes a single value");
	return fallback;
}

static const char *const booleans[] = { "false", "true", "no", "yes", "off", "on", NULL };

bool node_is_bool(const struct node *node)
{
	return node && node->kind == NODE_SCALAR && words_find(booleans, node->text) >= 0;
}

bool node_bool(const struct node *node, bool fallback)
{
	const char *text = node_text(node, NULL);
	int index = text ? words_find(booleans, text) : -1;

	if (text && index < 0)
		node_fail(node, "\"%.64s\" is neither true nor false", text);
	return index < 0 ? fallback : index % 2;
}

uint32_t node_uint(const struct node *node, uint32_t min, uint32_t max, uint32_t fallback)
{
	const char *text = node_text(node, NULL);
	struct text digits = text_format("%s", text ?: "");
	char *point = strchrnul(digits.s, '.');
	uint64_t value;

	if (!text)
		return fallback;
	/* Programs that write JSON may turn 2 into 2.0. */
	if (!strcmp(point, ".0"))
		*point = '\0';
	if (strlen(text) < sizeof(digits.s) && text_to_uint(digits.s, max, &value) && value >= min)
		return value;
	node_fail(node, "\"%.64s\" is not a whole number from %u to %u", text, min, max);
	return fallback;
}

uint32_t node_duration(const struct node *node, uint32_t min_ms, uint32_t max_ms,
		       uint32_t fallback)
{
	const char *text = node_text(node, NULL), *problem;
	uint64_t ms;

	if (!text)
		return fallback;
	/* On a command line a bare number is seconds, as for sleep(1). */
	if (!node->line && *text && !text[strspn(text, "0123456789.")])
		problem = duration_parse(text_format("%.64ss", text).s, &ms);
	else
		problem = duration_parse(text, &ms);
	if (problem)
		node_fail(node, "\"%.64s\" %s", text, problem);
	else if (ms < min_ms || ms > max_ms)
		node_fail(node, "\"%.64s\" is not between %s and %s", text, duration_text(min_ms).s,
			  duration_text(max_ms).s);
	else
		return ms;
	return fallback;
}

uint32_t node_word(const struct node *node, const char *const *words, uint32_t fallback)
{
	const char *text = node_text(node, NULL);
	int index = text ? words_find(words, text) : -1;

	if (text && index < 0)
		node_fail(node, "\"%.64s\" is not %s", text, words_join(words).s);
	return index < 0 ? fallback : (uint32_t)index;
}

static struct address parse_address(const struct node *node, typeof(address_parse) *parse)
{
	const char *text = node_text(node, NULL);
	struct address address = {};
	const char *problem = text ? parse(text, &address) : NULL;

	if (problem)
		node_fail(node, "\"%.64s\" %s", text, problem);
	return address;
}

struct address node_address(const struct node *node)
{
	return parse_address(node, address_parse);
}

struct address node_address_range(const struct node *node)
{
	return parse_address(node, address_parse_range);
}
