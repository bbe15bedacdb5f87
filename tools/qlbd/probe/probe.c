// SPDX-License-Identifier: GPL-2.0-only
/* What all kinds of probe share: the socket, the deadline and the outcome. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "linger.h"
#include "probe.h"

static void conclude(int fd, short what, void *arg)
{
	struct probe *probe = arg;

	probe_end(probe, PROBE_FAILED, "no %s within %u ms", probe->awaiting,
		  probe->settings->timeout_ms);
	event_del(probe->deadline);
	probe->done(probe->owner);
}

struct probe *probe_start(const struct probe_kind *kind, struct probe_question question,
			  const struct check_settings *settings, const struct path *path,
			  probe_done_fn *done, void *owner)
{
	struct probe *probe = xcalloc(1, kind->size);

	*probe = (struct probe){
		.kind = kind,
		.question = question,
		.settings = settings,
		.path = *path,
		.awaiting = "answer",
		.fd = -1,
		.deadline = loop_timer(LOOP_DEADLINE, conclude, probe),
		.done = done,
		.owner = owner,
	};
	loop_arm(probe->deadline, settings->timeout_ms);
	kind->start(probe);
	return probe;
}

void probe_close(const struct probe *probe, int fd)
{
	if (fd < 0)
		return;
	if (probe->lingers)
		linger_close(fd, probe->settings->timeout_ms);
	else
		close(fd);
}

void probe_free(struct probe *probe)
{
	if (!probe)
		return;
	if (probe->kind->release)
		probe->kind->release(probe);
	loop_forget(probe->io);
	loop_forget(probe->deadline);
	probe_close(probe, probe->fd);
	free(probe);
}

void probe_end(struct probe *probe, enum probe_outcome outcome, const char *format, ...)
{
	if (!probe_running(probe))
		return;
	probe->result.outcome = outcome;
	format_arguments(probe->result.detail, format);

	/* The owner hears of it later, when no library is calling back into the probe. */
	if (probe->io)
		event_del(probe->io);
	event_active(probe->deadline, EV_TIMEOUT, 0);
}

void probe_pass(struct probe *probe)
{
	probe_end(probe, PROBE_PASSED, "%s", "");
}

void probe_end_errno(struct probe *probe, int error)
{
	bool ours = error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS ||
		    error == EAGAIN || error == EADDRNOTAVAIL || error == EADDRINUSE;

	probe_end(probe, ours ? PROBE_NOT_MADE : PROBE_FAILED, "%s", strerror(error));
}

/*
 * A check must not use up the host's ports. Closing with a reset leaves none in TIME_WAIT,
 * and a port that is chosen only on connecting can serve other destinations too.
 */
static int spare_ports(int fd)
{
	struct linger reset = { .l_onoff = 1 };
	int on = 1;

	return setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)) ?:
	       setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
}

int prepare_socket(int fd, int type, const struct path *path)
{
	struct sockaddr_storage from;
	socklen_t len = address_to_sockaddr(&path->from, &from);

	if (type == SOCK_STREAM && spare_ports(fd))
		return -1;
	if (path->mark && setsockopt(fd, SOL_SOCKET, SO_MARK, &path->mark, sizeof(path->mark)))
		return -1;
	if (path->vrf &&
	    setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &path->vrf, sizeof(path->vrf)))
		return -1;
	return path->from.family ? bind(fd, (struct sockaddr *)&from, len) : 0;
}

/* Ends the probe if it returns -1. */
int probe_socket(struct probe *probe, int type)
{
	int fd = socket(probe->path.to.family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd >= 0 && !prepare_socket(fd, type, &probe->path))
		return fd;
	probe_end(probe, PROBE_NOT_MADE, "cannot open a socket: %m");
	if (fd >= 0)
		close(fd);
	return -1;
}

static void ready(int fd, short what, void *arg)
{
	struct probe *probe = arg;

	probe->kind->ready(probe);
}

/* The kind's ready() is called when a stream has connected or a datagram has come. */
bool probe_connect(struct probe *probe, int type)
{
	struct sockaddr_storage to;
	socklen_t len = address_to_sockaddr(&probe->path.to, &to);

	probe->fd = probe_socket(probe, type);
	if (probe->fd < 0)
		return false;
	if (connect(probe->fd, (struct sockaddr *)&to, len) && errno != EINPROGRESS) {
		probe_end_errno(probe, errno);
		return false;
	}
	probe->lingers = type == SOCK_DGRAM && probe->path.mark;
	probe->io = loop_watch(probe->fd, type == SOCK_STREAM ? EV_WRITE : EV_READ, ready, probe);
	return true;
}
