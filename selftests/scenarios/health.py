# SPDX-License-Identifier: GPL-2.0-only
"""qlbd against real servers."""

import asyncio
import json
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

from harness import (TOP, Network, Rig, Skip, cids, endpoint, expect, linux, note, scenario, wait_for,
                     write_key)
from harness.crowd import Crowd
from harness.daemon import (METRICS, QLBD, UNPRIVILEGED, await_verdicts, hashed_to, http_get,
                            lone_host, many_backends, start_qlbd)
from harness.network import DIRECT_RETURN, MODES
from harness.servers import H3Server, certificate, serve, serve_caddy, wait_for_ports

LAYOUT = {"config-id": 0, "server-id-length": 4, "nonce-length": 12}
# The first checks come at once, so this costs no time, and suits a slow machine.
PATIENT = {"interval": "8s", "timeout": "8s", "fall": 1, "rise": 1}
# For a verdict that has to change. A slow machine may fail one check, and passes the next.
BRISK = {"interval": "1s", "fall": 1, "rise": 1, "verify-moves": False}
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off;
    server {
        listen 8443 quic default_server; listen 8443 default_server;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location / { return 200 ok; }
        location /sick { return 503; }
    }
    server {
        listen 8443 quic; listen 8443; listen 8080; server_name moved.test;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        return 410;
    }
}
"""
NGINX_WITH_TWO_PORTS = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
    access_log off;
    server { listen 127.0.0.1:8443 quic; listen [::1]:8443 quic; %s }
    server { listen 127.0.0.1:8444 quic; ssl_reject_handshake on; }
}
"""
CADDY_WITH_ONE_NAME = """
{
    admin off
    auto_https off
}
qlb.test:8443 {
    tls cert.pem key.pem
    respond ok
}
"""


def service(number, ports, listen="listen"):
    return {listen: f"198.51.100.{number}:443",
            "backends": {name: {"address": f"127.0.0.1:{port}"} for name, port in ports.items()}}


def everyone(net, verdict):
    return {backend.name: verdict for backend in net.backends}


def checks_until_unhealthy(host, name, silent, most):
    """Count the handshakes that the balancer tries with a silent socket, by their DCIDs."""
    def count():
        while select.select([silent], [], [], 0)[0]:
            datagram, (source, _) = silent.recvfrom(2048)
            if source in ("127.0.0.1", "10.0.0.1") and len(datagram) >= 1200 and datagram[0] & 0x80:
                checks.add(datagram[6:14])
        return len(checks)

    def fallen():
        begun = count()
        unhealthy = host.qlb.backends()[name]["health"] == "unhealthy"
        assert unhealthy or begun <= most, f"{name} is still in after {most} failed checks"
        return unhealthy

    checks = set()
    wait_for(fallen, f"{name} to fall")
    return count()


@scenario()
def killed_backend():
    net = Network()
    victim = net.backends[1]
    serve(net)
    net.apply(listen=endpoint(net.vip))
    servers = {"ipv4": net.vip}
    crowd = Crowd(net)
    wait_for(lambda: len(set(crowd.connect(9, servers).expect_alive("connecting").owners)) == 3,
             "connections to every backend", 60)
    start_qlbd(net.lb, interval="1s", fall=3, **{"verify-moves": False})
    await_verdicts(net.lb, "health", everyone(net, "healthy"))
    # qlbd learns this with a handshake of its own, which must not be counted as a check below.
    wait_for(lambda: net.lb.qlb.backends()[victim.name]["traits"]["stray-answer"] != "unknown",
             "the answer to a strange CID")

    # Silence is the slow case: each check runs to its timeout.
    victim.server.crash()
    killed = time.monotonic()
    with victim.udp(victim.listen) as silent:
        checks_until_unhealthy(net.lb, victim.name, silent, most=3)
        note(f"seen to be out after {time.monotonic() - killed:.1f} s; fall x interval + timeout is 4 s")
        await_verdicts(net.lb, "health-detail",
                       {victim.name: "10.0.0.12:8443: no answer within 1000 ms"})
    backends = await_verdicts(net.lb, "health",
                              everyone(net, "healthy") | {victim.name: "unhealthy"})
    expect(backends[victim.name]["state"], "active")
    cid = cids.mint(net.service["cid-layouts"][0], victim.server_id)
    query = {"service": "web", "client": (net.client.addr["ipv4"], 1), "cid": cid}
    expect(net.lb.qlb.request("explain", query)["backend"], victim.name, "where its CID leads")
    newcomers = Crowd(net).connect(9, servers).expect_alive("connecting without the victim")
    assert victim.name not in newcomers.owners

    serve(net, [victim])
    await_verdicts(net.lb, "health", everyone(net, "healthy"))
    expect([fate == "alive" for fate in crowd.migrate().fates()],
           [owner != victim.name for owner in crowd.owners], "who is alive")
    newcomers.migrate().expect_alive("the victim's return")
    wait_for(lambda: victim.name in newcomers.connect(4, servers).owners, "a new connection to it")


@scenario(mode=("stateless-nat", "direct+fast", "ipip", "gue", "handoff"),
          extended={"mode": ("stateless-nat", "gue", "handoff")})
