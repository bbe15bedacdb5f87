// SPDX-License-Identifier: GPL-2.0-only
/* Finds the devices that are listed under xdp and do not run the program. */
#include <stdlib.h>

#include "doctor.h"
#include "qlbadm/xdp/devices.h"

static void examine_device(struct doctor *doctor, const struct xdp_device *device)
{
	if (device->state == XDP_ATTACHED)
		return;
	/* Its owner may have it call the module. */
	if (device->state == XDP_OTHER_PROGRAM || device->state == XDP_UNKNOWN) {
		doctor_note(doctor, "XDP on %s: %s; qlb serves from the driver only if that program calls bpf_qlb_xdp()",
			    device->name, device->why.text);
		return;
	}

	doctor_find(doctor, "xdp-not-attached", NULL, NULL,
		    "%s lacks the XDP program, so its packets take the slower way: %s", device->name,
		    device->why.text);
	if (device->state == XDP_DETACHED)
		doctor_mend(doctor, "qlbadm xdp attach");
	else if (device->state == XDP_NO_BTF)
		doctor_mend(doctor,
			    "command -v pahole && ls /lib/modules/$(uname -r)/build/vmlinux  # with both, build and load the module again");
	else
		doctor_mend(doctor, "EDITOR /etc/qlb/qlb.yaml && qlbadm apply /etc/qlb/qlb.yaml");
}

void examine_xdp(struct doctor *doctor)
{
	struct xdp_device *devices = xdp_examine(&doctor->state);

	for_each(device, devices, doctor->state.n_xdp)
		examine_device(doctor, device);
	free(devices);
}
