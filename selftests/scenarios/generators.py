# SPDX-License-Identifier: GPL-2.0-only
"""The quic-go and aioquic servers in examples/."""

import multiprocessing
import runpy
import sys

from harness import QLBADM, Network, endpoint, expect, scenario
from harness.crowd import HASH_PORTS, Crowd
from harness.network import BACKEND_PORT
from harness.servers import EXAMPLES, certificate, flags, wait_for_ports

QUIC_GO = EXAMPLES / "quic-go/server"
AIOQUIC = ["aioquic.asyncio", "aioquic.h3.connection"]


def run_script(script, arguments):
    sys.path.insert(0, str(script.parent))
    sys.argv[1:] = map(str, arguments)
    runpy.run_path(str(script), run_name="__main__")


def start(backend, program, **settings):
    cert, key = certificate()
    settings.setdefault("listen", [*map(endpoint, backend.listens.values())])
    arguments = flags({"cert": cert, "key": key, "name": backend, **settings})
    if program.suffix != ".py":
        backend.spawn(program, *arguments)
        return
    # A fork need not import aioquic again, which takes an emulator seconds.
    with backend:
        multiprocessing.get_context("fork").Process(target=run_script,
                                                    args=(program, arguments)).start()


def connect(net):
    wait_for_ports(net.backends[:2], ["udp6"])
    return Crowd(net).connect_to_all(8, net.service["backends"])


def serve_routable(program, **settings):
    net = Network(backends=2)
    given, derived = net.backends
    family = "ipv6" if program == QUIC_GO else "ipv4"
    ids = {given: given.server_id, derived: f"from-address:{derived.addr[family]}"}
    net.apply()
    minted = net.lb.qlbadm_json("cid", "encode", "web", "--server-id", ids[derived])
    derived.config["server-id"] = minted["server-id"]
    net.apply(unknown_id="drop")
    for backend in net.backends:
        start(backend, program, server_id=ids[backend], key_file=net.key_file, **settings)
    return connect(net)


@scenario(needs=[QUIC_GO])
def quic_go():
    """quic-go 0.50 follows a rebinding, but tells its clients not to migrate."""
    serve_routable(QUIC_GO, listen=f":{BACKEND_PORT}").rebind().expect_alive("a rebinding")


@scenario(preload=AIOQUIC, timeout=180)
def aioquic():
    crowd = serve_routable(EXAMPLES / "aioquic/quic_lb_server.py")
    crowd.migrate().expect_alive("a migration").rebind().expect_alive("a rebinding")


@scenario(preload=AIOQUIC, timeout=180)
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
    for backend in net.backends[:2]:
        start(backend, EXAMPLES / "aioquic/publishing_server.py", service="web", qlbadm=balancers)
    crowd = connect(net)
    crowd.migrate().expect_alive("a migration")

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
    assert all(lb.qlb.counters()["routed.published"] for lb in net.balancers)
