/* SPDX-License-Identifier: GPL-2.0-only */
/* From IPVS's services to qlb's. */
#ifndef QLB_TOOLS_IPVS_CONVERT_H
#define QLB_TOOLS_IPVS_CONVERT_H

#include "common/model/config.h"
#include "saved.h"

struct ipvs_import {
	/* Given by the caller: the UDP ports that carry QUIC, beside the well-known ones. */
	uint16_t *quic_ports;
	size_t n_quic_ports;

	/* The result. Free the configuration whether or not the conversion fails. */
	struct config config;
	size_t n_left_out;
};

/*
 * Makes a configuration that passes the module's rules, and warns of each service that it leaves
 * out or changes. It uses up @saved.
 */
int ipvs_convert(struct ipvs_saved *saved, struct ipvs_import *import, struct error *err);

#endif
