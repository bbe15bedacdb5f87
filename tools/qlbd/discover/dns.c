// SPDX-License-Identifier: GPL-2.0-only
/*
 * Asks for a name's records whenever their TTL runs out.
 *
 * The name itself is asked for over TCP, because some servers, such as Consul, trim an answer
 * over UDP without marking it. SRV targets have few addresses and are asked for over UDP, where
 * one that is slow does not hold up the others.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/util/duration.h"
#include "dns-records.h"
#include "dns.h"

#define TTL_MIN_S 1
#define TTL_MAX_S 3600
/* An answer that is empty, or lacks a target, should end soon. */
#define LACKING_TTL_MAX_S 5
#define RETRY_MAX_MS 5000
#define QUERY_TIMEOUT_MS 2000
#define QUERY_TRIES 2
#define ROUND_MS 30000
#define QUERIES_AT_ONCE 32
/* After a try over TCP has failed, the next one waits this many times as long as that took. */
#define TCP_REST_FACTOR 10

struct resolver {
	struct source *source;
	struct dns_records last;	/* of the last round that succeeded */
	bool tcp_works;			/* it has given records, so UDP is trusted no more */
	uint64_t tcp_rested_ms;
};

struct round {
	struct source *source;
	ares_channel_t *channel;
	int sockets;			/* an epoll descriptor */
	uint64_t deadline_ms;
	unsigned int pending;
	struct dns_records records;
	int ret;			/* of the first failure that spoils the whole round */
	struct error err;
};

struct lookup {
	struct round *round;
	struct dns_host *host;		/* NULL for the SRV records */
	bool v6;
};

static void fail(struct round *round, const char *name, const char *why)
{
	if (!round->ret)
		round->ret = error_set(&round->err, -EIO, "%.100s: %s", name, why);
}

static void watch_socket(void *arg, ares_socket_t fd, int readable, int writable)
{
	struct epoll_event event = {
		.events = (readable ? EPOLLIN : 0) | (writable ? EPOLLOUT : 0), .data.fd = fd
	};
	struct round *round = arg;

	epoll_ctl(round->sockets, EPOLL_CTL_DEL, fd, NULL);
	if (event.events && epoll_ctl(round->sockets, EPOLL_CTL_ADD, fd, &event))
		fail(round, "cannot watch a socket", strerror(errno));
}

static void take_response(void *arg, ares_status_t status, size_t timeouts,
			  const ares_dns_record_t *response)
{
	struct lookup *lookup = arg;
	struct round *round = lookup->round;
	const char *fault;

	if (!response)
		fault = ares_strerror(status == ARES_ECANCELLED ? ARES_ETIMEOUT : status);
	else if (lookup->host)
		fault = dns_read_addresses(&round->records, lookup->host, lookup->v6, response);
	else
		fault = dns_read_services(&round->records, response);
	if (lookup->host)
		lookup->host->addresses[lookup->v6].fault = fault;
	else if (fault)
		fail(round, round->source->question.dns, fault);
	round->pending--;
	free(lookup);
}

/* No search domain is tried, so that a name means the same on every balancer. */
static void ask(struct round *round, struct dns_host *host, bool v6)
{
	struct lookup *lookup = xcalloc(1, sizeof(*lookup));

	*lookup = (struct lookup){ round, host, v6 };
	round->pending++;
	ares_query_dnsrec(round->channel, host ? host->name : round->source->question.dns,
			  ARES_CLASS_IN, host ? dns_address_type(v6) : ARES_REC_TYPE_SRV,
			  take_response, lookup, NULL);
}

static void wait_until_pending(struct round *round, unsigned int most)
{
	while (!round->ret && round->pending > most) {
		struct timeval longest = { .tv_sec = 1 }, shorter, *next;
		struct epoll_event event = {};

		next = ares_timeout(round->channel, &longest, &shorter);
		if (!source_wait(round->source, round->sockets,
				 next->tv_sec * 1000 + howmany(next->tv_usec, 1000))) {
			round->ret = -ECANCELED;
			return;
		}
		epoll_wait(round->sockets, &event, 1, 0);
		ares_process_fd(round->channel,
				event.events & ~EPOLLOUT ? event.data.fd : ARES_SOCKET_BAD,
				event.events & EPOLLOUT ? event.data.fd : ARES_SOCKET_BAD);
		if (monotonic_ms() > round->deadline_ms)
			ares_cancel(round->channel);
	}
}

