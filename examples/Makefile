# SPDX-License-Identifier: GPL-2.0-only

all clean:
	$(MAKE) -C h3-server $@

install:

.PHONY: all clean install
