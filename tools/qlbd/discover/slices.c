// SPDX-License-Identifier: GPL-2.0-only
/* Reads discovery.k8s.io/v1 EndpointSlices, and joins their endpoints into members. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include <nettle/sha2.h>

#include "slices.h"

#define SLICES_MAX 8192
#define ENDPOINTS_MAX (2 * MEMBERS_MAX)
#define OBJECT_NAME_MAX 253
#define NAME_DIGEST_BYTES 8

/* One family's address of a pod. */
struct endpoint {
	char name[QLB_NAME_MAX + 1];
	char uid[40];			/* tells a pod from an earlier one of its name */
	struct address address;
	uint16_t tcp_port;
	enum standing standing;
	const char *fault;
};

struct slice {
	char *name;
	struct endpoint *endpoints;
	size_t count;
};

#define for_each_item(item, array) \
	for (size_t i_ = 0; array && i_ < json_object_array_length(array) && \
	     (item = json_object_array_get_idx(array, i_), true); i_++)

/* The API writes an empty list as null, or leaves it out. */
static bool read_list(struct json_object *object, const char *key, struct json_object **list)
{
	*list = json_object_object_get(object, key);
	return !*list || json_object_is_type(*list, json_type_array);
}

/*
 * Counts a slice's ports of a protocol, name and number, and gives the last. Zero or "" fits all.
 */
static int find_ports(struct json_object *ports, const char *protocol, const char *name,
		      uint16_t number, uint16_t *port)
{
	struct json_object *item;
	int count = 0;

	for_each_item(item, ports) {
		int own = json_object_get_int(json_member(item, "port", json_type_int));
		const char *own_protocol = json_member_text(item, "protocol");

		if (own < 1 || own > UINT16_MAX || (number && own != number) ||
		    (*protocol && strcmp(*own_protocol ? own_protocol : "TCP", protocol)) ||
		    (*name && strcmp(json_member_text(item, "name"), name)))
			continue;
		*port = own;
		count++;
	}
	return count;
}

/* Leaves @port 0 if the listeners' is to be used. */
static const char *choose_port(const struct question *question, struct json_object *ports,
			       uint16_t *port)
{
	const char *name = question->port.name;
	uint16_t other;
	int count;

	*port = question->port.number;
	if (*port || !question->needs_port)
		return NULL;
	count = find_ports(ports, question->tcp_only ? "TCP" : "UDP", name, 0, port);
	if (count > 1)
		return "it has several ports; choose one with \"port\"";
	if (!count && *name)
		return question->tcp_only ? "it has no TCP port of that name" :
					    "it has no UDP port of that name";
	if (!count && find_ports(ports, "", "", 0, &other))
		return question->tcp_only ? "it has no TCP port" : "it has no UDP port";
	return NULL;
}

/*
 * For a service with both protocols. Leaves @port 0 if TCP goes to the same number as UDP.
 * Among several it does not guess, since that could put a metrics port on the VIP.
 */
static const char *choose_tcp_port(const struct question *question, struct json_object *ports,
				   uint16_t udp_port, uint16_t *port)
{
	*port = question->tcp_port.number;
	if (*port || !question->needs_tcp_port)
		return NULL;
	if (*question->tcp_port.name)
		return find_ports(ports, "TCP", question->tcp_port.name, 0, port) ? NULL :
		       "it has no TCP port of that name";
	if (question->port.number || (udp_port && find_ports(ports, "TCP", "", udp_port, port))) {
		*port = 0;
		return NULL;
	}
	if (find_ports(ports, "TCP", "https", 0, port) ||
	    find_ports(ports, "TCP", "", 0, port) <= 1)
		return NULL;
	return "it has several TCP ports; choose one with \"tcp-port\"";
}

/* A name that cannot be a backend's is cut, and ends with a digest of the whole. */
static void name_after_pod(char name[QLB_NAME_MAX + 1], const char *pod)
{
	size_t good = *pod == '-' ? 0 : strspn(pod, "abcdefghijklmnopqrstuvwxyz0123456789-.");
	uint8_t digest[SHA256_DIGEST_SIZE];
	struct sha256_ctx hash;

	if (!pod[good] && good <= QLB_NAME_MAX) {
		memcpy(name, pod, good + 1);
		return;
	}
	sha256_init(&hash);
	sha256_update(&hash, strlen(pod), (const uint8_t *)pod);
	sha256_digest(&hash, sizeof(digest), digest);
	snprintf(name, QLB_NAME_MAX + 1, "%.*s_%.16s",
		 (int)MIN(good, QLB_NAME_MAX - 1 - 2 * NAME_DIGEST_BYTES), pod,
		 text_hex(digest, NAME_DIGEST_BYTES).s);
}

