// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The codec's ciphers, which are the kernel's. */

#include <crypto/hash.h>
#include <crypto/sha2.h>
#include <linux/err.h>
#include <linux/slab.h>

#include "../compat/aes.h"
#include "cipher.h"

struct qlb_cipher {
	struct qlb_aes aes;
	struct crypto_shash *hmac;
};

static int set_hmac_key(struct qlb_cipher *cipher, const u8 *key)
{
	struct crypto_shash *hmac = crypto_alloc_shash("hmac(sha256)", 0, 0);

	if (IS_ERR(hmac))
		return PTR_ERR(hmac);
	cipher->hmac = hmac;
	return crypto_shash_setkey(hmac, key, QLB_HMAC_KEY_LEN);
}

struct qlb_cipher *qlb_cipher_new(enum qlb_cipher_kind kind, const u8 *key)
{
	struct qlb_cipher *cipher = kzalloc(sizeof(*cipher), GFP_KERNEL);
	int err;

	if (!cipher)
		return ERR_PTR(-ENOMEM);

	err = kind == QLB_CIPHER_AES128 ? qlb_aes_init(&cipher->aes, key, QLB_AES_KEY_LEN) :
					  set_hmac_key(cipher, key);
	if (err) {
		qlb_cipher_free(cipher);
		return ERR_PTR(err);
	}
	return cipher;
}

/* The crypto API wipes a transform when it frees it. */
void qlb_cipher_free(struct qlb_cipher *cipher)
{
	if (IS_ERR_OR_NULL(cipher))
		return;
	qlb_aes_destroy(&cipher->aes);
	if (cipher->hmac)
		crypto_free_shash(cipher->hmac);
	kfree(cipher);
}

void qlb_cipher_encrypt(const struct qlb_cipher *cipher, u8 *out, const u8 *in)
{
	qlb_aes_encrypt(&cipher->aes, out, in);
}

void qlb_cipher_decrypt(const struct qlb_cipher *cipher, u8 *out, const u8 *in)
{
	qlb_aes_decrypt(&cipher->aes, out, in);
}

void qlb_cipher_hmac(const struct qlb_cipher *cipher, u8 *out, const u8 *in, size_t len)
{
	if (crypto_shash_tfm_digest(cipher->hmac, in, len, out))
		memset(out, 0, QLB_HMAC_LEN);
}

void qlb_key_fingerprint(const u8 *key, size_t len, u8 out[QLB_FINGERPRINT_LEN])
{
	u8 digest[SHA256_DIGEST_SIZE];

	sha256(key, len, digest);
	memcpy(out, digest, QLB_FINGERPRINT_LEN);
	memzero_explicit(digest, sizeof(digest));
}
