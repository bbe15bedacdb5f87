// SPDX-License-Identifier: GPL-2.0-only
/* libqlb-units CASE: runs one test of libqlb, in a scratch directory and a network namespace. */

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../tools/libqlb/nonce.h"
#include "../../tools/libqlb/recipe.h"

#define ARRAY_SIZE(array)	(sizeof(array) / sizeof(*(array)))
#define CHECK(condition)	((condition) ? (void)0 : fail(__LINE__, #condition))

#define KEY_A		"000102030405060708090a0b0c0d0e0f"
#define KEY_B		"f0e0d0c0b0a090807060504030201000"
#define WORKERS		4
#define THREADS		4
#define PER_THREAD	50000
#define NOBODY		65534

#define QUIC_LB(id, nonce, key) { .config_id = id, .server_id_length = 4, .nonce_length = nonce, \
				  .key_file = key, .plaintext = !key, .server_id = "0x5c1e0001" }

static const struct qlb_minter_config formats[] = {
	QUIC_LB(0, 4, NULL),
	QUIC_LB(1, 8, "a.key"),
	QUIC_LB(6, 12, "b.key"),
	{ .format = "aws-nlb", .server_id = "base64:ASNFZ4mrze8=" },
	{ .format = "mvfst", .version = 1, .server_id = "0xa5c3" },
	{ .format = "mvfst", .version = 2, .server_id = "0xc35a96" },
	{ .format = "mvfst", .version = 3, .server_id = "0XDEADBEEF" },
	{ .format = "msquic", .server_id = "0xc000020b" },
	{ .format = "hmac", .config_id = 2, .key_file = "long.key", .server_id = "0x1234" },
};

static char error[QLB_ERROR_LEN];

static void fail(int line, const char *condition)
{
	errx(1, "line %d: %s does not hold; the last error was \"%s\"", line, condition, error);
}

static void write_file(const char *path, const char *text, size_t len)
{
	FILE *file = fopen(path, "w");

	CHECK(file && fwrite(text, 1, len, file) == len && !fclose(file));
}

static void write_text(const char *path, const char *text)
{
	write_file(path, text, strlen(text));
}

static struct qlb_minter *minter_for(const struct qlb_minter_config *config)
{
	struct qlb_minter *minter = qlb_minter_new(config, error);

	CHECK(minter);
	return minter;
}

/* Whether a balancer with @config would route a CID of @len bytes from @minter. */
static bool routes(struct qlb_minter *minter, size_t len, const struct qlb_minter_config *config)
{
	struct qlb_recipe *recipe = qlb_recipe_new(config, error);
	struct qlb_server_id id;
	u8 cid[QLB_CID_MAX];
	bool routed;

	CHECK(recipe && !qlb_mint(minter, config->workers ? config->workers - 1 : 0, cid, len));
	routed = qlb_cid_decode(&recipe->layout, cid, len, &id) &&
		 qlb_server_id_equal(&id, &recipe->server_id);
	qlb_recipe_free(recipe);
	return routed;
}

static void mints_every_format(void)
{
	static const u8 lengths[][ARRAY_SIZE(formats)] = {
		{ 9, 13, 17, 17, 8, 8, 8, 14, 12 },
		{ 9, 14, 18, 17, 8, 8, 8, 14, 12 },	/* with workers */
	};
	unsigned int i, steered;

	for (i = 0; i < ARRAY_SIZE(formats); i++) {
		for (steered = 0; steered < 2; steered++) {
			struct qlb_minter_config config = formats[i];
			struct qlb_minter *minter;

			config.workers = steered * QLB_WORKERS_MAX;
			minter = minter_for(&config);
			CHECK(qlb_minter_cid_len(minter) == lengths[steered][i]);
			CHECK(routes(minter, lengths[steered][i], &config));
			qlb_minter_free(minter);
		}
	}
}

/* So short that 200,000 random nonces would repeat 99 times in 100. */
static const struct qlb_minter_config short_nonce = QUIC_LB(0, 4, "a.key");
static u8 (*minted)[PER_THREAD][QLB_CID_MAX];
static struct qlb_minter *shared;

