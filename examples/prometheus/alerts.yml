# SPDX-License-Identifier: GPL-2.0-only
groups:
  - name: qlb
    rules:
      - alert: QlbNoHealthyBackend
        expr: qlb_service_usable_backends == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} has no healthy backend for new connections"

      - alert: QlbBackendUnhealthy
        expr: |
          qlb_backend_health{health="unhealthy"} == 1
          and ignoring (health, state) qlb_backend_state{state="active"} == 1
          unless ignoring (health, reason) qlb_backend_ejected == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }}/{{ $labels.backend }} fails its health check"

      # It goes on firing while the backend is back on trial between ejections.
      - alert: QlbBackendEjected
        expr: max_over_time(qlb_backend_ejected[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }}/{{ $labels.backend }} passes its check, and was ejected for failing its clients: {{ $labels.reason }}"
          remedy: Look at its firewall and at its route to the clients; qlbadm show has the details

      - alert: QlbBackendCidsUnroutable
        expr: |
          max without (result) (qlb_backend_cid_check{result!~"ok|unchecked"}) == 1
          unless ignoring (state) qlb_backend_state{state="disabled"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }}/{{ $labels.backend }} issues CIDs that do not lead back to it"

      # Junk goes unanswered everywhere, so a backend is judged only against the others.
      - record: backend:qlb_handshakes_sent:increase5m
        expr: increase(qlb_backend_handshakes_sent_total[5m])
      - record: backend:qlb_handshakes_answered:increase5m
        expr: increase(qlb_backend_handshakes_answered_total[5m])

      - alert: QlbBackendIgnoresClients
        expr: |
          backend:qlb_handshakes_answered:increase5m / (backend:qlb_handshakes_sent:increase5m >= 10)
          < 0.5
            * (sum without (backend) (backend:qlb_handshakes_answered:increase5m)
               - ignoring (backend) group_right backend:qlb_handshakes_answered:increase5m >= 10)
            / (sum without (backend) (backend:qlb_handshakes_sent:increase5m)
               - ignoring (backend) group_right backend:qlb_handshakes_sent:increase5m)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }}/{{ $labels.backend }} answers {{ $value | humanizePercentage }} of its clients' handshakes, far fewer than its peers"
          remedy: Drain it, and look at its firewall and at its route to the clients

      # That rule is blind when all backends are alike. This one needs no peer, and its last clause
      # no backend's series. In stateless-nat the replies may all cross another balancer.
      - record: service:qlb_packets:rate5m
        expr: sum without (family, protocol) (rate(qlb_service_packets_total[5m]))
      - record: service:qlb_replies:rate5m
        expr: |
          sum without (direction) (service:qlb_packets:rate5m{direction="out"})
          or 0 * group without (mode) (qlb_service_info)

      - alert: QlbClientsUnanswered
        expr: |
          (
            sum without (backend) (backend:qlb_handshakes_sent:increase5m) >= 10
              unless sum without (backend) (backend:qlb_handshakes_answered:increase5m) > 0
            or sum without (backend) (increase(qlb_backend_handshakes_sent_total[30m])) >= 10
              unless sum without (backend) (increase(qlb_backend_handshakes_answered_total[30m])) > 0
            or sum without (direction) (service:qlb_packets:rate5m{direction="in"}) > 1
              and service:qlb_replies:rate5m == 0
              and ignoring (mode) qlb_service_info{mode=~"nat|stateless-nat"}
          )
          unless (
            service:qlb_replies:rate5m
              < on (job, service) group_left sum by (job, service) (service:qlb_replies:rate5m)
            and ignoring (mode) qlb_service_info{mode="stateless-nat"}
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }}'s clients get no answer"
          remedy: qlbadm doctor finds where their packets or the replies are lost

      # Every reason for a drop is in one of the next two rules, or in QlbSourcePortsExhausted.
      - record: service:qlb_drops:rate5m
        expr: rate(qlb_dropped_packets_total[5m])
      - record: service:qlb_faulty_drops:rate5m
        expr: |
          service:qlb_drops:rate5m{reason=~"no-backend|no-route|no-memory|flow-limit|conntrack|orphan-reply"}

      # These drops are this host's fault: over 100 a second, or over 1% of what it forwards.
      - alert: QlbCannotForward
        expr: |
          service:qlb_faulty_drops:rate5m > 100
          or service:qlb_faulty_drops:rate5m > 0.1
            unless service:qlb_faulty_drops:rate5m
              <= ignoring (reason, direction) group_left 0.01 * service:qlb_packets:rate5m{direction="in"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.service }} drops {{ printf "%.1f" $value }} packets a second as {{ $labels.reason }}'
          remedy: troubleshooting.md explains each reason

      # Junk causes the others all the time: over 100 a second, or more than is forwarded.
      - alert: QlbRefusingPackets
        expr: |
          (
            service:qlb_drops:rate5m > 100
            or service:qlb_drops:rate5m > 1
              unless service:qlb_drops:rate5m
                <= ignoring (reason, direction) group_left service:qlb_packets:rate5m{direction="in"}
          )
          unless service:qlb_faulty_drops:rate5m
          unless service:qlb_drops:rate5m{reason="no-source-port"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.service }} refuses {{ printf "%.1f" $value }} packets a second as {{ $labels.reason }}'
          remedy: Unless it is a flood of junk, look at rp_filter, the MTU, the layouts and the guards

      # A VIP that nobody holds or announces causes no drop, and fails no check.
      - record: job:qlb_requests:rate5m
        expr: sum by (job, service) (service:qlb_packets:rate5m{direction="in"})

      - alert: QlbTrafficStopped
        expr: |
          job:qlb_requests:rate5m == 0 and avg_over_time(job:qlb_requests:rate5m[6h]) > 10
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "no balancer forwards packets for {{ $labels.service }} any more"
          remedy: Look at qlbadm ready, and at what holds or announces the VIPs

      # Random CIDs match a layout now and then, so a trickle is normal.
      - alert: QlbUnknownServerIds
        expr: |
          sum without (format, config_id) (rate(qlb_layout_unknown_id_packets_total[5m])) > 1
          and
          sum without (format, config_id) (rate(qlb_layout_unknown_id_packets_total[5m]))
            > 0.01 * sum without (format, config_id) (rate(qlb_layout_packets_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} gets packets whose server ID names no backend"

      # Both count about once for each client address and port that is new. Junk makes a trickle.
      - alert: QlbConnectionsWithoutOwner
        expr: |
          (sum without (event) (rate(qlb_events_total{event="no-owner"}[5m])) > 0.2)
          / sum without (rule) (rate(qlb_routed_packets_total{rule="hashed"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.service }}'s new flows are of connections that no backend is known to own"
          remedy: Unless it is a flood of junk, look for a layout, key or backend that was removed

      - alert: QlbSearchOverBudget
        expr: sum without (event) (rate(qlb_events_total{event="search-over-budget"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} skips owner searches, so clients that move may be lost"
          remedy: Unless it is a flood of junk, raise search-budget

      # Browsers fall back to TCP without a word when QUIC breaks.
      - record: service:qlb_quic_share:ratio_rate5m
        expr: |
          sum without (family, protocol, direction)
            (rate(qlb_service_packets_total{direction="in", protocol="udp"}[5m]))
          / (sum without (family, protocol, direction)
            (rate(qlb_service_packets_total{direction="in"}[5m])) > 10)

      - alert: QlbQuicShareFalling
        expr: |
          service:qlb_quic_share:ratio_rate5m
            < 0.5 * avg_over_time(service:qlb_quic_share:ratio_rate5m[1d] offset 15m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "QUIC has fallen to {{ $value | humanizePercentage }} of {{ $labels.service }}'s packets"

      # "qlbadm doctor" warns at the same levels, and gives each remedy as a command.
      - alert: QlbTableNearlyFull
        expr: qlb_table_entries{table!="search-bytes"} / (qlb_table_capacity > 0) >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }}'s {{ $labels.table }} table is {{ $value | humanizePercentage }} full"
          remedy: >-
            {{ if match "flows$" $labels.table -}}
            Raise nf_conntrack_max and nf_conntrack_buckets, and flow-limit if it is set
            {{- else if match "pins$" $labels.table -}}
            Raise pin-limit
            {{- else -}}
            Raise cid-table's size
            {{- end }}

      # All services together get three quarters of the host's table, and their TCP a quarter.
      - alert: QlbConntrackShareNearlyFull
        expr: |
          sum without (service, table) (qlb_table_entries{table=~"flows|tcp-flows"})
            / (0.75 * qlb_conntrack_max > 0) >= 0.8
          or sum without (service, table) (qlb_table_entries{table="tcp-flows"})
            / (0.25 * qlb_conntrack_max > 0) >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of qlb's share of conntrack"
          remedy: Raise nf_conntrack_max and nf_conntrack_buckets

      - alert: QlbSourcePortsExhausted
        expr: sum without (reason) (rate(qlb_dropped_packets_total{reason="no-source-port"}[5m])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} drops new flows, as source NAT has run out of ports"
          remedy: Give source-nat more addresses, or shorten flow-timeout

      - alert: QlbDiscoveryStale
        expr: qlb_discovery_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }}'s backends no longer follow their source"
          remedy: qlbadm show gives the cause

      - alert: QlbHealthStale
        expr: max without (backend) (qlb_backend_health_stale) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} has backends that are no longer being checked"

      - alert: QlbScrapeFailing
        expr: up{job="qlb"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "qlbd on {{ $labels.instance }} gives no metrics"

      # The rules above are silent about what has no series. After a deliberate
      # removal, silence the next two alerts: they end a day later.
      - alert: QlbServiceVanished
        expr: |
          group by (job, instance, service) (last_over_time(qlb_service_info[1d]))
          unless on (job, instance, service) qlb_service_info
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} is no longer reported by {{ $labels.instance }}"

      - alert: QlbTargetVanished
        expr: |
          group by (job, instance) (last_over_time(up{job="qlb"}[1d]))
          unless on (job, instance) up
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "qlbd on {{ $labels.instance }} is no longer scraped"

      - alert: QlbNoServices
        expr: up{job="qlb"} == 1 unless on (job, instance) qlb_service_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no service"

      - alert: QlbNoTargets
        expr: absent(up{job="qlb"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: no qlbd is scraped
