// SPDX-License-Identifier: GPL-2.0-only
/*
 * The benchmark's traffic source: QUIC-shaped frames through a packet socket.
 * A veth runs the receive path inside our system call, so the time that
 * sending takes includes all that the balancer does. Prints the nanoseconds.
 * Through a NIC the balancer works in threads of its own, between our bursts.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "sample.h"

#define PAYLOAD_LEN	1200
#define UDP_LEN		(sizeof(struct udphdr) + PAYLOAD_LEN)
#define BATCH		64
#define DELIVERY_NS	60000	/* longer than the lab's NICs hold a frame */
#define PAUSE_US	3000
#define CLIENT_PORT	40000

struct endpoint {
	int family;
	size_t len;
	uint8_t address[16];
	uint16_t port;
};

/* The last two are the server's: a Handshake packet, and one with a short header. */
enum kind { SHORT, INITIAL, HANDSHAKE, ANSWER, REPLY };

/* How a flow's requests reach its server, as in their headers. */
struct request {
	uint8_t client[16], server[16];
	uint16_t client_port;
};

struct traffic {
	struct ether_addr mac;
	struct endpoint client, server;
	enum kind kind;
	unsigned int servers;
	bool in_bursts;
	uint8_t *cids;
	size_t cid_len, cid_count;
	struct request *requests;
	size_t request_count;
};

struct frame {
	struct virtio_net_hdr offload;
	struct ether_header eth;
	uint8_t ip[sizeof(struct ip6_hdr) + UDP_LEN];
};

static struct endpoint parse_endpoint(const char *address, int port)
{
	struct endpoint e = { .family = strchr(address, ':') ? AF_INET6 : AF_INET };

	e.len = e.family == AF_INET ? 4 : 16;
	e.port = htons(port);
	if (inet_pton(e.family, address, e.address) != 1)
		errx(2, "%s is not an address", address);
	return e;
}

/* The file holds one byte for the length of a CID, then CIDs end to end. */
static void read_cids(struct traffic *t, const char *path)
{
	FILE *file = fopen(path, "r");
	long size;

	if (!file || fseek(file, 0, SEEK_END))
		err(1, "%s", path);
	size = ftell(file) - 1;
	rewind(file);
	t->cid_len = fgetc(file);
	if (!t->cid_len || t->cid_len > 20 || size < (long)t->cid_len)
		errx(1, "%s holds no CIDs", path);
	t->cid_count = size / t->cid_len;
	t->cids = malloc(size);
	if (!t->cids || fread(t->cids, size, 1, file) != 1)
		err(1, "%s", path);
	fclose(file);
}

static void read_requests(struct traffic *t, const char *path)
{
	FILE *file = fopen(path, "r");

	if (!file || fseek(file, 0, SEEK_END))
		err(1, "%s", path);
	t->request_count = ftell(file) / sizeof(*t->requests);
	rewind(file);
	t->requests = calloc(t->request_count, sizeof(*t->requests));
	if (!t->requests ||
	    fread(t->requests, sizeof(*t->requests), t->request_count, file) != t->request_count)
		err(1, "%s", path);
	fclose(file);
}

