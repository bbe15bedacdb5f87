# SPDX-License-Identifier: GPL-2.0-only
"""Damaged packets and netlink messages. The stress set repeats them under the sanitizers."""

import socket
import struct

from harness import NetlinkError, Rig, expect, inet, note, scenario, wire
from harness.family import message
from harness.mutation import mutated, seeded
from harness.netlink import NLM_F_ACK, NLM_F_DUMP


def damaged_packets(rig, rng):
    """Yield packets damaged at each layer, with the layers around that one intact."""
    backend = rig.backends[0]
    cid, router = rig.cid(backend), rig.router.addr[rig.family]
    datagrams = [wire.short(cid), wire.handshake(cid, scid=cid), wire.zero_rtt(version=wire.V2),
                 wire.initial(cid, 50) + wire.zero_rtt(cid, size=40) + wire.short(cid)]
    while True:
        client = rig.client_address(rng.randrange(1000, 1020)), 40000
        target = rig.vip if rng.randrange(4) else (backend.addr[rig.family], backend.listen[1])
        datagram = rng.choice(datagrams)
        segment = inet.udp_segment(client, target, datagram)
        quote = inet.udp(rig.vip, client, datagram, options=rng.choice((b"", bytes(6))))
        tcp = struct.pack("!HHIIBBHI", client[1], rig.vip[1], 1, 0, 0x50, 2, 1000, 0)
        yield inet.udp(client, target, mutated(rng, datagram))
        yield inet.udp(client, target, mutated(rng, datagram, reach=8))
        yield inet.ip(client[0], target[0], socket.IPPROTO_UDP, mutated(rng, segment, 4, 4))
        yield inet.ip(client[0], target[0], socket.IPPROTO_UDP, segment[:rng.randrange(12)])
        yield inet.ip(client[0], rig.vip[0], socket.IPPROTO_TCP, mutated(rng, tcp))
        yield inet.udp(client, target, datagram, options=mutated(rng, bytes(6)).ljust(6, b"\0"))
        yield inet.icmp_error(router, rig.vip[0], rng.choice(("too-big", "unreachable")),
                              mutated(rng, quote))
        yield mutated(rng, inet.udp(client, target, datagram, options=bytes(6)), 1, 56)
        yield mutated(rng, rng.choice(inet.fragments(client, target, datagram, 32)), 1, 56)


def send_packets(mode, count):
    rig = Rig(mode, backends=2, applied=False)
    rig.apply(listen_tcp=rig.service["listen"], bypass_guard="lone-initial",
              zero_rtt_limit={"packets": 1, "per": "1s"}, cid_table={"length": 17, "learn": True})
    rng = seeded()
    for family in rig.families():
        rig.check_every_backend()
        for _, packet in zip(range(count), damaged_packets(rig, rng)):
            rig.injector.send(packet, family)
        rig.discard_arrivals()
        rig.check_every_backend()
    counters = rig.lb.qlb.counters()
    for name in "dropped.too-short", "dropped.malformed", "events.icmp-forwarded", "routed.pinned":
        assert counters[name], f"no packet reached {name}"


