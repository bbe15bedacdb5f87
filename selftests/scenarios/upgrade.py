# SPDX-License-Identifier: GPL-2.0-only
"""What connections see when the module is replaced, as docs/install.md tells it."""

import subprocess

from harness import Network, Skip, scenario, wait_for
from harness.crowd import Crowd
from harness.servers import serve


def replace_module(net):
    net.lb.apply({"services": {}}, "--force")
    wait_for(lambda: not subprocess.call(["rmmod", "qlb"], stderr=subprocess.DEVNULL),
             "the module to be free")
    subprocess.check_call(["modprobe", "qlb"])
    net.apply()


@scenario(mode=("nat", "ipip"), exclusive=True)
def reload(mode):
    if subprocess.call(["modprobe", "-qn", "qlb"]):
        raise Skip("modprobe could not load qlb again")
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
