// SPDX-License-Identifier: GPL-2.0-only
/*
 * Without qlb, the host would answer a listener's packets with resets and ICMP errors, and pass
 * the backends' replies on untranslated. Conntrack would give those entries that take the flows'
 * ports. So an nftables table, which needs no module of ours, drops both before conntrack and qlb
 * see them. Its sets' elements time out, so a host on which qlb never starts again mends itself.
 *
 * A backend may have other clients: health checks, people who ask its own address, and IPVS.
 * Whoever is seen to send to it during the silence, after all NAT, may be answered.
 */
#include <errno.h>
#include <linux/rtnetlink.h>
#include <nftables/libnftables.h>
#include <stdlib.h>
#include <string.h>

#include "common/netlink/route.h"
#include "qlbadm/ipvs/live.h"
#include "qlbadm/ipvs/takeover.h"
#include "silence.h"

#define TABLE		"inet qlb-silence"
#define REMOVE_TABLE	"table " TABLE "\ndelete table " TABLE "\n"
#define TIMEOUT		"30s"
#define LOOPBACK_ROUTE_METRIC	29036

/*
 * A drop would fail a local sender's call with EPERM, on which servers close the connection.
 * A packet for a queue that nobody reads is lost without a word. Not every kernel has queues.
 */
#define DROP_QUIETLY	"queue num 29036"

struct endpoints {
	struct ipvs_key *items;
	size_t count;
};

static void add(struct endpoints *list, struct address address, uint8_t protocol)
{
	*append(list->items, list->count) = (struct ipvs_key){ .address = address,
							       .protocol = protocol };
}

static void add_backends(struct endpoints *list, const struct listener *listener)
{
	const struct address *vip = &listener->address;

	for_each(backend, listener->service->backends, listener->service->n_backends) {
		for_each(own, backend->addresses, backend->n_addresses) {
			struct address from = listener->protocol == IPPROTO_TCP ?
					      backend_tcp_address(backend, own) : *own;

			if (vip->last_port) {
				from.port = vip->port;
				from.last_port = vip->last_port;
			}
			if (from.family == vip->family)
				add(list, from, listener->protocol);
		}
	}
}

static void list_endpoints(const struct config *config, struct endpoints *listeners,
			   struct endpoints *backends)
{
	struct ipvs_key *ipvs;
	size_t n_ipvs = ipvs_list_services(&ipvs);

	for_each(service, config->services, config->n_services) {
		/*
		 * All single ports of one family and protocol are answered from the same endpoints.
		 */
		bool listed[2][2] = {};

		for_each_listener(listener, service) {
			struct ipvs_key key = { .address = listener.address,
						.protocol = listener.protocol };
			bool *done = &listed[key.address.family == AF_INET6]
					    [key.protocol == IPPROTO_TCP];
			bool served = false, range = key.address.last_port;

			for_each(theirs, ipvs, n_ipvs)
				served |= ipvs_may_serve(theirs, &key);
			if (served)
				continue;

			add(listeners, key.address, key.protocol);
			if ((range || !*done) &&
			    (service->mode == QLB_MODE_STATELESS_NAT ||
			     service_tracks(service, key.protocol)))
				add_backends(backends, &listener);
			*done |= !range;
		}
	}
	free(ipvs);
}

static int compare_hosts(const struct ipvs_key *a, const struct ipvs_key *b)
{
	return a->address.family - b->address.family ?: a->protocol - b->protocol ?:
	       !a->address.last_port - !b->address.last_port ?:
	       memcmp(a->address.bytes, b->address.bytes, sizeof(a->address.bytes));
}

static int compare_endpoints(const void *left, const void *right)
{
	const struct ipvs_key *a = left, *b = right;

	return compare_hosts(a, b) ?: a->address.port - b->address.port;
}

