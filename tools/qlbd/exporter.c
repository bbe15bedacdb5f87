// SPDX-License-Identifier: GPL-2.0-only
/*
 * Serves /metrics, from libmicrohttpd's thread. It shares nothing with the checks, so that
 * a large scrape cannot delay them.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include <microhttpd.h>

#include "common/model/metrics.h"
#include "common/model/state.h"
#include "exporter.h"
#include "module.h"

#define CONNECTIONS_MAX 32
#define IDLE_SECONDS 20
#define ACCEPT_PAUSE_MS 250

struct client {
	TAILQ_ENTRY(client) in_line;
	int fd;				/* -1 once it has been turned out */
};

static struct MHD_Daemon *server;
static struct address served;		/* no family while there is no server */

/*
 * The library stops accepting at its limit, which slow clients could hold for good. So the client
 * that has gone longest without a request is first in this line, and makes room for a newcomer.
 */
static TAILQ_HEAD(, client) line = TAILQ_HEAD_INITIALIZER(line);
static unsigned int line_length;

static void join_line(struct client *client, int fd)
{
	client->fd = fd;
	TAILQ_INSERT_TAIL(&line, client, in_line);
	line_length++;
}

static int leave_line(struct client *client)
{
	int fd = client->fd;

	TAILQ_REMOVE(&line, client, in_line);
	line_length--;
	client->fd = -1;
	return fd;
}

static void track_client(void *arg, struct MHD_Connection *connection, void **context,
			 enum MHD_ConnectionNotificationCode event)
{
	struct client *client = *context;

	if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
		if (client && client->fd >= 0)
			leave_line(client);
		free(client);
		return;
	}
	/* The library sees the end of the stream, and closes it. */
	if (line_length == CONNECTIONS_MAX)
		shutdown(leave_line(TAILQ_FIRST(&line)), SHUT_RDWR);
	*context = xcalloc(1, sizeof(*client));
	join_line(*context,
		  MHD_get_connection_info(connection,
					  MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
}

static void send_to_back(struct MHD_Connection *connection)
{
	struct client *client =
		MHD_get_connection_info(connection,
					MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;

	if (client->fd >= 0)
		join_line(client, leave_line(client));
}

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

	ret = module_open(&nl, err) ?: state_read(nl, NULL, NULL, &state, err);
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
		return refuse(connection, MHD_HTTP_BAD_REQUEST,
			      "backends and zeros are true or false\n");
	send_to_back(connection);
	if (render(filter, &text, &len, &err)) {
		free(text);
		return refuse(connection, MHD_HTTP_SERVICE_UNAVAILABLE, err.text);
	}
	response = MHD_create_response_from_buffer(len, text, MHD_RESPMEM_MUST_FREE);
	if (!response)
		free(text);
	return respond(connection, MHD_HTTP_OK, response);
}

/*
 * When the library cannot accept its only client for want of resources, it logs that and tries
 * again at once. Pausing here keeps it from taking a whole processor. Nothing is printed, since
 * its other messages are about clients' mistakes.
 */
static void pause_if_starved(void *arg, const char *format, va_list args)
{
	if (!line_length &&
	    (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS))
		usleep(1000 * ACCEPT_PAUSE_MS);
}

/* Returns the socket, or a negative errno. */
static int listen_on(const struct address *address)
{
	int fd = socket(address->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct sockaddr_storage sa;
	socklen_t len = address_to_sockaddr(address, &sa);
	int on = 1, error;

	if (fd < 0)
		return -errno;
	if (!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) &&
	    !bind(fd, (struct sockaddr *)&sa, len) && !listen(fd, SOMAXCONN))
		return fd;
	error = errno;
	close(fd);
	return -error;
}

/* The library takes the socket over, even if it fails. */
static int replace_server(int fd, const struct address *address)
{
	exporter_stop();
	/* The limit leaves room for clients that have been turned out and are not closed yet. */
	server = MHD_start_daemon(MHD_USE_EPOLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_USE_ERROR_LOG,
				  0, NULL, NULL, handle, NULL,
				  MHD_OPTION_EXTERNAL_LOGGER, pause_if_starved, NULL,
				  MHD_OPTION_LISTEN_SOCKET, fd,
				  MHD_OPTION_NOTIFY_CONNECTION, track_client, NULL,
				  MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX + 8,
				  MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, MHD_OPTION_END);
	if (!server)
		return -(errno ?: EIO);
	served = *address;
	return 0;
}

int exporter_serve(const struct address *address, struct error *err)
{
	int ret;

	if (!address->family)
		exporter_stop();
	if (!address_compare(address, &served))
		return 0;

	ret = listen_on(address);
	/* If one of the two addresses is a wildcard, it is the old server that is in the way. */
	if (ret == -EADDRINUSE && address->port == served.port) {
		exporter_stop();
		ret = listen_on(address);
	}
	if (ret >= 0)
		ret = replace_server(ret, address);
	return ret ? error_set(err, ret, "cannot serve metrics on %s: %s", address_text(address).s,
			       strerror(-ret)) : 0;
}

void exporter_stop(void)
{
	if (server)
		MHD_stop_daemon(server);
	server = NULL;
	served = (struct address){};
}
