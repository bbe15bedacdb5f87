/* SPDX-License-Identifier: GPL-2.0-only */
/* The tracepoints: each choice of a backend, drop, search and walk of the conntrack table. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM qlb

#if !defined(QLB_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define QLB_TRACE_H

#include <linux/tracepoint.h>

#include "service.h"

#ifndef QLB_TRACE_HELPERS
#define QLB_TRACE_HELPERS

#define QLB_TRACE_WORD_MAX	24

static inline void qlb_trace_endpoint(u8 *to, const struct qlb_endpoint *endpoint)
{
	struct sockaddr_in6 v6 = { AF_INET6, endpoint->port, .sin6_addr = endpoint->addr.in6 };
	struct sockaddr_in v4 = { AF_INET, endpoint->port, endpoint->addr.in };

	memset(to, 0, sizeof(v6));
	if (qlb_is_v6(endpoint))
		memcpy(to, &v6, sizeof(v6));
	else
		memcpy(to, &v4, sizeof(v4));
}

#endif

TRACE_EVENT(qlb_route,
	    TP_PROTO(const struct qlb_service *service, const struct qlb_tuple *tuple,
		     const u8 *cid, u8 cid_len, enum qlb_rule rule,
		     const struct qlb_backend *backend),
	    TP_ARGS(service, tuple, cid, cid_len, rule, backend),
	    TP_STRUCT__entry(__array(char, service, QLB_NAME_MAX + 1)
			     __array(char, backend, QLB_NAME_MAX + 1)
			     __array(char, rule, QLB_TRACE_WORD_MAX)
			     __array(u8, src, sizeof(struct sockaddr_in6))
			     __array(u8, dst, sizeof(struct sockaddr_in6))
			     __array(u8, cid, QLB_CID_MAX)
			     __field(u8, cid_len)),
	    TP_fast_assign(strscpy_pad(__entry->service, service->name, QLB_NAME_MAX + 1);
			   strscpy_pad(__entry->backend, backend->name, QLB_NAME_MAX + 1);
			   strscpy_pad(__entry->rule, qlb_rule_names[rule], QLB_TRACE_WORD_MAX);
			   qlb_trace_endpoint(__entry->src, &tuple->src);
			   qlb_trace_endpoint(__entry->dst, &tuple->dst);
			   __entry->cid_len = min_t(u8, cid_len, QLB_CID_MAX);
			   memcpy_and_pad(__entry->cid, QLB_CID_MAX, cid, __entry->cid_len, 0);),
	    TP_printk("service=%s src=%pISpc dst=%pISpc cid=%s rule=%s backend=%s",
		      __entry->service, __entry->src, __entry->dst,
		      __print_hex_str(__entry->cid, __entry->cid_len),
		      __entry->rule, __entry->backend)
);

TRACE_EVENT(qlb_drop,
	    TP_PROTO(const struct qlb_service *service, const struct qlb_tuple *tuple,
		     enum qlb_drop reason),
	    TP_ARGS(service, tuple, reason),
	    TP_STRUCT__entry(__array(char, service, QLB_NAME_MAX + 1)
			     __array(char, reason, QLB_TRACE_WORD_MAX)
			     __array(u8, src, sizeof(struct sockaddr_in6))
			     __array(u8, dst, sizeof(struct sockaddr_in6))),
	    TP_fast_assign(strscpy_pad(__entry->service, service->name, QLB_NAME_MAX + 1);
			   strscpy_pad(__entry->reason, qlb_drop_names[reason], QLB_TRACE_WORD_MAX);
			   qlb_trace_endpoint(__entry->src, &tuple->src);
			   qlb_trace_endpoint(__entry->dst, &tuple->dst);),
	    TP_printk("service=%s src=%pISpc dst=%pISpc reason=%s",
		      __entry->service, __entry->src, __entry->dst, __entry->reason)
);

TRACE_EVENT(qlb_search,
	    TP_PROTO(const struct qlb_service *service, const struct qlb_tuple *tuple,
		     enum qlb_event result, const struct qlb_backend *backend, unsigned long took),
	    TP_ARGS(service, tuple, result, backend, took),
	    TP_STRUCT__entry(__array(char, service, QLB_NAME_MAX + 1)
			     __array(char, backend, QLB_NAME_MAX + 1)
			     __array(char, result, QLB_TRACE_WORD_MAX)
			     __array(u8, src, sizeof(struct sockaddr_in6))
			     __array(u8, dst, sizeof(struct sockaddr_in6))
			     __field(unsigned int, ms)),
	    TP_fast_assign(strscpy_pad(__entry->service, service->name, QLB_NAME_MAX + 1);
			   strscpy_pad(__entry->backend, backend ? backend->name : "",
				       QLB_NAME_MAX + 1);
			   strscpy_pad(__entry->result, qlb_event_names[result],
				       QLB_TRACE_WORD_MAX);
			   qlb_trace_endpoint(__entry->src, &tuple->src);
			   qlb_trace_endpoint(__entry->dst, &tuple->dst);
			   __entry->ms = jiffies_to_msecs(took);),
	    TP_printk("service=%s src=%pISpc dst=%pISpc result=%s backend=%s ms=%u",
		      __entry->service, __entry->src, __entry->dst, __entry->result,
		      __entry->backend, __entry->ms)
);

TRACE_EVENT(qlb_sweep,
	    TP_PROTO(unsigned int kept, unsigned int removed),
	    TP_ARGS(kept, removed),
	    TP_STRUCT__entry(__field(unsigned int, kept)
			     __field(unsigned int, removed)),
	    TP_fast_assign(__entry->kept = kept;
			   __entry->removed = removed;),
	    TP_printk("kept=%u removed=%u", __entry->kept, __entry->removed)
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH core
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
