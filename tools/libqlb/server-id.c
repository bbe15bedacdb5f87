// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Parses server IDs from hex and base64, and derives them from addresses. */

#include <arpa/inet.h>
#include <nettle/base16.h>
#include <nettle/base64.h>
#include <nettle/sha2.h>

#include "server-id.h"

#define HEX_PREFIX	"0x"
#define BASE64_PREFIX	"base64:"
#define ADDRESS_PREFIX	"from-address:"
#define TEXT_MAX	64
#define BAD_LENGTH	"a server ID has 1 to 15 bytes"

static const char *after(const char *prefix, const char *text)
{
	return strncasecmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

static const char *decode(const char *text, bool is_hex, struct qlb_server_id *id)
{
	struct base64_decode_ctx base64;
	struct base16_decode_ctx hex;
	u8 bytes[TEXT_MAX];
	size_t len = sizeof(bytes);

	if (strlen(text) > TEXT_MAX)
		return BAD_LENGTH;
	if (is_hex) {
		base16_decode_init(&hex);
		if (!base16_decode_update(&hex, &len, bytes, strlen(text), text))
			return "a server ID has only hex digits after 0x";
		if (!base16_decode_final(&hex))
			return "a server ID needs two hex digits for each byte";
	} else {
		base64_decode_init(&base64);
		if (!base64_decode_update(&base64, &len, bytes, strlen(text), text) ||
		    !base64_decode_final(&base64))
			return "the server ID is not valid base64, padded with =";
	}
	if (!len || len > QLB_SERVER_ID_MAX)
		return BAD_LENGTH;
	qlb_server_id_set(id, bytes, len);
	return NULL;
}

const char *qlb_server_id_parse(const char *text, struct qlb_server_id *id)
{
	const char *hex = after(HEX_PREFIX, text), *base64 = after(BASE64_PREFIX, text);

	if (hex || base64)
		return decode(hex ?: base64, hex, id);
	return "a server ID starts with 0x or base64:, and is never a bare number";
}

/*
 * The hosts of one IPv4 network differ in their last bytes, so those never collide. IPv6 hosts
 * often differ only in the middle, as the pods of two nodes do, so their addresses are hashed.
 */
struct qlb_server_id qlb_server_id_from_address(const u8 *address, size_t address_len, u8 len)
{
	u8 bytes[SHA256_DIGEST_SIZE] = {};
	struct qlb_server_id id;
	struct sha256_ctx hash;

	if (address_len == sizeof(struct in_addr)) {
		memcpy(bytes + sizeof(bytes) - address_len, address, address_len);
	} else {
		sha256_init(&hash);
		sha256_update(&hash, address_len, address);
		sha256_digest(&hash, sizeof(bytes), bytes);
	}
	qlb_server_id_set(&id, bytes + sizeof(bytes) - len, len);
	return id;
}

static bool derive(const char *text, u8 len, struct qlb_server_id *id)
{
	size_t start = sizeof(struct in6_addr) - sizeof(struct in_addr);
	struct in6_addr address;

	if (inet_pton(AF_INET, text, address.s6_addr + start) != 1) {
		if (inet_pton(AF_INET6, text, &address) != 1)
			return false;
		if (!IN6_IS_ADDR_V4MAPPED(&address))
			start = 0;
	}
	*id = qlb_server_id_from_address(address.s6_addr + start, sizeof(address) - start, len);
	return true;
}

bool qlb_server_id_is_derived(const char *text)
{
	return after(ADDRESS_PREFIX, text);
}

const char *qlb_server_id_parse_for(const char *text, u8 len, struct qlb_server_id *id)
{
	const char *address = after(ADDRESS_PREFIX, text);

	if (address && derive(address, len, id))
		return NULL;
	if (address || !strcasecmp(text, "from-address"))
		return "from-address needs one IP address without a port, as in from-address:10.0.0.11";
	return qlb_server_id_parse(text, id);
}

const char *qlb_server_id_parse_variable(const char *text, u8 len, struct qlb_server_id *id)
{
	if (derive(text, len, id))
		return NULL;
	/* Base64 can start with "0x" too, but that of AWS's eight bytes is padded. */
	if (after(BASE64_PREFIX, text) || after(ADDRESS_PREFIX, text) ||
	    (after(HEX_PREFIX, text) && !strchr(text, '=')))
		return qlb_server_id_parse_for(text, len, id);
	if (strpbrk(text, ".:"))
		return "it is neither a server ID nor one IP address without a port";
	return decode(text, false, id);
}
