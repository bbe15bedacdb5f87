// SPDX-License-Identifier: GPL-2.0-only
/*
 * The file is a header and then blocks: its origin, each service followed by its backends, the
 * flows, and an end. The flows are kept as the kernel lists them. Each block has a checksum, so a
 * reader needs memory for only one, and can use all that comes before any damage.
 *
 * Numbers are in the host's byte order, since the file does not outlive the boot.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/netlink/attr.h"
#include "store.h"

/* No flow is larger. */
#define FLOW_MAX	4096

enum block_type { BLOCK_ORIGIN = 1, BLOCK_SERVICE, BLOCK_BACKEND, BLOCK_FLOWS, BLOCK_END };

/* The attributes of the blocks, but for the flows', which are those of flow-add. */
enum { BOOT = 1, NAMESPACE, NAME, MODE, LISTEN, LISTEN_TCP, ADDRESS, TCP_PORT };

static uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return now.tv_sec * 1000ULL + now.tv_nsec / 1000000;
}

/* Each step can be undone, so a change to any one word changes the result. */
static uint64_t mix(uint64_t sum, uint64_t word)
{
	sum = (sum ^ word) * 0x9e3779b97f4a7c15;
	return sum ^ sum >> 32;
}

uint64_t store_checksum(const struct store_block *block, const void *attributes)
{
	uint64_t sum = mix(mix(mix(1, block->written_ms), block->type), block->len);
	uint32_t word;

	for (size_t at = 0; at + sizeof(word) <= block->len; at += sizeof(word)) {
		memcpy(&word, (const char *)attributes + at, sizeof(word));
		sum = mix(sum, word);
	}
	return sum;
}

static void store_init(struct store *store, FILE *file)
{
	*store = (struct store){ .file = file };
	store->msg = mnl_nlmsg_put_header(xcalloc(1, MNL_NLMSG_HDRLEN + STORE_BLOCK_MAX));
}

void store_close(struct store *store)
{
	if (store->file)
		fclose(store->file);
	free(store->msg);
	config_free(&store->config);
	*store = (struct store){};
}

static void write_bytes(struct store *store, const void *data, size_t len)
{
	if (len && !store->write_error && fwrite(data, len, 1, store->file) != 1)
		store->write_error = -errno;
}

static void write_block(struct store *store, enum block_type type)
{
	const void *attributes = mnl_nlmsg_get_payload(store->msg);
	struct store_block block = { 0, now_ms(), type, mnl_nlmsg_get_payload_len(store->msg) };

	block.checksum = store_checksum(&block, attributes);
	write_bytes(store, &block, sizeof(block));
	write_bytes(store, attributes, block.len);
	mnl_nlmsg_put_header(store->msg);
}

void store_put_address(struct nlmsghdr *msg, uint16_t type, const struct address *address)
{
	struct nlattr *nest = mnl_attr_nest_start(msg, type);

	if (address->family == AF_INET)
		mnl_attr_put(msg, QLB_A_ADDRESS_IPV4, sizeof(address->v4), &address->v4);
	else
		mnl_attr_put(msg, QLB_A_ADDRESS_IPV6, sizeof(address->v6), &address->v6);
	mnl_attr_put_u16(msg, QLB_A_ADDRESS_PORT, htons(address->port));
	if (address->last_port)
		mnl_attr_put_u16(msg, QLB_A_ADDRESS_LAST_PORT, htons(address->last_port));
	mnl_attr_nest_end(msg, nest);
}

static void write_service(struct store *store, const struct service *service)
{
	mnl_attr_put_strz(store->msg, NAME, service->name);
	mnl_attr_put_u32(store->msg, MODE, service->mode);
	for_each_listener(listener, service)
		store_put_address(store->msg,
				  listener.protocol == IPPROTO_TCP ? LISTEN_TCP : LISTEN,
				  &listener.address);
	write_block(store, BLOCK_SERVICE);

	for_each(backend, service->backends, service->n_backends) {
		mnl_attr_put_strz(store->msg, NAME, backend->name);
		mnl_attr_put_u16(store->msg, TCP_PORT, backend->tcp_port);
		for_each(address, backend->addresses, backend->n_addresses)
			store_put_address(store->msg, ADDRESS, address);
		write_block(store, BLOCK_BACKEND);
	}
}

void store_begin(struct store *store, FILE *file, const struct store_origin *origin,
		 const struct config *config)
{
	struct store_header header = { .version = STORE_VERSION };

	store_init(store, file);
	memcpy(header.magic, STORE_MAGIC, sizeof(header.magic));
	write_bytes(store, &header, sizeof(header));
	mnl_attr_put_strz(store->msg, BOOT, origin->boot.s);
	mnl_attr_put_u64(store->msg, NAMESPACE, origin->namespace);
	write_block(store, BLOCK_ORIGIN);
	for_each(service, config->services, config->n_services)
		write_service(store, service);
}

static void write_flows(struct store *store)
{
	if (mnl_nlmsg_get_payload_len(store->msg))
		write_block(store, BLOCK_FLOWS);
}

void store_set_service(struct store *store, const char *service)
{
	write_flows(store);
	store->service = service;
}

struct nlmsghdr *store_add(struct store *store)
{
	if (mnl_nlmsg_get_payload_len(store->msg) > STORE_BLOCK_MAX - FLOW_MAX)
		write_flows(store);
	if (!mnl_nlmsg_get_payload_len(store->msg) && store->service)
		mnl_attr_put_strz(store->msg, QLB_A_FLOWS_SERVICE, store->service);
	return store->msg;
}

