// SPDX-License-Identifier: GPL-2.0-only
/*
 * Makes statements of keepalived's lines. Files in use often have keywords that keepalived no
 * longer knows and ignores, so those get a warning. A bad value or a stray brace is an error.
 */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "syntax.h"

#define KEYWORDS_MAX 64
#define ANY UINT8_MAX

enum value_type {
	WORDS,
	QUOTED,		/* words in which single quotes count too */
	NUMBER,
	PORT,
	SECONDS,	/* with an optional fraction */
	FOREIGN,	/* nothing is kept of it, or of a block that follows it */
};

struct keyword {
	const char *name;
	enum value_type type;
	uint8_t min_values, max_values;
	bool repeats;
	const char *stands_for;		/* the keyword of which this is an older name */
	const struct keyword *block;	/* ends with one that has no name */
	const struct keyword *more;	/* in that last one: a list that continues this one */
};

#define TAKES(word, value_type, min, max) \
	.name = word, .type = value_type, .min_values = min, .max_values = max
#define FLAG(word)		{ TAKES(word, WORDS, 0, 0) }
#define ONE(word, type)		{ TAKES(word, type, 1, 1) }
#define BLOCK(word, keywords)	{ TAKES(word, WORDS, 0, 0), .repeats = true, .block = keywords }
/* It makes no difference to the import, or only its presence does. */
#define LOOSE(word)		{ TAKES(word, WORDS, 0, ANY) }
#define SCRIPT(word)		{ TAKES(word, QUOTED, 1, ANY) }
#define SKIP(word)		{ TAKES(word, FOREIGN, 0, ANY) }

static const struct keyword timing_keywords[] = {
	ONE("retry", NUMBER), ONE("delay_before_retry", SECONDS), ONE("delay_loop", SECONDS),
	LOOSE("warmup"), LOOSE("alpha"),
	{}
};

static const struct keyword connection_keywords[] = {
	ONE("connect_ip", WORDS), ONE("connect_port", PORT), ONE("connect_timeout", SECONDS),
	LOOSE("bindto"), LOOSE("bind_port"), LOOSE("bind_if"), LOOSE("fwmark"),
	LOOSE("log_all_failures"),
	{ .more = timing_keywords }
};

/* A virtual server has these as defaults for its real servers. */
static const struct keyword server_keywords[] = {
	ONE("weight", NUMBER), { TAKES("lvs_method", WORDS, 1, ANY) }, ONE("virtualhost", WORDS),
	ONE("connect_timeout", SECONDS), LOOSE("inhibit_on_failure"), LOOSE("smtp_alert"),
	LOOSE("snmp_name"),
	{ .more = timing_keywords }
};

static const struct keyword url_keywords[] = {
	ONE("path", WORDS), ONE("digest", WORDS), ONE("virtualhost", WORDS), ONE("regex", QUOTED),
	{ TAKES("status_code", WORDS, 1, ANY), .repeats = true },
	LOOSE("regex_no_match"), LOOSE("regex_options"), LOOSE("regex_min_offset"),
	LOOSE("regex_max_offset"), LOOSE("regex_stack"), LOOSE("tls_compliant"),
	{}
};

static const struct keyword get_keywords[] = {
	BLOCK("url", url_keywords), ONE("virtualhost", WORDS), ONE("sni_name", WORDS),
	{ TAKES("nb_get_retry", NUMBER, 1, 1), .stands_for = "retry" },
	LOOSE("enable_sni"), LOOSE("http_protocol"), LOOSE("fast_recovery"), LOOSE("tls_compliant"),
	{ .more = connection_keywords }
};

static const struct keyword udp_keywords[] = {
	LOOSE("payload"), LOOSE("require_reply"), LOOSE("min_reply_length"),
	LOOSE("max_reply_length"),
	{ .more = connection_keywords }
};

static const struct keyword misc_keywords[] = {
	ONE("misc_path", QUOTED), ONE("misc_timeout", SECONDS), LOOSE("misc_dynamic"),
	LOOSE("user"), LOOSE("log_all_failures"),
	{ .more = timing_keywords }
};

/* A keyword whose name is empty takes any line. */
static const struct keyword any_keywords[] = { SKIP(""), {} };
static const struct keyword group_entries[] = { { TAKES("", WORDS, 1, 3), .repeats = true }, {} };

