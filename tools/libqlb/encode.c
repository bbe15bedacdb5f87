// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Writes a server ID and a nonce into a CID, in each format. */

#include "encode.h"

static void encrypt_four_pass(const struct qlb_cid_layout *layout, u8 *cid)
{
	u8 block[QLB_CID_MAX - 1];
	union qlb_block half[2];
	u8 pass;

	qlb_passes_split(&layout->passes, cid, half);
	for (pass = 1; pass <= 4; pass++)
		qlb_passes_run(&layout->passes, layout->cipher, half, pass);
	qlb_passes_join(&layout->passes, half, block);
	memcpy(cid + 1, block, layout->min_len - 1);
}

static void mask_server_id(const struct qlb_cid_layout *layout, u8 *cid)
{
	u8 mask[QLB_HMAC_LEN];
	unsigned int i;

	qlb_cipher_hmac(layout->cipher, mask, cid, layout->server_id_offset);
	for (i = 0; i < layout->server_id_len; i++)
		cid[layout->server_id_offset + i] ^= mask[i];
}

void qlb_cid_encode(const struct qlb_cid_layout *layout, const struct qlb_server_id *id,
		    u8 cid[QLB_CID_MAX])
{
	if (layout->transform == QLB_CID_SHIFTED) {
		cid[0] = id->bytes[0] >> 2;
		cid[1] = id->bytes[0] << 6 | id->bytes[1] >> 2;
		cid[2] = id->bytes[1] << 6 | (cid[2] & 0x3f);
	} else {
		memcpy(cid + layout->server_id_offset, id->bytes, layout->server_id_len);
	}
	cid[0] = (cid[0] & ~layout->mask) | layout->value;

	if (layout->transform == QLB_CID_SINGLE_PASS)
		qlb_cipher_encrypt(layout->cipher, cid + 1, cid + 1);
	else if (layout->transform == QLB_CID_FOUR_PASS)
		encrypt_four_pass(layout, cid);
	else if (layout->transform == QLB_CID_HMAC_MASK)
		mask_server_id(layout, cid);
}

void qlb_cid_encode_len(const struct qlb_cid_layout *layout, size_t len, u8 cid[QLB_CID_MAX])
{
	if (layout->spec.format == QLB_FORMAT_QUIC_LB || layout->spec.format == QLB_FORMAT_AWS_NLB)
		cid[0] = (cid[0] & layout->mask) | (len - 1);
}
