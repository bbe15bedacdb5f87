// SPDX-License-Identifier: GPL-2.0-only
/*
 * The guard's nftables table. The first rule of its forward chain passes all that conntrack
 * translates. qlb's other packets are untracked, but so is whatever a notrack rule of the user's
 * matches. So the chain "qlb" passes them by their addresses and ports, and is written again
 * whenever those change.
 */
#include <errno.h>
#include <nftables/libnftables.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/netlink/netlink.h"
#include "guard.h"

/* The module translates a removed backend's replies for this long, or for flow-timeout. */
#define DEPARTURE_SECONDS	(15 * 60)

/* Container, VM and VPN managers make such links, and take forwarding to be theirs. */
#define MANAGED_KINDS	"\"bridge\", \"tun\", \"wireguard\", \"vxlan\", \"geneve\", " POD_KINDS
#define POD_KINDS	"\"veth\", \"netkit\""

/* Whether a packet came by the link on which the host routes to its source. */
#define NOT_FORGED	"fib saddr . iif oif exists"

enum role {
	TO_BACKEND,		/* qlb has rewritten the destination without conntrack */
	TO_LISTENER,		/* direct server return leaves the destination as it was */
	FROM_STATELESS,		/* a reply in stateless-nat */
	FROM_BACKEND,		/* any reply to which qlb gives the VIP without conntrack */
	FROM_HANDOFF,		/* a reply that qlb leaves alone */
	HOST,			/* a backend's address, or a VIP that backends hold */
};

struct passage {
	enum role role;
	uint8_t protocol;
	struct address address;
	time_t linger;		/* how many seconds it stays after it has left the configuration */
	time_t until;		/* 0 while it is in the configuration */
};

static time_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec;
}

static void add(struct table_state *table, const struct service *service, enum role role,
		uint8_t protocol, struct address address)
{
	bool lingers = role == FROM_BACKEND || role == HOST;

	if (role == HOST)
		address.port = address.last_port = 0;
	*append(table->passages, table->n_passages) = (struct passage){
		.role = role,
		.protocol = protocol,
		.address = address,
		.linger = lingers ? MAX(DEPARTURE_SECONDS, service->flow_timeout_ms / 1000) + 1 : 0,
	};
}

static void add_backend(struct table_state *table, const struct listener *listener,
			const struct backend *backend)
{
	const struct address *own = backend_address(backend, table->family->number);
	const struct service *service = listener->service;
	uint8_t protocol = listener->protocol;
	struct address address;

	if (!own)
		return;
	add(table, service, HOST, 0, *own);
	if (!mode_rewrites(service->mode))
		return;

	address = protocol == IPPROTO_TCP ? backend_tcp_address(backend, own) : *own;
	if (listener->address.last_port) {
		address.port = listener->address.port;
		address.last_port = listener->address.last_port;
	}
	if (!service_tracks(service, protocol))
		add(table, service, TO_BACKEND, protocol, address);
	if (service->mode == QLB_MODE_STATELESS_NAT)
		add(table, service, FROM_STATELESS, protocol, address);
	if (service->mode == QLB_MODE_HANDOFF && protocol == IPPROTO_UDP)
		add(table, service, FROM_HANDOFF, protocol, address);
	else
		add(table, service, FROM_BACKEND, protocol, address);
}

static void add_service(struct table_state *table, const struct service *service)
{
	uint8_t single_ports_done = 0;

	for_each_listener(listener, service) {
		if (listener.address.family != table->family->number)
			continue;
		if (!mode_rewrites(service->mode)) {
			add(table, service, TO_LISTENER, listener.protocol, listener.address);
			add(table, service, HOST, 0, listener.address);
		}
		/* All the single ports of one protocol lead to the same port of a backend. */
		if (!listener.address.last_port) {
			if (single_ports_done == listener.protocol)
				continue;
			single_ports_done = listener.protocol;
		}
		for_each(backend, service->backends, service->n_backends)
			add_backend(table, &listener, backend);
	}
}

static int compare(const void *left, const void *right)
{
	const struct passage *a = left, *b = right;

	return (int)a->role - (int)b->role ?: !!a->address.last_port - !!b->address.last_port ?:
	       a->protocol - b->protocol ?: address_compare(&a->address, &b->address);
}

