// SPDX-License-Identifier: GPL-2.0-only
/*
 * Reads ipvsadm's rules. Each line has the options of one command that adds a service or a server.
 */
#include <errno.h>
#include <getopt.h>
#include <linux/qlb.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "saved.h"
#include "text-file.h"

#define BLANKS			" \t\r"
#define WORDS_MAX		32
#define DEFAULT_PERSISTENCE_S	360

enum long_option {
	SCTP_SERVICE = 256, ENGINE, TUNNEL_TYPE, TUNNEL_PORT, TUNNEL_CHECKSUM, TUNNEL_NO_CHECKSUM,
};

static const struct ipvs_terms ipvsadm_terms = {
	.one_packet = "-o",
	.netmask = "-M",
	.engine = "--pe",
	.thresholds = "-x, -y",
	.methods = { "-g", "-m", "-i", "--tun-type gue", "--tun-type gre" },
};

static const char short_options[] = "-:AaCt:u:f:6s:p::M:ob:r:gmiw:x:y:";
static const struct option long_options[] = {
	{ "add-service", no_argument, NULL, 'A' },
	{ "add-server", no_argument, NULL, 'a' },
	{ "clear", no_argument, NULL, 'C' },
	{ "tcp-service", required_argument, NULL, 't' },
	{ "udp-service", required_argument, NULL, 'u' },
	{ "sctp-service", required_argument, NULL, SCTP_SERVICE },
	{ "fwmark-service", required_argument, NULL, 'f' },
	{ "ipv6", no_argument, NULL, '6' },
	{ "scheduler", required_argument, NULL, 's' },
	{ "persistent", optional_argument, NULL, 'p' },
	{ "netmask", required_argument, NULL, 'M' },
	{ "pe", required_argument, NULL, ENGINE },
	{ "ops", no_argument, NULL, 'o' },
	{ "sched-flags", required_argument, NULL, 'b' },
	{ "real-server", required_argument, NULL, 'r' },
	{ "gatewaying", no_argument, NULL, 'g' },
	{ "masquerading", no_argument, NULL, 'm' },
	{ "ipip", no_argument, NULL, 'i' },
	{ "weight", required_argument, NULL, 'w' },
	{ "u-threshold", required_argument, NULL, 'x' },
	{ "l-threshold", required_argument, NULL, 'y' },
	{ "tun-type", required_argument, NULL, TUNNEL_TYPE },
	{ "tun-port", required_argument, NULL, TUNNEL_PORT },
	{ "tun-nocsum", no_argument, NULL, TUNNEL_NO_CHECKSUM },
	{ "tun-csum", no_argument, NULL, TUNNEL_CHECKSUM },
	{ "tun-remcsum", no_argument, NULL, TUNNEL_CHECKSUM },
	{}
};

/* One line, as far as it has been read. */
struct rule {
	struct ipvs_key key;
	struct ipvs_service service;
	struct ipvs_server server;
	enum ipvs_method tunnel;
	bool ipv6;

	/* The option that was given for each of these, or 0. */
	int command, match, method, target, weight;
	int of_service, of_server;

	struct error *err;
};

#define refuse(rule, ...) error_set((rule)->err, -EINVAL, __VA_ARGS__)

int ipvs_key_compare(const void *left, const void *right)
{
	const struct ipvs_key *a = left, *b = right;

	if (a->mark != b->mark)
		return a->mark < b->mark ? -1 : 1;
	return address_compare(&a->address, &b->address) ?: a->protocol - b->protocol;
}

struct text ipvs_key_text(const struct ipvs_key *key)
{
	if (key->mark)
		return text_format("firewall mark %u", key->mark);
	return text_format("%s %s%s", key->protocol == IPPROTO_UDP ? "UDP" :
			   key->protocol == IPPROTO_TCP ? "TCP" : "SCTP",
			   address_text(&key->address).s, key->address.port ? "" : " port 0");
}

bool ipvs_is_scheduler_name(const char *name)
{
	return strlen(name) < IPVS_SCHEDULER_SIZE &&
	       !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")];
}

bool ipvs_mask_joins_clients(const char *mask)
{
	return strcmp(mask, "255.255.255.255") && strcmp(mask, "128");
}

