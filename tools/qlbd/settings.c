// SPDX-License-Identifier: GPL-2.0-only
/* Reads qlbd.yaml. */
#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/model/config.h"
#include "common/yaml/node.h"
#include "settings.h"

#define METRICS_DEFAULT "127.0.0.1:9742"
#define INTERVAL_MIN_MS 50
#define INTERVAL_MAX_MS 600000
#define TIMEOUT_MIN_MS 10
#define STREAK_MAX 100
#define HTTPS "https://"

#define SERVICE_KEYS "check", "interval", "timeout", "rise", "fall", "port", "sni", "alpn", "path", \
		     "query", "verify-cids", "verify-moves", "discover"

static const char *const kind_names[] = {
	[CHECK_QUIC] = "quic",
	[CHECK_HTTP3] = "http3",
	[CHECK_DNS] = "dns",
	[CHECK_VERSION] = "version-negotiation",
	[CHECK_TCP] = "tcp",
	[CHECK_HTTP] = "http",
	[CHECK_NONE] = "none",
	NULL
};

static const struct check_settings built_in = {
	.kind = CHECK_BY_LISTENERS,
	.interval_ms = 2000,
	.timeout_ms = 2000,
	.rise = 2,
	.fall = 3,
	.verify_cids = true,
	.verify_moves = true,
	.alpn = "h3",
	.path = "/",
};

/* These words go into requests as they are. Returns whether it took one. */
static bool read_word(const struct node *node, char *word, size_t size)
{
	const char *text = node_text(node, NULL);

	if (!text)
		return false;
	if (!*text || strlen(text) >= size) {
		node_fail(node, "must have from 1 to %zu characters", size - 1);
		return false;
	}
	for (const char *c = text; *c; c++) {
		if (!isgraph((unsigned char)*c)) {
			node_fail(node, "must be printable ASCII without spaces");
			return false;
		}
	}
	memcpy(word, text, strlen(text) + 1);
	return true;
}

static void read_request(const struct node *map, struct check_settings *check)
{
	const struct node *sni = node_get(map, "sni"), *path = node_get(map, "path");
	const struct node *query = node_get(map, "query");

	if (read_word(sni, check->sni, sizeof(check->sni)) && strpbrk(check->sni, ":/*"))
		node_fail(sni, "must be a host name alone, such as www.example.org");
	if (read_word(path, check->path, sizeof(check->path)) && check->path[0] != '/')
		node_fail(path, "must start with \"/\"");
	check->alpn_given |= read_word(node_get(map, "alpn"), check->alpn, sizeof(check->alpn));
	if (!check->alpn_given)
		snprintf(check->alpn, sizeof(check->alpn), check->kind == CHECK_DNS ? "doq" : "h3");
	if (read_word(query, check->query, sizeof(check->query)) && strcmp(check->query, ".") &&
	    dns_name_fault(check->query))
		node_fail(query, "must be a DNS name, such as example.org");
}

/* @check holds what it inherits. */
static void read_check(const struct node *map, struct check_settings *check)
{
	const struct node *timeout = node_get(map, "timeout");

	check->kind = node_word(node_get(map, "check"), kind_names, check->kind);
	check->interval_ms = node_duration(node_get(map, "interval"), INTERVAL_MIN_MS,
					   INTERVAL_MAX_MS, check->interval_ms);
	check->timeout_ms = node_duration(timeout, TIMEOUT_MIN_MS, INTERVAL_MAX_MS,
					  check->timeout_ms);
	if (timeout && check->timeout_ms > check->interval_ms)
		node_fail(timeout, "must not be longer than the interval (%u ms)",
			  check->interval_ms);
	check->rise = node_uint(node_get(map, "rise"), 1, STREAK_MAX, check->rise);
	check->fall = node_uint(node_get(map, "fall"), 1, STREAK_MAX, check->fall);
	check->port = node_uint(node_get(map, "port"), 1, UINT16_MAX, check->port);
	check->verify_cids = node_bool(node_get(map, "verify-cids"), check->verify_cids);
	check->verify_moves = node_bool(node_get(map, "verify-moves"), check->verify_moves);
	read_request(map, check);
}

static void read_resolvers(const struct node *node, struct discover_settings *discover)
{
	const struct node *items;
	size_t count = node_items(node, &items);

	if (!node)
		return;
	memset(discover->resolvers, 0, sizeof(discover->resolvers));
	discover->n_resolvers = 0;
	if (count > RESOLVERS_MAX)
		node_fail(node, "there can be at most %d", RESOLVERS_MAX);
	else
		for_each(item, items, count)
			discover->resolvers[discover->n_resolvers++] = node_address(item);
}

static void read_api_server(const struct node *node, char server[QLB_TEXT_MAX + 1])
{
	char url[QLB_TEXT_MAX + 1] = {};
	size_t len;

	if (!read_word(node, url, sizeof(url)))
		return;
	for (len = strlen(url); len && url[len - 1] == '/'; len--)
		url[len - 1] = 0;
	if (strncasecmp(url, HTTPS, strlen(HTTPS)) || strpbrk(url, "?#@"))
		node_fail(node, "must be a URL such as " HTTPS "192.0.2.1:6443");
	memcpy(server, url, sizeof(url));
}

