/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What must hold for any input, for KUnit's seeded runs and for the fuzzers.
 * Each returns NULL, or the condition that failed.
 */
#ifndef QLB_PROPERTIES_H
#define QLB_PROPERTIES_H

#include "../module/codec/cid.h"

const char *check_datagram(const u8 *data, size_t len);
const char *check_decode(const struct qlb_cid_layout *layout, const u8 *cid, size_t len);

/* @filler, of QLB_CID_MAX bytes, supplies the nonce and all else. */
const char *check_round_trip(const struct qlb_cid_layout *layout, const u8 *server_id,
			     const u8 *filler);

#endif
