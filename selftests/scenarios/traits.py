# SPDX-License-Identifier: GPL-2.0-only
"""What qlbd finds out about each server, for the owner search and for the operator."""

import os
import selectors
import threading
from pathlib import Path

from harness import Network, expect, scenario, wait_for, wire
from harness.admin import expect_failure, sample_host, with_setting, write_file
from harness.daemon import await_verdicts, lone_host, start_qlbd
from harness.servers import H3Server, certificate, serve

MOVES = "rebinding", "migration", "bare-rebinding", "bare-migration"
EXAMPLE = {"cid-length": 18, "stray-answer": "reset", "greases": True}
# A check that a slow machine fails costs only time.
TOLERANT = {"fall": 100, "verify-moves": False}
NGINX = """
daemon off; user root; worker_processes %d; pid %d.pid; error_log stderr; events {}
http {
    access_log off;
    server { listen %d quic reuseport; ssl_certificate cert.pem; ssl_certificate_key key.pem; }
}
"""
CADDY = """
{
    admin off
    auto_https off
}
qlb.test:8003 {
    tls cert.pem key.pem
    respond ok
}
"""


def apply_services(host, **services):
    """Each service is {backend: port}."""
    host.apply({"services": {
        name: {"listen": f"198.51.100.{number}:443",
               "backends": {be: {"address": f"127.0.0.1:{port}"} for be, port in ports.items()}}
        for number, (name, ports) in enumerate(services.items(), 1)}})


def start_nginx(host, port, workers):
    certificate()
    Path(f"{port}.conf").write_text(NGINX % (workers, port, port))
    host.spawn("nginx", "-p", ".", "-c", f"{port}.conf", "-e", "stderr")
    wait_for(Path(f"{port}.pid").exists, "nginx")


def start_caddy(host):
    certificate()
    Path("Caddyfile").write_text(CADDY)
    host.spawn("env", "HOME=.", "caddy", "run").wait_for_output("serving initial configuration", 60)


def shown(host, service="web"):
    return host.qlbadm_json("show", service)["services"][service]["backends"]


class Relay:
    """Stands before the server on port 8443, and answers the strays in its place.

    answer(number) gives the answer to a port's stray of that number, or None.
    """

    def __init__(self, host, port, answer):
        self.answer = answer
        self.front = host.udp(("127.0.0.1", port))
        self.backs, self.strays = {}, {}
        self.selector = selectors.DefaultSelector()
        self.selector.register(self.front, selectors.EVENT_READ)
        # Only the scenario's own thread may enter a host.
        self.spares = [host.udp(("127.0.0.1", 0)) for _ in range(100)]
        threading.Thread(target=self.run, daemon=True).start()

    def run(self):
        while True:
            for key, _ in self.selector.select():
                if key.data:
                    self.front.sendto(key.fileobj.recv(2048), key.data)
                else:
                    self.take(*self.front.recvfrom(2048))

    def take(self, datagram, client):
        if datagram[0] & 0x80 and client not in self.backs:
            self.backs[client] = self.spares.pop()
            self.selector.register(self.backs[client], selectors.EVENT_READ, client)
        if client in self.backs:
            self.backs[client].sendto(datagram, ("127.0.0.1", 8443))
            return
        strays = self.strays.setdefault(client, [])
        strays.append(datagram)
        if answer := self.answer(len(strays)):
            self.front.sendto(answer, client)


@scenario()
def first_verdict():
    """Only a handshake on the clients' port yields traits, and the first verdict has them."""
    host = lone_host()
    H3Server(host, listen=["127.0.0.1:8443", "127.0.0.1:8444"]).ready()
    checks = {"web": {}, "get": {"check": "http3"}, "version": {"check": "version-negotiation"},
              "aside": {"port": 8444}}
    apply_services(host, **dict.fromkeys(checks, {"be": 8443}))
    start_qlbd(host, interval="10m", timeout="20s", services=checks)

    def first_verdict_of(name):
        backend = await_verdicts(host, "health", {"be": "healthy"}, name)["be"]
        return backend.get("traits"), "searchable" in backend

    at_first = EXAMPLE | {"stray-answer": "unknown"}, True
    expect({name: first_verdict_of(name) for name in checks},
           {"web": at_first, "get": at_first, "version": (None, False), "aside": (None, False)})

    host.qlbadm("service", "del", "web")
    apply_services(host, web={"be": 8443})
    expect(first_verdict_of("web"), at_first, "the traits in a service that was made anew")


@scenario()
def stray_answers():
    host, token = lone_host(), os.urandom(16)
    server = H3Server(host, listen="127.0.0.1:8443").ready()
    cases = {
        "silent": ("silence", lambda number: None),
        "steady": ("reset", lambda number: wire.short() + token),
        "sparing": ("reset", lambda number: number == 4 and wire.short()),
        "erratic": ("erratic", lambda number: wire.short()),
    }
    ports = {name: port for port, name in enumerate(cases, 8000)}
    relays = {name: Relay(host, ports[name], answer) for name, (_, answer) in cases.items()}
    apply_services(host, web=ports)
    qlbd = start_qlbd(host, **TOLERANT)
    await_verdicts(host, "traits", {name: EXAMPLE | {"stray-answer": found}
                                    for name, (found, _) in cases.items()}, timeout=40)
    expect({name: (backend["health"], backend["searchable"]) for name, backend in shown(host).items()},
           {name: ("healthy", name != "erratic") for name in cases})
    assert "traits: CID length 18, stray answer erratic, not searchable" in host.qlbadm("show").stdout

    strays = next(iter(relays["silent"].strays.values()))
    expect((len({stray[1:19] for stray in strays}), len(set(strays)), set(map(len, strays))),
           (1, 6, {80, 1200}), "the strays' CIDs, their number and their sizes")
    # Further checks bring no further strays.
    steady = relays["steady"]
    before = len(steady.backs), len(steady.strays)
    wait_for(lambda: len(steady.backs) >= before[0] + 2, "two more checks")
    expect(len(steady.strays), before[1], "the rounds of strays")

    # Another server takes over, with no failure in between.
    server.crash()
    cases = {"steady": "reset", "erratic": "silence"}
    relays["erratic"].answer = lambda number: None
    H3Server(host, listen="127.0.0.1:8443", cid_length=12).ready()
    await_verdicts(host, "traits", {name: EXAMPLE | {"cid-length": 12, "stray-answer": found}
                                    for name, found in cases.items()}, timeout=40)
    assert "unhealthy" not in qlbd.output(), qlbd.output()


