# SPDX-License-Identifier: GPL-2.0-only
"""Where new connections go with "placement: least-connections", and with slow-start."""

import contextlib
import random
import socket
import struct
import time
from collections import Counter

from harness import MODES, Network, Rig, expect, note, scenario, udp, wait_for, wire
from harness.admin import expect_failure, sample_host, with_setting, write_file
from harness.crowd import Crowd
from harness.daemon import await_verdicts, lone_host, many_backends, start_qlbd
from harness.servers import serve
from harness.tcp import TcpServers, exchange

LEAST = "least-connections"


def stock_rig(mode, backends=3, **settings):
    """Its connections count for 30 s after their last packet, unless the settings say otherwise."""
    rig = Rig(mode, backends, applied=False)
    for backend in rig.backends:
        del backend.config["server-id"]
    rig.apply(**{"cid_layouts": None, "placement": LEAST, "handshake_timeout": "600s",
                 "owner_search": False, "listen_tcp": rig.service["listen"]} | settings)
    return rig


class Connection:
    """The packets of a QUIC handshake, which must all reach one backend."""

    def __init__(self, rig, client=None, routable=False):
        self.rig, self.client = rig, client or rig.socket()
        arrival = rig.deliver(self.client, wire.initial())
        arrival.server.sendto(wire.initial(), arrival.source)
        self.client.recv(2000)
        self.backend = arrival.backend
        self.cid = rig.cid(self.backend) if routable else wire.unroutable()
        for packet in wire.handshake(self.cid), wire.short(self.cid):
            expect(rig.deliver(self.client, packet).backend, self.backend, "a later packet")

    def speak(self):
        self.client.sendto(wire.short(self.cid), self.rig.vip)


def counts(rig):
    return [backend["connections"] for backend in rig.lb.qlb.backends().values()]


def await_counts(rig, wanted, meanwhile=lambda: None):
    with contextlib.suppress(AssertionError):
        wait_for(lambda: meanwhile() or counts(rig) == wanted, "the counts")
        return
    expect(counts(rig), wanted, "the backends' connections")


def hashed(rig, client):
    return rig.explain(client=udp.name(client), cid=wire.unroutable())["backend"]


@scenario(mode=MODES, core=True, extended={"mode": MODES[1:]})
def least_connections(mode):
    rig = stock_rig(mode)
    first, _, last = rig.backends
    for each, _ in zip((2, 4), rig.families()):
        for _ in range(6):
            Connection(rig)
        expect(counts(rig), [each] * 3)

    first.config["weight"] = 2
    rig.apply()
    expect([Connection(rig).backend for _ in range(4)], [first] * 4, "after its weight has doubled")

    for state in "disabled", "active":
        rig.set_state(last, state)
        expect(counts(rig), [8, 4, 0], f"once it is {state}")
    client = rig.socket()
    while hashed(rig, client) == last.name:
        client = rig.socket()
    explained = rig.explain(client=udp.name(client))
    expect(explained["backend"], last.name, "what explain says of an Initial")
    assert "fewer connections" in explained["step"][-1]["outcome"], explained
    owner = hashed(rig, client)
    for packet in wire.short(), wire.short(), wire.handshake():
        expect(rig.deliver(client, packet).backend.name, owner, "a connection that is not new")
    expect(counts(rig), [8, 4, 0], "after packets that open nothing")

    servers = TcpServers(rig)
    connections = [servers.connect() for _ in range(4)]
    for connection in connections:
        exchange(connection)
    expect([connection.backend for connection in connections], [last] * 4, "TCP's backends")
    expect(counts(rig), [8, 4, 4])
    connections[0].client.close()
    connections[1].client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connections[1].client.close()
    await_counts(rig, [8, 4, 2])
    metrics = rig.lb.qlbadm("metrics").stdout
    assert 'qlb_backend_connections{service="web",backend="be1"} 8' in metrics


