// SPDX-License-Identifier: GPL-2.0-only
/* The input is a byte that chooses the service, the pages of an EndpointSliceList, and watch events. */

#include <sys/param.h>

#include "fuzz.h"
#include "planned.h"
#include "qlbd/discover/slices.h"

struct client {
	struct planned planned;
	struct slices slices;
	bool listed;
};

static int take(struct json_object *object, void *arg, struct error *err)
{
	struct api_status status = {};
	struct members members = {};
	struct client *client = arg;
	int ret = client->listed ? slices_read_event(&client->slices, object, &status, err) :
				   slices_read_page(&client->slices, object, err);

	if (ret || *client->slices.next_page)
		return ret;
	client->listed = true;
	slices_list_members(&client->slices, &members);
	planned_follow(&client->planned, &members);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct client client = { .slices.question = &client.planned.question };
	struct json_stream stream = { .take = take, .arg = &client };
	struct error err = {};
	size_t piece;
	int ret = 0;

	if (!len)
		return 0;
	planned_init(&client.planned, data[0], "");
	piece = data[0] & 128 ? 7 : len;
	for (size_t at = 1; !ret && at < len; at += piece)
		ret = json_stream_feed(&stream, (const char *)data + at, MIN(piece, len - at), &err);
	if (ret && !*err.text)
		insist("a refusal says why");
	json_stream_free(&stream);
	slices_clear(&client.slices);
	planned_free(&client.planned);
	return 0;
}
