# SPDX-License-Identifier: GPL-2.0-only
"""A flow's life: what it outlasts, when it gives way, and when it ends.

flow_model.py checks the same rules over random mixtures of events.
"""

import itertools
import os
import socket
import time
from collections import namedtuple

from harness import FAMILIES, Rig, endpoint, expect, inet, scenario, udp, wait_for, wire
from harness.netfilter import Netfilter
from harness.network import BACK, MASQUERADE, STATEFUL_FIREWALL
from harness.tcp import TcpServers, exchange, send

from .seeded_pins import pin, seed
from .source_nat import LISTED, SHARED, cut_the_way_back, route_through

LONG = {"handshake_timeout": "600s", "flow_timeout": "600s"}
# The ban comes before the rule for established traffic, as the manual says that it must.
BANNING_FIREWALL = """
    table inet firewall {
        set banned { type inet_service; }
        counter refused { }
        chain forward {
            type filter hook forward priority filter; policy drop
            iifname "front" udp sport @banned counter name refused drop
            ct state established accept
            ct status dnat accept
        }
    }"""

Flow = namedtuple("Flow", "client vip backend arrival")


def talk(rig, client, backend):
    """Exchange a datagram and its reply, in the family of the client's socket."""
    vip = rig.vips[inet.family_of(udp.name(client)[0])]
    arrival = rig.deliver(client, rig.short(backend), vip)
    expect(arrival.backend, backend, "the backend")
    rig.answer(arrival, client, vip)
    return Flow(client, vip, backend, arrival)


def establish(rig, client, backend):
    """The third exchange is the first that the fast path or XDP serves in both directions."""
    return [talk(rig, client, backend) for _ in range(3)][-1]


def push(rig, flow):
    """The backend speaks first."""
    rig.answer(flow.arrival, flow.client, flow.vip)


def expect_same_source(rig, flow, what="the source"):
    expect(talk(rig, flow.client, flow.backend).arrival.source, flow.arrival.source, what)


def arrivals(rig):
    """Return what has reached the backends so far."""
    return [rig.receive() for _ in iter(rig.has_arrival, False)]


@scenario(mode=("nat", "nat+fast", "nat+xdp"), source=("kept", "translated"),
          needs=["nft", "conntrack", "ethtool"], extended={"source": ("translated",)})
def banned_client(mode, source):
    """The entry that a reply remakes does not carry the client past the firewall."""
    def sent_past_the_firewall(flow, count):
        def accounted_for():
            passed.extend(arrivals(rig))
            return len(passed) + netfilter.packets("firewall", "refused") - refused == count

        passed, refused = [], netfilter.packets("firewall", "refused")
        for _ in range(count):
            flow.client.sendto(rig.short(flow.backend), flow.vip)
        wait_for(accounted_for, "each packet to arrive or be refused")
        return len(passed)

    rig = Rig(mode, backends=1, applied=False)
    rig.lb.nft(BANNING_FIREWALL)
    rig.apply(source_nat=source == "translated", **LONG)
    netfilter, passed = Netfilter(rig.lb), {}
    for family in rig.families():
        flow = establish(rig, rig.socket(), rig.backends[0])
        host, port = udp.name(flow.client)
        netfilter.add_port("firewall", "banned", port)
        rig.lb.run("conntrack", "-D", "-f", family, "-s", host)
        passed[family] = []
        for _ in range(2):
            push(rig, flow)
            passed[family].append(sent_past_the_firewall(flow, 20))

        netfilter.remove_port("firewall", "banned", port)
        expect_same_source(rig, flow, "the source after the ban")
    expect(passed, dict.fromkeys(FAMILIES, [0, 0]), "the banned packets that arrived, of 20")


@scenario(source=("kept", "source-nat", "masquerade"), first=("client", "backend"),
          needs=["nft", "conntrack"], extended={"first": ("backend",)})
