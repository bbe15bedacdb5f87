# SPDX-License-Identifier: GPL-2.0-only
"""Stepping out of the path after the handshake, and guarding the backends that this exposes."""

import socket
from collections import Counter

from harness import FAMILIES, Network, endpoint, expect, note, scenario
from harness.clients import QUIC_GO_CLIENT, curl, gtlsclient
from harness.crowd import QUIC_MODES, Crowd, both_families
from harness.family import address_family
from harness.network import BACK, BACKEND_PORT
from harness.servers import serve

AIOQUIC = ["harness.visitor"]
CURL_TIMED_OUT = 28


def in_packets(net):
    return net.lb.qlb.counters()["in-packets"]


def serve_with_preferred_addresses(net):
    def settings(backend):
        offer = backend.config["preferred-address"]
        return {"preferred_address": offer,
                "listen": [*map(endpoint, backend.listens.values()), *offer]}

    for backend in net.backends:
        backend.ip(*BACK.join("eth0", 100 + backend.number))
        backend.preferred = both_families(BACK.host(100 + backend.number), BACKEND_PORT)
        backend.config["preferred-address"] = [*map(endpoint, backend.preferred.values())]
    serve(net, each=settings)


@scenario(family=FAMILIES, needs=["gtlsclient", "curl", QUIC_GO_CLIENT], preload=AIOQUIC,
          extended={"family": ("ipv4",)})
def clients(family):
    """The table in docs/handoff.md. The servers offer a preferred address too."""
    from harness.visitor import Visitor

    net = Network("handoff", family, backends=1)
    backend, = net.backends
    serve_with_preferred_addresses(net)
    net.apply()

    visitor = Visitor(net, net.client.addr[family], net.vip)
    visitor.get()
    before = in_packets(net)
    visitor.get("/bytes/50000")
    expect((visitor.peer, in_packets(net)), (backend.listen, before), "aioquic leaves the VIP")
    visitor.close()

    expect(net.client.run(QUIC_GO_CLIENT, f"https://{endpoint(net.vip)}/").stdout, "be1\n")
    assert in_packets(net) > before + 2, "quic-go no longer keeps sending to the VIP"

    result = net.client.run(*curl(net.vip, "/", "--http3-only", "--connect-timeout", 3),
                            check=False)
    expect(result.returncode, CURL_TIMED_OUT, "curl's status")

    ngtcp2 = gtlsclient(net, net.vip)
    ngtcp2.wait_for_output("ignore packet from unknown path")
    assert "pkt rx" not in ngtcp2.output(), "ngtcp2 took a reply from the backend's address"


@scenario(mode=QUIC_MODES, extended={"mode": ("stateless-nat", "ipip", "gue")})
def preferred_address(mode):
    net = Network(mode)
    serve_with_preferred_addresses(net)
    net.apply(bypass_guard="any-initial")
    vips = {host for host, _ in net.vips.values()}

    crowd = Crowd(net).connect(4, preferred=True).get().expect_alive("the handoff")
    assert not vips & {c["peer"] for c in crowd.connections}, "a client stayed on the VIP"
    before = in_packets(net)
    crowd.download()
    expect(in_packets(net), before, "the VIP's packets, after a download")

    crowd.connect(4).migrate().download()
    expect({c["peer"] for c in crowd.connections}, vips, "the peers of clients that decline")


@scenario(guard=["lone-initial", "any-initial"], preload=AIOQUIC, timeout=180,
          extended={"guard": ("lone-initial",)})
def bypass(guard):
    """Clients that skip the VIP pile up on one of ten backends, until the guard is on."""
    from harness.visitor import Visitor

    def through_vip():
        if guard == "any-initial":
            Crowd(net).connect(20, preferred=True).expect_alive("connecting through the VIP")
            return
        for family in 10 * FAMILIES:
            visitor = Visitor(net, net.client.addr[family], net.vips[family])
            visitor.get()
            visitor.close()

    def load():
        return Counter({be.name: be.server.stats()["connections"] for be in net.backends})

    def share_of_target(patience):
        before = load()
        through_vip()
        direct = Crowd(net).connect(20, target, patience=patience)
        added = load() - before
        note(f"bypass-guard {net.service['bypass-guard']}: be1 took {added['be1']} of "
             f"{added.total()} connections")
        return direct.lost(), added["be1"] / added.total()

    net = Network("handoff" if guard == "lone-initial" else "nat", backends=10)
    serve_with_preferred_addresses(net)
    target = net.backends[0].listens if guard == "lone-initial" else net.backends[0].preferred

    net.apply(bypass_guard="none")
    refused, share = share_of_target(patience=20)
    assert refused == 0 and share >= 0.5, (refused, share)

    net.apply(bypass_guard=guard)
    refused, share = share_of_target(patience=1)
    assert refused == 20 and share < 0.5, (refused, share)
    assert net.lb.qlb.counters()["dropped.bypass-guard"] >= 20


@scenario(family=FAMILIES, preload=AIOQUIC, extended={"family": ("ipv6",)})
def zero_rtt_replay(family):
    from harness.visitor import Visitor

    def returning_visitor(number):
        source = net.client_address(number)
        return Visitor(net, source, net.vip, Visitor(net, source, net.vip).take_ticket())

    limit, copies = 5, 50
    net = Network("nat", family, backends=1)
    serve(net)
    net.apply(zero_rtt_limit={"packets": limit, "per": "1h"})

    replayer = returning_visitor(0)
    stream = replayer.request()
    (datagram, _), = replayer.flight()
    limited = returning_visitor(0)
    tap = net.backends[0].socket(address_family(net.vip[0]), socket.SOCK_RAW, socket.IPPROTO_UDP)
    arrived = []
    while len(arrived) < copies:
        replayer.socket.sendto(datagram, net.vip)
        while datagram[:100] not in (packet := tap.recv(2048)):
            pass
        arrived.append(packet.endswith(datagram))
    expect(sum(arrived), limit, "copies that kept their 0-RTT packet")
    expect(net.lb.qlb.counters()["events.zero-rtt-blanked"], copies - limit, "blanked packets")
    note(f"{sum(arrived)} of {copies} copies of a 0-RTT flight passed")
    replayer.response(stream)

    expect(limited.get()["x-early-data"], "0", "early data from the limited address")
    for number in range(1, 4):
        expect(returning_visitor(number).get()["x-early-data"], "1", "another client's early data")
