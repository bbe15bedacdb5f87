// SPDX-License-Identifier: GPL-2.0-only
/*
 * Tells why a backend's CIDs do not lead back to it, from what the kernel
 * decodes. A wrong ID is the same in every CID; a wrong key turns it to noise.
 */
#include <stdio.h>

#include "cid-check.h"

bool cid_check_applies(const struct service *service, const struct backend *backend)
{
	return service->n_layouts && backend->n_server_ids;
}

static __printf(3, 4) void find(struct cid_verdict *verdict, enum qlb_cid_check result,
				const char *format, ...)
{
	verdict->result = result;
	format_arguments(verdict->detail, format);
}

static bool holds_id(const struct backend *backend, const struct id *id)
{
	for_each(own, backend->server_ids, backend->n_server_ids)
		if (!memcmp(own, id, sizeof(*id)))
			return true;
	return false;
}

static size_t common_prefix(const struct id *a, const struct id *b)
{
	size_t len = 0;

	while (len < a->len && a->bytes[len] == b->bytes[len])
		len++;
	return len;
}

/* A CID may have bytes to spare: one for a worker index, or as many as its peers have. */
static bool length_is_odd(const struct cid_sample *sample, unsigned int len, unsigned int needed)
{
	if (len == needed || *sample->good_lengths & 1U << len)
		return false;
	return *sample->good_lengths || len > needed + 1;
}

static void explain_stray_id(const struct cid_sample *sample, const struct id *cid,
			     const struct answer *answer, const struct id *earlier,
			     struct cid_verdict *verdict)
{
	const struct layout *layout = service_layout(sample->service, answer->format,
						     answer->config_id);
	const struct id *id = &answer->server_id;
	size_t steady = common_prefix(id, earlier);

	if (!layout || earlier->len != id->len)
		verdict->result = QLB_CID_CHECK_UNCHECKED;
	else if (steady == id->len)
		find(verdict, QLB_CID_CHECK_WRONG_ID,
		     "its CIDs hold the server ID %s, which belongs to %s", server_id_text(id).s,
		     answer->owner[0] ? answer->owner : "no backend");
	else if (2 * steady >= id->len)
		find(verdict, QLB_CID_CHECK_WRONG_LENGTH,
		     "its server ID seems to have %zu bytes, and config ID %u takes %u", steady,
		     answer->config_id, id->len);
	else if (length_is_odd(sample, cid->len, answer->cid_len))
		find(verdict, QLB_CID_CHECK_WRONG_LENGTH,
		     "its CIDs have %u bytes and do not decode; config ID %u takes %u", cid->len,
		     answer->config_id, answer->cid_len);
	else if (layout->keyed)
		find(verdict, QLB_CID_CHECK_WRONG_KEY,
		     "its CIDs do not decode with the key of config ID %u (fingerprint %s)",
		     answer->config_id, text_hex(layout->fingerprint, 4).s);
	else
		find(verdict, QLB_CID_CHECK_WRONG_KEY,
		     "its CIDs seem to be encrypted, and config ID %u is plaintext",
		     answer->config_id);
}

/* Leaves @verdict alone if the CID is good. */
static void judge_cid(struct cid_check *check, const struct cid_sample *sample,
		      const struct id *cid, const struct answer *answer,
		      struct cid_verdict *verdict)
{
	if (!answer->has_layout) {
		find(verdict, QLB_CID_CHECK_NO_LAYOUT,
		     "its CID %s fits no layout: it is random, or has another config ID",
		     text_hex(cid->bytes, cid->len).s);
	} else if (!answer->server_id.len) {
		find(verdict, QLB_CID_CHECK_WRONG_LENGTH,
		     "its CIDs have %u bytes, and config ID %u takes %u", cid->len,
		     answer->config_id, answer->cid_len);
	} else if (holds_id(sample->backend, &answer->server_id)) {
		*sample->good_lengths |= 1U << cid->len;
	} else {
		explain_stray_id(sample, cid, answer, &check->stray_id, verdict);
		check->stray_id = answer->server_id;
	}
}

/* Noise can look like anything once, and random CIDs often fit a layout several times running. */
static unsigned int checks_to_change(enum qlb_cid_check from, enum qlb_cid_check to)
{
	if (from == QLB_CID_CHECK_UNCHECKED || from == to)
		return 1;
	return from == QLB_CID_CHECK_NO_LAYOUT && to != QLB_CID_CHECK_OK ? 10 : 2;
}

void cid_check_judge(struct cid_check *check, struct nl *nl, const struct cid_sample *sample)
{
	struct cid_verdict verdict = { .result = QLB_CID_CHECK_OK };

	for_each(cid, sample->cids, sample->n_cids) {
		struct query query = { .service = sample->service->name, .cid = *cid };
		struct answer answer;
		struct error err;

		if (!cid->len)
			find(&verdict, QLB_CID_CHECK_WRONG_LENGTH, "its CIDs are empty");
		else if (!query_ask(nl, &query, &answer, &err))
			judge_cid(check, sample, cid, &answer, &verdict);
		else
			return;
	}
	if (verdict.result == QLB_CID_CHECK_UNCHECKED) {
		check->suspected = QLB_CID_CHECK_UNCHECKED;
		return;
	}
	check->streak = verdict.result == check->suspected ? check->streak + 1 : 1;
	check->suspected = verdict.result;
	if (check->streak >= checks_to_change(check->verdict.result, verdict.result))
		check->verdict = verdict;
}
