# SPDX-License-Identifier: GPL-2.0-only
"""Importing IPVS's rules, and taking its connections over."""

import json
import os
import signal

import yaml

from harness import (MODES, QLBADM, Host, NetlinkError, Rig, endpoint, expect, load_modules, scenario,
                     wait_for, wire)
from harness.admin import expect_failure, write_file
from harness.network import DIRECT_RETURN, GUE_PORT, MASQUERADE
from harness.tcp import TcpServers, exchange, send

from .exposure import NO_FORWARDING, follow_readme

PAIR = """\
-A -t 198.51.100.1:443 -s mh -b mh-port
-a -t 198.51.100.1:443 -r 10.0.0.11:8444 -m -w 1
-a -t 198.51.100.1:443 -r 10.0.0.12:8443 -m -w 3
-A -u 198.51.100.1:443 -s sh -b sh-fallback,sh-port
-a -u 198.51.100.1:443 -r 10.0.0.11:8443 -m -w 1
-a -u 198.51.100.1:443 -r 10.0.0.12:8443 -m -w 3
"""
MEDLEY = """\
-A -u [2001:db8::1]:443 -s wlc -p 300 -M 64
-a -u [2001:db8::1]:443 -r [fd00::11]:443 -i -w 0 --tun-type gue --tun-port 6081 --tun-nocsum
-a -u [2001:db8::1]:443 -r 10.0.0.12:443 -i -w 2 --tun-type gue --tun-port 6080 --tun-csum
-A -t [2001:db8::1]:443 -s sh
-a -t [2001:db8::1]:443 -r [fd00::11]:443 -i -w 1 --tun-type ipip
-A -t 198.51.100.2:80 -s rr
-a -t 198.51.100.2:80 -r 10.0.0.11:80 -g -w 131070 -x 100
-a -t 198.51.100.2:80 -r 10.0.0.12:80 -g -w 1
-a -t 198.51.100.2:80 -r 10.0.0.13:8080 -m -w 1
-a -t 198.51.100.2:80 -r 127.0.0.1:80 -g -w 1
-A -u 198.51.100.3:4433 -s fo -o
-a -u 198.51.100.3:4433 -r 10.0.0.11:1 -m -w 1
-a -u 198.51.100.3:4433 -r 10.0.0.11:2 -m -w 1
-a -u 198.51.100.3:4433 -r 198.51.100.3:4433 -m -w 1
-A -f 7 -6 -s rr
-a -f 7 -6 -r [fd00::11]:0 -g -w 1
-A --sctp-service 198.51.100.4:443 -s rr
-A -t 198.51.100.4:0 -s rr -p 360
-A -u 198.51.100.4:53 -s rr
-A -u 198.51.100.5:443 -s rr
-a -u 198.51.100.5:443 -r 10.0.0.11:443 -i -w 1 --tun-type gre --tun-nocsum
"""


def imported(host, rules):
    """Return the services, which apply has accepted, and the warnings."""
    result = host.qlbadm("import", "ipvs", write_file(rules, "rules"))
    assert host.qlbadm_json("apply", "--check", "-", input=result.stdout)["kernel-checked"]
    return yaml.safe_load(result.stdout)["services"], result.stderr.splitlines()


@scenario()
def import_rules():
    host = Host("lb")
    pair = {"quic-198.51.100.1-443": {
        "listen": ["198.51.100.1:443"], "listen-tcp": ["198.51.100.1:443"],
        "backends": {"be-10.0.0.11": {"address": ["10.0.0.11:8443"], "tcp-port": 8444},
                     "be-10.0.0.12": {"address": ["10.0.0.12:8443"], "weight": 3}}}}
    by_hand = "\ufeff# web\n\nipvsadm -C\n" + "".join(
        f"  /sbin/ipvsadm\t{line.replace(' -w ', ' --weight=')} # a note\r\n"
        for line in reversed(PAIR.splitlines()))
    expect(imported(host, PAIR), (pair, []))
    expect(imported(host, by_hand), (pair, []))

    services, warnings = imported(host, MEDLEY)
    expect(services, {
        "quic-2001:db8::1-443": {
            "listen": ["[2001:db8::1]:443"], "mode": "gue", "affinity": "address",
            "backends": {"be-fd00::11": {"address": ["[fd00::11]:6081"], "weight": 0},
                         "be-10.0.0.12": {"address": ["10.0.0.12:6080"], "weight": 2}}},
        "tcp-2001:db8::1-443": {
            "listen-tcp": ["[2001:db8::1]:443"], "mode": "ipip", "affinity": "address",
            "backends": {"be-fd00::11": {"address": ["fd00::11"]}}},
        "tcp-198.51.100.2-80": {
            "listen-tcp": ["198.51.100.2:80"], "mode": "direct",
            "backends": {"be-10.0.0.11": {"address": ["10.0.0.11"], "weight": 65535},
                         "be-10.0.0.12": {"address": ["10.0.0.12"]}}},
        "quic-198.51.100.3-4433": {
            "listen": ["198.51.100.3:4433"],
            "backends": {"be-10.0.0.11-1": {"address": ["10.0.0.11:1"]},
                         "be-10.0.0.11-2": {"address": ["10.0.0.11:2"]}}}})
    named = [(1, "scheduler wlc"), (1, "300 s"), (1, "netmask"), (3, "checksum"),
             (4, "servers differ"), (6, "scheduler rr has"), (6, "unequal weights"), (6, "scaled"),
             (7, "thresholds"), (9, "one mode"), (10, "loopback"), (11, "if it is not"),
             (11, "backup"), (11, "one-packet"), (14, "cannot be a listener"), (15, "mark 7"),
             (17, "SCTP"), (18, "every port"), (19, "no UDP but QUIC"), (20, "GRE")]
    for line, phrase in named:
        assert any(f"rules:{line}: " in text and phrase in text for text in warnings), (line, phrase)
    expect(len(warnings), len(named), "the number of warnings")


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


def start_ipvs(net, backends=None):
    """Serve each VIP in UDP and TCP, in the way that the backends are set up for."""
    method = {"direct": "-g", "ipip": "-i",
              "gue": f"-i --tun-type gue --tun-port {GUE_PORT}"}.get(net.mode, "-m")
    load_modules("ip_vs", "ip_vs_rr")
    rules = []
    for family, vip in net.vips.items():
        for service in f"-u {endpoint(vip)}", f"-t {endpoint(vip)}":
            rules += [f"-A {service} -s rr"] + [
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
        said = rig.lb.apply(config, "--check").stderr
        assert "qlb-forward@ipv4" in said and "qlb-forward@ipv6" in said, said
        follow_readme(rig.lb)

    expect(said_of_ipvs(rig.lb.apply(config)),
           [f"qlbadm: took over {regulars.count} connections from IPVS"])
    regulars.expect_kept(answered=mode != "handoff")
    rig.lb.run("ipvsadm", "--clear")
    regulars.expect_kept(answered=mode != "handoff")
    expect(sum(rig.lb.qlb.counters(name)["routed.pinned"] for name in config["services"]),
           2 * len(regulars.flows), "the packets that qlb routed")
    expect(said_of_ipvs(rig.lb.apply(config)), [], "what a reload says")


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
