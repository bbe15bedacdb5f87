# SPDX-License-Identifier: GPL-2.0-only
"""Random mixtures of what happens to flows, checked against a model of what must not change.

A seed chooses a service's settings and then its steps. Whatever those are:

- every packet arrives, at its connection's backend, and from the source that its flow began with;
- every reply arrives from the listener, and no other backend's stateless reset arrives at all;
- a client that asked a backend's own address is answered from that address, and no other client is;
- a banned client whose entries were deleted gets nothing through;
- no table holds more than its limit.

One thread plays all clients and servers. Nothing is sent twice, so one lost packet is a failure.
A failure prints its seed and steps, and `QLB_SEED=N selftests/run flow-model.sample-with-xdp`
begins with that seed.
"""

import contextlib
import itertools
import os
import random
import select
import socket
import struct
import time
from collections import Counter, namedtuple
from dataclasses import dataclass, field

from harness import FAMILIES, Network, cids, expect, family, inet, note, scenario, udp, wire
from harness.checks import PATIENCE
from harness.links import Tap
from harness.netfilter import Netfilter
from harness.netlink import NLM_F_DUMP, attributes
from harness.network import BACKEND_PORT, take_frames

from .source_nat import LISTED

STEPS = 50
CID_LENGTH = 17
RANGE = 4000, 4999
# The ports that clients ask for. Those in the range are also the ports of the backends' servers.
PORTS = {"one": (443,), "two": (443, 444), "range": (4000, 4321), "both": (443, 4321)}
# These overlap, so that a reload gives one backend the zone that another had.
ZONES = (32768, 63999), (100, 107), (101, 108), (102, 105)
# What searches' copies may add to flow-limit.
COPY_ENTRIES = 256
TCP_REPAIR = 19

# A client's port says which rules apply to it, so that one ruleset serves every seed.
PLAIN, GUARDED, MASQUERADED = 20000, 40000, 50000
RULES = f"""
    table inet model {{
        set banned {{ type inet_service; }}
        counter refused {{ }}
        chain forward {{
            type filter hook forward priority filter
            iifname "front" udp sport @banned counter name refused drop
            iifname "front" tcp sport @banned drop
            iifname "back" th dport >= {GUARDED} ct state != established drop
        }}
        chain postrouting {{
            type nat hook postrouting priority srcnat
            iifname "front" th sport >= {MASQUERADED} masquerade fully-random
        }}
    }}"""

Settings = namedtuple("Settings", "xdp mode fast_path source_nat client_ports ports flow_limit "
                                  "servers searches")


def choose_settings(chance):
    xdp, nat = chance.random() < 1 / 3, chance.random() < 0.8
    return Settings(
        xdp=xdp, mode="nat" if nat else "stateless-nat", fast_path=xdp or chance.random() < 0.5,
        source_nat=chance.choice((None, None, "link", "list")) if nat else None,
        client_ports=chance.choice((PLAIN, GUARDED, GUARDED, MASQUERADED)) if nat else PLAIN,
        # In stateless-nat a backend's address and port can serve only one listener.
        ports=chance.choice([name for name in PORTS if nat or name != "two"]),
        flow_limit=chance.choice((2, 4, 1000)),
        servers=chance.choice(("routable", "stock", "mixed")), searches=chance.random() < 0.75)


