// SPDX-License-Identifier: GPL-2.0-only
/* Finds the API server and the credentials anew for each request, so that both may rotate. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include <curl/curl.h>

#include "api.h"
#include "libqlb/bom.h"

#define POD_CREDENTIALS "/var/run/secrets/kubernetes.io/serviceaccount/"
#define AUTHORIZATION "Authorization: Bearer "
#define TOKEN_MAX 16384
/* So much of a token is enough to know it in an error message. */
#define TOKEN_SAMPLE 16
#define CONNECT_TIMEOUT_S 10L
/* With TCP's nine probes, a server that has vanished is noticed within half a minute. */
#define KEEPALIVE_IDLE_S 10L
#define KEEPALIVE_INTERVAL_S 2L
#define TURN_MS 1000

struct transfer {
	struct api_request *request;
	CURL *curl;
	CURLU *url;
	struct curl_slist headers[2];
	char authorization[sizeof(AUTHORIZATION) + TOKEN_MAX + 1];
	char curl_error[CURL_ERROR_SIZE];
	struct json_stream stream;
	char complaint[200];		/* the message that came with a bad status */
	int ret;			/* of the stream */
	struct error *err;
};

/*
 * The file that qlbd.yaml names, or systemd's credential, or the pod's; empty if there is none.
 * The pod's are for its own cluster alone.
 */
static struct long_text find_file(const struct discover_settings *settings, const char *chosen,
				  const char *credential, const char *in_pod)
{
	const char *directory = getenv("CREDENTIALS_DIRECTORY");
	struct long_text path = {};

	if (*chosen) {
		text_add(&path, "", "%s", chosen);
		return path;
	}
	if (directory)
		text_add(&path, "", "%s/%s", directory, credential);
	if (access(path.s, F_OK))
		snprintf(path.s, sizeof(path.s), "%s",
			 *settings->server || access(in_pod, F_OK) ? "" : in_pod);
	return path;
}

/* Moves the token to the start of @text. */
static const char *trim_token(char *text, size_t len)
{
	const char *start = text, *end = text + len;

	if (len > TOKEN_MAX)
		return "it is too long for a token";
	start += qlb_bom_length(text, len);
	while (start < end && isspace((unsigned char)*start))
		start++;
	while (start < end && isspace((unsigned char)end[-1]))
		end--;
	for (const char *c = start; c < end; c++)
		if (!isgraph((unsigned char)*c))
			return "a token is one word of printable ASCII";
	memmove(text, start, end - start);
	text[end - start] = 0;
	return *text ? NULL : "it is empty";
}

static int read_token(const struct discover_settings *settings, char token[TOKEN_MAX + 1],
		      struct error *err)
{
	struct long_text path = find_file(settings, settings->token_file, "qlbd.kubernetes-token",
					  POD_CREDENTIALS "token");
	const char *fault;
	ssize_t len;
	int fd;

	if (!*path.s)
		return error_set(err, -ECONNABORTED,
				 "there is no token: give qlbd the credential qlbd.kubernetes-token, or set token-file in qlbd.yaml");
	fd = open(path.s, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	len = fd < 0 ? -1 : read(fd, token, TOKEN_MAX + 1);
	fault = len < 0 ? strerror(errno) : trim_token(token, len);
	if (fd >= 0)
		close(fd);
	return fault ? error_set(err, -ECONNABORTED, "%.200s: %s", path.s, fault) : 0;
}

static int make_url(struct transfer *transfer, const char *server)
{
	const char *host = getenv("KUBERNETES_SERVICE_HOST"),
		   *port = getenv("KUBERNETES_SERVICE_PORT");
	const struct api_request *request = transfer->request;
	struct long_text url = {};
	CURLUcode code;

	if (*server)
		text_add(&url, "", "%s%s", server, request->path);
	else if (host && port)
		text_add(&url, "", strchr(host, ':') ? "https://[%s]:%s%s" : "https://%s:%s%s",
			 host, port, request->path);
	else
		return error_set(transfer->err, -ECONNABORTED,
				 "qlbd is not in a pod, so qlbd.yaml must name the API server");
	code = curl_url_set(transfer->url, CURLUPART_URL, url.s, 0);
	for (const char *const *parameter = request->parameters; !code && *parameter; parameter++)
		code = curl_url_set(transfer->url, CURLUPART_QUERY, *parameter,
				    CURLU_APPENDQUERY | CURLU_URLENCODE);
	return code ? error_set(transfer->err, -ECONNABORTED, "the API server's URL: %s",
				curl_url_strerror(code)) : 0;
}

static long status_of(const struct transfer *transfer)
{
	long status = 0;

	curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
	return status;
}

static int take_object(struct json_object *object, void *arg, struct error *err)
{
	struct transfer *transfer = arg;

	if (status_of(transfer) == 200)
		return transfer->request->take(object, transfer->request->arg, err);
	snprintf(transfer->complaint, sizeof(transfer->complaint), "%s",
		 json_member_text(object, "message"));
	return -EREMOTE;
}

static size_t receive(char *data, size_t size, size_t count, void *arg)
{
	struct transfer *transfer = arg;

	transfer->ret = json_stream_feed(&transfer->stream, data, count, transfer->err);
	return transfer->ret ? CURL_WRITEFUNC_ERROR : count;
}

/* libcurl verifies the certificate and its name, and follows no redirect, unless told otherwise. */
static int prepare(struct transfer *transfer, const struct discover_settings *settings)
{
	struct long_text ca = find_file(settings, settings->ca_file, "qlbd.kubernetes-ca",
					POD_CREDENTIALS "ca.crt");
	CURL *curl = transfer->curl;
	int ret;

	memcpy(transfer->authorization, AUTHORIZATION, strlen(AUTHORIZATION));
	ret = make_url(transfer, settings->server) ?:
	      read_token(settings, transfer->authorization + strlen(AUTHORIZATION), transfer->err);
	if (ret)
		return ret;
	transfer->headers[0] = (struct curl_slist){ transfer->authorization,
						    &transfer->headers[1] };
	transfer->headers[1] = (struct curl_slist){ "Accept: application/json", NULL };

	if (curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "https") ||
	    curl_easy_setopt(curl, CURLOPT_PROXY, "") ||
	    (*ca.s && curl_easy_setopt(curl, CURLOPT_CAINFO, ca.s)))
		return error_set(transfer->err, -ECONNABORTED,
				 "libcurl cannot make HTTPS requests");
	if (*ca.s)
		curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
	curl_easy_setopt(curl, CURLOPT_CURLU, transfer->url);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "qlbd/" QLB_VERSION);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	/* Stopping need not wait for the server's name to be resolved. */
	curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)transfer->request->timeout_s);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->curl_error);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
	return 0;
}

