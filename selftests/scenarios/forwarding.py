# SPDX-License-Identifier: GPL-2.0-only
"""What each mode does to a packet on its way."""

import errno
import socket
import sys

from harness import (ALL_MODES, FAST_MODES, MODES, Rig, expect, inet, load_modules, scenario, udp,
                     wait_for, wire)
from harness.links import Tap, mac_address
from harness.network import BACK, DIRECT_RETURN, FORWARDING, FRONT, ROUTER, veth
from harness.nfqueue import Queue

TUNNELS = ("ipip", "gue", "ipip+fast", "gue+fast")
GUE_OVERHEAD = inet.UDP_HEADER_SIZE + 4


def overhead(mode, outer):
    return {"ipip": inet.HEADER_SIZE[outer],
            "gue": inet.HEADER_SIZE[outer] + GUE_OVERHEAD}.get(mode, 0)


def check_ttl(rig):
    backend = rig.backends[0]
    udp.set_options(backend.servers[rig.family], report_ttl=1, report_tos=1)
    client = udp.set_options(rig.socket(), tos=0x2a, ttl=3, report_errors=1)
    for _ in range(2):
        arrival = rig.deliver(client, rig.short(backend))
        expect([int.from_bytes(data, sys.byteorder) for _, _, data in arrival.ancillary],
               [1, 0x2a], "the TTL, and the DSCP with ECN")

    with rig.counts({"dropped.ttl-exceeded": 1}, others=True):
        udp.set_options(client, ttl=2).sendto(rig.short(backend), rig.vip)
    error = udp.read_error(client)
    expect((error.errno, error.destination), (errno.EHOSTUNREACH, rig.vip), "time exceeded")
    rig.expect_silence()


def check_mtu(rig, outer):
    """The path to the backends must have an MTU of 1400."""
    mtu = 1400 - overhead(rig.mode, outer)
    fits = mtu - inet.HEADER_SIZE[rig.family] - inet.UDP_HEADER_SIZE
    backend = rig.backends[0]
    for batch in 1, 3:
        client = udp.set_options(rig.socket(), report_errors=1, mtu_discover=udp.PMTUDISC_PROBE)
        expect(rig.route(client, rig.short(backend, fits)), backend)
        datagram = rig.short(backend, fits + 1)
        dropped = rig.lb.qlb.counters()["dropped.too-big"]
        udp.send_batch(client, [datagram] * batch, rig.vip)
        error = udp.read_error(client)
        if "nat" not in rig.mode:
            wait_for(lambda: rig.lb.qlb.counters()["dropped.too-big"] > dropped, "the counter")
        expect(error[:3], (errno.EMSGSIZE, mtu, rig.vip), f"too big, in a batch of {batch}")
        expect(error.data[:64], datagram[:64], "the quote")
        rig.expect_silence()


def check_checksums(rig):
    """Sockets leave the checksum to the device; an injected packet has all of it."""
    client, backend = rig.socket(), rig.backends[0]
    for size in 64, 1201:
        datagram = rig.short(backend, size)
        expect(rig.route(client, datagram), backend)
        rig.injector.send(inet.udp(udp.name(client), rig.vip, datagram))
        rig.answer(rig.arrival_of(datagram), client)


def stop_checksum_offload(host, *devices):
    for device in devices:
        host.run("ethtool", "-K", device, "tx", "off")


@scenario(mode=ALL_MODES, needs=["ethtool"], core={"mode": ("stateless-nat", "gue+fast")})
def headers(mode):
    """TTL, MTU and checksums."""
    rig = Rig(mode, backends=1)
    rig.lb.ip("link set back mtu 1400")
    rig.lb.sysctl({"net.ipv4.icmp_ratelimit": 0})
    for family in rig.families():
        check_ttl(rig)
        check_mtu(rig, family)
        check_checksums(rig)
    stop_checksum_offload(rig.lb, "front", "back")
    for _ in rig.families():
        check_checksums(rig)
    stop_checksum_offload(rig.backends[0], "eth0")
    for _ in rig.families():
        check_checksums(rig)


