// SPDX-License-Identifier: GPL-2.0-only
/* Dumps the conntrack table through ctnetlink, and reads its size. */
#include <errno.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <stdlib.h>

#include "attr.h"
#include "conntrack.h"
#include "netlink.h"

struct walk {
	conntrack_fn *fn;
	void *arg;
};

static struct address read_end(const struct nlattr *tuple, uint16_t v4, uint16_t v6, uint16_t port)
{
	const struct nlattr *ip = attr_find(tuple, CTA_TUPLE_IP);
	struct address end = {
		.family = attr_find(ip, v4) ? AF_INET : AF_INET6,
		.port = ntohs(attr_uint(attr_find(attr_find(tuple, CTA_TUPLE_PROTO), port))),
	};

	attr_bytes(attr_find(ip, v4) ?: attr_find(ip, v6), end.bytes, sizeof(end.bytes));
	return end;
}

static struct address read_source(const struct nlattr *tuple)
{
	return read_end(tuple, CTA_IP_V4_SRC, CTA_IP_V6_SRC, CTA_PROTO_SRC_PORT);
}

static struct address read_destination(const struct nlattr *tuple)
{
	return read_end(tuple, CTA_IP_V4_DST, CTA_IP_V6_DST, CTA_PROTO_DST_PORT);
}

static void read_entry(const struct nlmsghdr *msg, void *arg)
{
	const struct nlattr *a[CTA_MAX + 1] = {}, *original, *zone, *tcp;
	struct conntrack_entry entry;
	struct walk *walk = arg;

	_Static_assert(sizeof(struct nfgenmsg) == GENL_HDRLEN, "attr_index() skips this much");
	attr_index(msg, a, ARRAY_SIZE(a));
	original = a[CTA_TUPLE_ORIG];
	zone = attr_find(original, CTA_TUPLE_ZONE);
	tcp = attr_find(a[CTA_PROTOINFO], CTA_PROTOINFO_TCP);
	entry = (struct conntrack_entry){
		.protocol = attr_uint(attr_find(attr_find(original, CTA_TUPLE_PROTO),
						CTA_PROTO_NUM)),
		.source = read_source(original),
		.destination = read_destination(original),
		.reply_source = read_source(a[CTA_TUPLE_REPLY]),
		.reply_destination = read_destination(a[CTA_TUPLE_REPLY]),
		.zone = ntohs(attr_uint(zone ?: a[CTA_ZONE])),
		.zone_is_original_only = zone,
		.timeout_s = ntohl(attr_uint(a[CTA_TIMEOUT])),
		.answered = ntohl(attr_uint(a[CTA_STATUS])) & IPS_SEEN_REPLY,
		.established = attr_uint(attr_find(tcp, CTA_PROTOINFO_TCP_STATE)) ==
			       TCP_CONNTRACK_ESTABLISHED,
	};
	walk->fn(&entry, walk->arg);
}

int conntrack_dump(conntrack_fn *fn, void *arg, struct error *err)
{
	struct nl *nl;
	int ret = nl_open_raw(&nl, NETLINK_NETFILTER, err);

	if (!ret) {
		nl_start_raw(nl, NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET,
			     sizeof(struct nfgenmsg));
		ret = nl_dump(nl, read_entry, &(struct walk){ fn, arg }, err);
		nl_close(nl);
	}
	/* The table never stands still, so an interrupted dump is as good as any. */
	if (ret && ret != -EINTR)
		return error_prefix(err, ret, "cannot list conntrack entries");
	return 0;
}

uint64_t conntrack_setting(const char *name)
{
	struct text path = text_format("/proc/sys/net/netfilter/nf_conntrack_%s", name);

	return strtoull(first_line(path.s).s, NULL, 10);
}
