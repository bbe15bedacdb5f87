/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * One block of AES, by the cheapest interface through which a kernel gives modules its fast code.
 */
#ifndef QLB_COMPAT_AES_H
#define QLB_COMPAT_AES_H

#include <crypto/aes.h>
#include <linux/err.h>

#include "generated/features.h"

#ifdef HAVE_AES_LIBRARY

struct qlb_aes {
	struct aes_key key;
};

static inline int qlb_aes_init(struct qlb_aes *aes, const u8 *key, size_t len)
{
	return aes_preparekey(&aes->key, key, len);
}

static inline void qlb_aes_destroy(struct qlb_aes *aes)
{
	memzero_explicit(aes, sizeof(*aes));
}

static inline void qlb_aes_encrypt(const struct qlb_aes *aes, u8 *out, const u8 *in)
{
	aes_encrypt(&aes->key, out, in);
}

static inline void qlb_aes_decrypt(const struct qlb_aes *aes, u8 *out, const u8 *in)
{
	aes_decrypt(&aes->key, out, in);
}

#else /* The library is plain C there, so it takes the crypto API. */

#include <crypto/internal/cipher.h>

struct qlb_aes {
	struct crypto_cipher *cipher;
	void (*encrypt)(struct crypto_tfm *tfm, u8 *out, const u8 *in);
	void (*decrypt)(struct crypto_tfm *tfm, u8 *out, const u8 *in);
};

static inline void qlb_aes_encrypt_aligned(struct crypto_tfm *tfm, u8 *out, const u8 *in)
{
	crypto_cipher_encrypt_one(__crypto_cipher_cast(tfm), out, in);
}

static inline void qlb_aes_decrypt_aligned(struct crypto_tfm *tfm, u8 *out, const u8 *in)
{
	crypto_cipher_decrypt_one(__crypto_cipher_cast(tfm), out, in);
}

static inline int qlb_aes_init(struct qlb_aes *aes, const u8 *key, size_t len)
{
	struct crypto_cipher *cipher = crypto_alloc_cipher("aes", 0, 0);
	bool picky;

	if (IS_ERR(cipher))
		return PTR_ERR(cipher);

	/* As the kernel's own modes do: the wrapper only aligns, at a quarter of a block's cost. */
	picky = crypto_cipher_alignmask(cipher);
	aes->cipher = cipher;
	aes->encrypt = picky ? qlb_aes_encrypt_aligned : crypto_cipher_alg(cipher)->cia_encrypt;
	aes->decrypt = picky ? qlb_aes_decrypt_aligned : crypto_cipher_alg(cipher)->cia_decrypt;
	return crypto_cipher_setkey(cipher, key, len);
}

/* The crypto API wipes a transform when it frees it. */
static inline void qlb_aes_destroy(struct qlb_aes *aes)
{
	if (aes->cipher)
		crypto_free_cipher(aes->cipher);
}

static inline void qlb_aes_encrypt(const struct qlb_aes *aes, u8 *out, const u8 *in)
{
	aes->encrypt(crypto_cipher_tfm(aes->cipher), out, in);
}

static inline void qlb_aes_decrypt(const struct qlb_aes *aes, u8 *out, const u8 *in)
{
	aes->decrypt(crypto_cipher_tfm(aes->cipher), out, in);
}

#endif

#endif
