// SPDX-License-Identifier: GPL-2.0-only
/* qlbadm doctor: has the host examined, and prints the findings. */
#include "command.h"
#include "qlbadm/doctor/doctor.h"

/* Of one kind, for a person. */
#define FINDINGS_SHOWN 10

static void print_finding(struct json_object *finding)
{
	printf("%s", styled(STYLE_RED, json_get_text(finding, "id")).s);
	if (json_get_text(finding, "service"))
		printf(": service %s", json_get_text(finding, "service"));
	if (json_get_text(finding, "backend"))
		printf(", backend %s", json_get_text(finding, "backend"));
	printf("\n  %s\n", text_escape(json_get_text(finding, "problem")).s);
	printf("  %s %s\n\n", styled(STYLE_BOLD, "mend:").s,
	       text_escape(json_get_text(finding, "mend")).s);
}

static void print_text(const struct doctor *doctor)
{
	struct json_object *seen = json_object_new_object(), *item;
	size_t count, hidden = 0;

	for (count = 0; (item = json_object_array_get_idx(doctor->findings, count)); count++) {
		const char *id = json_get_text(item, "id");
		uint64_t alike = json_object_get_uint64(json_object_object_get(seen, id));

		json_put_uint(seen, id, alike + 1);
		if (alike < FINDINGS_SHOWN)
			print_finding(item);
		else
			hidden++;
	}
	json_object_put(seen);
	for (size_t i = 0; (item = json_object_array_get_idx(doctor->notes, i)); i++)
		printf("%s %s\n\n", styled(STYLE_BOLD, "note:").s,
		       text_escape(json_get_text(item, "note")).s);
	if (hidden)
		printf("%s; --json also lists the %zu left out\n",
		       count_text(count, "finding").s, hidden);
	else if (count)
		puts(count_text(count, "finding").s);
	else
		printf("No findings in %s\n", count_text(doctor->state.n_services, "service").s);
}

/* In the order of a packet's way. */
static int examine(struct doctor *doctor, struct call *call)
{
	int ret = call_connect(call);

	if (ret == -ENOENT || ret == -ENOEXEC) {
		examine_module(doctor, ret == -ENOEXEC);
		return 0;
	}
	ret = ret ?: state_read(call->nl, NULL, NULL, &doctor->state, &call->err) ?:
	      nl_open_raw(&doctor->routes, NETLINK_ROUTE, &call->err);
	if (ret || !doctor->state.n_services)
		return ret;
	doctor->qlb = call->nl;
	examine_network(doctor);
	examine_neighbours(doctor);
	examine_traffic(doctor);
	examine_xdp(doctor);
	examine_handshakes(doctor);
	examine_limits(doctor);
	examine_netfilter(doctor);
	examine_services(doctor);
	examine_migration(doctor);
	return 0;
}

static int doctor(struct call *call)
{
	struct json_object *report = json_object_new_object();
	struct doctor doctor = { .findings = json_put_array(report, "findings") };
	int ret;

	doctor.notes = json_put_array(report, "notes");
	ret = examine(&doctor, call);
	if (!ret) {
		if (call->json)
			json_print(json_object_get(report));
		else
			print_text(&doctor);
		call->answered = true;
		if (json_object_array_length(doctor.findings))
			ret = error_set(&call->err, -EUCLEAN, "%s", "");
	}
	json_object_put(report);
	doctor_forget_routes(&doctor);
	config_free(&doctor.state);
	config_free(&doctor.later);
	return ret;
}

const struct command doctor_command = {
	.name = "doctor",
	.summary = "look for faults in this host's setup",
	.details = "Each finding comes with a command that mends or traces it. Exits 1 if there are any.",
	.examples = "qlbadm doctor",
	.run = doctor,
};
