# SPDX-License-Identifier: GPL-2.0-only
# Each helpers/NAME.c is a program. One that needs libraries says so:
#   helpers/NAME: PACKAGES = gnutls

PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g
HELPERS := $(basename $(wildcard helpers/*.c))
# Where Debian keeps the sources of Go libraries.
GOCODE ?= /usr/share/gocode
GO_CLIENT := quic-go-client/quic-go-client

all: $(HELPERS) $(if $(wildcard $(GOCODE)/src/github.com/quic-go/quic-go),$(GO_CLIENT))
	$(MAKE) -C crowd

$(GO_CLIENT): quic-go-client/main.go
	GO111MODULE=off GOPATH=$(GOCODE) CGO_ENABLED=0 go build -ldflags=-s -o $@ $<

helpers/%: helpers/%.c $(wildcard helpers/*.h)
	$(CC) -D_GNU_SOURCE -Wall -Wextra -Werror $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $< \
		$(if $(PACKAGES),$(shell $(PKG_CONFIG) --cflags --libs $(PACKAGES))) $(LDLIBS)

helpers/libqlb-units: ../tools/libqlb/libqlb.a
helpers/libqlb-units: LDLIBS = ../tools/libqlb/libqlb.a -lnettle -pthread

NETLINK_CLIENT := $(addprefix ../tools/common/,$(addsuffix .c, \
	netlink/netlink netlink/refusal netlink/attr util/address util/text util/error util/util))
helpers/newer-client: $(NETLINK_CLIENT)
helpers/newer-client: LDLIBS = -I../tools -I../uapi -DQLB_VERSION='"next"' $(NETLINK_CLIENT) \
	-lmnl -lnettle

../tools/libqlb/libqlb.a:
	$(MAKE) -C $(@D)

run_tests: all
	./run

clean:
	$(RM) $(HELPERS) $(GO_CLIENT)
	$(MAKE) -C crowd clean

.PHONY: all run_tests clean
