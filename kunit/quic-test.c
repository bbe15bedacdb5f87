// SPDX-License-Identifier: GPL-2.0-only
/* The header parser and the walk over coalesced packets. */

#include <linux/slab.h>

#include "properties.h"
#include "support.h"

#define V1		"00000001"
#define V2		"6b3343cf"
#define DCID		"8394c8f03e515708"
#define CIDS		"08" DCID "02aabb"
#define OTHER_CIDS	"08010203040506070802aabb"
#define INITIAL		"c0" V1 CIDS "0003112233"
#define PACKETS_MAX	5

static void types_follow_the_version(struct kunit *test)
{
	static const struct {
		const char *hex;
		enum qlb_quic_type type;
	} headers[] = {
		{ "c0" V1 CIDS, QLB_QUIC_INITIAL },	{ "d0" V2 CIDS, QLB_QUIC_INITIAL },
		{ "d0" V1 CIDS, QLB_QUIC_0RTT },	{ "e0" V2 CIDS, QLB_QUIC_0RTT },
		{ "e0" V1 CIDS, QLB_QUIC_HANDSHAKE },	{ "f0" V2 CIDS, QLB_QUIC_HANDSHAKE },
		{ "f0" V1 CIDS, QLB_QUIC_RETRY },	{ "c0" V2 CIDS, QLB_QUIC_RETRY },
		{ "c01a2a3a4a" CIDS, QLB_QUIC_OTHER },	{ "c000000000" CIDS, QLB_QUIC_OTHER },
		{ "40" DCID, QLB_QUIC_SHORT },
		/* With the fixed bit greased. */
		{ "8f" V1 CIDS, QLB_QUIC_INITIAL },	{ "3f" DCID, QLB_QUIC_SHORT },
	};
	struct bytes dcid = from_hex(test, DCID);
	struct qlb_quic_header header;
	size_t i;

	for (i = 0; i < ARRAY_SIZE(headers); i++) {
		struct bytes packet = from_hex(test, headers[i].hex);

		KUNIT_ASSERT_TRUE(test, qlb_quic_parse(packet.data, packet.len, &header));
		KUNIT_EXPECT_EQ_MSG(test, header.type, headers[i].type, "%s", headers[i].hex);
		KUNIT_ASSERT_EQ(test, header.dcid_len, dcid.len);
		KUNIT_EXPECT_MEMEQ(test, header.dcid, dcid.data, dcid.len);
	}
}

static void dcid_lengths(struct kunit *test)
{
	u8 packet[300] = { 0x40 };
	struct qlb_quic_header header;

	KUNIT_ASSERT_TRUE(test, qlb_quic_parse(packet, sizeof(packet), &header));
	KUNIT_EXPECT_EQ(test, header.dcid_len, QLB_CID_MAX);

	/* Only versions 1 and 2 stop at 20 bytes. */
	memcpy(packet, "\xc0\x1a\x2a\x3a\x4a\xff", 6);
	KUNIT_ASSERT_TRUE(test, qlb_quic_parse(packet, sizeof(packet), &header));
	KUNIT_EXPECT_EQ(test, header.dcid_len, 255);
}

static void cut_headers_are_refused(struct kunit *test)
{
	struct bytes packet = from_hex(test, "c0" V1 CIDS);
	struct qlb_quic_header header;

	while (packet.len--)
		KUNIT_EXPECT_FALSE(test, qlb_quic_parse(packet.data, packet.len, &header));
}

static void scid_is_the_senders_own(struct kunit *test)
{
	struct bytes handshake = from_hex(test, "e0" V1 CIDS);
	struct bytes negotiation = from_hex(test, "c000000000" CIDS V1);
	const u8 *scid;
	u8 len;

	KUNIT_ASSERT_TRUE(test, qlb_quic_scid(handshake.data, handshake.len, &scid, &len));
	KUNIT_ASSERT_EQ(test, len, 2);
	KUNIT_EXPECT_MEMEQ(test, scid, "\xaa\xbb", 2);
	KUNIT_EXPECT_FALSE(test, qlb_quic_scid(negotiation.data, negotiation.len, &scid, &len));
}

/* RFC 9001, appendix A.2. */
static void walks_the_rfc_initial(struct kunit *test)
{
	struct bytes header = from_hex(test, "c0" V1 "08" DCID "0000449e");
	u8 *datagram = kunit_kzalloc(test, 1200, GFP_KERNEL);
	struct qlb_quic_packet packet = {};

	KUNIT_ASSERT_NOT_NULL(test, datagram);
	memcpy(datagram, header.data, header.len);
	KUNIT_ASSERT_TRUE(test, qlb_quic_next(datagram, 1200, &packet));
	KUNIT_EXPECT_EQ(test, packet.payload_offset, 18);
	KUNIT_EXPECT_EQ(test, packet.len, 1200);
	KUNIT_EXPECT_FALSE(test, qlb_quic_next(datagram, 1200, &packet));

	packet = (struct qlb_quic_packet){};
	KUNIT_EXPECT_FALSE(test, qlb_quic_next(datagram, 1199, &packet));
}

