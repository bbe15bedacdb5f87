// SPDX-License-Identifier: GPL-2.0-only
/* Builds a tree from libyaml's events, within limits, and explains syntax errors. */
#include <ctype.h>
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <yaml.h>

#include "document.h"
#include "libqlb/bom.h"

#define TAG_DIRECTIVES_MAX	16

struct anchor {
	struct node node;		/* its key is the anchor's name */
	struct document_extent extent;
};

/* The tree is built from events, since libyaml's own loader has no limits. */
struct loader {
	struct document *doc;
	yaml_parser_t parser;
	yaml_event_t event;
	const unsigned char *data;
	size_t len;
	struct document_extent extent;
	void *anchors;
};

void document_fail(struct document *doc, unsigned int line, const char *format, ...)
{
	bool has_cause = doc->failed || (doc->parent && doc->parent->failed);

	doc->failed = true;
	if (doc->parent)
		doc->parent->failed = true;
	if (has_cause)
		return;
	format_arguments(doc->err->text, format);
	if (line)
		error_prefix(doc->err, 0, "%s:%u", doc->name, line);
	else if (doc->name)
		error_prefix(doc->err, 0, "%s", doc->name);
}

void *document_keep(struct document *doc, void *block)
{
	*append(doc->blocks, doc->n_blocks) = block;
	return block;
}

static unsigned int event_line(const struct loader *l)
{
	return l->event.start_mark.line + 1;
}

/* Whether a line has the end of [2001:db8::1]:443, with no quote after it. */
static bool has_bare_ipv6_address(const struct loader *l, unsigned int line)
{
	for (size_t i = 0; i + 2 < l->len && line; i++) {
		size_t end = i + 2;

		line -= l->data[i] == '\n';
		if (line != 1 || memcmp(&l->data[i], "]:", 2))
			continue;
		while (end < l->len && isdigit(l->data[end]))
			end++;
		if (end > i + 2 && (end == l->len || !strchr("\"'", l->data[end])))
			return true;
	}
	return false;
}

/* YAML takes such an address for a list, and stumbles over the port. */
static void blame_bare_ipv6_address(struct loader *l, unsigned int line)
{
	if (!l->doc->failed && has_bare_ipv6_address(l, line))
		document_fail(l->doc, line, "an IPv6 address in brackets needs quotes");
}

static unsigned int line_at(const struct loader *l, size_t offset)
{
	unsigned int line = 1;

	for (size_t i = 0; i < MIN(offset, l->len); i++)
		line += l->data[i] == '\n';
	return line;
}

/* Text from a web page brings them. YAML joins the next line on, and may stumble only there. */
static void blame_no_break_space(struct loader *l, unsigned int line)
{
	const unsigned char *space = memmem(l->data, l->len, NO_BREAK_SPACE,
					    strlen(NO_BREAK_SPACE));
	unsigned int found = space ? line_at(l, space - l->data) : 0;

	if (space && (found == line || found + 1 == line))
		document_fail(l->doc, found, "a no-break space (U+00A0) is not a space to YAML");
}

/* The first byte of the character at @mark, whose column counts characters. */
static char byte_at(const struct loader *l, yaml_mark_t mark)
{
	for (size_t i = qlb_bom_length(l->data, l->len); i < l->len; i++) {
		if (mark.line)
			mark.line -= l->data[i] == '\n';
		else if ((l->data[i] & 0xc0) != 0x80 && !mark.column--)
			return l->data[i];
	}
	return '\0';
}

