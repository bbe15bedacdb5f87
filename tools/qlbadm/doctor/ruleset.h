/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef QLBADM_RULESET_H
#define QLBADM_RULESET_H

#include "route.h"

/* A copy of the host's nftables chains, which hold those of iptables-nft too. */

struct chain {
	uint8_t family;			/* NFPROTO_* */
	char *table, *name;
	bool forwards;			/* it is hooked to forwarded packets */
	bool drops_by_default;
	struct nlattr **rules;		/* each is a list of expressions */
	size_t n_rules;
};

struct ruleset {
	struct nl *nl;
	struct chain *chains;
	size_t n_chains;
};

/* What is known of a forwarded packet; zero stands for unknown. */
struct trial_packet {
	uint8_t family;			/* AF_INET or AF_INET6 */
	uint8_t protocol;
	struct address source, destination;
	struct device in, out;
	uint32_t ct_state;		/* one of NF_CT_STATE_BIT() */
	uint32_t ct_status;		/* IPS_* */
};

/* A kernel without nftables gives an empty ruleset. */
void ruleset_read(struct ruleset *ruleset);
void ruleset_free(struct ruleset *ruleset);
struct chain *ruleset_chain(const struct ruleset *ruleset, uint8_t family, const char *table,
			    const char *name);

/*
 * Looks @key up in a set or map. ENOENT means that it is not there, and ENODATA
 * that the set's keys are longer than the bytes @known. The caller frees @data.
 */
int ruleset_lookup(const struct ruleset *ruleset, const struct chain *chain, const char *set,
		   const uint8_t *key, size_t known, struct nlattr **data);

/* False only if the chain is sure to drop the packet, whatever its unknown parts are. */
bool ruleset_may_accept(const struct ruleset *ruleset, const struct chain *chain,
			const struct trial_packet *packet);

#endif
