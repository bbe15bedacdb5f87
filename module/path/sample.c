// SPDX-License-Identifier: GPL-2.0-only
/*
 * Where the backends' replies do not cross this host, the module cannot tell who owns a CID.
 * qlbd can, because it asks from an address of its own. This file chooses the packets that qlbd
 * gets to ask with, and netlink/search.c carries them there and brings the results back.
 *
 * Anyone can send unknown CIDs, so the samples are limited for each connection, for each client
 * prefix and for each service. None of those limits takes a lock, and their memory is fixed.
 */

#include <linux/jhash.h>

#include "core/limiter.h"
#include "sample.h"

/* A connection gives a few samples at once, and keeps the rest for its retransmissions. */
#define SAMPLES_AT_ONCE		4
#define SAMPLE_GAP		(HZ / 4)
#define CONNECTION_SLOTS	16384

/* A service gives search-budget samples in each period, and one prefix a quarter of those. */
#define PERIOD			DIV_ROUND_UP(HZ, 8)
#define PERIOD_SAMPLES_MIN	64U
#define PREFIX_SHARES		4

struct qlb_sampler {
	/* qlbd's, or NULL. Netlink frees a socket a grace period after it has been detached. */
	struct sock __rcu *socket;
	u32 portid;
	u32 seed;
	qlb_sample_sender *send;
	struct qlb_limiter *prefixes;
	/*
	 * For each connection, the time in jiffies by which it will have earned the samples that it
	 * has given. Connections whose hashes collide share a slot, and a race may lose a write.
	 */
	u32 earned_at[CONNECTION_SLOTS];
};

void qlb_sampler_free(struct qlb_sampler *sampler)
{
	if (sampler)
		qlb_limiter_free(sampler->prefixes);
	kvfree(sampler);
}

static struct qlb_sampler *sampler_new(qlb_sample_sender *send)
{
	struct qlb_sampler *sampler = kvzalloc(sizeof(*sampler), GFP_KERNEL);

	if (!sampler)
		return NULL;

	sampler->seed = get_random_u32();
	sampler->send = send;
	sampler->prefixes = qlb_limiter_new();
	if (sampler->prefixes)
		return sampler;

	kvfree(sampler);
	return NULL;
}

/* Guards every sampler's socket and port. It is not the mutex, so qlbd waits for no commit. */
static DEFINE_SPINLOCK(socket_lock);

/* The sampler lasts as long as its namespace. */
int qlb_sampler_attach(struct qlb_net *qn, struct sock *socket, u32 portid, qlb_sample_sender *send)
{
	struct qlb_sampler *sampler, *new;
	int err = -EBUSY;

	if (!READ_ONCE(qn->sampler)) {
		new = sampler_new(send);
		if (!new)
			return -ENOMEM;
		if (cmpxchg(&qn->sampler, NULL, new))
			qlb_sampler_free(new);
	}

	sampler = READ_ONCE(qn->sampler);
	spin_lock(&socket_lock);
	if (!sampler->portid) {
		WRITE_ONCE(sampler->portid, portid);
		rcu_assign_pointer(sampler->socket, socket);
		err = 0;
	}
	spin_unlock(&socket_lock);
	return err;
}

void qlb_sampler_detach(struct qlb_net *qn, u32 portid)
{
	struct qlb_sampler *sampler = READ_ONCE(qn->sampler);

	if (!sampler)
		return;

	spin_lock(&socket_lock);
	if (sampler->portid == portid) {
		RCU_INIT_POINTER(sampler->socket, NULL);
		WRITE_ONCE(sampler->portid, 0);
	}
	spin_unlock(&socket_lock);
}

/*
 * Gives zero if nobody listens. Any user may bind the port of a closed socket before
 * netlink tells us of the close, and must not get the clients' packets.
 */
static u32 listening_port(const struct qlb_sampler *sampler)
{
	const struct sock *socket = rcu_dereference(sampler->socket);

	return socket && !sock_flag(socket, SOCK_DEAD) ? READ_ONCE(sampler->portid) : 0;
}

static struct qlb_sampler *sampler_for(const struct qlb_net *qn, const struct qlb_service *service)
{
	struct qlb_sampler *sampler = READ_ONCE(qn->sampler);