/* Leaves the passages of @config and those that still linger, sorted and without repeats. */
static void update_passages(struct table_state *table, const struct config *config)
{
	struct passage *kept = NULL;
	time_t time = now();
	size_t n_kept = 0;

	for_each(old, table->passages, table->n_passages)
		old->until = old->until ?: time + old->linger;
	for_each(service, config->services, config->n_services)
		add_service(table, service);
	sort(table->passages, table->n_passages, sizeof(*table->passages), compare);

	for_each(passage, table->passages, table->n_passages) {
		struct passage *last = n_kept ? &kept[n_kept - 1] : NULL;

		if (passage->until && passage->until <= time)
			continue;
		if (!last || compare(last, passage))
			*append(kept, n_kept) = *passage;
		else if (!passage->until && (last->until || passage->linger > last->linger))
			*last = *passage;
	}
	free(table->passages);
	table->passages = kept;
	table->n_passages = n_kept;
}

int table_timeout(const struct table_state *table)
{
	time_t first = 0;

	for_each(passage, table->passages, table->n_passages)
		if (passage->until && (!first || passage->until < first))
			first = passage->until;
	return first ? MIN(MAX(first - now(), 0), DEPARTURE_SECONDS) * 1000 : -1;
}

/*
 * The elements of a set: the ranges of one protocol or, if @ranges_of is 0, all that are no ranges.
 * @as_numbers is for a raw payload expression, which takes no address.
 */
static char *elements(const struct table_state *table, enum role role, uint8_t ranges_of,
		      bool as_numbers)
{
	const struct passage *end = table->passages + table->n_passages;
	size_t len, size = table->family->number == AF_INET ? 4 : 16;
	const char *separator = "";
	char *text;
	FILE *out = checked(open_memstream(&text, &len));

	for_each(it, table->passages, table->n_passages) {
		struct address address = it->address;

		if (it->role != role || (address.last_port ? it->protocol : 0) != ranges_of)
			continue;
		/*
		 * A set refuses ranges that overlap, as those of two listeners may on one backend.
		 */
		while (ranges_of && it + 1 < end && it[1].role == role &&
		       it[1].protocol == ranges_of && address_same_host(&it[1].address, &address) &&
		       it[1].address.port <= address.last_port) {
			it++;
			address.last_port = MAX(address.last_port, it->address.last_port);
		}
		fprintf(out, "%s%s%s", separator, as_numbers ? "0x" : "",
			as_numbers ? text_hex(address.bytes, size).s :
				     address_host_text(&address).s);
		if (role != HOST && !ranges_of)
			fprintf(out, " . %u", it->protocol);
		if (role != HOST)
			fprintf(out, " . %u", address.port);
		if (address.last_port > address.port)
			fprintf(out, "-%u", address.last_port);
		separator = ",\n";
	}
	fclose(out);
	return text;
}

/*
 * Single ports have a set of their own, since that is a hash table. Ranges have a set for each
 * protocol, because nftables 1.0.6 cannot put the protocol into a set of ranges.
 */
static void write_rules(FILE *out, const struct table_state *table, const char *chain,
			const char *state, enum role role, const char *rest)
{
	static const struct shape {
		uint8_t ranges_of;
		const char *header;
	} shapes[] = { { 0, "meta l4proto . th" }, { IPPROTO_UDP, "udp" }, { IPPROTO_TCP, "tcp" } };
	char end = role == TO_BACKEND || role == TO_LISTENER ? 'd' : 's';
	const char *ip = table->family->nft;

	for_each(shape, shapes, ARRAY_SIZE(shapes)) {
		char *set = elements(table, role, shape->ranges_of, false);

		if (*set)
			fprintf(out,
				"add rule %s qlb-forward %s %s %s %caddr . %s %cport { %s } %s\n",
				ip, chain, state, ip, end, shape->header, end, set, rest);
		free(set);
	}
}

