/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* QUIC-LB's four-pass Feistel network, for the decoder and the encoder. */
#ifndef QLB_CID_PASSES_H
#define QLB_CID_PASSES_H

#include "cipher.h"
#include "quic.h"

union qlb_block {
	u8 bytes[QLB_AES_BLOCK_LEN];
	u64 words[2];
};

/* The block of server ID and nonce is cut into these. If odd, they share a byte. */
enum { QLB_LEFT, QLB_RIGHT };

#define QLB_HALF_MAX		10
#define QLB_BLOCK_LEN_AT	14	/* in the AES input */
#define QLB_PASS_AT		15

/* What the passes need of a layout. */
struct qlb_passes {
	union qlb_block half_mask[2];
	u64 block_len_word;
	u8 right_offset;
};

static inline void qlb_passes_load(union qlb_block *half, const u8 *bytes,
				   const union qlb_block *mask)
{
	union qlb_block wide = {};

	memcpy(wide.bytes, bytes, QLB_HALF_MAX);
	half->words[0] = wide.words[0] & mask->words[0];
	half->words[1] = wide.words[1] & mask->words[1];
}

/* @cid has QLB_CID_MAX bytes, whatever the layout's length. */
static inline void qlb_passes_split(const struct qlb_passes *passes, const u8 *cid,
				    union qlb_block half[2])
{
	qlb_passes_load(&half[QLB_LEFT], cid + 1, &passes->half_mask[QLB_LEFT]);
	qlb_passes_load(&half[QLB_RIGHT], cid + 1 + passes->right_offset,
			&passes->half_mask[QLB_RIGHT]);
}

/* Each pass is its own inverse. Odd ones change the right half. */
static __always_inline void qlb_passes_run(const struct qlb_passes *passes,
					   const struct qlb_cipher *cipher,
					   union qlb_block half[2], u8 pass)
{
	const union qlb_block number = { .bytes[QLB_PASS_AT] = pass };
	unsigned int to = pass & 1, from = !to;
	union qlb_block aes __uninitialized;

	aes.words[0] = half[from].words[0];
	aes.words[1] = half[from].words[1] | passes->block_len_word | number.words[1];
	qlb_cipher_encrypt(cipher, aes.bytes, aes.bytes);
	half[to].words[0] ^= aes.words[0] & passes->half_mask[to].words[0];
	half[to].words[1] ^= aes.words[1] & passes->half_mask[to].words[1];
}

static inline void qlb_passes_join(const struct qlb_passes *passes,
				   const union qlb_block half[2], u8 block[QLB_CID_MAX - 1])
{
	unsigned int offset = passes->right_offset;
	u8 shared_nibble;

	memcpy(block, half[QLB_LEFT].bytes, QLB_HALF_MAX);
	shared_nibble = block[offset];
	memcpy(block + offset, half[QLB_RIGHT].bytes, QLB_HALF_MAX);
	block[offset] |= shared_nibble;
}

#endif
