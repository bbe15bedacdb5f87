// SPDX-License-Identifier: GPL-2.0-only
/* Collects the findings of the doctor-*.c files, and prints them. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "doctor.h"
#include "qlbadm/cmd/command.h"
#include "qlbadm/output/json.h"

/* Of one kind, for a person. */
#define FINDINGS_SHOWN 10

static __printf(1, 0) char *format_text(const char *format, va_list args)
{
	struct long_text text;

	vsnprintf(text.s, sizeof(text.s), format, args);
	return xstrndup(text.s, strlen(text.s));
}

void doctor_find(struct doctor *doctor, const char *id, const struct service *service,
		 const struct backend *backend, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	*append(doctor->findings, doctor->n_findings) = (struct finding){
		.id = id,
		.service = service ? service->name : NULL,
		.backend = backend ? backend->name : NULL,
		.problem = format_text(format, args),
	};
	va_end(args);
}

void doctor_mend(struct doctor *doctor, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	doctor->findings[doctor->n_findings - 1].mend = format_text(format, args);
	va_end(args);
}

struct text first_line(const char *path)
{
	FILE *file = fopen(path, "re");
	struct text line = {};

	if (!file)
		return line;
	if (!fgets(line.s, sizeof(line.s), file))
		line.s[0] = '\0';
	fclose(file);
	return line;
}

struct text shell_word(const char *word, const char *placeholder)
{
	static const char plain[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+-./:@_";
	size_t len = strspn(word, plain);

	return text_format("%s", len && !word[len] && len < sizeof(struct text) ? word : placeholder);
}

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
	doctor->qlb = call->nl;
	ret = ret ?: state_read(doctor->qlb, NULL, NULL, &doctor->state, &call->err) ?:
	      nl_open_raw(&doctor->routes, NETLINK_ROUTE, &call->err);
	if (ret || !doctor->state.n_services)
		return ret;
	examine_network(doctor);
	examine_firewall(doctor);
	examine_netfilter(doctor);
	examine_services(doctor);
	return 0;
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
	for_each(finding, doctor.findings, doctor.n_findings) {
		free(finding->problem);
		free(finding->mend);
	}
	free(doctor.findings);
	nl_close(doctor.routes);
	config_free(&doctor.state);
	return ret;
}

const struct command doctor_command = {
	.name = "doctor",
	.summary = "look for faults in this host's setup",
	.details = "Each finding comes with a command that mends it. Exits 1 if there are any.",
	.examples = "qlbadm doctor",
	.run = doctor,
};
