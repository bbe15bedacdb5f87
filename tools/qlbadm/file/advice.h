/* SPDX-License-Identifier: GPL-2.0-only */
/* Settings that are allowed, but can have no effect or are probably not meant. */
#ifndef QLB_TOOLS_ADVICE_H
#define QLB_TOOLS_ADVICE_H

#include "common/model/config.h"

/* @backend is NULL for a setting of the service's own. */
typedef void idle_setting_fn(void *arg, const struct service *service,
			     const struct backend *backend, const char *problem);

/* Tells of each setting that can have no effect; of the backends', one example is enough. */
void find_idle_settings(const struct service *service, idle_setting_fn *tell, void *arg);

/* The backends that an owner search may ask. */
size_t count_askable(const struct service *service);

/* These print warnings. */
void advise_on_service(const struct service *service);
void advise_on_backend(const struct service *service, const struct backend *backend);

#endif
