// SPDX-License-Identifier: GPL-2.0-only
/* Asks the module for a service's samples while it has backends to ask, and hands them out. */
#include <errno.h>
#include <search.h>
#include <stdlib.h>

#include "../../../module/rules/settings.h"
#include "line.h"
#include "search.h"
#include "searcher.h"

/* How long a count waits for others to share its report. */
#define REPORT_DELAY_MS 100
#define RETRY_MS 1000

struct searcher {
	char name[QLB_NAME_MAX + 1];	/* first, so that the table can compare searchers */
	struct searches searches;
	struct event *reporter;
	bool roster_changed;
	bool failing;			/* and that has been said */
};

static void *searchers;			/* a tsearch() tree */

static int compare_names(const void *a, const void *b)
{
	return strcmp(a, b);
}

static void take_sample(const struct sample *sample)
{
	struct searcher **searcher = tfind(sample->service, &searchers, compare_names);

	if (searcher && (*searcher)->searches.report.cid_length)
		searches_take(&(*searcher)->searches, sample);
}

static void send_report(struct searcher *searcher, const struct search_result *result)
{
	struct search_report *report = &searcher->searches.report;
	struct error err;
	int ret;

	if (searcher->roster_changed)
		report->cid_length = roster_cid_length(&searcher->searches.roster);
	searcher->roster_changed = false;

	ret = channel_open(take_sample, &err) ?:
	      channel_report(searcher->name, report, result, &err);
	/* The service or the module has gone, and the searcher is about to. */
	if (ret && ret != -ENOENT && !searcher->failing)
		warning("cannot search for %s: %s; trying again", searcher->name, err.text);
	searcher->failing = ret;
	if (ret)
		loop_arm(searcher->reporter, RETRY_MS);
}

static void report_now(int fd, short what, void *arg)
{
	send_report(arg, NULL);
}

static void tell(struct searches *searches, const struct search_result *result)
{
	size_t offset = offsetof(struct searcher, searches);
	struct searcher *searcher = (void *)((char *)searches - offset);

	if (result)
		send_report(searcher, result);
	else if (!evtimer_pending(searcher->reporter, NULL))
		loop_arm(searcher->reporter, REPORT_DELAY_MS);
}

unsigned int searchers_init(uint64_t file_limit)
{
	return lines_init(file_limit);
}

bool searchers_exist(void)
{
	return searchers;
}

static struct searcher *searcher_new(const struct service *service)
{
	struct searcher *searcher = xcalloc(1, sizeof(*searcher));

	memcpy(searcher->name, service->name, sizeof(searcher->name));
	searches_init(&searcher->searches);
	searcher->searches.tell = tell;
	searcher->reporter = loop_timer(LOOP_NEW_WORK, report_now, searcher);
	checked(tsearch(searcher, &searchers, compare_names));
	return searcher;
}

struct searcher *searcher_follow(struct searcher *searcher, const struct service *service)
{
	if (!service->n_listen ||
	    !qlb_mode_leaves_search_to_qlbd(service->mode, service->owner_search)) {
		searcher_free(searcher);
		return NULL;
	}

	searcher = searcher ?: searcher_new(service);
	searches_clear(&searcher->searches);
	roster_follow(&searcher->searches.roster, service);
	searcher->roster_changed = true;
	send_report(searcher, NULL);
	return searcher;
}

void searcher_note(struct searcher *searcher, const struct backend *backend,
		   const struct traits *traits, enum qlb_cid_check cid_check)
{
	if (!searcher || !roster_note(&searcher->searches.roster, backend, traits, cid_check))
		return;
	searcher->roster_changed = true;
	loop_arm(searcher->reporter, 0);
}

void searcher_free(struct searcher *searcher)
{
	if (!searcher)
		return;
	searches_clear(&searcher->searches);
	roster_free(&searcher->searches.roster);
	loop_forget(searcher->reporter);
	tdelete(searcher, &searchers, compare_names);
	free(searcher);
	if (!searchers)
		channel_close();
}
