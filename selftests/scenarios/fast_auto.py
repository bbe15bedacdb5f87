# SPDX-License-Identifier: GPL-2.0-only
"""fast-path: auto takes the fast path when nobody could tell, and only then.

Two balancers are built alike, with a service in each mode. One has `auto` and the other `false`.
Both get the same frames while their hosts are changed, and must send and count the same.

    +------+ front   +----+    Nobody lives on the wire: the scenario puts frames on it and takes
    |      +---------+    |    them off, and every neighbour is permanent. At first the clients
    | wire | back    | lb |    are behind "front" and the backends on "back". Some changes move
    |      +---------+    |    them to "other".
    |      | other   |    |
    |      +---------+    |    A forward chain with qlb-forward's priority does not keep a packet
    +------+         +----+    off the fast path, so its counter shows which path each one took.
"""

import ctypes
import itertools
import json
import os
import random
import re
import socket
import struct
import time
from collections import namedtuple
from pathlib import Path

from harness import (FAMILIES, MODES, QLBADM, Host, Rig, cids, endpoint, expect, inet, linux,
                     load_modules, registry, scenario, wire)
from harness.links import ETH_P_ALL, ETH_P_IP, ETH_P_IPV6
from harness.netfilter import Netfilter
from harness.network import (BACK, BACKEND_PORT, DEFAULT, DIRECT_RETURN, FORWARDING, FRONT, MORE_CLIENTS,
                             ROUTER, VIPS, Subnet, veth, wait_for_links)
from harness.sandbox import STATE_DIR

from . import choosing, counters, forwarding, host_routing
from .differential import ROUTE_TRUSTED_FOR

GUARD_PRIORITY = 29036
WITNESS = f"""
    table inet witness {{
        flags owner;
        counter normal {{ }}
        chain forward {{ type filter hook forward priority {GUARD_PRIORITY}; counter name normal; }}
    }}"""
OTHER, CONTROL = Subnet("10.1.0.", "fd00:1::"), Subnet("10.2.0.", "fd00:2::")
LINKS = {"front": FRONT, "back": BACK, "other": OTHER, "control": CONTROL}
CLIENT = {"ipv4": ("100.64.0.1", 40000), "ipv6": ("2001:db8:8000::1", 40000)}
LAYOUT = {"config-id": 0, "server-id-length": 4, "nonce-length": 8, "plaintext": True}
SERVER_ID = "0x5c1e0001"
LOW_DELAY = 0x10
ECN = 0x02

# The number is the backend's, and is added to the listener's port.
Service = namedtuple("Service", "name mode number source_nat", defaults=[False])
SERVICES = [Service("nat", "nat", 11), Service("listed", "nat", 12, list(BACK.host(1).values())),
            Service("stateless-nat", "stateless-nat", 13), Service("handoff", "handoff", 14),
            Service("ipip", "ipip", 21), Service("gue", "gue", 22), Service("direct", "direct", 200)]
# Its flows end when their route moves to another link.
MASQUERADING = Service("masquerading", "nat", 15, True)
# The backends of the modes that rewrite; and those with the tunnels' ends.
REWRITTEN = {"ipv4": "10.0.0.0/28", "ipv6": "fd00::/123"}
NOT_DIRECT = {"ipv4": "10.0.0.0/25", "ipv6": "fd00::/120"}

Packet = namedtuple("Packet", "mode source_nat family reply dscp")


def add_witness(host):
    """This process owns the table, as qlb-forward does its own."""
    library = ctypes.CDLL("libnftables.so.1")
    library.nft_ctx_new.restype = ctypes.c_void_p
    with host:
        context = ctypes.c_void_p(library.nft_ctx_new(0))
        expect(library.nft_run_cmd_from_buffer(context, WITNESS.encode() + b"\n"), 0, "nftables' answer")


def mac(link, number):
    return f"02:00:00:00:{list(LINKS).index(link):02x}:{number:02x}"


