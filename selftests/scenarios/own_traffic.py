# SPDX-License-Identifier: GPL-2.0-only
"""The balancer's own sockets: as clients of a listener, as its servers, and beside it."""

import socket
import time

from harness import MODES, Rig, endpoint, expect, scenario, udp, wire
from harness.family import address_family
from harness.tcp import Connection, TcpServers, exchange

from .ranges import exchange_at, ranges, vips

ANY = {"ipv4": "0.0.0.0", "ipv6": "::"}
ESTABLISHED_ONLY = """
table inet filter {
    chain input {
        type filter hook input priority 0;
        meta l4proto { tcp, udp } ct state != established drop
    }
}
"""


@scenario(mode=MODES, extended={"mode": set(MODES) - {"direct"}})
def unbound_client(mode):
    """The host holds the VIP, and so gives such a socket the VIP as its source."""
    rig = Rig(mode, backends=2, applied=False)
    rig.apply(listen_tcp=rig.service["listen"])
    if mode in ("nat", "direct"):
        rig.lb.nft(ESTABLISHED_ONLY)
    servers = TcpServers(rig)
    for family in rig.families():
        client = rig.lb.udp((ANY[family], 0))
        for backend in rig.backends * 2 if mode != "handoff" else ():
            arrival = rig.deliver(client, rig.short(backend))
            expect(arrival.backend, backend)
            rig.answer(arrival, client)

        client = rig.lb.socket(address_family(rig.vip[0]))
        client.connect(rig.vip)
        expect(client.getsockname()[0], rig.vip[0], "the client's own address")
        exchange(servers.accept(client), 30000)


@scenario(mode=("nat", "stateless-nat", "stateless-nat+fast"), extended={"mode": ("nat", "stateless-nat+fast")})
def server_bound_to_no_address(mode):
    """A routable CID leaves no pin. Those who ask the host's other address hear from that."""
    rig = Rig(mode, backends=0, applied=False)
    addresses = [endpoint((host, 9001)) for host in rig.lb.back_addr.values()]
    rig.server_id = "0x5c1e0001"
    rig.apply(backends={"local": {"address": addresses, "server-id": rig.server_id}})
    rig.serve("local", rig.lb, ("::", 9001))
    for family in rig.families():
        client = rig.socket()
        with rig.counts({"routed.decoded": 1}):
            rig.answer(rig.deliver(client, rig.short(rig)), client)
        client, front = rig.socket(), (rig.lb.addr[family], 9001)
        rig.answer(rig.deliver(client, wire.short(), front), client, front)


@scenario(mode=("nat", "stateless-nat"), extended={"mode": ("stateless-nat",)})
def unbound_server_at_the_listeners_port(mode):
    """The kernel gives its reply the listener's address, and that is still the backend's reply."""
    rig = Rig(mode, backends=0, applied=False)
    listeners, addresses = ([endpoint((host, 9001)) for host in hosts.values()]
                            for hosts in (rig.lb.addr, rig.lb.back_addr))
    rig.apply(listen=listeners, backends={"local": {"address": addresses}}, cid_layouts=None)
    rig.serve("local", rig.lb, ("::", 9001))
    for family in rig.families():
        client, listener = rig.socket(), (rig.lb.addr[family], 9001)
        with rig.counts({"routed.hashed": 1, "out-packets": 1}):
            rig.answer(rig.deliver(client, wire.initial(), listener), client, listener)


@scenario(mode=(*MODES, "nat+xdp"), needs=["ethtool"], extended={"mode": (*MODES[1:], "nat+xdp")})
def connections_from_a_listeners_port(mode):
    """A range takes all the ports of an address from which the host also opens connections."""
    rig = Rig(mode, backends=1, applied=False)
    listeners = ranges(vips(rig), 1, 65535)
    rig.apply(listen=listeners, listen_tcp=listeners)
    backend, = rig.backends
    for family in rig.families():
        far = rig.client.addr[family], 5300
        server, listener = rig.client.udp(far), rig.client.tcp_server(far)
        # The kernel chooses a port, or the program does, as a resolver would.
        for port in 0, 4444:
            with rig.lb.udp((rig.vip[0], port)) as own, rig.counts({}):
                own.sendto(b"query", far)
                server.sendto(answer := rig.short(backend), server.recvfrom(100)[1])
                expect(own.recv(100), answer)
                port = udp.name(own)[1]
            # Anyone else who sends to that port is a client.
            client = rig.socket()
            for _ in range(3):
                exchange_at(rig, backend, port, client)

        own = rig.lb.socket(address_family(far[0]))
        own.bind((rig.vip[0], 0))
        own.connect(far)
        exchange(Connection(None, own, listener.accept()[0]), 30000)


@scenario(mode=[mode for mode in MODES if mode != "handoff"], extended=True)
def client_within_a_range(mode):
    """The host's client has a port that is a listener's too, and the reply is no request to that."""
    rig = Rig(mode, backends=1, applied=False)
    rig.apply(listen=ranges(vips(rig), 1, 65535))
    backend, = rig.backends
    for family in rig.families():
        client = rig.lb.udp((ANY[family], 0))
        for _ in range(3):
            exchange_at(rig, backend, 4444, client)


@scenario(extended=True)
def patient_connection():
    """The host opens a connection from a listener's port, closes its side, and waits long for the answer."""
    rig = Rig(backends=1, applied=False)
    rig.apply(listen_tcp=ranges(vips(rig), 1, 65535))
    far = rig.client.addr[rig.family], 5300
    listener = rig.client.tcp_server(far)
    own = rig.lb.socket(address_family(far[0]))
    own.bind((rig.vip[0], 0))
    own.connect(far)
    peer = listener.accept()[0]
    own.shutdown(socket.SHUT_WR)
    time.sleep(12)
    peer.sendall(b"answer")
    expect(own.recv(100), b"answer")
