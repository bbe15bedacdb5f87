# SPDX-License-Identifier: GPL-2.0-only
"""Many datagrams from forged sources."""

import itertools
import os
import socket
import time

from harness import (Rig, endpoint, expect, inet, load_modules, machine, note, scenario, udp,
                     wait_for, wire)
from harness.crowd import QUIC_MODES, Crowd, repeating
from harness.kernel_log import KernelLog
from harness.links import Tap
from harness.netfilter import Netfilter
from harness.network import MASQUERADE, STATEFUL_FIREWALL
from harness.servers import serve
from harness.tcp import TcpServers, exchange

from .flows import LONG, establish, expect_same_source
from .ranges import ranges, vips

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

    note(f"{counters['tables.flows']} flows, {counters['events.flow-evicted']} evictions, "
         f"{growth >> 10} KiB of kernel memory")
    expect((counters["routed.hashed"] - before["routed.hashed"], counters["dropped.flow-limit"]),
           (200000, 0), "datagrams forwarded and dropped")
    # Each CPU may add one between another's count and its own addition.
    assert counters["tables.flows"] < CONNTRACK_MAX // 2 + os.cpu_count()
    assert max(counters["tables.handshake-pins"], counters["tables.held-pins"]) <= PIN_LIMIT
    assert growth < CONNTRACK_MAX // 2 * FLOW_BYTES + 2 * PIN_LIMIT * PIN_BYTES + NOISE_BYTES
    expect([line for line in log.read() if "qlb" in line or "conntrack" in line], [], "the log")


def clients_with_entries(rig):
    return {entry.split("src=")[1].split()[0] for entry in rig.conntrack("-p", "udp")}


@scenario(needs=["conntrack", "nft"], core=True)
def eviction_order():
    """Unanswered entries go first, then those only answered, then the idlest; masqueraded last."""
    rig = Rig(backends=1, flow_limit=6, handshake_timeout="600s", flow_timeout="600s")
    backend = rig.backends[0]
    rig.lb.nft(MASQUERADE.replace("oifname", "udp sport 41000 oifname"))

    def open_flow(packets, client=None):
        """The client and the backend speak in turn."""
        client, arrival = client or rig.socket(), None
        for number in range(packets):
            if number % 2:
                rig.answer(arrival, client)
            else:
                arrival = rig.deliver(client, rig.short(backend))
        return client

    for _ in rig.families():
        rig.lb.run("conntrack", "-F")
        wait_for(lambda: not rig.lb.qlb.counters()["tables.flows"], "the count to follow a flush")
        masqueraded = open_flow(3, rig.client.udp((rig.client_address(999), 41000)))
        busy, idle, answered, unanswered, recent = (open_flow(n) for n in (3, 3, 2, 1, 1))
        open_flow(1, busy)
        for victim in unanswered, recent, answered, idle, busy:
            before = clients_with_entries(rig)
            with rig.counts({"events.flow-evicted": 1, "tables.flows": 0, "routed.decoded": 2}):
                open_flow(3)
            expect(before - clients_with_entries(rig), {udp.name(victim)[0]}, "the evicted")
        for _ in range(8):
            open_flow(3)
        assert udp.name(masqueraded)[0] in clients_with_entries(rig)


@scenario(needs=["conntrack"], exclusive=True)
def services_share_the_table():
    """Where all services together reach their limit, the one with the most entries pays."""
    rig = Rig(backends=1, applied=False)
    rig.config["services"]["busy"] = {"listen": "198.51.100.2:443", "flow-limit": 10000,
                                      "handshake-timeout": "600s", "backends": rig.sinks(1)}
    with machine.conntrack_max(400):
        rig.apply(handshake_timeout="600s")
        packet = inet.udp(("172.16.0.1", 40000), ("198.51.100.2", 443), wire.short())
        expect(rig.injector.flood(packet, 500).wait(), 0)
        expect(rig.lb.qlb.counters("busy")["tables.flows"], 300)
        with rig.counts({"routed.hashed": 10, "tables.flows": 10, "events.flow-evicted": 0}):
            for _ in range(10):
                rig.deliver(rig.socket(), wire.initial())
        expect(rig.lb.qlb.counters("busy")["tables.flows"], 290)


