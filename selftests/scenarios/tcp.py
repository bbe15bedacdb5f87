# SPDX-License-Identifier: GPL-2.0-only
"""TCP listeners, which share the pool with QUIC."""

import itertools
import os
import select
import socket
from collections import namedtuple

from harness import MODES, Rig, expect, inet, scenario
from harness.checks import PATIENCE
from harness.family import address_family, traffic
from harness.network import DIRECT_RETURN

Connection = namedtuple("Connection", "backend client server")


def exchange(connection, size=100):
    for sender, receiver in connection[1:], connection[:0:-1]:
        data = os.urandom(size)
        sender.sendall(data)
        with receiver.makefile("rb") as stream:
            expect(stream.read(size), data)


@scenario(mode=MODES + ("stateless-nat+fast", "ipip+fast"), core={"mode": ("nat",)})
def pool(mode):
    rig = Rig(mode, applied=False)
    one, two, three = rig.backends
    listeners, numbers = {}, itertools.count()
    translated = rig.mode not in DIRECT_RETURN
    if translated:
        two.config["tcp-port"] = 8080
    for backend in rig.backends:
        for host, port in backend.listens.values():
            listeners[backend.tcp_server((host, backend.config.get("tcp-port", port)))] = backend

    def connect():
        client = rig.client.socket(address_family(rig.vip[0]))
        client.bind((rig.client_address(next(numbers)), 40000))
        client.connect(rig.vip)
        listener, = select.select(listeners, [], [], PATIENCE)[0]
        server, source = listener.accept()
        server.settimeout(PATIENCE)
        expect(source, client.getsockname(), "the client's address at the backend")
        return Connection(listeners[listener], client, server)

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