/* The first two are appendix A.4 of RFC 9001 and of RFC 9369. */
static void retry_fills_its_datagram(struct kunit *test)
{
	static const struct {
		const char *dcid, *scid, *hex;
	} retries[] = {
		{ "", "f067a5502a4262b5",
		  "ff000000010008f067a5502a4262b5746f6b656e04a265ba2eff4d829058fb3f0f2496ba" },
		{ "", "f067a5502a4262b5",
		  "cf6b3343cf0008f067a5502a4262b5746f6b656ec8646ce8bfe33952d955543665dcc7b6" },
		{ "7c3f3111a9ad68ac", "5498155892c052c980617c8bf52fe48f0f",
		  "ff00000001087c3f3111a9ad68ac115498155892c052c980617c8bf52fe48f0f145b596288010d7096c732c01f60ff77266e08a656c26d7843d02f92946ccde6735d2f52dc0a6b596acfe490368794921e23b5bd06391235e4199934f0"
		},
		{ "9ca0a53910e30a31", "549e92a7c6ad5e70b5713d77a095c6b3d6",
		  "cf6b3343cf089ca0a53910e30a3111549e92a7c6ad5e70b5713d77a095c6b3d614886ca9de60a73c26fc9d1ce2ab66362be9415b10a624abeaa1e4d79a1768d4e2a7d1b76559977c03552decfc0cc9491ab7f26286bc81a5f9a36839af"
		},
	};
	size_t i;

	for (i = 0; i < ARRAY_SIZE(retries); i++) {
		struct bytes dcid = from_hex(test, retries[i].dcid);
		struct bytes scid = from_hex(test, retries[i].scid);
		struct bytes retry = from_hex(test, retries[i].hex);
		struct qlb_quic_packet packet = {};
		const u8 *found;
		u8 len;

		KUNIT_ASSERT_TRUE(test, qlb_quic_next(retry.data, retry.len, &packet));
		KUNIT_EXPECT_EQ(test, packet.header.type, QLB_QUIC_RETRY);
		KUNIT_EXPECT_EQ(test, packet.len, retry.len);
		KUNIT_ASSERT_EQ(test, packet.header.dcid_len, dcid.len);
		KUNIT_EXPECT_MEMEQ(test, packet.header.dcid, dcid.data, dcid.len);
		KUNIT_ASSERT_TRUE(test, qlb_quic_scid(retry.data, retry.len, &found, &len));
		KUNIT_ASSERT_EQ(test, len, scid.len);
		KUNIT_EXPECT_MEMEQ(test, found, scid.data, len);
	}
}

static void continuations(struct kunit *test)
{
	static const struct {
		const char *hex;
		bool continues;
	} datagrams[] = {
		{ INITIAL "e0" V1 CIDS "0199", true },
		{ INITIAL "f0" V2 CIDS "0199", true },
		{ INITIAL "40" DCID "99", true },
		{ INITIAL "d0" V1 CIDS "0199e0" V1 CIDS "0199", true },
		{ INITIAL, false },
		{ INITIAL INITIAL, false },
		{ INITIAL "d0" V1 CIDS "0199", false },
		{ INITIAL "e0" V1 OTHER_CIDS "0199", false },
		{ INITIAL "e0" V1 "09" DCID "00000199", false },
		{ INITIAL "e0" V1 CIDS "0299", false },
		{ INITIAL "408394c8f0", false },
		{ INITIAL "000000000000000000000000", false },
		/* Lengths that would wrap. */
		{ "c0" V1 CIDS "ffffffffffffffff40" DCID, false },
		{ "c0" V1 CIDS "00c00000010000000040" DCID, false },
	};
	size_t i;

	for (i = 0; i < ARRAY_SIZE(datagrams); i++) {
		struct bytes datagram = from_hex(test, datagrams[i].hex);

		KUNIT_EXPECT_EQ_MSG(test, qlb_quic_is_continuation(datagram.data, datagram.len),
				    datagrams[i].continues, "%s", datagrams[i].hex);
	}
}

struct datagram {
	struct rnd_state random;
	u8 data[1024];
	size_t len;
	struct qlb_quic_packet packets[PACKETS_MAX];
	unsigned int count;
};

