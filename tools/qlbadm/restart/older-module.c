// SPDX-License-Identifier: GPL-2.0-only
/*
 * The last release's module lists its pins and CIDs, without their notes. Conntrack
 * has the translations of the flows that still have an entry. Each becomes a flow of its own.
 */
#include "common/model/flows.h"
#include "older-module.h"

static const char *const pin_tables[] = {
	[QLB_PIN_KIND_HANDSHAKE]	= "handshake-pins",
	[QLB_PIN_KIND_HELD]		= "held-pins",
	[QLB_PIN_KIND_TCP]		= "tcp-pins",
	[QLB_PIN_KIND_PUBLISHED]	= "published-cids",
	[QLB_PIN_KIND_LEARNED]		= "learned-cids",
	NULL
};

static struct nlmsghdr *add_flow(struct store *store, const struct flow *flow)
{
	if (store->service != flow->service->name)
		store_set_service(store, flow->service->name);
	return store_add(store);
}

static void put_tuple(struct nlmsghdr *msg, const struct flow *flow, uint8_t protocol)
{
	store_put_address(msg, QLB_A_FLOW_CLIENT, &flow->client);
	store_put_address(msg, QLB_A_FLOW_LISTENER, &flow->listener);
	mnl_attr_put_u8(msg, QLB_A_FLOW_PROTOCOL, protocol);
}

/*
 * A handshake's pin does not say, but a TCP connection leaves that table with its second segment.
 */
static uint8_t protocol_of(const struct flow *pin, int kind)
{
	for_each(listener, pin->service->listen,
		 kind == QLB_PIN_KIND_TCP ? 0 : pin->service->n_listen)
		if (address_covers(listener, &pin->listener))
			return IPPROTO_UDP;
	return IPPROTO_TCP;
}

static void save_pin(const struct flow *pin, void *store)
{
	int kind = words_find(pin_tables, pin->table);
	uint32_t lifetime_ms = pin->expires_ms;
	struct nlattr *flow, *claim;
	struct nlmsghdr *msg;

	if (kind < 0)
		return;
	/* Each use renews a published CID for as long as it was first given. */
	if (pin->cid.len && lifetime_ms < pin->service->cid_table.ttl_ms)
		lifetime_ms = pin->service->cid_table.ttl_ms;

	msg = add_flow(store, pin);
	flow = mnl_attr_nest_start(msg, QLB_A_FLOWS_FLOW);
	if (pin->cid.len)
		mnl_attr_put(msg, QLB_A_FLOW_CID, pin->cid.len, pin->cid.bytes);
	else
		put_tuple(msg, pin, protocol_of(pin, kind));
	mnl_attr_put_strz(msg, QLB_A_FLOW_BACKEND, pin->backend->name);

	claim = mnl_attr_nest_start(msg, QLB_A_FLOW_PIN);
	mnl_attr_put_u8(msg, QLB_A_CLAIM_KIND, kind);
	mnl_attr_put_u32(msg, QLB_A_CLAIM_LIFETIME_MS, lifetime_ms);
	mnl_attr_put_u32(msg, QLB_A_CLAIM_IDLE_MS, lifetime_ms - pin->expires_ms);
	mnl_attr_put_u8(msg, QLB_A_CLAIM_STANDING,
			pin->answered || pin->cid.len ? QLB_FLOW_STANDING_PROVEN :
							QLB_FLOW_STANDING_OPENING);
	mnl_attr_put_u32(msg, QLB_A_CLAIM_NOTES,
			 pin->answered * (QLB_FLOW_NOTE_ANSWERED | QLB_FLOW_NOTE_SETTLED) |
			 pin->searched * QLB_FLOW_NOTE_SEARCHED);
	mnl_attr_nest_end(msg, claim);
	mnl_attr_nest_end(msg, flow);
}

static void save_translation(const struct flow *entry, void *store)
{
	bool proven = entry->protocol == IPPROTO_TCP ? entry->established : entry->answered;
	struct nlmsghdr *msg = add_flow(store, entry);
	struct nlattr *flow = mnl_attr_nest_start(msg, QLB_A_FLOWS_FLOW), *claim;

	put_tuple(msg, entry, entry->protocol);
	claim = mnl_attr_nest_start(msg, QLB_A_FLOW_TRANSLATION);
	/* Conntrack rounds down to seconds. */
	mnl_attr_put_u32(msg, QLB_A_CLAIM_LIFETIME_MS,
			 entry->expires_ms < INT32_MAX ? entry->expires_ms + 1000 : INT32_MAX);
	mnl_attr_put_u8(msg, QLB_A_CLAIM_STANDING,
			proven ? QLB_FLOW_STANDING_PROVEN : QLB_FLOW_STANDING_STRAY);
	store_put_address(msg, QLB_A_CLAIM_SERVER, &entry->server);
	store_put_address(msg, QLB_A_CLAIM_SOURCE, &entry->source);
	if (entry->service->source_nat.on && !address_is_loopback(&entry->server) &&
	    !address_same_host(&entry->source, &entry->client))
		mnl_attr_put_u8(msg, QLB_A_CLAIM_ORIGIN, QLB_FLOW_ORIGIN_HELD);
	mnl_attr_nest_end(msg, claim);
	mnl_attr_nest_end(msg, flow);
}

int older_module_save(struct store *store, struct nl *nl, const struct config *running,
		      struct error *err)
{
	return flows_walk_pins(nl, running, save_pin, store, err) ?:
	       flows_walk_conntrack(running, save_translation, store, err);
}
