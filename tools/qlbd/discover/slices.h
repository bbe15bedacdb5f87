/* SPDX-License-Identifier: GPL-2.0-only */
/* A copy of one Service's EndpointSlices, kept from lists and watch events. It does no I/O. */
#ifndef QLBD_DISCOVER_SLICES_H
#define QLBD_DISCOVER_SLICES_H

#include "json-stream.h"
#include "members.h"
#include "question.h"

struct slices {
	const struct question *question;
	struct slice *items;
	size_t count, n_endpoints;
	bool changed;			/* for the caller to clear */

	/* Both are opaque. */
	char version[256];		/* from which to watch */
	char next_page[4096];		/* empty after a list's last page */
};

/* The API's Status, which tells of a failure. */
struct api_status {
	int code;			/* as in HTTP; 0 if there was no answer */
	uint32_t retry_after_s;
};

/* After a failure of either, the copy is of no more use. */
int slices_read_page(struct slices *slices, struct json_object *page, struct error *err);
/* An event that is itself an error leaves the copy good, fills @status in, and is EREMOTE. */
int slices_read_event(struct slices *slices, struct json_object *event, struct api_status *status,
		      struct error *err);

void slices_list_members(const struct slices *slices, struct members *members);
/* Leaves an empty copy, for the same question. */
void slices_clear(struct slices *slices);

#endif
