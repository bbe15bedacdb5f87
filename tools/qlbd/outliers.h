/* SPDX-License-Identifier: GPL-2.0-only */
/* Ejecting the backends of one service whose clients fail far more often than their peers' do. */
#ifndef QLBD_OUTLIERS_H
#define QLBD_OUTLIERS_H

#include "settings.h"
#include "target.h"

struct outliers;

struct outliers *outliers_new(struct target_group *group, const struct outlier_settings *settings);
/* @targets are in the order of the group's backends, and must last until the next call. */
void outliers_follow(struct outliers *outliers, struct target **targets);
/* Call it before the group's own settings change, too, since its probes use them. */
void outliers_configure(struct outliers *outliers, const struct outlier_settings *settings);
void outliers_free(struct outliers *outliers);

#endif
