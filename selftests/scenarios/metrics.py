# SPDX-License-Identifier: GPL-2.0-only
"""The metrics, as a real Prometheus sees them."""

import contextlib
import json
import shutil
from pathlib import Path
from urllib.parse import quote

from harness import TOP, Host, Rig, expect, inet, scenario, wait_for, wire
from harness.daemon import METRICS, http_get, start_qlbd

EXAMPLES = TOP / "examples/prometheus"
PROMETHEUS = "127.0.0.1", 9090


def api(host, path):
    with contextlib.suppress(ConnectionRefusedError):
        status, body = http_get(host, PROMETHEUS, f"/api/v1/{path}")
        assert status in (200, 503), body
        return status == 200 and json.loads(body)["data"]


def query(host, expression):
    data = api(host, f"query?query={quote(expression)}")
    return [float(series["value"][1]) for series in data["result"]] if data else []


def dashboard_queries():
    dashboard = json.loads((EXAMPLES / "dashboard.json").read_text())
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            yield (target["expr"].replace("$instance", ".*").replace("$service", "web")
                   .replace("$__rate_interval", "5m"))
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            metric, label = variable["query"].removeprefix("label_values(")[:-1].split(", ")
            yield f'{metric}{{{label}!=""}}'


@scenario(needs=["prometheus", "promtool"], timeout=150, extended=True)
def prometheus():
    rig = Rig()
    lb = rig.lb
    start_qlbd(lb, check="none").wait_for_output("3 backends")
    shutil.copy(EXAMPLES / "alerts.yml", ".")
    Path("prometheus.yml").write_text((EXAMPLES / "prometheus.yml").read_text().replace("15s", "1s"))
    lb.spawn("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data",
             "--web.listen-address=127.0.0.1:9090", "--scrape.discovery-reload-interval=1s")
    wait_for(lambda: query(lb, "qlb_service_info"), "the first scrape", 90)

    due = {'qlb_routed_packets_total{rule="decoded"}': 12,
           'qlb_dropped_packets_total{reason="too-short"}': 2,
           'qlb_layout_packets_total{config_id="0"}': 12,
           'qlb_backend_layout_packets_total{backend="be3"}': 6,
           'qlb_table_entries{table="flows"}': 6}
    for family in rig.families():
        headers = inet.HEADER_SIZE[family] + inet.UDP_HEADER_SIZE
        client = rig.socket()
        rig.expect_drop(client, b"tiny", "too-short")
        for backend in rig.backends:
            for _ in range(backend.number):
                rig.route(client, rig.short(backend, 500))
        for direction, size in ("in", 500), ("out", len(wire.short())):
            labels = f'service="web", family="{family}", protocol="udp", direction="{direction}"'
            for owner, more, count in ("service", "", 6), ("backend", ', backend="be2"', 2):
                due[f"qlb_{owner}_packets_total{{{labels}{more}}}"] = count
                due[f"qlb_{owner}_bytes_total{{{labels}{more}}}"] = count * (headers + size)
    wait_for(lambda: query(lb, 'qlb_service_packets_total{family="ipv6", direction="out"} == 6'),
             "a scrape after the traffic")
    expect({name: query(lb, name) for name in due}, {name: [n] for name, n in due.items()})

    for expression in dashboard_queries():
        values = query(lb, expression)
        assert values and all(value >= 0 for value in values), (expression, values)

    text = lb.qlbadm("metrics").stdout
    expect(http_get(lb, METRICS, "/metrics"), (200, text), "qlbd's text")
    expect(http_get(lb, METRICS, "/")[0], 404)
    assert rig.key_file.read_text().strip() not in text
    lb.run("promtool", "check", "metrics", input=text)

    rig.set_health("unhealthy", *rig.backends)
    wait_for(lambda: query(lb, 'ALERTS{alertname="QlbNoHealthyBackend", service="web"}'), "an alert")


@scenario()
def leaving_out():
    rig = Rig(backends=2)
    lb = rig.lb
    start_qlbd(lb, check="none").wait_for_output("2 backends")
    rig.check_every_backend()
    rig.set_health("unhealthy", *rig.backends)

    def series(*flags, query=""):
        text = lb.qlbadm("metrics", *flags).stdout
        expect(http_get(lb, METRICS, f"/metrics?{query}"), (200, text), "qlbd's text")
        return {line for line in text.splitlines() if not line.startswith("#")}

    everything = series(query="backends=true&zeros=true")
    of_backends = {line for line in everything if "backend=" in line}
    alarm = 'qlb_service_usable_backends{service="web"} 0'
    zeros = {line for line in everything if line.endswith(" 0")} - {alarm}
    assert alarm in everything and zeros - of_backends and of_backends - zeros, everything
    expect(series("--no-backends", query="backends=false"), everything - of_backends)
    expect(series("--no-zeros", query="zeros=false"), everything - zeros)
    expect(series("--no-backends", "--no-zeros", query="zeros=false&backends=false"),
           everything - of_backends - zeros)
    limit = lb.read("/proc/sys/net/netfilter/nf_conntrack_max").strip()
    assert f"qlb_conntrack_max {limit}" in everything

    for query in "zeros=maybe", "backends":
        expect(http_get(lb, METRICS, f"/metrics?{query}")[0], 400)
    expect(lb.qlbadm("metrics", "--json", "--no-zeros", check=False).returncode, 2)


@scenario(needs=["promtool"], timeout=300, extended=True)
def alert_rules():
    """Emulation makes this slow, so CI runs the same tests outside the VM, in make lint."""
    Host("lb").run("promtool", "test", "rules", "alerts-test.yml", cwd=EXAMPLES)
