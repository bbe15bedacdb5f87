# SPDX-License-Identifier: GPL-2.0-only
"""Each of doctor's findings is caused, and then mended with the command that it gives."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
from pathlib import Path

from harness import (QLBADM, TOP, Host, Rig, endpoint, expect, inet, linux, load_modules, machine,
                     scenario, wait_for, wire)
from harness.network import FRONT, ROUTER

HOOK = "type filter hook forward priority filter"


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


@scenario(needs=["nft"])
def network():
    rig = Rig()
    lb, backend = rig.lb, rig.backends[0]
    expect(lb.qlbadm("doctor").stdout, "No findings in 1 service\n")

    lb.sysctl({"net.ipv4.ip_forward": 0, "net.ipv6.conf.all.forwarding": 0})
    assert "mend: qlb-forward ipv4" in lb.qlbadm("doctor", check=False).stdout
    mend(lb, "forwarding-off", "forwarding-off")
    for family in rig.vips:
        lb.run(Path(QLBADM).parent / "qlb-forward", "--stop", family)
    lb.sysctl({"net.ipv4.ip_forward": 1, "net.ipv6.conf.all.forwarding": 1})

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
        backend.ip("route replace default via 10.0.0.254", "rule flush table 7163")
        finding, = wait_for(examine, "a finding")
        expect((finding["id"], finding["backend"]), ("replies-bypass", "be1"))
        run_mend(backend, finding)
        rig.route(rig.socket(), datagram)
        assert "via 10.0.0.254" in backend.ip("route get 192.0.2.10 ipproto tcp sport 22")


@scenario(needs=["jq"], mode=("nat", "stateless-nat"), extended={"mode": ("stateless-nat",)})
def one_subnet(mode):
    """The VIP is on the backends' own link, and their gateway is the router."""
    rig = Rig(mode, backends=1, applied=False)
    lb, (backend,) = rig.lb, rig.backends
    rig.vip = "10.0.0.100", 443
    lb.ip("address add 10.0.0.100 dev back")
    backend.ip("route replace default via 10.0.0.254")
    rig.apply(listen=endpoint(rig.vip))
    for _ in range(3):
        rig.deliver(rig.socket(), rig.short(backend))

    finding, = expect_findings(lb, "replies-bypass")
    run_mend(lb, finding)
    client = rig.socket()
    rig.answer(rig.deliver(client, rig.short(backend)), client)
    expect_findings(lb)


@scenario(needs=["jq"], extended=True)
def source_addresses():
    rig = Rig(backends=1, applied=False)
    lb, (backend,) = rig.lb, rig.backends
    rig.apply(listen=endpoint(rig.vip), source_nat="10.0.0.50")
    for _ in range(3):
        rig.deliver(rig.socket(), rig.short(backend))
    run_mend(lb, *expect_findings(lb, "replies-bypass"))
    client = rig.socket()
    rig.answer(rig.deliver(client, rig.short(backend)), client)

    # An address on which every port is a listener has none to give.
    rig.apply(listen=f"{rig.vip[0]}:1-65535", source_nat=rig.vip[0])
    client, to = rig.socket(), (rig.vip[0], backend.listen[1])

    def findings_under_traffic():
        doctor = lb.spawn(QLBADM, "doctor", "--json")
        while doctor.poll() is None:
            with rig.counts({"dropped.no-source-port": 1}, others=True):
                client.sendto(rig.short(backend), to)
        return [finding for finding in json.loads(doctor.output())["findings"]
                if finding["id"] == "source-ports-exhausted"]

    run_mend(lb, *wait_for(findings_under_traffic, "a finding"), NEW_ADDRESS="10.0.0.51", DEVICE="back")
    rig.answer(rig.deliver(client, rig.short(backend), to), client, to)
    assert "run out of source-nat ports" in lb.qlbadm("doctor").stdout


@scenario()
def advice_keeps_the_host_reachable():
    rig = Rig(backends=1, applied=False)
    lb = rig.lb

    def ways_out():
        """A datagram in each family reaches the client, and these are their sources."""
        for host in rig.client.addr.values():
            with rig.client.udp((host, 53)) as peer, lb.udp(("::", 0)) as own:
                own.sendto(b"hello", (host if ":" in host else f"::ffff:{host}", 53))
                yield peer.recvfrom(64)[1][0]

    before = list(ways_out())
    # By mistake the router's addresses, and then free ones on its link.
    for number, ids in (ROUTER, ["vip-undelivered"] * 2), (100, []):
        rig.apply("--force", listen=[endpoint((host, 443)) for host in FRONT.host(number).values()])
        for finding in expect_findings(lb, "vip-undelivered", "vip-undelivered"):
            run_mend(lb, finding)
        expect_findings(lb, *ids)
        expect(list(ways_out()), before, "the host's own sources")


