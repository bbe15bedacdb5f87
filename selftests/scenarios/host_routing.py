# SPDX-License-Identifier: GPL-2.0-only
"""Hosts whose routing is more than one route each way. differential.py tests the rule at large."""

import contextlib
import os
import select
import sys
import time

from harness import (ALL_MODES, FAST_MODES, Rig, Skip, endpoint, expect, inet, machine, note,
                     scenario, wait_for, wire)
from harness.links import Tap
from harness.network import (BACK, DEFAULT, DIRECT_RETURN, FORWARDING, FRONT, ROUTER, VIP_NETWORKS,
                             Subnet, veth, wait_for_links)
from harness.routing import (TUNNEL_MODES, add_management_link, filter_bridges, leak_into_vrf,
                             move_into_vrf)
from harness.tcp import TcpServers, exchange, send

DIRECT_RETURN_MODES = ("direct", "direct+fast") + TUNNEL_MODES
TRANSLATING_MODES = ("nat", "stateless-nat", "stateless-nat+fast")
ROUTED_MODES = TRANSLATING_MODES + ("nat+fast",) + TUNNEL_MODES
# It ends by itself, so whatever waits for its CPU does not wait for good.
POLLER = """
import os, sys, time
print("ready", flush=True)
os.sched_setaffinity(0, [int(sys.argv[1])])
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
end = time.monotonic() + 15
while time.monotonic() < end:
    pass
"""


def sample(modes, *regular):
    """The arguments of a scenario that has all but a few of its modes in the extended set."""
    return {"mode": modes, "extended": {"mode": [mode for mode in modes if mode not in regular]}}


def kernel_counters(host, *names):
    values = dict(line.split() for line in host.read("/proc/thread-self/net/snmp6").splitlines())
    for table in "snmp", "netstat":
        rows = [line.split() for line in host.read(f"/proc/thread-self/net/{table}").splitlines()]
        for heads, numbers in zip(rows[::2], rows[1::2]):
            values.update((heads[0][:-1] + head, n) for head, n in zip(heads[1:], numbers[1:]))
    return sum(int(values[name]) for name in names)


def serve_with_retries(rig, clients):
    """Each client repeats its datagram until the only backend has answered it."""
    backend, = rig.backends
    server = backend.servers[rig.family]
    waiting = {rig.short(backend): client for client in clients}

    def all_served():
        for datagram, client in waiting.items():
            client.sendto(datagram, rig.vip)
        while select.select([server], [], [], 0)[0]:
            arrival = rig.receive()
            if arrival.data in waiting:
                rig.answer(arrival, waiting.pop(arrival.data))
        return not waiting

    wait_for(all_served, "every client to be served")
    rig.discard_arrivals()


@scenario(**sample([mode for mode in ALL_MODES if "direct" not in mode], "ipip+fast"))
def dead_next_hop(mode):
    """The hop in use stops answering ARP in IPv4, and loses its carrier in IPv6."""
    rig = Rig(mode, backends=1)
    rig.xdp_outcome = "egress-link"
    backend, = rig.backends
    ways = {f"way{n}": Subnet(f"10.{n}.0.", f"fd00:{n}::") for n in (1, 2)}
    rig.lb.sysctl({"net.ipv4.fib_multipath_use_neigh": 1,
                   "net.ipv4.conf.all.ignore_routes_with_linkdown": 1,
                   "net.ipv6.conf.all.ignore_routes_with_linkdown": 1,
                   "net.ipv6.conf.default.ignore_routes_with_linkdown": 1})
    for name, subnet in ways.items():
        rig.lb.ip(veth(name, backend, name), *subnet.join(name, 1))
        backend.ip(*subnet.join(name, 2))
    for host in rig.lb, backend:
        wait_for_links(host, *ways)
    rig.lb.ip(*(f"route add {address} " +
                " ".join(f"nexthop via {subnet.host(2)[family]}" for subnet in ways.values())
                for family, address in backend.addr.items()))

    for family in rig.families():
        clients = [rig.socket() for _ in range(20)]
        serve_with_retries(rig, clients)
        taps = {name: Tap(backend, name) for name in ways}
        datagram = rig.short(backend)
        rig.route(clients[0], datagram)
        in_use, = [name for name, tap in taps.items() if tap.carrying(datagram)]
        if family == "ipv4":
            backend.sysctl({f"net.ipv4.conf.{in_use}.arp_ignore": 8})
            rig.lb.ip(f"neigh flush to {ways[in_use].host(2)[family]} dev {in_use}")
        else:
            backend.ip(f"link set {in_use} down")
        serve_with_retries(rig, clients)


