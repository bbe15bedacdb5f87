// SPDX-License-Identifier: GPL-2.0-only
/* Builds requests, sends them alone or in batches, and reads the replies. */
#include <errno.h>
#include <stdlib.h>

#include "attr.h"
#include "netlink.h"

/* Every request of a batch may be refused, and all refusals must fit the receive buffer. */
#define BATCH_REQUESTS	64
#define BATCH_BYTES	(32 * 1024)
#define EVENTS_BUFFER	(4 << 20)

struct label {
	size_t offset;
	const char *name;
};

struct nl {
	struct mnl_socket *socket;
	uint16_t family;		/* 0 unless it is qlb's */
	uint32_t changes_group, flows_group;
	uint8_t event_cmd;		/* of the group that it has joined */
	uint32_t seq;
	struct refusal refusal;

	/* The unsent requests, the last of which is being built. */
	struct nlmsghdr *requests[BATCH_REQUESTS];
	size_t n_requests;
	struct label *labels;
	size_t n_labels;
	bool overflow;
	uint32_t out[(BATCH_BYTES + NL_REQUEST_MAX) / sizeof(uint32_t)];

	uint32_t in[128 * 1024 / sizeof(uint32_t)];
};

static int socket_error(struct error *err)
{
	return error_set(err, -errno, "netlink: %s", strerror(errno));
}

static struct nlmsghdr *last_request(struct nl *nl)
{
	return nl->requests[nl->n_requests - 1];
}

static size_t offset_of(const struct nl *nl, const void *place)
{
	return (const char *)place - (const char *)nl->out;
}

static size_t unsent_len(struct nl *nl)
{
	return nl->n_requests ? offset_of(nl, mnl_nlmsg_get_payload_tail(last_request(nl))) : 0;
}

void *nl_start_raw(struct nl *nl, uint16_t type, size_t header_len)
{
	struct nlmsghdr *msg = mnl_nlmsg_put_header((char *)nl->out + unsent_len(nl));

	msg->nlmsg_type = type;
	msg->nlmsg_flags = NLM_F_REQUEST;
	msg->nlmsg_seq = ++nl->seq;
	nl->requests[nl->n_requests++] = msg;
	return mnl_nlmsg_put_extra_header(msg, header_len);
}

static void start_generic(struct nl *nl, uint16_t family, uint8_t cmd)
{
	struct genlmsghdr *header = nl_start_raw(nl, family, sizeof(*header));

	header->cmd = cmd;
	header->version = QLB_FAMILY_VERSION;
}

void nl_start(struct nl *nl, uint8_t cmd)
{
	start_generic(nl, nl->family, cmd);
}

void nl_put_named(struct nl *nl, uint16_t type, const char *name, const void *data, size_t len)
{
	*append(nl->labels, nl->n_labels) = (struct label){ unsent_len(nl), name };
	if (len > UINT16_MAX - MNL_ATTR_HDRLEN ||
	    !mnl_attr_put_check(last_request(nl), NL_REQUEST_MAX, type, len, data))
		nl->overflow = true;
}

void nl_put_str_named(struct nl *nl, uint16_t type, const char *name, const char *text)
{
	nl_put_named(nl, type, name, text, strlen(text) + 1);
}

struct nlattr *nl_nest_named(struct nl *nl, uint16_t type, const char *name)
{
	struct nlattr *nest = mnl_nlmsg_get_payload_tail(last_request(nl));

	nl_put_named(nl, type | NLA_F_NESTED, name, "", 0);
	return nest;
}

void nl_nest_end(struct nl *nl, struct nlattr *nest)
{
	if (!nl->overflow)
		mnl_attr_nest_end(last_request(nl), nest);
}

void nl_put_address_named(struct nl *nl, uint16_t type, const char *name,
			  const struct address *address)
{
	struct nlattr *nest = nl_nest_named(nl, type, name);

	if (address->family == AF_INET)
		nl_put(nl, QLB_A_ADDRESS_IPV4, &address->v4, sizeof(address->v4));
	if (address->family == AF_INET6)
		nl_put(nl, QLB_A_ADDRESS_IPV6, &address->v6, sizeof(address->v6));
	if (address->port)
		nl_put_u16(nl, QLB_A_ADDRESS_PORT, htons(address->port));
	if (address->last_port)
		nl_put_u16(nl, QLB_A_ADDRESS_LAST_PORT, htons(address->last_port));
	nl_nest_end(nl, nest);
}

/* Requests may hold keys. */
static void discard_requests(struct nl *nl)
{
	explicit_bzero(nl->out, unsent_len(nl));
	nl->n_requests = 0;
	nl->n_labels = 0;
	nl->overflow = false;
}

static const char *attribute_at(struct nl *nl, uint32_t seq, size_t offset)
{
	for_each(request, nl->requests, nl->n_requests) {
		if ((*request)->nlmsg_seq != seq)
			continue;
		for_each(label, nl->labels, nl->n_labels)
			if (label->offset == offset_of(nl, *request) + offset)
				return label->name;
	}
	return NULL;
}

