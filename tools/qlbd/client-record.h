/* SPDX-License-Identifier: GPL-2.0-only */
/* How one backend's real clients have fared, and whether it is ejected. outliers.c keeps this. */
#ifndef QLBD_CLIENT_RECORD_H
#define QLBD_CLIENT_RECORD_H

#include <linux/qlb.h>
#include <stdbool.h>
#include <stdint.h>

/* Clients' datagrams. A good handshake has some of each, and one that fails has only Initials. */
struct handshake_counts {
	double initials, handshakes;
};

/* The time since any client of a backend last completed a handshake. */
struct drought {
	uint64_t since_ms;	/* 0 until a client has tried */
	double initials;
	double missed;		/* the handshakes that a peer of its weight has had meanwhile */
};

struct client_record {
	bool counted;			/* the kernel's totals have been read before */
	uint64_t initials, handshakes;	/* those totals */
	struct handshake_counts latest;	/* since the reading before */
	struct handshake_counts recent;	/* of all readings, the older ones faded */
	double weight;			/* less during a slow start */
	uint32_t connections;		/* only least-connections counts them */
	struct drought drought;

	unsigned int next_path;		/* for qlbd's own handshake */
	enum qlb_ejection ejection;
	char reason[QLB_TEXT_MAX + 1];
	unsigned int ejections;		/* lately; each makes the next one longer */
	uint64_t changed_ms;		/* when it was last ejected, let back or forgiven */
};

#endif
