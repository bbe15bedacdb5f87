// SPDX-License-Identifier: GPL-2.0-only
/* Keeping the XDP program on the devices that the configuration lists, and on no others. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "devices.h"
#include "link.h"
#include "program.h"

#define NO_NATIVE_XDP "its driver has no native XDP"

const char *const xdp_state_names[] = {
	[XDP_ATTACHED] = "attached",
	[XDP_DETACHED] = "detached",
	[XDP_NO_DEVICE] = "no-device",
	[XDP_NO_BTF] = "no-btf",
	[XDP_NO_DRIVER] = "no-driver",
	[XDP_OTHER_PROGRAM] = "other-program",
	[XDP_UNKNOWN] = "unknown",
	NULL
};

struct host {
	struct nl *nl;
	struct links links;
	int program;			/* loaded when the first device needs it; else -1 */
};

static int host_open(struct host *host, struct error *err)
{
	*host = (struct host){ .program = -1 };
	return nl_open_raw(&host->nl, NETLINK_ROUTE, err) ?:
	       links_read(host->nl, &host->links, err);
}

static void host_close(struct host *host)
{
	if (host->program >= 0)
		close(host->program);
	free(host->links.items);
	nl_close(host->nl);
}

/* As far as the list of links tells. @link may be NULL. */
static enum xdp_state state_of(const struct link *link, struct error *why)
{
	int program;

	if (!link) {
		error_set(why, 0, "there is no such device");
		return XDP_NO_DEVICE;
	}
	if (!link->program)
		return program_check_btf(why) ? XDP_NO_BTF : XDP_DETACHED;

	program = program_open(link->program, why);
	if (program < 0)
		return program == -EBUSY ? XDP_OTHER_PROGRAM : XDP_UNKNOWN;
	close(program);
	return XDP_ATTACHED;
}

static void blame(const struct obstacles *obstacles, struct error *why)
{
	struct long_text all = {};

	for_each(obstacle, obstacles->items, obstacles->count)
		if (!strstr(all.s, obstacle->why.s))
			text_add(&all, "; ", "%s", obstacle->why.s);
	error_set(why, 0, "%s", all.s);
}

static void examine(const struct links *links, struct xdp_device *device)
{
	const struct link *link = links_find(links, device->name);

	device->state = state_of(link, &device->why);
	if (device->state != XDP_DETACHED)
		return;
	if (link_lacks_native_xdp(link)) {
		device->state = XDP_NO_DRIVER;
		error_set(&device->why, 0, NO_NATIVE_XDP);
	} else {
		error_set(&device->why, 0, "\"qlbadm xdp attach\" will attach it, or say why not");
	}
	device->obstacles = nic_obstacles(links, link);
	if (device->obstacles.count)
		blame(&device->obstacles, &device->why);
}

struct xdp_device *xdp_examine(const struct config *config)
{
	struct xdp_device *devices;
	struct host host;
	struct error err;
	int ret;

	if (!config->n_xdp)
		return NULL;
	devices = xcalloc(config->n_xdp, sizeof(*devices));
	ret = host_open(&host, &err);
	for (size_t i = 0; i < config->n_xdp; i++) {
		devices[i] = (struct xdp_device){ .name = config->xdp[i], .state = XDP_UNKNOWN };
		if (ret)
			devices[i].why = err;
		else
			examine(&host.links, &devices[i]);
	}
	host_close(&host);
	return devices;
}

void xdp_devices_free(struct xdp_device *devices, size_t count)
{
	for_each(device, devices, count)
		free(device->obstacles.items);
	free(devices);
}

void xdp_foresee(const struct config *config)
{
	struct xdp_device *devices = xdp_examine(config);

	for_each(device, devices, config->n_xdp)
		if (device->obstacles.count ||
		    (device->state != XDP_ATTACHED && device->state != XDP_DETACHED))
			warning("xdp: %s would not be attached: %s",
				device->name, device->why.text);
	xdp_devices_free(devices, config->n_xdp);
}

/* @err has the kernel's own words, which are often no more than those of the error number. */
static int explain_refusal(const struct host *host, const struct link *link, int code,
			   struct error *err)
{
	struct obstacles obstacles = nic_obstacles(&host->links, link);

	if (obstacles.count)
		blame(&obstacles, err);
	else if (code == -EOPNOTSUPP && link_lacks_native_xdp(link))
		error_set(err, code, NO_NATIVE_XDP);
	else if (!strcmp(err->text, strerror(-code)))
		error_set(err, code,
			  "its driver refused the program (%s), and \"dmesg\" may say why",
			  strerror(-code));
	free(obstacles.items);
	return code;
}

static int attach(struct host *host, const char *name, struct error *err)
{
	const struct link *link = links_find(&host->links, name);
	enum xdp_state state = state_of(link, err);
	int ret;

	/* A driver may reset its queues to change programs, so ours stays if it is there. */
	if (state != XDP_DETACHED)
		return state == XDP_ATTACHED ? 0 : -EINVAL;
	if (host->program < 0)
		host->program = program_load(err);
	if (host->program < 0)
		return host->program;

	ret = link_swap_program(host->nl, link, -1, host->program, err);
	if (ret)
		return explain_refusal(host, link, ret, err);
	/* The list may have the same link again, by another of its names. */
	return links_read(host->nl, &host->links, err);
}

static bool is_listed(const struct config *config, const struct host *host, const struct link *link)
{
	for (size_t i = 0; i < config->n_xdp; i++)
		if (links_find(&host->links, config->xdp[i]) == link)
			return true;
	return false;
}

static int detach(struct host *host, const struct link *link, struct error *err)
{
	int program = program_open(link->program, err), ret;

	/* It is another's, or has gone meanwhile. */
	if (program == -EBUSY || program == -ENOENT)
		return 0;
	if (program < 0)
		return program;
	ret = link_swap_program(host->nl, link, program, -1, err);
	close(program);
	return ret == -ENODEV ? 0 : ret;
}

/* Every link is looked at, since one may have been renamed since it got the program. */
static unsigned int detach_unlisted(struct host *host, const struct config *config, bool had_xdp)
{
	unsigned int failures = 0;
	struct error err;

	for_each(link, host->links.items, host->links.count) {
		int ret = link->program && !is_listed(config, host, link) ?
			  detach(host, link, &err) : 0;

		if (ret && (had_xdp || ret != -EPERM)) {
			warning("xdp: %s is not detached: %s", link->name, err.text);
			failures++;
		}
	}
	return failures;
}

unsigned int xdp_follow(const struct config *config, bool had_xdp)
{
	unsigned int failures;
	struct host host;
	struct error err;

	if (host_open(&host, &err)) {
		warning("xdp: the devices cannot be listed: %s", err.text);
		host_close(&host);
		return 1;
	}
	/* First, since a bond and its ports cannot both have a program. */
	failures = detach_unlisted(&host, config, had_xdp);
	for (size_t i = 0; i < config->n_xdp; i++) {
		if (attach(&host, config->xdp[i], &err)) {
			warning("xdp: %s is not attached: %s", config->xdp[i], err.text);
			failures++;
		}
	}
	host_close(&host);
	return failures;
}