static void write_qlb_chain(FILE *out, const struct table_state *table)
{
	const struct family *family = table->family;
	char *hosts = elements(table, HOST, 0, false);
	char *numbers = elements(table, HOST, 0, true);
	const char *untracked = "ct state untracked", *ip = family->nft;

	fprintf(out,
		"flush chain %s qlb-forward qlb\nflush chain %s qlb-forward unless-to-backend\n",
		ip, ip);
	write_rules(out, table, "qlb", untracked, TO_BACKEND, "accept");
	write_rules(out, table, "qlb", untracked, TO_LISTENER, "accept");
	/*
	 * Every reply in stateless-nat comes this way, and may come by any link. So only those
	 * that are addressed to a backend go on to the route lookup of the next rule.
	 */
	write_rules(out, table, "qlb", untracked, FROM_STATELESS, "jump unless-to-backend");
	write_rules(out, table, "qlb", untracked, FROM_BACKEND, NOT_FORGED " accept");
	write_rules(out, table, "qlb", "ct state new,untracked", FROM_HANDOFF,
		    NOT_FORGED " accept");

	if (*hosts) {
		/* Any router may send an error, so it is known by the packet that it quotes. */
		fprintf(out, "add rule %s qlb-forward qlb %s %s %s daddr { %s } %s { %s } accept\n",
			ip, untracked, family->icmp_errors, ip, hosts, family->quoted_source,
			numbers);
		fprintf(out, "add rule %s qlb-forward qlb %s %s %s { %s } accept\n",
			ip, untracked, family->icmp_errors, family->quoted_destination, numbers);
		fprintf(out, "add rule %s qlb-forward unless-to-backend %s daddr { %s } return\n",
			ip, ip, hosts);
	}
	fprintf(out, "add rule %s qlb-forward unless-to-backend accept\n", ip);
	free(hosts);
	free(numbers);
}

/*
 * Under a notrack rule, a packet that was sent straight to a backend's port would look just like
 * one that qlb has rewritten. So a chain ahead of qlb has such packets tracked after all, by
 * giving them the default zone. It costs every packet a hook, and exists only while it is needed.
 */
static bool write_prerouting_chain(FILE *out, const struct table_state *table)
{
	bool needed = table->n_passages && table->passages->role == TO_BACKEND;
	const char *ip = table->family->nft;

	if (needed) {
		fprintf(out, "add chain %s qlb-forward prerouting { type filter hook prerouting priority raw - 1; }\n",
			ip);
		fprintf(out, "flush chain %s qlb-forward prerouting\n", ip);
		write_rules(out, table, "prerouting", "", TO_BACKEND, "goto track");
	}
	return needed;
}

/* nft prints "PLACE: Error: CAUSE", and on the next line the rule. */
static int explain_refusal(const char *said, struct error *err)
{
	const char *cause = strstr(said, "Error: ") ?: said;
	int len = strcspn(cause, "\n");
	const char *rule = cause + len + strspn(cause + len, "\n\t ");

	return error_set(err, -EINVAL, "nftables says \"%.*s\" of: %.*s", len, cause,
			 (int)MIN(strcspn(rule, "\n"), 200), rule);
}

/* The commands go through a file, since of a buffer nft quotes the first line for any error. */
static int run(struct table_state *table, const char *commands, struct error *err)
{
	int fd = memfd_create("rules", 0), ret = 0;

	if (fd < 0 || dprintf(fd, "%s", commands) < 0)
		ret = error_set(err, -errno, "a file for the rules: %s", strerror(errno));
	else if (nft_run_cmd_from_filename(table->nft, text_format("/proc/self/fd/%d", fd).s))
		ret = explain_refusal(nft_ctx_get_error_buffer(table->nft), err);
	close(fd);
	return ret;
}

int table_follow(struct table_state *table, const struct config *config, struct error *err)
{
	const char *ip = table->family->nft;
	bool has_prerouting;
	char *commands;
	size_t len;
	FILE *out = checked(open_memstream(&commands, &len));
	int ret = 0;

	update_passages(table, config);
	write_qlb_chain(out, table);
	has_prerouting = write_prerouting_chain(out, table);
	if (table->has_prerouting && !has_prerouting)
		fprintf(out, "flush chain %s qlb-forward prerouting\ndelete chain %s qlb-forward prerouting\n",
			ip, ip);
	fclose(out);

	if (!table->written || strcmp(commands, table->written))
		ret = run(table, commands, err);
	if (ret) {
		free(commands);
		return ret;
	}
	free(table->written);
	table->written = commands;
	table->has_prerouting = has_prerouting;
	return 0;
}

