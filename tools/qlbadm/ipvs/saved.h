/* SPDX-License-Identifier: GPL-2.0-only */
/* IPVS's services, as "ipvsadm-save -n" prints them or keepalived would make them. */
#ifndef QLB_TOOLS_IPVS_SAVED_H
#define QLB_TOOLS_IPVS_SAVED_H

#include <linux/qlb.h>

#include "common/util/address.h"
#include "common/util/error.h"

/* A UDP service and a TCP one may become one of qlb's. */
#define IPVS_SERVICES_MAX	(2 * QLB_SERVICES_MAX)
#define IPVS_SERVERS_MAX	(2 * QLB_BACKENDS_MAX)
#define IPVS_SCHEDULER_SIZE	16

enum ipvs_method { IPVS_DIRECT, IPVS_NAT, IPVS_IPIP, IPVS_GUE, IPVS_GRE, IPVS_METHODS };

/* What a service matches: an address and a protocol, or a firewall mark and a family. */
struct ipvs_key {
	struct address address;
	uint8_t protocol;
	uint32_t mark;
};

/* What the input calls these features, for messages. */
struct ipvs_terms {
	const char *one_packet, *netmask, *engine, *thresholds;
	const char *methods[IPVS_METHODS];
};

/* A reason to leave a service out, which its reader has found. There is none if @why is NULL. */
struct ipvs_obstacle {
	const char *why;
	const char *file;
	unsigned int line;
};

struct ipvs_server {
	struct ipvs_key key;
	const char *file;
	unsigned int line;
	struct address address;
	enum ipvs_method method;
	uint32_t weight;
	uint16_t tunnel_port;
	bool tunnel_checksum, thresholds;
	bool sorry;			/* keepalived adds it only while all the others are down */
	bool standby;			/* set by the conversion */
};

struct ipvs_service {
	struct ipvs_key key;
	const char *file;
	unsigned int line;
	char scheduler[IPVS_SCHEDULER_SIZE];
	bool hashes_port;		/* sh-port or mh-port */
	uint32_t persistence_s;		/* 0 without persistence */
	bool masked, has_engine, one_packet;
	struct ipvs_obstacle obstacle;
	size_t n_checks;		/* that it needs in qlbd.yaml */
	void *source;			/* for the reader's own use */
	bool left_out;			/* set by the conversion */
	struct ipvs_server *servers;	/* sorted by address */
	size_t n_servers;
};

struct ipvs_saved {
	const char *name;		/* of the file, for messages */
	const struct ipvs_terms *terms;
	struct ipvs_service *services;	/* sorted by ipvs_key_compare() */
	size_t n_services;
	struct ipvs_server *servers;	/* of all services */
	size_t n_servers;
};

/* A @path of "-" is standard input. Free the result whether or not this fails. */
int ipvs_saved_read(const char *path, struct ipvs_saved *saved, struct error *err);
void ipvs_saved_free(struct ipvs_saved *saved);

/* For a reader: add all services and servers, in any order, and then finish. */
int ipvs_saved_add_service(struct ipvs_saved *saved, struct ipvs_service service,
			   struct error *err);
int ipvs_saved_add_server(struct ipvs_saved *saved, struct ipvs_server server, struct error *err);
int ipvs_saved_finish(struct ipvs_saved *saved, struct error *err);
bool ipvs_is_scheduler_name(const char *name);
/* Whether a persistence netmask, as written, makes one client of several addresses. */
bool ipvs_mask_joins_clients(const char *mask);

struct ipvs_service *ipvs_saved_find(const struct ipvs_saved *saved, struct address address,
				     uint8_t protocol);

/* Also compares services or servers, which begin with their key. */
int ipvs_key_compare(const void *left, const void *right);
/* "UDP 192.0.2.1:443" or "firewall mark 7" */
struct text ipvs_key_text(const struct ipvs_key *key);

#endif
