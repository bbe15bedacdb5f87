// SPDX-License-Identifier: GPL-2.0-only
/* The rules that choose a backend, from the source that ships. */

#include "../module/core/choose.c"
#include "../module/core/place/place.c"
