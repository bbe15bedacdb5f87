// SPDX-License-Identifier: GPL-2.0-only
/*
 * Does what keepalived does to its file before it looks at any keyword. It removes comments,
 * selects "@host" lines, replaces "$NAME" by its definition, repeats the lines that begin with
 * ~SEQ or ~LST, and follows includes.
 */
#include <ctype.h>
#include <glob.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "lines.h"
#include "qlbadm/ipvs/text-file.h"

/*
 * A few lines can stand for any amount of text, so all work is counted against one limit.
 * Each step of it costs its text's length, and LINE_COST more.
 */
#define WORK_MAX		(64 << 20)
#define LINE_COST		16
#define DEPTH_MAX		32
#define INCLUDES_MAX		16384
#define ALTERNATIVES_MAX	1024
#define REPLACEMENTS_MAX	1024

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

struct definition {
	const char *name;
	size_t name_len;
	const char *value;		/* if it has several lines, '\n' separates them */
};

struct reader {
	struct document *doc;
	line_fn *take;
	void *arg;
	const char *config_id;
	bool config_id_is_guess;	/* and the user has not been told so yet */
	void *definitions;		/* a tree for tsearch() */

	struct origin at;
	const char *directory;		/* of that file, as ${_PWD} gives it */
	size_t work;
	unsigned int depth, includes;
};

/* A use of a definition within a line. */
struct reference {
	char *start, *end;
	const char *value;
};

#define refuse(reader, ...) origin_refuse((reader)->at, (reader)->doc->err, __VA_ARGS__)

static int read_line(struct reader *reader, const char *text, size_t len);
static int read_file(struct reader *reader, const char *path);

static int spend(struct reader *reader, size_t bytes)
{
	reader->work += bytes + LINE_COST;
	if (reader->work <= WORK_MAX)
		return 0;
	return refuse(reader, "with its includes, definitions and loops, the text is over the limit of %d MiB",
		      WORK_MAX >> 20);
}

static char *skip_blanks(char *text)
{
	return text + strspn(text, CONF_BLANKS);
}

static char *trim(char *text)
{
	char *start = skip_blanks(text), *end = start + strlen(start);

	while (end > start && strchr(CONF_BLANKS, end[-1]))
		*--end = '\0';
	return start;
}

/* "#" and "!" begin a comment, unless they are in double quotes or follow a backslash. */
static char *strip_comment(char *line)
{
	bool quoted = false;
	char *to = line;

	for (const char *from = line; *from && (quoted || !strchr("#!", *from)); from++) {
		if (*from == '\\' && from[1]) {
			if (quoted || !strchr("#!", from[1]))
				*to++ = *from;
			from++;
		} else if (*from == '"') {
			quoted = !quoted;
		}
		*to++ = *from;
	}
	*to = '\0';
	return trim(line);
}

static size_t name_length(const char *text)
{
	return isdigit((unsigned char)*text) ? 0 : strspn(text, NAME_CHARACTERS);
}

static int compare_definitions(const void *left, const void *right)
{
	const struct definition *a = left, *b = right;

	return (int)a->name_len - (int)b->name_len ?: memcmp(a->name, b->name, a->name_len);
}

/* An earlier value is not freed, since its lines may be the ones that are being read. */
static void define(struct reader *reader, const char *name, size_t name_len, const char *value)
{
	struct definition key = { name, name_len, NULL }, *definition;
	struct definition **found = tfind(&key, &reader->definitions, compare_definitions);

	definition = found ? *found : xcalloc(1, sizeof(*definition));
	if (!found) {
		definition->name = document_keep(reader->doc, xstrndup(name, name_len));
		definition->name_len = name_len;
		checked(tsearch(definition, &reader->definitions, compare_definitions));
	}
	definition->value = document_keep(reader->doc, checked(strdup(value)));
}

static const char *config_id(struct reader *reader)
{
	if (reader->config_id_is_guess)
		origin_warn(reader->at,
			    "reading the file as the host \"%s\" would; --config-id names another",
			    reader->config_id);
	reader->config_id_is_guess = false;
	return reader->config_id;
}

static bool is_word(const char *text, size_t len, const char *word)
{
	return strlen(word) == len && !memcmp(text, word, len);
}

static const char *value_of(struct reader *reader, const char *name, size_t len)
{
	struct definition **found = tfind(&(struct definition){ name, len, NULL },
					  &reader->definitions, compare_definitions);

	if (found)
		return (*found)->value;
	if (is_word(name, len, "_PWD"))
		return reader->directory;
	return is_word(name, len, "_INSTANCE") ? config_id(reader) : NULL;
}

