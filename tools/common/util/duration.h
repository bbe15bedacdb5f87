/* SPDX-License-Identifier: GPL-2.0-only */
/* Lengths of time, in milliseconds. */
#ifndef QLB_TOOLS_DURATION_H
#define QLB_TOOLS_DURATION_H

#include "text.h"

/* "250ms", "1.5s", "2m", "1h30m", "1d" or "0". Returns why it is refused, or NULL. */
const char *duration_parse(const char *text, uint64_t *ms);

/* Exact, and as duration_parse() reads it: "120s", "1500ms". */
struct text duration_text(uint64_t ms);

/* Rounded down, for people: "3m 20s". */
struct text duration_rough(uint64_t ms);

uint64_t monotonic_ms(void);

#endif
