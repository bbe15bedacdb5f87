/* SPDX-License-Identifier: GPL-2.0-only */
/* The backend to which each tuple was last sent, as far as a lossy cache remembers. */
#ifndef QLB_FORWARD_LAST_BACKEND_H
#define QLB_FORWARD_LAST_BACKEND_H

#include "core/service.h"

struct qlb_last_backends;

struct qlb_last_backends *qlb_last_backends_new(void);
void qlb_last_backends_free(struct qlb_last_backends *cache);

/* Tuples run from the client to the listener. */
void qlb_last_backend_set(struct qlb_last_backends *cache, const struct qlb_tuple *tuple,
			  const struct qlb_backend *backend);
const struct qlb_backend *qlb_last_backend(struct qlb_last_backends *cache,
					   const struct qlb_tuple *tuple,
					   const struct qlb_service *service);

/* The same cache notes who has asked a backend's own address. Their tuples run to the backend. */
void qlb_note_direct(struct qlb_last_backends *cache, const struct qlb_tuple *tuple);
bool qlb_is_direct(struct qlb_last_backends *cache, const struct qlb_tuple *tuple);

#endif
