// SPDX-License-Identifier: GPL-2.0-only
/* What must hold of the parser and the codec for any input, for KUnit and the fuzzers. */

#include "../tools/libqlb/encode.h"
#include "properties.h"

#define FAILS(condition) ((condition) ? NULL : #condition)

static bool within(const u8 *part, size_t part_len, const u8 *whole, size_t len)
{
	return part >= whole && part + part_len <= whole + len;
}

static const char *check_header(const u8 *data, size_t len)
{
	struct qlb_quic_header header;
	const u8 *scid;
	u8 scid_len;
	bool has_scid = qlb_quic_scid(data, len, &scid, &scid_len);

	if (!qlb_quic_parse(data, len, &header))
		return FAILS(!has_scid) ?: FAILS(!len || data[0] & QLB_QUIC_LONG_FORM);

	return FAILS(within(header.dcid, header.dcid_len, data, len)) ?:
	       FAILS((header.type == QLB_QUIC_SHORT) == !(data[0] & QLB_QUIC_LONG_FORM)) ?:
	       FAILS(!has_scid || header.type != QLB_QUIC_SHORT) ?:
	       FAILS(!has_scid || scid == header.dcid + header.dcid_len + 1) ?:
	       FAILS(!has_scid || within(scid, scid_len, data, len));
}

static const char *check_packet(const u8 *data, size_t len, const struct qlb_quic_packet *packet)
{
	size_t end = packet->offset + packet->len;
	enum qlb_quic_type type = packet->header.type;
	bool has_length = type == QLB_QUIC_INITIAL || type == QLB_QUIC_0RTT ||
			  type == QLB_QUIC_HANDSHAKE;

	return FAILS(packet->len && end <= len) ?:
	       FAILS(packet->payload_offset > packet->offset && packet->payload_offset <= end) ?:
	       FAILS(within(packet->header.dcid, packet->header.dcid_len, data + packet->offset,
			    packet->payload_offset - packet->offset)) ?:
	       FAILS(has_length || end == len);
}

const char *check_datagram(const u8 *data, size_t len)
{
	const char *fault = check_header(data, len);
	struct qlb_quic_packet packet = {};
	size_t end = 0, count = 0;

	while (!fault && qlb_quic_next(data, len, &packet)) {
		fault = FAILS(packet.offset == end) ?: check_packet(data, len, &packet);
		end += packet.len;
		count++;
	}
	return fault ?: FAILS(!qlb_quic_is_continuation(data, len) || count > 1);
}

const char *check_decode(const struct qlb_cid_layout *layout, const u8 *cid, size_t len)
{
	bool selected = len >= layout->min_len && layout->slots & 1U << qlb_cid_slot(cid[0]);
	struct qlb_server_id id, padded, trimmed;

	if (!qlb_cid_decode(layout, cid, len, &id))
		return FAILS(!selected);

	qlb_server_id_set(&padded, id.bytes, layout->server_id_len);
	return FAILS(selected) ?:
	       FAILS(qlb_server_id_equal(&id, &padded)) ?:
	       FAILS(qlb_cid_decode(layout, cid, layout->min_len, &trimmed)) ?:
	       FAILS(qlb_server_id_equal(&id, &trimmed));
}

const char *check_round_trip(const struct qlb_cid_layout *layout, const u8 *server_id,
			     const u8 *filler)
{
	size_t len = layout->min_len;
	struct qlb_server_id in, out;
	u8 cid[QLB_CID_MAX];

	qlb_server_id_set(&in, server_id, layout->server_id_len);
	memcpy(cid, filler, sizeof(cid));
	qlb_cid_encode(layout, &in, cid);

	return FAILS(qlb_cid_decode(layout, cid, sizeof(cid), &out)) ?:
	       FAILS(qlb_server_id_equal(&in, &out)) ?:
	       FAILS(!memcmp(cid + len, filler + len, sizeof(cid) - len)) ?:
	       check_decode(layout, cid, sizeof(cid)) ?:
	       check_decode(layout, cid, len - 1);
}