static uint16_t sum16(const void *data, size_t len, uint32_t sum)
{
	for (uint16_t word; len; len -= 2, data += 2) {
		memcpy(&word, data, 2);
		sum += word;
	}
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

static size_t put_ip(struct frame *f, const struct endpoint *from, const struct endpoint *to)
{
	if (from->family == AF_INET) {
		struct iphdr ip = {
			.version = 4, .ihl = 5, .ttl = 64, .protocol = IPPROTO_UDP,
			.tot_len = htons(sizeof(ip) + UDP_LEN), .frag_off = htons(IP_DF),
		};

		memcpy(&ip.saddr, from->address, 4);
		memcpy(&ip.daddr, to->address, 4);
		ip.check = ~sum16(&ip, sizeof(ip), 0);
		f->eth.ether_type = htons(ETHERTYPE_IP);
		memcpy(f->ip, &ip, sizeof(ip));
		return sizeof(ip);
	}

	struct ip6_hdr ip = {
		.ip6_flow = htonl(6 << 28), .ip6_plen = htons(UDP_LEN),
		.ip6_nxt = IPPROTO_UDP, .ip6_hlim = 64,
	};

	memcpy(&ip.ip6_src, from->address, 16);
	memcpy(&ip.ip6_dst, to->address, 16);
	f->eth.ether_type = htons(ETHERTYPE_IPV6);
	memcpy(f->ip, &ip, sizeof(ip));
	return sizeof(ip);
}

/* The checksum is left to offload. The kernel completes it for a NIC, and not for a veth. */
static void put_udp(struct frame *f, size_t offset, const struct endpoint *from,
		    const struct endpoint *to)
{
	uint16_t pseudo = sum16(from->address, from->len, htons(IPPROTO_UDP + UDP_LEN));
	struct udphdr udp = {
		.source = from->port, .dest = to->port, .len = htons(UDP_LEN),
		.check = sum16(to->address, to->len, pseudo),
	};

	memcpy(f->ip + offset, &udp, sizeof(udp));
	f->offload.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM;
	f->offload.csum_start = ETH_HLEN + offset;
	f->offload.csum_offset = offsetof(struct udphdr, check);
	f->offload.hdr_len = ETH_HLEN + offset + UDP_LEN;
}

static void put_quic(uint8_t *p, enum kind kind, const uint8_t *cid, size_t cid_len, size_t number)
{
	uint8_t *end = p + PAYLOAD_LEN;
	uint16_t length;

	/* Real packets never end alike, and owner search relies on that. */
	memcpy(end - sizeof(number), &number, sizeof(number));
	if (kind == SHORT || kind == REPLY) {
		*p++ = 0x40;
		memcpy(p, cid, cid_len);
		return;
	}
	p = mempcpy(p, kind == INITIAL ? "\xc0\0\0\0\1" : "\xe0\0\0\0\1", 5);
	/* The client's own CID is empty. */
	if (kind == ANSWER)
		*p++ = 0;
	*p++ = cid_len;
	p = mempcpy(p, cid, cid_len);
	if (kind != ANSWER)
		*p++ = 0;
	if (kind == INITIAL)
		*p++ = 0;	/* no token */
	length = htons(0x4000 | (end - p - sizeof(length)));
	memcpy(p, &length, sizeof(length));
}

static struct endpoint advance(struct endpoint e, uint32_t steps)
{
	uint32_t low;

	memcpy(&low, e.address + e.len - 4, 4);
	low = htonl(ntohl(low) + steps);
	memcpy(e.address + e.len - 4, &low, 4);
	return e;
}

/* Flow n is the client's address plus n, and the servers take turns. Returns the frame's length. */
static size_t build(struct frame *f, const struct traffic *t, uint32_t flow, size_t cid)
{
	struct endpoint client = advance(t->client, flow);
	struct endpoint server = advance(t->server, flow % t->servers);
	const struct endpoint *from = t->kind >= ANSWER ? &server : &client;
	const struct endpoint *to = t->kind >= ANSWER ? &client : &server;
	size_t offset;

	if (flow < t->request_count) {
		memcpy(client.address, t->requests[flow].client, client.len);
		memcpy(server.address, t->requests[flow].server, server.len);
		client.port = t->requests[flow].client_port;
	}
	memcpy(f->eth.ether_dhost, &t->mac, ETH_ALEN);
	f->eth.ether_shost[0] = 2;
	offset = put_ip(f, from, to);
	put_udp(f, offset, from, to);
	put_quic(f->ip + offset + sizeof(struct udphdr), t->kind,
		 t->cids + cid % t->cid_count * t->cid_len, t->cid_len, cid);
	return offsetof(struct frame, ip) + offset + UDP_LEN;
}

static int open_socket(const char *device)
{
	struct sockaddr_ll link = { .sll_family = AF_PACKET };
	int fd = socket(AF_PACKET, SOCK_RAW, 0), on = 1;

	link.sll_ifindex = if_nametoindex(device);
	if (fd < 0 || !link.sll_ifindex || bind(fd, (void *)&link, sizeof(link)) ||
	    setsockopt(fd, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof(on)) ||
	    setsockopt(fd, SOL_PACKET, PACKET_QDISC_BYPASS, &on, sizeof(on)))
		err(1, "%s", device);
	return fd;
}

static long long now_ns(void)
{
	struct timespec ts;

	clock_gettime(CLOCK_MONOTONIC, &ts);
	return ts.tv_sec * 1000000000LL + ts.tv_nsec;
}

/* Keeps the processor until the whole burst has arrived, and then leaves it to the balancer. */
static void end_burst(void)
{
	long long delivered = now_ns() + DELIVERY_NS;

	while (now_ns() < delivered)
		;
	sample_vary_period();
	usleep(PAUSE_US);
}

/* Packet n belongs to flow n % flows and carries CID n, for n from first on. */
static void send_all(int fd, const struct traffic *t, size_t flows, size_t first, size_t count)
{
	static struct mmsghdr messages[BATCH];
	static struct frame frames[BATCH];
	static struct iovec iov[BATCH];

	while (count) {
		int n;

		for (n = 0; n < BATCH && count; n++, count--, first++) {
			iov[n].iov_base = &frames[n];
			iov[n].iov_len = build(&frames[n], t, first % flows, first);
			messages[n].msg_hdr.msg_iov = &iov[n];
			messages[n].msg_hdr.msg_iovlen = 1;
		}
		if (sendmmsg(fd, messages, n, 0) != n)
			err(1, "sendmmsg");
		if (t->in_bursts)
			end_burst();
		else
			sample_dither();
	}
}

static void misused(void)
{
	errx(2, "usage: send [-b] [-s SERVERS | -r REQUEST_FILE] [-p SAMPLE_FILE [-t THREAD]...] %s %s",
	     "DEVICE MAC short|initial|handshake|answer|reply",
	     "CLIENT SERVER PORT CID_FILE FLOWS FIRST COUNT");
}

static enum kind parse_kind(const char *word)
{
	static const char *const names[] = { "short", "initial", "handshake", "answer", "reply" };
	enum kind kind = SHORT;

	while (strcmp(word, names[kind]))
		if (++kind > REPLY)
			misused();
	return kind;
}

int main(int argc, char **argv)
{
	struct traffic t = { .servers = 1 };
	const char *samples = NULL;
	long long start;
	int fd, option;

	while ((option = getopt(argc, argv, "bs:r:p:t:")) != -1) {
		if (option == 'b')
			t.in_bursts = true;
		else if (option == 's')
			t.servers = atoi(optarg);
		else if (option == 'r')
			read_requests(&t, optarg);
		else if (option == 'p')
			samples = optarg;
		else if (option == 't')
			sample_add(atoi(optarg));
		else
			misused();
	}
	argv += optind;
	if (argc - optind != 10 || !ether_aton_r(argv[1], &t.mac) || atol(argv[7]) < 1 || !t.servers)
		misused();
	t.kind = parse_kind(argv[2]);
	t.client = parse_endpoint(argv[3], CLIENT_PORT);
	t.server = parse_endpoint(argv[4], atoi(argv[5]));
	read_cids(&t, argv[6]);
	fd = open_socket(argv[0]);
	if (t.in_bursts && sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }))
		err(1, "SCHED_FIFO");

	if (samples)
		sample_start();
	start = now_ns();
	send_all(fd, &t, atol(argv[7]), atol(argv[8]), atol(argv[9]));
	printf("%lld\n", now_ns() - start);
	if (samples)
		sample_stop(samples);
	return 0;
}
