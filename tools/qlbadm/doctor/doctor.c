// SPDX-License-Identifier: GPL-2.0-only
/* Runs doctor's examinations, in the order of a packet's way. */
#include "doctor.h"

#include <stdlib.h>

#include "common/model/state.h"
#include "netfilter.h"
#include "network.h"
#include "service.h"
#include "traffic.h"

int doctor_examine(struct doctor *doctor, struct nl *qlb, struct error *err)
{
	int ret = state_read(qlb, NULL, NULL, &doctor->state, err) ?:
		  nl_open_raw(&doctor->routes, NETLINK_ROUTE, err);

	if (ret || !doctor->state.n_services)
		return ret;
	doctor->qlb = qlb;
	examine_network(doctor);
	examine_traffic(doctor);
	examine_netfilter(doctor);
	examine_services(doctor);
	return 0;
}

void doctor_free(struct doctor *doctor)
{
	for_each(note, doctor->notes, doctor->n_notes)
		free(*note);
	free(doctor->notes);
	for_each(finding, doctor->findings, doctor->n_findings) {
		free(finding->problem);
		free(finding->mend);
	}
	free(doctor->findings);
	nl_close(doctor->routes);
	config_free(&doctor->state);
}