def modes(mode):
    """Both families are checked where the clients' packets go, and are not counted."""
    net = Network(mode, backends=2)
    whole, half = net.backends
    if net.mode == "ipip":
        whole.config["address"] = whole.addr["ipv4"]
    serve(net, each=lambda be: {"listen": endpoint(be.listens["ipv4"])} if be is half else {})
    if net.mode in DIRECT_RETURN:
        net.config["services"]["tcp"] = {
            "listen-tcp": endpoint(net.vip), "mode": net.mode,
            "backends": {be.name: {"address": be.addr["ipv4"]} for be in net.backends}}
        listener = half.socket(socket.AF_INET, socket.SOCK_STREAM)
        listener.bind(net.vip)
        listener.listen(1000)
    net.apply()

    start_qlbd(net.lb, **PATIENT)
    backends = await_verdicts(net.lb, "health", {whole.name: "healthy", half.name: "unhealthy"})
    assert backends[half.name]["health-detail"].startswith(endpoint(half.listens["ipv6"]))
    await_verdicts(net.lb, "cid-check", everyone(net, "ok"))
    if net.mode in DIRECT_RETURN:
        await_verdicts(net.lb, "health", {whole.name: "unhealthy", half.name: "healthy"}, "tcp")
    expect({name: n for name, n in net.lb.qlb.counters().items() if n}, {}, "the counters")
    expect(net.lb.qlbadm_json("doctor", check=False)["findings"], [])


@scenario(mode=DIRECT_RETURN, extended=True)
def every_listener(mode):
    """Each backend but the first lacks one listener, which is never the first of its kind."""
    net = Network(mode, backends=5)
    second4, second6 = ("198.51.100.2", 443), ("2001:db8::2", 443)
    other_port = net.vip[0], 8443
    quic = [*net.vips.values(), second4, second6, other_port]
    tcp = [net.vip, (net.vip[0], 80)]
    lacks = dict(zip(net.backends, (None, second4, second6, other_port, tcp[1])))
    servers = []
    for backend, lacking in lacks.items():
        backend.ip(*(f"address add {vip[0]} dev lo" for vip in (second4, second6) if vip != lacking))
        servers += [backend.tcp_server(vip) for vip in tcp if vip != lacking]
    for server in servers:
        server.listen(1000)
    serve(net, each=lambda be: {"listen": [endpoint(vip) for vip in quic if vip != lacks[be]]})
    net.apply(listen=list(map(endpoint, quic)), listen_tcp=list(map(endpoint, tcp)))

    start_qlbd(net.lb, **BRISK | {"interval": "3s", "timeout": "3s"})

    def blamed():
        return {name: backend["health"] == "healthy" or backend.get("health-detail", " ").split(": ")[0]
                for name, backend in net.lb.qlb.backends().items()}

    due = {"be1": True, "be2": endpoint(second4), "be3": endpoint(second6),
           "be4": endpoint(other_port), "be5": f"{endpoint(tcp[1])} (TCP)"}
    wait_for(lambda: blamed() == due, f"the verdicts {due}", 40)

    net.backends[1].ip(f"address add {second4[0]} dev lo")
    serve(net, [net.backends[1]], listen=endpoint(second4))
    await_verdicts(net.lb, "health", {"be2": "healthy"})


@scenario(needs=["nginx"], extended=True)
def deeper_checks():
    """Asking more of one listener leaves no other unasked, and asks no other the same."""
    net = Network("direct", backends=1)
    backend, vip = net.backends[0], net.vip[0]
    certificate()
    Path("nginx.conf").write_text(NGINX)
    backend.spawn("nginx", "-p", ".", "-c", "nginx.conf", "-e", "stderr")
    wait_for(Path("nginx.pid").exists, "nginx")
    net.apply(listen=f"{vip}:8443", listen_tcp=[f"{vip}:8443", f"{vip}:8080"], cid_layouts=None,
              backends={"be1": {"address": backend.addr["ipv4"]}})
    # Port 8080 answers a GET with 410.
    qlbd = start_qlbd(net.lb, **BRISK, check="http")
    await_verdicts(net.lb, "health", {"be1": "healthy"})
    qlbd.stop()

    net.apply(listen_tcp=[f"{vip}:8443", f"{vip}:8081"])
    qlbd = start_qlbd(net.lb, **BRISK, check="http3")
    await_verdicts(net.lb, "health-detail", {"be1": f"{vip}:8081 (TCP): Connection refused"})
    qlbd.stop()
    start_qlbd(net.lb, **BRISK, check="quic")
    await_verdicts(net.lb, "health", {"be1": "healthy"})


@scenario(mode=MODES, extended=True)
def range_beside_a_port(mode):
    """A range keeps the client's port, so the backend's own port says nothing of it."""
    net = Network(mode)
    lacks = dict(zip(net.backends, (None, "ipv4", "ipv6")))
    serve(net, each=lambda be: {"listen": [
        *map(endpoint, be.listens.values()),
        *(endpoint((host, 4000)) for family, (host, _) in be.listens.items() if family != lacks[be])]})
    net.apply(listen=net.service["listen"] +
              [f"{endpoint((host, 4000))}-4999" for host, _ in net.vips.values()])
    start_qlbd(net.lb, **PATIENT)
    backends = await_verdicts(net.lb, "health",
                              {"be1": "healthy", "be2": "unhealthy", "be3": "unhealthy"})
    for backend in net.backends[1:]:
        place = endpoint((backend.listens[lacks[backend]][0], 4000))
        assert backends[backend.name]["health-detail"].startswith(place), backends


