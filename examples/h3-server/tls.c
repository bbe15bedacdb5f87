// SPDX-License-Identifier: GPL-2.0-only
/* TLS sessions, and the secrets that a fleet shares. */

#include <err.h>
#include <gnutls/crypto.h>
#include <ngtcp2/ngtcp2_crypto_gnutls.h>
#include <string.h>

#include "server.h"

#define PRIORITIES	"NORMAL:-VERS-ALL:+VERS-TLS1.3:%DISABLE_TLS13_COMPAT_MODE"
#define TICKET_KEY_LEN	64
#define DAY_MS		(24 * 60 * 60 * 1000)

static gnutls_certificate_credentials_t credentials;
static gnutls_priority_t priorities;
static gnutls_anti_replay_t anti_replay;
static u8 ticket_key[TICKET_KEY_LEN];

static void check(int result, const char *what)
{
	if (result < 0)
		errx(1, "%s: %s", what, gnutls_strerror(result));
}

void tls_random(void *bytes, size_t len)
{
	check(gnutls_rnd(GNUTLS_RND_RANDOM, bytes, len), "random bytes");
}

static void derive(const gnutls_datum_t *key, const char *purpose, u8 *secret, size_t len)
{
	const gnutls_datum_t info = { (u8 *)purpose, strlen(purpose) };

	check(gnutls_hkdf_expand(GNUTLS_MAC_SHA256, key, &info, secret, len), purpose);
}

static void derive_secrets(const char *path)
{
	u8 bytes[SECRET_LEN];
	gnutls_datum_t key = { bytes, sizeof(bytes) };
	char error[QLB_ERROR_LEN];

	tls_random(bytes, sizeof(bytes));
	if (path) {
		int len = qlb_read_key_file(path, bytes, error);

		if (len < 0)
			errx(1, "%s", error);
		key.size = len;
	}
	derive(&key, "stateless reset", server.reset_secret, sizeof(server.reset_secret));
	derive(&key, "retry token", server.retry_secret, sizeof(server.retry_secret));
	derive(&key, "session ticket", ticket_key, sizeof(ticket_key));
	explicit_bzero(bytes, sizeof(bytes));
}

/* No request here has an effect, so early data may be replayed. Yours may differ. */
static int allow_replay(void *data, time_t expiry, const gnutls_datum_t *key,
			const gnutls_datum_t *entry)
{
	return 0;
}

void tls_init(void)
{
	const struct options *options = &server.options;

	derive_secrets(options->reset_key_file);
	check(gnutls_certificate_allocate_credentials(&credentials), "credentials");
	check(gnutls_certificate_set_x509_key_file(credentials, options->cert, options->key,
						   GNUTLS_X509_FMT_PEM), "--cert and --key");
	check(gnutls_priority_init(&priorities, PRIORITIES, NULL), "priorities");
	check(gnutls_anti_replay_init(&anti_replay), "early data");
	gnutls_anti_replay_set_add_function(anti_replay, allow_replay);
	gnutls_anti_replay_set_window(anti_replay, DAY_MS);
}

static ngtcp2_conn *quic_of(ngtcp2_crypto_conn_ref *ref)
{
	return ((struct connection *)ref->user_data)->quic;
}

int tls_attach(struct connection *connection)
{
	const gnutls_datum_t alpn = { (u8 *)"h3", 2 }, key = { ticket_key, sizeof(ticket_key) };
	gnutls_session_t session;

	if (gnutls_init(&session, GNUTLS_SERVER | GNUTLS_ENABLE_EARLY_DATA |
			GNUTLS_NO_END_OF_EARLY_DATA))
		return -1;
	connection->tls = session;
	connection->tls_ref = (ngtcp2_crypto_conn_ref){ quic_of, connection };
	gnutls_session_set_ptr(session, &connection->tls_ref);
	gnutls_anti_replay_enable(session, anti_replay);
	ngtcp2_conn_set_tls_native_handle(connection->quic, session);

	return gnutls_priority_set(session, priorities) ||
	       gnutls_session_ticket_enable_server(session, &key) ||
	       ngtcp2_crypto_gnutls_configure_server_session(session) ||
	       gnutls_record_set_max_early_data_size(session, UINT32_MAX) ||
	       gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, credentials) ||
	       gnutls_alpn_set_protocols(session, &alpn, 1, GNUTLS_ALPN_MANDATORY);
}
