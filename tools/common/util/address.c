// SPDX-License-Identifier: GPL-2.0-only
/* Parses, prints and compares addresses. */
#include <arpa/inet.h>
#include <string.h>

#include "address.h"

const char *address_parse(const char *text, struct address *address)
{
	static const char malformed[] =
		"is not an IP address, such as 192.0.2.1:443 or [2001:db8::1]:443";
	const char *colon = strchr(text, ':'), *end;
	struct address parsed = { .family = AF_INET6 };
	const char *rest = "";
	uint64_t port = 0;

	*address = (struct address){};
	if (*text == '[') {
		end = strchr(++text, ']');
		if (!end)
			return malformed;
		rest = end + 1;
	} else if (colon && strchr(colon + 1, ':')) {
		end = text + strlen(text);
	} else {
		parsed.family = AF_INET;
		end = strchrnul(text, ':');
		rest = end;
	}

	if (inet_pton(parsed.family, text_format("%.*s", (int)(end - text), text).s,
		      parsed.bytes) != 1 || (*rest && *rest != ':'))
		return malformed;
	if (*rest && (!text_to_uint(rest + 1, UINT16_MAX, &port) || !port))
		return "needs a port from 1 to 65535";
	if (parsed.family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&parsed.v6))
		return "is IPv4-mapped; write the IPv4 address";
	parsed.port = port;
	*address = parsed;
	return NULL;
}

const char *address_parse_range(const char *text, struct address *address)
{
	const char *dash = strchr(strrchr(text, ':') ?: "", '-'), *problem;
	uint64_t last;

	if (!dash)
		return address_parse(text, address);
	problem = address_parse(text_format("%.*s", (int)(dash - text), text).s, address);
	if (problem)
		return problem;
	if (!address->port || !text_to_uint(dash + 1, UINT16_MAX, &last) || last < address->port) {
		*address = (struct address){};
		return "needs a rising range of ports within 1-65535, such as 4000-4999";
	}
	address->last_port = last;
	return NULL;
}

struct text address_host_text(const struct address *address)
{
	struct text text = { "none" };

	inet_ntop(address->family, address->bytes, text.s, sizeof(text.s));
	return text;
}

struct text address_text(const struct address *address)
{
	struct text host = address_host_text(address);

	if (!address->port)
		return host;
	return text_format(address->family == AF_INET6 ? "[%s]:%u%s" : "%s:%u%s", host.s,
			   address->port,
			   address->last_port ? text_format("-%u", address->last_port).s : "");
}

int address_compare(const struct address *a, const struct address *b)
{
	return a->family - b->family ?: memcmp(a->bytes, b->bytes, sizeof(a->bytes)) ?:
	       a->port - b->port ?: (int)a->last_port - (int)b->last_port;
}

bool address_same_host(const struct address *a, const struct address *b)
{
	return a->family == b->family && !memcmp(a->bytes, b->bytes, sizeof(a->bytes));
}

bool address_has_port(const struct address *address, uint16_t port)
{
	return port >= address->port && port <= (address->last_port ?: address->port);
}

bool address_covers(const struct address *listener, const struct address *address)
{
	return address_same_host(listener, address) && address_has_port(listener, address->port);
}

bool address_in_prefix(const struct address *address, const struct address *network,
		       unsigned int prefix_len)
{
	unsigned int bytes = prefix_len / 8, bits = prefix_len % 8;

	return network->family == address->family &&
	       !memcmp(network->bytes, address->bytes, bytes) &&
	       (!bits || !((network->bytes[bytes] ^ address->bytes[bytes]) >> (8 - bits)));
}

bool address_is_loopback(const struct address *address)
{
	if (address->family == AF_INET)
		return address->bytes[0] == IN_LOOPBACKNET;
	return IN6_IS_ADDR_LOOPBACK(&address->v6);
}

socklen_t address_to_sockaddr(const struct address *address, struct sockaddr_storage *sa)
{
	struct sockaddr_in6 *v6 = (struct sockaddr_in6 *)sa;
	struct sockaddr_in *v4 = (struct sockaddr_in *)sa;

	*sa = (struct sockaddr_storage){ .ss_family = address->family };
	if (address->family == AF_INET) {
		v4->sin_addr = address->v4;
		v4->sin_port = htons(address->port);
		return sizeof(*v4);
	}
	v6->sin6_addr = address->v6;
	v6->sin6_port = htons(address->port);
	return sizeof(*v6);
}
