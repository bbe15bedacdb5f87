// SPDX-License-Identifier: GPL-2.0-only
/* What the netlink operations have in common: attributes, refusals, replies and dumps. */

#include "control/config.h"
#include "control/namespaces.h"
#include "message.h"
#include "snapshot.h"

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

static int put_name(struct sk_buff *skb, int type, const char *name)
{
	return *name ? nla_put_string(skb, type, name) : 0;
}

static int put_culprit(struct sk_buff *skb, const void *data)
{
	const struct qlb_refusal *r = data;

	if (put_name(skb, QLB_A_CULPRIT_SERVICE, r->service) ||
	    put_name(skb, QLB_A_CULPRIT_BACKEND, r->backend) ||
	    (r->has_layout && nla_put_u8(skb, QLB_A_CULPRIT_CONFIG_ID, r->layout.config_id)) ||
	    (r->address.family && qlb_nl_put_endpoint(skb, QLB_A_CULPRIT_ADDRESS, &r->address)) ||
	    (qlb_server_id_len(&r->server_id) &&
	     qlb_nl_put_server_id(skb, QLB_A_CULPRIT_SERVER_ID, &r->server_id)) ||
	    put_name(skb, QLB_A_CULPRIT_OTHER_SERVICE, r->other_service) ||
	    put_name(skb, QLB_A_CULPRIT_OTHER_BACKEND, r->other_backend) ||
	    put_name(skb, QLB_A_CULPRIT_OWNER, r->owner))
		return -EMSGSIZE;
	return 0;
}

static void start_request(struct qlb_request *req, struct genl_info *info)
{
	*req = (struct qlb_request){ .info = info, .qn = qlb_net(genl_info_net(info)) };
}

static int end_request(struct qlb_request *req, int err)
{
	if (!err || !req->refusal.cause)
		return err;

	/* Names do not fit in extack, which before Linux 6.2 holds only static text. */
	if (*req->refusal.service)
		send(req->info, QLB_CMD_CULPRIT_NTF, put_culprit, &req->refusal);
	/* The macro for this takes only a literal. */
	req->info->extack->_msg = req->refusal.cause;
	return err;
}

void qlb_nl_lock(struct qlb_request *req, struct genl_info *info)
{
	start_request(req, info);
	mutex_lock(&req->qn->lock);
	req->config = qlb_running(req->qn);
}

int qlb_nl_unlock(struct qlb_request *req, int err)
{
	mutex_unlock(&req->qn->lock);
	if (req->committed)
		qlb_net_retire(req->qn, req->config);
	else if (req->overtaken)
		synchronize_net();
	return end_request(req, err);
}

int qlb_nl_locked(struct genl_info *info, int (*operation)(struct qlb_request *req))
{
	struct qlb_request req;

	qlb_nl_lock(&req, info);
	return qlb_nl_unlock(&req, operation(&req));
}

int qlb_nl_health_locked(struct genl_info *info, int (*operation)(struct qlb_request *req))
{
	struct qlb_request req;
	int err;

	start_request(&req, info);
	mutex_lock(&req.qn->health_lock);
	req.config = qlb_running(req.qn);
	err = end_request(&req, operation(&req));
	mutex_unlock(&req.qn->health_lock);
	return err;
}

int qlb_nl_unlocked(struct genl_info *info, int (*operation)(struct qlb_request *req))
{
	struct qlb_request req;
	int err;

	start_request(&req, info);
	req.config = qlb_config_get_running(req.qn);
	err = end_request(&req, operation(&req));
	qlb_config_put(req.config);
	return err;
}

int qlb_nl_refuse_attr(struct qlb_request *req, int err, const char *cause,
		       const struct nlattr *attr)
{
	NL_SET_BAD_ATTR(req->info->extack, attr);
	return qlb_refuse(&req->refusal, err, cause);
}

u8 qlb_nl_u8(const struct nlattr *attr)
{
	return attr ? nla_get_u8(attr) : 0;
}

u32 qlb_nl_u32(const struct nlattr *attr, u32 fallback)
{
	return attr ? nla_get_u32(attr) : fallback;
}

/* Longer than any timeout, yet short enough for jiffies of 32 bits to compare. */
#define AGE_MAX_MS	(20 * QLB_TIMEOUT_MAX)

