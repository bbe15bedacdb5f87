// SPDX-License-Identifier: GPL-2.0-only
/*
 * The limits on the flow table, and what may give way at each. flows.c finds the victim.
 *
 * A conntrack entry is cheap to lose, since the flow's next packet makes it again. So any QUIC
 * flow's entry gives way at flow-limit. A pin or a translation cannot be made again, so a real
 * connection gives those up only when it is idle.
 */

#include "quotas.h"

/* How far the copies of owner searches may exceed a limit. They are the first to be evicted. */
#define COPY_QUOTA	256

const char *const qlb_quota_names[] = {
	[QLB_HANDSHAKE_PINS]	= "handshake-pins",
	[QLB_HELD_PINS]		= "held-pins",
	[QLB_TCP_PINS]		= "tcp-pins",
	[QLB_PUBLISHED_CIDS]	= "published-cids",
	[QLB_LEARNED_CIDS]	= "learned-cids",
	[QLB_UDP_ENTRIES]	= "flows",
	[QLB_TCP_ENTRIES]	= "tcp-flows",
};

/* nf_conntrack_max, where zero stands for no limit. */
static int host_limit(void)
{
	return min_t(unsigned int, READ_ONCE(nf_conntrack_max) ?: INT_MAX, INT_MAX);
}

/* No more than this, or TCP, which is not evicted, could leave no room for QUIC. */
static int tcp_share(void)
{
	return host_limit() / 4;
}

/* All services together leave the host a quarter of its table. */
static int whole_share(void)
{
	return host_limit() - host_limit() / 4;
}

u32 qlb_quota_limit(const struct qlb_service *service, enum qlb_quota quota)
{
	if (quota == QLB_UDP_ENTRIES)
		return service->set.flow_limit ?: host_limit() / 2;
	if (quota == QLB_TCP_ENTRIES)
		return min_not_zero(service->set.flow_limit, (u32)tcp_share());
	return qlb_quota_has_cids(quota) ? service->set.cid_limit : service->set.pin_limit;
}

static bool is_full(const struct qlb_service *service, enum qlb_quota quota)
{
	return (u32)qlb_quota_count(service, quota) >= qlb_quota_limit(service, quota);
}

static bool has_room_for_pin(const struct qlb_service *service, enum qlb_quota quota,
			     const struct qlb_flow *flow)
{
	return !is_full(service, quota) || (flow && qlb_pin_quota(flow) == quota);
}

/*
 * Anyone can forge what proves a pin, so a proven pin gives way to another only once it has
 * outlived flow-timeout, as it does for a server that waits longer than that.
 */
static struct qlb_eviction pin_rule(const struct qlb_service *service, enum qlb_quota quota,
				    enum qlb_standing standing)
{
	bool takes_idle = quota == QLB_HELD_PINS && standing == QLB_PROVEN;

	return (struct qlb_eviction){
		quota, standing, takes_idle ? service->flow_timeout : QLB_NEVER_IDLE
	};
}

__flatten int qlb_pin_add(const struct qlb_service *service, struct qlb_lookup *at,
			  const struct qlb_new_pin *pin)
{
	if (unlikely(!has_room_for_pin(service, pin->quota, at->flow))) {
		struct qlb_eviction rule = pin_rule(service, pin->quota, pin->standing);

		if (!qlb_flows_evict(service->flows, service->account, &rule))
			return -ENOSPC;
	}
	return qlb_flow_set_pin(service, at, pin, qlb_quota_limit(service, pin->quota));
}

bool qlb_pin_would_fit(const struct qlb_service *service, enum qlb_quota quota,
		       const struct qlb_flow *flow)
{
	struct qlb_eviction rule = pin_rule(service, quota, QLB_PROVEN);

	return has_room_for_pin(service, quota, flow) ||
	       qlb_flows_can_evict(service->flows, service->account, &rule);
}

/* With @any, a QUIC connection's entry may go too. That of an established TCP one never does. */
static struct qlb_eviction entry_rule(bool tcp, bool any)
{
	return (struct qlb_eviction){
		QLB_UDP_ENTRIES + tcp, QLB_PROVEN, any && !tcp ? 0 : QLB_NEVER_IDLE
	};
}

