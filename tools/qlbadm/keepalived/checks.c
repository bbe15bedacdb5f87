// SPDX-License-Identifier: GPL-2.0-only
/*
 * keepalived has checkers for each real server, and qlbd has one list of checks for a service.
 * So each server's checkers are written as such a list, and the lists must come out the same.
 */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "checks.h"
#include "common/model/check-limits.h"
#include "common/util/duration.h"

/* keepalived's defaults */
#define DELAY_LOOP_MS		60000
#define CONNECT_TIMEOUT_MS	5000
#define GET_RETRY_DELAY_MS	3000
#define RETRY_DELAY_MS		1000
#define STATUSES		"200-299"

#define LOWEST_STATUS		100
#define MD5_DIGITS		32

/* Ways to write a server's port. Each is tried in turn, until all the servers' lists agree. */
static const struct port_style {
	bool omit_own;		/* a check of the port on which the server serves names no port */
	bool placeholder;	/* in a command, that port becomes {port} */
} port_styles[] = { { true, false }, { true, true }, { false, false } };

/* The work on one real server. */
struct translation {
	struct document *doc;
	const struct ipvs_key *listener;
	const struct real_server *real;
	const struct port_style *style;
	struct checks *checks;
	struct json_object *list;
	bool failed;
};

struct timing {
	uint32_t interval_ms, retry_interval_ms, fall;
};

#define obstruct(t, at, ...) ({								\
	if (!(t)->checks->obstacle.why) {						\
		struct error why;							\
											\
		error_set(&why, 0, __VA_ARGS__);					\
		(t)->checks->obstacle = (struct ipvs_obstacle){				\
			document_keep((t)->doc, checked(strdup(why.text))),		\
			(at)->origin.file, (at)->origin.line				\
		};									\
	}										\
})

#define refuse(t, at, ...) ((t)->failed = origin_refuse((at)->origin, (t)->doc->err, __VA_ARGS__))

static uint32_t clamp(uint32_t value, uint32_t min, uint32_t max)
{
	return MIN(MAX(value, min), max);
}

static bool is_get(const struct statement *checker)
{
	return statement_is(checker, "HTTP_GET") || statement_is(checker, "SSL_GET");
}

/* A failure counts once its retries have failed too, and one success ends it. */
static struct timing timing_of(const struct statement *checker)
{
	uint32_t retries = statement_number(statement_inherit(checker, "retry"),
					    !statement_is(checker, "MISC_CHECK"));
	uint32_t delay_ms = statement_number(statement_inherit(checker, "delay_before_retry"),
					     is_get(checker) ? GET_RETRY_DELAY_MS : RETRY_DELAY_MS);
	uint32_t loop_ms = statement_number(statement_inherit(checker, "delay_loop"), 0) ?:
			   DELAY_LOOP_MS;
	struct timing timing = {
		.interval_ms = clamp(loop_ms, CHECK_INTERVAL_MIN_MS, CHECK_INTERVAL_MAX_MS),
		.fall = MIN(retries + 1, CHECK_STREAK_MAX),
	};

	timing.retry_interval_ms =
		retries ? clamp(delay_ms, CHECK_INTERVAL_MIN_MS, timing.interval_ms) :
			  timing.interval_ms;
	return timing;
}

/* No checker runs less often than it did, or gives up on a server after fewer tries. */
static bool merge_timing(struct checks *checks, struct timing timing)
{
	bool differs = checks->fall &&
		       (checks->interval_ms != timing.interval_ms || checks->fall != timing.fall);

	checks->interval_ms = MIN(checks->interval_ms ?: UINT32_MAX, timing.interval_ms);
	checks->retry_interval_ms = MIN(checks->retry_interval_ms ?: UINT32_MAX,
					timing.retry_interval_ms);
	checks->fall = MAX(checks->fall, timing.fall);
	return differs;
}

static const struct statement *timeout_setting(const struct statement *checker)
{
	return statement_is(checker, "MISC_CHECK") ? statement_get(checker, "misc_timeout") :
						     statement_inherit(checker, "connect_timeout");
}

static uint32_t timeout_ms_of(const struct statement *checker)
{
	uint32_t usual_ms = statement_is(checker, "MISC_CHECK") ? timing_of(checker).interval_ms :
								  CONNECT_TIMEOUT_MS;

	return MAX(statement_number(timeout_setting(checker), 0) ?: usual_ms, CHECK_TIMEOUT_MIN_MS);
}

