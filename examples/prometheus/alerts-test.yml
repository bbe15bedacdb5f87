# SPDX-License-Identifier: GPL-2.0-only
# promtool test rules alerts-test.yml
rule_files: [alerts.yml]

tests:
  - name: no healthy backend
    input_series:
      - {series: 'qlb_service_usable_backends{service="web"}', values: 2 1 0 0 0}
      - {series: 'qlb_service_usable_backends{service="fine"}', values: 1x4}
    alert_rule_test:
      - {eval_time: 2m, alertname: QlbNoHealthyBackend}
      - eval_time: 3m
        alertname: QlbNoHealthyBackend
        exp_alerts:
          - exp_labels: {severity: critical, service: web}
            exp_annotations: {summary: web has no healthy backend for new connections}

  - name: an unhealthy backend matters only while it is active
    input_series:
      - {series: 'qlb_backend_health{service="web", backend="a", health="unhealthy"}', values: 1x6}
      - {series: 'qlb_backend_state{service="web", backend="a", state="active"}', values: 1x6}
      - {series: 'qlb_backend_health{service="web", backend="b", health="unhealthy"}', values: 1x6}
      - {series: 'qlb_backend_state{service="web", backend="b", state="active"}', values: 0x6}
    alert_rule_test:
      - eval_time: 6m
        alertname: QlbBackendUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, service: web, backend: a, health: unhealthy}
            exp_annotations: {summary: web/a fails its health check}

  - name: an ejection alerts through a trial, and not as a failed check
    input_series:
      - {series: 'qlb_backend_ejected{service="web", backend="a", reason="handshake-fails"}', values: 1x6 0x9}
      - {series: 'qlb_backend_health{service="web", backend="a", health="unhealthy"}', values: 1x6 0x9}
      - {series: 'qlb_backend_state{service="web", backend="a", state="active"}', values: 1x16}
    alert_rule_test:
      - {eval_time: 6m, alertname: QlbBackendUnhealthy}
      - eval_time: 8m
        alertname: QlbBackendEjected
        exp_alerts:
          - exp_labels: {severity: warning, service: web, backend: a, reason: handshake-fails}
            exp_annotations:
              summary: "web/a passes its check, and was ejected for failing its clients: handshake-fails"
              remedy: Look at its firewall and at its route to the clients; qlbadm show has the details
      - {eval_time: 15m, alertname: QlbBackendEjected}

  - name: unroutable CIDs alert through a change of diagnosis
    input_series:
      - {series: 'qlb_backend_cid_check{service="web", backend="a", result="wrong-key"}', values: 1 0}
      - {series: 'qlb_backend_cid_check{service="web", backend="a", result="no-layout"}', values: 0 1}
      - {series: 'qlb_backend_cid_check{service="web", backend="b", result="ok"}', values: 1 1}
      - {series: 'qlb_backend_cid_check{service="web", backend="c", result="wrong-id"}', values: 1 1}
      - {series: 'qlb_backend_state{service="web", backend="c", state="disabled"}', values: 1 1}
    alert_rule_test:
      - eval_time: 1m
        alertname: QlbBackendCidsUnroutable
        exp_alerts:
          - exp_labels: {severity: critical, service: web, backend: a}
            exp_annotations: {summary: web/a issues CIDs that do not lead back to it}

  - name: a backend that answers far fewer handshakes than its peers, and not junk, a trickle or a lone one
    input_series:
      - {series: 'qlb_backend_handshakes_sent_total{service="web", backend="a"}', values: 0+100x15}
      - {series: 'qlb_backend_handshakes_answered_total{service="web", backend="a"}', values: 0+40x15}
      - {series: 'qlb_backend_handshakes_sent_total{service="web", backend="b"}', values: 0+100x15}
      - {series: 'qlb_backend_handshakes_answered_total{service="web", backend="b"}', values: 0+95x15}
      - {series: 'qlb_backend_handshakes_sent_total{service="junk", backend="a"}', values: 0+100x15}
      - {series: 'qlb_backend_handshakes_answered_total{service="junk", backend="a"}', values: 0+10x15}
      - {series: 'qlb_backend_handshakes_sent_total{service="junk", backend="b"}', values: 0+100x15}
      - {series: 'qlb_backend_handshakes_answered_total{service="junk", backend="b"}', values: 0+12x15}
      - {series: 'qlb_backend_handshakes_sent_total{service="idle", backend="a"}', values: 0+1x15}
      - {series: 'qlb_backend_handshakes_answered_total{service="idle", backend="a"}', values: 0+0x15}
      - {series: 'qlb_backend_handshakes_sent_total{service="idle", backend="b"}', values: 0+100x15}
      - {series: 'qlb_backend_handshakes_answered_total{service="idle", backend="b"}', values: 0+100x15}
      - {series: 'qlb_backend_handshakes_sent_total{service="lone", backend="a"}', values: 0+100x15}
      - {series: 'qlb_backend_handshakes_answered_total{service="lone", backend="a"}', values: 0+0x15}
    alert_rule_test:
      - {eval_time: 4m, alertname: QlbBackendIgnoresClients}
      - eval_time: 15m
        alertname: QlbBackendIgnoresClients
        exp_alerts:
          - exp_labels: {severity: critical, service: web, backend: a}
            exp_annotations:
              summary: web/a answers 40% of its clients' handshakes, far fewer than its peers
              remedy: Drain it, and look at its firewall and at its route to the clients

  - name: no handshake is answered, even by a lone backend or with few clients
    input_series:
      - {series: 'qlb_backend_handshakes_sent_total{service="web", backend="a"}', values: 0+100x50}
      - {series: 'qlb_backend_handshakes_answered_total{service="web", backend="a"}', values: 7x50}
      - {series: 'qlb_backend_handshakes_sent_total{service="web", backend="b"}', values: 0+100x50}
      - {series: 'qlb_backend_handshakes_answered_total{service="web", backend="b"}', values: 0x50}
      - {series: 'qlb_backend_handshakes_sent_total{service="quiet", backend="a"}', values: 0+1x50}
      - {series: 'qlb_backend_handshakes_answered_total{service="quiet", backend="a"}', values: 0x50}
      - {series: 'qlb_backend_handshakes_sent_total{service="junk", backend="a"}', values: 0+9000x50}
      - {series: 'qlb_backend_handshakes_answered_total{service="junk", backend="a"}', values: 0+10x50}
      - {series: 'qlb_backend_handshakes_sent_total{service="idle", backend="a"}', values: 0x20 3x29}
      - {series: 'qlb_backend_handshakes_answered_total{service="idle", backend="a"}', values: 0x50}
    alert_rule_test:
      - eval_time: 8m
        alertname: QlbClientsUnanswered
        exp_alerts:
          - &unanswered
            exp_labels: {severity: critical, service: web}
            exp_annotations:
              summary: web's clients get no answer
              remedy: &doctor qlbadm doctor finds where their packets or the replies are lost
      - eval_time: 50m
        alertname: QlbClientsUnanswered
        exp_alerts:
          - *unanswered
          - exp_labels: {severity: critical, service: quiet}
            exp_annotations: {summary: quiet's clients get no answer, remedy: *doctor}

  - name: no reply at all, where this balancer should see them, without the backends' series
    input_series:
      - {series: 'qlb_service_info{instance="lb1", service="web", mode="nat"}', values: 1x12}
      - {series: 'qlb_service_packets_total{instance="lb1", service="web", direction="in"}', values: 0+600x12}
      - {series: 'qlb_service_info{instance="lb2", service="web", mode="nat"}', values: 1x12}
      - {series: 'qlb_service_packets_total{instance="lb2", service="web", direction="in"}', values: 0+600x12}
      - {series: 'qlb_service_packets_total{instance="lb2", service="web", direction="out"}', values: 0+600x12}
      - {series: 'qlb_service_info{instance="lb1", service="dsr", mode="direct"}', values: 1x12}
      - {series: 'qlb_service_packets_total{instance="lb1", service="dsr", direction="in"}', values: 0+600x12}
      - {series: 'qlb_service_info{instance="lb1", service="ecmp", mode="stateless-nat"}', values: 1x12}
      - {series: 'qlb_service_packets_total{instance="lb1", service="ecmp", direction="in"}', values: 0+600x12}
      - {series: 'qlb_backend_handshakes_sent_total{instance="lb1", service="ecmp", backend="a"}', values: 0+100x12}
      - {series: 'qlb_backend_handshakes_answered_total{instance="lb1", service="ecmp", backend="a"}', values: 0x12}
      - {series: 'qlb_service_info{instance="lb2", service="ecmp", mode="stateless-nat"}', values: 1x12}
      - {series: 'qlb_service_packets_total{instance="lb2", service="ecmp", direction="out"}', values: 0+600x12}
      - {series: 'qlb_service_info{instance="lb1", service="lone", mode="stateless-nat"}', values: 1x12}
      - {series: 'qlb_service_packets_total{instance="lb1", service="lone", direction="out"}', values: 0+600x12}
      - {series: 'qlb_backend_handshakes_sent_total{instance="lb1", service="lone", backend="a"}', values: 0+100x12}
      - {series: 'qlb_backend_handshakes_answered_total{instance="lb1", service="lone", backend="a"}', values: 0x12}
    alert_rule_test:
      - eval_time: 12m
        alertname: QlbClientsUnanswered
        exp_alerts:
          - exp_labels: {severity: critical, instance: lb1, service: web}
            exp_annotations: {summary: web's clients get no answer, remedy: *doctor}
          - exp_labels: {severity: critical, instance: lb1, service: lone}
            exp_annotations: {summary: lone's clients get no answer, remedy: *doctor}

  - name: drops, as opposed to a burst, a trickle and the usual junk
    input_series:
      - {series: 'qlb_dropped_packets_total{service="busy", reason="flow-limit"}', values: 0+60000x15}
      - {series: 'qlb_dropped_packets_total{service="busy", reason="malformed"}', values: 0+60000x15}
      - {series: 'qlb_service_packets_total{service="busy", direction="in"}', values: 0+60000000x15}
      - {series: 'qlb_dropped_packets_total{service="small", reason="no-route"}', values: 0+30x15}
      - {series: 'qlb_dropped_packets_total{service="small", reason="bad-source"}', values: 0+120x15}
      - {series: 'qlb_dropped_packets_total{service="fine", reason="orphan-reply"}', values: 0+30x15}
      - {series: 'qlb_dropped_packets_total{service="fine", reason="too-short"}', values: 0+600x15}
      - {series: 'qlb_dropped_packets_total{service="fine", reason="conntrack"}', values: 0x11 90000x3}
      - {series: 'qlb_service_packets_total{service="fine", direction="in"}', values: 0+60000x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: QlbCannotForward
        exp_alerts:
          - exp_labels: {severity: critical, service: busy, reason: flow-limit}
            exp_annotations: {summary: busy drops 1000.0 packets a second as flow-limit, remedy: &drops troubleshooting.md explains each reason}
          - exp_labels: {severity: critical, service: small, reason: no-route}
            exp_annotations: {summary: small drops 0.5 packets a second as no-route, remedy: *drops}
      - eval_time: 15m
        alertname: QlbRefusingPackets
        exp_alerts:
          - exp_labels: {severity: warning, service: busy, reason: malformed}
            exp_annotations:
              summary: busy refuses 1000.0 packets a second as malformed
              remedy: &junk Unless it is a flood of junk, look at rp_filter, the MTU, the layouts and the guards
          - exp_labels: {severity: warning, service: small, reason: bad-source}
            exp_annotations: {summary: small refuses 2.0 packets a second as bad-source, remedy: *junk}

  - name: traffic stops, as opposed to moving to another balancer
    input_series:
      - {series: 'qlb_service_packets_total{instance="lb1", service="web", direction="in"}', values: 0+6000x60 360000x59}
      - {series: 'qlb_service_packets_total{instance="lb1", service="pair", direction="in"}', values: 0+6000x60 360000x59}
      - {series: 'qlb_service_packets_total{instance="lb2", service="pair", direction="in"}', values: 0x60 6000+6000x59}
      - {series: 'qlb_service_packets_total{instance="lb1", service="quiet", direction="in"}', values: 0+60x60 3600x59}
    alert_rule_test:
      - {eval_time: 65m, alertname: QlbTrafficStopped}
      - eval_time: 120m
        alertname: QlbTrafficStopped
        exp_alerts:
          - exp_labels: {severity: critical, service: web}
            exp_annotations:
              summary: no balancer forwards packets for web any more
              remedy: Look at qlbadm ready, and at what holds or announces the VIPs

  - name: source NAT without ports, until the drops end
    input_series:
      - {series: 'qlb_dropped_packets_total{service="web", reason="no-source-port"}', values: 0 0 5 9 9x10}
      - {series: 'qlb_dropped_packets_total{service="fine", reason="no-source-port"}', values: 7x13}
      - {series: 'qlb_dropped_packets_total{service="fine", reason="too-short"}', values: 0+9x13}
    alert_rule_test:
      - eval_time: 3m
        alertname: QlbSourcePortsExhausted
        exp_alerts:
          - exp_labels: {severity: critical, service: web}
            exp_annotations:
              summary: web drops new flows, as source NAT has run out of ports
              remedy: Give source-nat more addresses, or shorten flow-timeout
      - {eval_time: 12m, alertname: QlbSourcePortsExhausted}

  - name: stale discovery, beyond a restart of the source
    input_series:
      - {series: 'qlb_discovery_stale{service="web"}', values: 0 1x6}
      - {series: 'qlb_discovery_stale{service="brief"}', values: 0 1 1 0 1 1 1 1}
    alert_rule_test:
      - eval_time: 7m
        alertname: QlbDiscoveryStale
        exp_alerts:
          - exp_labels: {severity: warning, service: web}
            exp_annotations:
              summary: web's backends no longer follow their source
              remedy: qlbadm show gives the cause

  - name: unknown server IDs, beyond a trickle
    input_series:
      - {series: 'qlb_layout_unknown_id_packets_total{service="web", config_id="0"}', values: 0+600x15}
      - {series: 'qlb_layout_packets_total{service="web", config_id="0"}', values: 0+6000x15}
      - {series: 'qlb_layout_unknown_id_packets_total{service="busy", config_id="0"}', values: 0+600x15}
      - {series: 'qlb_layout_packets_total{service="busy", config_id="0"}', values: 0+6000000x15}
      - {series: 'qlb_layout_unknown_id_packets_total{service="idle", config_id="0"}', values: 0+5x15}
      - {series: 'qlb_layout_packets_total{service="idle", config_id="0"}', values: 0x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: QlbUnknownServerIds
        exp_alerts:
          - exp_labels: {severity: warning, service: web}
            exp_annotations: {summary: web gets packets whose server ID names no backend}

  - name: flows without an owner, beyond a trickle and a burst
    input_series:
      - {series: 'qlb_events_total{service="web", event="no-owner"}', values: 0+600x20}
      - {series: 'qlb_events_total{service="web", event="search-copy"}', values: 0+9000x20}
      - {series: 'qlb_events_total{service="busy", event="no-owner"}', values: 0+600x20}
      - {series: 'qlb_events_total{service="idle", event="no-owner"}', values: 0+5x20}
      - {series: 'qlb_events_total{service="burst", event="no-owner"}', values: 0x12 9000x7}
      - {series: 'qlb_routed_packets_total{service="web", rule="hashed"}', values: 0+3000x20}
      - {series: 'qlb_routed_packets_total{service="web", rule="decoded"}', values: 0+90000x20}
      - {series: 'qlb_routed_packets_total{service="busy", rule="hashed"}', values: 0+60000x20}
      - {series: 'qlb_routed_packets_total{service="idle", rule="hashed"}', values: 0+5x20}
      - {series: 'qlb_routed_packets_total{service="burst", rule="hashed"}', values: 0+3000x20}
    alert_rule_test:
      - eval_time: 16m
        alertname: QlbConnectionsWithoutOwner
        exp_alerts:
          - exp_labels: {severity: warning, service: web}
            exp_annotations:
              summary: "20% of web's new flows are of connections that no backend is known to own"
              remedy: Unless it is a flood of junk, look for a layout, key or backend that was removed

  - name: searches stay over budget, as opposed to a failover's burst
    input_series:
      - {series: 'qlb_events_total{service="web", event="search-over-budget"}', values: 0+600x20}
      - {series: 'qlb_events_total{service="burst", event="search-over-budget"}', values: 0x12 9000x7}
      - {series: 'qlb_events_total{service="fine", event="search-started"}', values: 0+600x20}
    alert_rule_test:
      - eval_time: 16m
        alertname: QlbSearchOverBudget
        exp_alerts:
          - exp_labels: {severity: warning, service: web}
            exp_annotations:
              summary: web skips owner searches, so clients that move may be lost
              remedy: Unless it is a flood of junk, raise search-budget

  - name: clients move from QUIC to TCP, as opposed to leaving
    input_series:
      - series: 'qlb_service_packets_total{service="web", direction="in", protocol="udp"}'
        values: 0+9000x60 541000+1000x30
      - series: 'qlb_service_packets_total{service="web", direction="in", protocol="tcp"}'
        values: 0+1000x60 69000+9000x30
      - series: 'qlb_service_packets_total{service="night", direction="in", protocol="udp"}'
        values: 0+9000x60 540900+900x30
      - series: 'qlb_service_packets_total{service="night", direction="in", protocol="tcp"}'
        values: 0+1000x60 60100+100x30
    alert_rule_test:
      - {eval_time: 60m, alertname: QlbQuicShareFalling}
      - eval_time: 80m
        alertname: QlbQuicShareFalling
        exp_alerts:
          - exp_labels: {severity: warning, service: web}
            exp_annotations: {summary: "QUIC has fallen to 10% of web's packets"}

  - name: tables nearly full
    input_series:
      - {series: 'qlb_table_entries{service="web", table="flows"}', values: 82x6}
      - {series: 'qlb_table_capacity{service="web", table="flows"}', values: 100x6}
      - {series: 'qlb_table_entries{service="web", table="held-pins"}', values: 95x6}
      - {series: 'qlb_table_capacity{service="web", table="held-pins"}', values: 100x6}
      - {series: 'qlb_table_entries{service="web", table="handshake-pins"}', values: 72x6}
      - {series: 'qlb_table_capacity{service="web", table="handshake-pins"}', values: 100x6}
      - {series: 'qlb_table_entries{service="web", table="learned-cids"}', values: 0x6}
      - {series: 'qlb_table_capacity{service="web", table="learned-cids"}', values: 0x6}
      - {series: 'qlb_table_entries{service="web", table="published-cids"}', values: 80x6}
      - {series: 'qlb_table_capacity{service="web", table="published-cids"}', values: 100x6}
      - {series: 'qlb_table_entries{service="web", table="search-bytes"}', values: 100x6}
      - {series: 'qlb_table_capacity{service="web", table="search-bytes"}', values: 100x6}
    alert_rule_test:
      - eval_time: 6m
        alertname: QlbTableNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, service: web, table: flows}
            exp_annotations:
              summary: web's flows table is 82% full
              remedy: Raise nf_conntrack_max and nf_conntrack_buckets, and flow-limit if it is set
          - exp_labels: {severity: warning, service: web, table: held-pins}
            exp_annotations: {summary: web's held-pins table is 95% full, remedy: Raise pin-limit}
          - exp_labels: {severity: warning, service: web, table: published-cids}
            exp_annotations:
              summary: web's published-cids table is 80% full
              remedy: Raise cid-table's size

  - name: services that fill qlb's share of conntrack only together
    input_series:
      - {series: 'qlb_conntrack_max{instance="lb1"}', values: 400x6}
      - {series: 'qlb_table_entries{instance="lb1", service="a", table="flows"}', values: 135x6}
      - {series: 'qlb_table_entries{instance="lb1", service="b", table="flows"}', values: 135x6}
      - {series: 'qlb_conntrack_max{instance="lb2"}', values: 400x6}
      - {series: 'qlb_table_entries{instance="lb2", service="a", table="tcp-flows"}', values: 42x6}
      - {series: 'qlb_table_entries{instance="lb2", service="b", table="tcp-flows"}', values: 42x6}
      - {series: 'qlb_conntrack_max{instance="fine"}', values: 400x6}
      - {series: 'qlb_table_entries{instance="fine", service="a", table="flows"}', values: 150x6}
      - {series: 'qlb_table_entries{instance="fine", service="a", table="held-pins"}', values: 999x6}
    alert_rule_test:
      - eval_time: 6m
        alertname: QlbConntrackShareNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, instance: lb1}
            exp_annotations:
              summary: lb1 uses 90% of qlb's share of conntrack
              remedy: Raise nf_conntrack_max and nf_conntrack_buckets
          - exp_labels: {severity: warning, instance: lb2}
            exp_annotations:
              summary: lb2 uses 84% of qlb's share of conntrack
              remedy: Raise nf_conntrack_max and nf_conntrack_buckets

  - name: checks have stopped
    input_series:
      - {series: 'qlb_backend_health_stale{service="web", backend="a"}', values: 0 1x3}
      - {series: 'qlb_backend_health_stale{service="fine", backend="a"}', values: 0x4}
      - {series: 'up{job="qlb", instance="lb2"}', values: 1 0x3}
    alert_rule_test:
      - eval_time: 3m
        alertname: QlbHealthStale
        exp_alerts:
          - exp_labels: {severity: warning, service: web}
            exp_annotations: {summary: web has backends that are no longer being checked}
      - eval_time: 3m
        alertname: QlbScrapeFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: qlb, instance: lb2}
            exp_annotations: {summary: qlbd on lb2 gives no metrics}

  - name: a service is removed, as opposed to changed
    input_series:
      - {series: 'up{job="qlb", instance="lb1"}', values: 1x9}
      - {series: 'qlb_service_info{job="qlb", instance="lb1", service="web"}', values: 1 1 stale}
      - {series: 'qlb_service_info{job="qlb", instance="lb1", service="api", mode="nat"}', values: 1 stale}
      - {series: 'qlb_service_info{job="qlb", instance="lb1", service="api", mode="gue"}', values: _ 1x8}
      - {series: 'up{job="qlb", instance="lb2"}', values: 1x9}
      - {series: 'qlb_service_info{job="qlb", instance="lb2", service="web"}', values: 1x9}
      - {series: 'up{job="qlb", instance="empty"}', values: 1x9}
    alert_rule_test:
      - {eval_time: 3m, alertname: QlbServiceVanished}
      - eval_time: 9m
        alertname: QlbServiceVanished
        exp_alerts:
          - exp_labels: {severity: critical, job: qlb, instance: lb1, service: web}
            exp_annotations: {summary: web is no longer reported by lb1}
      - eval_time: 9m
        alertname: QlbNoServices
        exp_alerts:
          - exp_labels: {severity: warning, job: qlb, instance: empty}
            exp_annotations: {summary: empty has no service}
      - {eval_time: 9m, alertname: QlbTargetVanished}
      - {eval_time: 9m, alertname: QlbNoTargets}

  - name: qlbd is down, and then no longer a target
    input_series:
      - {series: 'up{job="qlb", instance="lb1"}', values: 1 0 0 0 0 stale}
      - {series: 'qlb_service_info{job="qlb", instance="lb1", service="web"}', values: 1 stale}
    alert_rule_test:
      - eval_time: 4m
        alertname: QlbServiceVanished
        exp_alerts:
          - exp_labels: {severity: critical, job: qlb, instance: lb1, service: web}
            exp_annotations: {summary: web is no longer reported by lb1}
      - eval_time: 8m
        alertname: QlbTargetVanished
        exp_alerts:
          - exp_labels: {severity: warning, job: qlb, instance: lb1}
            exp_annotations: {summary: qlbd on lb1 is no longer scraped}
      - eval_time: 11m
        alertname: QlbNoTargets
        exp_alerts:
          - exp_labels: {severity: warning, job: qlb}
            exp_annotations: {summary: no qlbd is scraped}
