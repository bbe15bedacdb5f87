// SPDX-License-Identifier: GPL-2.0-only
/*
 * Putting back saved records. A translation comes back without a conntrack entry, which the
 * flow's next packet makes, in either direction.
 *
 * The table need not be empty. It may have IPVS's connections, which are newer than what was
 * saved, and guesses for packets that came too early. If the module has stayed loaded, it also
 * has what the stopped services left behind.
 */

#include "core/quotas.h"
#include "forward/conntrack.h"
#include "saved-flows.h"
#include "seed.h"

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
static bool is_seed_without_source(const struct qlb_flow *flow, const struct qlb_translation *new)
{
	return READ_ONCE(flow->translation.seeded) && !READ_ONCE(flow->ct) && qlb_flow_keeps_source(flow) &&
	       qlb_tuple_equal(&flow->request.key.tuple, &new->request) &&
	       qlb_endpoint_equal(&flow->reply.key.tuple.src, &new->reply.src) &&
	       !qlb_endpoint_equal(&new->reply.dst, &new->request.src);
}

static bool gives_way(const struct qlb_flows *flows, const struct qlb_flow *flow,
		      const struct qlb_translation *new)
{
	if (is_left_behind(flows, flow) || qlb_claim_has_expired(&flow->translation))
		return true;
	if (new->account == flows->unowned)
		return false;
	return qlb_flow_is_direct(flow) || is_seed_without_source(flow, new) ||
	       (new->standing != QLB_STRAY && !flow->guessed && qlb_claim_standing(&flow->translation) == QLB_STRAY);
}

/* Ends the translations that are in the way of @new, or fails if one of them outranks it. */
static bool clear_the_way(struct qlb_flows *flows, const struct qlb_translation *new)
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
			qlb_flow_end(flows, rivals[i]);
	return true;
}

/* While qlb was stopped, a socket of this host, such as a health check's, may have taken the port. */
static void reclaim_source(struct net *net, const struct qlb_translation *new)
{
	enum ip_conntrack_dir dir;
	struct nf_conn *ct = qlb_ct_find(net, &nf_ct_zone_dflt, &new->reply, &dir);

	if (ct && !(ct->status & IPS_DST_NAT) && !qlb_ct_has_tuple(ct, IP_CT_DIR_ORIGINAL, &new->request))
		nf_ct_kill(ct);
	nf_ct_put(ct);
}

/* Both of these give -EALREADY for a half that is left out on purpose. */
static int try_translation(struct qlb_net *qn, struct qlb_saved_flow *saved)
{
	struct qlb_translation *new = &saved->translation;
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
	if (!err)
		backdate(&at.flow->pin, &saved->pin_ages);
	return err;
}

static int restore_half(struct qlb_net *qn, const struct qlb_service *service, struct qlb_saved_flow *saved,
			bool pin)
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

int qlb_restore_flow(struct qlb_net *qn, const struct qlb_service *service, struct qlb_saved_flow *saved,
		     struct qlb_restored *count)
{
	/* The translation comes first, or a packet that follows the pin could be given another. */
	int translated = restore_half(qn, service, saved, false);
	int pinned = restore_half(qn, service, saved, true);

	count->added += !translated || !pinned;
	count->no_room += translated == -ENOSPC || pinned == -ENOSPC;
	return translated == -ENOMEM || pinned == -ENOMEM ? -ENOMEM : 0;
}
