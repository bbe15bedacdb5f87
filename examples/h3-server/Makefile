# SPDX-License-Identifier: GPL-2.0-only

PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g -Wall -Wextra -Werror

LIBQLB := ../../tools/libqlb
PACKAGES := libngtcp2_crypto_gnutls libngtcp2 libnghttp3 gnutls nettle
OBJECTS := $(patsubst %.c,%.o,$(wildcard *.c))

# The libraries' callbacks have many parameters that this server does not need.
override CFLAGS += -Wno-unused-parameter -pthread
override CPPFLAGS += -D_GNU_SOURCE -I$(LIBQLB) $(shell $(PKG_CONFIG) --cflags $(PACKAGES))

all: h3-server

h3-server: $(OBJECTS) $(LIBQLB)/libqlb.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(shell $(PKG_CONFIG) --libs $(PACKAGES))

$(OBJECTS): server.h $(LIBQLB)/libqlb.h

$(LIBQLB)/libqlb.a:
	$(MAKE) -C $(LIBQLB)

clean:
	rm -f h3-server *.o

.PHONY: all clean
