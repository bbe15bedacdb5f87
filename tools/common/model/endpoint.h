/* SPDX-License-Identifier: GPL-2.0-only */
/* An address in the form that the module's rules take. */
#ifndef QLB_TOOLS_ENDPOINT_H
#define QLB_TOOLS_ENDPOINT_H

#include <string.h>

#include "../../../module/rules/endpoint.h"
#include "common/util/address.h"

static inline struct qlb_endpoint endpoint_of(const struct address *address, uint8_t protocol)
{
	struct qlb_endpoint endpoint = {
		.port = htons(address->port), .family = address->family, .protocol = protocol
	};

	memcpy(&endpoint.addr, address->bytes, sizeof(endpoint.addr));
	return endpoint;
}

#endif
