# SPDX-License-Identifier: GPL-2.0-only
"""hide-rebinding: when only a client's port changes, its backend goes on seeing the old one."""

import itertools
import os
import time
from dataclasses import replace

from harness import Network, Rig, endpoint, expect, note, scenario, udp, wait_for, wire
from harness.admin import edited, expect_failure, sample_host, write_file
from harness.clients import download_across_port_change
from harness.mock_quic import CADDY, NGINX, Connection, expect_kept, unanswered
from harness.network import XDP_MODES
from harness.servers import serve_stock

from .flow_log import events, monitor
from .handover import start
from .search import stock_rig, wait_until_idle

# As nginx is to a client whose own CID is empty.
ROOTED = replace(NGINX, follows=False)
PATHS = "nat", "nat+auto", "nat+fast", XDP_MODES[0]
_ports = itertools.count(41000)


def hiding_rig(mode="nat", kinds=(ROOTED,) * 3, **settings):
    return stock_rig(mode, kinds, hide_rebinding=True, **settings)


def other_port(connection):
    return connection.rig.client.udp((udp.name(connection.socket)[0], next(_ports)))


def rebind(connections):
    return [c.move(other_port(c), new_cid=False) for c in connections]


def hidden_clients(rig):
    return {tuple(pin["client"]) for pin in rig.entries("held-pins") if "rebound" in pin}


def go_on_until_moved(rig, connections):
    def moved():
        expect_kept(connections, resend=False)
        return hidden_clients(rig) >= {udp.name(c.socket) for c in connections}

    wait_for(moved, "the old ports to be given up")


@scenario(mode=PATHS, source_nat=(False, True), core={"mode": ("nat+auto",), "source_nat": (True,)},
          extended={"mode": ("nat", "nat+fast", XDP_MODES[0])}, needs=["conntrack", "ethtool", "nft"])
def follows(mode, source_nat):
    """Through a second move, a flush and a reply that comes first."""
    rig = hiding_rig(mode, source_nat=source_nat)
    if mode == "nat+auto":
        rig.lb.nft("flush ruleset")
    connections = [c for _ in rig.families() for c in rig.connect_to_all()]
    go_on_until_moved(rig, rebind(connections))
    expect(rig.events("rebinding-hidden"), 6, "the hidden moves")
    expect(sum(flow.get("rebinding-hidden", 0) for flow in rig.lb.qlbadm_json("flows")["flows"]), 6)

    rig.lb.run("conntrack", "-F")
    for connection in connections:
        connection.read()
        rig.speak_first(connection)
    for _ in range(3):
        expect_kept(connections, resend=False)
    expect_kept(rebind(connections), resend=False)
    expect((rig.events("rebinding-hidden"), rig.events("search-started")), (12, 0), "moves and searches")


@scenario(extended=True, needs=["nft"])
def old_port_is_reused():
    """Another client is given the port by which the backend still knows the first."""
    rig = hiding_rig()
    first = rig.connect("be1")
    old = first.socket
    go_on_until_moved(rig, rebind([first]))
    second = Connection(rig, old)
    expect(second.backend, first.backend)
    expect_kept([first, second])
    assert first.server.sources[first.cid] != first.server.sources[second.cid]


@scenario(extended=True, needs=["nft"])
def is_logged_as_a_move():
    rig = hiding_rig()
    connection = rig.connect("be1")
    old, log = endpoint(udp.name(connection.socket)), monitor(rig.lb, "--json")
    go_on_until_moved(rig, rebind([connection]))
    wait_for(lambda: events(log), "the move")
    expect([[event.get(key) for key in ("event", "reason", "former-client", "client", "source")]
            for event in events(log)],
           [["move", "rebinding", old, endpoint(udp.name(connection.socket)), old]])


@scenario(extended=True, needs=["nft"])
def after_a_change_of_cid():
    """The client changes its CID, idles, and only then has another port."""
    rig = hiding_rig()
    connections = [c.move(c.socket) for c in rig.connect_to_all()]
    expect_kept(connections, resend=False)
    wait_for(lambda: not rig.lb.qlb.counters()["tables.search-bytes"], "the new CIDs to be proven")
    expect_kept(rebind(connections), resend=False)


@scenario(extended=True, source_nat=(False, True), needs=["nft"])
def restart(source_nat):
    """One client has moved before it, and the other moves while qlb is stopped."""
    rig = hiding_rig(source_nat=source_nat)
    before, during, _ = rig.connect_to_all()
    go_on_until_moved(rig, rebind([before]))
    rig.lb.qlbadm("stop")
    rebind([during])
    start(rig)
    expect(hidden_clients(rig), {udp.name(before.socket)}, "the hidden moves after the start")
    expect_kept([before, during], resend=False)
    expect_kept(rebind([before]), resend=False)


