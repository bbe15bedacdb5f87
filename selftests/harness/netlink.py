# SPDX-License-Identifier: GPL-2.0-only
"""Bare netlink, for what YNL does not do: damaged messages, and netfilter's queues."""

import contextlib
import errno
import socket
import struct

from .checks import PATIENCE

NETLINK_GENERIC = 16
NLM_F_REQUEST, NLM_F_ACK, NLM_F_DUMP = 0x1, 0x4, 0x300
NLMSG_ERROR, NLMSG_DONE = 2, 3
NLA_F_NESTED, NLA_TYPE_MASK = 0x8000, 0x3fff
NLMSGERR_ATTR_MSG = 1
SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, NETLINK_CAP_ACK, NETLINK_EXT_ACK = 270, 1, 10, 11

_HEADER = struct.Struct("IHHII")
_ATTRIBUTE = struct.Struct("HH")


class NetlinkError(OSError):
    """A refusal; strerror is the kernel's extack text, if it gave any."""

    @staticmethod
    @contextlib.contextmanager
    def expected(*numbers):
        try:
            yield
        except OSError as error:
            if error.errno not in numbers:
                raise
        else:
            raise AssertionError(f"expected a refusal with {errno.errorcode[numbers[0]]}")


def attribute(kind, payload):
    return _ATTRIBUTE.pack(4 + len(payload), kind) + payload + bytes(-len(payload) % 4)


def attributes(data):
    offset = 0
    while offset < len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, offset)
        yield kind & NLA_TYPE_MASK, data[offset + 4:offset + length]
        offset += (length + 3) & ~3


class Netlink:
    """A socket in the network namespace that is current when it is made."""

    def __init__(self, protocol):
        self.socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
        self.socket.setsockopt(SOL_NETLINK, NETLINK_CAP_ACK, 1)
        self.socket.setsockopt(SOL_NETLINK, NETLINK_EXT_ACK, 1)
        self.socket.bind((0, 0))
        self.socket.settimeout(3 * PATIENCE)

    def join(self, group):
        self.socket.setsockopt(SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, group)

    def send(self, kind, flags, payload):
        self.socket.send(_HEADER.pack(_HEADER.size + len(payload), kind,
                                      NLM_F_REQUEST | flags, 1, 0) + payload)

    def receive(self):
        """Yield the type and payload of each message in one datagram."""
        data, offset = self.socket.recv(65536), 0
        while offset < len(data):
            length, kind = _HEADER.unpack_from(data, offset)[:2]
            yield kind, data[offset + _HEADER.size:offset + length]
            offset += (length + 3) & ~3

    def replies(self):
        """Return the payloads up to an acknowledgement or the end of a dump."""
        payloads = []
        while True:
            for kind, payload in self.receive():
                if kind not in (NLMSG_ERROR, NLMSG_DONE):
                    payloads.append(payload)
                    continue
                error = -struct.unpack_from("i", payload)[0]
                if not error:
                    return payloads
                extack = dict(attributes(payload[4 if kind == NLMSG_DONE else 20:]))
                raise NetlinkError(error, extack.get(NLMSGERR_ATTR_MSG, b"")[:-1].decode())

    def transact(self, kind, payload, flags=NLM_F_ACK):
        self.send(kind, flags, payload)
        return self.replies()
