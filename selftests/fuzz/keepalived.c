// SPDX-License-Identifier: GPL-2.0-only
/* The input is a keepalived.conf. Whatever is imported from it must have checks that qlbd accepts. */

#include <err.h>
#include <glob.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"
#include "qlbadm/ipvs/convert.h"
#include "qlbadm/keepalived/servers.h"
#include "qlbd/settings.h"

/* No include finds a file, so an input cannot have this machine's files read. */
int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
	return GLOB_NOMATCH;
}

/* Nearly every input draws warnings, which would fill the log. */
void warnx(const char *format, ...)
{
}

/* Returns the path of a file that has this content until the next call. */
static struct text file_with(const void *data, size_t len)
{
	static int fd;

	fd = fd ?: memfd_create("input", 0);
	if (ftruncate(fd, 0) || pwrite(fd, data, len, 0) != (ssize_t)len)
		insist("the input can be written");
	return text_format("/proc/self/fd/%d", fd);
}

static void read_as_qlbd(struct json_object *checks, size_t n_services)
{
	const char *text = json_object_to_json_string_ext(checks, JSON_C_TO_STRING_NOSLASHESCAPE);
	struct settings settings;
	struct error err;

	/* JSON leaves some characters as they are that YAML allows only as escapes. */
	for (const char *c = text; *c; c++)
		if ((unsigned char)*c > '~')
			return;
	if (settings_read(&settings, file_with(text, strlen(text)).s, &err))
		insist(err.text);
	if (settings.n_services != n_services)
		insist("each service has its checks");
	settings_discard(&settings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct text path = file_with(data, len);
	struct ipvs_import import = {};
	struct keepalived keepalived;
	struct error err = {};

	if (keepalived_read(path.s, "lb1", &keepalived, &err) ||
	    ipvs_convert(&keepalived.saved, &import, &err)) {
		if (strncmp(err.text, path.s, strlen(path.s)))
			insist("a refusal names the file");
	} else {
		struct json_object *checks = keepalived_checks(&keepalived, &import.config);

		read_as_qlbd(checks, import.config.n_services);
		json_object_put(checks);
	}
	config_free(&import.config);
	keepalived_free(&keepalived);
	return 0;
}