/* A name that has no definition stays as it is, and so does "$NAME" in the middle of a word. */
static struct reference first_reference(struct reader *reader, char *line)
{
	for (char *start = strchr(line, '$'); start; start = strchr(start + 1, '$')) {
		bool braced = start[1] == '{';
		char *name = start + 1 + braced, *end = name + name_length(name);
		const char *value;

		if (end == name || (braced ? *end != '}' : !strchr(" \t,)", *end)))
			continue;
		value = value_of(reader, name, end - name);
		if (value)
			return (struct reference){ start, end + braced, value };
	}
	return (struct reference){};
}

static int refuse_long_line(struct reader *reader)
{
	return refuse(reader, "the line is longer than keepalived's limit of %d bytes",
		      CONF_LINE_MAX);
}

/* Puts in the value's first line. @line has room for CONF_LINE_MAX bytes. */
static int replace(struct reader *reader, char *line, struct reference reference)
{
	size_t len = strcspn(reference.value, "\n"), tail_len = strlen(reference.end);

	if (reference.start - line + len + tail_len > CONF_LINE_MAX)
		return refuse_long_line(reader);
	if (reference.value[len] && tail_len)
		return refuse(reader, "nothing may follow a definition that has several lines");
	memmove(reference.start + len, reference.end, tail_len + 1);
	memcpy(reference.start, reference.value, len);
	return spend(reader, strlen(line));
}

/* The line begins with "@NAME", or with "@^NAME" if it is for all other hosts. */
static bool meets_condition(struct reader *reader, const char *line)
{
	bool negated = line[1] == '^';
	const char *name = line + 1 + negated;

	return is_word(name, strcspn(name, CONF_BLANKS), config_id(reader)) != negated;
}

/* Returns where the value begins, if the line is "$NAME=VALUE". */
static char *defined_value(char *line)
{
	size_t len = *line == '$' ? name_length(line + 1) : 0;

	return len && line[len + 1] == '=' ? line + len + 2 : NULL;
}

static int read_turn(struct reader *reader, const char *name, const char *value, const char *body)
{
	define(reader, name, strlen(name), value);
	return spend(reader, strlen(value)) ?: read_line(reader, body, strlen(body));
}

/* The numbers are "END", "START, END" or "START, STEP, END". */
static int read_sequence(struct reader *reader, const char *name, char *numbers, bool hex,
			 const char *body)
{
	long given[3], first, step, last;
	size_t count = 0;
	int ret = 0;

	while (numbers) {
		char *text = trim(strsep(&numbers, ",")), *end;
		long number = strtol(text, &end, 0);

		if (count == ARRAY_SIZE(given) || !*text || *end || number < INT32_MIN ||
		    number > INT32_MAX)
			return refuse(reader, "a sequence is written as ~SEQ(NAME, START, STEP, END), with whole numbers");
		given[count++] = number;
	}
	last = given[count - 1];
	first = count > 1 ? given[0] : last < 0 ? -1 : 1;
	step = count > 2 ? given[1] : first <= last ? 1 : -1;
	if (!step || (step > 0 ? first > last : first < last))
		return refuse(reader, "steps of %ld do not lead from %ld to %ld",
			      step, first, last);

	for (long n = first; !ret && (step > 0 ? n <= last : n >= last); n += step)
		ret = read_turn(reader, name, text_format(hex ? "%lx" : "%ld", n).s, body);
	return ret;
}

static int read_loop(struct reader *reader, char *line)
{
	char *body = line, *values = strsep(&body, ")");
	const char *kind = strsep(&values, "("), *name;
	int ret = 0;

	name = body && values ? trim(strsep(&values, ",")) : "";
	if (*name == '{')
		return refuse(reader,
			      "import does not read ~LST with several names; write the lines out");
	if (*name && values && !name[name_length(name)]) {
		if (!strcmp(kind, "~SEQ") || !strcmp(kind, "~SEQx"))
			return read_sequence(reader, name, values, !strcmp(kind, "~SEQx"), body);
		if (!strcmp(kind, "~LST")) {
			while (values && !ret)
				ret = read_turn(reader, name, trim(strsep(&values, ",")), body);
			return ret;
		}
	}
	return refuse(reader,
		      "a loop is written as ~SEQ(NAME, START, END) or ~LST(NAME, VALUE, ...)");
}

/* glob() tries each combination of the alternatives in braces. */
static bool has_too_many_alternatives(const char *pattern)
{
	size_t product = 1, in_group = 1;

	for (; *pattern && product * in_group <= ALTERNATIVES_MAX; pattern++) {
		if (*pattern == '{') {
			product *= in_group;
			in_group = 1;
		}
		in_group += *pattern == ',';
	}
	return product * in_group > ALTERNATIVES_MAX;
}

