// SPDX-License-Identifier: GPL-2.0-only
/* The flow table: its records, its one order of eviction, and expiry. */

#include <linux/delay.h>
#include <linux/rhashtable.h>

#include "flows-support.h"

/*
 * A case runs in one RCU section, as a packet would. It may only expect, since an assertion exits.
 */
#define FLOW_CASE(name)						\
	static void __##name(struct kunit *test, struct table *t);	\
	static void name(struct kunit *test)			\
	{							\
		rcu_read_lock();				\
		__##name(test, test->priv);			\
		rcu_read_unlock();				\
	}							\
	static void __##name(struct kunit *test, struct table *t)

static struct qlb_new_translation translation_of(struct table *t, unsigned int client,
						 unsigned int backend, u8 protocol)
{
	struct qlb_new_translation new = {
		.request = request_of(client, protocol),
		.account = t->service.account,
		.ref = t->backends[backend].ref,
		.lifetime = 2 * QLB_TCP_IDLE_MAX,
	};

	new.reply = (struct qlb_tuple){ t->backends[backend].set.address[0], new.request.src };
	new.reply.src.protocol = protocol;
	return new;
}

static struct qlb_flow *translate(struct table *t, unsigned int client, enum qlb_standing standing,
				  u8 protocol)
{
	struct qlb_new_translation new = translation_of(t, client, 0, protocol);

	new.standing = standing;
	return qlb_flow_translate(t->flows, &new);
}

/* The entry is in no table, so its links lead back to itself. */
static struct qlb_flow *with_entry(struct table *t, struct qlb_flow *flow)
{
	struct nf_conntrack_tuple tuple = { .src.l3num = AF_INET, .dst.protonum = IPPROTO_UDP };
	struct nf_conn *ct = nf_conntrack_alloc(&init_net, &nf_ct_zone_dflt, &tuple, &tuple,
						GFP_ATOMIC);

	hlist_nulls_add_fake(&ct->tuplehash[IP_CT_DIR_ORIGINAL].hnnode);
	hlist_nulls_add_fake(&ct->tuplehash[IP_CT_DIR_REPLY].hnnode);
	/* Removing it from conntrack drops this first reference. */
	refcount_set(&ct->ct_general.use, 1);
	ct->timeout = nfct_time_stamp + LONG_TIME;
	qlb_flow_set_entry(&t->service, flow, ct);
	return flow;
}

static int pin(struct table *t, unsigned int client, enum qlb_standing standing)
{
	struct qlb_lookup at = { .key.tuple = request_of(client, IPPROTO_UDP) };

	qlb_look_up(&t->service, &at);
	return qlb_pin_add(&t->service, &at,
			   &(struct qlb_new_pin){ t->backends[1].ref, 2 * LONG_TIME,
						  QLB_HELD_PINS, standing });
}

static struct qlb_flow *record_of(struct table *t, unsigned int client)
{
	struct qlb_tuple request = request_of(client, IPPROTO_UDP);

	return qlb_flow_of_tuple(t->flows, &request);
}

static bool is_pinned(struct table *t, unsigned int client)
{
	return qlb_pin_backend(&t->service, record_of(t, client)) == &t->backends[1];
}

FLOW_CASE(each_backend_has_a_record)
{
	struct qlb_new_translation new[BACKENDS];
	struct qlb_flow *flows[BACKENDS];
	unsigned int i;

	for (i = 0; i < BACKENDS; i++) {
		new[i] = translation_of(t, 1, i, IPPROTO_UDP);
		flows[i] = qlb_flow_translate(t->flows, &new[i]);
		KUNIT_EXPECT_PTR_EQ(test, qlb_flow_translate(t->flows, &new[i]), ERR_PTR(-EEXIST));
	}
	KUNIT_EXPECT_EQ(test, record_of(t, 1)->ref, t->backends[BACKENDS - 1].ref);

	/* The others outlive the tuple's first. */
	for (i = 0; i < BACKENDS; i++) {
		KUNIT_EXPECT_PTR_EQ(test,
				    qlb_flow_to(t->flows, NULL, &new[i].request, &new[i].reply.src),
				    flows[i]);
		KUNIT_EXPECT_PTR_EQ(test, qlb_flow_of_reply(t->flows, &new[i].reply), flows[i]);
		qlb_translation_discard(t->flows, flows[i]);
		KUNIT_EXPECT_NULL(test,
				  qlb_flow_to(t->flows, NULL, &new[i].request, &new[i].reply.src));
		KUNIT_EXPECT_NULL(test, qlb_flow_of_reply(t->flows, &new[i].reply));
	}
	KUNIT_EXPECT_EQ(test, atomic_read(&t->flows->table.nelems), 0);
}

