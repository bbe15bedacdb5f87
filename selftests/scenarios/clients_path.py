# SPDX-License-Identifier: GPL-2.0-only
"""qlbd and doctor judge a backend by the way that its clients take."""

import json

from harness import MODES, Network, Rig, endpoint, expect, scenario
from harness.daemon import await_verdicts, start_qlbd
from harness.network import BACK
from harness.routing import add_management_link, leak_into_vrf, move_into_vrf
from harness.servers import serve

PLACES = {"vrf": move_into_vrf, "leak": leak_into_vrf}
# The first check comes at once, so patience costs no time.
ONE_CHECK = {"interval": "8s", "timeout": "8s", "fall": 1, "rise": 1, "verify-moves": False}


def check_once(net, verdicts):
    qlbd = start_qlbd(net.lb, **ONE_CHECK)
    backends = await_verdicts(net.lb, "health", verdicts)
    qlbd.kill()
    return backends


@scenario(place=PLACES, mode=MODES, extended={"mode": ("stateless-nat", "direct", "gue", "handoff")})
def checks_in_a_vrf(place, mode):
    """Each check is of both families and both protocols, and be2 lacks one of the four."""
    net = Network(mode, backends=2)
    PLACES[place](net)
    add_management_link(net.lb)
    serve(net)
    listeners = [backend.tcp_server(address) for backend in net.backends
                 for address in backend.listens.values()]
    listeners.pop().close()
    net.apply(listen_tcp=net.service["listen"])
    backends = check_once(net, {"be1": "healthy", "be2": "unhealthy"})
    expect(backends["be2"]["health-detail"],
           f"{endpoint(net.backends[1].listens['ipv6'])} (TCP): Connection refused")


@scenario(mode=("nat", "direct", "ipip"), extended={"mode": ("direct",)})
def no_listener_is_a_source(mode):
    """The host would send from another service's VIP."""
    net = Network(mode, backends=1)
    backend, = net.backends
    vips = BACK.host(10)
    net.lb.ip(*BACK.join("back", 10), f"route replace 10.0.0.0/24 dev back src {vips['ipv4']}")
    net.config["services"]["other"] = {"listen": [endpoint((vip, 443)) for vip in vips.values()],
                                       "backends": {}}
    listeners = {family: backend.tcp_server(address) for family, address in backend.listens.items()}
    net.apply(listen=None, listen_tcp=net.service["listen"], cid_layouts=None)
    check_once(net, {"be1": "healthy"})
    for family, listener in listeners.items():
        assert f"src {vips[family]} " in net.lb.ip(f"route get {backend.addr[family]}")
        expect(listener.accept()[1][0], net.lb.back_addr[family], "the probe's source")


def findings(host):
    return json.loads(host.qlbadm("doctor", "--json", check=False).stdout)["findings"]


def route_by_rule(rig):
    """Only what comes by the front link has a route to the backends."""
    for family, network in BACK.networks.items():
        rig.lb.ip(f"route add {network} dev back table 20", f"route delete {network} dev back")
        rig.lb.run("ip", f"-{family[-1]}", "rule", "add", "iif", "front", "lookup", 20)


@scenario(place=(*PLACES, "rule"))
def doctor(place):
    """In direct mode, where the main table's default route would not do."""
    rig = Rig("direct", backends=1)
    PLACES.get(place, route_by_rule)(rig)
    add_management_link(rig.lb)
    expect(findings(rig.lb), [], "the findings")
    for _ in rig.families():
        rig.check_every_backend()

    table = 20 if place == "rule" else 7
    for family in rig.families():
        rig.lb.ip(f"route delete {BACK.networks[family]} dev back table {table}")
        rig.expect_drop(rig.socket(), rig.short(rig.backends[0]), "no-route")
    found = findings(rig.lb)
    expect([finding["id"] for finding in found], ["no-route"] * 2, "the findings")
    if place == "vrf":
        for finding in found:
            rig.lb.run("sh", "-ec", finding["mend"].replace("DEVICE", "back"))
        expect(findings(rig.lb), [], "the findings")
        for _ in rig.families():
            rig.check_every_backend()
