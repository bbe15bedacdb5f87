# SPDX-License-Identifier: GPL-2.0-only
"""qlbd's owner search, packet by packet. qlbd_search_stock.py has it with real servers."""

import contextlib
import errno
import os
import re
import select
import time
from pathlib import Path

from harness import (FAMILIES, NetlinkError, Rig, endpoint, expect, note, scenario, udp, wait_for,
                     wire)
from harness.daemon import await_verdicts, many_backends, start_qlbd
from harness.links import Tap
from harness.mock_quic import CADDY, NGINX, NGTCP2, Kind, StockRig, unanswered
from harness.network import BACKEND_PORT

MODES = ("direct", "direct+auto", "direct+xdp", "ipip", "ipip+fast", "gue", "gue+xdp",
         "stateless-nat", "stateless-nat+xdp")
BYTES_MAX = 16 << 20


def stock_rig(mode, kinds=(NGINX, CADDY, NGTCP2), **settings):
    """The mocks make no real handshake, so the module is told what an earlier qlbd would have."""
    rig = StockRig(mode, kinds, owner_search="auto", **settings)
    rig.report_traits()
    return rig


def report_traits(rig, names):
    traits = {"cid-length": 20, "stray-answer": "silence"}
    rig.lb.qlb.request("health-set", {"service": "web", "report": [
        {"backend": name, "traits": traits} for name in names]})


def is_sampled(rig):
    return "tables.search-bytes" in rig.lb.qlb.counters()


def start_searching(rig, check="none", **settings):
    qlbd = start_qlbd(rig.lb, check=check, **settings)
    wait_for(lambda: is_sampled(rig), "qlbd to ask for samples")
    return qlbd


def count(rig, event):
    return rig.lb.qlb.counters()[f"events.{event}"]


def await_count(rig, event, least):
    wait_for(lambda: count(rig, event) >= least, f"{least} of {event}")


def expect_answered(connections):
    """The hashed backend's reset goes straight to the client, so only answers are looked at."""
    expect(unanswered(connections), [], "the connections that were lost")
    expect([c for c in connections if c.strangers], [], "those that another backend answered")


def is_steady(rig, connection):
    """Whether its packets have stopped being samples. Then its pin is no longer a stray's."""
    expect_answered([connection])
    flows = [flow for part in rig.lb.qlb.dump("flow-get", {"service": "web"})
             for flow in part["flow"] if flow.get("client") == udp.name(connection.socket)]
    return any(flow["pin"].get("standing", "stray") != "stray" for flow in flows)


@scenario(mode=MODES, extended={"mode": set(MODES) - {"direct+xdp", "ipip", "gue", "stateless-nat"}},
          needs=["ethtool"])
def found(mode):
    rig = stock_rig(mode)
    stranded = rig.connect().move_away()
    # These leave a stray pin, by which XDP and the fast path then go.
    for _ in range(3):
        expect(unanswered([stranded], patience=0.1), [stranded], "without qlbd")
    expect((is_sampled(rig), count(rig, "search-started")), (False, 0))

    qlbd = start_searching(rig)
    await_verdicts(rig.lb, "searchable", dict.fromkeys(rig.mocks, True))
    expect_answered([stranded])
    for _ in rig.families():
        connections = rig.connect_to_all()
        for new_cid in True, False:
            expect_answered([c.move_away(new_cid=new_cid) for c in connections])
        with rig.counts({"routed.searched": len(connections)}):
            expect(unanswered(connections, resend=False), [])
    await_count(rig, "search-copy", 13)
    expect((count(rig, "search-found"), count(rig, "search-void")), (13, 0))

    qlbd.stop()
    await_verdicts(rig.lb, "searchable", dict.fromkeys(rig.mocks))
    expect_answered(connections)