static void read_path(const struct node *node, char path[QLB_TEXT_MAX + 1])
{
	const char *text = node_text(node, NULL);

	if (!text)
		return;
	memset(path, 0, QLB_TEXT_MAX + 1);
	if (!*text || !memccpy(path, text, 0, QLB_TEXT_MAX + 1))
		node_fail(node, "must be a file's name of 1 to %d bytes", QLB_TEXT_MAX);
}

/* @discover holds what it inherits. */
static void read_discover(const struct node *map, struct discover_settings *discover)
{
	static const char *const keys[] = {
		"drain-timeout", "empty-after", "allow-local", "resolvers", "api-server", "ca-file",
		"token-file", NULL
	};

	if (!node_check_keys(map, keys))
		return;
	discover->drain_timeout_ms = node_duration(node_get(map, "drain-timeout"), 0,
						   QLB_TIMEOUT_MAX, discover->drain_timeout_ms);
	discover->empty_after_ms = node_duration(node_get(map, "empty-after"), 0, QLB_TIMEOUT_MAX,
						 discover->empty_after_ms);
	discover->allow_local = node_bool(node_get(map, "allow-local"), discover->allow_local);
	read_resolvers(node_get(map, "resolvers"), discover);
	read_api_server(node_get(map, "api-server"), discover->server);
	read_path(node_get(map, "ca-file"), discover->ca_file);
	read_path(node_get(map, "token-file"), discover->token_file);
}

static void read_choices(const struct node *map, struct choices *choices)
{
	read_check(map, &choices->check);
	read_discover(node_get(map, "discover"), &choices->discover);
}

/* The token that a service would inherit is not for another cluster to see. */
static void require_own_token(const struct node *discover)
{
	const struct node *server = node_get(discover, "api-server");

	if (server && !node_get(discover, "token-file"))
		node_fail(server, "a service that has its own needs its own token-file too");
}

static void read_services(const struct node *map, struct settings *settings)
{
	static const char *const keys[] = { SERVICE_KEYS, NULL };

	if (!node_is_map(map))
		return;
	if (map->count > QLB_SERVICES_MAX) {
		node_fail(map, "there can be at most %d", QLB_SERVICES_MAX);
		return;
	}
	for_each(node, map->items, map->count) {
		struct choices *choices = append(settings->services, settings->n_services);
		struct check_settings *check = &choices->check;

		*choices = settings->defaults;
		if (!memccpy(check->service, node->key, 0, sizeof(check->service)))
			node_fail(node, "a name has at most %d characters", QLB_NAME_MAX);
		if (node_check_keys(node, keys)) {
			read_choices(node, choices);
			require_own_token(node_get(node, "discover"));
		}
		check->timeout_ms = MIN(check->timeout_ms, check->interval_ms);
	}
}

static void read_metrics(const struct node *node, struct address *address)
{
	const char *text = node_text(node, NULL);

	if (!text)
		return;
	if (!strcasecmp(text, "off") || !strcasecmp(text, "false")) {
		*address = (struct address){};
		return;
	}
	*address = node_address(node);
	if (!address->port)
		node_fail(node, "needs a port, as in " METRICS_DEFAULT);
}

static int compare_services(const void *a, const void *b)
{
	return strcmp(a, b);
}

int settings_read(struct settings *settings, const char *path, struct error *err)
{
	static const char *const keys[] = { "metrics", "services", SERVICE_KEYS, NULL };
	struct check_settings *defaults = &settings->defaults.check;
	struct document doc;
	int ret;

	memset(settings, 0, sizeof(*settings));
	*defaults = built_in;
	settings->defaults.discover.drain_timeout_ms = NO_DEADLINE;
	settings->defaults.discover.empty_after_ms = NO_DEADLINE;
	address_parse(METRICS_DEFAULT, &settings->metrics);
	if (!path && access(SETTINGS_FILE, F_OK) && errno == ENOENT)
		return 0;

	ret = document_read(&doc, path ?: SETTINGS_FILE, err);
	if (!ret && node_check_keys(&doc.root, keys)) {
		read_metrics(node_get(&doc.root, "metrics"), &settings->metrics);
		read_choices(&doc.root, &settings->defaults);
		read_services(node_get(&doc.root, "services"), settings);
		defaults->timeout_ms = MIN(defaults->timeout_ms, defaults->interval_ms);
	}
	if (!ret && doc.failed)
		ret = -EINVAL;
	document_free(&doc);
	if (!ret)
		sort(settings->services, settings->n_services, sizeof(struct choices),
		     compare_services);
	return ret;
}

const struct choices *settings_for(const struct settings *settings, const char *service)
{
	return search(service, settings->services, settings->n_services,
		      sizeof(*settings->services), compare_services) ?: &settings->defaults;
}

bool settings_ask_the_same(const struct check_settings *a, const struct check_settings *b)
{
	return a->kind == b->kind && a->port == b->port && a->alpn_given == b->alpn_given &&
	       !strcmp(a->sni, b->sni) && !strcmp(a->alpn, b->alpn) && !strcmp(a->path, b->path) &&
	       !strcmp(a->query, b->query);
}

bool settings_are_equal(const struct check_settings *a, const struct check_settings *b)
{
	return settings_ask_the_same(a, b) && a->interval_ms == b->interval_ms &&
	       a->timeout_ms == b->timeout_ms && a->rise == b->rise && a->fall == b->fall &&
	       a->verify_cids == b->verify_cids && a->verify_moves == b->verify_moves;
}
