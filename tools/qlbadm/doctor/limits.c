// SPDX-License-Identifier: GPL-2.0-only
/* Finds tables and source ports that are running out, and says how to make more room. */
#include <inttypes.h>
#include <sys/param.h>

#include "common/netlink/conntrack.h"
#include "doctor.h"

/* The same as in the alert rules. */
#define FULL_PERCENT 80

struct conntrack {
	uint64_t count, max;
	struct long_text enlarge;	/* the command */
};

static bool is_nearly_full(uint64_t entries, uint64_t limit)
{
	return limit && 100 * entries >= FULL_PERCENT * limit;
}

/* Without more buckets, a larger table makes every lookup slower. */
static void read_conntrack(struct conntrack *ct)
{
	uint64_t wanted;

	ct->count = conntrack_setting("count");
	ct->max = conntrack_setting("max");
	wanted = 2 * MAX(ct->count, ct->max);
	text_add(&ct->enlarge, "",
		 "sysctl -w net.netfilter.nf_conntrack_buckets=%" PRIu64
		 " net.netfilter.nf_conntrack_max=%" PRIu64,
		 MAX(wanted, conntrack_setting("buckets")), wanted);
}

static uint64_t entries_in_all(const struct config *state, const char *name)
{
	uint64_t sum = 0;

	for_each(service, state->services, state->n_services)
		for_each(table, service->tables, service->n_tables)
			sum += strcmp(table->name, name) ? 0 : table->entries;
	return sum;
}

static void examine_conntrack(struct doctor *doctor, const struct conntrack *ct)
{
	uint64_t tcp = entries_in_all(&doctor->state, "tcp-flows");
	const struct {
		const char *holder;
		uint64_t entries, limit;
		const char *when_full;
	} shares[] = {
		{ "the host holds", ct->count, ct->max, "new flows of every kind may be dropped" },
		{ "qlb's services hold", entries_in_all(&doctor->state, "flows") + tcp,
		  ct->max - ct->max / 4, "qlb evicts its own entries" },
		{ "qlb's TCP listeners hold", tcp, ct->max / 4,
		  "new TCP connections may be dropped" },
	};

	for_each(share, shares, ARRAY_SIZE(shares)) {
		if (!is_nearly_full(share->entries, share->limit))
			continue;
		doctor_find(doctor, "conntrack-full", NULL, NULL,
			    "%s %" PRIu64 " of at most %" PRIu64 " conntrack entries; at the limit, %s",
			    share->holder, share->entries, share->limit, share->when_full);
		doctor_mend(doctor, "%s", ct->enlarge.s);
		return;
	}
}

static void examine_table(struct doctor *doctor, const struct conntrack *ct,
			  const struct service *service, const struct table *table)
{
	uint64_t wanted = MIN(2ULL * table->limit, QLB_TABLE_MAX);
	bool tcp = !strcmp(table->name, "tcp-flows");
	const char *key, *when_full;
	struct long_text mend = {};

	if (strstr(table->name, "flows")) {
		when_full = tcp ? "a new connection is dropped if all are established" :
				  "qlb evicts entries to let new clients in";
		key = service->flow_limit && service->flow_limit < wanted ? "\"flow-limit\"" : NULL;
		if (!key || wanted > ct->max / (tcp ? 4 : 2))
			mend = ct->enlarge;
	} else if (strstr(table->name, "pins")) {
		when_full = "unproven pins are evicted, and then new connections go unpinned";
		key = "\"pin-limit\"";
	} else {
		when_full = "no more CIDs are added";
		key = "\"cid-table\".size";
	}
	if (key)
		text_add(&mend, " && ",
			 "qlbadm save --json | jq '.services.\"%s\".%s = %" PRIu64 "' | qlbadm apply -  # and in qlb.yaml",
			 service->name, key, wanted);
	doctor_find(doctor, "table-full", service, NULL,
		    "its table of %s holds %u of at most %u entries; at the limit, %s", table->name,
		    table->entries, table->limit, when_full);
	doctor_mend(doctor, "%s", mend.s);
}

/* Those in use, as the items of a JSON list. */
static struct long_text source_addresses(struct doctor *doctor, const struct service *s)
{
	struct long_text list = {};

	for_each(source, s->source_nat.addresses, s->source_nat.n_addresses)
		text_add(&list, "", "\"%s\", ", address_host_text(source).s);
	if (*list.s || !s->n_backends)
		return list;
	for_each(address, s->backends->addresses, s->backends->n_addresses) {
		struct route route = clients_route(doctor, s, address);

		if (route.source.family)
			text_add(&list, "", "\"%s\", ", address_host_text(&route.source).s);
	}
	return list;
}

static void examine_source_ports(struct doctor *doctor, const struct service *s)
{
	uint64_t before = counter_value(&s->dropped, "no-source-port");
	uint64_t now = counter_value(&service_after_watch(doctor, s)->dropped, "no-source-port");

	if (now > before) {
		doctor_find(doctor, "source-ports-exhausted", s, NULL,
			    "source NAT had no free port for %s while doctor watched; each further address gives every backend 64512 more",
			    count_text(now - before, "packet").s);
		doctor_mend(doctor,
			    "ip address add NEW_ADDRESS dev DEVICE && qlbadm save --json | jq '.services.\"%s\".\"source-nat\" = [%s\"NEW_ADDRESS\"]' | qlbadm apply -  # and in qlb.yaml",
			    s->name, source_addresses(doctor, s).s);
	} else if (before) {
		doctor_note(doctor,
			    "service %s has run out of source-nat ports and dropped %s, though not while doctor watched; more addresses give more ports",
			    s->name, count_text(before, "packet").s);
	}
}

void examine_limits(struct doctor *doctor)
{
	struct conntrack ct = {};
	bool tracks = false;

	read_conntrack(&ct);
	for_each(service, doctor->state.services, doctor->state.n_services) {
		tracks |= service_tracks(service, IPPROTO_UDP) ||
			  service_tracks(service, IPPROTO_TCP);
		examine_source_ports(doctor, service);
		/*
		 * No setting enlarges search-bytes, and searches that it stops count as over
		 * budget.
		 */
		for_each(table, service->tables, service->n_tables)
			if (is_nearly_full(table->entries, table->limit) &&
			    strcmp(table->name, "search-bytes"))
				examine_table(doctor, &ct, service, table);
	}
	if (tracks)
		examine_conntrack(doctor, &ct);
}
