# SPDX-License-Identifier: GPL-2.0-only
"""XDP does to a frame what the hook would, says why when it does not, and lets go cleanly."""

import contextlib
import ctypes
import errno
import itertools
import os
import re
import select
import socket
import struct
from collections import Counter

from harness import (FAMILIES, Host, Rig, cids, endpoint, expect, inet, note, scenario, udp, wait_for,
                     wire, write_key)
from harness.checks import PATIENCE, last_checks
from harness.crowd import repeating
from harness.host import SO_RCVBUFFORCE
from harness.links import ETH_P_ALL, ETH_P_IP, ETH_P_IPV6
from harness.mutation import mutated, seeded
from harness.network import (BACK, BACKEND_PORT, DEFAULT, DIRECT_RETURN, FORWARDING, FRONT, MASQUERADE,
                             MODES, ROUTER, VIPS, XDP_MODES, take_frames, veth)

SUBNETS = {"front": FRONT, "back": BACK}
VLANS = {"front": 5, "back": 6}
OWN_MAC, WIRE_MAC = bytes.fromhex("020000000001"), bytes.fromhex("020000000002")
SERVER_IDS = {11: "0x5c1e0001", 12: "0x5c1e0002"}
CLIENTS = {"ipv4": "172.16.0.{}", "ipv6": "3fff::{:x}"}
MTU = 1400
# The only counters that may differ. The hook's balancer has no XDP counters. The host limits its ICMP
# errors and redirects by time, and a sweeper removes conntrack entries when it comes to them.
UNEQUAL = r"^xdp\.|^dropped\.icmp-rate-limit$|^events\.redirect-withheld$|^tables\.flows$"
BPF_PROG_TYPE_XDP, BPF_F_XDP_HAS_FRAGS = 6, 1 << 5
# *(u64 *)(r10 - 8) = 0; r2 = r10; r2 += -8
EXIT_ON_STACK = (0x7a, 0x0a, -8, 0), (0xbf, 0xa2, 0, 0), (0x07, 0x02, 0, -8)
ATTACH_TYPES = {"driver": 37, "devmap": 33, "cpumap": 35}
CASES = [mode + links for mode in MODES for links in ("", "+trunk")]