static bool would_succeed(struct table_state *table, const char *command)
{
	struct error err;
	bool succeeds;

	nft_ctx_set_dry_run(table->nft, true);
	succeeds = !run(table, command, &err);
	nft_ctx_set_dry_run(table->nft, false);
	return succeeds;
}

static struct text deletion(const struct table_state *table)
{
	return text_format("delete table %s qlb-forward\n", table->family->nft);
}

/*
 * Only its owner can change an owned table, and "nft flush ruleset" passes over it. From Linux 6.9
 * it can also persist, and then it still drops packets if the whole guard is killed at once.
 */
static const char *best_flags(struct table_state *table)
{
	return would_succeed(table, "add table ip qlb-forward-trial { flags owner, persist; }\n") ?
	       "owner, persist" : "owner";
}

static bool has_rules(const char *text)
{
	for (text += strspn(text, " \t\n;"); *text == '#'; text += strspn(text, " \t\n;"))
		text += strcspn(text, "\n");
	return *text;
}

/*
 * The forward chain has QLB_GUARD_PRIORITY, which lets "fast-path: auto" skip it, only while all
 * its rules are ours. A new priority takes a new chain. The kernel gives that its policy only
 * after the old chain has gone, so the last rule drops too.
 */
int table_load(struct table_state *table, const struct links *links, const char *users_rules,
	       struct error *err)
{
	const char *flags = table->flags ?: best_flags(table), *ip = table->family->nft;
	int priority = has_rules(users_rules) ? 0 : QLB_GUARD_PRIORITY;
	char *commands;
	size_t len;
	FILE *out = checked(open_memstream(&commands, &len));
	int ret;

	if (table->flags)
		fprintf(out,
			"flush chain %s qlb-forward forward\nflush chain %s qlb-forward track\n",
			ip, ip);
	else if (would_succeed(table, deletion(table).s))
		fputs(deletion(table).s, out);
	if (table->flags && priority != table->priority)
		fprintf(out, "delete chain %s qlb-forward forward\n", ip);

	fprintf(out, "table %s qlb-forward {\nflags %s\n", ip, flags);
	fputs("chain qlb {\n}\nchain unless-to-backend {\n}\n", out);
	/* A VRF's device shows a packet to prerouting again, after qlb has rewritten it. */
	fputs("chain track {\n"
	      "meta iifkind \"vrf\" accept\n"
	      "fib daddr type != local ct zone set 0\n"
	      "}\n", out);
	fprintf(out, "chain forward {\n"
		"type filter hook forward priority %d; policy drop\n"
		"ct status dnat accept\n"
		"jump qlb\n"
		"ct state established,related accept\n"
		"%s\n"
		"meta iifkind { " MANAGED_KINDS " } iifname != { %s } accept\n"
		"%s\n"
		"meta oifkind { " POD_KINDS " } oifname != { %s } jump unless-to-backend\n"
		"drop\n"
		"}\n}\n", priority, links->exceptions, links->known, users_rules, links->known);
	fclose(out);

	ret = run(table, commands, err);
	free(commands);
	if (ret)
		return ret;
	table->flags = flags;
	table->priority = priority;
	return 0;
}

int table_delete(struct table_state *table, struct error *err)
{
	return would_succeed(table, deletion(table).s) ? run(table, deletion(table).s, err) : 0;
}

int table_open(struct table_state *table, struct error *err)
{
	struct nl *nl;
	/* libnftables exits if it cannot open its socket. */
	int ret = nl_open_raw(&nl, NETLINK_NETFILTER, err);

	if (ret)
		return error_prefix(err, ret, "nftables");
	nl_close(nl);
	table->nft = checked(nft_ctx_new(NFT_CTX_DEFAULT));
	nft_ctx_buffer_error(table->nft);
	return 0;
}
