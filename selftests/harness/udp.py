# SPDX-License-Identifier: GPL-2.0-only
"""What a UDP socket can do besides send and receive, in either family."""

import select
import socket
import struct
from collections import namedtuple

from .checks import PATIENCE

UDP_SEGMENT = 103
# For mtu_discover: never fragment, and ignore what is known of the path.
PMTUDISC_PROBE = 3
_OPTIONS = {
    "ttl": (socket.IP_TTL, socket.IPV6_UNICAST_HOPS),
    "tos": (socket.IP_TOS, socket.IPV6_TCLASS),
    "report_ttl": (12, socket.IPV6_RECVHOPLIMIT),
    "report_tos": (socket.IP_RECVTOS, socket.IPV6_RECVTCLASS),
    "report_errors": (11, 25),
    "mtu_discover": (10, 23),
}

# `destination` and `data` are those of the packet that the error quotes.
IcmpError = namedtuple("IcmpError", "errno mtu destination data")


def set_options(sock, **options):
    ipv6 = sock.family == socket.AF_INET6
    for name, value in options.items():
        sock.setsockopt(socket.IPPROTO_IPV6 if ipv6 else socket.IPPROTO_IP, _OPTIONS[name][ipv6],
                        value)
    return sock


def name(sock):
    return sock.getsockname()[:2]


def send_batch(sock, datagrams, destination):
    """Send datagrams of one size, but for the last, as a single GSO packet."""
    size = struct.pack("H", len(datagrams[0]))
    sock.sendmsg(datagrams, [(socket.SOL_UDP, UDP_SEGMENT, size)], 0, destination)


def has_error(sock, timeout=0):
    poll = select.poll()
    poll.register(sock, select.POLLERR)
    return bool(poll.poll(1000 * timeout))


def read_error(sock):
    assert has_error(sock, PATIENCE), f"no ICMP error reached {name(sock)}"
    data, ancillary, _, destination = sock.recvmsg(2048, 512, socket.MSG_ERRQUEUE)
    errno, mtu = struct.unpack_from("I4xI", ancillary[-1][2])
    return IcmpError(errno, mtu, destination[:2], data)


def is_readable(sock):
    return bool(select.select([sock], [], [], 0)[0])
