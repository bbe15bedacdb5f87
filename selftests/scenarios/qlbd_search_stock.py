# SPDX-License-Identifier: GPL-2.0-only
"""Real clients move, and qlbd's owner search finds their unmodified servers."""

from harness import Host, Network, endpoint, expect, note, scenario, wait_for
from harness.crowd import HASH_PORTS, Crowd
from harness.daemon import await_verdicts, start_qlbd
from harness.network import BACK, BACKEND_PORT, DEFAULT, FRONT, VIP_NETWORKS
from harness.servers import serve_stock

# A check that a slow machine fails must not change the pool.
TOLERANT = {"fall": 100, "verify-moves": False}


def await_traits(net):
    def known(lb):
        return all(backend.get("health") == "healthy" and backend.get("searchable") and
                   backend["traits"]["stray-answer"] != "unknown"
                   for backend in lb.qlb.backends().values())

    wait_for(lambda: all(map(known, net.balancers)), "qlbd to examine every backend", 45)


def serve(net, server):
    """With direct return a server listens on the VIP's port, so that is made the examples' own."""
    serve_stock(net, server)
    net.vips = {family: (host, BACKEND_PORT) for family, (host, _) in net.vips.items()}
    net.service["listen"] = [endpoint(vip) for vip in net.vips.values()]


def start_pool(server, mode, balancers=1, backends=3, **checks):
    net = Network(f"{mode}+auto", backends=backends, balancers=balancers)
    net.router.sysctl(HASH_PORTS)
    serve(net, server)
    net.apply(backends={backend.name: backend.config for backend in net.backends[:3]})
    for lb in net.balancers:
        start_qlbd(lb, **TOLERANT, **checks)
    await_traits(net)
    return net


def found(net):
    return sum(lb.qlb.counters()["events.search-found"] for lb in net.balancers)


def cid_notes(net):
    return [item["note"] for item in net.lb.qlbadm_json("doctor", check=False)["notes"]
            if "quic_active_connection_id_limit" in item["note"]]


@scenario(needs=["nginx"])
def sample():
    net = start_pool("nginx", "direct", interval="500ms", timeout="500ms")
    crowd = Crowd(net).connect(12).expect_alive("connecting")
    crowd.migrate().expect_alive("a migration").rebind().expect_alive("a rebinding")
    assert found(net), "no search found an owner"


@scenario(server=["nginx", "caddy"], mode=["direct", "ipip", "stateless-nat"], balancers=[1, 2],
          extended=True, peers={"server": ["caddy"]}, needs=["nginx"], timeout=400)
def hundred(server, mode, balancers):
    def route_through(number):
        net.router.ip(*FRONT.route(VIP_NETWORKS, number))
        if mode == "stateless-nat":
            for backend in net.backends:
                backend.ip(*BACK.route(DEFAULT, number))

    def tally(event):
        """The same connections go on to the next event, so each loss counts once."""
        kept[event] = 100 - (crowd.lost() - sum(100 - count for count in kept.values()))

    net, kept = start_pool(server, mode, balancers, backends=2 + balancers), {}
    crowd = Crowd(net).connect(100, patience=60).expect_alive("connecting")
    crowd.migrate()
    tally("a migration")
    crowd.rebind()
    tally("a rebinding")
    if balancers == 2:
        # The second balancer forgets its pins, so it has to place all 100.
        net.balancers[1].qlbadm("service", "del", "web")
        route_through(1)
        crowd.get()
        net.apply(backends={backend.name: backend.config for backend in net.backends})
        await_traits(net)
        route_through(2)
        crowd.get()
        tally("a withdrawal after a pool change")
        assert net.balancers[1].qlb.counters()["events.search-found"], "the hash kept them all"
    note(f"{server}, {mode}, {balancers} balancer(s): of 100, " +
         ", ".join(f"{count} survive {event}" for event, count in kept.items()))
    assert min(kept.values()) >= 98, crowd.fates()


@scenario(server=["nginx", "caddy"], extended=True, peers={"server": ["caddy"]}, needs=["nginx"],
          timeout=240)
def downloads(server):
    crowd = Crowd(start_pool(server, "direct")).connect(20).expect_alive("connecting")
    for move in "rebind", "migrate":
        crowd.start_download().finish_download(move=move, patience=60)


@scenario(move=["migrate", "rebind"], extended=True, needs=["nginx"], timeout=300)
def default_cid_limit(move):
    """nginx has no CID left for the client after qlbd's path. What the hash keeps still lives."""
    net, idle = start_pool("nginx-2-cids", "direct"), Host("idle")
    text, = cid_notes(net)
    assert text.startswith("backend web/be1 and 2 more cannot follow"), text
    crowd = Crowd(net).connect(100, patience=60).expect_alive("connecting")
    crowd.get(move=move, patience=10)

    # It sees no traffic, so the hash alone answers.
    idle.apply(net.config)
    hashed = [idle.qlb.request("explain", {"service": "web", "client": source})["backend"]
              for source in crowd.sources()]
    by_hash = [fate for fate, now, was in zip(crowd.fates(), hashed, crowd.owners) if now == was]
    note(f"nginx with its default limit keeps {100 - crowd.lost()} of 100 ({move}); "
         f"the hash alone would keep {len(by_hash)}")
    expect(set(by_hash), {"alive"})
    assert crowd.lost(), "the manual says that the default limit loses connections"


@scenario(extended=True, needs=["nginx"], timeout=180)
def enough_cids():
    """Doctor is content with four, and so they must do for one move after another."""
    net = start_pool("nginx-4-cids", "direct")
    expect(cid_notes(net), [])
    crowd = Crowd(net).connect(20).expect_alive("connecting")
    for _ in range(2):
        crowd.migrate().expect_alive("a migration").rebind().expect_alive("a rebinding")


@scenario(extended=True, needs=["nginx"], timeout=180)
def cids_that_do_not_decode():
    """The file has a layout and server IDs, but the servers are still stock."""
    net = Network("ipip")
    layouts = net.service["cid-layouts"]
    serve(net, "nginx")
    for backend in net.backends:
        backend.config["server-id"] = backend.server_id
    net.apply(cid_layouts=layouts)
    start_qlbd(net.lb, **TOLERANT, interval="1s")
    await_verdicts(net.lb, "health", dict.fromkeys(net.service["backends"], "healthy"))
    wait_for(lambda: all(backend["cid-check"] not in ("unchecked", "ok")
                         for backend in net.lb.qlb.backends().values()), "the CID checks", 60)
    Crowd(net).connect(20).expect_alive("connecting").migrate().expect_alive("a migration")
    assert found(net), "no search found an owner"
