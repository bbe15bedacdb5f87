// SPDX-License-Identifier: GPL-2.0-only
/*
 * qlb-forward turns forwarding on for qlb's traffic, and for nothing that did not have it.
 *
 * The command makes an nftables table that belongs to its socket, so that no flush removes it,
 * and leaves two processes behind that share the socket. Together they are the guard. The worker
 * answers later commands and keeps the table in step with qlb's configuration, and its parent only
 * waits. When either ends, the other still holds the table, and turns forwarding off.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/genetlink.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

#include "common/model/state.h"
#include "control.h"
#include "guard.h"

#define USAGE		"usage: qlb-forward [--stop] ipv4|ipv6\n"
#define EXIT_USAGE	2
#define RETRY_MS	1000
#define REQUEST_SECONDS	5

static const struct family families[] = {
	{
		.number = AF_INET,
		.name = "ipv4",
		.nft = "ip",
		.host_switch = "/proc/sys/net/ipv4/ip_forward",
		.link_switch = "forwarding",
		.icmp_errors = "icmp type { destination-unreachable, time-exceeded, parameter-problem }",
		.quoted_source = "@th,160,32",
		.quoted_destination = "@th,192,32",
	}, {
		.number = AF_INET6,
		.name = "ipv6",
		.nft = "ip6",
		.host_switch = "/proc/sys/net/ipv6/conf/all/forwarding",
		.link_switch = "force_forwarding",
		.icmp_errors = "icmpv6 type { destination-unreachable, packet-too-big, time-exceeded, parameter-problem }",
		.quoted_source = "@th,128,128",
		.quoted_destination = "@th,256,128",
	},
};

struct guard {
	const struct family *family;
	struct table_state table;
	int alive;			/* a file that is locked for as long as a guard runs */
	int listener;

	/* The worker's */
	struct nl *modules;		/* tells when a netlink family comes or goes */
	struct nl *qlb, *changes;	/* NULL while the module is not loaded */
	struct config config;
	struct error trouble;		/* why the table is behind; empty if it is not */
};

static int system_error(struct error *err, const char *what)
{
	return error_set(err, -errno, "%s: %s", what, strerror(errno));
}

static void log_error(const struct error *err)
{
	syslog(LOG_ERR, "%s", text_escape(err->text).s);
}

/* Following qlb's configuration */

/* Discards a socket's events, and says whether it had any. */
static bool drain(struct nl *nl)
{
	struct pollfd ready = { .fd = nl ? nl_fd(nl) : -1, .events = POLLIN };
	struct error lost;
	bool any = false;

	for (; poll(&ready, 1, 0) > 0; any = true)
		nl_read_events(nl, NULL, NULL, &lost);
	return any;
}

static void disconnect(struct guard *guard)
{
	nl_close(guard->qlb);
	nl_close(guard->changes);
	guard->qlb = NULL;
	guard->changes = NULL;
}

/* ENOENT means that the module is not loaded. */
static int read_config(struct guard *guard, struct error *err)
{
	struct config fresh = {};
	int ret;

	if (guard->qlb) {
		/* Most events are reports of health, which change no address. */
		bool same = !state_read_settings(guard->qlb, &fresh, err) &&
			    fresh.generation == guard->config.generation;

		config_free(&fresh);
		if (same)
			return 0;
	} else {
		ret = nl_open_if_loaded(&guard->changes, err) ?:
		      nl_subscribe(guard->changes, err) ?: nl_open_if_loaded(&guard->qlb, err);
		if (ret)
			return ret;
	}
	ret = state_read(guard->qlb, NULL, NULL, &fresh, err);
	if (!ret) {
		config_free(&guard->config);
		guard->config = fresh;
	}
	return ret;
}

static int catch_up(struct guard *guard, struct error *err)
{
	int ret;

	if (drain(guard->modules))
		disconnect(guard);
	drain(guard->changes);
	ret = read_config(guard, err);
	if (ret)
		disconnect(guard);
	if (ret == -ENOENT) {
		config_free(&guard->config);
		ret = 0;
	}
	ret = ret ?: table_follow(&guard->table, &guard->config, err);

	if (ret && strcmp(err->text, guard->trouble.text))
		log_error(err);
	guard->trouble = ret ? *err : (struct error){};
	return ret;
}

/* The guard's two processes */

static struct text rules_path(const struct family *family)
{
	return text_format("/etc/qlb/forward-%s.nft", family->name);
}

static int load_table(struct guard *guard, const char *rules, struct links *links,
		      struct error *err)
{
	int ret = host_links_read(guard->family, links, err);

