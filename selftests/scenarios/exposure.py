# SPDX-License-Identifier: GPL-2.0-only
"""The README's forwarding and the manual's tunnel receivers let in qlb's traffic, and no other."""

import contextlib
import os
import re
import select
import signal
import socket
import struct
import subprocess
from pathlib import Path

from harness import (FAMILIES, MODES, QLBADM, TOP, Host, Rig, endpoint, expect, inet, linux,
                     load_modules, scenario, udp, wait_for, wire)
from harness.links import Injector, Tap, mac_address
from harness.network import (BACK, BACKEND_PORT, DEFAULT, DIRECT_RETURN, FRONT, GUE_PORT, ROUTER,
                             Subnet, veth, wait_for_links)

NO_FORWARDING = {"net.ipv4.ip_forward": 0, "net.ipv6.conf.all.forwarding": 0}
NOTRACK = "table inet raw { chain c { type filter hook prerouting priority raw; notrack; }; }"
PRIVATE_PORT = 5432


def follow_readme(host, step="ExecStart"):
    """Run what systemd would for each qlb-forward unit that the README names."""
    readme = (TOP / "README.md").read_text()
    assert re.search(r"^sudo systemctl enable --now .*qlb-forward@ipv4", readme, re.MULTILINE)
    unit = (TOP / "packaging/qlb-forward@.service.in").read_text()
    command = re.search(rf"^{step}=(.*)", unit, re.MULTILINE)[1]
    for instance in sorted(set(re.findall(r"qlb-forward@(\w+)", readme))):
        host.run(*command.replace("@SBINDIR@", os.path.dirname(QLBADM))
                 .replace("%i", instance).split())


def arrives(sender, receiver):
    sender.sendto(b"hello", udp.name(receiver))
    expect(receiver.recv(64), b"hello", "the datagram")


def is_silent(server):
    return not select.select([server], [], [], 0)[0]


def qlb_forward(host, *arguments, **options):
    return host.run(Path(QLBADM).with_name("qlb-forward"), *arguments, **options)


def forwards(host):
    return [host.read("/proc/sys/" + name.replace(".", "/")) != "0\n" for name in NO_FORWARDING]


def guarded(mode="nat", backends=1, **settings):
    rig = Rig(mode if "+" in mode else f"{mode}+auto", backends, **settings)
    rig.lb.sysctl(NO_FORWARDING)
    follow_readme(rig.lb)
    return rig


def expect_closed(rig, *packets):
    """None of these packets from outside, nor one for a port of the first backend, is forwarded."""
    backend, client = rig.backends[0], (rig.client.addr[rig.family], 50000)
    for port in PRIVATE_PORT, BACKEND_PORT:
        to = backend.addr[rig.family], port
        packets += inet.udp(client, to, wire.short()), inet.tcp_syn(client, to)
    # On one processor the balancer takes packets in order, so the last shows that it is done.
    processors = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(processors)})
    with rig.lb.udp((rig.lb.addr[rig.family], 0)) as own:
        tap = Tap(rig.lb, "back")
        for packet in *packets, inet.udp(client, udp.name(own), b"last"):
            rig.injector.send(packet)
        expect(own.recv(64), b"last", "the datagram for the balancer itself")
    os.sched_setaffinity(0, processors)
    # A forged source may have been rewritten, so this looks at what follows the checksums.
    tails = [packet[-16:] for packet in packets]
    expect([packet for packet in tap.packets() if packet[-16:] in tails], [], "what was forwarded")


def expect_served_and_closed(rig):
    for _ in rig.families():
        rig.check_every_backend()
        expect_closed(rig)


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


@scenario(needs=["nft"], core=True)
def flush():
    rig = guarded()
    rig.lb.nft("flush ruleset")
    expect_served_and_closed(rig)
    rig.lb.nft(NOTRACK)
    rig.apply(mode="stateless-nat")
    expect_served_and_closed(rig)


@scenario(needs=["nft"], extended=True, exclusive=True)
def module_replaced():
    rig = guarded("stateless-nat")
    rig.lb.nft("flush ruleset\n" + NOTRACK)
    expect_served_and_closed(rig)
    rig.lb.qlbadm("stop")
    subprocess.run(["rmmod", "qlb"], check=True)
    try:
        for step in "ExecReload", "ExecStopPost", "ExecStart":
            for _ in rig.families():
                expect_closed(rig)
            follow_readme(rig.lb, step)
        assert not os.path.exists("/sys/module/qlb"), "the guard loaded the module"
    finally:
        load_modules("qlb")
    rig.apply()
    expect_served_and_closed(rig)


