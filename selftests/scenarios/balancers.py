# SPDX-License-Identifier: GPL-2.0-only
"""Two balancers, with the files of examples/bird and examples/keepalived as they are."""

import os
import re
import shutil
import signal
from pathlib import Path

from harness import QLBADM, Host, Network, expect, note, scenario, wait_for
from harness.crowd import HASH_PORTS, Crowd, repeating
from harness.daemon import await_verdicts, start_qlbd
from harness.network import BACK, DEFAULT, FRONT, VIP_NETWORKS, veth
from harness.servers import EXAMPLES, serve, serve_nginx, serve_stock, wait_for_ports
from harness.tcp import TcpServers, exchange

GATEWAY = 100


def start_daemon(host, *command):
    path = f"{os.path.abspath(host.name)}:{os.path.dirname(QLBADM)}:{os.environ['PATH']}"
    daemon = host.spawn(*command, start_new_session=True, env=os.environ | {"PATH": path})
    vars(host).setdefault("daemons", []).append(daemon)


def start_bird(host, config):
    start_daemon(host, "bird", "-f", "-c", EXAMPLES / "bird" / config, "-s", f"{host}.ctl")


def start_keepalived(lb, config):
    name = os.path.abspath(f"{lb}-{len(os.listdir())}")
    start_daemon(lb, "keepalived", "--dont-fork", "--log-console", "--no-syslog", "--vrrp",
                 "--use-file", EXAMPLES / "keepalived" / config,
                 *(f"--{part}pid={name}.{part}pid" for part in ("", "vrrp_", "checkers_", "bfd_")))


def set_links(net, lb, state):
    net.router.ip(*(f"link set {lb}-{side} {state}" for side in ("front", "back")))


def kill(net, lb):
    """As a power cut: no goodbye, and no state left."""
    set_links(net, lb, "down")
    while lb.daemons:
        os.killpg(lb.daemons.pop().pid, signal.SIGKILL)
    lb.qlbadm("service", "del", "web")
    lb.ip("address flush dev front to 198.51.100.0/24", "address flush dev front to 2001:db8::/64",
          *(f"address flush dev back to {host}" for host in BACK.host(GATEWAY).values()))


def use_floating_gateway(net):
    for backend in net.backends:
        backend.ip(*BACK.route(DEFAULT, GATEWAY))


def gateway_holder(among):
    def holder():
        holders = [lb for lb in among if BACK.host(GATEWAY)["ipv4"] in lb.ip("address show back")]
        return len(holders) == 1 and holders[0]

    return wait_for(holder, "one balancer to hold the gateway", 40)


def wait_for_next_hops(net, balancers, vips=None):
    def next_hops(family, vip):
        routes = net.router.run("ip", "-" + family[-1], "route", "show", vip[0])
        return [lb for lb in net.balancers if f"via {lb.addr[family]} " in routes.stdout]

    wait_for(lambda: all(next_hops(*vip) == balancers for vip in (vips or net.vips).items()),
             f"the VIPs to be routed to {balancers}", 40)


def make_unready(net, lb):
    backends = {name: backend | {"state": "disabled"}
                for name, backend in net.service["backends"].items()}
    lb.apply({"services": {"web": net.service | {"backends": backends}}})


def set_health(lb, health, service="web"):
    reports = [{"backend": name, "health": health} for name in lb.qlb.backends(service)]
    lb.qlb.request("health-set", {"service": service, "ttl-ms": 600000, "report": reports})


def connect_for_outage(net):
    """ngtcp2 1.11 can miscount a client's own CIDs when an outage interrupts a migration.

    The server then closes with CONNECTION_ID_LIMIT_ERROR, balancer or none. So have none.
    """
    return Crowd(net).connect(100, empty_cid=True).expect_alive("connecting")


def received(lb):
    return lb.qlb.counters()["in-packets"]


@scenario(mode=["stateless-nat", "ipip"], needs=["bird", "jq", "keepalived"], timeout=240,
          extended=True)