	if (ret)
		return ret;
	ret = table_load(&guard->table, links, rules, err);
	return ret && *rules ? error_prefix(err, ret, "%s", rules_path(guard->family).s) : ret;
}

static int load_and_forward(struct guard *guard, const char *rules, struct error *err)
{
	struct links links = {};
	int ret = load_table(guard, rules, &links, err) ?:
		  host_start_forwarding(guard->family, &links, err);

	host_links_free(&links);
	return ret;
}

/* Returns false if the request was to stop. */
static bool answer(struct guard *guard)
{
	struct timeval patience = { .tv_sec = REQUEST_SECONDS };
	int client = accept(guard->listener, NULL, NULL), ret;
	struct error err;
	char *request;
	bool go_on;
	size_t len;

	setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	request = read_all(dup(client), &len);
	go_on = !request || *request != GUARD_STOP;
	if (request) {
		ret = *request == GUARD_LOAD ? load_and_forward(guard, request + 1, &err) : 0;
		if (!ret && go_on)
			ret = catch_up(guard, &err);
		dprintf(client, "%c%s", ret ? GUARD_REFUSED : GUARD_DONE, ret ? err.text : "");
	}
	free(request);
	close(client);
	return go_on;
}

static int work(struct guard *guard, const sigset_t *endings, struct error *err)
{
	int signals = signalfd(-1, endings, 0), group = GENL_ID_CTRL;
	int ret = nl_open_raw(&guard->modules, NETLINK_GENERIC, err);

	if (ret)
		return ret;
	if (signals < 0 || setsockopt(nl_fd(guard->modules), SOL_NETLINK, NETLINK_ADD_MEMBERSHIP,
				      &group, sizeof(group)))
		return system_error(err, "waiting for events");

	catch_up(guard, err);
	for (;;) {
		struct pollfd ready[] = {
			{ .fd = signals, .events = POLLIN },
			{ .fd = guard->listener, .events = POLLIN },
			{ .fd = nl_fd(guard->modules), .events = POLLIN },
			{ .fd = guard->changes ? nl_fd(guard->changes) : -1, .events = POLLIN },
		};

		poll(ready, ARRAY_SIZE(ready),
		     *guard->trouble.text ? RETRY_MS : table_timeout(&guard->table));
		if (ready[0].revents)
			return 0;
		if (!ready[1].revents)
			catch_up(guard, err);
		else if (!answer(guard))
			return 0;
	}
}

static int watch(pid_t worker, sigset_t awaited, struct error *err)
{
	int status;

	sigaddset(&awaited, SIGCHLD);
	while (waitpid(worker, &status, WNOHANG) != worker) {
		int number = sigwaitinfo(&awaited, NULL);

		if (number > 0 && number != SIGCHLD) {
			kill(worker, SIGKILL);
			waitpid(worker, NULL, 0);
			return 0;
		}
	}
	return status ?
	       error_set(err, -ECHILD, "the guard's worker failed, so forwarding ends") : 0;
}

/* If forwarding cannot be turned off, the table stays. */
static int withdraw(struct guard *guard, struct error *err)
{
	return host_stop_forwarding(guard->family, err) ?: table_delete(&guard->table, err);
}

static void leave_caller(void)
{
	int null = open("/dev/null", O_RDWR);

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	close(null);
	setsid();
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	/* Staying in the caller's directory would keep its file system mounted. */
	if (chdir("/"))
		syslog(LOG_WARNING, "/: %m");
}

/* Returns in both processes, with their exit status. */
static int be_guard(struct guard *guard)
{
	pid_t parent = getpid(), worker;
	sigset_t endings, blocked;
	struct error err;
	int ret = 0;

	leave_caller();
	sigemptyset(&endings);
	sigaddset(&endings, SIGTERM);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGHUP);
	blocked = endings;
	sigaddset(&blocked, SIGCHLD);
	sigprocmask(SIG_SETMASK, &blocked, NULL);

	worker = fork();
	if (worker) {
		close(guard->listener);
		ret = worker < 0 ? system_error(&err, "fork") : watch(worker, endings, &err);
	} else {
		/* In a group of its own, it is not killed together with its parent. */
		setsid();
		prctl(PR_SET_PDEATHSIG, SIGTERM);
		if (getppid() == parent)
			ret = work(guard, &endings, &err);
	}
	if (ret)
		log_error(&err);
	if (withdraw(guard, &err)) {
		log_error(&err);
		return EXIT_FAILURE;
	}
	return ret ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* The command */