@scenario(needs=["nft"])
def vip_loops():
    rig = Rig(backends=1)
    lb, vips = rig.lb, [host for host, _ in rig.vips.values()]

    def hops():
        """How often a datagram to another port is seen by the balancer, in each family."""
        for _ in rig.families():
            lb.nft("table inet seen; delete table inet seen; table inet seen { chain in { "
                   "type filter hook prerouting priority 0; udp dport 444 counter; }; }")
            rig.socket().sendto(b"stray", (rig.vip[0], 444))
            rig.check_every_backend()
            yield int(re.search(r"packets (\d+)", lb.nft("list table inet seen"))[1])

    def release_vips():
        lb.ip(*(f"address delete {host} dev lo" for host in vips))

    release_vips()
    assert min(hops()) > 1
    mend(lb, "vip-loops", "vip-loops")
    expect(list(hops()), [1, 1])

    release_vips()
    lb.run("sh", "-ec", re.search(r"^sudo (ip address add .*)", (TOP / "README.md").read_text(),
                                  re.MULTILINE)[1])
    expect(next(hops()), 1, "hops after the README's command")
    lb.ip(f"address delete {vips[0]} dev lo")

    forward_chain(lb, "policy accept")
    assert "unless the firewall drops it" in lb.qlbadm("doctor").stdout
    lb.sysctl({"net.ipv4.ip_forward": 0, "net.ipv6.conf.all.forwarding": 0})
    for family in rig.vips:
        lb.run(Path(QLBADM).parent / "qlb-forward", family)
    expect(list(hops()), [1, 1])
    assert "bounces" not in lb.qlbadm("doctor").stdout


@scenario(exclusive=True)
def neighbours_full():
    rig = Rig(backends=1, applied=False)
    pool = rig.sinks(81)
    limits = [f"/proc/sys/net/{family}/neigh/default/gc_thresh3" for family in rig.vips]
    with machine.setting(limits[0], 100), machine.setting(limits[1], 100):
        rig.apply(backends=pool, cid_layouts=None)
        expect_findings(rig.lb)
        rig.lb.ip("link set sink arp on")
        found = expect_findings(rig.lb, "neighbours-full", "neighbours-full")
        assert all("81 backends" in finding["problem"] for finding in found), found
        with contextlib.ExitStack() as mended:
            for name, value in re.findall(r"(net\S+)=(\d+)", str(found)):
                mended.enter_context(machine.setting("/proc/sys/" + name.replace(".", "/"), value))
            expect_findings(rig.lb)

        # Two backends on one host take one entry.
        pool["sink0"]["address"] = [end.replace(":8443", ":9443") for end in pool["sink1"]["address"]]
        rig.apply()
        expect_findings(rig.lb)


def under_traffic(rig, process, also=lambda: None):
    """Exchange datagrams with the first backend, as far as they get, until a process ends."""
    client, backend = rig.socket(), rig.backends[0]
    server, datagram = backend.servers[rig.family], rig.short(backend)
    while process.poll() is None:
        client.sendto(datagram, rig.vip)
        also()
        if select.select([server], [], [], 0.02)[0]:
            server.sendto(*server.recvfrom(2048))
    rig.discard_arrivals()
    return process.output()


def watched(rig, *ids, **options):
    """Expect these findings of a doctor that has traffic to watch."""
    report = json.loads(under_traffic(rig, rig.lb.spawn(QLBADM, "doctor", "--json"), **options))
    expect(([finding["id"] for finding in report["findings"]], report["notes"]), (list(ids), []),
           str(report))
    return report["findings"]


def forward_chain(lb, rules):
    lb.nft(f"flush ruleset\ntable inet wall {{ chain through {{ {HOOK}; {rules}; }}; }}")


