// SPDX-License-Identifier: GPL-2.0-only
/* Formats and escapes text, and finds words in lists. */
#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <nettle/base16.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "text.h"

#define WORD_MAX 32
#define UNICODE_MAX 0x10ffff

struct text text_format(const char *format, ...)
{
	struct text text;

	format_arguments(text.s, format);
	return text;
}

void text_add(struct long_text *list, const char *separator, const char *format, ...)
{
	size_t len = strlen(list->s);
	char item[sizeof(list->s)];

	format_arguments(item, format);
	snprintf(list->s + len, sizeof(list->s) - len, "%s%s", len ? separator : "", item);
}

struct text text_hex(const uint8_t *bytes, size_t len)
{
	struct text text = {};

	base16_encode_update(text.s, MIN(len, sizeof(text.s) / 2 - 1), bytes);
	return text;
}

struct text first_line(const char *path)
{
	FILE *file = fopen(path, "re");
	struct text line = {};

	if (!file)
		return line;
	if (!fgets(line.s, sizeof(line.s), file))
		line.s[0] = '\0';
	fclose(file);
	return line;
}

/* Returns the length of the UTF-8 character at @s, or 0 if it is malformed. */
static size_t decode_utf8(const unsigned char *s, uint32_t *code)
{
	static __thread iconv_t utf8;
	size_t in_left = strnlen((char *)s, 4), out_left = sizeof(*code);
	char *in = (char *)s, *out = (char *)code;

	*code = *s;
	if (isascii(*s))
		return 1;
	utf8 = utf8 ?: iconv_open("WCHAR_T", "UTF-8");
	iconv(utf8, &in, &in_left, &out, &out_left);
	return *code <= UNICODE_MAX ? in - (char *)s : 0;
}

bool text_is_utf8(const char *text)
{
	uint32_t code;

	for (size_t len; *text; text += len) {
		len = decode_utf8((const unsigned char *)text, &code);
		if (!len)
			return false;
	}
	return true;
}

/* Not: controls, line separators, overrides of direction, no-break and zero-width spaces. */
static size_t printable_len(const unsigned char *s)
{
	uint32_t code;
	size_t len = decode_utf8(s, &code);

	if (code < 0x20 || (code >= 0x7f && code <= 0xa0) || code == 0x200b || code == 0xfeff ||
	    (code >= 0x2028 && code <= 0x202f) || (code >= 0x2066 && code <= 0x2069))
		return 0;
	return len;
}

struct long_text text_escape(const char *text)
{
	const unsigned char *from = (const unsigned char *)text;
	struct long_text escaped;
	char *to = escaped.s;

	while (*from && to + sizeof("\\xNN") <= escaped.s + sizeof(escaped.s)) {
		size_t len = printable_len(from);

		if (len)
			to = mempcpy(to, from, len);
		else
			to += sprintf(to, "\\x%02x", *from);
		from += len ?: 1;
	}
	*to = '\0';
	return escaped;
}

bool text_to_uint(const char *text, uint64_t max, uint64_t *value)
{
	char *end;

	if (!isdigit((unsigned char)*text))
		return false;
	errno = 0;
	*value = strtoull(text, &end, 10);
	return !errno && !*end && *value <= max;
}

int words_find(const char *const *words, const char *word)
{
	for (int i = 0; words[i]; i++)
		if (!strcasecmp(words[i], word))
			return i;
	return -1;
}

const char *words_at(const char *const *words, unsigned int index)
{
	for (unsigned int i = 0; words[i]; i++)
		if (i == index)
			return words[i];
	return "unknown";
}

/* Levenshtein's, blind to case; @b is shorter than WORD_MAX. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t row[WORD_MAX], len = strlen(b);

	for (size_t j = 0; j <= len; j++)
		row[j] = j;
	for (; *a; a++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= len; j++) {
			size_t replaced = diagonal + !!strncasecmp(a, &b[j - 1], 1);

			diagonal = row[j];
			row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[len];
}

const char *words_closest(const char *const *words, const char *word)
{
	size_t len = strlen(word), best = MAX(2, len / 3) + 1;
	const char *closest = NULL;

	if (len >= WORD_MAX)
		return NULL;
	for (; *words; words++) {
		size_t distance = edit_distance(*words, word);

		if (distance < best && distance < len) {
			best = distance;
			closest = *words;
		}
	}
	return closest;
}

struct long_text words_join(const char *const *words)
{
	struct long_text list = {};

	for (; *words; words++)
		text_add(&list, words[1] ? ", " : " or ", "%s", *words);
	return list;
}
