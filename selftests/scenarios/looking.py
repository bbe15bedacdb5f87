# SPDX-License-Identifier: GPL-2.0-only
"""What show, flows, the metrics and doctor make of a service's state."""

from harness import expect, scenario
from harness.admin import add_owned, expect_failure, sample_host, with_setting

from .doctor import findings


def table(host, *arguments):
    heading, *lines = host.qlbadm("show", "--table", *arguments).stdout.splitlines()
    names = heading.split()
    return [dict(zip(names, line.rstrip().split(None, len(names) - 1))) for line in lines]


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


@scenario()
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
