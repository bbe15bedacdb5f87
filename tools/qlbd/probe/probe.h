/* SPDX-License-Identifier: GPL-2.0-only */
/* A probe, and what each kind of probe must provide. */
#ifndef QLBD_PROBE_H
#define QLBD_PROBE_H

#include "check-settings.h"
#include "loop.h"
#include "path.h"

#define PROBE_DETAIL_SIZE 160
/* So many programs of command checks run at once. Each takes a file beside that of its probe. */
#define COMMANDS_MAX 32

enum probe_outcome {
	PROBE_RUNNING,
	PROBE_PASSED,
	PROBE_FAILED,
	PROBE_ALERTED,		/* a TLS alert turned down a name and protocol that were guesses */
	PROBE_NOT_MADE,		/* the fault is this host's, not the backend's */
};

/* For the kinds of probe that need more than the settings. */
struct probe_question {
	uint8_t cid_length;	/* of the strays */
	enum qlb_move move;
	bool any_answer;	/* the settings' sni and alpn may not be meant for this port */
	char service[QLB_NAME_MAX + 1], backend[QLB_NAME_MAX + 1];	/* for a command's words */
};

struct probe_result {
	enum probe_outcome outcome;
	char detail[PROBE_DETAIL_SIZE];
	/* The handshake's CID, and the one that a migrating client would take. */
	struct id cids[2];
	unsigned int n_cids;
	bool migration_forbidden;
	struct traits traits;	/* as far as a handshake shows them */
	uint8_t cid_limit;	/* how many of the client's CIDs the server holds; 0 if unknown */
	uint32_t idle_timeout_ms;	/* the server's; 0 if it has none */

	unsigned int stray_answers;
	bool tails_differ;
	bool ready_to_move;	/* so a failure is that of the move, not of the handshake */
};

typedef void probe_done_fn(void *owner);

/* One exchange with one address of a backend. */
struct probe {
	const struct probe_kind *kind;
	struct probe_question question;
	const struct check_settings *settings;
	struct path path;
	struct probe_result result;
	const char *awaiting;	/* names what a timeout cut short */
	int fd;
	bool lingers;
	struct event *io;
	struct event *deadline;
	probe_done_fn *done;
	void *owner;
};

struct probe_kind {
	size_t size;		/* of a structure that begins with struct probe */
	void (*start)(struct probe *probe);
	void (*ready)(struct probe *probe);
	void (*release)(struct probe *probe);
};

extern const struct probe_kind quic_probe, http3_probe, version_probe, tcp_probe, http_probe;
extern const struct probe_kind dns_probe, command_probe, stray_probe, move_probe;

int quic_probes_init(void);
int http_probes_init(void);
void command_probes_init(void);

/* Calls @done once, from the loop. The caller frees the probe, then or before. */
struct probe *probe_start(const struct probe_kind *kind, struct probe_question question,
			  const struct check_settings *settings, const struct path *path,
			  probe_done_fn *done, void *owner);
void probe_free(struct probe *probe);

/* For the kinds of probe. The first outcome stands. */
void probe_pass(struct probe *probe);
__printf(3, 4) void probe_end(struct probe *probe, enum probe_outcome outcome, const char *format,
			      ...);
void probe_end_errno(struct probe *probe, int error);
int probe_socket(struct probe *probe, int type);
bool probe_connect(struct probe *probe, int type);
void probe_close(const struct probe *probe, int fd);

/* Gives a socket the path's mark, VRF and source. It returns -1 and sets errno if that fails. */
int prepare_socket(int fd, int type, const struct path *path);

static inline bool probe_running(const struct probe *probe)
{
	return probe->result.outcome == PROBE_RUNNING;
}

#endif