class Bench:
    """A balancer whose links end in packet sockets. On a trunk, they are two VLANs of one link."""

    def __init__(self, name, trunk):
        self.lb, self._wire, self._trunk = Host(f"lb-{name}"), Host(f"wire-{name}"), trunk
        self.ports = ["trunk"] if trunk else list(SUBNETS)
        self.lb.sysctl(FORWARDING)
        commands = [veth(port, self._wire, port, f"address {OWN_MAC.hex(':')} mtu {MTU}")
                    for port in self.ports]
        for link, subnet in SUBNETS.items():
            commands += [f"link add {link} link trunk type vlan id {VLANS[link]}"] * trunk
            commands += subnet.join(link, 1)
            commands += [f"neighbour add {address} dev {link} lladdr 02:00:00:00:01:{number:02x}"
                         for number in (*SERVER_IDS, ROUTER) for address in subnet.host(number).values()]
        self.lb.ip(*commands, *FRONT.route(DEFAULT, ROUTER))
        self._wire.ip(*(f"link set {port} up mtu {MTU}" for port in self.ports))
        take_frames(self._wire, *self.ports)
        self._sockets = {port: self._open(port) for port in self.ports}

    def _open(self, port):
        self.lb.run("ethtool", "-K", port, "tx", "off", "rxvlan", "off", "rx-vlan-stag-hw-parse", "off")
        made = self._wire.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        made.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20)
        made.setsockopt(263, 8, 1)  # SOL_PACKET, PACKET_AUXDATA: a received frame's VLAN
        made.bind((port, ETH_P_ALL))
        return made

    def frame(self, link, packet):
        tag = b"\x81\x00" + VLANS[link].to_bytes(2, "big") if self._trunk else b""
        kind = ETH_P_IPV6 if packet[0] >> 4 == 6 else ETH_P_IP
        return OWN_MAC + WIRE_MAC + tag + kind.to_bytes(2, "big") + packet

    def _send(self, link, frame):
        self._sockets["trunk" if self._trunk else link].send(frame)

    def _receive(self):
        """Return (port, VLAN tag, frame), or None for ICMP and the like."""
        ready = select.select(self._sockets.values(), [], [], PATIENCE)[0]
        assert ready, "the marker did not come"
        frame, ((*_, auxiliary),), _, (port, *_) = ready[0].recvmsg(2048, 64)
        protocol = {b"\x08\x00": frame[23:24], b"\x86\xdd": frame[20:21]}.get(frame[12:14])
        if frame[6:12] == OWN_MAC and protocol in (b"\x04", b"\x11", b"\x29"):
            return port, auxiliary[16:18], frame
        return None

    def feed(self, link, frames):
        """Return what comes out for the frames. Markers, which the host forwards, bound the wait."""
        seen = []
        for frame in frames:
            self._send(link, frame)
        for subnet in (*SUBNETS.values(),) * 2:
            marker = os.urandom(32)
            self._send(link, self.frame(link, inet.udp(("172.31.0.1", 9),
                                                       (subnet.host(ROUTER)["ipv4"], 9), marker)))
            while not ((got := self._receive()) and marker in got[2]):
                seen += [got] * bool(got)
        return seen

    def counts(self):
        qlb = self.lb.qlb
        backends = {name: (backend.get("traffic"), [use["packets"] for use in backend.get("usage", [])])
                    for name, backend in qlb.backends().items()}
        return {name: count for name, count in qlb.counters().items() if not re.search(UNEQUAL, name)
                } | backends | {"unknown": qlb.dump("layout-get")[0]["unknown-ids"]}


def damaged(rng, frame, at):
    """Damage in the IP header at `at` would mostly just break its checksum, so that is often mended."""
    frame = mutated(rng, frame, rng.choice((0, at, at, at + 20)), 60)
    if len(frame) >= at + 20 and frame[at] == 0x45 and rng.randrange(4):
        header = frame[at:at + 10] + bytes(2) + frame[at + 12:at + 20]
        frame = frame[:at + 10] + inet.checksum(header).to_bytes(2, "big") + frame[at + 12:]
    return frame.ljust(at, b"\0")


def script(rng, bench, layout, masquerade):
    """Return batches of frames, with the link for each: flows begin, and then anything comes."""
    def client(family):
        """No two share a port, which masquerade would change at random."""
        number = next(numbers)
        return CLIENTS[family].format(number), 40000 + number

    def replies(count):
        return [inet.udp((BACK.host(number)[family], BACKEND_PORT),
                         (BACK.host(1)[family] if masquerade else host, port), wire.short(size=size))
                for family, (host, port), _ in flows for number in SERVER_IDS
                for size in (40, 1200)[:count]]

    def requests(sizes, **fields):
        return [inet.udp(source, VIPS[family], wire.short(cid, size), **fields)
                for family, source, cid in flows for size in sizes]

    numbers, framed = itertools.count(1), lambda link, packets: [bench.frame(link, p) for p in packets]
    flows = [(family, client(family), cid) for family in FAMILIES for cid in (
        *(cids.mint(layout, server_id) for server_id in (*SERVER_IDS.values(), "0x5c1e00ff")),
        wire.unroutable())]
    opening = [inet.udp(source, VIPS[family], form(cid))
               for form in (wire.initial, wire.handshake) for family, source, cid in flows]
    batches = [("front", opening), ("back", replies(1)), ("front", requests([64]))]
    batches = [(link, framed(link, packets)) for link, packets in batches]

    edges = [MTU - 48 - overhead + over for overhead in (-20, 0, 12, 20, 32, 40, 52) for over in (0, 1)]
    odd = (requests([21, 1200]) + requests([64], check=0) + requests([64], check=0xffff) +
           requests([64], length=40) + requests([64], length=90) + requests([64], options=b"\1" * 6) +
           [packet for packet in requests(edges) if len(packet) <= MTU])
    for link, packets, small in ("front", odd, requests([64])), ("back", replies(2), replies(1)):
        whole, small = framed(link, packets), framed(link, small)
        at = whole[0].index(packets[0])
        batches += [(link, whole + [frame + bytes(4) for frame in small]),
                    (link, [frame[:size] for frame in (small[0], small[-1])
                            for size in range(at, len(frame))]),
                    (link, [damaged(rng, rng.choice(small), at) for _ in range(400)])]
    return batches


