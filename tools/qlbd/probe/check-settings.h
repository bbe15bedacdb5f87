/* SPDX-License-Identifier: GPL-2.0-only */
/* How the backends of one service are checked. */
#ifndef QLBD_CHECK_SETTINGS_H
#define QLBD_CHECK_SETTINGS_H

#include <linux/qlb.h>
#include <stdbool.h>
#include <stdint.h>

#define SETTINGS_PATH_MAX 1024

enum check_kind {
	CHECK_QUIC,
	CHECK_HTTP3,
	CHECK_DNS,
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
	bool verify_cids, verify_moves;
	bool alpn_given;
	char sni[254];
	char query[255];	/* the name that the dns check asks for; empty for the root */
	char alpn[32];		/* the longest that GnuTLS takes */
	char path[SETTINGS_PATH_MAX + 1];
};

#endif
