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

#define RETRY_MS 1000

static const char usage[] =
	"Usage: qlbd [--config FILE] [--check]\n"
	"\n"
	"Checks the backends of this network namespace's qlb services, follows those\n"
	"that come from DNS or Kubernetes, searches for the owners of unknown CIDs\n"
	"where the module cannot, and serves metrics at\n"
	"http://127.0.0.1:9742/metrics. It needs CAP_NET_ADMIN and no settings.\n"
	"\n"
	"  -c, --config FILE  read FILE, not " SETTINGS_FILE "; see qlbd.yaml(5)\n"
	"      --check        check the file and exit\n"
	"  -V, --version\n"
	"  -h, --help\n";

static const char *path;		/* NULL for the usual file */
static struct settings settings;

/*
 * The checks go on without the settings file and without the metrics. While either is missing,
 * its fault is kept here, so that it is logged once, and the retrier tries again.
 */
static struct error file_fault, metrics_fault;
static struct event *retrier;

/* A reload that comes while qlbd is starting waits, and does not kill it. */
static void mask_hangup(int how)
{
	sigset_t hangup;

	sigemptyset(&hangup);
	sigaddset(&hangup, SIGHUP);
	sigprocmask(how, &hangup, NULL);
}

static void keep_trying(struct error *fault, const struct error *err, const char *meanwhile)
{
	if (strcmp(fault->text, err->text))
		warning("%s; %s, and trying again", err->text, meanwhile);
	*fault = *err;
	loop_arm(retrier, RETRY_MS);
}

static void serve_metrics(void)
{
	struct error err;

	if (exporter_serve(&settings.metrics, &err)) {
		keep_trying(&metrics_fault, &err, "checking all the same");
		return;
	}
	if (*metrics_fault.text && settings.metrics.family)
		warnx("serving metrics on %s", address_text(&settings.metrics).s);
	*metrics_fault.text = 0;
}

static void go_without_file(const struct error *err)
{
	keep_trying(&file_fault, err, "checking with the default settings");
}

static int read_again(struct error *err)
{
	struct settings next;
	int ret;

	if (path && !strcmp(path, "-"))
		return error_set(err, -ESPIPE, "standard input cannot be read again");
	ret = settings_read(&next, path, err);
	if (ret) {
		settings_discard(&next);
		return ret;
	}
	settings_discard(&settings);
	settings = next;
	*file_fault.text = 0;
	serve_metrics();
	follow_new_settings();
	warnx("reloaded the settings");
	return 0;
}

static void reload(int signal, short what, void *arg)
{
	struct error err;
	int ret = read_again(&err);

	if (!ret)
		return;
	error_prefix(&err, ret, "not reloaded, so the old settings stay");
	error_print(&err);
}

static void retry(int fd, short what, void *arg)
{
	struct error err;

	if (*file_fault.text && read_again(&err))
		go_without_file(&err);
	if (*metrics_fault.text)
		serve_metrics();
}

/* As opposed to a file that is refused, or a name after --config that is mistaken. */
static bool is_unreadable(int error)
{
	return error && error != -EINVAL && error != -EFBIG &&
	       (!path || error == -EACCES || error == -EIO);
}

static int serve(struct error *err)
{
	struct event *reloader;
	int ret;

	mask_hangup(SIG_BLOCK);
	ret = settings_read(&settings, path, err);
	if (ret && !is_unreadable(ret))
		return ret;

	signal(SIGPIPE, SIG_IGN);
	if (loop_init() || quic_probes_init() || http_probes_init() || discoveries_init())
		return error_set(err, -ENOMEM, "cannot set up the libraries");
	reloader = loop_watch(SIGHUP, EV_SIGNAL, reload, NULL);
	mask_hangup(SIG_UNBLOCK);
	command_probes_init();
	targets_init(QLB_SERVICES_MAX * DISCOVERY_FILES + COMMANDS_MAX);

	retrier = loop_timer(LOOP_DEADLINE, retry, NULL);
	if (ret)
		go_without_file(err);
	serve_metrics();
	ret = follow_start(&settings, err);
	if (!ret && loop_run())
		ret = error_set(err, -EIO, "the event loop failed");
	follow_stop();
	exporter_stop();
	mask_hangup(SIG_BLOCK);
	loop_forget(reloader);
	loop_forget(retrier);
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

	ret = only_check ? settings_read(&settings, path, &err) : serve(&err);
	if (ret)
		error_print(&err);
	settings_discard(&settings);
	return ret ? 1 : 0;
}
