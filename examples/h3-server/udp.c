// SPDX-License-Identifier: GPL-2.0-only
/*
 * Sockets that answer from the address that was asked. With direct server
 * return that is the virtual address, which routing alone would not pick.
 */

#include <err.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server.h"

union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

static socklen_t address_len(const ngtcp2_sockaddr_union *address)
{
	return address->sa.sa_family == AF_INET ? sizeof(address->in) : sizeof(address->in6);
}

bool udp_parse_address(const char *text, ngtcp2_sockaddr_union *address)
{
	const struct addrinfo hints = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV };
	char host[ADDRESS_TEXT_LEN], port[6], rest;
	struct addrinfo *found;

	if (sscanf(text, *text == '[' ? "[%63[^]]]:%5[0-9]%c" : "%63[^:]:%5[0-9]%c",
		   host, port, &rest) != 2 || atoi(port) > UINT16_MAX ||
	    getaddrinfo(host, port, &hints, &found))
		return false;
	memcpy(address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	return true;
}

void udp_format_address(const ngtcp2_addr *address, char text[ADDRESS_TEXT_LEN])
{
	char host[INET6_ADDRSTRLEN] = "", port[6] = "";

	getnameinfo(address->addr, address->addrlen, host, sizeof(host), port, sizeof(port),
		    NI_NUMERICHOST | NI_NUMERICSERV);
	snprintf(text, ADDRESS_TEXT_LEN, address->addr->sa_family == AF_INET ? "%s:%s" : "[%s]:%s",
		 host, port);
}

static void set_option(int fd, int level, int name, int value)
{
	if (setsockopt(fd, level, name, &value, sizeof(value)))
		err(1, "setsockopt");
}

void udp_listen(struct listener *listener, const ngtcp2_sockaddr_union *address, bool shared)
{
	ngtcp2_addr local = { &listener->address.sa, address_len(address) };
	int fd = socket(address->sa.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	char text[ADDRESS_TEXT_LEN];

	if (fd < 0)
		err(1, "socket");
	set_option(fd, SOL_SOCKET, SO_REUSEPORT, shared);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, 4 << 20);
	if (address->sa.sa_family == AF_INET) {
		set_option(fd, IPPROTO_IP, IP_PKTINFO, 1);
		set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
	} else {
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
		set_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
		set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
	}

	*listener = (struct listener){ .fd = fd, .address = *address };
	udp_format_address(&local, text);
	if (bind(fd, local.addr, local.addrlen))
		err(1, "cannot listen on %s", text);
}

ssize_t udp_receive(struct listener *listener, ngtcp2_path_storage *path, u8 *data, size_t size)
{
	ngtcp2_sockaddr_union local = listener->address, remote;
	struct iovec iov = { data, size };
	union control control;
	struct msghdr message = {
		.msg_name = &remote, .msg_namelen = sizeof(remote),
		.msg_iov = &iov, .msg_iovlen = 1,
		.msg_control = &control, .msg_controllen = sizeof(control),
	};
	ssize_t len = recvmsg(listener->fd, &message, MSG_DONTWAIT);
	void *info = CMSG_DATA(&control.header);

	if (len < 0 || !message.msg_controllen)
		return -1;

	if (local.sa.sa_family == AF_INET)
		local.in.sin_addr = ((struct in_pktinfo *)info)->ipi_addr;
	else
		local.in6.sin6_addr = ((struct in6_pktinfo *)info)->ipi6_addr;
	ngtcp2_path_storage_init(path, &local.sa, address_len(&local), &remote.sa,
				 message.msg_namelen, listener);
	return len;
}

static size_t put_control(union control *control, int level, int type, const void *info, size_t len)
{
	control->header.cmsg_level = level;
	control->header.cmsg_type = type;
	control->header.cmsg_len = CMSG_LEN(len);
	memcpy(CMSG_DATA(&control->header), info, len);
	return CMSG_SPACE(len);
}

static size_t put_source(union control *control, const ngtcp2_sockaddr_union *local)
{
	struct in6_pktinfo ipv6 = {};
	struct in_pktinfo ipv4 = {};

	if (local->sa.sa_family == AF_INET) {
		ipv4.ipi_spec_dst = local->in.sin_addr;
		return put_control(control, IPPROTO_IP, IP_PKTINFO, &ipv4, sizeof(ipv4));
	}
	ipv6.ipi6_addr = local->in6.sin6_addr;
	return put_control(control, IPPROTO_IPV6, IPV6_PKTINFO, &ipv6, sizeof(ipv6));
}

/* @len may be a writer's error. A datagram that is not sent is one more for QUIC to recover. */
void udp_send(const ngtcp2_path *path, const u8 *data, ssize_t len)
{
	const struct listener *listener = path->user_data;
	struct iovec iov = { (void *)data, len };
	union control control = { .space = {} };
	struct msghdr message = {
		.msg_name = path->remote.addr, .msg_namelen = path->remote.addrlen,
		.msg_iov = &iov, .msg_iovlen = 1, .msg_control = &control,
	};

	if (len <= 0)
		return;
	message.msg_controllen = put_source(&control, (void *)path->local.addr);
	sendmsg(listener->fd, &message, MSG_DONTWAIT);
}