@scenario(mode=("nat", "direct"), extended=True)
def silent_connections_cease_to_count(mode):
    def speak():
        for connection in connections:
            connection.speak()

    rig = stock_rig(mode, backends=1, handshake_timeout="3s", placement="hash")
    connections = [Connection(rig) for _ in range(3)]
    rig.apply(placement=LEAST)
    await_counts(rig, [3], speak)
    await_counts(rig, [1], connections[0].speak)
    await_counts(rig, [3], speak)
    rig.apply(placement="hash")
    rig.apply(placement=LEAST)
    await_counts(rig, [0])


def with_empty_backend(mode, each):
    """The first two backends have so many connections, and the third has none."""
    rig = stock_rig(mode)
    rig.set_state(rig.backends[2], "draining")
    rig.connections = [Connection(rig) for _ in range(2 * each)]
    rig.set_state(rig.backends[2], "active")
    expect(counts(rig), [each, each, 0])
    return rig


@scenario(extended=True)
def burst():
    rig = with_empty_backend("nat", 30)
    got = Counter(rig.deliver(rig.socket(), wire.initial()).backend for _ in range(300))
    note(f"300 Initials at once, to backends with 30, 30 and 0 connections: {sorted(got.values())}")
    # The empty one gets its third, and a third of the rest.
    assert 130 < got[rig.backends[2]] < 210 and min(got.values()) > 30, got


@scenario(mode=("nat", "direct"), extended=True)
def junk(mode):
    rig = with_empty_backend(mode, 60)
    empty = rig.backends[2]
    for _ in range(20):
        client = rig.socket()
        if hashed(rig, client) != empty.name:
            continue
        for packet in wire.handshake(), wire.short(), wire.short():
            rig.route(client, packet)
    before = rig.lb.qlb.counters()["routed.hashed"]
    for datagram in wire.initial(), None:
        rig.flood(datagram, 1000, pause_us=200).wait()
    wait_for(lambda: rig.lb.qlb.counters()["routed.hashed"] >= before + 900, "the flood")
    rig.discard_arrivals()
    for connection in rig.connections:
        rig.deliver(connection.client, wire.short(connection.cid))
    await_counts(rig, [60, 60, 0])
    got = Counter(Connection(rig).backend for _ in range(40))
    assert got[empty] >= 28, got


@scenario(extended=True)
def without_room_for_a_pin():
    """The connection's next packet will go by the hash, so its first must too."""
    rig = with_empty_backend("direct", 3)
    rig.apply(pin_limit=2)
    for _ in range(2):
        rig.deliver(rig.socket(), wire.initial())
    for client in (rig.socket() for _ in range(10)):
        with rig.counts({"routed.hashed": 1, "events.pin-table-full": 1}):
            expect(rig.deliver(client, wire.initial()).backend.name, hashed(rig, client))


def placed_off_the_hash(rig):
    """Opens a handshake with the empty backend, which is not the hash's."""
    client = rig.socket()
    while hashed(rig, client) == rig.backends[2].name:
        client = rig.socket()
    expect(rig.deliver(client, wire.initial()).backend, rig.backends[2])
    return client


@scenario(extended=True)
def all_backends_are_unhealthy():
    """They all serve then, so a handshake has no reason to leave the one that it began with."""
    rig = with_empty_backend("direct", 3)
    rig.set_health("unhealthy", *rig.backends)
    client, cid = placed_off_the_hash(rig), wire.unroutable()
    for datagram in wire.initial(cid) + wire.handshake(cid), wire.short(cid):
        expect(rig.deliver(client, datagram).backend, rig.backends[2])


@scenario(extended=True)
def a_handshake_outlasts_its_timeout():
    rig = with_empty_backend("direct", 3)
    rig.apply(handshake_timeout="3s")
    client, began = placed_off_the_hash(rig), time.monotonic()
    while time.monotonic() < began + 4:
        for connection in rig.connections:
            rig.deliver(connection.client, wire.short(connection.cid))
        expect(rig.deliver(client, wire.handshake()).backend, rig.backends[2])


