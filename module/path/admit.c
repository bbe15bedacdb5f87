// SPDX-License-Identifier: GPL-2.0-only
/* Health checks that go through a listener, and so bypass the choice of a backend. */

#include "admit.h"
#include "forward/count.h"
#include "forward/forward.h"

unsigned int qlb_forward_probe(struct qlb_packet *pkt)
{
	const struct qlb_backend *backend;

	/* The mark has the backend's zone. Outside nat mode, that follows from its number. */
	backend = qlb_backend_by_number(pkt->service, pkt->skb->mark - pkt->config->zone_min);
	return backend ? qlb_forward(pkt, backend) : qlb_drop(pkt, QLB_DROP_NO_BACKEND);
}