@scenario(extended=True)
def only_adds_to_the_hash():
    rig = stock_rig("direct")
    start_searching(rig)
    connections = rig.connect_to_all()
    expect_answered([connection.move(connection.socket) for connection in connections])
    expect(count(rig, "search-started"), 0, "searches for connections that changed CID in place")

    # The hash is right, so the owner must not see the balancer's address.
    home = connections[0].move_home()
    tap = Tap(rig.backends[0], "eth0")
    wait_for(lambda: is_steady(rig, home), "the search to leave the connection alone", 60)
    from_qlbd = tap.mentioning(rig.lb.back_addr["ipv4"])
    expect([packet for packet in from_qlbd if home.cid in packet], [], "the owner's copies")
    await_count(rig, "no-owner", 2)
    expect((count(rig, "search-started"), count(rig, "search-found")), (2, 0))
    copies = count(rig, "search-copy")
    assert 4 <= copies <= 12, f"{copies} copies in two searches of two backends"

    # be2 ignores others' CIDs, and the others' resets go to qlbd.
    junk, datagram = rig.socket_hashed_to("be2"), wire.short()
    junk.sendto(datagram, rig.vip)
    await_count(rig, "no-owner", 3)
    expect([mock.received.count(datagram) for mock in rig.mocks.values()], [1, 1, 1])
    expect(select.select([junk], [], [], 0)[0], [], "what a client without an owner was sent")
    expect(count(rig, "search-copy"), copies + 2)


@scenario(extended=True)
def who_is_asked():
    kinds = NGINX, NGINX, Kind(20, "erratic"), Kind(3), NGINX, NGINX
    rig = StockRig("ipip", kinds)
    rig.lb.qlb.request("health-set", {"service": "web", "report": [
        {"backend": name, "traits": {"cid-length": mock.kind.cid_length,
                                     "stray-answer": mock.kind.stray}}
        for name, mock in rig.mocks.items() if name != "be5"]})
    rig.set_state(rig.backends[5], "disabled")
    start_searching(rig)

    def receivers(datagram):
        failed = count(rig, "no-owner")
        rig.socket_hashed_to("be1").sendto(datagram, rig.vip)
        await_count(rig, "no-owner", failed + 1)
        return [name for name, mock in rig.mocks.items() if datagram in mock.received]

    expect(receivers(wire.short()), ["be1", "be2"])
    expect(receivers(wire.greased(wire.short())), ["be1"])
    rig.apply(owner_search=False)
    assert not is_sampled(rig)
    expect(receivers(wire.short()), ["be1"])


@scenario(extended=True)
def two_claimants():
    """If two backends pass for the owner, neither is believed and the hash stands."""
    rig = stock_rig("direct", (CADDY, NGINX, NGINX))
    start_searching(rig)
    cid, client = rig.mocks["be2"].new_cid(), rig.socket_hashed_to("be1")
    rig.mocks["be3"].cids.add(cid)
    client.sendto(wire.short(cid), rig.vip)
    await_count(rig, "search-void", 1)
    expect(rig.explain(client=udp.name(client), cid=cid)["backend"], "be1")


@scenario(mode=["direct", "ipip+xdp"], extended=True, needs=["ethtool"])
def shared_socket(mode):
    """Two connections to each backend move to one port at once. The hash suits two of the six."""
    def all_arrive():
        datagrams = {wire.short(c.cid): c.server for c in connections}
        for datagram in datagrams:
            socket.sendto(datagram, rig.vip)
        wait_for(lambda: all(any(datagram in mock.received for mock in rig.mocks.values())
                             for datagram in datagrams), "the datagrams to arrive")
        return all(datagram in owner.received for datagram, owner in datagrams.items())

    def routes():
        return [rig.explain(client=udp.name(socket), cid=c.cid)["backend"] for c in connections]

    rig = stock_rig(mode, (NGINX,) * 3)
    start_searching(rig)
    connections = rig.connect_to_all(2)
    socket = rig.socket_hashed_to("be1")
    wait_for(lambda: all_arrive() and routes() == [c.backend for c in connections],
             "each connection to reach its own backend")
    # Any search that is still under way must leave them where they are.
    wait_for(lambda: rig.lb.qlb.counters()["tables.search-bytes"] < 2000, "the searches to end")
    assert all_arrive()
    expect(routes(), [c.backend for c in connections])