static const struct keyword real_server_keywords[] = {
	ONE("uthreshold", NUMBER), ONE("lthreshold", NUMBER), SCRIPT("notify_up"),
	SCRIPT("notify_down"), BLOCK("HTTP_GET", get_keywords), BLOCK("SSL_GET", get_keywords),
	BLOCK("TCP_CHECK", connection_keywords), BLOCK("PING_CHECK", connection_keywords),
	BLOCK("UDP_CHECK", udp_keywords), BLOCK("MISC_CHECK", misc_keywords),
	BLOCK("SMTP_CHECK", any_keywords), BLOCK("DNS_CHECK", any_keywords),
	BLOCK("BFD_CHECK", any_keywords), BLOCK("FILE_CHECK", any_keywords),
	{ .more = server_keywords }
};

static const struct keyword virtual_server_keywords[] = {
	{ TAKES("lb_kind", WORDS, 1, ANY), .stands_for = "lvs_method" },
	ONE("lvs_sched", WORDS), { TAKES("lb_algo", WORDS, 1, 1), .stands_for = "lvs_sched" },
	FLAG("hashed"), FLAG("ops"), FLAG("flag-1"), FLAG("flag-2"), FLAG("flag-3"),
	FLAG("sh-port"), FLAG("sh-fallback"), FLAG("mh-port"), FLAG("mh-fallback"),
	ONE("protocol", WORDS), ONE("ip_family", WORDS),
	{ TAKES("persistence_timeout", NUMBER, 0, 1) },
	ONE("persistence_granularity", WORDS), ONE("persistence_engine", WORDS),
	LOOSE("ha_suspend"), LOOSE("omega"), ONE("quorum", NUMBER), ONE("hysteresis", NUMBER),
	SCRIPT("quorum_up"), SCRIPT("quorum_down"), { TAKES("sorry_server", WORDS, 1, 2) },
	LOOSE("sorry_server_inhibit"), { TAKES("sorry_server_lvs_method", WORDS, 1, ANY) },
	{ TAKES("real_server", WORDS, 1, 2), .repeats = true, .block = real_server_keywords },
	{ .more = server_keywords }
};

static const struct keyword top_keywords[] = {
	{ TAKES("virtual_server", WORDS, 1, 2), .repeats = true, .block = virtual_server_keywords },
	{ TAKES("virtual_server_group", WORDS, 1, 1), .repeats = true, .block = group_entries },
	LOOSE("net_namespace"), LOOSE("net_namespace_ipvs"),
	SKIP("global_defs"), SKIP("SSL"), SKIP("vrrp_instance"), SKIP("vrrp_script"),
	SKIP("vrrp_sync_group"), SKIP("vrrp_track_file"), SKIP("vrrp_track_process"),
	SKIP("track_file"), SKIP("track_group"), SKIP("garp_group"), SKIP("bfd_instance"),
	SKIP("static_ipaddress"), SKIP("static_routes"), SKIP("static_rules"),
	SKIP("linkbeat_interfaces"), SKIP("linkbeat_use_polling"), SKIP("interface_up_down_delays"),
	SKIP("namespace_with_ipsets"), SKIP("instance"), SKIP("use_pid_dir"),
	SKIP("child_wait_time"),
	{}
};

struct parser {
	struct document *doc;
	struct statement *block;	/* the innermost that is open */
	struct origin at;

	/* What a "{" would belong to, if one came next. At most one of these is set. */
	struct statement *unopened;
	bool foreign;
	struct text unknown;

	unsigned int foreign_depth;
	struct origin foreign_origin;
};

#define refuse(parser, ...) origin_refuse((parser)->at, (parser)->doc->err, __VA_ARGS__)

bool statement_is(const struct statement *statement, const char *keyword)
{
	return !strcmp(statement->keyword, keyword);
}

const struct statement *statement_get(const struct statement *block, const char *keyword)
{
	const struct statement *setting = block->settings;

	while (setting && !statement_is(setting, keyword))
		setting = setting->next;
	return setting;
}

const struct statement *statement_inherit(const struct statement *block, const char *keyword)
{
	return block ?
	       statement_get(block, keyword) ?: statement_inherit(block->parent, keyword) : NULL;
}

/*
 * Replaces @text by its words, and returns their number, or -1 if a quote is left open. Where
 * single quotes count, a backslash keeps the next character from ending a word or a quotation.
 */
