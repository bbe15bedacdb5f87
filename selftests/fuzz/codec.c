// SPDX-License-Identifier: GPL-2.0-only
/* The input is a layout, what a server would encode with it, and a CID to decode. */

#include "../../kunit/properties.h"
#include "fuzz.h"

struct input {
	u8 format, config_id, version, server_id_len, nonce_len, keyed;
	u8 key[QLB_KEY_MAX];
	u8 server_id[QLB_SERVER_ID_MAX];
	u8 filler[QLB_CID_MAX];
	u8 cid[];
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	const struct input *in = (const void *)data;
	struct qlb_cid_layout layout;
	struct qlb_cid_spec spec;

	if (len < sizeof(*in))
		return -1;
	spec = (struct qlb_cid_spec){
		in->format, in->config_id, in->version, in->server_id_len, in->nonce_len,
		in->keyed & 1,
	};
	if (qlb_cid_layout_init(&layout, &spec))
		return 0;

	if (layout.key_len)
		layout.cipher = qlb_cipher_new(qlb_cid_cipher_kind(&layout), in->key);
	insist(check_decode(&layout, in->cid, len - sizeof(*in)));
	insist(check_round_trip(&layout, in->server_id, in->filler));
	qlb_cipher_free(layout.cipher);
	return 0;
}
