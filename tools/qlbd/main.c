// SPDX-License-Identifier: GPL-2.0-only
/* qlbd checks the health of backends and serves metrics. This starts and stops its parts. */
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "exporter.h"
#include "follow.h"
#include "target.h"

static const char usage[] =
	"Usage: qlbd [--config FILE] [--check]\n"
	"\n"
	"Checks the backends of this network namespace's qlb services, and serves\n"
	"metrics at http://127.0.0.1:9742/metrics. It needs CAP_NET_ADMIN and no settings.\n"
	"\n"
	"  -c, --config FILE  read FILE, not " SETTINGS_FILE "; see qlbd.yaml(5)\n"
	"      --check        check the file and exit\n"
	"  -V, --version\n"
	"  -h, --help\n";

static int serve(const struct settings *settings, struct error *err)
{
	int ret;

	signal(SIGPIPE, SIG_IGN);
	if (loop_init() || quic_probes_init() || http_probes_init())
		return error_set(err, -ENOMEM, "cannot set up the libraries");
	targets_init();

	ret = settings->metrics.family ? exporter_start(&settings->metrics, err) : 0;
	ret = ret ?: follow_start(settings, err);
	if (!ret && loop_run())
		ret = error_set(err, -EIO, "the event loop failed");
	follow_stop();
	exporter_stop();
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
	struct settings settings;
	const char *path = NULL;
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

	ret = settings_read(&settings, path, &err);
	if (!ret && !only_check)
		ret = serve(&settings, &err);
	if (ret)
		error_print(&err);
	free(settings.services);
	return ret ? 1 : 0;
}
