# SPDX-License-Identifier: GPL-2.0-only
"""XDP on links that behave as physical NICs and their bonds do, and what doctor says of it."""

import ctypes
import os
import socket
import time

from harness import Host, Rig, expect, inet, load_modules, scenario, wait_for, wire
from harness.crowd import repeating
from harness.links import Injector, mac_address
from harness.network import BACK, DEFAULT, FORWARDING, FRONT, ROUTER, VIPS, take_frames, veth
from harness.paths import HELPERS

from .doctor import run_mend
from .xdp import ATTACH_TYPES, load_caller
from .xdp_loader import MODES, host_with_links, listing

VIP, CLIENT = VIPS["ipv4"], ("172.16.0.1", 40000)
VIRTUAL_MAC = bytes.fromhex("00005e000101")


def fake_nic(link, driver, queues=1, most=1):
    """Return the environment in which qlbadm takes the link for another driver's."""
    return os.environ | {"LD_PRELOAD": str(HELPERS / "fake-nic"),
                         "FAKE_NIC": f"{link} {driver} {queues} {most}"}


def xdp_findings(host, **options):
    return [finding for finding in host.qlbadm_json("doctor", check=False, **options)["findings"]
            if finding["id"].startswith("xdp-")]


class Bonded:
    """A balancer whose two links are bonds of one veth each. Nothing answers at the far ends."""

    def __init__(self, listed=("front", "back")):
        load_modules("bonding")
        self.lb, self.wire = Host("lb"), Host("wire")
        self.lb.sysctl(FORWARDING)
        for link, subnet in ("front", FRONT), ("back", BACK):
            self.lb.ip(f"link add {link} type bond mode balance-xor miimon 0",
                       veth(f"{link}-0", self.wire, link), f"link set {link}-0 down")
            self.wire.ip(f"link set {link} up")
            take_frames(self.wire, link)
            self.lb.ip(f"link set {link}-0 master {link}", *subnet.join(link, 1))
        self.lb.ip(*FRONT.route(DEFAULT, ROUTER),
                   f"neighbour add {BACK.host(11)['ipv4']} dev back lladdr 02:00:00:00:01:11")
        self.apply(listed)
        self.injector = Injector(self.wire, "front", mac_address(self.lb, "front"))
        self.packet = inet.udp(CLIENT, VIP, wire.short())

    def apply(self, listed, fast_path=True):
        self.lb.apply({"xdp": listed, "services": {"web": {
            "listen": f"{VIP[0]}:{VIP[1]}", "mode": "stateless-nat", "fast-path": fast_path,
            "backends": {"be1": {"address": f"{BACK.host(11)['ipv4']}:8443"}}}}})

    def send(self):
        self.injector.send(self.packet)

    def expect_outcome(self, outcome, send=None):
        def counted():
            (send or self.send)()
            return self.lb.qlb.counters()[f"xdp.{outcome}"] > before

        before = self.lb.qlb.counters()[f"xdp.{outcome}"]
        wait_for(counted, outcome)

    def findings_under_traffic(self, **options):
        def step():
            self.send()
            time.sleep(0.002)  # This sets the rate, and waits for nothing.

        with repeating(step) as another_round:
            another_round()
            return xdp_findings(self.lb, **options)


@scenario(extended=True, needs=["ethtool"])
def macvlan_on_a_bond():
    """As keepalived's use_vmac makes one. Frames come both to its address and to the bond's."""
    site = Bonded()
    site.expect_outcome("served")
    site.lb.ip(f"link add vrrp link front address {VIRTUAL_MAC.hex(':')} up type macvlan mode private")
    site.expect_outcome("served")

    to_macvlan = Injector(site.wire, "front", VIRTUAL_MAC)
    site.lb.sysctl({"net.ipv4.conf.all.rp_filter": 0, "net.ipv4.conf.vrrp.rp_filter": 0})
    site.expect_outcome("served", lambda: to_macvlan.send(site.packet))
    # It is the macvlan's own setting that counts for its frames.
    site.lb.sysctl({"net.ipv4.conf.vrrp.forwarding": 0})
    site.expect_outcome("route", lambda: to_macvlan.send(site.packet))
    site.expect_outcome("served")

    site.lb.ip("link del vrrp", "link add whole link front up type macvlan mode passthru")
    site.expect_outcome("ingress-link")


@scenario(extended=True, needs=["ethtool"])
def macvlan_beside_a_vlan():
    """The VLAN has the bond's address too, and is not taken for a macvlan."""
    site = Bonded()
    site.lb.ip("link add tagged link front up type vlan id 9",
               f"link add vrrp link front address {VIRTUAL_MAC.hex(':')} up type macvlan")
    site.lb.run("ethtool", "-K", "front-0", "rxvlan", "off", "rx-vlan-stag-hw-parse", "off")
    site.lb.sysctl({"net.ipv4.conf.tagged.forwarding": 0})
    to_macvlan = Injector(site.wire, "front", VIRTUAL_MAC)
    site.expect_outcome("served", lambda: to_macvlan.send(site.packet))
    site.lb.sysctl({"net.ipv4.conf.vrrp.forwarding": 0})
    site.expect_outcome("route", lambda: to_macvlan.send(site.packet))
    site.expect_outcome("served")