@scenario(mode=["stateless-nat", "gue"], extended=True)
def port_range(mode):
    """The owner has the connection on the port that the client asked for, and on no other."""
    rig = stock_rig(mode)
    rig.apply(listen=rig.service["listen"] +
              [f"{endpoint((host, 4000))}-4999" for host, _ in rig.vips.values()])
    for backend in rig.backends:
        for family in FAMILIES:
            rig.serve(backend, backend, (backend.listens[family][0], 4567))
            backend.servers[family].close()
    start_searching(rig)
    for _ in rig.families():
        rig.vip = rig.vip[0], 4567
        for connection in (rig.connect() for _ in range(3)):
            others = (client for client in iter(rig.socket, None) if connection.backend !=
                      rig.explain(client=udp.name(client), listener=rig.vip)["backend"])
            expect_answered([connection.move(next(others))])
    expect(count(rig, "search-found"), 6)


@scenario(extended=True, needs=["nft"], timeout=180)
def large_pool():
    """The owners weigh least of 303 backends. A draining one, or the latest, is asked first."""
    def first_wave_has(connection):
        rig.lb.nft("""
            table ip copies; delete table ip copies
            table ip copies {
                set first { type ipv4_addr; flags dynamic; }
                chain output {
                    type filter hook output priority filter
                    udp dport %d numgen inc mod 1000000 < 16 add @first { ip daddr }
                }
            }""" % BACKEND_PORT)
        expect_answered([connection.move(rig.socket_hashed_to(*sinks))])
        return f"10.0.0.{10 + connection.server.number}" in rig.lb.nft("list set ip copies first")

    rig = stock_rig("stateless-nat")
    last, _, draining = rig.connect_to_all()
    sinks = {name: sink | {"weight": 2} for name, sink in rig.sinks(300).items()}
    rig.backends[2].config["state"] = "draining"
    rig.apply(backends=rig.service["backends"] | sinks)
    report_traits(rig, sinks)
    start_searching(rig)
    assert first_wave_has(draining)
    assert not first_wave_has(last)
    await_count(rig, "search-copy", 300)
    wait_for(lambda: first_wave_has(last), "the latest owner to be asked first", 60)


@scenario(extended=True)
def owners_cost_nothing():
    """With a budget of one copy a second, these searches would otherwise take a minute."""
    rig = stock_rig("direct", (CADDY,) * 3, search_budget=1)
    start_searching(rig)
    connection = rig.connect()
    for _ in range(60):
        expect_answered([connection.move_away()])
    expect(count(rig, "search-found"), 60)
    assert count(rig, "search-over-budget") < 60, "searches waited for the budget"


@scenario(extended=True)
def one_prefix():
    """Junk from one /24 gets its share of the budget, and no more."""
    budget = 64
    rig = stock_rig("direct", (CADDY,) * 3, search_budget=budget)
    start_searching(rig)
    connection, began = rig.connect(), time.monotonic()
    for _ in range(4):
        rig.flood(wire.short(), 250, pause_us=4000).wait()
    wait_for(lambda: count(rig, "search-started") + count(rig, "search-over-budget") >= 1000,
             "every packet to be counted")
    started, allowed = count(rig, "search-started"), budget / 4 * (2 + time.monotonic() - began)
    assert 0 < started <= allowed, f"{started} searches, of at most {allowed:.0f}"
    expect_answered([connection.move_away()])


def resident_bytes(process, field):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1])


