/* SPDX-License-Identifier: GPL-2.0-only */
/* Closing a probe's socket after a delay. */
#ifndef QLBD_LINGER_H
#define QLBD_LINGER_H

#include <stdint.h>

void linger_init(unsigned int files);

/* Closes @fd after @delay_ms, or at once if too many are waiting. */
void linger_close(int fd, uint64_t delay_ms);

#endif
