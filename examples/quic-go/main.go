// SPDX-License-Identifier: GPL-2.0-only OR MIT

// An HTTP/3 server that answers with its name, and mints CIDs with Generator.
package main

import (
	"crypto/tls"
	"encoding/hex"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

var (
	listen   = flag.String("listen", ":443", "address and port")
	cert     = flag.String("cert", "", "the TLS certificate")
	certKey  = flag.String("key", "", "its private key")
	name     = flag.String("name", "quic-go", "named in each response")
	configID = flag.Uint("config-id", 0, "the layout's config ID")
	keyFile  = flag.String("key-file", "", "the layout's key")
	serverID = flag.String("server-id", "", "0x and hex, or from-address:IP")
	idLength = flag.Uint("server-id-length", 4, "the layout's, for from-address")
)

func check(what string, err error) {
	if err != nil {
		log.Fatalf("%s: %v", what, err)
	}
}

func decodeHex(what, text string) []byte {
	text = strings.ToLower(strings.Trim(text, "\ufeff \t\r\n"))
	bytes, err := hex.DecodeString(strings.TrimPrefix(text, "0x"))
	if err != nil {
		log.Fatalf("%s: not whole bytes of hex", what)
	}
	return bytes
}

func readServerID() []byte {
	address, derived := strings.CutPrefix(*serverID, "from-address:")
	if !derived {
		return decodeHex("--server-id", *serverID)
	}
	id, err := ServerIDFromAddress(address, *idLength)
	check("--server-id", err)
	return id
}

func respond(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("x-backend", *name)
	fmt.Fprintln(w, *name)
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	key, err := os.ReadFile(*keyFile)
	check("--key-file", err)
	generator, err := NewGenerator(*configID, readServerID(), decodeHex(*keyFile, string(key)))
	check("layout", err)
	certificate, err := tls.LoadX509KeyPair(*cert, *certKey)
	check("--cert and --key", err)
	socket, err := net.ListenPacket("udp", *listen)
	check("--listen", err)

	transport := quic.Transport{Conn: socket, ConnectionIDGenerator: generator}
	tlsConfig := http3.ConfigureTLSConfig(&tls.Config{Certificates: []tls.Certificate{certificate}})
	listener, err := transport.ListenEarly(tlsConfig, nil)
	check("listening", err)
	fmt.Println("ready")

	server := http3.Server{Handler: http.HandlerFunc(respond)}
	check("serving", server.ServeListener(listener))
}