def lost_entry(source, first):
    """The next packet remakes the entry as it was, although a new flow would get another source."""
    def flush():
        rig.lb.run("conntrack", "-F")

    def delete():
        for _, flow, connection in flows:
            for client in flow.client, connection.client:
                netfilter.delete(udp.name(client))

    def reload_and_flush():
        rig.config["conntrack-zones"] = "100-199"
        rig.apply(source_nat=source != "source-nat")
        netfilter.flush()

    rig = Rig(backends=1, applied=False)
    rig.lb.nft(STATEFUL_FIREWALL + MASQUERADE * (source == "masquerade"))
    rig.apply(source_nat=source == "source-nat", listen_tcp=rig.service["listen"], **LONG)
    servers, netfilter = TcpServers(rig), Netfilter(rig.lb)
    flows = [(family, establish(rig, rig.socket(), rig.backends[0]),
              servers.connect(source_kept=source == "kept")) for family in rig.families()]
    for lose in flush, delete, reload_and_flush:
        # This sends any delayed acknowledgement now, which would otherwise be the first to speak.
        for _, _, connection in flows:
            connection.client.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        lose()
        for family, flow, connection in flows:
            print(f"over {family}, after {lose.__name__}")
            if first == "backend":
                push(rig, flow)
                send(connection.server, connection.client)
            expect_same_source(rig, flow)
            exchange(connection)
        expect(sum(entry.dnat for entry in netfilter.entries()), 4, "the entries")


def block_ports(rig, ports, others=False):
    """Source NAT skips the ports of listeners. Make each family's `ports` such, or all others."""
    def spans(chosen):
        if not others:
            return [(port, port) for port in chosen]
        edges = [0, *sorted(chosen), 65536]
        return [(low + 1, high - 1) for low, high in itertools.pairwise(edges) if high - low > 1]

    listeners = [endpoint((rig.lb.back_addr[family], first)) + f"-{last}" * (last > first)
                 for family in FAMILIES for first, last in spans(ports[family])]
    rig.config["services"]["filler"] = {"listen": listeners, "listen-tcp": listeners,
                                        "mode": "direct"}
    rig.apply()


def ports_tried_by(rig, clients, count):
    """Return the first few source ports that each family's client tries, in order.

    They follow from the client's tuple alone, and each backend has its own supply. So the
    client is sent to one spare backend after another, each time with one more port blocked.
    """
    host, ports = rig.backends[0], {family: [] for family in FAMILIES}
    spares = [namedtuple("Spare", "server_id")(f"0x5c1eff{n:02x}") for n in range(count)]
    for number, spare in enumerate(spares):
        addresses = [(address, 9000 + number) for address in host.addr.values()]
        rig.service["backends"][f"spare{number}"] = {
            "address": list(map(endpoint, addresses)), "server-id": spare.server_id, "weight": 0}
        for address in addresses:
            rig.serve(spare, host, address)
    rig.apply()
    for spare in spares:
        for family, client in clients.items():
            ports[family].append(talk(rig, client, spare).arrival.source[1])
        block_ports(rig, ports)
    return ports


def occupy(rig, backend, count):
    """Try clients until `count` have one of the few ports left. Return their flows by port."""
    def accounted_for():
        arrived.extend(arrivals(rig))
        return len(arrived) + rig.lb.qlb.counters()["dropped.no-source-port"] - dropped == len(sent)

    dropped, cid = rig.lb.qlb.counters()["dropped.no-source-port"], rig.cid(backend)
    host, ports, sent, arrived = rig.client_address(5000), itertools.count(1024), {}, []
    while len(holders := {arrival.source[1]: sent[arrival.data] for arrival in arrived}) < count:
        for port in itertools.islice(ports, 200):
            sent[datagram := wire.short(cid)] = host, port
            rig.injector.send(inet.udp((host, port), rig.vip, datagram))
        wait_for(accounted_for, "each packet to arrive or be dropped")
    flows = [establish(rig, rig.client.udp(address), backend) for address in holders.values()]
    return {flow.arrival.source[1]: flow for flow in flows}