@scenario()
def wrong_cids():
    host, key = lone_host(), write_key("web.key")
    cases = {
        "good": ("ok", {}),
        "workers": ("ok", {"workers": 2}),
        "key": ("wrong-key", {"key_file": write_key("other.key")}),
        "id": ("wrong-id", {"server_id": "0x5c1e0000"}),
        "short": ("wrong-length", {"nonce_length": 8}),
        "long": ("wrong-length", {"nonce_length": 15}),
        "split": ("wrong-length", {"server_id": "0x5c1e00", "server_id_length": 3,
                                   "nonce_length": 13}),
        "config": ("no-layout", {"config_id": 1}),
        "exempt": ("unchecked", {"key_file": write_key("third.key")}),
    }
    web = service(1, {name: 8000 + n for n, name in enumerate(cases)})
    web["cid-layouts"] = [LAYOUT | {"key-file": key}]
    servers = []
    for number, (name, (_, flags)) in enumerate(cases.items()):
        backend = web["backends"][name]
        backend["server-id"] = f"0x5c1e{number:04x}"
        own = {"listen": backend["address"], "server_id": backend["server-id"], "key_file": key}
        servers.append(H3Server(host, **{k.replace("-", "_"): v for k, v in LAYOUT.items()} |
                                own | flags))
    del web["backends"]["exempt"]["server-id"]
    for server in servers:
        server.ready()
    cheap = web | {"listen": "198.51.100.2:443",
                   "backends": {name: web["backends"][name] for name in ("good", "key")}}
    often = web | {"listen": "198.51.100.3:443", "backends": {"key": web["backends"]["key"]}}
    host.apply({"services": {"web": web, "cheap": cheap, "often": often}})

    qlbd = start_qlbd(host, interval="5s", timeout="5s", services={
        "cheap": {"check": "version-negotiation"}, "often": {"interval": "1s"}})
    await_verdicts(host, "health", dict.fromkeys(cases, "healthy"))
    backends = await_verdicts(host, "cid-check", {name: case[0] for name, case in cases.items()})
    await_verdicts(host, "cid-check", {"good": "ok", "key": "wrong-key"}, "cheap")
    expect(backends["id"]["health-detail"],
           "its CIDs hold the server ID 0x5c1e0000, which belongs to good")
    qlbd.wait_for_output("web/key: CIDs wrong-key: .* config ID 0")
    assert key.read_text().strip() not in qlbd.output()
    expect({f["backend"] for f in host.qlbadm_json("doctor", check=False)["findings"]
            if f["id"] == "unroutable-cids"}, set(cases) - {"good", "workers", "exempt"})

    await_verdicts(host, "cid-check", {"key": "wrong-key"}, "often")
    write_key("other.key").write_text(key.read_text())
    servers[2].reload()
    await_verdicts(host, "cid-check", {"key": "ok"}, "often")


@scenario(needs=["caddy"])
def random_cids():
    """A quarter of them fit one of the two layouts, and the verdict stays the same."""
    net = Network(backends=1)
    caddy, = net.backends
    serve_caddy(caddy)
    wait_for_ports([caddy])
    caddy.config["server-id"] = caddy.server_id
    net.service["cid-layouts"] = [cids.quic_lb(config_id, 4, 12) for config_id in (0, 1)]
    net.apply(listen=endpoint(net.vip))

    qlbd = start_qlbd(net.lb, interval="300ms", timeout="300ms")
    qlbd.wait_for_output("CIDs no-layout", 60)
    tap, checks = caddy.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP), set()
    tap.settimeout(20)
    while len(checks) < 30:
        checks.add(tap.recv(22)[20:])  # each comes from a port of its own
    expect(re.findall(r"CIDs ([a-z-]+):", qlbd.output().partition("CIDs no-layout")[2]), [])
    wait_for(lambda: "only one CID was seen" in net.lb.qlbadm("show").stdout, "a word on the spare")


@scenario(needs=["nginx"])
def kinds():
    """Stock nginx passes each kind of check, and each kind can fail."""
    host = lone_host()
    certificate()
    Path("nginx.conf").write_text(NGINX)
    host.spawn("nginx", "-p", ".", "-c", "nginx.conf", "-e", "stderr")
    wait_for(Path("nginx.pid").exists, "nginx")
    cases = [
        ({}, None),
        *(({"check": kind}, None) for kind in ("http3", "version-negotiation", "tcp", "http")),
        ({"alpn": "doq"}, "TLS alert 120"),
        ({"check": "tcp", "port": 8081}, "127.0.0.1:8081: Connection refused"),
        ({"check": "http", "port": 8080}, "127.0.0.1:8080: HTTP status 410"),
        *(({"check": kind, "path": "/sick"}, "status 503") for kind in ("http3", "http")),
        *(({"check": kind, "sni": "moved.test"}, "status 410") for kind in ("http3", "http")),
    ]
    services = {f"s{n}": service(n + 1, {"nginx": 8443, "closed": 9}) for n in range(len(cases))}
    services["tcp-only"] = service(100, {"nginx": 8080}, "listen-tcp")
    host.apply({"services": services})

    start_qlbd(host, **PATIENT,
               services={f"s{n}": settings for n, (settings, _) in enumerate(cases)})
    await_verdicts(host, "health", {"nginx": "healthy"}, "tcp-only")
    for name, (settings, failure) in zip(services, cases):
        verdicts = {"nginx": "unhealthy" if failure else "healthy", "closed": "unhealthy"}
        backends = await_verdicts(host, "health", verdicts, name)
        assert (failure or "") in backends["nginx"].get("health-detail", ""), (settings, backends)


