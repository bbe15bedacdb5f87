/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * libqlb: mints QUIC connection IDs (CIDs) that a load balancer can route.
 * Every call is thread-safe, but for qlb_minter_free().
 */
#ifndef LIBQLB_H
#define LIBQLB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define QLB_CID_MAX	20
#define QLB_WORKERS_MAX	256
#define QLB_ERROR_LEN	256

/* The balancer's layout, under the names of its configuration. Zero what you leave out. */
struct qlb_minter_config {
	const char *format;		/* quic-lb if NULL; aws-nlb, mvfst, msquic or hmac */
	unsigned int config_id;
	unsigned int version;
	unsigned int server_id_length;
	unsigned int nonce_length;
	const char *key_file;
	bool plaintext;

	const char *server_id;		/* "0x...", "base64:..." or "from-address:IP" */
	const char *server_id_env;	/* or a variable with one of those, or bare base64 or IP */

	unsigned int workers;		/* with two or more, each CID names a worker */
};

struct qlb_minter;

/* Calls that take @error leave a message in it when they return NULL or -1. */
struct qlb_minter *qlb_minter_new(const struct qlb_minter_config *config,
				  char error[QLB_ERROR_LEN]);
void qlb_minter_free(struct qlb_minter *minter);

/* Changes layout, key or server ID, but not @workers. A failure changes nothing. */
int qlb_minter_switch(struct qlb_minter *minter, const struct qlb_minter_config *config,
		      char error[QLB_ERROR_LEN]);

/* The length for a new connection's CIDs. */
size_t qlb_minter_cid_len(struct qlb_minter *minter);

/*
 * Writes a CID of @len bytes, in the newest layout that fits: a connection may
 * keep the length that it began with. @worker is 0 if there are no workers.
 * Returns 0, or -1 with errno set:
 *   EINVAL     no layout fits @len, or there is no such worker
 *   EOVERFLOW  the key's nonces are spent; switch to another key
 */
int qlb_mint(struct qlb_minter *minter, unsigned int worker, uint8_t *cid, size_t len);

/*
 * Sends each short-header packet of an SO_REUSEPORT group to the worker that
 * its CID names. Bind the group's sockets in the order of their workers, then
 * pass any one. Keep them all open while the minter is in use: a switch updates
 * the filter, and the kernel renumbers a group that loses a socket.
 *
 * If another process has the port, that one keeps every packet until it has
 * closed its sockets, and then a thread of the library takes the port over. So
 * call this in a process that lives on, as the user that bound the sockets. It
 * fails if a third process is waiting for the port already.
 */
int qlb_minter_steer(struct qlb_minter *minter, int fd, char error[QLB_ERROR_LEN]);

/* Reads a key file, as for a shared stateless reset key. Returns 16 or 32, its length. */
int qlb_read_key_file(const char *path, uint8_t key[32], char error[QLB_ERROR_LEN]);

#ifdef __cplusplus
}
#endif

#endif