@scenario(mode=("nat", "nat+fast", "nat+xdp"), needs=["ethtool"], timeout=180,
          extended={"mode": ("nat+fast", "nat+xdp")})
def idle_flows_give_up_ports(mode):
    """When a newcomer's ports are all held, the flow that has been idle longest gives way."""
    def expect_no_port(client):
        with rig.counts({"dropped.no-source-port": 1}, others=True):
            client.sendto(rig.short(backend), rig.vip)
        rig.expect_silence()

    rig = Rig(mode, backends=1, applied=False)
    rig.service |= {"source-nat": True, "handshake-timeout": "600s", "flow-timeout": "600s"}
    backend = rig.backends[0]
    newcomers = {family: rig.socket() for family in rig.families()}
    wanted = ports_tried_by(rig, newcomers, 6)
    block_ports(rig, wanted, others=True)
    held = {family: occupy(rig, backend, 3) for family in rig.families()}
    block_ports(rig, held, others=True)

    # No flow has been silent for handshake-timeout, so all are active.
    for family in rig.families():
        expect_no_port(newcomers[family])

    # The idlest holds neither the first nor the last of the ports that the newcomer tries.
    ordered = {family: [held[family][port] for port in wanted[family] if port in held[family]]
               for family in FAMILIES}
    idlest = {family: flows.pop(1) for family, flows in ordered.items()}
    rig.apply(handshake_timeout="1s")
    # Silence is the condition here, and only time brings it about.
    time.sleep(1.5)
    for flow in itertools.chain(*ordered.values()):
        expect_same_source(rig, flow)
    time.sleep(1.5)

    taken = {}
    for family in rig.families():
        expect_same_source(rig, ordered[family][0], "the live flow's source")
        dropped = rig.lb.qlb.counters()["dropped.no-source-port"]
        newcomers[family].sendto(rig.short(backend), rig.vip)
        wait_for(lambda: rig.has_arrival() or
                 rig.lb.qlb.counters()["dropped.no-source-port"] > dropped, "the newcomer's packet")
        taken[family] = [arrival.source for arrival in arrivals(rig)]
    expect(taken, {family: [flow.arrival.source] for family, flow in idlest.items()},
           "the newcomers' sources")

    # The port is now the newcomer's alone, and the other flows have lost nothing.
    rig.apply(handshake_timeout="600s")
    for family in rig.families():
        expect(establish(rig, newcomers[family], backend).arrival.source, *taken[family])
        expect_no_port(idlest[family].client)
        for flow in ordered[family]:
            push(rig, flow)
            expect_same_source(rig, flow)


@scenario(protocol=("quic", "tcp"), timeout=180, extended=True)
def connections_keep_their_ports(protocol):
    """Active QUIC flows and established TCP do, even while they have no conntrack entry."""
    def flood(first):
        """One newcomer in about 120 tries a port that a connection has."""
        for _ in rig.families():
            before = rig.lb.qlb.counters()
            datagram = rig.short(backend) if protocol == "quic" else None
            expect(rig.flood(datagram, 600, first, pause_us=200).wait(), 0)
            wait_for(lambda: rig.lb.qlb.counters()["in-packets"] - before["in-packets"] == 600,
                     "the newcomers' packets")
            expect(rig.lb.qlb.counters()["dropped.no-source-port"] - before["dropped.no-source-port"],
                   600, "the newcomers that were dropped")

    rig = Rig(backends=1, applied=False)
    rig.router.ip("route add blackhole 172.16.0.0/12", "route add blackhole 3fff::/20")
    rig.apply(source_nat=True, listen_tcp=rig.service["listen"], **LONG)
    backend, servers = rig.backends[0], TcpServers(rig)
    flows, connections, ports = [], [], {family: [] for family in FAMILIES}
    for family in rig.families():
        for _ in range(8):
            if protocol == "quic":
                flows.append(establish(rig, rig.socket(), backend))
                ports[family].append(flows[-1].arrival.source[1])
            else:
                connections.append(servers.connect(source_kept=False))
                exchange(connections[-1])
                ports[family].append(connections[-1].server.getpeername()[1])
    if protocol == "tcp":
        rig.service["handshake-timeout"] = "100ms"
    block_ports(rig, ports, others=True)

    flood(1)
    Netfilter(rig.lb).flush()
    print("after a flush")
    flood(1001)
    for flow in flows:
        expect_same_source(rig, flow)
    for connection in connections:
        exchange(connection)