@scenario(extended=True)
def recovery():
    host = lone_host()
    server = H3Server(host, listen="127.0.0.1:8443").ready()
    relay = Relay(host, 8000, lambda number: None)
    apply_services(host, web={"be": 8000})
    start_qlbd(host, **TOLERANT | {"fall": 1})
    await_verdicts(host, "traits", {"be": EXAMPLE | {"stray-answer": "silence"}}, timeout=40)
    server.crash()
    await_verdicts(host, "health", {"be": "unhealthy"})
    relay.answer = lambda number: wire.short()
    H3Server(host, listen="127.0.0.1:8443").ready()
    await_verdicts(host, "traits", {"be": EXAMPLE | {"stray-answer": "erratic"}}, timeout=40)


@scenario(needs=["nginx", "caddy"])
def stock_servers():
    """Caddy's traits are the same whether it completes the handshake or answers with an alert."""
    host = lone_host()
    start_nginx(host, 8001, workers=1)
    start_caddy(host)
    pool = {"nginx": 8001, "caddy": 8003}
    apply_services(host, web=pool, alerted=pool)
    start_qlbd(host, **TOLERANT, services={"web": {"sni": "qlb.test"}})
    traits = {"nginx": {"cid-length": 20, "stray-answer": "reset"},
              "caddy": {"cid-length": 4, "stray-answer": "silence"}}
    await_verdicts(host, "traits", traits, "web", 40)
    assert "TLS alert" in await_verdicts(host, "traits", traits, "alerted", 40)["caddy"]["health-detail"]


def await_moves(host, followed, service="web"):
    def tried():
        return all("moves-tried" in backend for backend in host.qlb.backends(service).values())

    wait_for(tried, "the moves to be tried", 200)
    expect({name: backend["follows"] for name, backend in shown(host, service).items()},
           {name: {move: move in moves for move in MOVES} for name, moves in followed.items()})


@scenario(needs=["nginx", "caddy"], timeout=300)
def moves_of_stock_servers():
    host = lone_host()
    start_nginx(host, 8001, workers=1)
    start_nginx(host, 8002, workers=4)
    start_caddy(host)
    apply_services(host, web={"nginx": 8001, "workers": 8002, "caddy": 8003})
    qlbd = start_qlbd(host, sni="qlb.test", interval="4s", timeout="4s", fall=100)
    migrates = not host.run("caddy", "version").stdout.lstrip("v").startswith("2.6.")
    await_moves(host, {"nginx": MOVES[:2], "workers": (), "caddy": MOVES if migrates else MOVES[::2]})
    assert "unhealthy" not in qlbd.output(), qlbd.output()


@scenario(mode=("nat", "direct"), extended=True, needs=["nft"], timeout=300)
def moves(mode):
    """A server follows them all, though packets get lost. The probes are not counted."""
    net = Network(mode, backends=1)
    backend, = net.backends
    serve(net)
    backend.nft("""table inet lossy { chain in { type filter hook input priority 0
                       meta l4proto udp numgen inc mod 23 == 22 counter drop; }; }""")
    net.apply()
    start_qlbd(net.lb, interval="4s", timeout="4s", fall=100)
    await_moves(net.lb, {backend.name: MOVES})
    assert "packets 0 " not in backend.run("nft", "list", "ruleset").stdout
    # This host refuses what the server still sends to a port that the probe has left.
    expect({name for name, n in net.lb.qlb.counters().items() if n} - {"events.icmp-forwarded"}, set(),
           "the counters")


@scenario()
def setting():
    host = sample_host()
    for text, value, stored in (("true", True, "always"), ("Off", False, "never"),
                                ('"YES"', True, "always"), ("AUTO", "auto", "auto")):
        before = host.qlbadm_json("show")["services"]["web"]["owner-search"]
        changes = host.qlbadm_json("apply", write_file(with_setting(f"owner-search: {text}")))
        expect([change["settings"] for change in changes["changes"]],
               [{"owner-search": {"from": before, "to": value}}])
        expect(host.qlb.service()["owner-search"], stored)
        saved = host.qlbadm("save").stdout
        expect([line.strip() for line in saved.splitlines() if "owner-search" in line],
               [] if value == "auto" else [f"owner-search: {str(value).lower()}"])
        for content in saved, host.qlbadm("save", "--json").stdout:
            expect(host.qlbadm_json("apply", write_file(content))["changes"], [])

    write_file(with_setting("owner-search: always"))
    expect_failure(host, "apply qlb.yaml", 1, 'qlb.yaml:4: owner-search: "always" is not auto, true or false')
    write_file(with_setting("owner-search: true\n    mode: gue"))
    expect_failure(host, "apply qlb.yaml", 1, "qlb.yaml:4:", "needs the backends' replies")
