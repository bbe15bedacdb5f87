// SPDX-License-Identifier: GPL-2.0-only
/* Finds the listed devices that do not run the XDP program, and why XDP passes packets up. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "doctor.h"
#include "qlbadm/xdp/devices.h"

#define EDIT_FILE "EDITOR /etc/qlb/qlb.yaml && qlbadm apply /etc/qlb/qlb.yaml"
/* Fewer packets than this say nothing of a share. */
#define PACKETS_MIN 20

/* Adds a command for @nic, if changing that NIC would help. */
typedef void advise_fn(struct long_text *commands, const struct links *links,
		       const struct link *nic);

static void advise_queues(struct long_text *commands, const struct links *links,
			  const struct link *link)
{
	unsigned int cpus = sysconf(_SC_NPROCESSORS_CONF);
	const struct nic nic = nic_read(link);
	unsigned int wanted = MIN(cpus, nic.channels.max_combined);

	(void)links;
	if ((nic_has_driver(&nic, "mlx5_core") || nic_has_driver(&nic, "i40e")) &&
	    nic.channels.combined_count < wanted)
		text_add(commands, " && ", "ethtool -L %s combined %u",
			 shell_word(link->name, "DEVICE").s, wanted);
}

static void advise_buffers(struct long_text *commands, const struct links *links,
			   const struct link *link)
{
	const struct nic nic = nic_read(link);

	(void)links;
	if (link->mtu > ETH_DATA_LEN && nic_has_driver(&nic, "mlx5_core"))
		text_add(commands, " && ", "ethtool --set-priv-flags %s rx_striding_rq off",
			 shell_word(link->name, "DEVICE").s);
}

static void advise_headroom(struct long_text *commands, const struct links *links,
			    const struct link *link)
{
	static const char *const drivers[] = { "i40e", "ice", "igb", "igc", "ixgbe", "ixgbevf" };
	const struct nic nic = nic_read(link);

	(void)links;
	for_each(driver, drivers, ARRAY_SIZE(drivers))
		if (nic_has_driver(&nic, *driver))
			text_add(commands, " && ", "ethtool --set-priv-flags %s legacy-rx off",
				 shell_word(link->name, "DEVICE").s);
}

/* A bond does not hand this setting down, so it is each port that needs the command. */
static void advise_tags(struct long_text *commands, const struct links *links,
			const struct link *nic)
{
	for_each(link, links->items, links->count) {
		if (link_is_nic_of(nic, link) && link_has_vlans(links, link)) {
			text_add(commands, " && ",
				 "ethtool -K %s rxvlan off rx-vlan-stag-hw-parse off",
				 shell_word(nic->name, "DEVICE").s);
			return;
		}
	}
}

/* The reasons that come of the host's set-up. The others are in the nature of the traffic. */
static const struct cause {
	const char *reason, *why;
	advise_fn *advise;
	bool of_exit;		/* so the NIC to change need not be listed under xdp */
	const char *mend;	/* unless @advise has a better one */
} causes[] = {
	{ "no-fast-path", "the service does not have \"fast-path: true\"", .mend = EDIT_FILE },
	{ "no-queue", "the outgoing NIC has no transmit queue for the CPU that received them",
	  advise_queues, true,
	  "ethtool -l DEVICE  # keep the receiving NICs' interrupts on CPUs whose numbers are below this count of channels" },
	{ "multi-buffer", "the driver spreads them over several buffers", advise_buffers,
	  .mend = "ip link set DEVICE mtu 1500" },
	{ "no-headroom", "the driver leaves too little room in front of them", advise_headroom,
	  .mend = EDIT_FILE "  # choose a mode without a tunnel" },
	{ "vlan-offload", "the NIC strips VLAN tags, which XDP needs to see", advise_tags,
	  .mend = "ethtool -K DEVICE rxvlan off rx-vlan-stag-hw-parse off" },
	{ "ingress-link", "they come to a bridge or another link that XDP cannot stand in for",
	  .mend = "ip -details link show  # move the addresses to a NIC, a bond or a VLAN" },
	{ "egress-link", "they must leave by a link that takes no frames from XDP",
	  .mend = EDIT_FILE
		  "  # list the outgoing link under xdp; for a veth, turn GRO on at its peer" },
	{ "mark-rule", "a routing rule tests the firewall's mark, which XDP does not have",
	  .mend = "ip -4 rule show; ip -6 rule show  # remove those with fwmark" },
	{ "route", "they are too big for their route, the route is not a plain one, or the host has an IPsec policy",
	  .mend = "ip xfrm policy list; ip route get BACKEND from CLIENT iif DEVICE" },
	{ "neighbour", "the link address of their next hop is not known",
	  .mend = "ip neighbour show nud failed nud incomplete" },
};

static bool is_listed_nic(const struct config *state, const struct links *links,
			  const struct link *nic)
{
	for (size_t i = 0; i < state->n_xdp; i++) {
		const struct link *listed = links_find(links, state->xdp[i]);

		if (listed && link_is_nic_of(nic, listed))
			return true;
	}
	return false;
}

static struct long_text mend_for(struct doctor *doctor, const struct cause *cause)
{
	struct long_text commands = {};
	struct links links = {};
	struct error err;

	if (cause->advise && !links_read(doctor->routes, &links, &err))
		for_each(link, links.items, links.count)
			if (cause->of_exit || is_listed_nic(&doctor->state, &links, link))
				cause->advise(&commands, &links, link);
	free(links.items);
	if (!*commands.s)
		text_add(&commands, "", "%s", cause->mend);
	return commands;
}

