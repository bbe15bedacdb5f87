# SPDX-License-Identifier: GPL-2.0-only
"""No state may outlive the configuration that made it, and none may be lost with it."""

import time
from collections import Counter

from harness import Rig, endpoint, expect, machine, note, scenario, udp, wait_for, wire
from harness.family import traffic

from .adoption import dnat_rule

TRACK_EVERYTHING = """
    table inet host {
        chain prerouting {
            type nat hook prerouting priority dstnat
            tcp dport 1 redirect
        }
    }"""


@scenario(mode=("nat", "stateless-nat"), needs=["nft"])
def client_came_first(mode):
    rig = Rig(mode, backends=2, applied=False)
    rig.lb.nft(TRACK_EVERYTHING)
    clients = {}
    for family in rig.families():
        rig.serve(rig.lb, rig.lb, rig.vip)
        clients[family] = rig.socket()
        expect(rig.route(clients[family], wire.short()), rig.lb)
    assert rig.conntrack_count() >= 2

    rig.apply()
    for family in rig.families():
        for backend in rig.backends:
            rig.expect_route(clients[family], rig.short(backend), backend, "decoded")

    rig.lb.qlbadm("service", "del", "web")
    for family in rig.families():
        expect(rig.deliver(clients[family], wire.short()).backend, rig.lb)


@scenario(needs=["nft"])
def leftover_has_the_clients_port():
    """A DNAT rule's entry has the reply's tuple, so NAT alone would change the client's port."""
    rig = Rig(backends=1, applied=False)
    owner = rig.backends[0]
    rig.lb.nft(dnat_rule(owner, masquerade=False))
    clients = {}
    for family in rig.families():
        clients[family] = rig.socket()
        expect(rig.route(clients[family], wire.short()), owner)

    rig.apply()
    for family in rig.families():
        for datagram in wire.initial(), wire.handshake(), rig.short(owner):
            expect(rig.route(clients[family], datagram), owner)


@scenario(needs=["conntrack"])
def leftover_in_the_backends_zone():
    """Zones are reused, so the client's entry there may lead to a backend that had it before."""
    rig = Rig(backends=2)
    owner, former = rig.backends
    zone = rig.lb.qlb.backends()[owner.name]["zone"]
    for family in rig.families():
        client = rig.socket()
        host, port = udp.name(client)
        rig.lb.run("conntrack", "-I", "-p", "udp", "-t", 600, "--orig-zone", zone,
                   "-s", host, "--sport", port, "-d", rig.vip[0], "--dport", rig.vip[1],
                   "--dst-nat", endpoint(former.listens[family]))
        rig.expect_route(client, rig.short(owner), owner, "decoded")


@scenario(mode=("nat", "stateless-nat+fast"), core={"mode": ("nat",)})
def readdressing(mode):
    """From the next packet of a steady sender, nothing reaches the old address."""
    rig = Rig(mode, applied=False)
    one, two, three = rig.backends
    for _ in rig.families():
        client, holder, cid = rig.socket(), rig.socket(), rig.cid(one)
        # Moving back and forth reuses addresses, and the small range forces zones to be reused.
        rig.config["conntrack-zones"] = "100-102"
        for name, host in ("be1", one), ("be1", two), ("be1", one), ("new", three), ("be1", two):
            rig.apply(backends={name: dict(host.config, **{"server-id": one.server_id})})
            for _ in range(2):
                expect(rig.route(client, wire.short(cid)), host)
                expect(rig.route(holder, wire.short()), host)


@scenario(needs=["conntrack"])
def removal_clears_entries():
    rig = Rig()
    for _ in rig.families():
        rig.check_every_backend()
    expect(rig.lb.qlb.counters()["tables.flows"], 6)
    rig.remove(rig.backends[0])
    wait_for(lambda: len(rig.conntrack("-p", "udp")) == 4, "the backend's entries to go")
    wait_for(lambda: rig.lb.qlb.counters()["tables.flows"] == 4, "the count of flows to follow")
    rig.lb.qlbadm("service", "del", "web")
    wait_for(lambda: not rig.conntrack("-p", "udp"), "the service's entries to go")


@scenario(needs=["conntrack"])
def reapplying():
    """The same file, a changed one and a broken one all keep flows, counters and state."""
    rig = Rig(handshake_timeout="600s")
    drained = rig.backends[0]
    clients = {family: rig.socket_hashed_to(drained) for family in rig.families()}
    arrivals = {family: rig.deliver(clients[family], wire.initial()) for family in rig.families()}
    rig.lb.qlbadm("backend", "drain", "web", drained.name)
    rig.set_health("healthy", drained)

    def state():
        backend = rig.lb.qlb.backends()[drained.name]
        flows = sorted(entry.split()[-1] for entry in rig.conntrack("-p", "udp", "-o", "id"))
        return (+Counter(rig.lb.qlb.counters()), flows, traffic(backend),
                [backend[key] for key in ("state", "zone", "health")])

    before = state()
    rig.apply()
    expect(state(), before, "after the same file")
    rig.backends[1].config["weight"] = 7
    rig.apply(flow_timeout="200s", listen_tcp=endpoint(rig.vip))
    expect(state(), before, "after a changed file")
    rig.backends[1].config["server-id"] = drained.server_id
    expect(rig.lb.apply(rig.config, check=False).returncode, 1)
    expect(state(), before, "after a broken file")

    for family in rig.families():
        with rig.counts({"events.untracked-reply": 0}):
            rig.answer(arrivals[family], clients[family])
        rig.expect_route(clients[family], wire.handshake(), drained, "pinned")


@scenario()
def changing_mode():
    rig = Rig(backends=2, applied=False)
    clients = {family: rig.socket() for family in rig.families()}
    for rig.mode in "nat", "stateless-nat", "nat", "handoff", "nat":
        rig.apply(mode=rig.mode)
        for family in rig.families():
            for backend in rig.backends:
                expect(rig.route(clients[family], rig.short(backend)), backend)


@scenario(exclusive=True, extended=True, timeout=900)
def mass_removal():
    """100 backends with 200,000 entries go in one walk of the table."""
    entries = 200000
    rig = Rig(backends=1, applied=False)
    keeper = rig.backends[0]
    with machine.conntrack_max(4 * entries):
        rig.apply(backends=rig.sinks(100), handshake_timeout="900s", pin_limit=1)
        floods = [rig.flood(wire.short(), entries // 2) for _ in rig.families()]
        expect([flood.wait() for flood in floods], [0, 0])
        assert rig.conntrack_count() >= entries

        with machine.tracing("qlb_sweep") as trace:
            started = time.monotonic()
            rig.apply(backends={keeper.name: keeper.config})
            applied = time.monotonic()
            for _ in rig.families():
                rig.check_every_backend()
            wait_for(lambda: rig.conntrack_count() < 100, "the entries to go", 300)
            note(f"apply returned in {applied - started:.2f} s, and the entries were gone in "
                 f"{time.monotonic() - started:.2f} s")
            # A periodic walk may have been under way already.
            walks = wait_for(lambda: [line for line in trace() if "removed=0" not in line],
                             "the walk's end")
            assert len(walks) <= 2, walks