static bool is_not_false(struct json_object *conditions, const char *key)
{
	struct json_object *value = json_member(conditions, key, json_type_boolean);

	return !value || json_object_get_boolean(value);
}

/* Unless it says otherwise, an endpoint is ready and serving, and is not terminating. */
static enum standing read_standing(struct json_object *conditions)
{
	if (json_object_get_boolean(json_member(conditions, "terminating", json_type_boolean)))
		return is_not_false(conditions, "serving") ?
		       MEMBER_LAST_RESORT : MEMBER_TERMINATING;
	return is_not_false(conditions, "ready") ? MEMBER_READY : MEMBER_UNREADY;
}

/* The API gives no meaning to any address but the first. */
static bool read_address(struct json_object *item, int family, struct address *address)
{
	struct json_object *list = json_member(item, "addresses", json_type_array);
	struct json_object *first = list ? json_object_array_get_idx(list, 0) : NULL;
	const char *text = json_object_is_type(first, json_type_string) ?
			   json_object_get_string(first) : "";

	if ((int)strlen(text) == json_object_get_string_len(first) &&
	    !address_parse(text, address) && !address->port && address->family == family)
		return true;
	*address = (struct address){};
	return false;
}

static void read_endpoint(struct json_object *item, int family, uint16_t port,
			  struct endpoint *endpoint)
{
	struct json_object *target = json_member(item, "targetRef", json_type_object);
	const char *pod = json_member_text(target, "name");

	endpoint->standing = read_standing(json_member(item, "conditions", json_type_object));
	if (read_address(item, family, &endpoint->address))
		endpoint->address.port = port;
	else
		endpoint->fault = "its address is not one of its slice's type";
	if (*pod)
		name_after_pod(endpoint->name, pod);
	else
		name_after_address(endpoint->name, &endpoint->address, false);
	snprintf(endpoint->uid, sizeof(endpoint->uid), "%s", json_member_text(target, "uid"));
}

static void remove_slice(struct slices *slices, const char *name)
{
	for_each(slice, slices->items, slices->count) {
		if (strcmp(slice->name, name))
			continue;
		slices->n_endpoints -= slice->count;
		free(slice->name);
		free(slice->endpoints);
		*slice = slices->items[--slices->count];
		return;
	}
}

static int add_slice(struct slices *slices, const char *name, struct json_object *object,
		     struct error *err)
{
	const char *type = json_member_text(object, "addressType"), *fault;
	int family = !strcmp(type, "IPv4") ? AF_INET : !strcmp(type, "IPv6") ? AF_INET6 : 0;
	struct json_object *endpoints, *ports, *item;
	struct slice *slice;
	uint16_t port, tcp_port = 0;
	size_t count;

	if (!*type || !read_list(object, "endpoints", &endpoints) ||
	    !read_list(object, "ports", &ports))
		return error_set(err, -EBADMSG, "the EndpointSlice %.64s is malformed", name);
	count = family && endpoints ? json_object_array_length(endpoints) : 0;
	if (!count)
		return 0;
	if (slices->count == SLICES_MAX || slices->n_endpoints + count > ENDPOINTS_MAX)
		return error_set(err, -EFBIG, "there are over %d EndpointSlices or %d endpoints",
				 SLICES_MAX, ENDPOINTS_MAX);

	fault = choose_port(slices->question, ports, &port) ?:
		choose_tcp_port(slices->question, ports, port, &tcp_port);
	slice = append(slices->items, slices->count);
	slice->name = xstrndup(name, OBJECT_NAME_MAX);
	slice->endpoints = xcalloc(count, sizeof(*slice->endpoints));
	slices->n_endpoints += count;
	for_each_item(item, endpoints) {
		slice->endpoints[slice->count].fault = fault;
		slice->endpoints[slice->count].tcp_port = tcp_port;
		read_endpoint(item, family, port, &slice->endpoints[slice->count++]);
	}
	return 0;
}

static struct json_object *metadata_of(struct json_object *object)
{
	return json_member(object, "metadata", json_type_object);
}

static int read_slice(struct slices *slices, struct json_object *object, bool deleted,
		      struct error *err)
{
	const char *name = json_member_text(metadata_of(object), "name");

	if (!*name || strlen(name) > OBJECT_NAME_MAX)
		return error_set(err, -EBADMSG, "an EndpointSlice has no valid name");
	slices->changed = true;
	remove_slice(slices, name);
	return deleted ? 0 : add_slice(slices, name, object, err);
}

static int read_version(struct slices *slices, struct json_object *object, struct error *err)
{
	const char *version = json_member_text(metadata_of(object), "resourceVersion");

	if (!*version || strlen(version) >= sizeof(slices->version))
		return error_set(err, -EBADMSG, "the answer has no valid resourceVersion");
	memcpy(slices->version, version, strlen(version) + 1);
	return 0;
}

