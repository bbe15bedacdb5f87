# SPDX-License-Identifier: GPL-2.0-only
"""Whatever the host's routing, qlb's packets leave as the host's own forwarding would send them.

    +--------+ front +----+ 10.1.0.0/24 +-------------+
    |        +-------+    +-------------+ eth1, eth1v |   The backend has its address on every
    | client | side  | lb | 10.2.0.0/24 |             |   link, so each can be a route's device
    |        +-------+    +-------------+ eth2    be  |   or its gateway. eth1v is a second
    |        |       |    | 10.3.0.0/24 |             |   next hop on eth1. Replies come back
    +---+----+       +----+-------------+ eth3        |   by eth1, and those from the VIP by
        +------------ return -----------+-------------+   "return".

The reference is the kernel: plain datagrams to the backend's own address show which hops each
kind of sender can take. Nothing here knows how qlb routes.
"""

import itertools
import os
import random
import select
import socket
import time
from collections import Counter, namedtuple

from harness import (ALL_MODES, FAMILIES, Host, cids, endpoint, expect, inet, load_modules, scenario,
                     udp, wait_for, wire, write_key)
from harness.checks import PATIENCE
from harness.host import SO_RCVBUFFORCE
from harness.links import ETH_P_ALL
from harness.network import (BACK, BACKEND_PORT, DEFAULT, DIRECT_RETURN, FORWARDING, FRONT, GUE_PORT,
                             VIPS, XDP_MODES, Subnet, take_frames, veth, wait_for_links)

CHOICES = {
    # "leak" has link eth2 alone in a VRF, and a route to that in the main table.
    "vrf": (None, "all", "leak"),
    # What sends the special senders by link eth3.
    "rule": (None, "source", "mark", "link"),
    # "backup" is a route by eth2 and a worse one by eth1.
    "route": ("single", "backup", "multipath", "multipath-on-one-link"),
    "gateways": (False, True),
    "failure": (None, "carrier", "neighbour"),
    "device": ("veth", "vlan", "bridge"),
    # Clients come by link eth1 too.
    "one_link": (False, True),
    "hash_ports": (False, True),
    # The routes name the VIP as their preferred source.
    "prefer_vip": (False, True),
}
Setup = namedtuple("Setup", CHOICES, defaults=[values[0] for values in CHOICES.values()])
Sender = namedtuple("Sender", "name host address mark")

BACKEND = BACK.host(11)
SERVER_ID = "0x5c1e0001"
PLAIN_PORT = 5000
LINKS = {name: Subnet(f"10.{n}.0.", f"fd00:{n}::") for n, name in enumerate(("eth1", "eth2", "eth3"), 1)}
HOPS = {name: subnet.host(2) for name, subnet in LINKS.items()} | {"eth1v": LINKS["eth1"].host(3)}
SIDE = Subnet("10.4.0.", "fd00:4::")
RETURN = Subnet("10.5.0.", "fd00:5::")
USUAL = Subnet("100.64.0.", "2001:db8:8000::")
SPECIAL = Subnet("100.65.0.", "2001:db8:8001::")
OWN, OWN_SPECIAL = FRONT.host(1), FRONT.host(2)
MARK = 7
DOORS = {"hook": ("nat+fast", *ALL_MODES), "xdp": XDP_MODES}
# So many flows miss one of two equal hops once in 2**23 times.
PLAIN_FLOWS = 24
# qlb may keep to a route for 20 ms after it has died, and shows no sign of asking again.
ROUTE_TRUSTED_FOR = 0.05


def is_possible(setup):
    if setup.vrf == "leak" and (setup.route != "single" or setup.prefer_vip):
        return False
    if setup.route == "multipath-on-one-link" and not setup.gateways:
        return False
    if setup.failure == "neighbour":
        return setup.route == "multipath" and setup.gateways
    return not setup.failure or setup.route in ("backup", "multipath")


def draw(number):
    """Each choice is as likely as its alternatives, as far as they go together."""
    chance = random.Random(f"{os.environ.get('QLB_SEED', 1)} {number}")
    wanted = {"vrf": CHOICES["vrf"][number % 3], "rule": CHOICES["rule"][number % 4]}
    while True:
        setup = Setup(*map(chance.choice, CHOICES.values()))._replace(**wanted)
        if is_possible(setup):
            return setup


def ip(host, family, *commands):
    host.run("ip", f"-{family[-1]}", "-batch", "-", input="\n".join(commands) + "\n")


