# SPDX-License-Identifier: GPL-2.0-only
"""Translating the client's address: with source-nat, and without it for a backend's neighbours."""

import errno

from harness import (Host, NetlinkError, Network, Rig, endpoint, expect, inet, note, scenario, udp,
                     wait_for, wire)
from harness.crowd import Crowd
from harness.family import address_family
from harness.links import Injector, mac_address
from harness.mock_quic import StockRig, expect_kept
from harness.network import (BACK, BACKEND_PORT, CLIENTS, DEFAULT, FRONT, ROUTER,
                             STATEFUL_FIREWALL, VIP_NETWORKS, Subnet, wait_for_links)
from harness.routing import filter_bridges
from harness.servers import serve, serve_nginx, wait_for_ports
from harness.tcp import TcpServers, exchange, send

# Addresses for source-nat that no host holds. The backends route them to a balancer.
SHARED = Subnet("10.0.1.", "fd00:0:0:1::")
LISTED = [*SHARED.host(1).values(), *SHARED.host(2).values()]


def cut_the_way_back(net):
    for backend in net.backends:
        backend.ip(*BACK.route(DEFAULT, 1), *(f"route del {network}" for network in DEFAULT.values()))


def route_through(net, number):
    net.router.ip(*FRONT.route(VIP_NETWORKS, number))
    for backend in net.backends:
        backend.ip(*BACK.route(SHARED.networks, number))


def exchange_datagrams(rig, client, backend):
    arrival = rig.deliver(client, rig.short(backend))
    expect(arrival.backend, backend)
    rig.answer(arrival, client)
    return arrival


@scenario(core=True, needs=["nft", "conntrack"])
def link_address():
    rig = Rig(backends=2, applied=False)
    cut_the_way_back(rig)
    rig.lb.nft(STATEFUL_FIREWALL)
    rig.apply(source_nat=True, listen_tcp=rig.service["listen"], handshake_timeout="600s")
    rig.router.ip("link set client mtu 1300")
    servers = TcpServers(rig)
    owner = rig.backends[0]
    for family in rig.families():
        # These clients have the same port. The second may be the first after a migration.
        clients = [rig.socket(), rig.socket()]
        arrivals = [exchange_datagrams(rig, client, owner) for client in clients]
        expect({a.source[0] for a in arrivals}, {rig.lb.back_addr[family]}, "the source")
        connection = servers.connect(source_kept=False)
        expect(connection.server.getpeername()[0], rig.lb.back_addr[family], "TCP's source")
        exchange(connection)

        # Whoever speaks first after the entries are lost, the translation is the same.
        rig.lb.run("conntrack", "-F")
        rig.answer(arrivals[0], clients[0])
        expect(exchange_datagrams(rig, clients[1], owner).source, arrivals[1].source)
        exchange(connection)

        # A health check may happen to have a client's port.
        probe = rig.lb.udp(arrivals[0].source)
        rig.answer(rig.deliver(probe, wire.initial(), owner.listens[family]), probe,
                   owner.listens[family])
        rig.answer(arrivals[0], clients[0])

        server = udp.set_options(arrivals[1].server, report_errors=1)
        server.sendto(wire.short(size=1400), arrivals[1].source)
        expect(udp.read_error(server)[:3], (errno.EMSGSIZE, 1300, arrivals[1].source))
        server.close()
        udp.set_options(clients[0], report_errors=1).sendto(rig.short(owner), rig.vip)
        error = udp.read_error(clients[0])
        expect((error.errno, error.destination), (errno.ECONNREFUSED, rig.vip))