@scenario(needs=["nft"])
def firewall():
    rig = Rig(backends=1, fast_path=False)
    lb = rig.lb

    forward_chain(lb, "policy drop; meta mark 7 accept")
    finding, = watched(rig, "forward-policy")
    assert "to 10.0.0.11:8443" in finding["problem"], finding
    assert finding["problem"].endswith(": inet wall through"), finding
    trace = under_traffic(rig, lb.spawn("sh", "-c", finding["mend"]))
    assert "inet wall through policy drop" in trace, trace

    # Packets have gone unanswered, but with none to watch, the route is not to be blamed.
    idle = lb.qlbadm("doctor").stdout
    assert "cannot tell" in idle and "inet wall through" in idle, idle

    for _ in rig.families():
        forward_chain(lb, "ct direction reply drop")
        finding, = watched(rig, "forward-policy")
        assert f"from {endpoint(rig.backends[0].listens[rig.family])}" in finding["problem"], finding

    # What is sent past the VIP is not the service's loss.
    forward_chain(lb, "policy drop; ct status dnat accept")
    stranger = rig.socket()
    watched(rig, also=lambda: stranger.sendto(b"x", rig.backends[0].listens[rig.family]))

    def tables():
        return lb.run("nft", "list", "tables").stdout

    def killed_while_counting():
        doctor = lb.spawn(QLBADM, "doctor")
        wait_for(lambda: "qlb-doctor" in tables() or doctor.poll() is not None, "doctor's table")
        return doctor.stop(signal.SIGKILL) == -signal.SIGKILL

    wait_for(killed_while_counting, "a doctor to be caught counting")
    expect(tables(), "table inet wall\n", "the tables after doctor was killed")


@scenario(needs=["nft"], extended=True, timeout=300)
def firewall_of_large_pool():
    """There are more addresses than doctor counts."""
    rig = Rig(backends=1, fast_path=False)
    rig.apply(backends=rig.service["backends"] | rig.sinks(4200), owner_search=False)
    forward_chain(rig.lb, "policy drop")
    finding, = watched(rig, "forward-policy")
    assert "to 10.0.0.11:8443" in finding["problem"], finding


@scenario(needs=["iptables-legacy"])
def legacy_firewall():
    load_modules("iptable_filter")
    rig = Rig("stateless-nat", backends=1, fast_path=False)
    rig.lb.run("iptables-legacy", "-P", "FORWARD", "DROP")
    finding, = watched(rig, "forward-policy")
    assert "iptables-legacy filter FORWARD" in finding["problem"], finding

    # These do not cross the forward hook.
    rig.apply(fast_path=True)
    rig.check_every_backend()
    watched(rig)
    rig.service["fast-path"], rig.service["mode"] = False, "nat"
    rig.add_local_backends(rig.lb.back_addr.values())
    expect(rig.lb.qlbadm("doctor").stdout, "No findings in 1 service\n")


@scenario(mode=("direct", "gue"), extended={"mode": ("gue",)}, needs=["nft"])
def direct_return(mode):
    """No replies come this way, and that is no fault."""
    rig = Rig(mode, backends=1, fast_path=False)
    forward_chain(rig.lb, "policy drop")
    watched(rig, "forward-policy")
    forward_chain(rig.lb, "policy drop; udp dport 443 accept")
    watched(rig)
    rig.lb.nft("flush ruleset")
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
    backend = {"address": ["127.0.0.1:8443", "[::1]:8443"],
               "server-id": ["0x01"] if "cid-layouts" in settings else []}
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
    host.qlbadm("backend", "set", "web", "be1", "--server-id", "0x5c1e0001")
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


def notes(host):
    """Of a doctor that finds nothing."""
    report = host.qlbadm_json("doctor")
    expect(report["findings"], [])
    return [item["note"] for item in report["notes"]]


@scenario()
def before_the_first_check():
    """The README runs doctor right after the start, when qlbd may have no verdict yet."""
    host = local_service()
    host.qlb.request("health-set", {"service": "web", "lease-ms": 600000, "first-round": True})
    assert any("waiting for a first health check" in note for note in notes(host))
    host.qlb.request("health-set", {"service": "web", "ttl-ms": 600000,
                                    "report": {"backend": "be1", "health": "unhealthy"}})
    expect_findings(host, "no-usable-backend")


def router():
    host = Host("lb")
    host.ip("link set lo up", "address add 198.51.100.1 dev lo", "link add sink up type dummy",
            "route add 10.0.0.0/24 dev sink")
    host.sysctl({"net.ipv4.ip_forward": 1})
    return host


def apply_pool(host, size, **settings):
    """Return apply's warnings."""
    backends = {f"be{n}": {"address": f"10.0.0.{n}"} for n in range(1, size + 1)}
    return host.apply({"services": {"web": {"listen": "198.51.100.1:443", "backends": backends,
                                            **settings}}}, "--force").stderr