@scenario(mode=TUNNELS)
def mixed_families(mode):
    rig = Rig(mode, backends=1, applied=False)
    backend = rig.backends[0]
    rig.lb.ip("link set back mtu 1400")
    tap = Tap(backend, "eth0")
    for family in rig.families():
        outer, = set(backend.addr) - {family}
        backend.config["address"] = backend.addr[outer]
        rig.apply()
        datagram = rig.short(backend)
        tap.packets()
        expect(rig.route(rig.socket(), datagram), backend)
        packet, = tap.carrying(datagram)
        expect(f"ipv{packet[0] >> 4}", outer, "the outer family")
        check_ttl(rig)
        check_mtu(rig, outer)
        check_checksums(rig)


@scenario(mode=("ipip", "gue+fast"))
def narrow_tunnel(mode):
    """QUIC cannot shrink its Initial, so the outer packet is fragmented."""
    rig = Rig(mode, backends=1, applied=False)
    backend = rig.backends[0]
    rig.lb.ip("link set back mtu 1280")
    for backend.config["address"] in backend.addr.values():
        rig.apply()
        for family in rig.families():
            fits = 1280 - inet.HEADER_SIZE[family] - inet.UDP_HEADER_SIZE
            client = udp.set_options(rig.socket(), report_errors=1, mtu_discover=udp.PMTUDISC_PROBE)
            expect(rig.route(client, wire.initial(size=fits)), backend)
            client.sendto(wire.initial(size=fits + 1), rig.vip)
            expect(udp.read_error(client)[:3], (errno.EMSGSIZE, 1280, rig.vip))


def check_batches(rig, whole_on=None, always_split=False):
    one, two = rig.backends
    client = rig.socket()
    rig.check_every_backend()
    for owners in [one] * 5, [one, two, two, one, two], [one] * 4 + [two]:
        splits = int(always_split or two in owners)
        cid = {owner: rig.cid(owner) for owner in owners}
        datagrams = [wire.short(cid[owner], 1000) for owner in owners]
        datagrams[-1] = datagrams[-1][:300]
        with rig.counts({"routed.decoded": 5, "in-packets": 5, "events.batch-split": splits}):
            udp.send_batch(client, datagrams, rig.vip)
            arrivals = [rig.receive() for _ in datagrams]
        expect({a.data: a.backend for a in arrivals}, dict(zip(datagrams, owners)))
        if whole_on and not splits:
            assert whole_on.carrying(b"".join(datagrams)), "a uniform batch must stay whole"

    replies = [wire.short(size=1000) for _ in range(3)]
    udp.send_batch(arrivals[0].server, replies, arrivals[0].source)
    expect([client.recv(2000) for _ in replies], replies, "a batch of replies")


@scenario(mode=ALL_MODES, needs=["ethtool"], core={"mode": ("nat", "ipip+fast")},
          extended={"mode": ("direct", "gue", "handoff", "direct+fast", "handoff+fast")})
def batches(mode):
    rig = Rig(mode, backends=2)
    for _ in rig.families():
        check_batches(rig, None if mode in TUNNELS else Tap(rig.lb, "back"))

    # The router now sends single datagrams, and GRO on the balancer joins them again.
    rig.router.run("ethtool", "-K", "lb1-front", "tso", "off", "tx-udp-segmentation", "off")
    for lists in "off", "on":
        print(f"rx-gro-list {lists}")
        rig.lb.run("ethtool", "-K", "front", "gro", "on", "rx-udp-gro-forwarding", "on",
                   "rx-gro-list", lists)
        for family in rig.families():
            check_batches(rig, always_split=lists == "on" and (mode in TUNNELS or family == "ipv6"))


@scenario(mode=("ipip", "gue+fast"))
def longest_batch(mode):
    """A tunnel's headers would make this batch longer than an IP packet can be."""
    rig = Rig(mode, backends=1)
    cid = rig.cid(rig.backends[0])
    datagrams = [wire.short(cid, 1364) for _ in range(48)]
    for _ in rig.families():
        rig.check_every_backend()
        with rig.counts({"routed.decoded": 48, "in-packets": 48}):
            udp.send_batch(rig.socket(), datagrams, rig.vip)
            expect({rig.receive().data for _ in datagrams}, set(datagrams))


