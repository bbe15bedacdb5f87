// SPDX-License-Identifier: GPL-2.0-only
/*
 * The state file's format: JSON in the shape of qlb.yaml, with the running state
 * beside the settings. Unknown keys are ignored, so adding one needs no new version.
 */
#include <errno.h>
#include <inttypes.h>
#include <nettle/base16.h>
#include <time.h>

#include "common/model/names.h"
#include "qlbadm/file/reader.h"
#include "qlbadm/output/settings.h"
#include "snapshot.h"

#define FORMAT_VERSION	1
#define NUMBER_MAX	(UINT64_MAX / 4)

/* An older verdict is dropped. Even a stale one would spare a dead server its first check. */
#define VERDICT_AGE_MAX_MS	(5 * 60 * 1000)

struct contents {
	const struct state_file *file;
	const struct config *config;
	bool stopped;
};

/* The only clock that goes on through a reboot. */
static uint64_t wall_clock_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * 1000ULL + now.tv_nsec / 1000000;
}

static void put_flag(struct json_object *o, const char *key, bool value)
{
	if (value)
		json_put_bool(o, key, true);
}

static struct json_object *layout_json(const struct layout *l)
{
	struct json_object *o = saved_layout_json(l);

	if (l->keyed)
		json_put_text(o, "fingerprint", text_hex(l->fingerprint, sizeof(l->fingerprint)).s);
	if (l->idle_ms != NEVER)
		json_put_uint(o, "idle-ms", l->idle_ms);
	put_flag(o, "unnamed", l->unnamed);
	return o;
}

static struct json_object *backend_json(const struct backend *b)
{
	struct json_object *o = settings_json(backend_settings, b, OWN_SETTINGS);
	struct json_object *uses = b->n_id_uses ? json_put_array(o, "id-use") : NULL;

	for_each(use, b->id_uses, b->n_id_uses) {
		struct json_object *item = json_append_object(uses);

		json_put_text(item, "server-id", server_id_text(&use->id).s);
		json_put_uint(item, "idle-ms", use->idle_ms);
	}
	json_put_uint(o, "state-age-ms", b->state_age_ms);
	json_put_uint(o, "idle-ms", b->idle_ms);
	put_flag(o, "used", b->used);
	put_flag(o, "unnamed", b->unnamed);
	json_put_traits(o, &b->traits);
	if (!backend_has_verdict(b))
		return o;
	json_put_text(o, "health", health_names[b->health]);
	json_put_text(o, "cid-check", words_at(cid_check_names, b->cid_check));
	if (b->health_detail)
		json_put_text(o, "health-detail", text_escape(b->health_detail).s);
	put_flag(o, "health-stale", b->health_stale);
	return o;
}

static const char *text_of(struct json_object *o)
{
	return json_object_to_json_string_ext(o, JSON_C_TO_STRING_NOSLASHESCAPE);
}

/* Prints and frees @o, which is not empty, and begins a last member for the caller to fill. */
static void print_head(FILE *out, struct json_object *o, const char *key)
{
	const char *text = text_of(o);

	fprintf(out, "%.*s,\"%s\":{", (int)strlen(text) - 1, text, key);
	json_object_put(o);
}

/* A backend at a time, since a tree of them all would take hundreds of megabytes. */
static void print_service(FILE *out, const struct service *service)
{
	struct json_object *o = settings_json(service_settings, service, OWN_SETTINGS);
	struct json_object *layouts = json_put_array(o, "cid-layouts");

	for_each(layout, service->layouts, service->n_layouts)
		json_object_array_add(layouts, layout_json(layout));
	print_head(out, o, "backends");
	for_each(b, service->backends, service->n_backends) {
		o = backend_json(b);
		fprintf(out, "%s\n  \"%s\":%s",
			b == service->backends ? "" : ",", b->name, text_of(o));
		json_object_put(o);
	}
	fputs("}}", out);
}

static void print_contents(FILE *out, const void *arg)
{
	const struct contents *c = arg;
	struct json_object *root = settings_json(config_settings, c->config, OWN_SETTINGS);

	json_put_uint(root, "version", FORMAT_VERSION);
	json_put_text(root, "boot", c->file->boot.s);
	json_put_uint(root, "namespace", c->file->namespace);
	json_put_uint(root, "time-ms", wall_clock_ms());
	json_put_bool(root, "stopped", c->stopped);
	print_head(out, root, "services");
	for_each(service, c->config->services, c->config->n_services) {
		fprintf(out, "%s\n \"%s\":",
			service == c->config->services ? "" : ",", service->name);
		print_service(out, service);
	}
	fputs("}}\n", out);
}

void snapshot_write(struct state_file *file, const struct config *running, bool stopped)
{
	state_file_replace(file, print_contents, &(struct contents){ file, running, stopped });
}

void snapshot_take(struct state_file *file, struct nl *nl)
{
	struct config running;
	struct error err;

	if (state_read(nl, NULL, NULL, &running, &err))
		warning("the state file was not updated: %s", err.text);
	else
		snapshot_write(file, &running, false);
	config_free(&running);
}

static uint64_t read_number(const struct node *map, const char *key)
{
	const struct node *node = node_require(map, key);
	uint64_t number = 0;

	if (!text_to_uint(node_text(node, "0"), NUMBER_MAX, &number))
		node_fail(node, "is not a number");
	return number;
}

static bool read_flag(const struct node *map, const char *key)
{
	return node_bool(node_get(map, key), false);
}