@scenario()
def lost_moves():
    """Servers that do not follow a client are told of, and the host passes."""
    host = router()
    apply_pool(host, 5)
    everything = 0b1111
    followed = {"be1": everything, "be2": 0b0010, "be3": 0, "be4": 0b0101, "be5": 0b0011}
    host.qlb.request("health-set", {"service": "web", "ttl-ms": 600000, "report": [
        {"backend": name, "health": "healthy", "moves-tried": everything, "moves-followed": moves}
        for name, moves in followed.items()]})
    workers, forbidding, bare, hiding = notes(host)
    assert re.match('backend web/be2 and 2 more can lose.*"hide-rebinding: true"', hiding), hiding
    assert re.match("backend web/be2 and 1 more do not follow.*quic_bpf on", workers), workers
    assert re.match("backend web/be4 does not follow.*disable_active_migration", forbidding), forbidding
    assert re.match("backend web/be5 does not follow.*empty CID", bare), bare
    expect(re.findall("(?:follows|loses): .*", host.qlbadm("show").stdout)[-2:],
           ["follows: rebinding, migration", "loses: bare-rebinding, bare-migration"])
    for flags in [], ["--no-zeros"]:
        expect(re.findall(r'^qlb_backend_follows_move\{.*"be4",move="(.*)"\} (.)$',
                          host.qlbadm("metrics", *flags).stdout, re.M),
               [("rebinding", "1"), ("migration", "0"), ("bare-rebinding", "1"),
                ("bare-migration", "0")])
    for settings in {"hide-rebinding": True}, {"mode": "stateless-nat", "owner-search": False}:
        apply_pool(host, 5, **settings)
        expect(notes(host), [workers, forbidding, bare], f"the notes with {settings}")


@scenario()
def search_settings():
    host = router()
    on = {"owner-search": True}
    for size, settings, warning, note in (
            (129, on, None, None),
            (129, {}, None, None),
            (2, {"owner-search": False, "search-budget": 5}, "search-budget has no effect", None),
            (2, {"mode": "stateless-nat", "search-budget": 5} | on, None, None),
            (2, {"mode": "stateless-nat"}, None, 'set "owner-search: true"'),
            (2, {"mode": "stateless-nat", "search-budget": 5}, None, "run qlbd"),
            (2, {"mode": "stateless-nat", "owner-search": False}, None, None)):
        warned = apply_pool(host, size, **settings)
        if warning:
            assert warning in warned, warned
            assert warning in expect_findings(host, "no-effect")[0]["problem"]
        else:
            expect((warned, [note in text for text in notes(host)]), ("", [True] if note else []))


@scenario(needs=["jq"])
def search_budget():
    rig = Rig(applied=False)
    for backend in rig.backends:
        del backend.config["server-id"]
    rig.apply(cid_layouts=None, owner_search=True, search_budget=1)

    def findings_under_junk():
        doctor = rig.lb.spawn(QLBADM, "doctor", "--json")
        while doctor.poll() is None:
            with rig.socket() as client:
                client.sendto(wire.short(), rig.vip)
            with contextlib.suppress(subprocess.TimeoutExpired):
                doctor.wait(0.02)
        return [found for found in json.loads(doctor.output())["findings"]
                if found["id"] == "search-over-budget"]

    finding, = wait_for(findings_under_junk, "a finding", 60)
    run_mend(rig.lb, finding)
    expect(rig.lb.qlb.service()["search-budget"], 2)
    wait_for(lambda: "note: service web has gone over its search-budget" in
             rig.lb.qlbadm("doctor", check=False).stdout, "a note in its place")


@contextlib.contextmanager
def conntrack_enlarged(finding):
    """Only the initial namespace may set these. Yields the finding with the rest of its command."""
    buckets, limit, rest = re.fullmatch(
        r"sysctl -w net.netfilter.nf_conntrack_buckets=(\d+) net.netfilter.nf_conntrack_max=(\d+)"
        r"(?: && (.*))?", finding["mend"]).groups()
    assert int(buckets) >= int(limit), finding
    with (machine.setting("/proc/sys/net/netfilter/nf_conntrack_buckets", buckets),
          machine.conntrack_max(limit)):
        yield finding | {"mend": rest or ""}


@scenario(exclusive=True)
def conntrack_full():
    host = local_service()
    with machine.conntrack_max(100), host.udp(("127.0.0.1", 0)) as client:
        for port in range(1000, 1085):
            client.sendto(b"", ("127.0.0.1", port))
        finding, = expect_findings(host, "conntrack-full")
        with conntrack_enlarged(finding):
            expect_findings(host)


