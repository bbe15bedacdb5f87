# SPDX-License-Identifier: GPL-2.0-only
# make fuzz [TARGETS=...] [SECONDS=600]: run each fuzzer in turn; its corpus is kept.
# make check: a fixed number of seeded runs, as TAP.

TARGETS ?= packet codec
SECONDS ?= 600

TOP := ../..
OUT := $(TOP)/build/fuzz
PKG_CONFIG ?= pkg-config
PACKAGES := nettle

SANITIZERS := -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
FUZZ_CFLAGS := -O1 -g -Wall -Werror -MMD -MP $(SANITIZERS)

CODEC := module/quic module/cid tools/libqlb/cipher tools/libqlb/encode
objects = $(patsubst %,$(OUT)/obj/%.o,$1)

all: $(addprefix $(OUT)/,$(TARGETS))

$(OUT)/packet $(OUT)/codec: $(call objects,$(CODEC) kunit/properties)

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
