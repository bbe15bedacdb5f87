/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* A checked configuration: all that minting needs, but for the nonce. */
#ifndef QLB_RECIPE_H
#define QLB_RECIPE_H

#include "encode.h"
#include "libqlb.h"

struct qlb_recipe {
	struct qlb_cid_layout layout;
	struct qlb_server_id server_id;
	u8 key_fingerprint[QLB_FINGERPRINT_LEN];
	size_t cid_len;
	u8 worker_offset;	/* zero without workers */

	/* The minter's own. */
	u64 first_nonce;
	struct qlb_recipe *older;
};

struct qlb_recipe *qlb_recipe_new(const struct qlb_minter_config *config, char *error);
void qlb_recipe_free(struct qlb_recipe *recipe);

/* Whether nonces must never repeat. Others must look unrelated, so they are random. */
static inline bool qlb_recipe_counts_nonces(const struct qlb_recipe *recipe)
{
	return recipe->layout.key_len == QLB_AES_KEY_LEN;
}

#endif