/* Services may share a backend, and a set refuses ranges that overlap. */
static void merge(struct endpoints *list)
{
	struct ipvs_key *last = NULL;

	sort(list->items, list->count, sizeof(*list->items), compare_endpoints);
	for_each(next, list->items, list->count) {
		if (!last || compare_hosts(last, next) ||
		    next->address.port > (last->address.last_port ?: last->address.port)) {
			last = last ? last + 1 : list->items;
			*last = *next;
		} else if (next->address.last_port > last->address.last_port) {
			last->address.last_port = next->address.last_port;
		}
	}
	list->count = last ? last - list->items + 1 : 0;
}

/* Ranges have sets of their own, since those are slow to fill. */
static const struct kind {
	const char *suffix, *header, *type;
	int version;
	bool ranges;
} kinds[] = {
	{ "4", "ip", "ipv4_addr", 4, false }, { "4-ranges", "ip", "ipv4_addr", 4, true },
	{ "6", "ip6", "ipv6_addr", 6, false }, { "6-ranges", "ip6", "ipv6_addr", 6, true },
};

/* Tells whether it has elements. Without any, it is left out. */
static bool print_set(FILE *out, const char *name, const struct kind *kind,
		      const struct endpoints *list)
{
	bool any = false;

	for_each(key, list->items, list->count) {
		const struct address *address = &key->address;

		if ((address->family == AF_INET) != (kind->version == 4) ||
		    !!address->last_port != kind->ranges)
			continue;
		if (!any)
			fprintf(out, "add set " TABLE " %s%s { type %s . inet_proto . inet_service; %s timeout " TIMEOUT "; elements = {\n",
				name, kind->suffix, kind->type,
				kind->ranges ? "flags interval, timeout;" : "");
		any = true;
		fprintf(out, "%s . %u . %u",
			address_host_text(address).s, key->protocol, address->port);
		if (address->last_port > address->port)
			fprintf(out, "-%u", address->last_port);
		fputs(",\n", out);
	}
	if (any)
		fputs("}; }\n", out);
	return any;
}

static void print_drop(FILE *out, const char *set, const struct kind *kind, char side,
		       const char *local_drop)
{
	for (int local = 0; local < 2; local++)
		fprintf(out,
			"add rule " TABLE " %s %s %caddr . meta l4proto . th %cport @%s%s %s\n",
			local ? "output" : "prerouting", kind->header, side, side, set,
			kind->suffix, local ? local_drop : "drop");
}

static void print_backend_rules(FILE *out, const struct kind *kind, const char *local_drop)
{
	const char *ip = kind->header, *suffix = kind->suffix;

	fprintf(out, "add set " TABLE " askers%s { type %s . inet_proto . inet_service . %s . inet_service; flags dynamic, timeout; timeout " TIMEOUT "; size 65535; }\n",
		suffix, kind->type, kind->type);
	for (int local = 0; local < 2; local++) {
		fprintf(out, "add rule " TABLE " %s %s daddr . meta l4proto . th dport @backends%s add @askers%s { %s daddr . meta l4proto . th dport . %s saddr . th sport }\n",
			local ? "input" : "postrouting", ip, suffix, suffix, ip, ip);
		fprintf(out, "add rule " TABLE " %s %s saddr . meta l4proto . th sport . %s daddr . th dport @askers%s accept\n",
			local ? "output" : "prerouting", ip, ip, suffix);
	}
	print_drop(out, "backends", kind, 's', local_drop);
}

static void print_table(FILE *out, const struct endpoints *listeners,
			const struct endpoints *backends, const char *local_drop)
{
	fprintf(out, "table " TABLE " {\n"
		"chain prerouting { type filter hook prerouting priority raw - 10; }\n"
		"chain output { type filter hook output priority raw - 10; meta mark & 0xffff0000 == %u accept; }\n"
		"chain input { type filter hook input priority 110; }\n"
		"chain postrouting { type filter hook postrouting priority 110; }\n"
		"}\n", QLB_PROBE_MARK);
	for_each(kind, kinds, ARRAY_SIZE(kinds))
		if (print_set(out, "listeners", kind, listeners))
			print_drop(out, "listeners", kind, 'd', local_drop);
	for_each(kind, kinds, ARRAY_SIZE(kinds))
		if (print_set(out, "backends", kind, backends))
			print_backend_rules(out, kind, local_drop);
}