int store_end(struct store *store)
{
	write_flows(store);
	write_block(store, BLOCK_END);
	return store->write_error ?: fflush(store->file) ? -errno : 0;
}

static int refuse(struct error *err)
{
	return error_set(err, -EBADMSG, "it is damaged");
}

static int read_bytes(struct store *store, void *to, size_t len, struct error *err)
{
	if (!len || fread(to, len, 1, store->file) == 1)
		return 0;
	return ferror(store->file) ? error_set(err, -EIO, "%s", strerror(errno)) :
				     error_set(err, -EBADMSG, "it is cut short");
}

static int read_block(struct store *store, struct error *err)
{
	void *attributes = mnl_nlmsg_get_payload(store->msg);
	struct store_block *block = &store->block;
	int ret = read_bytes(store, block, sizeof(*block), err);

	if (!ret && (block->len > STORE_BLOCK_MAX || block->len % MNL_ALIGNTO))
		return refuse(err);
	ret = ret ?: read_bytes(store, attributes, block->len, err);
	if (ret)
		return ret;
	store->msg->nlmsg_len = MNL_NLMSG_HDRLEN + block->len;
	return block->checksum == store_checksum(block, attributes) ? 0 : refuse(err);
}

static const struct nlattr *find(const struct store *store, uint16_t type)
{
	const struct nlattr *attr;

	mnl_attr_for_each(attr, store->msg, 0)
		if (mnl_attr_get_type(attr) == type)
			return attr;
	return NULL;
}

static bool read_address(const struct nlattr *attr, struct address *address)
{
	*address = attr_address(attr);
	return address->family && (!address->last_port || address->last_port >= address->port);
}

static bool read_service(struct store *store)
{
	struct service *service = append(store->config.services, store->config.n_services);
	const struct nlattr *attr;
	bool valid = true;

	attr_copy_str(service->name, find(store, NAME));
	service->mode = attr_uint(find(store, MODE));
	mnl_attr_for_each(attr, store->msg, 0) {
		if (mnl_attr_get_type(attr) == LISTEN)
			valid &= read_address(attr, append(service->listen, service->n_listen));
		if (mnl_attr_get_type(attr) == LISTEN_TCP)
			valid &= read_address(attr,
					      append(service->listen_tcp, service->n_listen_tcp));
	}
	return valid;
}

static bool read_backend(struct store *store)
{
	struct service *service;
	struct backend *backend;
	const struct nlattr *attr;

	if (!store->config.n_services)
		return false;

	service = &store->config.services[store->config.n_services - 1];
	backend = append(service->backends, service->n_backends);
	attr_copy_str(backend->name, find(store, NAME));
	backend->tcp_port = attr_uint(find(store, TCP_PORT));
	mnl_attr_for_each(attr, store->msg, 0)
		if (mnl_attr_get_type(attr) == ADDRESS &&
		    (backend->n_addresses == ARRAY_SIZE(backend->addresses) ||
		     !read_address(attr, &backend->addresses[backend->n_addresses++])))
			return false;
	return backend->n_addresses;
}

static int read_origin(struct store *store, const struct store_origin *origin, struct error *err)
{
	struct store_header header;
	int ret = read_bytes(store, &header, sizeof(header), err);

	if (!ret && memcmp(header.magic, STORE_MAGIC, sizeof(header.magic)))
		return refuse(err);
	if (!ret && header.version != STORE_VERSION)
		return error_set(err, -EPROTO,
				 "it has version %u, and this qlbadm reads version %u",
				 header.version, STORE_VERSION);
	ret = ret ?: read_block(store, err);
	if (ret || store->block.type != BLOCK_ORIGIN)
		return ret ?: refuse(err);
	if (strcmp(attr_str(find(store, BOOT)), origin->boot.s) ||
	    attr_uint(find(store, NAMESPACE)) != origin->namespace)
		return error_set(err, -ESTALE, "it is from another boot or network namespace");
	return 0;
}

int store_open(struct store *store, FILE *file, const struct store_origin *origin,
	       struct error *err)
{
	int ret;

	store_init(store, file);
	ret = read_origin(store, origin, err);
	while (!ret && !store->unread) {
		ret = read_block(store, err);
		if (ret)
			break;
		if (store->block.type != BLOCK_SERVICE && store->block.type != BLOCK_BACKEND)
			store->unread = true;
		else if (!(store->block.type == BLOCK_SERVICE ? read_service(store) :
								read_backend(store)))
			ret = refuse(err);
	}
	if (!ret)
		config_sort(&store->config);
	return ret;
}

int store_next(struct store *store, struct store_batch *batch, struct error *err)
{
	int ret = store->unread ? 0 : read_block(store, err);
	const struct nlattr *name;
	uint64_t age_ms;

	store->unread = false;
	if (ret || store->block.type == BLOCK_END)
		return ret;

	name = find(store, QLB_A_FLOWS_SERVICE);
	age_ms = now_ms() - store->block.written_ms;
	*batch = (struct store_batch){
		.service = name ? config_service(&store->config, attr_str(name)) : NULL,
		.flows = store->msg,
		.age_ms = age_ms < UINT32_MAX ? age_ms : UINT32_MAX,
	};
	return store->block.type == BLOCK_FLOWS && (batch->service || !name) ? 1 : refuse(err);
}