static void *mint_many(void *cids)
{
	unsigned int i;

	for (i = 0; i < PER_THREAD; i++) {
		CHECK(!qlb_mint(shared, 0, (u8 *)cids + i * QLB_CID_MAX, 9));
		if (!(i % 1000))
			CHECK(!qlb_minter_switch(shared, &short_nonce, error));
	}
	return NULL;
}

static int compare_cids(const void *a, const void *b)
{
	return memcmp(a, b, QLB_CID_MAX);
}

/* Half mint in threads and half in forked children, and all reload the key as they go. */
static void nonces_never_repeat(void)
{
	pthread_t threads[THREADS];
	u8 (*all)[QLB_CID_MAX];
	int i, status;

	minted = mmap(NULL, THREADS * sizeof(*minted), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(minted != MAP_FAILED);
	shared = minter_for(&short_nonce);
	for (i = 0; i < THREADS / 2; i++) {
		if (!fork())
			_exit(!!mint_many(minted[i]));
	}
	for (; i < THREADS; i++)
		CHECK(!pthread_create(&threads[i], NULL, mint_many, minted[i]));
	for (i = 0; i < THREADS / 2; i++) {
		CHECK(wait(&status) > 0 && !status);
		CHECK(!pthread_join(threads[THREADS / 2 + i], NULL));
	}

	all = (void *)minted;
	qsort(all, THREADS * PER_THREAD, sizeof(*all), compare_cids);
	for (i = 1; i < THREADS * PER_THREAD; i++)
		CHECK(compare_cids(all[i - 1], all[i]));
}

static void nonces_run_out(void)
{
	struct qlb_nonces nonces, restarted;
	u8 opening[4], nonce[4];
	u64 first;

	CHECK(!qlb_nonces_init(&nonces) && !qlb_nonces_init(&restarted));
	CHECK(nonces.start != restarted.start);
	CHECK(!qlb_nonces_enrol(&nonces, (u8 *)"keyA", &first));
	CHECK(!qlb_nonces_next(&nonces, first, opening, 4));

	*nonces.issued = UINT32_MAX;
	CHECK(!qlb_nonces_next(&nonces, first, nonce, 4) && memcmp(nonce, opening, 4));
	CHECK(qlb_nonces_next(&nonces, first, nonce, 4) && errno == EOVERFLOW);

	CHECK(!qlb_nonces_enrol(&nonces, (u8 *)"keyB", &first));
	CHECK(!qlb_nonces_next(&nonces, first, nonce, 4));
	CHECK(!qlb_nonces_enrol(&nonces, (u8 *)"keyA", &first));
	CHECK(qlb_nonces_next(&nonces, first, nonce, 4) && errno == EOVERFLOW);
}

/* A counter in the clear would link a client's CIDs: every bit must flip half the time. */
static void plaintext_nonces_are_unrelated(void)
{
	struct qlb_minter *minter = minter_for(&formats[0]);
	unsigned int flips[32] = {}, i, bit;
	u8 cids[2][9] = {};

	for (i = 0; i < 1000; i++) {
		CHECK(!qlb_mint(minter, 0, cids[i & 1], 9));
		for (bit = 0; bit < 32; bit++)
			flips[bit] += (cids[0][5 + bit / 8] ^ cids[1][5 + bit / 8]) >> bit % 8 & 1;
	}
	for (bit = 0; bit < 32; bit++)
		CHECK(flips[bit] > 350 && flips[bit] < 650);
}

static void switches_key_and_layout(void)
{
	const struct qlb_minter_config first = QUIC_LB(0, 8, "a.key");
	const struct qlb_minter_config rekeyed = QUIC_LB(0, 8, "b.key");
	const struct qlb_minter_config longer = QUIC_LB(1, 12, "a.key");
	const struct qlb_minter_config broken = QUIC_LB(2, 8, "absent.key");
	struct qlb_minter *minter = minter_for(&first);
	u8 cid[QLB_CID_MAX];

	CHECK(!qlb_minter_switch(minter, &rekeyed, error));
	CHECK(routes(minter, 13, &rekeyed) && !routes(minter, 13, &first));
	CHECK(qlb_minter_switch(minter, &broken, error) && routes(minter, 13, &rekeyed));

	/* Connections keep their length, in the newest layout that fits it. */
	CHECK(!qlb_minter_switch(minter, &longer, error) && qlb_minter_cid_len(minter) == 17);
	CHECK(routes(minter, 17, &longer) && routes(minter, 13, &rekeyed));
	CHECK(!qlb_minter_switch(minter, &first, error) && qlb_minter_cid_len(minter) == 13);
	CHECK(routes(minter, 17, &first) && routes(minter, 13, &first));

	CHECK(qlb_mint(minter, 0, cid, 12) && errno == EINVAL);
	CHECK(qlb_mint(minter, 0, cid, 21) && errno == EINVAL);
	CHECK(qlb_mint(minter, 1, cid, 13) && errno == EINVAL);
}

static void reads_key_files_as_saved(void)
{
	static const char *const same[] = {
		KEY_A, KEY_A "\n", KEY_A "\r\n", "\xef\xbb\xbf" KEY_A "\r\n", "0x" KEY_A,
		"\n\r\n  " KEY_A " \t\n\n", "000102030405060708090A0B0C0D0E0F\n",
	};
	static const char *const refused[][2] = {
		{ "", "empty" }, { "\r\n\n", "empty" }, { KEY_A "0\n", "length" },
		{ "0001\n", "length" }, { KEY_A "\n" KEY_B "\n", "one line" },
		{ "AAECAwQFBgcICQoLDA0ODw==\n", "hex" },
	};
	u8 key[32];
	size_t i;

	for (i = 0; i < ARRAY_SIZE(same); i++) {
		write_text("key", same[i]);
		CHECK(qlb_read_key_file("key", key, error) == 16);
		CHECK(!memcmp(key, "\0\1\2\3\4\5\6\7\10\11\12\13\14\15\16\17", 16));
	}
	for (i = 0; i < ARRAY_SIZE(refused); i++) {
		write_text("key", refused[i][0]);
		CHECK(qlb_read_key_file("key", key, error) < 0 && strstr(error, refused[i][1]));
		CHECK(!strstr(error, "0001"));
	}
	write_file("key", "\xff\xfe\x30\0\x30\0", 6);
	CHECK(qlb_read_key_file("key", key, error) < 0 && strstr(error, "UTF-16"));
	CHECK(qlb_read_key_file("/dev/zero", key, error) < 0 && strstr(error, "too large"));
	CHECK(qlb_read_key_file(".", key, error) < 0 && strstr(error, "directory"));
}

static void reads_server_id_from_environment(void)
{
	static const char *const values[][2] = {
		{ "ASNFZ4mrze8=", "0x0123456789abcdef" },
		{ "base64:ASNFZ4mrze8=", "0x0123456789abcdef" },
		{ "0x0123456789ABCDEF\n", "0x0123456789abcdef" },
		{ "0xAAAAAAAAA=", "0xd310000000000000" },
		{ "10.0.0.11", "0x000000000a00000b" },
		{ "::ffff:10.0.0.11", "0x000000000a00000b" },
		{ "from-address:10.0.0.11", "0x000000000a00000b" },
		{ "FD00:0::11", "0x73d3f6c53571ddee" },
	};
	const struct qlb_minter_config config = { .format = "aws-nlb", .server_id_env = "POD_ID" };
	struct qlb_minter_config balancer = { .format = "aws-nlb" };
	size_t i;

	CHECK(!qlb_minter_new(&config, error) && strstr(error, "POD_ID is not set"));
	setenv("POD_ID", "", 1);
	CHECK(!qlb_minter_new(&config, error) && strstr(error, "POD_ID is empty"));
	setenv("POD_ID", "10.0.0.11,fd00::11", 1);
	CHECK(!qlb_minter_new(&config, error) && strstr(error, "one IP address"));
	for (i = 0; i < ARRAY_SIZE(values); i++) {
		setenv("POD_ID", values[i][0], 1);
		balancer.server_id = values[i][1];
		CHECK(routes(minter_for(&config), 17, &balancer));
	}
}

static void refusals_name_the_cause(void)
{
	static const struct {
		struct qlb_minter_config config;
		const char *cause;
	} cases[] = {
		{ QUIC_LB(7, 8, NULL), "config-id" },
		{ QUIC_LB(256, 8, NULL), "config-id" },
		{ QUIC_LB(0, 8, "absent.key"), "absent.key: No such file" },
		{ QUIC_LB(0, 8, "long.key"), "16 bytes" },
		{ { .server_id_length = 4, .nonce_length = 8 }, "key-file or plaintext" },
		{ { .key_file = "a.key", .plaintext = true }, "exclude" },
		{ { .format = "katran" }, "format must be" },
		{ { .format = "msquic" }, "server-id" },
		{ { .format = "msquic", .server_id = "1234" }, "bare number" },
		{ { .format = "msquic", .server_id = "0x123" }, "two hex digits" },
		{ { .format = "msquic", .server_id = "base64:!" }, "base64" },
		{ { .format = "msquic", .server_id = "from-address" }, "one IP address" },
		{ { .format = "msquic", .server_id = "from-address:10.0.0.1:443" }, "without a port" },
		{ { .format = "msquic", .server_id = "0x1234" }, "has 2 bytes" },
		{ { .format = "msquic", .server_id = "0x01020304", .workers = 257 }, "256" },
		{ { .server_id_length = 1, .nonce_length = 18, .key_file = "a.key",
		    .server_id = "0x01", .workers = 2 }, "worker byte" },
	};
	size_t i;

	for (i = 0; i < ARRAY_SIZE(cases); i++)
		CHECK(!qlb_minter_new(&cases[i].config, error) && strstr(error, cases[i].cause));
}

struct group {
	struct pollfd sockets[WORKERS];
	struct sockaddr_in address;
};

static void bind_group(struct group *group)
{
	socklen_t len = sizeof(group->address);
	int i, on = 1;

	group->address = (struct sockaddr_in){ AF_INET, 0, { htonl(INADDR_LOOPBACK) }, {} };
	for (i = 0; i < WORKERS; i++) {
		int fd = socket(AF_INET, SOCK_DGRAM, 0);

		CHECK(!setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &on, sizeof(on)));
		CHECK(!bind(fd, &group->address, len) && !getsockname(fd, &group->address, &len));
		group->sockets[i] = (struct pollfd){ .fd = fd, .events = POLLIN };
	}
}

