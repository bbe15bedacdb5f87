/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Learning each backend's "traits", which a search needs: the length of its CIDs, and how it
 * answers a CID that it does not own. See struct qlb_traits.
 */
#ifndef QLB_SEARCH_TRAITS_H
#define QLB_SEARCH_TRAITS_H

#include "core/choose.h"

/* Takes in what a health checker has found, or what was known before a stop. */
void qlb_traits_report(const struct qlb_service *service, const struct qlb_backend *backend,
		       const struct qlb_traits *reported);
/* Clears the traits when another server has taken the backend's place. */
void qlb_traits_forget(const struct qlb_backend *backend);

/* Whether a backend's long header, with a source CID of this length, could teach anything. */
bool qlb_traits_are_open(const struct qlb_backend *backend, u8 cid_len);
/*
 * Notes the CID that a backend "offers" as the source of a long header, in a reply to @request.
 * @data is the whole datagram.
 */
void qlb_traits_see_offer(const struct qlb_service *service, const struct qlb_backend *backend,
			  const struct qlb_tuple *request, const u8 *data, size_t len);
/* Learns from a client's packet that follows its tuple's pin. */
void qlb_traits_see_request(const struct qlb_plan *plan, bool greased);

/* In a search that another backend won, this one ignored @packets packets, or sent a reset. */
void qlb_traits_see_silence(const struct qlb_backend *backend, unsigned int packets);
void qlb_traits_see_reset(const struct qlb_backend *backend);
/* Doubts the backend's silence: it has sent either a reset, or an owner's repeated close. */
void qlb_traits_doubt_silence(const struct qlb_backend *backend);

bool qlb_traits_is_silent(const struct qlb_backend *backend);
/* Whether a reply of @len bytes, to datagrams of at most @asked, cannot be one of its resets. */
bool qlb_traits_rule_out_reset(const struct qlb_backend *backend, size_t len, size_t asked);
/* How many bytes of a packet the backend reads as the CID; QLB_CID_MAX if that is not known. */
u8 qlb_traits_cid_len(const struct qlb_backend *backend);
/* Whether an askable backend may get a copy now. @greased: the packet lacks QUIC's fixed bit. */
bool qlb_traits_allow_copy(const struct qlb_service *service, const struct qlb_backend *backend,
			   bool greased);

#endif