def ecmp(mode):
    def boot(lb):
        start_bird(lb, "bird.conf")
        start_daemon(lb, EXAMPLES / "bird/qlb-announce", "web")
        if mode == "stateless-nat":
            start_keepalived(lb, "gateway.conf")

    net = Network(mode, balancers=2)
    net.router.sysctl(HASH_PORTS)
    net.router.ip(*(f"route del {network}" for network in VIP_NETWORKS.values()))
    net.apply()
    start_bird(net.router, "router.conf")
    for lb in net.balancers:
        boot(lb)
    serve(net)
    wait_for_next_hops(net, net.balancers)
    victim = net.lb
    if mode == "stateless-nat":
        use_floating_gateway(net)
        victim = gateway_holder(net.balancers)
    survivor, = set(net.balancers) - {victim}

    crowd = connect_for_outage(net)
    assert received(victim) and received(survivor)
    with repeating(lambda: crowd.migrate(patience=40).expect_alive("a migration")) as another_round:
        kill(net, victim)
        wait_for_next_hops(net, [survivor])
        another_round()
        set_links(net, victim, "up")
        boot(victim)
        victim.apply(net.config)
        wait_for_next_hops(net, net.balancers)
        wait_for(lambda: received(victim) > 100, "the restored balancer to carry traffic")
    note(f"{mode}: {sum(c['moves'] for c in crowd.connections)} migrations, none lost")

    make_unready(net, victim)
    wait_for_next_hops(net, [survivor])


@scenario(needs=["bird", "jq"], timeout=180)
def bird_fails_open():
    net = Network("stateless-nat", backends=1, balancers=2)
    first, second = net.balancers
    api = {"ipv4": ("198.51.100.2", 443)}
    net.config["services"]["api"] = {"listen": "198.51.100.2:443", "listen-tcp": "198.51.100.2:443",
                                     "backends": {"be1": {"address": "10.0.0.11:9443"}}}
    net.router.ip(*(f"route del {network}" for network in VIP_NETWORKS.values()))
    net.apply()
    start_bird(net.router, "router.conf")
    for lb in net.balancers:
        set_health(lb, "healthy")
        start_bird(lb, "bird.conf")
        start_daemon(lb, EXAMPLES / "bird/qlb-announce", "web")
    start_daemon(first, EXAMPLES / "bird/qlb-announce", "api")
    wait_for_next_hops(net, net.balancers)
    wait_for_next_hops(net, [first], api)

    assert "Reconfigured" in first.run("birdc", "-s", f"{first}.ctl", "configure").stdout
    set_health(first, "unhealthy")
    wait_for_next_hops(net, [second])
    set_health(second, "unhealthy")
    wait_for_next_hops(net, net.balancers)

    first.qlbadm("backend", "disable", "api", "be1")
    wait_for_next_hops(net, [], api)
    wait_for_next_hops(net, net.balancers)
    sessions = net.router.run("birdc", "-s", f"{net.router}.ctl", "show", "protocols", "all",
                              '"balancer?_*"').stdout
    expect(sorted(re.findall(r"Import withdraws: +(\d+)", sessions)), ["0", "0", "0", "1"],
           "the withdrawals of each session")


@scenario(config=["pair", "gateway"], extended={"config": ["gateway"]}, needs=["keepalived"],
          timeout=180)
def keepalived_fails_open(config):
    def hears_of(lb, status):
        before = len(lb.daemons[0].output())
        set_health(lb, "unhealthy" if status == "failed" else "healthy")
        wait_for(lambda: f"(qlb_ready) {status}" in lb.daemons[0].output()[before:], "keepalived")

    net = Network(backends=1, balancers=2)
    net.apply()
    for lb in net.balancers:
        set_health(lb, "healthy")
        start_keepalived(lb, f"{config}.conf")
    for lb in net.balancers:
        lb.daemons[0].wait_for_output(r"\(qlb_ready\) succeeded")
    first = gateway_holder(net.balancers)
    second, = set(net.balancers) - {first}

    hears_of(first, "failed")
    wait_for(lambda: gateway_holder(net.balancers) == second, "the ready balancer to take over")
    hears_of(second, "failed")
    holder = gateway_holder(net.balancers)
    expect([holder.qlbadm("ready", "web", *flags, check=False).returncode
            for flags in ([], ["--serving"])], [1, 0], "the status of ready, and with --serving")
    other, = set(net.balancers) - {holder}
    hears_of(other, "succeeded")
    wait_for(lambda: gateway_holder(net.balancers) == other, "the recovered balancer to take over")
    assert not any("Entering FAULT" in lb.daemons[0].output().partition("(qlb_ready) succeeded")[2]
                   for lb in net.balancers), "a balancer that could serve gave up"


def start_pair(net, config="pair.conf"):
    net.router.ip(*(f"route replace {network} dev front" for network in VIP_NETWORKS.values()))
    use_floating_gateway(net)
    net.apply()
    for lb in net.balancers:
        lb.ip("address flush dev lo scope global")
        start_keepalived(lb, config)


