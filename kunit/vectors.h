/* SPDX-License-Identifier: GPL-2.0-only */
/* Known CIDs for each format, and what they decode to. */
#ifndef QLB_VECTORS_H
#define QLB_VECTORS_H

#include "../module/codec/cid.h"

/* Byte strings are hex. */
struct cid_vector {
	const char *name;
	struct qlb_cid_spec spec;
	u8 min_len;
	const char *key;
	const char *cid;
	const char *server_id;	/* NULL if the layout must reject the CID */
	const char *clear;	/* the CID before it was encrypted */
};

extern const struct cid_vector cid_vectors[];
extern const size_t cid_vector_count;

#endif
