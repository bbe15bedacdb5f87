/* SPDX-License-Identifier: GPL-2.0-only */
/* Judging an HTTP response of any version, as it arrives. */
#ifndef QLBD_RESPONSE_H
#define QLBD_RESPONSE_H

#include "probe.h"

/* It starts as all zeros. */
struct response {
	bool has_status, has_text;
	size_t length;
	struct md5_ctx md5;
	/* The body's last bytes, since the expected text may lie across two pieces. */
	char window[4 * CHECK_BODY_MAX];
	size_t window_len;
};

/* Each of these ends the probe as soon as the outcome is certain. */
void response_take_status(struct response *response, struct probe *probe, long status);
void response_take_body(struct response *response, struct probe *probe, const void *data,
			size_t len);
void response_end(struct response *response, struct probe *probe);

#endif
