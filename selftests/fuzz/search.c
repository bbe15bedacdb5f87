// SPDX-License-Identifier: GPL-2.0-only
/* The input is a pool of servers and an order of events, for an owner search's deciding logic. */

#include "../../kunit/search-model.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	insist(check_search(data, len));
	return 0;
}
