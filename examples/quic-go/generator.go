// SPDX-License-Identifier: GPL-2.0-only OR MIT

package main

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"net/netip"
	"sync/atomic"

	"github.com/quic-go/quic-go"
)

// Generator is a quic.ConnectionIDGenerator for an encrypted QUIC-LB layout
// whose server-id-length and nonce-length add up to 16.
type Generator struct {
	firstByte byte
	cipher    cipher.Block
	block     [16]byte // the server ID, then a random start for the nonce
	count     atomic.Uint64
}

// ServerIDFromAddress returns the ID that "server-id: from-address" gives to
// the backend at this address.
func ServerIDFromAddress(text string, length uint) ([]byte, error) {
	address, err := netip.ParseAddr(text)
	if err != nil {
		return nil, err
	}
	if length < 1 || length > 15 {
		return nil, errors.New("a server ID has 1 to 15 bytes")
	}
	var whole [32]byte
	if address = address.Unmap(); address.Is4() {
		copy(whole[28:], address.AsSlice())
	} else {
		whole = sha256.Sum256(address.AsSlice())
	}
	return whole[32-length:], nil
}

func NewGenerator(configID uint, serverID, key []byte) (*Generator, error) {
	if configID > 6 || len(serverID) < 1 || len(serverID) > 8 || len(key) != 16 {
		return nil, errors.New("need a config ID of 0 to 6, a server ID of 1 to 8 bytes and a 16-byte key")
	}
	g := &Generator{firstByte: byte(configID<<5 | 16)}
	_, err := rand.Read(g.block[:])
	if err == nil {
		g.cipher, err = aes.NewCipher(key)
	}
	copy(g.block[:], serverID)
	return g, err
}

func (g *Generator) ConnectionIDLen() int { return 17 }

func (g *Generator) GenerateConnectionID() (quic.ConnectionID, error) {
	// A nonce must not repeat under one key, so count instead of drawing it.
	block := g.block
	binary.BigEndian.PutUint64(block[8:], binary.BigEndian.Uint64(block[8:])+g.count.Add(1))
	g.cipher.Encrypt(block[:], block[:])
	return quic.ConnectionIDFromBytes(append([]byte{g.firstByte}, block[:]...)), nil
}