@scenario(case=CASES, extended={"case": set(CASES) - {"nat", "stateless-nat+trunk", "gue"}},
          needs=["ethtool", "nft"], timeout=180)
def same_as_hook(case):
    """With two links, nat masquerades and the tunnels are of one family. A trunk learns CIDs."""
    mode, trunk, rng = case.removesuffix("+trunk"), case.endswith("+trunk"), seeded()
    layout = {"config-id": 0, "server-id-length": 4, "nonce-length": 12, "key-file": str(write_key("key"))}
    backends = {}
    for (number, server_id), family in zip(SERVER_IDS.items(), FAMILIES):
        hosts = BACK.host(number)
        hosts = [hosts[family]] if mode in ("ipip", "gue") and not trunk else hosts.values()
        backends[f"be{number}"] = {"server-id": server_id, "address": [
            host if mode in DIRECT_RETURN else endpoint((host, BACKEND_PORT)) for host in hosts]}
    service = {"listen": [endpoint(vip) for vip in VIPS.values()], "mode": mode, "fast-path": True,
               "handshake-timeout": "600s", "flow-timeout": "600s", "cid-layouts": [layout],
               "backends": backends} | ({"cid-table": {"length": 17, "learn": True}} if trunk else {})

    # On one CPU, each link's frames are taken in the order in which they were sent.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    hook, driver, masquerade = Bench("hook", trunk), Bench("xdp", trunk), case == "nat"
    for bench, devices in (hook, []), (driver, driver.ports):
        if masquerade:
            bench.lb.nft(MASQUERADE.replace(" fully-random", ""))
        bench.lb.apply({"xdp": devices, "services": {"web": service}})

    total = 0
    for link, frames in script(rng, hook, layout, masquerade):
        wanted, got = (Counter(bench.feed(link, frames)) for bench in (hook, driver))
        expect(list(got - wanted), [], "frames that only XDP sent")
        expect(list(wanted - got), [], "frames that only the hook sent")
        total += len(frames)

    # The host answers a frame for an absent neighbour seconds later, and qlb counts that error too.
    with contextlib.suppress(AssertionError):
        wait_for(lambda: hook.counts() == driver.counts(), "the last ICMP errors")
    wanted, got = hook.counts(), driver.counts()
    expect({name: (count, wanted[name]) for name, count in got.items() if count != wanted[name]}, {},
           "the counts that differ")
    outcomes = {name: count for name, count in driver.lb.qlb.counters().items() if "xdp." in name and count}
    note(f"{total} frames: {outcomes}")
    assert outcomes["xdp.served"] > 100 and outcomes["xdp.odd-packet"] > 100


