# SPDX-License-Identifier: GPL-2.0-only
"""Measures the table in docs/servers.md: which moves each server follows, with no balancer."""

import itertools
import struct
from concurrent.futures import ThreadPoolExecutor

from harness import FAMILIES, TOP, Network, expect, note, scenario
from harness.crowd import Crowd
from harness.servers import CURRENT_CADDY, TRAEFIK, serve, serve_stock

COUNT = 30
PATIENCE = 8
# As (move, whether the client's own CID is empty).
COLUMNS = ("rebind", False), ("migrate", False), ("rebind", True), ("migrate", True)
ROWS = {
    "nginx": "nginx 1.26, one worker",
    "nginx-workers": "nginx 1.26, four workers",
    "nginx-bpf": "nginx 1.26, four workers, `quic_bpf on`",
    "debian-caddy": "Caddy 2.6",
    "caddy": "Caddy 2.11",
    "traefik": "Traefik 3.7",
    "haproxy": "HAProxy 3.0",
    "example": "the example server, on ngtcp2 1.11",
}
DNS_QUERY = struct.pack("!7H", 17, 0, 0, 1, 0, 0, 0) + b"\0" + struct.pack("!2H", 6, 1)


def cell(fates):
    if set(fates) == {"the server forbids migration"}:
        return "forbids"
    return {0: "no", COUNT: "yes"}.get(fates.count("alive"), "by chance")


def check_row(title, results):
    note(f"{title}: " + ", ".join(f"{fates.count('alive')} of {COUNT}" for fates in results))
    row = next(line for line in (TOP / "docs/servers.md").read_text().splitlines()
               if line.startswith(f"| {title} |"))
    expect([cell(fates) for fates in results], row.split(" | ")[1:5], f"the row of {title}")


@scenario(server=ROWS, needs=["nginx", CURRENT_CADDY, TRAEFIK, "haproxy"], peers=True, timeout=240)
def http3(server):
    net = Network(backends=1)
    if server == "example":
        serve(net)
    else:
        serve_stock(net, server)
    crowd = Crowd(net)
    check_row(ROWS[server], [
        crowd.connect(COUNT, net.backends[0].listens, empty_cid=empty).expect_alive("connecting")
        .get(move=move, patience=PATIENCE).fates() for move, empty in COLUMNS])


@scenario(needs=["knotd"], preload=["harness.visitor"], peers=True, timeout=240)
def dns():
    from harness.visitor import Visitor

    def connect(family, empty):
        visitor = Visitor(net, net.client_address(0, family), net.backends[0].listens[family],
                          alpn=["doq"], empty_cid=empty)
        visitor.exchange(DNS_QUERY)
        return visitor

    def fate(visitor):
        try:
            visitor.exchange(DNS_QUERY, PATIENCE)
            return "alive"
        except AssertionError as error:
            return str(error)

    def measure(move, empty):
        families = list(itertools.islice(itertools.cycle(FAMILIES), COUNT))
        visitors = [connect(family, empty) for family in families]
        for visitor, family in zip(visitors, families):
            getattr(visitor, move)(net.client_address(int(move == "migrate"), family))
        with ThreadPoolExecutor(COUNT) as pool:
            return list(pool.map(fate, visitors))

    net = Network(backends=1)
    serve_stock(net, "knot")
    check_row("Knot DNS 3.4", [measure(*column) for column in COLUMNS])