@scenario(mode=("nat", "direct", "ipip", "gue"), needs=["nft"], core={"mode": ("gue",)},
          extended={"mode": ("ipip",)})
def queued(mode):
    """A program that inspects the forward chain's packets gets a batch in segments."""
    rig = Rig(mode, backends=1)
    backend = rig.backends[0]
    with rig.lb:
        queue = Queue(0)
    rig.lb.nft("""
        table inet host {
            chain forward {
                type filter hook forward priority filter
                meta l4proto udp queue to 0
            }
        }""")
    both = backend.config["address"]
    for _ in rig.families():
        for outer in backend.addr if mode in TUNNELS else [None]:
            backend.config["address"] = backend.addr.get(outer, both)
            rig.apply()
            cid, client = rig.cid(backend), rig.socket()
            # Conntrack takes a flow's first packet alone.
            for count in 1, 3:
                datagrams = [wire.short(cid, 1000) for _ in range(count)]
                udp.send_batch(client, datagrams, rig.vip)
                for datagram in datagrams:
                    queue.accept()
                    rig.arrival_of(datagram)


@scenario(mode=MODES + ("stateless-nat+fast",), needs=["nft", "conntrack"],
          extended={"mode": ("gue", "handoff")})
def netfilter(mode):
    """Marks are left alone, and only nat makes conntrack entries even where conntrack runs."""
    rig = Rig(mode, backends=2)
    rig.lb.nft("""
        table inet host {
            chain raw {
                type filter hook prerouting priority raw
                ip saddr 192.0.2.10 drop
                meta l4proto udp meta mark set 0x2a
            }
            chain forward {
                type filter hook forward priority filter
                meta mark != 0x2a drop
                ct state invalid drop
            }
        }""")
    # The host's raw rules come first.
    with rig.counts({}):
        rig.client.udp(("192.0.2.10", 0)).sendto(wire.initial(), rig.vip)
    for _ in rig.families():
        rig.check_every_backend()
    # After a handoff, what a backend sends is the host's own to track.
    entries = rig.conntrack("-p", "udp", *["--sport", "40000"] * (mode == "handoff"))
    expect(len(entries), 4 if mode == "nat" else 0, "\n".join(entries))

    rig.lb.nft("insert rule inet host forward meta l4proto != ipv6-icmp drop")
    for _ in rig.families():
        if rig.fast_path:
            rig.check_every_backend()
            continue
        with rig.counts({"routed.decoded": 1}):
            rig.socket().sendto(rig.short(rig.backends[0]), rig.vip)
        rig.expect_silence()


@scenario(mode=FAST_MODES, core={"mode": ("stateless-nat+fast",)},
          extended={"mode": ("ipip+fast", "handoff+fast")})
def fast_path_follows(mode):
    """The cached route follows changes of neighbour, route and link."""
    rig = Rig(mode, backends=1)
    backend = rig.backends[0]
    rig.lb.ip(veth("side", backend, "side"))
    backend.ip("link set side up")
    backend.sysctl({"net.ipv4.conf.all.arp_ignore": 0} if rig.mode != "direct" else {})
    side_mac = mac_address(backend, "side").hex(":")
    taps = {device: Tap(rig.lb, device) for device in ("back", "side")}

    def expect_fast(device):
        def fast():
            before = rig.lb.qlb.counters()["events.slow-path"]
            datagram = rig.short(backend)
            rig.deliver(client, datagram)
            assert taps[device].carrying(datagram), f"the packet did not leave by {device}"
            return rig.lb.qlb.counters()["events.slow-path"] == before

        wait_for(fast, "the fast path")

    for number, family in enumerate(rig.families()):
        client, address = rig.socket(), backend.addr[family]
        expect_fast("back")

        backend.ip(f"link set eth0 address 02:00:00:00:00:0{number}")
        rig.lb.ip(f"neighbour replace {address} dev back lladdr 02:00:00:00:00:0{number}")
        expect_fast("back")

        detour = [f"neighbour replace {address} dev side lladdr {side_mac}",
                  f"route add {address} dev side src {rig.lb.back_addr[family]}"]
        rig.lb.ip(*detour)
        expect_fast("side")
        rig.lb.ip("link set side down")
        expect_fast("back")

        rig.lb.ip(f"route add unreachable {address}")
        # Where the destination is rewritten, the stack has the last word on the route.
        refusal = "dropped.no-route" if rig.mode in DIRECT_RETURN else "in-packets"
        with rig.counts({refusal: 1}, others=True):
            client.sendto(rig.short(backend), rig.vip)
        rig.expect_silence()
        rig.lb.ip(f"route del unreachable {address}", "link set side up", *detour)
        taps["side"] = Tap(rig.lb, "side")
        expect_fast("side")

    # This hangs if a cached route still holds the device.
    rig.lb.ip("link del side")
    expect_fast("back")


