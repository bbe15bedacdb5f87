/* SPDX-License-Identifier: GPL-2.0-only */
/* Finding out what a search needs to know of each backend. See struct qlb_traits. */
#ifndef QLB_SEARCH_TRAITS_H
#define QLB_SEARCH_TRAITS_H

#include "core/choose.h"

/* What a checker has found, or what was known before a stop. */
void qlb_traits_report(const struct qlb_service *service, const struct qlb_backend *backend,
		       const struct qlb_traits *reported);
/* For a backend that is now another server. */
void qlb_traits_forget(const struct qlb_backend *backend);

/* Whether a backend's long header, with a source CID of this length, could teach anything. */
bool qlb_traits_are_open(const struct qlb_backend *backend, u8 cid_len);
/* The whole datagram of such a header, on its way back along @request. */
void qlb_traits_see_offer(const struct qlb_service *service, const struct qlb_backend *backend,
			  const struct qlb_tuple *request, const u8 *data, size_t len);
/* A client's packet that follows its tuple's pin. */
void qlb_traits_see_request(const struct qlb_plan *plan, bool greased);

/* In a search that another won, the backend ignored so many packets, or else answered. */
void qlb_traits_see_silence(const struct qlb_backend *backend, unsigned int packets);
void qlb_traits_see_reset(const struct qlb_backend *backend);
/* It repeated a tail, which an owner does too when it has closed the connection. */
void qlb_traits_doubt_silence(const struct qlb_backend *backend);

bool qlb_traits_is_silent(const struct qlb_backend *backend);
/* Whether a reply of @len bytes, to datagrams of at most @asked, cannot be one of its resets. */
bool qlb_traits_rule_out_reset(const struct qlb_backend *backend, size_t len, size_t asked);
/* How many of a packet's bytes it takes for the CID, at most. */
u8 qlb_traits_cid_len(const struct qlb_backend *backend);
/* For one of the service's askable backends: whether it may be sent such a packet now. */
bool qlb_traits_allow_copy(const struct qlb_service *service, const struct qlb_backend *backend,
			   bool greased);

#endif