@scenario(exclusive=True)
def services_share_tcps_quarter():
    """The service that has the most half-open connections pays for another's new ones."""
    rig, busy = Rig(backends=1, applied=False), "198.51.100.2:443"
    rig.config["services"]["busy"] = {"listen": busy, "listen-tcp": busy,
                                      "handshake-timeout": "600s", "backends": rig.sinks(1)}
    servers = TcpServers(rig)
    with machine.conntrack_max(400):
        rig.apply(listen_tcp=rig.service["listen"])
        syn = inet.tcp_syn(("172.16.0.1", 40000), ("198.51.100.2", 443))
        expect(rig.injector.flood(syn, 150).wait(), 0)
        expect(rig.lb.qlb.counters("busy")["tables.tcp-flows"], 100)
        with rig.counts({"tables.tcp-flows": 10, "events.flow-evicted": 0}, others=True):
            connections = [servers.connect() for _ in rig.families() for _ in range(5)]
        expect(rig.lb.qlb.counters("busy")["tables.tcp-flows"], 90)
        for connection in connections:
            exchange(connection)


def sources_with_entries(rig):
    return {entry.client for entry in Netfilter(rig.lb).entries()}


@scenario(exclusive=True)
def host_fills_the_table():
    """Below qlb's own limits, its junk gives way: QUIC's, and then TCP's. Nobody else's does."""
    rig = Rig(backends=1, applied=False)
    rig.apply(listen_tcp=rig.service["listen"], **LONG)
    rig.router.ip("route add blackhole 172.16.0.0/12")
    backend, servers = rig.backends[0], TcpServers(rig)
    flow, connection = establish(rig, rig.socket(), backend), servers.connect()
    exchange(connection)
    unanswered, half_open = rig.socket(), ("172.16.0.1", 40000)
    rig.deliver(unanswered, rig.short(backend))
    with rig.counts({"tables.tcp-flows": 1}, others=True):
        rig.injector.send(inet.tcp_syn(half_open, rig.vip))
    for port in range(5000, 5030):
        rig.lb.udp((rig.lb.addr["ipv4"], port)).sendto(b"own", (rig.client.addr["ipv4"], 9))

    with machine.conntrack_max(rig.conntrack_count()):
        for victim in udp.name(unanswered), half_open:
            before = sources_with_entries(rig)
            with rig.counts({"events.flow-evicted": 1, "routed.decoded": 3}):
                establish(rig, rig.socket(), backend)
            expect(before - sources_with_entries(rig), {victim}, "the evicted")
        expect_same_source(rig, flow)
        exchange(connection)


@scenario(exclusive=True)
def copies_beyond_the_limit():
    """A search may exceed flow-limit, here by one entry. Then its copies evict only junk."""
    rig = Rig(backends=4, applied=False)
    routable, *stock = rig.backends
    for backend in stock:
        del backend.config["server-id"]
    with machine.conntrack_max(31):
        rig.apply(flow_limit=3, **LONG)
        rig.lb.qlb.request("health-set", {"service": "web", "report": [
            {"backend": backend.name, "traits": {"cid-length": 17, "stray-answer": "reset"}}
            for backend in stock]})
        clients = {udp.name(establish(rig, rig.socket(), routable).client) for _ in rig.families()}
        rig.socket_hashed_to(*stock).sendto(wire.short(), rig.vip)
        asked = set()
        while not asked >= set(stock):
            asked.add(rig.receive().backend)
        counters = rig.lb.qlb.counters()
        assert counters["events.flow-evicted"] and counters["tables.flows"] <= 4, counters
        expect(clients - sources_with_entries(rig), set(), "the connections that lost an entry")


