// SPDX-License-Identifier: GPL-2.0-only
/* Reads SRV, A and AAAA records, and only those that answer what was asked. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "dns-records.h"

#define ALIASES_MAX 16

#define for_each_record(rr, response, section) \
	for (size_t i_ = 0; (rr = ares_dns_record_rr_get_const(response, section, i_)); i_++)

static const char too_many[] = "there are more addresses than qlb can have backends";

/* c-ares writes names without the last dot. */
static struct dns_host *add_host(struct dns_records *records, const char *name)
{
	struct dns_host *host = append(records->hosts, records->n_hosts);
	size_t len = strlen(name);

	host->name = xstrndup(name, len - (len && name[len - 1] == '.'));
	/* A family that is not wanted needs no query. */
	for (int v6 = 0; v6 < 2; v6++)
		host->addresses[v6].known = !records->question->needs_family[v6] &&
					    records->question->needs_family[!v6];
	return host;
}

void dns_records_init(struct dns_records *records, const struct question *question)
{
	*records = (struct dns_records){ .question = question, .ttl_s = UINT32_MAX };
	if (!question->asks_for_srv)
		add_host(records, question->dns);
}

void dns_records_free(struct dns_records *records)
{
	for_each(host, records->hosts, records->n_hosts) {
		free(host->name);
		free(host->addresses[0].items);
		free(host->addresses[1].items);
		free(host->former);
	}
	free(records->hosts);
}

static bool is_record(const ares_dns_rr_t *rr, const char *name, ares_dns_rec_type_t type)
{
	return ares_dns_rr_get_type(rr) == type && ares_dns_rr_get_class(rr) == ARES_CLASS_IN &&
	       !strcasecmp(ares_dns_rr_get_name(rr), name);
}

static const ares_dns_rr_t *find(const ares_dns_record_t *response, const char *name,
				 ares_dns_rec_type_t type)
{
	const ares_dns_rr_t *rr;

	for_each_record(rr, response, ARES_SECTION_ANSWER)
		if (is_record(rr, name, type))
			break;
	return rr;
}

/* A TTL with its top bit set counts as zero (RFC 2181). */
static void note_ttl(struct dns_records *records, uint32_t ttl_s)
{
	records->ttl_s = MIN(records->ttl_s, ttl_s > INT32_MAX ? 0 : ttl_s);
}

/* That there is no record is news only from a server that would know (RFC 2308). */
static const char *judge_absence(struct dns_records *records, const ares_dns_record_t *response,
				 bool aliased)
{
	unsigned short flags = ares_dns_record_get_flags(response);
	bool referred = false;
	const ares_dns_rr_t *rr;

	for_each_record(rr, response, ARES_SECTION_AUTHORITY) {
		referred |= ares_dns_rr_get_type(rr) == ARES_REC_TYPE_NS;
		if (ares_dns_rr_get_type(rr) != ARES_REC_TYPE_SOA)
			continue;
		note_ttl(records, ares_dns_rr_get_ttl(rr));
		note_ttl(records, ares_dns_rr_get_u32(rr, ARES_RR_SOA_MINIMUM));
		return NULL;
	}
	if (ares_dns_record_get_rcode(response) != ARES_RCODE_NXDOMAIN &&
	    (referred || !(flags & (aliased ? ARES_FLAG_RA : ARES_FLAG_RA | ARES_FLAG_AA))))
		return "the DNS server does not know, and would not ask another";
	note_ttl(records, 0);
	return NULL;
}

/* Sets @owner to the name under which the records are, at the end of any aliases. */
static const char *find_owner(struct dns_records *records, const ares_dns_record_t *response,
			      ares_dns_rec_type_t type, const char **owner)
{
	ares_dns_rcode_t rcode = ares_dns_record_get_rcode(response);
	const ares_dns_rr_t *alias;
	int aliases = 0;

	if (rcode != ARES_RCODE_NOERROR && rcode != ARES_RCODE_NXDOMAIN)
		return ares_dns_rcode_tostr(rcode);
	if (ares_dns_record_get_flags(response) & ARES_FLAG_TC)
		return "the answer is truncated";
	if (ares_dns_record_query_get(response, 0, owner, NULL, NULL))
		return "the answer repeats no question";
	while ((alias = find(response, *owner, ARES_REC_TYPE_CNAME))) {
		if (++aliases > ALIASES_MAX)
			return "there are too many aliases";
		note_ttl(records, ares_dns_rr_get_ttl(alias));
		*owner = ares_dns_rr_get_str(alias, ARES_RR_CNAME_CNAME) ?: "";
	}
	return find(response, *owner, type) ? NULL : judge_absence(records, response, aliases);
}

static const char *take_addresses(struct dns_records *records, struct dns_host *host, bool v6,
				  const char *owner, const ares_dns_record_t *response,
				  ares_dns_section_t section)
{
	const ares_dns_rr_t *rr;

	for_each_record(rr, response, section) {
		struct address *address;

		if (!is_record(rr, owner, dns_address_type(v6)))
			continue;
		if (++records->n_addresses > 2 * MEMBERS_MAX)
			return too_many;
		address = append(host->addresses[v6].items, host->addresses[v6].count);
		address->family = v6 ? AF_INET6 : AF_INET;
		address->port = records->question->port.number ?: host->port;
		if (v6)
			memcpy(&address->v6, ares_dns_rr_get_addr6(rr, ARES_RR_AAAA_ADDR),
			       sizeof(address->v6));
		else
			address->v4 = *ares_dns_rr_get_addr(rr, ARES_RR_A_ADDR);
		note_ttl(records, ares_dns_rr_get_ttl(rr));
		host->addresses[v6].known = true;
	}
	return NULL;
}

