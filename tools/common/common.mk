# SPDX-License-Identifier: GPL-2.0-only
# For a program two levels below the top: link $(COMMON_OBJS) and $(COMMON_LIBS).
# The objects are built in the program's own directory, under common/.

PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g -Wall -Wextra -Werror

COMMON_PACKAGES := libmnl yaml-0.1 nettle
COMMON_CPPFLAGS := -D_GNU_SOURCE -MMD -MP -I../../tools -I../../uapi \
	-DQLB_VERSION='"$(file <../../VERSION)"' $(shell $(PKG_CONFIG) --cflags $(COMMON_PACKAGES))
COMMON_LIBS := $(shell $(PKG_CONFIG) --libs $(COMMON_PACKAGES))
COMMON_OBJS := $(patsubst ../../tools/%.c,%.o,$(wildcard ../../tools/common/*/*.c))

common/%.o: ../../tools/common/%.c
	@mkdir -p $(@D)
	$(CC) $(COMMON_CPPFLAGS) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

-include $(COMMON_OBJS:.o=.d)
