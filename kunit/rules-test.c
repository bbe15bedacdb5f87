// SPDX-License-Identifier: GPL-2.0-only
/* What makes a configuration valid: each rule refuses, says why, and names its culprit. */

#include <linux/inet.h>

#include "../module/rules/rules.h"
#include "../module/rules/spans.h"
#include "support.h"

#define ZONES	8

/* Two valid nat services, of two backends each, for a case to spoil. */
struct sample {
	struct qlb_service_settings set[2];
	struct qlb_backend_settings backend[2][2];
	struct qlb_backend_view backend_views[2][2];
	struct qlb_service_view views[2];
	struct qlb_refusal refusal;
};

static struct qlb_endpoint endpoint(const char *address, u16 port)
{
	struct qlb_endpoint made = {};

	made.family = strchr(address, ':') ? AF_INET6 : AF_INET;
	made.protocol = IPPROTO_UDP;
	made.port = htons(port);
	if (qlb_is_v6(&made))
		in6_pton(address, -1, made.addr.in6.s6_addr, -1, NULL);
	else
		made.addr.ip = in_aton(address);
	return made;
}

static struct sample *sample(struct kunit *test)
{
	static const char *const services[] = { "api", "web" },
			  *const backends[] = { "one", "two" };
	struct sample *s = kunit_kzalloc(test, sizeof(*s), GFP_KERNEL);
	u8 i, j;

	KUNIT_ASSERT_NOT_NULL(test, s);
	for (i = 0; i < 2; i++) {
		s->set[i].listeners[s->set[i].listener_count++] = endpoint("198.51.100.1", 443 + i);
		for (j = 0; j < 2; j++) {
			s->backend[i][j].address[0] = endpoint("10.0.0.1", 8000 + 10 * i + j);
			qlb_server_id_set(&s->backend[i][j].ids[s->backend[i][j].id_count++],
					  &j, 1);
			s->backend_views[i][j] =
				(struct qlb_backend_view){ backends[j], &s->backend[i][j] };
		}
		s->views[i] = (struct qlb_service_view){
			services[i], &s->set[i], s->backend_views[i], 2
		};
	}
	return s;
}

static int validate(struct sample *s)
{
	const struct qlb_service_view *all[] = { &s->views[0], &s->views[1] };

	return qlb_validate_service(all[0], ZONES, &s->refusal) ?:
	       qlb_validate_service(all[1], ZONES, &s->refusal) ?:
	       qlb_validate_addresses(all, ARRAY_SIZE(all), &s->refusal);
}

/* The fault is always put in "web". */
static void expect_refusal(struct kunit *test, struct sample *s, int err, const char *cause,
			   const char *backend)
{
	KUNIT_ASSERT_EQ_MSG(test, validate(s), err, "%s", cause);
	KUNIT_EXPECT_NOT_NULL_MSG(test, strstr(s->refusal.cause, cause), "%s", s->refusal.cause);
	KUNIT_EXPECT_STREQ(test, s->refusal.service, "web");
	KUNIT_EXPECT_STREQ(test, s->refusal.backend, backend);
}

static void every_mode_is_valid(struct kunit *test)
{
	struct sample *s = sample(test);

	for (s->set[1].mode = 0; s->set[1].mode <= QLB_MODE_HANDOFF; s->set[1].mode++)
		KUNIT_EXPECT_EQ(test, validate(s), 0);
}

static void names(struct kunit *test)
{
	static const char *const bad[] = { "", "-x", "a b", "a/b", "a\"", "caf\xc3\xa9" };
	unsigned int i;

	KUNIT_EXPECT_NULL(test, qlb_name_fault("Pod_1.eu-west:443@a"));
	for (i = 0; i < ARRAY_SIZE(bad); i++)
		KUNIT_EXPECT_NOT_NULL_MSG(test, qlb_name_fault(bad[i]), "%s", bad[i]);
}

static void settings_that_contradict(struct kunit *test)
{
	struct sample *s;

	s = sample(test);
	s->set[1].listener_count = 0;
	expect_refusal(test, s, -EINVAL, "needs a listener", "");

	s = sample(test);
	s->set[1].learn = true;
	expect_refusal(test, s, -EINVAL, "learning", "");

	s = sample(test);
	s->set[1].unknown_id = QLB_UNKNOWN_ID_DROP;
	expect_refusal(test, s, -EINVAL, "needs a CID layout", "");
	s->views[1].layout_count = 1;
	s->backend[1][1].id_count = 0;
	expect_refusal(test, s, -EINVAL, "have a server-id", "two");

	s = sample(test);
	KUNIT_EXPECT_EQ(test, qlb_validate_service(&s->views[1], 1, &s->refusal), -EINVAL);
}

static void unusable_addresses(struct kunit *test)
{
	static const struct {
		const char *address, *cause;
	} cases[] = {
		{ "0.0.0.0", "unicast" },		{ "224.0.0.1", "unicast" },
		{ "255.255.255.255", "unicast" },	{ "::", "unicast" },
		{ "ff02::1", "unicast" },		{ "::ffff:10.0.0.1", "IPv4-mapped" },
		{ "fe80::1", "link-local" },		{ "febf::1", "link-local" },
		{ "127.0.0.1", "needs mode nat" },	{ "::1", "needs mode nat" },
	};
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(cases); i++) {
		struct qlb_endpoint address = endpoint(cases[i].address, 8443);
		struct sample *s = sample(test);

		s->set[1].mode = QLB_MODE_STATELESS_NAT;
		s->backend[1][1].address[qlb_is_v6(&address)] = address;
		expect_refusal(test, s, -EINVAL, cases[i].cause, "two");
		KUNIT_EXPECT_MEMEQ(test, &s->refusal.address, &address, sizeof(address));
	}
}

