/* SPDX-License-Identifier: GPL-2.0-only */
/* Making and freeing the configurations that packets read. */
#ifndef QLB_CONTROL_CONFIG_H
#define QLB_CONTROL_CONFIG_H

#include "core/namespace.h"

/* With room for @service_count services, and none yet. NULL means that memory ran out. */
struct qlb_config *qlb_config_new(unsigned int service_count);
struct qlb_config *qlb_config_get(struct qlb_config *config);
/* The one in force. It takes no lock. */
struct qlb_config *qlb_config_get_running(const struct qlb_net *qn);
/* It may sleep. @config may be NULL. */
void qlb_config_put(struct qlb_config *config);

struct qlb_service *qlb_service_get(struct qlb_service *service);
void qlb_service_put(struct qlb_service *service);

struct qlb_lasting_service *qlb_lasting_service_new(void);
struct qlb_lasting_backend *qlb_lasting_backend_new(void);

#endif
