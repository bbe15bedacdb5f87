# SPDX-License-Identifier: GPL-2.0-only OR MIT

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g -Wall -Wextra -Werror

VERSION := $(file <../../VERSION)
SONAME := libqlb.so.0
OBJECTS := cid.o $(patsubst %.c,%.o,$(wildcard *.c))
OWN_CFLAGS := -fPIC -pthread -MMD -MP $(shell $(PKG_CONFIG) --cflags nettle)
LIBS := -pthread $(shell $(PKG_CONFIG) --libs nettle)
COMPILE = $(CC) $(CPPFLAGS) $(OWN_CFLAGS) $(CFLAGS) -c -o $@ $<

all: libqlb.a $(SONAME)

%.o: %.c
	$(COMPILE)

cid.o: ../../module/codec/cid.c
	$(COMPILE)

libqlb.a: $(OBJECTS)
	rm -f $@
	$(AR) rcs $@ $^

$(SONAME): $(OBJECTS) libqlb.map
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$@,--version-script,libqlb.map \
		-o $@ $(OBJECTS) $(LIBS)

install: all
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/include" libqlb.h
	install -D -m 644 -t "$(DESTDIR)$(LIBDIR)" libqlb.a
	install -m 755 $(SONAME) "$(DESTDIR)$(LIBDIR)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libqlb.so"
	sed 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@VERSION@|$(VERSION)|' libqlb.pc.in | \
		install -D -m 644 /dev/stdin "$(DESTDIR)$(LIBDIR)/pkgconfig/libqlb.pc"

clean:
	rm -f *.o *.d libqlb.a $(SONAME)

-include $(OBJECTS:.o=.d)

.PHONY: all install clean
