/* SPDX-License-Identifier: GPL-2.0-only */
/* A count of recent packets for each source, in fixed memory. */
#ifndef QLB_LIMITER_H
#define QLB_LIMITER_H

#include "tuple.h"

struct qlb_limiter;

struct qlb_limiter *qlb_limiter_new(void);
void qlb_limiter_free(struct qlb_limiter *limiter);

/* Returns the client's /24 or /56. One sender can use many addresses, but few such prefixes. */
static inline struct qlb_endpoint qlb_prefix_of(const struct qlb_endpoint *client)
{
	struct qlb_endpoint prefix = *client;

	prefix.addr.ip6[qlb_is_v6(client)] &= htonl(0xffffff00);
	return prefix;
}

/* Counts @packets against @source, and tells whether it is within @limit for the @period. */
bool qlb_limiter_admit(struct qlb_limiter *limiter, const struct qlb_endpoint *source,
		       unsigned int packets, unsigned int limit, unsigned long period);
/* Takes back what was counted, as far as the present period has it. */
void qlb_limiter_refund(struct qlb_limiter *limiter, const struct qlb_endpoint *source,
			unsigned int packets, unsigned long period);

#endif
