# SPDX-License-Identifier: GPL-2.0-only
"""What connections see when the module is replaced, as docs/install.md tells it."""

import subprocess

from harness import Network, Skip, scenario, wait_for
from harness.crowd import Crowd
from harness.servers import serve


def replace_module(net):
    if subprocess.call(["modprobe", "-qn", "qlb"]):
        raise Skip("modprobe could not load qlb again")
    net.lb.qlbadm("stop")
    wait_for(lambda: not subprocess.call(["rmmod", "qlb"], stderr=subprocess.DEVNULL),
             "the module to be free")
    subprocess.check_call(["modprobe", "qlb"])
    net.apply()


@scenario(mode=("nat", "ipip"), exclusive=True, extended={"mode": ("ipip",)})
def reload(mode):
    net = Network(mode)
    serve(net)
    net.apply()
    crowd = Crowd(net).connect_to_all(12, net.backends).migrate()
    replace_module(net)
    crowd.get().expect_alive("an upgrade, with routable CIDs")

    net.apply("--force", cid_layouts=None)
    crowd.connect_to_all(12, net.backends)
    replace_module(net)
    crowd.get().expect_alive("an upgrade, by the hash alone")


@scenario(mode=("stateless-nat+fast", "nat+fast", "gue+fast"), exclusive=True, needs=["ethtool"],
          extended={"mode": ("nat+fast", "gue+fast")})
def with_xdp(mode):
    """The program holds the module, so it must go before the old one and return with the new."""
    def served():
        return net.lb.qlbadm_json("show")["services"]["web"]["xdp"]["served"]

    def expect_service(after):
        before = served()
        wait_for(lambda: crowd.get().expect_alive(after) and served() > before, "XDP to serve")

    net = Network(mode)
    # As a NIC would, the router's ends complete the checksums and take XDP's frames.
    for side in "front", "back":
        net.router.run("ethtool", "-K", f"{net.lb}-{side}", "tx", "off", "gro", "on")
    net.config["xdp"] = ["front", "back"]
    serve(net)
    net.apply()
    crowd = Crowd(net).connect_to_all(12, net.backends).migrate()
    expect_service("a migration")
    replace_module(net)
    expect_service("an upgrade")
