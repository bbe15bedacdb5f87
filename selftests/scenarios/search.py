# SPDX-License-Identifier: GPL-2.0-only
"""Owner search, with mock servers. search_traps.py and search_harm.py have the ways in which it could do harm."""

import errno
import itertools
import os
import resource
import time
from dataclasses import replace

from harness import NetlinkError, Rig, endpoint, expect, machine, note, scenario, udp, wait_for, wire
from harness.admin import edited, expect_failure, sample_host, write_file
from harness.crowd import repeating
from harness.mock_quic import (CADDY, NGINX, NGTCP2, RETRANSMISSION, Connection, Server, StockRig,
                               expect_kept, expect_no_reset, unanswered)
from harness.network import BACK, DEFAULT, FRONT, MASQUERADE, ROUTER, STATEFUL_FIREWALL, wait_for_links
from harness.routing import filter_bridges

SEARCHING = "nat", "nat+masquerade", "stateless-nat", "stateless-nat+fast"
SEARCH_BYTES = 16 << 20


def stock_rig(mode="nat", *arguments, **settings):
    rig = StockRig(mode.removesuffix("+masquerade"), *arguments, **settings)
    if rig.mode == "nat":
        rig.lb.nft(STATEFUL_FIREWALL + MASQUERADE * mode.endswith("masquerade"))
    return rig


def wait_for_searches_to_end(rig):
    wait_for(lambda: not rig.lb.qlb.counters()["tables.search-bytes"], "the searches to end")


def wait_until_idle(rig):
    """For as long as a NAT would leave a port alone before it gives that to another."""
    wait_for(lambda: all(pin["expires-ms"] < 116500 for pin in rig.entries("held-pins")), "the flows to idle")


@scenario(mode=SEARCHING, core={"mode": ("nat+masquerade", "stateless-nat+fast")},
          extended={"mode": ("stateless-nat",)})
def migration(mode):
    """The servers differ in their CIDs' length and in their resets, and share a reset key."""
    rig = stock_rig(mode)
    for _ in rig.families():
        connections = rig.connect_to_all(2)
        expect(rig.traits("cid-length"), {"be1": 20, "be2": 4, "be3": 18})
        for new_cid, size in (True, 1200), (False, 40), (True, 64):
            found = rig.events("search-found")
            expect_kept([c.move_away(new_cid=new_cid) for c in connections], size=size)
            expect(rig.events("search-found"), found + len(connections), "the searches that found")

        for connection in connections:
            explained = rig.explain(client=udp.name(connection.socket), cid=connection.cid)
            expect((explained["routed"], explained["backend"]), ("searched", connection.backend))
        with rig.counts({"routed.searched": len(connections)}, others=True):
            expect_kept(connections, resend=False)
    expect(sum("searched" in entry for entry in rig.entries("held-pins")), 36, "the searches' pins")
    expect(rig.events("no-owner") + rig.events("search-void"), 0)
    wait_for(lambda: rig.traits("stray-answer") == {"be1": "reset", "be2": "silence", "be3": "reset"},
             "the backends' answers to be known")


@scenario(server=("nginx", "caddy"))
def needs_no_retransmission(server):
    """A search holds the client's packet and asks at once. Only a loaded machine makes one slow."""
    rig = stock_rig("nat", ({"nginx": NGINX, "caddy": CADDY}[server],) * 3)
    connection, times = rig.connect(), []
    for _ in range(10):
        connection.move_away()
        start = time.monotonic()
        expect_kept([connection], resend=False)
        times.append(time.monotonic() - start)
    expect(rig.events("search-found"), 10, "the searches that found")
    assert min(times) < RETRANSMISSION, times


@scenario()
def lone_probe():
    """After a rebinding, quic-go answers an acknowledgement with one probe, and both then wait."""
    rig = stock_rig("nat", (CADDY, CADDY, NGINX))
    connections = rig.connect_to_all()[:2]
    expect(set(rig.traits("stray-answer").values()), {"unknown"}, "the backends' answers")
    connections[0].move_away(new_cid=False)
    connections[1].move_home()
    expect_kept(connections, resend=False, size=34)
    expect(rig.events("search-found"), 2, "the searches that found")