/* All the commands take effect at once, or none does. */
static int run(const char *commands, struct error *err)
{
	struct nft_ctx *nft = checked(nft_ctx_new(NFT_CTX_DEFAULT));
	const char *cause;
	int ret = 0;

	nft_ctx_buffer_output(nft);
	nft_ctx_buffer_error(nft);
	if (nft_run_cmd_from_buffer(nft, commands)) {
		cause = nft_ctx_get_error_buffer(nft);
		ret = error_set(err, -EIO, "nftables: %.*s", (int)strcspn(cause, "\n"), cause);
	}
	nft_ctx_free(nft);
	return ret;
}

static int replace_table(const struct endpoints *listeners, const struct endpoints *backends,
			 const char *local_drop, struct error *err)
{
	char *commands;
	size_t len;
	FILE *out = checked(open_memstream(&commands, &len));
	int ret;

	fputs(REMOVE_TABLE, out);
	if (listeners->count)
		print_table(out, listeners, backends, local_drop);
	fclose(out);
	ret = run(checked(commands), err);
	free(commands);
	return ret;
}

/*
 * A backend on an IPv4 loopback address knows its clients in 254.0.0.0/8, and without the module's
 * route for those its calls would fail. This one's protocol and metric keep the two apart.
 */
static int hold_loopback_route(bool held, struct error *err)
{
	struct rtmsg *route;
	struct nl *nl;
	int ret = nl_open_raw(&nl, NETLINK_ROUTE, err);

	if (ret)
		return ret;

	route = nl_start_raw(nl, held ? RTM_NEWROUTE : RTM_DELROUTE, sizeof(*route));
	*route = (struct rtmsg){
		.rtm_family = AF_INET,
		.rtm_dst_len = 8,
		.rtm_table = RT_TABLE_LOCAL,
		.rtm_protocol = RTPROT_STATIC,
		.rtm_scope = RT_SCOPE_HOST,
		.rtm_type = RTN_LOCAL,
	};
	nl_put_u32(nl, RTA_DST, htonl(254U << 24));
	nl_put_u32(nl, RTA_OIF, if_nametoindex("lo"));
	nl_put_u32(nl, RTA_PRIORITY, LOOPBACK_ROUTE_METRIC);
	ret = held ? nl_create(nl, err) : nl_call(nl, NULL, NULL, err);
	nl_close(nl);
	return ret == -ESRCH ? 0 : ret;
}

static bool has_ipv4_loopback(const struct endpoints *backends)
{
	for_each(key, backends->items, backends->count)
		if (key->address.family == AF_INET && address_is_loopback(&key->address))
			return true;
	return false;
}

bool silence_is_ruled_out(void)
{
	struct ipvs_key *ipvs;
	size_t count = ipvs_list_services(&ipvs);
	bool marked = false;

	for_each(service, ipvs, count)
		marked |= !!service->mark;
	free(ipvs);
	return marked;
}

int silence_begin(const struct config *config, struct error *err)
{
	struct endpoints listeners = {}, backends = {};
	int ret;

	list_endpoints(config, &listeners, &backends);
	merge(&listeners);
	merge(&backends);
	ret = replace_table(&listeners, &backends, DROP_QUIETLY, err);
	if (ret)
		ret = replace_table(&listeners, &backends, "drop", err);
	if (!ret && has_ipv4_loopback(&backends))
		ret = hold_loopback_route(true, err);
	free(listeners.items);
	free(backends.items);
	return ret;
}

int silence_end(struct error *err)
{
	return run(REMOVE_TABLE, err) ?: hold_loopback_route(false, err);
}
