# SPDX-License-Identifier: GPL-2.0-only
"""A kernel that was booted with ipv6.disable=1 and fips=1, and has loaded no tunnel module.

    +--------+ 192.0.2.0/24 +----+ 10.0.0.0/24 +-----+
    | client +--------------+ lb +-------------+ be1 |
    +--------+ .10       .1 +----+ .1      .11 +-----+
"""

import os
import socket
from pathlib import Path

from harness import ALL_MODES, Host, Skip, cids, expect, scenario, udp, wait_for, wire, write_key
from harness.admin import expect_failure, generation, write_file
from harness.daemon import await_verdicts, start_qlbd
from harness.network import DIRECT_RETURN, GUE_PORT, VIPS, veth

VIP = VIPS["ipv4"]
SERVER = "10.0.0.11", 8443
SERVER_ID, HMAC_SERVER_ID = "0x5c1e0001", "0x0001"


def booted_with(argument):
    if argument not in Path("/proc/cmdline").read_text().split():
        raise Skip(f"needs a kernel booted with {argument}")


def hosts():
    client, lb, backend = map(Host, ("client", "lb", "be1"))
    lb.sysctl({"net.ipv4.ip_forward": 1})
    lb.ip("link set lo up", f"address add {VIP[0]} dev lo",
          veth("front", client, "eth0"), "address add 192.0.2.1/24 dev front",
          veth("back", backend, "eth0"), "address add 10.0.0.1/24 dev back")
    for host, address, gateway in (client, "192.0.2.10", "192.0.2.1"), (backend, SERVER[0], "10.0.0.1"):
        host.ip("link set lo up", "link set eth0 up", f"address add {address}/24 dev eth0",
                f"route add default via {gateway}")
    return client, lb, backend


def service(mode, layout, **settings):
    """The backend's IPv6 address is never used, so one file can serve hosts with and without."""
    port = "" if mode in DIRECT_RETURN else f":{SERVER[1]}"
    address = [SERVER[0] + port, f"[fd00::11]{port}" if port else "fd00::11"]
    return {"services": {"web": {
        "listen": f"{VIP[0]}:{VIP[1]}", "mode": mode, "cid-layouts": [layout],
        "backends": {"be1": {"address": address, "server-id": [SERVER_ID, HMAC_SERVER_ID]}},
        **settings}}}


def encrypted():
    return {"config-id": 0, "server-id-length": 4, "nonce-length": 12,
            "key-file": str(write_key("web.key"))}


@scenario(restricted=True)
def ipv6_is_refused():
    booted_with("ipv6.disable=1")
    client, lb, _ = hosts()
    lb.apply(service("ipip", encrypted()))
    before = generation(lb)

    def refused(command, culprit):
        expect_failure(lb, command, 1, culprit, "IPv6 is off", "ipv6.disable=1")

    for settings, culprit in [
        ("listen: '[2001:db8::1]:443'", "2001:db8::1"),
        ("listen: 198.51.100.1:443, listen-tcp: '[2001:db8::1]:443'", "2001:db8::1"),
        *((f"listen: 198.51.100.1:443, mode: {mode}, backends: {{far: {{address: 'fd00::11'}}}}",
           "backend far") for mode in ("ipip", "gue")),
    ]:
        write_file(f"services: {{api: {{{settings}}}}}")
        refused("apply --force qlb.yaml", culprit)
        refused("apply --check qlb.yaml", culprit)
    refused("backend add web far --address fd00::12", "backend far")
    refused("backend set web be1 --address fd00::11", "backend be1")
    expect(generation(lb), before, "the generation")


def receiver(backend, mode):
    """A tunnel's packets are taken as they come, so that no tunnel module is needed here either."""
    if mode == "ipip":
        return backend.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_IPIP)
    if mode == "direct":
        backend.ip(f"address add {VIP[0]} dev lo")
    return backend.udp({"gue": (SERVER[0], GUE_PORT), "direct": VIP}.get(mode, SERVER))


@scenario(restricted=True, needs=["ethtool"])
def ipv4_is_served():
    booted_with("ipv6.disable=1")
    client, lb, backend = hosts()
    layout = encrypted()
    # The balancer's kernel then splits each batch itself, wrapped or not.
    lb.run("ethtool", "-K", "back", "tx", "off")
    # Or the backend's ARP requests could name the VIP as their sender.
    backend.sysctl({"net.ipv4.conf.all.arp_announce": 2})

    for variant in ALL_MODES:
        print(variant)
        mode, _, fast = variant.partition("+")
        lb.apply(service(mode, layout, **{"fast-path": bool(fast), "bypass-guard": "lone-initial"}),
                 "--force")
        cid = cids.mint(layout, SERVER_ID)
        with receiver(backend, mode) as server, client.udp(("192.0.2.10", 0)) as sender:
            for count in 1, 1, 5:
                datagrams = [wire.short(cid, 1200) for _ in range(count)]
                udp.send_batch(sender, datagrams, VIP)
                expect([server.recv(2000)[-1200:] for _ in datagrams], datagrams, "what arrived")
            if mode not in DIRECT_RETURN:
                server.sendto(reply := wire.short(), udp.name(sender))
                expect(sender.recvfrom(2000), (reply, SERVER if mode == "handoff" else VIP))
        if mode == "direct":
            backend.ip(f"address delete {VIP[0]} dev lo")
    expect({"fou", "ipip", "ip_tunnel", "tunnel4"} & set(os.listdir("/sys/module")), set(),
           "the tunnel modules that are loaded")


@scenario(restricted=True)
def tools_work():
    booted_with("ipv6.disable=1")
    _, lb, backend = hosts()
    config = service("nat", encrypted(), **{"listen-tcp": f"{VIP[0]}:{VIP[1]}"})
    config["services"]["web"]["backends"]["be1"]["server-id"] = SERVER_ID
    lb.apply(config)
    with backend.tcp_server(SERVER):
        start_qlbd(lb, check="tcp", interval="200ms")
        await_verdicts(lb, "health", {"be1": "healthy"})
        expect(lb.qlbadm("doctor", check=False).stdout, "No findings in 1 service\n")


@scenario(restricted=True)
def fips_allows_the_ciphers():
    booted_with("fips=1")
    expect(Path("/proc/sys/crypto/fips_enabled").read_text(), "1\n", "FIPS mode")
    client, lb, _ = hosts()
    sender = client.udp(("192.0.2.10", 0))
    hmac = {"format": "hmac", "config-id": 0, "key-file": str(write_key("hmac.key", 32))}
    for count, layout in enumerate([encrypted(), encrypted() | {"nonce-length": 6}, hmac], 1):
        lb.apply(service("nat", layout), "--force")
        cid = cids.mint(layout, HMAC_SERVER_ID if layout is hmac else SERVER_ID)
        sender.sendto(wire.short(cid), VIP)
        wait_for(lambda: lb.qlb.counters()["routed.decoded"] == count, f"a CID of {layout}")
