// SPDX-License-Identifier: GPL-2.0-only
/* Passes when a GET over TCP, with or without TLS, draws the expected response. */
#include <stdio.h>

#include <curl/curl.h>

#include "response.h"

struct http_probe {
	struct probe probe;
	CURL *transfer;
	struct curl_slist *headers, *destination;
	struct response response;
};

static CURLM *transfers;
static struct event *curl_timer;

static void take_status(struct http_probe *http)
{
	long status = 0;

	curl_easy_getinfo(http->transfer, CURLINFO_RESPONSE_CODE, &status);
	response_take_status(&http->response, &http->probe, status);
}

static void judge(CURL *transfer, CURLcode code)
{
	struct http_probe *http;
	long error = 0;

	curl_easy_getinfo(transfer, CURLINFO_PRIVATE, &http);
	curl_easy_getinfo(transfer, CURLINFO_OS_ERRNO, &error);
	take_status(http);
	if (!code)
		response_end(&http->response, &http->probe);
	else if (error)
		probe_end_errno(&http->probe, error);
	else
		probe_end(&http->probe, PROBE_FAILED, "%s", curl_easy_strerror(code));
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

/* Once the outcome is known, refusing the bytes ends the transfer. */
static size_t take_body(char *data, size_t size, size_t count, void *arg)
{
	struct http_probe *http = arg;

	take_status(http);
	response_take_body(&http->response, &http->probe, data, count);
	return probe_running(&http->probe) ? count : 0;
}

static void use_tls(struct http_probe *http)
{
	CURL *transfer = http->transfer;

	/* libcurl takes the server name from the URL. This keeps it from looking that name up. */
	http->destination =
		checked(curl_slist_append(NULL,
					  text_format("::%s",
						      address_text(&http->probe.path.to).s).s));
	curl_easy_setopt(transfer, CURLOPT_CONNECT_TO, http->destination);
	/* As with QUIC, the question is whether the server works, and not who it is. */
	curl_easy_setopt(transfer, CURLOPT_SSL_VERIFYPEER, 0L);
	curl_easy_setopt(transfer, CURLOPT_SSL_VERIFYHOST, 0L);
	/* A resumed session would hide that the server can no longer make a new one. */
	curl_easy_setopt(transfer, CURLOPT_SSL_SESSIONID_CACHE, 0L);
	curl_easy_setopt(transfer, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
}

static void http_start(struct probe *probe)
{
	const struct check_settings *settings = probe->settings;
	struct http_probe *http = (struct http_probe *)probe;
	char text[CHECK_SNI_MAX + CHECK_PATH_MAX + 100];
	bool tls = settings->kind == CHECK_HTTPS;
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
	if (tls)
		use_tls(http);
	snprintf(text, sizeof(text), "%s://%s%s", tls ? "https" : "http",
		 tls && settings->sni[0] ? settings->sni : address_text(&probe->path.to).s,
		 settings->path);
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
	curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, take_body);
	curl_easy_setopt(transfer, CURLOPT_WRITEDATA, http);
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
	curl_slist_free_all(http->destination);
}

const struct probe_kind http_probe = {
	.size = sizeof(struct http_probe),
	.start = http_start,
	.release = http_release,
};
