// SPDX-License-Identifier: GPL-2.0-only
/* Seeding pins: leaving things as they would be had a connection begun at this balancer. */

#include <linux/sched/signal.h>

#include "core/choose.h"
#include "core/pins.h"
#include "forward/translations.h"
#include "seed.h"

/* A try fails if a packet changes the pin meanwhile, or the hash table has yet to grow. */
#define TRIES	100

static unsigned long lifetime_of(const struct qlb_service *service, bool tcp)
{
	return tcp ? max(QLB_TCP_IDLE_MAX, service->flow_timeout) : service->flow_timeout;
}

/* A stray's pin is the hash's guess, made for a packet that came before the seed. */
static int try_to_pin(struct qlb_net *qn, const struct qlb_service *service,
		      const struct qlb_seed *seed)
{
	const struct qlb_endpoint *listener = &seed->tuple.dst;
	union qlb_pin_key key = { .tuple = seed->tuple };
	struct qlb_pin *old = qlb_pin_find(service, &key), model;
	bool tcp = listener->protocol == IPPROTO_TCP;
	unsigned long lifetime = lifetime_of(service, tcp);
	struct qlb_endpoint server;
	int err;

	if (qlb_pin_backend(service, old) && old->standing != QLB_STRAY)
		return -EALREADY;

	qlb_pin_init(&model, &key, tcp ? QLB_TCP_PIN : QLB_HELD_PIN, seed->backend, lifetime);
	model.notes.settled = true;
	model.notes.answer = QLB_ANSWERED;
	err = qlb_pin_add(service, &model, old);
	if (err || !qlb_mode_uses_conntrack(service->set.mode, listener->protocol))
		return err;

	/* The backend may speak before the client does. */
	server = qlb_destination(service, seed->backend, listener);
	qlb_note_seeded_flow(qn, &seed->tuple, &server, lifetime);
	return 0;
}

static int pin(struct qlb_net *qn, const struct qlb_service *service, const struct qlb_seed *seed)
{
	int tries = TRIES, err;

	for (;;) {
		rcu_read_lock();
		err = try_to_pin(qn, service, seed);
		rcu_read_unlock();
		if (!err || err == -EALREADY || err == -ENOSPC || !--tries)
			return err;
		if (fatal_signal_pending(current))
			return -EINTR;
		schedule_timeout_killable(1);
	}
}

int qlb_seed_pins(struct qlb_net *qn, const struct qlb_service *service,
		  const struct qlb_seed *seeds, unsigned int count)
{
	const struct qlb_seed *seed;
	int added = 0, err;

	WRITE_ONCE(service->record->adopting_until, (jiffies + lifetime_of(service, true)) | 1);
	for (seed = seeds; seed < seeds + count; seed++) {
		if (seed->backend->set.state == QLB_STATE_DISABLED)
			continue;

		err = pin(qn, service, seed);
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
