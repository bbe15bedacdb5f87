// SPDX-License-Identifier: GPL-2.0-only
/* cid encode: mints CIDs as a backend would. */
#include <stdio.h>
#include <sys/random.h>

#include "command.h"
#include "common/model/names.h"
#include "libqlb/server-id.h"
#include "qlbadm/file/layout-codec.h"
#include "qlbadm/file/layout-key.h"
#include "qlbadm/file/reader.h"
#include "qlbadm/output/json.h"

#define COUNT_MAX	1000000
#define ANY		UINT32_MAX

struct order {
	const char *backend;
	struct id server_id;		/* empty until a backend's is chosen */
	const char *derived;		/* or "from-address:IP", which fits any layout */
	uint32_t config_id, format;	/* or ANY */
	struct id nonce;		/* empty for a random one */
	uint32_t length, count;
	const char *key_file;
};

static const char *read_derived(const struct node *flag)
{
	const char *text = node_text(flag, ""), *problem;
	struct qlb_server_id id;

	if (!qlb_server_id_is_derived(text))
		return NULL;
	problem = qlb_server_id_parse_for(text, 1, &id);
	if (problem)
		node_fail(flag, "\"%.64s\": %s", text, problem);
	return text;
}

static struct order read_order(struct call *call)
{
	const char *derived = read_derived(call_flag(call, "server-id"));
	struct order order = {
		.backend = call_value(call, "backend", 1),
		.server_id = read_server_id(derived ? NULL : call_flag(call, "server-id")),
		.derived = derived,
		.config_id = node_uint(call_flag(call, "config-id"), 0, 6, ANY),
		.format = node_word(call_flag(call, "format"), format_names, ANY),
		.nonce = call_cid(call, "--nonce:", node_text(call_flag(call, "nonce"), NULL)),
		.length = node_uint(call_flag(call, "length"), 1, QLB_CID_MAX, 0),
		.count = node_uint(call_flag(call, "count"), 1, COUNT_MAX, 1),
		.key_file = node_text(call_flag(call, "key-file"), NULL),
	};

	if (!order.backend == !(order.server_id.len || derived))
		call_misuse(call, "give either --backend or --server-id");
	return order;
}

/* The first of the IDs that the layout can carry, if the order allows the layout. */
static const struct id *fitting_id(const struct order *order, const struct layout *layout,
				   const struct id *ids, size_t n_ids)
{
	if ((order->config_id != ANY && order->config_id != layout->config_id) ||
	    (order->format != ANY && order->format != layout->format))
		return NULL;
	for_each(id, ids, n_ids)
		if (order->derived || id->len == layout->server_id_len)
			return id;
	return NULL;
}

static struct id derive_id(const char *text, uint8_t len)
{
	struct qlb_server_id derived = {};
	struct id id = { .len = len };

	qlb_server_id_parse_for(text, len, &derived);
	memcpy(id.bytes, derived.bytes, len);
	return id;
}

static struct layout *choose_layout(const struct service *service, struct order *order,
				    struct error *err)
{
	const struct id *ids = order->backend ? service->backends->server_ids : &order->server_id;
	size_t n_ids = order->backend ? service->backends->n_server_ids : 1;
	struct layout *chosen = NULL;

	if (!n_ids) {
		error_set(err, 0, "backend %s has no server-id", order->backend);
		return NULL;
	}
	for_each(layout, service->layouts, service->n_layouts) {
		if (!fitting_id(order, layout, ids, n_ids))
			continue;
		if (chosen) {
			error_set(err, 0, "layouts %s and %s both fit; choose with --%s",
				  layout_text(chosen).s, layout_text(layout).s,
				  chosen->config_id == layout->config_id ? "format" : "config-id");
			return NULL;
		}
		chosen = layout;
	}
	if (chosen && order->derived)
		order->server_id = derive_id(order->derived, chosen->server_id_len);
	else if (chosen)
		order->server_id = *fitting_id(order, chosen, ids, n_ids);
	else if (order->derived)
		error_set(err, 0, "service %s has no such layout", service->name);
	else
		error_set(err, 0, "service %s has no layout with %sserver-id-length %u",
			  service->name, order->config_id == ANY ? "" :
			  text_format("config-id %u and ", order->config_id).s, ids->len);
	return chosen;
}

