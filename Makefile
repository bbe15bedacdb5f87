# SPDX-License-Identifier: GPL-2.0-only

KDIR ?= /lib/modules/$(shell uname -r)/build
PKG_CONFIG ?= pkg-config
LAB := selftests/lab/lab

MAKEFLAGS += --no-print-directory

# Each directory of programs, and the libraries that it needs, as NAME or NAME>=VERSION.
DIRS := $(patsubst %/Makefile,%,$(wildcard $(addsuffix /Makefile, \
	tools/qlbadm tools/libqlb tools/qlbd examples selftests selftests/bench)))
QUIC_LIBS := libngtcp2>=1.0 libngtcp2_crypto_gnutls>=1.0 libnghttp3>=1.0 gnutls
needs.tools/qlbadm := libmnl libnftables yaml-0.1 json-c smartcols nettle libbpf>=1.0
needs.tools/libqlb := nettle
needs.tools/qlbd := $(needs.tools/qlbadm) $(QUIC_LIBS) libevent_core libmicrohttpd>=1.0 libcurl \
	libcares>=1.28
needs.examples := $(needs.tools/libqlb) $(QUIC_LIBS) libngtcp2>=1.11
needs.selftests := $(needs.tools/qlbadm) $(QUIC_LIBS)

missing = $(strip $(foreach lib,$(needs.$1), \
	$(shell $(PKG_CONFIG) --exists '$(subst >=, >= ,$(lib))' 2>/dev/null || echo '$(lib)')))

all: module programs

kernel-headers:
	$(if $(wildcard $(KDIR)/Makefile),,$(error no kernel headers in $(KDIR): \
		install linux-headers-$(shell uname -r), or set KDIR))

module: kernel-headers
	$(MAKE) -C $(KDIR) M=$(CURDIR) modules

programs: $(DIRS)

# The lab and the host both build in place, and their objects do not mix.
toolchain:
	@now="$$($(CC) --version | head -n 1)"; \
	if [ -e .toolchain ] && [ "$$now" != "$$(cat .toolchain)" ]; then \
		$(MAKE) -s clean-programs; \
	fi; \
	[ -e .toolchain ] || echo "$$now" >.toolchain

$(DIRS): toolchain
	+@$(if $(call missing,$@),echo "Left out $@: it needs $(call missing,$@)",$(MAKE) -C $@)

examples selftests: $(filter tools/libqlb,$(DIRS))
tools/qlbd: $(filter tools/qlbadm,$(DIRS))

clean-programs:
	for dir in $(DIRS); do $(MAKE) -C $$dir clean || exit; done
	rm -f .toolchain

clean: clean-programs
	if [ -d $(KDIR) ]; then $(MAKE) -C $(KDIR) M=$(CURDIR) clean; fi
	rm -rf build

demo:
	@$(LAB) run -- selftests/demo

check check-peers check-kubernetes lint:
	@selftests/lab/check $@

check-all:
	@selftests/lab/check $@ $(PARTS)

coverage:
	@rm -rf build/out/coverage
	@$(LAB) exec selftests/coverage/build 6.12
	@$(LAB) run --no-build --timeout 7200 -- \
		env QLB_AUTO=1 selftests/coverage/record selftests/run $(SCENARIOS) || failed=1; \
	$(LAB) exec selftests/coverage/report && exit $${failed-0}

# With --icount an idle guest's clock jumps ahead, so a wait of 15 minutes takes seconds.
soak:
	@$(LAB) run --icount -- selftests/run --set soak soak.after-the-last-service
	@$(LAB) run --kernel debug --timeout 3300 -- selftests/run --set soak soak.everything

check-install:
	@$(LAB) check-install $(PARTS)

bench:
	@$(if $(BENCH),,$(LAB) run --icount -- selftests/apply-cost || failed=1;) \
	$(if $(BENCH),,$(LAB) run --no-build --icount -- selftests/bench/control || failed=1;) \
	$(LAB) run --bench --append lsm=capability,apparmor --timeout 3600 -- selftests/bench/bench $(BENCH) || failed=1; \
	$(LAB) run --bench --timeout 3600 -- selftests/bench/bench $(BENCH) && exit $${failed-0}

# A row that has become dearer is published too; one that could not be measured is not.
bench-docs:
	@rm -f build/out/bench.json
	-@$(MAKE) bench BENCH='--all --json build/out/bench.json'
	@$(LAB) exec selftests/bench/publish build/out/bench.json

fuzz:
	@$(LAB) exec make -C selftests/fuzz fuzz $(MAKEOVERRIDES)

include packaging/install.mk

.PHONY: all kernel-headers module programs toolchain $(DIRS) clean-programs clean
.PHONY: demo check check-all check-peers check-kubernetes lint coverage soak check-install
.PHONY: bench bench-docs fuzz
