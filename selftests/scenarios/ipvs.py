# SPDX-License-Identifier: GPL-2.0-only
"""Importing IPVS's rules, and taking its connections over."""

import json
import os
import re
import signal
from collections import Counter
from pathlib import Path

import yaml

from harness import (MODES, QLBADM, TOP, Host, NetlinkError, Rig, endpoint, expect, load_modules,
                     scenario, wait_for, wire)
from harness.admin import expect_failure, sample_host, write_file
from harness.checks import PATIENCE
from harness.daemon import await_verdicts, start_qlbd
from harness.network import DIRECT_RETURN, GUE_PORT, MASQUERADE
from harness.tcp import TcpServers, exchange, send

from .exposure import NO_FORWARDING, follow_readme
from .first_deployment import prepare_programs
from .flows import pins
from .restart import crash

PAIR = """\
-A -t 198.51.100.1:443 -s mh -b mh-port
-a -t 198.51.100.1:443 -r 10.0.0.11:8444 -m -w 1
-a -t 198.51.100.1:443 -r 10.0.0.12:8443 -m -w 3
-A -u 198.51.100.1:443 -s sh -b sh-fallback,sh-port
-a -u 198.51.100.1:443 -r 10.0.0.11:8443 -m -w 1
-a -u 198.51.100.1:443 -r 10.0.0.12:8443 -m -w 3
"""
IMPORTED_PAIR = {"quic-198.51.100.1-443": {
    "listen": ["198.51.100.1:443"], "listen-tcp": ["198.51.100.1:443"],
    "backends": {"be-10.0.0.11": {"address": ["10.0.0.11:8443"], "tcp-port": 8444},
                 "be-10.0.0.12": {"address": ["10.0.0.12:8443"], "weight": 3}}}}
MEDLEY = """\
-A -u [2001:db8::1]:443 -s wlc -p 300
-a -u [2001:db8::1]:443 -r [fd00::11]:443 -i -w 0 --tun-type gue --tun-port 6081 --tun-nocsum
-a -u [2001:db8::1]:443 -r 10.0.0.12:443 -i -w 2 --tun-type gue --tun-port 6080 --tun-csum
-A -t [2001:db8::1]:443 -s sh
-a -t [2001:db8::1]:443 -r [fd00::11]:443 -i -w 1 --tun-type ipip
-a -t [2001:db8::1]:443 -r [::1]:443 -g -w 1
-A -t 198.51.100.2:80 -s wrr
-a -t 198.51.100.2:80 -r 10.0.0.11:80 -g -w 131070
-a -t 198.51.100.2:80 -r 10.0.0.12:80 -g -w 1
-a -t 198.51.100.2:80 -r 127.0.0.1:80 -g -w 1
-A -u 198.51.100.3:4433 -s rr
-a -u 198.51.100.3:4433 -r 10.0.0.11:1 -m -w 1
-a -u 198.51.100.3:4433 -r 10.0.0.11:2 -m -w 1
"""


def rules_of(service, *servers):
    match = " ".join(service.split()[:2])
    return f"-A {service}\n" + "".join(f"-a {match} -r {server}\n" for server in servers)


def imported(host, rules, *flags, status=0):
    """Return the services, which apply has accepted, and the warnings."""
    result = host.qlbadm("import", "ipvs", write_file(rules, "rules"), *flags, check=False)
    expect(result.returncode, status, f"the status for {rules!r}, after {result.stderr!r}")
    assert host.qlbadm_json("apply", "--check", "-", input=result.stdout)["kernel-checked"]
    return yaml.safe_load(result.stdout)["services"], result.stderr.splitlines()