static void fail_syntax(struct loader *l)
{
	const yaml_parser_t *p = &l->parser;
	unsigned int line = p->problem_mark.line + 1;
	char stopped_at = byte_at(l, p->problem_mark);

	if (p->error == YAML_READER_ERROR) {
		document_fail(l->doc, line_at(l, p->problem_offset), "not UTF-8 text: %s",
			      p->problem);
		return;
	}

	blame_bare_ipv6_address(l, line);
	blame_no_break_space(l, line);
	if (stopped_at == '\t')
		document_fail(l->doc, line, "YAML is indented with spaces, and this is a tab");
	else if (stopped_at == '`' || stopped_at == '@')
		document_fail(l->doc, line,
			      "not valid YAML: outside quotes, nothing starts with %c", stopped_at);
	else if (p->context)
		document_fail(l->doc, line, "not valid YAML: %s (%s from line %zu)", p->problem,
			      p->context, p->context_mark.line + 1);
	else
		document_fail(l->doc, line, "not valid YAML: %s", p->problem ?: "out of memory");
}

static bool next_event(struct loader *l)
{
	yaml_event_delete(&l->event);
	if (!l->doc->failed && !yaml_parser_parse(&l->parser, &l->event))
		fail_syntax(l);
	return !l->doc->failed;
}

static void extend(struct loader *l, struct document_extent more)
{
	l->extent.nodes += more.nodes;
	l->extent.bytes += more.bytes;
	if (l->extent.bytes > DOCUMENT_BYTES_MAX)
		document_fail(l->doc, event_line(l),
			      "more than the limit of %d MiB, with aliases expanded",
			      DOCUMENT_BYTES_MAX >> 20);
	if (l->extent.nodes > DOCUMENT_NODES_MAX)
		document_fail(l->doc, event_line(l),
			      "more than the limit of %d values, with aliases expanded",
			      DOCUMENT_NODES_MAX);
}

static int compare_keys(const void *a, const void *b)
{
	return strcmp(((const struct node *)a)->key, ((const struct node *)b)->key);
}

/* Returns the tree's item with the same key, or else adds a copy of @item, which may then move. */
static void *find_or_add(void **tree, const void *item, size_t size)
{
	void **found = tfind(item, tree, compare_keys);

	if (!found)
		checked(tsearch(memcpy(xcalloc(1, size), item, size), tree, compare_keys));
	return found ? *found : NULL;
}

static void load_alias(struct loader *l, struct node *node)
{
	struct node wanted = { .key = (char *)l->event.data.alias.anchor }, place = *node;
	struct anchor **found = tfind(&wanted, &l->anchors, compare_keys);

	if (!found) {
		document_fail(l->doc, event_line(l), "the alias *%.64s has no anchor before it",
			      wanted.key);
		return;
	}
	*node = (*found)->node;
	node->key = place.key;
	node->line = place.line;
	extend(l, (*found)->extent);
}

static void add_anchor(struct loader *l, const char *name, const struct node *node,
		       struct document_extent before)
{
	struct anchor *earlier, anchor = {
		*node, { l->extent.nodes - before.nodes, l->extent.bytes - before.bytes }
	};

	anchor.node.key = name;
	earlier = find_or_add(&l->anchors, &anchor, sizeof(anchor));
	if (earlier)
		*earlier = anchor;
}

static void load_scalar(struct loader *l, struct node *node)
{
	static const char *const nulls[] = { "", "~", "null", NULL };
	const char *text = (char *)l->event.data.scalar.value;
	size_t len = l->event.data.scalar.length;

	if (len > DOCUMENT_SCALAR_MAX)
		document_fail(l->doc, event_line(l), "a value is longer than the limit of %d bytes",
			      DOCUMENT_SCALAR_MAX);
	else if (strlen(text) != len)
		document_fail(l->doc, event_line(l), "a value holds a NUL character");
	extend(l, (struct document_extent){ .bytes = len });
	node->text = document_keep(l->doc, xstrndup(text, DOCUMENT_SCALAR_MAX));
	node->kind = l->event.data.scalar.plain_implicit && words_find(nulls, text) >= 0 ?
		     NODE_NULL : NODE_SCALAR;
}

static void load_node(struct loader *l, struct node *node, int depth);