FLOW_CASE(a_reply_belongs_to_one_flow)
{
	struct qlb_new_translation first = translation_of(t, 1, 0, IPPROTO_UDP), second = first;
	struct qlb_flow *flow = qlb_flow_translate(t->flows, &first);

	second.request = request_of(2, IPPROTO_UDP);
	KUNIT_EXPECT_PTR_EQ(test, qlb_flow_translate(t->flows, &second), ERR_PTR(-EEXIST));
	KUNIT_EXPECT_NULL(test, record_of(t, 2));
	KUNIT_EXPECT_PTR_EQ(test, qlb_flow_of_reply(t->flows, &first.reply), flow);
	KUNIT_EXPECT_NULL(test, qlb_flow_of_tuple(t->flows, &first.reply));
}

FLOW_CASE(tcp_has_one_translation)
{
	struct qlb_new_translation old = translation_of(t, 1, 0, IPPROTO_TCP),
				   new = translation_of(t, 1, 1, IPPROTO_TCP);
	struct qlb_flow *flow;

	qlb_flow_translate(t->flows, &old);
	flow = qlb_flow_translate(t->flows, &new);
	KUNIT_EXPECT_PTR_EQ(test, qlb_flow_of_tuple(t->flows, &new.request), flow);
	KUNIT_EXPECT_NULL(test, qlb_flow_of_reply(t->flows, &old.reply));
}

/* In a mode without conntrack a pin's record is too small, and so is replaced. */
FLOW_CASE(a_pin_outlives_its_translations)
{
	unsigned int client, round;

	for (client = 0; client < 2; client++) {
		t->service.set.mode = client ? QLB_MODE_NAT : QLB_MODE_DIRECT;
		pin(t, client, QLB_PROVEN);
		record_of(t, client)->notes.cid_len = 7;
		for (round = 0; round < 2; round++) {
			struct qlb_flow *flow = translate(t, client, QLB_STRAY, IPPROTO_UDP);

			KUNIT_EXPECT_PTR_EQ(test, record_of(t, client), flow);
			qlb_translation_discard(t->flows, flow);
			KUNIT_EXPECT_TRUE(test, is_pinned(t, client));
			KUNIT_EXPECT_EQ(test, record_of(t, client)->notes.cid_len, 7);
		}
		KUNIT_EXPECT_EQ(test, qlb_quota_count(&t->service, QLB_HELD_PINS), 1);
		qlb_flow_unpin(t->flows, record_of(t, client));
		KUNIT_EXPECT_NULL(test, record_of(t, client));
	}
}

FLOW_CASE(a_changed_pin_is_not_overwritten)
{
	const struct qlb_new_pin late = {
		t->backends[0].ref, LONG_TIME, QLB_HELD_PINS, QLB_PROVEN
	};
	struct qlb_lookup at = { .key.tuple = request_of(1, IPPROTO_UDP) };
	unsigned int round;

	for (round = 0; round < 2; round++) {
		qlb_look_up(&t->service, &at);
		KUNIT_EXPECT_EQ(test, pin(t, 1, QLB_PROVEN), 0);
		KUNIT_EXPECT_EQ(test, qlb_pin_add(&t->service, &at, &late), -EEXIST);
		KUNIT_EXPECT_TRUE(test, is_pinned(t, 1));
	}
}

