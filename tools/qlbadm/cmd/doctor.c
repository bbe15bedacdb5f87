// SPDX-License-Identifier: GPL-2.0-only
/* qlbadm doctor: has the host examined, and prints the findings. */
#include <stdio.h>

#include "command.h"
#include "qlbadm/doctor/doctor.h"
#include "qlbadm/doctor/module.h"
#include "qlbadm/output/json.h"

/* Of one kind, for a person. */
#define FINDINGS_SHOWN 10

static void print_json(const struct doctor *doctor)
{
	struct json_object *report = json_object_new_object();
	struct json_object *list = json_put_array(report, "findings");

	for_each(finding, doctor->findings, doctor->n_findings) {
		struct json_object *item = json_append_object(list);

		json_put_text(item, "id", finding->id);
		if (finding->service)
			json_put_text(item, "service", finding->service);
		if (finding->backend)
			json_put_text(item, "backend", finding->backend);
		json_put_text(item, "problem", finding->problem);
		json_put_text(item, "mend", finding->mend);
	}
	list = json_put_array(report, "notes");
	for_each(note, doctor->notes, doctor->n_notes)
		json_put_text(json_append_object(list), "note", *note);
	json_print(report);
}

static void print_finding(const struct finding *finding)
{
	printf("%s", styled(STYLE_RED, finding->id).s);
	if (finding->service)
		printf(": service %s", finding->service);
	if (finding->backend)
		printf(", backend %s", finding->backend);
	printf("\n  %s\n", text_escape(finding->problem).s);
	printf("  %s %s\n\n", styled(STYLE_BOLD, "mend:").s, text_escape(finding->mend).s);
}

static void print_text(const struct doctor *doctor)
{
	size_t hidden = 0;

	for_each(finding, doctor->findings, doctor->n_findings) {
		size_t alike = 0;

		for (size_t i = 0; &doctor->findings[i] < finding && alike < FINDINGS_SHOWN; i++)
			alike += !strcmp(doctor->findings[i].id, finding->id);
		if (alike < FINDINGS_SHOWN)
			print_finding(finding);
		else
			hidden++;
	}
	for_each(note, doctor->notes, doctor->n_notes)
		printf("%s %s\n\n", styled(STYLE_BOLD, "note:").s, text_escape(*note).s);
	if (hidden)
		printf("%s; --json also lists the %zu left out\n",
		       count_text(doctor->n_findings, "finding").s, hidden);
	else if (doctor->n_findings)
		printf("%s\n", count_text(doctor->n_findings, "finding").s);
	else
		printf("No findings in %s\n", count_text(doctor->state.n_services, "service").s);
}

static int examine(struct doctor *doctor, struct call *call)
{
	int ret = call_connect(call);

	if (ret == -ENOENT || ret == -ENOEXEC) {
		examine_missing_module(doctor, ret == -ENOEXEC);
		return 0;
	}
	return ret ?: doctor_examine(doctor, call->nl, &call->err);
}

static int doctor(struct call *call)
{
	struct doctor doctor = {};
	int ret = examine(&doctor, call);

	if (!ret) {
		if (call->json)
			print_json(&doctor);
		else
			print_text(&doctor);
		call->answered = true;
		if (doctor.n_findings)
			ret = error_set(&call->err, -EUCLEAN, "%s", "");
	}
	doctor_free(&doctor);
	return ret;
}

const struct command doctor_command = {
	.name = "doctor",
	.summary = "look for faults in this host's setup",
	.details = "Each finding comes with a command that mends or traces it. Exits 1 if there are any.",
	.examples = "qlbadm doctor",
	.run = doctor,
};