int slices_read_page(struct slices *slices, struct json_object *page, struct error *err)
{
	struct json_object *token = json_object_object_get(metadata_of(page), "continue");
	const char *next = json_member_text(metadata_of(page), "continue");
	struct json_object *items, *item;
	int ret;

	if (strcmp(json_member_text(page, "kind"), "EndpointSliceList") ||
	    !read_list(page, "items", &items))
		return error_set(err, -EBADMSG, "the answer is not an EndpointSliceList");
	/* To misread it as absent would be to take a part of the list for the whole. */
	if (strlen(next) >= sizeof(slices->next_page) ||
	    (token && !*next && *json_object_get_string(token)))
		return error_set(err, -EBADMSG, "the list has no valid continue token");
	memcpy(slices->next_page, next, strlen(next) + 1);
	ret = read_version(slices, page, err);
	for_each_item(item, items)
		ret = ret ?: read_slice(slices, item, false, err);
	return ret;
}

static int read_error(struct json_object *object, struct api_status *status, struct error *err)
{
	struct json_object *details = json_member(object, "details", json_type_object);
	int pause_s = json_object_get_int(json_member(details, "retryAfterSeconds", json_type_int));

	status->code = json_object_get_int(json_member(object, "code", json_type_int));
	status->retry_after_s = MAX(pause_s, 0);
	return error_set(err, -EREMOTE, "the watch ended with status %d: %.200s", status->code,
			 json_member_text(object, "message"));
}

int slices_read_event(struct slices *slices, struct json_object *event, struct api_status *status,
		      struct error *err)
{
	struct json_object *object = json_member(event, "object", json_type_object);
	const char *type = json_member_text(event, "type");
	bool deleted = !strcmp(type, "DELETED");

	if (!strcmp(type, "ERROR"))
		return read_error(object, status, err);
	if (!strcmp(type, "BOOKMARK"))
		return read_version(slices, object, err);
	if (deleted || !strcmp(type, "ADDED") || !strcmp(type, "MODIFIED"))
		return read_version(slices, object, err) ?:
		       read_slice(slices, object, deleted, err);
	return error_set(err, -EBADMSG, "the watch has an event of the unknown type \"%.32s\"",
			 type);
}

static int compare_pods(const struct endpoint *a, const struct endpoint *b)
{
	return strcmp(a->name, b->name) ?: strcmp(a->uid, b->uid) ?:
	       strcmp(a->fault ?: "", b->fault ?: "");
}

static int compare_endpoints(const void *left, const void *right)
{
	const struct endpoint *a = *(void *const *)left, *b = *(void *const *)right;

	return compare_pods(a, b) ?: address_compare(&a->address, &b->address);
}

/*
 * A pod is in a slice for each family, and for a moment may be in two of one. They change one
 * by one. A pod that terminates never comes back, so that news counts from whichever has it.
 */
static enum standing joint_standing(enum standing a, enum standing b)
{
	if (a == MEMBER_TERMINATING || b == MEMBER_TERMINATING)
		return MEMBER_TERMINATING;
	return a == MEMBER_LAST_RESORT || b == MEMBER_LAST_RESORT ? MEMBER_LAST_RESORT : MIN(a, b);
}

void slices_list_members(const struct slices *slices, struct members *members)
{
	const struct endpoint **sorted = xcalloc(slices->n_endpoints, sizeof(*sorted));
	struct member *member = NULL;
	size_t count = 0;

	for_each(slice, slices->items, slices->count)
		for_each(endpoint, slice->endpoints, slice->count)
			sorted[count++] = endpoint;
	sort(sorted, count, sizeof(*sorted), compare_endpoints);

	for (size_t i = 0; i < count; i++) {
		const struct endpoint *endpoint = sorted[i];
		bool v6 = endpoint->address.family == AF_INET6;

		if (!member || compare_pods(sorted[i - 1], endpoint) ||
		    (member->addresses[v6].family &&
		     address_compare(&member->addresses[v6], &endpoint->address))) {
			member = append(members->items, members->count);
			memcpy(member->name, endpoint->name, sizeof(member->name));
			member->weight = 1;
			member->tcp_port = endpoint->tcp_port;
			member->standing = endpoint->standing;
			member->fault = endpoint->fault;
		}
		member->addresses[v6] = endpoint->address;
		member->standing = joint_standing(member->standing, endpoint->standing);
	}
	free(sorted);
	members_settle(members);
}

void slices_clear(struct slices *slices)
{
	for_each(slice, slices->items, slices->count) {
		free(slice->name);
		free(slice->endpoints);
	}
	free(slices->items);
	*slices = (struct slices){ .question = slices->question };
}
