// SPDX-License-Identifier: GPL-2.0-only
/*
 * A backend's traits come from a checker, or from the traffic. Copies go only to a backend
 * that is known to speak QUIC: its handshake offered a CID, and the client then used it.
 *
 * CPUs write traits without a lock, and only when they change. A lost write is made again.
 */

#include "core/shared-tuple.h"
#include "traits.h"

/* Lost replies look like silence, so it takes a few packets. */
#define SILENCES_NEEDED	4

/* A flag beside the length of an offered CID: it came in a Handshake packet. */
#define OFFER_IS_CERTAIN	0x80

static struct qlb_traits *traits_of(const struct qlb_backend *backend)
{
	return &backend->lasting->traits;
}

void qlb_traits_forget(const struct qlb_backend *backend)
{
	struct qlb_traits *traits = traits_of(backend);

	WRITE_ONCE(traits->certainty, QLB_UNSEEN);
	WRITE_ONCE(traits->greases, false);
	WRITE_ONCE(traits->undecoded, false);
	WRITE_ONCE(traits->first_undecoded, 0);
	WRITE_ONCE(traits->stray_answer, QLB_STRAY_ANSWER_UNKNOWN);
	WRITE_ONCE(traits->silences, 0);
}

static void set_cid_len(const struct qlb_service *service, const struct qlb_backend *backend,
			u8 len, enum qlb_certainty certainty)
{
	struct qlb_traits *traits = traits_of(backend);
	u8 before = READ_ONCE(traits->certainty);

	if (certainty < before || (certainty == before && len == READ_ONCE(traits->cid_len)))
		return;

	/* Other software has taken over the address. */
	if (before != QLB_UNSEEN && len != READ_ONCE(traits->cid_len))
		qlb_traits_forget(backend);
	WRITE_ONCE(traits->cid_len, len);
	/* Pairs with qlb_backend_cid_len(). */
	smp_store_release(&traits->certainty, certainty);
	if (!READ_ONCE(service->lasting->speaks_quic))
		WRITE_ONCE(service->lasting->speaks_quic, true);
}

void qlb_traits_report(const struct qlb_service *service, const struct qlb_backend *backend,
		       const struct qlb_traits *reported)
{
	struct qlb_traits *traits = traits_of(backend);

	set_cid_len(service, backend, reported->cid_len, QLB_CERTAIN);
	if (reported->greases)
		WRITE_ONCE(traits->greases, true);
	/* A server may run out of resets for a while, so silence does not undo one. */
	if (reported->stray_answer > QLB_STRAY_ANSWER_SILENCE ||
	    (reported->stray_answer && READ_ONCE(traits->stray_answer) != QLB_STRAY_ANSWER_RESET))
		WRITE_ONCE(traits->stray_answer, reported->stray_answer);
}

bool qlb_traits_are_open(const struct qlb_backend *backend, u8 cid_len)
{
	const struct qlb_traits *traits = traits_of(backend);

	return READ_ONCE(traits->certainty) != QLB_CERTAIN ||
	       READ_ONCE(traits->cid_len) != cid_len ||
	       (READ_ONCE(traits->first_undecoded) && !READ_ONCE(traits->undecoded));
}

/* A server that refuses a connection may echo the client's choice of CID in an Initial. */
static enum qlb_certainty certainty_of(const u8 *data, size_t len)
{
	enum qlb_certainty certainty = QLB_UNSEEN;
	struct qlb_quic_packet packet = {};

	while (qlb_quic_next(data, len, &packet)) {
		if (packet.header.type == QLB_QUIC_HANDSHAKE)
			return QLB_CERTAIN;
		if (packet.header.type != QLB_QUIC_INITIAL)
			break;
		certainty = QLB_LIKELY;
	}
	return certainty;
}

/* A server that only sends a packet back would offer the CID that its sender uses. */
static bool is_echo(const u8 *data, size_t len, const u8 *scid, u8 scid_len)
{
	struct qlb_quic_header header;

	return scid_len && qlb_quic_parse(data, len, &header) && header.dcid_len == scid_len &&
	       !memcmp(header.dcid, scid, scid_len);
}

void qlb_traits_see_offer(const struct qlb_service *service, const struct qlb_backend *backend,
			  const struct qlb_tuple *request, const u8 *data, size_t len)
{
	enum qlb_certainty certainty = certainty_of(data, len);
	struct qlb_pin_notes *notes;
	struct qlb_flow *pin;
	u8 cid_len, cid_len_and_flag;
	const u8 *cid;

	if (certainty == QLB_UNSEEN || !qlb_quic_scid(data, len, &cid, &cid_len) ||
	    cid_len > QLB_CID_MAX || is_echo(data, len, cid, cid_len))
		return;

	pin = qlb_flow_of_tuple(service->flows, request);
	if (qlb_pin_backend(service, pin) != backend)
		return;

	notes = &pin->notes;
	cid_len_and_flag = cid_len | (certainty == QLB_CERTAIN ? OFFER_IS_CERTAIN : 0);
	if (READ_ONCE(notes->offer) == (u16)qlb_hash_cid(cid, cid_len))
		cid_len_and_flag |= READ_ONCE(notes->offer_len) & OFFER_IS_CERTAIN;
	WRITE_ONCE(notes->offer_len, cid_len_and_flag);
	WRITE_ONCE(notes->offer, qlb_hash_cid(cid, cid_len));
}

