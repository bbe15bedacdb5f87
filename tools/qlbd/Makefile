# SPDX-License-Identifier: GPL-2.0-only

PREFIX ?= /usr/local
SBINDIR ?= $(PREFIX)/sbin

all: qlbd

include ../common/common.mk

PACKAGES := libevent_core libngtcp2 libngtcp2_crypto_gnutls libnghttp3 gnutls libmicrohttpd libcurl \
	libcares json-c
# The libraries dictate their callbacks' parameters.
OWN_CFLAGS := -pthread -Wno-unused-parameter $(shell $(PKG_CONFIG) --cflags $(PACKAGES))
OBJS := $(patsubst %.c,%.o,$(wildcard *.c */*.c))
COMPILE = $(CC) $(COMMON_CPPFLAGS) $(CPPFLAGS) $(CFLAGS) $(OWN_CFLAGS) -c -o $@ $<

qlbd: $(OBJS) common/server-id.o common/evidence.o $(COMMON_OBJS)
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ $(COMMON_LIBS) $(shell $(PKG_CONFIG) --libs $(PACKAGES))

$(OBJS): %.o: %.c
	$(COMPILE)

# Servers derive their IDs with the same code.
common/server-id.o: ../libqlb/server-id.c
	@mkdir -p $(@D)
	$(COMPILE)

# The module tells a CID's owner with the same code.
common/evidence.o: ../../module/search/evidence.c
	@mkdir -p $(@D)
	$(COMPILE)

install: qlbd
	install -D -m 755 qlbd "$(DESTDIR)$(SBINDIR)/qlbd"
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/man/man8" qlbd.8
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/man/man5" qlbd.yaml.5

clean:
	rm -rf qlbd common $(OBJS) $(OBJS:.o=.d)

-include $(OBJS:.o=.d) common/server-id.d common/evidence.d

.PHONY: all install clean
