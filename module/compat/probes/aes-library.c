// SPDX-License-Identifier: GPL-2.0-only
/* Linux 7.0 gave the AES library the processor's instructions, and a new kind of key. */
#include <crypto/aes.h>

#ifdef PROBE
static_assert(__same_type(aes_preparekey((struct aes_key *)NULL, NULL, 0), int));
#endif