@scenario()
def lifetime():
    """It needs no settings, follows changes, and can die without harm."""
    host = lone_host()
    H3Server(host, listen="127.0.0.1:8443").ready()
    qlbd = start_qlbd(host)
    qlbd.wait_for_output("0 services")
    status = Path(f"/proc/{qlbd.pid}/status").read_text()
    expect(re.findall(r"^(?:Uid|CapEff):\s+(\w+)", status, re.MULTILINE), ["65534", f"{1 << 12:016x}"])
    host.apply({"services": {"web": service(1, {"up": 8443})}})
    await_verdicts(host, "health", {"up": "healthy"})
    expect(qlbd.stop(), 0, "the exit status")

    brisk = {"check": "version-negotiation", "interval": "400ms", "fall": 1, "rise": 1}
    qlbd = start_qlbd(host, **brisk)
    host.qlbadm("backend", "add", "web", "down", "--address", "127.0.0.1:9")
    host.qlbadm("backend", "drain", "web", "up")
    verdicts = {"up": "healthy", "down": "unhealthy"}
    expect(await_verdicts(host, "health", verdicts)["up"]["state"], "draining")
    host.qlbadm("backend", "enable", "web", "up", "--wait")
    expect(host.qlbadm("backend", "enable", "web", "down", "--wait", "--timeout", "500ms",
                       check=False).returncode, 1, "waiting for a dead backend")

    qlbd.stop(signal.SIGKILL)
    backends = await_verdicts(host, "health-stale", {"up": True, "down": True})
    expect(backends["down"]["health"], "unhealthy")
    assert "stale" in host.qlbadm("show").stdout
    H3Server(host, listen="127.0.0.1:8444").ready()
    with host.udp(("127.0.0.1", 8445)) as server, host.udp(("127.0.0.1", 0)) as client:
        host.ip("address add 198.51.100.1 dev lo")
        host.qlbadm("backend", "set", "web", "up", "--address", "127.0.0.1:8445")
        client.sendto(b"\x40" * 64, ("198.51.100.1", 443))
        expect(server.recv(100), b"\x40" * 64, "what is forwarded without qlbd")

    qlbd = start_qlbd(host, **brisk)
    await_verdicts(host, "health-stale", {"up": None, "down": None})
    host.qlbadm("backend", "set", "web", "down", "--address", "127.0.0.1:8444")
    await_verdicts(host, "health", {"up": "unhealthy", "down": "healthy"})
    qlbd.stop()
    start_qlbd(host, check="none")
    await_verdicts(host, "health", {"up": "unchecked", "down": "unchecked"})


def is_ready(host):
    return not host.qlbadm("ready", "web", check=False).returncode


@scenario(core=True)
def waiting():
    """The kernel's part, with this scenario as the checker."""
    def report(lease=600000, more={}, **verdicts):
        reports = [{"backend": name, "health": health} for name, health in verdicts.items()]
        host.qlb.request("health-set", {"service": "web", "lease-ms": lease, "report": reports} | more)

    host = lone_host()
    host.apply({"services": {"web": service(1, {"a": 1, "b": 2})}})
    assert is_ready(host), "nobody checks it"
    report(more={"first-round": True})
    assert not is_ready(host), "no backend has passed"
    report(more={"first-round": True}, a="healthy")
    expect(hashed_to(host), {"a", "b"}, "the pool in the first round")
    report(b="healthy")

    host.qlbadm("backend", "add", "web", "new", "--address", "127.0.0.1:3")
    report(more={"first-round": True})
    expect(hashed_to(host), {"a", "b"}, "the pool after an addition, and a checker's restart")
    assert "waiting for its first passed check" in host.qlbadm("show", "web").stdout
    assert re.search("waiting.*: new$", host.qlbadm("explain", "web", "--from", "192.0.2.1:1").stdout, re.M)

    checked = host.qlb.request("config-get")["generation"]
    host.qlbadm("backend", "set", "web", "b", "--address", "127.0.0.1:4")
    report(more={"generation": checked}, b="healthy")
    expect(hashed_to(host), {"a"}, "the pool after a report of b's old address")
    report(a="unhealthy")
    expect(hashed_to(host), {"b", "new"}, "the pool with no healthy backend")
    assert not is_ready(host), "only waiting backends are left"
    host.qlbadm("ready", "web", "--serving")
    report(b="unhealthy", new="unhealthy")
    expect(hashed_to(host), {"a", "b", "new"}, "the pool when all have failed")

    report(a="healthy", new="unchecked")
    expect(hashed_to(host), {"a"})
    report(lease=1)
    await_verdicts(host, "waiting", {"new": None})
    wait_for(lambda: hashed_to(host) == {"a", "new"}, "the pool after the lease")


