// SPDX-License-Identifier: GPL-2.0-only
/* Writes settings into a request, and reads them from a reply. */
#include "common/netlink/attr.h"
#include "setting-netlink.h"

static void put_switch_as_flag(struct nl *nl, const struct setting *s, uint32_t position)
{
	if (position == SWITCH_ON)
		nl_put_named(nl, s->attr, s->attr_name, "", 0);
	else if (position == SWITCH_OFF)
		nl_put_named(nl, s->off_attr, s->off_attr_name, "", 0);
}

static void put_item(struct nl *nl, const struct setting *s, const void *item)
{
	const struct id *id = item;

	if (s->type == SETTING_ADDRESS)
		nl_put_address_named(nl, s->attr, s->attr_name, item);
	else if (s->type == SETTING_SERVER_ID)
		nl_put_named(nl, s->attr, s->attr_name, id->bytes, id->len);
	else if (s->type == SETTING_TEXT)
		nl_put_str_named(nl, s->attr, s->attr_name, item);
	else if (s->type == SETTING_PORT)
		nl_put_named(nl, s->attr, s->attr_name, &(uint16_t){ htons(*(uint16_t *)item) }, 2);
	else if (s->off_attr)
		put_switch_as_flag(nl, s, number_load(item, s->size));
	else if (s->type != SETTING_FLAG)
		nl_put_named(nl, s->attr, s->attr_name, item, s->size);
	else if (*(const bool *)item)
		nl_put_named(nl, s->attr, s->attr_name, "", 0);
}

void settings_put(struct nl *nl, const struct setting *table, const void *object, uint64_t wanted)
{
	for_each_setting(s, table) {
		size_t count = setting_count(s, object);
		bool is_wanted = wanted & setting_bit(table, s);

		settings_put(nl, s->members, object, is_wanted ? UINT64_MAX : 0);
		if (!s->attr || (!is_wanted && setting_is_default(s, object)))
			continue;
		for (size_t i = 0; i < count; i++)
			put_item(nl, s, setting_item(s, object, i));
		/* One empty item clears a list. */
		if (!count)
			nl_put_named(nl, s->attr | (s->type == SETTING_ADDRESS ? NLA_F_NESTED : 0),
				     s->attr_name, "", 0);
	}
}

static void get_item(const struct nlattr *attr, const struct setting *s, void *item)
{
	struct id *id = item;

	if (s->type == SETTING_ADDRESS)
		*(struct address *)item = attr_address(attr);
	else if (s->type == SETTING_SERVER_ID)
		id->len = attr_bytes(attr, id->bytes, sizeof(id->bytes));
	else if (s->type == SETTING_TEXT)
		attr_copy_str_sized(item, s->size, attr);
	else if (s->type == SETTING_PORT)
		*(uint16_t *)item = ntohs(attr_uint(attr));
	else if (s->off_attr)
		number_store(item, s->size, SWITCH_ON);
	else
		number_store(item, s->size, s->type == SETTING_FLAG ? 1 : attr_uint(attr));
}

void settings_get(const struct nlmsghdr *msg, const struct setting *table, void *object)
{
	const struct nlattr *attr;

	settings_init(table, object);
	for_each_setting(s, table) {
		settings_get(msg, s->members, object);
		attr_for_each(attr, msg) {
			void *item;

			if (s->off_attr && mnl_attr_get_type(attr) == s->off_attr)
				number_store(object + s->offset, s->size, SWITCH_OFF);
			if (mnl_attr_get_type(attr) != s->attr ||
			    (s->type == SETTING_TEXT && !*attr_str(attr)))
				continue;
			item = setting_add(s, object);
			if (item)
				get_item(attr, s, item);
		}
	}
}