@scenario(extended=True, needs=["ethtool"])
def port_without_a_queue():
    """A veth whose peer is down claims to take frames, and refuses them as mlx5 does."""
    site = Bonded()
    site.lb.ip(veth("lone", site.wire, "lone"))
    site.wire.ip("link set lone up")
    take_frames(site.wire, "lone")
    backend = BACK.host(11)["ipv4"]
    site.lb.ip(f"route add {backend} dev lone")
    site.wire.ip("link set lone down")
    # The kernel forgets a link's neighbours when it notices that the carrier is lost.
    wait_for(lambda: "linkdown" in site.lb.ip("route show dev lone"), "the carrier to go")
    site.lb.ip(f"neighbour replace {backend} dev lone lladdr 02:00:00:00:01:11")
    site.expect_outcome("no-queue")

    found, = site.findings_under_traffic(env=fake_nic("lone", "mlx5_core", queues=0, most=1))
    expect((found["id"], found["mend"]), ("xdp-passes-up", "ethtool -L lone combined 1"))
    site.wire.ip("link set lone up")
    site.expect_outcome("served")


@scenario(extended=True, needs=["ethtool"])
def empty_first_buffer():
    """A program in front moves the start of a large frame to the end of its first buffer."""
    rig = Rig("stateless-nat+fast", backends=1)
    rig.router.ip("link set lb1-front mtu 9000")
    rig.lb.ip("link set front mtu 9000")
    # r6 = ctx; bpf_xdp_adjust_head(ctx, data_end - data - 14); r1 = r6
    shrink = ((0xbf, 0x16, 0, 0), (0x61, 0x12, 4, 0), (0x61, 0x13, 0, 0), (0x1f, 0x32, 0, 0),
              (0x07, 0x02, 0, -14), (0x85, 0, 0, 44), (0xbf, 0x61, 0, 0))
    program = load_caller(ATTACH_TYPES["driver"], shrink, last=[(0xb7, 0, 0, 1)])  # return XDP_DROP
    assert program >= 0, os.strerror(-program)
    with rig.lb:
        expect(ctypes.CDLL("libbpf.so.1").bpf_xdp_attach(socket.if_nametoindex("front"), program,
                                                        MODES["native"], None), 0)

    # Buffers end at multiples of 64 bytes, so the first fragment begins with these headers too.
    headers = (mac_address(rig.lb, "front") + bytes(6) + b"\x08\x00" + inet.udp(CLIENT, VIP, wire.short()))[:64]
    sender = rig.router.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    sender.bind(("lb1-front", 0))
    with rig.counts({"xdp.multi-buffer": 1}, others=True):
        sender.send(headers * 100)


@scenario(extended=True, needs=["ethtool"])
def several_buffers():
    site = Bonded()
    site.wire.ip("link set front mtu 9000")
    site.lb.ip("link set front mtu 9000")
    site.packet = inet.udp(CLIENT, VIP, wire.short(size=8000))
    found, = site.findings_under_traffic(env=fake_nic("front-0", "mlx5_core"))
    assert "(multi-buffer)" in found["problem"], found
    expect(found["mend"], "ethtool --set-priv-flags front-0 rx_striding_rq off")


@scenario(extended=True, needs=["ethtool"])
def tags_on_a_bond():
    """Doctor's command names the ports, which the bond's own setting does not reach."""
    site = Bonded()
    site.lb.ip("link add front.9 link front type vlan id 9")
    site.lb.run("ethtool", "-K", "front", "rxvlan", "off", check=False)
    found, = site.findings_under_traffic()
    expect((found["id"], found["mend"]),
           ("xdp-passes-up", "ethtool -K front-0 rxvlan off rx-vlan-stag-hw-parse off"))

    report = site.lb.qlbadm_json("doctor", check=False)
    assert any(found["mend"] in note["note"] for note in report["notes"]), "without traffic, no note has it"
    run_mend(site.lb, found)
    site.expect_outcome("served")
    expect(site.findings_under_traffic(), [])


@scenario(extended=True, needs=["ethtool"])
def nothing_to_serve():
    site = Bonded(listed=["back"])
    expect([found["id"] for found in site.findings_under_traffic()], ["xdp-sees-nothing"])
    site.apply(["front", "back"], fast_path=False)
    found, = site.findings_under_traffic()
    assert "(no-fast-path)" in found["problem"], found


# A dummy link claims no XDP, as ena and mlx5 do in these cases. gve claims it, as a veth does.
OBSTACLES = {
    "ena": ("plain", 9001, fake_nic("plain", "ena", 8, 8), "ena needs half of its 8 queues",
            "ip link set plain mtu 3498 && ethtool -L plain combined 4"),
    "mlx5": ("plain", 9000, fake_nic("plain", "mlx5_core"), "only without LRO",
             "ethtool -K plain lro off rx-gro-hw off"),
    "gve": ("one", 8896, fake_nic("one", "gve", 4, 4), "only up to an MTU of 2032, and it is 8896",
            "ip link set one mtu 2032 && ethtool -L one rx 2 tx 2"),
}


@scenario(driver=OBSTACLES, extended={"driver": ("mlx5", "gve")})
def obstacles(driver):
    """A setting that keeps XDP off a NIC is named, with the command that changes it."""
    link, mtu, environment, why, mend = OBSTACLES[driver]
    host = host_with_links()
    host.ip(f"link set {link} mtu {mtu}")
    assert why in host.qlbadm("apply", "--check", listing(link), env=environment).stderr
    warnings = host.qlbadm("apply", listing(link), env=environment).stderr
    if link == "one":
        expect(warnings, "", "the warnings when the driver takes the program after all")
        host.ip("link set one xdpdrv off")
    else:
        assert why in warnings, warnings

    assert why in host.qlbadm("show", env=environment).stdout
    found, = xdp_findings(host, env=environment)
    expect((found["id"], found["mend"]), ("xdp-not-attached", f"{mend} && qlbadm xdp attach"))