const char *dns_read_addresses(struct dns_records *records, struct dns_host *host, bool v6,
			       const ares_dns_record_t *response)
{
	const char *owner, *fault = find_owner(records, response, dns_address_type(v6), &owner);

	host->addresses[v6].known = true;
	return fault ?: take_addresses(records, host, v6, owner, response, ARES_SECTION_ANSWER);
}

const char *dns_read_services(struct dns_records *records, const ares_dns_record_t *response)
{
	const char *owner, *fault = find_owner(records, response, ARES_REC_TYPE_SRV, &owner);
	const ares_dns_rr_t *rr;

	for_each_record(rr, response, ARES_SECTION_ANSWER) {
		struct dns_host *host;
		const char *target;

		if (fault || !is_record(rr, owner, ARES_REC_TYPE_SRV))
			continue;
		note_ttl(records, ares_dns_rr_get_ttl(rr));
		/* The root as a target says that there is no such service. */
		target = ares_dns_rr_get_str(rr, ARES_RR_SRV_TARGET);
		if (!target || !*target || !strcmp(target, "."))
			continue;
		host = add_host(records, target);
		host->port = ares_dns_rr_get_u16(rr, ARES_RR_SRV_PORT);
		host->priority = ares_dns_rr_get_u16(rr, ARES_RR_SRV_PRIORITY);
		host->weight = ares_dns_rr_get_u16(rr, ARES_RR_SRV_WEIGHT);
		for (int v6 = 0; v6 < 2 && !fault; v6++)
			if (!host->addresses[v6].known)
				fault = take_addresses(records, host, v6, host->name, response,
						       ARES_SECTION_ADDITIONAL);
	}
	return fault;
}

/* A tunnel is content with an IPv4 address, whatever became of the other query. */
const char *dns_host_fault(const struct question *question, const struct dns_host *host)
{
	bool needs_v6 = question->needs_family[1] || !host->addresses[0].count;

	return host->addresses[0].fault ?: needs_v6 ? host->addresses[1].fault : NULL;
}

static bool is_resolved(const struct question *question, const struct dns_host *host)
{
	return !dns_host_fault(question, host) &&
	       (host->addresses[0].count || host->addresses[1].count);
}

/* Members are named after their IPv4 addresses, if they have any. */
static bool is_named_by_v6(const struct dns_host *host)
{
	return !host->addresses[0].count;
}

static void recall_target(const struct question *question, struct dns_host *host,
			  const struct dns_host *before)
{
	bool resolved = is_resolved(question, before), v6 = is_named_by_v6(before);
	const struct address *addresses = resolved ? before->addresses[v6].items : before->former;
	size_t count = resolved ? before->addresses[v6].count : before->n_former;

	for_each(address, addresses, count)
		*append(host->former, host->n_former) = *address;
}

void dns_recall_targets(struct dns_records *records, const struct dns_records *before)
{
	for_each(host, records->hosts, records->n_hosts) {
		if (is_resolved(records->question, host))
			continue;
		for_each(old, before->hosts, before->n_hosts)
			if (!host->n_former && old->port == host->port &&
			    !strcasecmp(old->name, host->name))
				recall_target(records->question, host, old);
	}
}

/* It becomes a member only so that it is named as left out. Its doubts keep its backends. */
static void list_broken_target(const struct question *question, const struct dns_host *host,
			       struct members *members)
{
	struct member *member = append(members->items, members->count);
	const char *fault = dns_host_fault(question, host);
	struct doubt doubt = { .priority = host->priority, .weight = host->weight,
			       .denied = !fault };

	for (size_t i = 0; i < QLB_NAME_MAX && host->name[i]; i++) {
		unsigned char c = host->name[i];

		member->name[i] = isalnum(c) || c == '.' || c == '-' ? tolower(c) : '_';
	}
	member->weight = 1;
	member->fault = fault ?: "this SRV target has no address that the listeners can use";

	if (fault && !host->n_former)
		*append(members->doubts, members->n_doubts) = doubt;
	for_each(address, host->former, host->n_former) {
		name_after_address(doubt.name, address, true);
		*append(members->doubts, members->n_doubts) = doubt;
	}
}

static void list_host(const struct question *question, const struct dns_host *host,
		      struct members *members)
{
	size_t n_v4 = host->addresses[0].count, n_v6 = host->addresses[1].count;
	bool pairs = question->needs_family[0] && n_v4 && n_v6;
	bool v6 = is_named_by_v6(host);

	for_each(address, host->addresses[v6].items, host->addresses[v6].count) {
		struct member *member = append(members->items, members->count);

		name_after_address(member->name, address, question->asks_for_srv);
		member->addresses[v6] = *address;
		member->weight = host->weight;
		member->priority = host->priority;
		member->tcp_port = question->tcp_port.number;
		if (pairs && n_v4 == 1 && n_v6 == 1)
			member->addresses[1] = *host->addresses[1].items;
		else if (pairs)
			member->fault = "DNS does not tell which IPv6 address is its own; use SRV records, with a target for each server";
	}
}

void dns_list_members(const struct dns_records *records, struct members *members)
{
	for_each(host, records->hosts, records->n_hosts) {
		if (is_resolved(records->question, host))
			list_host(records->question, host, members);
		else if (records->question->asks_for_srv)
			list_broken_target(records->question, host, members);
	}
	members_settle(members);
}
