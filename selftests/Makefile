# SPDX-License-Identifier: GPL-2.0-only
# Each helpers/NAME.c is a program. One that needs libraries says so:
#   helpers/NAME: PACKAGES = gnutls
# README.md tells how to install the tests as a kselftest.

PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g
HELPERS := $(basename $(wildcard helpers/*.c))
# Where Debian keeps the sources of Go libraries.
GOCODE ?= /usr/share/gocode
GO_CLIENT := quic-go-client/quic-go-client

TEST_PROGS := run
TEST_FILES := harness scenarios released
TEST_GEN_FILES := top

all: programs

programs: $(HELPERS) $(if $(wildcard $(GOCODE)/src/github.com/quic-go/quic-go),$(GO_CLIENT))
	$(MAKE) -C crowd

$(GO_CLIENT): quic-go-client/main.go
	GO111MODULE=off GOPATH=$(GOCODE) CGO_ENABLED=0 go build -ldflags=-s -o $@ $<

helpers/%: helpers/%.c $(wildcard helpers/*.h)
	$(CC) -D_GNU_SOURCE= -Wall -Wextra -Werror $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $< \
		$(if $(PACKAGES),$(shell $(PKG_CONFIG) --cflags --libs $(PACKAGES))) $(LDLIBS)

helpers/fake-nic: LDLIBS = -shared -fPIC

helpers/libqlb-units: ../tools/libqlb/libqlb.a
helpers/libqlb-units: LDLIBS = ../tools/libqlb/libqlb.a -lnettle -pthread

NETLINK_CLIENT := $(addprefix ../tools/common/,$(addsuffix .c, \
	netlink/netlink netlink/refusal netlink/attr util/address util/text util/error util/util))
helpers/newer-client: $(NETLINK_CLIENT)
helpers/newer-client: LDLIBS = -I../tools -I../uapi -DQLB_VERSION='"next"' $(NETLINK_CLIENT) \
	-lmnl -lnettle

../tools/libqlb/libqlb.a:
	$(MAKE) -C $(@D)

KSELFTEST = $(or $(KSRC),$(error set KSRC to a Linux 6.12 source tree))/tools/testing/selftests

# Only lib.mk's own targets need the kernel's source.
ifneq ($(filter install emit_tests,$(MAKECMDGOALS)),)
OUTPUT ?= $(abspath ../build/selftests)
OVERRIDE_TARGETS := 1
include $(KSELFTEST)/lib.mk

# What the scenarios run and read outside this folder, laid out as in the checkout.
$(OUTPUT)/top: programs
	$(MAKE) -C ../examples
	rm -rf $@
	mkdir -p $@/linux/tools/net/ynl/lib
	cp $(KSRC)/tools/net/ynl/lib/*.py $@/linux/tools/net/ynl/lib
	cd .. && rsync -aR --exclude='*.[cdho]' README.md docs examples uapi/qlb.yaml \
		packaging debian/control \
		tools/*/*.[58] tools/*/*.bash $(addprefix selftests/,helpers crowd quic-go-client) $@
else
run_tests: all
	./run

clean:
	$(RM) $(HELPERS) $(GO_CLIENT)
	$(MAKE) -C crowd clean
endif

# A tree like that of the kernel's "make kselftest-install", with qlb as its one collection.
kselftest-install:
	$(if $(INSTALL_PATH),,$(error set INSTALL_PATH))
	$(MAKE) install INSTALL_PATH=$(INSTALL_PATH)/qlb
	cp -r $(KSELFTEST)/kselftest $(KSELFTEST)/run_kselftest.sh $(INSTALL_PATH)
	$(MAKE) -s --no-print-directory emit_tests COLLECTION=qlb >$(INSTALL_PATH)/kselftest-list.txt

.PHONY: all programs run_tests clean kselftest-install
