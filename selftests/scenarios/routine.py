# SPDX-License-Identifier: GPL-2.0-only
"""A day's routine work and mishaps under real traffic, with the shipped units and BIRD example."""

import json
import os
import re
import shlex
import signal
import time

from harness import TOP, Network, expect, note, scenario, wait_for
from harness.admin import write_file
from harness.crowd import Crowd, repeating
from harness.daemon import await_verdicts, start_qlbd
from harness.family import traffic
from harness.network import VIP_NETWORKS
from harness.servers import EXAMPLES, serve

from .balancers import start_bird, start_daemon, wait_for_next_hops
from .restart import Unit, expect_still_waiting, start_drain, states


class Checker:
    """Runs qlbd as qlbd.service does, but with its file in the current directory."""

    def __init__(self, host):
        lines = (TOP / "packaging/qlbd.service.in").read_text().splitlines()
        self.host, self.unit = host, dict(line.split("=", 1) for line in lines if "=" in line)
        expect((self.unit["ExecStart"], self.unit["Restart"]), ("@SBINDIR@/qlbd", "always"))
        self.start()

    def start(self):
        # With no settings it would get no file to reload, so here is one of the defaults.
        self.process = start_qlbd(self.host, check="quic")

    def reload(self, **settings):
        write_file(json.dumps(settings), "qlbd.yaml")
        self.host.run(*shlex.split(self.unit["ExecReload"]),
                      env=os.environ | {"MAINPID": str(self.process.pid)})

    def kill_and_restart(self):
        self.process.stop(signal.SIGKILL)
        # The unit's own pause, in which nobody checks.
        time.sleep(int(self.unit["RestartSec"]))
        self.start()
        self.process.wait_for_output("1 service")


class Newcomers:
    """Each round is a new client of each family, which one of `welcome` must serve."""

    def __init__(self, net, welcome):
        self.crowd, self.welcome = Crowd(net), set(welcome)
        self.served = 0

    def round(self):
        welcome = self.welcome
        self.served += len(self.crowd.connect(2).expect_alive("connecting").owners)
        assert set(filter(None, self.crowd.owners)) <= welcome, (self.crowd.owners, welcome)


def ask_router(net, what):
    return net.router.run("birdc", "-s", f"{net.router}.ctl", "show", what, "all").stdout


@scenario(needs=["bird", "jq"], timeout=240)
def nobody_turned_away():
    def expect_undisturbed(after):
        another_round()
        regulars.get().expect_alive(after)
        if dead := lb.qlb.backends().get("be4"):
            expect(traffic(dead)["in-packets"], 0, f"packets to the dead one after {after}")

    def await_health(health):
        await_verdicts(lb, "health", dict.fromkeys(working, health), timeout=40)

    net = Network(backends=4)
    lb, spare = net.lb, net.service["backends"].pop("be4")
    working = list(net.service["backends"])
    net.router.ip(*(f"route del {network}" for network in VIP_NETWORKS.values()))
    start_bird(net.router, "router.conf")
    start_bird(lb, "bird.conf")
    serve(net, net.backends[:3])
    write_file(json.dumps(net.config))
    unit = Unit(lb)
    unit.restart()
    checker = Checker(lb)
    start_daemon(lb, EXAMPLES / "bird/qlb-announce", "web")
    await_health("healthy")
    wait_for_next_hops(net, [lb])
    regulars = Crowd(net).connect_to_all(10, working)
    newcomers = Newcomers(net, working)

    with repeating(newcomers.round) as another_round:
        # This comes first: while every check fails, a dead backend would serve with the rest.
        checker.reload(port=9)
        await_health("unhealthy")
        wait_for(lambda: "65001 65001" in ask_router(net, "route"), "the balancer to step back")
        expect_undisturbed("checks of a wrong port")
        checker.reload()
        await_health("healthy")

        net.service["backends"]["be4"] = spare
        write_file(json.dumps(net.config))
        unit.reload()
        await_verdicts(lb, "health", {"be4": "unhealthy"}, timeout=40)
        expect_undisturbed("adding a dead backend")

        checker.kill_and_restart()
        expect_undisturbed("killing qlbd")

        assert "Reconfigured" in lb.run("birdc", "-s", f"{lb}.ctl", "configure").stdout
        expect_undisturbed("reloading BIRD")

        drain = start_drain(lb)
        newcomers.welcome = newcomers.welcome - {"be1"}
        unit.reload()
        expect_undisturbed("reloading the unchanged file")
        expect(set(re.findall(r"Import withdraws: +(\d+)", ask_router(net, "protocols"))), {"0"},
               "the withdrawals of each session")

        unit.restart()
        wait_for_next_hops(net, [lb])
        expect_undisturbed("a restart in mid-drain")

    expect(states(lb), {"be1": "draining", "be2": "active", "be3": "active", "be4": "active"})
    expect_still_waiting(lb, drain)
    note(f"{newcomers.served} new clients served, and none lost")