static void load_list(struct loader *l, struct node *list, int depth)
{
	list->kind = NODE_LIST;
	while (next_event(l) && l->event.type != YAML_SEQUENCE_END_EVENT) {
		struct node *item = append(list->items, list->count);

		item->key = list->key;
		item->line = event_line(l);
		load_node(l, item, depth + 1);
	}
	document_keep(l->doc, list->items);
}

/* "<<" adds the keys of other maps that this one lacks. */
static void merge_maps(struct loader *l, struct node *map, const struct node *from, void **seen)
{
	bool several = from->kind == NODE_LIST;

	for_each(source, several ? from->items : from, several ? from->count : 1) {
		if (source->kind != NODE_MAP) {
			document_fail(l->doc, from->line, "<< needs a mapping or a list of them");
			return;
		}
		for_each(item, source->items, source->count)
			if (!find_or_add(seen, item, sizeof(*item)))
				*append(map->items, map->count) = *item;
	}
}

static void load_map(struct loader *l, struct node *map, int depth)
{
	struct node merged = {};
	void *seen = NULL;

	map->kind = NODE_MAP;
	while (next_event(l) && l->event.type != YAML_MAPPING_END_EVENT) {
		struct node key = { .line = event_line(l) }, item = key;
		const struct node *first;

		load_node(l, &key, depth + 1);
		if (!key.text) {
			blame_bare_ipv6_address(l, key.line);
			document_fail(l->doc, key.line, "a key must be plain text");
		}
		if (!next_event(l))
			break;
		item.key = key.text;
		first = find_or_add(&seen, &item, sizeof(item));
		if (first)
			document_fail(l->doc, key.line,
				      "duplicate \"%.64s\"%s%.64s; the first is on line %u",
				      key.text, map->key ? " in " : "", map->key ?: "",
				      first->line);
		load_node(l, &item, depth + 1);
		if (!strcmp(item.key, "<<"))
			merged = item;
		else
			*append(map->items, map->count) = item;
	}
	if (merged.key && !l->doc->failed)
		merge_maps(l, map, &merged, &seen);
	tdestroy(seen, free);
	document_keep(l->doc, map->items);
}

static const char *event_anchor(struct loader *l)
{
	const yaml_event_t *e = &l->event;
	const yaml_char_t *name = e->type == YAML_SCALAR_EVENT ? e->data.scalar.anchor :
		e->type == YAML_SEQUENCE_START_EVENT ? e->data.sequence_start.anchor :
		e->type == YAML_MAPPING_START_EVENT ? e->data.mapping_start.anchor : NULL;

	return name ? document_keep(l->doc, xstrndup((char *)name, DOCUMENT_BYTES_MAX)) : NULL;
}

/* Loads the value that starts at the current event; the caller has set its key and line. */
static void load_node(struct loader *l, struct node *node, int depth)
{
	const char *anchor = event_anchor(l);
	struct document_extent before = l->extent;

	node->doc = l->doc;
	extend(l, (struct document_extent){ .nodes = 1 });
	if (depth > DOCUMENT_DEPTH_MAX)
		document_fail(l->doc, event_line(l), "nested deeper than the limit of %d levels",
			      DOCUMENT_DEPTH_MAX);
	else if (l->event.type == YAML_ALIAS_EVENT)
		load_alias(l, node);
	else if (l->event.type == YAML_SCALAR_EVENT)
		load_scalar(l, node);
	else if (l->event.type == YAML_SEQUENCE_START_EVENT)
		load_list(l, node, depth);
	else
		load_map(l, node, depth);
	if (anchor)
		add_anchor(l, anchor, node, before);
}

/* Empty documents, such as one after a closing "---", do no harm. */
static void load_stream(struct loader *l)
{
	while (next_event(l) && l->event.type != YAML_STREAM_END_EVENT) {
		struct node root = {};

		if (l->event.type != YAML_DOCUMENT_START_EVENT || !next_event(l))
			continue;
		root.line = event_line(l);
		load_node(l, &root, 0);
		if (root.kind == NODE_NULL)
			continue;
		if (l->doc->root.kind != NODE_NULL)
			document_fail(l->doc, root.line, "a second YAML document; one is allowed");
		l->doc->root = root;
	}
}

