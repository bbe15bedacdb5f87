// SPDX-License-Identifier: GPL-2.0-only
/*
 * Turning the changes of records into events for "qlbadm monitor --flows".
 *
 * Where conntrack translates, a flow is its translation, since only that knows the source that the
 * backend sees. In the other modes a flow is its pin. An event waits in the queue of its record's
 * shard, which keeps a flow's events in order and takes no lock. A full queue only counts.
 */

#include <linux/slab.h>
#include <linux/timekeeping.h>

#include "journal.h"
#include "observers.h"

#define QUEUE_LENGTH_MAX	8192

/* An event that is being described. */
struct report {
	enum qlb_flow_action action;
	enum qlb_flow_reason reason;
	const struct qlb_service *service;
	const struct qlb_backend *backend;
	const struct qlb_tuple *request;
	const struct qlb_endpoint *source, *former_client;
	u32 idle;
};

static void enqueue(struct qlb_flows *flows, unsigned int shard, const struct report *report)
{
	/* Pairs with watch() in netlink/journal.c. */
	struct qlb_journal *journal = smp_load_acquire(&flows->journal);
	struct qlb_flow_event *event = NULL;
	struct qlb_journal_queue *queue;

	if (!journal)
		return;

	queue = &journal->queues[shard];
	if (atomic_read(&queue->length) < QUEUE_LENGTH_MAX)
		event = kzalloc(sizeof(*event), GFP_ATOMIC | __GFP_NOWARN);
	if (!event) {
		atomic_inc(&queue->dropped);
		return;
	}
	event->time_ns = ktime_get_real_ns();
	event->action = report->action;
	event->reason = report->reason;
	event->request = *report->request;
	event->idle = report->idle;
	if (report->source)
		event->source = *report->source;
	if (report->former_client)
		event->former_client = *report->former_client;
	strscpy(event->service, report->service->name, sizeof(event->service));
	if (report->backend)
		strscpy(event->backend, report->backend->name, sizeof(event->backend));
	atomic_inc(&queue->length);
	llist_add(&event->node, &queue->events);
}

/* How a pin came by its backend. Only a handshake's pin is opening and has no CID settled. */
static enum qlb_flow_reason origin_of(const struct qlb_pin_notes *notes, enum qlb_standing standing,
				      bool midstream)
{
	if (READ_ONCE(notes->made_by) == QLB_MADE_BY_SEARCH)
		return QLB_FLOW_REASON_SEARCHED;
	if (READ_ONCE(notes->made_by) == QLB_MADE_BY_REBINDING)
		return QLB_FLOW_REASON_REBINDING;
	if (midstream)
		return QLB_FLOW_REASON_HASHED;
	if (standing == QLB_OPENING && READ_ONCE(notes->settled))
		return QLB_FLOW_REASON_LEARNED;
	if (standing == QLB_OPENING || READ_ONCE(notes->handshake_end))
		return QLB_FLOW_REASON_HANDSHAKE;
	return QLB_FLOW_REASON_RESTORED;
}

/* What the state of a flow says of its end, or else @reason. */
static enum qlb_flow_reason end_of(const struct qlb_backend *backend, const struct qlb_claim *claim,
				   bool closed, enum qlb_flow_reason reason)
{
	if (closed)
		return QLB_FLOW_REASON_CLOSED;
	if (!backend)
		return QLB_FLOW_REASON_BACKEND_GONE;
	if (!qlb_claim_has_expired(claim))
		return reason;
	if (qlb_backend_is_unhealthy(backend))
		return QLB_FLOW_REASON_BACKEND_UNHEALTHY;
	return claim->standing == QLB_PROVEN ? QLB_FLOW_REASON_IDLE : QLB_FLOW_REASON_INCOMPLETE;
}

/* The service of a tuple's own pin. It is NULL for a CID's, and once the service has gone. */
static const struct qlb_service *service_of_pin(const struct qlb_flow *flow)
{
	const struct qlb_flow_key *key = &flow->request.key;

	/* A pin without a port is one that hide-rebinding keeps for itself. */
	if (key->variant || !key->tuple.src.port)
		return NULL;
	return rcu_dereference(flow->account->service);
}

static bool is_translated(const struct qlb_service *service, const struct qlb_flow *flow)
{
	return qlb_mode_uses_conntrack(service->set.mode, flow->request.key.tuple.dst.protocol);
}

/* A reset leaves no note, but gives a proven pin less time than an open connection has. */
static bool has_closed(const struct qlb_flow *flow)
{
	return qlb_flow_is_tcp(flow) &&
	       (READ_ONCE(flow->notes.closing) ||
		(flow->pin.standing == QLB_PROVEN &&
		 READ_ONCE(flow->pin.lifetime) < QLB_TCP_IDLE_MAX));
}

void qlb_journal_pin_end(struct qlb_flows *flows, const struct qlb_flow *flow,
			 enum qlb_flow_reason reason)
{
	const struct qlb_service *service = service_of_pin(flow);
	const struct qlb_tuple *request = &flow->request.key.tuple;
	const struct qlb_backend *backend;

	if (!service || flow->pin.quota == QLB_NO_QUOTA || is_translated(service, flow))
		return;

