# SPDX-License-Identifier: GPL-2.0-only
"""Sends a row's traffic, times it, and proves that it went the intended way."""

import os
import socket
import subprocess
import time
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import balancers
import network
from layouts import LAYOUTS, make_cids
from network import Failure, Packet
from rows import FLOWS, Row

SEND = Path(__file__).resolve().parent / "send"
ROUNDS = 3
WITNESSES = 8
NEW_FLOWS_PER_ROUND = 5000
# Enough that no round, nor a profile after them, meets a flow again.
NEW_FLOWS = 1 << 16
NOBODYS_MAC = "02:00:00:00:00:99"

# MLD and the like also leave by the dummy devices.
STRAY_PACKETS = 10


@dataclass
class Result:
    cost: float  # nanoseconds, which are instructions in the lab, less the sender's
    rate: float  # packets per second from all senders
    memory: int | None  # bytes that each new flow takes
    profile: list[tuple[str, float]] = field(default_factory=list)


def kernel_memory() -> int:
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return (int(fields["Slab:"]) + int(fields["VmallocUsed:"])) * 1024


def bytes_per_flow(growth: int, flows: int) -> int:
    return max(0, 10 * round(growth / flows / 10))


class Trial:
    """One row, set up in a fresh namespace."""

    # Packets that the device may have sent and not yet counted.
    uncounted = 0

    def __init__(self, row: Row, scratch: Path, packets: int, senders: int) -> None:
        self.row = row
        self.cpus = sorted(os.sched_getaffinity(0))[:senders]
        self.packets = NEW_FLOWS_PER_ROUND // senders if row.new_flows else packets
        self.flows = NEW_FLOWS if row.new_flows else row.flows
        self.cid_file = scratch / "cids"
        self.backends = network.backend_addresses(row.backends, row.family)
        self.replier = self.backends[0]
        self.owners = list(range(0, row.backends, max(1, row.backends // FLOWS)))
        self.exit = "to-clients" if row.packet == "reply" else "to-backends"
        self.scratch = scratch
        self.sender_options: list[object] = []
        self.next_packet = 0

    def create_network(self) -> None:
        network.create()

    def close(self) -> None:
        """The next row's namespace replaces this one."""
        balancers.tear_down(self.row)

    def set_up(self) -> None:
        row = self.row
        self.create_network()
        balancers.set_up(row, self.scratch)
        unroutable = row.packet == "initial" or row.balancer not in ("qlb", "nftables")
        cids = make_cids(None if unroutable else LAYOUTS[row.layout], self.owners,
                         min(self.packets * (ROUNDS + 1), 100 * FLOWS) if row.new_cids else FLOWS)
        self.cid_file.write_bytes(bytes([len(cids[0])]) + b"".join(cids))
        if row.rule == "published":
            balancers.publish(cids, row.backends)

        # Let the previous namespace's teardown finish.
        time.sleep(1)
        self.warm_up()

    def send(self, count: int, kind: str = "", *options: object, mac: str = network.MAC) -> float:
        """Each sender sends count packets on flows of its own. Returns nanoseconds."""
        row = self.row
        kind = kind or row.packet
        server, port = {
            "answer": (self.replier, network.BACKEND_PORT),
            "reply": (self.replier, network.BACKEND_PORT),
            "other": (network.OTHER_HOST, network.PORT),
        }.get(kind, (network.VIP[row.family], network.PORT))
        senders = [
            subprocess.Popen(
                [str(word) for word in
                 ["taskset", "-c", cpu, SEND, *self.sender_options, *options, "source", mac,
                  "short" if kind == "other" else kind,
                  network.first_client(row.family, n * self.flows), server, port, self.cid_file,
                  self.flows, self.next_packet, count]],
                stdout=subprocess.PIPE, text=True)
            for n, cpu in enumerate(self.cpus)]
        outputs = [sender.communicate()[0] for sender in senders]
        if any(sender.returncode for sender in senders):
            raise Failure("the sender failed")
        self.next_packet += count
        return max(map(int, outputs))

    def can_answer(self) -> bool:
        """Whether it is known which backend each flow has, and the sender can speak for it."""
        row = self.row
        return row.backends == 1 or row.rule == "decoded" and row.backends <= network.NEAR_BACKENDS

    def open_flows(self) -> None:
        row = self.row
        if row.rule == "pinned":
            self.send(FLOWS, "initial")
            if row.packet != "initial":
                self.send(FLOWS, "handshake")
        if row.new_flows or row.packet not in ("short", "reply"):
            return
        self.send(FLOWS, "short")
        if row.balancer == "qlb" and row.mode == "nat" and self.can_answer():
            self.send(FLOWS, "reply", "-s", row.backends)
            self.send(FLOWS, "short")

    def capture(self) -> AbstractContextManager[list[Packet]]:
        return network.capture(self.exit, socket.PACKET_OUTGOING)

    def warm_up(self) -> None:
        self.open_flows()
        self.send(FLOWS)
        cpus, self.cpus = self.cpus, self.cpus[:1]
        first = self.next_packet
        with self.capture() as seen:
            self.send(WITNESSES)
        self.cpus = cpus
        if len(seen) != WITNESSES:
            raise Failure(f"{len(seen)} of {WITNESSES} packets left")
        for n, packet in enumerate(seen, first):
            if not self.as_intended(n, packet):
                raise Failure(f"packet {n} left as {packet}")

    def as_intended(self, n: int, packet: Packet) -> bool:
        row = self.row
        source, destination, protocol, _ = packet
        if protocol != (socket.IPPROTO_IPIP if row.mode == "ipip" else socket.IPPROTO_UDP):
            return False
        if row.packet == "reply":
            return source == network.VIP[row.family]
        if row.packet == "other":
            return destination == network.OTHER_HOST
        if row.mode == "direct" or row.balancer == "xdp-tx":
            return destination == network.VIP[row.family]
        if row.balancer == "ipvs" or row.rule in ("hashed", "pinned"):
            return destination in self.backends
        return destination == self.backends[self.owners[n % len(self.owners)]]

    @contextmanager
    def accounting_for(self, packets: int) -> Iterator[None]:
        row = self.row
        before = balancers.counters() if row.balancer == "qlb" else Counter()
        left = network.packets_sent(self.exit)
        yield
        left = network.packets_sent(self.exit) - left
        counted = balancers.counters() - before if row.balancer == "qlb" else Counter()
        if not -self.uncounted <= left - packets <= self.uncounted + STRAY_PACKETS:
            raise Failure(f"{left} of {packets} packets left: {dict(counted)}")
        if row.balancer == "qlb" and row.packet in ("short", "initial") and \
                counted[f"routed.{row.rule}"] != packets:
            raise Failure(f"not all {packets} packets were {row.rule}: {dict(counted)}")
        # XDP passes one up now and then, to keep a neighbour fresh.
        if row.xdp and row.packet != "other" and \
                counted["xdp.served"] < packets - STRAY_PACKETS:
            raise Failure(f"XDP did not serve all {packets} packets: {dict(counted)}")

    def sampled(self, packets: int, *options: object, mac: str = network.MAC) -> Counter[int]:
        path = self.scratch / "samples"
        self.send(packets, "", "-p", path, *options, mac=mac)
        return Counter(array("Q", path.read_bytes()))

    def samples(self, packets: int) -> Counter[int]:
        """How often the timer found the balancer at each address."""
        samples = self.sampled(packets)
        samples.subtract(self.sampled(packets, mac=NOBODYS_MAC))
        return samples

    def measure(self) -> Result:
        """The best of a few rounds, less the same frames dropped on arrival."""
        total = ROUNDS * self.packets * len(self.cpus)
        with self.accounting_for(total):
            memory = kernel_memory()
            elapsed = min(self.send(self.packets) for _ in range(ROUNDS))
            time.sleep(0.1)
            memory = kernel_memory() - memory
        overhead = min(self.send(self.packets, mac=NOBODYS_MAC) for _ in range(ROUNDS))
        return Result(cost=(elapsed - overhead) / self.packets,
                      rate=self.packets * len(self.cpus) / elapsed * 1e9,
                      memory=bytes_per_flow(memory, total) if self.row.new_flows else None)
