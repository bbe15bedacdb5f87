// SPDX-License-Identifier: GPL-2.0-only
/* Passes when a TCP connection is accepted. */
#include <errno.h>

#include "probe.h"

static void tcp_start(struct probe *probe)
{
	probe_connect(probe, SOCK_STREAM);
}

static void tcp_ready(struct probe *probe)
{
	socklen_t len = sizeof(int);
	int error;

	if (getsockopt(probe->fd, SOL_SOCKET, SO_ERROR, &error, &len))
		error = errno;
	if (error)
		probe_end_errno(probe, error);
	else
		probe_pass(probe);
}

const struct probe_kind tcp_probe = {
	.size = sizeof(struct probe),
	.start = tcp_start,
	.ready = tcp_ready,
};
