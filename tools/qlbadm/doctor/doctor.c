// SPDX-License-Identifier: GPL-2.0-only
/* Records what doctor's examinations find, and asks the host the questions that they share. */
#include "doctor.h"

void doctor_find(struct doctor *doctor, const char *id, const struct service *service,
		 const struct backend *backend, const char *format, ...)
{
	struct json_object *finding = json_append_object(doctor->findings);
	struct long_text problem;

	format_arguments(problem.s, format);
	json_put_text(finding, "id", id);
	json_put_text(finding, "service", service ? service->name : NULL);
	json_put_text(finding, "backend", backend ? backend->name : NULL);
	json_put_text(finding, "problem", problem.s);
}

void doctor_mend(struct doctor *doctor, const char *format, ...)
{
	size_t last = json_object_array_length(doctor->findings) - 1;
	struct long_text mend;

	format_arguments(mend.s, format);
	json_put_text(json_object_array_get_idx(doctor->findings, last), "mend", mend.s);
}

void doctor_note(struct doctor *doctor, const char *format, ...)
{
	struct long_text note;

	format_arguments(note.s, format);
	json_put_text(json_append_object(doctor->notes), "note", note.s);
}

struct text shell_word(const char *word, const char *placeholder)
{
	static const char plain[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+-./:@_";
	size_t len = strspn(word, plain);

	return text_format("%s",
			   len && !word[len] && len < sizeof(struct text) ? word : placeholder);
}

struct text link_name(int link)
{
	struct text name = {};

	if_indextoname(link, name.s);
	return name;
}

/* IPv4 forwarding can also be turned on for single interfaces. */
bool route_forwards(int family, int link)
{
	if (family == AF_INET6)
		return first_line("/proc/sys/net/ipv6/conf/all/forwarding").s[0] != '0';
	return first_line("/proc/sys/net/ipv4/ip_forward").s[0] != '0' ||
	       first_line(text_format("/proc/sys/net/ipv4/conf/%s/forwarding",
				      link_name(link).s).s).s[0] == '1';
}
