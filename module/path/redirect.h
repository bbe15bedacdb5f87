/* SPDX-License-Identifier: GPL-2.0-only */
/* The ICMP redirects that this host must not send. */
#ifndef QLB_PATH_REDIRECT_H
#define QLB_PATH_REDIRECT_H

#include "forward/packet.h"

/* For any packet that this host sends. */
bool qlb_is_harmful_redirect(const struct qlb_config *config, const struct sk_buff *skb, bool v6);

#endif