@scenario(ports=("one", "range"), extended={"ports": ("range",)})
def balancers_agree(ports):
    """With a list, the other balancer gives a client the same source, and so TCP survives."""
    rig = Rig(backends=1, balancers=2, applied=False)
    cut_the_way_back(rig)
    owner = rig.backends[0]
    if ports == "range":
        rig.vips = {family: (host, BACKEND_PORT) for family, (host, _) in rig.vips.items()}
        rig.service["listen"] = [f"{endpoint(vip)}-9000" for vip in rig.vips.values()]
        for lb in rig.balancers:
            lb.ip(*(f"address add {host} dev lo" for host in LISTED))
    rig.apply(source_nat=LISTED, listen_tcp=rig.service["listen"])
    servers = TcpServers(rig)
    route_through(rig, 1)
    before = {}
    for family in rig.families():
        clients = [rig.socket() for _ in range(8)]
        arrivals = [exchange_datagrams(rig, client, owner) for client in clients]
        expect({a.source[0] for a in arrivals}, {SHARED.host(n)[family] for n in (1, 2)})
        before[family] = clients, arrivals, servers.connect(source_kept=False)

    route_through(rig, 2)
    rig.lb = rig.balancers[1]
    for family in rig.families():
        clients, arrivals, connection = before[family]
        with rig.counts({"dropped.orphan-reply": 1}):
            arrivals[0].server.sendto(wire.short(), arrivals[0].source)
        expect([exchange_datagrams(rig, client, owner).source for client in clients],
               [arrival.source for arrival in arrivals], "the sources at the second balancer")
    for _, _, connection in before.values():
        orphans = rig.lb.qlb.counters()["dropped.orphan-reply"]
        connection.server.sendall(b"first")
        wait_for(lambda: rig.lb.qlb.counters()["dropped.orphan-reply"] > orphans, "the drop")
        send(connection.client, connection.server)
        expect(connection.client.recv(5), b"first")


@scenario()
def family_with_only_tcp():
    """Its listed addresses are used, and a segment to one of them that has no flow is dropped."""
    rig = Rig(backends=1, applied=False)
    cut_the_way_back(rig)
    route_through(rig, 1)
    rig.apply(source_nat=LISTED, listen_tcp=rig.service["listen"],
              listen=[endpoint(rig.vips["ipv4"])])
    owner, servers = rig.backends[0], TcpServers(rig)
    injector = Injector(owner, "eth0", mac_address(rig.lb, "back"))
    for family in rig.families():
        connection = servers.connect(source_kept=False)
        exchange(connection)
        source, port = connection.server.getpeername()[:2]
        assert source in LISTED, source
        with rig.counts({"dropped.orphan-reply": 1}):
            injector.send(inet.tcp_segment(owner.listens[family], (source, port ^ 1), inet.ACK,
                                           1, 1))


@scenario()
def owner_search():
    rig = StockRig("nat", source_nat=True)
    cut_the_way_back(rig)
    for _ in rig.families():
        connections = rig.connect_to_all(2)
        found = rig.events("search-found")
        expect_kept([connection.move_away() for connection in connections], size=1200)
        expect(rig.events("search-found"), found + len(connections), "the searches that found")


@scenario()
def refusals():
    qlb = Host("lb").qlb
    service = {"name": "web", "listen": [("198.51.100.1", 443)], "source-nat": True}
    for wrong in [{"mode": "stateless-nat"},
                  *({"source-nat-address": addresses} for addresses in (
                      [("10.0.0.1", 80)], [("127.0.0.1", 0)], [("224.0.0.1", 0)], [("fd00::1", 0)],
                      [("10.0.0.1", 0)] * 2))]:
        with NetlinkError.expected(errno.EINVAL):
            qlb.request("service-set", service | wrong)
    with NetlinkError.expected(errno.ENOSPC):
        qlb.request("service-set", service |
                    {"source-nat-address": [(f"10.0.1.{n}", 0) for n in range(1, 34)]})


@scenario()
def hairpin():
    """Only those are translated whom the backend would answer directly."""
    rig = Rig(backends=2, applied=False)
    rig.apply(listen_tcp=rig.service["listen"])
    servers = TcpServers(rig)
    owner, other = rig.backends
    for family in rig.families():
        with rig.counts({"events.hairpin": 0}, others=True):
            rig.check_every_backend()
            rig.route(rig.lb.udp((rig.lb.back_addr[family], 0)), rig.short(owner))

        # The router is a neighbour too, but reaches the VIP by the balancer's other link.
        for host, address in (owner, owner.addr), (other, other.addr), (rig.router, BACK.host(ROUTER)):
            with rig.counts({"events.hairpin": 2}, others=True):
                arrival = exchange_datagrams(rig, host.udp((address[family], 0)), owner)
                expect(arrival.source[0], rig.lb.back_addr[family], "the source")
                client = host.socket(address_family(rig.vip[0]))
                client.bind((address[family], 0))
                client.connect(rig.vip)
                exchange(servers.accept(client))

    # Where the backends do answer their neighbours through the balancer, the file can say so.
    owner.ip(*BACK.route(other.addr, 1))
    rig.apply(hairpin="keep-source")
    for family in rig.families():
        expect(rig.route(other.udp((other.addr[family], 5000)), rig.short(owner)), owner)
        exchange_datagrams(rig, owner.udp((owner.addr[family], 5000)), owner)

    # This neighbour is behind another of the balancer's links, as with proxy ARP.
    rig.apply(hairpin=None)
    remote = BACK.host(77)
    rig.client.ip(*(f"route add local {host} dev lo" for host in remote.values()))
    rig.router.ip(*CLIENTS.route(remote, 10))
    rig.lb.ip(*FRONT.route(remote, ROUTER))
    owner.ip(*BACK.route(remote, 1))
    for family in rig.families():
        expect(rig.route(rig.client.udp((remote[family], 5000)), rig.short(owner)), owner)


