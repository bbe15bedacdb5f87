// SPDX-License-Identifier: GPL-2.0-only
/* A sorted list of port ranges, in which the rules find overlaps and packets their role. */

#include "environment.h"
#include "spans.h"

bool qlb_spans_init(struct qlb_spans *spans, size_t capacity)
{
	spans->count = 0;
	spans->list = allocate(capacity + 1, sizeof(*spans->list));
	return spans->list;
}

void qlb_spans_destroy(struct qlb_spans *spans)
{
	kvfree(spans->list);
}

void qlb_spans_add(struct qlb_spans *spans, const struct qlb_endpoint *first, u16 last,
		   void *object)
{
	spans->list[spans->count++] = (struct qlb_span){
		.first = *first, .last = last, .object = object
	};
}

static int compare_endpoints(const struct qlb_endpoint *a, const struct qlb_endpoint *b)
{
	int i;

	for (i = 0; i < 4; i++)
		if (a->addr.all[i] != b->addr.all[i])
			return a->addr.all[i] < b->addr.all[i] ? -1 : 1;
	return a->family - b->family ?: a->protocol - b->protocol ?:
	       ntohs(a->port) - ntohs(b->port);
}

/* The objects settle a tie, so that the kernel's sort and the C library's agree. */
static int compare_spans(const void *left, const void *right)
{
	const struct qlb_span *a = left, *b = right;

	return compare_endpoints(&a->first, &b->first) ?:
	       (a->object > b->object) - (a->object < b->object);
}

/* For a span that begins no later than @endpoint. */
static const struct qlb_span *reaching(const struct qlb_span *span,
				       const struct qlb_endpoint *endpoint)
{
	return span->furthest->last >= ntohs(endpoint->port) &&
	       qlb_differ_only_in_port(&span->first, endpoint) ? span->furthest : NULL;
}

const struct qlb_span *qlb_span_overlapped(const struct qlb_spans *spans,
					   const struct qlb_span *span)
{
	return span > spans->list ? reaching(span - 1, &span->first) : NULL;
}

void qlb_spans_sort(struct qlb_spans *spans)
{
	const struct qlb_span *earlier;
	struct qlb_span *span;

	if (!spans->count)
		return;

	sort_array(spans->list, spans->count, sizeof(*span), compare_spans);
	for (span = spans->list; span < spans->list + spans->count; span++) {
		earlier = qlb_span_overlapped(spans, span);
		span->furthest = earlier && earlier->last >= span->last ? earlier : span;
	}
}

const struct qlb_span *qlb_span_at(const struct qlb_spans *spans,
				   const struct qlb_endpoint *endpoint)
{
	unsigned int low = 0, high = spans->count, middle;

	while (low < high) {
		middle = (low + high) / 2;
		if (compare_endpoints(&spans->list[middle].first, endpoint) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? reaching(&spans->list[low - 1], endpoint) : NULL;
}
