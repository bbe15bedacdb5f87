// SPDX-License-Identifier: GPL-2.0-only
/* XDP's frames, on devices and in buffers that behave as those of physical NICs do. */

#include "../module/forward/frame.c"

#include <linux/delay.h>

#include "support.h"

enum { FRONT, BACK, SPARE, BOND, DEVICES };

struct nic {
	unsigned int queues;
	unsigned int asked;
	struct slave slave;
};

struct bench {
	struct net_device *devices[DEVICES];
	struct net_device *out;
	struct xdp_rxq_info rxq;
	struct xdp_buff xdp;
	struct qlb_frame frame;
	unsigned int overhead;
	u8 *buffer;
};

static struct nic *nic_of(struct bench *b, int which)
{
	return netdev_priv(b->devices[which]);
}

/* As mlx5e_xdp_xmit() and i40e_xdp_xmit() begin. */
static int nic_xdp_xmit(struct net_device *dev, int n, struct xdp_frame **frames, u32 flags)
{
	struct nic *nic = netdev_priv(dev);

	nic->asked++;
	return smp_processor_id() < nic->queues ? n : -ENXIO;
}

static const struct net_device_ops nic_ops = { .ndo_xdp_xmit = nic_xdp_xmit };

static void set_headroom(struct bench *b, unsigned int headroom)
{
	xdp_prepare_buff(&b->xdp, b->buffer, headroom, ETH_HLEN + b->frame.len, false);
}

/* The drivers' answers hold until the next jiffy. */
static void let_jiffies_pass(unsigned int count)
{
	unsigned long until = jiffies + count;

	while (time_before(jiffies, until))
		usleep_range(500, 1000);
}

static void remove_device(void *dev)
{
	unregister_netdev(dev);
	free_netdev(dev);
}

static int init_bench(struct kunit *test)
{
	struct bench *b = kunit_kzalloc(test, sizeof(*b), GFP_KERNEL);
	int i;

	KUNIT_ASSERT_NOT_NULL(test, b);
	for (i = 0; i < DEVICES; i++) {
		struct net_device *dev = alloc_netdev(max(sizeof(struct nic),
							  sizeof(struct bonding)),
						      "qlbtest%d", NET_NAME_ENUM, ether_setup);

		KUNIT_ASSERT_NOT_NULL(test, dev);
		dev->netdev_ops = &nic_ops;
		dev->xdp_features = NETDEV_XDP_ACT_BASIC | NETDEV_XDP_ACT_REDIRECT |
				    NETDEV_XDP_ACT_NDO_XMIT;
		KUNIT_ASSERT_EQ(test, register_netdev(dev), 0);
		KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, remove_device, dev), 0);
		b->devices[i] = dev;
		if (i != BOND)
			nic_of(b, i)->queues = nr_cpu_ids;
	}
	b->buffer = kunit_kzalloc(test, PAGE_SIZE, GFP_KERNEL);
	KUNIT_ASSERT_NOT_NULL(test, b->buffer);
	b->rxq.dev = b->devices[FRONT];
	b->frame = (struct qlb_frame){
		.xdp = &b->xdp,
		.port = b->devices[FRONT],
		.len = 1200,
	};
	b->out = b->devices[FRONT];
	xdp_init_buff(&b->xdp, PAGE_SIZE, &b->rxq);
	set_headroom(b, XDP_PACKET_HEADROOM);
	test->priv = b;
	let_jiffies_pass(1);
	return 0;
}

static long aim(void *bench)
{
	struct bench *b = bench;
	enum qlb_detour outcome;

	local_bh_disable();
	rcu_read_lock();
	outcome = qlb_frame_aim(&b->frame, b->out, b->overhead);
	rcu_read_unlock();
	local_bh_enable();
	return outcome;
}

