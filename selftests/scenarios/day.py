# SPDX-License-Identifier: GPL-2.0-only
"""From IPVS to a rolled fleet, on one subnet, with unmodified nginx and clients that never pause.

    client --- router ---+----------+------+------+------+
                         lb         be1    be2    be3    be4

The servers share a reset key, so one packet at the wrong one could end a connection.
"""

import http.client
import signal
import ssl
import time
from collections import Counter

from harness import QLBADM, Network, endpoint, expect, note, scenario
from harness.admin import write_file
from harness.checks import PATIENCE
from harness.crowd import Crowd, repeating
from harness.daemon import await_verdicts, start_qlbd
from harness.network import BACK, DEFAULT, ROUTER, VIP_NETWORKS
from harness.servers import serve_stock, wait_for_ports

from .ipvs import masquerade_ipvs, start_ipvs
from .restart import Unit

SERVICE = "quic-198.51.100.1-443"


def one_subnet():
    """The balancer keeps one link, and is nobody's gateway."""
    net = Network(backends=4)
    net.vips = {"ipv4": net.vip}
    net.router.ip(*(f"route replace {network} dev back" for network in BACK.networks.values()),
                  *BACK.route(VIP_NETWORKS, 1))
    net.lb.ip("link del front")
    for host in net.lb, *net.backends:
        host.ip(*BACK.route(DEFAULT, ROUTER))
    return net


def name_of(backend):
    return f"be-{backend.addr['ipv4']}"


class Cohort:
    """Connections that stay until their own server closes them."""

    def __init__(self, net, backends):
        self.crowd, self.dismissed = Crowd(net).connect_to_all(2 * len(backends), backends), set()

    def visit(self):
        fates = self.crowd.get().fates()
        lost = [(owner, fate) for owner, fate in zip(self.crowd.owners, fates)
                if fate != "alive" and owner not in self.dismissed]
        expect(lost, [], "the connections that were lost")


class Traffic:
    """Each round, every busy cohort fetches a page, and so does a new client."""

    def __init__(self, net):
        self.busy, self.newcomer = [], Crowd(net)
        self.at_risk, self.served, self.turned_away = False, 0, 0

    def round(self):
        for cohort in list(self.busy):
            cohort.visit()
        if not self.newcomer.connect(1).lost():
            self.served += 1
        elif self.at_risk:
            self.at_risk = False
            self.turned_away += 1
        else:
            self.newcomer.expect_alive("connecting")
        # nginx closes a connection after 1,000 requests.
        time.sleep(0.3)

    def risking_a_handshake(self, step):
        """The one that is under way at the instant of a cut-over may fail."""
        self.at_risk = True
        return step()


class TcpClient:
    def __init__(self, net):
        plain = net.client.socket()
        plain.connect(net.vip)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        self.http = http.client.HTTPConnection(*net.vip)
        self.http.sock, self.http.auto_open = context.wrap_socket(plain), False
        self.owner = self.get()

    def get(self):
        try:
            self.http.request("GET", "/")
            return self.http.getresponse().read()
        except (OSError, http.client.HTTPException):
            return None

    def is_alive(self):
        return self.owner is not None and self.get() == self.owner


@scenario(needs=["ipvsadm", "nginx"], extended=True, timeout=400)
def from_ipvs():
    def expect_undisturbed(after):
        print(f"after {after}")
        another_round()
        for cohort in idle:
            cohort.visit()
        assert all(client.is_alive() for client in tcp), "a TCP connection was lost"

    def add_cohorts(backends):
        traffic.busy.append(Cohort(net, backends))
        idle.append(Cohort(net, backends))

    def roll(backend, meanwhile):
        name, old = name_of(backend), backend.server
        lb.qlbadm("backend", "drain", SERVICE, name)
        drain = lb.spawn(QLBADM, "backend", "drain", SERVICE, name, "--wait", "--quiet-for", "10s")
        expect_undisturbed(f"draining {backend}")
        meanwhile()
        expect(lb.qlb.backends(SERVICE)[name]["state"], "draining")

        for cohort in traffic.busy + idle:
            cohort.dismissed.add(backend.name)
        old.stop(signal.SIGQUIT)
        expect(drain.wait(3 * PATIENCE), 0, "the status of the drain")
        backend.server = backend.spawn(*old.args, cwd=backend.name)
        wait_for_ports([backend])
        lb.qlbadm("backend", "enable", SERVICE, name, "--wait", "--timeout", "60s")
        add_cohorts(net.backends)
        expect_undisturbed(f"rolling {backend}")

    def restart_unit():
        unit.restart()
        expect(sum(client.is_alive() for client in tcp), len(tcp), "the TCP connections that the restart kept")
        while tcp:
            tcp.pop().http.close()
        expect_undisturbed("a restart in mid-drain")

    net = one_subnet()
    lb, (*first, spare), unit = net.lb, net.backends, Unit(net.lb)
    serve_stock(net, "nginx-shared-key")
    start_ipvs(net, first)
    masquerade_ipvs(lb)
    traffic, idle = Traffic(net), []
    add_cohorts(first)
    tcp = [TcpClient(net) for _ in first]

    with repeating(traffic.round) as another_round:
        expect_undisturbed("a morning with IPVS")
        file = lb.qlbadm("import", "ipvs", "-", input=lb.run("ipvsadm-save", "-n").stdout).stdout
        file = file.replace("    backends:", "    source-nat: true\n    backends:")
        write_file(file)
        note(traffic.risking_a_handshake(unit.restart).stderr.strip())
        start_qlbd(lb)
        lb.run("ipvsadm", "--clear")
        lb.nft("flush ruleset")
        expect_undisturbed("the cut-over")
        traffic.at_risk = False
        await_verdicts(lb, "health", dict.fromkeys(map(name_of, first), "healthy"), SERVICE)

        lb.qlbadm("backend", "add", SERVICE, name_of(spare), "--address", endpoint(spare.listen),
                  "--wait", "--timeout", "60s")
        add_cohorts(net.backends)
        expect_undisturbed("scaling out")

        write_file(lb.qlbadm("save").stdout)
        unit.reload()
        expect_undisturbed("a reload")

        for backend in net.backends:
            roll(backend, restart_unit if backend is first[0] else lambda: None)

    fates = Counter(fate for cohort in traffic.busy + idle for fate in cohort.crowd.fates())
    note(f"QUIC connections at the end: {dict(fates)}; none ended before its server was stopped")
    note(f"{traffic.served} new clients served; handshakes cut by the cut-over: {traffic.turned_away}")
