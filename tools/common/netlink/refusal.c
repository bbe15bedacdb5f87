// SPDX-License-Identifier: GPL-2.0-only
/* Words a refusal: its cause, the object at fault, and what that conflicts with. */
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

void refusal_read_culprit(struct refusal *r, const struct nlmsghdr *msg)
{
	const struct nlattr *a[__QLB_A_CULPRIT_MAX] = {};
	uint8_t id[QLB_SERVER_ID_MAX];
	struct culprit *c = &r->culprit;

	refusal_reset(r);
	attr_index(msg, a, ARRAY_SIZE(a));
	attr_copy_str(c->service, a[QLB_A_CULPRIT_SERVICE]);
	attr_copy_str(c->backend, a[QLB_A_CULPRIT_BACKEND]);
	if (a[QLB_A_CULPRIT_CONFIG_ID])
		c->config_id = attr_uint(a[QLB_A_CULPRIT_CONFIG_ID]);
	c->address = attr_address(a[QLB_A_CULPRIT_ADDRESS]);
	c->server_id = text_hex(id, attr_bytes(a[QLB_A_CULPRIT_SERVER_ID], id, sizeof(id)));
	attr_copy_str(c->other_service, a[QLB_A_CULPRIT_OTHER_SERVICE]);
	attr_copy_str(c->other_backend, a[QLB_A_CULPRIT_OTHER_BACKEND]);
	attr_copy_str(c->owner, a[QLB_A_CULPRIT_OWNER]);
}

static void add_part(struct long_text *list, const char *kind, const char *name)
{
	if (*name)
		text_add(list, ", ", "%s%s", kind, name);
}

void culprit_blame(const struct culprit *c, struct error *err)
{
	struct long_text subject = {}, rival = {};

	add_part(&subject, "service ", c->service);
	add_part(&subject, "backend ", c->backend);
	add_part(&subject, "layout ", c->config_id < 0 ? "" : text_format("%d", c->config_id).s);
	add_part(&subject, "address ", c->address.family ? address_text(&c->address).s : "");
	add_part(&subject, "server ID 0x", c->server_id.s);
	add_part(&rival, "service ", c->other_service);
	add_part(&rival, "backend ", c->other_backend);
	if (*subject.s)
		error_prefix(err, 0, "%s", subject.s);
	if (*c->owner)
		error_set(err, 0, "%s, \"%s\"", err->text, c->owner);
	if (*rival.s)
		error_set(err, 0, "%s (conflicts with %s%s%s%s)", err->text, rival.s,
			  c->other_line ? text_format(" on line %u", c->other_line).s : "",
			  c->other_file ? " of " : "", c->other_file ?: "");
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
	static const char older[] = "it is older than this program (" QLB_VERSION
		"); upgrade it, and then reload it or reboot";

	if (!r->cause && code == -EPERM)
		return error_set(err, code, "permission denied: this needs root or CAP_NET_ADMIN");
	if (!r->cause && code == -EOPNOTSUPP)
		return error_set(err, code, "the kernel module does not know this request: %s",
				 older);
	if (r->cause && means_unknown_attribute(r->cause) && r->attribute)
		return error_set(err, -EOPNOTSUPP, "the kernel module does not know \"%s\": %s",
				 attribute_name(r->attribute).s, older);

	error_set(err, code, "%s", r->cause ?: strerror(-code));
	if (r->attribute)
		error_prefix(err, code, "%s", attribute_name(r->attribute).s);
	culprit_blame(&r->culprit, err);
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
