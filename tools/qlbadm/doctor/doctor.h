/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLBADM_DOCTOR_H
#define QLBADM_DOCTOR_H

#include "common/model/config.h"
#include "common/netlink/netlink.h"

struct finding {
	const char *id;			/* scripts rely on these */
	const char *service, *backend;	/* or NULL */
	char *problem;
	char *mend;			/* a shell command; words in capitals are for the user */
};

struct doctor {
	struct nl *qlb, *routes;
	struct config state;
	struct finding *findings;
	size_t n_findings;
};

/* @service and @backend may be NULL. Follow each with doctor_mend(). */
__printf(5, 6) void doctor_find(struct doctor *doctor, const char *id,
				const struct service *service, const struct backend *backend,
				const char *format, ...);
__printf(2, 3) void doctor_mend(struct doctor *doctor, const char *format, ...);

/* The first line of a file, or nothing if it cannot be read. */
struct text first_line(const char *path);

/* A name that a shell would misread is left for the user to fill in. */
struct text shell_word(const char *word, const char *placeholder);

static inline bool sees_replies(const struct service *service)
{
	return service->mode == QLB_MODE_NAT || service->mode == QLB_MODE_STATELESS_NAT;
}

static inline bool uses_conntrack(const struct service *service, bool tcp)
{
	return service->mode == QLB_MODE_NAT || (service->mode == QLB_MODE_HANDOFF && tcp);
}

void examine_missing_module(struct doctor *doctor, bool installed);
void examine_network(struct doctor *doctor);
void examine_firewall(struct doctor *doctor);
void examine_netfilter(struct doctor *doctor);
void examine_services(struct doctor *doctor);

#endif
