# SPDX-License-Identifier: ((GPL-2.0 WITH Linux-syscall-note) OR BSD-3-Clause)
---
name: qlb
protocol: genetlink

doc: |
  Configures and observes qlb, the QUIC load balancer, in the caller's network
  namespace. Every operation needs CAP_NET_ADMIN in the initial user namespace.

  The service, layout and backend operations edit a draft. Between begin and
  commit that is the socket's own draft, which nobody else sees and which is
  discarded when the socket closes. After qlb has refused an edit, later edits
  and the commit are ECANCELED. The netlink core may refuse a message without
  qlb seeing it, so read every acknowledgement before committing. Without
  begin, each edit is committed alone.

  A refusal carries its cause as extack text. When the cause lies in an object,
  a culprit message that names the object comes before the error.

definitions:
  - {type: const, name: name-max, value: 63}
  - {type: const, name: text-max, value: 255}
  - {type: const, name: key-max, value: 32}
  - {type: const, name: server-id-max, value: 15}
  - {type: const, name: services-max, value: 4096}
  - {type: const, name: backends-max, value: 32768}
  - {type: const, name: listeners-max, value: 64}
  - {type: const, name: server-ids-max, value: 16}
  - {type: const, name: table-max, value: 16777216}
  - {type: const, name: timeout-max, value: 86400000}
  - {type: const, name: gue-port, value: 6080}
  - {type: const, name: xdp-devices-max, value: 64}
  - {type: const, name: device-name-max, value: 15}
  - {type: const, name: source-nat-max, value: 32}
  - {type: const, name: sample-max, value: 2048, doc: No longer datagram becomes a sample.}
  - type: const
    name: probe-mark
    value: 0x716c0000
    doc: |
      In the direct and tunnel modes, a packet from this host to a listener goes
      to the backend whose zone is the low 16 bits of such a mark.
  - type: const
    name: guard-priority
    value: 29036
    doc: |
      A forward chain with this priority, in a table that a process owns, promises
      to pass all that qlb forwards, and so does not keep a service off the fast path.
  - type: enum
    name: mode
    entries: [nat, stateless-nat, direct, ipip, gue, handoff]
  - type: enum
    name: affinity
    entries: [tuple, address]
  - type: enum
    name: unknown-id
    entries: [fallback, drop]
  - type: enum
    name: bypass-guard
    entries: [none, lone-initial, any-initial]
  - type: enum
    name: guard-action
    entries: [drop, count]
  - type: enum
    name: format
    entries: [quic-lb, aws-nlb, mvfst, msquic, hmac]
  - type: enum
    name: state
    entries: [active, draining, disabled]
  - type: enum
    name: health
    entries: [unchecked, healthy, unhealthy]
  - type: enum
    name: cid-check
    entries: [unchecked, ok, wrong-key, wrong-id, wrong-length, no-layout]
  - type: enum
    name: packet-type
    entries: [short, initial, zero-rtt, handshake]
  - type: enum
    name: action
    entries: [added, changed, removed]
  - type: enum
    name: checking
    entries: [none, first-round, steady]
  - type: enum
    name: owner-search
    entries: [auto, always, never]
  - type: enum
    name: stray-answer
    doc: |
      How a server answers a CID that is not its own. An erratic one ends each
      answer differently, and so could pass for the owner.
    entries: [unknown, silence, reset, erratic]
  - type: enum
    name: id-source
    entries: [none, from-address]
  - type: enum
    name: record-type
    doc: Which DNS records discovery asks for. With auto, SRV for a name that starts with "_".
    entries: [auto, srv, address]
  - type: enum
    name: hairpin
    entries: [translate, keep-source]
  - type: enum
    name: placement
    entries: [hash, least-connections]
  - type: flags
    name: move
    doc: A client's change of path; "bare" if the client's own CID is empty.
    entries: [rebinding, migration, bare-rebinding, bare-migration]
  - type: enum
    name: pin-kind
    entries: [handshake, held, tcp, published, learned]
  - type: enum
    name: flow-standing
    doc: How much a flow has looked like a real connection. The lowest gives way first.
    entries: [stray, opening, proven]
  - type: enum
    name: flow-origin
    doc: |
      Where the source that a backend sees came from: from the client or a rule, from the
      addresses that this host holds, or from masquerade, which ties it to a link.
    entries: [other, held, masquerade]
  - type: flags
    name: flow-note
    doc: What has been seen of a pin or a translation.
    entries: [seeded, answered, settled, searched, several, former-in-use, closing, contested,
              closed, guessed, rebound]
  - type: enum
    name: ejection
    doc: |
      Why a backend that passes its checks is out. Either its clients fail far more often than
      its peers' and the checker's own QUIC handshake fails too, or none of its clients succeeds.
    entries: [none, handshake-fails, no-client-completes]
  - type: enum
    name: flow-action
    entries: [begin, move, end]
  - type: enum
    name: flow-reason
    doc: Up to rebinding, why a flow begins or moves. From idle on, why it ends.
    entries: [handshake, hashed, cid, learned, searched, restored, rebinding,
              idle, incomplete, closed, backend-gone, backend-unhealthy, evicted, source-lost,
              replaced]

