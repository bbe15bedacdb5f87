// SPDX-License-Identifier: GPL-2.0-only
/* The code under test, from the sources that ship. qlb.ko exports none of it. */

#include "../module/codec/cid.c"
#include "../module/codec/cipher.c"
#include "../module/codec/quic.c"
#include "../module/core/pool.c"
#include "../module/core/ranking.c"
#include "../module/search/evidence.c"
#include "../tools/libqlb/encode.c"
