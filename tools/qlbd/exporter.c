// SPDX-License-Identifier: GPL-2.0-only
/*
 * Serves /metrics. The library's thread shares nothing with the checks, so a
 * large scrape cannot delay them.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include <microhttpd.h>

#include "common/model/metrics.h"
#include "common/model/state.h"
#include "exporter.h"

#define CONNECTIONS_MAX 32
#define IDLE_SECONDS 20

static struct MHD_Daemon *server;

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned int status,
			       struct MHD_Response *response)
{
	enum MHD_Result result;

	if (!response)
		return MHD_NO;
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
				"text/plain; version=0.0.4; charset=utf-8");
	if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
		MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
	result = MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned int status,
			      const char *why)
{
	return respond(connection, status, MHD_create_response_from_buffer_copy(strlen(why), why));
}

/* Returns false if the query's parameter is there and is neither "true" nor "false". */
static bool read_omission(struct MHD_Connection *connection, const char *name, bool *omit)
{
	const char *value = "true";

	MHD_lookup_connection_value_n(connection, MHD_GET_ARGUMENT_KIND, name, strlen(name), &value,
				      NULL);
	*omit = value && !strcasecmp(value, "false");
	return *omit || (value && !strcasecmp(value, "true"));
}

static int render(struct metrics_filter filter, char **text, size_t *len, struct error *err)
{
	struct config state;
	struct nl *nl;
	FILE *out;
	int ret;

	ret = nl_open(&nl, err) ?: state_read(nl, NULL, NULL, &state, err);
	nl_close(nl);
	if (ret)
		return ret;
	out = open_memstream(text, len);
	if (out) {
		metrics_write(out, &state, filter);
		ret = ferror(out);
		ret |= fclose(out);
	}
	config_free(&state);
	return !out || ret ? error_set(err, -ENOMEM, "out of memory") : 0;
}

static enum MHD_Result handle(void *arg, struct MHD_Connection *connection, const char *url,
			      const char *method, const char *version, const char *upload,
			      size_t *upload_len, void **request)
{
	struct MHD_Response *response = NULL;
	struct metrics_filter filter;
	struct error err;
	char *text = NULL;
	size_t len;

	if (strcmp(url, "/metrics"))
		return refuse(connection, MHD_HTTP_NOT_FOUND, "The metrics are at /metrics\n");
	if (strcmp(method, MHD_HTTP_METHOD_GET) && strcmp(method, MHD_HTTP_METHOD_HEAD))
		return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "Use GET\n");
	if (!read_omission(connection, "backends", &filter.no_backends) ||
	    !read_omission(connection, "zeros", &filter.no_zeros))
		return refuse(connection, MHD_HTTP_BAD_REQUEST, "backends and zeros are true or false\n");
	if (render(filter, &text, &len, &err)) {
		free(text);
		return refuse(connection, MHD_HTTP_SERVICE_UNAVAILABLE, err.text);
	}
	response = MHD_create_response_from_buffer(len, text, MHD_RESPMEM_MUST_FREE);
	if (!response)
		free(text);
	return respond(connection, MHD_HTTP_OK, response);
}

int exporter_start(const struct address *address, struct error *err)
{
	int fd = socket(address->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct sockaddr_storage sa;
	socklen_t len = address_to_sockaddr(address, &sa);
	int on = 1, ret;

	if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) &&
	    !bind(fd, (struct sockaddr *)&sa, len) && !listen(fd, CONNECTIONS_MAX))
		server = MHD_start_daemon(MHD_USE_AUTO_INTERNAL_THREAD, 0, NULL, NULL, handle, NULL,
					  MHD_OPTION_LISTEN_SOCKET, fd,
					  MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX,
					  MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
					  MHD_OPTION_END);
	if (server)
		return 0;
	ret = error_set(err, -EIO, "cannot serve metrics on %s: %s", address_text(address).s,
			strerror(errno));
	if (fd >= 0)
		close(fd);
	return ret;
}

void exporter_stop(void)
{
	if (server)
		MHD_stop_daemon(server);
}