/* A service's counters over the watch, or since it was made if @start is NULL. */
struct period {
	const struct service *start, *end;
};

/* A service that was made anew meanwhile has begun at zero. */
static uint64_t growth(uint64_t start, uint64_t end)
{
	return end >= start ? end - start : end;
}

static uint64_t count_of(const struct period *period, const char *outcome)
{
	return growth(period->start ? counter_value(&period->start->xdp, outcome) : 0,
		      counter_value(&period->end->xdp, outcome));
}

static uint64_t count_all(const struct period *period)
{
	return growth(period->start ? counters_sum(&period->start->xdp) : 0,
		      counters_sum(&period->end->xdp));
}

static bool has_fast_service(const struct config *state)
{
	for_each(service, state->services, state->n_services)
		if (service->fast_path_switch == SWITCH_ON)
			return true;
	return false;
}

/* Old counts may be of a fault that has been mended since, so they only make a note. */
static void report_cause(struct doctor *doctor, const struct period *period,
			 const struct cause *cause)
{
	struct text share = percent_text(count_of(period, cause->reason), count_all(period));
	struct long_text mend = mend_for(doctor, cause);

	if (period->start) {
		doctor_find(doctor, "xdp-passes-up", period->start, NULL,
			    "XDP passes %s of the packets up to the slower way (%s): %s", share.s,
			    cause->reason, cause->why);
		doctor_mend(doctor, "%s", mend.s);
	} else {
		doctor_note(doctor,
			    "XDP has passed up %s of the packets of service %s so far (%s): %s; if that still holds, run: %s",
			    share.s, period->end->name, cause->reason, cause->why, mend.s);
	}
}

static void examine_share(struct doctor *doctor, const struct period *period)
{
	const char *commonest = "served";
	uint64_t all = count_all(period);
	bool explained = false;

	if (all < PACKETS_MIN)
		return;
	/* Beside services that XDP does serve, one without fast-path is the user's choice. */
	if (period->end->fast_path_switch != SWITCH_ON && has_fast_service(&doctor->state))
		return;

	for_each(cause, causes, ARRAY_SIZE(causes)) {
		if (count_of(period, cause->reason) >= all / 10) {
			report_cause(doctor, period, cause);
			explained = true;
		}
	}
	for_each(counter, period->end->xdp.items, period->end->xdp.count)
		if (count_of(period, counter->name) > count_of(period, commonest))
			commonest = counter->name;
	if (!explained && strcmp(commonest, "served"))
		doctor_note(doctor,
			    "XDP serves %s of the packets of service %s; the commonest reason is \"%s\", which comes of the traffic and not of the host",
			    percent_text(count_of(period, "served"), all).s, period->end->name,
			    commonest);
}

static void examine_service(struct doctor *doctor, const struct service *service, bool all_attached)
{
	struct period watch = { service, service_after_watch(doctor, service) };
	uint64_t received = growth(traffic_total(&service->traffic).in_packets,
				   traffic_total(&watch.end->traffic).in_packets);

	if (count_all(&watch) >= PACKETS_MIN) {
		examine_share(doctor, &watch);
	} else if (received >= PACKETS_MIN && !count_all(&watch)) {
		if (!all_attached || service->fast_path_switch != SWITCH_ON)
			return;
		doctor_find(doctor, "xdp-sees-nothing", service, NULL,
			    "XDP saw none of %" PRIu64 " packets, so they do not come by a device that is listed under xdp",
			    received);
		doctor_mend(doctor, EDIT_FILE "  # list the link by which clients' packets come");
	} else {
		examine_share(doctor, &(struct period){ NULL, watch.end });
	}
}

static void mend_obstacles(struct doctor *doctor, const struct obstacles *obstacles)
{
	struct long_text commands = {};

	for_each(obstacle, obstacles->items, obstacles->count)
		text_add(&commands, " && ", "%s %s %s", obstacle->program,
			 shell_word(obstacle->device, "DEVICE").s, obstacle->arguments.s);
	doctor_mend(doctor, "%s && qlbadm xdp attach", commands.s);
}

static void examine_device(struct doctor *doctor, const struct xdp_device *device)
{
	/* Its owner may have it call the module. */
	if (device->state == XDP_OTHER_PROGRAM || device->state == XDP_UNKNOWN) {
		doctor_note(doctor, "XDP on %s: %s; qlb serves from the driver only if that program calls bpf_qlb_xdp()",
			    device->name, device->why.text);
		return;
	}

	doctor_find(doctor, "xdp-not-attached", NULL, NULL,
		    "%s lacks the XDP program, so its packets take the slower way: %s",
		    device->name, device->why.text);
	if (device->obstacles.count)
		mend_obstacles(doctor, &device->obstacles);
	else if (device->state == XDP_DETACHED)
		doctor_mend(doctor, "qlbadm xdp attach");
	else if (device->state == XDP_NO_BTF)
		doctor_mend(doctor,
			    "command -v pahole && ls /lib/modules/$(uname -r)/build/vmlinux  # with both, build and load the module again");
	else
		doctor_mend(doctor, EDIT_FILE);
}

void examine_xdp(struct doctor *doctor)
{
	struct xdp_device *devices = xdp_examine(&doctor->state);
	bool all_attached = doctor->state.n_xdp;

	for_each(device, devices, doctor->state.n_xdp) {
		if (device->state != XDP_ATTACHED) {
			examine_device(doctor, device);
			all_attached = false;
		}
	}
	xdp_devices_free(devices, doctor->state.n_xdp);
	for_each(service, doctor->state.services, doctor->state.n_services)
		examine_service(doctor, service, all_attached);
}
