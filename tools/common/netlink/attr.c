// SPDX-License-Identifier: GPL-2.0-only
/* Reads values from netlink attributes, checking each one's size. */
#include <linux/qlb.h>
#include <stdio.h>
#include <string.h>

#include "attr.h"

uint64_t attr_uint(const struct nlattr *attr)
{
	switch (attr ? mnl_attr_get_payload_len(attr) : 0) {
	case sizeof(uint8_t):
		return mnl_attr_get_u8(attr);
	case sizeof(uint16_t):
		return mnl_attr_get_u16(attr);
	case sizeof(uint32_t):
		return mnl_attr_get_u32(attr);
	case sizeof(uint64_t):
		return mnl_attr_get_u64(attr);
	}
	return 0;
}

const char *attr_str(const struct nlattr *attr)
{
	return attr && !mnl_attr_validate(attr, MNL_TYPE_NUL_STRING) ? mnl_attr_get_str(attr) : "";
}

void attr_copy_str_sized(char *to, size_t size, const struct nlattr *attr)
{
	snprintf(to, size, "%s", attr_str(attr));
}

size_t attr_bytes(const struct nlattr *attr, void *to, size_t size)
{
	if (!attr || mnl_attr_get_payload_len(attr) > size)
		return 0;
	memcpy(to, mnl_attr_get_payload(attr), mnl_attr_get_payload_len(attr));
	return mnl_attr_get_payload_len(attr);
}

const struct nlattr *attr_find(const struct nlattr *nest, uint16_t type)
{
	const struct nlattr *attr, *found = NULL;

	if (!nest)
		return NULL;
	mnl_attr_for_each_nested(attr, nest)
		if (mnl_attr_get_type(attr) == type)
			found = attr;
	return found;
}

struct address attr_address(const struct nlattr *nest)
{
	struct address address = {
		.port = ntohs(attr_uint(attr_find(nest, QLB_A_ADDRESS_PORT))),
		.last_port = ntohs(attr_uint(attr_find(nest, QLB_A_ADDRESS_LAST_PORT))),
	};

	if (attr_bytes(attr_find(nest, QLB_A_ADDRESS_IPV4), &address.v4, sizeof(address.v4)))
		address.family = AF_INET;
	else if (attr_bytes(attr_find(nest, QLB_A_ADDRESS_IPV6), &address.v6, sizeof(address.v6)))
		address.family = AF_INET6;
	return address;
}

void attr_index(const struct nlmsghdr *msg, const struct nlattr **by_type, size_t count)
{
	const struct nlattr *attr;

	attr_for_each(attr, msg)
		if (mnl_attr_get_type(attr) < count)
			by_type[mnl_attr_get_type(attr)] = attr;
}
