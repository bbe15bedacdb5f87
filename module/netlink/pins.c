// SPDX-License-Identifier: GPL-2.0-only
/* pin-add. */

#include "control/seed.h"
#include "message.h"

static int read_tuple(struct qlb_request *req, const struct nlattr *nest, struct nlattr **attrs,
		      struct qlb_tuple *tuple)
{
	const struct nlattr *named = attrs[QLB_A_PIN_PROTOCOL];
	u8 protocol = named ? nla_get_u8(named) : IPPROTO_UDP;
	int err;

	if (protocol != IPPROTO_UDP && protocol != IPPROTO_TCP)
		return qlb_nl_refuse_attr(req, -EINVAL, "a pin is for UDP or TCP", named);

	err = qlb_nl_endpoint(req, attrs[QLB_A_PIN_CLIENT], protocol, &tuple->src) ?:
	      qlb_nl_endpoint(req, attrs[QLB_A_PIN_LISTENER], protocol, &tuple->dst);
	if (!err && (tuple->src.family != tuple->dst.family || !tuple->src.port))
		return qlb_nl_refuse_attr(req, -EINVAL,
					  "a client needs a port, and its listener's family", nest);
	return err;
}

static int read_seed(struct qlb_request *req, const struct qlb_service *service,
		     const struct nlattr *nest, struct qlb_seed *seed)
{
	struct nlattr *attrs[QLB_A_PIN_MAX + 1];
	const char *name;
	int err;

	err = nla_parse_nested(attrs, QLB_A_PIN_MAX, nest, qlb_pin_nl_policy, req->info->extack);
	if (err)
		return err;
	if (!attrs[QLB_A_PIN_CLIENT] || !attrs[QLB_A_PIN_LISTENER] || !attrs[QLB_A_PIN_BACKEND])
		return qlb_nl_refuse_attr(req, -EINVAL,
					  "a pin needs a client, a listener and a backend", nest);

	err = read_tuple(req, nest, attrs, &seed->tuple);
	if (err)
		return err;
	if (!qlb_listener_at(&service->set, &seed->tuple.dst))
		return qlb_refuse(&req->refusal, -ENOENT, "no such listener",
				  .service = service->name, .address = &seed->tuple.dst);

	seed->lifetime_ms = qlb_nl_u32(attrs[QLB_A_PIN_LIFETIME_MS], 0);
	name = nla_data(attrs[QLB_A_PIN_BACKEND]);
	seed->backend = qlb_backend_by_name(service, name);
	if (!seed->backend)
		return qlb_refuse(&req->refusal, -ENOENT, "no such backend", .service = service->name,
				  .backend = qlb_name_fault(name) ? NULL : name);
	return 0;
}

static int read_seeds(struct qlb_request *req, const struct qlb_service *service,
		      struct qlb_seed *seeds)
{
	const struct nlattr *nest;
	int err;

	qlb_nl_for_each(nest, req->info, QLB_A_PINS_PIN) {
		err = read_seed(req, service, nest, seeds++);
		if (err)
			return err;
		cond_resched();
	}
	return 0;
}

static int put_added(struct sk_buff *skb, const void *added)
{
	return nla_put_u32(skb, QLB_A_PINS_ADDED, *(const int *)added);
}

static int add_pins(struct qlb_request *req)
{
	struct qlb_service *service = qlb_nl_running_service(req, QLB_A_PINS_SERVICE);
	unsigned int count = qlb_nl_count(req->info, QLB_A_PINS_PIN);
	struct qlb_seed *seeds;
	int added;

	if (IS_ERR(service))
		return PTR_ERR(service);

	seeds = kvcalloc(count, sizeof(*seeds), GFP_KERNEL);
	if (!seeds)
		return -ENOMEM;

	added = read_seeds(req, service, seeds) ?: qlb_seed_pins(req->qn, service, seeds, count);
	kvfree(seeds);
	return added < 0 ? added : qlb_nl_reply(req->info, put_added, &added);
}

int qlb_nl_pin_add_doit(struct sk_buff *skb, struct genl_info *info)
{
	return qlb_nl_locked(info, add_pins);
}
