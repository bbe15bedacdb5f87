# SPDX-License-Identifier: GPL-2.0-only
# Each helpers/NAME.c is a program. One that needs libraries says so:
#   helpers/NAME: PACKAGES = gnutls

PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g
HELPERS := $(basename $(wildcard helpers/*.c))

all: $(HELPERS)

helpers/%: helpers/%.c $(wildcard helpers/*.h)
	$(CC) -D_GNU_SOURCE -Wall -Wextra -Werror $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $< \
		$(if $(PACKAGES),$(shell $(PKG_CONFIG) --cflags --libs $(PACKAGES))) $(LDLIBS)

helpers/libqlb-units: ../tools/libqlb/libqlb.a
helpers/libqlb-units: LDLIBS = ../tools/libqlb/libqlb.a -lnettle -pthread

../tools/libqlb/libqlb.a:
	$(MAKE) -C $(@D)

run_tests: all
	./run

clean:
	$(RM) $(HELPERS)

.PHONY: all run_tests clean
