# SPDX-License-Identifier: GPL-2.0-only
"""qlbd ejects a real server that passes its check and fails its clients, and no other."""

import json
import time

from harness import Network, expect, note, scenario, wait_for, wire
from harness.crowd import Crowd, repeating
from harness.daemon import await_verdicts, hashed_to, start_qlbd
from harness.network import MORE_CLIENTS
from harness.servers import serve

CHECK_PORT = 9000
SETTINGS = {"check": "tcp", "port": CHECK_PORT, "verify-cids": False}
# Well over the 8 s for which a backend must have completed no handshake.
LONG_ENOUGH = 20
LONG_HEADER = "meta l4proto udp @th,64,1 1"
OF_CLIENTS = f"ip saddr {MORE_CLIENTS['ipv4']}", f"ip6 saddr {MORE_CLIENTS['ipv6']}"


def checked_network(mode="nat", backends=3, **settings):
    """The check asks a TCP port, and so knows nothing of QUIC."""
    net = Network(mode, backends=backends)
    net.check_ports = [backend.tcp_server((host, CHECK_PORT)) for backend in net.backends
                       for host in backend.addr.values()]
    serve(net)
    net.apply()
    net.qlbd = start_qlbd(net.lb, **SETTINGS, **settings)
    await_verdicts(net.lb, "health", {backend.name: "healthy" for backend in net.backends})
    return net


def firewall(backend, *rules):
    backend.nft("flush ruleset\ntable inet fault {\ncounter seen {}\n"
                "chain input {\ntype filter hook input priority 0\n" + "\n".join(rules) + "\n}\n}")


def refuse_new_clients(backend):
    firewall(backend, *(f"{clients} {LONG_HEADER} drop" for clients in OF_CLIENTS))


def clients(net):
    """Up to 20 new connections a second. They give up after a second."""
    def step():
        began = time.monotonic()
        crowd.connect(20, patience=1)
        time.sleep(max(0, began + 1 - time.monotonic()))

    crowd = Crowd(net)
    return repeating(step)


def ejected(net):
    return {name: backend["ejection"] for name, backend in net.lb.qlb.backends().items()
            if "ejection" in backend}


def await_ejection(net):
    began = time.monotonic()
    found = wait_for(lambda: ejected(net), "an ejection", 60)
    note(f"ejected after {time.monotonic() - began:.0f} s")
    return found


def expect_no_ejection(net, another_round):
    end = time.monotonic() + LONG_ENOUGH
    while time.monotonic() < end:
        another_round()
    assert "ejected" not in net.qlbd.output(), net.qlbd.output()


@scenario(mode=("nat", "direct"), extended=True, timeout=180)
def no_client_completes(mode):
    """qlbd's own handshake succeeds here."""
    net = checked_network(mode, **{"ejection-time": "15s"})
    old = Crowd(net).connect_to_all(12, net.backends)
    refuse_new_clients(net.backends[1])
    with clients(net):
        expect(await_ejection(net), {"be2": "no-client-completes"})

    reason = "ejected for 15s: no client completes a handshake with it"
    net.qlbd.wait_for_output(f"web/be2: {reason}")
    assert reason in net.lb.qlbadm("show", "--table", "--unhealthy").stdout
    shown = net.lb.qlbadm_json("show")["services"]["web"]["backends"]
    expect([(backend["ejected"], backend.get("ejection")) for backend in shown.values()],
           [(False, None), (True, "no-client-completes"), (False, None)])
    assert ('qlb_backend_ejected{service="web",backend="be2",reason="no-client-completes"} 1'
            in net.lb.qlbadm("metrics").stdout)
    expect(hashed_to(net.lb), {"be1", "be3"})
    old.get().expect_alive("the ejection")

    net.qlbd.wait_for_output("web/be2: no longer ejected: it is back on trial", 40)
    with clients(net):
        net.qlbd.wait_for_output("web/be2: ejected for 30s", 60)


@scenario(extended=True, timeout=180)
def own_handshake_confirms():
    """Clients over IPv6 are still served, so only qlbd's handshake over IPv4 can tell."""
    net = checked_network(**{"ejection-time": "10m"})
    firewall(net.backends[1], "meta nfproto ipv4 meta l4proto udp drop")
    with clients(net):
        expect(await_ejection(net), {"be2": "handshake-fails"})
    net.qlbd.wait_for_output(r"web/be2: ejected for .* handshake with 10\.0\.0\.12:8443 fails too")

    net.qlbd.stop()
    restarted = time.monotonic()
    qlbd = start_qlbd(net.lb, **SETTINGS, **{"ejection-time": "10m"})
    wait_for(lambda: net.lb.qlb.backends()["be2"]["health-age-ms"] <
             1000 * (time.monotonic() - restarted - 5),
             "the new qlbd's later reports")
    expect(ejected(net), {"be2": "handshake-fails"}, "after a restart of qlbd")

    net.backends[0].config["state"] = "draining"
    net.apply()
    qlbd.wait_for_output("web/be2: no longer ejected: too few others are left")
    await_verdicts(net.lb, "health", {"be2": "healthy"})


@scenario(extended=True, timeout=180)
def at_most_a_third():
    net = checked_network(backends=4, **{"ejection-time": "10m"})
    for backend in net.backends[:2]:
        refuse_new_clients(backend)
    with clients(net) as another_round:
        await_ejection(net)
        end = time.monotonic() + LONG_ENOUGH
        while time.monotonic() < end:
            another_round()
    expect(net.qlbd.output().count("ejected"), 1, "the ejections")

    net.qlbd.stop()
    start_qlbd(net.lb, **SETTINGS, **{"eject-outliers": False}).wait_for_output("ejection is off")
    wait_for(lambda: not ejected(net), "the ejection to end")


@scenario(qlbd=("answered", "shut-out"), extended=True, timeout=180)
def flood_at_a_working_backend(qlbd):
    """It does no harm either if a firewall keeps qlbd's own handshakes from every backend."""
    def flood():
        for _ in range(50):
            flooder.sendto(wire.initial(), net.vip)
        time.sleep(0.5)

    net = checked_network()
    for backend in net.backends:
        firewall(backend, *(f"{source} accept" for source in OF_CLIENTS),
                 f"{LONG_HEADER} counter name seen" + (" drop" if qlbd == "shut-out" else ""))
    asks = ({"service": "web", "client": (net.client_address(n), 40000)} for n in range(500, 600))
    aimed = next(ask for ask in asks if net.lb.qlb.request("explain", ask)["backend"] == "be2")
    flooder = net.client.udp(aimed["client"])
    with clients(net) as another_round, repeating(flood):
        expect_no_ejection(net, another_round)
    counter = json.loads(net.backends[1].run("nft", "-j", "list", "counters").stdout)["nftables"][1]
    assert counter["counter"]["packets"], "the flood never made qlbd suspect the backend"


@scenario(extended=True, timeout=180)
def fault_common_to_all():
    net = checked_network()
    with clients(net) as another_round:
        for _ in range(3):
            another_round()
        for backend in net.backends:
            firewall(backend, "meta l4proto udp drop")
        expect_no_ejection(net, another_round)
    for load in net.lb.qlb.dump("load-get", {"service": "web"}):
        assert load["client-initials"] > load["client-handshakes"] > 0, load
