/* SPDX-License-Identifier: GPL-2.0-only */
/* What doctor's examinations share: the host's state, and the list of findings. */
#ifndef QLBADM_DOCTOR_FINDINGS_H
#define QLBADM_DOCTOR_FINDINGS_H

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
	char **notes;
	size_t n_notes;
};

/* @service and @backend may be NULL. Follow each with doctor_mend(). */
__printf(5, 6) void doctor_find(struct doctor *doctor, const char *id,
				const struct service *service, const struct backend *backend,
				const char *format, ...);
__printf(2, 3) void doctor_mend(struct doctor *doctor, const char *format, ...);
/* Says what doctor cannot tell. That is no finding, so the host still passes. */
__printf(2, 3) void doctor_note(struct doctor *doctor, const char *format, ...);

/* The first line of a file, or nothing if it cannot be read. */
struct text first_line(const char *path);

/* A name that a shell would misread is left for the user to fill in. */
struct text shell_word(const char *word, const char *placeholder);

#endif