@scenario(mode=("stateless-nat+fast", "ipip+fast"))
def fast_path_yields(mode):
    """An IPsec policy and a lightweight tunnel each take the normal path."""
    def expect_slow(slow):
        for _ in rig.families():
            with rig.counts({"events.slow-path": slow}, others=True):
                rig.deliver(rig.socket(), rig.short(backend))

    load_modules("xfrm_user")
    rig = Rig(mode, backends=1)
    backend = rig.backends[0]
    expect_slow(0)
    rig.lb.ip("xfrm policy add dst 10.9.9.9 dir out action block")
    expect_slow(1)
    rig.lb.ip("xfrm policy flush")
    expect_slow(0)
    rig.lb.ip(*(f"route add {address} encap ip id 1 dst 10.9.9.9 dev back"
                for address in backend.addr.values()))
    expect_slow(1)


@scenario(mode=("direct", "ipip", "gue+fast"))
def backend_behind_a_router(mode):
    """Tunnels cross routers; direct mode cannot, and says so."""
    rig = Rig(mode, backends=1)
    backend = rig.backends[0]
    rig.router.ip(*(f"route add {address} dev back" for address in backend.addr.values()))
    rig.lb.ip(*FRONT.route(backend.addr, ROUTER))
    for _ in rig.families():
        if rig.mode == "direct":
            with rig.counts({"dropped.no-route": 1}, others=True):
                rig.socket().sendto(rig.short(backend), rig.vip)
        else:
            rig.check_every_backend()
    if rig.mode == "direct":
        return

    # The router tells the balancer of a narrower path, and the balancer then tells clients.
    rig.router.ip("link set back mtu 1400")
    for family in rig.families():
        rig.socket().sendto(rig.short(backend, 1380), rig.vip)
        wait_for(lambda: "mtu 1400" in rig.lb.ip(f"route get {backend.addr[family]}"), "the MTU")
        check_mtu(rig, family)


@scenario(mode=("nat", "stateless-nat+fast", "direct", "ipip+fast"))
def forwarding_off(mode):
    rig = Rig(mode, backends=1)
    for _ in rig.families():
        rig.check_every_backend()
    rig.lb.sysctl({"net.ipv4.ip_forward": 0, "net.ipv6.conf.all.forwarding": 0})
    for _ in rig.families():
        rig.socket().sendto(rig.short(rig.backends[0]), rig.vip)
    rig.lb.sysctl(FORWARDING)
    for _ in rig.families():
        rig.check_every_backend()


@scenario(mode=MODES, extended={"mode": ("stateless-nat", "gue", "handoff")})
def probes(mode):
    """The balancer's own health checks reach the backend they name, uncounted."""
    rig = Rig(mode, backends=2, bypass_guard="any-initial")
    zones = {name: backend["zone"] for name, backend in rig.lb.qlb.backends().items()}
    for family in rig.families():
        for backend in rig.backends:
            prober = rig.lb.udp((BACK.host(1)[family], 0))
            target = backend.listens[family]
            if target == rig.vip:
                prober = rig.lb.udp((rig.lb.addr[family], 0))
                prober.setsockopt(socket.SOL_SOCKET, socket.SO_MARK,
                                  0x716c0000 | zones[backend.name])
            with rig.counts({"in-packets": 0, "out-packets": 0}):
                arrival = rig.deliver(prober, wire.initial(), target)
                expect(arrival.backend, backend)
                rig.answer(arrival, prober, target)