/* Both NLMSG_ERROR and NLMSG_DONE start with the verdict and end with the extack. */
static int read_verdict(struct nl *nl, const struct nlmsghdr *msg, struct error *err)
{
	size_t header = msg->nlmsg_type == NLMSG_ERROR ? sizeof(struct nlmsgerr) : sizeof(int);
	const struct nlattr *attr;
	int code;

	if (mnl_nlmsg_get_payload_len(msg) < header)
		return error_set(err, -EBADMSG, "netlink: the kernel's answer is cut short");
	code = *(int *)mnl_nlmsg_get_payload(msg);
	if (code >= 0)
		return 0;

	mnl_attr_for_each(attr, msg, header) {
		if (mnl_attr_get_type(attr) == NLMSGERR_ATTR_MSG)
			nl->refusal.cause = attr_str(attr);
		if (mnl_attr_get_type(attr) == NLMSGERR_ATTR_OFFS)
			nl->refusal.attribute = attribute_at(nl, msg->nlmsg_seq, attr_uint(attr));
	}
	/* Outside the qlb family, this is no sign of an old module. */
	if (!nl->family && !nl->refusal.cause && code == -EOPNOTSUPP)
		nl->refusal.cause = strerror(EOPNOTSUPP);
	return refusal_explain(&nl->refusal, code, err);
}

static int receive(struct nl *nl)
{
	int len;

	do {
		len = mnl_socket_recvfrom(nl->socket, nl->in, sizeof(nl->in));
	} while (len < 0 && errno == EINTR);
	return len;
}

static bool is_qlb_message(const struct nl *nl, const struct nlmsghdr *msg, uint8_t cmd)
{
	const struct genlmsghdr *header = mnl_nlmsg_get_payload(msg);

	return nl->family && msg->nlmsg_type == nl->family && header->cmd == cmd;
}

/* Reads up to the last request's verdict, and returns the first refusal. */
static int read_replies(struct nl *nl, nl_reply_fn *reply, void *arg, struct error *err)
{
	bool interrupted = false, done = false;
	int ret = 0;

	while (!done) {
		const struct nlmsghdr *msg = (void *)nl->in;
		int len = receive(nl);

		if (len < 0)
			return socket_error(err);
		for (; mnl_nlmsg_ok(msg, len); msg = mnl_nlmsg_next(msg, &len)) {
			bool verdict = msg->nlmsg_type == NLMSG_ERROR ||
				       msg->nlmsg_type == NLMSG_DONE;

			/* Left over from an exchange that failed midway */
			if (nl->seq - msg->nlmsg_seq >= nl->n_requests)
				continue;
			interrupted |= !!(msg->nlmsg_flags & NLM_F_DUMP_INTR);
			done |= verdict && msg->nlmsg_seq == nl->seq;
			if (ret)
				continue;
			if (verdict)
				ret = read_verdict(nl, msg, err);
			else if (is_qlb_message(nl, msg, QLB_CMD_CULPRIT_NTF))
				refusal_read_culprit(&nl->refusal, msg);
			else if (reply)
				reply(msg, arg);
		}
	}
	if (!ret && interrupted)
		return error_set(err, -EINTR, "the list changed while it was being read");
	return ret;
}

/* The kernel answers a refusal unasked, so only the last request needs @flags. */
static int exchange(struct nl *nl, uint16_t flags, nl_reply_fn *reply, void *arg,
		    struct error *err)
{
	int ret;

	refusal_reset(&nl->refusal);
	last_request(nl)->nlmsg_flags |= flags;
	if (nl->overflow)
		ret = error_set(err, -EMSGSIZE, "the request is too large");
	else if (mnl_socket_sendto(nl->socket, nl->out, unsent_len(nl)) < 0)
		ret = socket_error(err);
	else
		ret = read_replies(nl, reply, arg, err);
	discard_requests(nl);
	return ret;
}

int nl_call(struct nl *nl, nl_reply_fn *reply, void *arg, struct error *err)
{
	return exchange(nl, NLM_F_ACK, reply, arg, err);
}

int nl_create(struct nl *nl, struct error *err)
{
	return exchange(nl, NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE, NULL, NULL, err);
}

int nl_dump(struct nl *nl, nl_reply_fn *reply, void *arg, struct error *err)
{
	return exchange(nl, NLM_F_DUMP, reply, arg, err);
}

int nl_flush(struct nl *nl, struct error *err)
{
	return nl->n_requests ? nl_call(nl, NULL, NULL, err) : 0;
}

int nl_queue(struct nl *nl, struct error *err)
{
	if (nl->n_requests < BATCH_REQUESTS && unsent_len(nl) < BATCH_BYTES)
		return 0;
	return nl_flush(nl, err);
}

const struct culprit *nl_culprit(const struct nl *nl)
{
	return &nl->refusal.culprit;
}

