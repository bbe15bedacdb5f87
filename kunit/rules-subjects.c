// SPDX-License-Identifier: GPL-2.0-only
/* The rules under test, from the sources that ship. */

#include "../module/rules/addresses.c"
#include "../module/rules/holders.c"
#include "../module/rules/refusal.c"
#include "../module/rules/service.c"
#include "../module/rules/settings.c"
#include "../module/rules/spans.c"
