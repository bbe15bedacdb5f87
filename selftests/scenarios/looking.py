# SPDX-License-Identifier: GPL-2.0-only
"""What show, flows, the metrics and doctor make of a service's state."""

from harness import Rig, expect, scenario, wire
from harness.admin import add_owned, expect_failure, sample_host, with_setting
from harness.tcp import TcpServers

from .doctor import expect_findings, findings, run_mend


def table(host, *arguments):
    heading, *lines = host.qlbadm("show", "--table", *arguments).stdout.splitlines()
    names = heading.split()
    return [dict(zip(names, line.rstrip().split(None, len(names) - 1))) for line in lines]


def shake_hands(rig, client):
    arrival = rig.deliver(client, wire.initial())
    arrival.server.sendto(wire.initial(), arrival.source)
    client.recv(2000)


@scenario()
def backends():
    host = sample_host()
    add_owned(host)
    host.qlbadm("backend", "set", "web", "be1", "--backup", "--state", "draining")
    for flags in [], ["--table"]:
        expect(host.qlbadm("show", "--unhealthy", *flags).stdout, "no unhealthy backends\n")
    host.qlb.request("health-set", {"service": "web", "ttl-ms": 600000, "report": {
        "backend": "be2", "health": "unhealthy", "detail": "no\nanswer \x1b[2J"}})

    columns = "BACKEND", "STATE", "HEALTH", "WEIGHT", "BACKUP", "OWNER", "DETAIL"
    expect([[row[name] for name in columns] for row in table(host)], [
        ["auto1", "active", "unchecked", "1", "no", "scaler", "-"],
        ["be1", "draining", "unchecked", "1", "yes", "file", "-"],
        ["be2", "active", "unhealthy", "2", "no", "file", r"no\x0aanswer \x1b[2J"]])
    expect([row["ADDRESS"] for row in table(host, "--unhealthy")], ["10.0.0.12:8443,[fd00::12]:8443"])
    for arguments, name in (["--unhealthy"], "be2"), (["web", "be1"], "be1"):
        expect(list(host.qlbadm_json("show", *arguments)["services"]["web"]["backends"]), [name])
        expect(host.qlbadm("show", *arguments).stdout.count("backend: "), 1)
    watched = host.qlbadm("show", "web", "be1", "--table", "--interval", "100ms", "--count", "2")
    expect((watched.stdout.count("be1"), watched.stdout.count(" 0/s")), (2, 2))
    expect_failure(host, "show web be9", 1, 'no backend "be9"')


@scenario(mode=("nat", "stateless-nat", "direct"), extended={"mode": ("stateless-nat", "direct")})
def flows(mode):
    rig = Rig(mode, backends=1, **{"handshake-timeout": "1h"})
    for prefix, family in zip(("100.64.0.0/23", "2001:db8:8000::/47"), rig.families()):
        heard, unheard, outsider = (rig.client.udp((rig.client_address(n), 40000)) for n in (0, 250, 500))
        for client in heard, outsider:
            shake_hands(rig, client)
        rig.deliver(unheard, wire.initial())

        listed = rig.lb.qlbadm_json("flows", "--client", prefix)["flows"]
        answers = [None, None] if mode == "direct" else [True, False]
        expect([flow.get("answered") for flow in listed], answers * (2 if mode == "nat" else 1), family)
        lines = rig.lb.qlbadm("flows", "--client", prefix).stdout.splitlines()
        expect([line.split()[5] for line in lines[1:3]], ["-", "-"] if mode == "direct" else ["yes", "no"])
    for prefix in "100.64.0.0/33", "100.64.0.0:1/8", "100.64.0.0/":
        expect_failure(rig.lb, f"flows --client {prefix}", 2, "is not a prefix")


