// SPDX-License-Identifier: GPL-2.0-only
/*
 * The input is laid over a good file of saved flows, with exclusive or. The result is read as it
 * is, and then again with its checksums mended, which lets the damage reach the rest of the reader.
 */

#include <string.h>

#include "common/netlink/attr.h"
#include "fuzz.h"
#include "qlbadm/file/rules.h"
#include "qlbadm/restart/store.h"

static const struct store_origin origin = { { "boot" }, 7 };

static size_t write_sample(char **sample)
{
	struct address vip = { AF_INET, 4000, 4999 }, own = { AF_INET6, 8443 };
	struct backend backends[] = { { "be1", { own }, .n_addresses = 1 }, { "be2", { vip, own }, .n_addresses = 2 } };
	struct service service = { "web", &vip, &own, 1, 1, .backends = backends, .n_backends = 2 };
	struct store store;
	size_t len;

	store_begin(&store, open_memstream(sample, &len), &origin,
		    &(struct config){ .services = &service, .n_services = 1 });
	for (int i = 0; i < 2; i++) {
		struct nlmsghdr *msg;
		struct nlattr *flow;

		store_set_service(&store, i ? NULL : service.name);
		msg = store_add(&store);
		flow = mnl_attr_nest_start(msg, QLB_A_FLOWS_FLOW);
		store_put_address(msg, QLB_A_FLOW_CLIENT, &own);
		mnl_attr_put_strz(msg, QLB_A_FLOW_BACKEND, "be2");
		mnl_attr_nest_end(msg, flow);
	}
	insist(store_end(&store) ? "the sample can be written" : NULL);
	store_close(&store);
	return len;
}

/* With @timeless, it first makes the file the same in every run. */
static void mend_checksums(char *file, size_t len, bool timeless)
{
	struct store_block block;

	for (size_t at = sizeof(struct store_header); at + sizeof(block) <= len; at += sizeof(block) + block.len) {
		memcpy(&block, file + at, sizeof(block));
		if (block.len > len - at - sizeof(block))
			return;
		if (timeless)
			block.written_ms = 0;
		block.checksum = store_checksum(&block, file + at + sizeof(block));
		memcpy(file + at, &block, sizeof(block));
	}
}

/* It follows the names in the flows as a start does, and tells whether the file was whole. */
static bool read_all(char *file, size_t len)
{
	struct error err = {};
	struct store_batch batch;
	struct store store;
	const struct nlattr *flow;
	int ret = store_open(&store, fmemopen(file, len, "r"), &origin, &err);

	while (ret >= 0 && (ret = store_next(&store, &batch, &err)) > 0) {
		if (!batch.service)
			continue;
		free(backend_predecessors(batch.service, batch.service));
		mnl_attr_for_each(flow, batch.flows, 0)
			service_backend(batch.service, attr_str(attr_find(flow, QLB_A_FLOW_BACKEND)));
	}
	insist(ret && !*err.text ? "a refusal has a cause" : NULL);
	store_close(&store);
	return !ret;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	char *file;
	size_t size = write_sample(&file), changes = 0;

	mend_checksums(file, size, true);
	for (size_t i = 0; i < len && i < size; i++) {
		file[i] ^= data[i];
		changes += !!data[i];
	}
	if (read_all(file, size) != !changes && changes <= 1)
		insist("a file is taken as whole until a byte changes");
	mend_checksums(file, size, false);
	read_all(file, size);
	free(file);
	return 0;
}