static void every_listener_reaches_every_backend(struct kunit *test)
{
	struct sample *s = sample(test);

	s->set[1].listeners[s->set[1].listener_count++] = endpoint("2001:db8::1", 443);
	expect_refusal(test, s, -EINVAL, "this listener's family", "one");
	s->set[1].mode = QLB_MODE_IPIP;
	KUNIT_EXPECT_EQ(test, validate(s), 0);

	s->set[1].listeners[1].protocol = IPPROTO_TCP;
	s->backend[1][1].tcp_port = htons(8080);
	expect_refusal(test, s, -EINVAL, "tcp-port", "two");
}

static void server_ids_are_unique(struct kunit *test)
{
	struct sample *s = sample(test);

	s->backend[1][0].state = QLB_STATE_DISABLED;
	s->backend[1][1].ids[s->backend[1][1].id_count++] = s->backend[1][0].ids[0];
	expect_refusal(test, s, -EEXIST, "duplicate server ID", "two");
	KUNIT_EXPECT_STREQ(test, s->refusal.other_backend, "one");
	KUNIT_EXPECT_TRUE(test,
			  qlb_server_id_equal(&s->refusal.server_id, &s->backend[1][0].ids[0]));
}

static void an_endpoint_means_one_thing(struct kunit *test)
{
	struct sample *s = sample(test);

	s->set[1].listeners[0] = s->set[0].listeners[0];
	expect_refusal(test, s, -EADDRINUSE, "duplicate listener", "");
	KUNIT_EXPECT_STREQ(test, s->refusal.other_service, "api");

	s = sample(test);
	s->backend[1][1].address[0] = s->set[0].listeners[0];
	expect_refusal(test, s, -EADDRINUSE, "cannot be a listener", "two");
	s->set[1].mode = QLB_MODE_GUE;
	expect_refusal(test, s, -EADDRINUSE, "cannot be a listener", "two");

	s = sample(test);
	s->backend[1][1].address[0] = s->backend[0][0].address[0];
	KUNIT_EXPECT_EQ(test, validate(s), 0);
	s->set[1].mode = QLB_MODE_HANDOFF;
	expect_refusal(test, s, -EADDRINUSE, "both nat and handoff", "two");
	s->set[1].mode = QLB_MODE_STATELESS_NAT;
	expect_refusal(test, s, -EADDRINUSE, "serves one listener", "two");
	KUNIT_EXPECT_STREQ(test, s->refusal.other_backend, "one");

	s = sample(test);
	s->set[1].mode = QLB_MODE_STATELESS_NAT;
	s->set[1].listeners[s->set[1].listener_count++] = endpoint("198.51.100.2", 443);
	expect_refusal(test, s, -EADDRINUSE, "serves one listener", "one");
}

static bool span_has(const struct qlb_span *span, const struct qlb_endpoint *point)
{
	return qlb_differ_only_in_port(&span->first, point) &&
	       ntohs(span->first.port) <= ntohs(point->port) && ntohs(point->port) <= span->last;
}

static void spans_agree_with_a_plain_search(struct kunit *test)
{
	static const char *const hosts[] = { "10.0.0.1", "10.0.0.2", "a00:1::" };
	const struct qlb_span *found;
	struct qlb_endpoint point;
	struct rnd_state random;
	struct qlb_spans spans;
	unsigned int i, at;
	bool held;

	seed_random(&random);
	KUNIT_ASSERT_TRUE(test, qlb_spans_init(&spans, 60));
	for (i = 0; i < 60; i++) {
		point = endpoint(hosts[i % 3], 1 + random_below(&random, 900));
		qlb_spans_add(&spans, &point, ntohs(point.port) + random_below(&random, 100), NULL);
	}
	qlb_spans_sort(&spans);

	for (i = 0; i < 3000; i++) {
		point = endpoint(hosts[i % 3], i / 3);
		for (at = 0, held = false; at < spans.count; at++)
			held |= span_has(&spans.list[at], &point);
		found = qlb_span_at(&spans, &point);
		KUNIT_EXPECT_TRUE(test, found ? span_has(found, &point) : !held);
	}
	qlb_spans_destroy(&spans);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(every_mode_is_valid),
	KUNIT_CASE(names),
	KUNIT_CASE(settings_that_contradict),
	KUNIT_CASE(unusable_addresses),
	KUNIT_CASE(every_listener_reaches_every_backend),
	KUNIT_CASE(server_ids_are_unique),
	KUNIT_CASE(an_endpoint_means_one_thing),
	KUNIT_CASE(spans_agree_with_a_plain_search),
	{}
};

static struct kunit_suite suite = {
	.name = "qlb-rules",
	.test_cases = cases,
};

kunit_test_suite(suite);
