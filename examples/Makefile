# SPDX-License-Identifier: GPL-2.0-only

# Where Debian keeps the sources of Go libraries.
GOCODE ?= /usr/share/gocode

all: $(if $(wildcard $(GOCODE)/src/github.com/quic-go/quic-go),quic-go/server)
	$(MAKE) -C h3-server

quic-go/server: $(wildcard quic-go/*.go)
	GO111MODULE=off GOPATH=$(GOCODE) CGO_ENABLED=0 go build -ldflags=-s -o $@ $^

clean:
	$(MAKE) -C h3-server clean
	rm -f quic-go/server

install:

.PHONY: all clean install
