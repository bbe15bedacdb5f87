// SPDX-License-Identifier: GPL-2.0-only
/* Reaches a setting's value through its row in a table. */
#include <stdlib.h>
#include <string.h>

#include "setting.h"

struct text server_id_text(const struct id *id)
{
	return text_format("0x%s", text_hex(id->bytes, id->len).s);
}

const struct setting *setting_named(const struct setting *table, const char *name)
{
	for_each_setting(s, table)
		if (!strcmp(s->name, name))
			return s;
	return NULL;
}

size_t setting_count(const struct setting *s, const void *object)
{
	return s->max_items ? *(const size_t *)(object + s->count_offset) : 1;
}

void *setting_item(const struct setting *s, const void *object, size_t index)
{
	void *member = (void *)object + s->offset;

	return (s->on_heap ? *(void **)member : member) + index * s->size;
}

void *setting_add(const struct setting *s, void *object)
{
	void *member = object + s->offset;
	size_t *count = object + s->count_offset;

	if (!s->max_items)
		return member;
	if (*count == s->max_items)
		return NULL;
	if (s->on_heap)
		*(void **)member = xgrow(*(void **)member, *count, s->size);
	return setting_item(s, object, (*count)++);
}

uint32_t number_load(const void *from, size_t size)
{
	return size == 1 ? *(uint8_t *)from : size == 2 ? *(uint16_t *)from : *(uint32_t *)from;
}

void number_store(void *to, size_t size, uint32_t number)
{
	if (size == 1)
		*(uint8_t *)to = number;
	else if (size == 2)
		*(uint16_t *)to = number;
	else
		*(uint32_t *)to = number;
}

bool setting_is_default(const struct setting *s, const void *object)
{
	const void *value = object + s->offset;
	bool all = true;

	for_each_setting(member, s->members) {
		if (member->traits & SETTING_REQUIRED)
			return setting_is_default(member, object);
		all &= setting_is_default(member, object);
	}
	if (!s->size)
		return all;
	if (s->max_items)
		return !setting_count(s, object);
	if (s->type == SETTING_ADDRESS)
		return !((const struct address *)value)->family;
	if (s->type == SETTING_TEXT || s->type == SETTING_SERVER_ID)
		return !*(const char *)value;
	return number_load(value, s->size) == s->initial;
}

void settings_init(const struct setting *table, void *object)
{
	for_each_setting(s, table) {
		settings_init(s->members, object);
		if (s->initial)
			number_store(object + s->offset, s->size, s->initial);
	}
}

void settings_free(const struct setting *table, void *object)
{
	for_each_setting(s, table) {
		settings_free(s->members, object);
		if (s->on_heap)
			free(*(void **)(object + s->offset));
	}
}