@scenario()
def settings():
    host = sample_host()
    for mode in "direct", "ipip", "gue", "handoff":
        write_file(edited("    cid-layouts:", f"    mode: {mode}\n    owner-search: true\n    cid-layouts:"))
        for command in "apply qlb.yaml", "apply --check qlb.yaml":
            expect_failure(host, command, 1, "qlb.yaml:5", "replies, which this mode never sees")
    with NetlinkError.expected(errno.ERANGE):
        host.qlb.request("service-set", {"name": "web", "search-budget": 65535})


@scenario(exclusive=True)
def traced():
    rig = stock_rig()
    connection = rig.connect_to_all()[0].move_away()
    steps = rig.explain(client=udp.name(connection.socket), cid=connection.cid)["step"]
    expect([step["rule"] for step in steps[-2:]], ["searched", "hashed"])
    with machine.tracing("qlb_search", "qlb_route") as read_trace:
        expect_kept([connection])
        expect_kept([connection])
        trace = "\n".join(read_trace())
    assert "result=search-found backend=be1" in trace and "rule=searched backend=be1" in trace, trace


@scenario()
def mixed_with_routable_cids():
    """A server with an ID is never asked, and its resets stay away when it is the hashed one."""
    rig = stock_rig("nat", (NGINX, NGINX, replace(NGINX, cid_length=17)))
    rig.backends[2].config["server-id"] = rig.backends[2].server_id
    rig.apply(cid_layouts=[{"config-id": 1, "server-id-length": 4, "nonce-length": 12,
                            "key-file": str(rig.key_file)}])
    one, two, _ = rig.connect_to_all()
    routable = rig.mocks["be3"]
    routable.received.clear()
    expect_kept([one.move(rig.socket_hashed_to("be2")), two.move(rig.socket_hashed_to("be1"))])
    expect(routable.received, [], "what the routable server was sent")
    expect_kept([c.move(rig.socket_hashed_to("be3")) for c in (one, two)])


@scenario(needs=["nft"])
def error_of_a_backend_that_was_not_asked():
    """It is about another connection on the tuple, so the search lets it through."""
    rig = stock_rig("nat", (NGINX, NGINX, NGINX))
    routable = rig.backends[2]
    routable.config["server-id"] = routable.server_id
    rig.apply(cid_layouts=[{"config-id": 1, "server-id-length": 4, "nonce-length": 12,
                            "key-file": str(rig.key_file)}])
    routable.nft("""table inet down {
        chain down { type filter hook input priority 0; udp dport 8443 reject; }
    }""")
    connection = rig.connect("be1").move(rig.socket_hashed_to("be2"))
    expect_kept([connection])
    client = udp.set_options(connection.socket, report_errors=1)
    client.sendto(datagram := rig.short(routable), rig.vip)
    error = udp.read_error(client)
    expect((error.errno, error.destination, error.data), (errno.ECONNREFUSED, rig.vip, datagram))


@scenario()
def all_draining():
    """With no backend for the hash, the owner is still found."""
    rig = stock_rig()
    connections = [c.move(rig.socket()) for c in rig.connect_to_all()]
    for backend in rig.backends:
        backend.config["state"] = "draining"
    rig.apply()
    expect_kept(connections)


@scenario(place=("loopback-backends", "local-client", "bridge", "vrf"), mode=("nat", "stateless-nat"),
          extended={"mode": ("stateless-nat",)})
