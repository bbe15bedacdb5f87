# SPDX-License-Identifier: GPL-2.0-only
"""Real clients move, and an owner search finds their unmodified servers."""

from harness import Network, expect, note, scenario
from harness.clients import MOVES, roam_with_aioquic, roam_with_gtlsclient
from harness.crowd import Crowd
from harness.network import MASQUERADE
from harness.servers import serve_stock

POOLS = {name: [name] for name in ("nginx", "nginx-shared-key", "nginx-bpf", "caddy", "traefik")}
POOLS["mixed"] = ["nginx-shared-key", "caddy", "traefik"]
HUNDREDS = {"pool": POOLS, "extended": True, "peers": {"pool": ("caddy", "traefik", "mixed")},
            "needs": ["nginx", "gtlsclient", "ethtool", "curl"], "timeout": 400}


def found(net):
    return net.lb.qlb.counters()["events.search-found"]


@scenario(mode=["nat", "masquerade", "stateless-nat", "stateless-nat+fast"], needs=["nginx", "nft"],
          extended={"mode": ["nat", "stateless-nat"]})
def sample(mode):
    """With a shared key, one reset from a wrong backend would end a connection."""
    net = Network(mode.replace("masquerade", "nat"))
    serve_stock(net, "nginx-shared-key")
    if mode.startswith("masquerade"):
        net.lb.nft(MASQUERADE)
    net.apply(**{} if net.mode == "nat" else {"owner_search": True})
    crowd = Crowd(net).connect_to_all(12, net.backends)
    crowd.migrate().expect_alive("a migration").rebind().expect_alive("a rebinding")
    crowd.download()
    assert found(net), "no search found an owner"
    expect(net.lb.qlb.counters()["events.search-void"], 0, "the searches that could not tell")


def default_service(pool):
    net = Network()
    serve_stock(net, *POOLS[pool])
    if pool == "nginx-bpf":
        # A veth would hand over a sender's batch in pages, where nginx's program reads no CID.
        net.client.run("ethtool", "-K", "eth0", "sg", "off", "tx-udp-segmentation", "off")
    net.apply()
    return net


@scenario(move=MOVES, **HUNDREDS)
def gtlsclient_100(move, pool):
    net = default_service(pool)
    expect(set(roam_with_gtlsclient(net, move, 100)), {"be1", "be2", "be3"})
    note(f"{pool}: 100 of 100 of gtlsclient's survive ({move}); {found(net)} owners found")


@scenario(preload=["harness.visitor"], **HUNDREDS)
def aioquic_100(pool):
    net = default_service(pool)
    roam_with_aioquic(net, 100)
    note(f"{pool}: 100 of 100 of aioquic's survive a migration and then a rebinding; "
         f"{found(net)} owners found")
