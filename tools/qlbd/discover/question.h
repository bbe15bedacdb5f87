/* SPDX-License-Identifier: GPL-2.0-only */
/* What is asked of a source, which the service decides, and how, which qlbd.yaml does. */
#ifndef QLBD_DISCOVER_QUESTION_H
#define QLBD_DISCOVER_QUESTION_H

#include "common/model/config.h"

#define RESOLVERS_MAX 8
#define NO_DEADLINE UINT32_MAX

/* Both structs are zeroed first, so that they compare as bytes. */
struct discover_settings {
	uint32_t drain_timeout_ms, empty_after_ms;	/* or NO_DEADLINE */
	bool allow_local;
	struct address resolvers[RESOLVERS_MAX];
	size_t n_resolvers;
	/* Kubernetes. What is empty comes from systemd's credentials, or from the pod. */
	char server[QLB_TEXT_MAX + 1], ca_file[QLB_TEXT_MAX + 1], token_file[QLB_TEXT_MAX + 1];
};

/* With neither a name nor a number, the choice is left to the source. */
struct port_choice {
	char name[QLB_NAME_MAX + 1];
	uint16_t number;
};

struct question {
	char service[QLB_NAME_MAX + 1];
	/* With neither, the service has given discovery up, and what was found is drained. */
	char dns[QLB_TEXT_MAX + 1], kubernetes[QLB_TEXT_MAX + 1];
	bool asks_for_srv;
	/* A service that has only TCP has its one port in @port. */
	struct port_choice port, tcp_port;
	bool needs_port, needs_tcp_port;
	bool tcp_only;
	bool needs_family[2];		/* IPv4 first; a tunnel is content with either */
};

void question_of(const struct service *service, struct question *question);

static inline bool question_has_source(const struct question *question)
{
	return *question->dns || *question->kubernetes;
}

#endif
