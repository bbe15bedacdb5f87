/* SPDX-License-Identifier: GPL-2.0-only */
/* The format of the file in which flows wait between a stop and a start. */
#ifndef QLBADM_RESTART_STORE_H
#define QLBADM_RESTART_STORE_H

#include <libmnl/libmnl.h>

#include "common/model/config.h"
#include "common/util/error.h"

#define STORE_MAGIC	"qlbflows"
#define STORE_VERSION	1
#define STORE_BLOCK_MAX	(36 * 1024)

struct store_header {
	char magic[8];
	uint32_t version;
};

/* It is followed by @len bytes of netlink attributes. */
struct store_block {
	uint64_t checksum;		/* of the rest, and of the attributes */
	uint64_t written_ms;		/* by CLOCK_BOOTTIME */
	uint32_t type, len;
};

/* Flows are of use only where, and in the boot in which, they were saved. */
struct store_origin {
	struct text boot;
	uint64_t namespace;
};

struct store {
	FILE *file;
	struct store_block block;
	struct nlmsghdr *msg;		/* holds the block's attributes */

	const char *service;		/* whose flows are being written, or NULL */
	int write_error;

	struct config config;		/* as it was read: the listeners and backends */
	bool unread;			/* the block has been read ahead */
};

uint64_t store_checksum(const struct store_block *block, const void *attributes);

/* Either of store_begin() and store_open() takes @file over, even if it fails. */
void store_begin(struct store *store, FILE *file, const struct store_origin *origin,
		 const struct config *config);
/* The flows that follow are this service's, or with NULL those of no service. */
void store_set_service(struct store *store, const char *service);
/* Gives a message to which one QLB_A_FLOWS_FLOW may be added. */
struct nlmsghdr *store_add(struct store *store);
/* Returns 0, or the negative errno of the first write that failed. */
int store_end(struct store *store);

/* Some of one service's flows. */
struct store_batch {
	const struct service *service;	/* in the store's configuration, or NULL */
	const struct nlmsghdr *flows;	/* its attributes of type QLB_A_FLOWS_FLOW */
	uint32_t age_ms;
};

/* ESTALE means that the file is from another boot or namespace. */
int store_open(struct store *store, FILE *file, const struct store_origin *origin,
	       struct error *err);
/* Returns 1 with a batch, 0 at the end, or a negative errno. */
int store_next(struct store *store, struct store_batch *batch, struct error *err);

void store_close(struct store *store);

/* Adds an address in the form that the netlink family has for it. */
void store_put_address(struct nlmsghdr *msg, uint16_t type, const struct address *address);

#endif