def lead_nowhere(host, link, *addresses):
    """Give these neighbours a MAC address that nobody has."""
    host.ip(*(f"neighbour replace {address} dev {link} lladdr 02:00:00:00:00:99"
              for address in addresses))


def expect_steady_path(rig):
    """Once a flow is under way, its packets take the mode's own path and no detour."""
    client, backend = rig.socket(), rig.backends[0]
    for _ in range(3):
        rig.route(client, rig.short(backend))
    changes = {"routed.decoded": 1, "events.slow-path": 0}
    if "xdp" in rig.config:
        changes["xdp.served"] = 1 if rig.mode in DIRECT_RETURN else 2
    with rig.counts(changes):
        rig.route(client, rig.short(backend))


@scenario(**sample(ROUTED_MODES, "stateless-nat+fast", "ipip"))
def ipv6_gateway(mode):
    """IPv4's routes to the backend and to the clients have one. Tunnels carry both families."""
    rig = Rig(mode, backends=1, applied=False)
    backend, = rig.backends
    router = FRONT.host(ROUTER)
    if rig.mode in DIRECT_RETURN:
        backend.config["address"] = backend.addr["ipv4"]
    rig.apply()
    rig.lb.ip(f"route add {backend.addr['ipv4']} via inet6 {backend.addr['ipv6']} dev back",
              f"route replace {DEFAULT['ipv4']} via inet6 {router['ipv6']} dev front")
    lead_nowhere(rig.lb, "back", backend.addr["ipv4"])
    lead_nowhere(rig.lb, "front", router["ipv4"])
    for _ in rig.families():
        expect_steady_path(rig)


@scenario()
def ipv6_gateway_in_direct_mode():
    """A gateway would route the packet by the VIP, so the backend counts as having no route."""
    rig = Rig("direct", backends=1)
    backend, = rig.backends
    rig.check_every_backend()
    rig.lb.ip(f"route add {backend.addr['ipv4']} via inet6 {BACK.host(ROUTER)['ipv6']} dev back")
    rig.expect_drop(rig.socket(), rig.short(backend), "no-route")


@scenario(mode=("stateless-nat+fast", "nat+fast", "stateless-nat+xdp", "ipip"),
          gateway=("ipv4", "ipv6", "none", "own"), needs=["ethtool"], extended=True)
def rule_chooses_the_gateway(mode, gateway):
    """The host's own packets to the backend take the same link, but another next hop."""
    rig = Rig(mode, backends=1, applied=False)
    backend, = rig.backends
    address, wrong = backend.addr["ipv4"], BACK.host(99)["ipv4"]
    via = {"ipv4": f"via {address}", "ipv6": f"via inet6 {backend.addr['ipv6']}", "none": "",
           "own": f"via {rig.lb.back_addr['ipv4']}"}
    if rig.mode in DIRECT_RETURN:
        backend.config["address"] = address
    rig.apply()
    lead_nowhere(rig.lb, "back", wrong)
    rig.lb.ip(f"route add {address} {via[gateway]} dev back table 20",
              f"route add {address} via {wrong}", "rule add iif front lookup 20")
    for _ in rig.families():
        expect_steady_path(rig)


@scenario(**sample(ALL_MODES, "gue+fast", "direct+fast"))
def both_links_in_a_vrf(mode):
    rig = Rig(mode, backends=2)
    move_into_vrf(rig)
    management = add_management_link(rig.lb)
    for _ in rig.families():
        rig.check_every_backend()
    expect([packet for vip, _ in rig.vips.values() for packet in management.mentioning(vip)], [],
           "packets on the management link")


@scenario(**sample(ALL_MODES, "direct"))
def route_leaked_into_a_vrf(mode):
    rig = Rig(mode, backends=2)
    leak_into_vrf(rig)
    for _ in rig.families():
        rig.check_every_backend()


@scenario(**sample(TRANSLATING_MODES, "nat"))
def replies_follow_a_rule_for_the_vip(mode):
    rig = Rig(mode, backends=2, applied=False)
    rig.apply(listen_tcp=rig.service["listen"])
    servers = TcpServers(rig)
    add_management_link(rig.lb)
    for family in rig.families():
        rig.lb.ip(f"route add {DEFAULT[family]} via {FRONT.host(ROUTER)[family]} table 20")
        rig.lb.run("ip", f"-{family[-1]}", "rule", "add", "from", rig.vip[0], "lookup", 20)
        rig.check_every_backend()
        exchange(servers.connect())


