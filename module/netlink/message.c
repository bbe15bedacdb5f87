// SPDX-License-Identifier: GPL-2.0-only
/* What the netlink operations have in common: attributes, refusals, replies and dumps. */

#include <linux/ctype.h>

#include "message.h"

int qlb_nl_locked(struct genl_info *info,
		  int (*operation)(struct genl_info *info, struct qlb_net *qn))
{
	struct qlb_net *qn = qlb_net(genl_info_net(info));
	int err;

	mutex_lock(&qn->lock);
	err = operation(info, qn);
	mutex_unlock(&qn->lock);
	return err;
}

static int send(struct genl_info *info, u8 cmd, qlb_nl_fill *fill, const void *data)
{
	struct sk_buff *skb = genlmsg_new(GENLMSG_DEFAULT_SIZE, GFP_KERNEL);
	void *header;

	if (!skb)
		return -ENOMEM;

	header = genlmsg_put_reply(skb, info, &qlb_nl_family, 0, cmd);
	if (!header || fill(skb, data)) {
		nlmsg_free(skb);
		return -EMSGSIZE;
	}
	genlmsg_end(skb, header);
	return genlmsg_reply(skb, info);
}

int qlb_nl_reply(struct genl_info *info, qlb_nl_fill *fill, const void *data)
{
	return send(info, info->genlhdr->cmd, fill, data);
}

static int put_culprit(struct sk_buff *skb, const void *data)
{
	const struct qlb_culprit *c = data;

	if ((c->service && nla_put_string(skb, QLB_A_CULPRIT_SERVICE, c->service->name)) ||
	    (c->backend && nla_put_string(skb, QLB_A_CULPRIT_BACKEND, c->backend->name)) ||
	    (c->layout && nla_put_u8(skb, QLB_A_CULPRIT_CONFIG_ID, c->layout->config_id)) ||
	    (c->address && qlb_nl_put_endpoint(skb, QLB_A_CULPRIT_ADDRESS, c->address)) ||
	    (c->server_id && qlb_nl_put_server_id(skb, QLB_A_CULPRIT_SERVER_ID, c->server_id)) ||
	    (c->other_service &&
	     nla_put_string(skb, QLB_A_CULPRIT_OTHER_SERVICE, c->other_service->name)) ||
	    (c->other_backend &&
	     nla_put_string(skb, QLB_A_CULPRIT_OTHER_BACKEND, c->other_backend->name)))
		return -EMSGSIZE;
	return 0;
}

int qlb_nl_refuse_attr(struct genl_info *info, int err, const char *cause,
		       const struct nlattr *attr)
{
	/* The macro for this takes only a literal. */
	info->extack->_msg = cause;
	NL_SET_BAD_ATTR(info->extack, attr);
	return err;
}

/* Names do not fit in extack, which before Linux 6.2 holds only static text. */
int qlb_nl_refuse(struct genl_info *info, int err, const char *cause,
		  const struct qlb_culprit *culprit)
{
	send(info, QLB_CMD_CULPRIT_NTF, put_culprit, culprit);
	return qlb_nl_refuse_attr(info, err, cause, NULL);
}

const struct nlattr *qlb_nl_next(const struct genl_info *info, int type,
				 const struct nlattr *previous)
{
	const struct nlattr *attr = previous ?: nlmsg_attrdata(info->nlhdr, GENL_HDRLEN);
	int left = (const char *)info->nlhdr + info->nlhdr->nlmsg_len - (const char *)attr;

	for (; nla_ok(attr, left); attr = nla_next(attr, &left))
		if (attr != previous && nla_type(attr) == type)
			return attr;
	return NULL;
}

/* Such a name needs no quoting in a shell, a metric's label or a trace. */
static bool is_name(const char *name)
{
	if (!*name || *name == '-')
		return false;

	for (; *name; name++)
		if (!(isascii(*name) && isalnum(*name)) && !strchr("_.-:@", *name))
			return false;
	return true;
}

