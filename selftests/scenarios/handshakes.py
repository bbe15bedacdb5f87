# SPDX-License-Identifier: GPL-2.0-only
"""Counting the handshakes that each backend is sent, and those that it answers."""

import errno
import socket

from harness import Rig, expect, scenario, udp, wire
from harness.tcp import TcpServers, exchange


@scenario(mode=("nat", "stateless-nat", "stateless-nat+fast"), extended={"mode": ("stateless-nat",)})
def counted(mode):
    def counts():
        backend = rig.lb.qlb.backends()["be1"]
        return backend["handshakes-sent"], backend["handshakes-answered"]

    def answered(client):
        tables = ["tcp-pins"] if client.type == socket.SOCK_STREAM else ["handshake-pins", "held-pins"]
        return [entry.get("answered", False) for table in tables for entry in rig.entries(table)
                if entry["client"] == udp.name(client)]

    def reply(arrival, client):
        arrival.server.sendto(wire.initial(), arrival.source)
        client.recv(2000)

    rig = Rig(mode, backends=1, applied=False)
    rig.apply(listen_tcp=rig.service["listen"], handshake_timeout="600s")
    for _ in rig.families():
        sent, replied = counts()
        client = rig.socket()
        for _ in range(2):
            arrival = rig.deliver(client, wire.initial())
        # A short header may be a stateless reset.
        rig.answer(arrival, client)
        expect((counts(), answered(client)), ((sent + 1, replied), [False]), "before the answer")
        for _ in range(2):
            reply(arrival, client)
        rig.route(client, wire.handshake())
        rig.route(client, wire.short())
        rig.route(rig.socket(), wire.short())
        expect((counts(), answered(client)), ((sent + 1, replied + 1), [True]), "after the answer")

        with rig.client.socket(client.family) as refused:
            expect(refused.connect_ex(rig.vip), errno.ECONNREFUSED)
        expect(counts(), (sent + 2, replied + 1), "after a reset")

    servers = TcpServers(rig)
    for _ in rig.families():
        sent, replied = counts()
        connection = servers.connect()
        exchange(connection)
        expect((counts(), answered(connection.client)), ((sent + 1, replied + 1), [True]), "TCP")