/* A relative pattern begins in the including file's directory, whose own name is no pattern. */
static char *full_pattern(const char *including, const char *pattern)
{
	const char *slash = *pattern == '/' ? NULL : strrchr(including, '/');
	char *full = xcalloc(2 * strlen(including) + strlen(pattern) + 3, 1), *to = full;

	for (const char *from = including; slash && from <= slash; from++) {
		if (strchr("*?[]{},\\", *from))
			*to++ = '\\';
		*to++ = *from;
	}
	/* A file that is called "-" must not be taken for standard input. */
	if (!slash && *pattern != '/')
		to = stpcpy(to, "./");
	stpcpy(to, pattern);
	return full;
}

static int stops_glob(const char *path __attribute((unused)), int error)
{
	return error != ENOENT && error != ENOTDIR;
}

static int count_include(struct reader *reader)
{
	if (++reader->includes <= INCLUDES_MAX)
		return 0;
	return refuse(reader, "more includes and included files than the limit of %d",
		      INCLUDES_MAX);
}

static int include_file(struct reader *reader, const char *path, bool strict)
{
	struct stat status;

	if (stat(path, &status))
		return refuse(reader, "%s: %s", path, strerror(errno));
	if (S_ISREG(status.st_mode) && !(status.st_mode & 0111))
		return read_file(reader, path);
	if (strict)
		return refuse(reader,
			      "%s is executable or no regular file, so keepalived refuses it",
			      path);
	origin_warn(reader->at,
		    "%s is executable or no regular file, so it is skipped, as keepalived does",
		    path);
	return 0;
}

/*
 * The @variant is the letter after "include", or a blank. keepalived goes on without a file that
 * a plain include names. Here that is an error, as the file may only be missing from this copy.
 */
static int include(struct reader *reader, char variant, const char *pattern)
{
	bool may_match_nothing = strpbrk(pattern, "*?[") && variant != 'w' && variant != 'a';
	glob_t found = {};
	int ret, result;
	char *full;

	if (has_too_many_alternatives(pattern))
		return refuse(reader, "the braces give more names than the limit of %d",
			      ALTERNATIVES_MAX);
	full = full_pattern(reader->at.file, pattern);
	ret = count_include(reader);
	result = ret ? 0 : glob(full, GLOB_BRACE, stops_glob, &found);
	if (result == GLOB_NOMATCH && may_match_nothing)
		origin_warn(reader->at, "no file matches %s", full);
	else if (result == GLOB_NOMATCH)
		ret = refuse(reader, "no file matches %s", full);
	else if (result)
		ret = refuse(reader, "cannot read a directory of %s", full);
	for_each(path, found.gl_pathv, ret ? 0 : found.gl_pathc)
		ret = count_include(reader) ?: include_file(reader, *path, isalpha(variant));
	globfree(&found);
	free(full);
	return ret;
}

static int read_plain_line(struct reader *reader, char *line)
{
	static const char keyword[] = "include";
	size_t len = strcspn(line, CONF_BLANKS), keyword_len = strlen(keyword);
	bool includes = !strncmp(line, keyword, keyword_len) &&
			(len == keyword_len ||
			 (len == keyword_len + 1 && strchr("rmwba", line[len - 1])));

	if (!includes)
		return *line ? reader->take(reader->arg, reader->at, line) : 0;
	if (!line[len])
		return refuse(reader, "%s needs a file's name", line);
	return include(reader, line[keyword_len], skip_blanks(line + len));
}

/* A replacement may turn the line into any kind of line, so each is followed by a new look. */
static int expand_line(struct reader *reader, char *line)
{
	const char *more = NULL;
	int ret = 0;

	for (unsigned int replacements = 0; !ret;) {
		char *start = trim(line), *value;
		struct reference reference;

		memmove(line, start, strlen(start) + 1);
		if (*line == '@') {
			if (!meets_condition(reader, line))
				break;
			memset(line, ' ', strcspn(line, CONF_BLANKS));
			continue;
		}
		value = defined_value(line);
		if (value) {
			define(reader, line + 1, name_length(line + 1), skip_blanks(value));
			break;
		}

		/* The body of a loop is expanded anew in each turn. */
		reference = first_reference(reader, line);
		if (*line == '~' && (!reference.value || reference.start > strchrnul(line, ')'))) {
			ret = read_loop(reader, line);
			break;
		}
		if (!reference.value) {
			ret = read_plain_line(reader, line);
			break;
		}
		if (++replacements > REPLACEMENTS_MAX || (more && strchr(reference.value, '\n')))
			return refuse(reader, "a definition seems to refer to itself, or two with several lines share a line");
		more = more ?: strchr(reference.value, '\n');
		ret = replace(reader, line, reference);
	}
	for (; more && !ret; more = strchr(more + 1, '\n'))
		ret = read_line(reader, more + 1, strcspn(more + 1, "\n"));
	return ret;
}

