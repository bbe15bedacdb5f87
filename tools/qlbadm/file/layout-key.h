/* SPDX-License-Identifier: GPL-2.0-only */
/* Loading a layout's key. */
#ifndef QLB_TOOLS_LAYOUT_KEY_H
#define QLB_TOOLS_LAYOUT_KEY_H

#include "common/model/config.h"
#include "common/util/error.h"

/*
 * Reads a layout's key and fingerprint, if it has a key file, and makes the
 * file's name absolute. A relative name starts in @directory.
 */
int layout_load_key(struct layout *layout, const char *directory, struct error *err);

/* Reads a running layout's key, and fails if the file holds another by now. */
int layout_reload_key(struct layout *layout, struct error *err);

void warn_of_exposed_key(const char *path);

#endif