@scenario(needs=["nft"])
def strangers_get_nothing():
    """A new address, and CIDs that differ in one bit. The servers answer only where they were."""
    rig = hiding_rig(kinds=(replace(CADDY, cid_length=20, follows=False),) * 2, owner_search=False)
    for _ in rig.families():
        connection = rig.connect()
        strangers = [(rig.socket(), connection.cid)]
        for byte in range(20):
            guess = bytearray(connection.cid)
            guess[byte] ^= 1
            strangers.append((other_port(connection), bytes(guess)))
        for socket, cid in strangers:
            socket.sendto(wire.short(cid), rig.vip)
        for _ in range(3):
            expect_kept([connection], resend=False)
        expect([cid for socket, cid in strangers if udp.is_readable(socket)], [], "the CIDs that drew a reply")
    expect(rig.events("rebinding-hidden"), 0)


@scenario(mode=("nat", XDP_MODES[0]), extended={"mode": XDP_MODES}, needs=["nft", "ethtool"])
def replayed_from_another_port(mode):
    """The real client misses no reply. The other port gets copies only for a moment."""
    rig = hiding_rig(mode)
    connection = rig.connect()
    observer, datagram = other_port(connection), wire.short(connection.cid)
    connection.socket.sendto(datagram, rig.vip)

    def exchange():
        expect_kept([connection], resend=False)
        copies = 0
        while udp.is_readable(observer):
            copies += bool(observer.recv(2048))
        return copies

    def idle_time():
        pin, = (pin for pin in rig.entries("held-pins") if pin["client"] == udp.name(clock.socket))
        return 120000 - pin["expires-ms"]

    def replay():
        observer.sendto(datagram, rig.vip)
        exchange()
        return idle_time() > 4000

    clock = rig.connect()
    wait_for(replay, "longer than a trial")
    assert rig.events("rebinding-hidden"), "the replay was not taken for a move"
    wait_for(lambda: not exchange() and not exchange(), "the copies to end")
    expect(hidden_clients(rig), set(), "the flows that moved")


@scenario(extended=True, needs=["nft"])
def replayed_during_a_long_poll():
    """The server has only acknowledged the request, so the client has had no reason to speak since."""
    rig = hiding_rig()
    connection = rig.connect()
    observer = other_port(connection)

    def replay():
        with rig.counts({"routed.pinned": 1}):
            observer.sendto(wire.short(connection.cid), rig.vip)

    connection.server.kind = replace(ROOTED, answers=())
    replay()
    rig.speak_first(connection)
    wait_until_idle(rig)
    for _ in range(2):
        replay()
        rig.speak_first(connection)


def open_by_hand(rig, client):
    """Return the server's CID of a new connection, on a rig that has no mock servers."""
    cid = wire.unroutable()
    for datagram in wire.initial(), wire.handshake(cid), wire.short(cid):
        rig.route(client, datagram)
    return cid


def beside(rig, client):
    return rig.client.udp((udp.name(client)[0], next(_ports)))


@scenario(lists=("off", "on"), needs=["ethtool"])
def batches(lists):
    """The new port's batch comes from the old port, and a batch of replies goes to both."""
    rig = Rig(hide_rebinding=True)
    rig.router.run("ethtool", "-K", "lb1-front", "tso", "off", "tx-udp-segmentation", "off")
    rig.lb.run("ethtool", "-K", "front", "gro", "on", "rx-udp-gro-forwarding", "on",
               "rx-gro-list", lists)
    for _ in rig.families():
        old = rig.socket()
        cid, new = open_by_hand(rig, old), beside(rig, old)
        datagrams = [wire.short(cid, 1000) for _ in range(4)]
        with rig.counts({"routed.pinned": 4, "events.rebinding-hidden": 1,
                         "events.batch-split": int(lists == "on")}):
            udp.send_batch(new, datagrams, rig.vip)
            arrivals = [rig.arrival_of(datagram) for datagram in datagrams]
        expect({arrival.source for arrival in arrivals}, {udp.name(old)}, "the sources")

        replies = [wire.short(size=1000) for _ in range(3)]
        udp.send_batch(arrivals[0].server, replies, udp.name(old))
        for client in old, new:
            received = [client.recvfrom(2000) for _ in replies]
            expect([(data, source[:2]) for data, source in received],
                   [(reply, rig.vip) for reply in replies], f"the replies at {udp.name(client)}")


def on_two_cpus(keys, *senders):
    """For each key, call both senders at the same moment, each on a CPU of its own."""
    start, children = time.monotonic() + 0.1, []
    for cpu, send in zip(sorted(os.sched_getaffinity(0)), senders):
        if child := os.fork():
            children.append(child)
            continue
        try:
            os.sched_setaffinity(0, {cpu})
            for turn, key in enumerate(keys):
                while time.monotonic() < start + turn * 0.004:
                    pass
                send(key)
            os._exit(0)
        finally:
            os._exit(1)
    expect([os.waitpid(child, 0)[1] for child in children], [0, 0], "the senders' statuses")


