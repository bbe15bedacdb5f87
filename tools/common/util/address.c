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
	return text_format(address->family == AF_INET6 ? "[%s]:%u" : "%s:%u", host.s,
			   address->port);
}

int address_compare(const struct address *a, const struct address *b)
{
	return a->family - b->family ?: memcmp(a->bytes, b->bytes, sizeof(a->bytes)) ?:
	       a->port - b->port;
}

bool address_same_host(const struct address *a, const struct address *b)
{
	return a->family == b->family && !memcmp(a->bytes, b->bytes, sizeof(a->bytes));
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
