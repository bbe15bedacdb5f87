# SPDX-License-Identifier: GPL-2.0-only
"""Owner search does nothing to connections that stay where they are, and lets their ends through."""

import os
import random
import time
from dataclasses import replace

from harness import expect, note, scenario, wait_for, wire
from harness.mock_quic import CADDY, NGINX, NGTCP2, Connection, expect_kept, unanswered

from .search import stock_rig, wait_for_searches_to_end, wait_until_idle

ROUND_TRIP = 0.2
KINDS = {"nginx": NGINX, "caddy": CADDY, "ngtcp2": NGTCP2}
# One small packet is the hardest answer to tell from a reset.
TERSE = {name: replace(kind, answers=(60,)) for name, kind in KINDS.items()}


def ended(connection):
    return connection.closed or connection.resets


def expect_prompt(connections):
    expect([(c, c.transit) for c in connections if c.transit >= ROUND_TRIP], [], "the replies that were held")


@scenario(mode=("nat", "stateless-nat", "nat+xdp"), core={"mode": ("nat",)},
          extended={"mode": ("stateless-nat", "nat+xdp")}, needs=["tc", "ping", "ethtool"])
def cid_changes_in_place(mode):
    rig = stock_rig(mode, TERSE.values())
    connections = rig.connect_to_all(4)
    rig.delay_requests(ROUND_TRIP)
    for connection in connections:
        connection.move(connection.socket)
    for _ in range(4):
        expect_kept(connections, resend=False)
        expect_prompt(connections)
    wait_for_searches_to_end(rig)
    expect_kept(connections, resend=False)
    expect(rig.lb.qlb.counters()["tables.search-bytes"], 0, "what is still watched")
    expect([rig.events(name) for name in ("search-started", "search-copy")], [0, 0], "searches and copies")


@scenario(extended=True)
def a_new_cid_needs_no_answer():
    """Real clients often begin a new CID with a mere acknowledgement."""
    rig = stock_rig("nat", (replace(NGINX),) * 3)
    connection = rig.connect_to_all()[0]
    connection.server.kind.answers = ()
    with rig.counts({"routed.pinned": 1}):
        connection.move(connection.socket).send()
    wait_for_searches_to_end(rig)
    expect([rig.events(name) for name in ("search-void", "search-copy")], [0, 0], "void searches and copies")


@scenario(extended=True)
def a_bystander_speaks():
    """While another backend's new CID is being asked about, an idle connection on the socket wakes."""
    rig = stock_rig("nat", (replace(CADDY), replace(CADDY)))
    bystander = rig.connect_to_all()[0]
    rig.set_state(rig.backends[0], "draining")
    changing = Connection(rig, bystander.socket)
    expect_kept([bystander, changing])
    changing.server.kind.answers = ()
    changing.move(changing.socket).send()
    wait_for(lambda: rig.events("search-copy"), "the others to be asked")
    rig.speak_first(bystander, 1200)
    changing.server.kind.answers = CADDY.answers
    expect_kept([bystander])
    expect_kept([changing, bystander])


@scenario(extended=True)
def cid_changes_after_idling():
    """The port may have been given to another connection, but only the pin's backend is asked."""
    rig = stock_rig("nat", (TERSE["nginx"],) * 3)
    connections = rig.connect_to_all(2)
    wait_until_idle(rig)
    before = len(rig.arrivals)
    expect_kept([c.move(c.socket) for c in connections], resend=False)
    expect_prompt(connections)
    owners = {c.cid: c.backend for c in connections}
    expect([name for name, data in rig.arrivals[before:] if name != owners[data[1:21]]], [], "who else was asked")


@scenario(place=("same-port", "new-port"), extended={"place": ("new-port",)})
def closes_arrive(place):
    rig = stock_rig("nat", (NGINX, NGINX, NGINX))
    connections = rig.connect_to_all(4)
    for connection in connections:
        connection.move(connection.socket if place == "same-port" else rig.socket_hashed_to(connection.backend))
        connection.server.close(connection.cid)
        connection.send()
    expect(unanswered(connections, done=lambda c: c.closed), [], "the connections that heard no close")
    expect([c for c in connections if c.resets], [], "the connections that were reset")


@scenario(end=("removed", "restarted"), others=("nginx", "caddy"), extended={"others": ("caddy",)})
def true_resets_arrive(end, others):
    """The resets are longer than the client's packets. One packet is enough where all disown it."""
    rig = stock_rig("nat", (replace(NGINX, reset_size=150),) * 2 + (KINDS[others],))
    rig.connect_to_all()
    connections = [rig.connect("be1") for _ in range(7)]
    rig.mocks["be1"].cids.clear()
    if end == "removed":
        rig.service["backends"]["be3"]["weight"] = 0
        del rig.service["backends"]["be1"]
        rig.apply("--force")
    else:
        for connection in connections:
            connection.cid = os.urandom(20)
    expect(unanswered(connections, resend=others == "caddy", done=ended), [], "the clients that were not told")


# Alone, since a reset is held back only for as long as a server that is not stalled needs to repeat it.
@scenario(kind=("nginx", "caddy"), extended={"kind": ("caddy",)}, exclusive=True)
def a_socket_moves(kind):
    """All of its connections send at once, and some share a backend."""
    rig = stock_rig("nat", (KINDS[kind],) * 3)
    connections = rig.connect_to_all(2)[:5]
    for _ in range(3):
        socket = rig.socket()
        expect_kept([c.move(socket) for c in connections])
        for _ in range(3):
            expect_kept(connections)