	backend = qlb_backend_by_ref(service, flow->ref);
	enqueue(flows, flow->shard, &(struct report){
		QLB_FLOW_ACTION_END, end_of(backend, &flow->pin, has_closed(flow), reason), service,
		backend, request, &request->src, .idle = qlb_claim_idle(&flow->pin)
	});
}

/* The source by which @backend knows the record's client, if this record tells. */
static const struct qlb_endpoint *source_at(const struct qlb_flows *flows,
					    const struct qlb_service *service,
					    const struct qlb_flow *flow,
					    const struct qlb_backend *backend)
{
	const struct qlb_config *config = rcu_dereference(*flows->config);

	if (!is_translated(service, flow))
		return &flow->request.key.tuple.src;
	return flow->translates && qlb_flow_backend(config, flow, &service) == backend ?
	       &flow->reply.key.tuple.dst : NULL;
}

void qlb_journal_pin(struct qlb_flows *flows, const struct qlb_flow *flow,
		     const struct qlb_new_pin *pin)
{
	struct report report = {
		.service = service_of_pin(flow), .request = &flow->request.key.tuple
	};
	const struct qlb_backend *before;

	/* A hidden rebinding is reported with its translation. */
	if (!report.service || pin->keeps_notes || pin->notes.made_by == QLB_MADE_BY_REBINDING)
		return;

	before = qlb_pin_backend(report.service, flow);
	report.backend = qlb_backend_by_ref(report.service, pin->ref);
	report.reason = origin_of(&pin->notes, pin->standing, pin->midstream);
	report.source = source_at(flows, report.service, flow, report.backend);
	if (!before)
		qlb_journal_pin_end(flows, flow, QLB_FLOW_REASON_REPLACED);

	/* A search or a learned CID finds a connection that began on another tuple. */
	if ((before && before != report.backend) || report.reason == QLB_FLOW_REASON_SEARCHED ||
	    report.reason == QLB_FLOW_REASON_LEARNED)
		report.action = QLB_FLOW_ACTION_MOVE;
	else if (!before && !is_translated(report.service, flow))
		report.action = QLB_FLOW_ACTION_BEGIN;
	else
		return;
	enqueue(flows, flow->shard, &report);
}

/* Its service is NULL if the flow is no service's. */
static struct report describe_translation(const struct qlb_flows *flows,
					  const struct qlb_flow *flow)
{
	struct report report = {
		.request = &flow->request.key.tuple, .source = &flow->reply.key.tuple.dst
	};

	report.backend = qlb_flow_backend(rcu_dereference(*flows->config), flow, &report.service);
	report.service = rcu_dereference(flow->account->service);
	return report;
}

/* It is @late if it was made for a search's copy or a guess, or its backend has come back. */
void qlb_journal_translation(struct qlb_flows *flows, const struct qlb_flow *flow, bool late)
{
	struct report report = describe_translation(flows, flow);
	const struct qlb_flow *first = qlb_flow_of_tuple(flows, report.request);
	/* The tuple's pin may be in another shard's record, which this does not lock. */
	bool midstream = first && data_race(first->marks) & QLB_MARK_MIDSTREAM;

	if (!report.service)
		return;

	if (!late && flow->translation.standing == QLB_PROVEN)
		report.reason = QLB_FLOW_REASON_RESTORED;
	else if (report.backend && qlb_pin_backend(report.service, first) == report.backend)
		report.reason = origin_of(&first->notes, qlb_claim_standing(&first->pin),
					  midstream);
	else
		report.reason = QLB_FLOW_REASON_CID;
	report.action = QLB_FLOW_ACTION_BEGIN;
	enqueue(flows, flow->shard, &report);
}

void qlb_journal_rebinding(struct qlb_flows *flows, const struct qlb_flow *flow,
			   const struct qlb_endpoint *former_client)
{
	struct report report = describe_translation(flows, flow);

	report.action = QLB_FLOW_ACTION_MOVE;
	report.reason = QLB_FLOW_REASON_REBINDING;
	report.former_client = former_client;
	if (report.service)
		enqueue(flows, flow->shard, &report);
}

void qlb_journal_translation_end(struct qlb_flows *flows, const struct qlb_flow *flow,
				 enum qlb_flow_reason reason)
{
	struct report report = describe_translation(flows, flow);

	/* After a rebinding the flow goes on in another record. */
	if (!report.service || reason == QLB_FLOW_REASON_REBINDING)
		return;

	report.action = QLB_FLOW_ACTION_END;
	report.reason = end_of(report.backend, &flow->translation, READ_ONCE(flow->closed), reason);
	report.idle = qlb_claim_idle(&flow->translation);
	enqueue(flows, flow->shard, &report);
}

void qlb_journal_free(struct qlb_journal *journal)
{
	struct qlb_flow_event *event, *next;
	struct qlb_journal_queue *queue;

	if (!journal)
		return;

	for (queue = journal->queues; queue < journal->queues + QLB_SHARDS_MAX; queue++)
		llist_for_each_entry_safe(event, next, llist_del_all(&queue->events), node)
			kfree(event);
	kfree(journal);
}