static int read_line(struct reader *reader, const char *text, size_t len)
{
	char line[CONF_LINE_MAX + 1];
	int ret;

	if (len > CONF_LINE_MAX)
		return refuse_long_line(reader);
	if (reader->depth == DEPTH_MAX)
		return refuse(reader, "includes, definitions and loops nest deeper than the limit of %d; does one refer to itself?",
			      DEPTH_MAX);
	memcpy(line, text, len);
	line[len] = '\0';
	reader->depth++;
	ret = spend(reader, len) ?: expand_line(reader, line);
	reader->depth--;
	return ret;
}

static bool cut_backslash(char *line)
{
	char *end = line + strlen(line);

	if (end == line || end[-1] != '\\')
		return false;
	end[-1] = '\0';
	trim(line);
	return true;
}

/*
 * Joins the lines that continue a definition to its @value, in place, and takes them from @rest.
 * As in keepalived, an empty line ends the definition, and a line with only a comment does not.
 */
static void join_lines(struct reader *reader, char *value, char **rest, const char *newline)
{
	char *end = value + strlen(value);

	for (bool goes_on = true; goes_on && *rest;) {
		char *line = strsep(rest, newline);

		reader->at.line++;
		if (!line[strspn(line, "\r")])
			return;
		line = strip_comment(line);
		goes_on = !*line || cut_backslash(line);
		if (!*line)
			continue;
		if (end > value)
			*end++ = '\n';
		end = memmove(end, line, strlen(line) + 1);
		end += strlen(end);
	}
}

/*
 * Returns whether the line begins a definition that goes on in the next. If so, it has read all
 * of that. A backslash at the end of any other line means nothing to keepalived.
 */
static bool take_long_definition(struct reader *reader, char *line, char **rest,
				 const char *newline)
{
	char *start = *line == '@' ? skip_blanks(line + strcspn(line, CONF_BLANKS)) : line;
	char *value = defined_value(start);

	if (!value || !cut_backslash(line))
		return false;
	join_lines(reader, value, rest, newline);
	if (*line != '@' || meets_condition(reader, line))
		define(reader, start + 1, name_length(start + 1), skip_blanks(value));
	return true;
}

static int read_text(struct reader *reader, char *text)
{
	const char *newline = strchr(text, '\n') ? "\n" : "\r";
	int ret = 0;

	while (text && !ret) {
		char *line = strip_comment(strsep(&text, newline));

		reader->at.line++;
		if (*line && !take_long_definition(reader, line, &text, newline))
			ret = read_line(reader, line, strlen(line));
	}
	return ret;
}

static const char *directory_of(struct reader *reader, const char *path)
{
	const char *slash = strrchr(path, '/');
	char *relative = xstrndup(slash ? path : ".", slash ? slash - path + 1 : 1);
	char *absolute = realpath(relative, NULL);

	document_keep(reader->doc, relative);
	return absolute ? document_keep(reader->doc, absolute) : relative;
}

static int read_file(struct reader *reader, const char *path)
{
	const char *outer_directory = reader->directory;
	struct origin outer = reader->at;
	char *text;
	int ret = text_file_read(path, &text, reader->doc->err);

	if (ret && outer.file)
		error_prefix(reader->doc->err, ret, "%s:%u", outer.file, outer.line);
	if (!ret && outer.file)
		ret = spend(reader, strlen(text));
	if (!ret) {
		reader->at.file = document_keep(reader->doc, checked(strdup(text_file_name(path))));
		reader->at.line = 0;
		reader->directory = directory_of(reader, path);
		ret = read_text(reader, text);
	}
	reader->at = outer;
	reader->directory = outer_directory;
	free(text);
	return ret;
}

int lines_read(struct document *doc, const char *path, const char *config_id, line_fn *take,
	       void *arg)
{
	struct utsname host = {};
	struct reader reader = {
		.doc = doc,
		.take = take,
		.arg = arg,
		.config_id = config_id ?: host.nodename,
		.config_id_is_guess = !config_id,
	};
	int ret;

	uname(&host);
	*strchrnul(host.nodename, '.') = '\0';
	ret = read_file(&reader, path);
	tdestroy(reader.definitions, free);
	return ret;
}
