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
#define THREADS_MAX	8

struct sample {
	struct perf_event_header header;
	__u64 ip;
};

static struct sampler {
	struct perf_event_mmap_page *page;
	int event;
} samplers[THREADS_MAX];
static int count;

void sample_add(int thread)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.size = sizeof(attr),
		.sample_period = PERIOD_NS,
		.sample_type = PERF_SAMPLE_IP,
		.disabled = 1,
	};
	struct sampler *s = &samplers[count];

	if (count++ == THREADS_MAX)
		errx(2, "at most %d threads can be sampled", THREADS_MAX);
	s->event = syscall(SYS_perf_event_open, &attr, thread, -1, -1, 0);
	if (s->event < 0)
		err(1, "perf_event_open");
	s->page = mmap(NULL, getpagesize() + BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
		       s->event, 0);
	if (s->page == MAP_FAILED)
		err(1, "mmap");
}

void sample_start(void)
{
	if (!count)
		sample_add(0);
	for (int i = 0; i < count; i++)
		if (ioctl(samplers[i].event, PERF_EVENT_IOC_ENABLE, 0))
			err(1, "starting to sample");
}

/* Every packet takes the same time, so the timer would fall in step with them. */
void sample_dither(void)
{
	for (long spins = count ? random() % (PERIOD_NS / 2) : 0; spins; spins--)
		asm("nop");
}

/* No time can be wasted in another thread, so it gets a new period while it sleeps. */
void sample_vary_period(void)
{
	__u64 period = PERIOD_NS + random() % PERIOD_NS;

	for (int i = 0; i < count; i++)
		if (ioctl(samplers[i].event, PERF_EVENT_IOC_PERIOD, &period))
			err(1, "changing the sampling period");
}

/* Nothing is consumed before this, so a buffer fills once and never wraps. */
static void write_samples(const struct perf_event_mmap_page *page, FILE *file)
{
	const struct sample *sample;

	for (__u64 at = 0; at < page->data_head; at += sample->header.size) {
		sample = (void *)page + page->data_offset + at;
		if (sample->header.type == PERF_RECORD_SAMPLE)
			fwrite(&sample->ip, sizeof(sample->ip), 1, file);
	}
}

void sample_stop(const char *path)
{
	FILE *file;

	for (int i = 0; i < count; i++)
		ioctl(samplers[i].event, PERF_EVENT_IOC_DISABLE, 0);
	file = fopen(path, "w");
	if (!file)
		err(1, "%s", path);
	for (int i = 0; i < count; i++)
		write_samples(samplers[i].page, file);
	if (fclose(file))
		err(1, "%s", path);
}
