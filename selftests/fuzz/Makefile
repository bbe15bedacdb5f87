# SPDX-License-Identifier: GPL-2.0-only
# make fuzz [TARGETS=...] [SECONDS=600]: run each fuzzer in turn; its corpus is kept.
# make check: a fixed number of seeded runs, as TAP.

TARGETS ?= packet codec config search dns slices flows keepalived
SECONDS ?= 600

TOP := ../..
OUT := $(TOP)/build/fuzz
PKG_CONFIG ?= pkg-config
PACKAGES := nettle yaml-0.1 libmnl libcares json-c

SANITIZERS := -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
FUZZ_CFLAGS := -O1 -g -Wall -Werror -MMD -MP $(SANITIZERS) \
	-D_GNU_SOURCE -DQLB_VERSION='"fuzz"' -I$(TOP)/tools -I$(TOP)/uapi \
	$(shell $(PKG_CONFIG) --cflags $(PACKAGES))

CODEC := module/codec/quic module/codec/cid tools/libqlb/cipher tools/libqlb/encode
READER := $(addprefix tools/qlbadm/file/,reader rules layout-codec) tools/libqlb/server-id \
	$(patsubst $(TOP)/%.c,%,$(wildcard $(TOP)/module/rules/*.c)) \
	$(addprefix tools/common/,yaml/document yaml/node netlink/refusal netlink/attr) \
	$(addprefix tools/common/model/,config names setting settings-table) \
	$(addprefix tools/common/util/,address duration text error util)
PLANNER := selftests/fuzz/planned $(addprefix tools/qlbd/discover/,members plan question)
IMPORTER := $(addprefix tools/qlbadm/,output/json $(addprefix ipvs/,convert saved text-file) \
	$(addprefix keepalived/,checks lines servers syntax))
objects = $(patsubst %,$(OUT)/obj/%.o,$1)

all: $(addprefix $(OUT)/,$(TARGETS))

$(OUT)/packet $(OUT)/codec: $(call objects,$(CODEC) kunit/properties)
$(OUT)/search: $(call objects,module/search/evidence kunit/search-model)
$(OUT)/config: $(call objects,$(CODEC) $(READER))
$(OUT)/dns $(OUT)/slices: $(call objects,$(CODEC) $(READER) $(PLANNER))
$(OUT)/flows: $(call objects,$(CODEC) $(READER) tools/qlbadm/restart/store)
$(OUT)/keepalived: $(call objects,$(CODEC) $(READER) $(IMPORTER) tools/qlbd/settings)
$(OUT)/dns: $(call objects,tools/qlbd/discover/dns-records)
$(OUT)/slices: $(call objects,$(addprefix tools/qlbd/discover/,json-stream slices))

$(addprefix $(OUT)/,$(TARGETS)): $(OUT)/%: $(call objects,selftests/fuzz/%)
	clang $(SANITIZERS) -o $@ $^ $(shell $(PKG_CONFIG) --libs $(PACKAGES))

$(OUT)/obj/%.o: $(TOP)/%.c
	@mkdir -p $(@D)
	clang $(FUZZ_CFLAGS) -c -o $@ $<

fuzz: all
	./run $(OUT) $(SECONDS) $(TARGETS)

check: all
	@./run $(OUT) seeded $(TARGETS)

clean:
	rm -rf $(OUT)

-include $(shell find $(OUT) -name '*.d' 2>/dev/null)

.PHONY: all fuzz check clean