class Site:
    def __init__(self, setup):
        print(setup)
        load_modules("fou", "fou6")
        self.setup = setup
        self.client, self.lb, self.be = Host("client"), Host("lb"), Host("be")
        self._front = "eth1" if setup.one_link else "front"
        self._ports = itertools.count(10000)
        self._xdp_devices = []
        self._build_links()
        self._set_up_ends()
        for family in FAMILIES:
            self._add_routes(family)
        if setup.rule == "mark":
            self.lb.nft(f"""
                table inet host {{
                    chain raw {{
                        type filter hook prerouting priority raw
                        ip saddr {SPECIAL.networks["ipv4"]} meta mark set {MARK}
                        ip6 saddr {SPECIAL.networks["ipv6"]} meta mark set {MARK}
                    }}
                }}""")
        # From Linux 6.15, a rule on "iif VRF" also matches a packet of the host's own that is
        # routed again for a new destination. So there the reference must be such a packet too.
        self._own_are_redirected = (setup.vrf, setup.rule) == ("all", "link")
        if self._own_are_redirected:
            self.lb.nft(f"""
                table inet host {{
                    chain output {{
                        type route hook output priority mangle
                        udp dport {PLAIN_PORT} ip daddr set {BACKEND["ipv4"]}
                        udp dport {PLAIN_PORT} ip6 daddr set {BACKEND["ipv6"]}
                    }}
                }}""")

        self.senders = [Sender("client", self.client, USUAL.host(1), 0), Sender("own", self.lb, OWN, 0)]
        if setup.rule:
            self.senders += [Sender("special client", self.client, SPECIAL.host(1), 0),
                             Sender("special own", self.lb, OWN_SPECIAL, MARK)]
        self._servers = {address: self.be.udp(address) for family in FAMILIES for address in
                         (VIPS[family], (BACKEND[family], BACKEND_PORT), (BACKEND[family], PLAIN_PORT))}
        self._tap = self.be.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(ETH_P_ALL))
        self._tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20)
        self._tap.setblocking(False)
        self._layout = {"config-id": 0, "server-id-length": 4, "nonce-length": 12,
                        "key-file": str(write_key("web.key"))}

    def _build_links(self):
        setup, near, far = self.setup, ["link set lo up"], ["link set lo up"]
        self.lb.sysctl(FORWARDING | {
            "net.ipv4.fib_multipath_use_neigh": 1,
            "net.ipv4.conf.all.ignore_routes_with_linkdown": 1,
            "net.ipv6.conf.all.ignore_routes_with_linkdown": 1,
            "net.ipv6.conf.default.ignore_routes_with_linkdown": 1})
        for host in self.client, self.be:
            host.sysctl({"net.ipv4.conf.all.arp_ignore": 1, "net.ipv4.conf.all.arp_announce": 2})
        for name in LINKS:
            if setup.device == "veth" or name == "eth3":
                near += [veth(name, self.be, name)]
            elif setup.device == "vlan":
                near += [veth(f"{name}-0", self.be, f"{name}-0")]
                far += [f"link set {name}-0 up"]
                for commands in near, far:
                    commands += [f"link add {name} link {name}-0 type vlan id 5"]
            elif setup.device == "bridge":
                near += [f"link add {name} type bridge mcast_snooping 0",
                         veth(f"{name}-0", self.be, name, f"master {name}")]
            else:
                for commands in near, far:
                    commands += [f"link add {name} type bond mode balance-xor miimon 100"]
                for port in f"{name}-0", f"{name}-1":
                    near += [veth(port, self.be, port), f"link set {port} down"]
                    for commands in near, far:
                        commands += [f"link set {port} master {name}"]
        far += ["link add eth1v link eth1 type macvlan", veth("return", self.client, "return")]
        near += [veth("side", self.client, "side")]
        if setup.one_link:
            far += ["link add front link eth1 netns client type macvlan"]
        else:
            near += [veth("front", self.client, "front")]

        links = {*LINKS, "side", self._front}
        if setup.vrf:
            near += ["link add blue up type vrf table 7"]
            near += [f"link set {name} master blue" for name in (links if setup.vrf == "all" else ["eth2"])]
        near += FRONT.join(self._front, 1) + FRONT.join(self._front, 2) + SIDE.join("side", 1)
        near += [f"address add {vip} dev {'blue' if setup.vrf == 'all' else 'lo'}" + " nodad" * (":" in vip)
                 for vip, _ in VIPS.values()]
        for name, subnet in LINKS.items():
            near += subnet.join(name, 1)
            far += subnet.join(name, 2)
            far += [f"address add {BACKEND['ipv4']} dev {name}",
                    f"address add {BACKEND['ipv6']} dev {name} nodad"]
        far += LINKS["eth1"].join("eth1v", 3, "noprefixroute") + RETURN.join("return", 2)
        self.lb.ip(*near)
        self.be.ip(*far)
        self.client.ip("link set lo up", *FRONT.join("front", 10), *SIDE.join("side", 10),
                       *RETURN.join("return", 10))
        wait_for_links(self.lb, *links)
        wait_for_links(self.be, *HOPS, "return")
        wait_for_links(self.client, "front", "side", "return")

    def _set_up_ends(self):
        self.be.ip(f"link add 4in4 up type ipip local {BACKEND['ipv4']}",
                   f"link add in6 up type ip6tnl mode any local {BACKEND['ipv6']}",
                   f"fou add port {GUE_PORT} gue", f"fou add port {GUE_PORT} gue -6")
        for family in FAMILIES:
            vip, default = VIPS[family][0], DEFAULT[family]
            clients = USUAL.networks[family], SPECIAL.networks[family]
            ip(self.be, family, f"address add {vip} dev lo",
               f"route add {default} via {LINKS['eth1'].host(1)[family]} dev eth1",
               f"rule add from {vip} lookup 9",
               *(f"route add {net} via {RETURN.host(10)[family]} table 9" for net in clients))
            ip(self.client, family, *(f"route add local {net} dev lo" for net in clients),
               f"route add {default} via {OWN[family]}",
               f"route add {default} via {SIDE.host(1)[family]} table 9",
               *[f"rule add from {clients[1]} lookup 9"] * (self.setup.rule == "link"))

    def _add_routes(self, family):
        def by(hop):
            return f"via {HOPS[hop][family]} dev {hop[:4]}" if setup.gateways else f"dev {hop}"

        setup, backend = self.setup, BACKEND[family]
        table = "table 7" if setup.vrf == "all" else ""
        to = f"route add {backend}" + f" src {VIPS[family][0]}" * setup.prefer_vip
        commands = [f"route add {net.networks[family]} via {FRONT.host(10)[family]} "
                    f"dev {self._front} {table}" for net in (USUAL, SPECIAL)]
        if setup.vrf == "all":
            # Whoever overlooks the VRF finds a route too.
            commands += [f"link add decoy{family[-1]} up type dummy",
                         f"route add {DEFAULT[family]} dev decoy{family[-1]}"]
        if setup.vrf == "leak":
            commands += [f"{to} dev blue", f"{to} table 7 {by('eth2')}"]
        elif setup.route == "single":
            commands += [f"{to} {table} {by('eth2')}"]
        elif setup.route == "backup":
            commands += [f"{to} {table} metric 10 {by('eth2')}", f"{to} {table} metric 20 {by('eth1')}"]
        elif setup.gateways:
            other = "eth2" if setup.route == "multipath" else "eth1v"
            commands += [f"{to} {table} nexthop {by('eth1')} nexthop {by(other)}"]
        else:
            # IPv6 has equal hops without gateways only as objects.
            n = family[-1]
            commands += [f"nexthop add id {n}1 dev eth1", f"nexthop add id {n}2 dev eth2"]
            ip(self.lb, family, *commands)
            self.lb.ip(f"nexthop add id {n}0 group {n}1/{n}2")
            commands = [f"route add {backend} {table} nhid {n}0"]
        selectors = {
            None: [],
            "source": [f"from {SPECIAL.networks[family]}", f"from {OWN_SPECIAL[family]}"],
            "mark": [f"fwmark {MARK}"],
            # In a VRF, IPv6 takes a packet to have come by the VRF's device.
            "link": ["iif blue" if (setup.vrf, family) == ("all", "ipv6") else "iif side"],
        }[setup.rule]
        ip(self.lb, family, *commands, f"route add {backend} table 20 {by('eth3')}",
           *(f"rule add pref 100 {selector} lookup 20" for selector in selectors))

    def use_xdp(self):
        """On every link that has a driver: a bond, or else what is under a VLAN or a bridge."""
        device, near = self.setup.device, ["side"] + ["front"] * (not self.setup.one_link)
        ends = {"veth": [""], "vlan": ["-0"], "bridge": [""], "bond": ["-0", "-1"]}[device]
        far = [name + end for name in ("eth1", "eth2") for end in ends]
        own = [name + "-0" * (device in ("vlan", "bridge")) for name in ("eth1", "eth2")]
        take_frames(self.client, *near)
        take_frames(self.be, "eth3", *far)
        if device == "vlan":
            for port in own:
                self.lb.run("ethtool", "-K", port, "rxvlan", "off", "rx-vlan-stag-hw-parse", "off")
                self.be.run("ethtool", "-K", port, "txvlan", "off")
        self._xdp_devices = [*near, "eth3", *own]

    def xdp_outcomes(self, sender, hop):
        """Return what XDP must do with an established flow's request, and with its reply."""
        def outcome(arrives_by, leaves_by):
            bridges = ("eth1", "eth2") if self.setup.device == "bridge" else ()
            if arrives_by in bridges:
                return "ingress-link"
            if self.setup.rule == "mark":
                return "mark-rule"
            return "egress-link" if leaves_by in bridges else "served"

        by_side = self.setup.rule == "link" and sender.name.startswith("special")
        request = outcome("side" if by_side else self._front, hop[:4])
        return Counter([request] + [outcome("eth1", self._front)] * self.mode.endswith("nat"))

    def check_xdp(self, flow, family, sender, datagram):
        """Return the hop, as exchange() does."""
        def outcomes():
            return Counter({name[4:]: count for name, count in self.lb.qlb.counters().items()
                            if name.startswith("xdp.")})

        before = outcomes()
        hop = self.exchange(flow, family, datagram)
        expect(outcomes() - before, self.xdp_outcomes(sender, hop), "what XDP did")
        return hop

    def hash_ports(self, on):
        self.lb.sysctl({f"net.{family}.fib_multipath_hash_policy": int(on) for family in FAMILIES})

    def fail(self):
        if self.setup.failure == "neighbour":
            # A router's IPv6 keeps to a hop that does not answer. The flag keeps the entry.
            self.be.ip(f"address delete {HOPS['eth2']['ipv4']}/24 dev eth2")
            self.lb.ip(f"neigh replace {HOPS['eth2']['ipv4']} dev eth2 nud failed extern_learn")
            return
        ports = {"vlan": ["eth2-0"], "bond": ["eth2-0", "eth2-1"]}.get(self.setup.device, ["eth2"])
        self.be.ip(*(f"link set {port} down" for port in ports))
        wait_for(lambda: "state UP" not in self.lb.ip("link show eth2"), "link eth2 to go down")

    def open(self, sender, family):
        made = sender.host.udp((sender.address[family], next(self._ports)))
        made.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, sender.mark)
        if sender.host is self.lb and self.setup.vrf == "all":
            made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"blue")
        return made

    def crossings(self):
        """Return (hop, packet) for what the backend has been sent since the last call."""
        seen = []
        while select.select([self._tap], [], [], 0)[0]:
            packet, (device, _, kind, *_) = self._tap.recvfrom(2048)
            if device in HOPS and kind == socket.PACKET_HOST:
                seen.append((device, packet))
        return seen

    def plain_hops(self, sender, family):
        """Return the hops by which the host itself sends on this sender's flows."""
        to = BACKEND[family], PLAIN_PORT
        redirected = self._own_are_redirected and sender.host is self.lb
        datagram = os.urandom(16)
        flows = PLAIN_FLOWS if self.setup.route.startswith("multipath") else 1
        for _ in range(flows):
            with self.open(sender, family) as flow:
                flow.sendto(datagram, (VIPS[family][0], PLAIN_PORT) if redirected else to)
                expect(self._servers[to].recv(2048), datagram, "the plain datagram")
        return {hop for hop, packet in self.crossings() if datagram in packet}

    def learn(self):
        self.hash_ports(True)
        reference = {}
        for family, sender in itertools.product(FAMILIES, self.senders):
            print(f"plain, {family}, {sender.name}:", end=" ")
            reference[family, sender.name] = self.plain_hops(sender, family)
            print(*sorted(reference[family, sender.name]))
        self.hash_ports(self.setup.hash_ports)
        return reference

    def apply(self, mode):
        self.mode, _, fast = mode.partition("+")
        addresses = [host if self.mode in DIRECT_RETURN else endpoint((host, BACKEND_PORT))
                     for host in BACKEND.values()]
        self.lb.apply({"xdp": self._xdp_devices, "services": {"web": {
            "listen": [endpoint(vip) for vip in VIPS.values()],
            "mode": self.mode,
            "fast-path": bool(fast),
            "cid-layouts": [self._layout],
            "backends": {"be": {"address": addresses, "server-id": SERVER_ID}},
        }}}, "--force")

    def exchange(self, flow, family, datagram):
        """Return the hop that a datagram for the VIP took, once it has been answered."""
        own = BACKEND[family], BACKEND_PORT
        server = self._servers[VIPS[family] if self.mode in DIRECT_RETURN else own]
        flow.sendto(datagram, VIPS[family])
        assert select.select([server], [], [], PATIENCE)[0], "the backend received nothing"
        data, source = server.recvfrom(2048)
        expect((data, source[:2]), (datagram, udp.name(flow)), "what the backend received")
        (hop, packet), = [crossing for crossing in self.crossings() if datagram in crossing[1]]
        outer_source = packet[12:16] if family == "ipv4" else packet[8:24]
        assert outer_source != inet.packed(VIPS[family][0]), "it came from the listener's address"

        reply = wire.short()
        server.sendto(reply, source)
        assert select.select([flow], [], [], PATIENCE)[0], "no reply came"
        data, source = flow.recvfrom(2048)
        expect((source[:2], data), (own if self.mode == "handoff" else VIPS[family], reply), "the reply")
        return hop

    def check(self, mode, reference):
        flows = 3 if self.setup.route.startswith("multipath") else 1
        cid = cids.mint(self._layout, SERVER_ID)
        for family, sender, _ in itertools.product(FAMILIES, self.senders, range(flows)):
            try:
                with self.open(sender, family) as flow:
                    hops = {self.exchange(flow, family, datagram)
                            for datagram in (wire.initial(), wire.short(cid))}
                    # The kernel hashes only a socket buffer onto one of several next hops. XDP has
                    # none and hashes by itself, so it may take another of them than the handshake.
                    assert len(hops) == 1 or self._xdp_devices, f"one flow took {hops}"
                    if self._xdp_devices and sender.host is self.client:
                        served = {self.check_xdp(flow, family, sender, wire.short(cid))
                                  for _ in range(2)}
                        assert len(served) == 1, f"XDP sent one flow by {served}"
                        hops |= served
                allowed = reference[family, sender.name]
                assert hops <= allowed, f"it took {hops}, and plain forwarding {allowed}"
            except AssertionError as error:
                raise AssertionError(f"{mode}, {family}, {sender.name}: {error}") from None
        for family in FAMILIES:
            if len(reference[family, "client"]) > 1:
                self.check_spread(mode, family, reference[family, "client"])

    def check_spread(self, mode, family, allowed):
        """Any hop will do for one client, but equal hops are there to share the load."""
        hops = set()
        for number in range(2, 2 + PLAIN_FLOWS):
            with self.open(Sender("client", self.client, USUAL.host(number), 0), family) as flow:
                hops.add(self.exchange(flow, family, wire.initial()))
            if len(hops) > 1:
                break
        expect(hops, allowed, f"the hops of many clients in {mode} over {family}")


