// SPDX-License-Identifier: GPL-2.0-only
/* key gen and key fingerprint. */
#include <fcntl.h>
#include <nettle/base16.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"
#include "common/model/names.h"
#include "libqlb/key-file.h"
#include "qlbadm/file/layout-key.h"
#include "qlbadm/output/json.h"

static void print_fingerprint(const struct call *call, const struct qlb_key *key,
			      const char *created)
{
	uint8_t fingerprint[QLB_FINGERPRINT_LEN];
	struct json_object *object;
	struct text hex;

	qlb_key_fingerprint(key->bytes, key->len, fingerprint);
	hex = text_hex(fingerprint, sizeof(fingerprint));
	if (!call->json) {
		/* Bare hex from "key gen" would pass for the key. */
		if (created)
			printf("created %s, with fingerprint ", text_escape(created).s);
		puts(hex.s);
		return;
	}
	object = json_object_new_object();
	json_put_text(object, "fingerprint", hex.s);
	json_put_uint(object, "length", key->len);
	json_print(object);
}

/* Not through stdio, whose buffer would keep a copy. */
static int write_key(int fd, const struct qlb_key *key)
{
	char line[BASE16_ENCODE_LENGTH(QLB_KEY_MAX) + 1];
	ssize_t len = BASE16_ENCODE_LENGTH(key->len), written;

	base16_encode_update(line, key->len, key->bytes);
	line[len++] = '\n';
	written = write(fd, line, len);
	explicit_bzero(line, sizeof(line));
	return written == len ? 0 : written < 0 ? -errno : -ENOSPC;
}

static int write_to_stdout(struct call *call, const struct qlb_key *key)
{
	struct stat file;
	int ret;

	if (!fstat(STDOUT_FILENO, &file) && S_ISREG(file.st_mode) && (file.st_mode & 0077) &&
	    fchmod(STDOUT_FILENO, 0600))
		return error_set(&call->err, -EPERM,
				 "others can read the output file, and that cannot be changed: %s",
				 strerror(errno));
	ret = write_key(STDOUT_FILENO, key);
	return ret ? error_set(&call->err, ret, "cannot write the key: %s", strerror(-ret)) : 0;
}

static int write_to_new_file(struct call *call, const char *path, const struct qlb_key *key)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	int ret = fd < 0 ? -errno : write_key(fd, key);

	if (fd >= 0) {
		if (!ret && fsync(fd))
			ret = -errno;
		close(fd);
		if (ret)
			unlink(path);
	}
	if (ret)
		return error_set(&call->err, ret, "%s: %s", path, ret == -EEXIST ?
				 "the file exists, and a key is never overwritten" :
				 strerror(-ret));
	print_fingerprint(call, key, path);
	return 0;
}

static const char *key_path(struct call *call)
{
	const char *path = call_value(call, "key-file", 0);

	return path && strcmp(path, "-") ? path : NULL;
}

static int key_gen(struct call *call)
{
	uint32_t format = node_word(call_flag(call, "format"), format_names, QLB_FORMAT_QUIC_LB);
	struct qlb_key key = {
		.len = format == QLB_FORMAT_HMAC ? QLB_HMAC_KEY_LEN : QLB_AES_KEY_LEN
	};
	const char *path = key_path(call);
	int ret;

	if (format != QLB_FORMAT_QUIC_LB && format != QLB_FORMAT_HMAC)
		call_misuse(call, "the %s format takes no key", format_names[format]);
	if (call->json && !path)
		call_misuse(call, "--json needs a FILE, since it prints only the fingerprint");
	if (call->flags.failed)
		return -EINVAL;

	if (getentropy(key.bytes, key.len))
		return error_set(&call->err, -errno, "no random bytes: %s", strerror(errno));
	ret = path ? write_to_new_file(call, path, &key) : write_to_stdout(call, &key);
	qlb_key_wipe(&key);
	return ret;
}

static int key_fingerprint(struct call *call)
{
	const char *path = key_path(call), *problem;
	struct qlb_key key = {};

	if (!path && isatty(STDIN_FILENO))
		call_misuse(call, "name a key file, or pipe a key in");
	if (call->flags.failed)
		return -EINVAL;
	problem = path ? qlb_key_read(path, 0, &key) : qlb_key_read_fd(STDIN_FILENO, 0, &key);
	if (problem)
		return error_set(&call->err, -EINVAL, "%s: %s", path ?: "stdin", problem);
	if (key.exposed)
		warn_of_exposed_key(path ?: "on stdin");
	print_fingerprint(call, &key, NULL);
	qlb_key_wipe(&key);
	return 0;
}

const struct command key_gen_command = {
	.name = "key gen",
	.args = "[FILE]",
	.max_args = 1,
	.summary = "make a key",
	.details = "With a FILE it creates that, readable by its owner alone, and prints the key's\n"
		   "fingerprint. Without, it writes the key to standard output; if that is a file,\n"
		   "it first takes away the access of others.",
	.flags = (const struct flag[]){
		{ "format", "FORMAT", "quic-lb (16 bytes) or hmac (32 bytes)", false },
		{ "key-file", "FILE", "the same as FILE", false },
		{}
	},
	.examples = "qlbadm key gen /etc/qlb/web-0.key\n"
		    "qlbadm key gen --format hmac /etc/qlb/edge-0.key",
	.run = key_gen,
};

const struct command key_fingerprint_command = {
	.name = "key fingerprint",
	.args = "[FILE]",
	.max_args = 1,
	.summary = "print a key's fingerprint, as show does",
	.details = "Without a FILE it reads standard input.",
	.flags = (const struct flag[]){
		{ "key-file", "FILE", "the same as FILE", false },
		{}
	},
	.examples = "qlbadm key fingerprint /etc/qlb/web-0.key",
	.run = key_fingerprint,
};