static int split(char *text, bool single_quotes, bool drop_backslashes)
{
	const char *from = text + strspn(text, CONF_BLANKS);
	char *to = text, quote = 0;
	int count = 0;

	for (; *from; count++) {
		for (; *from && (quote || !strchr(CONF_BLANKS, *from)); from++) {
			if (*from == '\\' && from[1] && single_quotes) {
				if (drop_backslashes && isalnum((unsigned char)from[1]))
					return -1;
				if (!drop_backslashes)
					*to++ = *from;
				*to++ = *++from;
			} else if (quote ? *from == quote :
					   *from == '"' || (*from == '\'' && single_quotes)) {
				quote = quote ? 0 : *from;
			} else {
				*to++ = *from;
			}
		}
		from += strspn(from, CONF_BLANKS);
		*to++ = '\0';
	}
	return quote ? -1 : count;
}

int split_command(char *text)
{
	return split(text, true, true);
}

static int read_number(struct parser *parser, struct statement *statement)
{
	const struct keyword *keyword = statement->grammar;
	uint32_t max = keyword->type == PORT ? UINT16_MAX : INT32_MAX, min = keyword->type == PORT;
	const char *text = statement->values[0];
	uint64_t number;

	if (keyword->type == SECONDS) {
		char *end;
		double seconds = strtod(text, &end);

		if (!*text || *end || text[strspn(text, "0123456789.")] ||
		    seconds > INT32_MAX / 1000)
			return refuse(parser, "%s \"%.64s\" is not a number of seconds up to %d, such as 3 or 0.5",
				      keyword->name, text, INT32_MAX / 1000);
		number = seconds * 1000 + 0.5;
	} else if (!text_to_uint(text, max, &number) || number < min) {
		return refuse(parser, "%s \"%.64s\" is not a number from %u to %u",
			      keyword->name, text, min, max);
	}
	statement->number = number;
	return 0;
}

static int read_values(struct parser *parser, struct statement *statement, const char *text)
{
	const struct keyword *keyword = statement->grammar;
	const char *name = *keyword->name ? keyword->name : "an entry";
	char *words = document_keep(parser->doc, checked(strdup(text)));
	int count = split(words, keyword->type == QUOTED, false);

	if (strstr(text, "${_RANDOM") || strstr(text, "${_ENV") || strstr(text, "${_HASH") ||
	    strstr(text, "${_BANG"))
		return refuse(parser, "of keepalived's own definitions, import knows only ${_PWD} and ${_INSTANCE}; write the value out");
	if (count < 0)
		return refuse(parser, "a quote is not closed");
	if (count < keyword->min_values)
		return refuse(parser, "%s needs a value", name);

	statement->values = document_keep(parser->doc, xcalloc(count + 1, sizeof(char *)));
	for (int i = 0; i < count; i++, words += strlen(words) + 1) {
		if (i == keyword->max_values && keyword->max_values != ANY) {
			if (keyword->block || !*keyword->name)
				return refuse(parser, "unexpected \"%.64s\" after %s", words, name);
			origin_warn(parser->at, "%s: \"%.64s\" and what follows it are ignored, as keepalived does",
				    name, words);
			break;
		}
		statement->values[i] = words;
	}
	if (count && (keyword->type == NUMBER || keyword->type == PORT || keyword->type == SECONDS))
		return read_number(parser, statement);
	return 0;
}

static void attach(struct statement *block, struct statement *statement)
{
	struct statement **link = &block->settings;

	if (statement->grammar->repeats) {
		link = block->last_item ? &block->last_item->next : &block->items;
		block->last_item = statement;
	} else {
		while (*link && !statement_is(*link, statement->keyword))
			link = &(*link)->next;
		statement->next = *link ? (*link)->next : NULL;
	}
	*link = statement;
}

static const struct keyword *next_keyword(const struct keyword *keyword)
{
	return keyword[1].name ? keyword + 1 : keyword[1].more;
}

/* A misspelt setting changes nothing in keepalived either, but a misplaced server would be lost. */
static int take_unknown(struct parser *parser, const char *word)
{
	const char *names[KEYWORDS_MAX + 1] = {}, *closest;
	const struct keyword *known = parser->block->grammar->block;

	if (!strcmp(word, "virtual_server") || !strcmp(word, "real_server"))
		return refuse(parser, "%s cannot stand here; is a brace missing, or one too many?",
			      word);
	if (strstr(word, NO_BREAK_SPACE))
		return refuse(parser, "a no-break space (U+00A0) is not a space to keepalived");
	for (size_t i = 0; known && i < KEYWORDS_MAX; i++, known = next_keyword(known))
		names[i] = known->name;
	closest = words_closest(names, word);
	origin_warn(parser->at, "\"%.64s\" is no keyword of %s, and is ignored%s", word,
		    parser->block->keyword,
		    closest ? text_format("; did you mean %s?", closest).s : "");
	parser->unknown = text_format("%.64s", word);
	return 0;
}

