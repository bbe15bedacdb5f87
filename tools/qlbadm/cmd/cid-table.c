// SPDX-License-Identifier: GPL-2.0-only
/* cid publish and withdraw, for one CID or a list of them. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "command.h"
#include "libqlb/bom.h"
#include "qlbadm/file/layout-codec.h"
#include "qlbadm/output/json.h"

#define MAPPINGS_PER_REQUEST	1000
#define MAPPINGS_MAX		1000000
#define LINE_BYTES_MAX		1024

struct mapping {
	struct id cid;
	const struct backend *backend;
	uint32_t ttl_ms;		/* 0 for the table's */
};

struct batch {
	bool publish;
	const struct service *service;
	const char *backend;		/* for lines that name none */
	uint32_t ttl_ms;
	struct mapping *mappings;
	size_t count;
};

static int add_mapping(struct batch *batch, const char *cid, const char *backend, const char *ttl,
		       struct error *err)
{
	struct mapping *mapping = append(batch->mappings, batch->count);
	const char *problem = cid_parse(cid, &mapping->cid);
	struct document doc = { .err = err };
	struct node ttl_node = { .doc = &doc, .kind = NODE_SCALAR, .text = ttl };

	if (problem)
		return error_set(err, -EINVAL, "the CID \"%.64s\" %s", cid, problem);
	if (mapping->cid.len != batch->service->cid_table.length)
		return error_set(err, -EINVAL,
				 "the CID %s has %u bytes, but cid-table's length is %u",
				 cid, mapping->cid.len, batch->service->cid_table.length);
	if (!batch->publish)
		return 0;

	backend = backend ?: batch->backend;
	if (!backend)
		return error_set(err, -EINVAL,
				 "no backend follows the CID, and there is no --backend");
	mapping->backend = service_backend(batch->service, backend);
	if (!mapping->backend)
		return error_set(err, -ENOENT, "service %s has no backend \"%.64s\"",
				 batch->service->name, backend);
	mapping->ttl_ms = node_duration(ttl ? &ttl_node : NULL, 1, QLB_TIMEOUT_MAX, batch->ttl_ms);
	return doc.failed ? -EINVAL : 0;
}

static int add_line(struct batch *batch, char *line, struct error *err)
{
	const char *carriage_return = strchr(line, '\r');
	char *words[4], *rest;

	if (!strchr(line, '\n') && !feof(stdin))
		return error_set(err, -EINVAL, "not a line of text of under %d bytes",
				 LINE_BYTES_MAX);
	/* Such a file is all one line, which a comment at its start would hide. */
	if (carriage_return && carriage_return[strspn(carriage_return, " \t\r\n")])
		return error_set(err, -EINVAL, "lines must end in LF or CRLF, not in CR alone");
	line += qlb_bom_length(line, strlen(line));
	*strchrnul(line, '#') = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = strtok_r(i ? NULL : line, " \t\r\n", &rest);

	if (!words[0])
		return 0;
	if (words[3])
		return error_set(err, -EINVAL, "expected CID [BACKEND [TTL]], but there is more");
	if (batch->count == MAPPINGS_MAX)
		return error_set(err, -E2BIG, "more than the limit of %d CIDs", MAPPINGS_MAX);
	return add_mapping(batch, words[0], words[1], words[2], err);
}

/* All is read before any is sent, so that a bad line changes nothing. */
static int read_lines(struct batch *batch, struct error *err)
{
	char line[LINE_BYTES_MAX];

	for (size_t number = 1; fgets(line, sizeof(line), stdin); number++) {
		int ret = add_line(batch, line, err);

		if (ret)
			return error_prefix(err, ret, "stdin:%zu", number);
	}
	return ferror(stdin) ? error_set(err, -errno, "stdin: %s", strerror(errno)) : 0;
}