@scenario(extended=True, exclusive=True, timeout=300)
def a_socket_moves_often():
    """Whether earlier winners' answers are under way when a search begins is a matter of timing."""
    rig = stock_rig("nat", (KINDS["nginx"],) * 3)
    connections = rig.connect_to_all(2)[:5]
    for _ in range(60):
        socket = rig.socket()
        expect_kept([c.move(socket) for c in connections])
        expect_kept(connections)


@scenario(kind=("nginx", "caddy"), extended={"kind": ("nginx",)})
def a_connection_joins_a_busy_socket(kind):
    """The pin's backend keeps answering, but not to the newcomer."""
    rig = stock_rig("nat", (KINDS[kind],) * 3)
    resident, newcomer, _ = rig.connect_to_all()
    newcomer.move(resident.socket)

    def both_are_answered():
        return not unanswered([resident, newcomer], patience=0.1)

    wait_for(both_are_answered, "the newcomer to be found")
    for _ in range(3):
        expect(unanswered([resident, newcomer], resend=False), [], "the connections that were lost")


@scenario(kind=("nginx", "caddy"), extended={"kind": ("caddy",)})
def cid_changes_during_a_drain(kind):
    """The socket's pin has moved on for a new connection, and the old one then changes its CID."""
    rig = stock_rig("nat", (KINDS[kind],) * 3)
    old = rig.connect_to_all()[0]
    rig.set_state(rig.backends[0], "draining")
    new = Connection(rig, old.socket)
    assert new.backend != old.backend
    for connection in old, new, old:
        expect_kept([old, new])
        connection.move(connection.socket)
        expect_kept([old, new])
    newest = Connection(rig, old.socket)
    expect_kept([old, new, newest])


@scenario(extended=True)
def a_handshake_follows_a_move():
    """The move's search ends while the socket's new connection has only sent its Initial."""
    rig = stock_rig("nat", (NGINX, NGINX, NGINX))
    moved = rig.connect_to_all()[0].move_away()
    moved.socket.sendto(wire.initial(), rig.vip)
    opening = moved.socket.recv(2048)
    expect_kept([moved])
    expect_kept([moved, Connection(rig, moved.socket, opening=opening)])


def play(rig, seed):
    """Return {(step, socket, connection): (what it heard, whether at once)}."""
    rng, heard, paused, last_step = random.Random(seed), {}, False, time.monotonic()
    groups = [[c] for c in rig.connect_on([rig.client.udp((rig.client_address(n), 40000)) for n in range(18)])]
    for step in range(8):
        if step == 3:
            rig.set_state(rig.backends[rng.randrange(3)], "draining")
        joining = [group for group in groups if rng.randrange(6) == 0]
        for group in joining:
            group[0].socket.sendto(wire.initial(), rig.vip)
        for group in joining:
            group.append(Connection(rig, group[0].socket, opening=rig.opening_on(group[0].socket)))

        for group in groups:
            for connection in group:
                new_cid, event = rng.randrange(3) == 0, rng.randrange(16)
                if new_cid and not ended(connection):
                    connection.move(connection.socket)
                if event == 0:
                    connection.server.close(connection.cid)
                elif event == 1 and connection.server.kind.stray == "reset":
                    connection.server.cids.discard(connection.cid)
                    connection.forgotten = True
                elif event < 4:
                    connection.server.lost.add(connection.cid)
        live = {(step, g, n): c for g, group in enumerate(groups) for n, c in enumerate(group)
                if not ended(c) and not c.gone}
        silent = unanswered(live.values(), patience=9, interval=3 * ROUND_TRIP,
                            done=lambda c: c._answered or ended(c))
        for key, c in live.items():
            c.gone = c in silent or bool(c.resets) and not c.forgotten
            # A close repeats as a reset does. Where that may be one backend's reset of another's
            # connection, it has to wait for the others' answers: on a socket that they share, or after a pause.
            may_wait = ended(c) and (len({other.backend for other in groups[key[1]]}) > 1 or paused)
            heard[key] = ("lost" if c.gone else "reset" if c.resets else "closed" if c.closed else "answer",
                          c.gone or bool(may_wait) or (c.transit or 0) < ROUND_TRIP)
        paused, last_step = time.monotonic() - last_step > 2.5, time.monotonic()
    for group in groups:
        group[0].socket.close()
    return heard


@scenario(pool=("mixed", "nginx", "caddy"), number=range(2), extended=True, needs=["tc", "ping"], timeout=240)
def differential(pool, number):
    """The same clients, with "owner-search: false" and with the default."""
    seed = f"{os.environ.get('QLB_SEED', 0)}/{pool}/{number}"
    kinds = (TERSE, KINDS)[number]
    rig = stock_rig("nat", kinds.values() if pool == "mixed" else (kinds[pool],) * 3, owner_search=False)
    rig.delay_requests(ROUND_TRIP)
    without = play(rig, seed)
    del rig.service["owner-search"]
    for backend in rig.backends:
        backend.config["state"] = "active"
    rig.forget_everything()
    default = play(rig, seed)

    expect({key: (default.get(key), wanted) for key, wanted in without.items()
            if wanted[0] != "lost" and default.get(key) != wanted}, {}, f"with the seed {seed}, what differs")
    lost = [sum(what == "lost" for what, _ in heard.values()) for heard in (without, default)]
    note(f"{len(without)} exchanges; {lost[0]} connections lost without a search, and {lost[1]} with")
