# SPDX-License-Identifier: GPL-2.0-only

KDIR ?= /lib/modules/$(shell uname -r)/build
PKG_CONFIG ?= pkg-config
LAB := selftests/lab/lab

MAKEFLAGS += --no-print-directory

# Each directory of programs, and the libraries that it needs.
DIRS := $(patsubst %/Makefile,%,$(wildcard $(addsuffix /Makefile, \
	tools/qlbadm tools/libqlb tools/qlbd examples selftests selftests/bench)))
QUIC_LIBS := libngtcp2 libngtcp2_crypto_gnutls libnghttp3 gnutls
needs.tools/qlbadm := libmnl yaml-0.1 json-c nettle
needs.tools/libqlb := nettle
needs.tools/qlbd := $(needs.tools/qlbadm) $(QUIC_LIBS) libmicrohttpd libcurl
needs.examples := $(needs.tools/libqlb) $(QUIC_LIBS)
needs.selftests := $(needs.tools/qlbadm) $(QUIC_LIBS)
needs.selftests/bench := $(needs.tools/libqlb)

missing = $(strip $(foreach lib,$(needs.$1), \
	$(shell $(PKG_CONFIG) --exists '$(lib)' 2>/dev/null || echo '$(lib)')))

all: module programs

module:
	$(MAKE) -C $(KDIR) M=$(CURDIR) modules

programs: $(DIRS)

$(DIRS):
	+@$(if $(call missing,$@),echo "Left out $@: it needs $(call missing,$@)",$(MAKE) -C $@)

examples selftests selftests/bench: $(filter tools/libqlb,$(DIRS))
tools/qlbd: $(filter tools/qlbadm,$(DIRS))

clean:
	for dir in $(DIRS); do $(MAKE) -C $$dir clean || exit; done
	if [ -d $(KDIR) ]; then $(MAKE) -C $(KDIR) M=$(CURDIR) clean; fi
	rm -rf build

demo:
	@$(LAB) run -- selftests/demo

check check-all lint:
	@selftests/lab/check $@

bench:
	@$(LAB) run --icount --timeout 1800 -- selftests/bench/bench $(BENCH)

fuzz:
	@$(LAB) exec make -C selftests/fuzz fuzz $(MAKEOVERRIDES)

.PHONY: all module programs $(DIRS) clean demo check check-all lint bench fuzz
