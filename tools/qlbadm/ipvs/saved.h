/* SPDX-License-Identifier: GPL-2.0-only */
/* IPVS's services, as "ipvsadm-save -n" prints them. */
#ifndef QLB_TOOLS_IPVS_SAVED_H
#define QLB_TOOLS_IPVS_SAVED_H

#include "common/util/address.h"
#include "common/util/error.h"

enum ipvs_method { IPVS_DIRECT, IPVS_NAT, IPVS_IPIP, IPVS_GUE, IPVS_GRE, IPVS_METHODS };

/* What a service matches: an address and a protocol, or a firewall mark and a family. */
struct ipvs_key {
	struct address address;
	uint8_t protocol;
	uint32_t mark;
};

struct ipvs_server {
	struct ipvs_key key;
	unsigned int line;
	struct address address;
	enum ipvs_method method;
	uint32_t weight;
	uint16_t tunnel_port;
	bool tunnel_checksum, thresholds;
	bool standby;			/* set by the conversion */
};

struct ipvs_service {
	struct ipvs_key key;
	unsigned int line;
	char scheduler[16];
	bool hashes_port;		/* sh-port or mh-port */
	uint32_t persistence_s;		/* 0 without persistence */
	bool masked, has_engine, one_packet;
	bool left_out;			/* set by the conversion */
	struct ipvs_server *servers;	/* sorted by address */
	size_t n_servers;
};

struct ipvs_saved {
	const char *name;		/* of the file, for messages */
	struct ipvs_service *services;	/* sorted by ipvs_key_compare() */
	size_t n_services;
	struct ipvs_server *servers;	/* of all services */
	size_t n_servers;
};

/* A @path of "-" is standard input. Free the result whether or not this fails. */
int ipvs_saved_read(const char *path, struct ipvs_saved *saved, struct error *err);
void ipvs_saved_free(struct ipvs_saved *saved);

/* Also compares services or servers, which begin with their key. */
int ipvs_key_compare(const void *left, const void *right);
/* "UDP 192.0.2.1:443" or "firewall mark 7" */
struct text ipvs_key_text(const struct ipvs_key *key);

#endif