def compare(setup, door):
    site = Site(setup)
    if door == "xdp":
        site.use_xdp()
    modes = [mode for mode in DOORS[door] if not (setup.gateways and mode.startswith("direct"))]
    reference = site.learn()
    if setup.rule:
        expect([reference[family, "special client"] for family in FAMILIES], [{"eth3"}] * 2, "by the rule")
    for mode in modes:
        site.apply(mode)
        site.check(mode, reference)
    if setup.failure:
        site.fail()
        reference = site.learn()
        time.sleep(ROUTE_TRUSTED_FOR)
        # The mode in force comes first, with whatever it remembers of the old routes.
        site.check(modes.pop(), reference)
        for mode in modes:
            site.apply(mode)
            site.check(mode, reference)


CHOSEN = {
    "vrf": Setup(vrf="all", rule="mark", device="vlan"),
    "multipath": Setup(route="multipath", gateways=True, failure="neighbour"),
    "leak": Setup(vrf="leak", rule="link", one_link=True),
    "carrier": Setup(route="backup", failure="carrier", one_link=True, prefer_vip=True),
    "two-gateways": Setup(route="multipath-on-one-link", gateways=True, device="bridge"),
    "hop-objects": Setup(route="multipath", failure="carrier", hash_ports=True),
}


@scenario(name=CHOSEN, extended={"name": ("carrier", "two-gateways")}, needs=["nft"], timeout=180)
def chosen(name):
    compare(CHOSEN[name], "hook")


@scenario(name=CHOSEN, extended={"name": [name for name in CHOSEN if name != "leak"]},
          needs=["nft", "ethtool"], timeout=180)
def chosen_in_xdp(name):
    compare(CHOSEN[name], "xdp")


@scenario(number=range(12), door=DOORS, extended=True, needs=["nft", "ethtool"], timeout=180)
def seeded(number, door):
    """Every VRF meets every rule, and QLB_SEED decides the rest."""
    compare(draw(number), door)


@scenario(number=range(2), door=DOORS, extended=True, needs=["nft", "ethtool"], timeout=180)
def bonded(number, door):
    """Apart from the others, since not every kernel has the driver."""
    load_modules("bonding")
    compare(draw(12 + number)._replace(device="bond"), door)
