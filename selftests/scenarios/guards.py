# SPDX-License-Identifier: GPL-2.0-only
"""The bypass guard and the 0-RTT limit."""

from harness import MODES, Rig, endpoint, expect, inet, note, scenario, udp, wait_for, wire
from harness.network import BACK

SOME_FAST = ("stateless-nat+fast", "ipip+fast")
LONG_HEADER = 32


def own_address(rig, backend):
    """Return where a client that skips the VIP finds a backend's server."""
    address = backend.addr[rig.family], backend.listens[rig.family][1]
    if address != backend.listens[rig.family]:
        rig.serve(backend, backend, address)
    return address


def check_bypass(rig, address, guard):
    client = rig.socket()
    for version in wire.VERSIONS:
        cid = wire.unroutable()
        first = wire.initial(cid, version=version)
        lone = [first, wire.greased(first), first + bytes(30), first + wire.short(cid)]
        coalesced = [first + wire.handshake(cid, version=version)]
        passing = [wire.short(cid), wire.handshake(cid, version=version)]
        refused = lone + coalesced if guard == "any-initial" else lone
        with rig.counts({"dropped.bypass-guard": len(refused)}):
            for datagram in refused:
                client.sendto(datagram, address)
            for datagram in passing if guard == "any-initial" else passing + coalesced:
                rig.deliver(client, datagram, address)


@scenario(mode=MODES + SOME_FAST, core={"mode": ("nat",)},
          extended={"mode": ("stateless-nat", "direct", "ipip", "gue", "ipip+fast")})
def bypass(mode):
    rig = Rig(mode, backends=1, applied=False)
    backend = rig.backends[0]
    preferred = {family: (host, 4443) for family, host in BACK.host(111).items()}
    backend.ip(*BACK.join("eth0", 111))
    backend.config["preferred-address"] = list(map(endpoint, preferred.values()))
    addresses = {}
    for family in rig.families():
        rig.serve(backend, backend, preferred[family])
        addresses[family] = own_address(rig, backend), preferred[family]

    for guard in "lone-initial", "any-initial":
        rig.apply(bypass_guard=guard)
        for family in rig.families():
            for address in addresses[family]:
                check_bypass(rig, address, guard)
            rig.expect_route(rig.socket(), wire.initial(), backend, "hashed")

    for settings, seen in ({"guard_action": "count"}, 1), ({"bypass_guard": "none"}, 0):
        rig.apply(**settings)
        for family in rig.families():
            with rig.counts({"events.bypass-seen": seen}):
                rig.deliver(rig.socket(), wire.initial(), addresses[family][0])


@scenario(mode=("nat", "direct"))
def bypass_in_disguise(mode):
    """An Initial is found in a batch, in fragments and behind IP options."""
    rig = Rig(mode, backends=1, bypass_guard="lone-initial")
    for _ in rig.families():
        address, client = own_address(rig, rig.backends[0]), rig.socket()
        rig.deliver(client, wire.short(), address)
        harmless = wire.short(size=1200)
        with rig.counts({"dropped.bypass-guard": 3}):
            udp.send_batch(client, [harmless, wire.initial()], address)
            rig.arrival_of(harmless)
            for packet in inet.fragments(udp.name(client), address, wire.initial()):
                rig.injector.send(packet)
            rig.injector.send(inet.udp(udp.name(client), address, wire.initial(),
                                       options=bytes(6)))
        rig.expect_silence()


@scenario(mode=MODES + SOME_FAST, core={"mode": ("nat",)},
          extended={"mode": ("stateless-nat", "direct", "ipip", "gue", "ipip+fast")})
def zero_rtt(mode):
    rig = Rig(mode, backends=1, zero_rtt_limit={"packets": 3, "per": "80000s"})
    backend = rig.backends[0]
    for family in rig.families():
        for version in wire.VERSIONS:
            client, cid = rig.socket(), wire.unroutable()
            first = wire.initial(cid, 1000, version=version)
            early = wire.zero_rtt(cid, size=200, version=version)
            rig.route(client, early)
            rig.route(client, first + early + early)

            # The same source is another port, and in IPv6 another address of the /64.
            host = udp.name(client)[0]
            sibling = rig.client.udp((host if family == "ipv4" else host + "f", 40001))
            rig.expect_drop(sibling, early, "zero-rtt-limit")

            # The Initial gets through at its full size, with a checksum to match.
            with rig.counts({"events.zero-rtt-blanked": 2}, others=True):
                client.sendto(first + early, rig.vip)
                rig.injector.send(inet.udp(udp.name(client), rig.vip, first + early))
                for arrival in rig.receive(), rig.receive():
                    expect(arrival.data, (first + early[:LONG_HEADER]).ljust(1200, b"\0"))
            for datagram in first, wire.handshake(cid, version=version), wire.short(cid):
                expect(rig.route(client, datagram), backend)

    rig.apply(guard_action="count")
    for _ in rig.families():
        client = rig.socket()
        with rig.counts({"events.zero-rtt-over-limit": 3, "events.zero-rtt-blanked": 0}, True):
            for _ in range(3):
                rig.route(client, wire.zero_rtt(cid))
                rig.route(client, wire.initial(cid) + wire.zero_rtt(cid))


@scenario()
def zero_rtt_period():
    """A batch counts packet by packet, and the allowance comes back."""
    rig = Rig(backends=1, zero_rtt_limit={"packets": 2, "per": "80000s"})
    for _ in rig.families():
        cid = rig.cid(rig.backends[0])
        with rig.counts({"routed.decoded": 2, "dropped.zero-rtt-limit": 3}):
            udp.send_batch(rig.socket(), [wire.zero_rtt(cid)] * 5, rig.vip)

    rig.apply(zero_rtt_limit={"packets": 1, "per": "500ms"})
    client = rig.socket()

    def is_limited():
        before = rig.lb.qlb.counters()["dropped.zero-rtt-limit"]
        udp.send_batch(client, [wire.zero_rtt(cid)] * 3, rig.vip)
        return rig.lb.qlb.counters()["dropped.zero-rtt-limit"] - before == 3

    wait_for(is_limited, "the limit")
    wait_for(lambda: not is_limited(), "the next period")


@scenario(timeout=600)
def zero_rtt_crowd():
    """100,000 sources share the limiter's fixed memory with sources that use half the limit."""
    rig = Rig("stateless-nat+fast", backends=0, applied=False)
    rig.apply(backends=rig.sinks(1), zero_rtt_limit={"packets": 10, "per": "80000s"}, pin_limit=1)
    for _ in rig.families():
        replayer = rig.socket()
        udp.send_batch(replayer, [wire.zero_rtt()] * 10, rig.vip)
        expect(rig.flood(wire.zero_rtt(), 50000).wait(), 0)
        rig.expect_drop(replayer, wire.zero_rtt(), "zero-rtt-limit")
    crowd = rig.lb.qlb.counters()
    expect(crowd["in-packets"] + crowd["dropped.zero-rtt-limit"], 100000 + 2 * 11)

    innocents = 500
    for _ in rig.families():
        for _ in range(5):
            expect(rig.flood(wire.zero_rtt(), innocents, first=200000).wait(), 0)
    # A limited source loses at least one packet, so this is an upper bound.
    limited = rig.lb.qlb.counters()["dropped.zero-rtt-limit"] - 2
    note(f"at most {limited} of {2 * innocents} innocent sources were limited")
    assert limited < 0.01 * 2 * innocents
