/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Nonces that never repeat under a key. One counter serves all of a minter's
 * keys, so a key that is reloaded, or comes back later, carries on from there.
 */
#ifndef QLB_NONCE_H
#define QLB_NONCE_H

#include <stdatomic.h>

#include "../../module/codec/cipher.h"
#include "../../module/codec/quic.h"

struct qlb_key_use {
	u8 fingerprint[QLB_FINGERPRINT_LEN];
	u64 first;
};

struct qlb_nonces {
	atomic_ullong *issued;	/* shared with forked children */
	u64 start;
	u8 high_bytes[QLB_CID_MAX];
	struct qlb_key_use *keys;
	size_t key_count;
};

/* Those that return int give 0, or -1 with errno set. */
int qlb_nonces_init(struct qlb_nonces *nonces);
void qlb_nonces_destroy(struct qlb_nonces *nonces);

/* Finds the count at which this key was first used. One caller at a time. */
int qlb_nonces_enrol(struct qlb_nonces *nonces, const u8 *fingerprint, u64 *first);

int qlb_nonces_next(struct qlb_nonces *nonces, u64 first, u8 *nonce, size_t len);

#endif
