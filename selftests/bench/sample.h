/* SPDX-License-Identifier: GPL-2.0-only */
/* Sampling the kernel's instruction pointer while packets are sent, for a profile. */
#ifndef SAMPLE_H
#define SAMPLE_H

/* Has this thread sampled, and not our own. */
void sample_add(int thread);

/* Samples the instruction pointer on a timer. */
void sample_start(void);

/* While sampling, wastes a random time. */
void sample_dither(void);

/* The same effect, for threads that work in bursts: call it before each. */
void sample_vary_period(void);

/* Writes the samples as native 64-bit addresses. */
void sample_stop(const char *path);

#endif
