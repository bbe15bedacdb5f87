# SPDX-License-Identifier: GPL-2.0-only
"""Rows whose flows go through a stock server's whole handshake, and so are answered and assured."""

import json
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager

import balancers
import network
from measure import ROUNDS, Result, Trial, bytes_per_flow, kernel_memory
from network import Failure, Packet, run

SO_RCVBUFFORCE = 33
# Where a request has its source, its destination and its source port.
ENDS = {4: (slice(12, 16), slice(16, 20), slice(20, 22)), 6: (slice(8, 24), slice(24, 40), slice(40, 42))}
# The same, as "send -r" reads them.
REQUEST = struct.Struct("16s16s2s")
# So few that their handshakes end well within handshake-timeout.
HANDSHAKES_AT_ONCE = 20000
# Until work in the background has built, or freed, all that it will.
SETTLE_SECONDS = 5
# With these the flow table grows in the first round alone, and a sweep can spoil only one more.
ESTABLISHED_FLOWS = 7000
LARGE_TABLE_BITS = 20
# Only the first namespace may size conntrack's table.
HOST_SYSCTL = "nsenter", "-t", 1, "-n", "sysctl"
CONNTRACK = "net.netfilter.nf_conntrack"


class StockTrial(Trial):
    def set_up(self) -> None:
        self.requests = self.scratch / "requests"
        super().set_up()

    def send(self, count: int, kind: str = "", *options: object, mac: str = network.MAC) -> float:
        if (kind or self.row.packet) in ("answer", "reply") and self.requests.exists():
            options = (*options, "-r", self.requests)
        return super().send(count, kind, *options, mac=mac)

    def send_on(self, flows: range, *kinds: str) -> None:
        for kind in kinds:
            self.next_packet = flows.start
            self.send(len(flows), kind)

    def send_initials(self, flows: range) -> None:
        """Note how each flow leaves, since the balancer chooses its backend and its source."""
        with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as tap, \
                self.requests.open("ab") as requests:
            tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 4096 * len(flows))
            tap.bind(("to-backends", network.ETH_P_ALL))
            self.send_on(flows, "initial")
            while requests.tell() < REQUEST.size * flows.stop:
                try:
                    ip = tap.recv(1200)
                except BlockingIOError:
                    raise Failure("not every flow's Initial left") from None
                if len(ip) == 1200:
                    requests.write(REQUEST.pack(*(ip[end] for end in ENDS[self.row.family])))

    def shake_hands(self, all_flows: range) -> None:
        """Establish the next flows, whether or not they have sent an Initial before."""
        for first in range(0, len(all_flows), HANDSHAKES_AT_ONCE):
            flows = all_flows[first:first + HANDSHAKES_AT_ONCE]
            self.send_initials(flows)
            answered = network.packets_sent("to-clients")
            self.send_on(flows, "answer", "handshake", "short")
            if network.packets_sent("to-clients") - answered < len(flows):
                raise Failure("not every flow's answer left")
        if self.row.balancer == "qlb":
            self.check_established(all_flows.stop)

    def check_established(self, count: int) -> None:
        assured = run("conntrack", "-L", "-f", f"ipv{self.row.family}", "-u", "ASSURED").count("\n")
        if assured != count:
            raise Failure(f"{assured} of {count} flows are assured")

    def open_flows(self) -> None:
        if not self.row.new_flows:
            self.shake_hands(range(self.flows))

    def as_intended(self, n: int, packet: Packet) -> bool:
        client = network.first_client(self.row.family, n % self.flows)
        if self.row.packet == "reply":
            return super().as_intended(n, packet) and packet.destination == client
        source = network.SOURCE[self.row.family] if self.row.source_nat else client
        return super().as_intended(n, packet) and packet.source == source

    @contextmanager
    def accounting_for(self, packets: int) -> Iterator[None]:
        """IPVS sends its requests as the host's own, so no forward chain sees them."""
        def counted() -> int:
            listing = json.loads(run("nft", "-j", "list", "counter", "inet", "foreign", "seen"))
            return int(listing["nftables"][1]["counter"]["packets"])

        checked = self.row.chain and self.row.balancer == "qlb"
        before = counted() if checked else 0
        with super().accounting_for(packets):
            yield
        if checked and counted() - before != packets:
            raise Failure(f"the forward chain did not see all {packets} packets")

    def measure(self) -> Result:
        """A new flow's memory is what it takes in the end, once it is established."""
        if not self.row.new_flows:
            return super().measure()

        first = self.next_packet
        self.shake_hands(range(first))
        time.sleep(SETTLE_SECONDS)
        memory = kernel_memory()
        result = super().measure()
        # The rounds that only measured the sender opened no flows.
        unused, opened = self.next_packet, range(first, first + ROUNDS * self.packets)
        if self.row.conntrack and network.conntrack_count() < len(opened):
            raise Failure("conntrack did not keep the flows")
        self.shake_hands(opened)
        time.sleep(SETTLE_SECONDS)
        result.memory = bytes_per_flow(kernel_memory() - memory, len(opened))
        self.next_packet = unused
        return result


class LoadedTrial(StockTrial):
    """New flows among established ones, so that least-connections has unequal counts to compare."""

    def open_flows(self) -> None:
        flows = range(ESTABLISHED_FLOWS)
        if self.row.mode == "nat":
            self.shake_hands(flows)
        else:
            self.send_on(flows, "initial", "handshake", "short")
        # A large pool builds its table once new flows have cost enough without it.
        time.sleep(1)

    def measure(self) -> Result:
        result = Trial.measure(self)
        counted = [backend.get("connections") for backend in balancers.show()["backends"].values()]
        if None not in counted and sum(counted) != ESTABLISHED_FLOWS:
            raise Failure(f"{sum(counted)} of {ESTABLISHED_FLOWS} flows count as connections")
        return result


class CrowdedTrial(StockTrial):
    """Very many flows to one backend, on a host whose tables have been sized for them."""

    def create_network(self) -> None:
        run("modprobe", "nf_conntrack")
        self.old_sizes = run(*HOST_SYSCTL, *(f"{CONNTRACK}_{size}" for size in ("buckets", "max")))
        super().create_network()
        if self.row.balancer == "ipvs":
            # The previous namespace may hold the module until it is gone.
            time.sleep(SETTLE_SECONDS)
            run("modprobe", "-ra", "ip_vs_rr", "ip_vs")
            run("modprobe", "ip_vs", f"conn_tab_bits={LARGE_TABLE_BITS}")
        else:
            run(*HOST_SYSCTL, f"{CONNTRACK}_buckets={2 << LARGE_TABLE_BITS}",
                f"{CONNTRACK}_max={2 << LARGE_TABLE_BITS}")

    def close(self) -> None:
        if self.row.balancer == "ipvs":
            run("ipvsadm", "--clear")
            run("modprobe", "-ra", "ip_vs_rr", "ip_vs")
        else:
            run(network.QLBADM, "apply", "--force", "-", text="services: {}")
            run(*HOST_SYSCTL, "-p-", text=self.old_sizes)

    def send_initials(self, flows: range) -> None:
        """With one backend and no source NAT, the sender knows how to answer."""
        self.send_on(flows, "initial")

    def check_established(self, count: int) -> None:
        """Listing so many would take longer than making them."""

    def measure(self) -> Result:
        # By now a flow whose handshake did not end has expired.
        time.sleep(3 * SETTLE_SECONDS)
        result = super().measure()
        if (held := balancers.flows_held(self.row)) != self.flows:
            raise Failure(f"{held} of {self.flows} flows are in the table")
        return result
