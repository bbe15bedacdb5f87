// SPDX-License-Identifier: GPL-2.0-only
/* The layouts and the codec, on the kernel's ciphers. */

#include <linux/slab.h>

#include "../tools/libqlb/encode.h"
#include "properties.h"
#include "support.h"
#include "vectors.h"

static void free_cipher(void *cipher)
{
	qlb_cipher_free(cipher);
}

static void make_layout(struct kunit *test, struct qlb_cid_layout *layout,
			const struct qlb_cid_spec *spec, const u8 *key)
{
	ASSERT_HOLDS(test, qlb_cid_layout_init(layout, spec), "a legal layout was refused");
	if (!spec->keyed)
		return;
	layout->cipher = qlb_cipher_new(qlb_cid_cipher_kind(layout), key);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, layout->cipher);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, free_cipher, layout->cipher), 0);
}

static const void *next_vector(const void *previous, char *name)
{
	const struct cid_vector *vector = previous;

	vector = vector ? vector + 1 : cid_vectors;
	if (vector == cid_vectors + cid_vector_count)
		return NULL;
	strscpy(name, vector->name, KUNIT_PARAM_DESC_SIZE);
	return vector;
}

static void vectors(struct kunit *test)
{
	const struct cid_vector *vector = test->param_value;
	struct bytes key = from_hex(test, vector->key), cid = from_hex(test, vector->cid);
	struct qlb_cid_spec spec = vector->spec;
	u8 encoded[QLB_CID_MAX] = {};
	struct qlb_cid_layout layout;
	struct qlb_server_id id;
	struct bytes expected;

	spec.keyed = key.len;
	make_layout(test, &layout, &spec, key.data);
	KUNIT_EXPECT_EQ(test, layout.min_len, vector->min_len);
	KUNIT_EXPECT_EQ(test, layout.key_len, key.len);
	KUNIT_ASSERT_EQ(test, qlb_cid_decode(&layout, cid.data, cid.len, &id), !!vector->server_id);
	if (!vector->server_id)
		return;

	expected = from_hex(test, vector->server_id);
	KUNIT_ASSERT_EQ(test, qlb_server_id_len(&id), expected.len);
	KUNIT_EXPECT_MEMEQ(test, id.bytes, expected.data, expected.len);

	memcpy(encoded, from_hex(test, vector->clear).data, cid.len);
	qlb_cid_encode(&layout, &id, encoded);
	KUNIT_EXPECT_MEMEQ(test, encoded, cid.data, cid.len);
}

static void exercise(struct kunit *test, struct rnd_state *random, const struct qlb_cid_spec *spec)
{
	u8 key[QLB_KEY_MAX], id[QLB_SERVER_ID_MAX], filler[QLB_CID_MAX];
	struct qlb_cid_layout layout;
	unsigned int len;

	prandom_bytes_state(random, key, sizeof(key));
	make_layout(test, &layout, spec, key);

	for (len = 0; len <= QLB_CID_MAX; len++) {
		const char *fault;
		u8 *cid;

		prandom_bytes_state(random, id, sizeof(id));
		prandom_bytes_state(random, filler, sizeof(filler));
		if (random_below(random, 4))
			filler[0] = (filler[0] & ~layout.mask) | layout.value;

		cid = exact_copy(test, filler, len);
		fault = check_decode(&layout, cid, len) ?: check_round_trip(&layout, id, filler);
		kfree(cid);
		ASSERT_HOLDS(test, fault, "format %u, lengths %u and %u, keyed %u", spec->format,
			     spec->server_id_len, spec->nonce_len, spec->keyed);
	}
}

static void quic_lb_round_trips_at_every_legal_length(struct kunit *test)
{
	struct qlb_cid_spec spec = { .format = QLB_FORMAT_QUIC_LB };
	struct qlb_cid_layout layout;
	struct rnd_state random;
	unsigned int legal = 0;

	seed_random(&random);
	for (spec.server_id_len = 0; spec.server_id_len < 32; spec.server_id_len++) {
		for (spec.nonce_len = 0; spec.nonce_len < 32; spec.nonce_len++) {
			if (qlb_cid_layout_init(&layout, &spec))
				continue;
			spec.config_id = legal++ % 7;
			spec.keyed = false;
			exercise(test, &random, &spec);
			spec.keyed = true;
			exercise(test, &random, &spec);
		}
	}
	KUNIT_EXPECT_EQ(test, legal, 120);
}

