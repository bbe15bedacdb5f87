# SPDX-License-Identifier: GPL-2.0-only

obj-m := qlb.o

qlb-objects := main.o
qlb-objects += $(addprefix codec/,cid.o cipher.o quic.o)
qlb-objects += $(addprefix rules/,service.o)
qlb-objects += $(addprefix core/,backend.o choose.o config.o last-backend.o layout.o limiter.o matcher.o pins.o pool.o service.o stats.o)
qlb-objects += $(addprefix forward/,conntrack.o direct.o nat.o route.o stateless.o transmit.o tunnel.o)
qlb-objects += $(addprefix path/,balance.o batch.o fragment.o guard.o hooks.o icmp.o reply.o)
qlb-objects += $(addprefix control/,commit.o devices.o draft.o index.o namespaces.o netfilter.o roles.o)
qlb-objects += $(addprefix netlink/,backend.o config.o entries.o event.o explain.o gen.o health.o layout.o message.o service.o)
qlb-y := $(addprefix module/,$(qlb-objects))

ccflags-y := -I$(src)/uapi -I$(src)/module -DQLB_VERSION='"$(shell cat $(src)/VERSION)"'

include $(src)/module/compat/Kbuild.include
