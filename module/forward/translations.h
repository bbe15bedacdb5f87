/* SPDX-License-Identifier: GPL-2.0-only */
/* What a conntrack entry translated, kept apart from conntrack in case the entry is lost. */
#ifndef QLB_FORWARD_TRANSLATIONS_H
#define QLB_FORWARD_TRANSLATIONS_H

#include "packet.h"

struct qlb_translation {
	union {
		struct qlb_tuple request;	/* from the client to the listener */
		struct qlb_tuple reply;		/* in the record of a source */
	};
	u16 zone;
	bool assured;
	u32 deadline;			/* unless assured: when the entry was to expire */
};

struct qlb_translations *qlb_translations_new(void);
void qlb_translations_free(struct qlb_translations *all);

/* Frees the expired ones, and tells whether any are left. It may sleep. */
bool qlb_translations_expire(struct qlb_translations *all);

/* The rest needs the RCU read lock. */

/* Whether the entry's replies alone would not tell how to translate them. @from may be NULL. */
bool qlb_translation_is_needed(const struct nf_conn *ct, const struct qlb_match *from);
/* For as long as the flow may idle. @service is NULL if it has gone. */
void qlb_translation_keep(struct qlb_translations *all, const struct nf_conn *ct,
			  const struct qlb_service *service);
/* This host sends a request to a listener, and the reply will come from @server. */
void qlb_note_local_client(const struct qlb_packet *pkt, const struct qlb_backend *backend,
			   const struct qlb_endpoint *server);
/* Another balancer has been sending @request to @server. */
void qlb_note_seeded_flow(struct qlb_net *qn, const struct qlb_tuple *request,
			  const struct qlb_endpoint *server, unsigned long lifetime);
/* The reply's client asked the backend at its own address. */
void qlb_note_direct_client(const struct qlb_packet *reply);
void qlb_translation_forget(struct qlb_translations *all, const struct qlb_tuple *reply);
bool qlb_translation_find(struct qlb_translations *all, const struct qlb_tuple *reply,
			  struct qlb_translation *translation);
/* Only for a flow whose source was translated. @ends are its client and its server. */
bool qlb_translation_find_source(struct qlb_translations *all, const struct qlb_tuple *ends,
				 struct qlb_translation *translation);

/* Whether any has lately been forgotten for lack of room. */
bool qlb_translations_overflow(const struct qlb_translations *all);

#endif