def held_packets_resume(place, mode):
    """A held packet goes on from where it was taken: whichever hook, and whichever kind of link."""
    rig = stock_rig(mode)
    if place == "loopback-backends":
        rig.add_local_backends(("127.0.0.1", "::1") if mode == "nat" else rig.lb.back_addr.values())
    elif place == "local-client":
        rig.client = rig.lb
        rig.client_address = lambda number: rig.lb.addr[rig.family]
        rig.socket = lambda: rig.lb.udp((rig.lb.addr[rig.family], 0))
        rig.socket_hashed_to = lambda *names: wait_for(
            lambda: (s := rig.socket()) and rig.explain(client=udp.name(s))["backend"] in names and s,
            "a port with that hash")
    elif place == "vrf":
        rig.lb.sysctl({"net.ipv6.conf.all.keep_addr_on_down": 1})
        rig.lb.ip("link add blue up type vrf table 7", "link set front master blue",
                  "link set back master blue",
                  *(f"route add {network} via {FRONT.host(ROUTER)[family]} vrf blue"
                    for family, network in DEFAULT.items()))
        wait_for_links(rig.lb, "front", "back")
    else:
        filter_bridges(rig.lb)
        for link, subnet in ("front", FRONT), ("back", BACK):
            rig.lb.ip(f"address flush dev {link}", f"link add br-{link} type bridge mcast_snooping 0",
                      f"link set {link} master br-{link}", *subnet.join(f"br-{link}", 1))
        rig.lb.ip(*FRONT.route(DEFAULT, ROUTER))
        wait_for_links(rig.lb, "br-front", "br-back")
    for _ in rig.families():
        expect_kept([c.move_away() for c in rig.connect_to_all()])


@scenario(mode=("nat", "stateless-nat+fast"), extended={"mode": ("stateless-nat+fast",)})
def batches(mode):
    rig = stock_rig(mode, (NGINX, NGINX, NGINX))
    connection = rig.connect_to_all()[0].move_away()
    udp.send_batch(connection.socket, [wire.short(connection.cid, 500) for _ in range(6)], rig.vip)
    wait_for(lambda: rig.events("search-found"), "the search to end")
    expect_kept([connection])
    expect({len(data) for mock in rig.mocks.values() for data in mock.received}, {64, 500})


@scenario(move=("home", "away"))
def batch_of_replies(move):
    """Its datagrams are weighed one by one, and all arrive. The winner's next batch stays whole."""
    rig = stock_rig("nat", (NGINX, CADDY))
    connection = rig.connect_to_all()[0]
    connection.server.kind = replace(NGINX, answers=())
    client = (connection.move_home() if move == "home" else connection.move_away()).socket
    client.sendto(request := wire.short(connection.cid), rig.vip)
    wait_for(lambda: request in connection.server.received, "the owner to be asked")
    for first in 1, 0:
        replies = [wire.short(size=500) for _ in range(4)]
        with rig.counts({"events.batch-split": first, "events.search-found": first}, others=True):
            udp.send_batch(rig.backends[0].servers[rig.family], replies, udp.name(client))
            expect({client.recv(2000) for _ in replies}, set(replies), "the replies")
    expect(rig.explain(client=udp.name(client), cid=connection.cid)["backend"], "be1")


@scenario()
def silence_is_unlearned():
    """A server that ignored others' CIDs now resets them, after the search has ended."""
    rig = stock_rig("nat", (NGINX, NGINX, CADDY))
    connection = rig.connect_to_all()[0]
    rig.report_traits()
    expect(rig.traits("stray-answer")["be3"], "silence")
    rig.mocks["be3"].kind = replace(CADDY, stray="reset", delay=0.5)
    expect_kept([connection.move(rig.socket_hashed_to("be2"))])
    wait_for(lambda: rig.traits("stray-answer")["be3"] != "silence", "the silence to be doubted")
    expect_kept([connection])


@scenario()
def greased():
    """Without the fixed bit a packet is another protocol's, until the backend's clients grease it."""
    rig = stock_rig("nat", (NGINX, NGINX))
    one, _ = rig.connect_to_all()
    home, first_cid = one.socket, one.cid
    one.move_away()
    with rig.counts({"events.search-started": 0, "routed.hashed": 1}, others=True):
        one.socket.sendto(wire.greased(wire.short(one.cid)), rig.vip)

    home.sendto(wire.greased(wire.short(first_cid)), rig.vip)
    wait_for(lambda: rig.traits("greases")["be1"], "the greasing to be seen")
    one.move_away()
    one.socket.sendto(wire.greased(wire.short(one.cid)), rig.vip)
    wait_for(lambda: rig.events("search-found"), "the search to end")


@scenario(kind=("nginx", "caddy"), learn=(False, True),
          extended={"learn": (True,), "kind": ("caddy",)})