class Stage(Network):
    """What the seeds share, since an emulator takes seconds to build it."""

    def __init__(self):
        super().__init__(backends=4)
        self.lb.nft(RULES)
        self.lb.ip(*(f"address add {host} dev lo" for host in LISTED))
        take_frames(self.router, f"{self.lb}-front", f"{self.lb}-back")
        self.layout = self.service["cid-layouts"][0]
        self.netfilter, self.tap = Netfilter(self.lb), Tap(self.client, "eth0")
        self.backend_hosts = {inet.packed(host) for backend in self.backends
                              for host in backend.addr.values()}
        self.totals, self._xdp = Counter(), None
        self.udp_servers, self.tcp_servers = {}, {}
        for backend in self.backends:
            for address in itertools.product(backend.addr.values(), (BACKEND_PORT, *PORTS["range"])):
                self.udp_servers[backend.udp(address)] = backend
                self.tcp_servers[backend.tcp_server(address)] = backend

    def use_xdp(self, wanted):
        if wanted != self._xdp:
            self.lb.apply({"services": {"other": {"listen": "198.51.100.2:443"}},
                           **({"xdp": ["front", "back"]} if wanted else {})})
            self._xdp = wanted

    def tables(self):
        """Return each table's entries and limit. YNL would take as long as a step to decode them."""
        sets = family.spec().attr_sets
        name, entries, limit = (sets["table"][key].value for key in ("name", "entries", "limit"))
        reply, = self.lb.qlb.netlink.transact(
            self.lb.qlb.id, family.message("service-get", {"name": "web"}), NLM_F_DUMP)
        wanted = sets["service"]["tables"].value
        tables = [dict(attributes(data)) for kind, data in attributes(reply[4:]) if kind == wanted]
        return {table[name][:-1].decode(): struct.unpack("II", table[entries] + table[limit])
                for table in tables}


@dataclass(eq=False)
class Client:
    """One address and port, and the address that it asks: a listener, or a backend's own."""
    socket: socket.socket
    address: tuple
    asks: tuple
    direct: bool
    banned: bool = False
    # Whether an owner search may copy its packets to other backends.
    searched: bool = False

    def __repr__(self):
        return f"{self.address[0]} port {self.address[1]}"


@dataclass(eq=False)
class Flow:
    """A QUIC client's tuple and one backend, as that backend first saw them."""
    client: Client
    backend: object
    server: socket.socket
    source: tuple


@dataclass(eq=False)
class Quic:
    name: str
    client: Client
    backend: object = None
    cid: bytes = b""
    clients: list = field(default_factory=list)
    token: bytes = field(default_factory=lambda: os.urandom(16))


@dataclass(eq=False)
class Tcp:
    name: str
    client: Client
    backend: object
    server: socket.socket


