/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Key files: one line of hex. */
#ifndef QLB_KEY_FILE_H
#define QLB_KEY_FILE_H

#include "../../module/codec/cipher.h"

struct qlb_key {
	u8 bytes[QLB_KEY_MAX];
	size_t len;
	bool exposed;	/* other users can read the file */
};

/*
 * Reads a key of @len bytes, or of either length if that is zero. Returns NULL,
 * or the fault, worded to follow the file's name and a colon.
 */
const char *qlb_key_read(const char *path, size_t len, struct qlb_key *key);
const char *qlb_key_read_fd(int fd, size_t len, struct qlb_key *key);

static inline void qlb_key_wipe(struct qlb_key *key)
{
	explicit_bzero(key, sizeof(*key));
}

#endif
