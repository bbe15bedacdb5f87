// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Reads a key file, and leaves no copy of the key in memory. */

#include <errno.h>
#include <fcntl.h>
#include <nettle/base16.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bom.h"
#include "key-file.h"

#define FILE_MAX	4096
#define BLANKS		" \t\r\n"

/* Not through stdio, whose buffer would keep a copy of the key. */
static const char *read_text(int fd, char text[FILE_MAX + 1])
{
	size_t len = 0;
	ssize_t got;

	while ((got = read(fd, text + len, FILE_MAX + 1 - len))) {
		if (got < 0 && errno == EINTR)
			continue;
		if (got < 0)
			return strerror(errno);
		len += got;
		if (len > FILE_MAX)
			return "too large for a key file, which holds one line of hex";
	}
	if (memchr(text, 0, len))
		return "binary or UTF-16, but a key file holds one line of hex in plain text";
	text[len] = 0;
	return NULL;
}

static const char *check_len(size_t digits, size_t len)
{
	bool aes = digits == 2 * QLB_AES_KEY_LEN, hmac = digits == 2 * QLB_HMAC_KEY_LEN;

	if (len == QLB_AES_KEY_LEN && !aes)
		return "wrong key length: 16 bytes (32 hex digits) are needed";
	if (len == QLB_HMAC_KEY_LEN && !hmac)
		return "wrong key length: 32 bytes (64 hex digits) are needed";
	if (!aes && !hmac)
		return "wrong key length: 16 or 32 bytes (32 or 64 hex digits) are needed";
	return NULL;
}

static const char *parse(const char *text, size_t len, struct qlb_key *key)
{
	struct base16_decode_ctx hex;
	const char *fault;
	size_t digits;

	text += qlb_bom_length(text, strlen(text));
	text += strspn(text, BLANKS);
	if (!*text)
		return "empty, but a key file holds one line of hex";
	if (!strncasecmp(text, "0x", 2))
		text += 2;

	digits = strspn(text, "0123456789abcdefABCDEF");
	if (text[digits + strspn(text + digits, BLANKS)])
		return "not a key: a key file holds one line of hex and nothing else";
	fault = check_len(digits, len);
	if (fault)
		return fault;

	/* Nettle 4 reads the room from where it writes the length. */
	key->len = sizeof(key->bytes);
	base16_decode_init(&hex);
	base16_decode_update(&hex, &key->len, key->bytes, digits, text);
	return NULL;
}

const char *qlb_key_read_fd(int fd, size_t len, struct qlb_key *key)
{
	char text[FILE_MAX + 1];
	const char *fault;
	struct stat file;

	if (fstat(fd, &file))
		return strerror(errno);
	key->exposed = S_ISREG(file.st_mode) && (file.st_mode & 0004);

	fault = read_text(fd, text) ?: parse(text, len, key);
	explicit_bzero(text, sizeof(text));
	return fault;
}

const char *qlb_key_read(const char *path, size_t len, struct qlb_key *key)
{
	/* Without O_NONBLOCK, a pipe or a terminal could keep us waiting for good. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	const char *fault;
	struct stat file;

	if (fd < 0)
		return strerror(errno);
	if (!fstat(fd, &file) && S_ISFIFO(file.st_mode))
		fault = "a pipe (FIFO), but a key file must be a regular file";
	else
		fault = qlb_key_read_fd(fd, len, key);
	close(fd);
	return fault;
}
