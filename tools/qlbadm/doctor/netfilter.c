// SPDX-License-Identifier: GPL-2.0-only
/* Finds trouble with what qlb shares with others: conntrack's zones, the VIPs, and the hooks. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/netlink/conntrack.h"
#include "doctor.h"
#include "qlbadm/ipvs/live.h"

struct zone_census {
	const struct config *state;
	bool foreign[UINT16_MAX + 1];
};

static void note_zone(const struct conntrack_entry *entry, void *arg)
{
	struct zone_census *census = arg;

	if (entry->zone && !census->foreign[entry->zone] &&
	    !(entry->zone_is_original_only &&
	      config_service_at(census->state, &entry->destination, entry->protocol)))
		census->foreign[entry->zone] = true;
}

static void suggest_zones(struct doctor *doctor, const struct zone_census *census)
{
	unsigned int first = 1, best_first = 0, best_last = 0;

	for (unsigned int zone = 1; zone <= UINT16_MAX; zone++) {
		if (census->foreign[zone]) {
			first = zone + 1;
		} else if (zone - first >= best_last - best_first) {
			best_first = first;
			best_last = zone;
		}
	}
	doctor_mend(doctor,
		    "qlbadm save | sed -e '1i conntrack-zones: %u-%u' -e /^conntrack-zones:/d | qlbadm apply -  # and in qlb.yaml",
		    best_first, best_last);
}

static void examine_zones(struct doctor *doctor)
{
	struct zone_census *census = xcalloc(1, sizeof(*census));
	const struct config *state = &doctor->state;
	unsigned int lowest = 0, count = 0;
	struct error err;

	census->state = state;
	if (conntrack_dump(note_zone, census, &err))
		warning("conntrack's zones were not examined: %s", err.text);
	for (unsigned int zone = state->zone_min; zone <= state->zone_max; zone++)
		if (census->foreign[zone] && !count++)
			lowest = zone;
	if (count) {
		doctor_find(doctor, "zones-shared", NULL, NULL,
			    "something else has conntrack entries in zone %u%s, within qlb's range of %u-%u",
			    lowest, count > 1 ? text_format(" and %u more", count - 1).s : "",
			    state->zone_min, state->zone_max);
		suggest_zones(doctor, census);
	}
	free(census);
}

static void examine_ipvs(struct doctor *doctor)
{
	struct ipvs_key *keys;
	size_t count = ipvs_list_services(&keys);

	for_each(key, keys, count) {
		const struct service *service = config_service_at(&doctor->state, &key->address,
								  key->protocol);

		if (!service)
			continue;
		doctor_find(doctor, "ipvs-conflict", service, NULL,
			    "IPVS has a service on %s too, and qlb takes its packets",
			    ipvs_key_text(key).s);
		doctor_mend(doctor, "ipvsadm -D -%c '%s'", key->protocol == IPPROTO_TCP ? 't' : 'u',
			    address_text(&key->address).s);
	}
	free(keys);
}

/* A firewall is no fault, so this makes only notes: one for each obstacle. */
static void examine_fast_path(struct doctor *doctor)
{
	const struct config *state = &doctor->state;

	for_each(first, state->services, state->n_services) {
		const char *obstacle = first->fast_path_obstacle;
		bool all_nat = true, told = false;
		size_t count = 0;

		for_each(other, state->services, obstacle ? state->n_services : 0) {
			if (!other->fast_path_obstacle ||
			    strcmp(other->fast_path_obstacle, obstacle))
				continue;
			told |= other < first;
			all_nat &= other->mode == QLB_MODE_NAT;
			count++;
		}
		if (!count || told)
			continue;
		doctor_note(doctor,
			    "service %s%s cannot take the fast path, because %s; that makes a packet cost %s twice as much. \"fast-path: true\" skips the rest of netfilter, firewall included, and \"fast-path: false\" ends this note",
			    first->name, count > 1 ? text_format(" and %zu more", count - 1).s : "",
			    obstacle, all_nat ? "about" : "up to");
	}
}

void examine_netfilter(struct doctor *doctor)
{
	bool tracks = false;

	for_each(service, doctor->state.services, doctor->state.n_services)
		tracks |= service_tracks(service, IPPROTO_UDP) ||
			  service_tracks(service, IPPROTO_TCP);
	if (tracks)
		examine_zones(doctor);
	examine_ipvs(doctor);
	examine_fast_path(doctor);
}
