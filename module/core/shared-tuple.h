/* SPDX-License-Identifier: GPL-2.0-only */
/* Keeping a tuple's live connections on their backend while its new ones go to another. */
#ifndef QLB_CORE_SHARED_TUPLE_H
#define QLB_CORE_SHARED_TUPLE_H

#include "pins.h"

/* For each packet that follows the tuple's @pin. */
void qlb_note_cid(const struct qlb_service *service, struct qlb_pin *pin,
		  const struct qlb_quic_header *header, bool answered);

/* Whether an Initial starts a new connection, and those already on the tuple can be told from it. */
bool qlb_may_share_tuple(const struct qlb_pin *pin, const struct qlb_quic_header *initial);

/* Pins the tuple's known CIDs to @pin's backend, and then the tuple itself to @next. */
bool qlb_share_tuple(const struct qlb_service *service, struct qlb_pin *pin,
		     const struct qlb_backend *next);

/* The pin of the packet's CID, if that belongs to an earlier backend of the tuple. */
struct qlb_pin *qlb_former_pin(const struct qlb_service *service, const struct qlb_pin *pin,
			       const struct qlb_quic_header *header);

#endif
