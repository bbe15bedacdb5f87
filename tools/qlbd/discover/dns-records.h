/* SPDX-License-Identifier: GPL-2.0-only */
/* Turns DNS responses into members. It does no I/O. */
#ifndef QLBD_DISCOVER_DNS_RECORDS_H
#define QLBD_DISCOVER_DNS_RECORDS_H

#include <ares.h>

#include "members.h"
#include "question.h"

/* The target of an SRV record, or else the one name that was asked for. */
struct dns_host {
	char *name;
	uint16_t port, priority, weight;
	struct {
		bool known;
		const char *fault;	/* why the query for them failed, or NULL */
		struct address *items;
		size_t count;
	} addresses[2];
	/* For a target that has lost its addresses, those after which its members were named. */
	struct address *former;
	size_t n_former;
};

/* What one round of queries has found. */
struct dns_records {
	const struct question *question;
	struct dns_host *hosts;
	size_t n_hosts, n_addresses;
	uint32_t ttl_s;			/* the least of them all */
};

static inline ares_dns_rec_type_t dns_address_type(bool v6)
{
	return v6 ? ARES_REC_TYPE_AAAA : ARES_REC_TYPE_A;
}

/* Unless the question is for SRV records, this adds the one host. */
void dns_records_init(struct dns_records *records, const struct question *question);
void dns_records_free(struct dns_records *records);

/* Each returns why the response cannot be believed, or NULL. */
const char *dns_read_services(struct dns_records *records, const ares_dns_record_t *response);
const char *dns_read_addresses(struct dns_records *records, struct dns_host *host, bool v6,
			       const ares_dns_record_t *response);

/* Why it is not known which addresses the host has, or NULL. */
const char *dns_host_fault(const struct question *question, const struct dns_host *host);
/* Tells the targets that have no address now which ones they had in the round @before. */
void dns_recall_targets(struct dns_records *records, const struct dns_records *before);
void dns_list_members(const struct dns_records *records, struct members *members);

#endif
