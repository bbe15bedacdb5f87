# SPDX-License-Identifier: GPL-2.0-only

obj-m := qlb.o

qlb-objects := main.o
qlb-objects += $(addprefix codec/,cid.o cipher.o quic.o)
qlb-objects += $(addprefix rules/,addresses.o holders.o refusal.o service.o settings.o \
	spans.o succession.o)
qlb-objects += $(addprefix core/,backend.o choose.o config.o flows.o layout.o limiter.o \
	matcher.o namespace.o pool.o quotas.o ranking.o service.o shared-tuple.o stats.o trace.o)
qlb-objects += $(addprefix forward/,adopt.o conntrack.o count.o direct.o nat.o packet.o quote.o \
	reinject.o rewrite.o source-nat.o stateless.o transmit.o tunnel.o)
qlb-objects += $(addprefix forward/route/,cache.o host.o lookup.o route.o source.o)
qlb-objects += $(addprefix forward/fast/,auto.o frame.o hop.o nat.o)
qlb-objects += $(addprefix search/,asker.o evidence.o held.o search.o traits.o)
qlb-objects += $(addprefix path/,admit.o balance.o batch.o fragment.o guard.o hooks.o \
	icmp.o orphan.o owner-search.o peers.o redirect.o reply.o tcp.o tunnel-mtu.o wildcard.o)
qlb-objects += $(addprefix path/xdp/,kfunc.o serve.o)
qlb-objects += $(addprefix control/,changes.o commit.o config.o devices.o draft.o \
	health.o in-use.o kernel.o lookups.o loopback-route.o namespaces.o netfilter.o roles.o \
	saved-flows.o seed.o service.o)
qlb-objects += $(addprefix netlink/,backend.o config.o discovery.o entries.o event.o explain.o \
	flows.o gen.o health.o layout.o message.o service.o snapshot.o takeover.o traits.o transaction.o)
qlb-y := $(addprefix module/,$(qlb-objects))

ccflags-y := -I$(src)/uapi -I$(src)/module -DQLB_VERSION='"$(shell cat $(src)/VERSION)"'

include $(src)/module/compat/Kbuild.include
