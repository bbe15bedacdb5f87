// SPDX-License-Identifier: GPL-2.0-only
/* Records what doctor's examinations find, and asks the host the questions that they share. */
#include <linux/rtnetlink.h>

#include "common/netlink/attr.h"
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

	return text_format("%s", len && !word[len] && len < sizeof(struct text) ? word : placeholder);
}

static void read_route(const struct nlmsghdr *msg, void *arg)
{
	const struct rtmsg *header = mnl_nlmsg_get_payload(msg);
	struct route *route = arg;
	const struct nlattr *attr;

	route->local = header->rtm_type == RTN_LOCAL;
	route->found = route->local || header->rtm_type == RTN_UNICAST;
	mnl_attr_for_each(attr, msg, sizeof(*header)) {
		switch (mnl_attr_get_type(attr)) {
		case RTA_OIF:
			if_indextoname(attr_uint(attr), route->device);
			break;
		case RTA_GATEWAY:
		case RTA_VIA:
			route->has_gateway = true;
			break;
		case RTA_PREFSRC:
			route->source.family = header->rtm_family;
			attr_bytes(attr, route->source.bytes, sizeof(route->source.bytes));
			break;
		}
	}
}

struct route route_to(struct nl *nl, const struct address *to)
{
	struct rtmsg *header = nl_start_raw(nl, RTM_GETROUTE, sizeof(*header));
	size_t len = to->family == AF_INET ? sizeof(to->v4) : sizeof(to->v6);
	struct route route = {};
	struct error err;

	header->rtm_family = to->family;
	header->rtm_dst_len = 8 * len;
	nl_put(nl, RTA_DST, to->bytes, len);
	nl_call(nl, read_route, &route, &err);
	return route;
}

/* IPv4 forwarding can also be turned on for single interfaces. */
bool route_forwards(int family, const char *device)
{
	if (family == AF_INET6)
		return first_line("/proc/sys/net/ipv6/conf/all/forwarding").s[0] != '0';
	return first_line("/proc/sys/net/ipv4/ip_forward").s[0] != '0' ||
	       first_line(text_format("/proc/sys/net/ipv4/conf/%s/forwarding", device).s).s[0] == '1';
}
