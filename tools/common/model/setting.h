/* SPDX-License-Identifier: GPL-2.0-only */
/* How a row of settings-table.c describes a setting, and access to its value in an object. */
#ifndef QLB_TOOLS_SETTING_H
#define QLB_TOOLS_SETTING_H

#include "common/util/address.h"

/* A server ID or a CID. Unused bytes are zero. */
struct id {
	uint8_t len;
	uint8_t bytes[20];
};

/* "0x5c1e0001" */
struct text server_id_text(const struct id *id);

/* On netlink a number is as wide as its member. */
enum setting_type {
	SETTING_FLAG,		/* bool; a netlink flag, so a request cannot turn it off */
	SETTING_BOOL,		/* bool; a u8 on netlink */
	SETTING_NUMBER,
	SETTING_PORT,		/* uint16_t; in network order on netlink */
	SETTING_DURATION,	/* in milliseconds */
	SETTING_WORD,		/* an index into @words */
	SETTING_SWITCH,		/* the same for auto, true and false; the last two are booleans */
	SETTING_TEXT,		/* an array of char */
	SETTING_ADDRESS,	/* struct address */
	SETTING_SERVER_ID,	/* struct id */
	SETTING_GROUP,		/* a map of @members */
	SETTING_RANGE,		/* two @members, written "first-last" */
	SETTING_FLAG_OR_LIST,	/* two @members: a flag, and a list that implies it */
	SETTING_CHILDREN,	/* objects with a table of their own; only the key is known here */
};

enum setting_trait {
	SETTING_REQUIRED	= 1 << 0,	/* in its group, which is absent without it */
	SETTING_OPTIONAL	= 1 << 1,	/* its default means "none", and is never shown */
	SETTING_ALWAYS_SHOWN	= 1 << 2,	/* even where defaults are left out */
	SETTING_NO_KEY		= 1 << 3,	/* a flag, and shown, but in no file */
	SETTING_FILE_ONLY	= 1 << 4,	/* neither shown nor compared */
	SETTING_PORT_RANGE	= 1 << 5,	/* an address that may have one */
};

enum switch_position { SWITCH_AUTO, SWITCH_ON, SWITCH_OFF };

#define SETTINGS_MAX 64

/* A table has at most SETTINGS_MAX rows, and then an empty one. */
struct setting {
	const char *name;		/* its key, its flag and its JSON field */
	enum setting_type type;
	unsigned int traits;
	uint32_t min, max, initial;	/* the limits and the default of a number */
	const char *const *words;
	const struct setting *members;
	const char *(*fault)(const char *text);	/* why a text is refused, or NULL */
	const char *value_name, *help;	/* for --help */

	size_t offset, size;		/* in the object; the size is one item's */
	size_t max_items, count_offset;	/* of a list */
	bool on_heap;			/* the member points to the list */
	size_t rules_offset, rules_size;	/* in the struct that module/rules checks */
	uint16_t attr;			/* 0 if the kernel is not told */
	/* if a switch is two flags: @attr for true, and this for false */
	uint16_t off_attr;
	const char *attr_name, *off_attr_name;
};

#define for_each_setting(s, table) for (const struct setting *s = (table); s && s->name; s++)

/* A set of a table's rows has a bit for each. */
#define setting_bit(table, row) (1ULL << ((row) - (table)))
const struct setting *setting_named(const struct setting *table, const char *name);

/* What is no list counts as a list of one. */
size_t setting_count(const struct setting *s, const void *object);
void *setting_item(const struct setting *s, const void *object, size_t index);
/* Where to put the next item, or NULL if the list is full. */
void *setting_add(const struct setting *s, void *object);

uint32_t number_load(const void *from, size_t size);
void number_store(void *to, size_t size, uint32_t number);

bool setting_is_default(const struct setting *s, const void *object);
/* Gives a zeroed object its defaults. */
void settings_init(const struct setting *table, void *object);
void settings_free(const struct setting *table, void *object);

#endif
