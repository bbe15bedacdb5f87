# SPDX-License-Identifier: GPL-2.0-only
"""Datagrams that look like QUIC to a balancer. Their contents are random, so each is unique."""

import os

V1, V2, UNKNOWN_VERSION = 0x00000001, 0x6b3343cf, 0x1a2a3a4a
VERSIONS = (V1, V2)
INITIAL, ZERO_RTT, HANDSHAKE = range(3)
FIXED_BIT = 0x40


def unroutable(length=17):
    """Return a CID with config ID 7, which QUIC-LB never decodes."""
    return b"\xe7" + os.urandom(length - 1)


def short(dcid=None, size=64):
    header = bytes([FIXED_BIT]) + (dcid or unroutable())
    return header + os.urandom(size - len(header))


def long(kind, dcid=None, size=100, version=V1, scid=b"client"):
    dcid = unroutable() if dcid is None else dcid
    type_bits = kind + 1 if version == V2 else kind
    header = (bytes([0x80 | FIXED_BIT | type_bits << 4]) + version.to_bytes(4, "big") +
              bytes([len(dcid)]) + dcid + bytes([len(scid)]) + scid)
    if kind == INITIAL:
        header += b"\0"
    length = size - len(header) - 2
    return header + (0x4000 | length).to_bytes(2, "big") + os.urandom(length)


def initial(dcid=None, size=1200, **fields):
    return long(INITIAL, dcid, size, **fields)


def zero_rtt(dcid=None, **fields):
    return long(ZERO_RTT, dcid, **fields)


def handshake(dcid=None, **fields):
    return long(HANDSHAKE, dcid, **fields)


def greased(datagram):
    return bytes([datagram[0] & ~FIXED_BIT]) + datagram[1:]