const char *qlb_nl_name(struct genl_info *info, int type)
{
	const struct nlattr *attr = info->attrs[type];

	if (GENL_REQ_ATTR_CHECK(info, type))
		return ERR_PTR(qlb_nl_refuse_attr(info, -EINVAL, "a name is missing", NULL));
	if (!is_name(nla_data(attr)))
		return ERR_PTR(qlb_nl_refuse_attr(info, -EINVAL,
						  "a name is made of letters, digits and _.-:@ and does not start with -",
						  attr));
	return nla_data(attr);
}

struct qlb_service *qlb_nl_service(struct genl_info *info, const struct qlb_config *config,
				   int type)
{
	const char *name = qlb_nl_name(info, type);

	if (IS_ERR(name))
		return ERR_CAST(name);
	return qlb_config_find(config, name) ?:
	       ERR_PTR(qlb_nl_refuse_attr(info, -ENOENT, "no such service", NULL));
}

struct qlb_service *qlb_nl_service_to_edit(struct genl_info *info, struct qlb_config *config,
					   int type)
{
	struct qlb_service *service = qlb_nl_service(info, config, type);

	return IS_ERR(service) ? service : qlb_config_edit(config, service->name);
}

int qlb_nl_endpoint(struct genl_info *info, const struct nlattr *nest, u8 protocol,
		    struct qlb_endpoint *endpoint)
{
	struct nlattr *attrs[QLB_A_ADDRESS_MAX + 1], *ipv4, *ipv6, *port;
	int err;

	err = nla_parse_nested(attrs, QLB_A_ADDRESS_MAX, nest, qlb_address_nl_policy, info->extack);
	if (err)
		return err;

	ipv4 = attrs[QLB_A_ADDRESS_IPV4];
	ipv6 = attrs[QLB_A_ADDRESS_IPV6];
	port = attrs[QLB_A_ADDRESS_PORT];
	if (!ipv4 == !ipv6)
		return qlb_nl_refuse_attr(info, -EINVAL, "an address is either IPv4 or IPv6", nest);

	*endpoint = qlb_endpoint(ipv6, nla_data(ipv6 ?: ipv4), port ? nla_get_be16(port) : 0,
				 protocol);
	return 0;
}

int qlb_nl_put_endpoint(struct sk_buff *skb, int type, const struct qlb_endpoint *endpoint)
{
	struct nlattr *nest = nla_nest_start(skb, type);

	if (!nest ||
	    (qlb_is_v6(endpoint) ? nla_put_in6_addr(skb, QLB_A_ADDRESS_IPV6, &endpoint->addr.in6) :
				   nla_put_in_addr(skb, QLB_A_ADDRESS_IPV4, endpoint->addr.ip)) ||
	    (endpoint->port && nla_put_be16(skb, QLB_A_ADDRESS_PORT, endpoint->port)))
		return -EMSGSIZE;

	nla_nest_end(skb, nest);
	return 0;
}

int qlb_nl_put_server_id(struct sk_buff *skb, int type, const struct qlb_server_id *id)
{
	return nla_put(skb, type, qlb_server_id_len(id), id->bytes);
}

int qlb_nl_put_age(struct sk_buff *skb, int type, unsigned long since, int pad)
{
	return nla_put_u64_64bit(skb, type, jiffies64_to_msecs(max_t(long, jiffies - since, 0)),
				 pad);
}

static int put_volume(struct sk_buff *skb, int packets_type, int bytes_type,
		      const struct qlb_volume __percpu *volume)
{
	return nla_put_u64_64bit(skb, packets_type, qlb_sum(&volume->packets), QLB_A_TRAFFIC_PAD) ?:
	       nla_put_u64_64bit(skb, bytes_type, qlb_sum(&volume->bytes), QLB_A_TRAFFIC_PAD);
}

