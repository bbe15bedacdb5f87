/* SPDX-License-Identifier: GPL-2.0-only */
/* From a CID and a tuple to a backend. No socket buffer comes here, so "explain" runs it too. */
#ifndef QLB_CHOOSE_H
#define QLB_CHOOSE_H

#include "shared-tuple.h"

struct qlb_decoded {
	const struct qlb_layout *layout;	/* NULL if none could decode the CID */
	const struct qlb_backend *backend;	/* NULL if none that is enabled has the ID */
	const struct qlb_id_place *place;	/* only if there is a backend */
	struct qlb_server_id id;
};

struct qlb_choice {
	const struct qlb_service *service;
	const struct qlb_tuple *tuple;
	struct qlb_quic_header header;
	bool continuation;	/* see qlb_quic_is_continuation() */
	struct qlb_decoded decoded;

	/* If set, nothing is changed or counted, and each rule says here what it found. */
	const char **outcomes;

	enum qlb_rule rule;	/* that gave the backend */
	enum qlb_drop drop;	/* or why there is none */
	struct qlb_flow *flow;	/* the tuple's record, if that was looked up and found */
	bool follows_pin;	/* the packet goes by that record's pin */
	bool in_doubt;		/* a short header, whose backend has not shown that it owns it */
};

static __always_inline void qlb_decode(const struct qlb_service *service, const u8 *cid,
				       size_t len, struct qlb_decoded *decoded)
{
	const struct qlb_layout *layout = len ? service->layout_by_slot[qlb_cid_slot(*cid)] : NULL;

	if (likely(layout && qlb_cid_decode(&layout->codec, cid, len, &decoded->id))) {
		decoded->layout = layout;
		decoded->place = qlb_id_place(service, &decoded->id);
		decoded->backend = decoded->place->backend;
	} else {
		decoded->layout = NULL;
		decoded->backend = NULL;
	}
}

/*
 * The short cut for a stock server's connection: a short header that no layout decodes, on a held
 * pin that knows its CID. For that qlb_choose() would give the same backend, and only renew the
 * pin. This changes nothing, and gives NULL for any other packet. It sets @flow in both cases.
 */
static __always_inline const struct qlb_backend *qlb_steady_pin(const struct qlb_service *service,
								const struct qlb_tuple *tuple,
								const u8 *datagram, struct qlb_flow **flow)
{
	struct qlb_flow *pin = *flow = service->set.cid_length ? NULL : qlb_flow_of_tuple(service->flows, tuple);
	const struct qlb_backend *backend;

	if (unlikely(!pin || qlb_pin_quota(pin) != QLB_HELD_PINS || qlb_claim_has_expired(&pin->pin) ||
		     READ_ONCE(pin->notes.former_cid_len) || !qlb_cid_is_proven(pin, datagram + 1)))
		return NULL;

	backend = qlb_backend_by_ref(service, READ_ONCE(pin->ref));
	/* A search has yet to learn that this backend's clients may clear the fixed bit. */
	if (unlikely(qlb_quic_is_greased(datagram)) && backend && service->searches &&
	    !READ_ONCE(backend->record->traits.greases))
		return NULL;
	return backend;
}

/* Once the packet is sure to take that short cut. It gives the rule under which it counts. */
static __always_inline enum qlb_rule qlb_follow_steady_pin(const struct qlb_service *service,
							   struct qlb_flow *pin,
							   const struct qlb_backend *backend)
{
	qlb_claim_renew(&pin->pin, qlb_flow_timeout(service, backend));
	return READ_ONCE(pin->notes.searched) ? QLB_RULE_SEARCHED : QLB_RULE_PINNED;
}

/* What a TCP segment means for its connection's pin. */
enum qlb_segment {
	QLB_SEGMENT_SYN,
	QLB_SEGMENT_ACK,	/* and nothing more */
	QLB_SEGMENT_DATA,
	QLB_SEGMENT_FIN,
	QLB_SEGMENT_RST,
};

const struct qlb_backend *qlb_choose(struct qlb_choice *choice);

/*
 * qlb_choose() in two steps, for a caller that may yet leave the packet to another. The first
 * changes nothing. It takes a short header that names no backend, and gives NULL unless a
 * published CID or a pin settles the choice. The second renews and counts what was used.
 */
struct qlb_recollection {
	struct qlb_lookup pin, cid;
};

const struct qlb_backend *qlb_recall(struct qlb_choice *choice, struct qlb_recollection *found);
void qlb_recall_confirm(struct qlb_choice *choice, struct qlb_recollection *found);

const struct qlb_backend *qlb_choose_tcp(const struct qlb_service *service,
					 const struct qlb_tuple *tuple, enum qlb_segment segment,
					 const struct qlb_backend *known);
const struct qlb_backend *qlb_choose_pinned(const struct qlb_service *service,
					    const struct qlb_tuple *tuple);
const struct qlb_backend *qlb_choose_hashed(const struct qlb_service *service,
					    const struct qlb_tuple *tuple);

/* @backend has replied to @request. Only a packet of a @handshake answers one; a reset does not. */
void qlb_note_answer(const struct qlb_service *service, const struct qlb_tuple *request,
		     const struct qlb_backend *backend, bool handshake);

#endif
