// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Each format as a layout, and decoding by any layout. */

#include "cid.h"

#define TOP_THREE_BITS	0xe0
#define TOP_TWO_BITS	0xc0

#define CONFIG_ID_MAX	6
#define NONCE_LEN_MIN	4
#define NONCE_LEN_MAX	18
#define GENERATION_MAX	2

static const char *fix_lengths(struct qlb_cid_spec *spec, u8 server_id_len, u8 nonce_len)
{
	if (spec->server_id_len && spec->server_id_len != server_id_len)
		return "server-id-length is fixed by this format; leave it out";
	if (spec->nonce_len && spec->nonce_len != nonce_len)
		return "nonce-length is fixed by this format; leave it out";

	spec->server_id_len = server_id_len;
	spec->nonce_len = nonce_len;
	return NULL;
}

static void prepare_four_pass(struct qlb_cid_layout *layout, u8 block_len)
{
	union qlb_block *mask = layout->passes.half_mask, tail = {};
	unsigned int half_len = (block_len + 1) / 2;

	memset(mask[QLB_LEFT].bytes, 0xff, half_len);
	memset(mask[QLB_RIGHT].bytes, 0xff, half_len);
	if (block_len & 1) {
		mask[QLB_LEFT].bytes[half_len - 1] = 0xf0;
		mask[QLB_RIGHT].bytes[0] = 0x0f;
	}
	tail.bytes[QLB_BLOCK_LEN_AT] = block_len;
	layout->passes.block_len_word = tail.words[1];
	layout->passes.right_offset = block_len / 2;
	layout->transform = QLB_CID_FOUR_PASS;
}

static const char *init_quic_lb(struct qlb_cid_layout *layout, const struct qlb_cid_spec *spec)
{
	unsigned int block_len = spec->server_id_len + spec->nonce_len;

	if (spec->config_id > CONFIG_ID_MAX)
		return "config-id must be 0 to 6";
	if (!spec->server_id_len || spec->server_id_len > QLB_SERVER_ID_MAX)
		return "server-id-length must be 1 to 15";
	if (spec->nonce_len < NONCE_LEN_MIN || spec->nonce_len > NONCE_LEN_MAX)
		return "nonce-length must be 4 to 18";
	if (block_len >= QLB_CID_MAX)
		return "server-id-length and nonce-length must add up to at most 19";

	layout->mask = TOP_THREE_BITS;
	layout->value = spec->config_id << QLB_CID_SLOT_SHIFT;
	layout->min_len = 1 + block_len;
	if (!spec->keyed)
		return NULL;

	layout->key_len = QLB_AES_KEY_LEN;
	if (block_len == QLB_AES_BLOCK_LEN)
		layout->transform = QLB_CID_SINGLE_PASS;
	else
		prepare_four_pass(layout, block_len);
	return NULL;
}

static const char *init_aws_nlb(struct qlb_cid_layout *layout, struct qlb_cid_spec *spec)
{
	if (spec->keyed)
		return "the aws-nlb format takes no key";
	return fix_lengths(spec, 8, 8) ?: init_quic_lb(layout, spec);
}

static const char *init_mvfst(struct qlb_cid_layout *layout, struct qlb_cid_spec *spec)
{
	static const u8 min_len[] = { [1] = 4, [2] = 6, [3] = 7 };

	if (spec->keyed)
		return "the mvfst format takes no key";
	if (!spec->version || spec->version >= sizeof(min_len))
		return "the mvfst format needs a version from 1 to 3";
	if (spec->config_id && spec->config_id != spec->version)
		return "the mvfst format has a version in place of a config-id";

	spec->config_id = spec->version;
	layout->mask = TOP_TWO_BITS;
	layout->value = spec->version << 6;
	layout->min_len = min_len[spec->version];
	if (spec->version == 1) {
		layout->transform = QLB_CID_SHIFTED;
		layout->server_id_offset = 0;
	}
	return fix_lengths(spec, spec->version + 1, 0);
}

static const char *init_msquic(struct qlb_cid_layout *layout, struct qlb_cid_spec *spec)
{
	if (spec->keyed)
		return "the msquic format takes no key";
	if (spec->config_id)
		return "the msquic format has no config-id";

	layout->min_len = 14;
	return fix_lengths(spec, 4, 0);
}