def valid_messages():
    service = {"service": "web"}
    backend = {**service, "name": "be1", "address": [("10.0.0.11", 8443), ("fd00::11", 8443)],
               "preferred-address": ("10.0.0.111", 443), "server-id": [b"\x5c\x1e\0\1", b"\1"],
               "weight": 2, "tcp-port": 80, "state": "draining", "take-ids": True}
    mappings = {**service, "mapping": [{"cid": bytes(8), "backend": "be1", "ttl-ms": 100}]}
    pin = {"client": ("192.0.2.10", 1), "listener": ("198.51.100.1", 443), "protocol": 17,
           "backend": "be1"}
    claim = {"kind": "held", "standing": "proven", "lifetime-ms": 100000}
    flows = [pin | {"pin": claim}, pin | {"cid-hash": 3, "pin": claim},
             {"cid": bytes(8), "backend": "be1", "pin": claim | {"kind": "published"}},
             pin | {"translation": {"server": ("10.0.0.11", 8443), "lifetime-ms": 100000}}]
    requests = [
        ("begin", {"zone-min": 100, "zone-max": 200}), ("commit", {"force": True}),
        ("service-set", {"name": "web", "listen": [("198.51.100.1", 443), ("2001:db8::1", 443)],
                         "listen-tcp": ("198.51.100.1", 443), "mode": "nat", "affinity": "tuple",
                         "flow-timeout-ms": 1000, "pin-limit": 10, "cid-table-length": 8,
                         "cid-table-size": 10, "bypass-guard": "any-initial",
                         "zero-rtt-packets": 5, "zero-rtt-period-ms": 1}),
        ("service-set", {"name": "web", "listen": ("198.51.100.1", 443), "source-nat": True,
                         "hide-rebinding": True, "placement": "least-connections",
                         "slow-start-ms": 1000, "search-budget": 10, "discover-dns": "web.example"}),
        ("pin-add", {**service, "pin": [pin | {"lifetime-ms": 1000}]}),
        *(("flow-add", {**service, "age-ms": 1, "flow": [flow]}) for flow in flows),
        ("discovery-set", {**service, "failed": True, "detail": "x", "ttl-ms": 5}),
        *((command, {}) for command in ("snapshot-take", "snapshot-drop", "takeover-begin",
                                        "takeover-end", "sample-listen", "flow-watch")),
        ("layout-set", {**service, "format": "quic-lb", "config-id": 1, "server-id-length": 1,
                        "nonce-length": 8, "key": bytes(16), "key-file": "k", "force": True}),
        ("layout-del", {**service, "config-id": 1, "force": True}),
        ("backend-new", backend), ("backend-set", backend),
        ("backend-new", {**service, "name": "be3", "address": [("10.0.0.13", 1), ("fd00::13", 1)],
                         "server-id": b"\3", "owner": "scaler", "idle-ms": 1, "state-age-ms": 1,
                         "id-use": {"server-id": b"\3", "idle-ms": 1}}),
        ("backend-del", {**service, "name": "be2"}),
        ("health-set", {**service, "ttl-ms": 5, "report": {"backend": "be1", "detail": "x",
                                                           "health": "unhealthy"}}),
        ("search-set", {**service, "cid-length": 4, "copies": 1, "backend": "be1", "owns": True,
                        "client": ("192.0.2.10", 1), "listener": ("198.51.100.1", 443),
                        "cid": bytes(20)}),
        ("cid-publish", mappings), ("cid-withdraw", mappings),
        ("explain", {**service, "client": ("192.0.2.10", 1), "cid": bytes(17), "packet": "short"}),
    ]
    dumps = [("service-get", {"name": "web"}), ("layout-get", service), ("entry-get", service),
             ("backend-get", {**service, "name": "be1"}), ("flow-get", service), ("load-get", service)]
    return ([(message(*request), NLM_F_ACK) for request in requests] +
            [(message(*dump), NLM_F_DUMP) for dump in dumps])


def send_messages(count):
    rig = Rig(backends=2)
    rng, messages, qlb, refused = seeded(), valid_messages(), rig.lb.open_qlb(), 0
    for number in range(count):
        payload, flags = rng.choice(messages)
        try:
            qlb.netlink.transact(qlb.id, mutated(rng, payload, 4, 200), flags)
        except NetlinkError:
            refused += 1
        # Out of any draft, so that a void one does not refuse all that follows.
        if number % 10 == 9:
            qlb.close()
            qlb = rig.lb.open_qlb()
    note(f"{refused} of {count} messages were refused")
    assert 0 < refused < count

    rig.lb.qlbadm("show")
    rig.apply("--force")
    rig.restore()
    for _ in rig.families():
        rig.check_every_backend()
    expect(len(rig.lb.qlb.dump("service-get")), 1)


@scenario(mode=("nat", "stateless-nat+fast", "gue"), extended={"mode": ("nat",)})
def packets(mode):
    send_packets(mode, 900)


@scenario(extended=True)
def messages():
    send_messages(1500)


@scenario(mode=("nat", "gue+fast"), stress=True, timeout=300)
def packets_sanitized(mode):
    send_packets(mode, 450)


@scenario(stress=True, timeout=300)
def messages_sanitized():
    send_messages(600)
