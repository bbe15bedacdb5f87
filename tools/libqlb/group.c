// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Keeps the workers' sockets where the filter expects them when one server
 * process follows another on a port.
 *
 * A filter picks a socket by its place in the group. A new socket goes last, and
 * when one closes the kernel moves the last into its place. So the old process's
 * exit would shuffle our sockets. We bind a filler socket behind ours for each
 * of its, and leave its filter alone. The fillers then take the places that it
 * vacates, and we close them in the order that moves each worker to its own:
 *
 *	old0 old1 new0 new1 fill0 fill1		while the old process serves
 *	fill1 fill0 new0 new1			once it has gone
 *	new0 new1				after the takeover
 */

#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "error.h"
#include "group.h"

#define WATCH_MS	50
#define PROBE_ROUNDS	20
#define BACKLOG_MAX	4096

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct qlb_group {
	int fd;
	union address address;
	char name[40];			/* the address as /proc/net/udp has it */
	const struct qlb_steering *steering;
	unsigned int workers;
	pthread_mutex_t *lock;
	struct qlb_places places;

	/* The rest is for a takeover. */
	bool waiting;
	struct pollfd *fillers;
	unsigned int filler_count;
	int claim;			/* keeps a third process from waiting too */
	pthread_t thread;
	bool has_thread;
	atomic_bool cancelled;
	struct qlb_group *next;
};

/* A forked child must not keep fillers open. This lock guards the list and their descriptors. */
static pthread_mutex_t takeovers_lock = PTHREAD_MUTEX_INITIALIZER;
static struct qlb_group *takeovers;