static const char *init_hmac(struct qlb_cid_layout *layout, struct qlb_cid_spec *spec)
{
	if (!spec->keyed)
		return "the hmac format needs a key";
	if (spec->config_id > GENERATION_MAX)
		return "config-id, the hmac format's key generation, must be 0 to 2";

	layout->mask = TOP_TWO_BITS;
	layout->value = spec->config_id << 6;
	layout->min_len = 12;
	layout->transform = QLB_CID_HMAC_MASK;
	layout->server_id_offset = 9;
	layout->key_len = QLB_HMAC_KEY_LEN;
	return fix_lengths(spec, 2, 8);
}

static const char *init_format(struct qlb_cid_layout *layout, struct qlb_cid_spec *spec)
{
	if (spec->version && spec->format != QLB_FORMAT_MVFST)
		return "only the mvfst format has a version";

	switch (spec->format) {
	case QLB_FORMAT_QUIC_LB:
		return init_quic_lb(layout, spec);
	case QLB_FORMAT_AWS_NLB:
		return init_aws_nlb(layout, spec);
	case QLB_FORMAT_MVFST:
		return init_mvfst(layout, spec);
	case QLB_FORMAT_MSQUIC:
		return init_msquic(layout, spec);
	case QLB_FORMAT_HMAC:
		return init_hmac(layout, spec);
	}
	return "unknown format";
}

const char *qlb_cid_layout_init(struct qlb_cid_layout *layout, const struct qlb_cid_spec *spec)
{
	struct qlb_cid_layout new = { .server_id_offset = 1, .spec = *spec };
	const char *refusal = init_format(&new, &new.spec);
	struct qlb_server_id empty = {};
	unsigned int slot;

	if (refusal)
		return refusal;

	new.server_id_len = new.spec.server_id_len;
	memset(new.id_mask.bytes, 0xff, new.server_id_len);
	empty.bytes[QLB_SERVER_ID_MAX] = new.server_id_len;
	new.id_len_word = empty.words[1];
	for (slot = 0; slot < QLB_CID_SLOTS; slot++) {
		if ((slot << QLB_CID_SLOT_SHIFT & new.mask) == new.value)
			new.slots |= 1U << slot;
	}
	*layout = new;
	return NULL;
}

struct qlb_server_id qlb_cid_undo_four_pass(const struct qlb_cid_layout *layout, const u8 *cid)
{
	union qlb_block half[2] __uninitialized;
	u8 block[QLB_CID_MAX - 1] __uninitialized;

	qlb_passes_split(&layout->passes, cid, half);
	qlb_passes_run(&layout->passes, layout->cipher, half, 4);
	qlb_passes_run(&layout->passes, layout->cipher, half, 3);
	qlb_passes_run(&layout->passes, layout->cipher, half, 2);

	/* The left half is now clear, and often holds the whole server ID. */
	if (layout->server_id_len <= layout->spec.nonce_len)
		return qlb_cid_extract(layout, half[QLB_LEFT].bytes);

	qlb_passes_run(&layout->passes, layout->cipher, half, 1);
	memset(block, 0, sizeof(block));
	qlb_passes_join(&layout->passes, half, block);
	return qlb_cid_extract(layout, block);
}

static struct qlb_server_id undo_hmac_mask(const struct qlb_cid_layout *layout, const u8 *cid)
{
	u8 clear[QLB_HMAC_LEN];
	unsigned int i;

	qlb_cipher_hmac(layout->cipher, clear, cid, layout->server_id_offset);
	for (i = 0; i < layout->server_id_len; i++)
		clear[i] ^= cid[layout->server_id_offset + i];
	return qlb_cid_extract(layout, clear);
}

static struct qlb_server_id undo_shift(const struct qlb_cid_layout *layout, const u8 *cid)
{
	const union qlb_block clear = {
		.bytes = { cid[0] << 2 | cid[1] >> 6, cid[1] << 2 | cid[2] >> 6 },
	};

	return qlb_cid_extract(layout, clear.bytes);
}

struct qlb_server_id qlb_cid_undo_other(const struct qlb_cid_layout *layout, const u8 *cid)
{
	if (layout->transform == QLB_CID_HMAC_MASK)
		return undo_hmac_mask(layout, cid);
	return undo_shift(layout, cid);
}

struct qlb_server_id qlb_cid_undo_padded(const struct qlb_cid_layout *layout, const u8 *cid)
{
	u8 padded[QLB_CID_MAX] = {};

	memcpy(padded, cid, layout->min_len);
	return qlb_cid_undo(layout, padded);
}