/*
 * A packet has a CID that the server chose, and yet no layout decoded it. One such CID may be an
 * accident, as during a change of keys, so it takes two to mark the backend.
 */
static void see_undecoded_cid(const struct qlb_service *service, const struct qlb_backend *backend,
			      u16 hash)
{
	struct qlb_traits *traits = traits_of(backend);

	if (!READ_ONCE(traits->first_undecoded)) {
		WRITE_ONCE(traits->first_undecoded, hash);
	} else if (hash != READ_ONCE(traits->first_undecoded) && !READ_ONCE(traits->undecoded)) {
		WRITE_ONCE(traits->undecoded, true);
		WRITE_ONCE(service->lasting->has_undecoded_backend, true);
	}
}

void qlb_traits_see_request(const struct qlb_plan *plan, bool greased)
{
	const struct qlb_backend *backend = plan->backend;
	const struct qlb_quic_header *header = &plan->header;
	const struct qlb_pin_notes *notes = &plan->pin.flow->notes;
	u16 offer = READ_ONCE(notes->offer);
	u8 offer_len = READ_ONCE(notes->offer_len), len = offer_len & ~OFFER_IS_CERTAIN;
	bool is_short = header->type == QLB_QUIC_SHORT;

	if (offer && (is_short || header->dcid_len == len) &&
	    offer == (u16)qlb_hash_cid(header->dcid, len)) {
		set_cid_len(plan->service, backend, len,
			    offer_len & OFFER_IS_CERTAIN ? QLB_CERTAIN : QLB_LIKELY);
		if (backend->set.id_count && plan->service->view.layout_count)
			see_undecoded_cid(plan->service, backend, offer);
	}

	/*
	 * Clients may clear the fixed bit (RFC 9287). Until one of this backend's is seen to, a
	 * packet without that bit is taken for another protocol's.
	 */
	if (greased && is_short && !plan->in_doubt && READ_ONCE(notes->cid_len) &&
	    !READ_ONCE(traits_of(backend)->greases))
		WRITE_ONCE(traits_of(backend)->greases, true);
}

void qlb_traits_see_silence(const struct qlb_backend *backend, unsigned int packets)
{
	struct qlb_traits *traits = traits_of(backend);

	if (READ_ONCE(traits->stray_answer) != QLB_STRAY_ANSWER_UNKNOWN)
		return;

	packets += READ_ONCE(traits->silences);
	if (packets < SILENCES_NEEDED)
		WRITE_ONCE(traits->silences, packets);
	else
		WRITE_ONCE(traits->stray_answer, QLB_STRAY_ANSWER_SILENCE);
}

void qlb_traits_see_reset(const struct qlb_backend *backend)
{
	if (READ_ONCE(traits_of(backend)->stray_answer) < QLB_STRAY_ANSWER_RESET)
		WRITE_ONCE(traits_of(backend)->stray_answer, QLB_STRAY_ANSWER_RESET);
}

void qlb_traits_doubt_silence(const struct qlb_backend *backend)
{
	struct qlb_traits *traits = traits_of(backend);

	if (qlb_traits_is_silent(backend))
		WRITE_ONCE(traits->stray_answer, QLB_STRAY_ANSWER_UNKNOWN);
	if (READ_ONCE(traits->silences))
		WRITE_ONCE(traits->silences, 0);
}

bool qlb_traits_is_silent(const struct qlb_backend *backend)
{
	return READ_ONCE(traits_of(backend)->stray_answer) == QLB_STRAY_ANSWER_SILENCE;
}

/*
 * Silence is learned from searches that succeed, but quic-go as the owner sends only one packet
 * on the new path. So until more is known, go by RFC 9000, section 10.3: a reset is less than
 * three times as long as what drew it.
 */
bool qlb_traits_rule_out_reset(const struct qlb_backend *backend, size_t len, size_t asked)
{
	u8 answer = READ_ONCE(traits_of(backend)->stray_answer);

	return answer == QLB_STRAY_ANSWER_SILENCE ||
	       (answer == QLB_STRAY_ANSWER_UNKNOWN && len > 3 * asked);
}

u8 qlb_traits_cid_len(const struct qlb_backend *backend)
{
	int len = qlb_backend_cid_len(backend);

	return len < 0 ? QLB_CID_MAX : len;
}

bool qlb_traits_allow_copy(const struct qlb_service *service, const struct qlb_backend *backend,
			   bool greased)
{
	const struct qlb_traits *traits = traits_of(backend);
	int len = qlb_backend_cid_len(backend);

	if (len < 0)
		return service->set.owner_search == QLB_OWNER_SEARCH_ALWAYS;
	/* With a shorter CID, a backend would own others' connections by chance. */
	return len >= QLB_CID_TABLE_LENGTH_MIN && (!greased || READ_ONCE(traits->greases)) &&
	       READ_ONCE(traits->stray_answer) != QLB_STRAY_ANSWER_ERRATIC;
}