static int read_rules(const struct family *family, char **rules, struct error *err)
{
	struct text path = rules_path(family);
	char *from, *to;
	size_t len;

	*rules = read_all(open(path.s, O_RDONLY), &len);
	if (!*rules && errno != ENOENT)
		return system_error(err, path.s);
	if (!*rules) {
		*rules = xstrndup("", 0);
		return 0;
	}
	if (strlen(*rules) != len)
		return error_set(err, -EINVAL, "%s has zero bytes; save it as UTF-8", path.s);

	/* nft takes neither a byte order mark nor carriage returns. */
	to = *rules;
	for (from = strncmp(to, "\xef\xbb\xbf", 3) ? to : to + 3; *from; from++)
		*to++ = *from == '\r' ? '\n' : *from;
	*to = '\0';
	return 0;
}

static int listen_for_requests(struct guard *guard, struct error *err)
{
	struct sockaddr_un address = guard_address(guard->family->name);

	unlink(address.sun_path);
	guard->listener = socket(AF_UNIX, SOCK_STREAM, 0);
	if (guard->listener < 0 ||
	    bind(guard->listener, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(guard->listener, SOMAXCONN))
		return system_error(err, address.sun_path);
	return 0;
}

/* The table is made before there is a guard, so that a refused rule leaves nothing behind. */
static int start_guard(struct guard *guard, int turn, const char *rules, struct error *err)
{
	struct links links = {};
	int ret = listen_for_requests(guard, err) ?: table_open(&guard->table, err) ?:
		  load_table(guard, rules, &links, err);
	pid_t child;

	host_links_free(&links);
	if (ret)
		return ret;
	child = fork();
	if (child < 0)
		return system_error(err, "fork");
	if (!child) {
		close(turn);
		exit(be_guard(guard));
	}
	close(guard->listener);
	return guard_ask(guard->family->name, GUARD_LOAD, rules, err);
}

static bool forwards_without_us(const struct family *family)
{
	return host_forwards(family) && !guard_owns_forwarding(family->name);
}

static int start(struct guard *guard, int turn, struct error *err)
{
	const struct family *family = guard->family;
	char *rules = NULL;
	int ret;

	if (forwards_without_us(family)) {
		printf("This host forwards %s already, so nothing was changed.\n", family->name);
		return 0;
	}
	if (access(family->host_switch, W_OK))
		return system_error(err, family->host_switch);

	ret = read_rules(family, &rules, err) ?: guard_ask(family->name, GUARD_LOAD, rules, err);
	if (ret == -ESRCH) {
		/* A guard that is ending has yet to turn forwarding off. */
		flock(guard->alive, LOCK_EX);
		ret = start_guard(guard, turn, rules, err);
	}
	free(rules);
	return ret;
}

/* A guard that was killed has left this undone. */
static int stop(struct guard *guard, struct error *err)
{
	int ret = guard_ask(guard->family->name, GUARD_STOP, "", err);

	if (ret && ret != -ESRCH)
		return ret;
	flock(guard->alive, LOCK_EX);
	return table_open(&guard->table, err) ?: withdraw(guard, err);
}

static int run(const struct family *family, bool stopping, struct error *err)
{
	struct guard guard = { .family = family, .table.family = family };
	struct text path = guard_path(family->name, "lock");
	int turn;

	/*
	 * leave_caller() replaces the first three descriptors, so none of ours may be among them.
	 */
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		open("/dev/null", O_RDWR);
	/* The guard must not keep the caller's other files open. */
	close_range(STDERR_FILENO + 1, ~0U, 0);
	umask(0077);
	mkdir(GUARD_DIRECTORY, 0700);

	/* Commands take turns. */
	turn = open(GUARD_DIRECTORY, O_RDONLY | O_DIRECTORY);
	if (turn < 0 || flock(turn, LOCK_EX))
		return system_error(err, GUARD_DIRECTORY);
	guard.alive = open(path.s, O_RDWR | O_CREAT, 0600);
	if (guard.alive < 0)
		return system_error(err, path.s);
	return stopping ? stop(&guard, err) : start(&guard, turn, err);
}

int main(int argc, char **argv)
{
	bool stopping = argc == 3 && !strcmp(argv[1], "--stop");
	struct error err;

	for_each(family, families, ARRAY_SIZE(families)) {
		if (argc != 2 + stopping || strcmp(argv[argc - 1], family->name))
			continue;
		if (!run(family, stopping, &err))
			return EXIT_SUCCESS;
		error_print(&err);
		return EXIT_FAILURE;
	}
	fputs(USAGE, stderr);
	return EXIT_USAGE;
}
