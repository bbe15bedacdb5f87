/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A namespace's configuration, from a file or from the kernel. Only the kernel's
 * has the members marked "running". Enums are those of <linux/qlb.h>.
 */
#ifndef QLB_TOOLS_CONFIG_H
#define QLB_TOOLS_CONFIG_H

#include <linux/qlb.h>

#include "setting.h"
#include "traits.h"

#define NEVER UINT64_MAX

struct counter {
	char name[32];
	uint64_t value;
};

struct counters {
	struct counter *items;
	size_t count;
};

struct traffic {
	uint8_t family;			/* AF_INET or AF_INET6 */
	uint8_t protocol;		/* IPPROTO_UDP or IPPROTO_TCP */
	uint64_t in_packets, in_bytes, out_packets, out_bytes;
};

struct traffic_list {
	struct traffic *items;
	size_t count;
};

struct table {
	char name[32];
	uint32_t entries, limit;
};

/* What one layout decoded to one backend. */
struct usage {
	uint32_t format;
	uint8_t config_id;
	uint64_t packets, idle_ms;
};

/* A server ID that has routed a packet. */
struct id_use {
	struct id id;
	uint64_t idle_ms;
};

struct layout {
	uint32_t format;
	uint8_t config_id, version, server_id_len, nonce_len;
	uint8_t cid_len;
	bool keyed, plaintext;
	uint8_t fingerprint[4];
	char key_file[QLB_TEXT_MAX + 1];

	/* From a file */
	unsigned int line, key_line;
	uint8_t *key;
	size_t key_len;

	/* Running */
	uint64_t packets, unknown_ids;
	uint64_t idle_ms;		/* or NEVER */
	bool unnamed;			/* a command added it, and no file has had it */
	bool remembered;		/* the running members are from the state file */
};

struct backend {
	char name[QLB_NAME_MAX + 1];
	struct address addresses[2], preferred[2];	/* IPv4 first */
	size_t n_addresses, n_preferred;
	struct id *server_ids;
	size_t n_server_ids;
	uint16_t weight, tcp_port;
	uint32_t state;
	bool backup;
	char owner[QLB_NAME_MAX + 1];	/* empty for the file */

	/* From a file */
	unsigned int line;
	uint64_t given;			/* the rows of backend_settings that it names */

	/* Running */
	uint16_t zone;
	uint64_t state_age_ms, idle_ms;
	uint32_t health, cid_check;
	uint64_t health_age_ms;		/* or NEVER */
	bool health_stale;
	bool waiting;			/* for its first passed check */
	uint32_t address_generation;
	char *health_detail;		/* or NULL */
	struct traits traits;
	bool searchable;		/* an owner search would ask it */
	struct moves moves;
	uint8_t cid_limit;		/* the server's active_connection_id_limit; 0 if unknown */
	uint32_t idle_timeout_ms;	/* the server's own; 0 if unknown */
	uint64_t handshakes_sent, handshakes_answered;
	uint32_t ejection;
	uint32_t connections;		/* as least-connections counts them */
	uint8_t slow_start_percent;	/* of its weight; 100 once that is over */
	struct traffic_list traffic;
	struct usage *usage;
	size_t n_usage;
	struct id_use *id_uses;
	size_t n_id_uses;
	bool used;			/* it has been sent a packet */
	bool unnamed, remembered;	/* as for a layout */
};

struct service {
	char name[QLB_NAME_MAX + 1];
	struct address *listen, *listen_tcp;
	size_t n_listen, n_listen_tcp;
	uint32_t mode, affinity, unknown_id, bypass_guard, guard_action, hairpin;
	uint32_t fast_path_switch;	/* an enum switch_position */
	uint32_t owner_search, search_budget;
	bool hide_rebinding;
	uint32_t placement, slow_start_ms;
	uint32_t handshake_timeout_ms, flow_timeout_ms;
	uint32_t flow_limit;		/* 0 leaves it to the kernel */
	uint32_t pin_limit;
	struct {
		uint8_t length;		/* 0 if there is none */
		bool learn;
		uint32_t size, ttl_ms;
	} cid_table;
	struct {
		uint32_t packets;	/* 0 if there is none */
		uint32_t period_ms;
	} zero_rtt;
	struct {
		bool on;
		struct address *addresses;	/* without any, the outgoing link's */
		size_t n_addresses;
	} source_nat;
	struct {
		char dns[QLB_TEXT_MAX + 1];		/* at most one of these two is set */
		char kubernetes[QLB_TEXT_MAX + 1];	/* NAMESPACE/SERVICE */
		char port[QLB_NAME_MAX + 1];		/* a number, a Kubernetes name, or empty */
		char tcp_port[QLB_NAME_MAX + 1];	/* likewise */
		uint32_t server_id, type;
	} discover;
	char included_by[QLB_TEXT_MAX + 1];	/* its file, unless that is the main one */
	struct layout *layouts;
	size_t n_layouts;
	struct backend *backends;
	size_t n_backends;

