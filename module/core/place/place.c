// SPDX-License-Identifier: GPL-2.0-only
/*
 * Placing a new connection. The hash proposes a backend. Slow start may turn that backend down and
 * draw another, and least-connections then lets a few others challenge it. Whatever stays with
 * the hash's backend is found again by a balancer that has no pin for it.
 *
 * observe/census.c counts a connection only when its handshake is complete, so that junk does not
 * count. A burst therefore arrives before any of it shows, and all of it would go to the backend
 * that was lightest. So a challenger is also charged with the connections that it has won and that
 * have not shown yet. Junk can run that charge up, which is why it has a limit. At the limit, the
 * backend may win only if a secret draw gives it too, which bounds its part of a burst.
 */

#include <linux/random.h>

#include "core/pool.h"
#include "place.h"

/* So many backends challenge the hash's. Others may stand in for those outside the pool. */
#define CHALLENGERS	4
#define SPARE_LOOKS	12
#define EXPECTED_MAX	16
/* Slow start draws this often before it settles for the warmest backend that it has seen. */
#define DRAWS_MAX	8

static u64 challenge_secret[5] __read_mostly;

void qlb_place_init(void)
{
	get_random_bytes(challenge_secret, sizeof(challenge_secret));
}

/*
 * Backends that come with their service are warm, since that is how a restart of qlb looks. Those
 * that serve only because all are unhealthy have not joined, so their recovery starts them slowly.
 */
void qlb_note_pool(const struct qlb_service *service)
{
	struct qlb_lasting_service *lasting = service->lasting;
	unsigned long now = jiffies, eldest = now, joined;
	unsigned long arrival = lasting->started ? now : now - msecs_to_jiffies(QLB_TIMEOUT_MAX);
	const struct qlb_backend *backend;

	qlb_for_each_backend(backend, service) {
		joined = backend->lasting->joined;
		if (!backend->in_pool || qlb_backend_is_unhealthy(backend))
			joined = 0;
		else if (!joined)
			joined = arrival ?: 1;
		if (joined && time_before(joined, eldest))
			eldest = joined;
		WRITE_ONCE(backend->lasting->joined, joined);
	}
	WRITE_ONCE(lasting->eldest_joined, eldest);
	lasting->started = true;
}

/*
 * A backend is as warm as it can be once it has served for slow-start, or for as long as any other.
 * So where the whole pool is new, the first backend to pass its check does not get every client.
 */
u32 qlb_warmth(const struct qlb_service *service, const struct qlb_backend *backend)
{
	unsigned long joined = READ_ONCE(backend->lasting->joined), now = jiffies, age, full_age;

	if (!service->slow_start || !joined)
		return QLB_WARM;

	age = now - joined;
	full_age = min(service->slow_start, now - READ_ONCE(service->lasting->eldest_joined));
	return age >= full_age ? QLB_WARM : max_t(u32, div_u64((u64)age * QLB_WARM, full_age), 1);
}

/* The next of a series of numbers, each of which looks unrelated to the one before. */
static u32 next_lot(u32 lot)
{
	lot = (lot ^ lot >> 15) * 0x85ebca6b + GOLDEN_RATIO_32;
	return (lot ^ lot >> 13) * 0xc2b2ae35;
}

static bool lot_admits(u32 lot, u32 warmth)
{
	return reciprocal_scale(lot, QLB_WARM) < warmth;
}

/*
 * The lots follow from what the hash covers. So balancers agree as far as their clocks do, and with
 * "affinity: address" a client changes over to the warming backend for good.
 */
static noinline const struct qlb_backend *spare_cold(const struct qlb_service *service,
						     const struct qlb_tuple *tuple,
						     const struct qlb_backend *backend)
{
	const struct qlb_pool *pool = rcu_dereference(service->pool);
	u32 lot, warmth = qlb_warmth(service, backend), most = warmth;
	const struct qlb_backend *warmest = backend;
	int draws;

	if (warmth == QLB_WARM)
		return backend;

	lot = service->set.affinity == QLB_AFFINITY_ADDRESS ?
	      qlb_pool_bucket(&tuple->src.addr, sizeof(tuple->src.addr)) :
	      qlb_pool_bucket(tuple, sizeof(*tuple));
	for (draws = 0; draws < DRAWS_MAX; draws++) {
		lot = next_lot(lot);
		if (lot_admits(lot, warmth))
			return backend;

		lot = next_lot(lot);
		backend = qlb_pool_pick(pool, lot >> (32 - QLB_POOL_BUCKET_BITS));
		warmth = qlb_warmth(service, backend);
		if (warmth > most) {
			most = warmth;
			warmest = backend;
		}
	}
	return warmest;
}