@scenario(extended=True, needs=["conntrack"])
def scarce_ports():
    """A flood's entries give up their ports, and a connection gets its own back."""
    def source_seen():
        client.sendto(datagram := rig.short(owner), rig.vip)
        while (arrival := rig.receive()).data != datagram:
            pass
        return arrival.source

    rig = Rig(backends=1, applied=False)
    owner, source = rig.backends[0], rig.lb.back_addr["ipv4"]
    rig.config["services"]["filler"] = {"listen": [f"{source}:1-64000"], "mode": "direct"}
    rig.apply(source_nat=True, handshake_timeout="600s")
    # The source follows from the tuple, so this client always finds one of the ports that are left.
    client = rig.socket()
    for _ in range(2):
        first = exchange_datagrams(rig, client, owner).source
    assert first[1] > 64000, first

    rig.flood(rig.short(owner), 4000, pause_us=200).wait()
    wait_for(lambda: rig.lb.qlb.counters()["events.flow-evicted"], "an eviction")
    expect(source_seen(), first, "the source after the flood")

    # Its first choices are free now.
    del rig.config["services"]["filler"]
    rig.apply()
    rig.lb.run("conntrack", "-F")
    expect(source_seen(), first, "the source after a flush")


@scenario(extended=True)
def hairpin_on_a_bridge():
    """With br_netfilter, a reply from one port to another comes by without any translation."""
    rig = Rig(backends=2, hairpin="keep-source")
    owner, other = rig.backends
    rig.router.ip(f"link set {other}-back netns {rig.lb}")
    rig.lb.ip("address flush dev back", "link add br0 type bridge mcast_snooping 0",
              "link set back master br0", f"link set {other}-back up master br0",
              *BACK.join("br0", 1))
    filter_bridges(rig.lb)
    wait_for_links(rig.lb, "br0")
    for family in rig.families():
        rig.check_every_backend()
        expect(rig.route(other.udp((other.addr[family], 0)), rig.short(owner)), owner)
    for port, source_nat in (5000, None), (5001, True):
        rig.apply(hairpin=None, source_nat=source_nat)
        for family in rig.families():
            arrival = exchange_datagrams(rig, other.udp((other.addr[family], port)), owner)
            expect(arrival.source[0], rig.lb.back_addr[family], "the source")


@scenario(server=("example", "nginx"), source=("link", "list"), needs=["nginx"], extended=True,
          timeout=300)
def failover_losses(server, source):
    """The figures of docs/balancers.md. The second balancer has seen no client."""
    def fail_over():
        net.balancers[1].qlbadm("service", "del", "web")
        net.apply()
        route_through(net, 2)
        net.lb.qlbadm("service", "del", "web")

    def start():
        net.apply()
        route_through(net, 1)
        return crowd.connect(100).expect_alive("connecting")

    net = Network(balancers=2)
    cut_the_way_back(net)
    net.service["source-nat"] = True if source == "link" else LISTED
    if server == "nginx":
        del net.service["cid-layouts"]
        for backend in net.backends:
            serve_nginx(backend)
        wait_for_ports(net.backends)
    else:
        serve(net)
    crowd = Crowd(net)

    start()
    fail_over()
    crowd.get().expect_alive("a failover")
    start().start_download()
    fail_over()
    crowd.finish_download(patience=40)
    note(f"{server}, {source}: a failover loses 0 of 100 idle connections, and 0 of 100 downloads")
