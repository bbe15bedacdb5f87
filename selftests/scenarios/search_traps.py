# SPDX-License-Identifier: GPL-2.0-only
"""Owner search is on by default, so it must keep whatever the hash alone keeps.

Each scenario runs its case twice: with "owner-search: false", and then with no setting.
"""

import os
from dataclasses import replace

from harness import Rig, expect, scenario, udp, wait_for, wire
from harness.mock_quic import (CADDY, NGINX, NGTCP2, Connection, Kind, StockRig, expect_kept,
                               expect_no_reset, unanswered)
from harness.network import BACK, MORE_CLIENTS, ROUTER

from .search import stock_rig, wait_for_searches_to_end


def both_ways(rig):
    """Yield whether the service now searches."""
    rig.apply(owner_search=False)
    yield False
    rig.apply(owner_search=None)
    yield True


def shorts_received(rig):
    return {name: len(mock.received) for name, mock in rig.mocks.items()}


def port_hashed_home(rig, connection):
    host = udp.name(connection.socket)[0]
    return next(port for port in range(41000, 42000)
                if rig.explain(client=(host, port))["backend"] == connection.backend)


@scenario()
def not_quic():
    """Each request runs on one backend, even where the server echoes what looks like a handshake."""
    rig = Rig(applied=False)
    for backend in rig.backends:
        del backend.config["server-id"]
    rig.apply(cid_layouts=None)
    for _ in both_ways(rig):
        for _ in range(12):
            client = rig.socket()
            cid = os.urandom(8)
            for datagram in (wire.initial(cid, scid=cid), wire.handshake(cid, scid=cid),
                             wire.short(cid), wire.short(), b"\0" + os.urandom(50)):
                arrival = rig.deliver(client, datagram)
                arrival.server.sendto(arrival.data, arrival.source)
                expect(client.recv(2048), arrival.data, "the echo")
    expect(rig.lb.qlb.counters()["events.search-started"], 0)
    rig.expect_silence()


@scenario()
def replies_go_around():
    """Only the operator can say that stateless-nat sees all replies."""
    rig = StockRig("stateless-nat", owner_search="auto")
    connections = rig.connect_to_all()
    rig.report_traits()
    for backend in rig.backends:
        backend.ip(*BACK.route(MORE_CLIENTS, ROUTER))
    for _ in both_ways(rig):
        for connection in connections:
            connection.move_home().send()
            assert connection.socket.recv(2048)[2] == connection.server.number
    expect(rig.events("search-started"), 0)


@scenario()
def empty_cids():
    """Such a server owns whatever comes, and so is not asked."""
    rig = stock_rig("nat", (NGINX, NGINX, Kind(0)))
    one, two, bare = rig.connect_to_all()
    for searches in both_ways(rig):
        expect_kept([c.move_home() for c in (one, two, bare)])
        if searches:
            expect_kept([one.move(rig.socket_hashed_to("be2"))])
            wait_for_searches_to_end(rig)
            expect([data for data in bare.server.received if one.cid in data], [], "the copies to that server")


@scenario()
def failover():
    """The hashed backend proves itself, and is simply used once the budget is spent."""
    rig = stock_rig("nat", (NGINX, NGINX, NGINX), search_budget=1)
    connections = rig.connect_to_all(20)
    for searches in both_ways(rig):
        rig.forget_everything()
        rig.report_traits()
        expect_kept(connections)
        if searches:
            assert rig.events("search-found") and rig.events("search-copy") <= 12

    # The clients share a prefix, whose share this junk now spends.
    for _ in range(40):
        rig.socket().sendto(wire.short(), rig.vip)
    wait_for(lambda: rig.events("search-over-budget"), "the budget to be spent")
    expect_kept([c.move(rig.client.udp((udp.name(c.socket)[0], port)), new_cid=False)
                 for c in connections[::10] for port in [port_hashed_home(rig, c)]])