@scenario(needs=["keepalived"], timeout=240)
def keepalived_pair():
    net = Network(balancers=2)
    start_pair(net)
    serve(net)
    gateway_holder(net.balancers)
    crowd = connect_for_outage(net)
    first = gateway_holder(net.balancers)
    second, = set(net.balancers) - {first}

    with repeating(lambda: crowd.migrate(patience=40).expect_alive("a migration")) as another_round:
        kill(net, first)
        gateway_holder([second])
        another_round()
    assert received(second)

    set_links(net, first, "up")
    first.apply(net.config)
    start_keepalived(first, "pair.conf")
    make_unready(net, second)
    gateway_holder([first])
    crowd.get(patience=40).expect_alive("the active balancer stopped being ready")


@scenario(needs=["keepalived", "nginx"], extended=True, timeout=300)
def stock_failover():
    """The standby has seen no client, and the hash is not what it was when they connected."""
    def await_checks():
        for lb in net.balancers:
            await_verdicts(lb, "searchable", dict.fromkeys(net.service["backends"], True))
            await_verdicts(lb, "health", dict.fromkeys(net.service["backends"], "healthy"))

    net = Network(backends=4, balancers=2)
    serve_stock(net, "nginx-shared-key")
    spare = net.service["backends"].pop("be4")
    start_pair(net)
    for lb in net.balancers:
        start_qlbd(lb)
    await_checks()
    for lb in net.balancers:
        lb.daemons[0].wait_for_output(r"\(qlb_ready\) succeeded")
    gateway_holder(net.balancers)
    crowd = Crowd(net).connect(100).expect_alive("connecting")
    net.service["backends"]["be4"] = spare
    net.apply()
    await_checks()
    first = gateway_holder(net.balancers)
    second, = set(net.balancers) - {first}

    kill(net, first)
    gateway_holder([second])
    crowd.get(patience=40).expect_alive("a failover")
    counters = second.qlb.counters()
    assert counters["events.search-copy"], "the hash alone would have kept every connection"
    second.qlbadm("backend", "drain", "web", crowd.owners[0])
    crowd.get().expect_alive("a drain")
    note(f"nginx loses 0 of 100 to a failover after a fourth backend joined, and 0 to a drain; "
         f"{counters['events.search-found']} owners found with {counters['events.search-copy']} "
         "copies")


def start_conntrackd(net):
    """Return keepalived's file. The balancers share /run, so each has a conntrackd of its own in PATH."""
    first, second = net.balancers
    first.ip(veth("sync", second, "sync"))
    for number, lb in enumerate(net.balancers, 1):
        home = Path(lb.name).absolute()
        home.mkdir()
        config = (EXAMPLES / "conntrackd/conntrackd.conf").read_text().replace("/run", str(home))
        config = re.sub(r"(?<=169\.254\.0\.)[12]", lambda end: end[0] if lb == first else str(3 - int(end[0])),
                        config)
        (home / "conf").write_text(config)
        (home / "conntrackd").write_text(f'#!/bin/sh\nexec {shutil.which("conntrackd")} -C {home}/conf "$@"\n')
        (home / "conntrackd").chmod(0o755)
        lb.ip("link set sync up", f"address add 169.254.0.{number}/30 dev sync")
        start_daemon(lb, home / "conntrackd")
    wait_for(lambda: all(Path(lb.name, "conntrackd.ctl").exists() for lb in net.balancers), "conntrackd")

    script = EXAMPLES / "conntrackd/qlb-notify"
    notify = re.search(r'notify ".*"', script.read_text())[0].replace("/usr/local/sbin", str(script.parent))
    config = Path("pair.conf").absolute()
    config.write_text((EXAMPLES / "keepalived/pair.conf").read_text()
                      .replace("vrrp_instance web {", "vrrp_instance web {\n" + notify))
    return config


@scenario(needs=["nginx"], extended=True, timeout=300)
def nat_under_ecmp():
    """With source NAT each reply returns to its own balancer, so the module can search."""
    net = Network("nat+auto", backends=3, balancers=2)
    net.router.sysctl(HASH_PORTS)
    serve_stock(net, "nginx")
    net.apply(source_nat=True)
    crowd = Crowd(net).connect(100, patience=60).expect_alive("connecting")
    crowd.migrate().expect_alive("a migration").rebind().expect_alive("a rebinding")
    for lb in net.balancers:
        assert lb.qlb.counters()["events.search-found"], f"{lb} found no owner"


