/* SPDX-License-Identifier: GPL-2.0-only */
/* keepalived's virtual servers, as the services that it would give to IPVS. */
#ifndef QLB_TOOLS_KEEPALIVED_SERVERS_H
#define QLB_TOOLS_KEEPALIVED_SERVERS_H

#include "common/model/config.h"
#include "common/yaml/document.h"
#include "qlbadm/ipvs/saved.h"
#include "qlbadm/output/json.h"

struct keepalived {
	struct ipvs_saved saved;	/* for ipvs_convert() */

	struct document doc;		/* owns the statements and the files' names */
	struct virtual_server **virtuals;
	size_t n_virtuals;
};

/*
 * A @path of "-" is standard input, and a @config_id of NULL stands for the host's name.
 * Free the result whether or not this fails.
 */
int keepalived_read(const char *path, const char *config_id, struct keepalived *keepalived,
		    struct error *err);
void keepalived_free(struct keepalived *keepalived);

/*
 * Once ipvs_convert() has made @config, this returns the qlbd.yaml that goes with it. It also warns
 * of what keepalived did for those services, and qlb does not.
 */
struct json_object *keepalived_checks(struct keepalived *keepalived, const struct config *config);

#endif