/* The port that the server's traffic goes to, or 0 if each listener of a group decides that. */
static uint16_t own_port(const struct translation *t)
{
	uint16_t written = t->real->server.method == IPVS_NAT ? t->real->address.port : 0;

	return written ?: t->listener->address.port;
}

static uint16_t checked_port(const struct translation *t, const struct statement *checker)
{
	return statement_number(statement_get(checker, "connect_port"),
				t->real->address.port ?: own_port(t));
}

/* The timeout is a number for now, so that the longest among the servers can be taken. */
static struct json_object *add_check(struct translation *t, const struct statement *checker,
				     const char *kind)
{
	struct json_object *check = json_append_object(t->list);

	if (json_object_array_length(t->list) > CHECK_LIST_MAX)
		obstruct(t, checker, "qlbd makes at most %d checks of a backend", CHECK_LIST_MAX);
	json_put_text(check, "check", kind);
	json_put_uint(check, "timeout", timeout_ms_of(checker));
	return check;
}

static void put_destination(struct translation *t, const struct statement *checker,
			    struct json_object *check)
{
	static const char *const source_keywords[] = { "bindto", "bind_port", "bind_if", "fwmark" };
	const struct statement *ip = statement_get(checker, "connect_ip");
	uint16_t port = checked_port(t, checker);
	struct address to = t->real->address;

	if (ip && (address_parse(ip->values[0], &to) || to.port))
		refuse(t, ip, "connect_ip \"%.64s\" is not an IP address", ip->values[0]);
	/*
	 * A marked check of the VIP takes the clients' path to one server, as qlbd's own checks do.
	 */
	else if (!address_same_host(&to, &t->real->address) &&
		 !(address_same_host(&to, &t->listener->address) &&
		   statement_get(checker, "fwmark")))
		obstruct(t, ip, "qlbd checks a backend at its own address, and has no connect_ip");
	for_each(keyword, source_keywords, ARRAY_SIZE(source_keywords))
		t->checks->own_source = t->checks->own_source ?: statement_get(checker, *keyword);
	if (port && (port != own_port(t) || !t->style->omit_own))
		json_put_uint(check, "port", port);
}

static bool is_graphic(const char *text)
{
	while (isgraph((unsigned char)*text))
		text++;
	return !*text;
}

static void put_host(struct translation *t, const struct statement *url, struct json_object *check)
{
	const struct statement *host = statement_inherit(url, "virtualhost");
	const struct statement *sni = statement_get(url->parent, "sni_name");
	char name[CONF_LINE_MAX + 1];
	uint64_t port;
	char *colon;

	if (!host && !sni)
		return;
	host = host ?: sni;
	snprintf(name, sizeof(name), "%s", host->values[0]);
	colon = strrchr(name, ':');
	if (colon && text_to_uint(colon + 1, UINT16_MAX, &port))
		*colon = '\0';
	if (!*name || strlen(name) > CHECK_SNI_MAX || !is_graphic(name) || strpbrk(name, ":/*"))
		obstruct(t, host, "qlbd needs a host name alone, and not \"%.64s\"",
			 host->values[0]);
	if (sni && strcmp(sni->values[0], name))
		obstruct(t, sni, "qlbd sends the same name for sni_name and virtualhost");
	json_put_text(check, "sni", name);
}

static void read_statuses(struct translation *t, const struct statement *codes, bool *wanted)
{
	for (char **value = codes->values; *value; value++) {
		struct text copy = text_format("%s", *value);
		char *last_text = copy.s, *first_text = strsep(&last_text, "-");
		uint64_t first, last;

		if (!text_to_uint(first_text, CHECK_STATUS_MAX, &first) || first < LOWEST_STATUS ||
		    !text_to_uint(last_text ?: first_text, CHECK_STATUS_MAX, &last) ||
		    last < first) {
			refuse(t, codes, "status_code \"%.64s\" is not a status from %d to %d, or a range of them",
			       *value, LOWEST_STATUS, CHECK_STATUS_MAX);
			return;
		}
		memset(wanted + first, true, last - first + 1);
	}
}

static void put_statuses(struct translation *t, const struct statement *url,
			 struct json_object *check)
{
	struct json_object *list = json_put_array(check, "status");
	bool wanted[CHECK_STATUS_MAX + 2] = {};

