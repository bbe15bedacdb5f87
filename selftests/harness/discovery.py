# SPDX-License-Identifier: GPL-2.0-only
"""Watching what qlbd discovers, and a DNS server for it to ask."""

import contextlib
import signal
import time
from pathlib import Path

from .checks import PATIENCE, expect, wait_for
from .crowd import repeating

RESOLVER = "127.0.0.1:5353"
# A check that a slow machine fails costs only time.
TOLERANT = {"fall": 100, "verify-moves": False}


def states(host, service="web"):
    return {name: backend["state"] for name, backend in host.qlb.backends(service).items()}


def await_states(host, wanted, service="web", timeout=PATIENCE):
    """Wait until the service has just these {name: state}."""
    with contextlib.suppress(AssertionError):
        return wait_for(lambda: states(host, service) == wanted, "the backends", timeout)
    expect(states(host, service), wanted, f"the backends of {service}")


def await_source(host, stale, phrase="", service="web", timeout=PATIENCE):
    """Wait for a report on the source, and return its detail."""
    seen = {}

    def fits():
        found = host.qlb.service(service)
        seen.update(stale=bool(found.get("discovery-stale")), detail=found.get("discovery-detail", ""))
        return seen["stale"] == stale and phrase in seen["detail"]

    try:
        wait_for(fits, "the source", timeout)
    except AssertionError:
        expect(seen, {"stale": stale, "detail": phrase}, f"the source of {service}")
    return seen["detail"]


def migrating(crowd, move="migrate"):
    """Keep moving a crowd's connections, none of which may be lost. See repeating()."""
    def step():
        getattr(crowd, move)().expect_alive("a move")
        # Leave some processor time to the others.
        time.sleep(0.2)

    return repeating(step)


class Dnsmasq:
    """Serves the domain "test" with a TTL of 1 s. Options are its own, such as srv-host=..."""

    def __init__(self, host, hosts, *options):
        self.host, self.process = host, None
        self.set_hosts(hosts)
        self.start(*options)

    def start(self, *options):
        self.process = self.host.spawn(
            "dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts",
            "--listen-address=127.0.0.1", "--bind-interfaces", "--port=5353", "--local=/test/",
            "--local-ttl=1", "--log-queries", f"--addn-hosts={Path('hosts').absolute()}",
            *(f"--{option}" for option in options))
        self.process.wait_for_output("read .*hosts")

    def stop(self):
        self.process.stop()
        self.process = None

    def set_hosts(self, hosts):
        """Replace the {name: addresses}."""
        Path("hosts").write_text("".join(f"{address} {name}\n" for name, addresses in hosts.items()
                                         for address in addresses))
        if self.process:
            self.process.send_signal(signal.SIGHUP)

    def queries(self, name):
        return self.process.output().count(f"] {name} from")
