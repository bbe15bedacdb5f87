/* SPDX-License-Identifier: GPL-2.0-only */
/* Pins that user space makes: for published CIDs, and connections that began at another balancer. */
#ifndef QLB_CONTROL_SEED_H
#define QLB_CONTROL_SEED_H

#include "core/namespace.h"

struct qlb_seed {
	struct qlb_tuple tuple;		/* from a client to one of the service's listeners */
	const struct qlb_backend *backend;
	u32 lifetime_ms;		/* zero for the service's own */
};

/* Both need the namespace's mutex. The first gives the number of pins that it made, or a negative errno. */
int qlb_seed_pins(struct qlb_net *qn, const struct qlb_service *service,
		  const struct qlb_seed *seeds, unsigned int count);
int qlb_seed_cid(const struct qlb_service *service, const struct qlb_flow_key *cid,
		 const struct qlb_backend *backend, u32 ttl);

/*
 * A try to change the flow table fails if a packet changes the record meanwhile, or if memory
 * cannot be had without waiting. If another try is worthwhile, this waits a moment first.
 */
bool qlb_should_retry(int err, int *tries);

#endif
