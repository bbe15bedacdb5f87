# SPDX-License-Identifier: GPL-2.0-only
"""Sends a row's traffic, times it, and proves that it went the intended way."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import balancers
import network
from layouts import LAYOUTS, make_cids
from network import Failure
from rows import Row

SEND = Path(__file__).resolve().parent / "send"
FLOWS = 1000
ROUNDS = 3
WITNESSES = 8
NEW_FLOWS_PER_ROUND = 5000
NOBODYS_MAC = "02:00:00:00:00:99"

# MLD and the like also leave by the dummy devices.
STRAY_PACKETS = 10


@dataclass
class Result:
    cost: float  # nanoseconds, which are instructions in the lab, less the sender's
    rate: float  # packets per second from all senders
    memory: int | None  # bytes that each new flow takes


def kernel_memory() -> int:
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return (int(fields["Slab:"]) + int(fields["VmallocUsed:"])) * 1024


class Trial:
    """One row, set up in a fresh namespace."""

    def __init__(self, row: Row, scratch: Path, packets: int, senders: int) -> None:
        self.row = row
        self.cpus = sorted(os.sched_getaffinity(0))[:senders]
        self.packets = NEW_FLOWS_PER_ROUND // senders if row.new_flows else packets
        self.cid_file = scratch / "cids"
        self.backends = network.backend_addresses(row.backends, row.family)
        self.replier = self.backends[0]
        self.owners = list(range(0, row.backends, max(1, row.backends // FLOWS)))
        self.exit = "to-clients" if row.packet == "reply" else "to-backends"
        self.next_packet = 0

        network.create()
        balancers.set_up(row, scratch)
        unroutable = row.packet == "initial"
        cids = make_cids(None if unroutable else LAYOUTS[row.layout], self.owners,
                         min(self.packets * (ROUNDS + 1), 100 * FLOWS) if row.new_cids else FLOWS)
        self.cid_file.write_bytes(bytes([len(cids[0])]) + b"".join(cids))
        if row.rule == "published":
            balancers.publish(cids, row.backends)

        # Let the previous namespace's teardown finish.
        time.sleep(1)
        self.warm_up()

    def send(self, count: int, kind: str = "", mac: str = network.MAC, samples: str = "") -> float:
        """Each sender sends count packets on flows of its own. Returns nanoseconds."""
        row = self.row
        kind = kind or row.packet
        server, port = {
            "reply": (self.replier, network.BACKEND_PORT),
            "other": (network.OTHER_HOST, network.PORT),
        }.get(kind, (network.VIP[row.family], network.PORT))
        if row.checksum or row.family == 6:
            kind += "+checksum"
        flows = 1 << 15 if row.new_flows else FLOWS
        senders = [
            subprocess.Popen(
                [str(word) for word in
                 ["taskset", "-c", cpu, SEND, "source", mac, kind,
                  network.first_client(row.family, n * flows), server, port, self.cid_file,
                  flows, self.next_packet, count, samples] if word != ""],
                stdout=subprocess.PIPE, text=True)
            for n, cpu in enumerate(self.cpus)]
        outputs = [sender.communicate()[0] for sender in senders]
        if any(sender.returncode for sender in senders):
            raise Failure("the sender failed")
        self.next_packet += count
        return max(map(int, outputs))

    def warm_up(self) -> None:
        if self.row.rule == "pinned":
            self.send(FLOWS, "initial")
            if self.row.packet != "initial":
                self.send(FLOWS, "handshake")
        if self.row.packet == "reply":
            self.send(FLOWS, "short")
        cpus, self.cpus = self.cpus, self.cpus[:1]
        with network.capture(self.exit) as seen:
            self.send(WITNESSES)
        self.cpus = cpus
        if len(seen) != WITNESSES:
            raise Failure(f"{len(seen)} of the first {WITNESSES} packets left")
        for n, (source, destination, protocol) in enumerate(seen):
            if not self.as_intended(n, source, destination, protocol):
                raise Failure(f"packet {n} left as {source} > {destination}, protocol {protocol}")
        self.send(FLOWS)

    def as_intended(self, n: int, source: str, destination: str, protocol: int) -> bool:
        row = self.row
        if protocol != (socket.IPPROTO_IPIP if row.mode == "ipip" else socket.IPPROTO_UDP):
            return False
        if row.packet == "reply":
            return source == network.VIP[row.family]
        if row.packet == "other":
            return destination == network.OTHER_HOST
        if row.mode == "direct":
            return destination == network.VIP[row.family]
        if row.balancer == "ipvs" or row.rule in ("hashed", "pinned"):
            return destination in self.backends
        return destination == self.backends[self.owners[n % len(self.owners)]]

    @contextmanager
    def accounting_for(self, packets: int) -> Iterator[None]:
        by_rule = self.row.balancer == "qlb" and self.row.packet in ("short", "initial")
        routed = balancers.routed_by(self.row.rule) if by_rule else 0
        left = network.packets_sent(self.exit)
        yield
        left = network.packets_sent(self.exit) - left
        if not packets <= left <= packets + STRAY_PACKETS:
            raise Failure(f"{left} of {packets} packets left")
        if by_rule and (routed := balancers.routed_by(self.row.rule) - routed) != packets:
            raise Failure(f"{routed} of {packets} packets were {self.row.rule}")

    def measure(self) -> Result:
        """The best of a few rounds, less the same frames dropped on arrival."""
        total = ROUNDS * self.packets * len(self.cpus)
        with self.accounting_for(total):
            memory = kernel_memory()
            elapsed = min(self.send(self.packets) for _ in range(ROUNDS))
            time.sleep(0.1)
            memory = kernel_memory() - memory
        overhead = min(self.send(self.packets, mac=NOBODYS_MAC) for _ in range(ROUNDS - 1))
        return Result(cost=(elapsed - overhead) / self.packets,
                      rate=self.packets * len(self.cpus) / elapsed * 1e9,
                      memory=max(0, 10 * round(memory / total / 10)) if self.row.new_flows else None)