static int put_traffic_of(struct sk_buff *skb, int type, const struct qlb_service *service,
			  const struct qlb_traffic __percpu *traffic, bool v6, u8 protocol)
{
	const struct qlb_volume __percpu *volumes = traffic->of[v6][protocol == IPPROTO_TCP];
	struct nlattr *nest;

	if (!qlb_service_listener(service, v6, protocol) && !qlb_sum(&volumes[QLB_IN].packets))
		return 0;

	nest = nla_nest_start(skb, type);
	if (!nest || nla_put_u8(skb, QLB_A_TRAFFIC_FAMILY, qlb_family(v6)) ||
	    nla_put_u8(skb, QLB_A_TRAFFIC_PROTOCOL, protocol) ||
	    put_volume(skb, QLB_A_TRAFFIC_IN_PACKETS, QLB_A_TRAFFIC_IN_BYTES, &volumes[QLB_IN]) ||
	    put_volume(skb, QLB_A_TRAFFIC_OUT_PACKETS, QLB_A_TRAFFIC_OUT_BYTES, &volumes[QLB_OUT]))
		return -EMSGSIZE;

	nla_nest_end(skb, nest);
	return 0;
}

/* For each family and protocol that has a listener, or has had traffic. */
int qlb_nl_put_traffic(struct sk_buff *skb, int type, const struct qlb_service *service,
		       const struct qlb_traffic __percpu *traffic)
{
	return put_traffic_of(skb, type, service, traffic, false, IPPROTO_UDP) ?:
	       put_traffic_of(skb, type, service, traffic, true, IPPROTO_UDP) ?:
	       put_traffic_of(skb, type, service, traffic, false, IPPROTO_TCP) ?:
	       put_traffic_of(skb, type, service, traffic, true, IPPROTO_TCP);
}

int qlb_nl_dump_message(struct sk_buff *skb, struct netlink_callback *cb, qlb_nl_fill *fill,
			const void *data)
{
	const struct genlmsghdr *request = nlmsg_data(cb->nlh);
	void *header = genlmsg_put(skb, NETLINK_CB(cb->skb).portid, cb->nlh->nlmsg_seq,
				   &qlb_nl_family, NLM_F_MULTI, request->cmd);

	if (!header || fill(skb, data)) {
		genlmsg_cancel(skb, header);
		return -EMSGSIZE;
	}
	genl_dump_check_consistent(cb, header);
	genlmsg_end(skb, header);
	return 0;
}

static int list_all(struct sk_buff *skb, struct netlink_callback *cb, struct qlb_cursor *cursor,
		    qlb_nl_list *list)
{
	long *at = &cb->args[1];
	int err;

	for (; *at < cursor->config->service_count; ++*at) {
		cursor->service = cursor->config->services[*at];
		err = list(skb, cb, cursor);
		if (err)
			return err;
		cursor->item = 0;
	}
	return 0;
}

int qlb_nl_dump(struct sk_buff *skb, struct netlink_callback *cb, int type, qlb_nl_list *list)
{
	const struct nlattr *name = genl_info_dump(cb)->attrs[type];
	struct qlb_net *qn = qlb_net(sock_net(skb->sk));
	struct qlb_cursor cursor = { .item = cb->args[0] };
	int err = -ENOENT;

	mutex_lock(&qn->lock);
	cursor.config = qlb_running(qn);
	cb->seq = cursor.config->generation + 1;	/* zero would turn the check off */
	cursor.service = name ? qlb_config_find(cursor.config, nla_data(name)) : NULL;
	if (!name)
		err = list_all(skb, cb, &cursor, list);
	else if (cursor.service)
		err = list(skb, cb, &cursor);
	else
		NL_SET_ERR_MSG(cb->extack, "no such service");
	mutex_unlock(&qn->lock);

	cb->args[0] = cursor.item;
	return err == -EMSGSIZE && skb->len ? skb->len : err;
}
