// SPDX-License-Identifier: GPL-2.0-only
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "attr.h"
#include "refusal.h"

void refusal_reset(struct refusal *refusal)
{
	*refusal = (struct refusal){ .culprit.config_id = -1 };
}

static void add_part(char *list, size_t size, const char *kind, const char *name)
{
	size_t len = strlen(list);

	if (*name)
		snprintf(list + len, size - len, "%s%s %s", len ? ", " : "", kind, name);
}

void refusal_read_culprit(struct refusal *r, const struct nlmsghdr *msg)
{
	const char *other_service = "", *other_backend = "";
	struct text address = {}, server_id = {}, layout = {};
	const struct nlattr *attr;

	refusal_reset(r);
	attr_for_each(attr, msg) {
		struct address parsed;

		switch (mnl_attr_get_type(attr)) {
		case QLB_A_CULPRIT_SERVICE:
			attr_copy_str(r->culprit.service, attr);
			break;
		case QLB_A_CULPRIT_BACKEND:
			attr_copy_str(r->culprit.backend, attr);
			break;
		case QLB_A_CULPRIT_CONFIG_ID:
			r->culprit.config_id = attr_uint(attr);
			layout = text_format("%d", r->culprit.config_id);
			break;
		case QLB_A_CULPRIT_ADDRESS:
			parsed = attr_address(attr);
			address = address_text(&parsed);
			break;
		case QLB_A_CULPRIT_SERVER_ID:
			server_id = text_format("0x%s", text_hex(mnl_attr_get_payload(attr),
								 mnl_attr_get_payload_len(attr)).s);
			break;
		case QLB_A_CULPRIT_OTHER_SERVICE:
			other_service = attr_str(attr);
			break;
		case QLB_A_CULPRIT_OTHER_BACKEND:
			other_backend = attr_str(attr);
			break;
		}
	}
	add_part(r->subject, sizeof(r->subject), "service", r->culprit.service);
	add_part(r->subject, sizeof(r->subject), "backend", r->culprit.backend);
	add_part(r->subject, sizeof(r->subject), "layout", layout.s);
	add_part(r->subject, sizeof(r->subject), "address", address.s);
	add_part(r->subject, sizeof(r->subject), "server ID", server_id.s);
	add_part(r->rival, sizeof(r->rival), "service", other_service);
	add_part(r->rival, sizeof(r->rival), "backend", other_backend);
}

/* QLB_A_SERVICE_FAST_PATH is "fast-path", as in the spec. */
static struct text attribute_name(const char *constant)
{
	struct text name;

	for (int words = 0; words < 3 && strchr(constant, '_'); words++)
		constant = strchr(constant, '_') + 1;
	name = text_format("%s", constant);
	for (char *c = name.s; *c; c++)
		*c = *c == '_' ? '-' : tolower(*c);
	return name;
}

/* These are the netlink core's words, from lib/nlattr.c. */
static bool means_unknown_attribute(const char *cause)
{
	return !strcmp(cause, "Unknown attribute type") || !strcmp(cause, "Unsupported attribute");
}

int refusal_explain(const struct refusal *r, int code, struct error *err)
{
	static const char older[] = "it is older than this program (" QLB_VERSION "); upgrade it";

	if (!r->cause && code == -EPERM)
		return error_set(err, code, "permission denied: this needs root or CAP_NET_ADMIN");
	if (!r->cause && code == -EOPNOTSUPP)
		return error_set(err, code, "the kernel module does not know this request: %s",
				 older);
	if (r->cause && r->attribute && means_unknown_attribute(r->cause))
		return error_set(err, code, "the kernel module does not know \"%s\": %s",
				 attribute_name(r->attribute).s, older);

	error_set(err, code, "%s", r->cause ?: strerror(-code));
	if (r->attribute)
		error_prefix(err, code, "%s", attribute_name(r->attribute).s);
	if (*r->subject)
		error_prefix(err, code, "%s", r->subject);
	if (*r->rival)
		error_set(err, code, "%s (conflicts with %s)", err->text, r->rival);
	return code;
}

static bool module_is_installed(const char *release)
{
	char path[128], *line = NULL;
	bool found = false;
	size_t size;
	FILE *file;

	snprintf(path, sizeof(path), "/lib/modules/%s/modules.dep", release);
	file = fopen(path, "re");
	if (!file)
		return false;
	while (!found && getline(&line, &size, file) > 0)
		found = strstr(line, "/qlb.ko");
	free(line);
	fclose(file);
	return found;
}

int refusal_explain_no_module(struct error *err)
{
	struct utsname system = {};

	uname(&system);
	if (module_is_installed(system.release))
		return error_set(err, -ENOEXEC,
				 "the kernel did not load the qlb module; \"modprobe qlb\" or \"qlbadm doctor\" will say why");
	return error_set(err, -ENOENT,
			 "the qlb module is neither loaded nor installed for Linux %s",
			 system.release);
}
