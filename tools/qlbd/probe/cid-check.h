/* SPDX-License-Identifier: GPL-2.0-only */
/* Whether the CIDs that a backend issues lead back to it. */
#ifndef QLBD_CID_CHECK_H
#define QLBD_CID_CHECK_H

#include "common/model/query.h"

struct cid_verdict {
	enum qlb_cid_check result;
	char detail[200];
};

/* What a backend's CIDs have shown so far. */
struct cid_check {
	struct cid_verdict verdict;
	enum qlb_cid_check suspected;	/* what the last checks have shown */
	unsigned int streak;		/* and how many of them */
	struct id stray_id;		/* the last wrong server ID */
};

struct cid_sample {
	const struct service *service;
	const struct backend *backend;
	const struct id *cids;
	size_t n_cids;
	uint32_t *good_lengths;		/* a bit for each CID length that works in the service */
};

bool cid_check_applies(const struct service *service, const struct backend *backend);
void cid_check_judge(struct cid_check *check, struct nl *nl, const struct cid_sample *sample);

/* Whether another sample could change the verdict. */
static inline bool cid_check_in_doubt(const struct cid_check *check)
{
	return check->verdict.result != QLB_CID_CHECK_OK || check->suspected != QLB_CID_CHECK_OK;
}

#endif
