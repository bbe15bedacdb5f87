# SPDX-License-Identifier: GPL-2.0-only
"""Watching what qlbd discovers, and DNS servers for it to ask."""

import contextlib
import http.client
import ipaddress
import json
import random
import signal
import socket
import struct
import threading
import time
from collections import Counter
from pathlib import Path

from .checks import PATIENCE, expect, wait_for
from .crowd import repeating
from .daemon import start_qlbd

RESOLVER = "127.0.0.1:5353"
# Only the lab's --kubernetes image has it.
CONSUL = "/opt/conda-forge/bin/consul"
# A check that a slow machine fails costs only time.
TOLERANT = {"fall": 100, "verify-moves": False}


def follow_dns(host, check="none", **settings):
    """Start qlbd. `check` is a kind or all of its settings, and the rest is for "discover"."""
    discover = {name.replace("_", "-"): value for name, value in settings.items()}
    check = check if isinstance(check, dict) else TOLERANT | {"check": check}
    return start_qlbd(host, **check, discover={"resolvers": RESOLVER} | discover)


def discovering(name="web.test", number=1, **settings):
    return {"listen": f"198.51.100.{number}:443", "discover": {"dns": name}} | settings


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


class SmallDns:
    """A resolver that can misbehave, on the host's loopback. Every TTL is 1 s.

    `zone` has, for each name, a list of addresses, a list of SRV records as (priority, weight,
    port, target), or one of SERVFAIL, REFUSED and SILENT. Other names do not exist. With
    `udp_limit`, an answer over UDP has only that many records and no mark of it, as Consul's has.
    """

    SERVFAIL, NXDOMAIN, REFUSED, SILENT = 2, 3, 5, -1
    A, AAAA, SRV = 1, 28, 33

    def __init__(self, host, zone, port=5353, tcp=True, udp_limit=None):
        self.zone, self.udp_limit, self.asked = zone, udp_limit, Counter()
        self._sockets = [host.udp(("127.0.0.1", port))]
        self._sockets += [host.tcp_server(("127.0.0.1", port))] if tcp else []
        self._stopped = False
        for server, serve in zip(self._sockets, (self._serve_udp, self._serve_tcp)):
            server.settimeout(None)
            threading.Thread(target=serve, args=[server], daemon=True).start()

    def stop(self):
        self._stopped = True
        for server in self._sockets:
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
            server.close()

    def await_rounds(self, name, count=2):
        """Wait until qlbd has had the time to act on what the zone now says."""
        # A round may ask over both TCP and UDP.
        asked = self.asked.copy()
        wait_for(lambda: any(self.asked[name, way] > asked[name, way] + count
                             for way in ("tcp", "udp")), f"more queries for {name}", 3 * PATIENCE)

    def _serve_udp(self, server):
        with contextlib.suppress(OSError):
            while (datagram := server.recvfrom(512)) and not self._stopped:
                if answer := self._answer(datagram[0], "udp"):
                    server.sendto(answer, datagram[1])

    def _serve_tcp(self, server):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._converse, args=[server.accept()[0]], daemon=True).start()

    def _converse(self, connection):
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as stream:
            while length := stream.read(2):
                if answer := self._answer(stream.read(int.from_bytes(length)), "tcp"):
                    connection.sendall(len(answer).to_bytes(2) + answer)

    def _record(self, item):
        if isinstance(item, str):
            address = ipaddress.ip_address(item)
            return self.A if address.version == 4 else self.AAAA, address.packed
        labels = [bytes([len(label)]) + label.encode() for label in item[3].split(".")]
        return self.SRV, struct.pack("!3H", *item[:3]) + b"".join(labels) + b"\0"

    def _answer(self, query, way):
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1:at + 1 + query[at]].decode().lower())
            at += 1 + query[at]
        name, kind = ".".join(labels), int.from_bytes(query[at + 1:at + 3])
        found = self.zone.get(name, self.NXDOMAIN)
        self.asked[name, way] += 1
        if found == self.SILENT:
            return None
        code, items = (found, []) if isinstance(found, int) else (0, found)
        records = [struct.pack("!3HIH", 0xc00c, kind, 1, 1, len(data)) + data
                   for own, data in map(self._record, items) if own == kind]
        random.shuffle(records)
        records = records[:self.udp_limit if way == "udp" else None]
        return (query[:2] + struct.pack("!5H", 0x8580 | code, 1, len(records), 0, 0) +
                query[12:at + 5] + b"".join(records))


class Consul:
    """A lone agent whose DNS has its default settings."""

    RESOLVER = "127.0.0.1:8600"
    PATIENCE = 180

    def __init__(self, host):
        self.host = host
        host.spawn("env", "CHECKPOINT_DISABLE=1", CONSUL, "agent", "-dev", "-log-level=warn")
        wait_for(self._has_leader, "Consul", self.PATIENCE)

    def _has_leader(self):
        with contextlib.suppress(OSError):
            return json.loads(self._request("GET", "status/leader"))

    def _request(self, method, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", 8500, self.PATIENCE)
        with self.host, contextlib.closing(connection):
            connection.request(method, f"/v1/{path}", body and json.dumps(body))
            response = connection.getresponse()
            text = response.read().decode()
        expect(response.status, 200, text)
        return text

    def register(self, service, instance, address, port):
        """With an empty address, Consul gives that of its agent."""
        self._request("PUT", "agent/service/register",
                      {"Name": service, "ID": instance, "Address": address, "Port": port})

    def deregister(self, instance):
        self._request("PUT", f"agent/service/deregister/{instance}")