@scenario(mode=MODES, extended={"mode": MODES[1:]})
def would_forward(mode):
    """Healthy backends do not make a host ready that would drop their clients."""
    def expect_refusal(cause):
        for flags in [], ["--serving"]:
            result = lb.qlbadm("ready", "web", *flags, check=False)
            assert result.returncode == 1 and cause in result.stdout, (cause, result)
        report = lb.qlbadm_json("ready", "web", "--serving", check=False)
        assert not report["ready"] and not report["serving"] and cause in report["obstacle"], report

    def expect_ready():
        wait_for(lambda: is_ready(lb), "the host to be ready")
        lb.qlbadm("ready", "web", "--serving")

    rig = Rig(mode, backends=1)
    lb, (backend,) = rig.lb, rig.backends
    rig.set_health("healthy", backend)
    expect_ready()
    for name, switch in ("IPv4", "net.ipv4.ip_forward"), ("IPv6", "net.ipv6.conf.all.forwarding"):
        lb.sysctl({switch: 0})
        expect_refusal(f"{name} forwarding is off")
        lb.sysctl({switch: 1})

    # IPv4 has a switch on each link, which is for the packets that arrive by it.
    lb.sysctl({"net.ipv4.ip_forward": 0})
    lb.sysctl({"net.ipv4.conf.front.forwarding": 1})
    if mode in ("nat", "stateless-nat"):
        expect_refusal("IPv4 forwarding is off on back")
        lb.sysctl({"net.ipv4.conf.front.forwarding": 0, "net.ipv4.conf.back.forwarding": 1})
        expect_refusal("IPv4 forwarding is off")
        lb.sysctl({"net.ipv4.conf.front.forwarding": 1})
    expect_ready()
    # Handoff's replies need not cross the balancer, but in this network they do.
    if mode == "handoff":
        lb.sysctl({"net.ipv4.conf.back.forwarding": 1})
    rig.check_every_backend()

    for address in backend.addr.values():
        lb.ip(f"route add unreachable {address}")
        expect_refusal(f"no route to {address}")
        lb.ip(f"route delete unreachable {address}")
    rig.router.ip(f"link set {lb}-back down")
    wait_for(lambda: not is_ready(lb), "the carrier to go")
    expect_refusal("back is down")
    rig.router.ip(f"link set {lb}-back up")
    expect_ready()


@scenario()
def own_servers_need_no_forwarding():
    host = lone_host()
    host.ip("link add back up type dummy", "address add 10.0.0.1/24 dev back")
    web = service(1, {"own": 8443})
    web["backends"]["spare"] = {"address": "10.0.0.11:8443", "backup": True}
    host.apply({"services": {"web": web}})
    assert is_ready(host), "only this host's own server gets clients"
    host.qlbadm("backend", "drain", "web", "own")
    assert "forwarding is off" in host.qlbadm("ready", "web", "--serving", check=False).stdout


@scenario()
def new_backend():
    """It gets no client before it has passed, and is not held back without a checker."""
    def add(name, port):
        host.qlb.request("backend-new", {"service": "web", "name": name,
                                         "address": [("127.0.0.1", port)]})

    host = lone_host()
    H3Server(host, listen=["127.0.0.1:8443", "127.0.0.1:8444"]).ready()
    # With no address of its own, this host cannot probe a backend in direct mode.
    blind = {"listen": "198.51.100.2:443", "mode": "direct", "backends": {"be": {"address": "10.0.0.1"}}}
    host.apply({"services": {"web": service(1, {"up": 8443}), "blind": blind}})
    qlbd = start_qlbd(host, fall=100, services={"blind": {"fall": 1}})
    wait_for(lambda: host.qlb.service()["checking"] == "steady", "the first round")
    await_verdicts(host, "health", {"up": "healthy"})
    wait_for(lambda: host.qlb.service("blind")["checking"] == "steady", "the other first round")
    await_verdicts(host, "waiting", {"be": None}, "blind")

    add("dead", 9)
    expect(hashed_to(host), {"up"}, "the pool with a dead newcomer")
    add("alive", 8444)
    await_verdicts(host, "health", {"alive": "healthy", "dead": "unchecked"})
    expect(hashed_to(host), {"up", "alive"})
    qlbd.stop(signal.SIGKILL)
    wait_for(lambda: hashed_to(host) == {"up", "alive", "dead"}, "the lease to end", 40)


@scenario(needs=["caddy"])
def one_name():
    """Caddy refuses a handshake that lacks its name, and that proves it alive."""
    host = lone_host()
    certificate()
    Path("Caddyfile").write_text(CADDY_WITH_ONE_NAME)
    host.spawn("env", "HOME=.", "caddy", "run").wait_for_output("serving initial configuration", 60)
    cases = {"web": {}, "right": {"sni": "qlb.test"}, "wrong": {"sni": "other.test"},
             "get": {"check": "http3"}}
    host.apply({"services": {name: service(n, {"be": 8443}) for n, name in enumerate(cases, 1)}})
    start_qlbd(host, **PATIENT, services=cases)
    for name, health, alert in (("web", "healthy", True), ("right", "healthy", False),
                                ("wrong", "unhealthy", True), ("get", "unhealthy", True)):
        backend = await_verdicts(host, "health", {"be": health}, name)["be"]
        expect("TLS alert" in backend.get("health-detail", ""), alert, f"an alert in {backend}")


