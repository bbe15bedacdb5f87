// SPDX-License-Identifier: GPL-2.0-only
/*
 * Finds how a server answers strays: short-header packets whose CID it never issued.
 *
 * All have one CID and differ in the rest. A stateless reset ends in a token that is
 * derived from the CID, so a server that resets gives answers with one and the same tail.
 * If too few answers come, a handshake follows on the same socket. Its success shows that
 * the server can be heard, and that it has got through the strays.
 */
#include <errno.h>
#include <string.h>

#include <gnutls/crypto.h>

#include "quic.h"

#define STRAYS 6
#define STRAY_GAP_MS 20
#define ANSWERS_ENOUGH 3
/* Large enough for any server to answer with a smaller reset. */
#define SMALL_STRAY 80
#define LONG_HEADER_BIT 0x80
#define FIXED_BIT 0x40

struct stray_probe {
	struct quic_probe quic;
	struct event *pacer;
	unsigned int sent;
	uint8_t cid[NGTCP2_MAX_CIDLEN];
	uint8_t tail[NGTCP2_STATELESS_RESET_TOKENLEN];
	bool handshake_answered;
};

static void send_next(int fd, short what, void *arg)
{
	uint8_t datagram[NGTCP2_MAX_UDP_PAYLOAD_SIZE];
	struct stray_probe *stray = arg;
	struct probe *probe = &stray->quic.probe;
	size_t len = stray->sent % 2 ? SMALL_STRAY : sizeof(datagram);

	if (!probe_running(probe))
		return;
	loop_arm(probe->deadline, STRAY_GAP_MS + probe->settings->timeout_ms);
	if (stray->sent++ == STRAYS) {
		quic_handshake(&stray->quic);
		return;
	}
	gnutls_rnd(GNUTLS_RND_NONCE, datagram, len);
	datagram[0] = (datagram[0] & ~LONG_HEADER_BIT) | FIXED_BIT;
	memcpy(datagram + 1, stray->cid, probe->question.cid_length);
	if (send(probe->fd, datagram, len, 0) < 0)
		probe_end_errno(probe, errno);
	loop_arm(stray->pacer, STRAY_GAP_MS);
}

static void stray_start(struct probe *probe)
{
	struct stray_probe *stray = (struct stray_probe *)probe;

	gnutls_rnd(GNUTLS_RND_NONCE, stray->cid, sizeof(stray->cid));
	stray->pacer = loop_timer(LOOP_TRAFFIC, send_next, stray);
	if (probe_connect(probe, SOCK_DGRAM))
		send_next(-1, 0, stray);
}

static void note_answer(struct stray_probe *stray, const uint8_t *tail)
{
	struct probe_result *result = &stray->quic.probe.result;

	if (!result->stray_answers++)
		memcpy(stray->tail, tail, sizeof(stray->tail));
	result->tails_differ |= !!memcmp(stray->tail, tail, sizeof(stray->tail));
	if (result->tails_differ || result->stray_answers == ANSWERS_ENOUGH)
		probe_pass(&stray->quic.probe);
}

/* Whatever comes before the handshake's first long header answers a stray. */
static void stray_ready(struct probe *probe)
{
	struct stray_probe *stray = (struct stray_probe *)probe;
	uint8_t datagram[UINT16_MAX];
	ssize_t len;

	if (stray->quic.conn && recv(probe->fd, datagram, 1, MSG_PEEK) == 1)
		stray->handshake_answered |= datagram[0] & LONG_HEADER_BIT;
	if (stray->handshake_answered) {
		quic_ready(probe);
		return;
	}
	len = recv(probe->fd, datagram, sizeof(datagram), 0);
	if (len < 0 && errno != EAGAIN)
		probe_end_errno(probe, errno);
	if (len >= (ssize_t)sizeof(stray->tail))
		note_answer(stray, datagram + len - sizeof(stray->tail));
}

static void stray_release(struct probe *probe)
{
	loop_forget(((struct stray_probe *)probe)->pacer);
	quic_release(probe);
}

const struct probe_kind stray_probe = {
	.size = sizeof(struct stray_probe),
	.start = stray_start,
	.ready = stray_ready,
	.release = stray_release,
};
