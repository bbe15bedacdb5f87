/* SPDX-License-Identifier: GPL-2.0-only */
/* A source's answer: the servers that it lists, whatever kind of source it is. */
#ifndef QLBD_DISCOVER_MEMBERS_H
#define QLBD_DISCOVER_MEMBERS_H

#include <linux/qlb.h>

#include "common/util/address.h"

#define MEMBERS_MAX QLB_BACKENDS_MAX

/* The best is first. */
enum standing {
	MEMBER_READY,
	MEMBER_LAST_RESORT,	/* it is terminating, but would still serve new clients */
	MEMBER_TERMINATING,	/* it may have connections, through any balancer */
	MEMBER_UNREADY,		/* it is starting, or has fallen ill */
};

struct member {
	char name[QLB_NAME_MAX + 1];	/* fit to be a backend's */
	struct address addresses[2];	/* IPv4 and IPv6; one may be absent, and so may the ports */
	uint16_t weight;		/* 0 is the least share, as in an SRV record */
	uint16_t priority;		/* the lowest is preferred */
	uint16_t tcp_port;		/* 0 for the addresses' own */
	enum standing standing;
	const char *fault;		/* why the source's entry is of no use, or NULL */
};

/* A server that an SRV record still lists, but whose address DNS no longer gives. */
struct doubt {
	char name[QLB_NAME_MAX + 1];	/* as a member it had this; empty if it never was one */
	uint16_t priority, weight;
	bool denied;			/* DNS did not fail, but said that there is no address */
};

struct members {
	struct member *items;
	size_t count;
	struct doubt *doubts;
	size_t n_doubts;
};

/* "192.0.2.1" or "2001:db8::1", with "@443" if @with_port and it has one. */
void name_after_address(char name[QLB_NAME_MAX + 1], const struct address *address, bool with_port);

/* Sorts them and makes the names unique, with the same result for any order of the answer. */
void members_settle(struct members *members);
const struct doubt *members_find_doubt(const struct members *members, const char *name);
bool members_equal(const struct members *a, const struct members *b);
void members_free(struct members *members);

#endif