int ipvs_saved_add_service(struct ipvs_saved *saved, struct ipvs_service service, struct error *err)
{
	if (saved->n_services == IPVS_SERVICES_MAX)
		return error_set(err, -EINVAL, "more services than the limit of %d",
				 IPVS_SERVICES_MAX);
	*append(saved->services, saved->n_services) = service;
	return 0;
}

int ipvs_saved_add_server(struct ipvs_saved *saved, struct ipvs_server server, struct error *err)
{
	if (saved->n_servers == IPVS_SERVERS_MAX)
		return error_set(err, -EINVAL, "more real servers than the limit of %d",
				 IPVS_SERVERS_MAX);
	/* Only masquerading changes the port. */
	if (server.method != IPVS_NAT || !server.address.port)
		server.address.port = server.key.address.port;
	*append(saved->servers, saved->n_servers) = server;
	return 0;
}

struct ipvs_service *ipvs_saved_find(const struct ipvs_saved *saved, struct address address,
				     uint8_t protocol)
{
	return search(&(struct ipvs_key){ .address = address, .protocol = protocol },
		      saved->services, saved->n_services, sizeof(*saved->services),
		      ipvs_key_compare);
}

static const char *option_name(int option)
{
	const struct option *known = long_options;

	while (known->val != option)
		known++;
	return known->name;
}

static int read_number(struct rule *rule, int option, const char *text, uint32_t min, uint32_t max,
		       uint32_t *number)
{
	uint64_t value;

	if (!text_to_uint(text, max, &value) || value < min)
		return refuse(rule, "%s \"%.64s\" is not a number from %u to %u",
			      option_name(option), text, min, max);
	*number = value;
	return 0;
}

/* Unlike qlb's own addresses, these may have port 0, or a port's name. */
static int read_address(struct rule *rule, const char *text, struct address *address)
{
	const char *colon = strrchr(text, ':');
	bool has_port = colon && (colon == strchr(text, ':') || colon[-1] == ']');
	struct text host = text_format("%.*s", has_port ? (int)(colon - text) : INT16_MAX, text);
	const struct servent *named;
	uint64_t port = 0;

	if (address_parse(host.s, address) || address->port)
		return refuse(rule,
			      "\"%.64s\" is not an IP address; \"ipvsadm-save -n\" prints no names",
			      text);
	if (has_port && !text_to_uint(colon + 1, UINT16_MAX, &port)) {
		named = getservbyname(colon + 1, NULL);
		if (!named)
			return refuse(rule, "\"%.64s\" needs a port from 0 to 65535", text);
		port = ntohs(named->s_port);
	}
	address->port = port;
	return 0;
}

/* Two such options mean that lines have run together, and the last must not win. */
static int give_once(struct rule *rule, int *given, int option)
{
	if (*given)
		return refuse(rule, "--%s follows --%s; a line holds one rule", option_name(option),
			      option_name(*given));
	*given = option;
	return 0;
}

static int read_match(struct rule *rule, int option, const char *value)
{
	if (option == 'f')
		return read_number(rule, option, value, 1, UINT32_MAX, &rule->key.mark);
	rule->key.protocol = option == 't' ? IPPROTO_TCP :
			     option == 'u' ? IPPROTO_UDP : IPPROTO_SCTP;
	return read_address(rule, value, &rule->key.address);
}

static int read_scheduler_flags(struct rule *rule, char *list)
{
	static const char *const flags[] = {
		"sh-port", "mh-port", "flag-2", "sh-fallback", "mh-fallback", "flag-1", "flag-3",
		NULL
	};

	for (const char *flag; (flag = strsep(&list, ","));) {
		int found = words_find(flags, flag);

		if (found < 0)
			return refuse(rule, "scheduler flag \"%.64s\" is not %s", flag,
				      words_join(flags).s);
		rule->service.hashes_port |= found <= words_find(flags, "flag-2");
	}
	return 0;
}