static void redirect_needs_a_queue_for_the_cpu(struct kunit *test)
{
	struct bench *b = test->priv;
	unsigned int queues, cpu;

	b->out = b->devices[BACK];
	for (queues = 0; queues <= nr_cpu_ids; queues++) {
		nic_of(b, BACK)->queues = queues;
		let_jiffies_pass(1);
		for_each_online_cpu(cpu)
			KUNIT_EXPECT_EQ_MSG(test, work_on_cpu(cpu, aim, b),
					    cpu < queues ? QLB_NO_DETOUR : QLB_DETOUR_NO_QUEUE,
					    "CPU %u, %u queues", cpu, queues);
	}
	KUNIT_EXPECT_EQ(test, b->frame.exit.ifindex, b->devices[BACK]->ifindex);
}

static void sending_back_needs_no_queue(struct kunit *test)
{
	struct bench *b = test->priv;

	nic_of(b, FRONT)->queues = 0;
	KUNIT_EXPECT_EQ(test, aim(b), QLB_NO_DETOUR);
	KUNIT_EXPECT_EQ(test, b->frame.exit.ifindex, 0);
}

static void driver_is_asked_once_a_jiffy(struct kunit *test)
{
	unsigned long start = jiffies;
	struct bench *b = test->priv;
	int i;

	b->out = b->devices[BACK];
	migrate_disable();
	for (i = 0; i < 1000; i++)
		aim(b);
	migrate_enable();
	KUNIT_EXPECT_LE(test, nic_of(b, BACK)->asked, jiffies - start + 1);
}

static void enslave(struct kunit *test, struct bench *b, int which)
{
	struct slave *slave = &nic_of(b, which)->slave;

	slave->dev = b->devices[which];
	slave->link = BOND_LINK_UP;
	KUNIT_EXPECT_EQ(test,
			netdev_master_upper_dev_link(slave->dev, b->devices[BOND], slave,
						     NULL, NULL),
			0);
	set_bit(__LINK_STATE_START, &slave->dev->state);
}

static void release(struct bench *b, int which)
{
	clear_bit(__LINK_STATE_START, &b->devices[which]->state);
	netdev_upper_dev_unlink(b->devices[which], b->devices[BOND]);
}

static long aim_afresh(struct bench *b)
{
	let_jiffies_pass(1);
	return aim(b);
}

/* The RTNL lock keeps the real bonding driver from hearing of a bond that is none of its own. */
static void bond_needs_a_queue_on_each_port(struct kunit *test)
{
	struct bench *b = test->priv;
	struct net_device *bond = b->devices[BOND];

	rtnl_lock();
	((struct bonding *)netdev_priv(bond))->dev = bond;
	enslave(test, b, FRONT);
	enslave(test, b, BACK);
	bond->flags |= IFF_MASTER;
	bond->priv_flags |= IFF_BONDING;
	b->frame.port = bond;
	b->out = bond;

	nic_of(b, FRONT)->queues = 0;
	KUNIT_EXPECT_EQ_MSG(test, aim_afresh(b), QLB_NO_DETOUR, "none on the port of arrival");
	KUNIT_EXPECT_EQ(test, b->frame.exit.ifindex, 0);
	nic_of(b, BACK)->queues = 0;
	KUNIT_EXPECT_EQ_MSG(test, aim_afresh(b), QLB_DETOUR_NO_QUEUE, "none on the other port");
	nic_of(b, BACK)->slave.backup = 1;
	KUNIT_EXPECT_EQ_MSG(test, aim_afresh(b), QLB_NO_DETOUR, "none on a standby port");

	b->rxq.dev = b->devices[SPARE];
	b->frame.port = b->devices[SPARE];
	KUNIT_EXPECT_EQ_MSG(test, aim_afresh(b), QLB_DETOUR_NO_QUEUE, "from another link");
	nic_of(b, FRONT)->queues = nr_cpu_ids;
	KUNIT_EXPECT_EQ_MSG(test, aim_afresh(b), QLB_NO_DETOUR, "from another link, with a queue");
	KUNIT_EXPECT_EQ(test, b->frame.exit.ifindex, bond->ifindex);

	bond->flags &= ~IFF_MASTER;
	bond->priv_flags &= ~IFF_BONDING;
	release(b, FRONT);
	release(b, BACK);
	rtnl_unlock();
}

