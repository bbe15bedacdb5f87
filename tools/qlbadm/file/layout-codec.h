/* SPDX-License-Identifier: GPL-2.0-only */
/* Layouts as the codec sees them, and layouts and CIDs as text. */
#ifndef QLB_TOOLS_LAYOUT_CODEC_H
#define QLB_TOOLS_LAYOUT_CODEC_H

#include "common/model/config.h"
#include "libqlb/encode.h"

/* Returns why the codec refuses the layout, or NULL. It sets no cipher. */
const char *layout_codec_init(struct qlb_cid_layout *codec, const struct layout *layout);

/* "0 (quic-lb)" */
struct text layout_text(const struct layout *layout);
struct text layout_id_text(uint32_t format, uint8_t config_id);

/* Hex, with or without "0x". Returns why it is refused, or NULL. */
const char *cid_parse(const char *text, struct id *cid);

#endif