@scenario(**sample(ALL_MODES, "stateless-nat"))
def no_redirects_on_one_link(mode):
    def is_redirect(packet):
        if packet[0] >> 4 == 4:
            return (packet[9], packet[20]) == (1, 5)
        return (packet[6], packet[40]) == (58, 137)

    rig = Rig(mode, backends=2)
    rig.lb.sysctl({f"net.ipv4.conf.{link}.send_redirects": 1 for link in ("all", "back")})
    rig.router.ip(*(f"route replace {network} dev back" for network in BACK.networks.values()),
                  *BACK.route(VIP_NETWORKS, 1))
    rig.lb.ip(*BACK.route(DEFAULT, ROUTER), "link set front down")
    tap = Tap(rig.lb, "back")
    for _ in rig.families():
        for _ in range(5):
            rig.check_every_backend()
    expect(list(filter(is_redirect, tap.packets())), [], "redirects")
    if rig.mode in ("nat", "stateless-nat") and rig.service.get("fast-path") is False:
        assert rig.lb.qlb.counters()["events.redirect-withheld"], "no redirect was counted"


@scenario(**sample(TUNNEL_MODES, "ipip"))
def listener_is_no_tunnel_source(mode):
    """The host prefers the VIP: in IPv6 as the nearest address, in IPv4 by its route."""
    rig = Rig(mode, backends=1, applied=False)
    backend, = rig.backends
    vips = BACK.host(10)
    rig.vips = {family: (vip, 443) for family, vip in vips.items()}
    rig.lb.ip(*BACK.join("back", 10), f"route replace 10.0.0.0/24 dev back src {vips['ipv4']}")
    rig.router.ip(*FRONT.route(vips, 1))
    backend.ip(*(f"address add {vip} dev lo" for vip in vips.values()))
    rig.apply(listen=[endpoint(vip) for vip in rig.vips.values()])
    tap = Tap(backend, "eth0")
    for family in rig.families():
        assert f"src {vips[family]} " in rig.lb.ip(f"route get {backend.addr[family]}")
        wait_for(lambda: "tentative" not in backend.ip("address show dev lo"), "the VIP")
        rig.serve(backend, backend, rig.vip)
        datagram = rig.short(backend)
        rig.route(rig.socket(), datagram)
        outer, = tap.carrying(datagram)
        expect(outer[12:16] if family == "ipv4" else outer[8:24],
               inet.packed(rig.lb.back_addr[family]), "the outer source")


@scenario(**sample(DIRECT_RETURN_MODES, "direct", "ipip"))
def balanced_once(mode):
    """Two hosts each balance and serve, and the first is drained in its own file only."""
    rig = Rig(mode, backends=2, applied=False)
    first, second = rig.backends
    for host in rig.backends:
        host.sysctl(FORWARDING)
    second.apply(rig.config)
    first.config["state"] = "draining"
    first.apply(rig.config)
    rig.router.ip(*(f"route replace {network} dev back" for network in BACK.networks.values()),
                  *BACK.route(VIP_NETWORKS, 10 + first.number))
    for family in rig.families():
        # Health checks would have made them neighbours.
        second.run("ping", "-c1", "-W20", first.addr[family])
        before = first.qlb.counters()["in-packets"]
        for _ in range(30):
            expect(rig.route(rig.socket(), wire.initial()), second, "the backend")
        expect(first.qlb.counters()["in-packets"] - before, 30, "packets at the first host")


@scenario()
def backend_asked_by_another_path():
    """In nat mode. Only the replies cross the balancer."""
    rig = Rig(backends=1, applied=False)
    backend, = rig.backends
    rig.apply(listen_tcp=rig.service["listen"])
    rig.router.ip(*(f"route replace {network} dev back" for network in BACK.networks.values()))
    servers = TcpServers(rig)
    for family in rig.families():
        own = backend.listens[family]
        connection = servers.connect(own)
        for _ in range(3):
            exchange(connection)
        exchange(servers.connect())

        client = rig.socket()
        arrival = rig.deliver(client, wire.initial(), own)
        for reply in wire.initial(), wire.handshake(), wire.short():
            arrival.server.sendto(reply, arrival.source)
            data, source = client.recvfrom(2048)
            expect((source[:2], data), (own, reply), "the reply")