/* libyaml takes quadratic time over directives, before any event could stop it. */
static void limit_directives(struct loader *l)
{
	uint32_t last_four = 0, count = 0;

	/* Skipping zero bytes finds them in UTF-16 too. */
	for (size_t i = 0; i < l->len && !l->doc->failed; i++) {
		if (!l->data[i])
			continue;
		last_four = last_four << 8 | l->data[i];
		if (last_four == ('%' << 24 | 'T' << 16 | 'A' << 8 | 'G') &&
		    ++count > TAG_DIRECTIVES_MAX)
			document_fail(l->doc, line_at(l, i), "too many %%TAG directives");
	}
}

static void document_init(struct document *doc, const char *name, struct error *err)
{
	*doc = (struct document){ .name = name, .err = err, .root = { .doc = doc, .line = 1 } };
}

static int parse(struct document *doc, const void *data, size_t len)
{
	struct document *whole = doc->parent ?: doc;
	struct loader l = { .doc = doc, .data = data, .len = len, .extent = whole->extent };

	whole->file_bytes += len;
	if (whole->file_bytes > DOCUMENT_BYTES_MAX) {
		document_fail(doc, 0, "larger than the limit of %d MiB%s", DOCUMENT_BYTES_MAX >> 20,
			      doc->parent ? ", with the files before it" : "");
		return -EFBIG;
	}
	if (!yaml_parser_initialize(&l.parser))
		return error_set(doc->err, -ENOMEM, "out of memory");
	yaml_parser_set_input_string(&l.parser, data, len);
	limit_directives(&l);
	load_stream(&l);
	yaml_event_delete(&l.event);
	yaml_parser_delete(&l.parser);
	tdestroy(l.anchors, free);
	whole->extent = l.extent;
	return doc->failed ? -EINVAL : 0;
}

int document_parse(struct document *doc, const char *name, const void *data, size_t len,
		   struct error *err)
{
	document_init(doc, name, err);
	return parse(doc, data, len);
}

/* From the file that it is named after, or else from standard input. */
static int read_and_parse(struct document *doc, bool is_stdin)
{
	/* Pages that stay untouched cost nothing. */
	char *data = xcalloc(DOCUMENT_BYTES_MAX + 1, 1);
	FILE *file = is_stdin ? stdin : fopen(doc->name, "re");
	size_t len = file ? fread(data, 1, DOCUMENT_BYTES_MAX + 1, file) : 0;
	int ret = !file || ferror(file) ? -errno : 0;

	if (ret)
		document_fail(doc, 0, "%s", strerror(-ret));
	else
		ret = parse(doc, data, len);
	if (file && !is_stdin)
		fclose(file);
	free(data);
	return ret;
}

int document_read(struct document *doc, const char *path, struct error *err)
{
	bool is_stdin = !strcmp(path, "-");

	document_init(doc, is_stdin ? "stdin" : path, err);
	return read_and_parse(doc, is_stdin);
}

void document_include(struct document *doc, const char *path, size_t short_from)
{
	struct document *part = document_keep(doc, xcalloc(1, sizeof(*part)));

	*append(doc->included, doc->n_included) = part;
	document_init(part, document_keep(doc, xstrndup(path, strlen(path))), doc->err);
	part->parent = doc;
	part->short_name = part->name + short_from;
	read_and_parse(part, false);
}

void document_free(struct document *doc)
{
	for_each(part, doc->included, doc->n_included)
		document_free(*part);
	for_each(block, doc->blocks, doc->n_blocks)
		free(*block);
	free(doc->included);
	free(doc->blocks);
	doc->included = NULL;
	doc->blocks = NULL;
	doc->n_included = 0;
	doc->n_blocks = 0;
}
