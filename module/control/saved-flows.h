/* SPDX-License-Identifier: GPL-2.0-only */
/* Putting back the records of a flow table that user space has saved. */
#ifndef QLB_CONTROL_SAVED_FLOWS_H
#define QLB_CONTROL_SAVED_FLOWS_H

#include "core/namespace.h"

/* How long ago a claim was last used, and got its standing, in jiffies. */
struct qlb_claim_ages {
	u32 idle, standing;
};

/* A half whose lifetime is zero is absent. */
struct qlb_saved_flow {
	struct qlb_flow_key key;
	struct qlb_pin pin;
	struct qlb_translation translation;	/* without its account */
	struct qlb_claim_ages pin_ages, translation_ages;
	bool closed;
};

struct qlb_restored {
	u32 added, no_room;
};

/* It needs the namespace's mutex. @service is that of the pin, or NULL if there is no pin. */
int qlb_restore_flow(struct qlb_net *qn, const struct qlb_service *service, struct qlb_saved_flow *saved,
		     struct qlb_restored *count);

#endif