def expect_errors_pass(rig, backend):
    """An ICMP error reaches the backend, and one from a router behind the balancer the client."""
    client, router = rig.socket(), rig.router.addr[rig.family]
    about = inet.udp(rig.vip, udp.name(client), wire.short())
    tap = Tap(backend, "eth0")
    rig.injector.send(inet.icmp_error(router, rig.vip[0], "too-big", about))
    wait_for(lambda: tap.carrying(about[-16:]), "the error at the backend")

    if rig.mode in ("nat", "stateless-nat"):
        rig.route(client, rig.short(backend))
        about = inet.udp(udp.name(client), backend.listens[rig.family], wire.short())
        inner_router = BACK.host(253)[rig.family]
        tap = Tap(rig.client, "eth0")
        Injector(rig.router, "lb1-back", mac_address(rig.lb, "back")).send(
            inet.icmp_error(inner_router, udp.name(client)[0], "too-big", about))
        wait_for(lambda: tap.carrying(about[-16:]), "the error at the client")


def expect_tcp_passes(rig, backend):
    with (backend.tcp_server(backend.listens[rig.family]) as server,
          rig.client.socket(server.family) as client):
        client.connect(rig.vip)
        with server.accept()[0] as accepted:
            accepted.send(b"hello")
            expect(client.recv(64), b"hello", "the answer over TCP")


@scenario(needs=["nft"], mode=MODES, raw=("notrack", "empty"), extended=True)
def every_mode(mode, raw):
    rig = guarded(mode, applied=False)
    backend, = rig.backends
    if raw == "notrack":
        rig.lb.nft(NOTRACK)
    rig.apply(listen_tcp=rig.service["listen"])
    for family in rig.families():
        rig.check_every_backend()
        expect_tcp_passes(rig, backend)
        expect_errors_pass(rig, backend)

        client, private = (rig.client.addr[family], 50000), (backend.addr[family], PRIVATE_PORT)
        forged = backend.addr[family], BACKEND_PORT
        unrelated = inet.udp((BACK.host(99)[family], PRIVATE_PORT), client, wire.short())
        expect_closed(rig, inet.udp(forged, private, wire.short()),
                      inet.icmp_error(client[0], private[0], "unreachable", unrelated))


@scenario(needs=["nft"], mode=("nat", "stateless-nat", "direct"), extended=True)
def follows_changes(mode):
    rig = guarded(mode, backends=2, applied=False)
    lb, (old, new) = rig.lb, rig.backends
    lb.nft(NOTRACK)
    rig.apply(backends={old.name: old.config})
    flows = []
    for _ in rig.families():
        client = rig.socket()
        flows.append((rig.deliver(client, rig.short(old)), client, rig.vip))

    rig.apply("--force", backends={new.name: new.config})
    follow_readme(lb, "ExecReload")
    for arrival, client, vip in flows:
        rig.answer(arrival, client, vip)
    for _ in rig.families():
        rig.route(rig.socket(), rig.short(new))
        expect_closed(rig)

    # The second range overlaps the first, which is still answered from.
    for ports, port in ("4000-4999", 4001), ("4500-5400", 5400):
        rig.apply("--force", listen=[endpoint((host, ports)) for host, _ in rig.vips.values()])
        for family in rig.families():
            rig.vip = rig.vip[0], port
            rig.serve(new, new, rig.vip if mode in DIRECT_RETURN else (new.addr[family], port))
            rig.route(rig.socket(), rig.short(new))
            client = rig.client.addr[family], 50000
            expect_closed(rig, inet.udp(client, (new.addr[family], port), wire.short()))


@scenario(needs=["nft"], extended=True)
def follows_netlink():
    """Discovery and other programs change the pool without qlbadm."""
    rig = guarded("stateless-nat", backends=2, applied=False)
    old, new = rig.backends
    rig.apply(listen=endpoint(rig.vip), backends={old.name: old.config})
    rig.lb.qlb.request("backend-new", {"service": "web", "name": new.name, "address": [new.listen]})
    wait_for(lambda: new.addr["ipv4"] in rig.lb.nft("list ruleset"), "the guard to follow")
    expect(rig.route(rig.socket_hashed_to(new), wire.short()), new, "the backend")