/* Sends from a new port each time. */
static int receiver_of(struct group *group, u8 *packet, size_t len)
{
	int i = 0, fd = socket(AF_INET, SOCK_DGRAM, 0);

	CHECK(sendto(fd, packet, len, 0, &group->address, sizeof(group->address)) > 0);
	CHECK(poll(group->sockets, WORKERS, 20000) == 1);
	while (!group->sockets[i].revents)
		i++;
	CHECK(recv(group->sockets[i].fd, packet, len, 0) > 0 && !close(fd));
	return i;
}

static void check_steering(struct group *group, struct qlb_minter *minter, size_t len)
{
	u8 packet[40] = { 0x40 };
	int i;

	for (i = 0; i < 4 * WORKERS; i++) {
		CHECK(!qlb_mint(minter, i % WORKERS, packet + 1, len));
		CHECK(receiver_of(group, packet, sizeof(packet)) == i % WORKERS);
	}
}

static void steers_without_privilege(void)
{
	u8 long_header[40] = { 0xc0 };
	struct qlb_minter *minter = NULL;
	unsigned int i, reached = 0;
	struct group group;

	CHECK(getuid() || !setuid(NOBODY));
	bind_group(&group);
	for (i = 0; i < ARRAY_SIZE(formats); i++) {
		struct qlb_minter_config config = formats[i];

		config.workers = WORKERS;
		if (minter) {
			CHECK(!qlb_minter_switch(minter, &config, error));
		} else {
			minter = minter_for(&config);
			CHECK(!qlb_minter_steer(minter, group.sockets[0].fd, error));
		}
		check_steering(&group, minter, qlb_minter_cid_len(minter));
		/* So far the slots differ, and the first layout's connections go on. */
		if (i < 3)
			check_steering(&group, minter, 9);
	}

	for (i = 0; i < 200; i++)
		reached |= 1 << receiver_of(&group, long_header, sizeof(long_header));
	CHECK(reached == (1 << WORKERS) - 1);
}

