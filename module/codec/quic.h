/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The parts of a QUIC datagram that can be read without its keys. */
#ifndef QLB_QUIC_H
#define QLB_QUIC_H

#include "portable.h"

#define QLB_CID_MAX		20
/* As far as its two CIDs, in a version that is known. */
#define QLB_QUIC_LONG_HEADER_MAX	(7 + 2 * QLB_CID_MAX)
#define QLB_QUIC_LONG_FORM	0x80
#define QLB_QUIC_FIXED_BIT	0x40

enum qlb_quic_type {
	QLB_QUIC_SHORT,
	QLB_QUIC_INITIAL,
	QLB_QUIC_0RTT,
	QLB_QUIC_HANDSHAKE,
	QLB_QUIC_RETRY,
	QLB_QUIC_OTHER,		/* a long header of neither version 1 nor 2 */
};

/*
 * A long header's DCID has up to 255 bytes. A short header does not give the
 * length, so there it is all that could be DCID, up to QLB_CID_MAX.
 */
struct qlb_quic_header {
	const u8 *dcid;
	u8 dcid_len;
	enum qlb_quic_type type;
};

/* One of a datagram's coalesced packets. Offsets count from the datagram. */
struct qlb_quic_packet {
	struct qlb_quic_header header;
	size_t offset;
	size_t payload_offset;	/* after the Length field; without one, the end */
	size_t len;		/* header included */
};

bool qlb_quic_parse_long(const u8 *data, size_t len, struct qlb_quic_header *header);

/* Reads the first packet's header. Fails if its CIDs run past @len. */
static inline bool qlb_quic_parse(const u8 *data, size_t len, struct qlb_quic_header *header)
{
	if (unlikely(!len))
		return false;
	if (unlikely(data[0] & QLB_QUIC_LONG_FORM))
		return qlb_quic_parse_long(data, len, header);

	header->dcid = data + 1;
	header->dcid_len = likely(len > QLB_CID_MAX) ? QLB_CID_MAX : len - 1;
	header->type = QLB_QUIC_SHORT;
	return true;
}

/* RFC 9287: a peer that has agreed to it may be sent packets without the fixed bit. */
static inline bool qlb_quic_is_greased(const u8 *data)
{
	return !(data[0] & QLB_QUIC_FIXED_BIT);
}

/* Finds the CID that the sender chose for itself, if @data holds all of it. */
bool qlb_quic_scid(const u8 *data, size_t len, const u8 **scid, u8 *scid_len);

/*
 * Steps from a zeroed @packet through the datagram, until it ends or a packet
 * does not fit. Padding after the last packet may read as a short header.
 */
bool qlb_quic_next(const u8 *data, size_t len, struct qlb_quic_packet *packet);

/*
 * Whether a Handshake or short-header packet with the first packet's DCID is
 * coalesced behind it, so that the client has heard from its server.
 */
bool qlb_quic_is_continuation(const u8 *data, size_t len);

#endif