@scenario()
def import_rules():
    host = Host("lb")
    by_hand = "\ufeff# web\n\nipvsadm -C\n" + "".join(
        f"  /sbin/ipvsadm\t{line.replace(' -w ', ' --weight=')} # a note\r\n"
        for line in reversed(PAIR.splitlines()))
    expect(imported(host, PAIR), (IMPORTED_PAIR, []))
    expect(imported(host, by_hand), (IMPORTED_PAIR, []))

    services, warnings = imported(host, MEDLEY, "--quic-port", "8443,4433")
    expect(services, {
        "quic-2001:db8::1-443": {
            "listen": ["[2001:db8::1]:443"], "mode": "gue", "affinity": "address",
            "cid-table": {"length": 20, "learn": True},
            "backends": {"be-fd00::11": {"address": ["[fd00::11]:6081"], "weight": 0},
                         "be-10.0.0.12": {"address": ["10.0.0.12:6080"], "weight": 2}}},
        "tcp-2001:db8::1-443": {
            "listen-tcp": ["[2001:db8::1]:443"], "mode": "ipip", "affinity": "address",
            "backends": {"be-fd00::11": {"address": ["fd00::11"]},
                         "be-::1": {"address": ["2001:db8::1"]}}},
        "tcp-198.51.100.2-80": {
            "listen-tcp": ["198.51.100.2:80"], "mode": "direct",
            "backends": {"be-10.0.0.11": {"address": ["10.0.0.11"], "weight": 65535},
                         "be-10.0.0.12": {"address": ["10.0.0.12"]},
                         "be-127.0.0.1": {"address": ["198.51.100.2"]}}},
        "quic-198.51.100.3-4433": {
            "listen": ["198.51.100.3:4433"],
            "backends": {"be-10.0.0.11-1": {"address": ["10.0.0.11:1"]},
                         "be-10.0.0.11-2": {"address": ["10.0.0.11:2"]}}}})
    named = [(1, "scheduler wlc"), (1, "300 s"), (3, "checksum"), (4, "servers differ"), (7, "scaled")]
    for line, phrase in named:
        assert any(f"rules:{line}: " in text and phrase in text for text in warnings), (line, phrase)
    expect(len(warnings), len(named), "the number of warnings")


@scenario(extended=True)
def placements():
    """Schedulers that count connections go on doing so, unless persistence decides."""
    host = Host("lb")
    for options, placement, weight, warnings in (
            ("wlc", "least-connections", 3, 0), ("lc", "least-connections", None, 0),
            *((name, "least-connections", 3, 1) for name in ("sed", "nq", "twos")),
            ("wrr", None, 3, 0), ("wlc -p", None, 3, 2)):
        services, said = imported(host, rules_of(f"-t 198.51.100.1:80 -s {options}", "10.0.0.11 -w 3"))
        service, = services.values()
        expect((service.get("placement"), service["backends"]["be-10.0.0.11"].get("weight"), len(said)),
               (placement, weight, warnings), options)

    services, said = imported(host, PAIR.replace("mh -b mh-port", "wlc"))
    assert len(services) == 2 and "schedulers differ" in said[0], said


