# SPDX-License-Identifier: GPL-2.0-only
"""Whole IP packets, for what a socket will not send."""

import socket
import struct

from .family import address_family

HEADER_SIZE = {"ipv4": 20, "ipv6": 40}
UDP_HEADER_SIZE = 8
DONT_FRAGMENT, MORE_FRAGMENTS = 0x4000, 0x2000
FIN, SYN, ACK = 0x01, 0x02, 0x10
# The type, code and next word of each ICMP error.
ICMP_ERRORS = {
    "ipv4": {"too-big": (3, 4, 1300), "unreachable": (3, 3, 0)},
    "ipv6": {"too-big": (2, 0, 1300), "unreachable": (1, 4, 0)},
}


def family_of(host):
    return "ipv6" if ":" in host else "ipv4"


def packed(host):
    return socket.inet_pton(address_family(host), host)


def checksum(data):
    return 0xffff - int.from_bytes(data + bytes(len(data) % 2), "big") % 0xffff


def _with_checksum(data, offset, prefix=b""):
    return data[:offset] + checksum(prefix + data).to_bytes(2, "big") + data[offset + 2:]


def _pseudo_header(source, destination, protocol, length):
    return packed(source) + packed(destination) + struct.pack("!HH", protocol, length)


def ip(source, destination, protocol, payload, options=b"", fragment=DONT_FRAGMENT):
    """In IPv6 the options go in a destination options header; six bytes fit both families."""
    addresses = packed(source) + packed(destination)
    if family_of(source) == "ipv6":
        if options:
            payload = bytes([protocol, len(options) // 8]) + options + payload
            protocol = socket.IPPROTO_DSTOPTS
        return struct.pack("!IHBB", 6 << 28, len(payload), protocol, 64) + addresses + payload
    options += bytes(-len(options) % 4)
    size = 20 + len(options)
    header = struct.pack("!BBHHHBBH", 0x40 | size // 4, 0, size + len(payload), 1, fragment, 64,
                         protocol, 0)
    return _with_checksum(header + addresses + options, 10) + payload


def udp_segment(source, destination, data, length=None, check=None):
    size = UDP_HEADER_SIZE + len(data)
    segment = struct.pack("!HHHH", source[1], destination[1], size if length is None else length,
                          check or 0) + data
    if check is not None:
        return segment
    return _with_checksum(segment, 6,
                          _pseudo_header(source[0], destination[0], socket.IPPROTO_UDP, size))


def udp(source, destination, data, options=b"", **fields):
    return ip(source[0], destination[0], socket.IPPROTO_UDP,
              udp_segment(source, destination, data, **fields), options)


def tcp_segment(source, destination, flags, sequence=1, acknowledged=0):
    segment = struct.pack("!HHIIBBHHH", source[1], destination[1], sequence, acknowledged, 5 << 4,
                          flags, 65535, 0, 0)
    prefix = _pseudo_header(source[0], destination[0], socket.IPPROTO_TCP, len(segment))
    return ip(source[0], destination[0], socket.IPPROTO_TCP, _with_checksum(segment, 16, prefix))


def tcp_syn(source, destination, flags=0):
    return tcp_segment(source, destination, SYN | flags)


def fragments(source, destination, data, size=512):
    segment, pieces = udp_segment(source, destination, data), []
    for offset in range(0, len(segment), size):
        piece, more = segment[offset:offset + size], offset + size < len(segment)
        if family_of(source[0]) == "ipv4":
            pieces.append(ip(source[0], destination[0], socket.IPPROTO_UDP, piece,
                             fragment=offset // 8 | more * MORE_FRAGMENTS))
        else:
            header = struct.pack("!BxHI", socket.IPPROTO_UDP, offset | more, 1)
            pieces.append(ip(source[0], destination[0], socket.IPPROTO_FRAGMENT, header + piece))
    return pieces


def icmp_error(source, destination, kind, quote):
    message = struct.pack("!BBxxI", *ICMP_ERRORS[family_of(source)][kind]) + quote
    if family_of(source) == "ipv4":
        return ip(source, destination, socket.IPPROTO_ICMP, _with_checksum(message, 2))
    prefix = _pseudo_header(source, destination, socket.IPPROTO_ICMPV6, len(message))
    return ip(source, destination, socket.IPPROTO_ICMPV6, _with_checksum(message, 2, prefix))
