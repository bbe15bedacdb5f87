# SPDX-License-Identifier: GPL-2.0-only

PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g
LIBS := libngtcp2 libngtcp2_crypto_gnutls libnghttp3 gnutls json-c
# The libraries' callbacks and structures have many parts that a client needs no word on.
WARNINGS := -Wall -Wextra -Werror -Wno-unused-parameter -Wno-missing-field-initializers

crowd: crowd.c client.c client.h
	$(CC) $(CFLAGS) $(WARNINGS) $(LDFLAGS) -o $@ $(filter %.c,$^) \
		$(shell $(PKG_CONFIG) --cflags --libs $(LIBS))

clean:
	rm -f crowd

.PHONY: clean
