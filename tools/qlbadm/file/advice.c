// SPDX-License-Identifier: GPL-2.0-only
/* Warns of settings that will not do what was probably meant. */
#include "advice.h"
#include "common/model/names.h"
#include "common/util/error.h"

static bool fits_a_layout(const struct service *service, const struct id *id)
{
	for_each(layout, service->layouts, service->n_layouts)
		if (layout->server_id_len == id->len)
			return true;
	return false;
}

static bool listens_on_port(const struct service *service, uint16_t port)
{
	for_each(listener, service->listen, service->n_listen)
		if (listener->port == port)
			return true;
	return false;
}

bool advise_on_backend(const struct service *s, const struct backend *b)
{
	bool ignores_ports = s->mode == QLB_MODE_DIRECT || s->mode == QLB_MODE_IPIP;

	for_each(id, b->server_ids, s->n_layouts ? b->n_server_ids : 0) {
		if (fits_a_layout(s, id))
			continue;
		warning("service %s, backend %s: server-id %s routes nothing: no layout has server-id-length %u",
			s->name, b->name, server_id_text(id).s, id->len);
		return true;
	}
	for_each(address, b->addresses, ignores_ports && s->n_listen ? b->n_addresses : 0) {
		if (!address->port || listens_on_port(s, address->port))
			continue;
		warning("service %s, backend %s: mode %s ignores port %u; the server must listen on the service's own address and port",
			s->name, b->name, words_at(mode_names, s->mode), address->port);
		return true;
	}
	return false;
}

void advise_on_service(const struct service *service)
{
	if (service->mode == QLB_MODE_HANDOFF)
		warning("service %s: in handoff mode backends answer from their own address, which RFC 9000 tells clients to ignore: aioquic and quic-go connect, but ngtcp2 and curl time out; the standard way is a preferred-address",
			service->name);

	/* One backend is example enough. */
	for_each(backend, service->backends, service->n_backends)
		if (advise_on_backend(service, backend))
			break;
}
