# Every key and every check of the first release. Never edit this file.
metrics: 127.0.0.1:9743
check: none
interval: 5s
timeout: 4s
fall: 1
rise: 1
services:
  web: {check: tcp, port: 8080, verify-cids: false}
  absent1: {check: quic, sni: www.example.org, alpn: doq, verify-cids: true}
  absent2: {check: http3, path: /healthz, interval: 10m, timeout: 50ms, fall: 100, rise: 2}
  absent3: {check: http}
  absent4: {check: version-negotiation}
