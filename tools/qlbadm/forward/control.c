// SPDX-License-Identifier: GPL-2.0-only
/* The client's side of the guard's socket, which qlb-forward and qlbadm share. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control.h"

#define ANSWER_SECONDS 30

struct text guard_path(const char *family, const char *extension)
{
	struct stat namespace = {};

	stat("/proc/self/ns/net", &namespace);
	return text_format(GUARD_DIRECTORY "/%ju-%s.%s", (uintmax_t)namespace.st_ino, family,
			   extension);
}

struct sockaddr_un guard_address(const char *family)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", guard_path(family, "socket").s);
	return address;
}

bool guard_owns_forwarding(const char *family)
{
	return !access(guard_path(family, "nft").s, F_OK);
}

/* Returns the length of the answer, or a negative errno. */
static ssize_t exchange(int fd, const char *family, char request, const char *text, char *answer,
			size_t size)
{
	struct timeval patience = { .tv_sec = ANSWER_SECONDS };
	struct sockaddr_un address = guard_address(family);
	ssize_t len;

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) ||
	    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) ||
	    connect(fd, (struct sockaddr *)&address, sizeof(address)) ||
	    send(fd, &request, 1, MSG_NOSIGNAL) < 0)
		return -errno;
	for (; *text; text += len) {
		len = send(fd, text, strlen(text), MSG_NOSIGNAL);
		if (len < 0)
			return -errno;
	}
	shutdown(fd, SHUT_WR);
	len = recv(fd, answer, size, MSG_WAITALL);
	return len < 0 ? -errno : len;
}

int guard_ask(const char *family, enum guard_request request, const char *text, struct error *err)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	char answer[sizeof(err->text)] = {};
	ssize_t ret = exchange(fd, family, request, text, answer, sizeof(answer) - 1);

	close(fd);
	if (!ret || ret == -ENOENT || ret == -ECONNREFUSED || ret == -ECONNRESET || ret == -EPIPE)
		return error_set(err, -ESRCH, "the guard of %s forwarding is not running", family);
	if (ret < 0)
		return error_set(err, ret, "the guard of %s forwarding does not answer: %s", family,
				 strerror(ret == -EAGAIN ? ETIMEDOUT : -ret));
	return *answer == GUARD_DONE ? 0 : error_set(err, -EINVAL, "%s", answer + 1);
}

/* Only root may ask. The guard hears of other users' changes from the module, a moment later. */
void guards_catch_up(void)
{
	static const char *const families[] = { "ipv4", "ipv6" };
	struct error err;

	for_each(family, families, ARRAY_SIZE(families)) {
		int ret = guard_ask(*family, GUARD_CATCH_UP, "", &err);

		if (ret && ret != -ESRCH && ret != -EACCES)
			warning("qlb-forward may drop some of this configuration's packets: %s",
				err.text);
	}
}
