// SPDX-License-Identifier: GPL-2.0-only
/* The input is a datagram, for the header parser and the coalesced-packet walk. */

#include "../../kunit/properties.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	insist(check_datagram(data, len));
	return 0;
}