/* Binds @count more sockets to the group's address, and has a new minter steer them. */
static struct qlb_minter *follow(const struct group *group, int *fds, unsigned int count)
{
	struct qlb_minter_config config = formats[0];
	struct qlb_minter *minter;
	unsigned int i;
	int on = 1;

	for (i = 0; i < count; i++) {
		fds[i] = socket(AF_INET, SOCK_DGRAM, 0);
		CHECK(!setsockopt(fds[i], SOL_SOCKET, SO_REUSEPORT, &on, sizeof(on)));
		CHECK(!bind(fds[i], &group->address, sizeof(group->address)));
	}
	config.workers = count;
	minter = minter_for(&config);
	return qlb_minter_steer(minter, fds[0], error) ? NULL : minter;
}

/* Resends, as a client would, until each worker has its packet. No other worker may get it. */
static void await_steering(const struct group *group, struct qlb_minter *minter, const int *fds,
			   unsigned int count)
{
	int sender = socket(AF_INET, SOCK_DGRAM, 0);
	struct pollfd sockets[2 * WORKERS];
	u8 packet[40] = { 0x40 };
	unsigned int i, tries;

	for (i = 0; i < count; i++)
		sockets[i] = (struct pollfd){ .fd = fds[i], .events = POLLIN };
	for (i = 0; i < count; i++) {
		CHECK(!qlb_mint(minter, i, packet + 1, qlb_minter_cid_len(minter)));
		for (tries = 0; !poll(sockets, count, tries ? 100 : 0); tries++)
			CHECK(tries < 200 && sendto(sender, packet, sizeof(packet), 0, &group->address,
						    sizeof(group->address)) > 0);
		CHECK(poll(sockets, count, 0) == 1 && sockets[i].revents);
		while (recv(fds[i], packet, sizeof(packet), MSG_DONTWAIT) > 0)
			continue;
	}
	close(sender);
}

