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
	return nl_open_raw(&host->nl, NETLINK_ROUTE, err) ?: links_read(host->nl, &host->links, err);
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

static void examine(const struct link *link, struct xdp_device *device)
{
	device->state = state_of(link, &device->why);
	if (device->state != XDP_DETACHED)
		return;
	if (link_lacks_native_xdp(link)) {
		device->state = XDP_NO_DRIVER;
		error_set(&device->why, 0, NO_NATIVE_XDP);
	} else {
		error_set(&device->why, 0, "\"qlbadm xdp attach\" will attach it, or say why not");
	}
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
			examine(links_find(&host.links, devices[i].name), &devices[i]);
	}
	host_close(&host);
	return devices;
}

void xdp_foresee(const struct config *config)
{
	struct xdp_device *devices = xdp_examine(config);

	for_each(device, devices, config->n_xdp)
		if (device->state != XDP_ATTACHED && device->state != XDP_DETACHED)
			warning("xdp: %s would not be attached: %s", device->name, device->why.text);
	free(devices);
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
	if (ret == -EOPNOTSUPP && link_lacks_native_xdp(link))
		return error_set(err, ret, NO_NATIVE_XDP);
	/* The list may have the same link again, by another of its names. */
	return ret ?: links_read(host->nl, &host->links, err);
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