static int judge(struct transfer *transfer, CURLcode code)
{
	struct api_status *status = &transfer->request->status;
	long http = status_of(transfer);
	curl_off_t pause_s = 0;

	if (http && http != 200) {
		curl_easy_getinfo(transfer->curl, CURLINFO_RETRY_AFTER, &pause_s);
		*status = (struct api_status){ http, MIN(MAX(pause_s, 0), UINT32_MAX) };
		return error_set(transfer->err, -EREMOTE,
				 "the API server answers with status %ld%s%s",
				 http, *transfer->complaint ? ": " : "", transfer->complaint);
	}
	if (transfer->ret)
		return transfer->ret;
	if (code)
		return error_set(transfer->err,
				 code == CURLE_OPERATION_TIMEDOUT ? -ETIMEDOUT : -ECONNABORTED,
				 "the API server: %s",
				 *transfer->curl_error ? transfer->curl_error :
							 curl_easy_strerror(code));
	if (transfer->stream.bytes)
		return error_set(transfer->err, -ECONNABORTED,
				 "the API server's answer is cut short");
	return 0;
}

static int perform(struct source *source, struct transfer *transfer, CURLM *multi)
{
	struct curl_waitfd wakeup = { .fd = source->wakeup, .events = CURL_WAIT_POLLIN };
	struct api_request *request = transfer->request;
	CURLMcode code = curl_multi_add_handle(multi, transfer->curl);
	int count, wait_ms;

	while (!code) {
		const CURLMsg *done;

		code = curl_multi_perform(multi, &count);
		done = curl_multi_info_read(multi, &count);
		if (done)
			return judge(transfer, done->data.result);
		if (request->progress && status_of(transfer) == 200)
			request->progress(request->arg);
		wait_ms = source_turn(source, TURN_MS);
		if (wait_ms < 0)
			return -ECANCELED;
		code = code ?: curl_multi_poll(multi, &wakeup, 1, wait_ms, NULL);
	}
	return error_set(transfer->err, -ECONNABORTED, "libcurl: %s", curl_multi_strerror(code));
}

/* The server's words are shown and logged, and a proxy's might quote the request. */
static void hide_token(struct error *err, const char *token)
{
	char *found = *token ? memmem(err->text, strlen(err->text), token,
				      strnlen(token, TOKEN_SAMPLE)) : NULL;

	if (found)
		*found = 0;
}

int api_get(struct source *source, struct api_request *request, struct error *err)
{
	struct transfer transfer = {
		.request = request,
		.curl = curl_easy_init(),
		.url = curl_url(),
		.stream = { .take = take_object, .arg = &transfer },
		.err = err,
	};
	CURLM *multi = curl_multi_init();
	int ret;

	*err = (struct error){};
	if (!multi || !transfer.curl || !transfer.url)
		ret = error_set(err, -ECONNABORTED, "cannot set up a request");
	else
		ret = prepare(&transfer, &source->settings);
	if (!ret) {
		ret = perform(source, &transfer, multi);
		hide_token(err, transfer.authorization + strlen(AUTHORIZATION));
		curl_multi_remove_handle(multi, transfer.curl);
	}
	curl_easy_cleanup(transfer.curl);
	curl_multi_cleanup(multi);
	curl_url_cleanup(transfer.url);
	json_stream_free(&transfer.stream);
	explicit_bzero(transfer.authorization, sizeof(transfer.authorization));
	return ret;
}
