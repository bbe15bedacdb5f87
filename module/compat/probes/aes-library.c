// SPDX-License-Identifier: GPL-2.0-only
/* Linux 7.0 gave the AES library the processor's instructions, and a new kind of key. */
#include <crypto/aes.h>

#ifdef PROBE
static_assert(sizeof(struct aes_key) && __same_type(aes_preparekey, aes_preparekey));
#endif
