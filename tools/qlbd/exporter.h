/* SPDX-License-Identifier: GPL-2.0-only */
/* The HTTP server for /metrics. */
#ifndef QLBD_EXPORTER_H
#define QLBD_EXPORTER_H

#include "common/util/address.h"
#include "common/util/error.h"

/*
 * Starts the server, or moves it to @address; one without a family stops it. If the address
 * cannot be had, a server on another port goes on.
 */
int exporter_serve(const struct address *address, struct error *err);
void exporter_stop(void);

#endif