static int take_statement(struct parser *parser, char *text)
{
	const struct keyword *keyword = parser->block->grammar->block;
	size_t len = strcspn(text, CONF_BLANKS "\"");
	struct text word = text_format("%.*s", (int)len, text);
	struct statement *statement;

	while (keyword && *keyword->name && strcmp(keyword->name, word.s))
		keyword = next_keyword(keyword);
	if (!keyword)
		return take_unknown(parser, word.s);
	if (keyword->type == FOREIGN) {
		parser->foreign = true;
		return 0;
	}

	statement = document_keep(parser->doc, xcalloc(1, sizeof(*statement)));
	*statement = (struct statement){
		.origin = parser->at,
		.keyword = keyword->stands_for ?: keyword->name,
		.grammar = keyword,
		.parent = parser->block,
	};
	attach(parser->block, statement);
	if (keyword->block)
		parser->unopened = statement;
	return read_values(parser, statement, text + strlen(keyword->name));
}

static int open_block(struct parser *parser)
{
	if (*parser->unknown.s)
		return refuse(parser, "\"%s\" is not a block that %s can have", parser->unknown.s,
			      parser->block->keyword);
	if (!parser->unopened && !parser->foreign)
		return refuse(parser, "unexpected \"{\"");
	parser->block = parser->unopened ?: parser->block;
	parser->foreign_depth = parser->foreign;
	parser->foreign_origin = parser->at;
	parser->unopened = NULL;
	parser->foreign = false;
	return 0;
}

static int refuse_unopened(const struct parser *parser)
{
	return origin_refuse(parser->unopened->origin, parser->doc->err,
			     "%s needs a block in braces", parser->unopened->keyword);
}

/* A piece is a brace, or the text between braces. */
static int take_piece(struct parser *parser, char *piece)
{
	if (parser->foreign_depth) {
		parser->foreign_depth += (*piece == '{') - (*piece == '}');
		return 0;
	}
	if (*piece == '{')
		return open_block(parser);
	if (parser->unopened)
		return refuse_unopened(parser);

	parser->foreign = false;
	*parser->unknown.s = '\0';
	if (*piece != '}')
		return take_statement(parser, piece);
	if (!parser->block->parent)
		return refuse(parser, "this \"}\" closes no block");
	parser->block = parser->block->parent;
	return 0;
}

/* Braces count wherever they stand, except in double quotes and in an undefined "${NAME}". */
static size_t piece_length(const char *text)
{
	const char *end = text;

	if (*text == '{' || *text == '}')
		return 1;
	while (*end && *end != '{' && *end != '}') {
		if (*end == '"')
			end = strchrnul(end + 1, '"');
		else if (*end == '$' && end[1] == '{')
			end = strchrnul(end, '}');
		end += !!*end;
	}
	return end - text;
}

static int take_line(void *arg, struct origin origin, char *line)
{
	struct parser *parser = arg;
	int ret = 0;

	parser->at = origin;
	while (*line && !ret) {
		char *end = line + piece_length(line), next = *end;

		*end = '\0';
		ret = take_piece(parser, line);
		*end = next;
		line = end + strspn(end, CONF_BLANKS);
	}
	return ret;
}

int syntax_read(struct document *doc, const char *path, const char *config_id,
		struct statement *root)
{
	static const struct keyword top = { .block = top_keywords };
	struct parser parser = { .doc = doc, .block = root };
	int ret;

	*root = (struct statement){ .keyword = "the top level", .grammar = &top };
	ret = lines_read(doc, path, config_id, take_line, &parser);
	if (ret)
		return ret;
	if (parser.unopened)
		return refuse_unopened(&parser);
	if (parser.foreign_depth || parser.block != root)
		return origin_refuse(parser.foreign_depth ? parser.foreign_origin :
							    parser.block->origin,
				     doc->err, "the block that begins here is never closed");
	return 0;
}
