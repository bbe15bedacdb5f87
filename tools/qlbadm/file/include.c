// SPDX-License-Identifier: GPL-2.0-only
/* Finds and reads included files, and notices when one has gone missing. */
#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "include.h"

#define PATTERNS_MAX		64
#define FILES_MAX		QLB_SERVICES_MAX
#define NAMES_SEARCHED_MAX	100000
#define WILDCARDS		"*?["

struct inclusion {
	struct document *doc;
	char *directory;
	struct stat *seen;		/* the files so far, the main one too */
	size_t n_seen;
};

/* glob() passes its callbacks no argument. */
static size_t names_searched;
static struct error unreadable;

char *file_directory(const char *path)
{
	const char *slash = strrchr(path, '/');
	/* A pipe such as /dev/stdin has no directory of its own. */
	bool is_pipe = !strncmp(path, "/dev/fd/", 8) || !strcmp(path, "/dev/stdin");

	return xstrndup(path, slash && !is_pipe ? slash + 1 - path : 0);
}

static void *open_directory(const char *path)
{
	return opendir(path);
}

static struct dirent *read_directory(void *directory)
{
	return ++names_searched > NAMES_SEARCHED_MAX ? NULL : readdir(directory);
}

static void close_directory(void *directory)
{
	closedir(directory);
}

/* A directory that is not there has no files, but one that cannot be read may have. */
static int stop_if_unreadable(const char *path, int error)
{
	if (error == ENOENT || error == ENOTDIR)
		return 0;
	return error_set(&unreadable, 1, "%s: %s", path, strerror(error));
}

/* The directory's own name is no pattern, so its wildcards are escaped. Free the result. */
static char *join(const char *directory, const char *pattern)
{
	char *joined = xcalloc(2 * strlen(directory) + strlen(pattern) + 1, 1), *end = joined;

	for (const char *c = directory; *c; c++) {
		if (strchr(WILDCARDS "\\", *c))
			*end++ = '\\';
		*end++ = *c;
	}
	memcpy(end, pattern, strlen(pattern));
	return joined;
}

static bool was_seen(struct inclusion *in, const struct stat *file)
{
	for_each(seen, in->seen, in->n_seen)
		if (seen->st_dev == file->st_dev && seen->st_ino == file->st_ino)
			return true;
	*append(in->seen, in->n_seen) = *file;
	return false;
}

/* @label is the end of @path that the pattern matched. The kernel keeps it with each service. */
static void include_file(struct inclusion *in, const struct node *pattern, const char *path,
			 const char *label)
{
	struct stat file;

	if (stat(path, &file))
		node_fail(pattern, "%s: %s", path, strerror(errno));
	else if (!S_ISREG(file.st_mode))
		node_fail(pattern, "%s is %s", path,
			  S_ISDIR(file.st_mode) ?
			  "a directory; name its files, as in DIRECTORY/*.yaml" :
			  "not a regular file");
	else if (strlen(label) > QLB_TEXT_MAX || strcmp(text_escape(label).s, label))
		node_fail(pattern, "%.300s: the path must be printable, and at most %d bytes",
			  label, QLB_TEXT_MAX);
	else if (was_seen(in, &file))
		return;
	else if (in->doc->n_included == FILES_MAX)
		node_fail(pattern, "more than the limit of %d files", FILES_MAX);
	else
		document_include(in->doc, path, label - path);
}

static void include_matches(struct inclusion *in, const struct node *node, const char *pattern)
{
	const char *directory = *pattern == '/' ? "" : in->directory;
	char *joined = join(directory, pattern);
	glob_t found = {
		.gl_opendir = open_directory, .gl_readdir = read_directory,
		.gl_closedir = close_directory, .gl_stat = stat, .gl_lstat = lstat,
	};
	/* A name without wildcards must exist, and stat() will say why it does not. */
	int flags = GLOB_ALTDIRFUNC | (strpbrk(pattern, WILDCARDS) ? 0 : GLOB_NOCHECK);
	int ret = glob(joined, flags, stop_if_unreadable, &found);

	if (names_searched > NAMES_SEARCHED_MAX)
		node_fail(node, "more than the limit of %d names to search", NAMES_SEARCHED_MAX);
	else if (ret == GLOB_NOMATCH)
		warning("%s:%u: include: \"%s\" matches no file",
			in->doc->name, node->line, pattern);
	else if (ret)
		node_fail(node, "%s", ret == GLOB_ABORTED ? unreadable.text : "out of memory");
	for (size_t i = 0; !in->doc->failed && i < found.gl_pathc; i++) {
		const char *path = found.gl_pathv[i];
		size_t len = strlen(directory);

		include_file(in, node, path, strncmp(path, directory, len) ? path : path + len);
	}
	globfree(&found);
	free(joined);
}

void includes_read(struct document *doc, const char *path)
{
	const struct node *list = doc->failed ? NULL : node_get(&doc->root, "include"), *patterns;
	struct inclusion in = { .doc = doc, .directory = file_directory(path) };
	size_t count = node_items(list, &patterns);
	struct stat main_file;

	if (list && list->kind == NODE_NULL)
		node_fail(list, "is empty; write \"include: []\" for none");
	if (count > PATTERNS_MAX)
		node_fail(list, "%zu are more than the limit of %d", count, PATTERNS_MAX);
	if (!stat(path, &main_file))
		was_seen(&in, &main_file);
	for_each(node, patterns, count) {
		const char *pattern = node_text(node, "");

		if (!*pattern)
			node_fail(node, "needs a value");
		else if (strstr(pattern, "**"))
			node_fail(node, "** does not search subdirectories; write a pattern for each level");
		else if (!doc->failed && strcasecmp(pattern, "none"))
			include_matches(&in, node, pattern);
	}
	free(in.directory);
	free(in.seen);
}

bool included_service_is_busy(const struct service *service, uint64_t stopped_for_ms)
{
	for_each(b, service->backends, *service->included_by ? service->n_backends : 0)
		if (b->used && b->idle_ms + stopped_for_ms < service->flow_timeout_ms)
			return true;
	return false;
}

static bool includes_file(const struct config *config, const char *label)
{
	for_each(file, config->included, config->n_included)
		if (!strcmp(*file, label))
			return true;
	return false;
}

const struct service *includes_find_loss(const struct config *running, const struct config *config)
{
	for_each(old, running->services, running->n_services)
		if (!config_service(config, old->name) && included_service_is_busy(old, 0) &&
		    !includes_file(config, old->included_by))
			return old;
	return NULL;
}
