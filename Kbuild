# SPDX-License-Identifier: GPL-2.0-only

obj-m := qlb.o

qlb-objects := main.o
# A packet's way
qlb-objects += hooks.o fragment.o batch.o balance.o quic.o cid.o cipher.o choose.o guard.o
qlb-objects += nat.o stateless.o direct.o tunnel.o route.o transmit.o reply.o icmp.o
# What it looks up
qlb-objects += match.o pool.o table.o hint.o flows.o limiter.o stats.o
# The configuration
qlb-objects += net.o attach.o devices.o config.o service.o layout.o backend.o
qlb-objects += draft.o check.o index.o roles.o commit.o
# The netlink family
qlb-objects += netlink-gen.o netlink.o netlink-config.o netlink-service.o netlink-layout.o
qlb-objects += netlink-backend.o netlink-health.o netlink-table.o netlink-explain.o netlink-event.o
qlb-y := $(addprefix module/,$(qlb-objects))

ccflags-y := -I$(src)/uapi -I$(src)/module -DQLB_VERSION='"$(shell cat $(src)/VERSION)"'

include $(src)/module/compat/Kbuild.include
