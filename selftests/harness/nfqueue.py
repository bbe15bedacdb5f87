# SPDX-License-Identifier: GPL-2.0-only
"""The user-space end of a netfilter queue."""

import struct

from .netlink import Netlink, attribute, attributes

NETLINK_NETFILTER, SUBSYSTEM = 12, 3 << 8
MSG_VERDICT, MSG_CONFIG = SUBSYSTEM | 1, SUBSYSTEM | 2
CFG_CMD, CFG_PARAMS, CMD_BIND, COPY_META = 1, 2, 1, 1
PACKET_HDR, VERDICT_HDR, ACCEPT = 1, 2, 1


class Queue:
    """Binds in the network namespace that is current when it is made."""

    def __init__(self, number):
        self._netlink = Netlink(NETLINK_NETFILTER)
        self._header = struct.pack("!xxH", number)
        self._netlink.transact(MSG_CONFIG, self._header +
                               attribute(CFG_CMD, struct.pack("!BxH", CMD_BIND, 0)) +
                               attribute(CFG_PARAMS, struct.pack("!IB", 0, COPY_META)))

    def accept(self):
        """Wait for a packet, and let it go on."""
        (_, message), = self._netlink.receive()
        packet_id = dict(attributes(message[4:]))[PACKET_HDR][:4]
        self._netlink.send(MSG_VERDICT, 0, self._header +
                           attribute(VERDICT_HDR, struct.pack("!I", ACCEPT) + packet_id))
