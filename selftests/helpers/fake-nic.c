// SPDX-License-Identifier: GPL-2.0-only
/*
 * A library for LD_PRELOAD that makes one link answer ethtool's requests as another driver would.
 * FAKE_NIC is "LINK DRIVER QUEUES MAX_QUEUES".
 */
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool answer(const struct ifreq *request)
{
	struct ethtool_channels *channels = (void *)request->ifr_data;
	struct ethtool_drvinfo *info = (void *)request->ifr_data;
	char link[IF_NAMESIZE], driver[sizeof(info->driver)];
	unsigned int queues, max;

	if (sscanf(getenv("FAKE_NIC") ?: "", "%15s %31s %u %u", link, driver, &queues, &max) != 4 ||
	    strcmp(link, request->ifr_name))
		return false;

	if (info->cmd == ETHTOOL_GDRVINFO) {
		memcpy(info->driver, driver, sizeof(driver));
		return true;
	}
	if (channels->cmd != ETHTOOL_GCHANNELS)
		return false;

	if (!strcmp(driver, "gve"))
		*channels = (struct ethtool_channels){ .max_rx = max, .max_tx = max,
						       .rx_count = queues, .tx_count = queues };
	else
		*channels = (struct ethtool_channels){ .max_combined = max, .combined_count = queues };
	return true;
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	return request == SIOCETHTOOL && answer(argument) ? 0 : syscall(SYS_ioctl, fd, request, argument);
}
