# SPDX-License-Identifier: GPL-2.0-only
"""What an ordinary network does to a UDP packet. docs/netfilter.md states each result."""

from harness import Host, Rig, expect, inet, load_modules, scenario, udp, wire
from harness.links import Tap, mac_address
from harness.network import DEFAULT, FRONT, ROUTER, VIP_NETWORKS, Subnet, wait_for_links
from harness.routing import filter_bridges, move_into_vrf

SOME_MODES = ("nat", "stateless-nat", "stateless-nat+fast", "direct", "gue+fast")
PADDING_OPTIONS = {"ipv4": bytes([1] * 6), "ipv6": bytes([1, 4, 0, 0, 0, 0])}


@scenario(mode=SOME_MODES, core={"mode": ("nat", "stateless-nat+fast")},
          extended={"mode": ("stateless-nat",)})
def delivered(mode):
    rig = Rig(mode, backends=2)
    backend = rig.backends[1]

    def check(datagram, packets, **events):
        with rig.counts({"routed.decoded": 1, **{f"events.{k}": n for k, n in events.items()}}):
            for packet in packets:
                rig.injector.send(packet)
            arrival = rig.arrival_of(datagram)
        expect(arrival.backend, backend)
        rig.answer(arrival, client)
        return arrival

    for family in rig.families():
        client = rig.socket_hashed_away_from(backend)
        ends = udp.name(client), rig.vip
        datagram = rig.short(backend, 1300)
        check(datagram, [inet.udp(*ends, datagram, options=PADDING_OPTIONS[family])])
        check(datagram, [inet.udp(*ends, datagram) + b"link padding"])
        if family == "ipv4":
            check(datagram, [inet.udp(*ends, datagram, check=0)])
        check(datagram, reversed(inet.fragments(*ends, datagram)), reassembled=1)

        jumbo = rig.short(backend, 4000)
        arrival = check(jumbo, inet.fragments(*ends, jumbo, 1232), reassembled=1)
        arrival.server.sendto(jumbo, arrival.source)
        data, source = client.recvfrom(65536)
        expect((source[:2], data), (rig.vip, jumbo), "a fragmented reply")


@scenario(mode=("nat", "stateless-nat+fast", "ipip"))
def dropped(mode):
    rig = Rig(mode, backends=1)
    backend = rig.backends[0]
    inside = Tap(rig.lb, "back")
    for family in rig.families():
        rig.check_every_backend()
        source, datagram = (rig.client_address(999), 40000), rig.short(backend)
        cases = [("too-short", inet.udp(source, rig.vip, b"")),
                 ("too-short", inet.udp(source, rig.vip, datagram[:20])),
                 ("malformed", inet.udp(source, rig.vip, datagram, length=500)),
                 ("malformed", inet.udp(source, rig.vip, datagram, length=7)),
                 ("malformed", inet.udp(source, rig.vip, wire.initial(bytes(200))[:100])),
                 ("bad-source", inet.udp((source[0], 0), rig.vip, datagram))]
        if family == "ipv4":
            cases += [("bad-source", inet.udp((host, 40000), rig.vip, datagram))
                      for host in ("224.0.0.1", "127.0.0.1", "0.0.0.0")]
        if mode == "nat":
            cases.append(("bad-checksum", inet.udp(source, rig.vip, datagram, check=0x1234)))
        inside.packets()
        for reason, packet in cases:
            with rig.counts({f"dropped.{reason}": 1}):
                rig.injector.send(packet)
        expect(inside.mentioning(source[0]), [], "packets that got through")

        # Where qlb does not look at the checksum, it must not repair it either.
        rig.injector.send(inet.udp(source, rig.vip, datagram, check=0x1234))
        rig.check_every_backend()


@scenario(mode=("nat", "stateless-nat+fast"))
def not_ours(mode):
    """Other ports and protocols of the VIP reach the host, and other hosts' frames nobody."""
    rig = Rig(mode, backends=1)
    for _ in rig.families():
        other = rig.vip[0], 444
        rig.serve(rig.lb, rig.lb, other)
        with rig.counts({"in-packets": 0}), rig.lb.tcp_server(rig.vip) as listener:
            expect(rig.deliver(rig.socket(), rig.short(rig.backends[0]), other).backend, rig.lb)
            rig.client.socket(listener.family).connect(rig.vip)

    to_old_address = rig.injector
    rig.lb.ip("link set front promisc on", "link set front address 02:00:00:00:00:01")
    for _ in rig.families():
        with rig.counts({"in-packets": 0}):
            to_old_address.send(inet.udp((rig.client_address(0), 40000), rig.vip, wire.initial()))
    rig.expect_silence()


@scenario(mode=("nat", "stateless-nat+fast", "ipip"), extended={"mode": ("ipip",)})
def vlan_and_bridge(mode):
    """The VIP arrives tagged, and then through a bridge that also calls the IP hooks."""
    load_modules("8021q")
    rig = Rig(mode, backends=2)
    tagged = Subnet("198.18.0.", "2001:db8:7::")
    add_vlan = "link add link front name vlan7 type vlan id 7"
    rig.router.ip(add_vlan, *tagged.join("vlan7", ROUTER), *tagged.route(VIP_NETWORKS, 1))
    rig.lb.ip(add_vlan, *tagged.join("vlan7", 1), *tagged.route(DEFAULT, ROUTER))
    for host in rig.router, rig.lb:
        wait_for_links(host, "vlan7")
    for _ in rig.families():
        with rig.counts({"routed.decoded": 2}):
            rig.check_every_backend()

    rig.router.ip(*FRONT.route(VIP_NETWORKS, 1))
    rig.lb.ip("link del vlan7", "address flush dev front",
              f"link add br0 address {mac_address(rig.lb, 'front').hex(':')} type bridge",
              "link set front master br0", *FRONT.join("br0", 1), *FRONT.route(DEFAULT, ROUTER))
    wait_for_links(rig.lb, "br0")
    for filtered in False, True:
        filter_bridges(rig.lb, filtered)
        for _ in rig.families():
            with rig.counts({"routed.decoded": 4}):
                rig.check_every_backend()
                datagrams = {rig.short(backend): backend for backend in rig.backends}
                udp.send_batch(rig.socket(), list(datagrams), rig.vip)
                expect({a.data: a.backend for a in (rig.receive(), rig.receive())}, datagrams)


@scenario(kind=("ipvlan", "macvlan"), vrf=(False, True), extended={"kind": ("macvlan",)})
def above_another_hosts_bridge(kind, vrf):
    """The balancer is a container. Its packets still carry the marks of the node's br_netfilter."""
    load_modules(kind)
    rig, node = Rig("nat+auto", backends=2), Host("node")
    rig.lb.ip(f"link set front netns {node}")
    node.ip("link add br0 up type bridge mcast_snooping 0", "link set front up master br0",
            f"link add link br0 name uplink netns {rig.lb} type {kind}" +
            " mode l2" * (kind == "ipvlan"))
    filter_bridges(node)
    rig.lb.ip("link set uplink name front", *FRONT.join("front", 1), *FRONT.route(DEFAULT, ROUTER))
    if vrf:
        move_into_vrf(rig)
    # An ipvlan takes only the packets for its own addresses.
    rig.lb.ip(*(f"address add {vip} dev front" for vip, _ in rig.vips.values()))
    wait_for_links(rig.lb, "front")
    for _ in rig.families():
        with rig.counts({"routed.decoded": 2}):
            rig.check_every_backend()
