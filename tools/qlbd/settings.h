/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLBD_SETTINGS_H
#define QLBD_SETTINGS_H

#include "common/model/config.h"
#include "common/util/error.h"

#define SETTINGS_FILE "/etc/qlb/qlbd.yaml"
#define SETTINGS_PATH_MAX 1024

enum check_kind {
	CHECK_QUIC,
	CHECK_HTTP3,
	CHECK_VERSION,
	CHECK_TCP,
	CHECK_HTTP,
	CHECK_NONE,
	CHECK_BY_LISTENERS,	/* quic, or tcp for a service without a QUIC listener */
};

struct check_settings {
	char service[QLB_NAME_MAX + 1];
	enum check_kind kind;
	uint32_t interval_ms, timeout_ms;
	uint32_t rise, fall;
	uint16_t port;		/* 0 for the backend's own */
	bool verify_cids;
	char sni[254];
	char alpn[32];		/* the longest that GnuTLS takes */
	char path[SETTINGS_PATH_MAX + 1];
};

struct settings {
	struct address metrics;	/* no family if they are off */
	struct check_settings defaults;
	struct check_settings *services;
	size_t n_services;
};

/* With a NULL @path it reads SETTINGS_FILE, which need not exist. */
int settings_read(struct settings *settings, const char *path, struct error *err);
const struct check_settings *settings_for(const struct settings *settings, const char *service);

#endif