unsigned long qlb_nl_time(const struct nlattr *age)
{
	return age ? jiffies - 1 - msecs_to_jiffies(min_t(u64, nla_get_u64(age), AGE_MAX_MS)) : 0;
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

unsigned int qlb_nl_count(const struct genl_info *info, int type)
{
	const struct nlattr *attr;
	unsigned int count = 0;

	qlb_nl_for_each(attr, info, type)
		count++;
	return count;
}

const char *qlb_nl_name(struct qlb_request *req, int type)
{
	const struct nlattr *attr = req->info->attrs[type];
	const char *fault;

	fault = GENL_REQ_ATTR_CHECK(req->info, type) ? "a name is missing" :
						       qlb_name_fault(nla_data(attr));
	return fault ? ERR_PTR(qlb_nl_refuse_attr(req, -EINVAL, fault, attr)) : nla_data(attr);
}

struct qlb_service *qlb_nl_running_service(struct qlb_request *req, int type)
{
	const char *name = qlb_nl_name(req, type);

	if (IS_ERR(name))
		return ERR_CAST(name);
	return qlb_service_by_name(req->config, name) ?:
	       ERR_PTR(qlb_refuse(&req->refusal, -ENOENT, "no such service"));
}

struct qlb_draft_service *qlb_nl_draft_service(struct qlb_request *req, struct qlb_draft *draft,
					       int type)
{
	const char *name = qlb_nl_name(req, type);

	return IS_ERR(name) ? ERR_CAST(name) : qlb_draft_edit_service(draft, name, &req->refusal);
}

int qlb_nl_range(struct qlb_request *req, const struct nlattr *nest, u8 protocol,
		 struct qlb_endpoint *endpoint, __be16 *last_port)
{
	struct nlattr *attrs[QLB_A_ADDRESS_MAX + 1], *ipv4, *ipv6, *port, *last;
	int err;

	err = nla_parse_nested(attrs, QLB_A_ADDRESS_MAX, nest, qlb_address_nl_policy,
			       req->info->extack);
	if (err)
		return err;

	ipv4 = attrs[QLB_A_ADDRESS_IPV4];
	ipv6 = attrs[QLB_A_ADDRESS_IPV6];
	port = attrs[QLB_A_ADDRESS_PORT];
	if (!ipv4 == !ipv6)
		return qlb_nl_refuse_attr(req, -EINVAL, "an address is either IPv4 or IPv6", nest);

	*endpoint = qlb_endpoint(ipv6, nla_data(ipv6 ?: ipv4), port ? nla_get_be16(port) : 0,
				 protocol);
	last = attrs[QLB_A_ADDRESS_LAST_PORT];
	*last_port = last ? nla_get_be16(last) : 0;
	return last && !*last_port ? qlb_nl_refuse_attr(req, -EINVAL, "no port is 0", last) : 0;
}

int qlb_nl_endpoint(struct qlb_request *req, const struct nlattr *nest, u8 protocol,
		    struct qlb_endpoint *endpoint)
{
	__be16 last_port;
	int err = qlb_nl_range(req, nest, protocol, endpoint, &last_port);

	if (!err && last_port)
		return qlb_nl_refuse_attr(req, -EINVAL, "it takes no range of ports", nest);
	return err;
}

int qlb_nl_put_range(struct sk_buff *skb, int type, const struct qlb_endpoint *endpoint,
		     u16 last_port)
{
	struct nlattr *nest = nla_nest_start(skb, type);

	if (!nest ||
	    (qlb_is_v6(endpoint) ? nla_put_in6_addr(skb, QLB_A_ADDRESS_IPV6, &endpoint->addr.in6) :
				   nla_put_in_addr(skb, QLB_A_ADDRESS_IPV4, endpoint->addr.ip)) ||
	    (endpoint->port && nla_put_be16(skb, QLB_A_ADDRESS_PORT, endpoint->port)) ||
	    (last_port && nla_put_be16(skb, QLB_A_ADDRESS_LAST_PORT, htons(last_port))))
		return -EMSGSIZE;

	nla_nest_end(skb, nest);
	return 0;
}

int qlb_nl_put_endpoint(struct sk_buff *skb, int type, const struct qlb_endpoint *endpoint)
{
	return qlb_nl_put_range(skb, type, endpoint, 0);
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
			  const struct qlb_backend *backend, bool v6, u8 protocol)
{
	const struct qlb_volume __percpu *volumes;
	bool tcp = protocol == IPPROTO_TCP;
	struct nlattr *nest;

	if (backend && !backend->cpu.traffic[v6][tcp])
		return 0;

	volumes = backend ? backend->cpu.traffic[v6][tcp]->volumes :
			    service->stats->traffic.of[v6][tcp];
	if (!qlb_first_listener(&service->set, v6, protocol) && !qlb_sum(&volumes[QLB_IN].packets))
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

/* The backend's, or with NULL the service's, for each kind of listener that it has or had. */
int qlb_nl_put_traffic(struct sk_buff *skb, int type, const struct qlb_service *service,
		       const struct qlb_backend *backend)
{
	return put_traffic_of(skb, type, service, backend, false, IPPROTO_UDP) ?:
	       put_traffic_of(skb, type, service, backend, true, IPPROTO_UDP) ?:
	       put_traffic_of(skb, type, service, backend, false, IPPROTO_TCP) ?:
	       put_traffic_of(skb, type, service, backend, true, IPPROTO_TCP);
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
	genlmsg_end(skb, header);
	return 0;
}

/* What a dump keeps from one datagram to the next. It starts zeroed. */
struct dump {
	struct qlb_config *config;
	unsigned int service, item;
};

static struct dump *dump_of(struct netlink_callback *cb)
{
	BUILD_BUG_ON(sizeof(struct dump) > sizeof(cb->ctx));
	return (struct dump *)cb->ctx;
}

static int list_all(struct sk_buff *skb, struct netlink_callback *cb, struct qlb_cursor *cursor,
		    qlb_nl_list *list)
{
	struct dump *dump = dump_of(cb);
	int err;

	for (; dump->service < cursor->config->service_count; dump->service++) {
		cursor->service = cursor->config->services[dump->service];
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
	struct dump *dump = dump_of(cb);
	struct qlb_cursor cursor = { .item = dump->item };
	int err = -ENOENT;

	if (!dump->config)
		dump->config = qlb_nl_config_get(cb->skb);
	cursor.config = dump->config;
	cursor.service = name ? qlb_service_by_name(cursor.config, nla_data(name)) : NULL;
	if (!name)
		err = list_all(skb, cb, &cursor, list);
	else if (cursor.service)
		err = list(skb, cb, &cursor);
	else
		NL_SET_ERR_MSG(cb->extack, "no such service");

	dump->item = cursor.item;
	return err == -EMSGSIZE && skb->len ? skb->len : err;
}

int qlb_nl_dump_done(struct netlink_callback *cb)
{
	qlb_config_put(dump_of(cb)->config);
	return 0;
}
