/* SPDX-License-Identifier: GPL-2.0-only */
/* Reading replies. An attribute of the wrong size reads as zero or empty. */
#ifndef QLB_TOOLS_ATTR_H
#define QLB_TOOLS_ATTR_H

#include <libmnl/libmnl.h>
#include <linux/genetlink.h>

#include "common/util/address.h"

#define attr_for_each(attr, msg) mnl_attr_for_each(attr, msg, GENL_HDRLEN)

uint64_t attr_uint(const struct nlattr *attr);		/* of any width, in host order */
const char *attr_str(const struct nlattr *attr);
struct address attr_address(const struct nlattr *nest);
/* Returns how many bytes it copied: all, or none if there are more than @size. */
size_t attr_bytes(const struct nlattr *attr, void *to, size_t size);

#define attr_copy_str(to, attr) attr_copy_str_sized(to, sizeof(to), attr)
void attr_copy_str_sized(char *to, size_t size, const struct nlattr *attr);

/* The last attribute of a type in a nest, or NULL; the readers above accept NULL. */
const struct nlattr *attr_find(const struct nlattr *nest, uint16_t type);
/* The same for each type of a message, into a zeroed array. */
void attr_index(const struct nlmsghdr *msg, const struct nlattr **by_type, size_t count);

#endif
