/* SPDX-License-Identifier: GPL-2.0-only */
/* Setting up each network namespace, and bringing a configuration into force there. */
#ifndef QLB_CONTROL_NAMESPACES_H
#define QLB_CONTROL_NAMESPACES_H

#include "core/namespace.h"

/* Does all that can fail. On success, qlb_net_publish() must follow. */
int qlb_net_prepare(struct qlb_net *qn, const struct qlb_config *config);
/* Takes a reference to @config. When this returns, no packet follows the old one. */
void qlb_net_publish(struct qlb_net *qn, struct qlb_config *config);

int qlb_net_register(void);
void qlb_net_unregister(void);

#endif
