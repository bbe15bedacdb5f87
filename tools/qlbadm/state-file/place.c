// SPDX-License-Identifier: GPL-2.0-only
/*
 * Where a network namespace's state file is, and how it is locked and replaced.
 * While its directory cannot be written, it is kept in /run, or a restart would bring
 * back a drain that has been ended. That copy counts until a lasting write removes it.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/util/error.h"
#include "place.h"

#define LASTING_DIRECTORY	"/var/lib/qlb"
#define RUNTIME_DIRECTORY	"/run/qlb"
#define NAMESPACES		"/run/netns"

static struct long_text path_of(const char *directory, const char *name, const char *suffix)
{
	struct long_text path;

	snprintf(path.s, sizeof(path.s), "%.3500s/%.255s%.80s", directory, name, suffix);
	return path;
}

static struct text this_boot(void)
{
	FILE *in = fopen("/proc/sys/kernel/random/boot_id", "re");
	struct text id = {};

	if (!in)
		return id;
	if (fgets(id.s, sizeof(id.s), in))
		id.s[strcspn(id.s, "\n")] = '\0';
	fclose(in);
	return id;
}

/* Unlike a namespace's inode number, its cookie is never used again. */
static uint64_t namespace_cookie(void)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	uint64_t cookie = 0;

	getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &(socklen_t){ sizeof(cookie) });
	close(fd);
	return cookie;
}

/* Only it has the host-wide sysctls. Process 1 is no guide, since it may be a container's. */
static bool in_initial_namespace(void)
{
	return !access("/proc/sys/net/core/netdev_max_backlog", F_OK);
}

/* By the first of the names that "ip netns" has for it. */
static bool name_after_namespace(struct state_file *file)
{
	struct dirent **entries = NULL;
	int count = scandir(NAMESPACES, &entries, NULL, alphasort);
	struct stat ours, other;
	bool known = !stat("/proc/self/ns/net", &ours);

	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;

		if (known && !*file->name && strlen(name) <= 200 &&
		    !stat(path_of(NAMESPACES, name, "").s, &other) &&
		    other.st_dev == ours.st_dev && other.st_ino == ours.st_ino)
			snprintf(file->name, sizeof(file->name), "netns-%.200s.json", name);
		free(entries[i]);
	}
	free(entries);
	return *file->name;
}

static int create_in(const char *directory, const char *path, int flags)
{
	mkdir(directory, 0700);
	return open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC | flags, 0600);
}

void state_file_open(struct state_file *file)
{
	const char *chosen = secure_getenv("QLB_STATE_DIR");

	*file = (struct state_file){ .boot = this_boot(), .namespace = namespace_cookie() };
	if (in_initial_namespace())
		snprintf(file->name, sizeof(file->name), "host.json");
	file->outlives_boot = *file->name || name_after_namespace(file);
	if (!file->outlives_boot)
		snprintf(file->name, sizeof(file->name), "unnamed-%" PRIu64 ".json",
			 file->namespace);
	file->directory = chosen && *chosen ? chosen :
			  file->outlives_boot ? LASTING_DIRECTORY : RUNTIME_DIRECTORY;

	file->lock = create_in(RUNTIME_DIRECTORY,
			       path_of(RUNTIME_DIRECTORY, file->name, ".lock").s, 0);
	if (file->lock < 0)
		file->lock = create_in(file->directory,
				       path_of(file->directory, file->name, ".lock").s, 0);
	if (file->lock >= 0)
		flock(file->lock, LOCK_EX);
}

void state_file_close(struct state_file *file)
{
	if (file->lock >= 0)
		close(file->lock);
	file->lock = -1;
}

struct long_text state_file_find(const struct state_file *file)
{
	struct long_text lasting = path_of(file->directory, file->name, "");
	struct long_text runtime = path_of(RUNTIME_DIRECTORY, file->name, "");
	struct stat status;

	if (!lstat(runtime.s, &status))
		return runtime;
	if (lstat(lasting.s, &status) && (errno == ENOENT || errno == ENOTDIR))
		return (struct long_text){};
	return lasting;
}

struct long_text state_file_runtime_path(const struct state_file *file, const char *suffix)
{
	struct state_file bare = *file;

	*strrchr(bare.name, '.') = '\0';
	return path_of(RUNTIME_DIRECTORY, bare.name, suffix);
}

static void sync_directory(const char *directory)
{
	int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return;
	fsync(fd);
	close(fd);
}

/* The lock makes one temporary name for each namespace enough, so killed writers leave no heap. */
static int replace_in(const char *directory, const struct state_file *file,
		      void (*print)(FILE *out, const void *arg), const void *arg)
{
	const char *name = file->name;
	struct long_text draft = path_of(directory, name,
					 text_format(".new-%" PRIu64, file->namespace).s);
	int fd = create_in(directory, draft.s, O_TRUNC), ret = 0;
	FILE *out = fd < 0 ? NULL : fdopen(fd, "w");

	if (!out)
		return -errno;
	print(out, arg);
	if (fflush(out) || ferror(out) || fsync(fd) ||
	    rename(draft.s, path_of(directory, name, "").s))
		ret = errno ? -errno : -EIO;
	fclose(out);
	if (ret)
		unlink(draft.s);
	else
		sync_directory(directory);
	return ret;
}

/* Zero also if there is no such file. */
static int try_reading(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC), ret;
	char block[16384];
	ssize_t len;

	if (fd < 0)
		return errno == ENOENT ? 0 : -errno;
	do {
		len = read(fd, block, sizeof(block));
	} while (len > 0);
	ret = len ? -errno : 0;
	close(fd);
	return ret;
}

static int set_aside(struct state_file *file, const char *path)
{
	char aside[sizeof(struct long_text) + 32];
	struct stat status;

	snprintf(aside, sizeof(aside), "%s.damaged", path);
	for (unsigned int n = 2; !lstat(aside, &status); n++)
		snprintf(aside, sizeof(aside), "%s.damaged-%u", path, n);
	if (rename(path, aside))
		return -errno;
	file->damaged = false;
	warning("the state file is set aside as %s", aside);
	return 0;
}

void state_file_replace(struct state_file *file, void (*print)(FILE *out, const void *arg),
			const void *arg)
{
	struct long_text lasting = path_of(file->directory, file->name, "");
	struct long_text runtime = path_of(RUNTIME_DIRECTORY, file->name, "");
	struct long_text found = state_file_find(file);
	bool has_spare = strcmp(file->directory, RUNTIME_DIRECTORY);
	int ret = file->damaged ? set_aside(file, found.s) : file->read_error;

	if (!strcmp(found.s, runtime.s)) {
		ret = ret ?: try_reading(runtime.s);
		if (ret) {
			warning("cannot replace %s: %s; the change is not recorded", runtime.s,
				strerror(-ret));
			return;
		}
	}
	ret = ret ?: try_reading(lasting.s) ?: replace_in(file->directory, file, print, arg);
	if (ret)
		warning("cannot replace %s: %s; the change will not outlive %s", lasting.s,
			strerror(-ret),
			has_spare && !replace_in(RUNTIME_DIRECTORY, file, print, arg) ?
			"a reboot" : "a crash");
	else if (has_spare && unlink(runtime.s) && !access(runtime.s, F_OK))
		warning("cannot remove %s, which hides the change from the next start", runtime.s);
}
