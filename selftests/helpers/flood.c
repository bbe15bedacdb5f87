// SPDX-License-Identifier: GPL-2.0-only
/*
 * flood DEVICE COUNT [PAUSE_US] <FRAME
 *
 * Sends COUNT copies of an Ethernet frame that holds a UDP or TCP packet. Each has
 * the next source address, or in IPv6 the next /64. Python is too slow for it.
 */
#include <arpa/inet.h>
#include <err.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

union transport {
	struct udphdr udp;
	struct tcphdr tcp;
};

static struct {
	uint16_t alignment;
	struct ethhdr ethernet;
	union {
		struct {
			struct iphdr ip;
			union transport next;
		} v4;
		struct {
			struct ip6_hdr ip;
			union transport next;
		} v6;
		uint8_t bytes[ETH_DATA_LEN];
	};
} frame;

/* The checksum of data whose sum has grown by one. It is never 0, which means none. */
static uint16_t one_less(uint16_t checksum)
{
	return htons(ntohs(checksum) - 1) ?: 0xffff;
}

static void mend_checksum(union transport *header, uint8_t protocol)
{
	if (protocol == IPPROTO_TCP)
		header->tcp.check = one_less(header->tcp.check);
	else
		header->udp.check = one_less(header->udp.check);
}

static void next_source(void)
{
	if (frame.ethernet.h_proto == htons(ETH_P_IP)) {
		frame.v4.ip.saddr = htonl(ntohl(frame.v4.ip.saddr) + 1);
		frame.v4.ip.check = one_less(frame.v4.ip.check);
		mend_checksum(&frame.v4.next, frame.v4.ip.protocol);
	} else {
		frame.v6.ip.ip6_src.s6_addr32[1] =
			htonl(ntohl(frame.v6.ip.ip6_src.s6_addr32[1]) + 1);
		mend_checksum(&frame.v6.next, frame.v6.ip.ip6_nxt);
	}
}

int main(int argc, char **argv)
{
	uint8_t *start = (uint8_t *)&frame + sizeof(frame.alignment);
	struct sockaddr_ll link = { .sll_family = AF_PACKET };
	unsigned long count, pause_us;
	ssize_t length;
	int fd;

	if (argc < 3 || argc > 4)
		errx(2, "usage: flood DEVICE COUNT [PAUSE_US] <FRAME");
	count = strtoul(argv[2], NULL, 10);
	pause_us = argc > 3 ? strtoul(argv[3], NULL, 10) : 0;
	length = read(STDIN_FILENO, start, ETH_FRAME_LEN);
	if (length < (ssize_t)(ETH_HLEN + sizeof(struct iphdr) + sizeof(struct tcphdr)))
		errx(1, "expected a frame on standard input");

	link.sll_ifindex = if_nametoindex(argv[1]);
	fd = socket(AF_PACKET, SOCK_RAW, 0);
	if (!link.sll_ifindex || fd < 0 || bind(fd, (struct sockaddr *)&link, sizeof(link)))
		err(1, "%s", argv[1]);

	for (; count; count--) {
		if (send(fd, start, length, 0) < 0)
			err(1, "send");
		next_source();
		if (pause_us)
			usleep(pause_us);
	}
	return 0;
}