FLOW_CASE(entries_give_way_in_order)
{
	struct qlb_new_translation translated = translation_of(t, 0, 0, IPPROTO_UDP);
	struct qlb_flow *order[6];
	unsigned int i;

	translated.standing = QLB_PROVEN;
	translated.reply.dst.port++;
	order[5] = qlb_flow_translate(t->flows, &translated);
	order[4] = translate(t, 1, QLB_PROVEN, IPPROTO_UDP);
	order[3] = translate(t, 2, QLB_PROVEN, IPPROTO_UDP);
	order[2] = translate(t, 3, QLB_OPENING, IPPROTO_UDP);
	order[0] = translate(t, 4, QLB_STRAY, IPPROTO_UDP);
	order[1] = translate(t, 5, QLB_STRAY, IPPROTO_UDP);
	age(&order[5]->translation, 9 * HZ);
	age(&order[3]->translation, 2 * HZ);
	age(&order[0]->translation, HZ);
	for (i = 0; i < ARRAY_SIZE(order); i++)
		with_entry(t, order[i]);

	for (i = 0; i < ARRAY_SIZE(order); i++) {
		t->service.set.flow_limit = ARRAY_SIZE(order) - i;
		KUNIT_EXPECT_TRUE(test, qlb_make_room_for_entry(&t->service, false, false));
		KUNIT_EXPECT_EQ(test, qlb_quota_count(&t->service, QLB_UDP_ENTRIES),
				ARRAY_SIZE(order) - i - 1);
		KUNIT_EXPECT_NULL_MSG(test, order[i]->ct, "flow %u", i);
		KUNIT_EXPECT_PTR_EQ(test, qlb_flow_of_reply(t->flows, &order[i]->reply.key.tuple),
				    order[i]);
	}
	KUNIT_EXPECT_EQ(test, events(t, QLB_EVENT_FLOW_EVICTED), ARRAY_SIZE(order));
}

FLOW_CASE(established_tcp_keeps_its_entry)
{
	struct qlb_flow *established = with_entry(t, translate(t, 1, QLB_PROVEN, IPPROTO_TCP));

	age(&established->translation, QLB_TCP_IDLE_MAX);
	with_entry(t, translate(t, 2, QLB_OPENING, IPPROTO_TCP));
	t->service.set.flow_limit = 1;
	KUNIT_EXPECT_TRUE(test, qlb_make_room_for_entry(&t->service, true, false));
	KUNIT_EXPECT_FALSE(test, qlb_make_room_for_entry(&t->service, true, false));
	KUNIT_EXPECT_NOT_NULL(test, established->ct);
}

FLOW_CASE(only_idle_connections_lose_their_source)
{
	const struct qlb_eviction rule = { QLB_DORMANT, QLB_PROVEN, 10 * HZ };
	struct qlb_flow *active = translate(t, 1, QLB_PROVEN, IPPROTO_UDP);
	struct qlb_flow *tcp = translate(t, 2, QLB_PROVEN, IPPROTO_TCP);
	struct qlb_flow *idle = translate(t, 3, QLB_PROVEN, IPPROTO_UDP);
	struct qlb_flow *idler = translate(t, 4, QLB_PROVEN, IPPROTO_UDP);

	age(&tcp->translation, 60 * HZ);
	age(&idle->translation, 20 * HZ);
	age(&idler->translation, 30 * HZ);
	KUNIT_EXPECT_FALSE(test, qlb_flows_may_have_forgotten(t->flows));

	KUNIT_EXPECT_TRUE(test, qlb_flows_evict(t->flows, t->service.account, &rule));
	KUNIT_EXPECT_TRUE(test, idle->translates && !idler->translates);
	KUNIT_EXPECT_TRUE(test, qlb_flows_evict(t->flows, t->service.account, &rule));
	KUNIT_EXPECT_FALSE(test, qlb_flows_evict(t->flows, t->service.account, &rule));
	KUNIT_EXPECT_TRUE(test, active->translates && tcp->translates);
	KUNIT_EXPECT_TRUE(test, qlb_flows_may_have_forgotten(t->flows));
}

FLOW_CASE(pins_give_way_to_a_higher_standing)
{
	t->service.set.pin_limit = 2;
	pin(t, 1, QLB_OPENING);
	pin(t, 2, QLB_STRAY);
	KUNIT_EXPECT_EQ(test, pin(t, 3, QLB_STRAY), -ENOSPC);
	KUNIT_EXPECT_EQ(test, pin(t, 3, QLB_PROVEN), 0);
	KUNIT_EXPECT_TRUE(test, is_pinned(t, 1) && !is_pinned(t, 2));
	KUNIT_EXPECT_EQ(test, pin(t, 4, QLB_OPENING), -ENOSPC);
	KUNIT_EXPECT_EQ(test, pin(t, 4, QLB_PROVEN), 0);
	KUNIT_EXPECT_EQ(test, pin(t, 5, QLB_PROVEN), -ENOSPC);

	/* Only past flow-timeout does a proven pin give way, and only to another. */
	age(&record_of(t, 4)->pin, LONG_TIME);
	KUNIT_EXPECT_EQ(test, pin(t, 5, QLB_OPENING), -ENOSPC);
	KUNIT_EXPECT_EQ(test, pin(t, 5, QLB_PROVEN), 0);
	KUNIT_EXPECT_TRUE(test, is_pinned(t, 3) && !is_pinned(t, 4));
	KUNIT_EXPECT_EQ(test, events(t, QLB_EVENT_PIN_EVICTED), 3);
}

