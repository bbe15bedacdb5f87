/* SPDX-License-Identifier: GPL-2.0-only */
/* From IPVS's services to qlb's. */
#ifndef QLB_TOOLS_IPVS_CONVERT_H
#define QLB_TOOLS_IPVS_CONVERT_H

#include "common/model/config.h"
#include "saved.h"

/*
 * Makes a configuration that passes the module's rules, and warns of each thing that it leaves
 * out or changes. It uses up @saved. Free @config whether or not this fails.
 */
int ipvs_convert(struct ipvs_saved *saved, struct config *config, struct error *err);

#endif