	/* From a file */
	char *file;			/* the path of an included one, or NULL */
	unsigned int line;
	unsigned int blank_layouts_line, blank_backends_line;	/* of a key without a value */

	/* Running */
	struct traffic_list traffic;
	struct counters routed, dropped, events;
	struct counters xdp;		/* "served", and each reason for passing a packet up */
	struct {
		uint64_t age_ms;	/* or NEVER */
		bool stale;
		char *detail;		/* or NULL */
	} discovery;
	char *fast_path_obstacle;	/* what keeps "auto" on the normal path, or NULL */
	struct table *tables;
	size_t n_tables;
};

struct config {
	uint16_t zone_min, zone_max;
	char xdp[QLB_XDP_DEVICES_MAX][QLB_DEVICE_NAME_MAX + 1];
	size_t n_xdp;
	struct service *services;
	size_t n_services;

	/* From a file */
	char **included;		/* as in included_by, even if it has no service */
	size_t n_included;

	/* Running */
	uint32_t generation;
	char version[64];
};

/* Whether packets that need nothing but a plain route take the fast path, as the host now is. */
static inline bool service_goes_fast(const struct service *service)
{
	return service->fast_path_switch != SWITCH_OFF && !service->fast_path_obstacle;
}

/* The tables in settings-table.c. */
extern const struct setting config_settings[], service_settings[];
extern const struct setting layout_settings[], backend_settings[];

/* Returns why @name is no DNS name, worded to follow it, or NULL. */
const char *dns_name_fault(const char *name);

/* Wipes the keys and leaves the object empty. */
void config_free(struct config *config);
void layout_free(struct layout *layout);
void backend_free(struct backend *backend);

void config_remove_service(struct config *config, struct service *service);
/* Removes the others. */
void service_keep_backends(struct service *service, bool (*keep)(const struct backend *));
/* Removes all other backends, and the services that lack this one. */
void config_keep_backend(struct config *config, const char *name);
void config_remove_empty_services(struct config *config);

/* Sorts services and backends by name, as the lookups need, and layouts by config ID. */
void config_sort(struct config *config);
struct service *config_service(const struct config *config, const char *name);
struct backend *service_backend(const struct service *service, const char *name);
struct layout *service_layout(const struct service *service, uint32_t format, uint8_t config_id);

struct listener {
	struct address address;
	uint8_t protocol;
	const struct service *service;
	size_t index;
};

/* Those of QUIC, then those of TCP. The protocol is 0 past the last. */
struct listener service_listener(const struct service *service, size_t index);
/* The service that gets packets for @address, or NULL. */
const struct service *config_service_at(const struct config *config, const struct address *address,
					int protocol);
/* False if an earlier listener of its service has the same VIP. */
bool listener_is_first_of_host(const struct listener *listener);

#define for_each_listener(it, s) \
	for (struct listener it = service_listener(s, 0); it.protocol; \
	     it = service_listener(it.service, it.index + 1))

/* Whether the mode sends to the backend's own address and port, not to the VIP. */
bool mode_rewrites(uint32_t mode);
/* Whether the backends' replies cross the balancer. */
bool mode_sees_replies(uint32_t mode);
/* Whether it has listeners of @protocol whose connections get conntrack entries. */
bool service_tracks(const struct service *service, int protocol);

static inline bool service_discovers(const struct service *service)
{
	return *service->discover.dns || *service->discover.kubernetes;
}

/*
 * The port of a backend that names none: that of the family's listeners, or else
 * of all. It is 0 if their ports differ.
 */
uint16_t service_default_port(const struct service *service, int family);

/* Whether it is fit for new connections. The others get them only when none is. */
static inline bool backend_is_usable(const struct backend *backend)
{
	return backend->state == QLB_STATE_ACTIVE && backend->weight &&
	       backend->health != QLB_HEALTH_UNHEALTHY && !backend->waiting;
}

#define DISCOVER_OWNER "discover"

bool backend_is_files(const struct backend *backend);
bool backend_is_discovered(const struct backend *backend);
/* qlbd takes the weight of what it drains, and ends no drain but those. */
bool backend_is_drained_by_discovery(const struct backend *backend);
bool backend_state_is_given(const struct backend *backend);
bool backend_has_verdict(const struct backend *backend);

const struct address *backend_address(const struct backend *backend, int family);
/* Where TCP goes, for one of its addresses. */
struct address backend_tcp_address(const struct backend *backend, const struct address *address);
void backend_sort_addresses(struct backend *backend);

uint64_t counter_value(const struct counters *counters, const char *name);
uint64_t counters_sum(const struct counters *counters);
/* Of one family and one protocol; 0 stands for all. */
struct traffic traffic_sum(const struct traffic_list *list, int family, int protocol);
#define traffic_total(list) traffic_sum(list, 0, 0)

#endif