FLOW_CASE(a_renewal_keeps_a_seeds_lifetime)
{
	struct qlb_claim claim = { .lifetime = LONG_TIME, .seeded = true };

	KUNIT_EXPECT_EQ(test, qlb_claim_renew(&claim, HZ), LONG_TIME);
	KUNIT_EXPECT_EQ(test, qlb_claim_renew(&claim, 2 * LONG_TIME), 2 * LONG_TIME);
	claim.seeded = false;
	KUNIT_EXPECT_EQ(test, qlb_claim_renew(&claim, HZ), HZ);
	KUNIT_EXPECT_FALSE(test, qlb_claim_has_expired(&claim));
	age(&claim, HZ);
	KUNIT_EXPECT_TRUE(test, qlb_claim_has_expired(&claim));
}

static void the_sweeper_frees_what_is_dead(struct kunit *test)
{
	struct table *t = test->priv;
	unsigned int client, waited;

	t->service.set.pin_limit = 1000;
	rcu_read_lock();
	for (client = 0; client < 300; client++) {
		pin(t, client, QLB_PROVEN);
		translate(t, client, client % QLB_STANDINGS, IPPROTO_UDP);
		if (client >= 100)
			age(&record_of(t, client)->pin, 2 * LONG_TIME);
		if (client >= 200)
			age(&record_of(t, client)->translation, 2 * QLB_TCP_IDLE_MAX);
	}
	rcu_read_unlock();

	/* A record that translates is in the hash table twice. */
	qlb_flows_reconfigured(t->flows);
	for (waited = 0; waited < 2000 && (atomic_read(&t->flows->table.nelems) != 2 * 200 ||
					   qlb_quota_count(&t->service, QLB_HELD_PINS) != 100);
	     waited++)
		msleep(20);
	KUNIT_EXPECT_EQ(test, atomic_read(&t->flows->table.nelems), 2 * 200);
	KUNIT_EXPECT_EQ(test, qlb_quota_count(&t->service, QLB_HELD_PINS), 100);
	KUNIT_EXPECT_EQ(test, qlb_quota_count(&t->service, QLB_DORMANT), 200);
}

static int pause_at_the_first(struct qlb_flow *flow, void *data)
{
	*(struct qlb_flow **)data = flow;
	return -EMSGSIZE;
}

static void a_walk_goes_on_after_its_record_has_gone(struct kunit *test)
{
	struct qlb_pin_walk walk = {};
	struct table *t = test->priv;
	unsigned int client, seen = 0;
	struct qlb_flow *flow;

	rcu_read_lock();
	for (client = 0; client < 5; client++)
		pin(t, client, QLB_PROVEN);
	rcu_read_unlock();

	for (; seen < 10 && qlb_pins_walk(&t->service, &walk, pause_at_the_first, &flow); seen++) {
		rcu_read_lock();
		qlb_flow_unpin(t->flows, flow);
		rcu_read_unlock();
	}
	qlb_pins_walk_end(&t->service, &walk);
	KUNIT_EXPECT_EQ(test, seen, 5);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(each_backend_has_a_record),
	KUNIT_CASE(a_reply_belongs_to_one_flow),
	KUNIT_CASE(tcp_has_one_translation),
	KUNIT_CASE(a_pin_outlives_its_translations),
	KUNIT_CASE(a_changed_pin_is_not_overwritten),
	KUNIT_CASE(entries_give_way_in_order),
	KUNIT_CASE(established_tcp_keeps_its_entry),
	KUNIT_CASE(only_idle_connections_lose_their_source),
	KUNIT_CASE(pins_give_way_to_a_higher_standing),
	KUNIT_CASE(a_renewal_keeps_a_seeds_lifetime),
	KUNIT_CASE(the_sweeper_frees_what_is_dead),
	KUNIT_CASE(a_walk_goes_on_after_its_record_has_gone),
	{}
};

static struct kunit_suite suite = {
	.name = "qlb-flows",
	.suite_init = tables_init,
	.suite_exit = tables_exit,
	.init = table_init,
	.exit = table_exit,
	.test_cases = cases,
};

kunit_test_suite(suite);
