/* SPDX-License-Identifier: GPL-2.0-only */
/* Setting up each network namespace, and bringing a configuration into force there. */
#ifndef QLB_CONTROL_NAMESPACES_H
#define QLB_CONTROL_NAMESPACES_H

#include "core/namespace.h"

/* Does all that can fail. On success, qlb_net_publish() must follow. */
int qlb_net_prepare(struct qlb_net *qn, const struct qlb_config *config);
/* Takes a reference to @config. qlb_net_retire() must follow, for the one that was running. */
void qlb_net_publish(struct qlb_net *qn, struct qlb_config *config);
/* Without the mutex, as it waits until no packet follows @old. */
void qlb_net_retire(struct qlb_net *qn, struct qlb_config *old);

int qlb_net_register(void);
void qlb_net_unregister(void);

#endif
