// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The codec's ciphers, from Nettle. */

#include <nettle/aes.h>
#include <nettle/hmac.h>
#include <nettle/sha2.h>
#include <nettle/version.h>
#include <stdlib.h>

#include "../../module/codec/cipher.h"

/* Nettle 4 always writes a whole digest, and takes no length. */
#if NETTLE_VERSION_MAJOR >= 4
#define whole_digest(function, ctx, out) function(ctx, out)
#else
#define whole_digest(function, ctx, out) function(ctx, SHA256_DIGEST_SIZE, out)
#endif

_Static_assert(QLB_HMAC_LEN == SHA256_DIGEST_SIZE, "an HMAC is a whole digest");

struct qlb_cipher {
	struct aes128_ctx encrypt;
	struct aes128_ctx decrypt;
	struct hmac_sha256_ctx hmac;
};

struct qlb_cipher *qlb_cipher_new(enum qlb_cipher_kind kind, const u8 *key)
{
	struct qlb_cipher *cipher = calloc(1, sizeof(*cipher));

	if (!cipher)
		return NULL;

	if (kind == QLB_CIPHER_AES128) {
		aes128_set_encrypt_key(&cipher->encrypt, key);
		aes128_set_decrypt_key(&cipher->decrypt, key);
	} else {
		hmac_sha256_set_key(&cipher->hmac, QLB_HMAC_KEY_LEN, key);
	}
	return cipher;
}

void qlb_cipher_free(struct qlb_cipher *cipher)
{
	if (cipher)
		explicit_bzero(cipher, sizeof(*cipher));
	free(cipher);
}

void qlb_cipher_encrypt(const struct qlb_cipher *cipher, u8 *out, const u8 *in)
{
	aes128_encrypt(&cipher->encrypt, QLB_AES_BLOCK_LEN, out, in);
}

void qlb_cipher_decrypt(const struct qlb_cipher *cipher, u8 *out, const u8 *in)
{
	aes128_decrypt(&cipher->decrypt, QLB_AES_BLOCK_LEN, out, in);
}

void qlb_cipher_hmac(const struct qlb_cipher *cipher, u8 *out, const u8 *in, size_t len)
{
	struct hmac_sha256_ctx hmac = cipher->hmac;

	hmac_sha256_update(&hmac, len, in);
	whole_digest(hmac_sha256_digest, &hmac, out);
	explicit_bzero(&hmac, sizeof(hmac));
}

void qlb_key_fingerprint(const u8 *key, size_t len, u8 out[QLB_FINGERPRINT_LEN])
{
	u8 digest[SHA256_DIGEST_SIZE];
	struct sha256_ctx sha256;

	sha256_init(&sha256);
	sha256_update(&sha256, len, key);
	whole_digest(sha256_digest, &sha256, digest);
	memcpy(out, digest, QLB_FINGERPRINT_LEN);
	explicit_bzero(digest, sizeof(digest));
	explicit_bzero(&sha256, sizeof(sha256));
}
