/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The codec's ciphers: the kernel's in the module, Nettle's in user space. */
#ifndef QLB_CIPHER_H
#define QLB_CIPHER_H

#include "../../uapi/linux/qlb.h"
#include "portable.h"

#define QLB_AES_KEY_LEN		16
#define QLB_AES_BLOCK_LEN	16
#define QLB_HMAC_KEY_LEN	32
#define QLB_HMAC_LEN		32
#define QLB_FINGERPRINT_LEN	4

enum qlb_cipher_kind {
	QLB_CIPHER_AES128,
	QLB_CIPHER_HMAC_SHA256,
};

struct qlb_cipher;

/*
 * These two may sleep. A failure is an ERR_PTR() in the kernel and NULL in
 * user space. Freeing wipes the key, and accepts NULL.
 */
struct qlb_cipher *qlb_cipher_new(enum qlb_cipher_kind kind, const u8 *key);
void qlb_cipher_free(struct qlb_cipher *cipher);

/* These are safe in softirq, and on several CPUs at once. @out may be @in. */
void qlb_cipher_encrypt(const struct qlb_cipher *cipher, u8 *out, const u8 *in);
void qlb_cipher_decrypt(const struct qlb_cipher *cipher, u8 *out, const u8 *in);
void qlb_cipher_hmac(const struct qlb_cipher *cipher, u8 *out, const u8 *in, size_t len);

/* The start of the key's SHA-256. */
void qlb_key_fingerprint(const u8 *key, size_t len, u8 out[QLB_FINGERPRINT_LEN]);

#endif
