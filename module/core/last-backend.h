/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLB_HINT_H
#define QLB_HINT_H

#include "service.h"

struct qlb_hints;

struct qlb_hints *qlb_hints_new(void);
void qlb_hints_free(struct qlb_hints *hints);

/* Tuples run from the client to the listener. */
void qlb_hint_set(struct qlb_hints *hints, const struct qlb_tuple *tuple,
		  const struct qlb_backend *backend);
void qlb_hint_clear(struct qlb_hints *hints, const struct qlb_tuple *tuple);
const struct qlb_backend *qlb_hint_get(struct qlb_hints *hints, const struct qlb_tuple *tuple,
				       const struct qlb_service *service);

#endif
