# SPDX-License-Identifier: GPL-2.0-only
"""The balancer's network, in a namespace that lasts until the next one is made.

    send -> source ==veth== ingress -> balancer -> to-backends (dummy)
                                                -> to-clients (dummy)
"""

import ctypes
import os
import socket
import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

QLBADM = Path(__file__).resolve().parents[2] / "tools/qlbadm/qlbadm"
CLONE_NEWNET = 0x40000000
ETH_P_ALL = 3
SOL_PACKET, PACKET_ADD_MEMBERSHIP, PACKET_MR_PROMISC = 263, 1, 1
MAC = "02:00:00:00:00:01"
VIP = {4: "198.51.100.1", 6: "2001:db8::1"}
FIRST_CLIENT = {4: "100.64.0.0", 6: "2001:db8:c::"}
PORT = 443
BACKEND_PORT = 8443
SOURCE = {4: "10.0.0.1", 6: "fd00::1"}  # what source NAT gives
OTHER_HOST = "10.0.0.200"
NEAR_BACKENDS = 100

SYSCTLS = {
    "ipv4/ip_forward": 1,
    "ipv4/conf/all/rp_filter": 0,
    "ipv4/conf/default/rp_filter": 0,
    "ipv4/conf/all/send_redirects": 0,
    "ipv4/conf/default/send_redirects": 0,
    "ipv6/conf/all/forwarding": 1,
    "ipv6/conf/default/accept_dad": 0,
    "ipv6/conf/default/addr_gen_mode": 1,
}

# A bridge passes its ports' greatest headroom on to a veth. Without that, frames
# would arrive with less than a driver leaves, and every tunnel would copy them.
LINKS = f"""
link set lo up
link add ingress address {MAC} type veth peer name source
link add to-backends up type dummy
link add to-clients up type dummy
link add headroom type bridge
link add roomy master headroom type gretap remote 192.0.2.9
link set source master headroom
link set ingress up
link set source up
address add {VIP[4]}/24 dev ingress
address add {VIP[6]}/64 dev ingress
address add {SOURCE[4]}/24 dev to-backends
address add {SOURCE[6]}/64 dev to-backends
address add 192.0.2.1/24 dev to-clients
route add 10.1.0.0/16 via 10.0.0.2
route add default via 192.0.2.2
route add ::/0 dev to-clients
"""


class Failure(Exception):
    """The row cannot be measured, or its packets went astray."""


def run(*command: object, text: str = "") -> str:
    done = subprocess.run([str(word) for word in command], input=text, text=True,
                          capture_output=True)
    if done.returncode:
        raise Failure(f"{command[0]}: {done.stderr.strip()}")
    return done.stdout


def create(links: str = LINKS) -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        raise Failure(f"no network namespace: {os.strerror(ctypes.get_errno())}")
    for name, value in SYSCTLS.items():
        Path("/proc/sys/net", name).write_text(str(value))
    run("ip", "-batch", "-", text=links)


def first_client(family: int, offset: int) -> str:
    return str(ip_address(FIRST_CLIENT[family]) + offset)


def backend_addresses(count: int, family: int) -> list[str]:
    """Large pools sit behind a router, as the neighbour table is small."""
    if family == 6:
        first = ip_address("fd00::11")
    else:
        first = ip_address("10.0.0.11" if count <= NEAR_BACKENDS else "10.1.0.1")
    return [str(first + n) for n in range(count)]


def endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def packets_sent(device: str) -> int:
    for line in Path("/proc/thread-self/net/dev").read_text().splitlines():
        name, _, counters = line.partition(":")
        if name.strip() == device:
            return int(counters.split()[9])
    raise Failure(f"{device} is gone")


def conntrack_count() -> int:
    path = Path("/proc/sys/net/netfilter/nf_conntrack_count")
    return int(path.read_text()) if path.exists() else 0


class Packet(NamedTuple):
    source: str
    destination: str
    protocol: int
    checksum_holds: bool


def parse(ip: bytes) -> Packet:
    source, destination, protocol, udp = ((ip[12:16], ip[16:20], ip[9], ip[20:]) if ip[0] >> 4 == 4
                                          else (ip[8:24], ip[24:40], ip[6], ip[40:]))
    # A number and the sum of its 16-bit words are equal modulo 0xffff.
    total = int.from_bytes(source + destination + udp, "big") + protocol + len(udp)
    return Packet(str(ip_address(source)), str(ip_address(destination)), protocol,
                  total % 0xffff == 0)


@contextmanager
def capture(device: str, direction: int) -> Iterator[list[Packet]]:
    """Afterwards holds each full-sized packet of a type such as PACKET_OUTGOING."""
    packets: list[Packet] = []
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as tap:
        tap.bind((device, ETH_P_ALL))
        tap.setsockopt(SOL_PACKET, PACKET_ADD_MEMBERSHIP,
                       struct.pack("iH10x", socket.if_nametoindex(device), PACKET_MR_PROMISC))
        yield packets
        while True:
            try:
                ip, link = tap.recvfrom(2000)
            except BlockingIOError:
                break
            if len(ip) >= 1200 and link[2] == direction:
                packets.append(parse(ip))