@scenario(needs=["jq"])
def table_full():
    """Each table is reported at four fifths of its limit, and not before."""
    rig = Rig(backends=1, flow_limit=20, pin_limit=5, handshake_timeout="1h",
              cid_table={"length": 8, "size": 5})
    lb, backend = rig.lb, rig.backends[0]

    def add_flow():
        rig.route(rig.socket(), rig.short(backend))

    def add_pin():
        rig.route(rig.socket(), wire.initial(os.urandom(12)))

    def add_cid():
        lb.qlbadm("cid", "publish", "web", os.urandom(8).hex(), "be1")

    for add, count, words in ((add_flow, 16, "flows holds 16 of at most 20"),
                              (add_pin, 4, "handshake-pins holds 4 of at most 5"),
                              (add_cid, 4, "published-cids holds 4 of at most 5")):
        for _ in range(count - 1):
            add()
        expect_findings(lb)
        add()
        finding = mend(lb, "table-full")
        assert words in finding["problem"] and "sysctl" not in finding["mend"], finding
    service = lb.qlbadm_json("show")["services"]["web"]
    expect((service["flow-limit"], service["pin-limit"], service["cid-table"]["size"]), (40, 10, 10))


@scenario(exclusive=True, needs=["jq", "nft"])
def conntrack_shares():
    """Of 200 entries, a service's QUIC gets 100 by default, all TCP 50, and all services 150."""
    rig = Rig(backends=1, applied=False)
    rig.apply(listen_tcp=rig.service["listen"], handshake_timeout="1h")

    def grow(table, size):
        for number in range(rig.lb.qlb.counters()[f"tables.{table}"], size):
            if table == "flows":
                rig.route(rig.socket(), rig.short(rig.backends[0]))
            else:
                rig.injector.send(inet.tcp_syn((rig.client_address(number), 40000), rig.vip))
        wait_for(lambda: rig.lb.qlb.counters()[f"tables.{table}"] >= size, "the entries")

    def expect_mended(*expected):
        found = expect_findings(rig.lb, *(id for id, _ in expected))
        for finding, (_, words) in zip(found, expected):
            assert words in finding["problem"], finding
        with conntrack_enlarged(found[0]) as rest:
            run_mend(rig.lb, rest)
            expect_findings(rig.lb)

    # The backend's resets would end the TCP entries.
    rig.backends[0].nft("table inet mute { chain in { type filter hook input priority 0; "
                        "meta l4proto tcp drop; }; }")
    grow("flows", 85)
    with machine.conntrack_max(200):
        expect_mended(("table-full", "flows holds 85 of at most 100"))
        rig.apply(flow_limit=105)
        expect_mended(("table-full", "flows holds 85 of at most 105"))
    rig.apply(flow_limit=1000)
    grow("tcp-flows", 36)
    with machine.conntrack_max(200):
        expect_mended(("conntrack-full", "services hold 121 of at most 150"))
    grow("tcp-flows", 70)
    with machine.conntrack_max(320):
        expect_mended(("table-full", "tcp-flows holds 70 of at most 80"),
                      ("conntrack-full", "TCP listeners hold 70 of at most 80"))


@scenario(exclusive=True)
def module():
    """Locking modules out cannot be undone, so only doctor's view of it is changed."""
    host = Host("lb")

    def cover(path, text, words=1):
        Path("cover").write_text(text)
        linux.mount("cover", path, None, linux.MS_BIND, None)
        found = findings(host)
        linux.umount2(path, 0)
        return [(finding["id"], " ".join(finding["mend"].split()[:words])) for finding in found]

    def expect_key(path):
        os.makedirs(os.path.dirname(path))
        Path(path).touch()
        expect(cover("/sys/module/module/parameters/sig_enforce", "Y\n", words=3),
               [("module-refused", f"mokutil --import {path}")])
        assert path in (TOP / "docs/install.md").read_text()

    wait_for(lambda: not subprocess.call(["modprobe", "-r", "qlb"]), "the module to unload")
    with machine.setting("/proc/sys/kernel/modprobe", "/bin/false\n"):
        try:
            expect(cover(f"/lib/modules/{os.uname().release}/modules.dep", ""),
                   [("module-missing", "dkms")])
            expect(cover("/proc/sys/kernel/modules_disabled", "1\n"), [("module-refused", "echo")])
            if os.path.exists("/sys/module/module/parameters/sig_enforce"):
                linux.mount("none", "/var/lib", "tmpfs", 0, None)
                expect_key("/var/lib/dkms/mok.pub")
                expect_key("/var/lib/shim-signed/mok/MOK.der")
            mend(host, "module-refused")
        finally:
            load_modules("qlb")
