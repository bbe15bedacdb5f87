# SPDX-License-Identifier: GPL-2.0-only
"""What the module reports: counters, explanations and tracepoints."""

import socket

from harness import Rig, expect, inet, machine, scenario, udp, wire
from harness.family import address_family, traffic


@scenario(mode=("nat", "stateless-nat", "stateless-nat+fast", "ipip", "handoff"),
          extended={"mode": ("stateless-nat", "handoff")})
def both_ways(mode):
    rig = Rig(mode)
    replies = rig.mode.endswith("nat")
    for family in rig.families():
        headers = inet.HEADER_SIZE[family] + inet.UDP_HEADER_SIZE
        client = rig.socket()
        for backend in rig.backends:
            for _ in range(backend.number):
                rig.route(client, rig.short(backend, 500))

        def due(count):
            return {"in-packets": count, "in-bytes": count * (headers + 500),
                    "out-packets": count * replies, "out-bytes": count * replies * (headers + 64)}

        only = {"family": address_family(rig.vip[0]), "protocol": socket.IPPROTO_UDP}
        reported = rig.lb.qlb.backends()
        for backend in rig.backends:
            expect(traffic(reported[backend.name], **only), due(backend.number), backend.name)
        expect(traffic(rig.lb.qlb.service(), **only), due(6), "the service")

    totals = rig.lb.qlb.counters()
    rig.remove(rig.backends[2])
    expect(rig.lb.qlb.counters()["in-bytes"], totals["in-bytes"], "bytes after a removal")


@scenario()
def explain():
    """It predicts each rule, and leaves no trace."""
    rig = Rig(cid_table={"length": 17, "learn": True}, handshake_timeout="600s")
    for _ in rig.families():
        first, second, third = rig.socket(), rig.socket(), rig.socket()
        published, learned = wire.unroutable(), wire.unroutable()
        rig.lb.qlb.request("cid-publish", {"service": "web",
                                           "mapping": {"cid": published, "backend": "be2"}})
        for client, packet, cid, rule in ((first, "initial", wire.unroutable(), "hashed"),
                                          (first, "short", learned, "pinned"),
                                          (second, "short", learned, "learned"),
                                          (third, "short", published, "published"),
                                          (third, "short", rig.cid(rig.backends[2]), "decoded")):
            before = rig.lb.qlb.counters(), rig.lb.qlb.dump("layout-get")[0]["packets"]
            answer = rig.explain(client=udp.name(client), cid=cid, packet=packet)
            expect((rig.lb.qlb.counters(), rig.lb.qlb.dump("layout-get")[0]["packets"]), before)
            expect((answer["routed"], answer["step"][-1]["rule"]), (rule, rule))
            with rig.counts({f"routed.{rule}": 1}):
                backend = rig.route(client, getattr(wire, packet)(cid))
            expect((answer["backend"], answer["address"]),
                   (backend.name, backend.listens[rig.family]))


@scenario(core=True, exclusive=True)
def tracepoints():
    rig = Rig(backends=2)
    with machine.tracing("qlb_route", "qlb_drop") as trace:
        clients = []
        for _ in rig.families():
            clients.append(rig.socket())
            rig.route(clients[-1], rig.short(rig.backends[1]))
            rig.expect_drop(clients[-1], b"tiny", "too-short")
        lines = trace()
    expect(len(lines), 4, "\n".join(lines))
    for client, routed, dropped in zip(clients, lines[::2], lines[1::2]):
        for line, words in ((routed, ("qlb_route", "be2", "decoded")),
                            (dropped, ("qlb_drop", "too-short"))):
            assert all(word in line for word in (*words, "web", udp.name(client)[0])), line