@scenario(preload=["aioquic.asyncio.server"])
def other_alpn():
    """An alert passes, unless the ALPN was set or the server used to accept it."""
    from aioquic.asyncio.server import QuicServer
    from aioquic.quic.configuration import QuicConfiguration

    host, loop = lone_host(), asyncio.new_event_loop()
    tls = QuicConfiguration(is_client=False, alpn_protocols=["doq"])
    tls.load_cert_chain(*certificate())
    loop.run_until_complete(loop.create_datagram_endpoint(lambda: QuicServer(configuration=tls),
                                                          sock=host.udp(("127.0.0.1", 8443))))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    host.apply({"services": {"web": service(1, {"be": 8443}), "set": service(2, {"be": 8443})}})
    start_qlbd(host, fall=1, rise=1, services={"set": {"alpn": "h3"}})

    def await_verdict(name, health, detail):
        def seen():
            backend = host.qlb.backends(name)["be"]
            return backend["health"] == health and re.search(detail, backend.get("health-detail", ""))
        wait_for(seen, f"{name} to be {health}, with {detail!r}")

    await_verdict("web", "healthy", "TLS alert")
    await_verdict("set", "unhealthy", "TLS alert")
    tls.alpn_protocols = ["h3"]
    await_verdict("web", "healthy", "^$")
    tls.alpn_protocols = ["doq"]
    await_verdict("web", "unhealthy", "TLS alert.*after earlier handshakes")


@scenario(needs=["nginx"], extended=True)
def lost_certificate():
    """Restarting qlbd does not make it forget which servers used to complete its handshake."""
    def run_nginx(tls):
        Path("nginx.conf").write_text(NGINX_WITH_TWO_PORTS % tls)
        return host.spawn("nginx", "-p", ".", "-c", "nginx.conf", "-e", "stderr")

    def stop_qlbd():
        qlbd.stop()
        for name in services:
            await_verdicts(host, "health-stale", {"be": True}, name)

    def await_alerts():
        for name in services:
            def alerted():
                backend = host.qlb.backends(name)["be"]
                return ("TLS alert" in backend.get("health-detail", "") and
                        not backend.get("health-stale") and backend)

            expect(wait_for(alerted, f"an alert in {name}")["health"],
                   "healthy" if name == "always" else "unhealthy", name)

    host = lone_host()
    certificate()
    services = {"web": service(1, {"be": 8443}), "always": service(2, {"be": 8444}),
                "six": {"listen": "[2001:db8::1]:443", "backends": {"be": {"address": "[::1]:8443"}}}}
    host.apply({"services": services})
    nginx = run_nginx("ssl_certificate cert.pem; ssl_certificate_key key.pem;")
    qlbd = start_qlbd(host, **BRISK)
    for name in services:
        await_verdicts(host, "health", {"be": "healthy"}, name)

    # The certificate goes while qlbd is away. Then qlbd restarts with the verdict in force.
    stop_qlbd()
    nginx.stop()
    nginx = run_nginx("ssl_reject_handshake on;")
    qlbd = start_qlbd(host, **BRISK)
    await_alerts()
    stop_qlbd()
    qlbd = start_qlbd(host, **BRISK)
    await_alerts()

    # Of what the module knew, only what is in the state file outlives this.
    stop_qlbd()
    Path("qlb.yaml").write_text(json.dumps({"services": services}))
    host.qlbadm("stop")
    host.qlbadm("start", "qlb.yaml")
    qlbd = start_qlbd(host, **BRISK)
    await_alerts()

    nginx.stop()
    run_nginx("ssl_certificate cert.pem; ssl_certificate_key key.pem;")
    for name in services:
        await_verdicts(host, "health", {"be": "healthy"}, name)


@scenario(preload=["aioquic.asyncio.server"])
def dns_over_quic():
    """The server answers by the first label of the name, and with REFUSED for the root."""
    from aioquic.asyncio import QuicConnectionProtocol
    from aioquic.asyncio.server import QuicServer
    from aioquic.quic import events
    from aioquic.quic.configuration import QuicConfiguration

    class Resolver(QuicConnectionProtocol):
        def quic_event_received(self, event):
            if isinstance(event, events.ConnectionTerminated):
                goodbyes.add(event.error_code)
            if not isinstance(event, events.StreamDataReceived):
                return
            query = event.data
            framings.add((event.stream_id, event.end_stream, query[2:4],
                          int.from_bytes(query[:2]) == len(query) - 2))
            label = query[15:15 + query[14]]
            rcode = {b"": 5, b"strict": 5, b"sick": 2}.get(label, 0)
            response = query[:4] + bytes([0x81, rcode]) + query[6:]
            self._quic.send_stream_data(event.stream_id, response[:9] if label == b"short" else
                                        query if label == b"echo" else response, True)

    host, loop, framings, goodbyes = lone_host(), asyncio.new_event_loop(), set(), set()
    tls = QuicConfiguration(is_client=False, alpn_protocols=["doq"], idle_timeout=47)
    tls.load_cert_chain(*certificate())
    loop.run_until_complete(loop.create_datagram_endpoint(
        lambda: QuicServer(configuration=tls, create_protocol=Resolver),
        sock=host.udp(("127.0.0.1", 8443))))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    failures = {"strict": "DNS status REFUSED", "sick": "DNS status SERVFAIL",
                "short": "the response is cut short", "echo": "the answer is not a DNS response"}
    names = ["root", "good", *failures]
    host.apply({"services": {name: service(n, {"be": 8443}) for n, name in enumerate(names, 1)}})
    start_qlbd(host, check="dns", **PATIENT,
               services={name: {"query": f"{name}.test"} for name in names[1:]})

    for name in "root", "good":
        backends = await_verdicts(host, "health", {"be": "healthy"}, name)
        expect(backends["be"]["idle-timeout-ms"], 47000, "the server's idle timeout")
    for name, detail in failures.items():
        await_verdicts(host, "health-detail", {"be": f"127.0.0.1:8443: {detail}"}, name)
    expect(framings, {(0, True, bytes(2), True)}, "stream, FIN, message ID and length")
    wait_for(lambda: 0 in goodbyes, "a close with DOQ_NO_ERROR")
    assert 0x100 not in goodbyes, "a close with HTTP/3's code"


