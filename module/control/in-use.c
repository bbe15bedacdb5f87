// SPDX-License-Identifier: GPL-2.0-only
/* Refusing a change that would cut live connections by accident. The force flag overrides it. */

#include "in-use.h"

int qlb_refuse_if_in_use(const struct qlb_service *service, const struct qlb_service *running,
			 struct qlb_refusal *refusal)
{
	unsigned int i;

	for (i = 0; i < QLB_CID_SLOTS; i++) {
		const struct qlb_layout *layout = running->layouts[i];
		struct qlb_use use;

		if (!layout || layout == service->layouts[i])
			continue;

		use = qlb_sum_use(&layout->stats->use);
		if (use.packets && time_before(jiffies, use.last + running->flow_timeout))
			return qlb_refuse(refusal, -EBUSY,
					  "the layout has routed traffic within flow-timeout",
					  .service = service->name, .layout = &layout->codec.spec);
	}
	return 0;
}