@scenario(needs=["ethtool"])
def reasons():
    """Whatever XDP passes up is delivered all the same."""
    def expect_outcome(outcome, datagram=None, client=None):
        with rig.counts({f"xdp.{outcome}": 1}, others=True):
            rig.deliver(client or rig.socket(), datagram or rig.short(backend))

    def expect_soon(outcome, prepare=lambda: None):
        def counted():
            prepare()
            rig.deliver(stock, wire.short())
            return rig.lb.qlb.counters()[f"xdp.{outcome}"] > before

        before = rig.lb.qlb.counters()[f"xdp.{outcome}"]
        wait_for(counted, outcome)

    rig = Rig("stateless-nat+xdp", backends=1, handshake_timeout="600s")
    backend, = rig.backends
    for family in rig.families():
        rule = ["ip", f"-{family[-1]}", "rule"]
        rig.check_every_backend()
        with rig.counts({"xdp.served": 2}, others=True):
            rig.route(rig.socket(), rig.short(backend))
        expect_outcome("handshake", wire.initial())
        stock = rig.socket()
        expect_outcome("undecided", wire.short(), stock)
        expect_outcome("served", wire.short(), stock)

        # The backend's own probe may bring the neighbour back, and a cached route takes time to lapse.
        expect_soon("neighbour", lambda: rig.lb.ip(f"neighbour flush to {backend.addr[family]}"))
        rig.lb.run(*rule, "add", "fwmark", 1, "lookup", 9)
        expect_soon("mark-rule")
        rig.lb.run(*rule, "del", "fwmark", 1, "lookup", 9)
        rig.lb.ip("xfrm policy add dst 10.9.9.9 dir out action block")
        expect_outcome("route")
        rig.lb.ip("xfrm policy flush", "link add front.9 link front type vlan id 9")
        expect_outcome("vlan-offload")
        rig.lb.ip("link del front.9")
        rig.router.run("ethtool", "-K", "lb1-back", "gro", "off")
        expect_outcome("egress-link")
        take_frames(rig.router, "lb1-back")

    rig.apply(listen_tcp=rig.service["listen"])
    with rig.counts({"xdp.tcp": 1}, others=True):
        rig.injector.send(inet.tcp_segment(udp.name(stock), rig.vip, inet.ACK | 0x04))
    rig.apply(fast_path=False)
    expect_outcome("no-fast-path")


@scenario(mode=("direct+xdp", "stateless-nat+xdp"), extended={"mode": ["direct+xdp"]}, needs=["ethtool"])
def order_after_handshake(mode):
    """A 1-RTT datagram does not overtake the Handshake one that came before it in the same poll."""
    def arrives_in_order():
        # The router cuts a batch up as it sends it to the balancer, whose one poll then finds both.
        sent = [wire.handshake(rig.cid(backend), size=100), rig.short(backend, 100)]
        udp.send_batch(client, sent, rig.vip)
        return [rig.receive().data for _ in sent] == sent

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    rig = Rig(mode, backends=1)
    backend, = rig.backends
    for _ in rig.families():
        rig.check_every_backend()
        client = rig.socket()
        # The wait ends after a jiffy, for which a busy host may stop this machine between the two.
        in_order = sum(arrives_in_order() for _ in range(20))
        assert in_order >= 15, f"{in_order} of 20 pairs arrived in order"
        assert rig.lb.qlb.counters()["xdp.behind-handshake"] >= in_order
        with rig.counts({"xdp.served": 1}, others=True):
            rig.deliver(client, rig.short(backend))


@scenario(extended=True, needs=["ethtool"])
def neighbour_stays_fresh():
    """With nothing passed up, a backend's new link address is still found."""
    def served_and_delivered():
        client.sendto(rig.short(backend), rig.vip)
        return select.select([backend.servers[rig.family]], [], [], 0.1)[0] and rig.receive()

    rig = Rig("direct+xdp", backends=1)
    backend, = rig.backends
    for number, family in enumerate(rig.families()):
        rig.lb.sysctl({f"net.{family}.neigh.back.delay_first_probe_time": 1,
                       f"net.{family}.neigh.back.retrans_time_ms": 200})
        client = rig.socket()
        rig.route(client, rig.short(backend))
        rig.lb.ip(f"neighbour replace {backend.addr[family]} dev back nud stale "
                  f"lladdr 02:00:00:00:00:0{number}")
        wait_for(served_and_delivered, "the neighbour to be asked again")
        rig.discard_arrivals()


