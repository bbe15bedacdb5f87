# SPDX-License-Identifier: GPL-2.0-only
"""Connections to unmodified nginx that outlive what the balancer knew of them.

The servers share a reset key, so that one packet at the wrong one could end a connection.
"""

import json
import subprocess

from harness import FAMILIES, Network, Skip, expect, note, scenario, wait_for
from harness.admin import write_file
from harness.crowd import Crowd
from harness.daemon import await_verdicts, start_qlbd
from harness.servers import serve_stock


def fleet(**settings):
    """Three nginx, and a fourth that is not in the pool yet."""
    net = Network(backends=4)
    serve_stock(net, "nginx-shared-key")
    del net.service["backends"]["be4"]
    net.apply(**settings)
    return net


def add_fourth(net):
    net.service["backends"]["be4"] = net.backends[3].config
    net.apply()


def await_checks(net):
    await_verdicts(net.lb, "health", dict.fromkeys(net.service["backends"], "healthy"))


def restart(net, meanwhile=lambda: None):
    net.lb.qlbadm("stop")
    meanwhile()
    net.lb.qlbadm("start", write_file(json.dumps(net.config)))


@scenario(needs=["nginx"])
def zero_prefix():
    """Without quic_bpf, every CID of every nginx starts with the same four bytes."""
    net = fleet(cid_table={"length": 4, "learn": True})
    start_qlbd(net.lb)
    await_checks(net)
    crowd = Crowd(net).connect_to_all(12, net.backends[:3])
    crowd.rebind().expect_alive("a rebinding")
    restart(net)
    Crowd(net).connect(2).expect_alive("connecting after a restart")
    crowd.get().expect_alive("a restart and new clients")


@scenario(learn=[False, True], needs=["nginx"], preload=["harness.visitor"],
          extended=True)
def inherited_port(learn):
    """As behind a carrier's NAT, a client is given the address and port of one that has left."""
    from harness.visitor import Visitor

    def connect(family, avoiding=None):
        visitor = Visitor(net, net.client_address(0, family), net.vips[family])
        visitor.owner = visitor.get()["x-backend"]
        return visitor.owner != avoiding and visitor

    net = fleet(**{"cid_table": {"length": 20, "learn": True}} if learn else {})
    for family in FAMILIES:
        heir = connect(family)
        for _ in range(2):
            leaver = wait_for(lambda: connect(family, heir.owner), "a client of another backend")
            address = leaver.socket.getsockname()[:2]
            leaver.close()
            heir.rebind(*address)
            expect(heir.get()["x-backend"], heir.owner, "after a rebinding onto a pinned port")


@scenario(needs=["nginx"], extended=True, timeout=180)
def idling():
    def pins():
        return net.lb.qlb.dump("entry-get", {"service": "web"})

    def idle():
        wait_for(lambda: not pins(), "the pins to expire", 60)

    net = fleet(flow_timeout="2s", handshake_timeout="2s")
    crowd = Crowd(net).connect_to_all(12, net.backends[:3])
    idle()
    net.apply(flow_timeout=None)
    crowd.get().expect_alive("idling")
    # The second reply, which proves the owner, may be the last packet of the exchange.
    wait_for(lambda: {pin["client"]: pin["backend"] for pin in pins() if pin.get("searched")} ==
             dict(zip(crowd.get().sources(), crowd.owners)), "each connection to be pinned again")

    net.apply(flow_timeout="2s")
    crowd.get()
    idle()
    add_fourth(net)
    crowd.get().expect_alive("idling, and a new backend")
    idle()
    for backend in net.backends[:3]:
        net.lb.qlbadm("backend", "drain", "web", backend)
    crowd.get().expect_alive("idling, and a drain of every owner")


@scenario(count=[12, 100], extended={"count": [100]}, needs=["nginx"], exclusive=True, timeout=180)
def module_reload(count):
    def replace_module():
        wait_for(lambda: not subprocess.call(["rmmod", "qlb"], stderr=subprocess.DEVNULL),
                 "the module to be free")
        subprocess.check_call(["modprobe", "qlb"])

    if subprocess.call(["modprobe", "-qn", "qlb"]):
        raise Skip("modprobe could not load qlb again")
    net = fleet()
    start_qlbd(net.lb)
    await_checks(net)
    crowd = Crowd(net).connect_to_all(count, net.backends[:3])
    add_fourth(net)
    await_checks(net)
    restart(net, replace_module)
    crowd.get().expect_alive("a new module")
    net.lb.qlbadm("backend", "drain", "web", crowd.owners[0])
    crowd.get().expect_alive("a drain")
    note(f"nginx loses 0 of {count} to a new module after a pool change, and 0 to a drain")
