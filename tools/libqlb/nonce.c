// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Counts out nonces, and keeps track of how many each key has used. */

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "nonce.h"

int qlb_nonces_init(struct qlb_nonces *nonces)
{
	*nonces = (struct qlb_nonces){};
	if (getentropy(&nonces->start, sizeof(nonces->start)) ||
	    getentropy(nonces->high_bytes, sizeof(nonces->high_bytes)))
		return -1;

	nonces->issued = mmap(NULL, sizeof(*nonces->issued), PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	return nonces->issued == MAP_FAILED ? -1 : 0;
}

void qlb_nonces_destroy(struct qlb_nonces *nonces)
{
	munmap(nonces->issued, sizeof(*nonces->issued));
	free(nonces->keys);
}

int qlb_nonces_enrol(struct qlb_nonces *nonces, const u8 *fingerprint, u64 *first)
{
	struct qlb_key_use *keys = nonces->keys;
	size_t i;

	for (i = 0; i < nonces->key_count; i++) {
		if (!memcmp(keys[i].fingerprint, fingerprint, QLB_FINGERPRINT_LEN)) {
			*first = keys[i].first;
			return 0;
		}
	}

	keys = reallocarray(keys, i + 1, sizeof(*keys));
	if (!keys)
		return -1;
	memcpy(keys[i].fingerprint, fingerprint, QLB_FINGERPRINT_LEN);
	keys[i].first = atomic_load(nonces->issued);
	*first = keys[i].first;
	nonces->keys = keys;
	nonces->key_count++;
	return 0;
}

int qlb_nonces_next(struct qlb_nonces *nonces, u64 first, u8 *nonce, size_t len)
{
	u64 count = atomic_fetch_add(nonces->issued, 1);
	u64 low_bytes = htole64(nonces->start + count);

	if (len < sizeof(count) && (count - first) >> (8 * len)) {
		errno = EOVERFLOW;
		return -1;
	}
	memcpy(nonce, nonces->high_bytes, len);
	memcpy(nonce, &low_bytes, len < sizeof(count) ? len : sizeof(count));
	return 0;
}
