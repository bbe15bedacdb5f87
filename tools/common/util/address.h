/* SPDX-License-Identifier: GPL-2.0-only */
/* An IPv4 or IPv6 address, with or without a port. */
#ifndef QLB_TOOLS_ADDRESS_H
#define QLB_TOOLS_ADDRESS_H

#include <netinet/in.h>
#include <sys/socket.h>

#include "text.h"

/* Unused bytes are zero. A family of 0 means no address, and a port of 0 no port. */
struct address {
	sa_family_t family;
	uint16_t port;			/* in host order */
	uint32_t last_port;		/* of a listener's range, or 0; wide, to leave no padding */
	union {
		uint8_t bytes[16];
		struct in_addr v4;
		struct in6_addr v6;
	};
};

/* "192.0.2.1", "192.0.2.1:443", "2001:db8::1" or "[2001:db8::1]:443". Returns why not, or NULL. */
const char *address_parse(const char *text, struct address *address);
/* Also takes "192.0.2.1:4000-4999". */
const char *address_parse_range(const char *text, struct address *address);

struct text address_text(const struct address *address);
struct text address_host_text(const struct address *address);	/* without port and brackets */

int address_compare(const struct address *a, const struct address *b);
bool address_same_host(const struct address *a, const struct address *b);
/* as its own, or in its range */
bool address_has_port(const struct address *address, uint16_t port);
/* Whether a packet to @address is one to @listener. */
bool address_covers(const struct address *listener, const struct address *address);
bool address_in_prefix(const struct address *address, const struct address *network,
		       unsigned int prefix_len);
bool address_is_loopback(const struct address *address);

socklen_t address_to_sockaddr(const struct address *address, struct sockaddr_storage *sa);

#endif