	for_each_item(codes, url)
		read_statuses(t, codes, wanted);
	for (int first = CHECK_STATUS_MIN, end; first <= CHECK_STATUS_MAX; first = end + 1) {
		for (end = first; wanted[end]; end++)
			;
		if (end == first + 1)
			json_object_array_add(list, json_object_new_int(first));
		else if (end > first)
			json_object_array_add(list,
					      json_text(text_format("%d-%d", first, end - 1).s));
	}
	if (!url->items)
		json_object_array_add(list, json_text(STATUSES));
	else if (!json_object_array_length(list))
		obstruct(t, url->items, "qlbd waits for a final status, which is at least %d",
			 CHECK_STATUS_MIN);
}

static void put_body(struct translation *t, const struct statement *url, struct json_object *check)
{
	static const char *const regex_keywords[] = {
		"regex_no_match", "regex_options", "regex_min_offset", "regex_max_offset"
	};
	const struct statement *regex = statement_get(url, "regex"),
			       *digest = statement_get(url, "digest");
	const char *text = statement_word(regex, NULL);
	char *digits = digest ? digest->values[0] : NULL;

	if (text && (strpbrk(text, "\\^$.[|()?*+{") || strlen(text) > CHECK_BODY_MAX ||
		     !text_is_utf8(text)))
		obstruct(t, regex, "qlbd looks for up to %d bytes of plain text in a body, and for no regular expression",
			 CHECK_BODY_MAX);
	for_each(keyword, regex_keywords, regex ? ARRAY_SIZE(regex_keywords) : 0)
		if (statement_get(url, *keyword))
			obstruct(t, statement_get(url, *keyword), "qlbd has nothing like %s",
				 *keyword);
	json_put_text(check, "body", text);

	for (char *digit = digits; digit && *digit; digit++)
		*digit = tolower((unsigned char)*digit);
	if (digits && (strlen(digits) != MD5_DIGITS || digits[strspn(digits, "0123456789abcdef")]))
		refuse(t, digest, "digest \"%.64s\" is not %d hexadecimal digits",
		       digits, MD5_DIGITS);
	json_put_text(check, "body-md5", digits);
}

static void add_gets(struct translation *t, const struct statement *checker)
{
	if (!checker->items)
		refuse(t, checker, "%s needs a url block", checker->keyword);
	for_each_item(url, checker) {
		const char *kind = statement_is(checker, "SSL_GET") ? "https" : "http";
		const struct statement *path = statement_get(url, "path");
		struct json_object *check;

		if (!path)
			refuse(t, url, "url needs a path");
		if (!path || t->checks->obstacle.why)
			return;
		if (*path->values[0] != '/' || !is_graphic(path->values[0]))
			obstruct(t, path, "qlbd needs a path that starts with \"/\" and is printable ASCII without spaces");
		check = add_check(t, checker, kind);
		put_destination(t, checker, check);
		put_host(t, url, check);
		json_put_text(check, "path", path->values[0]);
		put_statuses(t, url, check);
		put_body(t, url, check);
	}
}

/* Replaces @part wherever no character of @neighbours makes it a piece of something longer. */
static struct long_text replace_whole(const char *word, const char *part, const char *neighbours,
				      const char *placeholder)
{
	struct long_text result = {};
	size_t len = strlen(part);
	const char *rest = word;

	for (const char *at = word; (at = strstr(at, part)); at++) {
		if (at < rest || (at > word && strchr(neighbours, at[-1])) ||
		    (at[len] && strchr(neighbours, at[len])))
			continue;
		text_add(&result, "", "%.*s%s", (int)(at - rest), rest, placeholder);
		rest = at + len;
	}
	text_add(&result, "", "%s", rest);
	return result;
}

static struct long_text with_placeholders(const struct translation *t, const char *word)
{
	const struct address *address = &t->real->address;
	const char *neighbours = address->family == AF_INET ? "0123456789." :
							      "0123456789abcdefABCDEF:";
	struct long_text general = replace_whole(word, address_host_text(address).s, neighbours,
						 "{address}");

	if (!t->style->placeholder)
		return general;
	return replace_whole(general.s, text_format("%u", own_port(t)).s, "0123456789.", "{port}");
}

