// SPDX-License-Identifier: GPL-2.0-only
/* Passes when a plain HTTP GET draws a good status. */
#include <stdio.h>

#include <curl/curl.h>

#include "probe.h"

struct http_probe {
	struct probe probe;
	CURL *transfer;
	struct curl_slist *headers;
};

static CURLM *transfers;
static struct event *curl_timer;

static void judge(CURL *transfer, CURLcode code)
{
	long status = 0, error = 0;
	struct probe *probe;

	curl_easy_getinfo(transfer, CURLINFO_PRIVATE, &probe);
	curl_easy_getinfo(transfer, CURLINFO_RESPONSE_CODE, &status);
	curl_easy_getinfo(transfer, CURLINFO_OS_ERRNO, &error);
	if (status >= 200)
		probe_judge_status(probe, status);
	else if (error)
		probe_end_errno(probe, error);
	else
		probe_end(probe, PROBE_FAILED, "%s", curl_easy_strerror(code));
}

static void advance(int fd, short what, void *arg)
{
	int flags = (what & EV_READ ? CURL_CSELECT_IN : 0) |
		    (what & EV_WRITE ? CURL_CSELECT_OUT : 0);
	CURLMsg *message;
	int left;

	curl_multi_socket_action(transfers, what & EV_TIMEOUT ? CURL_SOCKET_TIMEOUT : fd, flags,
				 &left);
	while ((message = curl_multi_info_read(transfers, &left)))
		judge(message->easy_handle, message->data.result);
}

static int watch_socket(CURL *transfer, curl_socket_t fd, int action, void *arg, void *old)
{
	short what = (action & CURL_POLL_IN ? EV_READ : 0) |
		     (action & CURL_POLL_OUT ? EV_WRITE : 0);

	loop_forget(old);
	curl_multi_assign(transfers, fd, what ? loop_watch(fd, what, advance, NULL) : NULL);
	return 0;
}

static int set_timer(CURLM *multi, long delay_ms, void *arg)
{
	if (delay_ms < 0)
		event_del(curl_timer);
	else
		loop_arm(curl_timer, delay_ms);
	return 0;
}

int http_probes_init(void)
{
	if (curl_global_init(CURL_GLOBAL_NOTHING))
		return -1;
	transfers = curl_multi_init();
	if (!transfers)
		return -1;
	curl_timer = loop_timer(LOOP_TRAFFIC, advance, NULL);
	curl_multi_setopt(transfers, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(transfers, CURLMOPT_TIMERFUNCTION, set_timer);
	return 0;
}

static curl_socket_t open_socket(void *probe, curlsocktype purpose, struct curl_sockaddr *to)
{
	return probe_socket(probe, SOCK_STREAM);
}

/* The status is all that counts, so the body's first bytes end the transfer. */
static size_t refuse_body(char *data, size_t size, size_t count, void *arg)
{
	return 0;
}

static void http_start(struct probe *probe)
{
	const struct check_settings *settings = probe->settings;
	struct http_probe *http = (struct http_probe *)probe;
	char text[SETTINGS_PATH_MAX + 100];
	CURL *transfer = curl_easy_init();

	if (!transfer) {
		probe_end(probe, PROBE_NOT_MADE, "out of memory");
		return;
	}
	http->transfer = transfer;
	if (settings->sni[0]) {
		snprintf(text, sizeof(text), "Host: %s", settings->sni);
		http->headers = curl_slist_append(NULL, text);
	}
	snprintf(text, sizeof(text), "http://%s%s", address_text(&probe->path.to).s, settings->path);
	curl_easy_setopt(transfer, CURLOPT_URL, text);
	curl_easy_setopt(transfer, CURLOPT_HTTPHEADER, http->headers);
	curl_easy_setopt(transfer, CURLOPT_USERAGENT, "qlbd");
	curl_easy_setopt(transfer, CURLOPT_PROXY, "");
	curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(transfer, CURLOPT_FORBID_REUSE, 1L);
	/* Backends in the direct and tunnel modes all have the same URL. */
	curl_easy_setopt(transfer, CURLOPT_FRESH_CONNECT, 1L);
	curl_easy_setopt(transfer, CURLOPT_OPENSOCKETFUNCTION, open_socket);
	curl_easy_setopt(transfer, CURLOPT_OPENSOCKETDATA, probe);
	curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, refuse_body);
	curl_easy_setopt(transfer, CURLOPT_PRIVATE, probe);
	if (curl_multi_add_handle(transfers, transfer))
		probe_end(probe, PROBE_NOT_MADE, "out of memory");
}

static void http_release(struct probe *probe)
{
	struct http_probe *http = (struct http_probe *)probe;

	curl_multi_remove_handle(transfers, http->transfer);
	curl_easy_cleanup(http->transfer);
	curl_slist_free_all(http->headers);
}

const struct probe_kind http_probe = {
	.size = sizeof(struct http_probe),
	.start = http_start,
	.release = http_release,
};