class Run:
    """One seed: the service, the model of its flows, and the steps."""

    def __init__(self, stage, seed):
        self.stage, self.seed, self.chance = stage, seed, random.Random(seed)
        self.settings = choose_settings(self.chance)
        self.qlb, self.log = stage.lb.qlb, []
        self.nat = self.settings.mode == "nat"
        self.fast_path, self.source_nat = self.settings.fast_path, self.settings.source_nat
        self.routable = {"routable": stage.backends, "stock": [],
                         "mixed": stage.backends[::2]}[self.settings.servers]
        self.weights, self.draining = {}, set()
        self.clients, self.quic, self.tcp, self.flows = [], [], [], {}
        self.names = itertools.count(1)
        # Each datagram is unique, and so tells whose it is wherever it arrives.
        self.requests, self.replies, self.forbidden, self.arrived = {}, {}, set(), set()
        self.resets_due, self.searches = [], 0
        self.poll, self.readers = select.epoll(), {}
        for server in stage.udp_servers:
            self.watch(server, self.at_backend, server)

    def play(self):
        try:
            self.stage.use_xdp(self.settings.xdp)
            self.start_service()
            for _ in range(3):
                self.connect()
            for _ in range(STEPS):
                self.take_one(self.TRAFFIC | self.DISRUPTIONS)
                self.check()
            for connection in self.usable(self.quic + self.tcp):
                self.talk(connection)
            self.check()
            self.check_at_the_end()
        except Exception:
            print(f"QLB_SEED={self.seed} failed, with {self.settings}", *self.log, sep="\n  ")
            raise

    def clear_away(self):
        for connection in self.tcp:
            for end in connection.client.socket, connection.server:
                # In repair mode a socket closes without a word, so the next seed hears nothing.
                with contextlib.suppress(OSError):
                    end.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
                end.close()
        for client in self.clients:
            client.socket.close()
            if client.banned:
                self.stage.netfilter.remove_port("model", "banned", client.address[1])
        self.poll.close()
        self.qlb.request("service-del", {"name": "web"})
        self.stage.netfilter.flush()
        for server in select.select(self.stage.udp_servers, [], [], 0)[0]:
            while select.select([server], [], [], 0)[0]:
                server.recv(1)
        self.stage.tap.packets()

    def take_one(self, steps):
        """A step returns False if there is nothing that it could be done to."""
        while self.chance.choices(list(steps), steps.values())[0](self) is False:
            pass

    def say(self, text):
        self.log.append(text)

    # The service.

    def listeners(self):
        for host, _ in self.stage.vips.values():
            ports = PORTS[self.settings.ports]
            yield from ((host, port) for port in ports if not RANGE[0] <= port <= RANGE[1])
            if ports[-1] in PORTS["range"]:
                yield {inet.family_of(host): inet.packed(host) if ":" in host else
                       int.from_bytes(inet.packed(host), "big"),
                       "port": RANGE[0], "last-port": RANGE[1]}

    def set_service(self):
        listeners = list(self.listeners())
        service = {"name": "web", "listen": listeners, "listen-tcp": listeners,
                   "mode": self.settings.mode, "flow-limit": self.settings.flow_limit,
                   "handshake-timeout-ms": 600_000, "flow-timeout-ms": 600_000,
                   "owner-search": "always" if self.settings.searches else "never"}
        if self.fast_path:
            service["fast-path"] = True
        if self.source_nat:
            service["source-nat"] = True
        if self.source_nat == "list":
            service["source-nat-address"] = [(host, 0) for host in LISTED]
        self.qlb.request("service-set", service)

    def new_backend(self):
        backend = self.stage.backends[len(self.weights)]
        self.weights[backend] = 1
        self.qlb.request("backend-new", {
            "service": "web", "name": backend.name, "address": list(backend.listens.values()),
            "server-id": [bytes.fromhex(backend.server_id[2:])] * (backend in self.routable)})
        return backend

    def report_traits(self):
        self.qlb.request("health-set", {"service": "web", "report": [
            {"backend": backend.name, "traits": {"cid-length": CID_LENGTH, "stray-answer": "reset"}}
            for backend in self.weights]})

    def start_service(self):
        self.zones = self.chance.choice(ZONES)
        self.qlb.request("begin", {"zone-min": self.zones[0], "zone-max": self.zones[1]})
        self.set_service()
        if self.routable:
            self.qlb.request("layout-set", self.stage.layout | {
                "service": "web", "key": bytes.fromhex(self.stage.key_file.read_text())})
        for _ in range(2):
            self.new_backend()
        self.qlb.request("commit")
        self.report_traits()

    def open_backends(self):
        return [backend for backend, weight in self.weights.items()
                if weight and backend not in self.draining]

    # The clients and servers.

    def watch(self, sock, reader, argument):
        self.readers[sock.fileno()] = reader, argument
        self.poll.register(sock, select.EPOLLIN)

    def read(self, timeout):
        ready = self.poll.poll(timeout)
        for fd, _ in ready:
            reader, argument = self.readers[fd]
            reader(argument)
        return ready

    def wait(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"{what} never arrived"
            self.read(0.01)

    def new_client(self, kind, asks, direct=False):
        """Its address follows from the seed, and so do its backend and its translated source."""
        number = len(self.clients)
        host = self.stage.client_address(self.seed % 4000 * 250 + number, inet.family_of(asks[0]))
        address = host, (PLAIN if direct else self.settings.client_ports) + number
        client = Client(self.stage.client.socket(family.address_family(host), kind), address, asks,
                        direct)
        client.socket.bind(address)
        self.clients.append(client)
        if kind == socket.SOCK_DGRAM:
            self.watch(client.socket, self.at_client, client)
        return client

    def check_new_source(self, client, source):
        """A new flow follows the settings that are in force when it begins."""
        link = self.stage.lb.back_addr[inet.family_of(source[0])]
        if self.source_nat == "list" and not client.direct:
            assert source[0] in LISTED, f"{client} arrived as {source}, which is not listed"
        elif self.source_nat and not client.direct or client.address[1] >= MASQUERADED:
            expect(source[0], link, f"the address of {client} at its backend")
        else:
            expect(source, client.address, "an untranslated source")

    def check_new_backend(self, client, backend, server):
        port = client.asks[1] if client.asks[1] in PORTS["range"] else BACKEND_PORT
        expect(udp.name(server)[1], port, "the server's port")
        if client.direct:
            expect(udp.name(server), client.asks, "the server of a client that asked it directly")
        else:
            assert backend in self.open_backends(), f"{backend} was given a new connection"

    def at_backend(self, server):
        data, source = server.recvfrom(2048)
        backend, source = self.stage.udp_servers[server], source[:2]
        connection, client = self.requests[data]
        # A search keeps a packet, and may rightly send it again once the ban has been lifted.
        assert data not in self.forbidden or client.searched and not client.banned, \
            f"a banned client's packet reached {backend}"
        if not connection.backend:
            self.check_new_backend(client, backend, server)
            connection.backend = backend
        if backend != connection.backend:
            assert client.searched, f"a packet of {connection.name} went to {backend}"
            self.resets_due.append((server, wire.short(size=27) + connection.token, source))
            return

        if (client, backend) not in self.flows:
            self.check_new_source(client, source)
            self.flows[client, backend] = Flow(client, backend, server, source)
        flow = self.flows[client, backend]
        expect(source, flow.source, f"the source of {connection.name}")
        assert server is flow.server, f"{connection.name} went to another port of {backend}"
        self.arrived.add(data)

    def at_client(self, client):
        data, source = client.socket.recvfrom(2048)
        expect(source[:2], client.asks, f"the source of a reply to {client}")
        assert data in self.replies, f"another backend's reset reached {client}"
        expect(client, self.replies[data], "the client that got a reply")
        self.arrived.add(data)

    def send_resets(self):
        while self.resets_due:
            server, reset, source = self.resets_due.pop()
            server.sendto(reset, source)

    def request(self, connection, datagram, new=False):
        """Send a datagram, and return its flow. `new` says that its CID is new on this tuple."""
        client = connection.client
        if new and self.settings.searches and connection.backend not in self.routable:
            client.searched = True
            self.searches += 1
        self.requests[datagram] = connection, client
        client.socket.sendto(datagram, client.asks)
        self.wait(lambda: datagram in self.arrived, f"the packet of {connection.name}")
        return self.flows[client, connection.backend]

    def reply(self, flow, *datagrams):
        self.send_resets()
        for datagram in datagrams:
            self.replies[datagram] = flow.client
            flow.server.sendto(datagram, flow.source)
        self.wait(lambda: self.arrived.issuperset(datagrams), f"the reply to {flow.client}")

    def answer(self, flow):
        """The owner proves itself to a search by two replies with different endings."""
        self.reply(flow, *(wire.short() for _ in range(1 + flow.client.searched)))

    def exchange(self, connection, new=False):
        flow = self.request(connection, wire.short(connection.cid), new)
        self.perhaps_disrupt()
        self.answer(flow)

    def perhaps_disrupt(self):
        if self.chance.random() < 0.12:
            self.say("  and before the next packet:")
            self.take_one(self.DISRUPTIONS)

    def new_cid(self, connection):
        backend = connection.backend
        connection.cid = (cids.mint(self.stage.layout, backend.server_id)
                          if backend in self.routable else wire.unroutable(CID_LENGTH))

    def stream(self, connection, from_client):
        ends = connection.client.socket, connection.server
        sender, receiver = ends if from_client else ends[::-1]
        sender.sendall(data := os.urandom(100))
        self.wait(lambda: select.select([receiver], [], [], 0.01)[0],
                  f"the {'request' if from_client else 'reply'} of {connection.name}")
        expect(receiver.recv(200), data, f"the data of {connection.name}")
        # A delayed acknowledgement would speak first in some later step.
        receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def usable(self, connections):
        return [connection for connection in connections if not connection.client.banned]

    def pick(self, candidates):
        return self.chance.choice(candidates) if candidates else None

    def destination(self):
        """Return where a new client asks, and whether that is a backend's own address."""
        version, port = self.chance.choice(FAMILIES), self.chance.choice(PORTS[self.settings.ports])
        # In stateless-nat, a backend's address and port are not for clients to use.
        if self.nat and self.chance.random() < 0.15:
            return (self.pick(list(self.weights)).addr[version],
                    port if port in PORTS["range"] else BACKEND_PORT), True
        return (self.stage.vips[version][0], port), False

    # What connections do.

    def connect(self):
        client = self.new_client(socket.SOCK_DGRAM, *self.destination())
        connection = Quic(f"quic{next(self.names)}", client, clients=[client])
        self.say(f"{connection.name} connects from {client} to {client.asks}")
        flow = self.request(connection, wire.initial())
        self.say(f"  {flow.backend} sees it as {flow.source}")
        self.quic.append(connection)
        self.new_cid(connection)
        self.perhaps_disrupt()
        self.reply(flow, wire.initial(b"client", 200, scid=connection.cid) +
                   wire.handshake(b"client", scid=connection.cid))
        self.perhaps_disrupt()
        self.request(connection, wire.handshake(connection.cid))
        self.exchange(connection)

    def connect_tcp(self):
        # Established TCP is never evicted, so one more would rightly be dropped.
        if len(self.tcp) >= min(self.settings.flow_limit, 6):
            return False
        client = self.new_client(socket.SOCK_STREAM, *self.destination())
        name = f"tcp{next(self.names)}"
        self.say(f"{name} connects from {client} to {client.asks}")
        client.socket.connect(client.asks)
        listener, = select.select(self.stage.tcp_servers, [], [], PATIENCE)[0]
        server, source = listener.accept()
        self.tcp.append(connection := Tcp(name, client, self.stage.tcp_servers[listener], server))
        self.say(f"  {connection.backend} sees it as {source[:2]}")
        self.check_new_backend(client, connection.backend, server)
        self.check_new_source(client, source[:2])
        for end in client.socket, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def abort_tcp(self):
        if not (connection := self.pick(self.usable(self.tcp))):
            return False
        self.talk(connection, disrupted=False)
        self.say(f"{connection.name} is reset by its client")
        connection.client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.client.socket.close()
        self.wait(lambda: select.select([connection.server], [], [], 0.01)[0], "the reset")
        connection.server.close()
        self.tcp.remove(connection)

    def talk(self, connection=None, disrupted=True):
        if not (connection := connection or self.pick(self.usable(self.quic + self.tcp))):
            return False
        self.say(f"{connection.name} sends, and is answered")
        if isinstance(connection, Quic):
            return self.exchange(connection)
        self.stream(connection, from_client=True)
        if disrupted:
            self.perhaps_disrupt()
        self.stream(connection, from_client=False)

    def speak_first(self):
        """A backend does, perhaps to a tuple that its client has left or that is banned."""
        if not (target := self.pick([*self.flows.values(), *self.usable(self.tcp)])):
            return False
        self.say(f"{target.backend} speaks first to {target.client}")
        if isinstance(target, Flow):
            self.answer(target)
        else:
            self.stream(target, from_client=False)

    def change_cid(self):
        if not (connection := self.pick(self.usable(self.quic))):
            return False
        self.say(f"{connection.name} takes its next CID")
        self.new_cid(connection)
        self.exchange(connection, new=True)

    def move(self):
        """To a new tuple or an earlier one. Routable connections may also share a tuple."""
        connection = self.pick([c for c in self.usable(self.quic) if not c.client.direct and
                                (self.settings.searches or c.backend in self.routable)])
        if not connection:
            return False
        sharers = [connection]
        if connection.backend in self.routable:
            sharers = [other for other in self.quic if other.backend in self.routable and
                       other.client.asks == connection.client.asks]
        used = [client for other in sharers for client in other.clients
                if client != connection.client and not client.banned]
        if used and self.chance.random() < 0.4:
            connection.client = self.pick(used)
        else:
            connection.client = self.new_client(socket.SOCK_DGRAM, connection.client.asks)
            connection.clients.append(connection.client)
        migrates = self.chance.random() < 0.5
        self.say(f"{connection.name} {'migrates' if migrates else 'rebinds'} to {connection.client}")
        if migrates:
            self.new_cid(connection)
        self.exchange(connection, new=True)

    # Bans. In stateless-nat there is no entry to delete, and the fast path skips the firewall.

    def ban(self):
        connection = self.pick([c for c in self.usable(self.quic + self.tcp) if not c.client.direct])
        if not self.nat or not connection:
            return False
        client = connection.client
        self.say(f"{connection.name} is banned at {client}, and its entries are deleted")
        self.stage.netfilter.add_port("model", "banned", client.address[1])
        client.banned = True
        self.stage.netfilter.delete(client.address)
        self.defy_ban(connection)

    def defy_ban(self, connection=None):
        connection = connection or self.pick([c for c in self.quic if c.client.banned])
        if not connection:
            return False
        client, spoken_to = connection.client, self.chance.random() < 0.7
        self.say(f"{connection.name} sends though banned" + ", after its backend has" * spoken_to)
        if isinstance(connection, Tcp):
            # Both ends keep trying until the seed ends, and check() watches the server.
            if spoken_to:
                self.stream(connection, from_client=False)
            return client.socket.sendall(b"banned")

        if spoken_to:
            self.answer(self.flows[client, connection.backend])
        refused = self.stage.netfilter.packets("model", "refused")
        for _ in range(3):
            self.forbidden.add(datagram := wire.short(connection.cid))
            self.requests[datagram] = connection, client
            client.socket.sendto(datagram, client.asks)
        self.wait(lambda: self.stage.netfilter.packets("model", "refused") >= refused + 3,
                  "at the firewall, a banned packet")

    def lift_ban(self):
        if not (connection := self.pick([c for c in self.quic if c.client.banned])):
            return False
        self.say(f"the ban on {connection.client} is lifted")
        self.stage.netfilter.remove_port("model", "banned", connection.client.address[1])
        connection.client.banned = False

    # What the balancer's operator does.

    def flush(self):
        self.say("conntrack is flushed")
        self.stage.netfilter.flush()

    def delete(self):
        client = self.pick(self.quic + self.tcp).client
        self.say(f"the entries of {client} are deleted")
        self.stage.netfilter.delete(client.address)

    def change_zones(self):
        self.zones = self.pick([zones for zones in ZONES if zones != self.zones])
        self.say(f"conntrack-zones becomes {self.zones}")
        self.qlb.request("begin", {"zone-min": self.zones[0], "zone-max": self.zones[1]})
        self.qlb.request("commit")

    def change_source_nat(self):
        if not self.nat:
            return False
        self.source_nat = self.pick([way for way in (None, "link", "list") if way != self.source_nat])
        self.say(f"source-nat becomes {self.source_nat}")
        self.set_service()

    def toggle_fast_path(self):
        self.fast_path = not self.fast_path
        self.say(f"fast-path becomes {self.fast_path}")
        self.set_service()

    def add_backend(self):
        if len(self.weights) == len(self.stage.backends):
            return False
        self.say(f"{self.new_backend()} is added")
        self.report_traits()

    def pick_backend(self):
        """Never the last one that takes new connections."""
        return self.pick([backend for backend in self.weights if [backend] != self.open_backends()])

    def change_weight(self):
        backend = self.pick_backend()
        self.weights[backend] = self.pick([w for w in (0, 1, 10) if w != self.weights[backend]])
        self.say(f"{backend} gets weight {self.weights[backend]}")
        self.qlb.request("backend-set", {"service": "web", "name": backend.name,
                                         "weight": self.weights[backend]})

    def toggle_drain(self):
        backend = self.pick_backend()
        self.draining ^= {backend}
        state = "draining" if backend in self.draining else "active"
        self.say(f"{backend} becomes {state}")
        self.qlb.request("backend-set", {"service": "web", "name": backend.name, "state": state})

    # Each step, and how often it is taken. A disruption may also come in the middle of a step.
    TRAFFIC = {connect: 3, connect_tcp: 3, abort_tcp: 0.5, talk: 9, speak_first: 7, change_cid: 2,
               move: 4, ban: 1.5, defy_ban: 2, lift_ban: 1.5}
    DISRUPTIONS = {flush: 4, delete: 2, change_zones: 1.5, change_source_nat: 1.5,
                   toggle_fast_path: 1, add_backend: 1, change_weight: 1, toggle_drain: 1}

    # The rules that no single packet shows.

    def most_flows(self):
        return self.settings.flow_limit + min(self.searches * len(self.stage.backends), COPY_ENTRIES)

    def check(self):
        while self.read(0) or self.resets_due:
            self.send_resets()

        banned = {c.server: c.name for c in self.tcp if c.client.banned}
        expect([banned[server] for server in select.select(banned, [], [], 0)[0]], [],
               "the banned connections that got something through")

        direct = {inet.packed(client.address[0]) for client in self.clients if client.direct}
        for packet in self.stage.tap.packets():
            source, to = (packet[12:16], packet[16:20]) if packet[0] >> 4 == 4 else \
                (packet[8:24], packet[24:40])
            assert source not in self.stage.backend_hosts or to in direct, \
                f"a packet reached a client from a backend's own address: {packet[:64].hex()}"

        for name, (entries, limit) in self.stage.tables().items():
            limit = self.most_flows() if name == "flows" else limit
            assert entries <= limit, f"the table {name} has {entries} entries, of at most {limit}"

    def check_at_the_end(self):
        """These would take too long after each step."""
        counters = self.qlb.counters()
        self.stage.totals.update(counters)
        # A search finds a backend that qlb has forgotten, and so would hide that fault.
        assert counters["events.search-started"] <= self.searches, "a search that no step called for"

        # The limits hold in conntrack itself, and not only in qlb's own counts.
        entries = Counter(entry.protocol for entry in self.stage.netfilter.entries() if entry.dnat)
        limits = {socket.IPPROTO_UDP: self.most_flows(), socket.IPPROTO_TCP: self.settings.flow_limit}
        for protocol, count in entries.items():
            assert count <= limits[protocol] * self.nat, f"{count} entries of protocol {protocol}"


def play(seeds):
    """Return the sums of the services' counters."""
    stage = Stage()
    for seed in seeds:
        run = Run(stage, seed)
        run.play()
        run.clear_away()
    totals = stage.totals
    note(f"{len(seeds)} seeds from {seeds[0]} to {seeds[-1]}: {totals['in-packets']} requests, "
         f"{totals['events.flow-evicted']} evictions, {totals['events.flow-restored']} entries "
         f"remade by replies, {totals['events.search-found']} owners found, "
         f"{totals['xdp.served']} packets served by XDP")
    return totals


def seeds_from(offset, count):
    first = int(os.environ.get("QLB_SEED", 1)) + offset
    return range(first, first + count)


@scenario(needs=["nft", "ethtool"], timeout=180)
def sample_with_xdp():
    play(seeds_from(0, 8))


@scenario(door=("hooks", "xdp"), hundred=(0, 1), needs=["nft", "ethtool"], extended=True, timeout=900)
def seeds(door, hundred):
    """Two hundred seeds, divided so that a kernel without XDP can run those that need none."""
    totals = play([seed for seed in seeds_from(100 * hundred, 100)
                   if choose_settings(random.Random(seed)).xdp == (door == "xdp")])
    for name in "events.flow-evicted", "events.flow-restored", "events.search-found":
        assert totals[name], f"no seed counted {name}"
    expect(totals["xdp.served"] > 0, door == "xdp", "whether XDP served packets")
