# SPDX-License-Identifier: GPL-2.0-only
"""Servers that answer as QUIC servers with random CIDs do, for following an owner search.

A reply's second byte says what it is, and its third which backend sent it. Then come the time at
which it was sent, and a checksum of the CID that it answers. QLB_SEED changes the losses and sizes.
"""

import hashlib
import os
import random
import select
import socket as sockets
import struct
import threading
import time
import zlib
from collections import defaultdict
from dataclasses import dataclass

from . import udp, wire
from .checks import PATIENCE, expect, wait_for
from .host import load_modules
from .rig import Rig

ANSWER, RESET, CLOSE = b"ARC"
STAMP = struct.Struct("!dI")
SO_TIMESTAMP = 29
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
    follows: bool = True  # a client to another address or port


NGINX = Kind(20, prefix=bytes(4))
CADDY = Kind(4, "silence", answers=(1200,))
NGTCP2 = Kind(18, "limited", reset_size=42)


class Server:
    def __init__(self, number, kind):
        self.number, self.kind = number, kind
        self.cids, self.received, self._seen, self._last_reset = set(), [], set(), {}
        self.sources, self.closes, self.lost = {}, {}, set()  # by CID
        self._random = random.Random(f"{os.environ.get('QLB_SEED', 0)}/{number}")

    def new_cid(self):
        cid = self.kind.prefix + os.urandom(self.kind.cid_length - len(self.kind.prefix))
        self.cids.add(cid)
        return cid

    def close(self, cid):
        """From now on the CID draws the same close, byte for byte (RFC 9000, section 10.2.1)."""
        self.closes[cid] = self._packet(CLOSE, 80, cid)

    def _packet(self, what, size, cid, tail=None):
        return (bytes([wire.FIXED_BIT, what, self.number]) + STAMP.pack(0, zlib.crc32(cid)) +
                os.urandom(size - 19 - STAMP.size) + (tail or os.urandom(16)))

    def _reset(self, data, source):
        """All servers share one key, so any one's reset would end the connection."""
        kind, now = self.kind, time.monotonic()
        if kind.stray == "silence" or now < self._last_reset.get(source, -1) + 1:
            return []
        if kind.stray == "limited":
            self._last_reset[source] = now
        cid = data[1:1 + kind.cid_length]
        token = None if kind.stray == "erratic" else hashlib.sha256(cid).digest()[:16]
        size = kind.reset_size or self._random.randint(43, min(1200, 3 * len(data)))
        return [(kind.delay, self._packet(RESET, size, cid, token))]

    def answer(self, data, source):
        """Return (delay, datagram) for each reply."""
        if data[0] & 0x80:
            if data[0] >> 4 & 3 != wire.INITIAL:
                return []
            cid = self.new_cid()
            return [(0, wire.initial(b"client", 200, scid=cid) + wire.handshake(b"client", scid=cid))]
        self.received.append(data)
        cid = data[1:1 + self.kind.cid_length]
        if cid not in self.cids:
            replies = self._reset(data, source)
        elif cid in self.closes:
            replies = [(0, self.closes[cid])]
        elif data in self._seen or (not self.kind.follows and self.sources.get(cid, source) != source):
            replies = []
        else:
            self._seen.add(data)
            self.sources[cid] = source
            replies = [(0, self._packet(ANSWER, size, cid)) for size in self.kind.answers]
        if cid in self.lost:
            self.lost.remove(cid)
            return []
        return [reply for reply in replies if self._random.random() >= self.kind.loss]


def _send(server, reply, client):
    if not reply[0] & 0x80:
        reply = reply[:3] + struct.pack("!d", time.time()) + reply[11:]
    server.sendto(reply, client)