@scenario(**sample(TRANSLATING_MODES + ("direct", "ipip"), "stateless-nat"))
def own_clients_among_many(mode):
    """Whatever has passed since its request, a client on the balancer hears from the VIP."""
    rig = Rig(mode, backends=2)
    backend, other = rig.backends
    for family in rig.families():
        rig.check_every_backend()
        clients = [rig.lb.udp((rig.lb.addr[family], 0)) for _ in range(200)]
        arrivals = [rig.deliver(client, rig.short(backend)) for client in clients]
        other.servers[family].close()
        rig.flood(rig.short(other), 2000).wait()
        for client, arrival in zip(clients, arrivals):
            rig.answer(arrival, client)


@scenario(**sample(ALL_MODES, "direct+fast", "stateless-nat+fast"))
def forged_source(mode):
    """Only IPv4 has rp_filter. Where there is a normal path, the kernel does the dropping."""
    def forge():
        datagram = rig.short(rig.backends[0])
        rig.injector.send(inet.udp((BACK.host(99)["ipv4"], 40000), rig.vip, datagram))
        return datagram

    rig = Rig(mode, backends=1)
    rig.check_every_backend()
    rig.arrival_of(forge())
    rig.lb.sysctl({"net.ipv4.conf.front.rp_filter": 1})
    if rig.mode in DIRECT_RETURN:
        with rig.counts({"dropped.bad-source": 1}):
            forge()
    else:
        forge()
        wait_for(lambda: kernel_counters(rig.lb, "TcpExtIPReversePathFilter"), "the kernel's drop")
    for _ in rig.families():
        rig.check_every_backend()
    rig.expect_silence()

    rig.lb.sysctl({"net.ipv4.conf.front.rp_filter": 2})
    rig.vip = rig.vips["ipv4"]
    rig.arrival_of(forge())


@scenario(**sample(TRANSLATING_MODES, "nat", "stateless-nat"))
def local_backend_bound_to_no_address(mode):
    """Its replies start from the front link's address."""
    rig = Rig(mode, backends=0, applied=False)
    addresses = [endpoint((host, 9001)) for host in rig.lb.back_addr.values()]
    rig.apply(cid_layouts=None, backends={"local": {"address": addresses}})
    rig.serve("local", rig.lb, ("::", 9001))
    for _ in rig.families():
        client = rig.socket()
        for datagram in wire.initial(), wire.short():
            rig.answer(rig.deliver(client, datagram), client)


@scenario(**sample(FAST_MODES, "stateless-nat+fast"))
def fast_through_br_netfilter(mode):
    rig = Rig(mode, backends=1)
    rig.xdp_outcome = "ingress-link"
    rig.lb.ip("address flush dev front scope global", "link add br0 type bridge mcast_snooping 0",
              "link set front master br0", *FRONT.join("br0", 1), *FRONT.route(DEFAULT, ROUTER))
    filter_bridges(rig.lb)
    wait_for_links(rig.lb, "br0")
    for _ in rig.families():
        rig.check_every_backend()
        with rig.counts({"routed.decoded": 3, "events.slow-path": 0}):
            for _ in range(3):
                rig.route(rig.socket(), rig.short(rig.backends[0]))


@scenario(**sample(("source-nat", "nat+auto", "stateless-nat+auto", *ALL_MODES), "source-nat",
                   "stateless-nat"), vrf=(False, True))
