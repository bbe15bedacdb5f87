// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Parses server IDs from hex and base64. */

#include <nettle/base16.h>
#include <nettle/base64.h>

#include "server-id.h"

#define HEX_PREFIX	"0x"
#define BASE64_PREFIX	"base64:"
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

const char *qlb_server_id_parse_variable(const char *text, struct qlb_server_id *id)
{
	/* Base64 can start with "0x" too, but that of AWS's eight bytes is padded. */
	if (after(BASE64_PREFIX, text) || (after(HEX_PREFIX, text) && !strchr(text, '=')))
		return qlb_server_id_parse(text, id);
	return decode(text, false, id);
}
