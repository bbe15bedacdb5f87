// SPDX-License-Identifier: GPL-2.0-only
/* An HTTP/3 server whose connection IDs qlb can route. Its use of libqlb is in cids.c. */

#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "server.h"

struct server server;

static void print_stats(void)
{
	struct stats *stats = &server.stats;

	printf("stats connections=%lu requests=%lu early-requests=%lu ",
	       stats->connections, stats->requests, stats->early_requests);
	printf("migrations=%lu retries=%lu resets=%lu\n",
	       stats->migrations, stats->retries, stats->resets);
}

/* A socket's place in its reuseport group is the order in which it was bound. */
static void open_sockets(struct worker *workers)
{
	const struct options *options = &server.options;
	char error[QLB_ERROR_LEN];
	unsigned int i, w;

	for (i = 0; i < options->listen_count; i++) {
		for (w = 0; w < options->workers; w++)
			udp_listen(&workers[w].listeners[i], &options->listen[i],
				   options->workers > 1);
		if (options->workers > 1 && server.minter && !options->no_steering &&
		    qlb_minter_steer(server.minter, workers[0].listeners[i].fd, error))
			errx(1, "%s", error);
	}
}

static void serve_signals(const sigset_t *signals)
{
	int number;

	while (!sigwait(signals, &number) && number != SIGTERM && number != SIGINT) {
		if (number == SIGUSR1)
			print_stats();
		else if (server.minter && options_load_layout(&server.options, &server.minter))
			puts("reloaded");
	}
}

int main(int argc, char **argv)
{
	static struct worker workers[QLB_WORKERS_MAX];
	sigset_t signals;
	unsigned int i;

	setlinebuf(stdout);
	options_parse(&server.options, argc, argv);
	if (options_have_layout(&server.options) &&
	    !options_load_layout(&server.options, &server.minter))
		return 1;
	tls_init();
	http_init();
	open_sockets(workers);
	server.stop_fd = eventfd(0, EFD_CLOEXEC);
	if (server.stop_fd < 0)
		err(1, "eventfd");

	sigemptyset(&signals);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGUSR1);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	for (i = 0; i < server.options.workers; i++) {
		workers[i].index = i;
		if (pthread_create(&workers[i].thread, NULL, worker_run, &workers[i]))
			errx(1, "cannot start worker %u", i);
	}
	puts("ready");

	serve_signals(&signals);
	eventfd_write(server.stop_fd, 1);
	for (i = 0; i < server.options.workers; i++)
		pthread_join(workers[i].thread, NULL);
	print_stats();
	qlb_minter_free(server.minter);
	return 0;
}