def sources_of(rig, flows):
    """Send a packet on each flow, and return the sources that the backend sees."""
    return [rig.deliver(flow.client, rig.short(flow.backend), flow.vip).source for flow in flows]


@scenario(mode=("nat", "nat+fast", "nat+xdp"), by=("source-nat", "masquerade"),
          needs=["nft", "ethtool"], extended={"mode": ("nat+fast", "nat+xdp")})
def link_address_replaced(mode, by):
    """A flow lasts no longer than its translated address, though its client keeps sending."""
    def hosts():
        return {host for host, _ in sources_of(rig, flows)}

    rig = Rig(mode, backends=1, applied=False)
    cut_the_way_back(rig)
    if by == "masquerade":
        rig.lb.nft(MASQUERADE)
    rig.apply(source_nat=by == "source-nat", **LONG)
    flows = [establish(rig, rig.socket(), rig.backends[0]) for _ in rig.families() for _ in range(6)]

    old, new = rig.lb.back_addr, BACK.host(2)
    rig.lb.ip(f"address del {old['ipv4']}/24 dev back", f"address del {old['ipv6']}/64 dev back",
              *BACK.join("back", 2))
    if by == "masquerade":
        # The kernel removes masquerade's entries in the background.
        wait_for(lambda: hosts() == set(new.values()), "the new address to be used")
    expect(hosts(), set(new.values()), "the sources of the next packets")
    for flow in flows:
        expect_same_source(rig, talk(rig, flow.client, flow.backend))


@scenario(mode=("nat", "nat+xdp"), last=("host", "list"), needs=["ethtool"],
          extended={"mode": ("nat+xdp",)})
def listed_address_removed(mode, last):
    """An address serves its flows until it has left both the source-nat list and the host."""
    leaving, staying = (list(SHARED.host(n).values()) for n in (1, 2))
    removals = [lambda: rig.apply(source_nat=staying),
                lambda: rig.lb.ip(*(f"address del {host} dev lo" for host in leaving))]
    if last == "list":
        removals.reverse()

    rig = Rig(mode, backends=1, applied=False)
    cut_the_way_back(rig)
    route_through(rig, 1)
    rig.lb.ip(*(f"address add {host} dev lo" for host in LISTED))
    rig.apply(source_nat=LISTED, **LONG)
    flows = [establish(rig, rig.socket(), rig.backends[0]) for _ in rig.families() for _ in range(8)]
    before = [flow.arrival.source for flow in flows]
    expect({host for host, _ in before}, set(LISTED), "the addresses in use")

    removals[0]()
    for flow in flows:
        expect_same_source(rig, flow, "the source while the address can still be used")

    removals[1]()
    after = sources_of(rig, flows)
    expect({host for host, _ in after}, set(staying), "the sources of the next packets")
    for flow, old, new in zip(flows, before, after):
        expect(talk(rig, flow.client, flow.backend).arrival.source,
               old if old[0] in staying else new, "the source")


def pins(rig):
    """Return the seconds that are left of each client's pin."""
    return {entry["client"]: entry["expires-ms"] / 1000
            for entry in rig.lb.qlb.dump("entry-get", {"service": "web"})}


