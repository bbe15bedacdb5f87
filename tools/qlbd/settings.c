// SPDX-License-Identifier: GPL-2.0-only
/* Reads qlbd.yaml. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/model/config.h"
#include "common/yaml/node.h"
#include "settings.h"

#define METRICS_DEFAULT "127.0.0.1:9742"
#define HTTPS "https://"
#define EJECTION_TIME_DEFAULT_MS 30000
#define EJECTION_TIME_MIN_MS 1000

/* The first are those that each check of a list may have for itself. */
#define CHECK_KEYS "check", "timeout", "port", "sni", "alpn", "path", "query", "status", "body", \
		   "body-md5", "command"
#define SERVICE_KEYS CHECK_KEYS, "interval", "retry-interval", "rise", "fall", "check-backups", \
		     "verify-cids", "verify-moves", "eject-outliers", "ejection-time", "discover"

const char *const check_kind_names[] = {
	[CHECK_QUIC] = "quic",
	[CHECK_HTTP3] = "http3",
	[CHECK_DNS] = "dns",
	[CHECK_VERSION] = "version-negotiation",
	[CHECK_TCP] = "tcp",
	[CHECK_HTTP] = "http",
	[CHECK_HTTPS] = "https",
	[CHECK_COMMAND] = "command",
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
	.check_backups = true,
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

static void read_statuses(const struct node *node, struct expected_response *expected)
{
	const struct node *items;
	size_t count = node_items(node, &items);

	if (!node)
		return;
	if (!count)
		node_fail(node, "needs a value");
	memset(expected->statuses, 0, sizeof(expected->statuses));
	for_each(item, items, count) {
		const char *text = node_text(item, "");
		struct text copy = text_format("%s", text);
		char *last_text = copy.s, *first_text = strsep(&last_text, "-");
		uint64_t first, last;

		if (!text_to_uint(first_text, CHECK_STATUS_MAX, &first) ||
		    first < CHECK_STATUS_MIN ||
		    !text_to_uint(last_text ?: first_text, CHECK_STATUS_MAX, &last) ||
		    last < first) {
			node_fail(item, "\"%.64s\" is not a status from %d to %d, or a range such as 200-299",
				  text, CHECK_STATUS_MIN, CHECK_STATUS_MAX);
			return;
		}
		for (; first <= last; first++)
			setbit(expected->statuses, first);
	}
}

/* Leaves no byte of the old text behind. Returns false if the new one does not fit. */
static bool replace_text(char *to, size_t size, const char *text)
{
	memset(to, 0, size);
	return memccpy(to, text, 0, size);
}

/* An empty text withdraws the one that would be inherited. */
static void read_expected(const struct node *map, struct expected_response *expected)
{
	const struct node *body = node_get(map, "body"), *md5 = node_get(map, "body-md5");
	const char *text = node_text(body, NULL), *digits = node_text(md5, NULL);

	read_statuses(node_get(map, "status"), expected);
	if (text && !replace_text(expected->body, sizeof(expected->body), text))
		node_fail(body, "can have at most %d bytes", CHECK_BODY_MAX);

	if (digits && *digits &&
	    (strlen(digits) != 2 * MD5_DIGEST_SIZE ||
	     digits[strspn(digits, "0123456789abcdefABCDEF")]))
		node_fail(md5, "must be %d hexadecimal digits, as md5sum prints them",
			  2 * MD5_DIGEST_SIZE);
	else if (digits)
		replace_text(expected->body_md5, sizeof(expected->body_md5), digits);
}

static void read_command(const struct node *node, struct check_settings *check)
{
	const struct node *words;
	size_t count = node_items(node, &words);

	if (!node)
		return;
	check->command_len = 0;
	if (node->kind == NODE_SCALAR && strchr(node->text, ' '))
		node_fail(node, "no shell splits it, so write a list such as [/usr/bin/test, -e, /run/up]");
	for_each(word, words, count) {
		size_t size;

		if (word->kind == NODE_MAP)
			node_fail(word, "put a word with braces in quotes, as in \"{address}\"");
		size = strlen(node_text(word, "")) + 1;
		if (size > sizeof(check->command) - check->command_len) {
			node_fail(node, "can have at most %d bytes", CHECK_COMMAND_MAX);
			return;
		}
		memcpy(check->command + check->command_len, node_text(word, ""), size);
		check->command_len += size;
	}
	if (!count || check->command[0] != '/')
		node_fail(node, "must begin with a program's absolute path");
}

static uint32_t read_within_interval(const struct node *node, uint32_t min_ms, uint32_t interval_ms,
				     uint32_t inherited_ms)
{
	uint32_t ms = node_duration(node, min_ms, CHECK_INTERVAL_MAX_MS, inherited_ms);

	if (node && ms > interval_ms)
		node_fail(node, "must not be longer than the interval (%u ms)", interval_ms);
	return ms;
}

/* Reads the CHECK_KEYS but "check". @check has its kind, and holds what it inherits. */
static void read_check(const struct node *map, uint32_t timeout_max_ms,
		       struct check_settings *check)
{
	check->timeout_ms = read_within_interval(node_get(map, "timeout"), CHECK_TIMEOUT_MIN_MS,
						 timeout_max_ms, check->timeout_ms);
	check->port = node_uint(node_get(map, "port"), 1, UINT16_MAX, check->port);
	read_request(map, check);
	read_expected(map, &check->expected);
	read_command(node_get(map, "command"), check);
	if (check->kind == CHECK_COMMAND && !check->command_len)
		node_fail(node_get(map, "check") ?: map,
			  "a command check needs the key \"command\"");
}

/* An item of the list is the name of a check, or a map of CHECK_KEYS. */
static void read_list(const struct node *list, uint32_t timeout_max_ms,
		      struct check_settings *settings)
{
	static const char *const keys[] = { CHECK_KEYS, NULL };
	const struct check_settings inherited = *settings;

	if (!list->count || list->count > CHECK_LIST_MAX) {
		node_fail(list, "a list has from 1 to %d checks", CHECK_LIST_MAX);
		return;
	}
	for_each(item, list->items, list->count) {
		struct check_settings *check = append(settings->list, settings->n_list);
		const struct node *kind = item;

		*check = inherited;
		if (item->kind == NODE_MAP)
			kind = node_check_keys(item, keys) ? node_require(item, "check") : NULL;
		check->kind = node_word(kind, check_kind_names, CHECK_QUIC);
		if (check->kind == CHECK_NONE)
			node_fail(kind, "\"none\" cannot be part of a list");
		read_check(item, timeout_max_ms, check);
	}
}

/* @settings holds what it inherits, but for a list. That is read again, to inherit from @map. */
static void read_checks(const struct node *map, struct check_settings *settings)
{
	const struct node *kind = node_get(map, "check") ?: node_get(&map->doc->root, "check");
	bool is_list = kind && kind->kind == NODE_LIST;

	settings->kind = is_list ? CHECK_LIST : node_word(kind, check_kind_names, settings->kind);
	settings->interval_ms = node_duration(node_get(map, "interval"), CHECK_INTERVAL_MIN_MS,
					      CHECK_INTERVAL_MAX_MS, settings->interval_ms);
	settings->retry_interval_ms = read_within_interval(node_get(map, "retry-interval"),
							   CHECK_INTERVAL_MIN_MS,
							   settings->interval_ms,
							   settings->retry_interval_ms);
	settings->rise = node_uint(node_get(map, "rise"), 1, CHECK_STREAK_MAX, settings->rise);
	settings->fall = node_uint(node_get(map, "fall"), 1, CHECK_STREAK_MAX, settings->fall);
	settings->check_backups = node_bool(node_get(map, "check-backups"),
					    settings->check_backups);
	settings->verify_cids = node_bool(node_get(map, "verify-cids"), settings->verify_cids);
	settings->verify_moves = node_bool(node_get(map, "verify-moves"), settings->verify_moves);
	read_check(map, settings->interval_ms, settings);
	if (is_list)
		read_list(kind,
			  node_get(map, "check") ? settings->interval_ms : CHECK_INTERVAL_MAX_MS,
			  settings);
}

/* A time that is inherited may be longer than a service's own interval. */
static void fit_to_interval(struct check_settings *settings)
{
	settings->retry_interval_ms = MIN(settings->retry_interval_ms, settings->interval_ms);
	settings->timeout_ms = MIN(settings->timeout_ms, settings->interval_ms);
	for_each(check, settings->list, settings->n_list)
		check->timeout_ms = MIN(check->timeout_ms, settings->interval_ms);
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
	if (!*text || !replace_text(path, QLB_TEXT_MAX + 1, text))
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

static void read_outliers(const struct node *map, struct outlier_settings *outliers)
{
	outliers->eject = node_bool(node_get(map, "eject-outliers"), outliers->eject);
	outliers->ejection_time_ms = node_duration(node_get(map, "ejection-time"),
						   EJECTION_TIME_MIN_MS, QLB_TIMEOUT_MAX,
						   outliers->ejection_time_ms);
}

static void read_choices(const struct node *map, struct choices *choices)
{
	read_checks(map, &choices->check);
	read_discover(node_get(map, "discover"), &choices->discover);
	read_outliers(map, &choices->outliers);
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
		check->list = NULL;
		check->n_list = 0;
		if (!memccpy(check->service, node->key, 0, sizeof(check->service)))
			node_fail(node, "a name has at most %d characters", QLB_NAME_MAX);
		if (node_check_keys(node, keys)) {
			read_choices(node, choices);
			require_own_token(node_get(node, "discover"));
		}
		fit_to_interval(check);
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
	settings->defaults.outliers = (struct outlier_settings){ true, EJECTION_TIME_DEFAULT_MS };
	address_parse(METRICS_DEFAULT, &settings->metrics);
	if (!path && access(SETTINGS_FILE, F_OK) && errno == ENOENT)
		return 0;

	ret = document_read(&doc, path ?: SETTINGS_FILE, err);
	if (!ret && node_check_keys(&doc.root, keys)) {
		read_metrics(node_get(&doc.root, "metrics"), &settings->metrics);
		read_choices(&doc.root, &settings->defaults);
		read_services(node_get(&doc.root, "services"), settings);
		fit_to_interval(defaults);
	}
	if (!ret && doc.failed)
		ret = -EINVAL;
	document_free(&doc);
	if (!ret)
		sort(settings->services, settings->n_services, sizeof(struct choices),
		     compare_services);
	return ret;
}

void settings_discard(struct settings *settings)
{
	for_each(choices, settings->services, settings->n_services)
		free(choices->check.list);
	free(settings->defaults.check.list);
	free(settings->services);
}

const struct choices *settings_for(const struct settings *settings, const char *service)
{
	return search(service, settings->services, settings->n_services,
		      sizeof(*settings->services), compare_services) ?: &settings->defaults;
}

void settings_copy_check(struct check_settings *to, const struct check_settings *from)
{
	free(to->list);
	*to = *from;
	if (!from->list)
		return;
	to->list = xcalloc(from->n_list, sizeof(*from->list));
	memcpy(to->list, from->list, from->n_list * sizeof(*from->list));
}

static bool lists_match(const struct check_settings *a, const struct check_settings *b,
			typeof(settings_are_equal) *match)
{
	for (size_t i = 0; i < MIN(a->n_list, b->n_list); i++)
		if (!match(&a->list[i], &b->list[i]))
			return false;
	return a->n_list == b->n_list;
}

bool settings_ask_the_same(const struct check_settings *a, const struct check_settings *b)
{
	return a->kind == b->kind && a->port == b->port && a->alpn_given == b->alpn_given &&
	       !strcmp(a->sni, b->sni) && !strcmp(a->alpn, b->alpn) && !strcmp(a->path, b->path) &&
	       !strcmp(a->query, b->query) && a->command_len == b->command_len &&
	       !memcmp(a->command, b->command, a->command_len) &&
	       lists_match(a, b, settings_ask_the_same);
}

bool settings_are_equal(const struct check_settings *a, const struct check_settings *b)
{
	return settings_ask_the_same(a, b) &&
	       !memcmp(&a->expected, &b->expected, sizeof(a->expected)) &&
	       a->interval_ms == b->interval_ms && a->retry_interval_ms == b->retry_interval_ms &&
	       a->timeout_ms == b->timeout_ms && a->rise == b->rise && a->fall == b->fall &&
	       a->verify_cids == b->verify_cids && a->verify_moves == b->verify_moves &&
	       a->check_backups == b->check_backups && lists_match(a, b, settings_are_equal);
}
