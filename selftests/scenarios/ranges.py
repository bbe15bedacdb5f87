# SPDX-License-Identifier: GPL-2.0-only
"""Listeners with a range of ports, which the backend sees as the client asked for them."""

import errno
import select
import socket

from harness import (ALL_MODES, Host, NetlinkError, Rig, endpoint, expect, scenario, udp, wait_for,
                     wire)
from harness.checks import PATIENCE
from harness.network import DIRECT_RETURN, MODES
from harness.tcp import Connection, exchange

FIRST, LAST = 4000, 4999


def ranges(hosts, first=FIRST, last=LAST):
    return [f"{endpoint((host, first))}-{last}" for host in hosts]


def vips(rig):
    return [host for host, _ in rig.vips.values()]


def exchange_at(rig, backend, port, client=None):
    """Reach a backend by its CID, at a port on which it has a socket for just that long."""
    client = client or rig.socket()
    address, vip = (backend.listens[rig.family][0], port), (rig.vip[0], port)
    with backend.udp(address) as server:
        request, reply = rig.short(backend), wire.short()
        client.sendto(request, vip)
        data, source = server.recvfrom(100)
        server.sendto(reply, source)
        expect(data, request)
    data, seen = client.recvfrom(100)
    expect((data, seen[:2]), (reply, address if rig.mode == "handoff" else vip), "the reply")
    return source[:2]


@scenario(mode=ALL_MODES, core={"mode": ("nat",)},
          extended={"mode": set(ALL_MODES) - {"nat", "stateless-nat+fast", "gue"}})
def keep_the_port(mode):
    rig = Rig(mode, backends=2, applied=False)
    listeners = rig.service["listen"] + ranges(vips(rig))
    rig.apply(listen=listeners, listen_tcp=listeners)
    for family in rig.families():
        rig.check_every_backend()
        with rig.counts({"routed.decoded": 7}):
            for backend in rig.backends:
                for port in FIRST, 4443, LAST:
                    exchange_at(rig, backend, port)
            exchange_at(rig, backend, 4444, rig.lb.udp((rig.lb.addr[family], 5555)))

        with rig.counts({}):
            for port in FIRST - 1, LAST + 1:
                with rig.lb.udp((rig.vip[0], port)) as own:
                    rig.socket().sendto(rig.short(backend), udp.name(own))
                    own.recv(100)

        servers = {be.tcp_server((be.listens[family][0], 4500)): be for be in rig.backends}
        client = rig.client.socket(next(iter(servers)).family)
        client.connect((rig.vip[0], 4500))
        listener, = select.select(servers, [], [], PATIENCE)[0]
        exchange(Connection(servers[listener], client, listener.accept()[0]))

        explained = rig.explain(client=(rig.client_address(0), 1), listener=(rig.vip[0], 4321))
        expect(explained["listener"], (rig.vip[0], 4321))
        expect(explained["address"][1], 0 if rig.mode in DIRECT_RETURN else 4321)


@scenario(mode=MODES, extended={"mode": MODES[1:]})
def narrowed_to_one_port(mode):
    """It is still a range, so its packets keep their port and do not go to the backend's own."""
    rig = Rig(mode, backends=1, applied=False)
    rig.apply(listen=ranges(vips(rig)), listen_tcp=ranges(vips(rig)))
    backend, = rig.backends
    clients, connections = {}, {}
    for family in rig.families():
        clients[family] = rig.socket()
        server = backend.tcp_server((backend.listens[family][0], FIRST))
        client = rig.client.socket(server.family)
        client.connect((rig.vip[0], FIRST))
        connections[family] = Connection(backend, client, server.accept()[0])
    for last in LAST, FIRST, LAST, FIRST:
        listeners = ranges(vips(rig), FIRST, last)
        rig.apply(listen=listeners, listen_tcp=listeners)
        for family in rig.families():
            exchange_at(rig, backend, FIRST, clients[family])
            exchange_at(rig, backend, FIRST)
            exchange(connections[family])
    assert f"{FIRST}-{FIRST}" in rig.lb.qlbadm("save").stdout


@scenario(needs=["conntrack"])
def all_ports():
    """The backends' own connections begin inside the range, and stay their own."""
    rig = Rig(backends=1, applied=False)
    rig.apply(listen=ranges(vips(rig), 1, 65535))
    backend, = rig.backends
    for family in rig.families():
        for port in 1, 65535:
            exchange_at(rig, backend, port)
        for host in rig.client, rig.lb:
            server, own = host.udp((host.addr[family], 53)), backend.udp((backend.addr[family], 0))
            own.sendto(b"query", udp.name(server))
            expect(server.recvfrom(100)[1][:2], udp.name(own), "the source of the backend's own")
            server.sendto(b"answer", udp.name(own))
            expect(own.recv(100), b"answer")

        client, port = rig.socket(), backend.listen[1]
        arrival = rig.deliver(client, wire.initial(), (rig.vip[0], port))
        rig.lb.run("conntrack", "-F")
        rig.answer(arrival, client, (rig.vip[0], port))

    # Replies to the VIP would be balanced, so it has no port to give. Another address has.
    rig.apply(source_nat=vips(rig))
    for _ in rig.families():
        with rig.counts({"dropped.no-source-port": 1}, others=True):
            rig.socket().sendto(rig.short(backend), rig.vip)
    rig.apply(source_nat=[*vips(rig), *rig.lb.back_addr.values()])
    for family in rig.families():
        for port in range(5000, 5004):
            expect(exchange_at(rig, backend, port)[0], rig.lb.back_addr[family], "the source")