@scenario(needs=["nft"], extended=True)
def in_a_vrf():
    """A VRF shows each packet to prerouting twice, the second time as qlb has rewritten it."""
    load_modules("vrf")
    rig = Rig("stateless-nat", backends=2, applied=False)
    lb = rig.lb
    lb.sysctl({"net.ipv6.conf.all.keep_addr_on_down": 1} | NO_FORWARDING)
    lb.ip("link add blue up type vrf table 7", "link set front master blue",
          "link set back master blue",
          *(f"{route} table 7".replace(" nexthop", "") for route in FRONT.route(DEFAULT, ROUTER)))
    wait_for_links(lb, "front", "back")
    follow_readme(lb)
    lb.nft(NOTRACK)
    rig.apply()
    flows = []
    for _ in rig.families():
        rig.check_every_backend()
        client = rig.socket()
        flows.append((rig.deliver(client, rig.short(rig.backends[1])), client, rig.vip))
    rig.apply("--force", backends={"be1": rig.backends[0].config})
    for arrival, client, vip in flows:
        rig.answer(arrival, client, vip)


def guard_processes():
    """Return those that have not ended, each parent before its child."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            pid, name, state = stat.read_text().split()[:3]
            if name == "(qlb-forward)" and state != "Z":
                found.append(int(pid))
    return sorted(found)


@scenario(needs=["nft"], extended=True)
def guard_ends():
    host = Host("lb")
    host.ip("link add lan type dummy")
    before = {"net.ipv4.conf.lan.forwarding": 1, "net.ipv4.conf.all.accept_redirects": 0}
    for victim in 0, 1:
        for number in signal.SIGKILL, signal.SIGTERM:
            host.sysctl(before)
            qlb_forward(host, "ipv4")
            expect(forwards(host), [True, False], "forwarding")
            os.kill(guard_processes()[victim], number)
            wait_for(lambda: not guard_processes(), "the guard to end")
            expect(forwards(host), [False, False], "forwarding without the guard")
            expect(host.nft("list ruleset"), "", "the rules that are left")
            for name, value in before.items():
                expect(int(host.read("/proc/sys/" + name.replace(".", "/"))), value, name)

    follow_readme(host)
    follow_readme(host, "ExecStopPost")
    expect((forwards(host), host.nft("list ruleset")), ([False, False], ""), "after a stop")
    host.sysctl(dict.fromkeys(NO_FORWARDING, 1))
    for step in "ExecStart", "ExecStopPost":
        follow_readme(host, step)
        expect((forwards(host), host.nft("list ruleset")), ([True, True], ""), "a router's own")


@scenario(needs=["nft"], extended=True)
def guard_killed_whole():
    rig = guarded()
    processes = guard_processes()
    assert processes, "no guard is running"
    for number in signal.SIGSTOP, signal.SIGKILL:
        for pid in processes:
            os.kill(pid, number)
    wait_for(lambda: not guard_processes(), "the guard to end")
    # Before Linux 6.9 a table goes with its owner, and only the unit is left to act.
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 9):
        expect_served_and_closed(rig)
    found = rig.lb.qlbadm_json("doctor", check=False)["findings"]
    expect([(finding["id"], finding["mend"]) for finding in found],
           [("forwarding-unguarded", f"qlb-forward {family}") for family in FAMILIES], "doctor")

    qlb_forward(rig.lb, "ipv4")
    qlb_forward(rig.lb, "--stop", "ipv6")
    rig.lb.nft("flush ruleset")
    expect(forwards(rig.lb), [True, False], "forwarding")
    for family in rig.families():
        if family == "ipv4":
            rig.check_every_backend()
        expect_closed(rig)


@scenario(needs=["nft"], extended=True)
def rule_files():
    os.mkdir("upper")
    os.mkdir("work")
    linux.mount("etc", "/etc", "overlay", 0, "lowerdir=/etc,upperdir=upper,workdir=work")
    rules = Path("/etc/qlb/forward-ipv4.nft")
    rules.parent.mkdir(exist_ok=True)
    rig = Rig(backends=1)
    lb, backend = rig.lb, rig.backends[0]
    lb.sysctl(NO_FORWARDING)

    def expect_refusals():
        before = forwards(lb), lb.nft("list ruleset")
        for text, cause in (b"accept\nacept\n", "acept"), ("accept\n".encode("utf-16"), "UTF-8"):
            rules.write_bytes(text)
            result = qlb_forward(lb, "ipv4", check=False)
            expect(result.returncode, 1, "the exit status")
            assert str(rules) in result.stderr and cause in result.stderr, result.stderr
            expect((forwards(lb), lb.nft("list ruleset")), before, "the host after a refusal")

    expect_refusals()
    rules.write_bytes(b'\xef\xbb\xbf# The backends\r\n\r\niifname "back" accept\r\n# no newline')
    follow_readme(lb)
    expect_refusals()
    rig.apply(mode="stateless-nat")
    outside = rig.router.udp((FRONT.host(ROUTER)["ipv4"], 53))
    arrives(backend.udp((backend.addr["ipv4"], 0)), outside)
    expect_served_and_closed(rig)

    rules.unlink()
    follow_readme(lb, "ExecReload")
    assert '"back" accept' not in lb.nft("list ruleset")


@scenario(needs=["nft"], extended=True)
def pods():
    """As k3s does, something turns forwarding on again and then makes links of its own."""
    rig = guarded()
    lb, pod, local = rig.lb, Host("pod"), Subnet("10.42.0.", "fd42::")
    lb.sysctl(dict.fromkeys(NO_FORWARDING, 1))
    lb.ip(veth("pod", pod, "eth0"), *local.join("pod", 1))
    pod.ip(*local.join("eth0", 2), *local.route(DEFAULT, 1))
    rig.router.ip(*FRONT.route(local.networks, 1))
    wait_for_links(lb, "pod")
    wait_for_links(pod, "eth0")

    for _ in "before", "after a restart of the unit":
        for family in rig.families():
            inside, outside = (local.host(2)[family], 0), (rig.client.addr[family], 0)
            arrives(pod.udp(inside), rig.client.udp(outside))
            arrives(rig.client.udp(outside), pod.udp(inside))
            expect_closed(rig)
        follow_readme(lb, "ExecStopPost")
        follow_readme(lb)

    # A pod that is a backend is reached from outside only through its listener.
    rig.apply("--force", backends={"pod": {"address": [endpoint((host, BACKEND_PORT))
                                                       for host in local.host(2).values()]}})
    for family in rig.families():
        client, address = rig.socket(), local.host(2)[family]
        rig.serve(pod, pod, (address, BACKEND_PORT))
        with pod.udp((address, PRIVATE_PORT)) as private:
            client.sendto(b"past the VIP", udp.name(private))
            rig.route(client, wire.short())
            assert is_silent(private), "a neighbour reached a backend's own port"


def manual_commands(heading):
    section = (TOP / "docs/netfilter.md").read_text().partition(f"## {heading}")[2]
    return re.search(r"```\w*\n(.*?)```", section, re.DOTALL)[1]


@scenario(needs=["nft", "iptables"], extended=True)
def docker_rule():
    """The user's allow-list in DOCKER-USER admits nobody, and Docker has published two ports."""
    rig = Rig(backends=1)
    lb, backend = rig.lb, rig.backends[0]
    private = backend.udp((backend.addr["ipv4"], PRIVATE_PORT))
    published = (rig.vip[0], PRIVATE_PORT), (lb.addr["ipv4"], rig.vip[1])
    for rule in ("-N DOCKER-USER", "-P FORWARD DROP", "-A FORWARD -j DOCKER-USER",
                 "-A DOCKER-USER -i front -j DROP",
                 *(f"-t nat -A PREROUTING -p udp -d {host} --dport {port} "
                   f"-j DNAT --to {endpoint(udp.name(private))}" for host, port in published)):
        lb.run("iptables", *rule.split())
    lb.run("sh", "-ec", manual_commands("Docker and other NAT"))
    for address in published:
        rig.socket().sendto(b"not on the allow-list", address)
    rig.check_every_backend()
    assert is_silent(private), "the manual's rule opened a published port"


@scenario(needs=["nft"], extended=True)
def firewall_rules():
    rig = Rig(backends=1)
    rig.lb.nft(f"""{NOTRACK}
        table inet wall {{ chain forward {{ type filter hook forward priority filter; policy drop
        {manual_commands("Firewalls")}
        }}; }}""")
    rig.check_every_backend()
    expect_errors_pass(rig, rig.backends[0])
    expect_closed(rig)
    client = rig.socket()
    arrival = rig.deliver(client, rig.short(rig.backends[0]))
    rig.apply("--force", backends={"other": {"address": ["10.0.0.99:8443", "[fd00::99]:8443"]}})
    rig.answer(arrival, client)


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