/* Anyone can compute the hash, but without the secret nobody can choose who challenges it. */
static __always_inline u32 secret_lot(const struct qlb_endpoint *client)
{
	const u32 *words = client->addr.all;
	const u64 *secret = challenge_secret;
	u64 sum = words[0] * secret[0] + client->rest * secret[4];

	if (client->family != AF_INET)
		sum += words[1] * secret[1] + words[2] * secret[2] + words[3] * secret[3];
	return sum >> 32;
}

static __always_inline const struct qlb_backend *drawn_for(const struct qlb_service *service,
							   const struct qlb_tuple *tuple)
{
	return service->backends +
	       reciprocal_scale(secret_lot(&tuple->src), service->backend_count);
}

/* A handshake that has taken longer than handshake-timeout will not be completed. */
static u32 expected_at(const struct qlb_service *service, const struct qlb_load *load)
{
	return (u32)jiffies - READ_ONCE(load->expected_at) < service->handshake_timeout ?
	       READ_ONCE(load->expected) : 0;
}

/* At the limit this writes nothing, so a flood does not make CPUs fight over the cache line. */
void qlb_expect_connection(const struct qlb_service *service, const struct qlb_backend *backend)
{
	struct qlb_load *load = &backend->lasting->load;
	u32 expected = expected_at(service, load);

	if (expected >= EXPECTED_MAX)
		return;

	WRITE_ONCE(load->expected, expected + 1);
	WRITE_ONCE(load->expected_at, jiffies);
}

/* A backend with what is compared: its connections, and its weight times its warmth. */
struct contender {
	const struct qlb_backend *backend;
	u64 connections, weight;
};

static __always_inline struct contender contender(const struct qlb_service *service,
						  const struct qlb_backend *backend, bool warming)
{
	return (struct contender){
		backend, qlb_backend_connections(backend),
		backend->set.weight * (warming ? qlb_warmth(service, backend) : 1)
	};
}

static bool is_lighter(const struct contender *a, const struct contender *b)
{
	return a->connections * b->weight < b->connections * a->weight;
}

/*
 * In a small pool all the others challenge @proposed, and in a large one a few that stand together.
 * With @warming a constant, a service without slow start pays nothing for it.
 */
static __always_inline const struct qlb_backend *lightest(const struct qlb_service *service,
							  const struct qlb_tuple *tuple,
							  const struct qlb_backend *proposed,
							  bool warming)
{
	const struct qlb_backend *end = service->backends + service->backend_count;
	const struct qlb_backend *backend = proposed + 1, *drawn = NULL;
	struct contender best = contender(service, proposed, warming), next;
	u32 looks = service->backend_count - 1, spare_looks = 0, expected;

	if (looks > CHALLENGERS) {
		looks = CHALLENGERS;
		spare_looks = SPARE_LOOKS;
		drawn = drawn_for(service, tuple);
		backend = drawn;
	}
	for (; looks; looks--, backend++) {
		if (backend == end)
			backend = service->backends;
		next = contender(service, backend, warming);
		if (likely(!is_lighter(&next, &best)))
			continue;

		if (!READ_ONCE(backend->in_pool)) {
			if (spare_looks) {
				spare_looks--;
				looks++;
			}
			continue;
		}
		/* A cold backend has no connections, and would otherwise win every new one. */
		if (warming && !lot_admits(next_lot(secret_lot(&tuple->src)),
					   qlb_warmth(service, backend)))
			continue;

		expected = expected_at(service, &backend->lasting->load);
		if (expected >= EXPECTED_MAX) {
			drawn = drawn ?: drawn_for(service, tuple);
			if (backend != drawn)
				continue;
		}
		next.connections += expected;
		if (is_lighter(&next, &best))
			best = next;
	}
	return best.backend;
}

static noinline struct qlb_place place_slowly(const struct qlb_service *service,
					      const struct qlb_tuple *tuple,
					      const struct qlb_backend *hashed)
{
	const struct qlb_backend *proposed = spare_cold(service, tuple, hashed);
	const struct qlb_backend *backend = proposed;

	if (service->weighs_connections)
		backend = lightest(service, tuple, proposed, true);
	return (struct qlb_place){ backend, backend != proposed };
}

struct qlb_place qlb_place(const struct qlb_service *service, const struct qlb_tuple *tuple,
			   const struct qlb_backend *hashed)
{
	const struct qlb_backend *backend;

	if (unlikely(!hashed))
		return (struct qlb_place){};
	if (service->slow_start)
		return place_slowly(service, tuple, hashed);

	backend = lightest(service, tuple, hashed, false);
	return (struct qlb_place){ backend, backend != hashed };
}
