/* SPDX-License-Identifier: GPL-2.0-only */
/* A scratch table of who holds each address or server ID, in which the rules find clashes. */
#ifndef QLB_HOLDERS_H
#define QLB_HOLDERS_H

#include "settings.h"

#define QLB_HOLDER_KEY_LEN	sizeof(struct qlb_endpoint)

struct qlb_holder {
	u8 key[QLB_HOLDER_KEY_LEN];
	u8 use;			/* the caller's; zero until it has been set */
	const char *service;
	const char *backend;
	void *object;		/* the caller's too */
};

struct qlb_holders {
	struct qlb_holder *holders;
	u32 *buckets;		/* open addressing: an index into the holders, plus one */
	u32 count, mask;
};

/* The table must be destroyed even if this fails. */
bool qlb_holders_init(struct qlb_holders *table, size_t capacity);
void qlb_holders_destroy(struct qlb_holders *table);

/* Adds the key if it is new. The caller keeps to the capacity. */
struct qlb_holder *qlb_holder_of(struct qlb_holders *table, const void *key, size_t len);

#endif
