// SPDX-License-Identifier: GPL-2.0-only
/* A CID layout with its key and counters. */

#include <crypto/algapi.h>
#include <linux/slab.h>

#include "layout.h"

struct qlb_layout *qlb_layout_new(const struct qlb_cid_layout *codec, const u8 *key)
{
	struct qlb_layout *layout = kzalloc(sizeof(*layout), GFP_KERNEL);
	struct qlb_cipher *cipher;

	if (!layout)
		return ERR_PTR(-ENOMEM);

	refcount_set(&layout->refs, 1);
	layout->codec = *codec;
	layout->index = __ffs(codec->slots);
	layout->stats = alloc_percpu(struct qlb_layout_stats);
	if (!layout->stats) {
		qlb_layout_put(layout);
		return ERR_PTR(-ENOMEM);
	}
	if (!codec->key_len)
		return layout;

	cipher = qlb_cipher_new(qlb_cid_cipher_kind(codec), key);
	if (IS_ERR(cipher)) {
		qlb_layout_put(layout);
		return ERR_CAST(cipher);
	}
	layout->codec.cipher = cipher;
	memcpy(layout->key, key, codec->key_len);
	return layout;
}

struct qlb_layout *qlb_layout_get(struct qlb_layout *layout)
{
	refcount_inc(&layout->refs);
	return layout;
}

void qlb_layout_put(struct qlb_layout *layout)
{
	if (!layout || !refcount_dec_and_test(&layout->refs))
		return;

	qlb_cipher_free(layout->codec.cipher);
	free_percpu(layout->stats);
	kfree_sensitive(layout);
}

bool qlb_layout_equal(const struct qlb_layout *a, const struct qlb_layout *b)
{
	const struct qlb_cid_spec *x, *y;

	if (!a || !b)
		return a == b;

	x = &a->codec.spec;
	y = &b->codec.spec;
	return x->format == y->format && x->config_id == y->config_id &&
	       x->server_id_len == y->server_id_len && x->nonce_len == y->nonce_len &&
	       x->keyed == y->keyed && !crypto_memneq(a->key, b->key, sizeof(a->key));
}