def one_port_with_br_netfilter(mode, vrf):
    """As on a Docker host whose uplink is in a bridge: the router and the backends share a port."""
    rig = Rig(mode.replace("source-nat", "nat+auto"), backends=2, applied=False)
    rig.router.ip(*(f"route replace {network} dev back" for network in BACK.networks.values()),
                  *BACK.route(VIP_NETWORKS, 1))
    rig.lb.ip("link set front down", "address flush dev back",
              "link add br0 type bridge mcast_snooping 0", "link set back master br0")
    if vrf:
        rig.lb.ip("link add blue up type vrf table 7", "link set br0 master blue")
        for vip, _ in rig.vips.values():
            rig.lb.ip(f"address delete {vip} dev lo", f"address add {vip} dev blue")
    rig.lb.ip(*BACK.join("br0", 1), *(f"route add {DEFAULT[family]} via {BACK.host(ROUTER)[family]}" +
                                      " table 7" * vrf for family in rig.vips))
    filter_bridges(rig.lb)
    wait_for_links(rig.lb, "br0")
    rig.apply(listen_tcp=rig.service["listen"], source_nat=mode == "source-nat" or None)
    servers, replies = TcpServers(rig), rig.mode in ("nat", "stateless-nat")
    if replies:
        # In a VRF the guard must not meet qlb's own packets when they come by again.
        rig.apply(bypass_guard="any-initial")
    for _ in rig.families():
        client = rig.socket()
        with rig.counts({"routed.decoded": 6, "out-packets": 6 * replies}):
            for backend in rig.backends * 3:
                arrival = rig.deliver(client, rig.short(backend))
                expect(arrival.backend, backend)
                rig.answer(arrival, client)
        rig.deliver(rig.socket(), wire.initial())
    for _ in rig.families():
        exchange(servers.connect(source_kept=mode != "source-nat"))


@scenario(**sample(["stateless-nat", "direct"], "stateless-nat"))
def own_client_through_br_netfilter(mode):
    rig = Rig(mode, backends=1)
    rig.lb.ip("address flush dev back", "link add br0 type bridge mcast_snooping 0",
              "link set back master br0", *BACK.join("br0", 1))
    filter_bridges(rig.lb)
    wait_for_links(rig.lb, "br0")
    for family in rig.families():
        rig.route(rig.lb.udp((rig.lb.back_addr[family], 0)), rig.short(rig.backends[0]))


@scenario(**sample(TUNNEL_MODES, "gue+fast"), needs=["ethtool"])
def tcp_list_into_a_tunnel(mode):
    """No link offloads checksums, so the backend verifies each of them."""
    rig = Rig(mode, backends=1, applied=False)
    backend, = rig.backends
    rig.apply(listen_tcp=rig.service["listen"])
    rig.router.run("ethtool", "-K", "lb1-front", "tx", "off", "tso", "off")
    rig.lb.run("ethtool", "-K", "front", "gro", "on", "rx-gro-list", "on")
    rig.lb.run("ethtool", "-K", "back", "tx", "off")
    servers = TcpServers(rig)
    for _ in rig.families():
        connection = servers.connect()
        before = rig.lb.qlb.counters()["events.batch-split"]

        def a_list_was_split():
            """GRO makes one only of segments that come in the same poll."""
            send(connection.client, connection.server, 20000)
            return rig.lb.qlb.counters()["events.batch-split"] > before

        wait_for(a_list_was_split, "a list to be split", 30)
    expect(kernel_counters(backend, "TcpInCsumErrors", "UdpInCsumErrors", "Udp6InCsumErrors"), 0,
           "bad checksums")


def expect_prompt_removal(rig):
    """The kernel waits for every holder of a device, and complains after ten seconds."""
    for _ in rig.families():
        rig.check_every_backend()
    started = time.monotonic()
    rig.lb.ip("link delete back")
    took = time.monotonic() - started
    note(f"removed in {took:.2f} s")
    assert took < 8


@scenario(**sample(FAST_MODES, "direct+fast"))
def device_of_a_cached_route_is_removed(mode):
    expect_prompt_removal(Rig(mode, backends=2))


@scenario(extended=True, exclusive=True)
def device_is_removed_beside_a_poller():
    """A real-time process has one CPU to itself, with nothing held back for the kernel's work."""
    *others, taken = sorted(os.sched_getaffinity(0))
    if not others:
        raise Skip("needs two CPUs")
    rig = Rig("direct+fast", backends=2)
    os.sched_setaffinity(0, [taken])
    rig.check_every_backend()
    os.sched_setaffinity(0, others)

    with contextlib.ExitStack() as stack:
        stack.enter_context(machine.setting("/proc/sys/kernel/sched_rt_runtime_us", -1))
        if os.path.exists(reserve := f"/sys/kernel/debug/sched/fair_server/cpu{taken}/runtime"):
            stack.enter_context(machine.setting(reserve, 0))
        poller = rig.lb.spawn(sys.executable, "-c", POLLER, taken)
        stack.callback(poller.kill)
        poller.wait_for_output("ready")
        wait_for(lambda: os.sched_getscheduler(poller.pid) == os.SCHED_FIFO, "the poller")
        expect_prompt_removal(rig)
        expect(poller.poll(), None, "the poller's status")