@scenario(extended=True)
def a_filling_table_leaves_it_to_the_hash():
    """A pin that is made then may be evicted before its handshake is over."""
    rig = with_empty_backend("direct", 10)
    rig.apply(pin_limit=40)
    for _ in range(20):
        rig.deliver(rig.socket(), wire.short())
    for client in (rig.socket() for _ in range(10)):
        wanted = hashed(rig, client)
        expect(rig.deliver(client, wire.initial()).backend.name, wanted)


@scenario(extended=True)
def a_chosen_backend_is_not_counted():
    """Whoever knows one of a backend's CIDs can aim Initials at it."""
    rig = Rig(placement=LEAST, handshake_timeout="600s")
    cid = rig.cid(rig.backends[0])
    for client in (rig.socket() for _ in range(5)):
        arrival = rig.deliver(client, wire.initial(cid))
        arrival.server.sendto(wire.initial(), arrival.source)
        client.recv(2000)
        for packet in wire.handshake(cid), wire.short(cid):
            rig.deliver(client, packet)
    expect(counts(rig), [0, 0, 0])


@scenario(extended=True)
def address_affinity_outranks_it():
    rig = stock_rig("direct", affinity="address")
    owners = {Connection(rig, rig.client.udp((rig.client_address(0), port))).backend
              for port in range(5000, 5006)}
    expect((len(owners), sorted(counts(rig))), (1, [0, 0, 6]))


@scenario(extended=True)
def routable_cids():
    rig = Rig(placement=LEAST, handshake_timeout="600s")
    for _ in range(6):
        Connection(rig, routable=True)
    expect(counts(rig), [2, 2, 2], "in nat, which has a record of every flow")

    for mode in MODES[1:]:
        text = with_setting(f"mode: {mode}\n    placement: {LEAST}")
        write_file(text.replace("web.key", "web-0.key"))
        expect_failure(rig.lb, "apply --check qlb.yaml", 1, "keeps no record of flows")
    published = {"listen": "198.51.100.9:443", "mode": "direct", "placement": LEAST,
                 "cid-table": {"length": 8}}
    refusal = rig.lb.apply({"services": {"web": published}}, "--check", check=False).stderr
    assert "keeps no record" in refusal, refusal
    published["cid-table"]["learn"] = True
    rig.lb.apply({"services": {"web": published}}, "--check", "--force")


def excess(live, backends):
    """By how much the busiest backend is above the mean."""
    held = Counter(connection.backend for connection in live)
    return max(held.values()) * backends / len(live) - 1


@scenario(protocol=("quic", "tcp"), extended=True, timeout=240)
def unequal_lengths(protocol):
    """Half of the connections end at once, and the others outlast the test."""
    def keep_alive():
        for connection in live:
            connection.speak()
        rig.discard_arrivals()

    def connect():
        if protocol == "quic":
            return Connection(rig)
        connection = servers.connect()
        exchange(connection)
        return connection

    rig = stock_rig("direct", backends=6, handshake_timeout="4s")
    servers, figures = TcpServers(rig), {}
    for placement in LEAST, "hash":
        rig.apply(placement=placement)
        lengths, live = random.Random(1), []
        for _ in range(10):
            for _ in range(48):
                connection = connect()
                if lengths.random() < 0.5:
                    live.append(connection)
                else:
                    connection.client.close()
            # The next clients come once those that have left are no longer counted.
            if placement == LEAST and protocol == "quic":
                held = Counter(connection.backend for connection in live)
                await_counts(rig, [held[backend] for backend in rig.backends], keep_alive)
                rig.deliver(live[0].client, wire.short(live[0].cid))
        figures[placement] = excess(live, len(rig.backends))
    note(f"{len(live)} of 480 connections stay on 6 backends; the busiest is above the mean by " +
         ", ".join(f"{figure:.0%} with {placement}" for placement, figure in figures.items()))
    assert figures[LEAST] <= 0.15, figures


