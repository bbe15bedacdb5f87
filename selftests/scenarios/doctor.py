# SPDX-License-Identifier: GPL-2.0-only
"""Each of doctor's findings is caused, and then mended with the command that it gives."""

import json
import os
import re
import subprocess
from pathlib import Path

from harness import (QLBADM, Host, Rig, endpoint, expect, linux, load_modules, machine, scenario,
                     wait_for)

HOOK = "type filter hook forward priority filter"
DOCKER = """*filter
:FORWARD DROP
:DOCKER-USER -
-A FORWARD -j DOCKER-USER
-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -i docker0 ! -o docker0 -j ACCEPT
-A DOCKER-USER -j RETURN
COMMIT
"""


def findings(host):
    result = host.qlbadm("doctor", "--json", check=False)
    found = json.loads(result.stdout)["findings"]
    expect((result.returncode, result.stderr), (int(bool(found)), ""), "doctor's status")
    return found


def expect_findings(host, *ids):
    found = findings(host)
    expect([finding["id"] for finding in found], list(ids), str(found))
    return found


def run_mend(host, finding, **blanks):
    command = finding["mend"]
    for blank, value in blanks.items():
        command = command.replace(blank, str(value))
    host.run("sh", "-ec", command,
             env=os.environ | {"PATH": f"{Path(QLBADM).parent}:{os.environ['PATH']}"})


def mend(host, *ids, **blanks):
    """Expect these findings, and none after their commands have run."""
    found = expect_findings(host, *ids)
    for finding in found:
        run_mend(host, finding, **blanks)
    expect_findings(host)
    return found[0]


@scenario()
def network():
    rig = Rig()
    lb, backend = rig.lb, rig.backends[0]
    expect(lb.qlbadm("doctor").stdout, "No findings in 1 service\n")

    lb.sysctl({"net.ipv4.ip_forward": 0, "net.ipv6.conf.all.forwarding": 0})
    assert "mend: sysctl -w net.ipv4.ip_forward=1" in lb.qlbadm("doctor", check=False).stdout
    mend(lb, "forwarding-off", "forwarding-off")

    lb.ip(*(f"address delete {host} dev lo" for host, _ in rig.vips.values()))
    mend(lb, "vip-undelivered", "vip-undelivered")

    lb.ip("route add unreachable 10.0.0.11")
    expect(mend(lb, "no-route", GATEWAY="10.0.0.254")["backend"], "be1")
    lb.ip("route delete 10.0.0.11")

    def doctor_under_traffic():
        doctor = lb.spawn(QLBADM, "doctor", "--json")
        while doctor.poll() is None:
            arrival = rig.deliver(client, datagram)
            arrival.server.sendto(arrival.data, arrival.source)
        return json.loads(doctor.output())["findings"]

    def doctor_after_traffic():
        for _ in range(3):
            rig.deliver(client, datagram)
        return findings(lb)

    # The first reply takes another way; later, a return path that has worked breaks.
    datagram = rig.short(backend)
    for examine in doctor_after_traffic, doctor_under_traffic:
        client = rig.socket()
        backend.ip("route replace default via 10.0.0.254")
        finding, = wait_for(examine, "a finding")
        expect((finding["id"], finding["backend"]), ("replies-bypass", "be1"))
        run_mend(backend, finding)
        rig.route(rig.socket(), datagram)

    # Once packets have come, the VIP needs no interface.
    lb.ip(f"address delete {rig.vip[0]} dev lo")
    expect_findings(lb)


@scenario(needs=["nft", "iptables-restore"])
def firewall():
    rig = Rig(backends=1)
    lb = rig.lb

    def forward_chain(rules, other=""):
        lb.nft(f"flush ruleset\ntable inet wall {{\nchain other {{ {other}\n}}\n"
               f"chain through {{ {HOOK}; {rules}\n}}\n}}")

    for rules in ("policy accept; tcp dport 25 drop",
                  "policy drop; ct state established accept; udp dport { 443, 8443 } accept",
                  "policy drop; iifname vmap { front : jump other, back : accept }",
                  "policy drop; meta length < 2000 accept"):
        forward_chain(rules, "udp dport 8000-9000 accept")
        expect_findings(lb)
    for rules in ("policy drop; ct state { established, related } accept; udp dport 443 accept",
                  "policy drop; oifname back accept; ip saddr 10.0.1.0/24 accept",
                  "policy accept; ct state vmap { established : accept }; jump other"):
        forward_chain(rules, "iifname wg0 accept; reject")
        mend(lb, "forward-policy")
    rig.check_every_backend()

    lb.nft("flush ruleset")
    lb.run("iptables-restore", input=DOCKER)
    assert "DOCKER-USER" in mend(lb, "forward-policy")["mend"]
    rig.check_every_backend()