static bool evict_own(const struct qlb_service *service, struct qlb_eviction rule)
{
	return qlb_flows_evict(service->flows, service->account, &rule);
}

/* For a limit that all services share: the one that has the most pays, or else the newcomer's. */
static bool evict_anywhere(struct qlb_flows *flows, struct qlb_account *own,
			   struct qlb_eviction rule)
{
	struct qlb_account *fullest = READ_ONCE(flows->fullest[rule.quota]);

	return (fullest && fullest != own && qlb_flows_evict(flows, fullest, &rule)) ||
	       qlb_flows_evict(flows, own, &rule);
}

static bool evict_any_entry(const struct qlb_service *service, bool any)
{
	return evict_anywhere(service->flows, service->account, entry_rule(false, any)) ||
	       evict_anywhere(service->flows, service->account, entry_rule(true, any));
}

/* The firewall may yet refuse the packet, so this takes no real connection's entry. */
void qlb_relieve_conntrack(const struct qlb_service *service, const struct net *net)
{
	if (unlikely(nf_conntrack_count(net) >= host_limit()))
		evict_any_entry(service, false);
}

static int all_entries(const struct qlb_flows *flows)
{
	return atomic_read(&flows->count[QLB_UDP_ENTRIES]) +
	       atomic_read(&flows->count[QLB_TCP_ENTRIES]);
}

enum room { ROOM, ROOM_MADE, NO_ROOM };

static enum room evict_if_full(const struct qlb_service *service, bool tcp)
{
	struct qlb_flows *flows = service->flows;
	bool evicted;

	if (is_full(service, QLB_UDP_ENTRIES + tcp))
		evicted = evict_own(service, entry_rule(tcp, true));
	else if (tcp && atomic_read(&flows->count[QLB_TCP_ENTRIES]) >= tcp_share())
		evicted = evict_anywhere(flows, service->account, entry_rule(true, true));
	else if (all_entries(flows) >= whole_share())
		evicted = evict_any_entry(service, true);
	else
		return ROOM;
	return evicted ? ROOM_MADE : NO_ROOM;
}

static bool make_room_for_copy(const struct qlb_service *service)
{
	int extra = min(COPY_QUOTA, host_limit() / 16);

	if (qlb_quota_count(service, QLB_UDP_ENTRIES) <
	    (s64)qlb_quota_limit(service, QLB_UDP_ENTRIES) + extra &&
	    all_entries(service->flows) < whole_share() + extra)
		return true;
	return evict_own(service, entry_rule(false, false));
}

__flatten bool qlb_make_room_for_entry(const struct qlb_service *service, bool tcp, bool copy)
{
	enum room room;

	if (unlikely(copy))
		return make_room_for_copy(service);

	/* A second eviction brings the count down to a limit that has been lowered. */
	room = evict_if_full(service, tcp);
	if (room == ROOM_MADE)
		evict_if_full(service, tcp);
	/* Any QUIC entry may go, so none is found only if other CPUs have just taken them. */
	return room != NO_ROOM || !tcp;
}

static bool forget_one(struct qlb_flows *flows, struct qlb_account *own, struct qlb_eviction rule)
{
	return evict_anywhere(flows, own, rule) ||
	       (own != flows->unowned && qlb_flows_evict(flows, flows->unowned, &rule));
}

/*
 * A namespace has as many translations as conntrack may have entries. At most three quarters of
 * them have an entry, and entries are evicted in the same order, so the rest are the least
 * valuable.
 *
 * A forger can make a flow look proven, so a flood could leave nothing that is junk or idle. The
 * last resort is then a flow whose source is not translated, which its client's next packet makes
 * again just as it was.
 */
bool qlb_make_room_for_translation(struct qlb_flows *flows, const struct qlb_service *service)
{
	struct qlb_eviction rule = { QLB_DORMANT, QLB_OPENING, QLB_NEVER_IDLE };

	if (likely(all_entries(flows) + atomic_read(&flows->count[QLB_DORMANT]) < host_limit()))
		return true;
	if (!service)
		return forget_one(flows, flows->unowned, rule);

	rule.spared = QLB_PROVEN;
	if (forget_one(flows, service->account, rule))
		return true;

	rule.idle = qlb_idle_time(service);
	rule.any_untranslated = true;
	return forget_one(flows, service->account, rule);
}