class Connection:
    """Its `backend` is the name of its owner. `transit` is how long its last first reply was under way."""

    def __init__(self, rig, socket, opening=None):
        self.rig, self.socket, self.resets, self.strangers = rig, socket, [], []
        self.closed, self.transit = False, None
        self.forgotten = self.gone = False  # for scenarios to set
        if not opening:
            socket.sendto(wire.initial(), rig.vip)
        reply = opening or rig.opening_on(socket)
        self.cid = reply[13:13 + reply[12]]
        self.backend, self.server = next(
            pair for pair in rig.mocks.items() if self.cid in pair[1].cids)
        self.vip, self._answered = rig.vip, False
        socket.sendto(wire.handshake(self.cid), self.vip)
        self.move(socket, new_cid=False)

    def move(self, socket, new_cid=True):
        self.socket = socket
        socket.setsockopt(sockets.SOL_SOCKET, SO_TIMESTAMP, 1)
        self.rig.connections_on[socket].add(self)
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
        """Replies to the socket's other connections are noted there."""
        while _readable([self.socket], 0):
            data, ancillary, _, source = self.socket.recvmsg(2048, 64)
            expect(source[:2], self.vip, "a reply's source")
            sent, checksum = STAMP.unpack_from(data, 3)
            meant = next((c for c in self.rig.connections_on[self.socket]
                          if zlib.crc32(c.cid) == checksum), None)
            if data[1] == RESET:
                (meant or self).resets.append(data)
            elif not meant or data[2] != meant.server.number:
                self.strangers.append(data)
                continue
            elif data[1] == CLOSE:
                meant.closed = True
            else:
                meant._answered = True
            if meant and meant.transit is None and ancillary:
                seconds, microseconds = struct.unpack("ll", ancillary[0][2])
                meant.transit = seconds + microseconds / 1e6 - sent

    def __repr__(self):
        return f"the connection of {self.backend} at {udp.name(self.socket)}"


def _readable(some, patience):
    """select() cannot take a thousand sockets."""
    poll = select.poll()
    for one in some:
        poll.register(one, select.POLLIN)
    return {fd for fd, _ in poll.poll(1000 * patience)}


def unanswered(connections, patience=PATIENCE, resend=True, size=64, done=lambda c: c._answered,
               interval=RETRANSMISSION):
    """Send a request on each, as often as it takes. Return those that got no answer."""
    for connection in connections:
        connection.read()
        connection._answered, connection.transit = False, None
    waiting, end, next_try = list(connections), time.monotonic() + patience, 0
    while waiting and (now := time.monotonic()) < end:
        if now >= next_try:
            next_try = now + interval if resend else end
            for connection in waiting:
                connection.send(size)
        ready = _readable([connection.socket for connection in waiting], RETRANSMISSION)
        for connection in waiting:
            if connection.socket.fileno() in ready:
                connection.read()
        waiting = [connection for connection in waiting if not done(connection)]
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
        self.connections_on, self.arrivals = defaultdict(set), []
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
                self.arrivals.append((str(label), data))
                for delay, reply in self.mocks[str(label)].answer(data, source):
                    if delay:
                        threading.Timer(delay, _send, (server, reply, source)).start()
                    else:
                        _send(server, reply, source)

    def connect(self, backend=None):
        connection = Connection(self, self.socket_hashed_to(backend) if backend else self.socket())
        expect_kept([connection])
        return connection

    @staticmethod
    def opening_on(socket):
        """Wait for a server's answer to an Initial."""
        while not (reply := socket.recv(2048))[0] & 0x80:
            pass
        return reply

    def connect_on(self, some):
        """All at once, from different sockets."""
        for socket in some:
            socket.sendto(wire.initial(), self.vip)
        connections = [Connection(self, socket, self.opening_on(socket)) for socket in some]
        expect_kept(connections)
        return connections

    def connect_to_all(self, each=1):
        return self.connect_on([self.socket_hashed_to(name) for name in self.mocks for _ in range(each)])

    def delay_requests(self, seconds):
        """Replies are not delayed, so a reply's transit is how long the balancer has held it."""
        load_modules("sch_netem")
        for backend in self.backends:
            self.lb.run("ping", "-c1", backend.addr[self.family])
        self.lb.run("tc", "qdisc", "add", "dev", "back", "root", "netem", "delay", f"{seconds}s")

    def speak_first(self, connection, size=60):
        """Its server sends to where it last saw the client, which must get that."""
        mock, source = connection.server, connection.server.sources[connection.cid]
        family = "ipv6" if ":" in source[0] else "ipv4"
        backend, = (backend for backend in self.backends if backend.name == connection.backend)
        connection._answered = False
        _send(backend.servers[family], mock._packet(ANSWER, size, connection.cid), source)
        wait_for(lambda: connection.read() or connection._answered, "the server's packet")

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
