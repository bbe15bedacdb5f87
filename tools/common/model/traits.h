/* SPDX-License-Identifier: GPL-2.0-only */
/* What is known of a backend's server: what an owner search needs, and the moves it follows. */
#ifndef QLB_TOOLS_TRAITS_H
#define QLB_TOOLS_TRAITS_H

#include "common/netlink/netlink.h"

#define ALL_MOVES (QLB_MOVE_REBINDING | QLB_MOVE_MIGRATION | QLB_MOVE_BARE_REBINDING | \
		   QLB_MOVE_BARE_MIGRATION)

struct traits {
	bool known;			/* the server has answered a QUIC handshake */
	bool greases;
	uint8_t cid_length;
	uint8_t stray_answer;
};

/* Sets of enum qlb_move. */
struct moves {
	uint8_t tried, followed;
};

static inline uint8_t moves_lost(struct moves moves)
{
	return moves.tried & ~moves.followed;
}

/* @nest may be NULL. */
struct traits traits_get(const struct nlattr *nest);

/* Puts nothing unless they are known. */
#define traits_put(nl, type, traits) traits_put_named(nl, type, #type, traits)
void traits_put_named(struct nl *nl, uint16_t type, const char *name, const struct traits *traits);

#endif
