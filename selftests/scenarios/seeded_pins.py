# SPDX-License-Identifier: GPL-2.0-only
"""pin-add: connections that began at IPVS stay on their backends."""

import errno
import itertools
import socket

from harness import (MODES, NetlinkError, Rig, endpoint, expect, load_modules, scenario, udp,
                     wire)
from harness.network import DIRECT_RETURN, MASQUERADE
from harness.tcp import TcpServers, exchange, send


def pin(client, listener, backend):
    protocol = socket.IPPROTO_TCP if client.type == socket.SOCK_STREAM else socket.IPPROTO_UDP
    return {"client": udp.name(client), "listener": listener, "protocol": protocol,
            "backend": backend.name}


def seed(rig, *pins):
    return rig.lb.qlb.request("pin-add", {"service": "web", "pin": list(pins)})["added"]


def start_ipvs(rig, backend):
    """Send everything to one backend."""
    load_modules("ip_vs", "ip_vs_rr")
    rig.lb.run("ipvsadm", "--restore", input="".join(
        f"-A {protocol} {endpoint(vip)} -s rr\n"
        f"-a {protocol} {endpoint(vip)} -r {endpoint((backend.addr[family], backend.listen[1]))} "
        f"{'-g' if rig.mode in DIRECT_RETURN else '-m'}\n"
        for family, vip in rig.vips.items() for protocol in ("-u", "-t")))


@scenario(way=(*MODES, "conntrack", "masquerade"), needs=["ipvsadm", "nft", "conntrack"],
          extended={"way": (*MODES[1:], "conntrack")})
def from_ipvs(way):
    """Either end speaks first, with IPVS still there or not. The server sees no change."""
    rig = Rig(way if way in MODES else "nat", backends=2, applied=False)
    owner = rig.backends[0]
    servers = TcpServers(rig)
    start_ipvs(rig, owner)
    if way not in MODES:
        rig.lb.nft(MASQUERADE if way == "masquerade" else
                   "table inet host { chain forward { type filter hook forward priority 0\n"
                   "ct state established accept; }; }")
        rig.lb.sysctl({"net.ipv4.vs.conntrack": 1})

    flows, pins = {}, []
    for cleared, client_first in itertools.product((False, True), repeat=2):
        for _ in rig.families():
            client, connection = rig.socket(), servers.connect(source_kept=False)
            exchange(connection)
            arrival = rig.deliver(client, wire.initial())
            rig.answer(arrival, client, rig.vip)
            flows.setdefault(cleared, []).append((client_first, rig.vip, client, arrival, connection))
            pins += pin(client, rig.vip, owner), pin(connection.client, rig.vip, owner)

    # The hash alone would send none of them to the owner. The second listener hides the first.
    owner.config["weight"] = 0
    if rig.mode == "nat":
        rig.service["listen"] += [endpoint((host, 444)) for host, _ in rig.vips.values()]
    rig.apply(listen_tcp=rig.service["listen"], cid_layouts=None, source_nat=way == "masquerade")
    expect(seed(rig, *pins), 0, "pins that apply had not made")
    for cleared in False, True:
        if cleared:
            rig.lb.run("ipvsadm", "--clear")
        for client_first, vip, client, arrival, connection in flows[cleared]:
            print(vip, "cleared" * cleared, "client first" * client_first)
            # In handoff mode nothing of qlb's translates a QUIC server's packets.
            source = None if way == "handoff" and cleared else vip
            if not client_first:
                send(connection.server, connection.client)
                rig.answer(arrival, client, source)
            exchange(connection)
            again = rig.deliver(client, wire.short(), vip)
            expect((again.backend, again.source), (owner, arrival.source))
            rig.answer(again, client, source)
    counters = rig.lb.qlb.counters()
    expect((counters["routed.hashed"], counters["events.flow-adopted"]),
           (0, 0 if way in MODES else len(pins)), "hashed packets and adopted entries")

    if rig.mode == "nat":
        rig.lb.run("conntrack", "-F")
        for _, vip, client, arrival, connection in flows[True]:
            exchange(connection)
            expect(rig.deliver(client, wire.short(), vip).source, arrival.source, "after a flush")


@scenario()
def rules():
    rig = Rig(pin_limit=3, handshake_timeout="100s")
    first, second, disabled = rig.backends
    rig.set_state(disabled, "disabled")
    live, guessed = rig.socket_hashed_to(first), rig.socket_hashed_to(first)
    rig.route(live, wire.handshake())
    rig.route(guessed, wire.short())

    good = pin(guessed, rig.vip, second)
    for wrong, error in [({"backend": "nobody"}, errno.ENOENT),
                         ({"listener": (rig.vip[0], 444)}, errno.ENOENT),
                         ({"protocol": socket.IPPROTO_TCP}, errno.ENOENT),
                         ({"protocol": socket.IPPROTO_SCTP}, errno.EINVAL),
                         ({"client": ("2001:db8:c::1", 1)}, errno.EINVAL)]:
        with NetlinkError.expected(error):
            seed(rig, good, good | wrong)
    expect(rig.entries("held-pins"), [], "pins after refusals")

    expect(seed(rig, pin(live, rig.vip, second), good, pin(rig.socket(), rig.vip, disabled)), 1)
    rig.expect_route(guessed, wire.short(), second, "pinned")
    expect(seed(rig, *(pin(rig.socket(), rig.vip, second) for _ in range(5))), 2, "pins that fit")
