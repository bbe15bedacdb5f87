/* SPDX-License-Identifier: GPL-2.0-only */
/* Walking the namespace's conntrack entries. */
#ifndef QLB_TOOLS_CONNTRACK_H
#define QLB_TOOLS_CONNTRACK_H

#include "common/util/address.h"
#include "common/util/error.h"

/* A conntrack entry, as its original direction sees it. */
struct conntrack_entry {
	uint8_t protocol;
	struct address source, destination;
	struct address reply_source;	/* the destination after NAT */
	struct address reply_destination;	/* the source after NAT */
	uint16_t zone;
	bool zone_is_original_only;	/* as qlb's are */
	uint32_t timeout_s;
	bool answered;			/* it has seen a reply */
	bool established;		/* in TCP's state of that name */
};

typedef void conntrack_fn(const struct conntrack_entry *entry, void *arg);

/* Calls @fn for each entry in this network namespace. */
int conntrack_dump(conntrack_fn *fn, void *arg, struct error *err);

/* The value of net.netfilter.nf_conntrack_NAME, or 0. */
uint64_t conntrack_setting(const char *name);

#endif
