/* SPDX-License-Identifier: GPL-2.0-only */
/* Warnings about what is allowed, but probably not meant. */
#ifndef QLB_TOOLS_ADVICE_H
#define QLB_TOOLS_ADVICE_H

#include "common/model/config.h"

void advise_on_service(const struct service *service);
/* Returns whether it warned. */
bool advise_on_backend(const struct service *service, const struct backend *backend);

#endif