	if (sampler && READ_ONCE(sampler->portid) &&
	    READ_ONCE(service->lasting->sampling.cid_len) &&
	    qlb_mode_leaves_search_to_qlbd(service->set.mode, service->set.owner_search))
		return sampler;
	return NULL;
}

bool qlb_service_is_sampled(const struct qlb_net *qn, const struct qlb_service *service)
{
	return sampler_for(qn, service);
}

/*
 * On a tuple that a handshake has pinned, a new CID is nearly always that connection's next one.
 * Any other pin was made for a connection that moved here, perhaps with others on the same socket.
 * That includes the stray pin that the first hashed packet leaves.
 */
static bool is_guess(const struct qlb_plan *plan)
{
	return plan->rule != QLB_RULE_PINNED ||
	       qlb_claim_standing(&plan->pin.flow->pin) != QLB_PROVEN;
}

static u32 *slot_of(struct qlb_sampler *sampler, const struct qlb_plan *plan)
{
	u8 cid_len = READ_ONCE(plan->service->lasting->sampling.cid_len);
	u32 hash = jhash(plan->tuple, sizeof(*plan->tuple), sampler->seed);

	return &sampler->earned_at[jhash(plan->header.dcid, cid_len, hash) % CONNECTION_SLOTS];
}

/* How long the slot's connection needs to earn what it has given. A past time wraps around. */
static u32 debt_of(const u32 *slot)
{
	u32 debt = READ_ONCE(*slot) - (u32)jiffies;

	return debt <= SAMPLES_AT_ONCE * SAMPLE_GAP ? debt : 0;
}

/* The slot of the packet's connection, if that may give a sample now. @sampler may be NULL. */
static u32 *due_slot(struct qlb_sampler *sampler, const struct qlb_plan *plan)
{
	u32 *slot = sampler && is_guess(plan) ? slot_of(sampler, plan) : NULL;

	return slot && debt_of(slot) <= (SAMPLES_AT_ONCE - 1) * SAMPLE_GAP ? slot : NULL;
}

static unsigned long this_period(void)
{
	return jiffies / PERIOD;
}

static u32 period_limit(const struct qlb_service *service)
{
	return max(service->set.search_budget, PERIOD_SAMPLES_MIN);
}

static bool service_has_room(const struct qlb_service *service)
{
	const struct qlb_sampling *sampling = &service->lasting->sampling;

	return READ_ONCE(sampling->period) != this_period() ||
	       atomic_read(&sampling->taken) < period_limit(service);
}

static void charge_service(const struct qlb_service *service)
{
	struct qlb_sampling *sampling = &service->lasting->sampling;
	unsigned long period = this_period();

	if (READ_ONCE(sampling->period) != period && xchg(&sampling->period, period) != period)
		atomic_set(&sampling->taken, 0);
	atomic_inc(&sampling->taken);
}

static bool charge_prefix(struct qlb_sampler *sampler, const struct qlb_packet *pkt, u32 samples)
{
	struct qlb_endpoint prefix = qlb_prefix_of(&pkt->tuple.src);

	return qlb_limiter_admit(sampler->prefixes, &prefix, samples,
				 period_limit(pkt->service) / PREFIX_SHARES, PERIOD);
}

bool qlb_sample_is_due(const struct qlb_packet *pkt, const struct qlb_plan *plan)
{
	struct qlb_sampler *sampler = sampler_for(pkt->qn, pkt->service);

	return due_slot(sampler, plan) && service_has_room(pkt->service) &&
	       charge_prefix(sampler, pkt, 0);
}

bool qlb_take_sample(const struct qlb_packet *pkt, const struct qlb_plan *plan)
{
	struct qlb_sampler *sampler = sampler_for(pkt->qn, pkt->service);
	u32 *slot = due_slot(sampler, plan), portid;

	if (!slot || qlb_payload_len(pkt) > QLB_SAMPLE_MAX)
		return false;

	if (service_has_room(pkt->service) && charge_prefix(sampler, pkt, 1)) {
		charge_service(pkt->service);
		WRITE_ONCE(*slot, (u32)jiffies + debt_of(slot) + SAMPLE_GAP);
		portid = listening_port(sampler);
		if (portid && !sampler->send(pkt, plan->backend, portid))
			return true;
	}
	qlb_count_event(pkt->service, QLB_EVENT_SEARCH_OVER_BUDGET);
	return false;
}
