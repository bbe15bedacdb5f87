// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Checks a caller's configuration, and loads its key and server ID. */

#include <stdlib.h>

#include "error.h"
#include "key-file.h"
#include "recipe.h"
#include "server-id.h"

static const char *const formats[] = {
	[QLB_FORMAT_QUIC_LB] = "quic-lb",
	[QLB_FORMAT_AWS_NLB] = "aws-nlb",
	[QLB_FORMAT_MVFST] = "mvfst",
	[QLB_FORMAT_MSQUIC] = "msquic",
	[QLB_FORMAT_HMAC] = "hmac",
};

/* A number too large for the codec must stay out of range, and not wrap into it. */
static u8 saturate(unsigned int value)
{
	return value > UINT8_MAX ? UINT8_MAX : value;
}

static int set_layout(struct qlb_recipe *recipe, const struct qlb_minter_config *config,
		      char *error)
{
	struct qlb_cid_spec spec = {
		.format = QLB_FORMAT_QUIC_LB,
		.config_id = saturate(config->config_id),
		.version = saturate(config->version),
		.server_id_len = saturate(config->server_id_length),
		.nonce_len = saturate(config->nonce_length),
		.keyed = config->key_file,
	};
	const char *refusal;

	while (config->format && strcmp(config->format, formats[spec.format])) {
		if (spec.format++ == QLB_FORMAT_HMAC)
			return qlb_fail(error,
					"format must be quic-lb, aws-nlb, mvfst, msquic or hmac");
	}
	if (config->key_file && config->plaintext)
		return qlb_fail(error, "key-file and plaintext exclude each other");
	if (spec.format == QLB_FORMAT_QUIC_LB && !config->key_file && !config->plaintext)
		return qlb_fail(error, "the quic-lb format needs either key-file or plaintext");

	refusal = qlb_cid_layout_init(&recipe->layout, &spec);
	if (refusal)
		return qlb_fail(error, "%s", refusal);
	recipe->cid_len = qlb_cid_len(&recipe->layout);
	return 0;
}

static int read_variable(const char *name, u8 len, struct qlb_server_id *id, char *error)
{
	const char *text = getenv(name), *fault;

	if (!text || !*text)
		return qlb_fail(error, "no server ID: the environment variable %s is %s",
				name, text ? "empty" : "not set");
	fault = qlb_server_id_parse_variable(text, len, id);
	return fault ? qlb_fail(error, "%s: %s", name, fault) : 0;
}

static int set_server_id(struct qlb_recipe *recipe, const struct qlb_minter_config *config,
			 char *error)
{
	struct qlb_server_id *id = &recipe->server_id;
	const char *fault;

	if (!config->server_id == !config->server_id_env)
		return qlb_fail(error, "one of server-id and server-id-env is needed");

	if (config->server_id) {
		fault = qlb_server_id_parse_for(config->server_id,
						recipe->layout.server_id_len, id);
		if (fault)
			return qlb_fail(error, "%s", fault);
	} else if (read_variable(config->server_id_env, recipe->layout.server_id_len, id, error)) {
		return -1;
	}

	if (qlb_server_id_len(id) != recipe->layout.server_id_len)
		return qlb_fail(error, "the server ID has %u bytes, but the layout takes %u",
				qlb_server_id_len(id), recipe->layout.server_id_len);
	return 0;
}

/* The index goes in the first whole byte after the server ID that stays readable. */
static int place_worker(struct qlb_recipe *recipe, unsigned int workers, char *error)
{
	const struct qlb_cid_layout *layout = &recipe->layout;

	if (workers > QLB_WORKERS_MAX)
		return qlb_fail(error, "there can be at most %u workers", QLB_WORKERS_MAX);
	if (workers < 2)
		return 0;

	if (layout->key_len != QLB_AES_KEY_LEN) {
		recipe->worker_offset = layout->server_id_offset + layout->server_id_len +
					(layout->transform == QLB_CID_SHIFTED);
		return 0;
	}
	if (recipe->cid_len == QLB_CID_MAX)
		return qlb_fail(error, "no room for a worker byte: shorten the nonce by one");
	recipe->worker_offset = recipe->cid_len++;
	return 0;
}

static int set_key(struct qlb_recipe *recipe, const char *path, char *error)
{
	struct qlb_cid_layout *layout = &recipe->layout;
	struct qlb_key key;
	const char *fault;

	if (!layout->key_len)
		return 0;
	fault = qlb_key_read(path, layout->key_len, &key);
	if (fault)
		return qlb_fail(error, "%s: %s", path, fault);

	qlb_key_fingerprint(key.bytes, key.len, recipe->key_fingerprint);
	layout->cipher = qlb_cipher_new(qlb_cid_cipher_kind(layout), key.bytes);
	qlb_key_wipe(&key);
	return layout->cipher ? 0 : qlb_fail(error, "out of memory");
}

struct qlb_recipe *qlb_recipe_new(const struct qlb_minter_config *config, char *error)
{
	struct qlb_recipe *recipe = calloc(1, sizeof(*recipe));

	if (!recipe) {
		snprintf(error, QLB_ERROR_LEN, "out of memory");
		return NULL;
	}
	if (set_layout(recipe, config, error) || set_server_id(recipe, config, error) ||
	    place_worker(recipe, config->workers, error) ||
	    set_key(recipe, config->key_file, error)) {
		qlb_recipe_free(recipe);
		return NULL;
	}
	return recipe;
}

void qlb_recipe_free(struct qlb_recipe *recipe)
{
	qlb_cipher_free(recipe->layout.cipher);
	free(recipe);
}

int qlb_read_key_file(const char *path, uint8_t bytes[32], char error[QLB_ERROR_LEN])
{
	struct qlb_key key;
	const char *fault = qlb_key_read(path, 0, &key);
	int len;

	if (fault)
		return qlb_fail(error, "%s: %s", path, fault);
	len = key.len;
	memcpy(bytes, key.bytes, len);
	qlb_key_wipe(&key);
	return len;
}
