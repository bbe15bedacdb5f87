// SPDX-License-Identifier: GPL-2.0-only
/*
 * Asks IPVS for its services over netlink, and reads its connections from /proc.
 * /proc/net/ip_vs is of no use for the services: it skips some if another namespace has any.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <linux/ip_vs.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/netlink/attr.h"
#include "common/netlink/netlink.h"
#include "live.h"

#define CONNECTIONS	"/proc/net/ip_vs_conn"
/* A persistence engine may add 255 bytes of its own to a line. */
#define LINE_SIZE	1024

static uint8_t protocol_of(const char *line)
{
	return !strncmp(line, "UDP ", 4) ? IPPROTO_UDP :
	       !strncmp(line, "TCP ", 4) ? IPPROTO_TCP : 0;
}

/* IPv4 is eight hexadecimal digits, and IPv6 is as usual. */
static bool parse_host(const char *text, struct address *address)
{
	uint32_t v4;

	if (strchr(text, ':')) {
		address->family = AF_INET6;
		return inet_pton(AF_INET6, text, &address->v6) == 1;
	}
	if (sscanf(text, "%8x", &v4) != 1)
		return false;
	address->family = AF_INET;
	address->v4.s_addr = htonl(v4);
	return true;
}

struct service_list {
	uint16_t family;		/* IPVS's, in generic netlink */
	struct ipvs_key *keys;
	size_t count;
};

static void read_family(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *a[CTRL_ATTR_FAMILY_ID + 1] = {};
	struct service_list *list = arg;

	attr_index(msg, a, ARRAY_SIZE(a));
	list->family = attr_uint(a[CTRL_ATTR_FAMILY_ID]);
}

static void read_service(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *a[IPVS_CMD_ATTR_SERVICE + 1] = {}, *service;
	struct service_list *list = arg;
	struct ipvs_key key = {};

	attr_index(msg, a, ARRAY_SIZE(a));
	service = a[IPVS_CMD_ATTR_SERVICE];
	key.mark = attr_uint(attr_find(service, IPVS_SVC_ATTR_FWMARK));
	key.protocol = attr_uint(attr_find(service, IPVS_SVC_ATTR_PROTOCOL));
	key.address.family = attr_uint(attr_find(service, IPVS_SVC_ATTR_AF));
	key.address.port = ntohs(attr_uint(attr_find(service, IPVS_SVC_ATTR_PORT)));
	attr_bytes(attr_find(service, IPVS_SVC_ATTR_ADDR), key.address.bytes,
		   sizeof(key.address.bytes));
	if (key.address.family == AF_INET)
		memset(key.address.bytes + sizeof(key.address.v4), 0,
		       sizeof(key.address.bytes) - sizeof(key.address.v4));
	if (key.protocol != IPPROTO_SCTP)
		*append(list->keys, list->count) = key;
}

static void start_request(struct nl *nl, uint16_t family, uint8_t cmd)
{
	*(struct genlmsghdr *)nl_start_raw(nl, family, GENL_HDRLEN) =
		(struct genlmsghdr){ .cmd = cmd, .version = IPVS_GENL_VERSION };
}

size_t ipvs_list_services(struct ipvs_key **keys)
{
	struct service_list list = {};
	struct error ignored;
	struct nl *nl;

	*keys = NULL;
	/* Asking for the family would load IPVS on a host that does not use it. */
	if (access(CONNECTIONS, F_OK) || nl_open_raw(&nl, NETLINK_GENERIC, &ignored))
		return 0;
	start_request(nl, GENL_ID_CTRL, CTRL_CMD_GETFAMILY);
	nl_put_str(nl, CTRL_ATTR_FAMILY_NAME, IPVS_GENL_NAME);
	if (!nl_call(nl, read_family, &list, &ignored)) {
		start_request(nl, list.family, IPVS_CMD_GET_SERVICE);
		nl_dump(nl, read_service, &list, &ignored);
	}
	nl_close(nl);
	*keys = list.keys;
	return list.count;
}

bool ipvs_has_connections(void)
{
	FILE *file = fopen(CONNECTIONS, "re");
	char heading[LINE_SIZE];
	bool found;

	if (!file)
		return false;
	found = fgets(heading, sizeof(heading), file) && fgetc(file) != EOF;
	fclose(file);
	return found;
}

/* "TCP C000020A 9C40 C6336401 01BB 0A00000B 20FB ESTABLISHED     895" */
static bool parse_connection(const char *line, struct ipvs_connection *c)
{
	static const char *const ended[] = { "NONE", "TIME_WAIT", "CLOSE", NULL };
	char client[INET6_ADDRSTRLEN], listener[INET6_ADDRSTRLEN], server[INET6_ADDRSTRLEN];
	unsigned int seconds;
	char state[16];

	*c = (struct ipvs_connection){ .protocol = protocol_of(line) };
	if (!c->protocol ||
	    sscanf(line, "%*s %45s %4hx %45s %4hx %45s %4hx %15s %u",
		   client, &c->client.port, listener, &c->listener.port,
		   server, &c->server.port, state, &seconds) != 8)
		return false;

	/* The kernel rounds the seconds down. */
	c->expires_ms = MIN((seconds + 1ULL) * 1000, UINT32_MAX);
	c->fin_wait = !strcmp(state, "FIN_WAIT");
	/* An entry without a client's port is no connection: it is how IPVS keeps persistence. */
	return c->client.port && words_find(ended, state) < 0 && parse_host(client, &c->client) &&
	       parse_host(listener, &c->listener) && parse_host(server, &c->server);
}

int ipvs_walk_connections(ipvs_connection_fn *fn, void *arg, struct error *err)
{
	FILE *file = fopen(CONNECTIONS, "re");
	struct ipvs_connection connection;
	char line[LINE_SIZE];
	int ret;

	while (file && fgets(line, sizeof(line), file))
		if (parse_connection(line, &connection))
			fn(&connection, arg);
	ret = !file || ferror(file) ? -errno : 0;
	if (file)
		fclose(file);
	return ret ? error_set(err, ret, CONNECTIONS ": %s", strerror(-ret)) : 0;
}
