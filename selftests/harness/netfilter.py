# SPDX-License-Identifier: GPL-2.0-only
"""What conntrack(8) and nft(8) do, over netlink, for scenarios that cannot wait for a program."""

import errno
import socket
import struct
from collections import namedtuple

from .netlink import (NLA_F_NESTED, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, Netlink, NetlinkError,
                      attribute, attributes)

NETLINK_NETFILTER = 12
NLM_F_CREATE = 0x400
NFPROTO_INET = 1

CT_GET, CT_DELETE = 0x101, 0x102
CTA_TUPLE_ORIG, CTA_STATUS, CTA_ZONE = 1, 3, 18
CTA_TUPLE_IP, CTA_TUPLE_PROTO = 1, 2
CTA_IP_SRC = {socket.AF_INET: 1, socket.AF_INET6: 3}
CTA_PROTO_NUM, CTA_PROTO_SRC_PORT = 1, 2
IPS_DST_NAT = 1 << 5

BATCH_BEGIN, BATCH_END, NFTABLES = 0x10, 0x11, 10
NFT_NEWSETELEM, NFT_DELSETELEM, NFT_GETOBJ = 0xa0c, 0xa0e, 0xa13
NFTA_TABLE, NFTA_NAME, NFTA_ELEMENTS, NFTA_OBJ_TYPE, NFTA_OBJ_DATA = 1, 2, 3, 3, 4
NFTA_LIST_ELEM = NFTA_SET_ELEM_KEY = NFTA_DATA_VALUE = NFT_OBJECT_COUNTER = 1
NFTA_COUNTER_PACKETS = 2

# `key` is the message that names the entry to the kernel.
Entry = namedtuple("Entry", "protocol client dnat key")


def _header(family=socket.AF_UNSPEC, resource=0):
    return struct.pack("!BxH", family, resource)


def _nest(kind, payload):
    return attribute(kind | NLA_F_NESTED, payload)


def _names(table, name):
    return (_header(NFPROTO_INET) + attribute(NFTA_TABLE, table.encode() + b"\0") +
            attribute(NFTA_NAME, name.encode() + b"\0"))


def _entry(message):
    family, fields = message[0], dict(attributes(message[4:]))
    request = dict(attributes(fields[CTA_TUPLE_ORIG]))
    hosts, ports = (dict(attributes(request[part])) for part in (CTA_TUPLE_IP, CTA_TUPLE_PROTO))
    client = (socket.inet_ntop(family, hosts[CTA_IP_SRC[family]]),
              int.from_bytes(ports.get(CTA_PROTO_SRC_PORT, b""), "big"))
    key = _header(family) + _nest(CTA_TUPLE_ORIG, fields[CTA_TUPLE_ORIG])
    if CTA_ZONE in fields:
        key += attribute(CTA_ZONE, fields[CTA_ZONE])
    return Entry(ports[CTA_PROTO_NUM][0], client,
                 bool(int.from_bytes(fields[CTA_STATUS], "big") & IPS_DST_NAT), key)


class Netfilter:
    """One host's conntrack table, and the sets and counters of its inet tables."""

    def __init__(self, host):
        with host:
            self._netlink = Netlink(NETLINK_NETFILTER)

    def entries(self):
        return [_entry(message) for message in self._netlink.transact(CT_GET, _header(), NLM_F_DUMP)]

    def flush(self):
        self._netlink.transact(CT_DELETE, _header())

    def delete(self, client):
        """Delete the entries, in any zone, whose requests come from this address and port."""
        for entry in self.entries():
            if entry.client == client:
                try:
                    self._netlink.transact(CT_DELETE, entry.key)
                except NetlinkError as error:
                    if error.errno != errno.ENOENT:
                        raise

    def add_port(self, table, name, port):
        self._edit_set(NFT_NEWSETELEM, NLM_F_CREATE, table, name, port)

    def remove_port(self, table, name, port):
        self._edit_set(NFT_DELSETELEM, 0, table, name, port)

    def _edit_set(self, command, flags, table, name, port):
        """nftables takes changes only in a batch, all of which must be in one datagram."""
        def message(kind, flags, payload):
            return struct.pack("IHHII", 16 + len(payload), kind, NLM_F_REQUEST | flags, 1, 0) + payload

        key = _nest(NFTA_SET_ELEM_KEY, attribute(NFTA_DATA_VALUE, port.to_bytes(2, "big")))
        edit = _names(table, name) + _nest(NFTA_ELEMENTS, _nest(NFTA_LIST_ELEM, key))
        self._netlink.socket.send(message(BATCH_BEGIN, 0, _header(resource=NFTABLES)) +
                                  message(command, flags | NLM_F_ACK, edit) +
                                  message(BATCH_END, 0, _header(resource=NFTABLES)))
        self._netlink.replies()

    def packets(self, table, counter):
        kind = attribute(NFTA_OBJ_TYPE, NFT_OBJECT_COUNTER.to_bytes(4, "big"))
        message, = self._netlink.transact(NFT_GETOBJ, _names(table, counter) + kind)
        data = dict(attributes(message[4:]))[NFTA_OBJ_DATA]
        return int.from_bytes(dict(attributes(data))[NFTA_COUNTER_PACKETS], "big")