@scenario(mode=("nat", "stateless-nat"), extended=True)
def after_removal(mode):
    """A server that has left the pool still answers from the VIP, across later changes too."""
    rig = Rig(mode, backends=1, applied=False)
    rig.apply(listen=ranges(vips(rig), 8000, 9000))
    backend, = rig.backends
    flows = []
    for _ in rig.families():
        client, vip = rig.socket(), (rig.vip[0], backend.listen[1])
        flows.append((rig.deliver(client, rig.short(backend), vip), client, vip))

    rig.remove(backend)
    rig.apply(flow_timeout="200s")
    wait_for(lambda: not rig.lb.qlb.counters().get("tables.flows"), "the entries to go")
    for flow in flows:
        rig.answer(*flow)
    for family in rig.families() if mode == "nat" else ():
        server, own = rig.client.udp((rig.client.addr[family], 53)), backend.udp((backend.addr[family], 8500))
        own.sendto(b"query", udp.name(server))
        expect(server.recvfrom(100)[1][:2], udp.name(own), "the source of the backend's own")


@scenario()
def overlapping_removals():
    """A range moves twice, and its server leaves. Every port that it had still gets the VIP."""
    rig = Rig("stateless-nat", backends=1, applied=False)
    backend, = rig.backends
    for first, last in (4400, 5500), (4000, 5000), (4800, 5900):
        rig.apply(listen=ranges(vips(rig), first, last))
        for _ in rig.families():
            exchange_at(rig, backend, first)
    rig.remove(backend)

    for family in rig.families():
        client, own = rig.socket(), backend.addr[family]
        for port in 3999, 4000, 4400, 4800, 5000, 5001, 5500, 5501, 5900, 5901:
            with backend.udp((own, port)) as server:
                server.sendto(wire.short(), udp.name(client))
            expect(client.recvfrom(100)[1][:2], (rig.vip[0] if 4000 <= port <= 5900 else own, port),
                   "the source")


@scenario(extended=True)
def called_by_a_backend():
    """A server may open connections from the socket on which it listens."""
    rig = Rig(backends=2, applied=False)
    rig.apply(listen=rig.service["listen"] + ranges(vips(rig)))
    owner, caller = rig.backends
    for family in rig.families():
        exchange_at(rig, owner, 4100, caller.servers[family])


@scenario(extended=True)
def guarded():
    rig = Rig(backends=1, applied=False)
    rig.apply(listen=ranges(vips(rig)), bypass_guard="any-initial")
    backend, = rig.backends
    for family in rig.families():
        rig.expect_drop(rig.socket(), wire.initial(), "bypass-guard", (backend.addr[family], 4100))
        exchange_at(rig, backend, 4100)


@scenario()
def overlaps():
    def add(name, *listeners, mode="nat", backend=None):
        qlb.request("begin")
        qlb.request("service-set", {"name": name, "mode": mode, "listen": [
            {"ipv4": socket.inet_aton(host), "port": first, **{"last-port": n for n in last}}
            for host, first, *last in listeners]})
        if backend:
            qlb.request("backend-new", {"service": name, "name": "a", "address": [backend]})
        qlb.request("commit")

    host = Host("lb")
    qlb, vip, other = host.qlb, "198.51.100.1", "198.51.100.2"
    add("web", (vip, 1000, 5000), (vip, 5001, 5002), (vip, 999), backend=("10.0.0.1", 443))
    for listener in (vip, 5000), (vip, 1, 1000), (vip, 2000, 2001), (vip, 1, 65535), ("10.0.0.1", 1000):
        with NetlinkError.expected(errno.EADDRINUSE):
            add("second", listener)
    for listener, mode, backend in [((other, 443), "nat", (vip, 3000)),
                                    ((other, 1, 1000), "nat", (vip, 1)),
                                    ((other, 80), "stateless-nat", ("10.0.0.1", 3000)),
                                    ((other, 4000, 6000), "handoff", ("10.0.0.1", 1))]:
        with NetlinkError.expected(errno.EADDRINUSE):
            add("second", listener, mode=mode, backend=backend)
    with NetlinkError.expected(errno.EINVAL):
        add("second", (other, 2, 1))
    add("second", (other, 1, 65535), backend=("10.0.0.1", 443))
    with NetlinkError.expected(errno.EADDRINUSE):
        qlb.request("backend-new", {"service": "second", "name": "b", "address": [("10.0.0.1", 444)]})

    # The file's check names both services, and needs no kernel.
    services = {"one": {"listen": ranges([vip])}, "two": {"listen": ranges([vip], LAST, 6000)}}
    for flags in ["--check"], []:
        error = host.apply({"services": services}, *flags, check=False).stderr
        assert all(word in error for word in ("overlaps", "one", "two", str(LAST))), error