static int send_mappings(struct call *call, const struct batch *batch, size_t first)
{
	struct nl *nl = call->nl;

	nl_start(nl, batch->publish ? QLB_CMD_CID_PUBLISH : QLB_CMD_CID_WITHDRAW);
	nl_put_str(nl, QLB_A_CIDS_SERVICE, batch->service->name);
	for_each(m, batch->mappings + first, MIN(batch->count - first, MAPPINGS_PER_REQUEST)) {
		struct nlattr *nest = nl_nest(nl, QLB_A_CIDS_MAPPING);

		nl_put(nl, QLB_A_MAPPING_CID, m->cid.bytes, m->cid.len);
		if (m->backend)
			nl_put_str(nl, QLB_A_MAPPING_BACKEND, m->backend->name);
		if (m->ttl_ms)
			nl_put_u32(nl, QLB_A_MAPPING_TTL_MS, m->ttl_ms);
		nl_nest_end(nl, nest);
	}
	return nl_call(nl, NULL, NULL, &call->err);
}

static int send_batch(struct call *call, const struct batch *batch)
{
	const char *verb = batch->publish ? "published" : "withdrawn";
	struct json_object *report;

	for (size_t sent = 0; sent < batch->count; sent += MAPPINGS_PER_REQUEST) {
		int ret = send_mappings(call, batch, sent);

		if (ret && sent)
			error_prefix(&call->err, ret, "only the first %zu CIDs were %s",
				     sent, verb);
		if (ret)
			return ret;
	}
	if (!call->json) {
		printf("%s %s\n", count_text(batch->count, "CID").s, verb);
		return 0;
	}
	report = json_object_new_object();
	json_put_uint(report, verb, batch->count);
	json_print(report);
	return 0;
}

static int change_table(struct call *call, bool publish)
{
	const char *service = call->args[0], *cid = call_value(call, "cid", 1);
	bool bulk = !cid || !strcmp(cid, "-");
	struct batch batch = {
		.publish = publish,
		.backend = call_value(call, "backend", 2),
		.ttl_ms = node_duration(call_flag(call, "ttl"), 1, QLB_TIMEOUT_MAX, 0),
	};
	int ret;

	if (!cid && isatty(STDIN_FILENO))
		return call_misuse(call, "give a CID, or pipe a list of them in");
	call_cid(call, "the CID", bulk ? NULL : cid);
	if (publish && !bulk && !batch.backend)
		return call_misuse(call, "--backend is missing");
	ret = publish ? call_read_state(call, service, bulk ? NULL : batch.backend) :
			call_read_service(call, service);
	if (ret)
		return ret;
	batch.service = call->state.services;
	if (!batch.service->cid_table.length)
		return error_set(&call->err, -EINVAL, "service %s has no cid-table", service);

	ret = bulk ? read_lines(&batch, &call->err) :
		     add_mapping(&batch, cid, NULL, NULL, &call->err);
	ret = ret ?: send_batch(call, &batch);
	free(batch.mappings);
	return ret;
}

static int cid_publish(struct call *call)
{
	return change_table(call, true);
}

static int cid_withdraw(struct call *call)
{
	return change_table(call, false);
}

const struct command cid_publish_command = {
	.name = "cid publish",
	.args = "SERVICE [CID BACKEND]",
	.min_args = 1,
	.max_args = 3,
	.summary = "map CIDs to backends in the CID table",
	.details = "Without a CID, or with \"-\", it reads lines of \"CID [BACKEND [TTL]]\" to the end of\n"
		   "standard input. It returns once the entries are in force.",
	.flags = (const struct flag[]){
		{ "cid", "HEX", "the same as CID", false },
		{ "backend", "NAME", "the same as BACKEND; the lines' default", false },
		{ "ttl", "DURATION", "the table's ttl by default", false },
		{}
	},
	.examples = "qlbadm cid publish web --cid 8394c8f03e515708 --backend be1 --ttl 5m\n"
		    "qlbadm cid publish web --backend be1 <cids.txt",
	.run = cid_publish,
};

const struct command cid_withdraw_command = {
	.name = "cid withdraw",
	.args = "SERVICE [CID]",
	.min_args = 1,
	.max_args = 2,
	.summary = "remove CIDs from the CID table",
	.details = "Without a CID, or with \"-\", it reads the same lines as \"cid publish\".",
	.flags = (const struct flag[]){
		{ "cid", "HEX", "the same as CID", false },
		{}
	},
	.examples = "qlbadm cid withdraw web 8394c8f03e515708\n"
		    "qlbadm cid withdraw web <cids.txt",
	.run = cid_withdraw,
};
