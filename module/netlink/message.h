/* SPDX-License-Identifier: GPL-2.0-only */
/* What the netlink operations have in common. */
#ifndef QLB_NETLINK_H
#define QLB_NETLINK_H

#include "compat/genetlink.h"
#include "control/namespaces.h"
#include "gen.h"

/* Where the cause of a refusal lies. Any part may be NULL. */
struct qlb_culprit {
	const struct qlb_service *service;
	const struct qlb_backend *backend;
	const struct qlb_cid_spec *layout;
	const struct qlb_endpoint *address;
	const struct qlb_server_id *server_id;
	const struct qlb_service *other_service;
	const struct qlb_backend *other_backend;
};

/* These tell the caller @cause, which must be static, and return @err. */
int qlb_nl_refuse(struct genl_info *info, int err, const char *cause,
		  const struct qlb_culprit *culprit);
int qlb_nl_refuse_attr(struct genl_info *info, int err, const char *cause,
		       const struct nlattr *attr);

#define qlb_refuse(info, err, cause, ...) \
	qlb_nl_refuse(info, err, cause, &(struct qlb_culprit){ __VA_ARGS__ })

/* The request's next attribute of @type after @previous, or with NULL its first. */
const struct nlattr *qlb_nl_next(const struct genl_info *info, int type,
				 const struct nlattr *previous);

#define qlb_nl_for_each(attr, info, type) \
	for (attr = qlb_nl_next(info, type, NULL); attr; attr = qlb_nl_next(info, type, attr))

static inline u8 qlb_nl_u8(const struct nlattr *attr)
{
	return attr ? nla_get_u8(attr) : 0;
}

static inline u32 qlb_nl_u32(const struct nlattr *attr, u32 fallback)
{
	return attr ? nla_get_u32(attr) : fallback;
}

/* These explain their failures. The pointers are ERR_PTR()s then. */
const char *qlb_nl_name(struct genl_info *info, int type);
struct qlb_service *qlb_nl_service(struct genl_info *info, const struct qlb_config *config,
				   int type);
struct qlb_service *qlb_nl_service_to_edit(struct genl_info *info, struct qlb_config *config,
					   int type);
int qlb_nl_endpoint(struct genl_info *info, const struct nlattr *nest, u8 protocol,
		    struct qlb_endpoint *endpoint);

/* These return zero, or -EMSGSIZE. */
int qlb_nl_put_endpoint(struct sk_buff *skb, int type, const struct qlb_endpoint *endpoint);
int qlb_nl_put_server_id(struct sk_buff *skb, int type, const struct qlb_server_id *id);
int qlb_nl_put_age(struct sk_buff *skb, int type, unsigned long since, int pad);
int qlb_nl_put_traffic(struct sk_buff *skb, int type, const struct qlb_service *service,
		       const struct qlb_traffic __percpu *traffic);

/* Calls @operation with the namespace's mutex held. */
int qlb_nl_locked(struct genl_info *info,
		  int (*operation)(struct genl_info *info, struct qlb_net *qn));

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

/* Lists the service that the request's attribute of @type names, or else each one. */
int qlb_nl_dump(struct sk_buff *skb, struct netlink_callback *cb, int type, qlb_nl_list *list);

#endif