@scenario(way_back=["gateway", "source-nat"], needs=["keepalived", "conntrackd", "nginx"], extended=True,
          timeout=300)
def conntrackd(way_back):
    """No search runs, and every connection's backend is draining, so only adoption can keep one."""
    def replicated():
        cache = second.run(Path(second.name, "conntrackd").absolute(), "-e").stdout
        return len(re.findall(r"dport=443 .*ASSURED", cache))

    net = Network(backends=3, balancers=2)
    serve_stock(net, "nginx-shared-key")
    for backend in net.backends:
        backend.config["tcp-port"] = 9443
    spare = net.service["backends"].pop("be3")
    net.service |= {"listen-tcp": net.service["listen"], "owner-search": False}
    if way_back == "source-nat":
        net.service["source-nat"] = list(BACK.host(GATEWAY).values())
    start_pair(net, start_conntrackd(net))
    if way_back == "source-nat":
        for backend in net.backends:
            backend.ip(*(f"route del {network}" for network in DEFAULT.values()))
    for lb in net.balancers:
        set_health(lb, "healthy")
    for lb in net.balancers:
        lb.daemons[1].wait_for_output(r"\(qlb_ready\) succeeded")
    gateway_holder(net.balancers)
    crowd = Crowd(net).connect(100, patience=60).expect_alive("connecting").start_download()
    servers, connections = TcpServers(net), []
    for net.family, net.vip in net.vips.items():
        connections += [servers.connect(source_kept=way_back == "gateway") for _ in range(50)]
    for connection in connections:
        exchange(connection)

    net.service["backends"]["be3"] = spare
    for backend in net.backends[:2]:
        backend.config["state"] = "draining"
    net.apply()
    first = gateway_holder(net.balancers)
    second, = set(net.balancers) - {first}
    wait_for(lambda: replicated() >= 200, "the standby to hear of every connection")
    assert "qlb-standby" in second.run("nft", "list", "tables").stdout

    kill(net, first)
    body = os.urandom(8000)
    for number, connection in enumerate(connections):
        connection.server.sendall(body)
        if number % 2:
            connection.client.sendall(b"?")
    crowd.finish_download(patience=90)
    for number, connection in enumerate(connections):
        connection.client.settimeout(60)
        expect(connection.client.makefile("rb").read(len(body)), body, "a TCP download")
        if number % 2:
            expect(connection.server.recv(1), b"?")
    expect(second.qlb.counters()["events.flow-adopted"], 200, "the flows adopted")


@scenario(needs=["nginx"], extended=True, timeout=300)
def stock_server_losses():
    """The figures of docs/balancers.md, for balancers without qlbd, which do not search.

    A balancer that knows nothing of a connection hashes it, so just those are lost whose
    tuple now hashes to another backend.
    """
    def route_through(number):
        net.router.ip(*FRONT.route(VIP_NETWORKS, number))
        for backend in net.backends:
            backend.ip(*BACK.route(DEFAULT, number))

    def connect():
        route_through(1)
        return crowd.connect(100).expect_alive("connecting")

    def expect_rehashed(event):
        # It sees no traffic, so the hash alone answers.
        idle.apply(net.config)
        hashed = [idle.qlb.request("explain", {"service": "web", "client": source})["backend"]
                  for source in crowd.sources()]
        expect([fate == "alive" for fate in crowd.fates()],
               [now == owner for now, owner in zip(hashed, crowd.owners)], f"survivors of {event}")
        assert crowd.lost(), f"{event} moved no connection's hash"
        note(f"nginx loses {crowd.lost()} of 100 to {event}")

    net, idle = Network("stateless-nat", backends=4, balancers=2), Host("idle")
    for backend in net.backends:
        serve_nginx(backend)
    wait_for_ports(net.backends)
    spare = net.service["backends"].pop("be4")
    net.apply(cid_layouts=None, cid_table={"length": 20, "learn": True})
    crowd = Crowd(net)

    connect()
    route_through(2)
    crowd.rebind(patience=10)
    expect_rehashed("a rebinding that reaches another balancer")
    connect().migrate(patience=10)
    expect_rehashed("a migration")

    connect()
    route_through(2)
    expect(crowd.get().lost(), 0, "connections lost to a failover")
    net.lb.qlbadm("service", "del", "web")
    net.service["backends"]["be4"] = spare
    net.apply()
    route_through(1)
    crowd.get(patience=10)
    expect_rehashed("a failover after a fourth backend joined")
