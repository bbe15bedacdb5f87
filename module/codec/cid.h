/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Layouts of connection IDs, and the one decoder that serves them all. */
#ifndef QLB_CID_H
#define QLB_CID_H

#include "cid-passes.h"
#include "quic.h"

/* Every format selects its layout within the first byte's top three bits. */
#define QLB_CID_SLOTS		8
#define QLB_CID_SLOT_SHIFT	5

#define QLB_MVFST_CID_LEN	8

/* Zero padded, with the length in the last byte: equal IDs have equal words. */
struct qlb_server_id {
	union {
		u8 bytes[16];
		u64 words[2];
	};
};

/* A layout as it is configured. Lengths that the format fixes may be zero. */
struct qlb_cid_spec {
	enum qlb_format format;
	u8 config_id;
	u8 version;
	u8 server_id_len;
	u8 nonce_len;
	bool keyed;
};

enum qlb_cid_transform {
	QLB_CID_PLAIN,
	QLB_CID_SINGLE_PASS,
	QLB_CID_FOUR_PASS,
	QLB_CID_HMAC_MASK,
	QLB_CID_SHIFTED,	/* plain, but starting at the first byte's third bit */
};

struct qlb_cid_layout {
	u8 mask;		/* it decodes a CID if (cid[0] & mask) == value */
	u8 value;
	u8 min_len;
	u8 transform;		/* enum qlb_cid_transform */
	u8 server_id_offset;	/* in bytes */
	u8 server_id_len;
	u8 key_len;		/* zero for plaintext */
	u8 slots;		/* bit n is set if it takes qlb_cid_slot() n */
	struct qlb_cipher *cipher;	/* the owner sets it, if there is a key */

	/* Prepared so that decoding works on whole words. */
	union qlb_block id_mask;
	u64 id_len_word;
	struct qlb_passes passes;

	/* With the fixed lengths filled in, and mvfst's version as config ID. */
	struct qlb_cid_spec spec;
};

/* Returns NULL, or the reason for which @spec is refused. */
const char *qlb_cid_layout_init(struct qlb_cid_layout *layout, const struct qlb_cid_spec *spec);

static inline unsigned int qlb_cid_slot(u8 first_byte)
{
	return first_byte >> QLB_CID_SLOT_SHIFT;
}

static inline enum qlb_cipher_kind qlb_cid_cipher_kind(const struct qlb_cid_layout *layout)
{
	return layout->transform == QLB_CID_HMAC_MASK ? QLB_CIPHER_HMAC_SHA256 : QLB_CIPHER_AES128;
}

static inline u8 qlb_server_id_len(const struct qlb_server_id *id)
{
	return id->bytes[QLB_SERVER_ID_MAX];
}

static inline void qlb_server_id_set(struct qlb_server_id *id, const u8 *bytes, u8 len)
{
	memset(id, 0, sizeof(*id));
	memcpy(id->bytes, bytes, len);
	id->bytes[QLB_SERVER_ID_MAX] = len;
}

static inline bool qlb_server_id_equal(const struct qlb_server_id *a, const struct qlb_server_id *b)
{
	return a->words[0] == b->words[0] && a->words[1] == b->words[1];
}

/* Takes the server ID from the start of @clear, which has 16 bytes. */
static inline struct qlb_server_id qlb_cid_extract(const struct qlb_cid_layout *layout,
						   const u8 *clear)
{
	return (struct qlb_server_id){ .words = {
		qlb_load_word(clear) & layout->id_mask.words[0],
		(qlb_load_word(clear + 8) & layout->id_mask.words[1]) | layout->id_len_word,
	} };
}

/* The parts of qlb_cid_decode() that are not worth inlining. */
struct qlb_server_id qlb_cid_undo_padded(const struct qlb_cid_layout *layout, const u8 *cid);
struct qlb_server_id qlb_cid_undo_four_pass(const struct qlb_cid_layout *layout, const u8 *cid);
struct qlb_server_id qlb_cid_undo_other(const struct qlb_cid_layout *layout, const u8 *cid);

/* @cid has QLB_CID_MAX bytes, as in any short header, so it can be read in whole words. */
static __always_inline struct qlb_server_id qlb_cid_undo(const struct qlb_cid_layout *layout,
							 const u8 *cid)
{
	if (layout->transform == QLB_CID_SINGLE_PASS) {
		union qlb_block clear __uninitialized;

		qlb_cipher_decrypt(layout->cipher, clear.bytes, cid + 1);
		return qlb_cid_extract(layout, clear.bytes);
	}
	if (layout->transform == QLB_CID_PLAIN)
		return qlb_cid_extract(layout, cid + 1);
	if (layout->transform == QLB_CID_FOUR_PASS)
		return qlb_cid_undo_four_pass(layout, cid);
	return qlb_cid_undo_other(layout, cid);
}

/* Fails if the CID is too short or not this layout's. Trailing bytes are ignored. */
static __always_inline bool qlb_cid_decode(const struct qlb_cid_layout *layout, const u8 *cid,
					   size_t len, struct qlb_server_id *id)
{
	bool full = likely(len >= QLB_CID_MAX);

	if ((!full && len < layout->min_len) || (cid[0] & layout->mask) != layout->value)
		return false;

	*id = full ? qlb_cid_undo(layout, cid) : qlb_cid_undo_padded(layout, cid);
	return true;
}

#endif
