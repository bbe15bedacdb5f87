/* SPDX-License-Identifier: GPL-2.0-only */
/* What the fuzzers share. */
#ifndef QLB_FUZZ_H
#define QLB_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

/* @fault is NULL, or the property that does not hold. */
static inline void insist(const char *fault)
{
	if (fault) {
		fprintf(stderr, "does not hold: %s\n", fault);
		abort();
	}
}

#endif
