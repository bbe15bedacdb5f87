/* SPDX-License-Identifier: GPL-2.0-only */
/* The steps from a draft to the running configuration. Each explains its refusals in @info. */
#ifndef QLB_COMMIT_H
#define QLB_COMMIT_H

#include "netlink/message.h"

enum qlb_commit_flag {
	QLB_COMMIT_CHECK	= BIT(0),
	QLB_COMMIT_FORCE	= BIT(1),
};

/* Consumes @config, whatever the result. */
int qlb_commit(struct genl_info *info, struct qlb_net *qn, struct qlb_config *config,
	       unsigned int flags);

int qlb_check_service(struct genl_info *info, const struct qlb_config *config,
		      const struct qlb_service *service);
int qlb_check_layouts_idle(struct genl_info *info, const struct qlb_service *service,
			   const struct qlb_service *running);

int qlb_index_service(struct genl_info *info, const struct qlb_config *config,
		      struct qlb_service *service, const struct qlb_service *running);
int qlb_assign_roles(struct genl_info *info, struct qlb_config *config);

#endif
