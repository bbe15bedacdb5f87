# SPDX-License-Identifier: GPL-2.0-only
"""TCP connections through the VIP, with both ends in hand."""

import itertools
import os
import select
from collections import namedtuple

from .checks import PATIENCE, expect
from .family import address_family

Connection = namedtuple("Connection", "backend client server")


def send(sender, receiver, size=100):
    data = os.urandom(size)
    sender.sendall(data)
    with receiver.makefile("rb") as stream:
        expect(stream.read(size), data)


def exchange(connection, size=100):
    send(connection.client, connection.server, size)
    send(connection.server, connection.client, size)


class TcpServers:
    """A listening socket on each of the rig's backends."""

    def __init__(self, rig):
        self._rig, self._numbers = rig, itertools.count()
        self._listeners = {backend.tcp_server((host, backend.config.get("tcp-port", port))): backend
                           for backend in rig.backends for host, port in backend.listens.values()}

    def connect(self, to=None, source_kept=True):
        rig = self._rig
        client = rig.client.socket(address_family(rig.vip[0]))
        client.bind((rig.client_address(next(self._numbers)), 40000))
        client.connect(to or rig.vip)
        connection = self.accept(client)
        if source_kept:
            expect(connection.server.getpeername(), client.getsockname(),
                   "the client's address at the backend")
        return connection

    def accept(self, client, patience=PATIENCE):
        listener, = select.select(self._listeners, [], [], patience)[0]
        server, _ = listener.accept()
        server.settimeout(PATIENCE)
        return Connection(self._listeners[listener], client, server)