static void add_command(struct translation *t, const struct statement *checker)
{
	static const char *const placeholders[] = { CHECK_PLACEHOLDERS };
	const struct statement *path = statement_get(checker, "misc_path");
	char line[CONF_LINE_MAX + 1], *word = line;
	struct json_object *words;
	size_t size = 0;
	int count;

	if (!path) {
		refuse(t, checker, "MISC_CHECK needs a misc_path");
		return;
	}
	if (statement_get(checker, "misc_dynamic"))
		obstruct(t, statement_get(checker, "misc_dynamic"),
			 "qlbd's checks do not change weights");
	for_each(placeholder, placeholders, ARRAY_SIZE(placeholders))
		if (strstr(path->values[0], *placeholder))
			obstruct(t, path, "qlbd would replace the %s in this command",
				 *placeholder);

	snprintf(line, sizeof(line), "%s", path->values[0]);
	count = text_is_utf8(line) ? split_command(line) : -1;
	if (count < 0)
		obstruct(t, path, "the command has an open quote, an escape such as \\n, or bytes that are not UTF-8");
	else if (!count || *line != '/')
		obstruct(t, path, "qlbd needs the program's absolute path");

	words = json_put_array(add_check(t, checker, "command"), "command");
	for (int i = 0; i < count; i++, word += strlen(word) + 1) {
		struct long_text general = with_placeholders(t, word);

		json_object_array_add(words, json_text(general.s));
		size += strlen(general.s) + 1;
	}
	if (size > CHECK_COMMAND_MAX)
		obstruct(t, path, "qlbd takes a command of at most %d bytes", CHECK_COMMAND_MAX);
	t->checks->command = t->checks->command ?: path;
}

/* A server that completes a handshake would also have answered a ping, or taken a datagram. */
static void add_handshake(struct translation *t, const struct statement *checker)
{
	bool is_udp = t->listener->protocol == IPPROTO_UDP;
	struct json_object *check = add_check(t, checker, is_udp ? "quic" : "tcp");

	put_destination(t, checker, check);
	json_object_object_del(check, "port");
	if (statement_is(checker, "UDP_CHECK") &&
	    (!is_udp || (own_port(t) && checked_port(t, checker) != own_port(t))))
		obstruct(t, checker, "qlbd checks no UDP but the service's own QUIC");
	t->checks->replaced = t->checks->replaced ?: checker;
}

static void translate(struct translation *t)
{
	struct checks *checks = t->checks;

	t->list = json_object_new_array();
	for_each_item(checker, t->real->block) {
		if (t->failed || checks->obstacle.why)
			return;
		if (merge_timing(checks, timing_of(checker)))
			checks->other_timing = checks->other_timing ?: checker;
		if (timeout_setting(checker) &&
		    timeout_ms_of(checker) > timing_of(checker).interval_ms)
			checks->long_timeout = checks->long_timeout ?: timeout_setting(checker);

		if (is_get(checker))
			add_gets(t, checker);
		else if (statement_is(checker, "TCP_CHECK"))
			put_destination(t, checker, add_check(t, checker, "tcp"));
		else if (statement_is(checker, "MISC_CHECK"))
			add_command(t, checker);
		else if (statement_is(checker, "UDP_CHECK") || statement_is(checker, "PING_CHECK"))
			add_handshake(t, checker);
		else
			obstruct(t, checker, "qlbd has nothing like %s", checker->keyword);
	}
}

/* If two checks differ in nothing but their timeouts, both get the longer one. */
static bool unify(struct json_object *a, struct json_object *b)
{
	struct json_object *timeout_a = json_object_object_get(a, "timeout");
	struct json_object *timeout_b = json_object_object_get(b, "timeout");
	int ms_a = json_object_get_int(timeout_a), ms_b = json_object_get_int(timeout_b);
	bool same;

	json_object_set_int(timeout_a, MAX(ms_a, ms_b));
	json_object_set_int(timeout_b, MAX(ms_a, ms_b));
	same = json_object_equal(a, b);
	if (!same) {
		json_object_set_int(timeout_a, ms_a);
		json_object_set_int(timeout_b, ms_b);
	}
	return same;
}

static bool has_check(struct json_object *list, struct json_object *check)
{
	for (size_t i = 0; i < json_object_array_length(list); i++)
		if (unify(json_object_array_get_idx(list, i), check))
			return true;
	return false;
}

static bool has_all(struct json_object *list, struct json_object *checks)
{
	for (size_t i = 0; i < json_object_array_length(checks); i++)
		if (!has_check(list, json_object_array_get_idx(checks, i)))
			return false;
	return true;
}

