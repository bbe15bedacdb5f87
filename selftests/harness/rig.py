# SPDX-License-Identifier: GPL-2.0-only
"""The network with a socket on each backend, for following single datagrams."""

import contextlib
import functools
import itertools
import os
import select
from collections import namedtuple

from . import cids, inet, udp, wire
from .checks import PATIENCE, expect, wait_for
from .host import endpoint
from .links import Injector, mac_address
from .network import BACKEND_PORT, FAMILIES, Network

Arrival = namedtuple("Arrival", "backend data source server ancillary")


class Rig(Network):
    """Settings are as for apply(), which is called unless `applied` is false."""

    def __init__(self, mode="nat", backends=3, balancers=1, applied=True, **settings):
        super().__init__(mode, FAMILIES[0], backends, balancers)
        self._servers = {}
        self._poll = select.epoll()
        self._client_numbers = itertools.count()
        for backend in self.backends:
            backend.servers = {family: self.serve(backend, backend, address)
                               for family, address in backend.listens.items()}
        if applied:
            self.apply(**settings)

    def families(self):
        """Make each family in turn the one that the other methods use."""
        for self.family in FAMILIES:
            print(f"over {self.family}")
            self.vip = self.vips[self.family]
            yield self.family

    def serve(self, label, host, address):
        """Open a server's socket. Arrivals there have `label` as their backend."""
        server = host.udp(address)
        self._servers[server.fileno()] = label, server
        self._poll.register(server, select.EPOLLIN)
        return server

    def socket(self):
        """Return a client's socket with an address that no other has had."""
        return self.client.udp((self.client_address(next(self._client_numbers)), 40000))

    def socket_hashed_to(self, *backends):
        names = [str(backend) for backend in backends]
        for _ in range(200):
            address = self.client_address(next(self._client_numbers)), 40000
            if self.explain(client=address)["backend"] in names:
                return self.client.udp(address)
        raise AssertionError(f"no address hashes to {names}")

    def socket_hashed_away_from(self, backend):
        return self.socket_hashed_to(*(other for other in self.backends if other != backend))

    def cid(self, backend):
        return cids.mint(self.service["cid-layouts"][0], backend.server_id)

    def short(self, backend, size=64):
        return wire.short(self.cid(backend), size)

    @functools.cached_property
    def injector(self):
        return Injector(self.router, f"{self.lb}-front", mac_address(self.lb, "front"))

    def flood(self, datagram, count, first=1, pause_us=0, family=None):
        """Start sending a datagram, or for None a SYN, from `count` addresses that nobody holds."""
        family = family or self.family
        source = (f"172.{16 + (first >> 16)}.{first >> 8 & 255}.{first & 255}"
                  if family == "ipv4" else f"3fff:0:{first >> 16:x}:{first & 0xffff:x}::1")
        ends = (source, 40000), self.vips[family]
        packet = inet.udp(*ends, datagram) if datagram else inet.tcp_syn(*ends)
        return self.injector.flood(packet, count, pause_us)

    def receive(self):
        ready = self._poll.poll(PATIENCE, 1)
        assert ready, "no backend received anything"
        label, server = self._servers[ready[0][0]]
        data, ancillary, _, source = server.recvmsg(65536, 128)
        return Arrival(label, data, source[:2], server, ancillary)

    def has_arrival(self):
        return bool(self._poll.poll(0, 1))

    def expect_silence(self):
        """It waits long enough for a work item to send, as a search's does after 20 ms."""
        if self._poll.poll(0.2, 1):
            raise AssertionError(f"unexpected {self.receive()!r:.300}")

    def discard_arrivals(self):
        for _, server in self._servers.values():
            with contextlib.suppress(BlockingIOError):
                while True:
                    os.read(server.fileno(), 1)

    def arrival_of(self, datagram):
        arrival = self.receive()
        expect(arrival.data, datagram, f"the datagram at {arrival.backend}")
        return arrival

    def deliver(self, client, datagram, to=None):
        client.sendto(datagram, to or self.vip)
        return self.arrival_of(datagram)

    def answer(self, arrival, client, source=None):
        """Reply to an arrival, and check where the client sees the reply come from."""
        reply = wire.short()
        arrival.server.sendto(reply, arrival.source)
        data, seen = client.recvfrom(65536)
        source = source or (udp.name(arrival.server) if self.mode == "handoff" else self.vip)
        expect((seen[:2], data), (source, reply), "the reply")

    def route(self, client, datagram):
        """Exchange a datagram and its reply, and return the backend."""
        arrival = self.deliver(client, datagram)
        if udp.name(arrival.server)[0].startswith("127."):
            assert arrival.source[0].startswith("254."), f"the client arrived as {arrival.source}"
        else:
            expect(arrival.source, udp.name(client), "the client's address at the backend")
        self.answer(arrival, client)
        return arrival.backend

    def expect_route(self, client, datagram, backend, rule):
        with self.counts({f"routed.{rule}": 1}):
            expect(self.route(client, datagram), backend, "the backend")

    def expect_drop(self, client, datagram, reason, to=None):
        with self.counts({f"dropped.{reason}": 1}):
            client.sendto(datagram, to or self.vip)
        self.expect_silence()

    def check_every_backend(self):
        """One tuple reaches each backend by its CID, and is answered. XDP needs it to go on."""
        client = self.socket()
        for backend in self.backends * (3 if "xdp" in self.config else 1):
            expect(self.route(client, self.short(backend)), backend, "the backend")

    @contextlib.contextmanager
    def counts(self, changes, others=False):
        """The block changes these counters and, unless `others`, no other rule or drop."""
        def changed():
            now = self.lb.qlb.counters()
            return {name: now[name] - before[name] for name in now if name in changes or
                    not others and name.startswith(("routed.", "dropped.")) and
                    now[name] != before[name]}

        before = self.lb.qlb.counters()
        yield
        with contextlib.suppress(AssertionError):
            wait_for(lambda: changed() == changes, "the counters", PATIENCE / 4)
            return
        expect(changed(), changes, "the change in the counters")

    def explain(self, **query):
        return self.lb.qlb.request("explain", {"service": "web", **query})

    def entries(self, table):
        return [entry for entry in self.lb.qlb.dump("entry-get", {"service": "web"})
                if entry["table"] == table]

    def set_state(self, backend, state):
        backend.config["state"] = state
        self.apply()

    def set_health(self, health, *backends):
        reports = [{"backend": backend.name, "health": health} for backend in backends]
        self.lb.qlb.request("health-set", {"service": "web", "ttl-ms": 600000, "report": reports})

    def remove(self, backend):
        del self.service["backends"][backend.name]
        self.apply()

    def restore(self):
        """Put every backend back in the pool, active."""
        for backend in self.backends:
            backend.config["state"] = "active"
        self.apply(backends={backend.name: backend.config for backend in self.backends})

    def add_local_backends(self, hosts):
        """Replace the pool with sockets on the balancer, which stand in for the same names."""
        for backend in self.backends:
            addresses = [(host, 9000 + backend.number) for host in hosts]
            backend.config["address"] = list(map(endpoint, addresses))
            for address in addresses:
                self.serve(backend, self.lb, address)
        self.apply()

    def sinks(self, count):
        """Return the configuration of backends whose packets the balancer discards."""
        self.lb.ip("link add sink up type dummy", "route add 10.128.0.0/9 dev sink",
                   "route add fd00:1::/64 dev sink")
        return {f"sink{n}": {"address": [endpoint((host, BACKEND_PORT)) for host in
                                         (f"10.128.{n // 256}.{n % 256}", f"fd00:1::{n + 1:x}")]}
                for n in range(count)}

    def conntrack(self, *filters):
        return self.lb.run("conntrack", "-L", *filters).stdout.splitlines()

    def conntrack_count(self):
        return int(self.lb.read("/proc/sys/net/netfilter/nf_conntrack_count"))
