// SPDX-License-Identifier: GPL-2.0-only
/* Puts a draft in force: all that can fail comes first, and then one pointer is changed. */

#include "commit.h"
#include "core/pool.h"
#include "netlink/event.h"

static void keep_unset_states(struct qlb_service *service, const struct qlb_service *running)
{
	const struct qlb_backend *old;
	struct qlb_backend *backend;

	qlb_for_each_backend(backend, service) {
		if (backend->set.state == QLB_STATE_UNSET) {
			old = qlb_service_find(running, backend->name);
			backend->set.state = old ? old->set.state : QLB_STATE_ACTIVE;
		}
	}
}

static bool fits_zones(const struct qlb_config *config, const struct qlb_service *service)
{
	return service->set.mode != QLB_MODE_NAT ||
	       service->slot_count <= qlb_config_zone_count(config);
}

/* Leaves the running version in @config if that will do, and otherwise one to be built. */
static int settle(struct qlb_config *config, struct qlb_service **service,
		  struct qlb_service *running)
{
	if (*service == running)
		return fits_zones(config, running) ?
		       0 : PTR_ERR_OR_ZERO(qlb_config_edit(config, running->name));

	keep_unset_states(*service, running);
	if (running && fits_zones(config, running) && qlb_service_equal(*service, running)) {
		qlb_service_put(*service);
		*service = qlb_service_get(running);
	}
	return 0;
}

static int build_service(struct genl_info *info, const struct qlb_config *config,
			 struct qlb_service *service, const struct qlb_service *running,
			 unsigned int flags)
{
	struct qlb_pool *pool = NULL;
	int err;

	err = qlb_check_service(info, config, service);
	if (!err && running && !(flags & QLB_COMMIT_FORCE))
		err = qlb_check_layouts_idle(info, service, running);
	if (err)
		return err;

	err = qlb_service_adopt(service, running) ?:
	      qlb_index_service(info, config, service, running);
	if (!err && !(flags & QLB_COMMIT_CHECK))
		err = qlb_service_build_pool(service, &pool);
	RCU_INIT_POINTER(service->pool, pool);
	return err;
}

static int build(struct genl_info *info, struct qlb_config *config, const struct qlb_config *old,
		 unsigned int flags)
{
	unsigned int i;
	int err;

	for (i = 0; i < config->service_count; i++) {
		struct qlb_service *running = qlb_config_find(old, config->services[i]->name);

		err = settle(config, &config->services[i], running);
		if (!err && config->services[i] != running)
			err = build_service(info, config, config->services[i], running, flags);
		if (err)
			return err;
		cond_resched();
	}
	return qlb_assign_roles(info, config);
}

static bool is_same(const struct qlb_config *a, const struct qlb_config *b)
{
	return a->zone_min == b->zone_min && a->zone_max == b->zone_max &&
	       a->service_count == b->service_count &&
	       !memcmp(a->services, b->services, a->service_count * sizeof(*a->services));
}

/* Clears what the shared records hold about things that have been replaced. */
static void take_over(const struct qlb_service *service, const struct qlb_service *running)
{
	const struct qlb_backend *backend;
	unsigned int i;

	if (!running || service == running)
		return;

	qlb_for_each_backend(backend, service) {
		qlb_backend_take_over(backend, qlb_service_find(running, backend->name));
		for (i = 0; i < QLB_CID_SLOTS; i++)
			if (service->layouts[i] && service->layouts[i] != running->layouts[i])
				qlb_backend_reset_usage(backend, i);
		cond_resched();
	}
}

static int put_in_force(struct qlb_net *qn, struct qlb_config *config)
{
	const struct qlb_config *old = qlb_running(qn);
	struct qlb_nl_event event;
	unsigned int i;
	int err;

	config->generation = old->generation + 1;
	err = qlb_nl_event_start(&event, config->generation);
	if (err)
		return err;

	err = qlb_net_prepare(qn, config);
	if (err) {
		qlb_nl_event_cancel(&event);
		return err;
	}

	qlb_nl_event_add_differences(&event, old, config);
	for (i = 0; i < config->service_count; i++)
		take_over(config->services[i], qlb_config_find(old, config->services[i]->name));
	qlb_net_publish(qn, config);
	qlb_nl_event_send(&event, qn->net);
	return 0;
}

int qlb_commit(struct genl_info *info, struct qlb_net *qn, struct qlb_config *config,
	       unsigned int flags)
{
	int err = build(info, config, qlb_running(qn), flags);

	if (!err && !(flags & QLB_COMMIT_CHECK) && !is_same(config, qlb_running(qn))) {
		err = put_in_force(qn, config);
		if (!err)
			return 0;
	}
	qlb_config_free(config);
	return err;
}
