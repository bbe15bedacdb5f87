# SPDX-License-Identifier: GPL-2.0-only
"""Servers that answer as QUIC servers with random CIDs do, for following an owner search.

A reply's second byte says what it is, and its third which backend sent it.
"""

import hashlib
import os
import random
import select
import threading
import time
from dataclasses import dataclass

from . import udp, wire
from .checks import PATIENCE, expect
from .rig import Rig

ANSWER, RESET = b"AR"
RETRANSMISSION = 0.2


@dataclass
class Kind:
    cid_length: int
    stray: str = "reset"  # to another's CID; or silence, limited (one a second), erratic
    prefix: bytes = b""
    answers: tuple = (60, 1200)  # the sizes of what an owner sends for each packet
    reset_size: int = 0  # by default up to three times the packet's
    delay: float = 0  # of a reset
    loss: float = 0


NGINX = Kind(20, prefix=bytes(4))
CADDY = Kind(4, "silence", answers=(1200,))
NGTCP2 = Kind(18, "limited", reset_size=42)


class Server:
    def __init__(self, number, kind):
        self.number, self.kind = number, kind
        self.cids, self.received, self._seen, self._last_reset = set(), [], set(), {}

    def new_cid(self):
        cid = self.kind.prefix + os.urandom(self.kind.cid_length - len(self.kind.prefix))
        self.cids.add(cid)
        return cid

    def _packet(self, what, size, tail=None):
        return (bytes([wire.FIXED_BIT, what, self.number]) + os.urandom(size - 19) +
                (tail or os.urandom(16)))

    def _reset(self, data, source):
        """All servers share one key, so any one's reset would end the connection."""
        kind, now = self.kind, time.monotonic()
        if kind.stray == "silence" or now < self._last_reset.get(source, -1) + 1:
            return []
        if kind.stray == "limited":
            self._last_reset[source] = now
        token = hashlib.sha256(data[1:1 + kind.cid_length]).digest()[:16]
        size = kind.reset_size or random.randint(43, min(1200, 3 * len(data)))
        return [(kind.delay, self._packet(RESET, size, None if kind.stray == "erratic" else token))]

    def answer(self, data, source):
        """Return (delay, datagram) for each reply."""
        if data[0] & 0x80:
            if data[0] >> 4 & 3 != wire.INITIAL:
                return []
            cid = self.new_cid()
            return [(0, wire.initial(b"client", 200, scid=cid) + wire.handshake(b"client", scid=cid))]
        self.received.append(data)
        if data[1:1 + self.kind.cid_length] not in self.cids:
            replies = self._reset(data, source)
        elif data in self._seen:
            replies = []
        else:
            self._seen.add(data)
            replies = [(0, self._packet(ANSWER, size)) for size in self.kind.answers]
        return [reply for reply in replies if random.random() >= self.kind.loss]


class Connection:
    """Its `backend` is the name of its owner."""

    def __init__(self, rig, socket):
        self.rig, self.socket, self.resets, self.strangers = rig, socket, [], []
        socket.sendto(wire.initial(), rig.vip)
        while not (reply := socket.recv(2048))[0] & 0x80:
            pass
        self.cid = reply[13:13 + reply[12]]
        self.backend, self.server = next(
            pair for pair in rig.mocks.items() if self.cid in pair[1].cids)
        self.vip, self._answered = rig.vip, False
        socket.sendto(wire.handshake(self.cid), self.vip)

    def move(self, socket, new_cid=True):
        self.socket = socket
        self.cid = self.server.new_cid() if new_cid else self.cid
        return self

    def move_away(self, **options):
        """Migrate to a tuple that the hash sends to another backend."""
        return self.move(self.rig.socket_hashed_to(*set(self.rig.mocks) - {self.backend}), **options)

    def move_home(self):
        return self.move(self.rig.socket_hashed_to(self.backend))

    def send(self, size=64):
        self.socket.sendto(wire.short(self.cid, size), self.vip)

    def read(self):
        while select.select([self.socket], [], [], 0)[0]:
            data, source = self.socket.recvfrom(2048)
            expect(source[:2], self.vip, "a reply's source")
            if data[1] == RESET:
                self.resets.append(data)
            elif data[2] == self.server.number:
                self._answered = True
            else:
                self.strangers.append(data)

    def __repr__(self):
        return f"the connection of {self.backend} at {udp.name(self.socket)}"


def unanswered(connections, patience=PATIENCE, resend=True, size=64):
    """Send a request on each, as often as it takes. Return those that got no answer."""
    for connection in connections:
        connection.read()
        connection._answered = False
    waiting, end, next_try = list(connections), time.monotonic() + patience, 0
    while waiting and (now := time.monotonic()) < end:
        if now >= next_try:
            next_try = now + RETRANSMISSION if resend else end
            for connection in waiting:
                connection.send(size)
        select.select([connection.socket for connection in waiting], [], [], RETRANSMISSION)
        for connection in waiting:
            connection.read()
        waiting = [connection for connection in waiting if not connection._answered]
    return waiting


def expect_no_reset(connections):
    for connection in connections:
        connection.read()
    expect([c for c in connections if c.resets], [], "the connections that were reset")


def expect_kept(connections, **options):
    expect(unanswered(connections, **options), [], "the connections that were lost")
    expect_no_reset(connections)


class StockRig(Rig):
    """A service with no layout, and a mock server on each backend's sockets."""

    def __init__(self, mode="nat", kinds=(NGINX, CADDY, NGTCP2), **settings):
        super().__init__(mode, len(kinds), applied=False)
        self.mocks = {be.name: Server(be.number, kind) for be, kind in zip(self.backends, kinds)}
        for backend in self.backends:
            del backend.config["server-id"]
        if self.mode == "stateless-nat":
            settings.setdefault("owner_search", True)
        self.apply(cid_layouts=None, **settings)
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            for fd, _ in self._poll.poll():
                label, server = self._servers[fd]
                data, source = server.recvfrom(65536)
                for delay, reply in self.mocks[str(label)].answer(data, source):
                    if delay:
                        threading.Timer(delay, server.sendto, (reply, source)).start()
                    else:
                        server.sendto(reply, source)

    def connect(self, backend=None):
        connection = Connection(self, self.socket_hashed_to(backend) if backend else self.socket())
        expect_kept([connection])
        return connection

    def connect_to_all(self, each=1):
        connections = [Connection(self, self.socket_hashed_to(name))
                       for name in self.mocks for _ in range(each)]
        expect_kept(connections)
        return connections

    def events(self, name):
        return self.lb.qlb.counters()[f"events.{name}"]

    def traits(self, name):
        return {backend: shown.get("traits", {}).get(name)
                for backend, shown in self.lb.qlb.backends().items()}

    def report_traits(self, strays=True):
        """Say of each backend what a checker would."""
        def traits(kind):
            answer = kind.stray.replace("limited", "reset") if strays else "unknown"
            return {"cid-length": kind.cid_length, "stray-answer": answer}

        self.lb.qlb.request("health-set", {"service": "web", "report": [
            {"backend": name, "traits": traits(mock.kind)} for name, mock in self.mocks.items()]})

    def forget_everything(self):
        """As a standby that has seen none of the traffic."""
        self.lb.qlb.request("service-del", {"name": "web"})
        self.apply()
