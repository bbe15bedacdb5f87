// SPDX-License-Identifier: GPL-2.0-only
/*
 * Print the rate of the time stamp counter, which an emulated guest shares.
 * On a busy host the guest's own calibration fails, or makes its clock wrong.
 */
#include <stdio.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

struct instant {
	double ms;
	unsigned long long ticks;
};

/* Reads both clocks again if we were interrupted between them. */
static struct instant now(void)
{
	unsigned long long ticks;
	struct timespec ts;

	do {
		ticks = __rdtsc();
		clock_gettime(CLOCK_MONOTONIC, &ts);
	} while (__rdtsc() - ticks > 50000);

	return (struct instant){ ts.tv_sec * 1e3 + ts.tv_nsec / 1e6, ticks };
}

int main(void)
{
	struct instant start = now(), end;

	usleep(50000);
	end = now();
	printf("%.0f\n", (end.ticks - start.ticks) / (end.ms - start.ms));
	return 0;
}
