// SPDX-License-Identifier: GPL-2.0-only
/* Seeding pins: leaving things as they would be had a connection begun at this balancer. */

#include <linux/sched/signal.h>

#include "core/quotas.h"
#include "forward/conntrack.h"
#include "forward/nat.h"
#include "seed.h"

#define TRIES	100

bool qlb_should_retry(int err, int *tries)
{
	if ((err != -EEXIST && err != -ENOMEM) || ++*tries == TRIES ||
	    fatal_signal_pending(current))
		return false;

	schedule_timeout_killable(1);
	return true;
}

static int try_to_pin(struct qlb_net *qn, const struct qlb_service *service,
		      const struct qlb_seed *seed)
{
	u32 theirs = msecs_to_jiffies(min_t(u32, seed->lifetime_ms, QLB_TIMEOUT_MAX));
	bool tcp = seed->tuple.dst.protocol == IPPROTO_TCP;
	struct qlb_lookup at = { .key.tuple = seed->tuple };
	const struct qlb_new_pin pin = {
		.ref = seed->backend->ref,
		.lifetime = max3(theirs, qlb_flow_timeout(service, seed->backend),
				 tcp * QLB_TCP_IDLE_MAX),
		.quota = tcp ? QLB_TCP_PINS : QLB_HELD_PINS,
		.standing = QLB_PROVEN,
		.seeded = theirs,
		.notes = { .settled = true, .answer = QLB_ANSWERED },
	};
	int err;

	/* A stray's pin is the hash's guess, made for a packet that came before the seed. */
	qlb_look_up(service, &at);
	if (at.backend && qlb_claim_standing(&at.flow->pin) != QLB_STRAY)
		return -EALREADY;
	if (!qlb_pin_would_fit(service, pin.quota, at.flow))
		return -ENOSPC;

	/* The translation comes first, or a packet that follows the pin could be given another. */
	if (qlb_mode_uses_conntrack(service->set.mode, seed->tuple.dst.protocol)) {
		err = qlb_nat_seed(qn, service, seed->backend, &seed->tuple, &pin);
		if (err)
			return err;
		qlb_look_up(service, &at);
	}
	return qlb_pin_add(service, &at, &pin);
}

int qlb_seed_pins(struct qlb_net *qn, const struct qlb_service *service,
		  const struct qlb_seed *seeds, unsigned int count)
{
	const struct qlb_seed *seed;
	int added = 0, tries, err;

	for (seed = seeds; seed < seeds + count; seed++) {
		if (seed->backend->set.state == QLB_STATE_DISABLED)
			continue;

		tries = 0;
		do {
			rcu_read_lock();
			err = try_to_pin(qn, service, seed);
			rcu_read_unlock();
		} while (qlb_should_retry(err, &tries));

		if (!err)
			added++;
		else if (err == -ENOSPC)
			qlb_count_event(service, QLB_EVENT_PIN_TABLE_FULL);
		else if (err != -EALREADY)
			return err;
		cond_resched();
	}
	return added;
}

int qlb_seed_cid(const struct qlb_service *service, const struct qlb_flow_key *cid,
		 const struct qlb_backend *backend, u32 ttl)
{
	const struct qlb_new_pin pin = { backend->ref, ttl, QLB_PUBLISHED_CIDS, QLB_PROVEN };
	struct qlb_lookup at = { .key = *cid };
	int tries = 0, err;

	do {
		rcu_read_lock();
		qlb_look_up(service, &at);
		err = qlb_pin_add(service, &at, &pin);
		rcu_read_unlock();
	} while (qlb_should_retry(err, &tries));
	return err;
}

/*
 * Putting back saved records. A translation comes back without a conntrack entry, which the
 * flow's next packet makes, in either direction.
 *
 * The table need not be empty. It may have IPVS's connections, which are newer than what was
 * saved, and guesses for packets that came too early. If the module has stayed loaded, it also
 * has what the stopped services left behind.
 */

/* Packets renew a claim without a lock too. */
static void backdate(struct qlb_claim *claim, const struct qlb_claim_ages *ages)
{
	WRITE_ONCE(claim->used, jiffies - ages->idle);
	WRITE_ONCE(claim->since, jiffies - ages->standing);
}

static bool is_left_behind(const struct qlb_flows *flows, const struct qlb_flow *flow)
{
	const struct qlb_account *account = READ_ONCE(flow->account);

	return account != flows->unowned && !rcu_access_pointer(account->service);
}

/*
 * IPVS lists a connection for long after qlb has taken it over, and does not list its source. So
 * where a seed agrees with a saved flow on the backend, the saved flow knows the source better.
 */
static bool is_seed_without_source(const struct qlb_flow *flow,
				   const struct qlb_new_translation *new)
{
	return READ_ONCE(flow->translation.seeded) && !READ_ONCE(flow->ct) &&
	       qlb_flow_keeps_source(flow) &&
	       qlb_tuple_equal(&flow->request.key.tuple, &new->request) &&
	       qlb_endpoint_equal(&flow->reply.key.tuple.src, &new->reply.src) &&
	       !qlb_endpoint_equal(&new->reply.dst, &new->request.src);
}

