/* SPDX-License-Identifier: GPL-2.0-only */
/* What the netlink operations have in common. */
#ifndef QLB_NETLINK_H
#define QLB_NETLINK_H

#include "compat/genetlink.h"
#include "control/draft.h"
#include "core/namespace.h"
#include "gen.h"

/* A request that is being served. */
struct qlb_request {
	struct genl_info *info;
	struct qlb_net *qn;
	struct qlb_config *config;	/* in force when the request began */
	bool committed;			/* it has put another in force */
	bool overtaken;			/* its commit must wait for the end of another's */
	struct qlb_refusal refusal;
};

/* Sets up @req, and takes its namespace's mutex. */
void qlb_nl_lock(struct qlb_request *req, struct genl_info *info);
/* Releases the mutex, finishes any commit, tells the caller of any refusal, and returns @err. */
int qlb_nl_unlock(struct qlb_request *req, int err);
/* Calls @operation between those two. */
int qlb_nl_locked(struct genl_info *info, int (*operation)(struct qlb_request *req));
/* The same with only the health mutex, and with no lock at all. Neither waits for a commit. */
int qlb_nl_health_locked(struct genl_info *info, int (*operation)(struct qlb_request *req));
int qlb_nl_unlocked(struct genl_info *info, int (*operation)(struct qlb_request *req));

/* For a fault in one attribute, which the caller is pointed to. */
int qlb_nl_refuse_attr(struct qlb_request *req, int err, const char *cause,
		       const struct nlattr *attr);

/* The request's next attribute of @type after @previous, or with NULL its first. */
const struct nlattr *qlb_nl_next(const struct genl_info *info, int type,
				 const struct nlattr *previous);

#define qlb_nl_for_each(attr, info, type) \
	for (attr = qlb_nl_next(info, type, NULL); attr; attr = qlb_nl_next(info, type, attr))

unsigned int qlb_nl_count(const struct genl_info *info, int type);
u8 qlb_nl_u8(const struct nlattr *attr);
u32 qlb_nl_u32(const struct nlattr *attr, u32 fallback);
/* The time in jiffies that lies an age in milliseconds back; zero without the attribute. */
unsigned long qlb_nl_time(const struct nlattr *age);

/* These fill in the refusal when they fail. The pointers are ERR_PTR()s then. */
const char *qlb_nl_name(struct qlb_request *req, int type);
struct qlb_service *qlb_nl_running_service(struct qlb_request *req, int type);
struct qlb_draft_service *qlb_nl_draft_service(struct qlb_request *req, struct qlb_draft *draft,
					       int type);
int qlb_nl_endpoint(struct qlb_request *req, const struct nlattr *nest, u8 protocol,
		    struct qlb_endpoint *endpoint);
/* The same, where it may be the start of a range. If it is not, @last_port is set to zero. */
int qlb_nl_range(struct qlb_request *req, const struct nlattr *nest, u8 protocol,
		 struct qlb_endpoint *endpoint, __be16 *last_port);

/* These return zero, or -EMSGSIZE. */
int qlb_nl_put_endpoint(struct sk_buff *skb, int type, const struct qlb_endpoint *endpoint);
int qlb_nl_put_range(struct sk_buff *skb, int type, const struct qlb_endpoint *endpoint,
		     u16 last_port);
int qlb_nl_put_server_id(struct sk_buff *skb, int type, const struct qlb_server_id *id);
int qlb_nl_put_age(struct sk_buff *skb, int type, unsigned long since, int pad);
int qlb_nl_put_traffic(struct sk_buff *skb, int type, const struct qlb_service *service,
		       const struct qlb_backend *backend);

typedef int qlb_nl_fill(struct sk_buff *skb, const void *data);

int qlb_nl_reply(struct genl_info *info, qlb_nl_fill *fill, const void *data);
int qlb_nl_dump_message(struct sk_buff *skb, struct netlink_callback *cb, qlb_nl_fill *fill,
			const void *data);

/* A dump's place: at an item of a service. */
struct qlb_cursor {
	const struct qlb_config *config;
	const struct qlb_service *service;
	unsigned int item;
};

/* Puts the service's items from the cursor on, and advances it. */
typedef int qlb_nl_list(struct sk_buff *skb, struct netlink_callback *cb,
			struct qlb_cursor *cursor);

/*
 * Lists the service that the request's attribute of @type names, or else each one.
 * The operation must end with qlb_nl_dump_done().
 */
int qlb_nl_dump(struct sk_buff *skb, struct netlink_callback *cb, int type, qlb_nl_list *list);

#endif