static void headroom(struct kunit *test)
{
	static const struct {
		unsigned int headroom, overhead;
		enum qlb_detour outcome;
	} rows[] = {
		{ XDP_PACKET_HEADROOM, 52, QLB_NO_DETOUR },
		{ 2, 0, QLB_NO_DETOUR },		/* gve */
		{ 2, 20, QLB_DETOUR_NO_HEADROOM },
		{ 0, 0, QLB_DETOUR_NO_HEADROOM },		/* i40e with legacy-rx */
	};
	struct bench *b = test->priv;
	int i;

	for (i = 0; i < ARRAY_SIZE(rows); i++) {
		set_headroom(b, rows[i].headroom);
		b->overhead = rows[i].overhead;
		KUNIT_EXPECT_EQ_MSG(test, aim(b), rows[i].outcome, "row %d", i);
	}
}

/* As mlx5e_skb_from_cqe_mpwrq_nonlinear() makes it. */
static void empty_first_buffer(struct kunit *test)
{
	u8 *data = kunit_kzalloc(test, 2048, GFP_KERNEL);
	struct bench *b = test->priv;
	struct skb_shared_info *info;
	struct xdp_buff view;

	KUNIT_ASSERT_NOT_NULL(test, data);
	xdp_prepare_buff(&b->xdp, b->buffer, XDP_PACKET_HEADROOM, 0, true);
	info = xdp_get_shared_info_from_buff(&b->xdp);
	info->nr_frags = 1;
	skb_frag_fill_page_desc(info->frags, virt_to_page(data), offset_in_page(data), 1242);
	KUNIT_EXPECT_FALSE_MSG(test, qlb_frame_view_fragment(&b->xdp, &view), "without the flag");

	xdp_buff_set_frags_flag(&b->xdp);
	KUNIT_ASSERT_TRUE(test, qlb_frame_view_fragment(&b->xdp, &view));
	KUNIT_EXPECT_PTR_EQ(test, view.data, (void *)data);
	KUNIT_EXPECT_PTR_EQ(test, view.data_end, (void *)data + 1242);
	KUNIT_EXPECT_TRUE_MSG(test, xdp_buff_has_frags(&view), "the view could be served");

	skb_frag_size_set(info->frags, VLAN_ETH_HLEN - 1);
	KUNIT_EXPECT_FALSE_MSG(test, qlb_frame_view_fragment(&b->xdp, &view),
			       "without a link header");
}

static void only_its_own_flow_waits_for_a_handshake(struct kunit *test)
{
	struct qlb_frame *frame = &((struct bench *)test->priv)->frame;
	bool own, other, later;
	unsigned long start;

	migrate_disable();
	/* The host may stop this CPU for longer than the wait lasts. */
	do {
		start = jiffies;
		local_bh_disable();
		frame->pkt.tuple.src.port = htons(40000);
		qlb_frame_note_handshake(frame);
		frame->pkt.tuple.src.port = htons(40001);
		other = qlb_frame_is_behind_handshake(frame);
		frame->pkt.tuple.src.port = htons(40000);
		own = qlb_frame_is_behind_handshake(frame);
		local_bh_enable();
	} while (time_after(jiffies, start));

	let_jiffies_pass(2);
	local_bh_disable();
	later = qlb_frame_is_behind_handshake(frame);
	local_bh_enable();
	migrate_enable();

	KUNIT_EXPECT_TRUE(test, own);
	KUNIT_EXPECT_FALSE(test, other);
	KUNIT_EXPECT_FALSE(test, later);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(redirect_needs_a_queue_for_the_cpu),
	KUNIT_CASE(sending_back_needs_no_queue),
	KUNIT_CASE(driver_is_asked_once_a_jiffy),
	KUNIT_CASE(bond_needs_a_queue_on_each_port),
	KUNIT_CASE(headroom),
	KUNIT_CASE(empty_first_buffer),
	KUNIT_CASE(only_its_own_flow_waits_for_a_handshake),
	{}
};

static struct kunit_suite suite = {
	.name = "qlb-frame",
	.init = init_bench,
	.test_cases = cases,
};

kunit_test_suite(suite);
