/* SPDX-License-Identifier: GPL-2.0-only */
/* A sorted list of port ranges, each at some address. Its cost does not depend on their widths. */
#ifndef QLB_SPANS_H
#define QLB_SPANS_H

#include "endpoint.h"

#define QLB_SPANS_MAX	131072

struct qlb_span {
	struct qlb_endpoint first;
	u16 last;
	void *object;	/* the caller's */

	/* Of this and the earlier ones at its address, the one that reaches furthest. */
	const struct qlb_span *furthest;
};

struct qlb_spans {
	struct qlb_span *list;
	unsigned int count;
};

/* The list must be destroyed even if this fails. */
bool qlb_spans_init(struct qlb_spans *spans, size_t capacity);
void qlb_spans_destroy(struct qlb_spans *spans);

/* The caller keeps to the capacity, and sorts the list before it asks anything. */
void qlb_spans_add(struct qlb_spans *spans, const struct qlb_endpoint *first, u16 last,
		   void *object);
void qlb_spans_sort(struct qlb_spans *spans);

/* A span that has @endpoint, or NULL. */
const struct qlb_span *qlb_span_at(const struct qlb_spans *spans,
				   const struct qlb_endpoint *endpoint);
/* An earlier span that overlaps @span, or NULL. Any others overlap that one too. */
const struct qlb_span *qlb_span_overlapped(const struct qlb_spans *spans,
					   const struct qlb_span *span);

#endif
