/* SPDX-License-Identifier: GPL-2.0-only */
/* The HTTP server for /metrics. */
#ifndef QLBD_EXPORTER_H
#define QLBD_EXPORTER_H

#include "common/util/address.h"
#include "common/util/error.h"

/* An address without a family serves nothing. */
int exporter_start(const struct address *address, struct error *err);
void exporter_stop(void);

#endif