def port_is_reused(kind, learn):
    """A connection rebinds onto the idle tuple of one that has closed, whose pin is still there."""
    rig = stock_rig("nat", [{"nginx": NGINX, "caddy": CADDY}[kind]] * 3,
                    **{"cid_table": {"length": 4, "learn": True}} if learn else {})
    cases = [(rig.connect_to_all(), rig.connect_to_all()) for _ in rig.families()]
    wait_until_idle(rig)
    for closed, victims in cases:
        for old, victim in zip(closed, victims[1:] + victims[:1]):
            old.server.cids.remove(old.cid)
            victim.move(old.socket, new_cid=False)
        expect_kept(victims)
    expect(rig.lb.qlb.counters()["routed.learned"], 6 * learn)


@scenario()
def several_connections_move_in_turn():
    """From one socket to another, though they belong to different backends."""
    rig = stock_rig("nat", (NGINX, NGINX, NGINX))
    connections, socket = rig.connect_to_all(), rig.socket()
    for connection in connections:
        expect_kept([connection.move(socket)])
    with rig.counts({"events.search-started": 0}, others=True):
        for connection in 2 * connections:
            expect_kept([connection])


@scenario()
def many_handshakes_on_a_tuple():
    rig = stock_rig("nat", (NGINX, NGINX))
    first = rig.connect_to_all()[0]
    for connection in 3 * [Connection(rig, first.socket) for _ in range(12)]:
        expect_kept([connection])
    expect(rig.events("search-started"), 0, "the searches for CIDs that a handshake showed")


@scenario(mode=("nat", "stateless-nat"), extended={"mode": ("stateless-nat",)})
def pins_are_gone(mode):
    """The pool has changed too. The connections are pinned again, and so outlast a drain."""
    rig = stock_rig(mode)
    connections = rig.connect_to_all(4)
    rig.backends[0].config["weight"] = 20
    rig.forget_everything()
    if mode == "nat":
        rig.report_traits()
    else:
        # The operator has said that all speak QUIC, and handshakes would soon give the rest.
        connections = [c for c in connections if c.server.kind is not CADDY]
    expect_kept(connections)
    for backend in rig.backends[1:]:
        rig.set_state(backend, "draining")
    with rig.counts({"routed.searched": len(connections)}, others=True):
        expect_kept(connections, resend=False)


@scenario()
def idle_past_flow_timeout():
    rig = stock_rig(flow_timeout="1s", handshake_timeout="1s")
    connections = rig.connect_to_all(2)
    wait_for(lambda: not rig.entries("held-pins") + rig.entries("handshake-pins"), "the pins to go")
    rig.apply(flow_timeout=None, handshake_timeout=None)
    rig.set_state(rig.backends[0], "draining")
    expect_kept(connections)
    expect(sorted(entry["backend"] for entry in rig.entries("held-pins")),
           [c.backend for c in connections], "the pins")


@scenario(timeout=180)
def replies_are_lost():
    """30% of them, and no search picks wrongly."""
    rig = stock_rig("nat", [replace(kind) for kind in (NGINX, NGINX, CADDY, NGTCP2)])
    connections = rig.connect_to_all(6)
    for mock in rig.mocks.values():
        mock.kind.loss = 0.3
    for size in 64, 1200, 64, 1200:
        expect_kept([c.move(rig.socket()) for c in connections], size=size)
        pins = {tuple(entry["client"]): entry["backend"] for entry in rig.entries("held-pins")
                if "searched" in entry}
        expect([pins[udp.name(c.socket)] for c in connections], [c.backend for c in connections])
    expect(rig.events("search-void"), 0)
    note(f"{rig.events('search-found')} searches, {rig.events('search-copy')} copies")


# Alone, since a hashed backend that is stalled until all others have answered is taken for the owner.
@scenario(kind=("nginx", "mixed"), extended=True, exclusive=True)
def nobody_owns_it(kind):
    """The sender gets the hashed backend's resets, and never more than it has sent packets."""
    small = replace(NGINX, reset_size=43)
    rig = stock_rig("nat", (small, small, small if kind == "nginx" else CADDY))
    lone, stubborn, scattered, _ = [*rig.connect_to_all(), rig.connect()]
    for connection in lone, stubborn, scattered:
        connection.move(rig.socket_hashed_to("be1")).cid = os.urandom(20)
    lone.send()
    expect(unanswered([stubborn], patience=4), [stubborn])
    # These come last, because they stall the hashed backend.
    for _ in range(50):
        scattered.socket.sendto(wire.short(), rig.vip)
    wait_for_searches_to_end(rig)

    for connection in lone, stubborn, scattered:
        connection.read()
    expect(len(lone.resets), int(kind == "nginx"), "the resets for a packet that an owner might ignore")
    assert 0 < len(stubborn.resets) <= 21 and len(scattered.resets) <= 50
    expect({reset[2] for c in (lone, stubborn, scattered) for reset in c.resets}, {1}, "their senders")
    assert rig.events("no-owner") >= 3
    assert not any("searched" in entry for entry in rig.entries("held-pins"))


