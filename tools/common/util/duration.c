// SPDX-License-Identifier: GPL-2.0-only
/* Parses and prints lengths of time. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "duration.h"

static const char *const units[] = { "d", "h", "m", "min", "s", "ms", NULL };
static const uint32_t unit_ms[] = { 86400000, 3600000, 60000, 60000, 1000, 1 };

const char *duration_parse(const char *text, uint64_t *ms)
{
	double total = 0;

	*ms = 0;
	if (!strcmp(text, "0"))
		return NULL;
	do {
		size_t len = strspn(text, "0123456789.");
		double number;
		char *end;
		int unit;

		number = strtod(text, &end);
		if (!len || end != text + len)
			return "is not a duration, such as 500ms, 10s or 2m";
		text = end + strspn(end, " ");
		len = strcspn(text, "0123456789. ");
		unit = words_find(units, text_format("%.*s", (int)len, text).s);
		if (unit < 0)
			return "needs a unit: ms, s, m, h or d";
		total += number * unit_ms[unit];
		text += len + strspn(text + len, " ");
	} while (*text);

	if (total > 1e15)
		return "is too long";
	*ms = total + 0.5;
	return NULL;
}

struct text duration_text(uint64_t ms)
{
	if (ms % 1000)
		return text_format("%" PRIu64 "ms", ms);
	if (ms && ms % 3600000 == 0)
		return text_format("%" PRIu64 "h", ms / 3600000);
	return text_format("%" PRIu64 "s", ms / 1000);
}

struct text duration_rough(uint64_t ms)
{
	unsigned long long s = ms / 1000;

	if (s >= 86400)
		return text_format("%llud %lluh", s / 86400, s / 3600 % 24);
	if (s >= 3600)
		return text_format("%lluh %llum", s / 3600, s / 60 % 60);
	if (s >= 60)
		return text_format("%llum %llus", s / 60, s % 60);
	return text_format("%llus", s);
}

uint64_t monotonic_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000ULL + now.tv_nsec / 1000000;
}
