// SPDX-License-Identifier: GPL-2.0-only
/* Draws from a service all that its source needs to know of it. */
#include <string.h>

#include "question.h"

void question_of(const struct service *service, struct question *question)
{
	bool tunnel = service->mode == QLB_MODE_IPIP || service->mode == QLB_MODE_GUE;
	uint64_t port = 0;

	memset(question, 0, sizeof(*question));
	memccpy(question->service, service->name, 0, sizeof(question->service));
	memccpy(question->dns, service->discover.dns, 0, sizeof(question->dns));
	memccpy(question->kubernetes, service->discover.kubernetes, 0, sizeof(question->kubernetes));
	if (text_to_uint(service->discover.port, UINT16_MAX, &port))
		question->port = port;
	else
		memccpy(question->port_name, service->discover.port, 0, sizeof(question->port_name));
	question->needs_port = mode_rewrites(service->mode);
	question->tcp_only = !service->n_listen;
	for_each_listener(listener, service)
		question->needs_family[listener.address.family == AF_INET6] = !tunnel;
}