def with_traffic_class(packet, value):
    if packet[0] >> 4 == 6:
        return struct.pack("!I", 6 << 28 | value << 20) + packet[4:]
    header = packet[:1] + bytes([value]) + packet[2:10] + bytes(2) + packet[12:20]
    return header[:10] + inet.checksum(header).to_bytes(2, "big") + packet[12:]


def is_icmp(frame):
    ip = frame[14:]
    return ip[9] == socket.IPPROTO_ICMP if ip[0] >> 4 == 4 else ip[6] == socket.IPPROTO_ICMPV6


def source_of(frame):
    ip = frame[14:]
    family, address, port = ((socket.AF_INET, ip[12:16], ip[20:22]) if ip[0] >> 4 == 4 else
                             (socket.AF_INET6, ip[8:24], ip[40:42]))
    return socket.inet_ntop(family, address), int.from_bytes(port, "big")


def neighbours(link):
    numbers = [ROUTER, ROUTER - 1]
    backends = [service.number for service in (*SERVICES, MASQUERADING)] * (link in ("back", "other"))
    return [f"neigh replace {address} dev {link} lladdr {mac(link, number)}"
            for subnet, some in ((LINKS[link], numbers), (BACK, backends))
            for number in some for address in subnet.host(number).values()]


class Balancer(Host):
    def __init__(self, setting, services):
        super().__init__(f"lb-{setting}".lower())
        self.wire = Host(f"wire-{setting}".lower())
        self.sysctl(FORWARDING | {"net.ipv6.conf.all.keep_addr_on_down": 1})
        self.ip("link set lo up", *(command for link, subnet in LINKS.items() for command in (
            veth(link, self.wire, link, f"address {mac(link, 1)}"), *subnet.join(link, 1), *neighbours(link))),
            *FRONT.route(DEFAULT, ROUTER), *(f"address add {vip} dev lo" for vip, _ in VIPS.values()))
        self.wire.ip(*(f"link set {link} up" for link in LINKS))
        wait_for_links(self, *LINKS)
        add_witness(self)
        self.apply({"services": {service.name: {
            "listen": [endpoint((vip, port + service.number)) for vip, port in VIPS.values()],
            "mode": service.mode,
            "fast-path": setting,
            "source-nat": service.source_nat,
            "flow-timeout": "600s",
            "cid-layouts": [LAYOUT],
            "backends": {"be": {"server-id": SERVER_ID, "address": [
                host if service.mode in DIRECT_RETURN else endpoint((host, BACKEND_PORT))
                for host in BACK.host(service.number).values()]}},
        } for service in services}})
        self.sysctl({"net.netfilter.nf_conntrack_acct": 1})
        self._netfilter = Netfilter(self)
        self._tap = self.wire.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
        self._tap.setblocking(False)
        self._own = self.udp((CONTROL.host(1)["ipv4"], 9))
        self._last = inet.udp((CONTROL.host(ROUTER)["ipv4"], 9), self._own.getsockname(), b"last")
        self._witnessed = 0

    def _put(self, link, packet):
        kind = ETH_P_IP if packet[0] >> 4 == 4 else ETH_P_IPV6
        addresses = bytes.fromhex((mac(link, 1) + mac(link, ROUTER)).replace(":", ""))
        self._tap.sendto(addresses + kind.to_bytes(2, "big") + packet, (link, kind))

    def forward(self, link, packet, tag):
        """Return the links and frames that came of the packet, whether it left, and whether it went fast."""
        self._put(link, packet)
        # One processor takes packets in order. So the first of these shows that the balancer is
        # done, and the second that the wire has what it sent.
        for _ in range(2):
            self._put("control", self._last)
            self._own.recv(64)
        frames = []
        while True:
            try:
                frame, (by, *_) = self._tap.recvfrom(2048)
            except BlockingIOError:
                break
            if tag in frame:
                frames.append((by, frame))
        before, self._witnessed = self._witnessed, self._netfilter.packets("witness", "normal")
        left = any(not is_icmp(frame) for _, frame in frames)
        # The host gives its own IPv4 packets an ID by chance, and IPv6 ones a flow label.
        return ([(by, frame[:14] + frame[34 if frame[14] >> 4 == 4 else 18:] if is_icmp(frame) else frame)
                 for by, frame in frames], left, left and before == self._witnessed)

    def accounts(self):
        """What qlb, conntrack and the host's IP layer have counted."""
        found = {(service["name"], group): service.get(group) for service in self.qlb.dump("service-get")
                 for group in ("traffic", "routed", "dropped", "events")}
        entries = self.run("conntrack", "-L").stdout.splitlines()
        found["conntrack"] = sorted(re.sub(r"^(udp +17) \d+| use=\d+", r"\1", entry)
                                    for entry in entries if "zone-orig" in entry)
        assert "packets=" in found["conntrack"][0], entries
        names, values = (line.split() for line in self.read("/proc/thread-self/net/snmp").splitlines()[:2])
        found |= {name: value for name, value in zip(names, values) if name in ("ForwDatagrams", "OutRequests", "OutTransmits")}
        found["ipv6"] = re.search(r"Ip6OutForwDatagrams\s+(\d+)", self.read("/proc/thread-self/net/snmp6"))[1]
        return found


