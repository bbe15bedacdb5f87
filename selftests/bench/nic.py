# SPDX-License-Identifier: GPL-2.0-only
"""Rows that go through a real driver: the virtio NICs of "lab run --bench".

    send -> source ==+== ingress -> balancer -> ingress again, or egress
                    hub

Nobody has the address to which the balancer forwards. Its NICs are polled by
threads of their own, whose run time is thus receiving, forwarding, sending and freeing.
"""

import functools
import os
import socket
from collections import Counter
from contextlib import AbstractContextManager
from pathlib import Path

import network
from measure import NOBODYS_MAC, ROUNDS, Result, Trial
from network import MAC, VIP, Failure, Packet, run

NICS = ["source", "ingress", "egress"]
BURST = 64
ROUTER = {4: "192.0.2.2", 6: "fd01::2"}


@functools.cache
def prepare_nics() -> list[str]:
    """Returns the IDs of the threads that poll the balancer's."""
    run("modprobe", "-a", "virtio_net", "nf_conntrack")
    # Between rows they are in the first process's namespace, which is the one that /sys shows.
    devices = sorted(Path("/sys/bus/virtio/devices").glob("*/net/*"))
    if len(devices) != len(NICS):
        raise Failure('this row needs the NICs of "lab run --bench"')
    for device in devices[1:]:
        (device / "threaded").write_text("1")
    run("nsenter", "-t", 1, "-n", "ip", "-batch", "-",
        text="".join(f"link set {device.name} name {name}\n" for device, name in zip(devices, NICS)))
    return [task.name for task in Path("/proc").glob("[0-9]*")
            if (task / "comm").read_text().startswith("napi/")]


class NicTrial(Trial):
    uncounted = BURST
    has_nics = False

    def create_network(self) -> None:
        self.threads = prepare_nics()
        self.exit = NICS[self.row.nics]
        self.sender_options = ["-b"]
        network.create("link set lo up\n")
        run("nsenter", "-t", 1, "-n", "ip", "-batch", "-",
            text="".join(f"link set {nic} netns {os.getpid()}\n" for nic in NICS))
        self.has_nics = True
        run("ip", "-batch", "-", text="\n".join([
            f"link set ingress address {MAC}",
            *(f"link set {nic} up" for nic in NICS[:1 + self.row.nics]),
            *(f"address add {address} dev ingress" for address in
              (f"{VIP[4]}/24", f"{VIP[6]}/64", "192.0.2.1/24", "fd01::1/64")),
            *(f"address add {address} dev {self.exit}" for address in ("10.0.0.1/24", "fd00::1/64")),
            *(f"route add default via {router}" for router in ROUTER.values()),
            *(f"neighbour add {host} lladdr {NOBODYS_MAC} dev ingress" for host in ROUTER.values()),
            *(f"neighbour add {host} lladdr {NOBODYS_MAC} dev {self.exit}"
              for host in [*self.backends, network.OTHER_HOST]), ""]))
        # A real NIC would have verified it.
        Path("/proc/sys/net/netfilter/nf_conntrack_checksum").write_text("0")

    def close(self) -> None:
        if self.has_nics:
            run("ip", "-batch", "-",
                text="".join(f"link set {nic} xdp off\nlink set {nic} netns 1\n" for nic in NICS))

    def capture(self) -> AbstractContextManager[list[Packet]]:
        return network.capture("source", socket.PACKET_OTHERHOST)

    def as_intended(self, n: int, packet: Packet) -> bool:
        wrapped = self.row.mode in ("ipip", "gue")
        return super().as_intended(n, packet) and (wrapped or packet.checksum_holds)

    def run_time(self) -> int:
        return sum(int(Path(f"/proc/{thread}/schedstat").read_text().split()[0])
                   for thread in self.threads)

    def timed_round(self) -> int:
        start = self.run_time()
        self.send(self.packets)
        return self.run_time() - start

    def samples(self, packets: int) -> Counter[int]:
        return self.sampled(packets, *(f"-t{thread}" for thread in self.threads))

    def measure(self) -> Result:
        with self.accounting_for(ROUNDS * self.packets):
            cost = min(self.timed_round() for _ in range(ROUNDS)) / self.packets
        return Result(cost=cost, rate=1e9 / cost, memory=None)
