/* SPDX-License-Identifier: GPL-2.0-only */
/* A Kubernetes Service as a source. */
#ifndef QLBD_DISCOVER_KUBERNETES_H
#define QLBD_DISCOVER_KUBERNETES_H

#include "source.h"

/* Returns when the source is stopped. */
void kubernetes_follow(struct source *source);

#endif