class Pair:
    def __init__(self, *more_services):
        os.sched_setaffinity(0, {random.SystemRandom().choice(list(os.sched_getaffinity(0)))})
        self.services = [*SERVICES, *more_services]
        self.auto, self.normal = (Balancer(setting, self.services) for setting in ("auto", False))
        self._cid = cids.mint(LAYOUT, SERVER_ID)
        self._sources = {}
        self._datagrams = {}
        self.exchange(lambda: wire.initial(self._cid))
        self.exchange()
        self._at_first = self.check("nothing")

    def _send(self, key, link, ends, datagram, traffic_class):
        packet = with_traffic_class(inet.udp(*ends, datagram), traffic_class)
        tag = datagram[20:36]
        frames, left, fast = self.auto.forward(link, packet, tag)
        expect(self.normal.forward(link, packet, tag), (frames, left, False), f"what false does with {key}")
        return frames, left, fast

    def exchange(self, make=None):
        """Return what became of a request and a reply on every flow, with and without a DSCP."""
        results = {}
        for service, family, dscp in itertools.product(self.services, FAMILIES, (0, LOW_DELAY)):
            flow, (vip, port) = (service.name, family), VIPS[family]
            for reply in (False, True)[:1 + service.mode.endswith("nat")]:
                key = service.name, Packet(service.mode, bool(service.source_nat), family, reply, dscp)
                datagram = (make() if make and not reply else
                            self._datagrams.setdefault(key, wire.short(self._cid, 1200)))
                ends = (((BACK.host(service.number)[family], BACKEND_PORT), self._sources[flow]) if reply
                        else (CLIENT[family], (vip, port + service.number)))
                results[key] = self._send(key, "back" if reply else "front", ends, datagram, dscp | ECN)
                if flow not in self._sources:
                    (_, frame), = results[key][0]
                    self._sources[flow] = source_of(frame)
        return results

    def check(self, change, slow=lambda packet: False):
        """Every packet that leaves must go fast, unless `slow` says otherwise."""
        print(f"after {change}")
        results = self.exchange()
        expect([key for key, (_, left, fast) in results.items() if fast != (left and not slow(key[1]))], [],
               f"after {change}, the packets on the wrong path")
        ours, theirs = self.auto.accounts(), self.normal.accounts()
        for name in theirs:
            expect(ours[name], theirs[name], f"after {change}, {name}")
        if change == "nothing":
            assert all(left for _, left, _ in results.values()), "not every packet left"
        return {key: frames for key, (frames, _, _) in results.items()}

    def change(self, name, do, undo=None, slow=lambda packet: False, shows=True):
        """`shows`: whether the change alters what the balancers send. They go on with the same flows."""
        for host in self.normal, self.auto:
            do(host)
        expect(self.check(name, slow) != self._at_first, shows, f"whether {name} made a difference")
        if undo:
            for host in self.normal, self.auto:
                undo(host)
            expect(self.check(f"the end of {name}") == self._at_first, True, "whether all is as at first")

    def chain(self, head, rules, **options):
        self.change(f"a chain of {head}", lambda host: host.nft(f"table inet own {{ chain c {{ {head}; {rules}; }}; }}"),
                    lambda host: host.nft("delete table inet own"), **options)

    def routing(self, name, commands, **options):
        """`commands` gives ip's for a family. They are undone with "delete" for their "add"."""
        def run(lines):
            def on(host):
                for family in FAMILIES:
                    if lines[family]:
                        host.run("ip", f"-{family[-1]}", "-batch", "-", input="\n".join(lines[family]) + "\n")
                time.sleep(ROUTE_TRUSTED_FOR)
            return on

        lines = {family: commands(family) for family in FAMILIES}
        undoing = {family: [line.replace(" add ", " delete ") for line in some] for family, some in lines.items()}
        self.change(name, run(lines), run(undoing), **options)