@scenario()
def cold_standby():
    """A reset of 1,200 bytes does not win, though its sender was never seen to reset."""
    big = replace(NGINX, reset_size=1200)
    rig = stock_rig("nat", (big, big, replace(NGINX, answers=(1200,))))
    connection = rig.connect("be3")
    for searches in both_ways(rig):
        rig.forget_everything()
        rig.report_traits(strays=False)
        expect_kept([connection.move_home()], size=1200)
        if searches:
            expect_kept([connection.move_away()], size=1200)


@scenario()
def silence_was_seen():
    """Then one full-sized reply is enough, and the client need not send again."""
    rig = stock_rig("nat", (NGINX, CADDY))
    one, two = rig.connect_to_all()
    for _ in both_ways(rig):
        expect_kept([one.move_home(), two.move_home()])
    rig.report_traits()
    expect_kept([two.move_away()], resend=False)


@scenario(mode=("nat", "nat+masquerade", "stateless-nat"),
          extended={"mode": ("nat", "stateless-nat")})
def late_resets(mode):
    """They come after the search has ended, and after their conntrack entries have gone."""
    slow = replace(NGINX, delay=1.5)
    rig = stock_rig(mode, (slow, slow, NGINX))
    connection = rig.connect_to_all()[2]
    rig.apply(owner_search=False)
    expect_kept([connection.move_home()])
    rig.apply(owner_search=None if rig.mode == "nat" else True)
    expect_kept([connection.move_away()])
    dropped = rig.lb.qlb.counters()["dropped.not-owner"]
    rig.lb.run("conntrack", "-F")
    wait_for_searches_to_end(rig)
    expect_no_reset([connection])
    counters = rig.lb.qlb.counters()
    assert counters["dropped.not-owner"] + counters["dropped.orphan-reply"] > dropped


@scenario()
def copies_take_no_entry_from_a_connection():
    """Under source NAT an evicted connection could come back with another port."""
    rig = stock_rig("nat+masquerade", (NGINX, NGINX, CADDY), flow_limit=7)
    connections = rig.connect_to_all(2)
    for searches in both_ways(rig):
        expect_kept(connections)
        before = set(map(str, (line.split()[3:] for line in rig.conntrack("-u", "ASSURED"))))
        junk = rig.socket()
        for _ in range(3):
            junk.sendto(wire.short(connections[0].cid[::-1]), rig.vip)
        wait_for(lambda: rig.events("search-copy") if searches else rig.events("no-owner"), "the junk")
        expect(set(map(str, (line.split()[3:] for line in rig.conntrack("-u", "ASSURED")))), before)
    expect(len(before), len(connections), "the assured entries")


@scenario()
def copies_do_not_delay_a_drain():
    rig = stock_rig()
    one = rig.connect_to_all()[0]
    rig.set_state(rig.backends[2], "draining")
    before, asked = rig.lb.qlb.backends()["be3"], shorts_received(rig)["be3"]
    for searches in both_ways(rig):
        expect_kept([one.move(rig.socket_hashed_to("be2" if searches else "be1"))])
    wait_for(lambda: shorts_received(rig)["be3"] > asked, "a copy")
    after = rig.lb.qlb.backends()["be3"]
    assert after["idle-ms"] >= before["idle-ms"]
    expect(after["traffic"], before["traffic"], "the draining backend's traffic")
    rig.lb.qlbadm("backend", "drain", "web", "be3", "--wait", "--quiet-for", f"{before['idle-ms'] + 1}ms")


@scenario()
def pin_table_is_full():
    rig = stock_rig("nat", (NGINX, NGINX), pin_limit=2)
    connections = rig.connect_to_all()
    for _ in both_ways(rig):
        for connection in connections:
            connection.move_home()
        for _ in range(3):
            expect_kept(connections)
    expect(rig.events("search-started"), 0)
    assert rig.events("search-over-budget")


@scenario(extended=True)
def failures_are_remembered():
    """A client that nobody answers draws copies ever more rarely."""
    rig = stock_rig("nat", (CADDY, CADDY))
    orphan = rig.connect_to_all()[0].move_home()
    orphan.server.cids.clear()
    wait_for(lambda: unanswered([orphan], patience=0.5) and rig.events("no-owner") == 4,
             "four searches to fail", 60)
    # The last waited longer than it lasted.
    assert rig.events("search-copy") <= 3 * 16, rig.events("search-copy")


