# SPDX-License-Identifier: GPL-2.0-only

obj-m := qlb.o

qlb-objects := main.o
qlb-objects += $(addprefix codec/,cid.o cipher.o quic.o)
qlb-objects += $(addprefix rules/,addresses.o holders.o refusal.o service.o settings.o \
	spans.o succession.o)
qlb-objects += $(addprefix core/,choose.o config.o flows.o layout.o limiter.o \
	matcher.o pool.o quotas.o ranking.o service.o shared-tuple.o stats.o trace.o)
qlb-objects += $(addprefix core/,place/place.o observe/census.o observe/journal.o)
qlb-objects += $(addprefix forward/,adopt.o auto.o conntrack.o forward.o frame.o nat.o normal.o \
	packet.o rewrite.o source-nat.o)
qlb-objects += $(addprefix forward/route/,cache.o host.o lookup.o route.o source.o)
qlb-objects += $(addprefix search/,asker.o evidence.o held.o search.o traits.o)
qlb-objects += $(addprefix path/,batch.o guard.o icmp.o kfunc.o orphan.o owner-search.o peers.o \
	rebinding.o receive.o reply.o sample.o xdp.o)
qlb-objects += $(addprefix control/,changes.o commit.o config.o devices.o draft.o \
	health.o in-use.o lookups.o namespaces.o netfilter.o roles.o seed.o service.o)
qlb-objects += $(addprefix netlink/,backend.o config.o entries.o event.o explain.o \
	flows.o gen.o health.o journal.o layout.o message.o search.o service.o snapshot.o \
	transaction.o)
qlb-y := $(addprefix module/,$(qlb-objects))

ccflags-y := -I$(src)/uapi -I$(src)/module -DQLB_VERSION='"$(shell cat $(src)/VERSION)"'

include $(src)/module/compat/Kbuild.include