@scenario(sources=("many", "one-prefix"), extended={"sources": ("many",)}, timeout=180)
def flood(sources):
    budget = 40
    rig = stock_rig("nat+masquerade", (CADDY, CADDY, NGINX), search_budget=budget)
    established = rig.connect_to_all(2)
    junk, count = wire.short(size=1200), 8000 if sources == "many" else 250
    start = time.monotonic()
    flooding = rig.flood(junk, count, pause_us=200)
    most = 0
    while flooding.poll() is None or not most:
        expect_kept(established + [rig.connect()])
        most = max(most, rig.lb.qlb.counters()["tables.search-bytes"])
    if sources == "one-prefix":
        expect_kept([c.move_away() for c in established])
    wait_for_searches_to_end(rig)

    copies, seconds = rig.events("search-copy"), time.monotonic() - start
    arrived = sum(mock.received.count(junk) for mock in rig.mocks.values())
    note(f"{count} packets drew {copies} copies in {seconds:.0f} s, and held up to {most} bytes")
    assert 0 < copies <= 2 * budget * ((1 + seconds) if sources == "many" else 2)
    assert arrived <= count + copies and most <= SEARCH_BYTES and rig.events("search-over-budget")
    expect_no_reset(established)


def large_rig(size):
    """All the servers are on the first backend's host."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
    rig = stock_rig("nat", (NGINX,))
    host, rig.mocks = rig.backends[0], {}
    for number in range(size):
        rig.mocks[f"s{number}"] = Server(number % 256, (NGINX, CADDY)[number % 2])
        rig.serve(f"s{number}", host, (host.addr["ipv4"], 9000 + number))
    rig.apply(listen=endpoint(rig.vip), backends={
        name: {"address": endpoint((host.addr["ipv4"], 9000 + number))}
        for number, name in enumerate(rig.mocks)})
    rig.report_traits()
    return rig


@scenario(size=(200, 1000), extended={"size": (1000,)})
def large_pool(size):
    rig = large_rig(size)
    host = rig.backends[0]
    connections = rig.connect_on([rig.socket() for _ in range(8)])
    for connection in connections:
        expect_kept([connection.move(rig.socket())], interval=1)

    # After a pool change, the hash's second choice is the owner, and is asked first.
    rig.mocks["new"] = Server(size % 256, NGINX)
    rig.serve("new", host, (host.addr["ipv4"], 8999))
    rig.service["backends"]["new"] = {"address": endpoint((host.addr["ipv4"], 8999)), "weight": 60000}
    connection = rig.connect()
    rig.forget_everything()
    rig.report_traits()
    rig.arrivals.clear()
    expect_kept([connection], resend=False)
    expect(rig.events("search-found"), 1)
    expect(next(name for name, data in rig.arrivals if name != "new" and data[1:].startswith(connection.cid)),
           connection.backend, "the first backend to get a copy")


@scenario(extended=True)
def two_move_in_a_large_pool():
    """To one socket. Their owners are asked late, when a search has had to forget others."""
    rig = large_rig(200)
    names = list(rig.lb.qlb.backends())
    connections = rig.connect_on([rig.socket_hashed_to(*names[start:start + 40])
                                  for start in (120, 160)])
    socket = rig.socket_hashed_to(*names[:40])
    for connection in connections:
        expect_kept([connection.move(socket)], interval=1)
    for connection in connections:
        expect_kept([connection])
        expect(rig.explain(client=udp.name(socket), cid=connection.cid)["backend"],
               connection.backend)


@scenario(hashed=("caddy", "nginx"), extended=True)
def second_try_in_a_large_pool(hashed):
    """The owner ignores an acknowledgement, and is found when the client sends a request."""
    rig = large_rig(200)
    nginx, caddy = ([name for name in rig.lb.qlb.backends() if rig.mocks[name].kind is kind]
                    for kind in (NGINX, CADDY))
    connection, = rig.connect_on([rig.socket_hashed_to(*nginx[:30])])
    connection.move(rig.socket_hashed_to(*{"nginx": nginx, "caddy": caddy}[hashed][30:]))
    connection.server.kind = replace(NGINX, answers=())
    connection.send()
    wait_for(lambda: rig.events("no-owner"), "the search to fail")
    connection.server.kind = NGINX
    expect_kept([connection], interval=1)
    expect(rig.events("search-found"), 1, "the searches that found")


@scenario(witness=("traffic", "qlbd"))
def cids_do_not_decode(witness):
    """The file has a layout and server IDs, but the servers are still stock."""
    rig = stock_rig("nat", (NGINX, NGINX, NGINX))
    for backend in rig.backends:
        backend.config["server-id"] = backend.server_id
    rig.apply(cid_layouts=[{"config-id": 0, "server-id-length": 4, "nonce-length": 12,
                            "key-file": str(rig.key_file)}])
    connections = rig.connect_to_all(3)
    if witness == "qlbd":
        rig.forget_everything()
        rig.report_traits()
        rig.lb.qlb.request("health-set", {"service": "web", "report": [
            {"backend": name, "cid-check": "wrong-key"} for name in rig.mocks]})
    expect_kept([c.move_away() for c in connections])


@scenario(extended=True, exclusive=True, timeout=180)
def failover_after_pool_change():
    """The budget is to these connections as the default is to the 100,000 of sizing.md, or less."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))
    rig = stock_rig("nat", (CADDY,) * 4, search_budget=30)
    pool = dict(rig.service["backends"])
    rig.apply(backends={name: pool[name] for name in ("be1", "be2", "be3")})
    connections = [c for _ in range(40) for c in rig.connect_on([rig.socket() for _ in range(100)])]
    rig.service["backends"] = pool
    rig.forget_everything()
    rig.report_traits()
    start = time.monotonic()
    expect_kept(connections, patience=30, interval=2)
    note(f"{len(connections)} connections kept in {time.monotonic() - start:.0f} s, "
         f"with {rig.events('search-copy')} copies")