static bool gives_way(const struct qlb_flows *flows, const struct qlb_flow *flow,
		      const struct qlb_new_translation *new)
{
	if (is_left_behind(flows, flow) || qlb_claim_has_expired(&flow->translation))
		return true;
	if (new->account == flows->unowned)
		return false;
	return qlb_flow_is_direct(flow) || is_seed_without_source(flow, new) ||
	       (new->standing != QLB_STRAY && !flow->guessed &&
		qlb_claim_standing(&flow->translation) == QLB_STRAY);
}

/* Ends the translations that are in the way of @new, or fails if one of them outranks it. */
static bool clear_the_way(struct qlb_flows *flows, const struct qlb_new_translation *new)
{
	struct qlb_flow *rivals[] = {
		new->request.dst.protocol == IPPROTO_TCP ? qlb_flow_of_tuple(flows, &new->request) :
			qlb_flow_to(flows, NULL, &new->request, &new->reply.src),
		qlb_flow_of_reply(flows, &new->reply),
	};
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(rivals); i++)
		if (qlb_flow_translates(rivals[i]) && !gives_way(flows, rivals[i], new))
			return false;
	for (i = 0; i < ARRAY_SIZE(rivals); i++)
		if (qlb_flow_translates(rivals[i]))
			qlb_translation_discard(flows, rivals[i]);
	return true;
}

/*
 * While qlb was stopped, a socket of this host, such as a health check's, may have taken the port.
 */
static void reclaim_source(struct net *net, const struct qlb_new_translation *new)
{
	enum ip_conntrack_dir dir;
	struct nf_conn *ct = qlb_ct_find(net, &nf_ct_zone_dflt, &new->reply, &dir);

	if (ct && !(ct->status & IPS_DST_NAT) &&
	    !qlb_ct_has_tuple(ct, IP_CT_DIR_ORIGINAL, &new->request))
		nf_ct_kill(ct);
	nf_ct_put(ct);
}

/* Both of these give -EALREADY for a half that is left out on purpose. */
static int try_translation(struct qlb_net *qn, struct qlb_saved_flow *saved)
{
	struct qlb_new_translation *new = &saved->translation;
	const struct qlb_backend *backend;
	const struct qlb_service *service;
	struct qlb_flow *flow;

	backend = qlb_backend_at(qlb_running(qn), &new->request.dst, &new->reply.src, &service);
	if (!service && !qlb_endpoint_equal(&new->request.dst, &new->reply.src))
		return -EALREADY;

	new->account = service ? service->account : qn->flows->unowned;
	new->ref = backend ? backend->ref : 0;
	if (!clear_the_way(qn->flows, new))
		return -EALREADY;
	if (!qlb_make_room_for_translation(qn->flows, service))
		return -ENOSPC;

	flow = qlb_flow_translate(qn->flows, new);
	if (IS_ERR(flow))
		return PTR_ERR(flow);

	backdate(&flow->translation, &saved->translation_ages);
	WRITE_ONCE(flow->closed, saved->closed);
	if (backend && new->standing == QLB_PROVEN && !qlb_flow_keeps_source(flow))
		reclaim_source(qn->net, new);
	return 0;
}

static int try_pin(const struct qlb_service *service, const struct qlb_saved_flow *saved)
{
	struct qlb_lookup at = { .key = saved->key };
	int err;

	qlb_look_up(service, &at);
	if (at.backend && qlb_claim_standing(&at.flow->pin) != QLB_STRAY)
		return -EALREADY;

	err = qlb_pin_add(service, &at, &saved->pin);
	if (err)
		return err;

	backdate(&at.flow->pin, &saved->pin_ages);
	if (qlb_is_internal_pin(at.flow) && saved->pin.notes.cid_len)
		set_bit(saved->pin.notes.cid_len, &service->lasting->indexed_lengths);
	return 0;
}

static int restore_half(struct qlb_net *qn, const struct qlb_service *service,
			struct qlb_saved_flow *saved, bool pin)
{
	int tries = 0, err;

	if (pin ? saved->pin_ages.idle >= saved->pin.lifetime :
		  saved->translation_ages.idle >= saved->translation.lifetime)
		return -EALREADY;

	do {
		rcu_read_lock();
		err = pin ? try_pin(service, saved) : try_translation(qn, saved);
		rcu_read_unlock();
	} while (qlb_should_retry(err, &tries));
	return err;
}

int qlb_restore_flow(struct qlb_net *qn, const struct qlb_service *service,
		     struct qlb_saved_flow *saved, struct qlb_restored *count)
{
	/* The translation comes first, or a packet that follows the pin could be given another. */
	int translated = restore_half(qn, service, saved, false);
	int pinned = restore_half(qn, service, saved, true);

	count->added += !translated || !pinned;
	count->no_room += translated == -ENOSPC || pinned == -ENOSPC;
	return translated == -ENOMEM || pinned == -ENOMEM ? -ENOMEM : 0;
}
