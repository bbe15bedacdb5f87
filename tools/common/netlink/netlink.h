/* SPDX-License-Identifier: GPL-2.0-only */
/* The netlink client of qlbadm and qlbd. */
#ifndef QLB_TOOLS_NETLINK_H
#define QLB_TOOLS_NETLINK_H

#include <libmnl/libmnl.h>
#include <linux/qlb.h>
#include <string.h>

#include "common/util/address.h"
#include "refusal.h"

/*
 * A blocking netlink client. Build a request with nl_start() and nl_put*(), then
 * send it with nl_call(), nl_dump() or nl_queue(). Functions that can fail return
 * 0 or a negative errno, and explain it in @err.
 */
struct nl;

/*
 * Opens the qlb family, which loads the module if it is installed. ENOENT means
 * that it is not, and ENOEXEC that it is but the kernel did not load it.
 */
int nl_open(struct nl **nl, struct error *err);
/* The same, but it never loads the module. ENOENT means that the module is not loaded. */
int nl_open_if_loaded(struct nl **nl, struct error *err);
/* Opens another protocol, such as NETLINK_NETFILTER; build with nl_start_raw(). */
int nl_open_raw(struct nl **nl, int protocol, struct error *err);
void nl_close(struct nl *nl);

/* No request may be larger. */
#define NL_REQUEST_MAX (128 * 1024)

void nl_start(struct nl *nl, uint8_t cmd);
/* Returns the zeroed family header of @header_len bytes. */
void *nl_start_raw(struct nl *nl, uint16_t type, size_t header_len);

/* The macros keep each constant's name, so that a refusal can name the attribute. */
void nl_put_named(struct nl *nl, uint16_t type, const char *name, const void *data, size_t len);
void nl_put_str_named(struct nl *nl, uint16_t type, const char *name, const char *text);
void nl_put_address_named(struct nl *nl, uint16_t type, const char *name,
			  const struct address *address);
struct nlattr *nl_nest_named(struct nl *nl, uint16_t type, const char *name);
void nl_nest_end(struct nl *nl, struct nlattr *nest);

#define nl_put(nl, type, data, len)	nl_put_named(nl, type, #type, data, len)
#define nl_put_flag(nl, type)		nl_put_named(nl, type, #type, "", 0)
#define nl_put_u8(nl, type, value)	nl_put_named(nl, type, #type, &(uint8_t){ value }, 1)
#define nl_put_u16(nl, type, value)	nl_put_named(nl, type, #type, &(uint16_t){ value }, 2)
#define nl_put_u32(nl, type, value)	nl_put_named(nl, type, #type, &(uint32_t){ value }, 4)
#define nl_put_str(nl, type, text)	nl_put_str_named(nl, type, #type, text)
#define nl_put_address(nl, type, a)	nl_put_address_named(nl, type, #type, a)
#define nl_nest(nl, type)		nl_nest_named(nl, type, #type)

typedef void nl_reply_fn(const struct nlmsghdr *msg, void *arg);

/* Sends the request and waits for the verdict. @reply may be NULL. */
int nl_call(struct nl *nl, nl_reply_fn *reply, void *arg, struct error *err);
/* The same, for a request to routing that makes or replaces an object. */
int nl_create(struct nl *nl, struct error *err);
/* EINTR means that the list changed midway: discard the replies and ask again. */
int nl_dump(struct nl *nl, nl_reply_fn *reply, void *arg, struct error *err);
/* Batches requests that have no reply. Either call may return an earlier one's refusal. */
int nl_queue(struct nl *nl, struct error *err);
int nl_flush(struct nl *nl, struct error *err);

/* What the last refusal blamed. */
const struct culprit *nl_culprit(const struct nl *nl);

/* Turns the socket into a listener for QLB_CMD_CHANGE_NTF; make no more requests on it. */
int nl_subscribe(struct nl *nl, struct error *err);
/* The same for QLB_CMD_FLOW_NTF, which QLB_CMD_FLOW_WATCH on another socket then turns on. */
int nl_subscribe_flows(struct nl *nl, struct error *err);
int nl_fd(const struct nl *nl);
/* Waits for one datagram of events. ENOBUFS means that some were lost. */
int nl_read_events(struct nl *nl, nl_reply_fn *event, void *arg, struct error *err);

#endif
