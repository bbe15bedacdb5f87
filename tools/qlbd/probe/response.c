// SPDX-License-Identifier: GPL-2.0-only
/* Compares an HTTP response's status and body with what the settings expect. */
#include <string.h>
#include <strings.h>

#include "response.h"

#define BODY_MAX (1 << 20)

static bool is_expected(const struct expected_response *expected, long status)
{
	static const uint8_t none[sizeof(expected->statuses)];

	if (!memcmp(expected->statuses, none, sizeof(none)))
		return status < 400;
	return status <= CHECK_STATUS_MAX && isset(expected->statuses, status);
}

void response_take_status(struct response *response, struct probe *probe, long status)
{
	const struct expected_response *expected = &probe->settings->expected;

	/* A status below 200 only announces that the real one is to follow. */
	if (status < CHECK_STATUS_MIN || response->has_status)
		return;
	response->has_status = true;
	md5_init(&response->md5);
	probe->awaiting = "complete body";
	if (!is_expected(expected, status))
		probe_end(probe, PROBE_FAILED, "HTTP status %ld", status);
	else if (!*expected->body && !*expected->body_md5)
		probe_pass(probe);
}

static void look_for(struct response *response, const char *text, const char *data, size_t len)
{
	size_t text_len = strlen(text);

	while (len && !response->has_text) {
		size_t taken = MIN(len, sizeof(response->window) - response->window_len);
		size_t filled = response->window_len + taken;

		memcpy(response->window + response->window_len, data, taken);
		response->has_text = memmem(response->window, filled, text, text_len);
		response->window_len = MIN(filled, text_len);
		memmove(response->window, response->window + filled - response->window_len,
			response->window_len);
		data += taken;
		len -= taken;
	}
}

void response_take_body(struct response *response, struct probe *probe, const void *data,
			size_t len)
{
	const struct expected_response *expected = &probe->settings->expected;
	size_t taken = MIN(len, BODY_MAX - response->length);

	if (!probe_running(probe) || !response->has_status)
		return;
	response->length += taken;
	look_for(response, expected->body, data, taken);
	if (*expected->body_md5)
		md5_update(&response->md5, taken, data);
	else if (response->has_text)
		probe_pass(probe);
	if (taken < len)
		probe_end(probe, PROBE_FAILED, "the body is longer than %d MiB", BODY_MAX >> 20);
}

void response_end(struct response *response, struct probe *probe)
{
	const struct expected_response *expected = &probe->settings->expected;
	uint8_t digest[MD5_DIGEST_SIZE];
	struct text md5;

	if (!response->has_status) {
		probe_end(probe, PROBE_FAILED, "the response has no status");
		return;
	}
	md5_digest(&response->md5, sizeof(digest), digest);
	md5 = text_hex(digest, sizeof(digest));
	if (*expected->body && !response->has_text)
		probe_end(probe, PROBE_FAILED, "the body lacks \"%.100s\"",
			  text_escape(expected->body).s);
	else if (*expected->body_md5 && strcasecmp(md5.s, expected->body_md5))
		probe_end(probe, PROBE_FAILED, "the body's MD5 is %s", md5.s);
	else
		probe_pass(probe);
}