static int prepare_codec(struct qlb_cid_layout *codec, struct layout *layout, struct order *order,
			 struct error *err)
{
	const char *problem = layout_codec_init(codec, layout);
	int ret;

	if (problem)
		return error_set(err, -EINVAL, "layout %s: %s", layout_text(layout).s, problem);
	order->length = order->length ?: qlb_cid_len(codec);
	if (order->length < codec->min_len)
		return error_set(err, -EINVAL, "layout %s needs a --length of at least %u",
				 layout_text(layout).s, codec->min_len);
	if (order->nonce.len && order->nonce.len != layout->nonce_len)
		return error_set(err, -EINVAL, "layout %s has a nonce of %u bytes, not %u",
				 layout_text(layout).s, layout->nonce_len, order->nonce.len);
	if (!layout->keyed)
		return 0;

	if (order->key_file)
		snprintf(layout->key_file, sizeof(layout->key_file), "%s", order->key_file);
	ret = layout_reload_key(layout, err);
	if (ret)
		return ret;
	codec->cipher = qlb_cipher_new(qlb_cid_cipher_kind(codec), layout->key);
	return codec->cipher ? 0 : error_set(err, -ENOMEM, "out of memory");
}

static int mint(const struct qlb_cid_layout *codec, const struct order *order, struct text *hex,
		struct error *err)
{
	size_t nonce_at = codec->spec.format == QLB_FORMAT_HMAC ? 1 : 1 + codec->server_id_len;
	struct qlb_server_id id;
	uint8_t cid[QLB_CID_MAX];

	if (getentropy(cid, sizeof(cid)))
		return error_set(err, -errno, "no random bytes: %s", strerror(errno));
	memcpy(cid + nonce_at, order->nonce.bytes, order->nonce.len);
	qlb_server_id_set(&id, order->server_id.bytes, order->server_id.len);
	qlb_cid_encode_len(codec, order->length, cid);
	qlb_cid_encode(codec, &id, cid);
	*hex = text_hex(cid, order->length);
	return 0;
}

/* With --json, a line for each CID too. */
static void print_cid(const struct call *call, const struct layout *layout,
		      const struct order *order, const char *hex)
{
	struct json_object *object;

	if (!call->json) {
		puts(hex);
		return;
	}
	object = json_object_new_object();
	json_put_text(object, "cid", hex);
	json_put_text(object, "format", words_at(format_names, layout->format));
	json_put_uint(object, "config-id", layout->config_id);
	json_put_text(object, "server-id", server_id_text(&order->server_id).s);
	json_print(object);
}

static int cid_encode(struct call *call)
{
	struct order order = read_order(call);
	struct qlb_cid_layout codec = {};
	struct layout *layout;
	struct text hex;
	int ret;

	ret = order.backend ? call_read_state(call, call->args[0], order.backend) :
			      call_read_service(call, call->args[0]);
	if (ret)
		return ret;
	layout = choose_layout(call->state.services, &order, &call->err);
	if (!layout)
		return -EINVAL;

	ret = prepare_codec(&codec, layout, &order, &call->err);
	for (uint32_t i = 0; !ret && i < order.count; i++) {
		ret = mint(&codec, &order, &hex, &call->err);
		if (!ret)
			print_cid(call, layout, &order, hex.s);
	}
	qlb_cipher_free(codec.cipher);
	return ret;
}

const struct command cid_encode_command = {
	.name = "cid encode",
	.args = "SERVICE [BACKEND]",
	.min_args = 1,
	.max_args = 2,
	.summary = "mint a CID, as a backend would",
	.details = "The key is read from the layout's key file, since the kernel never gives it out.",
	.flags = (const struct flag[]){
		{ "backend", "NAME", "use this backend's server ID", false },
		{ "server-id", "ID", "or this one, or from-address:IP", false },
		{ "config-id", "N", "which layout, if several fit", false },
		{ "format", "FORMAT", "if two of them have that config ID", false },
		{ "nonce", "HEX", "random by default", false },
		{ "length", "BYTES", "pad the CID with random bytes", false },
		{ "count", "N", "how many", false },
		{ "key-file", "FILE", "if the key has moved", false },
		{}
	},
	.examples = "qlbadm cid encode web --backend be1\n"
		    "qlbadm cid encode web --server-id 0x5c1e0001 --config-id 1 --count 10",
	.run = cid_encode,
};