static void close_once(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static void close_fillers(struct qlb_group *group)
{
	unsigned int i;

	for (i = 0; i < group->filler_count; i++)
		close_once(&group->fillers[i].fd);
	close_once(&group->claim);
}

static void lock_takeovers(void)
{
	pthread_mutex_lock(&takeovers_lock);
}

static void unlock_takeovers(void)
{
	pthread_mutex_unlock(&takeovers_lock);
}

static void leave_takeovers_to_parent(void)
{
	for (; takeovers; takeovers = takeovers->next) {
		close_fillers(takeovers);
		takeovers->has_thread = false;
	}
	unlock_takeovers();
}

static void watch_forks(void)
{
	pthread_atfork(lock_takeovers, unlock_takeovers, leave_takeovers_to_parent);
}

static bool is_v6(const struct qlb_group *group)
{
	return group->address.any.sa_family == AF_INET6;
}

/* False if /proc cannot tell the group from others, as it does not show a socket's device. */
static bool read_name(struct qlb_group *group)
{
	const uint32_t *words = group->address.v6.sin6_addr.s6_addr32;
	socklen_t len = sizeof(group->address), device_len = sizeof(int);
	unsigned int port;
	int device = 0;

	getsockopt(group->fd, SOL_SOCKET, SO_BINDTOIFINDEX, &device, &device_len);
	if (device || getsockname(group->fd, &group->address.any, &len))
		return false;
	port = ntohs(group->address.v4.sin_port);
	if (is_v6(group))
		snprintf(group->name, sizeof(group->name), "%08X%08X%08X%08X:%04X", words[0],
			 words[1], words[2], words[3], port);
	else
		snprintf(group->name, sizeof(group->name), "%08X:%04X",
			 group->address.v4.sin_addr.s_addr, port);
	return true;
}

static int count_once(const struct qlb_group *group)
{
	FILE *file = fopen(is_v6(group) ? "/proc/thread-self/net/udp6" :
					  "/proc/thread-self/net/udp", "re");
	char name[sizeof(group->name)];
	int count = 0;

	if (!file)
		return -1;
	while (fscanf(file, "%*s %39s%*[^\n]", name) == 1)
		count += !strcmp(name, group->name);
	fclose(file);
	return count;
}

/* Of all processes; -1 if unknown. A listing can skip a line while other sockets come and go. */
static int count_sockets(const struct qlb_group *group)
{
	int count = count_once(group), previous;

	do {
		previous = count;
		count = count_once(group);
	} while (count != previous);
	return count;
}

static void copy_option(int from, int to, int level, int name)
{
	socklen_t len = sizeof(int);
	int value;

	if (!getsockopt(from, level, name, &value, &len))
		setsockopt(to, level, name, &value, len);
}

static int add_filler(struct qlb_group *group)
{
	int fd = socket(group->address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return -1;
	group->fillers[group->filler_count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
	copy_option(group->fd, fd, SOL_SOCKET, SO_REUSEPORT);
	copy_option(group->fd, fd, IPPROTO_IPV6, IPV6_V6ONLY);
	copy_option(group->fd, fd, IPPROTO_IP, IP_FREEBIND);
	copy_option(group->fd, fd, IPPROTO_IP, IP_TRANSPARENT);
	return bind(fd, &group->address.any, sizeof(group->address));
}

/* Discards the clients' packets that came before it. */
static bool has_received(int fd, u64 probe)
{
	unsigned int i;
	u64 got = 0;

	for (i = 0; i < BACKLOG_MAX && recv(fd, &got, sizeof(got), 0) >= 0; i++)
		if (got == probe)
			return true;
	return false;
}

/* The kernel tells no socket its place, so send a datagram there and see which filler gets it. */
static int *filler_at(struct qlb_group *group, unsigned int place, int sender)
{
	unsigned int round, i;
	u64 probe;

	if (getentropy(&probe, sizeof(probe)) || qlb_steering_attach_fixed(place, group->fd))
		return NULL;
	for (round = 0; round < PROBE_ROUNDS; round++) {
		sendto(sender, &probe, sizeof(probe), 0, &group->address.any,
		       sizeof(group->address));
		poll(group->fillers, group->filler_count, WATCH_MS);
		for (i = 0; i < group->filler_count; i++)
			if (group->fillers[i].revents && has_received(group->fillers[i].fd, probe))
				return &group->fillers[i].fd;
	}
	return NULL;
}

/* Fills @order with the fillers in the first @count places. */
static bool find_fillers(struct qlb_group *group, int **order, unsigned int count)
{
	int sender = socket(group->address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	unsigned int place = 0;

	while (place < count && (order[place] = filler_at(group, place, sender)))
		place++;
	close_once(&sender);
	return place == count;
}

/*
 * Packets that come meanwhile fall to a filler, never to the wrong worker, and QUIC resends them.
 */
static void take_over(struct qlb_group *group)
{
	unsigned int fillers = group->filler_count;
	unsigned int moved = fillers < group->workers ? fillers : group->workers;
	int *order[QLB_WORKERS_MAX];
	bool found = find_fillers(group, order, moved);

	/*
	 * No child may be forked with the minter locked. Others take these locks the other way
	 * round.
	 */
	lock_takeovers();
	while (pthread_mutex_trylock(group->lock)) {
		unlock_takeovers();
		sched_yield();
		lock_takeovers();
	}
	/* Where probes are filtered, the fillers stay, and the workers keep their places behind. */
	if (found)
		group->places.rotation = moved % group->workers;
	else
		group->places.first = fillers;
	group->waiting = false;
	qlb_group_update(group, group->steering);
	pthread_mutex_unlock(group->lock);

	close_once(&group->claim);
	while (found && moved--)
		close_once(order[moved]);
	if (found)
		close_fillers(group);
	unlock_takeovers();
}

static void *await_takeover(void *argument)
{
	struct qlb_group *group = argument;

	while (!group->cancelled) {
		if (count_sockets(group) == (int)(group->workers + group->filler_count)) {
			take_over(group);
			break;
		}
		usleep(WATCH_MS * 1000);
	}
	return NULL;
}

static int claim_port(struct qlb_group *group)
{
	struct sockaddr_un name = { AF_UNIX, "" };

	snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "libqlb/%s", group->name);
	group->claim = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	return group->claim < 0 ? -1 : bind(group->claim, (struct sockaddr *)&name, sizeof(name));
}

static int start_takeover(struct qlb_group *group, unsigned int others, char *error)
{
	sigset_t all, old;

	if (claim_port(group))
		return qlb_fail(error, "cannot wait for the port: %s", errno == EADDRINUSE ?
				"another process already waits for it" : strerror(errno));
	group->fillers = calloc(others, sizeof(*group->fillers));
	while (group->filler_count < others)
		if (!group->fillers || add_filler(group))
			return qlb_fail(error, "cannot wait for the port: %s", strerror(errno));
	if (count_sockets(group) != (int)(2 * others + group->workers))
		return qlb_fail(error,
				"another process is opening or closing the port; bind it again");

	/* The program's signals are not for this thread. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	group->waiting = true;
	group->has_thread = !pthread_create(&group->thread, NULL, await_takeover, group);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return group->has_thread ? 0 : qlb_fail(error, "cannot start a thread");
}

static int begin(struct qlb_group *group, char *error)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int others = read_name(group) ? count_sockets(group) - (int)group->workers : 0;
	int result;

	if (others <= 0) {
		if (!qlb_group_update(group, group->steering))
			return 0;
		return qlb_fail(error, "cannot steer; is it a bound SO_REUSEPORT socket? %s",
				strerror(errno));
	}
	pthread_once(&once, watch_forks);
	lock_takeovers();
	group->next = takeovers;
	takeovers = group;
	result = start_takeover(group, others, error);
	unlock_takeovers();
	return result;
}

struct qlb_group *qlb_group_new(int fd, const struct qlb_steering *steering, pthread_mutex_t *lock,
				char *error)
{
	struct qlb_group *group = malloc(sizeof(*group));

	if (!group) {
		snprintf(error, QLB_ERROR_LEN, "out of memory");
		return NULL;
	}
	*group = (struct qlb_group){
		.fd = fd, .steering = steering, .workers = steering->workers, .lock = lock,
		.claim = -1,
	};
	if (!begin(group, error))
		return group;
	qlb_group_free(group);
	return NULL;
}

int qlb_group_update(struct qlb_group *group, const struct qlb_steering *steering)
{
	return group->waiting ? 0 : qlb_steering_attach(steering, group->places, group->fd);
}

void qlb_group_free(struct qlb_group *group)
{
	struct qlb_group **link = &takeovers;

	group->cancelled = true;
	if (group->has_thread)
		pthread_join(group->thread, NULL);

	lock_takeovers();
	while (*link && *link != group)
		link = &(*link)->next;
	if (*link)
		*link = group->next;
	close_fillers(group);
	unlock_takeovers();
	free(group->fillers);
	free(group);
}
