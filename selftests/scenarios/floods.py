# SPDX-License-Identifier: GPL-2.0-only
"""Many datagrams from forged sources."""

from harness import Rig, expect, inet, machine, note, scenario, wire
from harness.kernel_log import KernelLog

CONNTRACK_MAX = 4096
PIN_LIMIT = 20000
# Generous sizes, since a debug kernel adds to every object.
FLOW_BYTES, PIN_BYTES, NOISE_BYTES = 1024, 256, 8 << 20


@scenario(exclusive=True, timeout=900)
def forged_sources():
    """Connections survive and migrate, and the host's other traffic still gets entries."""
    rig = Rig(backends=2, applied=False)
    owner, stock = rig.backends
    rig.router.ip("route add blackhole 172.16.0.0/12", "route add blackhole 3fff::/20")
    with machine.conntrack_max(CONNTRACK_MAX):
        rig.apply(handshake_timeout="900s", flow_timeout="900s", pin_limit=PIN_LIMIT)
        routable = {family: rig.socket() for family in rig.families()}
        pinned = {family: rig.socket_hashed_to(stock) for family in rig.families()}
        for family in rig.families():
            rig.route(pinned[family], wire.initial())

        def check_connections():
            for family in rig.families():
                expect(rig.route(routable[family], rig.short(owner)), owner)
                expect(rig.route(pinned[family], wire.short()), stock)
                expect(rig.route(rig.socket(), rig.short(owner)), owner, "a migration")

        check_connections()
        # The flood is hashed, so it goes to backends that discard it.
        for backend in rig.backends:
            backend.config["weight"] = 0
        rig.apply(backends={**rig.service["backends"], **rig.sinks(2)})
        log, memory, before = KernelLog(), machine.kernel_memory(), rig.lb.qlb.counters()
        for first, datagram in (1, wire.initial()), (100000, wire.short()):
            floods = [rig.flood(datagram, 50000, first) for _ in rig.families()]
            for _ in range(5):
                check_connections()
            expect([flood.wait() for flood in floods], [0, 0])
            check_connections()

        growth, counters = machine.kernel_memory() - memory, rig.lb.qlb.counters()
        for family in rig.families():
            address = owner.addr[family], 5000
            rig.serve(owner, owner, address)
            for _ in range(50):
                client = rig.socket()
                rig.answer(rig.deliver(client, wire.short(), address), client, address)
        assert rig.conntrack_count() >= counters["tables.flows"] + 100

    note(f"{counters['tables.flows']} flows, {counters['dropped.flow-limit']} drops, "
         f"{growth >> 10} KiB of kernel memory")
    expect(counters["routed.hashed"] - before["routed.hashed"] + counters["dropped.flow-limit"],
           200000, "datagrams accounted for")
    assert counters["tables.flows"] <= CONNTRACK_MAX // 2
    assert max(counters["tables.handshake-pins"], counters["tables.held-pins"]) <= PIN_LIMIT
    assert growth < CONNTRACK_MAX // 2 * FLOW_BYTES + 2 * PIN_LIMIT * PIN_BYTES + NOISE_BYTES
    expect([line for line in log.read() if "qlb" in line or "conntrack" in line], [], "the log")


@scenario()
def reserve():
    """The last quarter of flow-limit is for short headers with a routable CID."""
    rig = Rig(backends=1, flow_limit=16, handshake_timeout="600s")
    backend = rig.backends[0]
    for _ in rig.families():
        for _ in range(6):
            rig.deliver(rig.socket(), wire.initial())
    for _ in rig.families():
        for datagram in wire.initial(), wire.short(), wire.initial(rig.cid(backend)):
            rig.expect_drop(rig.socket(), datagram, "flow-limit")
        for _ in range(2):
            client = rig.socket()
            rig.expect_route(client, rig.short(backend), backend, "decoded")
    rig.expect_drop(rig.socket(), rig.short(backend), "flow-limit")
    rig.expect_route(client, rig.short(backend), backend, "decoded")


@scenario(chain=("forward", "input"), needs=["nft"])
def turned_away(chain):
    """Packets that the firewall drops make no entry, and so use none of the quota."""
    rig = Rig(backends=1, applied=False)
    if chain == "input":
        rig.add_local_backends(["127.0.0.1", "::1"])
    rig.apply(flow_limit=16)
    rig.lb.nft(f"""
        table inet host {{
            chain {chain} {{
                type filter hook {chain} priority filter
                udp sport 666 drop
            }}
        }}""")
    for _ in rig.families():
        banned = rig.client.udp((rig.client_address(999), 666))
        with rig.counts({"routed.decoded": 40}):
            for _ in range(40):
                banned.sendto(rig.short(rig.backends[0]), rig.vip)
        rig.check_every_backend()
    expect(rig.lb.qlb.counters()["tables.flows"], 2)


@scenario(needs=["conntrack"])
def syn_flood():
    """TCP has a quota of its own."""
    rig = Rig(backends=1, applied=False)
    rig.apply(flow_limit=16, listen_tcp=rig.service["listen"], backends=rig.sinks(1))
    with rig.counts({"dropped.flow-limit": 24, "tables.tcp-flows": 16}):
        for _ in rig.families():
            for number in range(20):
                rig.injector.send(inet.tcp_syn((rig.client_address(number), 40000), rig.vip))
    expect(len(rig.conntrack("-p", "tcp")), 16)
    rig.restore()
    for _ in rig.families():
        rig.check_every_backend()
