// SPDX-License-Identifier: GPL-2.0-only
/*
 * Lists a Service's EndpointSlices, and then watches them from the list's version.
 *
 * A watch that ends or breaks is resumed from the last version that an event or a bookmark
 * gave. When the server has forgotten that version, or says something strange, all is listed again.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "api.h"
#include "common/util/duration.h"
#include "kubernetes.h"

#define HTTP_GONE 410
#define HTTP_TOO_MANY_REQUESTS 429

/* A slice has up to 100 endpoints by default, and 1,000 at most. */
#define PAGE_LIMIT "limit=10"
#define PAGES_MAX 4096
#define PAGE_TIMEOUT_S 60
/* The server is asked to end a watch after one to two of these, which shows that it still works. */
#define WATCH_S 30
#define WATCH_GRACE_S 15
/* A watch may be accepted and then fail at once, so only one that lasts counts as an answer. */
#define WATCH_PROOF_MS 1000
/* Watching from a version that a restored cluster has not reached gives silence, not an error. */
#define SILENCE_MAX_MS (10 * 60 * 1000)
#define ANSWER_TTL_MS 60000
#define RETRY_MAX_MS 15000
#define RETRY_AFTER_MAX_S 600

struct client {
	struct source *source;
	struct long_text path, selector;
	struct slices slices;
	bool listed;			/* the slices are whole, and can be watched */
	bool expired;			/* there has been a 410 since a watch last held */
	uint64_t heard_ms;		/* of the last list, event or bookmark */

	/* Of the request that is under way, or was the last */
	struct api_request request;
	uint64_t began_ms;
	size_t objects;
};

static int get(struct client *client, struct error *err)
{
	client->request.path = client->path.s;
	client->request.arg = client;
	client->began_ms = 0;
	client->objects = 0;
	return api_get(client->source, &client->request, err);
}

static void hand_over(struct client *client)
{
	struct members members = {};

	if (client->slices.changed) {
		slices_list_members(&client->slices, &members);
		keeper_take_answer(client->source->keeper, &members);
	}
	client->slices.changed = false;
	keeper_confirm(client->source->keeper, ANSWER_TTL_MS);
}

static int take_page(struct json_object *page, void *arg, struct error *err)
{
	struct client *client = arg;

	if (client->objects++)
		return error_set(err, -EBADMSG, "the answer is more than one list");
	return slices_read_page(&client->slices, page, err);
}

static int list_page(struct client *client, struct error *err)
{
	char next[sizeof("continue=") + sizeof(client->slices.next_page)];
	int ret;

	snprintf(next, sizeof(next), "continue=%s", client->slices.next_page);
	client->request = (struct api_request){
		.parameters = { client->selector.s, PAGE_LIMIT,
				*client->slices.next_page ? next : NULL },
		.timeout_s = PAGE_TIMEOUT_S,
		.take = take_page,
	};
	ret = get(client, err);
	return ret || client->objects ? ret : error_set(err, -EBADMSG, "the answer is empty");
}

/* Without a resourceVersion the list is the most recent, so it never goes back in time. */
static int list_all(struct client *client, struct error *err)
{
	int pages = 0, ret;

	slices_clear(&client->slices);
	do {
		if (++pages > PAGES_MAX)
			return error_set(err, -EFBIG, "the list has over %d pages", PAGES_MAX);
		ret = list_page(client, err);
	} while (!ret && *client->slices.next_page);
	if (ret)
		return ret;

	client->listed = true;
	client->heard_ms = monotonic_ms();
	client->slices.changed = true;
	hand_over(client);
	return 0;
}

static int take_event(struct json_object *event, void *arg, struct error *err)
{
	struct client *client = arg;
	int ret = slices_read_event(&client->slices, event, &client->request.status, err);

	if (ret && ret != -EREMOTE)
		client->listed = false;
	if (!ret) {
		client->objects++;
		client->heard_ms = monotonic_ms();
	}
	return ret;
}