static int read_service_option(struct rule *rule, int option, char *value)
{
	struct ipvs_service *service = &rule->service;

	rule->of_service = option;
	switch (option) {
	case 's':
		if (!ipvs_is_scheduler_name(value))
			return refuse(rule, "\"%.64s\" is not a scheduler's name", value);
		snprintf(service->scheduler, sizeof(service->scheduler), "%s", value);
		break;
	case 'p':
		service->persistence_s = DEFAULT_PERSISTENCE_S;
		return value ?
		       read_number(rule, option, value, 1, INT32_MAX, &service->persistence_s) : 0;
	case 'M':
		service->masked = ipvs_mask_joins_clients(value);
		break;
	case 'b':
		return read_scheduler_flags(rule, value);
	case 'o':
		service->one_packet = true;
		break;
	case ENGINE:
		service->has_engine = true;
	}
	return 0;
}

static int read_server_option(struct rule *rule, int option, const char *value)
{
	static const char *const tunnels[] = { "ipip", "gue", "gre", NULL };
	struct ipvs_server *server = &rule->server;
	uint32_t number = 0;
	int ret = 0;

	rule->of_server = option;
	switch (option) {
	case 'r':
		return give_once(rule, &rule->target, option) ?:
		       read_address(rule, value, &server->address);
	case 'g':
	case 'm':
	case 'i':
		return give_once(rule, &rule->method, option);
	case 'w':
		return give_once(rule, &rule->weight, option) ?:
		       read_number(rule, option, value, 0, INT32_MAX, &server->weight);
	case 'x':
	case 'y':
		ret = read_number(rule, option, value, 0, INT32_MAX, &number);
		server->thresholds |= number > 0;
		break;
	case TUNNEL_TYPE:
		if (words_find(tunnels, value) < 0)
			return refuse(rule, "tun-type \"%.64s\" is not %s",
				      value, words_join(tunnels).s);
		rule->tunnel = IPVS_IPIP + words_find(tunnels, value);
		break;
	case TUNNEL_PORT:
		ret = read_number(rule, option, value, 1, UINT16_MAX, &number);
		server->tunnel_port = number;
		break;
	case TUNNEL_CHECKSUM:
		server->tunnel_checksum = true;
	}
	return ret;
}

static int read_option(struct rule *rule, int option, char *value)
{
	switch (option) {
	case 'A':
	case 'a':
	case 'C':
		return give_once(rule, &rule->command, option);
	case 't':
	case 'u':
	case 'f':
	case SCTP_SERVICE:
		return give_once(rule, &rule->match, option) ?: read_match(rule, option, value);
	case '6':
		rule->ipv6 = true;
		return 0;
	case 's':
	case 'p':
	case 'M':
	case 'b':
	case 'o':
	case ENGINE:
		return read_service_option(rule, option, value);
	default:
		return read_server_option(rule, option, value);
	}
}

static int read_options(struct rule *rule, int count, char **words)
{
	int ret = 0;

	/* Zero makes getopt start afresh. */
	for (optind = 0; !ret;) {
		const char *typed = words[optind ?: 1];
		int option = getopt_long(count, words, short_options, long_options, NULL);

		if (option == -1 && !typed)
			break;
		if (option == ':')
			return refuse(rule, "%.64s needs a value", typed);
		if (option == '?' || option == 1 || option == -1)
			return refuse(rule, "\"%.64s\" is not part of a rule that \"ipvsadm-save -n\" prints",
				      typed);
		/* getopt finds an optional value only if it is attached. */
		if (option == 'p' && !optarg && optind < count && *words[optind] != '-')
			optarg = words[optind++];
		ret = read_option(rule, option, optarg);
	}
	return ret;
}

static int add_server(struct ipvs_saved *saved, struct rule *rule)
{
	struct ipvs_server *server = &rule->server;

	if (!rule->target)
		return refuse(rule, "-a needs a real server, as in -r 10.0.0.11:443");

	server->key = rule->key;
	server->method = rule->method == 'm' ? IPVS_NAT :
			 rule->method == 'i' ? rule->tunnel : IPVS_DIRECT;
	if (server->method == IPVS_GUE && !server->tunnel_port)
		return refuse(rule, "--tun-type gue needs --tun-port");
	return ipvs_saved_add_server(saved, *server, rule->err);
}

