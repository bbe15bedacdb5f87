// SPDX-License-Identifier: GPL-2.0-only
/*
 * Two services may share a server, and then its leaving one of them is an ordinary drain. So it
 * is not enough that another service has the address. The address has passed on if a different
 * pod has it, if the other service got it only after this one's source last listed it, or if
 * the kernel does not let the two share it.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/util/duration.h"
#include "neighbours.h"

/* The watches of two Services may tell of one event this far apart. */
#define WATCH_LAG_MS 10000

/* One address of an active backend. */
struct holding {
	struct address address;
	uint16_t tcp_port;
	int64_t since_ms;
	char pod[QLB_NAME_MAX + 1];	/* empty if it is not known to be one */
};

struct neighbour {
	char service[QLB_NAME_MAX + 1];
	char namespace[QLB_NAME_MAX + 1];	/* of its pods, or empty */
	bool any_port;			/* its packets keep their ports, so only the host counts */
	struct holding *holdings;	/* sorted by address */
	size_t n_holdings;
	struct rival *demands;
	size_t n_demands;
	uint64_t version;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct neighbour *neighbours;
static size_t n_neighbours;
static uint64_t latest, last_removal;	/* versions */

static struct neighbour *find(const char *service)
{
	for_each(neighbour, neighbours, n_neighbours)
		if (!strcmp(neighbour->service, service))
			return neighbour;
	return NULL;
}

/* An endpoint without a pod is named after its address. */
static bool is_pod(const struct neighbour *neighbour, const char *name)
{
	struct address address;

	return *neighbour->namespace && address_parse(name, &address);
}

static int compare_holdings(const void *a, const void *b)
{
	return address_compare(a, b);
}

static void list_holdings(struct neighbour *neighbour, const struct service *service)
{
	int64_t now_ms = monotonic_ms();

	for_each(backend, service->backends, service->n_backends) {
		if (backend->state != QLB_STATE_ACTIVE)
			continue;
		for_each(address, backend->addresses, backend->n_addresses) {
			struct holding *holding = append(neighbour->holdings,
							 neighbour->n_holdings);

			holding->address = *address;
			holding->tcp_port = backend->tcp_port;
			holding->since_ms = now_ms - (int64_t)backend->state_age_ms;
			if (backend_is_discovered(backend) && is_pod(neighbour, backend->name))
				memcpy(holding->pod, backend->name, sizeof(holding->pod));
		}
	}
	sort(neighbour->holdings, neighbour->n_holdings, sizeof(struct holding), compare_holdings);
}

void neighbours_note(const struct service *service)
{
	struct neighbour fresh = { .any_port = !mode_rewrites(service->mode) }, *neighbour;
	const char *kubernetes = service->discover.kubernetes;

	memcpy(fresh.service, service->name, sizeof(fresh.service));
	snprintf(fresh.namespace, sizeof(fresh.namespace), "%.*s", (int)strcspn(kubernetes, "/"),
		 kubernetes);
	for_each_listener(listener, service)
		fresh.any_port |= !!listener.address.last_port;
	list_holdings(&fresh, service);

	pthread_mutex_lock(&lock);
	neighbour = find(service->name) ?: append(neighbours, n_neighbours);
	free(neighbour->holdings);
	fresh.demands = neighbour->demands;
	fresh.n_demands = neighbour->n_demands;
	fresh.version = ++latest;
	*neighbour = fresh;
	pthread_mutex_unlock(&lock);
}

void neighbours_forget(const char *service)
{
	struct neighbour *neighbour;

	pthread_mutex_lock(&lock);
	neighbour = find(service);
	if (neighbour) {
		free(neighbour->holdings);
		free(neighbour->demands);
		*neighbour = neighbours[--n_neighbours];
		last_removal = ++latest;
	}
	pthread_mutex_unlock(&lock);
}

void neighbours_demand(const char *service, const struct rejection *rejections, size_t count)
{
	struct neighbour *neighbour;
	struct rival *demands = NULL;
	size_t n_demands = 0;

	for_each(rejection, rejections, count)
		if (*rejection->rival.backend)
			*append(demands, n_demands) = rejection->rival;

	pthread_mutex_lock(&lock);
	neighbour = find(service);
	/* The same list is no news, or two services that block each other would never rest. */
	if (neighbour && (n_demands != neighbour->n_demands ||
			  (demands &&
			   memcmp(demands, neighbour->demands, n_demands * sizeof(*demands))))) {
		free(neighbour->demands);
		neighbour->demands = demands;
		neighbour->n_demands = n_demands;
		neighbour->version = ++latest;
	} else {
		free(demands);
	}
	pthread_mutex_unlock(&lock);
}

uint64_t neighbours_version(const char *service)
{
	uint64_t version;

	pthread_mutex_lock(&lock);
	version = last_removal;
	for_each(neighbour, neighbours, n_neighbours)
		if (neighbour->version > version && strcmp(neighbour->service, service))
			version = neighbour->version;
	pthread_mutex_unlock(&lock);
	return version;
}

static bool shares_port(const struct holding *holding, uint16_t port)
{
	return port && (port == holding->address.port || port == holding->tcp_port);
}

/* @holding has the host of @address, which is one of the leaver's. */
static bool is_successor(const struct neighbour *own, const struct leaver *leaver,
			 const struct address *address, const struct neighbour *other,
			 const struct holding *holding)
{
	bool same_port = shares_port(holding, address->port) ||
			 shares_port(holding, leaver->tcp_port);
	bool any_port = own->any_port || other->any_port;

	if (!*holding->pod || !is_pod(own, leaver->name))
		return !leaver->listed && (same_port || any_port) &&
		       holding->since_ms > leaver->ready_ms;
	if (!strcmp(holding->pod, leaver->name) && !strcmp(own->namespace, other->namespace))
		return false;
	/* Pods on a node's own network have one address, and differ only in their ports. */
	return same_port || ((any_port || !leaver->listed) &&
			     holding->since_ms > leaver->ready_ms - WATCH_LAG_MS);
}

static int compare_hosts(const void *left, const void *right)
{
	return address_same_host(left, right) ? 0 : address_compare(left, right);
}

static bool has_successor(const struct neighbour *own, const struct leaver *leaver,
			  const struct address *address, const struct neighbour *other)
{
	const struct holding *end, *holding = search(address, other->holdings, other->n_holdings,
						     sizeof(*holding), compare_hosts);

	if (!holding)
		return false;
	while (holding > other->holdings && address_same_host(&holding[-1].address, address))
		holding--;
	end = other->holdings + other->n_holdings;
	for (; holding < end && address_same_host(&holding->address, address); holding++)
		if (is_successor(own, leaver, address, other, holding))
			return true;
	return false;
}

static bool has_taken(const struct neighbour *own, const struct leaver *leaver,
		      const struct neighbour *other)
{
	for_each(demand, other->demands, other->n_demands)
		if (!strcmp(demand->backend, leaver->name) &&
		    !strcmp(demand->service, own->service))
			return true;
	for_each(address, leaver->addresses, ARRAY_SIZE(leaver->addresses))
		if (address->family && has_successor(own, leaver, address, other))
			return true;
	return false;
}

bool neighbours_have_taken(const char *service, const struct leaver *leaver)
{
	const struct neighbour *own;
	bool taken = false;

	pthread_mutex_lock(&lock);
	own = find(service);
	for_each(other, neighbours, own ? n_neighbours : 0)
		taken = taken || (other != own && has_taken(own, leaver, other));
	pthread_mutex_unlock(&lock);
	return taken;
}
