// SPDX-License-Identifier: GPL-2.0-only
/* Turns the host's forwarding on and off, and remembers how the host was without it. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/netlink/attr.h"
#include "common/netlink/netlink.h"
#include "control.h"
#include "guard.h"

char *read_all(int fd, size_t *len)
{
	char *text, block[4096];
	ssize_t count;
	FILE *out;
	int cause;

	if (fd < 0)
		return NULL;
	out = checked(open_memstream(&text, len));
	while ((count = read(fd, block, sizeof(block))) > 0)
		fwrite(block, 1, count, out);
	cause = errno;
	fclose(out);
	close(fd);
	if (!count)
		return text;
	free(text);
	errno = cause;
	return NULL;
}

static int read_file(const char *path, char **text, struct error *err)
{
	size_t len;

	*text = read_all(open(path, O_RDONLY), &len);
	return *text ? 0 : error_set(err, -errno, "%s: %s", path, strerror(errno));
}

static int write_file(const char *path, const char *text, struct error *err)
{
	FILE *file = fopen(path, "w");

	if (file) {
		bool written = fputs(text, file) >= 0;

		if (!fclose(file) && written)
			return 0;
	}
	return error_set(err, -errno, "%s: %s", path, strerror(errno));
}

static struct text setting(const struct family *family, const char *link, const char *name)
{
	return text_format("/proc/sys/net/%s/conf/%s/%s", family->name, link, name);
}

static bool is_on(const char *path)
{
	return atoi(first_line(path).s);
}

bool host_forwards(const struct family *family)
{
	return is_on(family->host_switch);
}

struct survey {
	const struct family *family;
	FILE *known, *exceptions;
	struct text unquotable;
};

static void survey_link(const struct nlmsghdr *msg, void *arg)
{
	const char *name = "", *kind = "";
	struct survey *survey = arg;
	const struct nlattr *attr;

	mnl_attr_for_each(attr, msg, sizeof(struct ifinfomsg)) {
		if (mnl_attr_get_type(attr) == IFLA_IFNAME)
			name = attr_str(attr);
		if (mnl_attr_get_type(attr) == IFLA_LINKINFO)
			kind = attr_str(attr_find(attr, IFLA_INFO_KIND));
	}
	if (!strcmp(name, "lo"))
		return;
	if (strpbrk(name, "\"*\\"))
		survey->unquotable = text_format("%s", name);

	fprintf(survey->known, ", \"%s\"", name);
	if (is_on(setting(survey->family, name, survey->family->link_switch).s))
		fprintf(survey->exceptions, "iifname \"%s\" accept\n", name);
	/* br_netfilter shows bridged frames to the forward chain. */
	if (!strcmp(kind, "bridge"))
		fprintf(survey->exceptions, "iifname \"%s\" oifname \"%s\" accept\n", name, name);
}

static int survey_links(struct nl *nl, const struct family *family, struct links *links,
			struct error *err)
{
	struct survey survey = { .family = family };
	size_t lengths[2];
	int ret;

	host_links_free(links);
	survey.known = checked(open_memstream(&links->known, &lengths[0]));
	survey.exceptions = checked(open_memstream(&links->exceptions, &lengths[1]));
	fputs("\"lo\"", survey.known);
	nl_start_raw(nl, RTM_GETLINK, sizeof(struct ifinfomsg));
	nl_put_u32(nl, IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
	ret = nl_dump(nl, survey_link, &survey, err);
	fclose(survey.known);
	fclose(survey.exceptions);
	if (!ret && *survey.unquotable.s)
		return error_set(err, -EINVAL,
				 "nftables cannot match the name of link %s; rename it",
				 survey.unquotable.s);
	return ret;
}

/*
 * The first list of links outlives a stop, or a restart would take the pods' links for the
 * host's own. Its name has the namespace's cookie, which unlike the inode is never used again.
 */
static int keep_first_links(struct nl *nl, const struct family *family, struct links *links,
			    struct error *err)
{
	socklen_t len = sizeof(uint64_t);
	struct text path;
	uint64_t cookie;

	if (getsockopt(nl_fd(nl), SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &len))
		return error_set(err, -errno, "the network namespace's cookie: %s",
				 strerror(errno));
	path = guard_path(family->name, text_format("%ju.links", (uintmax_t)cookie).s);
	if (!*first_line(path.s).s)
		return write_file(path.s, links->known, err);
	free(links->known);
	return read_file(path.s, &links->known, err);
}

int host_links_read(const struct family *family, struct links *links, struct error *err)
{
	struct nl *nl;
	int ret = nl_open_raw(&nl, NETLINK_ROUTE, err);

	if (ret)
		return ret;
	do {
		ret = survey_links(nl, family, links, err);
	} while (ret == -EINTR);
	ret = ret ?: keep_first_links(nl, family, links, err);
	nl_close(nl);
	if (ret || !host_forwards(family))
		return ret;

	/* By now every link forwards, and only the file knows which of them did before. */
	free(links->exceptions);
	return read_file(guard_path(family->name, "nft").s, &links->exceptions, err);
}

void host_links_free(struct links *links)
{
	free(links->known);
	free(links->exceptions);
	*links = (struct links){};
}

/* A host that forwards drops its routers' advertisements, and their routes, unless this is 2. */
static int keep_advertisements(const struct family *family, struct error *err)
{
	glob_t found = {};
	int ret = 0;

	glob(setting(family, "*", "accept_ra").s, 0, NULL, &found);
	for_each(path, found.gl_pathv, found.gl_pathc) {
		int directory = strrchr(*path, '/') - *path;

		if (!ret && is_on(*path) &&
		    !is_on(text_format("%.*s/forwarding", directory, *path).s))
			ret = write_file(*path, "2", err);
	}
	globfree(&found);
	return ret;
}

int host_start_forwarding(const struct family *family, const struct links *links, struct error *err)
{
	if (host_forwards(family))
		return 0;
	return write_file(guard_path(family->name, "nft").s, links->exceptions, err) ?:
	       keep_advertisements(family, err) ?: write_file(family->host_switch, "1", err);
}

/* The host's switch also sets that of every link, and in IPv4 it makes the host heed redirects. */
static int switch_off(const struct family *family, char *exceptions, struct error *err)
{
	struct text redirects = setting(family, "all", "accept_redirects");
	struct text heeded = first_line(redirects.s);
	int ret = write_file(family->host_switch, "0", err) ?:
		  write_file(redirects.s, heeded.s, err);
	char link[IFNAMSIZ], next;
	struct error gone;

	for (char *rule; !ret && (rule = strsep(&exceptions, "\n"));)
		if (sscanf(rule, "iifname \"%15[^\"]\" accep%c", link, &next) == 2)
			write_file(setting(family, link, family->link_switch).s, "1", &gone);
	return ret;
}

int host_stop_forwarding(const struct family *family, struct error *err)
{
	struct text path = guard_path(family->name, "nft");
	char *exceptions;
	int ret = read_file(path.s, &exceptions, err);

	if (ret)
		return ret == -ENOENT ? 0 : ret;
	if (host_forwards(family))
		ret = switch_off(family, exceptions, err);
	if (!ret)
		unlink(path.s);
	free(exceptions);
	return ret;
}
