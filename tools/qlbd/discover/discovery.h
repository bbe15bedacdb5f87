/* SPDX-License-Identifier: GPL-2.0-only */
/* Starting and stopping the discovery of a service's backends. Nothing here waits for a source. */
#ifndef QLBD_DISCOVER_DISCOVERY_H
#define QLBD_DISCOVER_DISCOVERY_H

#include "question.h"

/* The most files that one service's discovery holds open. */
#define DISCOVERY_FILES 10

struct discovery;

int discoveries_init(void);

/*
 * Call it whenever the service has been read at @generation, or the settings have changed.
 * @discovery is what it returned last, or NULL; it is NULL while there is nothing to do.
 */
struct discovery *discovery_follow(struct discovery *discovery, const struct service *service,
				   uint32_t generation, const struct discover_settings *settings);
/* Call it when the kernel has announced a new verdict on one of the service's backends. */
void discovery_note_health(struct discovery *discovery);
/* For a service that is followed no longer. Its backends stay as they are. */
void discovery_forget(struct discovery *discovery, const struct service *service);

/* For the end of the program, after all have been stopped. */
void discoveries_wait(void);

#endif