def always(_):
    return True


def rewritten(packet):
    return packet.mode not in DIRECT_RETURN


def rewritten_request(packet):
    return rewritten(packet) and not packet.reply


def two_gateways(family):
    return " ".join(f"nexthop via {OTHER.host(number)[family]}" for number in (ROUTER, ROUTER - 1))


REMARK = "ip dscp set cs5; ip6 dscp set cs5"
differential = {"needs": ["nft", "conntrack"], "timeout": 240}


@scenario(core=True, **differential)
def forward_chain():
    Pair(MASQUERADING).chain("type filter hook forward priority filter", REMARK, slow=always)


@scenario(extended=True, timeout=240, needs=["nft", "conntrack", "iptables-legacy"])
def other_hooks():
    pair = Pair(MASQUERADING)
    pair.chain("type filter hook prerouting priority mangle", REMARK, slow=always)
    pair.chain("type filter hook postrouting priority 500", REMARK, slow=always)
    pair.chain("type filter hook output priority filter", REMARK, slow=lambda packet: packet.mode in ("ipip", "gue"))
    pair.chain("type filter hook prerouting priority raw", REMARK)
    pair.chain("type nat hook postrouting priority srcnat", "masquerade", shows=False)
    load_modules("iptable_filter")
    pair.change("iptables", lambda host: host.run("iptables-legacy", "-P", "FORWARD", "DROP"))


@scenario(extended=True, **differential)
def routes():
    pair = Pair()
    pair.routing("a rule", lambda family: [f"route add {BACK.networks[family]} dev other table 20",
                                           f"rule add from {MORE_CLIENTS[family]} lookup 20"], slow=rewritten)
    pair.routing("routes for one DSCP", lambda family: [
        f"route add {REWRITTEN[family]} tos {LOW_DELAY:#x} dev other",
        f"route add {MORE_CLIENTS[family]} tos {LOW_DELAY:#x} via {OTHER.host(ROUTER)[family]}"] * (family == "ipv4"),
        slow=lambda packet: rewritten_request(packet) and packet.family == "ipv4" and packet.dscp)
    pair.routing("two hops to the backends", lambda family: [f"route add {NOT_DIRECT[family]} {two_gateways(family)}"],
                 slow=rewritten_request)
    pair.routing("two hops to the clients", lambda family: [f"route add {MORE_CLIENTS[family]} {two_gateways(family)}"],
                 slow=lambda packet: packet.source_nat and packet.reply)
    pair.routing("a small MTU", lambda family: [f"route add {REWRITTEN[family]} dev back mtu 1000"] * (family == "ipv4"))


