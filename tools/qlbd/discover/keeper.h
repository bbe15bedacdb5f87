/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Keeps one service's discovered backends in the kernel as its source says, and reports on the
 * source.
 */
#ifndef QLBD_DISCOVER_KEEPER_H
#define QLBD_DISCOVER_KEEPER_H

#include "common/util/error.h"
#include "members.h"
#include "question.h"

struct keeper;

/* Both arguments must outlive it. */
struct keeper *keeper_new(const struct question *question,
			  const struct discover_settings *settings);
void keeper_free(struct keeper *keeper);

/* Takes over @members, and leaves it empty. keeper_confirm() must come next. */
void keeper_take_answer(struct keeper *keeper, struct members *members);
/* The last answer is still the source's, and more news will come within @ttl_ms. */
void keeper_confirm(struct keeper *keeper, uint32_t ttl_ms);
/* The last answer stays in force, and no drain ends, until the next confirmation. */
void keeper_fail(struct keeper *keeper, const struct error *why);

/*
 * Only this talks to the kernel, in which the service last changed at @generation or before.
 * @verdicts differs from the last call's if a backend's health may have changed.
 * Returns how soon to call it again.
 */
uint64_t keeper_work(struct keeper *keeper, uint32_t generation, uint32_t verdicts);

#endif