@scenario()
def reload():
    def hang_up(text, answer):
        before = qlbd.output().count(answer)
        Path("qlbd.yaml").write_text(text if isinstance(text, str) else json.dumps(brisk | text))
        qlbd.send_signal(signal.SIGHUP)
        wait_for(lambda: qlbd.output().count(answer) > before, answer)

    host, moved = lone_host(), ("127.0.0.1", 9743)
    host.apply({"services": {"web": service(1, {"be": 8443})}})
    brisk = {"check": "tcp", "interval": "500ms", "fall": 1, "rise": 1}
    with host.tcp_server(("127.0.0.1", 8080)):
        qlbd = start_qlbd(host, **brisk)
        await_verdicts(host, "health", {"be": "unhealthy"})
        hang_up({"port": 8080, "metrics": endpoint(moved)}, "reloaded the settings")
        await_verdicts(host, "health", {"be": "healthy"})

        hang_up("check: none\nfall: 0", "not reloaded")
    await_verdicts(host, "health-detail", {"be": "127.0.0.1:8080: Connection refused"})

    # An address that cannot be had holds up no other setting, and the old one serves meanwhile.
    hang_up({"port": 8081, "metrics": "192.0.2.1:9742"}, "cannot serve metrics on 192.0.2.1:9742")
    await_verdicts(host, "health-detail", {"be": "127.0.0.1:8081: Connection refused"})
    expect(http_get(host, moved, "/metrics")[0], 200)
    hang_up({"metrics": "0.0.0.0:9743"}, "reloaded the settings")
    expect(http_get(host, ("127.0.0.2", 9743), "/metrics")[0], 200)

    hang_up({"check": "none"}, "reloaded the settings")
    await_verdicts(host, "health", {"be": "unchecked"})
    expect(host.qlb.service()["checking"], "none")
    expect(http_get(host, METRICS, "/metrics")[0], 200)


@scenario(fault=("taken", "absent"), extended={"fault": ("absent",)})
def metrics_address(fault):
    """A floating address is absent on a standby, whose backends need checking all the same."""
    host = lone_host()
    host.apply({"services": {"web": service(1, {"be": 9})}})
    if fault == "taken":
        address, cause, rival = METRICS, "Address already in use", host.tcp_server(METRICS)
    else:
        address, cause = ("2001:db8::5", 9742), "Cannot assign requested address"
    qlbd = start_qlbd(host, **BRISK, metrics=endpoint(address))
    qlbd.wait_for_output(re.escape(f"cannot serve metrics on {endpoint(address)}: {cause}"))
    await_verdicts(host, "health", {"be": "unhealthy"})

    if fault == "taken":
        rival.close()
    else:
        host.ip(f"address add {address[0]} dev lo")
    qlbd.wait_for_output("serving metrics on")
    expect(http_get(host, address, "/metrics")[0], 200)
    expect(qlbd.output().count("cannot serve"), 1, "the complaints")


def usual_settings_file():
    """Give the scenario an /etc/qlb of its own, and return the path of qlbd.yaml in it."""
    for name in "etc", "work":
        os.mkdir(name)
    linux.mount("overlay", "/etc", "overlay", 0,
                f"lowerdir=/etc,upperdir={os.getcwd()}/etc,workdir={os.getcwd()}/work")
    os.makedirs("/etc/qlb", exist_ok=True)
    return Path("/etc/qlb/qlbd.yaml")


@scenario(closed=("directory", "file"), extended=True)
def unreadable_settings(closed):
    host, file = lone_host(), usual_settings_file()
    host.apply({"services": {"web": service(1, {"be": 9})}})
    file.write_text(json.dumps(BRISK | {"check": "tcp", "port": 8080}))
    barrier = file.parent if closed == "directory" else file
    barrier.chmod(0o700)
    qlbd = start_qlbd(host)
    qlbd.wait_for_output("/etc/qlb/qlbd.yaml: Permission denied")
    await_verdicts(host, "health-detail", {"be": "127.0.0.1:9: Connection refused"})

    barrier.chmod(0o755)
    await_verdicts(host, "health-detail", {"be": "127.0.0.1:8080: Connection refused"})
    expect(qlbd.output().count("Permission denied"), 1, "the complaints")