@scenario(budget=[50, 1000], extended=True, exclusive=True, needs=["nft"], timeout=180)
def flood(budget):
    """Unknown CIDs from ever new prefixes, as fast as this machine can send them.

    With the default budget, the flood goes on until the searches have filled their memory.
    """
    def take_checks():
        for server in select.select(servers, [], [], 0.1)[0]:
            with contextlib.suppress(ConnectionError):
                server.accept()[0].close()
            checks[server].append(time.monotonic())

    interval, rig = 0.5, Rig("stateless-nat", applied=False)
    for backend in rig.backends:
        backend.nft("""table inet seen { chain input { type filter hook input priority filter
                       ip saddr %s meta l4proto udp counter; }; }""" % rig.lb.back_addr["ipv4"])
    rig.apply(cid_layouts=None, search_budget=budget, listen=endpoint(rig.vip),
              backends={be.name: {"address": endpoint(be.listen)} for be in rig.backends})
    report_traits(rig, rig.service["backends"])
    servers = [backend.tcp_server(backend.listen) for backend in rig.backends]
    checks = {server: [] for server in servers}
    qlbd = start_searching(rig, "tcp", interval=f"{interval}s", timeout=f"{interval}s")
    resident, began, peak = resident_bytes(qlbd, "VmRSS"), time.monotonic(), 0

    flooder = rig.flood(wire.short(size=1200), 3 << 20)
    end = began + 10
    while time.monotonic() < end:
        take_checks()
        peak = max(peak, rig.lb.qlb.counters()["tables.search-bytes"])
        if budget == 1000 and peak < 0.99 * BYTES_MAX:
            end = time.monotonic() + 5
    flooder.kill()
    copies = [int(re.search(r"packets (\d+)", backend.nft("list table inet seen"))[1])
              for backend in rig.backends]
    took, grown = time.monotonic() - began, resident_bytes(qlbd, "VmHWM") - resident
    gap = max(b - a for times in checks.values() for a, b in zip(times, times[1:]))
    note(f"{rig.lb.qlb.counters()['in-packets']} packets in {took:.1f} s; copies {copies}; "
         f"searches took {peak} bytes, and qlbd grew by {grown}; "
         f"checks were at most {gap:.2f} s apart")
    assert all(0 < sent <= budget * (took + 1) for sent in copies), copies
    assert count(rig, "search-over-budget"), "the flood was within the budget"
    assert 0 < peak <= BYTES_MAX and grown <= 1.5 * BYTES_MAX
    assert all(len(times) >= 0.85 * (end - began) / interval for times in checks.values()), checks
    assert gap < 3 * interval
    await_verdicts(rig.lb, "health", dict.fromkeys(rig.service["backends"], "healthy"))
    assert "unhealthy" not in qlbd.output() and "cannot" not in qlbd.output(), qlbd.output()


@scenario()
def messages():
    rig = stock_rig("direct")
    listener, result = rig.lb.open_qlb(), {
        "service": "web", "backend": "be2", "client": ("192.0.2.10", 1), "listener": rig.vip,
        "cid": os.urandom(20), "owns": True}

    listener.request("sample-listen")
    with NetlinkError.expected(errno.EBUSY):
        rig.lb.qlb.request("sample-listen")
    qlbd = start_qlbd(rig.lb, check="none")
    qlbd.wait_for_output("cannot search for web: another program gets the samples")
    listener.close()
    wait_for(lambda: is_sampled(rig), "qlbd to get the samples")

    for missing in "client", "listener", "cid":
        with NetlinkError.expected(errno.EINVAL):
            rig.lb.qlb.request("search-set", {k: v for k, v in result.items() if k != missing})
    for error, change in ((errno.EINVAL, {"client": ("2001:db8:c::10", 1)}),
                          (errno.ERANGE, {"cid": bytes(4)}), (errno.ERANGE, {"cid-length": 21}),
                          (errno.ENOENT, {"service": "gone"})):
        with NetlinkError.expected(error):
            rig.lb.qlb.request("search-set", result | change)
    for change in {"backend": "gone"}, {"listener": (rig.vip[0], 444)}:
        rig.lb.qlb.request("search-set", result | change)
    expect(rig.entries("held-pins"), [])
    rig.lb.qlb.request("search-set", result)
    expect([(pin["backend"], pin.get("searched")) for pin in rig.entries("held-pins")],
           [("be2", True)])


@scenario()
def beside_endless_checks():
    """Another service's checks are due far more often than qlbd can make them."""
    rig, crowded = stock_rig("direct"), many_backends(200)
    rig.config["services"]["busy"] = {"listen": "198.51.100.2:443", "backends": crowded}
    rig.apply()
    connections = rig.connect_to_all()
    start_searching(rig, services={"busy": {"check": "quic", "interval": "100ms",
                                            "timeout": "100ms", "fall": 1}})
    await_verdicts(rig.lb, "health", dict.fromkeys(crowded, "unhealthy"), "busy", 60)
    expect_answered([connection.move_away() for connection in connections])