/* Returns the first server whose list is not the first one's, or NULL. */
static const struct real_server *translate_all(struct translation *t,
					       const struct real_server *servers, size_t count)
{
	struct checks *checks = t->checks;
	const struct real_server *odd = NULL;

	json_object_put(checks->list);
	*checks = (struct checks){};
	for_each(real, servers, t->failed || checks->obstacle.why ? 0 : count) {
		t->real = real;
		translate(t);
		checks->list = checks->list ?: json_object_get(t->list);
		if (!odd && !(has_all(checks->list, t->list) && has_all(t->list, checks->list)))
			odd = real;
		json_object_put(t->list);
	}
	return odd;
}

int checks_read(struct document *doc, const struct ipvs_key *listener,
		const struct real_server *servers, size_t count, struct checks *checks)
{
	struct translation t = { .doc = doc, .listener = listener, .checks = checks };
	const struct real_server *odd = NULL;

	*checks = (struct checks){};
	for_each(style, port_styles, ARRAY_SIZE(port_styles)) {
		t.style = style;
		odd = translate_all(&t, servers, count);
		if (!odd || t.failed || checks->obstacle.why)
			break;
	}
	if (odd)
		obstruct(&t, odd->block, "qlbd checks all backends of a service alike, and server %s has other checks than %s",
			 address_text(&odd->address).s, address_text(&servers->address).s);
	if (t.failed || checks->obstacle.why) {
		json_object_put(checks->list);
		checks->list = NULL;
	}
	return t.failed ? -EINVAL : 0;
}

void checks_note(const struct checks *checks)
{
	if (checks->other_timing)
		origin_warn(checks->other_timing->origin,
			    "a service's checks run together, so all get the shortest delay_loop and the most retries");
	if (checks->long_timeout)
		origin_warn(checks->long_timeout->origin, "%s is cut down to the interval of %s",
			    checks->long_timeout->keyword, duration_text(checks->interval_ms).s);
	if (checks->command)
		origin_warn(checks->command->origin,
			    "qlbd runs this command without privilege and in a sandbox; see qlbd.yaml(5)");
	if (checks->replaced)
		origin_warn(checks->replaced->origin,
			    "%s becomes a handshake on the service's port",
			    checks->replaced->keyword);
	if (checks->own_source)
		origin_warn(checks->own_source->origin,
			    "%s is dropped; qlbd chooses its checks' source and route",
			    checks->own_source->keyword);
}

static void add_new_checks(struct json_object *to, struct json_object *from)
{
	for (size_t i = 0; i < json_object_array_length(from); i++) {
		struct json_object *check = json_object_array_get_idx(from, i), *copy = NULL;

		json_object_deep_copy(check, &copy, NULL);
		if (has_check(to, checked(copy)))
			json_object_put(copy);
		else
			json_object_array_add(to, copy);
	}
}

struct json_object *checks_json(const struct checks *checks, const struct checks *twin)
{
	struct json_object *service = json_object_new_object();
	struct json_object *list = json_put_array(service, "check");
	struct checks both = *checks;
	size_t count;

	add_new_checks(list, checks->list);
	if (twin && twin->fall) {
		add_new_checks(list, twin->list);
		merge_timing(&both, (struct timing){ twin->interval_ms, twin->retry_interval_ms,
						     twin->fall });
	}
	count = json_object_array_length(list);
	if (!count) {
		json_put_text(service, "check", "none");
		return service;
	}
	for (size_t i = 0; i < count; i++) {
		struct json_object *check = json_object_array_get_idx(list, i);
		uint32_t timeout_ms = json_object_get_int(json_object_object_get(check, "timeout"));

		json_put_text(check, "timeout", duration_text(MIN(timeout_ms, both.interval_ms)).s);
	}
	/* A lone check needs no list. */
	if (count == 1) {
		struct json_object *only = json_object_get(json_object_array_get_idx(list, 0));

		json_object_put(service);
		service = only;
	}
	json_put_text(service, "interval", duration_text(both.interval_ms).s);
	if (both.retry_interval_ms < both.interval_ms)
		json_put_text(service, "retry-interval", duration_text(both.retry_interval_ms).s);
	json_put_uint(service, "fall", both.fall);
	json_put_uint(service, "rise", 1);
	return service;
}
