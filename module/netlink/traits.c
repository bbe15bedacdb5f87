// SPDX-License-Identifier: GPL-2.0-only
/* A backend's traits, in and out. */

#include "search/traits.h"
#include "traits.h"

/* The policy has checked the nest. */
struct qlb_traits qlb_nl_traits(const struct nlattr *nest)
{
	const struct nlattr *len = nest ? nla_find_nested(nest, QLB_A_TRAITS_CID_LENGTH) : NULL;

	if (!len || nla_get_u8(len) > QLB_CID_MAX)
		return (struct qlb_traits){};

	return (struct qlb_traits){
		.certainty = QLB_CERTAIN,
		.cid_len = nla_get_u8(len),
		.greases = nla_find_nested(nest, QLB_A_TRAITS_GREASES),
		.stray_answer = qlb_nl_u32(nla_find_nested(nest, QLB_A_TRAITS_STRAY_ANSWER),
					   QLB_STRAY_ANSWER_UNKNOWN),
	};
}

int qlb_nl_put_traits(struct sk_buff *skb, const struct qlb_service *service,
		      const struct qlb_backend *backend)
{
	const struct qlb_traits *traits = &backend->record->traits;
	int len = qlb_backend_cid_len(backend);
	struct nlattr *nest;

	if (service->searches && qlb_backend_is_askable(service, backend) &&
	    qlb_traits_allow_copy(service, backend, false) &&
	    nla_put_flag(skb, QLB_A_BACKEND_SEARCHABLE))
		return -EMSGSIZE;
	if (len < 0)
		return 0;

	nest = nla_nest_start(skb, QLB_A_BACKEND_TRAITS);
	if (!nest || nla_put_u8(skb, QLB_A_TRAITS_CID_LENGTH, len) ||
	    nla_put_u32(skb, QLB_A_TRAITS_STRAY_ANSWER, READ_ONCE(traits->stray_answer)) ||
	    (READ_ONCE(traits->greases) && nla_put_flag(skb, QLB_A_TRAITS_GREASES)))
		return -EMSGSIZE;

	nla_nest_end(skb, nest);
	return 0;
}