def load_caller(attach_type, first=(), exit_pointer=EXIT_ON_STACK, last=()):
    """Return the descriptor of another's program that calls the kfunc, or a negative errno.

    The other arguments are instructions, as (operation, registers, offset, value).
    """
    def btf_named(name):
        number, text = ctypes.c_uint32(), ctypes.create_string_buffer(64)
        while not libbpf.bpf_btf_get_next_id(number, ctypes.byref(number)):
            fd = libbpf.bpf_btf_get_fd_by_id(number)
            info = ctypes.create_string_buffer(struct.pack("QIIQII", 0, 0, 0, ctypes.addressof(text), 64, 0))
            libbpf.bpf_obj_get_info_by_fd(fd, info, ctypes.byref(ctypes.c_uint32(32)))
            if text.value == name:
                return fd
        raise AssertionError(f"the kernel has no BTF named {name}")

    libbpf = ctypes.CDLL("libbpf.so.1")
    libbpf.btf__load_vmlinux_btf.restype = libbpf.btf__load_module_btf.restype = ctypes.c_void_p
    types = libbpf.btf__load_module_btf(b"qlb", ctypes.c_void_p(libbpf.btf__load_vmlinux_btf()))
    kfunc = libbpf.btf__find_by_name(ctypes.c_void_p(types), b"bpf_qlb_xdp")
    code = b"".join(struct.pack("BBhi", *instruction) for instruction in (
        *first, *exit_pointer, (0x85, 0x20, 1, kfunc), *last, (0x95, 0, 0, 0)))
    btfs = (ctypes.c_int * 2)(0, btf_named(b"qlb"))
    options = struct.pack("NiI4xI20xP", 56, 0, attach_type, BPF_F_XDP_HAS_FRAGS, ctypes.addressof(btfs))
    return libbpf.bpf_prog_load(BPF_PROG_TYPE_XDP, b"caller", b"GPL", code,
                                ctypes.c_size_t(len(code) // 8), options)


@scenario(extended=True)
def callers():
    """Any program that has XDP_TX may call the kfunc."""
    Host("lb").qlbadm("show")
    loaded = {name: load_caller(number) for name, number in ATTACH_TYPES.items()}
    assert loaded.pop("driver") >= 0
    expect(loaded, dict.fromkeys(("devmap", "cpumap"), -errno.EACCES))


@scenario()
def null_exit():
    """The module writes through the second argument, so a program that passes NULL must not load."""
    Host("lb").qlbadm("show")
    assert load_caller(ATTACH_TYPES["driver"]) >= 0
    expect(load_caller(ATTACH_TYPES["driver"], exit_pointer=[(0xb7, 0x02, 0, 0)]), -errno.EACCES)


@scenario(stress=True, mode=XDP_MODES[:-1], extended={"mode": XDP_MODES[1:]}, needs=["ethtool"],
          timeout=400)
def removals(mode):
    """For the debug kernel. The service, a link and the namespace go while frames are served."""
    def exchange():
        """Whatever has been removed, it keeps both directions busy."""
        for client, server in ends:
            with contextlib.suppress(OSError):
                client.sendto(datagram, VIPS[inet.family_of(udp.name(client)[0])])
                while select.select([server], [], [], 0.005)[0]:
                    server.sendto(*server.recvfrom(2048))

    def wait_for_service():
        before = rig.lb.qlb.counters()["xdp.served"]
        wait_for(lambda: rig.lb.qlb.counters()["xdp.served"] > before + 4, "XDP to serve", 60)

    rig = Rig(mode, backends=1)
    backend, = rig.backends
    datagram = rig.short(backend)
    ends = [(rig.socket(), backend.servers[family]) for family in rig.families()]
    with repeating(exchange) as another_round:
        for _ in range(2):
            wait_for_service()
            rig.lb.qlb.request("service-del", {"name": "web"})
            another_round()
            rig.apply()
        wait_for_service()
        # The last mode leaves both links for the namespace to take with it.
        if rig.mode != "gue":
            rig.lb.ip("link del back")
            another_round()
        last_checks.clear()
        rig.lb.delete()
        wait_for(lambda: "lb1-front" not in rig.router.ip("link show"), "the namespace to go", 60)