@scenario(extended=True, **differential)
def sources():
    """A flow remembers that its source was accepted, and must notice when it no longer is."""
    def rp_filter(value):
        return lambda host: host.sysctl({"net.ipv4.conf.all.rp_filter": value})

    def in_ipv4(command):
        return lambda family: [command] * (family == "ipv4")

    pair = Pair()
    pair.routing("the client's address on this host", in_ipv4(f"address add {CLIENT['ipv4'][0]}/32 dev lo"))
    pair.change("a loose rp_filter", rp_filter(2), shows=False)
    detour = f"route add {MORE_CLIENTS['ipv4']} via {OTHER.host(ROUTER)['ipv4']}"
    pair.routing("no route to the client", in_ipv4(f"route add blackhole {MORE_CLIENTS['ipv4']}"))
    pair.change("another link to the client", lambda host: host.ip(detour))
    pair.change("a strict rp_filter", rp_filter(1))


@scenario(extended=True, **differential)
def ipsec():
    def block(direction):
        def do(host):
            host.ip(*(f"xfrm policy add dst {network} dir {direction} action block" for network in NOT_DIRECT.values()))
            time.sleep(ROUTE_TRUSTED_FOR)
        return do

    def flush(host):
        host.ip("xfrm policy flush")
        time.sleep(ROUTE_TRUSTED_FOR)

    load_modules("xfrm_user")
    pair = Pair()
    for direction in "out", "fwd":
        pair.change(f"a policy for {direction}", block(direction), flush, slow=always)


@scenario(extended=True, **differential)
def vrfs():
    def enslave(link, table, *more):
        def do(host):
            host.ip(f"link add vrf-{link} up type vrf table {table}", f"link set {link} master vrf-{link}")
            wait_for_links(host, link)
            host.ip(*neighbours(link), *more)
            time.sleep(ROUTE_TRUSTED_FOR)
        return do

    pair = Pair()
    pair.change("a management VRF", enslave("other", 7), shows=False)
    leaks = [f"route add {network} dev vrf-back" for network in BACK.networks.values()]
    leaks += [f"route add {network} via {FRONT.host(ROUTER)[family]} dev front vrf vrf-back"
              for family, network in DEFAULT.items()]
    pair.change("a VRF for the backends", enslave("back", 8, *leaks), slow=rewritten, shows=False)


def shown(host):
    service = host.qlbadm_json("show")["services"]["web"]
    return service["path"], service.get("fast-path-obstacle")


def notes(host):
    """Doctor's notes about the fast path. The host must pass."""
    return [item["note"] for item in host.qlbadm_json("doctor")["notes"] if "fast path" in item["note"]]


@scenario(core=True, needs=["nft"])
def obstacles():
    """Conntrack's and NAT's hooks come after the service here, and are still known to be harmless."""
    rig = Rig("gue+auto", backends=1)
    lb = rig.lb
    lb.nft("table inet own { chain n { type nat hook postrouting priority srcnat; oifname none masquerade; }; }")
    expect(shown(lb), ("fast", None))

    lb.nft("add chain inet own wall { type filter hook forward priority filter; }")
    obstacle = "the IPv4 forward hook has the chain wall of the table own"
    expect(shown(lb), ("normal", obstacle))
    assert f"  path: normal, because {obstacle}\n" in lb.qlbadm("show").stdout
    note, = notes(lb)
    assert note.startswith(f"service web cannot take the fast path, because {obstacle}; that makes a packet cost"), note

    # qlb-forward's priority is no promise in a table that anyone can add rules to.
    lb.nft("delete chain inet own wall")
    lb.nft(f"add chain inet own wall {{ type filter hook forward priority {GUARD_PRIORITY}; }}")
    expect(shown(lb), ("normal", obstacle))

    lb.nft("delete chain inet own wall")
    rig.apply("--force", mode="nat", backends={"be1": {"address": ["10.0.0.11:8443", "[fd00::11]:8443"]}},
              cid_layouts=None)
    for rule in "fwmark 1 lookup 9", "pref 0 from 2001:db8::9 prohibit protocol kernel":
        lb.run("ip", "-6", "rule", "add", *rule.split())
        expect(shown(lb), ("normal", "the host has an IPv6 routing rule"))
        lb.run("ip", "-6", "rule", "delete", *rule.split())
        expect(shown(lb), ("fast", None))


