// SPDX-License-Identifier: GPL-2.0-only
/* qlbd finds and checks backends, and serves metrics. This starts, reloads and stops its parts. */
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "exporter.h"
#include "follow.h"
#include "qlbd/discover/discovery.h"
#include "target.h"

static const char usage[] =
	"Usage: qlbd [--config FILE] [--check]\n"
	"\n"
	"Checks the backends of this network namespace's qlb services, follows those\n"
	"that come from DNS or Kubernetes, and serves metrics at\n"
	"http://127.0.0.1:9742/metrics. It needs CAP_NET_ADMIN and no settings.\n"
	"\n"
	"  -c, --config FILE  read FILE, not " SETTINGS_FILE "; see qlbd.yaml(5)\n"
	"      --check        check the file and exit\n"
	"  -V, --version\n"
	"  -h, --help\n";

static const char *path;		/* NULL for the usual file */
static struct settings settings;

/* A reload that comes while qlbd is starting waits, and does not kill it. */
static void mask_hangup(int how)
{
	sigset_t hangup;

	sigemptyset(&hangup);
	sigaddset(&hangup, SIGHUP);
	sigprocmask(how, &hangup, NULL);
}

/* The two addresses may overlap, so the old one is given up first. */
static int move_metrics(const struct address *to, struct error *err)
{
	struct error again;
	int ret;

	if (!address_compare(to, &settings.metrics))
		return 0;
	exporter_stop();
	ret = exporter_start(to, err);
	if (ret && exporter_start(&settings.metrics, &again))
		error_print(&again);
	return ret;
}

static void reload(int signal, short what, void *arg)
{
	struct settings next = {};
	struct error err;
	int ret;

	if (path && !strcmp(path, "-"))
		ret = error_set(&err, -ESPIPE, "standard input cannot be read again");
	else
		ret = settings_read(&next, path, &err) ?: move_metrics(&next.metrics, &err);
	if (ret) {
		error_prefix(&err, ret, "not reloaded, so the old settings stay");
		error_print(&err);
		free(next.services);
		return;
	}
	free(settings.services);
	settings = next;
	follow_new_settings();
	warnx("reloaded the settings");
}

static int serve(struct error *err)
{
	struct event *reloader;
	int ret;

	signal(SIGPIPE, SIG_IGN);
	if (loop_init() || quic_probes_init() || http_probes_init() || discoveries_init())
		return error_set(err, -ENOMEM, "cannot set up the libraries");
	reloader = loop_watch(SIGHUP, EV_SIGNAL, reload, NULL);
	mask_hangup(SIG_UNBLOCK);
	targets_init(QLB_SERVICES_MAX * DISCOVERY_FILES);

	ret = exporter_start(&settings.metrics, err) ?: follow_start(&settings, err);
	if (!ret && loop_run())
		ret = error_set(err, -EIO, "the event loop failed");
	follow_stop();
	exporter_stop();
	mask_hangup(SIG_BLOCK);
	loop_forget(reloader);
	return ret;
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "config", required_argument, NULL, 'c' },
		{ "check", no_argument, NULL, 't' },
		{ "version", no_argument, NULL, 'V' },
		{ "help", no_argument, NULL, 'h' },
		{}
	};
	bool only_check = false;
	struct error err;
	int option, ret;

	while ((option = getopt_long(argc, argv, "c:Vh", options, NULL)) != -1) {
		switch (option) {
		case 'c':
			path = optarg;
			break;
		case 't':
			only_check = true;
			break;
		case 'V':
			puts("qlbd " QLB_VERSION);
			return 0;
		case 'h':
			fputs(usage, stdout);
			return 0;
		default:
			fputs(usage, stderr);
			return 2;
		}
	}
	if (optind < argc) {
		error_set(&err, -EINVAL, "unexpected \"%s\"; a file is named with --config",
			  argv[optind]);
		error_print(&err);
		return 2;
	}

	if (!only_check)
		mask_hangup(SIG_BLOCK);
	ret = settings_read(&settings, path, &err);
	if (!ret && !only_check)
		ret = serve(&err);
	if (ret)
		error_print(&err);
	free(settings.services);
	return ret ? 1 : 0;
}
