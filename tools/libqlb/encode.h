/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The inverse of qlb_cid_decode(). The module has no use for it. */
#ifndef QLB_ENCODE_H
#define QLB_ENCODE_H

#include "../../module/codec/cid.h"

/* The length of the CIDs that this layout's servers issue. */
static inline size_t qlb_cid_len(const struct qlb_cid_layout *layout)
{
	return layout->spec.format == QLB_FORMAT_MVFST ? QLB_MVFST_CID_LEN : layout->min_len;
}

/*
 * Writes the layout's selector and @id into @cid, then encrypts it. The caller
 * has filled all else, the nonce included; random bytes will do for one CID.
 */
void qlb_cid_encode(const struct qlb_cid_layout *layout, const struct qlb_server_id *id,
		    u8 cid[QLB_CID_MAX]);

/* QUIC-LB lets the first byte's low bits give the length. Other formats are left alone. */
void qlb_cid_encode_len(const struct qlb_cid_layout *layout, size_t len, u8 cid[QLB_CID_MAX]);

#endif
