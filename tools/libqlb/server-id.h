/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Server IDs as text. The parsers return NULL, or the fault. */
#ifndef QLB_SERVER_ID_H
#define QLB_SERVER_ID_H

#include "../../module/codec/cid.h"

/* "0x" and hex, or "base64:" and base64. */
const char *qlb_server_id_parse(const char *text, struct qlb_server_id *id);

/*
 * The ID of @len bytes that "server-id: from-address" gives to a backend at an address
 * of 4 or 16 bytes. Balancers and servers must agree on it, so it can never change.
 */
struct qlb_server_id qlb_server_id_from_address(const u8 *address, size_t address_len, u8 len);

/* Whether @text is "from-address:" and more, which has no length until a layout gives it one. */
bool qlb_server_id_is_derived(const char *text);

/* As qlb_server_id_parse(), or "from-address:" and an IP address, for a layout's @len. */
const char *qlb_server_id_parse_for(const char *text, u8 len, struct qlb_server_id *id);

/* The same, or an IP address alone, or base64 alone, which is how AWS sets its variable. */
const char *qlb_server_id_parse_variable(const char *text, u8 len, struct qlb_server_id *id);

#endif