attribute-sets:
  - name: address
    doc: One of ipv4 and ipv6, and a port.
    attributes:
      - {name: ipv4, type: u32, byte-order: big-endian, display-hint: ipv4}
      - {name: ipv6, type: binary, display-hint: ipv6, checks: {exact-len: 16}}
      - {name: port, type: u16, byte-order: big-endian}
      - name: last-port
        type: u16
        byte-order: big-endian
        doc: |
          For a listener, the end of a range that begins at port. A packet to a range
          keeps its port, whatever the backend's own is.

  - name: counter
    doc: The kernel names its counters, so that any tool can show a new one.
    attributes:
      - {name: pad, type: pad}
      - {name: name, type: string}
      - {name: value, type: u64}

  - name: traffic
    doc: Whole IP packets; "in" is from clients and "out" is to them.
    attributes:
      - {name: pad, type: pad}
      - {name: family, type: u8, doc: AF_INET or AF_INET6.}
      - {name: protocol, type: u8, doc: IPPROTO_UDP or IPPROTO_TCP.}
      - {name: in-packets, type: u64}
      - {name: in-bytes, type: u64}
      - {name: out-packets, type: u64}
      - {name: out-bytes, type: u64}

  - name: table
    attributes:
      - name: name
        type: string
        doc: flows, tcp-flows, handshake-pins, held-pins, tcp-pins, published-cids, learned-cids, or search-bytes.
      - {name: entries, type: u32}
      - {name: limit, type: u32}

  - name: usage
    doc: Packets that one layout decoded to one backend.
    attributes:
      - {name: pad, type: pad}
      - {name: format, type: u32, enum: format}
      - {name: config-id, type: u8}
      - {name: packets, type: u64}
      - {name: idle-ms, type: u64, doc: Since the last of them.}

  - name: id-use
    doc: A server ID that has routed a packet.
    attributes:
      - {name: pad, type: pad}
      - {name: server-id, type: binary}
      - {name: idle-ms, type: u64, doc: Since the last.}

  - name: traits
    doc: What an owner search needs to know of a server that has answered a QUIC handshake.
    attributes:
      - {name: cid-length, type: u8, doc: Of its CIDs; required.}
      - {name: stray-answer, type: u32, enum: stray-answer}
      - {name: greases, type: flag, doc: Its clients may clear QUIC's fixed bit.}

  - name: config
    attributes:
      - name: replace
        type: flag
        doc: |
          The draft is a whole file: it starts empty, not from the running
          configuration. The services that it has keep other owners' backends.
      - name: zone-min
        type: u16
        doc: The conntrack zones that qlb may use; 32768 to 63999 by default.
      - {name: zone-max, type: u16}
      - {name: check, type: flag, doc: Check the draft and discard it.}
      - name: force
        type: flag
        doc: |
          Allow the loss of a layout, a server ID or an unnamed backend that has
          had traffic within flow-timeout.
      - {name: generation, type: u32, doc: Counts the commits.}
      - {name: version, type: string, doc: The module's release.}
      - name: xdp
        type: string
        multi-attr: true
        doc: |
          Labels for the devices that should run the XDP program; the kernel does
          not attach it. An empty one means none.
        checks: {max-len: device-name-max}

  - name: service
    attributes:
      - name: name
        type: string
        doc: Letters, digits and "_.-:@"; the first is not a "-".
        checks: {max-len: name-max}
      - {name: listen, type: nest, nested-attributes: address, multi-attr: true}
      - {name: listen-tcp, type: nest, nested-attributes: address, multi-attr: true}
      - {name: mode, type: u32, enum: mode}
      - name: fast-path
        type: flag
        doc: >-
          Always take the fast path. Without this or no-fast-path, a packet takes it when
          nothing on the normal path would see it.
      - {name: affinity, type: u32, enum: affinity}
      - {name: unknown-id, type: u32, enum: unknown-id}
      - {name: handshake-timeout-ms, type: u32, doc: 10 s by default.}
      - {name: flow-timeout-ms, type: u32, doc: 120 s by default.}
      - name: flow-limit
        type: u32
        doc: >-
          Most conntrack entries for QUIC, and most for TCP. By default half of nf_conntrack_max
          for QUIC and a quarter for TCP, which never gets more than that.
      - name: pin-limit
        type: u32
        doc: Most handshake pins, most held pins, and most TCP pins; 262144 by default.
      - name: cid-table-length
        type: u8
        doc: The length of the table's CIDs, 4 to 20. Without it there is no table.
      - {name: cid-table-learn, type: flag}
      - {name: cid-table-size, type: u32, doc: 262144 by default.}
      - {name: cid-table-ttl-ms, type: u32, doc: 120 s by default.}
      - {name: bypass-guard, type: u32, enum: bypass-guard}
      - {name: zero-rtt-packets, type: u32, doc: At most 65534. Without it there is no limit.}
      - {name: zero-rtt-period-ms, type: u32, doc: 1 s by default.}
      - {name: guard-action, type: u32, enum: guard-action}
      - {name: traffic, type: nest, nested-attributes: traffic, multi-attr: true}
      - name: routed
        type: nest
        nested-attributes: counter
        multi-attr: true
        doc: QUIC packets by the rule that chose their backend.
      - name: dropped
        type: nest
        nested-attributes: counter
        multi-attr: true
        doc: Packets by the reason for which they were dropped.
      - name: events
        type: nest
        nested-attributes: counter
        multi-attr: true
        doc: What else happened on the way.
      - {name: tables, type: nest, nested-attributes: table, multi-attr: true}
      - {name: checking, type: u32, enum: checking, doc: See health-set.}
      - name: owner-search
        type: u32
        enum: owner-search
        doc: With auto, in nat mode alone, and only among backends that have traits.
      - name: search-budget
        type: u32
        doc: Most copies that each backend gets in a second, up to 65534; 1000 by default.
      - name: source-nat
        type: flag
        doc: In nat mode, backends see the balancer's address in place of the client's.
      - name: source-nat-address
        type: nest
        nested-attributes: address
        multi-attr: true
        doc: With source-nat, the addresses to use; by default the outgoing link's.
      - name: included-by
        type: string
        doc: A label; the included file that has the service.
        checks: {max-len: text-max}
      - name: discover-dns
        type: string
        doc: A label, like the next three; qlbd finds the backends.
        checks: {max-len: text-max}
      - {name: discover-kubernetes, type: string, checks: {max-len: text-max}}
      - name: discover-port
        type: string
        doc: A number, or the name of a Kubernetes port.
        checks: {max-len: name-max}
      - {name: discover-server-id, type: u32, enum: id-source}
      - {name: pad, type: pad}
      - name: discovery-age-ms
        type: u64
        doc: Since the source last answered; absent if it never has.
      - name: discovery-stale
        type: flag
        doc: The last report was of a failure or has outlived its TTL, or there is none.
      - {name: discovery-detail, type: string}
      - name: xdp
        type: nest
        nested-attributes: counter
        multi-attr: true
        doc: Packets that XDP saw; "served", or else the reason for which they were passed up.
      - name: hairpin
        type: u32
        enum: hairpin
        doc: |
          Without source-nat, what conntrack does with a client whom the backend would
          answer directly. With keep-source, the backends must route to it through here.
      - {name: discover-type, type: u32, enum: record-type, doc: A label.}
      - name: discover-tcp-port
        type: string
        doc: A label, like discover-port.
        checks: {max-len: name-max}
      - {name: no-fast-path, type: flag, doc: Never take the fast path.}
      - name: fast-path-obstacle
        type: string
        doc: Only if neither flag is set; what now keeps the service's packets on the normal path.
      - name: hide-rebinding
        type: flag
        doc: In nat mode, when only a client's port changes, its backend goes on seeing the old one.
      - {name: placement, type: u32, enum: placement, doc: How a new connection gets its backend.}
      - name: slow-start-ms
        type: u32
        doc: The time over which a new or recovered backend's share rises to its weight; 0 by default.

  - name: layout
    attributes:
      - {name: pad, type: pad}
      - {name: service, type: string, checks: {max-len: name-max}}
      - {name: format, type: u32, enum: format}
      - name: config-id
        type: u8
        doc: The key generation for hmac. For mvfst it is reported as the version.
      - {name: version, type: u8, doc: For mvfst.}
      - {name: server-id-length, type: u8}
      - {name: nonce-length, type: u8}
      - name: key
        type: binary
        doc: Never reported. Without it the layout is plaintext.
      - name: key-file
        type: string
        doc: A label; the kernel does not open it.
        checks: {max-len: text-max}
      - {name: force, type: flag, doc: As in commit.}
      - name: fingerprint
        type: binary
        doc: The first four bytes of the key's SHA-256.
      - {name: cid-length, type: u8, doc: The shortest CID that it decodes.}
      - {name: packets, type: u64, doc: Packets that it decoded to a backend.}
      - {name: unknown-ids, type: u64, doc: Short-header packets that named no backend.}
      - {name: idle-ms, type: u64, doc: Since it last routed one; absent if it never has.}
      - {name: unnamed, type: flag, doc: No replace draft has had it.}

  - name: backend
    attributes:
      - {name: pad, type: pad}
      - {name: service, type: string, checks: {max-len: name-max}}
      - {name: name, type: string, checks: {max-len: name-max}}
      - name: address
        type: nest
        nested-attributes: address
        multi-attr: true
        doc: |
          One per family. The port is required in the modes that rewrite the
          destination, ignored by direct and ipip, and for gue is the
          receiver's (6080 when absent).
      - name: preferred-address
        type: nest
        nested-attributes: address
        multi-attr: true
        doc: One per family, for the guards to cover. An empty nest means none.
      - name: server-id
        type: binary
        multi-attr: true
        doc: An empty one means none.
      - {name: weight, type: u16, doc: 1 by default; 0 gets no new connections.}
      - name: tcp-port
        type: u16
        byte-order: big-endian
        doc: When 0, the address's port, or in direct and tunnel modes the listener's.
      - name: state
        type: u32
        enum: state
        doc: When absent, a running backend keeps its state and a new one is active.
      - name: take-ids
        type: flag
        doc: Take these server IDs from whichever backends hold them.
      - {name: zone, type: u16, doc: "Its conntrack zone in nat mode; in all modes, its number for probe-mark."}
      - {name: state-age-ms, type: u64, doc: Since the state last changed.}
      - name: idle-ms
        type: u64
        doc: Since it was last sent a packet, or else since it was added.
      - {name: health, type: u32, enum: health}
      - {name: health-age-ms, type: u64, doc: Since the last report.}
      - {name: health-stale, type: flag, doc: The last report has outlived its TTL.}
      - {name: health-detail, type: string}
      - {name: cid-check, type: u32, enum: cid-check}
      - {name: traffic, type: nest, nested-attributes: traffic, multi-attr: true}
      - {name: usage, type: nest, nested-attributes: usage, multi-attr: true}
      - {name: waiting, type: flag, doc: "Its service is checked, and it has no verdict yet."}
      - {name: address-generation, type: u32, doc: The commit that added it or last changed its address.}
      - name: owner
        type: string
        doc: |
          A name; when absent, "file". A request acts for this owner, and is EACCES
          if it would change more of another's backend than its state.
        checks: {max-len: name-max}
      - {name: force, type: flag, doc: As in commit.}
      - {name: unnamed, type: flag, doc: "It is the file's, but no replace draft has had it."}
      - {name: used, type: flag, doc: It has been sent a packet.}
      - {name: id-use, type: nest, nested-attributes: id-use, multi-attr: true}
      - {name: traits, type: nest, nested-attributes: traits}
      - {name: searchable, type: flag, doc: An owner search would ask it.}
      - {name: moves-tried, type: u32, enum: move, doc: As last reported.}
      - {name: moves-followed, type: u32, enum: move}
      - name: backup
        type: u8
        doc: With 1, it gets new connections only while no other backend is usable.
        checks: {max: 1}
      - name: handshakes-sent
        type: u64
        doc: |
          Clients' handshakes that it was sent, in the modes that see replies. An
          Initial or a SYN counts if it pins its tuple, and so a repeated one does not.
      - {name: handshakes-answered, type: u64, doc: Those to which it replied.}
      - {name: idle-timeout-ms, type: u32, doc: As last reported.}
      - {name: cid-limit, type: u8, doc: As last reported.}
      - {name: connections, type: u32, doc: Only with least-connections; as that counts them.}
      - name: slow-start-percent
        type: u8
        doc: Only during its slow start; how much of its weight applies.
      - {name: ejection, type: u32, enum: ejection, doc: As last reported.}
      - name: client-initials
        type: u64
        doc: Clients' datagrams for it that have an Initial, and no sign of having been answered.
      - name: client-handshakes
        type: u64
        doc: Those with a Handshake packet, which a client sends once it has heard the server.

  - name: report
    attributes:
      - {name: backend, type: string, checks: {max-len: name-max}}
      - {name: health, type: u32, enum: health}
      - {name: cid-check, type: u32, enum: cid-check}
      - {name: detail, type: string, checks: {max-len: text-max}}
      - {name: uncheckable, type: flag, doc: "No verdict will come, so it need not wait for one."}
      - {name: traits, type: nest, nested-attributes: traits, doc: It has passed a QUIC handshake.}
      - name: moves-tried
        type: u32
        enum: move
        doc: With moves-followed, it replaces the last such report. Neither affects routing.
      - {name: moves-followed, type: u32, enum: move}
      - {name: idle-timeout-ms, type: u32, doc: The server's max_idle_timeout.}
      - {name: cid-limit, type: u8, doc: "The server's active_connection_id_limit, up to 255."}
      - name: ejection
        type: u32
        enum: ejection
        doc: A label for the health unhealthy, which it replaces along with the detail.

  - name: checks
    attributes:
      - {name: service, type: string, checks: {max-len: name-max}}
      - {name: ttl-ms, type: u32, doc: When these reports become stale; by default never.}
      - {name: report, type: nest, nested-attributes: report, multi-attr: true}
      - name: lease-ms
        type: u32
        doc: The caller will check the service's backends for this long; 0 ends that.
      - {name: first-round, type: flag, doc: With lease-ms; some backends are still untried.}
      - name: generation
        type: u32
        doc: Of the configuration that was checked. Reports of newer addresses are ignored.

  - name: discovery
    attributes:
      - {name: service, type: string, checks: {max-len: name-max}}
      - {name: failed, type: flag, doc: The source gave no answer that can be believed.}
      - {name: detail, type: string, checks: {max-len: text-max}}
      - {name: ttl-ms, type: u32, doc: When this report becomes stale; by default never.}

  - name: pin
    attributes:
      - {name: client, type: nest, nested-attributes: address}
      - {name: listener, type: nest, nested-attributes: address}
      - {name: protocol, type: u8, doc: "IPPROTO_UDP, the default, or IPPROTO_TCP."}
      - {name: backend, type: string, checks: {max-len: name-max}}
      - name: lifetime-ms
        type: u32
        doc: How long the other balancer lets it idle. The pin lasts at least that long, up to 24 h.

  - name: pins
    attributes:
      - {name: service, type: string, checks: {max-len: name-max}}
      - {name: pin, type: nest, nested-attributes: pin, multi-attr: true}
      - {name: added, type: u32, doc: "Pins made; the other tuples had one, or did not fit."}

  - name: mapping
    attributes:
      - {name: cid, type: binary}
      - {name: backend, type: string, checks: {max-len: name-max}}
      - {name: ttl-ms, type: u32, doc: The table's by default.}

  - name: cids
    attributes:
      - {name: service, type: string, checks: {max-len: name-max}}
      - {name: mapping, type: nest, nested-attributes: mapping, multi-attr: true}

  - name: entry
    doc: A pin, which has a client and a listener, or an entry of the CID table.
    attributes:
      - {name: service, type: string, checks: {max-len: name-max}}
      - {name: table, type: string, doc: As in the table attribute set.}
      - {name: backend, type: string}
      - {name: client, type: nest, nested-attributes: address}
      - {name: listener, type: nest, nested-attributes: address}
      - {name: cid, type: binary}
      - {name: expires-ms, type: u32}
      - {name: searched, type: flag, doc: An owner search made the pin.}
      - name: answered
        type: flag
        doc: |
          The backend has replied on the tuple. In stateless-nat only the replies of a
          handshake count. Where replies go another way, the client's packets tell.
      - name: rebound
        type: flag
        doc: The client has changed its port, and its backend still sees the old one.

  - name: claim
    doc: A flow's pin or its translation. A number that is absent is zero.
    attributes:
      - {name: lifetime-ms, type: u32, doc: How long it may idle.}
      - {name: idle-ms, type: u32, doc: How long it has.}
      - {name: standing, type: u8, enum: flow-standing}
      - {name: standing-age-ms, type: u32, doc: Only while it is not proven.}
      - {name: notes, type: u32, enum: flow-note}
      - {name: kind, type: u8, enum: pin-kind, doc: This and the next seven are a pin's.}
      - name: cid-hashes
        type: binary
        checks: {exact-len: 16}
        doc: Four 32-bit hashes of the CIDs in use on the tuple, or zeros.
      - {name: next-hash, type: u8, doc: Which of them is replaced next.}
      - {name: unproven, type: u8, doc: A bit for each of them that came without a handshake.}
      - {name: spilled, type: u8, doc: How many further CIDs have pins of their own.}
      - {name: cid-length, type: u8, checks: {max: 20}}
      - {name: former-cid-length, type: u8, checks: {max: 20}, doc: Of an earlier backend's CIDs.}
      - {name: handshake-ms, type: u32, doc: How much longer a handshake may be under way.}
      - {name: server, type: nest, nested-attributes: address, doc: The rest are a translation's.}
      - name: source
        type: nest
        nested-attributes: address
        doc: By which the server knows the client; by default the client's own.
      - {name: origin, type: u8, enum: flow-origin}
      - {name: link, type: u32, doc: The index of the device by which the flow leaves.}

  - name: flow
    doc: |
      A record of the flow table. It has a cid, or else a client, a listener and a protocol.
      For a client that asked a backend's own address, the listener is that address.
    attributes:
      - {name: client, type: nest, nested-attributes: address}
      - {name: listener, type: nest, nested-attributes: address}
      - {name: protocol, type: u8, doc: IPPROTO_UDP or IPPROTO_TCP.}
      - {name: cid, type: binary}
      - {name: cid-hash, type: u32, doc: The pin is for this one CID of the tuple. It is odd.}
      - {name: backend, type: string, checks: {max-len: name-max}, doc: The pin's.}
      - {name: pin, type: nest, nested-attributes: claim}
      - {name: translation, type: nest, nested-attributes: claim}

  - name: flows
    attributes:
      - {name: service, type: string, checks: {max-len: name-max}}
      - {name: flow, type: nest, nested-attributes: flow, multi-attr: true}
      - {name: age-ms, type: u32, doc: The time since they were listed.}
      - {name: added, type: u32, doc: Flows of which something was put back.}
      - {name: no-room, type: u32, doc: Flows of which something met a limit.}

  - name: step
    attributes:
      - {name: rule, type: string, doc: As in the routed counters.}
      - {name: outcome, type: string, doc: For people; the wording may change.}

  - name: query
    attributes:
      - {name: service, type: string, checks: {max-len: name-max}}
      - name: client
        type: nest
        nested-attributes: address
        doc: Without it the CID is decoded and nothing is chosen.
      - name: listener
        type: nest
        nested-attributes: address
        doc: By default the first of the client's family.
      - {name: cid, type: binary}
      - name: packet
        type: u32
        enum: packet-type
        doc: By default short with a CID and initial without.
      - {name: format, type: u32, enum: format, doc: Of the layout that the CID selects.}
      - {name: config-id, type: u8}
      - {name: cid-length, type: u8, doc: The length that this layout needs.}
      - {name: server-id, type: binary, doc: Absent if the CID is too short.}
      - {name: owner, type: string, doc: The backend that holds this server ID.}
      - {name: step, type: nest, nested-attributes: step, multi-attr: true}
      - {name: routed, type: string, doc: The rule that chose the backend.}
      - {name: dropped, type: string, doc: Or the reason for which none is chosen.}
      - {name: backend, type: string}
      - {name: address, type: nest, nested-attributes: address}
      - name: waiting
        type: string
        multi-attr: true
        doc: The first few backends that the hash leaves out until they pass a check.
      - {name: waiting-count, type: u32, doc: All of those.}

  - name: change
    doc: With neither backend nor config-id, it is the service's own.
    attributes:
      - {name: action, type: u32, enum: action}
      - {name: service, type: string}
      - {name: backend, type: string}
      - {name: config-id, type: u8}
      - {name: state, type: u32, enum: state, doc: Present if it changed.}
      - {name: health, type: u32, enum: health, doc: Present if it changed.}
      - {name: cid-check, type: u32, enum: cid-check, doc: Present if it changed.}

  - name: event
    attributes:
      - {name: generation, type: u32}
      - {name: change, type: nest, nested-attributes: change, multi-attr: true}
      - {name: omitted, type: u32, doc: Changes that did not fit in the message.}

  - name: culprit
    attributes:
      - {name: service, type: string}
      - {name: backend, type: string}
      - {name: config-id, type: u8}
      - {name: address, type: nest, nested-attributes: address}
      - {name: server-id, type: binary}
      - {name: other-service, type: string, doc: What it conflicts with.}
      - {name: other-backend, type: string}
      - {name: owner, type: string, doc: "The backend's, if it is another than the request's."}

  - name: sample
    doc: A client's short-header datagram whose backend is only a guess.
    attributes:
      - {name: service, type: string}
      - {name: client, type: nest, nested-attributes: address}
      - {name: listener, type: nest, nested-attributes: address}
      - {name: backend, type: string, doc: To which it went; absent if the pool is empty.}
      - {name: datagram, type: binary, doc: The whole UDP payload.}

  - name: search
    attributes:
      - {name: service, type: string, checks: {max-len: name-max}}
      - name: cid-length
        type: u8
        checks: {max: 20}
        doc: |
          So many bytes of a CID tell a tuple's connections apart. Without it the
          service gives no samples.
      - {name: bytes, type: u32, doc: The memory that the caller's searches now take.}
      - name: started
        type: u32
        doc: This and the next five are added to the service's counters of events.
      - {name: found, type: u32}
      - {name: copies, type: u32}
      - {name: over-budget, type: u32}
      - {name: voided, type: u32}
      - {name: no-owner, type: u32}
      - name: backend
        type: string
        checks: {max-len: name-max}
        doc: With the next three, a result. The tuple is pinned to this backend.
      - {name: client, type: nest, nested-attributes: address}
      - {name: listener, type: nest, nested-attributes: address}
      - name: cid
        type: binary
        checks: {exact-len: 20}
        doc: The 20 bytes that follow the sample's first.
      - name: owns
        type: flag
        doc: The backend has shown that it owns the CID. Otherwise it is only that no other has.

  - name: flow-event
    attributes:
      - {name: pad, type: pad}
      - {name: time-ns, type: u64, doc: Since 1970.}
      - {name: action, type: u8, enum: flow-action}
      - {name: reason, type: u8, enum: flow-reason}
      - {name: service, type: string}
      - {name: backend, type: string, doc: Absent if it has been removed or disabled.}
      - {name: protocol, type: u8, doc: IPPROTO_UDP or IPPROTO_TCP.}
      - {name: client, type: nest, nested-attributes: address}
      - {name: listener, type: nest, nested-attributes: address}
      - name: source
        type: nest
        nested-attributes: address
        doc: By which the backend knows the client. A move may lack it.
      - {name: former-client, type: nest, nested-attributes: address, doc: "Of a move, if it is known."}
      - {name: idle-ms, type: u32, doc: Of an end; the time since the flow's last packet.}

  - name: journal
    attributes:
      - {name: pad, type: pad}
      - name: sequence
        type: u64
        doc: How many events the namespace has had before these. A gap counts those that were lost.
      - {name: event, type: nest, nested-attributes: flow-event, multi-attr: true}

operations:
  list:
    - name: config-get
      doc: Report the namespace's settings.
      attribute-set: config
      flags: [admin-perm]
      do:
        reply:
          attributes: [zone-min, zone-max, generation, version, xdp]
    - name: begin
      doc: Open a draft for this socket, discarding any that it had.
      attribute-set: config
      flags: [admin-perm]
      do:
        request:
          attributes: [replace, zone-min, zone-max, xdp]
    - name: commit
      doc: |
        Check the draft and put all of it in force. When this returns, no packet
        follows the old configuration. Counters, pins and health stay with the
        services whose names stay, and with the backends whose addresses or else
        names do. EAGAIN means that another commit
        came after a begin without replace, and EBUSY that force is needed. A
        draft that changes nothing succeeds without a notification.
      attribute-set: config
      flags: [admin-perm]
      do:
        request:
          attributes: [check, force]

    - name: service-set
      doc: |
        Add a service or replace its settings; an absent one takes its default.
        Its layouts and backends stay.
      attribute-set: service
      flags: [admin-perm]
      do:
        request:
          attributes: [name, listen, listen-tcp, mode, fast-path, affinity,
                       unknown-id, handshake-timeout-ms, flow-timeout-ms,
                       flow-limit, pin-limit, cid-table-length, cid-table-learn,
                       cid-table-size, cid-table-ttl-ms, bypass-guard,
                       zero-rtt-packets, zero-rtt-period-ms, guard-action,
                       owner-search, search-budget, source-nat, source-nat-address,
                       included-by, discover-dns, discover-kubernetes,
                       discover-port, discover-server-id, hairpin,
                       discover-type, discover-tcp-port, no-fast-path,
                       hide-rebinding, placement, slow-start-ms]
    - name: service-del
      doc: Remove a service, if it is there.
      attribute-set: service
      flags: [admin-perm]
      do:
        request:
          attributes: [name]
    - name: service-get
      doc: |
        List the services, or the one named (ENOENT if there is none). Every
        dump of the configuration shows one generation, however long it takes.
      attribute-set: service
      flags: [admin-perm]
      dump:
        pre: qlb-nl-service-get-start
        post: qlb-nl-dump-done
        request:
          attributes: [name]
        reply:
          attributes: [name, listen, listen-tcp, mode, fast-path, affinity,
                       unknown-id, handshake-timeout-ms, flow-timeout-ms,
                       flow-limit, pin-limit, cid-table-length, cid-table-learn,
                       cid-table-size, cid-table-ttl-ms, bypass-guard,
                       zero-rtt-packets, zero-rtt-period-ms, guard-action,
                       traffic, routed, dropped, events, tables, checking,
                       owner-search, search-budget, source-nat, source-nat-address,
                       included-by, discover-dns, discover-kubernetes,
                       discover-port, discover-server-id, discovery-age-ms,
                       discovery-stale, discovery-detail, xdp, hairpin,
                       discover-type, discover-tcp-port,
                       no-fast-path, fast-path-obstacle,
                       hide-rebinding, placement, slow-start-ms]

    - name: layout-set
      doc: |
        Add a layout, or replace the one with this format and config ID. To put
        one back after a stop, give the idle-ms and unnamed that it had.
      attribute-set: layout
      flags: [admin-perm]
      do:
        request:
          attributes: [service, format, config-id, version, server-id-length,
                       nonce-length, key, key-file, force, idle-ms, unnamed]
    - name: layout-del
      doc: |
        Remove a layout, if it is there. The format is needed only when two
        layouts have the config ID.
      attribute-set: layout
      flags: [admin-perm]
      do:
        request:
          attributes: [service, format, config-id, force]
    - name: layout-get
      doc: List the layouts of all services, or of the one named.
      attribute-set: layout
      flags: [admin-perm]
      dump:
        post: qlb-nl-dump-done
        request:
          attributes: [service]
        reply:
          attributes: [service, format, config-id, version, server-id-length,
                       nonce-length, key-file, fingerprint, cid-length, packets,
                       unknown-ids, idle-ms, unnamed]

    - name: backend-new
      doc: |
        Add a backend. If the name is taken, it succeeds when the settings are
        the same and is EEXIST when they are not. To put one back after a stop,
        give the state-age-ms, idle-ms, unnamed, used, id-use and traits that it
        had.
      attribute-set: backend
      flags: [admin-perm]
      do:
        request:
          attributes: [service, name, address, preferred-address, server-id,
                       weight, tcp-port, state, take-ids, owner, state-age-ms,
                       idle-ms, unnamed, used, id-use, traits, backup]
    - name: backend-set
      doc: Change the settings that are given. A list is replaced whole.
      attribute-set: backend
      flags: [admin-perm]
      do:
        request:
          attributes: [service, name, address, preferred-address, server-id,
                       weight, tcp-port, state, take-ids, owner, force, backup]
    - name: backend-del
      doc: Remove a backend, if it is there.
      attribute-set: backend
      flags: [admin-perm]
      do:
        request:
          attributes: [service, name, owner]
    - name: backend-get
      doc: List the backends of all services, of the one named, or one of its own.
      attribute-set: backend
      flags: [admin-perm]
      dump:
        post: qlb-nl-dump-done
        request:
          attributes: [service, name]
        reply:
          attributes: [service, name, address, preferred-address, server-id,
                       weight, tcp-port, state, zone, state-age-ms, idle-ms,
                       health, health-age-ms, health-stale, health-detail,
                       cid-check, traffic, usage, waiting, address-generation,
                       owner, unnamed, used, id-use, traits, searchable,
                       moves-tried, moves-followed, backup, handshakes-sent,
                       handshakes-answered, idle-timeout-ms, cid-limit, connections,
                       slow-start-percent, ejection]

    - name: health-set
      doc: |
        Report checks of a service's backends. Reports of backends that have
        gone are ignored. A stale verdict stays in force, until it is reported
        as unchecked or the backend's address changes.

        While a lease lasts, a backend without a verdict is waiting. From the
        first lease without first-round on, the hash uses waiting backends only
        if none is healthy.
      attribute-set: checks
      flags: [admin-perm]
      do:
        request:
          attributes: [service, ttl-ms, report, lease-ms, first-round, generation]

    - name: cid-publish
      doc: |
        Map CIDs to backends, all or none of them, replacing what the table
        holds for them. They are in force when this returns.
      attribute-set: cids
      flags: [admin-perm]
      do:
        request:
          attributes: [service, mapping]
    - name: cid-withdraw
      doc: Remove CIDs from the table, if they are there.
      attribute-set: cids
      flags: [admin-perm]
      do:
        request:
          attributes: [service, mapping]
    - name: entry-get
      doc: |
        List the live pins and CID table entries of one service. An entry may
        be missed or repeated while a table grows.
      attribute-set: entry
      flags: [admin-perm]
      dump:
        pre: qlb-nl-entry-get-start
        post: qlb-nl-entry-get-done
        request:
          attributes: [service]
        reply:
          attributes: [service, table, backend, client, listener, cid, expires-ms,
                       searched, answered, rebound]

    - name: explain
      doc: Decide as for a packet, changing no state and no counter.
      attribute-set: query
      flags: [admin-perm]
      do:
        request:
          attributes: [service, client, listener, cid, packet]
        reply:
          attributes: [service, listener, format, config-id, cid-length,
                       server-id, owner, step, routed, dropped, backend, address,
                       waiting, waiting-count]

    - name: change-ntf
      doc: One for each commit or health report that changed something.
      attribute-set: event
      mcgrp: changes
      event:
        attributes: [generation, change, omitted]
    - name: culprit-ntf
      doc: Sent to the caller alone, with its sequence number, before a refusal.
      attribute-set: culprit
      event:
        attributes: [service, backend, config-id, address, server-id,
                     other-service, other-backend, owner]

    - name: snapshot-take
      doc: |
        Until snapshot-drop, this socket's config-get, service-get, layout-get
        and backend-get show the generation that is in force now.
      attribute-set: config
      flags: [admin-perm]
      do: {}
    - name: snapshot-drop
      doc: Let go of the socket's snapshot, if it has one. Closing it does too.
      attribute-set: config
      flags: [admin-perm]
      do: {}

    - name: pin-add
      doc: |
        Pin tuples to backends, as if their connections had come this way. It is
        for taking over from another balancer. A live pin stays as it is, unless
        it was only a guess. Those of a disabled backend are left out.
      attribute-set: pins
      flags: [admin-perm]
      do:
        request:
          attributes: [service, pin]
        reply:
          attributes: [added]
    - name: discovery-set
      doc: Report how the source of a service's discovered backends last answered.
      attribute-set: discovery
      flags: [admin-perm]
      do:
        request:
          attributes: [service, failed, detail, ttl-ms]
    - name: takeover-begin
      doc: |
        Until takeover-end, the listeners that are added from now on leave some
        packets to the host, where another balancer such as IPVS serves them:
        those that open no connection, name no backend and have no pin. That
        gives time for pin-add. A namespace has one takeover at a time.
      attribute-set: config
      flags: [admin-perm]
      do: {}
    - name: takeover-end
      doc: End the socket's takeover, if it has one. Closing it does too.
      attribute-set: config
      flags: [admin-perm]
      do: {}

    - name: flow-get
      doc: |
        List all that the flow table holds for a service, or without one for the clients
        that asked a backend's own address. A flow that changes meanwhile may be missed
        or repeated.
      attribute-set: flows
      flags: [admin-perm]
      dump:
        pre: qlb-nl-flow-get-start
        post: qlb-nl-flow-get-done
        request:
          attributes: [service]
        reply:
          attributes: [flow]
    - name: flow-add
      doc: |
        Put back what flow-get has listed. Pins need the service, and translations go to
        the one that has their listener. What has expired, or has lost its listener or its
        pin's backend, is left out. A live pin or translation stays as it is, unless it
        was only a guess.
      attribute-set: flows
      flags: [admin-perm]
      do:
        request:
          attributes: [service, flow, age-ms]
        reply:
          attributes: [added, no-room]

    - name: sample-listen
      doc: |
        Send the namespace's samples to this socket, until it is closed. Make no more
        requests on it. EBUSY means that another socket gets them.
      attribute-set: config
      flags: [admin-perm]
      do: {}
    - name: sample-ntf
      doc: Sent to the socket that has called sample-listen.
      attribute-set: sample
      event:
        attributes: [service, client, listener, backend, datagram]
    - name: search-set
      doc: |
        Report on the owner searches that the caller makes for a service, and say whether
        it wants samples. A result whose backend or listener has gone is ignored.
      attribute-set: search
      flags: [admin-perm]
      do:
        request:
          attributes: [service, cid-length, bytes, started, found, copies, over-budget,
                       voided, no-owner, backend, client, listener, cid, owns]

    - name: load-get
      doc: |
        List how the clients of one service's backends fare, or of all services'. It is much
        cheaper than backend-get, for a checker that asks often.
      attribute-set: backend
      flags: [admin-perm]
      dump:
        post: qlb-nl-dump-done
        request:
          attributes: [service]
        reply:
          attributes: [service, name, connections, slow-start-percent, client-initials,
                       client-handshakes]
    - name: flow-watch
      doc: |
        Turn flow-ntf on, until the group flows has no member. So join that group first.
      attribute-set: journal
      flags: [admin-perm]
      do:
        reply:
          attributes: [sequence]
    - name: flow-ntf
      doc: Flows that have begun, moved or ended. One comes every second, even without events.
      attribute-set: journal
      mcgrp: flows
      event:
        attributes: [sequence, event]

mcast-groups:
  list:
    - name: changes
    - name: flows