static void other_formats_round_trip_in_their_slots(struct kunit *test)
{
	static const struct {
		struct qlb_cid_spec spec;
		u8 slots;
	} formats[] = {
		{ { .format = QLB_FORMAT_AWS_NLB }, 0x01 },
		{ { .format = QLB_FORMAT_MVFST, .version = 1 }, 0x0c },
		{ { .format = QLB_FORMAT_MVFST, .version = 2 }, 0x30 },
		{ { .format = QLB_FORMAT_MVFST, .version = 3 }, 0xc0 },
		{ { .format = QLB_FORMAT_MSQUIC }, 0xff },
		{ { .format = QLB_FORMAT_HMAC, .config_id = 0, .keyed = true }, 0x03 },
		{ { .format = QLB_FORMAT_HMAC, .config_id = 2, .keyed = true }, 0x30 },
	};
	struct qlb_cid_layout layout;
	struct rnd_state random;
	size_t i;

	seed_random(&random);
	for (i = 0; i < ARRAY_SIZE(formats); i++) {
		exercise(test, &random, &formats[i].spec);
		qlb_cid_layout_init(&layout, &formats[i].spec);
		KUNIT_EXPECT_EQ(test, layout.slots, formats[i].slots);
	}
}

static void refusals_name_the_setting(struct kunit *test)
{
	static const struct {
		struct qlb_cid_spec spec;
		const char *cause;
	} specs[] = {
		/* format, config ID, version, the two lengths, keyed */
		{ { QLB_FORMAT_QUIC_LB, 7, 0, 4, 8 }, "config-id" },
		{ { QLB_FORMAT_QUIC_LB, 0, 1, 4, 8 }, "version" },
		{ { QLB_FORMAT_QUIC_LB, 0, 0, 0, 8 }, "server-id-length" },
		{ { QLB_FORMAT_QUIC_LB, 0, 0, 4, 3 }, "nonce-length" },
		{ { QLB_FORMAT_QUIC_LB, 0, 0, 4, 16 }, "at most 19" },
		{ { QLB_FORMAT_AWS_NLB, 0, 0, 4 }, "server-id-length" },
		{ { QLB_FORMAT_AWS_NLB, 0, 0, 0, 0, true }, "no key" },
		{ { QLB_FORMAT_MVFST, 0, 0 }, "version" },
		{ { QLB_FORMAT_MVFST, 0, 4 }, "version" },
		{ { QLB_FORMAT_MSQUIC, 1 }, "config-id" },
		{ { QLB_FORMAT_HMAC, 3, 0, 0, 0, true }, "generation" },
		{ { QLB_FORMAT_HMAC }, "needs a key" },
		{ { QLB_FORMAT_HMAC + 1 }, "format" },
	};
	struct qlb_cid_layout layout;
	size_t i;

	for (i = 0; i < ARRAY_SIZE(specs); i++) {
		const char *refusal = qlb_cid_layout_init(&layout, &specs[i].spec) ?: "accepted";

		KUNIT_EXPECT_NOT_NULL_MSG(test, strstr(refusal, specs[i].cause), "%zu: %s", i,
					  refusal);
	}
}

/* SHA-256 of "abc", from FIPS 180. */
static void fingerprint_starts_the_sha256(struct kunit *test)
{
	u8 fingerprint[QLB_FINGERPRINT_LEN];

	qlb_key_fingerprint("abc", 3, fingerprint);
	KUNIT_EXPECT_MEMEQ(test, fingerprint, "\xba\x78\x16\xbf", sizeof(fingerprint));
}

static struct kunit_case cases[] = {
	KUNIT_CASE_PARAM(vectors, next_vector),
	KUNIT_CASE(quic_lb_round_trips_at_every_legal_length),
	KUNIT_CASE(other_formats_round_trip_in_their_slots),
	KUNIT_CASE(refusals_name_the_setting),
	KUNIT_CASE(fingerprint_starts_the_sha256),
	{}
};

static struct kunit_suite suite = { .name = "qlb-cid", .test_cases = cases };

kunit_test_suite(suite);