@scenario(other=("request", "replies"), exclusive=True)
def on_two_cpus_at_once(other):
    """While a trial begins and the flow moves, another CPU has packets of the same connection."""
    def request(datagram):
        new[datagram].sendto(datagram, rig.vip)

    def reply(datagram):
        first[datagram].server.sendto(answer, first[datagram].source)

    def replies(datagram):
        for _ in range(4):
            reply(datagram)

    def expect_hidden(arrival):
        expected = first[arrival.data]
        expect((arrival.backend, arrival.source), (expected.backend, expected.source),
               "the backend, and the source that it sees")

    def all_have_moved():
        """A packet may be dropped in the race, but none may show the new port."""
        on_two_cpus(first, request, request if other == "request" else replies)
        while rig.has_arrival():
            expect_hidden(rig.receive())
        for datagram in first:
            reply(datagram)
        return len(hidden_clients(rig)) == len(first)

    rig, first, new, answer = Rig(hide_rebinding=True), {}, {}, wire.short()
    for old in [rig.socket() for _ in range(100)]:
        datagram = wire.short(open_by_hand(rig, old))
        first[datagram], new[datagram] = rig.deliver(old, datagram), beside(rig, old)
    wait_for(all_have_moved, "the old ports to be given up")
    for datagram in first:
        request(datagram)
        expect_hidden(rig.receive())

    counters = rig.lb.qlb.counters()
    note(f"{counters['dropped.rebinding-busy']} packets gave way, "
         f"and conntrack refused {counters['dropped.conntrack']}")
    expect(counters["events.rebinding-hidden"], len(first), "the hidden moves")
    expect(counters["tables.held-pins"], 2 * len(first), "the new ports' pins and the index's entries")
    expect(counters["dropped.no-memory"], 0, "the packets dropped for want of memory")


@scenario()
def at_the_pin_limit():
    """A flow that moves takes nothing from another, which is still on trial."""
    def exchange():
        for new, datagram, old in moving:
            arrival = rig.deliver(new, datagram)
            expect(arrival.source, udp.name(old), "the source")
            arrival.server.sendto(wire.short(), arrival.source)
        return len(hidden_clients(rig)) == len(moving)

    # Each connection has its pin, an entry in the index, and a trial.
    rig = Rig(hide_rebinding=True, pin_limit=6)
    moving = [(beside(rig, old), wire.short(open_by_hand(rig, old)), old)
              for old in (rig.socket(), rig.socket())]
    wait_for(exchange, "the old ports to be given up")
    counters = rig.lb.qlb.counters()
    expect((counters["events.pin-evicted"], counters["tables.held-pins"]), (0, 4),
           "the pins that were evicted, and those that are left")


@scenario()
def replayed_from_a_busy_port():
    """That port's own connection keeps it, and the replayed one can still move elsewhere."""
    rig = Rig(hide_rebinding=True)
    for _ in rig.families():
        first = rig.socket()
        busy = beside(rig, first)
        cid, busy_cid = open_by_hand(rig, first), open_by_hand(rig, busy)
        with rig.counts({"routed.pinned": 3, "events.rebinding-hidden": 0}):
            for client, dcid in (busy, cid), (busy, busy_cid), (first, cid):
                rig.route(client, wire.short(dcid))
        expect(rig.deliver(beside(rig, first), wire.short(cid)).source, udp.name(first),
               "the source after a move")


@scenario()
def only_recent_cids_are_followed():
    """However often a connection changes its CID, it has one pin and four entries in the index."""
    rig = Rig(hide_rebinding=True)
    for _ in rig.families():
        client = rig.socket()
        with rig.counts({"tables.held-pins": 5}, others=True):
            cids = [open_by_hand(rig, client)] + [wire.unroutable() for _ in range(11)]
            for cid in cids:
                rig.route(client, wire.short(cid))
        with rig.counts({"routed.hashed": 1, "events.rebinding-hidden": 0}):
            rig.route(beside(rig, client), wire.short(cids[-5]))
        expect(rig.deliver(beside(rig, client), wire.short(cids[-4])).source, udp.name(client),
               "the source after a move")


@scenario()
def off_by_default():
    rig = stock_rig("nat", (ROOTED,) * 3)
    connections = rebind(rig.connect_to_all())
    expect(unanswered(connections, patience=1), connections)

    host = sample_host()
    write_file(edited("    cid-layouts:", "    mode: direct\n    hide-rebinding: true\n    cid-layouts:"))
    for command in "apply qlb.yaml", "apply --check qlb.yaml":
        expect_failure(host, command, 1, "qlb.yaml:", "hide-rebinding needs mode nat")


def curl_downloads(server, count, **settings):
    net = Network()
    serve_stock(net, server)
    net.apply(hide_rebinding=True, **settings)
    expect(download_across_port_change(net, count), count, f"the whole downloads from {server}")
    note(f"curl: {count} of {count} downloads from {server} survive a change of port")


@scenario(needs=["nginx", "curl", "nft"])
def curl_sample():
    curl_downloads("nginx-workers", 2, source_nat=True)


@scenario(server=("nginx-workers", "haproxy"), extended=True, peers={"server": ("haproxy",)},
          needs=["nginx", "curl", "nft"], timeout=240)
def curl_20(server):
    curl_downloads(server, 20)
