/* SPDX-License-Identifier: GPL-2.0-only */
/* A count of recent packets for each source, in fixed memory. */
#ifndef QLB_LIMITER_H
#define QLB_LIMITER_H

#include "tuple.h"

struct qlb_limiter;

struct qlb_limiter *qlb_limiter_new(void);
void qlb_limiter_free(struct qlb_limiter *limiter);

/* Counts @packets against @source, and tells whether it is within @limit for the @period. */
bool qlb_limiter_admit(struct qlb_limiter *limiter, const struct qlb_endpoint *source,
		       unsigned int packets, unsigned int limit, unsigned long period);
/* Takes back what was counted, as far as the present period has it. */
void qlb_limiter_refund(struct qlb_limiter *limiter, const struct qlb_endpoint *source,
			unsigned int packets, unsigned long period);

#endif
