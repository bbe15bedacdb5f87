/* SPDX-License-Identifier: GPL-2.0-only */
/* What qlbd.yaml holds. */
#ifndef QLBD_SETTINGS_H
#define QLBD_SETTINGS_H

#include "common/util/address.h"
#include "common/util/error.h"
#include "qlbd/discover/question.h"
#include "qlbd/probe/check-settings.h"

#define SETTINGS_FILE "/etc/qlb/qlbd.yaml"

struct outlier_settings {
	bool eject;
	uint32_t ejection_time_ms;	/* of a backend's first ejection */
};

/* For one service, or for all. */
struct choices {
	struct check_settings check;	/* first, as it starts with the service's name */
	struct discover_settings discover;
	struct outlier_settings outliers;
};

struct settings {
	struct address metrics;	/* no family if they are off */
	struct choices defaults;
	struct choices *services;
	size_t n_services;
};

/*
 * With a NULL @path it reads SETTINGS_FILE, which need not exist. If the file cannot be read
 * at all, @settings has the defaults.
 */
int settings_read(struct settings *settings, const char *path, struct error *err);
void settings_discard(struct settings *settings);
const struct choices *settings_for(const struct settings *settings, const char *service);

/* Frees the list that @to had, and gives it a copy of its own. */
void settings_copy_check(struct check_settings *to, const struct check_settings *from);

/* The first compares only what a backend is asked; neither compares the services' names. */
bool settings_ask_the_same(const struct check_settings *a, const struct check_settings *b);
bool settings_are_equal(const struct check_settings *a, const struct check_settings *b);

#endif