@scenario(source=("kept", "translated"), exclusive=True)
def flow_table_full_of_connections(source):
    """One is forgotten for a newcomer only if it keeps its client's source, or is idle."""
    def remembered():
        return {flow["client"] for message in rig.lb.qlb.dump("flow-get", {"service": "web"})
                for flow in message["flow"]}

    rig = Rig(backends=1, source_nat=source == "translated", **LONG)
    backend, = rig.backends
    with machine.conntrack_max(32):
        flows = [establish(rig, rig.socket(), backend) for _ in rig.families() for _ in range(16)]
        before, newcomer = remembered(), rig.socket()
        expect(len(before), 32, "the flows")

        # A client of the backend's own address is served, and takes no connection's place.
        direct, own = rig.socket(), backend.listens[rig.family]
        rig.answer(rig.deliver(direct, wire.short(), own), direct, own)
        expect(remembered(), before, "the flows after a direct client")

        if source == "translated":
            with rig.counts({"routed.decoded": 1, "dropped.flow-limit": 1}):
                newcomer.sendto(rig.short(backend), rig.vip)
            expect(remembered(), before, "the flows while all are active")
            rig.apply(handshake_timeout="500ms")
            # Silence is the condition here, and only time brings it about.
            time.sleep(0.6)
        establish(rig, newcomer, backend)
        forgotten, = before - remembered()
        for flow in flows:
            if source == "kept" or udp.name(flow.client) != forgotten:
                expect_same_source(rig, flow)


@scenario(needs=["conntrack"])
def answered_junk():
    """Junk that the servers answer is gone within handshake-timeout, and leaks no address."""
    rig = Rig(backends=1, applied=False)
    rig.apply(flow_limit=8, handshake_timeout="2s", flow_timeout="600s",
              listen_tcp=rig.service["listen"])
    servers = TcpServers(rig)
    rig.router.ip("route add blackhole 172.16.0.0/12", "route add blackhole 3fff::/20")
    outside = Tap(rig.lb, "front")
    for _ in rig.families():
        for junk in wire.short, lambda: wire.initial(version=wire.UNKNOWN_VERSION):
            for _ in range(6):
                rig.route(rig.socket(), junk())
        expect(rig.flood(None, 12).wait(), 0)
    wait_for(lambda: not rig.conntrack("-p", "udp") + rig.conntrack("-p", "tcp"), "the junk to go")
    wait_for(lambda: rig.lb.qlb.counters()["dropped.orphan-reply"], "a repeated SYN-ACK")
    packets = outside.packets()
    for host in rig.backends[0].addr.values():
        expect([packet for packet in packets if inet.packed(host) in packet], [], "leaks")
    rig.apply(handshake_timeout="60s")
    exchange(servers.connect())


@scenario(needs=["ethtool", "tc"])
def counted_once():
    """Packets that arrive together each start an entry, and conntrack keeps one."""
    load_modules("sch_netem")
    rig = Rig(backends=1, handshake_timeout="600s")
    for _ in rig.families():
        rig.check_every_backend()
    rig.router.run("ethtool", "-K", "lb1-front", "tso", "off")
    rig.lb.run("ethtool", "-K", "front", "gro", "on")
    rig.router.run("tc", "qdisc", "add", "dev", "lb1-front", "root", "netem",
                   "slot", "200ms", "200ms")
    for _ in rig.families():
        source = rig.client_address(100), 40000
        for size in range(100, 104):
            rig.injector.send(inet.udp(source, rig.vip, rig.short(rig.backends[0], size)))
        for _ in range(4):
            expect(rig.receive().source, source)
    expect(rig.lb.qlb.counters()["tables.flows"], 4)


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
    """TCP has a quota of its own, in which only established connections are safe."""
    rig = Rig(backends=1, applied=False)
    rig.apply(flow_limit=8, handshake_timeout="600s", listen_tcp=rig.service["listen"])
    rig.router.ip("route add blackhole 172.16.0.0/12", "route add blackhole 3fff::/20")
    servers, connections = TcpServers(rig), []
    for _ in range(4):
        for _ in rig.families():
            expect(rig.flood(None, 10, 1 + 10 * len(connections)).wait(), 0)
            connections.append(servers.connect())
            exchange(connections[-1])
    expect(len(rig.conntrack("-p", "tcp", "--state", "ESTABLISHED")), 8)

    for _ in rig.families():
        with rig.counts({"dropped.flow-limit": 1}, others=True):
            rig.injector.send(inet.tcp_syn((rig.client_address(500), 40000), rig.vip))
        rig.check_every_backend()
    for connection in connections:
        exchange(connection)
    expect(len(rig.conntrack("-p", "tcp", "--state", "ESTABLISHED")), 8)


