/* SPDX-License-Identifier: GPL-2.0-only */
/* Keeping the host from answering in qlb's place between a stop and a start. */
#ifndef QLBADM_RESTART_SILENCE_H
#define QLBADM_RESTART_SILENCE_H

#include "common/model/config.h"
#include "common/util/error.h"

#define SILENCE_SECONDS	30

/* Whether IPVS has a service for a firewall mark, which may stand for any listener. */
bool silence_is_ruled_out(void);
/* Silences the services of @config for the next 30 seconds, in place of any that were silent. */
int silence_begin(const struct config *config, struct error *err);
/* It succeeds also if there is none. */
int silence_end(struct error *err);

#endif
