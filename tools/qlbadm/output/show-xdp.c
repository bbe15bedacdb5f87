// SPDX-License-Identifier: GPL-2.0-only
/* Printing whether each listed device runs the XDP program. */
#include "qlbadm/xdp/devices.h"
#include "show-xdp.h"

void show_xdp_devices(const struct config *state)
{
	struct xdp_device *devices = xdp_examine(state);

	for_each(device, devices, state->n_xdp) {
		printf("%s: %s, ", styled(STYLE_GREEN, "xdp").s, text_escape(device->name).s);
		if (device->state == XDP_ATTACHED)
			puts("attached");
		else
			printf("%s: %s\n",
			       styled(STYLE_RED,
				      device->state == XDP_UNKNOWN ? "unknown" : "not attached").s,
			       text_escape(device->why.text).s);
	}
	xdp_devices_free(devices, state->n_xdp);
}

void json_put_xdp_devices(struct json_object *object, const struct config *state)
{
	struct json_object *list = json_put_array(object, "xdp-devices");
	struct xdp_device *devices = xdp_examine(state);

	for_each(device, devices, state->n_xdp) {
		struct json_object *item = json_append_object(list);

		json_put_text(item, "name", device->name);
		json_put_text(item, "state", xdp_state_names[device->state]);
		json_put_text(item, "detail",
			      device->state == XDP_ATTACHED ? NULL : device->why.text);
	}
	xdp_devices_free(devices, state->n_xdp);
}