def report_idle_timeouts(rig, seconds):
    rig.lb.qlb.request("health-set", {"service": "web", "report": [
        {"backend": backend.name, "idle-timeout-ms": 1000 * s} for backend, s in seconds.items()]})


def connect_stock(rig, backend):
    """Open a connection whose CID names no backend. Return its flow and that CID."""
    client, cid = rig.socket_hashed_to(backend), wire.unroutable()
    for datagram in wire.initial(), wire.handshake(cid), wire.short(cid), wire.short(cid):
        arrival = rig.deliver(client, datagram)
        expect(arrival.backend, backend, "the backend")
        rig.answer(arrival, client)
    return Flow(client, rig.vip, backend, arrival), cid


@scenario(mode=("stateless-nat", "nat", "nat+xdp", "stateless-nat+xdp", "direct"),
          needs=["ethtool"], extended={"mode": ("nat+xdp", "stateless-nat+xdp", "direct")})
def lasts_as_long_as_its_server_waits(mode):
    """Of flow-timeout and the idle timeout that a backend's checks report, the longer holds."""
    rig = Rig(mode, applied=False)
    patient, brief, unknown = rig.backends
    rig.apply(cid_layouts=None, owner_search=False, source_nat=rig.mode == "nat",
              handshake_timeout="2s", flow_timeout="2s")
    report_idle_timeouts(rig, {patient: 300, brief: 3})
    kept = [connect_stock(rig, patient) for _ in rig.families() for _ in range(2)]
    ending = {udp.name(connect_stock(rig, backend)[0].client)
              for _ in rig.families() for backend in (brief, unknown)}
    wait_for(lambda: not ending & set(pins(rig)), "the other backends' pins to expire")

    # The hash now sends nothing to the owner, as happens to some tuples when a pool grows.
    patient.config["weight"] = 0
    rig.apply(flow_timeout="100s")
    left = pins(rig)
    expect([200 < left.get(udp.name(flow.client), 0) <= 300 for flow, _ in kept], [True] * 4,
           f"which of the idle connections have a pin of about 300 s, in {left}")
    for number, (flow, cid) in enumerate(kept):
        if number % 2:
            push(rig, flow)
        arrival = rig.deliver(flow.client, wire.short(cid), flow.vip)
        expect((arrival.backend, arrival.source), (patient, flow.arrival.source), "after idling")

    for _ in rig.families():
        flow, _ = connect_stock(rig, brief)
        assert 50 < pins(rig)[udp.name(flow.client)] <= 100, "a shorter idle timeout took effect"


@scenario(extended=True)
def routable_flow_lasts_as_long():
    """It has no pin, but only its flow can take the backend's packet back through source NAT."""
    rig = Rig(backends=2, source_nat=True, handshake_timeout="2s", flow_timeout="2s")
    patient, unknown = rig.backends
    report_idle_timeouts(rig, {patient: 300})
    netfilter = Netfilter(rig.lb)
    kept = [establish(rig, rig.socket(), patient) for _ in rig.families()]
    # Twice, so that flow-timeout is well past.
    for _ in range(2):
        ending = {udp.name(establish(rig, rig.socket(), unknown).client) for _ in rig.families()}
        wait_for(lambda: not ending & {entry.client for entry in netfilter.entries()},
                 "the other backend's entries to expire")
    for flow in kept:
        with rig.counts({"out-packets": 1}):
            flow.arrival.server.sendto(reply := wire.short(), flow.arrival.source)
        data, source = flow.client.recvfrom(100)
        expect((data, source[:2]), (reply, flow.vip), "the reply")
        expect_same_source(rig, flow)