int nl_open_raw(struct nl **opened, int protocol, struct error *err)
{
	struct nl *nl = xcalloc(1, sizeof(*nl));
	int on = 1;

	/* NETLINK_CAP_ACK keeps a refused request, and any key in it, from coming back. */
	*opened = NULL;
	nl->socket = mnl_socket_open2(protocol, SOCK_CLOEXEC);
	if (!nl->socket || mnl_socket_bind(nl->socket, 0, MNL_SOCKET_AUTOPID) ||
	    mnl_socket_setsockopt(nl->socket, NETLINK_CAP_ACK, &on, sizeof(on)) ||
	    mnl_socket_setsockopt(nl->socket, NETLINK_EXT_ACK, &on, sizeof(on))) {
		int ret = socket_error(err);

		nl_close(nl);
		return ret;
	}
	*opened = nl;
	return 0;
}

static void read_family(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *attr, *group;
	struct nl *nl = arg;

	attr_for_each(attr, msg) {
		if (mnl_attr_get_type(attr) == CTRL_ATTR_FAMILY_ID)
			nl->family = attr_uint(attr);
		if (mnl_attr_get_type(attr) != CTRL_ATTR_MCAST_GROUPS)
			continue;
		mnl_attr_for_each_nested(group, attr) {
			const char *name = attr_str(attr_find(group, CTRL_ATTR_MCAST_GRP_NAME));
			uint32_t id = attr_uint(attr_find(group, CTRL_ATTR_MCAST_GRP_ID));

			if (!strcmp(name, QLB_MCGRP_CHANGES))
				nl->changes_group = id;
			if (!strcmp(name, QLB_MCGRP_FLOWS))
				nl->flows_group = id;
		}
	}
}

int nl_open(struct nl **nl, struct error *err)
{
	int ret = nl_open_raw(nl, NETLINK_GENERIC, err);

	if (ret)
		return ret;
	start_generic(*nl, GENL_ID_CTRL, CTRL_CMD_GETFAMILY);
	nl_put_str(*nl, CTRL_ATTR_FAMILY_NAME, QLB_FAMILY_NAME);
	ret = nl_call(*nl, read_family, *nl, err);
	if (ret) {
		nl_close(*nl);
		*nl = NULL;
	}
	return ret == -ENOENT ? refusal_explain_no_module(err) : ret;
}

static void read_family_if_qlb(const struct nlmsghdr *msg, void *nl)
{
	const struct nlattr *a[__CTRL_ATTR_MAX] = {};

	attr_index(msg, a, ARRAY_SIZE(a));
	if (!strcmp(attr_str(a[CTRL_ATTR_FAMILY_NAME]), QLB_FAMILY_NAME))
		read_family(msg, nl);
}

/* Asking for a family by its name loads its module, and listing the families does not. */
int nl_open_if_loaded(struct nl **nl, struct error *err)
{
	int ret = nl_open_raw(nl, NETLINK_GENERIC, err);

	if (ret)
		return ret;
	start_generic(*nl, GENL_ID_CTRL, CTRL_CMD_GETFAMILY);
	ret = nl_dump(*nl, read_family_if_qlb, *nl, err);
	if (!ret && !(*nl)->family)
		ret = error_set(err, -ENOENT, "the qlb module is not loaded");
	if (ret) {
		nl_close(*nl);
		*nl = NULL;
	}
	return ret;
}

void nl_close(struct nl *nl)
{
	if (!nl)
		return;
	discard_requests(nl);
	if (nl->socket)
		mnl_socket_close(nl->socket);
	free(nl->labels);
	free(nl);
}

int nl_fd(const struct nl *nl)
{
	return mnl_socket_get_fd(nl->socket);
}

static int subscribe(struct nl *nl, uint32_t group, uint8_t cmd, struct error *err)
{
	int size = EVENTS_BUFFER, ret;

	/* A caller without privilege gets the usual explanation. */
	nl_start(nl, QLB_CMD_CONFIG_GET);
	ret = nl_call(nl, NULL, NULL, err);
	if (ret)
		return ret;
	if (setsockopt(nl_fd(nl), SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)) ||
	    mnl_socket_setsockopt(nl->socket, NETLINK_ADD_MEMBERSHIP, &group, sizeof(group)))
		return socket_error(err);
	nl->event_cmd = cmd;
	return 0;
}

int nl_subscribe(struct nl *nl, struct error *err)
{
	return subscribe(nl, nl->changes_group, QLB_CMD_CHANGE_NTF, err);
}

int nl_subscribe_flows(struct nl *nl, struct error *err)
{
	if (!nl->flows_group)
		return error_set(err, -EOPNOTSUPP,
				 "the loaded module is too old to report flows; reload it");
	return subscribe(nl, nl->flows_group, QLB_CMD_FLOW_NTF, err);
}

int nl_read_events(struct nl *nl, nl_reply_fn *event, void *arg, struct error *err)
{
	const struct nlmsghdr *msg = (void *)nl->in;
	int len = receive(nl);

	if (len < 0)
		return socket_error(err);
	for (; mnl_nlmsg_ok(msg, len); msg = mnl_nlmsg_next(msg, &len))
		if (event && is_qlb_message(nl, msg, nl->event_cmd))
			event(msg, arg);
	return 0;
}