@scenario(owner=("quick", "slow"))
def two_pass_for_the_owner(owner):
    """A server with random reset tokens does. The search is void, and the hash stands."""
    rig = stock_rig("nat", (replace(NGINX), replace(NGINX, stray="erratic")))
    connection = rig.connect_to_all()[0]
    for searches in both_ways(rig):
        connection.move_home()
        if owner == "slow" and searches:
            # The owner ignores the first packets, as it would bare acknowledgements.
            connection.server.kind.answers = ()
            for _ in range(3):
                connection.send()
            wait_for(lambda: rig.events("search-found"), "the wrong backend to win")
            connection.server.kind.answers = NGINX.answers
        expect(unanswered([connection]), [])
        if owner == "slow" and searches:
            expect(rig.events("search-void"), 1)
        expect(rig.explain(client=udp.name(connection.socket), cid=connection.cid)["backend"], "be1")

    rig.report_traits()
    assert "searchable" not in rig.lb.qlb.backends()["be2"]


@scenario(kind=("nginx", "ngtcp2", "caddy"), extended={"kind": ("ngtcp2", "caddy")})
def the_only_reply(kind):
    """Neither side sends again."""
    kind = replace({"nginx": NGINX, "ngtcp2": NGTCP2, "caddy": CADDY}[kind], answers=(300,))
    rig = stock_rig("nat", (kind, NGINX, CADDY))
    connection = rig.connect_to_all()[0]
    for _ in both_ways(rig):
        expect_kept([connection.move_home()], resend=False)


@scenario()
def only_an_acknowledgement():
    """The owner says nothing, and the hashed backend's reset must still not be released."""
    rig = stock_rig("nat", (NGTCP2, replace(NGINX)))
    connection = rig.connect_to_all()[1].move_away()
    connection.server.kind.answers = ()
    connection.send()
    wait_for(lambda: rig.events("no-owner"), "the search to fail")
    connection.server.kind.answers = NGINX.answers
    expect_kept([connection])


@scenario(refuser=("backend", "balancer"))
def a_copy_is_refused(refuser):
    """The "port unreachable" would end the connection in some clients."""
    rig = stock_rig("nat", (NGINX, CADDY, CADDY))
    connection = rig.connect_to_all()[0].move(rig.socket_hashed_to("be2"))
    host, hook = (rig.backends[2], "input") if refuser == "backend" else (rig.lb, "forward")
    host.nft(f"""table inet down {{
        chain down {{ type filter hook {hook} priority -1; ip daddr 10.0.0.13 reject; }}
    }}""")
    udp.set_options(connection.socket, report_errors=1)
    expect_kept([connection])
    wait_for(lambda: rig.lb.qlb.counters()["dropped.not-owner"], "the error to be dropped")
    assert not udp.has_error(connection.socket)


@scenario()
def junk_on_a_live_tuple():
    """Whoever knows a connection's address and port cannot have its replies held back."""
    rig = stock_rig("nat", (CADDY, CADDY))
    connection = rig.connect_to_all()[0]
    for _ in both_ways(rig):
        for _ in range(100):
            connection.socket.sendto(wire.short(os.urandom(20)), rig.vip)
        connection.server.kind = replace(CADDY, answers=(100,))
        with rig.counts({"dropped.not-owner": 0}, others=True):
            for _ in range(30):
                expect_kept([connection], resend=False)


@scenario()
def a_new_connection_follows_junk():
    """From the same port, and its replies are not taken for resets."""
    rig = stock_rig("nat", (CADDY, CADDY))
    rig.connect_to_all()
    for _ in both_ways(rig):
        client = rig.socket()
        for _ in range(100):
            client.sendto(wire.short(os.urandom(20)), rig.vip)
        expect_kept([Connection(rig, client)], resend=False)
