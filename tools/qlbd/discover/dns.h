/* SPDX-License-Identifier: GPL-2.0-only */
/* DNS as a source. */
#ifndef QLBD_DISCOVER_DNS_H
#define QLBD_DISCOVER_DNS_H

#include "source.h"

/* Returns when the source is stopped. */
void dns_follow(struct source *source);

#endif
