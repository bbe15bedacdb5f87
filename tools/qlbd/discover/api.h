/* SPDX-License-Identifier: GPL-2.0-only */
/* One request to the Kubernetes API server, whose answer is a stream of JSON objects. */
#ifndef QLBD_DISCOVER_API_H
#define QLBD_DISCOVER_API_H

#include "slices.h"
#include "source.h"

struct api_request {
	const char *path;
	const char *parameters[8];	/* "name=value", not yet escaped; the rest are NULL */
	uint32_t timeout_s;		/* for all of it */

	json_stream_fn *take;
	/* If set, called after each batch of objects, and once a second, while all is well. */
	void (*progress)(void *arg);
	void *arg;

	struct api_status status;	/* of the response */
};

/*
 * Returns 0 if the status was 200 and the answer has ended. Otherwise it returns what @take did, or
 *   ECANCELED     the source was stopped
 *   ECONNABORTED  no connection was made, or it broke
 *   ETIMEDOUT     the server was too slow
 *   EREMOTE       the status was another
 */
int api_get(struct source *source, struct api_request *request, struct error *err);

#endif
