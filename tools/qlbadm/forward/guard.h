/* SPDX-License-Identifier: GPL-2.0-only */
/* What the files of qlb-forward share. main.c says how the program works. */
#ifndef QLB_FORWARD_GUARD_H
#define QLB_FORWARD_GUARD_H

#include <time.h>

#include "common/model/config.h"
#include "common/util/error.h"

struct family {
	int number;			/* AF_INET or AF_INET6 */
	const char *name;		/* on the command line, and in /proc/sys/net */
	const char *nft;		/* in rules */
	const char *host_switch;	/* turns forwarding on for every link */
	const char *link_switch;	/* and for one link */
	const char *icmp_errors;
	/* Where an ICMP error holds the addresses of the packet that it quotes. */
	const char *quoted_source, *quoted_destination;
};

/* host.c */

/* Reads to the end, and closes @fd. Free the text; NULL means that errno says why there is none. */
char *read_all(int fd, size_t *len);

bool host_forwards(const struct family *family);

/* Both are text for nft. host_links_free() empties them. */
struct links {
	char *known;			/* the links that were there when the guard first started */
	char *exceptions;		/* rules for what the host forwards without the guard */
};

int host_links_read(const struct family *family, struct links *links, struct error *err);
void host_links_free(struct links *links);

int host_start_forwarding(const struct family *family, const struct links *links,
			  struct error *err);
/* Undoes host_start_forwarding(), and does nothing where that has not run. */
int host_stop_forwarding(const struct family *family, struct error *err);

/* table.c */

struct table_state {
	const struct family *family;
	struct nft_ctx *nft;		/* its socket owns the table */
	const char *flags;		/* NULL until the table is ours */
	int priority;			/* of the forward chain */
	bool has_prerouting;
	struct passage *passages;	/* the addresses and ports that qlb's packets have */
	size_t n_passages;
	char *written;			/* the rules that were last made of them */
};

int table_open(struct table_state *table, struct error *err);
/* Makes the table, or replaces its forward chain. A refusal changes nothing. */
int table_load(struct table_state *table, const struct links *links, const char *users_rules,
	       struct error *err);
/* Lets the packets of @config through. */
int table_follow(struct table_state *table, const struct config *config, struct error *err);
/* Milliseconds until table_follow() has a removed backend to forget, or -1. */
int table_timeout(const struct table_state *table);
int table_delete(struct table_state *table, struct error *err);

#endif
