// SPDX-License-Identifier: GPL-2.0-only
/* Finds forward chains that drop a service's packets. */
#include "doctor.h"

#include <stdio.h>
#include <sys/param.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>

#include "ruleset.h"

#define BACKENDS_TRIED 32

/* One backend's traffic from one listener. */
struct crossing {
	const struct service *service;
	struct trial_packet request;
	struct device fronts[2];	/* where clients' packets are likely to come in */
};

static struct trial_packet reply_to(const struct trial_packet *request)
{
	struct trial_packet reply = *request;

	reply.source = request->destination;
	reply.destination = request->source;
	reply.in = request->out;
	reply.out = request->in;
	if (reply.ct_status) {
		reply.ct_state = NF_CT_STATE_BIT(IP_CT_ESTABLISHED);
		reply.ct_status |= IPS_SEEN_REPLY | IPS_CONFIRMED;
	}
	return reply;
}

static bool lets_through(const struct ruleset *ruleset, const struct chain *chain,
			 const struct crossing *crossing)
{
	for (size_t i = 0; i < ARRAY_SIZE(crossing->fronts); i++) {
		struct trial_packet request = crossing->request, reply;

		request.in = crossing->fronts[i];
		reply = reply_to(&request);
		if (ruleset_may_accept(ruleset, chain, &request) &&
		    (!sees_replies(crossing->service) ||
		     ruleset_may_accept(ruleset, chain, &reply)))
			return true;
	}
	return false;
}

static void mend_with_iptables(struct doctor *doctor, const struct ruleset *ruleset,
			       const struct chain *chain, const struct trial_packet *packet)
{
	const char *program = chain->family == NFPROTO_IPV4 ? "iptables" : "ip6tables";
	const char *protocol = packet->protocol == IPPROTO_TCP ? "tcp" : "udp";
	/* Docker rewrites every chain of its own but this one. */
	bool docker = ruleset_chain(ruleset, chain->family, chain->table, "DOCKER-USER");
	struct text insert = text_format("%s -I %s", program, docker ? "DOCKER-USER" : "FORWARD");
	struct text device = shell_word(packet->out.name, "DEVICE");
	unsigned int port = packet->destination.port;

	if (packet->ct_status)
		doctor_mend(doctor, "%s -m conntrack --ctstate DNAT -j ACCEPT", insert.s);
	else
		doctor_mend(doctor,
			    "%s -o %s -p %s --dport %u -j ACCEPT; %s -i %s -p %s --sport %u -j ACCEPT",
			    insert.s, device.s, protocol, port, insert.s, device.s, protocol, port);
}

static void mend_with_nft(struct doctor *doctor, const char *chain,
			  const struct trial_packet *packet)
{
	const char *protocol = packet->protocol == IPPROTO_TCP ? "tcp" : "udp";
	struct text device = shell_word(packet->out.name, "DEVICE");
	unsigned int port = packet->destination.port;

	if (packet->ct_status)
		doctor_mend(doctor, "nft insert rule %s ct status dnat accept", chain);
	else
		doctor_mend(doctor,
			    "nft insert rule %s oifname %s %s dport %u accept; nft insert rule %s iifname %s %s sport %u accept",
			    chain, device.s, protocol, port, chain, device.s, protocol, port);
}

static void report(struct doctor *doctor, const struct ruleset *ruleset, const struct chain *chain,
		   const struct crossing *crossing)
{
	const struct trial_packet *packet = &crossing->request;
	const char *family = chain->family == NFPROTO_INET ? "inet" :
			     chain->family == NFPROTO_IPV4 ? "ip" : "ip6";
	char name[2 * sizeof(struct text) + 8];

	snprintf(name, sizeof(name), "%s %s %s", family, shell_word(chain->table, "TABLE").s,
		 shell_word(chain->name, "CHAIN").s);
	doctor_find(doctor, "forward-policy", crossing->service, NULL,
		    "the firewall's chain \"%s\" drops traffic forwarded for %s", name,
		    address_text(&packet->destination).s);
	if (chain->family != NFPROTO_INET && !strcmp(chain->table, "filter") &&
	    !strcmp(chain->name, "FORWARD"))
		mend_with_iptables(doctor, ruleset, chain, packet);
	else
		mend_with_nft(doctor, name, packet);
}

/* False if this backend's traffic is not forwarded. */
static bool aim(struct doctor *doctor, struct crossing *crossing, const struct address *vip,
		const struct backend *backend)
{
	const struct address *own = backend_address(backend, vip->family);
	bool rewrites = mode_rewrites(crossing->service->mode);
	struct trial_packet *request = &crossing->request;
	struct route route;

	if (rewrites && !own)
		return false;
	route = route_to(doctor->routes, own ?: backend->addresses);
	request->out = route.device;
	request->destination = rewrites ? *own : *vip;
	if (rewrites && request->protocol == IPPROTO_TCP && backend->tcp_port)
		request->destination.port = backend->tcp_port;
	return route.found && !route.local;
}

static void find_fronts(struct doctor *doctor, struct crossing *crossing, const struct address *vip)
{
	struct route holder = route_to(doctor->routes, vip);
	struct address outside;

	/* No network uses these, so the default route answers for them. */
	address_parse(vip->family == AF_INET ? "198.18.0.1" : "2001:2::1", &outside);
	crossing->fronts[0] = route_to(doctor->routes, &outside).device;
	crossing->fronts[1] = holder.found && strcmp(holder.device.name, "lo") ?
				      holder.device : crossing->fronts[0];
}

/* Returns whether it made a finding. */
static bool examine_listener(struct doctor *doctor, const struct ruleset *ruleset,
			     const struct chain *chain, const struct service *service,
			     const struct address *vip, int protocol)
{
	bool tracked = uses_conntrack(service, protocol == IPPROTO_TCP);
	struct crossing crossing = {
		.service = service,
		.request.family = vip->family,
		.request.protocol = protocol,
		.request.ct_state = tracked ? NF_CT_STATE_BIT(IP_CT_NEW) : NF_CT_STATE_UNTRACKED_BIT,
		.request.ct_status = tracked ? IPS_DST_NAT | IPS_DST_NAT_DONE : 0,
	};

	if (chain->family != NFPROTO_INET && chain->family != vip->family)
		return false;
	find_fronts(doctor, &crossing, vip);
	for_each(backend, service->backends, MIN(service->n_backends, BACKENDS_TRIED)) {
		if (aim(doctor, &crossing, vip, backend) &&
		    !lets_through(ruleset, chain, &crossing)) {
			report(doctor, ruleset, chain, &crossing);
			return true;
		}
	}
	return false;
}

static void examine_chain(struct doctor *doctor, const struct ruleset *ruleset,
			  const struct chain *chain, const struct service *service)
{
	for_each(vip, service->listen, service->n_listen)
		if (examine_listener(doctor, ruleset, chain, service, vip, IPPROTO_UDP))
			return;
	for_each(vip, service->listen_tcp, service->n_listen_tcp)
		if (examine_listener(doctor, ruleset, chain, service, vip, IPPROTO_TCP))
			return;
}

void examine_firewall(struct doctor *doctor)
{
	struct ruleset ruleset;

	ruleset_read(&ruleset);
	for_each(chain, ruleset.chains, ruleset.n_chains)
		for_each(service, doctor->state.services, doctor->state.n_services)
			if (chain->forwards && !service->fast_path)
				examine_chain(doctor, &ruleset, chain, service);
	ruleset_free(&ruleset);
}
