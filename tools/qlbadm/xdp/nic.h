/* SPDX-License-Identifier: GPL-2.0-only */
/* What particular drivers demand before they run XDP. */
#ifndef QLBADM_XDP_NIC_H
#define QLBADM_XDP_NIC_H

#include <linux/ethtool.h>

#include "common/util/text.h"
#include "link.h"

/* What a driver does not tell stays zero. */
struct nic {
	struct ethtool_drvinfo info;
	struct ethtool_channels channels;
	bool lro;
};

/* A setting that keeps XDP off a NIC. "@program @device @arguments" changes it. */
struct obstacle {
	struct text why;
	const char *program;
	char device[IF_NAMESIZE];
	struct text arguments;
};

struct obstacles {
	struct obstacle *items;
	size_t count;
};

struct nic nic_read(const struct link *link);
bool nic_has_driver(const struct nic *nic, const char *driver);

/* Those of @link, or of its ports if it is a bond. The caller frees the items. */
struct obstacles nic_obstacles(const struct links *links, const struct link *link);

#endif
