# Every key and every named value of the first release. Never edit this file.
conntrack-zones: 40000-40999
services:
  web:
    listen: ["198.51.100.1:443", "[2001:db8::1]:443"]
    listen-tcp: 198.51.100.1:443
    mode: nat
    fast-path: false
    affinity: tuple
    unknown-id: fallback
    handshake-timeout: 10m
    flow-timeout: 1h30m
    flow-limit: 1000
    pin-limit: 2000
    cid-table: {length: 17, learn: true, size: 4096, ttl: 1h}
    bypass-guard: any-initial
    zero-rtt-limit: {packets: 10, per: 250ms}
    guard-action: count
    cid-layouts:
      - {format: quic-lb, config-id: 0, server-id-length: 4, nonce-length: 12, key-file: web.key}
    backends:
      be1: &usual
        address: ["10.0.0.11:8443", "[fd00::11]:8443"]
        server-id: "0x5c1e0001"
        weight: 2
        state: active
      be2:
        <<: *usual
        address: ["10.0.0.12:8443", "[fd00::12]:8443"]
        server-id: ["base64:XB4AAg==", "0x5c1e0003"]
        preferred-address: [192.0.2.112, "[2001:db8:c::112]:4433"]
        tcp-port: 8444
        state: draining
  formats:
    listen: 198.51.100.2:443
    mode: stateless-nat
    fast-path: true
    affinity: address
    unknown-id: drop
    handshake-timeout: 1.5s
    cid-layouts:
      - {config-id: 1, server-id-length: 2, nonce-length: 6, key-file: web.key}
      - {format: aws-nlb}
      - {format: mvfst, version: 3}
      - {format: hmac, config-id: 1, key-file: hmac.key}
      - {config-id: 4, server-id-length: 1, nonce-length: 4, plaintext: true}
    backends:
      be1: {address: 10.0.0.21, server-id: [0x0001, "base64:AAAAAAAAAAE="], weight: 0}
  direct:
    listen: 198.51.100.3:443
    mode: direct
    bypass-guard: none
    cid-layouts: [{format: msquic}]
    backends:
      be1: {address: 10.0.0.31, state: disabled}
  ipip:
    listen: "[2001:db8::4]:443"
    mode: ipip
    cid-table: {length: 8}
    backends:
      be1: {address: 10.0.0.41}
  gue:
    listen: 198.51.100.5:443
    mode: gue
    backends:
      be1: {address: "fd00::51"}
      be2: {address: "10.0.0.52:7000"}
  handoff:
    listen: 198.51.100.6:443
    mode: handoff
    bypass-guard: lone-initial
    zero-rtt-limit: {packets: 5}
    guard-action: drop
    backends:
      be1: {address: "10.0.0.61:8443"}
