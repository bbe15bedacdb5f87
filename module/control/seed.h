/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Records that user space makes: for published CIDs, for connections that began at another
 * balancer, and for those that it saved at a stop.
 */
#ifndef QLB_CONTROL_SEED_H
#define QLB_CONTROL_SEED_H

#include "core/namespace.h"

struct qlb_seed {
	struct qlb_tuple tuple;		/* from a client to one of the service's listeners */
	const struct qlb_backend *backend;
	u32 lifetime_ms;		/* zero for the service's own */
};

/*
 * Both need the namespace's mutex. The first gives the number of pins that it made, or a negative
 * errno.
 */
int qlb_seed_pins(struct qlb_net *qn, const struct qlb_service *service,
		  const struct qlb_seed *seeds, unsigned int count);
int qlb_seed_cid(const struct qlb_service *service, const struct qlb_flow_key *cid,
		 const struct qlb_backend *backend, u32 ttl);

/*
 * A try to change the flow table fails if a packet changes the record meanwhile, or if memory
 * cannot be had without waiting. If another try is worthwhile, this waits a moment first.
 */
bool qlb_should_retry(int err, int *tries);

/* How long ago a claim was last used, and got its standing, in jiffies. */
struct qlb_claim_ages {
	u32 idle, standing;
};

/* A half whose lifetime is zero is absent. */
struct qlb_saved_flow {
	struct qlb_flow_key key;
	struct qlb_new_pin pin;
	struct qlb_new_translation translation;	/* without its account */
	struct qlb_claim_ages pin_ages, translation_ages;
	bool closed;
};

struct qlb_restored {
	u32 added, no_room;
};

/* It needs the namespace's mutex. @service is that of the pin, or NULL if there is no pin. */
int qlb_restore_flow(struct qlb_net *qn, const struct qlb_service *service,
		     struct qlb_saved_flow *saved, struct qlb_restored *count);

#endif
