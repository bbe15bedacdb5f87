# SPDX-License-Identifier: GPL-2.0-only

CFLAGS ?= -O2 -g -Wall -Wextra

all: send

send: send.o sample.o
send.o sample.o: sample.h

clean:
	rm -f send *.o

install:

.PHONY: all clean install
