// SPDX-License-Identifier: GPL-2.0-only
/* Reads a whole text file into memory, up to the same limit as for qlb's own files. */
#include <err.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/yaml/document.h"
#include "libqlb/bom.h"
#include "text-file.h"

const char *text_file_name(const char *path)
{
	return strcmp(path, "-") ? path : "stdin";
}

/* Stops soon after the limit, since the input may be endless. */
static void copy_up_to_limit(FILE *from, FILE *to)
{
	char block[BUFSIZ];
	size_t len;

	while (ftell(to) <= DOCUMENT_BYTES_MAX && (len = fread(block, 1, sizeof(block), from)))
		if (fwrite(block, 1, len, to) != len)
			errx(1, "out of memory");
}

int text_file_read(const char *path, char **text, struct error *err)
{
	const char *name = text_file_name(path);
	char *bytes;
	size_t len, bom;
	FILE *memory = checked(open_memstream(&bytes, &len));
	FILE *file = strcmp(path, "-") ? fopen(path, "re") : stdin;
	int ret;

	if (file)
		copy_up_to_limit(file, memory);
	ret = !file || ferror(file) ? -errno : 0;
	fclose(memory);
	bom = qlb_bom_length(checked(bytes), len);

	*text = NULL;
	if (ret)
		error_set(err, ret, "%s: %s", name, strerror(-ret));
	else if (len > DOCUMENT_BYTES_MAX)
		ret = error_set(err, -EFBIG, "%s: larger than the limit of %d MiB", name,
				DOCUMENT_BYTES_MAX >> 20);
	else if (memchr(bytes, 0, len))
		ret = error_set(err, -EINVAL,
				"%s: has zero bytes, as UTF-16 does; save it as UTF-8", name);
	else
		*text = xstrndup(bytes + bom, len - bom);
	if (file && file != stdin)
		fclose(file);
	free(bytes);
	return ret;
}
