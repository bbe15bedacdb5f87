# SPDX-License-Identifier: GPL-2.0-only
"""The README's forwarding and the manual's tunnel receivers let in qlb's traffic, and no other."""

import os
import re
import select
import socket
import struct
from pathlib import Path

from harness import (FAMILIES, QLBADM, TOP, Host, Rig, expect, inet, load_modules, scenario, udp,
                     wait_for)
from harness.links import Injector, mac_address
from harness.network import FRONT, GUE_PORT, ROUTER, veth, wait_for_links

NO_FORWARDING = {"net.ipv4.ip_forward": 0, "net.ipv6.conf.all.forwarding": 0}


def follow_readme(host):
    """Run what systemd would for each qlb-forward unit that the README names."""
    readme = (TOP / "README.md").read_text()
    assert re.search(r"^sudo systemctl enable --now .*qlb-forward@ipv4", readme, re.MULTILINE)
    unit = (TOP / "packaging/qlb-forward@.service.in").read_text()
    command = re.search(r"^ExecStart=(.*)", unit, re.MULTILINE)[1]
    for instance in sorted(set(re.findall(r"qlb-forward@(\w+)", readme))):
        host.run(*command.replace("@SBINDIR@", os.path.dirname(QLBADM))
                 .replace("%i", instance).split())


def arrives(sender, receiver):
    sender.sendto(b"hello", udp.name(receiver))
    expect(receiver.recv(64), b"hello", "the datagram")


def is_silent(server):
    return not select.select([server], [], [], 0)[0]


@scenario(needs=["nft"])
def forwarding():
    rig = Rig(backends=1, applied=False)
    lb, backend = rig.lb, rig.backends[0]
    lb.sysctl(NO_FORWARDING)
    lb.nft("table inet wall { chain c { type filter hook forward priority 0; udp sport 7 drop; }; }")
    wall = lb.run("nft", "list", "table", "inet", "wall").stdout
    follow_readme(lb)
    expect(lb.run("nft", "list", "table", "inet", "wall").stdout, wall, "the host's own firewall")

    for mode in "nat", "stateless-nat":
        rig.apply(mode=mode)
        for family in rig.families():
            # The balanced packet takes the same way, and so would come second.
            with backend.udp((backend.addr[family], 5353)) as private:
                for address in udp.name(private), backend.listens[family]:
                    rig.socket().sendto(b"past the VIP", address)
                rig.check_every_backend()
                assert is_silent(private), "a neighbour reached a backend's own port"
                rig.expect_silence()
        # As nftables.service does, and then the unit.
        lb.nft("flush ruleset")
        follow_readme(lb)


@scenario(needs=["nft"])
def forwarding_keeps_what_worked():
    rig = Rig(backends=1, applied=False)
    lb, backend = rig.lb, rig.backends[0]
    follow_readme(lb)
    expect(lb.run("nft", "list", "ruleset").stdout, "", "rules on a host that forwarded already")

    lb.sysctl(NO_FORWARDING)
    lb.sysctl({"net.ipv4.conf.back.forwarding": 1, "net.ipv6.conf.front.accept_ra": 1})
    lb.ip("route delete ::/0")
    advertiser = rig.router.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6)
    advertiser.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
    with rig.router:
        all_nodes = "ff02::1", 0, 0, socket.if_nametoindex("front")

    def advertised_route():
        return "proto ra" in lb.run("ip", "-6", "route", "show", "default").stdout

    advertiser.sendto(struct.pack("!BBHBBHII", 134, 0, 0, 64, 0, 1800, 0, 0), all_nodes)
    wait_for(advertised_route, "the router's advertisement")
    follow_readme(lb)
    assert advertised_route(), "the default route went"
    outside = rig.router.udp((FRONT.host(ROUTER)["ipv4"], 53))
    arrives(backend.udp((backend.addr["ipv4"], 0)), outside)

    container = Host("container")
    lb.ip("link add docker0 up type bridge", "address add 172.17.0.1/16 dev docker0",
          veth("port", container, "eth0", "master docker0"))
    container.ip("link set eth0 up", "address add 172.17.0.2/16 dev eth0",
                 "route add default via 172.17.0.1")
    wait_for_links(lb, "docker0")
    arrives(container.udp(("172.17.0.2", 0)), outside)


def wrapped(mode, source, destination, packet):
    protocol = socket.IPPROTO_IPV6 if packet[0] >> 4 == 6 else socket.IPPROTO_IPIP
    if mode == "ipip":
        return inet.ip(source, destination, protocol, packet)
    return inet.udp((source, 50000), (destination, GUE_PORT), bytes([0, protocol, 0, 0]) + packet)


@scenario(needs=["nft"])
def tunnel_receivers():
    load_modules("fou", "fou6")
    rig = Rig("direct", backends=1, applied=False)
    backend = rig.backends[0]
    backend.sysctl({"net.ipv4.conf.all.rp_filter": 1})
    injector = Injector(rig.router, f"{backend}-back", mac_address(backend, "eth0"))
    manual = (TOP / "docs/modes.md").read_text().partition("## ipip and gue")[2]
    Path("receivers").write_text(re.search(r"```sh\n(.*?)```", manual, re.DOTALL)[1])
    backend.run("sh", "-e", "receivers")
    others = [backend.udp((host, port)) for family in FAMILIES
              for host, port in ((backend.addr[family], 443), (rig.vips[family][0], 22))]

    for mode in "ipip", "gue":
        for outer in FAMILIES:
            backend.config["address"] = backend.addr[outer]
            rig.apply(mode=mode)
            balancer, stranger = rig.lb.back_addr[outer], backend.addr[outer] + "0"
            for inner in rig.families():
                client = rig.client.addr[inner], 40000

                def send(source, to, data):
                    injector.send(wrapped(mode, source, backend.addr[outer],
                                          inet.udp(client, to, data)))

                send(stranger, rig.vip, b"from a stranger")
                send(balancer, (backend.addr[inner], 443), b"not for the VIP")
                send(balancer, (rig.vip[0], 22), b"not for the listener")
                send(balancer, rig.vip, b"in order")
                rig.arrival_of(b"in order")
                assert all(map(is_silent, others)), "the tunnel led past the listener"
                rig.check_every_backend()
