conntrack-zones: 40000-40999
services:
  web:
    listen: ["198.51.100.1:443", "[2001:db8::1]:443"]
    listen-tcp: 198.51.100.1:443
    affinity: address
    handshake-timeout: 1500ms
    flow-timeout: 2m
    flow-limit: 1000
    pin-limit: 1000
    cid-table: {length: 20, learn: true, size: 4096, ttl: 1h}
    bypass-guard: any-initial
    zero-rtt-limit: {packets: 10, per: 1s}
    guard-action: count
    cid-layouts:
      - {config-id: 1, server-id-length: 4, nonce-length: 12, key-file: web.key}
      - {format: hmac, config-id: 1, key-file: hmac.key}
    backends:
      be1: &base {address: ["10.0.0.11:8443", "[fd00::11]:8443"], server-id: "0x5c1e0001", weight: 2}
      be2:
        <<: *base
        server-id: ["base64:XB4AAg==", "0x0002"]
        preferred-address: 203.0.113.2
        tcp-port: 8444
        state: draining
