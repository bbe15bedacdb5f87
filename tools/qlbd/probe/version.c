// SPDX-License-Identifier: GPL-2.0-only
/* Passes when a reserved QUIC version draws a Version Negotiation packet. */
#include <errno.h>
#include <string.h>

#include <gnutls/crypto.h>
#include <ngtcp2/ngtcp2.h>

#include "probe.h"

#define TRIES 3

struct version_probe {
	struct probe probe;
	struct event *resend;
	struct {
		uint8_t first;
		uint8_t version[4];
		uint8_t dcid_len;
		uint8_t dcid[8];
		uint8_t scid_len;
		uint8_t scid[8];
	} header;
};

static void send_request(int fd, short what, void *arg)
{
	uint8_t datagram[NGTCP2_MAX_UDP_PAYLOAD_SIZE] = {};
	struct version_probe *version = arg;
	struct probe *probe = &version->probe;

	memcpy(datagram, &version->header, sizeof(version->header));
	if (send(probe->fd, datagram, sizeof(datagram), 0) < 0)
		probe_end_errno(probe, errno);
	loop_arm(version->resend, probe->settings->timeout_ms / TRIES + 1);
}

static void version_start(struct probe *probe)
{
	struct version_probe *version = (struct version_probe *)probe;

	gnutls_rnd(GNUTLS_RND_NONCE, &version->header, sizeof(version->header));
	version->header.first = 0xc0;
	memset(version->header.version, 0x1a, sizeof(version->header.version));
	version->header.dcid_len = sizeof(version->header.dcid);
	version->header.scid_len = sizeof(version->header.scid);

	version->resend = loop_timer(LOOP_TRAFFIC, send_request, version);
	if (probe_connect(probe, SOCK_DGRAM))
		send_request(-1, 0, version);
}

static void version_ready(struct probe *probe)
{
	struct version_probe *version = (struct version_probe *)probe;
	uint8_t datagram[NGTCP2_MAX_UDP_PAYLOAD_SIZE];
	ssize_t len = recv(probe->fd, datagram, sizeof(datagram), 0);
	ngtcp2_version_cid reply;

	if (len < 0 && errno != EAGAIN)
		probe_end_errno(probe, errno);
	if (len <= 0)
		return;
	if ((datagram[0] & 0x80) && !ngtcp2_pkt_decode_version_cid(&reply, datagram, len, 0) &&
	    !reply.version && reply.dcidlen == sizeof(version->header.scid) &&
	    !memcmp(reply.dcid, version->header.scid, reply.dcidlen))
		probe_pass(probe);
	else
		probe->awaiting = "answer in QUIC";
}

static void version_release(struct probe *probe)
{
	loop_forget(((struct version_probe *)probe)->resend);
}

const struct probe_kind version_probe = {
	.size = sizeof(struct version_probe),
	.start = version_start,
	.ready = version_ready,
	.release = version_release,
};