def shares(host, clients=60):
    queries = ({"service": "web", "client": ("192.0.2.1", port + 1)} for port in range(clients))
    return Counter(host.qlb.request("explain", query)["backend"] for query in queries)


def warming(host):
    return {name for name, shown in host.qlb.backends().items() if "slow-start-percent" in shown}


@scenario(placement=("hash", LEAST), core=True, extended={"placement": (LEAST,)})
def slow_start_begins(placement):
    def apply(*names, **changes):
        backends = {name: pool[name] | changes.get(name, {}) for name in names}
        host.apply({"services": {"web": {"listen": "198.51.100.1:443", "slow-start": "10h",
                                         "placement": placement, "backends": backends}}})

    def report(health, *names):
        host.qlb.request("health-set", {"service": "web", "report": [
            {"backend": name, "health": health} for name in names]})

    host, pool = lone_host(), many_backends(7)
    apply("be0", "be1", "be2")
    expect((warming(host), set(shares(host))), (set(), {"be0", "be1", "be2"}), "a new service")

    apply("be0", "be1", "be2", "be3")
    expect((warming(host), shares(host)["be3"]), ({"be3"}, 0), "a new backend")
    report("unhealthy", "be2")
    report("healthy", "be2")
    expect(warming(host), {"be2", "be3"}, "a recovered backend")
    for state in "disabled", "active":
        apply("be0", "be1", "be2", "be3", be1={"state": state})
    expect(warming(host), {"be1", "be2", "be3"}, "an enabled backend")
    assert "slow start: at 0% of its weight" in host.qlbadm("show", "web", "be1").stdout

    apply("be4", "be5", "be6")
    expect((warming(host), set(shares(host))), (set(), {"be4", "be5", "be6"}), "all new")


@scenario(extended=True)
def slow_start_and_restarts():
    host = sample_host(with_setting("slow-start: 10h"))
    host.qlbadm("stop")
    host.qlbadm("start", "qlb.yaml")
    expect((warming(host), set(shares(host))), (set(), {"be1", "be2"}))


@scenario(placement=("hash", LEAST), extended=True, timeout=180)
def slow_start_with_real_servers(placement):
    def percent():
        return net.lb.qlb.backends()["be3"].get("slow-start-percent", 100)

    def round_of_clients():
        before = percent()
        owners = Crowd(net).connect(20).expect_alive("connecting").owners
        rounds.append((before, percent(), owners.count("be3")))
        return before == 100

    net, rounds = Network(), []
    serve(net, net.backends[:2])
    net.apply(placement=placement, slow_start="30s")
    checks = {"verify-moves": False}
    qlbd = start_qlbd(net.lb, **checks)
    await_verdicts(net.lb, "health", {"be1": "healthy", "be2": "healthy", "be3": "unhealthy"})
    serve(net, net.backends[2:])
    await_verdicts(net.lb, "health", {"be3": "healthy"})
    began = time.monotonic()
    expect(warming(net.lb), {"be3"})
    while not round_of_clients():
        if len(rounds) == 3:
            qlbd.stop()
            start_qlbd(net.lb, **checks).wait_for_output("3 backends")
    assert time.monotonic() - began > 25, rounds
    for _ in range(6):
        round_of_clients()

    percents = [percent for before, after, _ in rounds for percent in (before, after)]
    expect(percents, sorted(percents), "the rise, through a restart of qlbd")
    early, late = ([got for _, after, got in rounds if within(after)]
                   for within in (lambda percent: percent <= 33, lambda percent: percent > 90))
    early_share, late_share = (sum(got) / (20 * len(got)) for got in (early, late))
    note(f"its share was {early_share:.0%} in the first third, and {late_share:.0%} at the end")
    assert early_share < 0.25 and late_share > max(0.2, early_share), rounds