@scenario(mode=("nat", "stateless-nat"), extended={"mode": ("stateless-nat",)})
def seeded_lifetime(mode):
    """A seeded pin lasts at least as long as the balancer that it came from would have kept it."""
    rig = Rig(mode, backends=2, applied=False)
    owner = rig.backends[0]
    owner.config["weight"] = 0
    rig.apply(cid_layouts=None, owner_search=False, listen_tcp=rig.service["listen"],
              handshake_timeout="1s", flow_timeout="1s")
    lasting, plain, tcp = ({family: rig.socket() for family in rig.families()} for _ in range(3))
    for family in rig.families():
        expect(seed(rig, pin(lasting[family], rig.vip, owner) | {"lifetime-ms": 300_000},
                    pin(tcp[family], rig.vip, owner) |
                    {"lifetime-ms": 7_200_000, "protocol": socket.IPPROTO_TCP},
                    pin(plain[family], rig.vip, owner)), 3, "the pins that were added")
    wait_for(lambda: not set(map(udp.name, plain.values())) & set(pins(rig)),
             "the pins without a lifetime to expire")

    for family in rig.families():
        client = lasting[family]
        assert pins(rig)[udp.name(tcp[family])] > 7000
        assert pins(rig)[udp.name(client)] > 200
        owner.servers[family].sendto(reply := wire.short(), udp.name(client))
        data, source = client.recvfrom(100)
        expect((data, source[:2]), (reply, rig.vip), "the reply")
        rig.expect_route(client, wire.short(), owner, "pinned")
        assert pins(rig)[udp.name(client)] > 200, "a packet shortened the pin's life"


@scenario(source=("kept", "translated"), first=("client", "backend"), entries=("left", "flushed"),
          extended={"entries": ("flushed",)})
def zones_change_during_a_search(source, first, entries):
    """The copies keep their sources, and the other backends' resets stay away from the client."""
    def change_zones():
        # qlbadm may take an emulator longer than a search lasts. Each backend gets another's zone.
        lowest = next(zones)
        rig.lb.qlb.request("begin", {"zone-min": lowest, "zone-max": lowest + 9})
        rig.lb.qlb.request("commit")
        if entries == "flushed":
            netfilter.flush()

    def next_arrival(datagram):
        while (arrival := rig.receive()).data != datagram:
            pass
        return arrival

    def client_speaks():
        client.sendto(datagram := wire.short(cid), rig.vip)
        while (arrival := next_arrival(datagram)).backend != owner:
            pass
        if arrival.source != copies[owner].source:
            faults.append(f"{family}: a new source {moment} the search")
            copies[owner] = arrival

    def backends_speak():
        for backend, copy in copies.items():
            if backend != owner:
                copy.server.sendto(wire.short(size=27) + token, copy.source)
        for _ in range(2):
            copies[owner].server.sendto(answer := wire.short(), copies[owner].source)
        while (reply := client.recvfrom(2048))[0] != answer:
            expect(reply[1][:2], rig.vip, "a reply's source")
            if reply[0].endswith(token):
                faults.append(f"{family}: a reset {moment} the search")

    rig = Rig(applied=False)
    rig.config["conntrack-zones"] = "100-109"
    rig.apply(cid_layouts=None, source_nat=source == "translated", **LONG)
    rig.lb.qlb.request("health-set", {"service": "web", "report": [
        {"backend": backend.name, "traits": {"cid-length": 17, "stray-answer": "reset"}}
        for backend in rig.backends]})
    netfilter, zones, faults = Netfilter(rig.lb), itertools.count(101), []
    for family in rig.families():
        for owner in rig.backends:
            client, cid, token = rig.socket_hashed_away_from(owner), wire.unroutable(), os.urandom(16)
            client.sendto(datagram := wire.short(cid), rig.vip)
            copies = {}
            while len(copies) < len(rig.backends):
                arrival = next_arrival(datagram)
                copies[arrival.backend] = arrival

            # The first change comes while the search is open, and the second once it has ended.
            for moment in "during", "after":
                change_zones()
                if first == "client":
                    client_speaks()
                backends_speak()
                client_speaks()
    expect(faults, [], "what went wrong")