@scenario()
def unit_reload():
    """The unit's commands are run as systemd runs them: as qlbd's user, until one fails."""
    def systemctl_reload():
        for command in re.findall("^ExecReload=(.*)", unit, re.MULTILINE):
            result = host.run(*UNPRIVILEGED, *shlex.split(command.replace("@SBINDIR@", os.getcwd())),
                              check=False, env=os.environ | {"MAINPID": str(qlbd.pid)})
            if result.returncode:
                break
        return result

    unit = (TOP / "packaging/qlbd.service.in").read_text()
    host, file = lone_host(), usual_settings_file()
    qlbd = start_qlbd(host)
    qlbd.wait_for_output("0 services")
    for text, mode, cause in ("intervall: 1s", 0o644, "intervall"), ("fall: 2", 0o600, "denied"):
        file.write_text(text)
        file.chmod(mode)
        result = systemctl_reload()
        assert result.returncode and cause in result.stderr, result
    file.chmod(0o644)
    expect(systemctl_reload().returncode, 0, "the status with a good file")
    qlbd.wait_for_output("reloaded the settings")


@scenario(exclusive=True)
def module_comes_back():
    if subprocess.call(["modprobe", "-qn", "qlb"]):
        raise Skip("modprobe could not load qlb again")
    host = lone_host()

    def expect_checks():
        host.apply({"services": {"web": service(1, {"be": 9, "up": 8443})}})
        wait_for(lambda: host.open_qlb().backends()["be"]["health"] == "unhealthy", "a verdict")
        wait_for(lambda: "traits" in host.open_qlb().backends()["up"], "traits")
        host.qlbadm("service", "del", "web")

    H3Server(host, listen="127.0.0.1:8443").ready()
    qlbd = start_qlbd(host, **PATIENT)
    expect_checks()
    expect_checks()
    wait_for(lambda: not subprocess.call(["rmmod", "qlb"], stderr=subprocess.DEVNULL),
             "the module to be free")
    try:
        qlbd.wait_for_output("not loaded; trying again")
        expect(http_get(host, METRICS, "/metrics")[0], 503)
        assert not Path("/sys/module/qlb").exists(), "qlbd loaded the module again"
    finally:
        subprocess.check_call(["modprobe", "qlb"])
    expect_checks()


@scenario()
def fall_and_rise():
    """A slow machine may add checks, which the lower bounds allow."""
    host = lone_host()
    host.apply({"services": {"web": service(1, {"be": 8443}), "tcp": service(2, {"be": 8443})}})
    with host.udp(("127.0.0.1", 8443)) as silent:
        start_qlbd(host, interval="200ms", fall=4, rise=5, services={"tcp": {"check": "tcp"}})
        assert checks_until_unhealthy(host, "be", silent, most=4) >= 4

    await_verdicts(host, "health", {"be": "unhealthy"}, "tcp")
    with host.tcp_server(("127.0.0.1", 8443)) as server:
        await_verdicts(host, "health", {"be": "healthy"}, "tcp")
        for passed in range(5):
            assert select.select([server], [], [], 0)[0], f"it rose after {passed} checks"
            server.accept()[0].close()


@scenario()
def thousand_backends():
    """One server answers on a thousand addresses; qlbd may hold only 100 files."""
    host = lone_host()
    H3Server(host, listen="0.0.0.0:8443").ready()
    backends = many_backends(1000)
    dead = list(backends)[::100]
    for name in dead:
        backends[name]["address"] = backends[name]["address"].replace(":8443", ":9")
    host.apply({"services": {"web": {"listen": "198.51.100.1:443", "backends": backends}}})
    qlbd = start_qlbd(host, "prlimit", "--nofile=100", check="version-negotiation",
                      interval="4s", timeout="4s", fall=1)
    qlbd.wait_for_output(f"web/{dead[-1]}: unhealthy", 60)
    await_verdicts(host, "health", {name: "unhealthy" if name in dead else "healthy"
                                    for name in backends}, timeout=60)
    assert "cannot probe" not in qlbd.output(), qlbd.output()


@scenario()
def bad_settings():
    def check(text):
        return subprocess.run([QLBD, "--check", "--config", "-"], input=text, text=True,
                              capture_output=True)

    for text in "", "metrics: off", "\ufeffinterval: 1S\r\n\r\nservices:\r\n  web: {check: HTTP3}\r\n":
        result = check(text)
        expect((result.returncode, result.stderr), (0, ""), text)
    for text, message in (
            ("rise: 2\nintervall: 1s", r":2: .*intervall.*interval"),
            ("services:\n  web:\n    check: ping", r":3: check: .*version-negotiation"),
            ("interval: 1s\ntimeout: 2s", r":2: timeout: .*longer than the interval"),
            ("fall: 0", r":1: fall: "),
            ("metrics: 127.0.0.1", r":1: metrics: needs a port"),
            ('path: "/a\\r\\nHost: b"', r":1: path: .*without spaces"),
            ("sni: https://example.org", r":1: sni: .*host name")):
        result = check(text)
        assert result.returncode == 1 and re.search(message, result.stderr), (text, result)

    result = lone_host().run(*UNPRIVILEGED, QLBD, check=False)
    assert result.returncode == 1 and "CAP_NET_ADMIN" in result.stderr, result
