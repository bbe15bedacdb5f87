/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Server IDs as text. The parsers return NULL, or the fault. */
#ifndef QLB_SERVER_ID_H
#define QLB_SERVER_ID_H

#include "../../module/codec/cid.h"

/* "0x" and hex, or "base64:" and base64. */
const char *qlb_server_id_parse(const char *text, struct qlb_server_id *id);

/* The same, or base64 alone, which is how AWS sets its variable. */
const char *qlb_server_id_parse_variable(const char *text, struct qlb_server_id *id);

#endif
