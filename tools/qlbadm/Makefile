# SPDX-License-Identifier: GPL-2.0-only

PREFIX ?= /usr/local
SBINDIR ?= $(PREFIX)/sbin
DATADIR ?= $(PREFIX)/share

all: qlbadm qlb-forward

include ../common/common.mk

# What qlbadm shares with the module and with libqlb.
SHARED_SOURCES := module/codec/cid.c $(patsubst ../../%,%,$(wildcard ../../module/rules/*.c)) \
	$(addprefix tools/libqlb/,cipher.c encode.c key-file.c server-id.c)
FORWARD_OBJS := $(addprefix forward/,main.o host.o table.o)
OBJS := $(filter-out $(FORWARD_OBJS),$(patsubst %.c,%.o,$(wildcard *.c */*.c))) \
	$(SHARED_SOURCES:%.c=codec/%.o)
PACKAGES := json-c libnftables libbpf smartcols
PACKAGE_CFLAGS := $(shell $(PKG_CONFIG) --cflags $(PACKAGES))
COMPILE = $(CC) $(COMMON_CPPFLAGS) $(PACKAGE_CFLAGS) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

qlbadm: $(OBJS) $(COMMON_OBJS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(COMMON_LIBS) $(shell $(PKG_CONFIG) --libs $(PACKAGES))

qlb-forward: $(FORWARD_OBJS) forward/control.o $(COMMON_OBJS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(COMMON_LIBS) $(shell $(PKG_CONFIG) --libs libnftables)

%.o: %.c
	$(COMPILE)

codec/%.o: ../../%.c
	@mkdir -p $(@D)
	$(COMPILE)

cmd/version.o common/netlink/refusal.o: ../../VERSION

install: all
	install -D -m 755 qlbadm "$(DESTDIR)$(SBINDIR)/qlbadm"
	install -D -m 755 qlb-forward "$(DESTDIR)$(SBINDIR)/qlb-forward"
	install -D -m 644 qlb-forward.8 "$(DESTDIR)$(DATADIR)/man/man8/qlb-forward.8"
	install -D -m 644 qlbadm.8 "$(DESTDIR)$(DATADIR)/man/man8/qlbadm.8"
	install -D -m 644 qlb.yaml.5 "$(DESTDIR)$(DATADIR)/man/man5/qlb.yaml.5"
	install -D -m 644 qlbadm.bash "$(DESTDIR)$(DATADIR)/bash-completion/completions/qlbadm"

clean:
	rm -rf qlbadm qlb-forward codec common $(OBJS) $(OBJS:.o=.d) forward/*.[do]

-include $(OBJS:.o=.d) $(FORWARD_OBJS:.o=.d)

.PHONY: all install clean