@scenario(extended=True)
def xdp_share():
    rig = Rig("direct+xdp", backends=1, fast_path=False)
    for _ in range(3):
        rig.deliver(rig.socket(), rig.short(rig.backends[0]))
    assert "xdp: served 0% of 3 packets\n  passed up: 3 no-fast-path\n" in rig.lb.qlbadm().stdout
    shown = rig.lb.qlbadm_json("show")["services"]["web"]
    expect((shown["xdp-share"], shown["xdp"]["served"], shown["xdp"]["no-fast-path"]), (0, 0, 3))
    assert 'qlb_xdp_packets_total{service="web",outcome="no-fast-path"} 3' in rig.lb.qlbadm("metrics").stdout

    rig.apply(fast_path=True)
    rig.deliver(rig.socket(), rig.short(rig.backends[0]))
    assert "xdp: served 25% of 4 packets\n" in rig.lb.qlbadm().stdout


@scenario(extended=True)
def flows_of_a_range():
    rig = Rig(backends=2, applied=False)
    vip, backend = rig.vip[0], rig.backends[1]
    listen = [f"{vip}:443", f"{vip}:8000-8999", f"{vip}:9000-9001"]
    rig.backends[0].config["weight"] = 0
    rig.apply(listen=listen, listen_tcp=listen, source_nat=True, handshake_timeout="1h")
    rig.deliver(rig.socket(), rig.short(backend), (vip, 8443))
    connection = TcpServers(rig).connect((vip, 8443), source_kept=False)
    expect(connection.backend, backend)
    expect(sorted((f["protocol"], f["listener"], f["backend"], f["answered"])
                  for f in rig.lb.qlbadm_json("flows")["flows"] if f["table"] == "flows"),
           [("tcp", f"{vip}:8443", "be2", True), ("udp", f"{vip}:8443", "be2", False)])
    expect(rig.lb.qlbadm("apply", "-", input=rig.lb.qlbadm("save").stdout).stdout, "no changes\n")


@scenario(extended=True)
def discovery():
    def look():
        """Return what show says, as text and as JSON, and doctor's findings about it."""
        state = host.qlbadm_json("show")["services"]["web"]["discovery"]
        metrics = host.qlbadm("metrics").stdout
        assert f'qlb_discovery_stale{{service="web"}} {state["stale"]:d}' in metrics, metrics
        expect('qlb_discovery_age_seconds{service="web"}' in metrics, "age-ms" in state)
        line, = (line for line in host.qlbadm().stdout.splitlines() if "discovery: " in line)
        return line.strip(), [f["id"] for f in findings(host) if "discovery" in f["id"]]

    host = sample_host(with_setting("discover: {dns: web.example}"))
    expect(look(), ("discovery: stale, no answer yet", ["stale-discovery"]))
    for report, start, end, ids in [
        ({}, "last answered", "ago", []),
        ({"detail": "left out a"}, "last answered", "(left out a)", ["partial-discovery"]),
        ({"failed": True, "detail": "\x1b[2J"}, "stale, last", r"(\x1b[2J)", ["stale-discovery"]),
    ]:
        host.qlb.request("discovery-set", {"service": "web", **report})
        line, found = look()
        assert line.startswith(f"discovery: {start}") and line.endswith(end), line
        expect(found, ids)


@scenario()
def unanswered_handshakes():
    """A backend passes its checks, and answers one client in twelve."""
    rig = Rig(backends=2, **{"handshake-timeout": "1h"})
    lb, (good, bad) = rig.lb, rig.backends
    rig.set_health("healthy", good, bad)
    for backend in [good] * 12 + [bad]:
        shake_hands(rig, rig.socket_hashed_to(backend))
    for _ in range(11):
        rig.deliver(rig.socket_hashed_to(bad), wire.initial())

    expect([row["ANSWERED"] for row in table(lb)], ["100%", "8.3%"])
    assert "handshakes: 12 sent, 1 answered" in lb.qlbadm("show", "web", "be2").stdout
    metrics = lb.qlbadm("metrics").stdout
    for name, count in ("sent", 12), ("answered", 1):
        assert f'qlb_backend_handshakes_{name}_total{{service="web",backend="be2"}} {count}\n' in metrics
        expect(lb.qlbadm_json("show")["services"]["web"]["backends"]["be2"][f"handshakes-{name}"], count)

    finding, = expect_findings(lb, "unanswered-handshakes")
    assert finding["backend"] == "be2" and "1 of 12" in finding["problem"], finding
    run_mend(lb, finding)
    expect_findings(lb)
