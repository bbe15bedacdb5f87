// SPDX-License-Identifier: GPL-2.0-only
/* Writes a backend's traits into a request, and reads them from a reply. */
#include "common/netlink/attr.h"
#include "traits.h"

struct traits traits_get(const struct nlattr *nest)
{
	if (!nest)
		return (struct traits){};
	return (struct traits){
		.known = true,
		.greases = attr_find(nest, QLB_A_TRAITS_GREASES),
		.cid_length = attr_uint(attr_find(nest, QLB_A_TRAITS_CID_LENGTH)),
		.stray_answer = attr_uint(attr_find(nest, QLB_A_TRAITS_STRAY_ANSWER)),
	};
}

void traits_put_named(struct nl *nl, uint16_t type, const char *name, const struct traits *traits)
{
	struct nlattr *nest;

	if (!traits->known)
		return;
	nest = nl_nest_named(nl, type, name);
	nl_put_u8(nl, QLB_A_TRAITS_CID_LENGTH, traits->cid_length);
	nl_put_u32(nl, QLB_A_TRAITS_STRAY_ANSWER, traits->stray_answer);
	if (traits->greases)
		nl_put_flag(nl, QLB_A_TRAITS_GREASES);
	nl_nest_end(nl, nest);
}
