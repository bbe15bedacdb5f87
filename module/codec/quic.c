// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Long headers, as in RFC 8999, RFC 9000 section 17.2 and RFC 9369. */

#include "quic.h"

#define VERSION_NEGOTIATION	0x00000000
#define VERSION_1		0x00000001
#define VERSION_2		0x6b3343cf

#define DCID_OFFSET		6

static u32 version_of(const u8 *data)
{
	return (u32)data[1] << 24 | data[2] << 16 | data[3] << 8 | data[4];
}

static enum qlb_quic_type type_of(const u8 *data)
{
	unsigned int bits = data[0] >> 4 & 3;

	switch (version_of(data)) {
	case VERSION_1:
		return QLB_QUIC_INITIAL + bits;
	case VERSION_2:
		/* The same types in the same order, numbered from one. */
		return QLB_QUIC_INITIAL + ((bits - 1) & 3);
	default:
		return QLB_QUIC_OTHER;
	}
}

static const u8 *scid_of(const struct qlb_quic_header *header, u8 *len)
{
	*len = header->dcid[header->dcid_len];
	return header->dcid + header->dcid_len + 1;
}

/* The fixed bit is not tested, since a peer may grease it (RFC 9287). */
bool qlb_quic_parse_long(const u8 *data, size_t len, struct qlb_quic_header *header)
{
	size_t dcid_end;

	if (len < DCID_OFFSET)
		return false;
	dcid_end = DCID_OFFSET + data[DCID_OFFSET - 1];
	if (len <= dcid_end || len <= dcid_end + data[dcid_end])
		return false;

	header->dcid = data + DCID_OFFSET;
	header->dcid_len = data[DCID_OFFSET - 1];
	header->type = type_of(data);
	return true;
}

bool qlb_quic_scid(const u8 *data, size_t len, const u8 **scid, u8 *scid_len)
{
	struct qlb_quic_header header;

	if (!qlb_quic_parse(data, len, &header) || header.type == QLB_QUIC_SHORT)
		return false;
	/* It only echoes the peer's choice. */
	if (version_of(data) == VERSION_NEGOTIATION)
		return false;

	*scid = scid_of(&header, scid_len);
	return true;
}

/* Reads the varint at *@offset, which must count no more bytes than follow it. */
static bool read_length(const u8 *data, size_t len, size_t *offset, size_t *length)
{
	size_t at = *offset, end;
	u64 value;

	if (at >= len)
		return false;
	end = at + (1U << (data[at] >> 6));
	if (end > len)
		return false;

	value = data[at] & 0x3f;
	while (++at < end)
		value = value << 8 | data[at];
	if (value > len - end)
		return false;

	*offset = end;
	*length = value;
	return true;
}

static bool find_payload(const u8 *data, size_t len, struct qlb_quic_packet *packet)
{
	size_t at, length;
	u8 scid_len;

	at = scid_of(&packet->header, &scid_len) - data;
	at += scid_len;
	if (packet->header.type == QLB_QUIC_INITIAL) {
		if (!read_length(data, len, &at, &length))
			return false;
		at += length;	/* the token */
	}
	if (!read_length(data, len, &at, &length))
		return false;

	packet->payload_offset = at;
	packet->len = at + length - packet->offset;
	return true;
}

bool qlb_quic_next(const u8 *data, size_t len, struct qlb_quic_packet *packet)
{
	size_t offset = packet->offset + packet->len;

	if (offset >= len || !qlb_quic_parse(data + offset, len - offset, &packet->header))
		return false;

	packet->offset = offset;
	packet->payload_offset = len;
	packet->len = len - offset;

	switch (packet->header.type) {
	case QLB_QUIC_INITIAL:
	case QLB_QUIC_0RTT:
	case QLB_QUIC_HANDSHAKE:
		return find_payload(data, len, packet);
	default:
		return true;
	}
}

static bool continues(const struct qlb_quic_header *first, const struct qlb_quic_header *later)
{
	bool fits = (later->type == QLB_QUIC_HANDSHAKE && later->dcid_len == first->dcid_len) ||
		    (later->type == QLB_QUIC_SHORT && later->dcid_len >= first->dcid_len);

	return fits && !memcmp(later->dcid, first->dcid, first->dcid_len);
}

bool qlb_quic_is_continuation(const u8 *data, size_t len)
{
	struct qlb_quic_packet packet = {};
	struct qlb_quic_header first;

	if (!qlb_quic_next(data, len, &packet) || packet.len == len)
		return false;

	first = packet.header;
	while (qlb_quic_next(data, len, &packet)) {
		if (continues(&first, &packet.header))
			return true;
	}
	return false;
}
