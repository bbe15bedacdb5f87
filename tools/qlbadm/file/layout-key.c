// SPDX-License-Identifier: GPL-2.0-only
/* Finds and reads the key file that a layout names. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "layout-codec.h"
#include "layout-key.h"
#include "libqlb/key-file.h"

void warn_of_exposed_key(const char *path)
{
	warning("key file %s is readable by other users; \"chmod 600\" it", path);
}

/* Links in the name itself stay, so that a saved file follows them when they move. */
static int make_absolute(struct layout *layout, const char *directory, struct error *err)
{
	char path[sizeof(layout->key_file)], *base;
	size_t len;

	if (*layout->key_file == '/')
		return 0;
	base = realpath(directory, NULL);
	if (!base)
		return error_set(err, -errno, "%s: %s", directory, strerror(errno));
	len = snprintf(path, sizeof(path), "%s/%s", base[1] ? base : "", layout->key_file);
	free(base);
	if (len >= sizeof(path))
		return error_set(err, -ENAMETOOLONG, "its full path is longer than %d bytes",
				 QLB_TEXT_MAX);
	memcpy(layout->key_file, path, sizeof(path));
	return 0;
}

static int read_key(struct layout *layout, struct error *err)
{
	struct qlb_cid_layout codec;
	struct qlb_key key = {};
	const char *problem = layout_codec_init(&codec, layout) ?:
			      qlb_key_read(layout->key_file, codec.key_len, &key);

	if (problem)
		return error_set(err, -EINVAL, "%s", problem);
	if (key.exposed)
		warn_of_exposed_key(layout->key_file);
	layout->key = memcpy(xcalloc(key.len, 1), key.bytes, key.len);
	layout->key_len = key.len;
	qlb_key_fingerprint(key.bytes, key.len, layout->fingerprint);
	qlb_key_wipe(&key);
	return 0;
}

int layout_load_key(struct layout *layout, const char *directory, struct error *err)
{
	int ret;

	if (!layout->keyed)
		return 0;
	ret = make_absolute(layout, directory, err);
	if (!ret && !text_is_utf8(layout->key_file))
		ret = error_set(err, -EILSEQ, "the path is not UTF-8, so it could not be saved");
	ret = ret ?: read_key(layout, err);
	return ret ? error_prefix(err, ret, "key-file %s", layout->key_file) : 0;
}

int layout_reload_key(struct layout *layout, struct error *err)
{
	struct layout running = *layout;
	int ret;

	if (layout->keyed && !*layout->key_file)
		return error_set(err, -ENOKEY, "layout %s was added without a key file's name",
				 layout_text(layout).s);
	ret = layout_load_key(layout, ".", err);
	if (!ret && memcmp(layout->fingerprint, running.fingerprint, sizeof(running.fingerprint)))
		return error_set(err, -ESTALE,
				 "key-file %s holds key %s, but layout %s runs with key %s",
				 layout->key_file,
				 text_hex(layout->fingerprint, QLB_FINGERPRINT_LEN).s,
				 layout_text(layout).s,
				 text_hex(running.fingerprint, QLB_FINGERPRINT_LEN).s);
	return ret;
}
