# SPDX-License-Identifier: GPL-2.0-only
"""TCP listeners, which share the pool with QUIC."""

import socket
import struct

from harness import MODES, Rig, endpoint, expect, inet, scenario, udp, wait_for
from harness.family import address_family, traffic
from harness.links import Tap
from harness.network import DIRECT_RETURN, MASQUERADE, STATEFUL_FIREWALL
from harness.tcp import TcpServers, exchange, send


@scenario(mode=MODES + ("stateless-nat+fast", "ipip+fast"), core={"mode": ("nat",)},
          extended={"mode": ("direct", "ipip", "handoff")})
def pool(mode):
    rig = Rig(mode, applied=False)
    one, two, three = rig.backends
    translated = rig.mode not in DIRECT_RETURN
    if translated:
        two.config["tcp-port"] = 8080
    connect = TcpServers(rig).connect

    for _ in rig.families():
        rig.restore()
        three.config["weight"] = 0
        rig.apply(listen_tcp=rig.service["listen"])
        rig.set_health("healthy", *rig.backends)
        with rig.counts({"events.tcp-connection": 12}):
            connections = [connect() for _ in range(12)]
        expect({connection.backend for connection in connections}, {one, two})
        exchange(connections[0], 30000)

        three.config["weight"] = 1
        rig.set_state(one, "draining")
        rig.set_health("unhealthy", two)
        expect({connect().backend for _ in range(6)}, {three})
        for connection in connections:
            exchange(connection)

        only = {"family": address_family(rig.vip[0])}
        service = rig.lb.qlb.service()
        counted = traffic(service, protocol=socket.IPPROTO_TCP, **only)
        assert counted["in-bytes"] > 30000 and (counted["out-bytes"] > 30000) == translated
        expect(traffic(service, protocol=socket.IPPROTO_UDP, **only)["in-packets"], 0)
        rig.check_every_backend()


@scenario()
def invalid_segment():
    rig = Rig(backends=1, applied=False)
    rig.apply(listen_tcp=rig.service["listen"])
    for _ in rig.families():
        with rig.counts({"dropped.conntrack": 1, "tables.tcp-flows": 0}):
            rig.injector.send(inet.tcp_syn((rig.client_address(0), 40000), rig.vip, inet.FIN))


@scenario(mode=("nat", "stateless-nat+fast"))
def bad_source(mode):
    rig = Rig(mode, backends=1, applied=False)
    rig.apply(listen_tcp=rig.service["listen"])
    for family in rig.families():
        martian = {"ipv4": "224.0.0.1", "ipv6": "fe80::1"}[family]
        for source in (rig.client_address(0), 0), (martian, 40000):
            with rig.counts({"dropped.bad-source": 1, "in-packets": 0}):
                rig.injector.send(inet.tcp_syn(source, rig.vip))


@scenario(mode=("stateless-nat", "direct"), extended={"mode": ("direct",)})
def pin_lifetime(mode):
    """A pin outlasts flow-timeout while its connection is open, and not once that has ended."""
    rig = Rig(mode, backends=1, applied=False)
    rig.apply(listen_tcp=rig.service["listen"], flow_timeout="100s", handshake_timeout="50s")
    servers = TcpServers(rig)

    def seconds_left():
        pin, = (pin for pin in rig.entries("tcp-pins") if pin["client"] == name)
        return pin["expires-ms"] / 1000

    for _ in rig.families():
        for linger, longest in (None, 100), (struct.pack("ii", 1, 0), 50):
            connection = servers.connect()
            name = udp.name(connection.client)
            exchange(connection)
            assert 800 < seconds_left() <= 900
            if linger:
                connection.client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            connection.client.close()
            wait_for(lambda: seconds_left() <= longest, "the pin to follow the connection's end")


@scenario(case=("one-listener", "two-listeners", "masquerade"), needs=["nft", "conntrack"],
          core={"case": ("masquerade",)})
def flush(case):
    """Whichever end speaks first after a flush, and although the pool has grown."""
    rig = Rig(applied=False)
    ports = (443, 4433) if case == "two-listeners" else (443,)
    rig.lb.nft(STATEFUL_FIREWALL + (MASQUERADE if case == "masquerade" else ""))
    servers, outside = TcpServers(rig), Tap(rig.lb, "front")
    for family in rig.families():
        rig.apply("--force", backends={rig.backends[0].name: rig.backends[0].config},
                  listen_tcp=[endpoint((host, port)) for host, _ in rig.vips.values()
                              for port in ports])
        connections = [servers.connect((rig.vip[0], ports[n % len(ports)]), case != "masquerade")
                       for n in range(6)]
        for connection in connections:
            exchange(connection)
        rig.restore()

        rig.lb.run("conntrack", "-F")
        for connection in connections:
            send(connection.server, connection.client)
            exchange(connection, 5000)
        # Masquerade would give a client that speaks first another port, with any balancer.
        if case != "masquerade":
            rig.lb.run("conntrack", "-F")
            for connection in connections:
                exchange(connection)
        expect(outside.mentioning(rig.backends[0].addr[family]), [], "the backend's address")


@scenario()
def changing_mode():
    rig = Rig(applied=False)
    first = rig.backends[0]
    rig.apply(listen_tcp=rig.service["listen"], backends={first.name: first.config})
    servers = TcpServers(rig)
    connections = [servers.connect() for _ in rig.families() for _ in range(5)]
    for connection in connections:
        exchange(connection)
    rig.restore()
    for number, mode in enumerate(("stateless-nat", "nat", "stateless-nat", "nat")):
        rig.apply(mode=mode)
        for connection in connections:
            if number < 2:
                send(connection.server, connection.client)
            exchange(connection)


@scenario(needs=["conntrack"])
def asked_directly():
    """A connection to a backend's own address is not taken for one whose entry was lost."""
    rig = Rig(backends=1, applied=False)
    rig.apply(listen_tcp=rig.service["listen"])
    servers = TcpServers(rig)
    for family in rig.families():
        connection = servers.connect(rig.backends[0].listens[family])
        exchange(connection)
        rig.lb.run("conntrack", "-F")
        send(connection.server, connection.client)
        exchange(connection)
