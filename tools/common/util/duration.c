// SPDX-License-Identifier: GPL-2.0-only
/* Parses and prints lengths of time. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "duration.h"

static const struct unit {
	const char *name;
	uint64_t ms;
} units[] = {
	{ "d", 86400000 }, { "h", 3600000 }, { "m", 60000 }, { "min", 60000 },
	{ "s", 1000 }, { "ms", 1 },
};

static const struct unit *find_unit(const char *name, size_t len)
{
	for_each(unit, units, ARRAY_SIZE(units))
		if (strlen(unit->name) == len && !strncasecmp(unit->name, name, len))
			return unit;
	return NULL;
}

const char *duration_parse(const char *text, uint64_t *ms)
{
	double total = 0;

	*ms = 0;
	if (!strcmp(text, "0"))
		return NULL;
	do {
		size_t len = strspn(text, "0123456789.");
		const struct unit *unit;
		double number;
		char *end;

		number = strtod(text, &end);
		if (!len || end != text + len)
			return "is not a duration, such as 500ms, 10s or 2m";
		text = end + strspn(end, " ");
		len = strcspn(text, "0123456789. ");
		unit = find_unit(text, len);
		if (!unit)
			return "needs a unit: ms, s, m, h or d";
		total += number * unit->ms;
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