@scenario()
def setting():
    host = Host("lb")
    config = {"services": {"web": {"listen": "198.51.100.1:443", "backends": {"be": {"address": "10.0.0.11"}}}}}
    web = config["services"]["web"]

    def expect_setting(word, path):
        service = host.qlbadm_json("show")["services"]["web"]
        expect([service[key] for key in ("fast-path", "fast-path-setting", "path")], [word == "true", word, path])
        saved = host.qlbadm("save").stdout
        expect(re.findall(r"fast-path.*", saved), [f"fast-path: {word}"] * (word != "auto"), "the saved file")
        expect(host.qlbadm_json("apply", "-", input=saved), {"changes": []})
        state = json.loads(Path(STATE_DIR, "netns-lb.json").read_text())["services"]["web"]
        expect(state.get("fast-path"), {"true": True, "false": False}.get(word), "the state file")

    host.apply(config)
    expect_setting("auto", "fast")
    web["fast-path"] = False
    assert "changed service web: fast-path auto -> false\n" in host.apply(config).stdout
    expect_setting("false", "normal")
    web["fast-path"] = True
    host.apply(config)
    expect_setting("true", "fast")
    web["fast-path"] = "auto"
    change, = json.loads(host.apply(config, "--json").stdout)["changes"]
    expect(change["settings"], {"fast-path": {"from": True, "to": False},
                                "fast-path-setting": {"from": "true", "to": "auto"}})
    web["fast-path"] = "always"
    assert "auto, true or false" in host.apply(config, check=False).stderr


@scenario(needs=["nft"])
def guard():
    """The README's host qualifies, unless qlb-forward has rules of the user's."""
    os.mkdir("upper")
    os.mkdir("work")
    linux.mount("etc", "/etc", "overlay", 0, "lowerdir=/etc,upperdir=upper,workdir=work")
    rules = Path("/etc/qlb/forward-ipv4.nft")
    rules.parent.mkdir(exist_ok=True)
    rig = Rig("nat+auto", backends=1)
    rig.lb.sysctl({"net.ipv4.ip_forward": 0, "net.ipv4.conf.all.rp_filter": 2})
    add_witness(rig.lb)
    netfilter, client, backend = Netfilter(rig.lb), rig.socket(), rig.backends[0]
    chain = "the IPv4 forward hook has the chain forward of the table qlb-forward"
    for text, obstacle in ("", None), ('iifname "back" accept', chain), ("# none\r\n\r\n  # at all", None):
        rules.write_text(text)
        rig.lb.run(Path(QLBADM).with_name("qlb-forward"), "ipv4")
        expect(shown(rig.lb), ("normal" if obstacle else "fast", obstacle))
        for _ in range(3):
            before = netfilter.packets("witness", "normal")
            rig.route(client, rig.short(backend))
        expect(netfilter.packets("witness", "normal") - before, 2 if obstacle else 0, "packets on the normal path")


def again(function, modes, *regular, **options):
    registry.again(__name__, function, [f"{mode}+auto" for mode in modes], *(f"{mode}+auto" for mode in regular),
                   **options)


again(choosing.server_id, MODES)
again(counters.both_ways, MODES[:5])
again(forwarding.headers, MODES[:5])
again(host_routing.dead_next_hop, ("nat", "stateless-nat"))
again(host_routing.both_links_in_a_vrf, ("nat", "gue"))
again(host_routing.route_leaked_into_a_vrf, ("nat", "stateless-nat"))