MANUAL_RULES = {"nat": "ct status dnat accept", "stateless-nat": "ct state untracked accept"}
TO_THE_VIP = "ip daddr 198.51.100.1 accept; ip6 daddr 2001:db8::1 accept"


@scenario(mode=QUIC_MODES + ("stateless-nat+fast",), needs=["nft"], timeout=600,
          extended={"mode": QUIC_MODES[1:] + ("stateless-nat+fast",)})
def every_table_full(mode):
    """Real clients get through junk of each kind, sent once and repeatedly."""
    limit, rounds = 64, itertools.count(1)
    rig = Rig(mode, backends=2, applied=False)
    for backend in rig.backends:
        for server in backend.servers.values():
            server.close()
    serve(rig)
    servers = TcpServers(rig)
    rig.lb.nft(STATEFUL_FIREWALL.replace(MANUAL_RULES["nat"], MANUAL_RULES.get(rig.mode, TO_THE_VIP)))
    rig.router.ip("route add blackhole 172.16.0.0/12", "route add blackhole 3fff::/20")
    rig.apply(flow_limit=limit, pin_limit=limit, listen_tcp=rig.service["listen"],
              cid_table={"length": 17, "learn": True, "size": limit}, handshake_timeout="60s")
    established = Crowd(rig).connect(10).expect_alive("connecting")
    junk = (wire.initial(), wire.initial(version=wire.UNKNOWN_VERSION), None)

    def flood(count=limit // 4, pause_us=10000):
        """New sources open; then the same again, and they go on with short headers."""
        first = next(rounds) * 4 * limit
        for family in rig.vips:
            for datagram, source in *((kind, first) for kind in junk * 2), \
                    *((wire.short(), first + n % 2 * 2 * limit) for n in range(4)):
                expect(rig.flood(datagram, count, source, pause_us, family).wait(), 0)

    for number in range(limit):
        for form in wire.initial, wire.short:
            rig.injector.send(inet.udp(("172.31.0.1", 1000 + number), rig.vips["ipv4"], form()))
    for _ in range(2):
        flood(limit, 0)
    tables = {table["name"]: table for table in rig.lb.qlb.service()["tables"]}
    # No backend is searched, since all have server IDs.
    for name in set(tables) - {"published-cids", "tcp-pins", "search-bytes"}:
        assert tables[name]["entries"] >= limit - 2, tables

    with repeating(flood) as another_round:
        Crowd(rig).connect(100, patience=120).expect_alive("connecting in a flood")
        established.get(patience=60).expect_alive("a flood")
        established.migrate(patience=60).expect_alive("a migration in a flood")
        for _ in range(10):
            exchange(servers.connect())
        another_round()
    counters = rig.lb.qlb.counters()
    note(f"evicted {counters['events.flow-evicted']} flows and {counters['events.pin-evicted']} pins")
    assert counters["events.pin-evicted"], counters
    expect(bool(counters["events.flow-evicted"]), mode == "nat", "whether conntrack entries were evicted")


@scenario(needs=["conntrack", "nft"])
def restored_handshake():
    """An evicted SYN's entry comes back with the repeated answer, but not for a blind forger."""
    rig = Rig(backends=1, applied=False)
    rig.apply(listen_tcp=rig.service["listen"], handshake_timeout="600s")
    rig.router.ip("route add blackhole 172.16.0.0/12")
    servers, forger, outside = TcpServers(rig), ("172.16.0.1", 40000), Tap(rig.lb, "front")
    rig.injector.send(inet.tcp_syn(forger, rig.vip))
    syn_ack, *_ = wait_for(lambda: outside.carrying(inet.packed(rig.vip[0]) + inet.packed(forger[0])),
                           "the answer")
    sequence = int.from_bytes(syn_ack[24:28], "big")

    # A real client's handshake is held up in the same state.
    rig.router.nft("table inet hold { chain pass { type filter hook forward priority 0; "
                   "tcp sport 443 drop; }; }")
    client = rig.client.socket(socket.AF_INET)
    client.setblocking(False)
    client.connect_ex(rig.vip)
    wait_for(lambda: len(rig.conntrack("-p", "tcp", "--state", "SYN_RECV")) == 2, "the answer")
    rig.router.nft("add rule inet hold pass tcp flags == syn drop")
    rig.lb.run("conntrack", "-F")
    wait_for(lambda: rig.lb.qlb.counters()["events.flow-restored"] == 2, "the repeated answers", 40)

    # Conntrack drops a guess that is too high, and ignores one that is too low.
    for error, dropped in (1 << 24, 1), (-1 << 24, 0):
        with rig.counts({"dropped.conntrack": dropped, "in-packets": 1 - dropped}):
            rig.injector.send(inet.tcp_segment(forger, rig.vip, inet.ACK, 2,
                                               (sequence + error) % (1 << 32)))
    expect(rig.conntrack("-p", "tcp", "--state", "ESTABLISHED"), [], "what the forger established")
    rig.router.nft('flush chain inet hold pass\nadd rule inet hold pass tcp flags == syn drop')
    client.settimeout(40)
    connection = servers.accept(client, 40)
    exchange(connection, 100000)
    expect(len(rig.conntrack("-p", "tcp", "--state", "ESTABLISHED")), 1)


@scenario(listener=("port", "range"), exclusive=True)
def forgotten_handshake(listener):
    """A flood has evicted its record, but the server's answer must not show the backend's address.

    From a port in a range, that answer is dropped, and the client has to send again.
    """
    def flood_evicts(client):
        expect(rig.flood(wire.initial(), 200, next(sources)).wait(), 0)
        rig.discard_arrivals()
        return endpoint(udp.name(client)) not in rig.lb.qlbadm("flows", "web").stdout

    rig, sources = Rig(backends=1, applied=False), itertools.count(1, 256)
    backend, = rig.backends
    if listener == "range":
        rig.service["listen"] = ranges(vips(rig), 400, 500)
        for host in backend.addr.values():
            rig.serve(backend, backend, (host, 443))
    with machine.conntrack_max(64):
        rig.apply(handshake_timeout="600s", pin_limit=1)
        # This takes the only pin, so that no later client has one.
        rig.deliver(rig.socket(), wire.initial())
        outside = Tap(rig.client, "eth0")
        for family in rig.families():
            client, answer = rig.socket(), wire.initial()
            arrival = rig.deliver(client, wire.initial())
            wait_for(lambda: flood_evicts(client), "the record to be evicted")
            fate = "events.untracked-reply" if listener == "port" else "dropped.orphan-reply"
            with rig.counts({fate: 1}):
                arrival.server.sendto(answer, arrival.source)
            if listener == "port":
                data, source = client.recvfrom(2000)
                expect((source[:2], data), (rig.vip, answer), "the answer")
            rig.route(client, wire.initial())
            expect(outside.mentioning(backend.addr[family]), [], "the backend's address")
