// SPDX-License-Identifier: GPL-2.0-only
#include "edit.h"
#include "qlbadm/output/changes.h"

#define put_unless(nl, type, value, usual) \
	put_u32_unless(nl, type, #type, value, usual)

static void put_u32_unless(struct nl *nl, uint16_t type, const char *name, uint32_t value,
			   uint32_t usual)
{
	if (value != usual)
		nl_put_named(nl, type, name, &value, sizeof(value));
}

void edit_service(struct nl *nl, const struct service *s)
{
	const struct service *d = &service_defaults;

	nl_start(nl, QLB_CMD_SERVICE_SET);
	nl_put_str(nl, QLB_A_SERVICE_NAME, s->name);
	for_each(address, s->listen, s->n_listen)
		nl_put_address(nl, QLB_A_SERVICE_LISTEN, address);
	for_each(address, s->listen_tcp, s->n_listen_tcp)
		nl_put_address(nl, QLB_A_SERVICE_LISTEN_TCP, address);
	put_unless(nl, QLB_A_SERVICE_MODE, s->mode, d->mode);
	if (s->fast_path)
		nl_put_flag(nl, QLB_A_SERVICE_FAST_PATH);
	put_unless(nl, QLB_A_SERVICE_AFFINITY, s->affinity, d->affinity);
	put_unless(nl, QLB_A_SERVICE_UNKNOWN_ID, s->unknown_id, d->unknown_id);
	put_unless(nl, QLB_A_SERVICE_HANDSHAKE_TIMEOUT_MS, s->handshake_timeout_ms,
		   d->handshake_timeout_ms);
	put_unless(nl, QLB_A_SERVICE_FLOW_TIMEOUT_MS, s->flow_timeout_ms, d->flow_timeout_ms);
	put_unless(nl, QLB_A_SERVICE_FLOW_LIMIT, s->flow_limit, d->flow_limit);
	put_unless(nl, QLB_A_SERVICE_PIN_LIMIT, s->pin_limit, d->pin_limit);
	if (s->cid_table.length)
		nl_put_u8(nl, QLB_A_SERVICE_CID_TABLE_LENGTH, s->cid_table.length);
	if (s->cid_table.learn)
		nl_put_flag(nl, QLB_A_SERVICE_CID_TABLE_LEARN);
	put_unless(nl, QLB_A_SERVICE_CID_TABLE_SIZE, s->cid_table.size, d->cid_table.size);
	put_unless(nl, QLB_A_SERVICE_CID_TABLE_TTL_MS, s->cid_table.ttl_ms, d->cid_table.ttl_ms);
	put_unless(nl, QLB_A_SERVICE_BYPASS_GUARD, s->bypass_guard, d->bypass_guard);
	put_unless(nl, QLB_A_SERVICE_ZERO_RTT_PACKETS, s->zero_rtt.packets, d->zero_rtt.packets);
	put_unless(nl, QLB_A_SERVICE_ZERO_RTT_PERIOD_MS, s->zero_rtt.period_ms,
		   d->zero_rtt.period_ms);
	put_unless(nl, QLB_A_SERVICE_GUARD_ACTION, s->guard_action, d->guard_action);
}

void edit_layout(struct nl *nl, const char *service, const struct layout *l)
{
	nl_start(nl, QLB_CMD_LAYOUT_SET);
	nl_put_str(nl, QLB_A_LAYOUT_SERVICE, service);
	nl_put_u32(nl, QLB_A_LAYOUT_FORMAT, l->format);
	nl_put_u8(nl, QLB_A_LAYOUT_CONFIG_ID, l->config_id);
	if (l->version)
		nl_put_u8(nl, QLB_A_LAYOUT_VERSION, l->version);
	nl_put_u8(nl, QLB_A_LAYOUT_SERVER_ID_LENGTH, l->server_id_len);
	if (l->nonce_len)
		nl_put_u8(nl, QLB_A_LAYOUT_NONCE_LENGTH, l->nonce_len);
	if (l->keyed) {
		nl_put(nl, QLB_A_LAYOUT_KEY, l->key, l->key_len);
		nl_put_str(nl, QLB_A_LAYOUT_KEY_FILE, l->key_file);
	}
}

void edit_backend(struct nl *nl, uint8_t cmd, const char *service, const struct backend *b)
{
	nl_start(nl, cmd);
	nl_put_str(nl, QLB_A_BACKEND_SERVICE, service);
	nl_put_str(nl, QLB_A_BACKEND_NAME, b->name);
	for_each(address, b->addresses, b->n_addresses)
		nl_put_address(nl, QLB_A_BACKEND_ADDRESS, address);
	for_each(address, b->preferred, b->n_preferred)
		nl_put_address(nl, QLB_A_BACKEND_PREFERRED_ADDRESS, address);
	for_each(id, b->server_ids, b->n_server_ids)
		nl_put(nl, QLB_A_BACKEND_SERVER_ID, id->bytes, id->len);
	if (b->weight != 1)
		nl_put_u16(nl, QLB_A_BACKEND_WEIGHT, b->weight);
	if (b->tcp_port)
		nl_put_u16(nl, QLB_A_BACKEND_TCP_PORT, htons(b->tcp_port));
	if (b->has_state)
		nl_put_u32(nl, QLB_A_BACKEND_STATE, b->state);
}

int edit_suggest_force(int ret, struct error *err)
{
	if (ret != -EBUSY)
		return ret;
	return error_set(err, ret, "%s; use --force if its connections may break", err->text);
}

static int read_scope(struct call *call, const struct edit_scope *scope, struct config *state)
{
	int ret = -ENOENT;

	if (!scope->without_backends)
		ret = state_read(call->nl, scope->service, scope->backend, state, &call->err);
	if (ret == -ENOENT)
		ret = state_read_service(call->nl, scope->service, state, &call->err);
	return ret;
}

int edit_prepare(struct call *call, const struct edit_scope *scope)
{
	return call_connect(call) ?: read_scope(call, scope, &call->state);
}

int edit_send(struct call *call, const struct edit_scope *scope, struct json_object **changes)
{
	int ret = nl_call(call->nl, NULL, NULL, &call->err);
	struct config after;

	if (ret)
		return edit_suggest_force(ret, &call->err);
	ret = read_scope(call, scope, &after);
	if (ret == -ENOENT)
		ret = state_read_settings(call->nl, &after, &call->err);
	if (ret)
		return error_prefix(&call->err, ret, "the change was made, but cannot be shown");
	*changes = changes_between(&call->state, &after);
	config_free(&after);
	return 0;
}

int edit_send_and_print(struct call *call, const struct edit_scope *scope)
{
	struct json_object *changes = NULL;
	int ret = edit_send(call, scope, &changes);

	if (!ret)
		changes_print(changes, call->json);
	return ret;
}
