// SPDX-License-Identifier: GPL-2.0-only
/* Draws from a service all that its source needs to know of it. */
#include <string.h>

#include "question.h"

static void read_port(const char *text, struct port_choice *choice)
{
	uint64_t number;

	if (text_to_uint(text, UINT16_MAX, &number))
		choice->number = number;
	else
		memccpy(choice->name, text, 0, sizeof(choice->name));
}

void question_of(const struct service *service, struct question *question)
{
	bool tunnel = service->mode == QLB_MODE_IPIP || service->mode == QLB_MODE_GUE;
	const char *port = service->discover.port, *tcp_port = service->discover.tcp_port;
	uint32_t type = service->discover.type;

	memset(question, 0, sizeof(*question));
	memccpy(question->service, service->name, 0, sizeof(question->service));
	memccpy(question->dns, service->discover.dns, 0, sizeof(question->dns));
	memccpy(question->kubernetes, service->discover.kubernetes, 0,
		sizeof(question->kubernetes));
	question->asks_for_srv = type == QLB_RECORD_TYPE_SRV ||
				 (type == QLB_RECORD_TYPE_AUTO && question->dns[0] == '_');
	question->tcp_only = !service->n_listen;
	question->needs_port = mode_rewrites(service->mode);
	question->needs_tcp_port = question->needs_port && service->n_listen &&
				   service->n_listen_tcp;
	read_port(question->tcp_only && *tcp_port ? tcp_port : port, &question->port);
	if (question->needs_tcp_port)
		read_port(tcp_port, &question->tcp_port);
	for_each_listener(listener, service)
		question->needs_family[listener.address.family == AF_INET6] = !tunnel;
}
