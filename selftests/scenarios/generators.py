# SPDX-License-Identifier: GPL-2.0-only
"""The quic-go and aioquic servers in examples/."""

from harness import QLBADM, Network, endpoint, expect, scenario
from harness.crowd import HASH_PORTS, Crowd
from harness.network import BACKEND_PORT
from harness.servers import EXAMPLES, certificate, flags

QUIC_GO = EXAMPLES / "quic-go/server"


def start(backend, program, **settings):
    cert, key = certificate()
    settings.setdefault("listen", [*map(endpoint, backend.listens.values())])
    return backend.spawn(program, *flags({"cert": cert, "key": key, "name": backend, **settings}))


def connect(net, servers):
    for server in servers:
        server.wait_for_output("^ready", 60)
    return Crowd(net).connect_to_all(12, net.service["backends"])


def serve_routable(program, **settings):
    net = Network(backends=2)
    net.apply(unknown_id="drop")
    return connect(net, [start(backend, program, server_id=backend.server_id,
                               key_file=net.key_file, **settings) for backend in net.backends])


@scenario(needs=[QUIC_GO])
def quic_go():
    """quic-go 0.50 follows a rebinding, but tells its clients not to migrate."""
    serve_routable(QUIC_GO, listen=f":{BACKEND_PORT}").rebind().expect_alive("a rebinding")


@scenario(timeout=180)
def aioquic():
    crowd = serve_routable(EXAMPLES / "aioquic/quic_lb_server.py")
    crowd.migrate().expect_alive("a migration").rebind().expect_alive("a rebinding")


@scenario(timeout=180)
def publishing():
    net = Network("stateless-nat", balancers=2)
    net.router.sysctl(HASH_PORTS)
    table = {"length": 16}
    for backend in net.backends:
        del backend.config["server-id"]
    net.config["services"]["other"] = {
        "listen": endpoint((net.vip[0], 4433)), "mode": "stateless-nat", "cid-table": table,
        "backends": {"be3": net.service["backends"].pop("be3")},
    }
    net.apply(cid_layouts=None, cid_table=table)
    balancers = [f"nsenter --net=/run/netns/{lb} {QLBADM}" for lb in net.balancers]
    crowd = connect(net, [start(backend, EXAMPLES / "aioquic/publishing_server.py", service="web",
                                qlbadm=balancers) for backend in net.backends[:2]])
    crowd.migrate().expect_alive("a migration")
    assert all(lb.qlb.counters()["routed.published"] for lb in net.balancers)

    cids = [flow["cid"] for flow in net.lb.qlbadm_json("flows", "web")["flows"] if "cid" in flow]
    for lb in net.balancers:
        lb.qlbadm("cid", "publish", "other", "--backend", "be3", input="\n".join(cids))
    crowd.migrate().expect_alive("another service published the same CIDs")
    verdict = net.lb.qlbadm_json("explain", "other", "--from", net.client.addr["ipv4"],
                                 "--cid", cids[0])
    expect((verdict["routed"], verdict["backend"]), ("published", "be3"))
    for lb in net.balancers:
        lb.qlbadm("cid", "withdraw", "other", input="\n".join(cids))
    crowd.migrate().expect_alive("the other service withdrew them")
