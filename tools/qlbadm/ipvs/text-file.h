/* SPDX-License-Identifier: GPL-2.0-only */
/* The text files of other programs, which import reads. */
#ifndef QLB_TOOLS_IPVS_TEXT_FILE_H
#define QLB_TOOLS_IPVS_TEXT_FILE_H

#include "common/util/error.h"

/* For messages. A @path of "-" is standard input. */
const char *text_file_name(const char *path);

/* Gives the text without a byte order mark. Free it whether or not this fails. */
int text_file_read(const char *path, char **text, struct error *err);

#endif
