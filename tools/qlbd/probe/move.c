// SPDX-License-Identifier: GPL-2.0-only
/*
 * Passes when a server follows one move: the client makes a handshake, goes on from another
 * port, and has its packets acknowledged there. In a migration it also takes a new CID.
 */
#include "quic.h"

/* The first may only answer a path's validation. */
#define EXCHANGES 2
#define PINGS_PER_TIMEOUT 10

struct move_probe {
	struct quic_probe quic;
	bool pinged;
	int old_fd;		/* open until the end, so that the new port is another */
	unsigned int exchanges;	/* from the new port */
};

static ngtcp2_conn_info info_of(const struct move_probe *move)
{
	ngtcp2_conn_info info;

	ngtcp2_conn_get_conn_info(move->quic.conn, &info);
	return info;
}

/* ngtcp2 sends a PING only to keep a connection alive. That also repeats one that is lost. */
static void ping(struct move_probe *move)
{
	uint64_t timeout = move->quic.probe.settings->timeout_ms * NGTCP2_MILLISECONDS;

	move->pinged = true;
	ngtcp2_conn_set_keep_alive_timeout(move->quic.conn, 1);
	quic_flush(&move->quic);
	ngtcp2_conn_set_keep_alive_timeout(move->quic.conn, timeout / PINGS_PER_TIMEOUT);
}

static void change_port(struct move_probe *move)
{
	struct probe *probe = &move->quic.probe;

	move->old_fd = probe->fd;
	loop_forget(probe->io);
	probe->io = NULL;
	loop_arm(probe->deadline, probe->settings->timeout_ms);
	if (probe_connect(probe, SOCK_DGRAM))
		ping(move);
}

static void try_to_move(struct move_probe *move)
{
	struct probe *probe = &move->quic.probe;

	probe->result.ready_to_move = true;
	if (!(probe->question.move & (QLB_MOVE_MIGRATION | QLB_MOVE_BARE_MIGRATION)))
		change_port(move);
	else if (quic_forbids_migration(&move->quic))
		probe_end(probe, PROBE_FAILED, "the server forbids migration");
	/* This fails until the server has issued a spare CID. */
	else if (quic_migrate(&move->quic))
		change_port(move);
}

static void move_ready(struct probe *probe)
{
	struct move_probe *move = (struct move_probe *)probe;
	ngtcp2_conn_info before = info_of(move), after;
	bool moved = move->old_fd >= 0, acknowledged;

	quic_read(&move->quic);
	after = info_of(move);
	/* Each new acknowledgement measures the round trip anew, to the nanosecond. */
	acknowledged = after.latest_rtt != before.latest_rtt;
	quic_flush(&move->quic);
	if (!probe_running(probe) || !move->quic.confirmed)
		return;

	if (moved && acknowledged && ++move->exchanges == EXCHANGES)
		probe_pass(probe);
	else if (moved ? acknowledged : !move->pinged)
		ping(move);
	/* The server needs the client's spare CIDs first. */
	else if (!moved && !after.bytes_in_flight)
		try_to_move(move);
}

static void move_start(struct probe *probe)
{
	struct move_probe *move = (struct move_probe *)probe;

	move->old_fd = -1;
	move->quic.bare = probe->question.move &
			  (QLB_MOVE_BARE_REBINDING | QLB_MOVE_BARE_MIGRATION);
	quic_start(probe);
}

static void move_release(struct probe *probe)
{
	struct move_probe *move = (struct move_probe *)probe;
	int spare_fd = move->old_fd;

	/* A server that did not follow hears a goodbye only from the old port. */
	if (move->old_fd >= 0 && probe->result.outcome != PROBE_PASSED) {
		spare_fd = probe->fd;
		probe->fd = move->old_fd;
	}
	quic_release(probe);
	probe_close(probe, spare_fd);
}

const struct probe_kind move_probe = {
	.size = sizeof(struct move_probe),
	.start = move_start,
	.ready = move_ready,
	.release = move_release,
};