@scenario(scheduler=("fo", "rr", "lc", "wrr"), needs=["ipvsadm"], extended={"scheduler": ("lc", "wrr")})
def shares(scheduler):
    """Each server gets new connections from qlb if, and about as often as, it did from IPVS."""
    def count():
        return Counter(rig.deliver(rig.socket(), wire.initial()).backend.number for _ in range(40))

    rig = Rig(applied=False)
    load_modules("ip_vs", f"ip_vs_{scheduler}")
    weights = (90, 100, 0) if scheduler == "fo" else (1000, 1, 0)
    for family, vip in rig.vips.items():
        rig.lb.run("ipvsadm", "--restore", input=rules_of(f"-u {endpoint(vip)} -s {scheduler}", *(
            f"{endpoint(be.listens[family])} -m -w {weight}" for be, weight in zip(rig.backends, weights))))
    before = [count() for _ in rig.families()]
    rig.lb.apply(import_live(rig.lb))
    for _, ipvs in zip(rig.families(), before):
        qlb = count()
        assert not qlb[3] and all(abs(qlb[n] - ipvs[n]) <= ipvs[n] // 2 + 1 for n in (1, 2)), (ipvs, qlb)


@scenario()
def left_out():
    """Each service here would not behave as it did. The pair beside it is imported all the same."""
    host = Host("lb")
    tcp, udp, one, two = "-t 198.51.100.9:80", "-u 198.51.100.9:443", "10.0.0.21", "10.0.0.22"
    for rules, phrase in (
            *((rules_of(f"-u 198.51.100.9:{port}", one), f"--quic-port {port}")
              for port in (53, 80, 1812, 3478, 5000)),
            *((rules_of(f"{tcp} -s {name}", one, two), f'scheduler "{name}"')
              for name in ("dh", "lblc", "lblcr", "ovf", "new")),
            (rules_of(f"{tcp} -s fo", one, two), "one server at a time"),
            (rules_of(f"{tcp} -s fo", f"{one} -w 3", f"{two} -w 2", "10.0.0.23"), "one server at a time"),
            (rules_of("-t 198.51.100.9:21", f"{one} -m"), "FTP"),
            (rules_of("-t [2001:db8::9]:21 -p", "[fd00::21] -g"), "FTP"),
            (rules_of("-f 7", one), "mark 7"),
            (rules_of("--sctp-service 198.51.100.9:443", one), "SCTP"),
            (rules_of("-t 198.51.100.9:0 -p", one), "every port"),
            (rules_of(f"{udp} -o", one), "one-packet"),
            (rules_of(f"{tcp} -p -M 255.255.255.0", one), "netmask"),
            (rules_of(f"{udp} -p --pe sip", one), "engine"),
            (rules_of(tcp), "no real server"),
            (rules_of(tcp, f"{one} -i --tun-type gre"), "GRE"),
            (rules_of(tcp, one, f"{two} -x 100"), "thresholds"),
            (rules_of(tcp, f"{one} -g", f"{two} -m"), "one mode"),
            (rules_of(tcp, f"{one} -m", "127.0.0.1 -g"), "the VIP itself"),
            (rules_of(udp, f"{one} -m", "198.51.100.1 -m"), "cannot be a listener"),
            (rules_of("-t [2001:db8::9]:80", "[fd00::21]", "[fe80::1]"), "link-local")):
        services, said = imported(host, PAIR + rules, status=3)
        expect(services, IMPORTED_PAIR, f"what is imported beside {rules!r}")
        warning, total = said
        assert "left out" in warning and phrase in warning and "1 of 3" in total, said

    # The marked service holds back the one that shares its server, and that one the next.
    chain = (rules_of("-f 7", f"{one} -m") + rules_of(udp, f"{one}:1 -m", f"{two}:1 -m") +
             rules_of("-u 198.51.100.8:443", f"{two}:1 -m"))
    services, said = imported(host, PAIR + chain, status=3)
    expect((services, sum("stays with IPVS" in line for line in said)), (IMPORTED_PAIR, 2))


@scenario()
def import_refusals():
    host = Host("lb")
    for rules, phrase in (
            ("# empty\n", "has no service"),
            ("-A -f 1 -s rr\n", "no service has an equivalent"),
            ("-A -t www.example:https -s rr\n", 'rules:1: "www.example:https" is not an IP address'),
            ("IP Virtual Server version 1.2.1 (size=4096)\n", "ipvsadm-save -n"),
            (PAIR.replace("-w 3", "-w 1,5"), 'rules:3: weight "1,5"'),
            (PAIR.replace("\n", " ", 1), "a line holds one rule"),
            (PAIR[:-3], "rules:6: -w needs a value"),
            (PAIR + PAIR, "is on line 1 already"),
            (PAIR.partition("\n")[2], "no -A line adds the service TCP"),
            (PAIR.encode("utf-16"), "UTF-16")):
        write_file(rules, "rules")
        expect(expect_failure(host, "import ipvs rules", 1, phrase).stdout, "", "the output")

    expect_failure(host, "import ipvs rules --output new.yaml", 1, "UTF-16")
    assert not os.path.exists("new.yaml")
    write_file(PAIR, "rules")
    expect_failure(host, "import ipvs rules --quic-port 65536", 2, "quic-port")
    expect(host.qlbadm("import", "ipvs", "rules", "--output", "new.yaml").stdout, "")
    write_file(MEDLEY, "rules")
    expect_failure(host, "import ipvs rules --output new.yaml", 1, "new.yaml exists")
    expect(yaml.safe_load(Path("new.yaml").read_text())["services"], IMPORTED_PAIR)


def start_ipvs(net, backends=None, options=""):
    """Serve each VIP in UDP and TCP, in the way that the backends are set up for."""
    method = {"direct": "-g", "ipip": "-i",
              "gue": f"-i --tun-type gue --tun-port {GUE_PORT}"}.get(net.mode, "-m")
    load_modules("ip_vs", "ip_vs_rr")
    rules = []
    for family, vip in net.vips.items():
        for service in f"-u {endpoint(vip)}", f"-t {endpoint(vip)}":
            rules += [f"-A {service} -s rr {options}"] + [
                f"-a {service} -r {endpoint((be.addr[family], be.listens[family][1]))} {method}"
                for be in backends or net.backends]
    net.lb.run("ipvsadm", "--restore", input="\n".join(rules) + "\n")


def masquerade_ipvs(lb):
    lb.nft(MASQUERADE)
    lb.sysctl({"net.ipv4.vs.conntrack": 1})


def import_live(lb):
    return lb.qlbadm_json("import", "ipvs", "-", input=lb.run("ipvsadm-save", "-n").stdout)


def said_of_ipvs(result):
    return [line for line in result.stderr.splitlines() if "IPVS" in line]


class Regulars:
    """UDP flows and TCP connections through IPVS, as many to each backend in each family."""

    def __init__(self, rig, each=2):
        self.rig, self.servers = rig, TcpServers(rig)
        self.flows, self.connections = [], []
        for _ in rig.families():
            for _ in each * rig.backends:
                client = rig.socket()
                arrival = rig.deliver(client, wire.initial())
                rig.answer(arrival, client, rig.vip)
                self.flows.append((client, rig.vip, arrival))
                self.connections.append(self.servers.connect(source_kept=False))
        self.count = len(self.flows) + len(self.connections)

    def servers_speak(self):
        for client, vip, arrival in self.flows:
            self.rig.answer(arrival, client, vip)
        for connection in self.connections:
            send(connection.server, connection.client)

    def expect_kept(self, answered=True):
        """Each reaches its own backend, from the address and port that the backend knows."""
        for client, vip, first in self.flows:
            arrival = self.rig.deliver(client, wire.short(), vip)
            expect((arrival.backend, arrival.source), (first.backend, first.source))
            if answered:
                self.rig.answer(arrival, client, vip)
        for connection in self.connections:
            exchange(connection)


CUTOVERS = MODES + ("nat+fast", "stateless-nat+fast", "direct+fast")


@scenario(mode=CUTOVERS, needs=["ipvsadm"], extended={"mode": CUTOVERS[1:]})
def cutover(mode):
    """IPVS's round robin agrees with no hash, and there is no owner search: only pins can do it."""
    rig = Rig(mode, applied=False)
    if rig.mode in DIRECT_RETURN:
        rig.lb.sysctl(NO_FORWARDING)
    start_ipvs(rig)
    regulars = Regulars(rig)
    config = import_live(rig.lb)
    for service in config["services"].values():
        if rig.mode in ("stateless-nat", "handoff"):
            service["mode"] = rig.mode
        expect(service.get("mode", "nat"), rig.mode, "the imported mode")
        service |= {"fast-path": rig.fast_path, "owner-search": False}
    if rig.mode in DIRECT_RETURN:
        follow_readme(rig.lb)

    expect(said_of_ipvs(rig.lb.apply(config)),
           [f"qlbadm: took over {regulars.count} connections from IPVS"])
    regulars.expect_kept(answered=mode != "handoff")
    rig.lb.run("ipvsadm", "--clear")
    regulars.expect_kept(answered=mode != "handoff")
    expect(sum(rig.lb.qlb.counters(name)["routed.pinned"] for name in config["services"]),
           2 * len(regulars.flows), "the packets that qlb routed")
    expect(said_of_ipvs(rig.lb.apply(config)), [], "what a reload says")


@scenario(mode=DIRECT_RETURN, needs=["ipvsadm"], extended={"mode": DIRECT_RETURN[1:]})
def forwarding_off(mode):
    """IPVS serves without forwarding, and goes on doing so when the cut-over is refused."""
    rig = Rig(mode, applied=False)
    rig.lb.sysctl(NO_FORWARDING)
    start_ipvs(rig)
    write_file(json.dumps(import_live(rig.lb)))
    expect_failure(rig.lb, "apply qlb.yaml", 1, "qlb-forward@ipv4")
    regulars = Regulars(rig, each=1)
    rig.lb.sysctl({"net.ipv4.conf.front.forwarding": 1})
    for command in "apply --check", "apply", "start":
        expect_failure(rig.lb, f"{command} qlb.yaml", 1, "qlb-forward@ipv6")
    regulars.expect_kept()

    # Nor does a start put back what last ran.
    rig.lb.qlbadm("apply", "--force", "qlb.yaml")
    rig.lb.qlbadm("stop")
    expect_failure(rig.lb, "start qlb.yaml", 1, "qlb-forward@ipv6")
    expect(rig.lb.qlb.dump("service-get"), [], "the services")


# Alone, since other namespaces' connections share the table, and those that go make it skip lines.
@scenario(needs=["ipvsadm"], exclusive=True)
def growing_table():
    """While the table grows, the kernel lists some of its lines twice."""
    rig = Rig(applied=False)
    start_ipvs(rig)
    rig.router.ip("route add blackhole 3fff::/20")
    rig.flood(wire.short(), 1000, pause_us=500, family="ipv4").wait()
    config = import_live(rig.lb)
    config["services"] = {name: service for name, service in config["services"].items()
                          if "[" not in str(service["listen"][0])}
    count = rig.lb.read("/proc/thread-self/net/ip_vs_conn").count("\nUDP ")
    assert count > 500, f"IPVS has only {count} connections"
    rig.flood(wire.short(), 10000, pause_us=500, family="ipv6")
    expect(said_of_ipvs(rig.lb.apply(config, "--check")),
           [f"qlbadm: would take over {count} connections from IPVS"])


@scenario(needs=["ipvsadm"], extended=True)
def boot_is_no_cutover():
    """A boot may load IPVS's old rules, and starts qlb before it turns forwarding on."""
    load_modules("ip_vs", "ip_vs_rr")
    host = crash(sample_host())
    host.ip("link set lo up")
    host.run("ipvsadm", "--restore", input=rules_of("-u 198.51.100.1:443 -s rr", "10.0.0.11"))
    host.qlbadm("start", "qlb.yaml")
    expect([service["name"] for service in host.qlb.dump("service-get")], ["web"])


@scenario(mode=DIRECT_RETURN, needs=["ipvsadm"], extended=True)
def own_server(mode):
    """The director serves too. Its connections are kept, and it goes on getting new ones."""
    rig = Rig(mode, backends=1, applied=False)
    start_ipvs(rig)
    flows = []
    for _, loopback in zip(rig.families(), ("127.0.0.1", "[::1]")):
        rig.serve("the director", rig.lb, rig.vip)
        rig.lb.run("ipvsadm", "-a", "-u", endpoint(rig.vip), "-r", f"{loopback}:443", "-g")
        clients = [rig.socket() for _ in range(12)]
        flows += [(client, rig.vip, rig.route(client, wire.initial())) for client in clients]
    expect(said_of_ipvs(rig.lb.apply(import_live(rig.lb))), ["qlbadm: took over 24 connections from IPVS"])
    rig.lb.run("ipvsadm", "--clear")
    for client, vip, backend in flows:
        expect(rig.deliver(client, wire.short(), vip).backend, backend)
    for _ in rig.families():
        expect({rig.route(rig.socket(), wire.initial()) for _ in range(24)}, {"the director", *rig.backends})


@scenario(mode=DIRECT_RETURN, extended=True)
def own_server_checked(mode):
    """qlbd's checks reach the director's own server at the address that the import gives it."""
    rig = Rig(mode, backends=1, applied=False)
    method = {"direct": "-g", "ipip": "-i", "gue": f"-i --tun-type gue --tun-port {GUE_PORT}"}[mode]
    backend, = rig.backends
    rules = "".join(rules_of(f"-t {endpoint(vip)}", f"{endpoint((backend.addr[family], 443))} {method}",
                             f"{loopback}:443 -g")
                    for (family, vip), loopback in zip(rig.vips.items(), ("127.0.0.1", "[::1]")))
    rig.lb.apply({"services": imported(rig.lb, rules)[0]})
    start_qlbd(rig.lb)
    for vip, name in zip(rig.vips.values(), ("be-127.0.0.1", "be-::1")):
        with rig.lb.tcp_server(vip):
            await_verdicts(rig.lb, "health", {name: "healthy"}, f"tcp-{vip[0]}-443", 3 * PATIENCE)


@scenario(mode=DIRECT_RETURN, needs=["ipvsadm"], extended=True)
def persistent_rebinding(mode):
    """A NAT gives each client a new port, once under IPVS and once after the cut-over."""
    def send_from(port):
        for host, vip, cid, backend in clients:
            with rig.client.udp((host, port)) as client:
                expect(rig.deliver(client, wire.short(cid), vip).backend, backend, f"{host}'s backend")

    rig = Rig(mode, applied=False)
    start_ipvs(rig, options="-p 300")
    clients = []
    for _ in rig.families():
        for _ in range(12):
            with rig.socket() as client:
                clients.append((client.getsockname()[0], rig.vip, wire.unroutable(20),
                                rig.route(client, wire.initial())))
    send_from(40001)
    rig.lb.apply(import_live(rig.lb))
    rig.lb.run("ipvsadm", "--clear")
    send_from(40001)
    send_from(40002)


@scenario(needs=["ipvsadm"], extended=True, exclusive=True)
def among_namespaces():
    """All namespaces share IPVS's list of services, and each of this one's is still found."""
    host, other = Host("lb"), Host("other")
    load_modules("ip_vs", "ip_vs_rr")
    ports = range(1000, 1200)
    for director in host, other:
        director.run("ipvsadm", "--restore", input="".join(f"-A -u 192.0.2.1:{n} -s rr\n" for n in ports))
    host.apply({"services": {"web": {"listen": "192.0.2.1:1000-1198"}}}, "--force")
    expect(sorted(host.qlbadm_json("ipvs", "replaced")["commands"]),
           [f"ipvsadm -D -u '192.0.2.1:{port}'" for port in ports[:-1]])


def follow_manual(lb, block, environment):
    """Type each line of one of the page's blocks, whatever the one before it has said."""
    commands = re.findall(r"^```sh\n(.*?)^```", (TOP / "docs/ipvs.md").read_text(), re.M | re.S)[block]
    shell = lb.spawn("sh", "-c", commands, env=environment)
    shell.wait(3 * PATIENCE)
    print(shell.output())


def manual_environment():
    """Here systemctl can also stop qlb, and does not start qlbd, whose checks these servers would fail."""
    environment = prepare_programs()
    os.rename("bin/systemctl", "bin/start-units")
    write_file('#!/bin/sh\n[ "$1" != disable ] || exec qlbadm stop\nexec start-units "$1" "$2" "$3"\n',
               "bin/systemctl")
    os.chmod("bin/systemctl", 0o755)
    return environment


@scenario(needs=["ipvsadm"], extended=True)
def manual():
    """DNS is on TCP and UDP. The steps are typed twice, and then the way back."""
    def expect_served():
        for family in rig.families():
            rig.route(rig.socket(), wire.initial())
            if family == "ipv4":
                client = rig.socket()
                rig.answer(rig.deliver(client, b"a short query", dns), client, dns)

    def saved():
        return rig.lb.run("ipvsadm-save", "-n").stdout

    rig, dns = Rig(backends=1, applied=False), ("198.51.100.1", 53)
    environment = manual_environment()
    start_ipvs(rig)
    rig.serve("DNS", rig.backends[0], ("10.0.0.11", 53))
    udp_dns, tcp_dns = (rules_of(f"{protocol} {endpoint(dns)} -s rr", "10.0.0.11:53 -m -w 1")
                        for protocol in ("-u", "-t"))
    rig.lb.run("ipvsadm", "--restore", input=udp_dns + tcp_dns)
    rules, regulars = saved(), Regulars(rig)

    for _ in range(2):
        follow_manual(rig.lb, 0, environment)
        expect((saved(), Path("ipvs.rules").read_text()), (udp_dns, rules), "IPVS's rules, and their copy")
        expect(len(yaml.safe_load(Path("/etc/qlb/qlb.yaml").read_text())["services"]), 3)
        regulars.expect_kept()
        expect_served()

    os.rename("ipvs.rules", "elsewhere")
    follow_manual(rig.lb, 1, environment)
    expect_served()
    os.rename("elsewhere", "ipvs.rules")
    follow_manual(rig.lb, 1, environment)
    expect((saved(), rig.lb.qlb.dump("service-get")), (rules, []), "IPVS's and qlb's services")
    expect_served()


@scenario(needs=["ipvsadm"], extended=True)
def manual_refused():
    """Nothing can be imported, so the steps change neither qlb's file nor IPVS."""
    host, environment = Host("lb"), manual_environment()
    load_modules("ip_vs", "ip_vs_rr")
    host.ip("link set lo up")
    rules = rules_of("-f 7 -s rr", "10.0.0.11:0 -g -w 1")
    host.run("ipvsadm", "--restore", input=rules)
    write_file("services: {}\n", "/etc/qlb/qlb.yaml")
    follow_manual(host, 0, environment)
    expect((Path("/etc/qlb/qlb.yaml").read_text(), host.run("ipvsadm-save", "-n").stdout),
           ("services: {}\n", rules))


@scenario(first=("client", "server"), needs=["ipvsadm"], extended={"first": ("client",)})
def masqueraded(first):
    """IPVS and its masquerade rule are gone before any connection speaks again."""
    rig = Rig(applied=False)
    start_ipvs(rig)
    masquerade_ipvs(rig.lb)
    regulars = Regulars(rig)
    rig.apply(listen_tcp=rig.service["listen"], source_nat=True, owner_search=False)
    rig.lb.run("ipvsadm", "--clear")
    rig.lb.nft("flush ruleset")
    if first == "server":
        regulars.servers_speak()
    regulars.expect_kept()


@scenario(needs=["ipvsadm"], extended=True)
def restart_after_cutover():
    """IPVS still lists the connections, but only the saved flows know their sources."""
    rig = Rig(applied=False)
    start_ipvs(rig)
    masquerade_ipvs(rig.lb)
    regulars = Regulars(rig)
    rig.apply(listen_tcp=rig.service["listen"], source_nat=True, owner_search=False)
    rig.lb.run("ipvsadm", "--clear")
    rig.lb.nft("flush ruleset")
    regulars.expect_kept()
    rig.lb.qlbadm("stop")
    rig.lb.qlbadm("start", write_file(json.dumps(rig.config)))
    regulars.expect_kept()


@scenario(needs=["ipvsadm"], extended=True)
def lifetimes():
    """IPVS keeps an idle UDP flow for 300 s, so its pin must outlast qlb's own timeout."""
    rig = Rig(applied=False)
    start_ipvs(rig)
    regulars = Regulars(rig)
    rig.apply(owner_search=False, handshake_timeout="1s", flow_timeout="1s")
    remaining = pins(rig)
    expect(len(remaining), len(regulars.flows), "the number of pins")
    assert min(remaining.values()) > 200, remaining


@scenario(needs=["ipvsadm"], extended=True)
def quic_alone():
    """TCP stays with IPVS, and the masquerade rule serves both."""
    rig = Rig(applied=False)
    start_ipvs(rig)
    masquerade_ipvs(rig.lb)
    regulars = Regulars(rig)
    rig.apply(owner_search=False)
    with rig.counts({"routed.pinned": len(regulars.flows)}):
        regulars.expect_kept()
    for _ in rig.families():
        exchange(regulars.servers.connect(source_kept=False))
        expect(rig.deliver(rig.socket(), wire.initial()).source[0], rig.lb.back_addr[rig.family])


@scenario(end=("resumed", "killed", "shared"), needs=["ipvsadm", "strace"],
          extended={"end": ("killed", "shared")})
def no_gap(end):
    """apply is stopped after its commit, as it opens IPVS's table. Shared backends have two VIPs."""
    rig = Rig(applied=False)
    start_ipvs(rig)
    regulars = Regulars(rig, each=1)
    rig.service |= {"listen-tcp": rig.service["listen"], "owner-search": False}
    if end == "shared":
        others = ["198.51.100.2:443", "[2001:db8::2]:443"]
        rig.service |= dict.fromkeys(("listen", "listen-tcp"), rig.service["listen"] + others)
    apply = rig.lb.spawn("strace", "-P", "/proc/net/ip_vs_conn", "-e", "trace=openat", "-e",
                         "inject=openat:signal=STOP:when=1", QLBADM, "apply",
                         write_file(json.dumps(rig.config)), start_new_session=True)
    apply.wait_for_output("stopped by SIGSTOP")

    with rig.counts({"in-packets": 0}):
        regulars.servers_speak()
        regulars.expect_kept()
    assert rig.lb.qlb.counters()["events.left-to-predecessor"] >= regulars.count
    newcomer = rig.socket()
    with rig.counts({"routed.hashed": 1, "routed.pinned": 1, "events.tcp-connection": 1}):
        expect(rig.route(newcomer, wire.initial()), rig.route(newcomer, wire.short()))
        exchange(regulars.servers.connect())

    if end == "killed":
        os.killpg(apply.pid, signal.SIGKILL)
        wait_for(lambda: rig.route(rig.socket(), wire.short()) and
                 rig.lb.qlb.counters()["routed.hashed"] > 1, "the takeover to end")
        return
    os.killpg(apply.pid, signal.SIGCONT)
    apply.wait_for_output(f"took over {regulars.count} connections(.|\n)*exited with 0")
    with rig.counts({"routed.pinned": len(regulars.flows), "events.left-to-predecessor": 0}):
        regulars.expect_kept()


@scenario(needs=["ipvsadm"], extended=True)
def cleared_first():
    """Stopping keepalived clears IPVS's services, and leaves its connections."""
    rig = Rig(applied=False)
    start_ipvs(rig)
    regulars = Regulars(rig)
    rig.lb.run("ipvsadm", "--clear")
    rig.apply(listen_tcp=rig.service["listen"], owner_search=False)
    regulars.servers_speak()
    regulars.expect_kept()


@scenario(needs=["ipvsadm"], extended=True, exclusive=True)
def crowded_mark():
    """A persistent service by firewall mark, with more connections than one request holds.

    All namespaces share IPVS's table, so others' connections could shift the lines of a reading.
    """
    rig = Rig(applied=False)
    load_modules("ip_vs", "ip_vs_rr")
    # Such a service keeps the port, as a range does.
    rig.service["listen"] = ["198.51.100.1:400-499"]
    for backend in rig.backends:
        backend.config["address"] = list(backend.addr.values())
        rig.serve(backend, backend, (backend.addr["ipv4"], 443))
    rig.lb.nft("table ip marks { chain in { type filter hook prerouting priority mangle; "
               "udp dport 443 meta mark set 7; }; }")
    rig.lb.run("ipvsadm", "--restore", input="-A -f 7 -s rr -p 300\n" + "".join(
        f"-a -f 7 -r {backend.addr['ipv4']} -m\n" for backend in rig.backends))
    owners = {}
    for _ in range(900):
        with rig.socket() as client:
            arrival = rig.deliver(client, wire.initial())
            owners[arrival.source] = arrival.backend.name

    lacking = json.loads(json.dumps(rig.config))
    del lacking["services"]["web"]["backends"]["be3"]
    said = rig.lb.apply(lacking, "--check").stderr
    assert "would take over 600 connections" in said, said
    assert "300 connections to servers that are not backends, such as 10.0.0.13:443" in said, said

    rig.service["pin-limit"] = 800
    assert "100 of IPVS's connections got no pin" in rig.lb.apply(rig.config).stderr
    rig.lb.qlbadm("stop")
    rig.service["pin-limit"] = 900
    rig.lb.qlbadm("start", write_file(json.dumps(rig.config)))
    expect({pin["client"]: pin["backend"] for pin in rig.lb.qlb.dump("entry-get", {"service": "web"})},
           owners, "the pins")


@scenario(extended=True)
def takeover_scope():
    """It is one socket's, and covers only the listeners that are added after it began."""
    rig = Rig(backends=1)
    taker, newer = rig.lb.open_qlb(), ("198.51.100.1", 444)
    rig.serve("the host", rig.lb, newer)
    taker.request("takeover-begin")
    rig.lb.qlb.request("takeover-end")
    try:
        rig.lb.qlb.request("takeover-begin")
        raise AssertionError("a second takeover began")
    except NetlinkError as refusal:
        assert "under way" in str(refusal), refusal

    rig.apply(listen=[*rig.service["listen"], endpoint(newer)])
    backend, = rig.backends
    for to, datagram, receiver in ((rig.vip, wire.short(), backend),
                                   (newer, wire.short(), "the host"),
                                   (newer, wire.handshake(), "the host"),
                                   (newer, wire.initial(), backend),
                                   (newer, rig.short(backend), backend)):
        expect(rig.deliver(rig.socket(), datagram, to).backend, receiver)
    taker.request("takeover-end")
    expect(rig.deliver(rig.socket(), wire.short(), newer).backend, backend)
