/* SPDX-License-Identifier: GPL-2.0-only */
/* Seeding pins, for connections that began at another balancer. */
#ifndef QLB_CONTROL_SEED_H
#define QLB_CONTROL_SEED_H

#include "core/namespace.h"

struct qlb_seed {
	struct qlb_tuple tuple;		/* from a client to one of the service's listeners */
	const struct qlb_backend *backend;
};

/* With the namespace's mutex held. Gives the number of pins that it made, or a negative errno. */
int qlb_seed_pins(struct qlb_net *qn, const struct qlb_service *service,
		  const struct qlb_seed *seeds, unsigned int count);

#endif