/* A new channel reads resolv.conf anew, has new ports, and caches nothing for long. */
static void open_channel(struct round *round, bool tcp)
{
	const struct discover_settings *settings = &round->source->settings;
	struct ares_options options = {
		.flags = ARES_FLAG_EDNS | ARES_FLAG_USEVC,
		.timeout = QUERY_TIMEOUT_MS,
		.tries = QUERY_TRIES,
		.sock_state_cb = watch_socket,
		.sock_state_cb_data = round,
	};
	struct long_text servers = {};
	int status;

	for_each(resolver, settings->resolvers, settings->n_resolvers)
		text_add(&servers, ",", "%s", address_text(resolver).s);
	status = ares_init_options(&round->channel, &options, (tcp ? ARES_OPT_FLAGS : 0) |
				   ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB);
	if (!status && settings->n_resolvers)
		status = ares_set_servers_ports_csv(round->channel, servers.s);
	if (status)
		fail(round, "cannot ask DNS", ares_strerror(status));
}

/* Asks for the SRV records, or else for all the addresses that are not known yet. */
static void ask_all(struct round *round, bool for_srv, bool tcp)
{
	round->sockets = epoll_create1(EPOLL_CLOEXEC);
	if (round->sockets < 0) {
		fail(round, "cannot ask DNS", strerror(errno));
		return;
	}
	open_channel(round, tcp);
	if (for_srv && !round->ret)
		ask(round, NULL, false);
	for_each(host, round->records.hosts, for_srv ? 0 : round->records.n_hosts) {
		for (int v6 = 0; v6 < 2 && !round->ret; v6++)
			if (!host->addresses[v6].known)
				ask(round, host, v6);
		wait_until_pending(round, QUERIES_AT_ONCE);
	}
	wait_until_pending(round, 0);
	ares_destroy(round->channel);
	round->channel = NULL;
	close(round->sockets);
}

/* Starts the round afresh, and returns whether the name has records. */
static bool ask_for_name(struct round *round, bool tcp)
{
	const struct question *question = &round->source->question;
	struct dns_records *records = &round->records;
	const char *fault;

	dns_records_free(records);
	dns_records_init(records, question);
	round->ret = 0;
	round->deadline_ms = monotonic_ms() + ROUND_MS;
	ask_all(round, question->asks_for_srv, tcp);
	if (question->asks_for_srv)
		return !round->ret && records->n_hosts;

	fault = dns_host_fault(question, records->hosts);
	if (fault)
		fail(round, question->dns, fault);
	return !round->ret && records->n_addresses;
}

/* UDP serves only until TCP has worked once, for a resolver that cannot be reached over TCP. */
static void run_round(struct resolver *resolver, struct round *round)
{
	uint64_t began_ms = monotonic_ms();

	if (began_ms >= resolver->tcp_rested_ms) {
		resolver->tcp_works |= ask_for_name(round, true);
		if (round->ret && !resolver->tcp_works)
			resolver->tcp_rested_ms =
				began_ms + TCP_REST_FACTOR * (monotonic_ms() - began_ms);
		else if (round->ret == -EIO)
			error_prefix(&round->err, round->ret, "over TCP");
	}
	if (!resolver->tcp_works && round->ret != -ECANCELED)
		ask_for_name(round, false);
	if (!round->ret && round->source->question.asks_for_srv)
		ask_all(round, false, false);
}

/* Takes over @records, and returns how long the answer holds. */
static uint64_t hand_over(struct resolver *resolver, struct dns_records *records)
{
	struct source *source = resolver->source;
	struct members members = {};
	uint32_t ttl_s;

	dns_recall_targets(records, &resolver->last);
	dns_list_members(records, &members);
	ttl_s = members.count && !members.n_doubts ? TTL_MAX_S : LACKING_TTL_MAX_S;
	ttl_s = MAX(TTL_MIN_S, MIN(records->ttl_s, ttl_s));
	keeper_take_answer(source->keeper, &members);
	keeper_confirm(source->keeper, ttl_s * 1000 + ROUND_MS);
	source->failures = 0;
	dns_records_free(&resolver->last);
	resolver->last = *records;
	*records = (struct dns_records){};
	return ttl_s * 1000;
}

void dns_follow(struct source *source)
{
	struct resolver resolver = { .source = source };
	uint64_t pause_ms = 0;

	while (source_sleep(source, pause_ms)) {
		struct round round = { .source = source };

		run_round(&resolver, &round);
		if (!round.ret) {
			pause_ms = hand_over(&resolver, &round.records);
		} else if (round.ret != -ECANCELED) {
			keeper_fail(source->keeper, &round.err);
			pause_ms = source_back_off(source, RETRY_MAX_MS);
		}
		dns_records_free(&round.records);
	}
	dns_records_free(&resolver.last);
}
