// SPDX-License-Identifier: GPL-2.0-only
/* Sampling the kernel's instruction pointer while packets are sent, for a profile. */
#include <err.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sample.h"

#define PERIOD_NS	10007
#define BUFFER_SIZE	(16 << 20)

struct sample {
	struct perf_event_header header;
	__u64 ip;
};

static struct perf_event_mmap_page *page;
static int event;

void sample_start(void)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.size = sizeof(attr),
		.sample_period = PERIOD_NS,
		.sample_type = PERF_SAMPLE_IP,
		.disabled = 1,
	};

	event = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
	if (event < 0)
		err(1, "perf_event_open");
	page = mmap(NULL, getpagesize() + BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
		    event, 0);
	if (page == MAP_FAILED || ioctl(event, PERF_EVENT_IOC_ENABLE, 0))
		err(1, "starting to sample");
}

/* Every packet takes the same time, so the timer would fall in step with them. */
void sample_dither(void)
{
	for (long spins = page ? random() % (PERIOD_NS / 2) : 0; spins; spins--)
		asm("nop");
}

/* Nothing is consumed before this, so the buffer fills once and never wraps. */
void sample_stop(const char *path)
{
	const struct sample *sample;
	FILE *file;

	ioctl(event, PERF_EVENT_IOC_DISABLE, 0);
	file = fopen(path, "w");
	if (!file)
		err(1, "%s", path);
	for (__u64 at = 0; at < page->data_head; at += sample->header.size) {
		sample = (void *)page + page->data_offset + at;
		if (sample->header.type == PERF_RECORD_SAMPLE)
			fwrite(&sample->ip, sizeof(sample->ip), 1, file);
	}
	if (fclose(file))
		err(1, "%s", path);
}
