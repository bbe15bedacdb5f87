// SPDX-License-Identifier: GPL-2.0-only
/* The input is a byte that chooses the service, and DNS responses, each after its length in a byte. */

#include <sys/param.h>

#include "fuzz.h"
#include "planned.h"
#include "qlbd/discover/dns-records.h"

struct input {
	const uint8_t *data;
	size_t len;
};

/* Without a @host, it is the answer to the query for SRV records. */
static bool read_response(struct input *input, struct dns_records *records, struct dns_host *host,
			  bool v6)
{
	size_t len = input->len ? MIN(input->data[0], input->len - 1) : 0;
	ares_dns_record_t *response = NULL;
	bool good;

	if (!input->len)
		return false;
	good = !ares_dns_parse(input->data + 1, len, 0, &response) &&
	       !(host ? dns_read_addresses(records, host, v6, response) :
			dns_read_services(records, response));
	ares_dns_record_destroy(response);
	input->data += 1 + len;
	input->len -= 1 + len;
	return good;
}

static void run_round(struct input *input, struct planned *planned, struct dns_records *last)
{
	struct members members = {};
	struct dns_records records;

	dns_records_init(&records, &planned->question);
	if (planned->question.asks_for_srv && !read_response(input, &records, NULL, false)) {
		dns_records_free(&records);
		return;
	}
	for_each(host, records.hosts, records.n_hosts)
		for (int v6 = 0; v6 < 2; v6++)
			if (!host->addresses[v6].known && !read_response(input, &records, host, v6))
				host->addresses[v6].fault = "the query failed";
	dns_recall_targets(&records, last);
	dns_list_members(&records, &members);
	planned_follow(planned, &members);
	dns_records_free(last);
	*last = records;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct dns_records last = {};
	struct planned planned;
	struct input input;

	if (!len)
		return 0;
	input = (struct input){ data + 1, len - 1 };
	planned_init(&planned, data[0], data[0] & 64 ? "_s._udp.t" : "a.t");
	while (input.len)
		run_round(&input, &planned, &last);
	dns_records_free(&last);
	planned_free(&planned);
	return 0;
}
