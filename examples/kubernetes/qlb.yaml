# SPDX-License-Identifier: GPL-2.0-only OR MIT
# /etc/qlb/qlb.yaml on each balancer, which needs a route to the pods.
services:
  web:
    listen: 198.51.100.1:443
    # Pods do not route their replies through the balancer.
    source-nat: true
    cid-layouts:
      - {server-id-length: 4, nonce-length: 12, key-file: web-0.key}
    discover: {kubernetes: web/web, port: quic, server-id: from-address}
