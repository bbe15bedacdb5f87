// SPDX-License-Identifier: GPL-2.0-only
/*
 * What particular drivers demand before they run XDP. They refuse with a bare error number, or
 * claim to have no XDP at all. The rules are those of Linux 6.12, and serve only to explain:
 * it is always the driver that decides.
 */
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "nic.h"

/* With pages of 4 KiB. */
#define ENA_MTU_MAX	3498
#define GVE_MTU_MAX	2032
#define IXGBE_MTU_MAX	3050

static void ask(int fd, const struct link *link, void *command)
{
	struct ifreq request = { .ifr_data = command };

	memcpy(request.ifr_name, link->name, sizeof(request.ifr_name));
	ioctl(fd, SIOCETHTOOL, &request);
}

struct nic nic_read(const struct link *link)
{
	struct nic nic = { .info.cmd = ETHTOOL_GDRVINFO, .channels.cmd = ETHTOOL_GCHANNELS };
	struct ethtool_value flags = { .cmd = ETHTOOL_GFLAGS };
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return nic;
	ask(fd, link, &nic.info);
	ask(fd, link, &nic.channels);
	ask(fd, link, &flags);
	close(fd);
	nic.lro = flags.data & ETH_FLAG_LRO;
	return nic;
}

bool nic_has_driver(const struct nic *nic, const char *driver)
{
	return !strcmp(nic->info.driver, driver);
}

static void add(struct obstacles *list, struct text why, const char *program,
		const struct link *link, struct text arguments)
{
	struct obstacle *obstacle = append(list->items, list->count);

	*obstacle = (struct obstacle){ .why = why, .program = program, .arguments = arguments };
	memcpy(obstacle->device, link->name, sizeof(obstacle->device));
}

/* A bond's MTU is its ports', and is set on the bond. So @link is the one that is listed. */
static void check_mtu(struct obstacles *list, const struct link *link, const struct nic *nic,
		      unsigned int max)
{
	if (link->mtu > max)
		add(list, text_format("%s runs XDP only up to an MTU of %u, and it is %u",
				      nic->info.driver, max, link->mtu),
		    "ip link set", link, text_format("mtu %u", max));
}

static void check_lro(struct obstacles *list, const struct link *port, const struct nic *nic)
{
	if (nic->lro)
		add(list, text_format("%s runs XDP only without LRO", nic->info.driver),
		    "ethtool -K", port, text_format("lro off"));
}

static void check_port(struct obstacles *list, const struct link *link, const struct link *port)
{
	const struct nic nic = nic_read(port);
	const struct ethtool_channels *queues = &nic.channels;
	unsigned int half;

	if (nic_has_driver(&nic, "ena")) {
		check_mtu(list, link, &nic, ENA_MTU_MAX);
		half = queues->max_combined / 2;
		if (half && queues->combined_count > half)
			add(list, text_format("ena needs half of its %u queues for XDP",
					      queues->max_combined),
			    "ethtool -L", port, text_format("combined %u", half));
	} else if (nic_has_driver(&nic, "gve") && !link_lacks_native_xdp(port)) {
		/*
		 * Where gve claims no XDP, the cause is the machine's queue format, which is fixed.
		 */
		check_mtu(list, link, &nic, GVE_MTU_MAX);
		check_lro(list, port, &nic);
		half = MIN(queues->max_tx / 2, queues->max_rx);
		if (half && (queues->tx_count > half || queues->rx_count != queues->tx_count))
			add(list, text_format("gve needs half of its %u transmit queues for XDP",
					      queues->max_tx),
			    "ethtool -L", port, text_format("rx %u tx %u", half, half));
	} else if (nic_has_driver(&nic, "ixgbe")) {
		check_mtu(list, link, &nic, IXGBE_MTU_MAX);
		check_lro(list, port, &nic);
	} else if (nic_has_driver(&nic, "mlx5_core") && link_lacks_native_xdp(port)) {
		add(list, text_format("mlx5 runs XDP only without LRO and hardware GRO"),
		    "ethtool -K", port, text_format("lro off rx-gro-hw off"));
	}
}

struct obstacles nic_obstacles(const struct links *links, const struct link *link)
{
	struct obstacles list = {};

	for_each(port, links->items, links->count)
		if (link_is_nic_of(port, link))
			check_port(&list, link, port);
	return list;
}