static void put_random(struct datagram *d, size_t len)
{
	prandom_bytes_state(&d->random, d->data + d->len, len);
	d->len += len;
}

static void put_cid(struct datagram *d, u8 len)
{
	d->data[d->len++] = len;
	put_random(d, len);
}

/* A varint in any of its four sizes, then as many bytes. Returns where they start. */
static size_t put_counted(struct datagram *d)
{
	unsigned int form = random_below(&d->random, 4), size = 1 << form;
	size_t len = random_below(&d->random, 64);

	memset(d->data + d->len, 0, size);
	d->data[d->len + size - 1] = len;
	d->data[d->len] |= form << 6;
	d->len += size;
	put_random(d, len);
	return d->len - len;
}

static void put_packet(struct datagram *d)
{
	struct qlb_quic_packet *packet = &d->packets[d->count++];
	unsigned int kind = random_below(&d->random, 3), v2 = random_below(&d->random, 2);

	packet->offset = d->len;
	packet->header.type = QLB_QUIC_INITIAL + kind;
	packet->header.dcid_len = random_below(&d->random, QLB_CID_MAX + 1);
	d->data[d->len] = 0x80 | (kind + v2) << 4 | (prandom_u32_state(&d->random) & 0x4f);
	memcpy(d->data + d->len + 1, v2 ? "\x6b\x33\x43\xcf" : "\0\0\0\1", 4);
	d->len += 5;
	put_cid(d, packet->header.dcid_len);
	put_cid(d, random_below(&d->random, QLB_CID_MAX + 1));
	if (packet->header.type == QLB_QUIC_INITIAL)
		put_counted(d);
	packet->payload_offset = put_counted(d);
	packet->len = d->len - packet->offset;
}

static void build_datagram(struct datagram *d)
{
	unsigned int count = 1 + random_below(&d->random, PACKETS_MAX);

	d->len = 0;
	d->count = 0;
	while (count--)
		put_packet(d);
}

static int init_datagram(struct kunit *test)
{
	struct datagram *d = kunit_kzalloc(test, sizeof(*d), GFP_KERNEL);

	if (!d)
		return -ENOMEM;
	seed_random(&d->random);
	test->priv = d;
	return 0;
}

static void walk_finds_what_was_built(struct kunit *test)
{
	struct datagram *d = test->priv;
	unsigned int round, i;

	for (round = 0; round < 2000; round++) {
		struct qlb_quic_packet packet = {};

		build_datagram(d);
		for (i = 0; i < d->count; i++) {
			const struct qlb_quic_packet *built = &d->packets[i];

			KUNIT_ASSERT_TRUE(test, qlb_quic_next(d->data, d->len, &packet));
			KUNIT_ASSERT_EQ(test, packet.header.type, built->header.type);
			KUNIT_ASSERT_EQ(test, packet.header.dcid_len, built->header.dcid_len);
			KUNIT_ASSERT_EQ(test, packet.offset, built->offset);
			KUNIT_ASSERT_EQ(test, packet.payload_offset, built->payload_offset);
			KUNIT_ASSERT_EQ(test, packet.len, built->len);
		}
		KUNIT_ASSERT_FALSE(test, qlb_quic_next(d->data, d->len, &packet));
	}
}

static void damaged_datagrams_stay_in_bounds(struct kunit *test)
{
	struct datagram *d = test->priv;
	unsigned int round, i;

	for (round = 0; round < 5000; round++) {
		const char *fault;
		size_t len;
		u8 *copy;

		build_datagram(d);
		len = random_below(&d->random, d->len + 1);
		for (i = random_below(&d->random, 8); i; i--)
			d->data[random_below(&d->random, d->len)] = prandom_u32_state(&d->random);

		copy = exact_copy(test, d->data, len);
		fault = check_datagram(copy, len);
		kfree(copy);
		ASSERT_HOLDS(test, fault, "round %u", round);
	}
}

static struct kunit_case cases[] = {
	KUNIT_CASE(types_follow_the_version),
	KUNIT_CASE(dcid_lengths),
	KUNIT_CASE(cut_headers_are_refused),
	KUNIT_CASE(scid_is_the_senders_own),
	KUNIT_CASE(walks_the_rfc_initial),
	KUNIT_CASE(retry_fills_its_datagram),
	KUNIT_CASE(continuations),
	KUNIT_CASE(walk_finds_what_was_built),
	KUNIT_CASE(damaged_datagrams_stay_in_bounds),
	{}
};

static struct kunit_suite suite = {
	.name = "qlb-quic",
	.init = init_datagram,
	.test_cases = cases,
};

kunit_test_suite(suite);
