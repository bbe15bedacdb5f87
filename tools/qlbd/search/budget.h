/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A token bucket, kept as a debt of time. Each use adds its price to the debt, the passing of
 * time pays the debt off, and a use is allowed while the debt stays within the caller's credit.
 */
#ifndef QLBD_SEARCH_BUDGET_H
#define QLBD_SEARCH_BUDGET_H

#include <stdbool.h>
#include <sys/param.h>

#include "qlbd/probe/loop.h"

#define SECOND_NS 1000000000ULL

struct budget {
	uint64_t paid_off_ns;
};

/* Whoever has no debt may always spend, so that the smallest budget still allows something. */
static inline bool budget_allows(const struct budget *budget, uint64_t price_ns, uint64_t credit_ns)
{
	uint64_t now = loop_now_ns();

	return budget->paid_off_ns <= now || budget->paid_off_ns - now + price_ns <= credit_ns;
}

static inline void budget_spend(struct budget *budget, uint64_t price_ns)
{
	uint64_t now = loop_now_ns();

	budget->paid_off_ns = MAX(budget->paid_off_ns, now) + price_ns;
}

static inline void budget_refund(struct budget *budget, uint64_t price_ns)
{
	budget->paid_off_ns -= MIN(budget->paid_off_ns, price_ns);
}

#endif
