// SPDX-License-Identifier: GPL-2.0-only
/* The command line, and the layout file that SIGHUP reads again. */

#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server.h"

#define LAYOUT_FILE_MAX	8192
#define UTF8_BOM	"\xef\xbb\xbf"

enum kind { TEXT, NUMBER, FLAG, LISTEN, PREFERRED, HELP };

struct setting {
	const char *name;
	enum kind kind;
	size_t offset;
	const char *argument, *help;
};

#define AT(field) offsetof(struct options, field)

static const struct setting settings[] = {
	{ "listen", LISTEN, 0, "ADDRESS:PORT", "repeatable; [::] is IPv6 alone" },
	{ "cert", TEXT, AT(cert), "FILE", "the TLS certificate, as PEM" },
	{ "key", TEXT, AT(key), "FILE", "its private key" },
	{ "name", TEXT, AT(name), "NAME", "named in each response" },
	{ "format", TEXT, AT(layout.format), "NAME", "the layout, as in qlb.yaml" },
	{ "config-id", NUMBER, AT(layout.config_id), "N", "" },
	{ "version", NUMBER, AT(layout.version), "N", "" },
	{ "server-id-length", NUMBER, AT(layout.server_id_length), "N", "" },
	{ "nonce-length", NUMBER, AT(layout.nonce_length), "N", "" },
	{ "key-file", TEXT, AT(layout.key_file), "FILE", "read again on SIGHUP" },
	{ "plaintext", FLAG, AT(layout.plaintext), "", "" },
	{ "server-id", TEXT, AT(layout.server_id), "ID", "0x..., base64:... or from-address:IP" },
	{ "server-id-env", TEXT, AT(layout.server_id_env), "VARIABLE", "holds the server ID, or the IP" },
	{ "layout-file", TEXT, AT(layout_file), "FILE",
	  "those flags as \"name value\" lines; read again on SIGHUP" },
	{ "cid-length", NUMBER, AT(cid_length), "N", "of random CIDs, without a layout (18)" },
	{ "reset-key-file", TEXT, AT(reset_key_file), "FILE",
	  "shared by a fleet, for stateless resets and session tickets" },
	{ "retry", FLAG, AT(retry), "", "validate each client's address with a Retry" },
	{ "prefer-v2", FLAG, AT(prefer_v2), "", "move clients that offer QUIC v2 to it" },
	{ "preferred-address", PREFERRED, 0, "ADDRESS:PORT", "one per family; listen there too" },
	{ "workers", NUMBER, AT(workers), "N", "threads, each with its own sockets (1)" },
	{ "no-steering", FLAG, AT(no_steering), "", "choose the worker by address, not by CID" },
	{ "drain-timeout", NUMBER, AT(drain_timeout), "SECONDS", "from GOAWAY to exit (10)" },
	{ "idle-timeout", NUMBER, AT(idle_timeout), "SECONDS", "of a connection (30)" },
	{ "help", HELP, 0, "", "" },
};

static void print_help(void)
{
	const struct setting *s;

	puts("Usage: h3-server --listen ADDRESS:PORT --cert FILE --key FILE [OPTION...]\n\n"
	     "Serves N bytes at /bytes/N, and its name at any other path.\n"
	     "SIGUSR1 prints counters; SIGTERM sends GOAWAY and exits.\n");
	for (s = settings; s < settings + ARRAY_SIZE(settings); s++)
		printf("  --%-18s %-13s %s\n", s->name, s->argument, s->help);
}

static bool set_preferred(ngtcp2_preferred_addr *preferred, const char *text)
{
	ngtcp2_sockaddr_union address;

	if (!udp_parse_address(text, &address))
		return false;
	if (address.sa.sa_family == AF_INET) {
		preferred->ipv4 = address.in;
		preferred->ipv4_present = 1;
	} else {
		preferred->ipv6 = address.in6;
		preferred->ipv6_present = 1;
	}
	return true;
}

