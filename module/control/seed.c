// SPDX-License-Identifier: GPL-2.0-only
/* Seeding pins: leaving things as they would be had a connection begun at this balancer. */

#include <linux/sched/signal.h>

#include "core/quotas.h"
#include "forward/nat.h"
#include "seed.h"

#define TRIES	100

bool qlb_should_retry(int err, int *tries)
{
	if ((err != -EEXIST && err != -ENOMEM) || ++*tries == TRIES || fatal_signal_pending(current))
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
	const struct qlb_pin pin = {
		.ref = seed->backend->ref,
		.lifetime = max3(theirs, qlb_flow_timeout(service, seed->backend), tcp * QLB_TCP_IDLE_MAX),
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
	const struct qlb_pin pin = { backend->ref, ttl, QLB_PUBLISHED_CIDS, QLB_PROVEN };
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
