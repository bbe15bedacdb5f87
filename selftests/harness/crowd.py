# SPDX-License-Identifier: GPL-2.0-only
"""Many real HTTP/3 connections at once, by way of ../crowd."""

import contextlib
import json
import subprocess
import threading
from collections import Counter

from .checks import PATIENCE, expect, wait_for
from .network import FAMILIES, FAST_MODES, MODES
from .paths import TOP
from .servers import DOWNLOAD, download_digest

# ngtcp2 ignores the replies of handoff mode, as RFC 9000 tells it to.
QUIC_MODES = tuple(mode for mode in MODES if mode != "handoff")
FAST_QUIC_MODES = tuple(mode for mode in FAST_MODES if mode != "handoff+fast")
# For a router, so that a client that moves may also change balancer.
HASH_PORTS = {f"net.{family}.fib_multipath_hash_policy": 1 for family in FAMILIES}


class Crowd:
    """An order returns once every connection has obeyed it or is lost.

    A connection is also lost if it is answered by another backend than at first.
    """

    def __init__(self, net, host=None):
        self._net = net
        self._process = (host or net.client).spawn(TOP / "selftests/crowd/crowd", text=True,
                                                   stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._addresses = 0
        self.connections = self.owners = []

    def _order(self, patience=PATIENCE, **order):
        print(json.dumps({"patience": patience, **order}), file=self._process.stdin, flush=True)
        report = self._process.stdout.readline()
        assert report, "crowd has died"
        self.connections = json.loads(report)
        return self

    def source(self, family, migrations=0):
        return self._net.client_address(self._addresses + migrations % 2, family)

    def connect(self, count, servers=None, preferred=False, empty_cid=False, **options):
        """Replace the connections by new ones, split evenly over {family: (host, port)}."""
        servers = servers or self._net.vips
        self._addresses += 2
        groups = [{"count": count // len(servers), "host": host, "port": port,
                   "preferred": preferred, "empty-cid": empty_cid,
                   "sources": [self.source(family), self.source(family, 1)]}
                  for family, (host, port) in servers.items()]
        self._order(open=groups, get="/", **options)
        self.owners = [connection["backend"] for connection in self.connections]
        return self

    def connect_to_all(self, count, backends):
        """Connect, again if chance leaves one of the backends without a connection."""
        names = {str(backend) for backend in backends}
        wait_for(lambda: names <= set(self.connect(count).expect_alive("connecting").owners),
                 f"connections to each of {sorted(names)}", 3 * PATIENCE)
        return self

    def close(self):
        self.owners = []
        return self._order(open=[])

    def get(self, **options):
        return self._order(get="/", **options)

    def migrate(self, **options):
        return self.get(move="migrate", **options)

    def rebind(self, **options):
        return self.get(move="rebind", **options)

    def start_download(self):
        self._order(get=DOWNLOAD, hold=True).expect_alive("the start of a download")
        assert not any(c["sha256"] for c in self.connections), "a download did not stall"
        return self

    def finish_download(self, **options):
        self._order(**options).expect_alive("a download")
        expect({c["sha256"] for c in self.connections}, {download_digest()}, "the downloads")
        return self

    def download(self):
        return self.finish_download(get=DOWNLOAD)

    def fates(self):
        """Return "alive" or the cause of death, for each connection."""
        def fate(connection, owner):
            if connection["error"]:
                return connection["error"]
            if connection["status"] != 200:
                return f"status {connection['status']}"
            return "alive" if connection["backend"] == owner else "changed backend"

        return [fate(*pair) for pair in zip(self.connections, self.owners)]

    def sources(self):
        """Return the (host, port) that each connection last sent from."""
        return [(c["source"], int(c["source-port"])) for c in self.connections]

    def lost(self):
        return sum(fate != "alive" for fate in self.fates())

    def expect_alive(self, after):
        assert self.owners, "there are no connections"
        expect(Counter(self.fates()), Counter(alive=len(self.owners)), f"after {after}")
        return self

    def expect_only_lost(self, backend, cause):
        assert str(backend) in self.owners, f"{backend} had no connection"
        expect(self.fates(), [cause if owner == str(backend) else "alive" for owner in self.owners],
               f"with {backend} gone")


def both_families(hosts, port):
    return {family: (hosts[family], port) for family in FAMILIES}


@contextlib.contextmanager
def repeating(step):
    """Repeat a step in the background. Yields a function that waits for a whole further one."""
    stop, failures, rounds = threading.Event(), [], []

    def loop():
        try:
            while not stop.is_set():
                rounds.append(step())
        except Exception as error:
            failures.append(error)

    def another_round():
        goal = len(rounds) + 2
        wait_for(lambda: failures or len(rounds) >= goal, "the load to go on", 3 * PATIENCE)
        if failures:
            raise failures[0]

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    yield another_round
    stop.set()
    thread.join()
    if failures:
        raise failures[0]