/* Each set of sockets stands for a process: as many workers as before, then more, then fewer. */
static void takes_over_a_port(void)
{
	static const unsigned int counts[] = { WORKERS, WORKERS, WORKERS + 3, 2 };
	struct qlb_minter_config config = formats[0];
	int fds[ARRAY_SIZE(counts)][2 * WORKERS], third[2];
	struct qlb_minter *old, *new;
	u8 long_header[40] = { 0xc0 };
	struct group group;
	unsigned int i, n;

	CHECK(getuid() || !setuid(NOBODY));
	bind_group(&group);
	for (i = 0; i < WORKERS; i++)
		fds[0][i] = group.sockets[i].fd;
	config.workers = WORKERS;
	old = minter_for(&config);
	CHECK(!qlb_minter_steer(old, fds[0][0], error));

	for (n = 1; n < ARRAY_SIZE(counts); n++, old = new) {
		new = follow(&group, fds[n], counts[n]);
		CHECK(new);
		CHECK(!follow(&group, third, 2) && strstr(error, "already waits"));
		CHECK(!close(third[0]) && !close(third[1]));
		await_steering(&group, old, fds[n - 1], counts[n - 1]);
		for (i = 0; n == 1 && i < 100; i++)
			receiver_of(&group, long_header, sizeof(long_header));

		qlb_minter_free(old);
		for (i = 0; i < counts[n - 1]; i++)
			CHECK(!close(fds[n - 1][(i + n) % counts[n - 1]]));
		await_steering(&group, new, fds[n], counts[n]);
	}
}

#define CASE(function) { #function, function }

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	CASE(mints_every_format),
	CASE(nonces_never_repeat),
	CASE(nonces_run_out),
	CASE(plaintext_nonces_are_unrelated),
	CASE(switches_key_and_layout),
	CASE(reads_key_files_as_saved),
	CASE(reads_server_id_from_environment),
	CASE(refusals_name_the_cause),
	CASE(steers_without_privilege),
	CASE(takes_over_a_port),
};

int main(int argc, char **argv)
{
	size_t i;

	for (i = 0; argc == 2 && i < ARRAY_SIZE(cases); i++) {
		if (strcmp(cases[i].name, argv[1]))
			continue;
		write_text("a.key", KEY_A);
		write_text("b.key", KEY_B);
		write_text("long.key", KEY_A KEY_B);
		cases[i].run();
		return 0;
	}
	errx(2, "no such case");
}