@scenario()
def removed_layout_is_noticed():
    """Short headers that find no owner are counted apart from new connections."""
    rig = Rig()
    datagram = rig.short(rig.backends[0])
    rig.apply("--force", cid_layouts=None)
    with rig.counts({"routed.hashed": 2, "events.no-owner": 1}):
        rig.deliver(rig.socket(), datagram)
        rig.deliver(rig.socket(), wire.initial())


@scenario(stress=True, mode=("nat+masquerade", "stateless-nat+fast"), timeout=400,
          extended={"mode": ("stateless-nat+fast",)})
def during_pool_changes(mode):
    """For the debug kernel. In the end the service goes with searches under way."""
    def change():
        rig.apply(backends=pool | spare)
        rig.apply("--force", backends=pool, search_budget=500)
        rig.set_state(rig.backends[1], "draining")
        rig.set_state(rig.backends[1], "active")

    def start_searches():
        rig.flood(wire.short(), 50, first=next(sources)).wait()
        return rig.lb.qlb.counters()["tables.search-bytes"]

    sources = itertools.count(4097, 256)
    rig = stock_rig(mode, (NGINX, CADDY, NGTCP2, NGINX))
    pool = dict(rig.service["backends"])
    connections = rig.connect_to_all()[:3]
    spare = {"be4": pool.pop("be4")}
    with repeating(change) as another_round:
        for number in range(6):
            rig.flood(wire.short(), 20, first=1 + 256 * number)
            # A search that a change interrupts may let a reset through, so none is looked for.
            expect(unanswered([c.move(rig.socket()) for c in connections], patience=60), [])
        another_round()
    # Not one for each move: a change may end a search whose owner has already answered.
    assert rig.events("search-found")
    wait_for(start_searches, "searches to be under way")
    rig.lb.qlb.request("service-del", {"name": "web"})