static bool set(struct options *options, const struct setting *setting, const char *value)
{
	void *field = (char *)options + setting->offset;

	switch (setting->kind) {
	case TEXT:
		*(const char **)field = value;
		return *value;
	case NUMBER:
		*(unsigned int *)field = strtoul(value, NULL, 10);
		return *value && strlen(value) < 10 && !value[strspn(value, "0123456789")];
	case FLAG:
		*(bool *)field = !*value || !strcasecmp(value, "true");
		return *(bool *)field || !strcasecmp(value, "false");
	case LISTEN:
		return options->listen_count < LISTEN_MAX &&
		       udp_parse_address(value, &options->listen[options->listen_count++]);
	case PREFERRED:
		return set_preferred(&options->preferred, value);
	default:
		print_help();
		exit(0);
	}
}

void options_parse(struct options *options, int argc, char **argv)
{
	struct option flags[ARRAY_SIZE(settings) + 1] = {};
	int index, result;
	size_t i;

	*options = (struct options){
		.name = "h3-server", .workers = 1, .cid_length = 18,
		.drain_timeout = 10, .idle_timeout = 30,
	};
	for (i = 0; i < ARRAY_SIZE(settings); i++) {
		flags[i].name = settings[i].name;
		flags[i].has_arg = *settings[i].argument ? required_argument : no_argument;
	}
	while (!(result = getopt_long(argc, argv, "", flags, &index))) {
		if (!set(options, &settings[index], optarg ?: ""))
			errx(2, "bad value for --%s: %s", settings[index].name, optarg);
	}

	if (result != -1 || optind < argc)
		errx(2, "see --help");
	if (!options->listen_count || !options->cert || !options->key)
		errx(2, "--listen, --cert and --key are needed; see --help");
	if (!options->workers || options->workers > QLB_WORKERS_MAX)
		errx(2, "--workers must be 1 to %u", QLB_WORKERS_MAX);
	if (options->cid_length < 4 || options->cid_length > QLB_CID_MAX)
		errx(2, "--cid-length must be 4 to %u", QLB_CID_MAX);
	options->layout.workers = options->workers;
}

bool options_have_layout(const struct options *options)
{
	const struct qlb_minter_config *layout = &options->layout;

	return options->layout_file || layout->server_id || layout->server_id_env ||
	       layout->format || layout->key_file || layout->plaintext;
}

static bool set_layout_line(struct options *options, char *line)
{
	char *end = line + strlen(line), *name;
	const struct setting *s;

	while (end > line && strchr(" \t\r", end[-1]))
		*--end = 0;
	name = strtok_r(line, " \t", &line);
	if (!name || *name == '#')
		return true;

	for (s = settings; s < settings + ARRAY_SIZE(settings); s++) {
		if (s->offset >= AT(layout) && s->offset < AT(layout.workers) &&
		    !strcasecmp(s->name, name))
			return set(options, s, line + strspn(line, " \t"));
	}
	return false;
}

/* The options are left pointing into @text. */
static bool read_layout_file(struct options *options, char text[LAYOUT_FILE_MAX + 1])
{
	const char *path = options->layout_file;
	FILE *file = fopen(path, "r");
	unsigned int number;
	size_t len;

	if (!file) {
		warn("%s", path);
		return false;
	}
	len = fread(text, 1, LAYOUT_FILE_MAX + 1, file);
	fclose(file);
	if (len > LAYOUT_FILE_MAX) {
		warnx("%s: larger than %u bytes", path, LAYOUT_FILE_MAX);
		return false;
	}

	text[len] = 0;
	if (!strncmp(text, UTF8_BOM, strlen(UTF8_BOM)))
		text += strlen(UTF8_BOM);
	for (number = 1; text; number++) {
		if (!set_layout_line(options, strsep(&text, "\n"))) {
			warnx("%s:%u: not a layout flag and its value", path, number);
			return false;
		}
	}
	return true;
}

/* Creates the minter, or switches it. A failure leaves it as it was. */
bool options_load_layout(const struct options *flags, struct qlb_minter **minter)
{
	char text[LAYOUT_FILE_MAX + 1], error[QLB_ERROR_LEN];
	struct options options = *flags;

	if (options.layout_file && !read_layout_file(&options, text))
		return false;

	if (!*minter) {
		*minter = qlb_minter_new(&options.layout, error);
		if (*minter)
			return true;
	} else if (!qlb_minter_switch(*minter, &options.layout, error)) {
		return true;
	}
	warnx("%s", error);
	return false;
}