@scenario(mode=("direct", "gue"), needs=["nft"])
def direct_return(mode):
    """No replies come this way, and that is no fault."""
    rig = Rig(mode, backends=1)
    rig.lb.nft(f"table inet wall {{ chain through {{ {HOOK}; policy drop; }}; }}")
    mend(rig.lb, "forward-policy")
    for _ in rig.families():
        for _ in range(3):
            rig.check_every_backend()
    rig.lb.ip("route add 10.0.0.11 via 10.0.0.254")
    if mode == "direct":
        mend(rig.lb, "no-route", DEVICE="back")
    else:
        expect_findings(rig.lb)


def local_service(**settings):
    host = Host("lb")
    host.ip("link set lo up", "address add 198.51.100.1 dev lo", "address add 2001:db8::1 dev lo")
    backend = {"address": ["127.0.0.1:8443", "[::1]:8443"], "server-id": ["0x01", "0x5c1e0001"]}
    host.apply({"services": {"web": {"listen": ["198.51.100.1:443", "[2001:db8::1]:443"],
                                     "backends": {"be1": backend}, **settings}}})
    return host


@scenario(needs=["conntrack", "ipvsadm"])
def neighbours():
    load_modules("ip_vs", "ip_vs_rr")
    host = local_service()

    def use_zone(zone):
        host.run("conntrack", "-I", "-p", "udp", "-s", "192.0.2.1", "-d", "192.0.2.2",
                 "--sport", 1, "--dport", 2, "--timeout", 300, "--zone", zone)

    use_zone(64000)
    host.run("ipvsadm", "-R", input="-A -t 198.51.100.1:443 -s rr\n-A -u 198.51.100.1:53 -s rr\n")
    expect_findings(host)

    use_zone(40000)
    assert "zone 40000" in mend(host, "zones-shared")["problem"]
    host.run("ipvsadm", "-R", input="".join(f"-A -u {endpoint((vip, 443))} -s rr\n"
                                            for vip in ("198.51.100.1", "2001:db8::1")))
    mend(host, "ipvs-conflict", "ipvs-conflict")


@scenario()
def service():
    host = local_service(**{"cid-layouts": [{"server-id-length": 1, "nonce-length": 8,
                                             "plaintext": True}]})
    finding, = expect_findings(host, "short-server-ids")
    assert "0.39%" in finding["problem"], finding
    host.qlbadm("key", "gen", "new.key")
    run_mend(host, finding, KEY_FILE="new.key")
    host.qlbadm("layout", "del", "web", "--config-id", 0)
    expect_findings(host)

    def report(ttl_ms, **verdicts):
        host.qlb.request("health-set", {"service": "web", "ttl-ms": ttl_ms,
                                        "report": {"backend": "be1", **verdicts}})

    report(600000, **{"health": "healthy", "cid-check": "wrong-key", "detail": 'a "\x1b[2J'})
    assert "\x1b" not in host.qlbadm("doctor", check=False).stdout
    run_mend(host, expect_findings(host, "unroutable-cids")[0])
    expect_findings(host, "no-usable-backend")
    host.qlbadm("backend", "enable", "web", "be1")
    report(1, **{"health": "healthy", "cid-check": "ok"})
    wait_for(lambda: [f["id"] for f in findings(host)] == ["stale-health"], "stale health")


@scenario(exclusive=True)
def conntrack_full():
    host = local_service()
    with machine.conntrack_max(100), host.udp(("127.0.0.1", 0)) as client:
        for port in range(1000, 1095):
            client.sendto(b"", ("127.0.0.1", port))
        finding, = expect_findings(host, "conntrack-full")
        # Only the initial namespace may set it.
        limit = re.fullmatch(r"sysctl -w net.netfilter.nf_conntrack_max=(\d+)", finding["mend"])[1]
        with machine.conntrack_max(limit):
            expect_findings(host)


@scenario(exclusive=True)
def module():
    """Locking modules out cannot be undone, so only doctor's view of it is changed."""
    host = Host("lb")

    def cover(path, text):
        Path("cover").write_text(text)
        linux.mount("cover", path, None, linux.MS_BIND, None)
        found = findings(host)
        linux.umount2(path, 0)
        return [(finding["id"], finding["mend"].split()[0]) for finding in found]

    wait_for(lambda: not subprocess.call(["modprobe", "-r", "qlb"]), "the module to unload")
    with machine.setting("/proc/sys/kernel/modprobe", "/bin/false\n"):
        try:
            expect(cover(f"/lib/modules/{os.uname().release}/modules.dep", ""),
                   [("module-missing", "dkms")])
            expect(cover("/proc/sys/kernel/modules_disabled", "1\n"), [("module-refused", "echo")])
            if os.path.exists("/sys/module/module/parameters/sig_enforce"):
                expect(cover("/sys/module/module/parameters/sig_enforce", "Y\n"),
                       [("module-refused", "mokutil")])
            mend(host, "module-refused")
        finally:
            load_modules("qlb")
