// SPDX-License-Identifier: GPL-2.0-only
/* The code under test, from the sources that ship. qlb.ko exports none of it. */

#include "../module/cid.c"
#include "../module/cipher.c"
#include "../module/pool.c"
#include "../module/quic.c"
#include "../tools/libqlb/encode.c"
