// SPDX-License-Identifier: GPL-2.0-only
/*
 * One server or none owns the CID. The others are silent or send resets, and any reply
 * may be lost or overtaken. Whatever the order, no other may win, and none of their
 * resets may pass while the owner has the connection.
 */

#include "search-model.h"

#define SERVERS		4
#define IN_FLIGHT	16
#define NO_OWNER	SERVERS

struct reply {
	u8 sender;
	u8 tail[QLB_TAIL_LEN];
};

struct model {
	struct qlb_evidence evidence;
	struct qlb_respondent respondents[SERVERS];
	bool silent[SERVERS];
	u8 owner;
	u32 serial;
	u8 cid[QLB_CID_MAX];
	unsigned int reply_count;
	struct reply replies[IN_FLIGHT];
};

/* The owner's CID is followed by ciphertext, which differs in each packet. */
static void next_packet(struct model *model)
{
	u8 len = model->owner == NO_OWNER ? QLB_CID_MAX : model->respondents[model->owner].cid_len;

	model->serial++;
	if (len < QLB_CID_MAX)
		memcpy(model->cid + len, &model->serial, sizeof(model->serial));
}

static void receive(struct model *model, u8 server, const u8 *cid, bool is_replay)
{
	struct reply *reply = &model->replies[model->reply_count];
	unsigned int i;

	if (model->reply_count == IN_FLIGHT ||
	    (server == model->owner ? is_replay : model->silent[server]))
		return;

	model->reply_count++;
	*reply = (struct reply){ server };
	if (server == model->owner) {
		model->serial++;
		memcpy(reply->tail, &model->serial, sizeof(model->serial));
		return;
	}
	for (i = 0; i < model->respondents[server].cid_len; i++)
		reply->tail[i % QLB_TAIL_LEN] ^= cid[i];
}

static void send_packet(struct model *model, bool copied)
{
	struct qlb_evidence *evidence = &model->evidence;
	u8 i;

	next_packet(model);
	if (evidence->state == QLB_SEARCH_ASKING) {
		qlb_evidence_forward(evidence, model->cid);
		if (evidence->first != QLB_NO_INDEX)
			receive(model, evidence->first, model->cid, false);
	}
	for (i = 0; copied && i < SERVERS; i++) {
		if (qlb_evidence_wants_copy(evidence, i, model->cid)) {
			qlb_evidence_copy(evidence, i);
			receive(model, i, model->cid, false);
		}
	}
	evidence->all_asked |= copied;
}

static const char *deliver(struct model *model, u8 choice, bool lost)
{
	struct qlb_evidence *evidence = &model->evidence;
	struct reply reply;
	enum qlb_fate fate;

	if (!model->reply_count)
		return NULL;

	reply = model->replies[choice % model->reply_count];
	model->replies[choice % model->reply_count] = model->replies[model->reply_count - 1];
	model->reply_count--;
	if (lost)
		return NULL;

	fate = qlb_evidence_weigh(evidence, reply.sender, reply.tail,
				  choice & 1 ? QLB_PATH_PROBE_LEN : QLB_TAIL_LEN * 3,
				  model->silent[reply.sender]);
	if (evidence->chosen != QLB_NO_INDEX && evidence->chosen != model->owner &&
	    model->owner != NO_OWNER)
		return "another was chosen";
	if (reply.sender == model->owner)
		return fate == QLB_FATE_VOID ? "the owner made the search void" : NULL;
	if (fate == QLB_FATE_FOUND || fate == QLB_FATE_VOID)
		return "another passed for the owner";
	if (fate == QLB_FATE_PASS && (model->owner != NO_OWNER || reply.sender != evidence->first))
		return "a reset passed";
	return NULL;
}

static void set_up(struct model *model, const u8 *script)
{
	u8 i, first = script[0] % (SERVERS + 1);

	model->owner = script[1] % (SERVERS + 1);
	for (i = 0; i < SERVERS; i++) {
		model->respondents[i].cid_len = 4 + 4 * (script[2 + i] % 5);
		model->silent[i] = script[2 + i] & 0x80;
	}
	model->evidence.respondents = model->respondents;
	model->evidence.count = SERVERS;
	qlb_evidence_start(&model->evidence, first == SERVERS ? QLB_NO_INDEX : first, model->cid);
}

const char *check_search(const u8 *script, size_t len)
{
	struct model model = {};
	const char *fault = NULL;
	size_t at;

	if (len < 2 + SERVERS)
		return NULL;

	set_up(&model, script);
	for (at = 2 + SERVERS; at < len && !fault; at++) {
		u8 event = script[at] & 7;

		if (event < 2) {
			send_packet(&model, event);
		} else if (event > 2) {
			fault = deliver(&model, script[at] >> 3, event == 3);
		} else if (qlb_evidence_wants_replay(&model.evidence)) {
			qlb_evidence_replay(&model.evidence, script[at] & 8);
			receive(&model, model.evidence.first, model.cid, true);
		}
	}
	return fault;
}
