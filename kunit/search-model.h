/* SPDX-License-Identifier: GPL-2.0-only */
/* A pool of servers around one search, for KUnit's seeded runs and for the fuzzer. */
#ifndef QLB_SEARCH_MODEL_H
#define QLB_SEARCH_MODEL_H

#include "../module/search/evidence.h"

/* @script, any bytes, sets the pool up and orders the events. Gives NULL, or what went wrong. */
const char *check_search(const u8 *script, size_t len);

#endif
