/* SPDX-License-Identifier: GPL-2.0-only */
/* Why a change is refused, and which objects are at fault. */
#ifndef QLB_REFUSAL_H
#define QLB_REFUSAL_H

#include <linux/errno.h>

#include "settings.h"

/* It has copies, and so outlives what it names. Zero it first: what is empty does not apply. */
struct qlb_refusal {
	const char *cause;	/* static text; NULL if the error code says it all */
	char service[QLB_NAME_MAX + 1];
	char backend[QLB_NAME_MAX + 1];
	struct qlb_endpoint address;
	struct qlb_server_id server_id;
	bool has_layout;
	struct qlb_cid_spec layout;

	/* What it clashes with. */
	char other_service[QLB_NAME_MAX + 1];
	char other_backend[QLB_NAME_MAX + 1];
	char owner[QLB_NAME_MAX + 1];
};

/* The arguments of qlb_refuse(). Any may be left out. */
struct qlb_culprit {
	const char *service;
	const char *backend;
	const struct qlb_endpoint *address;
	const struct qlb_server_id *server_id;
	const struct qlb_cid_spec *layout;
	const char *other_service;
	const char *other_backend;
	const char *owner;
};

int qlb_refusal_fill(struct qlb_refusal *refusal, int err, const char *cause,
		     const struct qlb_culprit *culprit);

/* Fills in @refusal and gives @err. */
#define qlb_refuse(refusal, err, cause, ...) \
	qlb_refusal_fill(refusal, err, cause, &(struct qlb_culprit){ __VA_ARGS__ })

#endif
