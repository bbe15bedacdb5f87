/* SPDX-License-Identifier: GPL-2.0-only */
/* Handing qlbd the packets whose owner it is to search for. See sample.c. */
#ifndef QLB_PATH_SAMPLE_H
#define QLB_PATH_SAMPLE_H

#include "core/choose.h"
#include "forward/packet.h"

/* Sends the packet's first datagram to a netlink port, without sleeping. It returns an errno. */
typedef int qlb_sample_sender(const struct qlb_packet *pkt, const struct qlb_backend *backend,
			      u32 portid);

/* From now on the namespace's samples go to @socket. -EBUSY means that they go to another. */
int qlb_sampler_attach(struct qlb_net *qn, struct sock *socket, u32 portid,
		       qlb_sample_sender *send);
/* For any generic netlink socket that has been closed. */
void qlb_sampler_detach(struct qlb_net *qn, u32 portid);
/* @sampler may be NULL. */
void qlb_sampler_free(struct qlb_sampler *sampler);

/* Whether qlbd is listening, and searches for this service. */
bool qlb_service_is_sampled(const struct qlb_net *qn, const struct qlb_service *service);

/* These two are for a plan that is in doubt. The first only reads, so XDP can ask it. */
bool qlb_sample_is_due(const struct qlb_packet *pkt, const struct qlb_plan *plan);
/* It tells whether qlbd has got a copy. The packet itself goes on as planned. */
bool qlb_take_sample(const struct qlb_packet *pkt, const struct qlb_plan *plan);

#endif
