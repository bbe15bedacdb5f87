/* SPDX-License-Identifier: GPL-2.0-only */
/* How the backends of one service are checked. */
#ifndef QLBD_CHECK_SETTINGS_H
#define QLBD_CHECK_SETTINGS_H

#include <linux/qlb.h>
#include <nettle/md5.h>
#include <sys/param.h>

#include "common/model/check-limits.h"
#include "common/util/util.h"

enum check_kind {
	CHECK_QUIC,
	CHECK_HTTP3,
	CHECK_DNS,
	CHECK_VERSION,
	CHECK_TCP,
	CHECK_HTTP,
	CHECK_HTTPS,
	CHECK_COMMAND,
	CHECK_NONE,
	CHECK_BY_LISTENERS,	/* quic, or tcp for a service without a QUIC listener */
	CHECK_LIST,
};

/* What an HTTP response must be like. Unused bytes are zero, so two can be compared whole. */
struct expected_response {
	uint8_t statuses[CHECK_STATUS_MAX / NBBY + 1];	/* a bit for each; none means 200 to 399 */
	char body[CHECK_BODY_MAX + 1];			/* text that the body contains, or empty */
	char body_md5[2 * MD5_DIGEST_SIZE + 1];		/* in hexadecimal, or empty */
};

struct check_settings {
	char service[QLB_NAME_MAX + 1];
	enum check_kind kind;
	uint32_t interval_ms, timeout_ms;
	uint32_t retry_interval_ms;	/* 0 for the same as interval_ms */
	uint32_t rise, fall;
	uint16_t port;		/* 0 for the backend's own */
	bool verify_cids, verify_moves, check_backups;
	bool alpn_given;
	char sni[CHECK_SNI_MAX + 1];
	char query[255];	/* the name that the dns check asks for; empty for the root */
	char alpn[32];		/* the longest that GnuTLS takes */
	char path[CHECK_PATH_MAX + 1];
	struct expected_response expected;
	char command[CHECK_COMMAND_MAX];	/* its words, each of which ends with a zero byte */
	size_t command_len;

	/* The checks of CHECK_LIST. Each is complete: it has a copy of what it inherits. */
	struct check_settings *list;
	size_t n_list;
};

extern const char *const check_kind_names[];

/* For each check of a list, or for the only one. */
#define for_each_check(it, settings) \
	for_each(it, (settings)->list ?: (settings), (settings)->n_list ?: 1)

#endif
