// SPDX-License-Identifier: GPL-2.0-only
/* Hands a layout to the codec; also names layouts and parses CIDs. */
#include <nettle/base16.h>

#include "common/model/names.h"
#include "layout-codec.h"

const char *layout_codec_init(struct qlb_cid_layout *codec, const struct layout *layout)
{
	return qlb_cid_layout_init(codec, &(struct qlb_cid_spec){
		.format = layout->format,
		.config_id = layout->config_id,
		.version = layout->version,
		.server_id_len = layout->server_id_len,
		.nonce_len = layout->nonce_len,
		.keyed = layout->keyed,
	});
}

struct text layout_id_text(uint32_t format, uint8_t config_id)
{
	return text_format("%u (%s)", config_id, words_at(format_names, format));
}

struct text layout_text(const struct layout *layout)
{
	return layout_id_text(layout->format, layout->config_id);
}

const char *cid_parse(const char *text, struct id *cid)
{
	struct base16_decode_ctx hex;
	size_t len = sizeof(cid->bytes);

	*cid = (struct id){};
	if (!strncasecmp(text, "0x", 2))
		text += 2;
	if (strlen(text) > 2 * sizeof(cid->bytes))
		return "is longer than 20 bytes";
	base16_decode_init(&hex);
	if (!base16_decode_update(&hex, &len, cid->bytes, strlen(text), text) ||
	    !base16_decode_final(&hex) || !len)
		return "is not hex with two digits for each byte";
	cid->len = len;
	return NULL;
}
