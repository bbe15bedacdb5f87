// SPDX-License-Identifier: GPL-2.0-only
/*
 * A thread for each service that discovers, with a netlink socket of its own. So neither
 * a slow source nor a large change holds up the health checks, which learn of new backends
 * from the kernel as they do of any others.
 */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <ares.h>

#include "discovery.h"
#include "dns.h"
#include "kubernetes.h"
#include "neighbours.h"

#define STACK_BYTES (512 * 1024)

/* The thread frees it, once it has been stopped. */
struct discovery {
	struct source source;
};

/* The lock keeps a stopped thread from freeing its discovery while that is being signalled. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static unsigned int running;

int discoveries_init(void)
{
	return ares_library_init(ARES_LIB_INIT_ALL) ? -1 : 0;
}

static void drain_all(struct source *source)
{
	keeper_confirm(source->keeper, 0);
	source_sleep(source, NEVER / 2);
}

static void *run(void *arg)
{
	struct discovery *discovery = arg;
	struct source *source = &discovery->source;

	source->keeper = keeper_new(&source->question, &source->settings);
	if (*source->question.dns)
		dns_follow(source);
	else if (*source->question.kubernetes)
		kubernetes_follow(source);
	else
		drain_all(source);
	keeper_free(source->keeper);

	pthread_mutex_lock(&lock);
	close(source->wakeup);
	free(discovery);
	running--;
	pthread_cond_signal(&ended);
	pthread_mutex_unlock(&lock);
	return NULL;
}

static int start_thread(struct discovery *discovery)
{
	pthread_attr_t attributes;
	pthread_t thread;
	int error;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	pthread_mutex_lock(&lock);
	error = pthread_create(&thread, &attributes, run, discovery);
	running += !error;
	pthread_mutex_unlock(&lock);
	pthread_attr_destroy(&attributes);
	return error;
}

static struct discovery *launch(const struct question *question, uint32_t generation,
				const struct discover_settings *settings)
{
	struct discovery *discovery = xcalloc(1, sizeof(*discovery));
	struct source *source = &discovery->source;
	int error;

	memcpy(&source->question, question, sizeof(*question));
	memcpy(&source->settings, settings, sizeof(*settings));
	source->generation = generation;
	source->wakeup = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	error = source->wakeup < 0 ? errno : start_thread(discovery);
	if (!error)
		return discovery;

	warning("%s: cannot start discovery: %s; a reload tries again", question->service,
		strerror(error));
	if (source->wakeup >= 0)
		close(source->wakeup);
	free(discovery);
	return NULL;
}

static void stop(struct discovery *discovery)
{
	if (!discovery)
		return;
	pthread_mutex_lock(&lock);
	discovery->source.stopped = true;
	eventfd_write(discovery->source.wakeup, 1);
	pthread_mutex_unlock(&lock);
}

static bool has_discovered_backends(const struct service *service)
{
	for_each(backend, service->backends, service->n_backends)
		if (backend_is_discovered(backend))
			return true;
	return false;
}

struct discovery *discovery_follow(struct discovery *discovery, const struct service *service,
				   uint32_t generation, const struct discover_settings *settings)
{
	bool needed = service_discovers(service) || has_discovered_backends(service);
	struct question question;

	neighbours_note(service);
	question_of(service, &question);
	if (needed && discovery &&
	    !memcmp(&question, &discovery->source.question, sizeof(question)) &&
	    !memcmp(settings, &discovery->source.settings, sizeof(*settings))) {
		discovery->source.generation = generation;
		eventfd_write(discovery->source.wakeup, 1);
		return discovery;
	}
	stop(discovery);
	neighbours_demand(service->name, NULL, 0);
	return needed ? launch(&question, generation, settings) : NULL;
}

void discovery_note_health(struct discovery *discovery)
{
	if (!discovery)
		return;
	discovery->source.verdicts++;
	eventfd_write(discovery->source.wakeup, 1);
}

void discovery_forget(struct discovery *discovery, const struct service *service)
{
	stop(discovery);
	neighbours_forget(service->name);
}

void discoveries_wait(void)
{
	pthread_mutex_lock(&lock);
	while (running)
		pthread_cond_wait(&ended, &lock);
	pthread_mutex_unlock(&lock);
}
