// SPDX-License-Identifier: GPL-2.0-only
/* Reads sample-ntf from one netlink socket, and sends search-set on another. */
#include <errno.h>

#include "channel.h"
#include "common/netlink/attr.h"
#include "qlbd/module.h"
#include "qlbd/probe/loop.h"

/* The module counts a sample that finds no room here as over budget. */
#define SAMPLES_BUFFER (1 << 20)

static struct nl *samples, *reports;
static struct event *watcher;
static void (*deliver)(const struct sample *sample);

/* The socket gets nothing but samples, and each is a datagram of its own. */
static void read_sample(int fd, short what, void *arg)
{
	uint32_t buffer[2 * QLB_SAMPLE_MAX / sizeof(uint32_t)];
	const struct nlattr *attrs[QLB_A_SAMPLE_MAX + 1] = {}, *datagram;
	ssize_t len = recv(fd, buffer, sizeof(buffer), MSG_DONTWAIT);
	const struct nlmsghdr *msg = (void *)buffer;

	if (len < 0 || !mnl_nlmsg_ok(msg, len))
		return;
	attr_index(msg, attrs, ARRAY_SIZE(attrs));
	datagram = attrs[QLB_A_SAMPLE_DATAGRAM];
	if (!datagram || mnl_attr_get_payload_len(datagram) <= QLB_CID_MAX)
		return;

	deliver(&(struct sample){
		.service = attr_str(attrs[QLB_A_SAMPLE_SERVICE]),
		.backend = attr_str(attrs[QLB_A_SAMPLE_BACKEND]),
		.client = attr_address(attrs[QLB_A_SAMPLE_CLIENT]),
		.listener = attr_address(attrs[QLB_A_SAMPLE_LISTENER]),
		.datagram = mnl_attr_get_payload(datagram),
		.len = mnl_attr_get_payload_len(datagram),
	});
}

static int ask_for_samples(struct error *err)
{
	int size = SAMPLES_BUFFER;

	if (setsockopt(nl_fd(samples), SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)))
		return error_set(err, -errno, "netlink: %s", strerror(errno));
	nl_start(samples, QLB_CMD_SAMPLE_LISTEN);
	return nl_call(samples, NULL, NULL, err);
}

int channel_open(void (*take)(const struct sample *sample), struct error *err)
{
	int ret;

	if (watcher)
		return 0;
	ret = module_open(&reports, err) ?: module_open(&samples, err) ?: ask_for_samples(err);
	if (ret) {
		channel_close();
		return ret;
	}
	deliver = take;
	watcher = loop_watch_when_idle(nl_fd(samples), read_sample, NULL);
	return 0;
}

void channel_close(void)
{
	loop_forget(watcher);
	nl_close(samples);
	nl_close(reports);
	watcher = NULL;
	samples = NULL;
	reports = NULL;
}

static void put_result(struct nl *nl, const struct search_result *result)
{
	nl_put_str(nl, QLB_A_SEARCH_BACKEND, result->backend);
	nl_put_address(nl, QLB_A_SEARCH_CLIENT, result->client);
	nl_put_address(nl, QLB_A_SEARCH_LISTENER, result->listener);
	nl_put(nl, QLB_A_SEARCH_CID, result->cid, QLB_CID_MAX);
	if (result->owns)
		nl_put_flag(nl, QLB_A_SEARCH_OWNS);
}

int channel_report(const char *service, struct search_report *report,
		   const struct search_result *result, struct error *err)
{
	struct nl *nl = reports;

	nl_start(nl, QLB_CMD_SEARCH_SET);
	nl_put_str(nl, QLB_A_SEARCH_SERVICE, service);
	nl_put_u8(nl, QLB_A_SEARCH_CID_LENGTH, report->cid_length);
	nl_put_u32(nl, QLB_A_SEARCH_BYTES, report->bytes);
	nl_put_u32(nl, QLB_A_SEARCH_STARTED, report->events.started);
	nl_put_u32(nl, QLB_A_SEARCH_FOUND, report->events.found);
	nl_put_u32(nl, QLB_A_SEARCH_COPIES, report->events.copies);
	nl_put_u32(nl, QLB_A_SEARCH_OVER_BUDGET, report->events.over_budget);
	nl_put_u32(nl, QLB_A_SEARCH_VOIDED, report->events.voided);
	nl_put_u32(nl, QLB_A_SEARCH_NO_OWNER, report->events.no_owner);
	if (result)
		put_result(nl, result);
	memset(&report->events, 0, sizeof(report->events));
	return nl_call(nl, NULL, NULL, err);
}
