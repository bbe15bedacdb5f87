// SPDX-License-Identifier: GPL-2.0-only
/* Minting connection IDs, and finding a worker's connections by them. */

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "server.h"

struct cid_entry {
	ngtcp2_cid cid;
	struct connection *connection;
	struct cid_entry *next;
};

size_t cid_length(void)
{
	return server.minter ? qlb_minter_cid_len(server.minter) : server.options.cid_length;
}

int cid_mint(struct worker *worker, ngtcp2_cid *cid, size_t len)
{
	cid->datalen = len;
	if (server.minter)
		return qlb_mint(server.minter, worker->index, cid->data, len);
	tls_random(cid->data, len);
	return 0;
}

/* Any server with the same secret can compute it, and so end the connection. */
int cid_reset_token(const ngtcp2_cid *cid, u8 *token)
{
	return ngtcp2_crypto_generate_stateless_reset_token(token, server.reset_secret,
							    sizeof(server.reset_secret), cid);
}

int cid_issue(struct connection *connection, ngtcp2_cid *cid, size_t len, u8 *reset_token)
{
	struct worker *worker = connection->worker;

	/* Short random nonces can collide. */
	do {
		if (cid_mint(worker, cid, len))
			return -1;
	} while (cid_find(worker, cid->data, len));

	worker->cid_lengths |= 1U << len;
	return cid_reset_token(cid, reset_token) ?: cid_add(connection, cid);
}

static int compare(const void *left, const void *right)
{
	const ngtcp2_cid *a = left, *b = right;

	if (a->datalen != b->datalen)
		return a->datalen < b->datalen ? -1 : 1;
	return memcmp(a->data, b->data, a->datalen);
}

int cid_add(struct connection *connection, const ngtcp2_cid *cid)
{
	struct cid_entry *entry = malloc(sizeof(*entry));

	if (!entry)
		return -1;
	*entry = (struct cid_entry){ *cid, connection, connection->cids };
	if (!tsearch(entry, &connection->worker->cids, compare)) {
		free(entry);
		return -1;
	}
	connection->cids = entry;
	return 0;
}

/* Removes one CID of the connection, or all if @cid is NULL. */
void cid_remove(struct connection *connection, const ngtcp2_cid *cid)
{
	struct cid_entry **link = &connection->cids, *entry;

	while ((entry = *link)) {
		if (cid && !ngtcp2_cid_eq(cid, &entry->cid)) {
			link = &entry->next;
			continue;
		}
		*link = entry->next;
		tdelete(entry, &connection->worker->cids, compare);
		free(entry);
	}
}

struct connection *cid_find(struct worker *worker, const u8 *data, size_t len)
{
	struct cid_entry **found;
	ngtcp2_cid cid;

	ngtcp2_cid_init(&cid, data, len);
	found = tfind(&cid, &worker->cids, compare);
	return found ? (*found)->connection : NULL;
}

/* A short header does not give the length, and a switch of layout may have changed it. */
struct connection *cid_find_short(struct worker *worker, const u8 *data, size_t available)
{
	struct connection *connection = NULL;
	size_t len;

	for (len = 1; !connection && len <= QLB_CID_MAX && len <= available; len++) {
		if (worker->cid_lengths & 1U << len)
			connection = cid_find(worker, data, len);
	}
	return connection;
}
