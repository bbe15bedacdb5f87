/* SPDX-License-Identifier: GPL-2.0-only */
/* Where a network namespace's state file is, and how it is locked and replaced. */
#ifndef QLBADM_STATE_FILE_PLACE_H
#define QLBADM_STATE_FILE_PLACE_H

#include <limits.h>
#include <stdio.h>

#include "common/util/text.h"

struct state_file {
	const char *directory;		/* where it belongs */
	char name[NAME_MAX + 1];
	bool outlives_boot;		/* false for a namespace without a name */
	struct text boot;		/* this boot's ID */
	uint64_t namespace;		/* unique within a boot */
	int lock;

	/* What a reader found, so that a writer does not destroy the file */
	int read_error;			/* a negative errno */
	bool damaged;
};

/* Finds the current namespace's, and waits until no other qlbadm has it open. */
void state_file_open(struct state_file *file);
void state_file_close(struct state_file *file);

/* The path to read, which is empty if there is no file. */
struct long_text state_file_find(const struct state_file *file);

/* For another file of the namespace, which is not to outlive the boot. */
struct long_text state_file_runtime_path(const struct state_file *file, const char *suffix);

/*
 * It cannot fail a command, so it only warns. A damaged file is first set aside,
 * and one that cannot be read is left alone.
 */
void state_file_replace(struct state_file *file, void (*print)(FILE *out, const void *arg),
			const void *arg);

#endif