static bool watch_has_lasted(const struct client *client)
{
	return client->began_ms && monotonic_ms() - client->began_ms >= WATCH_PROOF_MS;
}

static void note_progress(void *arg)
{
	struct client *client = arg;

	client->began_ms = client->began_ms ?: monotonic_ms();
	if (client->objects || watch_has_lasted(client))
		hand_over(client);
}

static bool can_resume(const struct client *client, int ret)
{
	return !ret || ret == -ECONNABORTED || ret == -ETIMEDOUT ||
	       client->request.status.code == HTTP_TOO_MANY_REQUESTS;
}

static int watch_changes(struct client *client, struct error *err)
{
	uint32_t timeout_s = WATCH_S + arc4random_uniform(WATCH_S);
	struct text timeout = text_format("timeoutSeconds=%u", timeout_s);
	struct long_text version = {};
	int ret;

	text_add(&version, "", "resourceVersion=%s", client->slices.version);
	client->request = (struct api_request){
		.parameters = { client->selector.s, "watch=true", "allowWatchBookmarks=true",
				version.s, timeout.s },
		.timeout_s = timeout_s + WATCH_GRACE_S,
		.take = take_event,
		.progress = note_progress,
	};
	ret = get(client, err);
	/* The last events may have come together with the end. */
	if (client->listed && client->objects)
		hand_over(client);
	if (watch_has_lasted(client) || (client->objects && !ret)) {
		client->source->failures = 0;
		client->expired = false;
	} else if (!ret && client->source->failures) {
		ret = error_set(err, -ECONNABORTED, "the API server ends each watch at once");
	}

	if (!can_resume(client, ret) || monotonic_ms() - client->heard_ms > SILENCE_MAX_MS)
		client->listed = false;
	/* A proxy may cut every quiet connection. If the server has gone, the next one tells. */
	return ret == -ECONNABORTED && watch_has_lasted(client) ? 0 : ret;
}

/* Makes one list or one watch, and returns how long to wait before the next. */
static uint64_t step(struct client *client)
{
	const struct api_status *status = &client->request.status;
	struct source *source = client->source;
	bool watching = client->listed;
	uint64_t pause_ms;
	struct error err;
	int ret = watching ? watch_changes(client, &err) : list_all(client, &err);

	if (ret == -ECANCELED || (!ret && (!watching || watch_has_lasted(client))))
		return 0;
	/* That a version or a page has expired is routine, unless it goes on. */
	if (status->code == HTTP_GONE && !client->expired) {
		client->expired = true;
		return 0;
	}
	if (ret)
		keeper_fail(source->keeper, &err);
	pause_ms = source_back_off(source, RETRY_MAX_MS);
	return MAX(pause_ms, MIN(status->retry_after_s, RETRY_AFTER_MAX_S) * 1000ULL);
}

/* qlbadm has checked the two names, but it is not the kernel's only client. */
static bool locate(struct client *client, const char *name)
{
	static const char allowed[] = "abcdefghijklmnopqrstuvwxyz0123456789-";
	int len = strspn(name, allowed);
	const char *service = name + len + 1;

	if (!len || name[len] != '/' || !*service || service[strspn(service, allowed)])
		return false;
	text_add(&client->path, "", "/apis/discovery.k8s.io/v1/namespaces/%.*s/endpointslices", len,
		 name);
	text_add(&client->selector, "", "labelSelector=kubernetes.io/service-name=%s", service);
	return true;
}

void kubernetes_follow(struct source *source)
{
	struct client client = { .source = source, .slices.question = &source->question };
	bool valid = locate(&client, source->question.kubernetes);
	uint64_t pause_ms = 0;

	if (!valid)
		keeper_fail(source->keeper, &(struct error){ "the name is not NAMESPACE/SERVICE" });
	while (source_sleep(source, pause_ms))
		pause_ms = valid ? step(&client) : RETRY_MAX_MS;
	slices_clear(&client.slices);
}