static void read_running_layout(const struct node *map, const struct snapshot *snapshot,
				struct layout *l)
{
	const char *hex = node_text(node_get(map, "fingerprint"), "");
	struct base16_decode_ctx decoder;
	size_t len = sizeof(l->fingerprint);

	read_layout(map, l);
	l->remembered = true;
	l->unnamed = read_flag(map, "unnamed");
	l->idle_ms = node_get(map, "idle-ms") ?
		     read_number(map, "idle-ms") + snapshot->age_ms : NEVER;
	base16_decode_init(&decoder);
	if (l->keyed && (strlen(hex) != 2 * len ||
			 !base16_decode_update(&decoder, &len, l->fingerprint, strlen(hex), hex)))
		node_fail(map, "the fingerprint is not %zu bytes of hex", sizeof(l->fingerprint));
}

static void read_verdict(const struct node *map, struct backend *b)
{
	const char *detail = node_text(node_get(map, "health-detail"), NULL);

	b->health = node_word(node_get(map, "health"), health_names, QLB_HEALTH_UNCHECKED);
	b->cid_check = node_word(node_get(map, "cid-check"), cid_check_names, 0);
	b->health_stale = read_flag(map, "health-stale");
	b->health_detail = detail ? xstrndup(detail, QLB_TEXT_MAX) : NULL;
}

static struct traits read_traits(const struct node *map)
{
	if (!node_is_map(map))
		return (struct traits){};
	return (struct traits){
		.known = true,
		.greases = read_flag(map, "greases"),
		.cid_length = node_uint(node_require(map, "cid-length"), 0, UINT8_MAX, 0),
		.stray_answer = node_word(node_get(map, "stray-answer"), stray_answer_names, 0),
	};
}

static void read_running_backend(const struct node *map, const struct snapshot *snapshot,
				 struct backend *b)
{
	const struct node *uses;
	size_t count = node_items(node_get(map, "id-use"), &uses);

	read_name(map, b->name);
	read_backend(map, b);
	b->remembered = true;
	b->unnamed = read_flag(map, "unnamed");
	b->traits = read_traits(node_get(map, "traits"));
	b->state_age_ms = read_number(map, "state-age-ms") + snapshot->age_ms;
	for_each(use, uses, count)
		*append(b->id_uses, b->n_id_uses) = (struct id_use){
			read_server_id(node_require(use, "server-id")),
			read_number(use, "idle-ms") + snapshot->age_ms
		};

	/*
	 * A drain must not end because no packet could come, so the time of the stop
	 * is not counted as quiet. After a crash, nobody knows when the last one came.
	 */
	if (snapshot->stopped) {
		b->idle_ms = read_number(map, "idle-ms");
		b->used = read_flag(map, "used");
	}
	if (snapshot->has_verdicts)
		read_verdict(map, b);
}

/* A key that came over netlink may have no file, and then its layout cannot come back. */
static bool lacks_key_file(const struct node *layout)
{
	return node_get(layout, "fingerprint") && !node_get(layout, "key-file");
}

static void read_running_service(const struct node *map, const struct snapshot *snapshot,
				 struct service *s)
{
	const struct node *backends = node_require(map, "backends"), *layouts;
	size_t count = node_items(node_get(map, "cid-layouts"), &layouts);

	read_name(map, s->name);
	read_settings(map, service_settings, s);
	for_each(layout, layouts, count)
		if (!lacks_key_file(layout))
			read_running_layout(layout, snapshot, append(s->layouts, s->n_layouts));
	if (node_is_map(backends))
		for_each(item, backends->items, backends->count)
			read_running_backend(item, snapshot, append(s->backends, s->n_backends));
}

static void read_root(const struct node *root, const struct state_file *file,
		      struct snapshot *snapshot)
{
	uint64_t version = read_number(root, "version"), now = wall_clock_ms(), time_ms;
	struct config *config = &snapshot->config;
	const struct node *services;

	if (version != FORMAT_VERSION)
		node_fail(root, "version %" PRIu64 " is unknown to this qlbadm", version);
	services = node_require(root, "services");
	time_ms = read_number(root, "time-ms");
	snapshot->age_ms = now > time_ms ? now - time_ms : 0;
	snapshot->same_boot = !strcmp(node_text(node_require(root, "boot"), ""), file->boot.s);
	snapshot->has_verdicts = snapshot->same_boot && now >= time_ms &&
				 snapshot->age_ms <= VERDICT_AGE_MAX_MS;

	/* A namespace that is made under the name of a deleted one starts afresh. */
	if (snapshot->same_boot ? read_number(root, "namespace") != file->namespace :
				  !file->outlives_boot)
		return;
	if (root->doc->failed || !node_is_map(services))
		return;

	snapshot->stopped = read_flag(root, "stopped");
	read_settings(root, config_settings, config);
	for_each(item, services->items, services->count)
		read_running_service(item, snapshot, append(config->services, config->n_services));
	config_sort(config);
}

void snapshot_read(struct state_file *file, struct snapshot *snapshot)
{
	struct long_text path = state_file_find(file);
	struct document doc;
	struct error err;
	int ret;

	*snapshot = (struct snapshot){};
	if (!*path.s || file->damaged || file->read_error)
		return;
	ret = document_read(&doc, path.s, &err);
	if (!ret)
		read_root(&doc.root, file, snapshot);
	if (ret && ret != -EINVAL && ret != -EFBIG) {
		file->read_error = ret;
		warning("the state file cannot be read: %s", err.text);
	} else if (doc.failed) {
		config_free(&snapshot->config);
		*snapshot = (struct snapshot){};
		file->damaged = true;
		warning("the state file is ignored: %s", err.text);
	}
	document_free(&doc);
}
