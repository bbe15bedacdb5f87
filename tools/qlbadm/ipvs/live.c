// SPDX-License-Identifier: GPL-2.0-only
/* Reads /proc/net/ip_vs and /proc/net/ip_vs_conn. */
#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#include "live.h"

#define SERVICES	"/proc/net/ip_vs"
#define CONNECTIONS	"/proc/net/ip_vs_conn"
/* A persistence engine may add 255 bytes of its own to a line. */
#define LINE_SIZE	1024

static uint8_t protocol_of(const char *line)
{
	return !strncmp(line, "UDP ", 4) ? IPPROTO_UDP : !strncmp(line, "TCP ", 4) ? IPPROTO_TCP : 0;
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

/* "UDP  C6336401:01BB rr", "TCP  [2001:0db8:...:0001]:01BB rr" or "FWM  00000007 rr" */
static bool parse_service(const char *line, struct ipvs_key *key)
{
	char host[INET6_ADDRSTRLEN];

	*key = (struct ipvs_key){ .protocol = protocol_of(line) };
	if (!key->protocol)
		return sscanf(line, "FWM %8x", &key->mark) == 1;
	return (sscanf(line, "%*s [%45[^]]]:%4hx", host, &key->address.port) == 2 ||
		sscanf(line, "%*s %8s:%4hx", host, &key->address.port) == 2) &&
	       parse_host(host, &key->address);
}

size_t ipvs_list_services(struct ipvs_key **keys)
{
	FILE *file = fopen(SERVICES, "re");
	char line[LINE_SIZE];
	struct ipvs_key key;
	size_t count = 0;

	*keys = NULL;
	if (!file)
		return 0;
	while (fgets(line, sizeof(line), file))
		if (parse_service(line, &key))
			*append(*keys, count) = key;
	fclose(file);
	return count;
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
	char state[16];

	*c = (struct ipvs_connection){ .protocol = protocol_of(line) };
	if (!c->protocol ||
	    sscanf(line, "%*s %45s %4hx %45s %4hx %45s %4hx %15s", client, &c->client.port, listener,
		   &c->listener.port, server, &c->server.port, state) != 7)
		return false;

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