static int add_rule(struct ipvs_saved *saved, struct rule *rule)
{
	int stray = rule->command == 'A' ? rule->of_server : rule->of_service;

	if (rule->command == 'C' && !rule->match) {
		saved->n_services = 0;
		saved->n_servers = 0;
		return 0;
	}
	if (!rule->match || (rule->command != 'A' && rule->command != 'a'))
		return refuse(rule, "a rule begins with -A or -a and its service, as in -A -u 192.0.2.1:443");
	if (stray)
		return refuse(rule, "--%s does not go with -%c", option_name(stray), rule->command);
	if (rule->key.mark)
		rule->key.address.family = rule->ipv6 ? AF_INET6 : AF_INET;
	if (rule->command == 'a')
		return add_server(saved, rule);

	rule->service.key = rule->key;
	return ipvs_saved_add_service(saved, rule->service, rule->err);
}

static int read_line(struct ipvs_saved *saved, char *text, unsigned int line, struct error *err)
{
	struct rule rule = {
		.service = { .file = saved->name, .line = line, .scheduler = "wlc" },
		.server = { .file = saved->name, .line = line, .weight = 1 },
		.tunnel = IPVS_IPIP,
		.err = err,
	};
	char *words[WORDS_MAX + 1] = { "ipvsadm" }, *rest;
	int count = 1;

	*strchrnul(text, '#') = '\0';
	for (char *word = strtok_r(text, BLANKS, &rest); word;
	     word = strtok_r(NULL, BLANKS, &rest)) {
		if (count == WORDS_MAX)
			return refuse(&rule, "too many words; a line holds one rule");
		/* ipvsadm-restore takes a script's lines too. */
		if (count > 1 || strcmp(basename(word), "ipvsadm"))
			words[count++] = word;
	}
	return count == 1 ? 0 : read_options(&rule, count, words) ?: add_rule(saved, &rule);
}

static int read_lines(struct ipvs_saved *saved, char *text, struct error *err)
{
	unsigned int line = 0;

	for (const char *end = strchr(text, '\n') ? "\n" : "\r"; text;)
		if (read_line(saved, strsep(&text, end), ++line, err))
			return error_prefix(err, -EINVAL, "%s:%u", saved->name, line);
	return 0;
}

static int compare_servers(const void *left, const void *right)
{
	const struct ipvs_server *a = left, *b = right;

	return ipvs_key_compare(a, b) ?: address_compare(&a->address, &b->address);
}

static int refuse_repeat(const char *what, const char *file_a, unsigned int a, const char *file_b,
			 unsigned int b, struct error *err)
{
	if (strcmp(file_a, file_b))
		return error_set(err, -EEXIST, "%s:%u: %s is also at %s:%u",
				 file_b, b, what, file_a, a);
	return error_set(err, -EEXIST, "%s:%u: %s is on line %u already",
			 file_a, a > b ? a : b, what, a > b ? b : a);
}

int ipvs_saved_finish(struct ipvs_saved *saved, struct error *err)
{
	sort(saved->services, saved->n_services, sizeof(*saved->services), ipvs_key_compare);
	sort(saved->servers, saved->n_servers, sizeof(*saved->servers), compare_servers);

	for_each(s, saved->services, saved->n_services)
		if (s > saved->services && !ipvs_key_compare(s - 1, s))
			return refuse_repeat(ipvs_key_text(&s->key).s, s[-1].file, s[-1].line,
					     s->file, s->line, err);
	for_each(s, saved->servers, saved->n_servers) {
		struct ipvs_service *service = search(s, saved->services, saved->n_services,
						      sizeof(*service), ipvs_key_compare);

		if (!service)
			return error_set(err, -EINVAL, "%s:%u: no -A line adds the service %s",
					 saved->name, s->line, ipvs_key_text(&s->key).s);
		if (!service->n_servers++)
			service->servers = s;
		else if (!compare_servers(s - 1, s))
			return refuse_repeat(address_text(&s->address).s, s[-1].file, s[-1].line,
					     s->file, s->line, err);
	}
	return 0;
}

int ipvs_saved_read(const char *path, struct ipvs_saved *saved, struct error *err)
{
	char *text;
	int ret = text_file_read(path, &text, err);

	*saved = (struct ipvs_saved){ .name = text_file_name(path), .terms = &ipvsadm_terms };
	ret = ret ?: read_lines(saved, text, err) ?: ipvs_saved_finish(saved, err);
	free(text);
	return ret;
}

void ipvs_saved_free(struct ipvs_saved *saved)
{
	free(saved->services);
	free(saved->servers);
}
