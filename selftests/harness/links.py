# SPDX-License-Identifier: GPL-2.0-only
"""Putting packets on a link, and watching one."""

import os
import socket

from .inet import packed
from .paths import HELPERS

ETH_P_ALL, ETH_P_IP, ETH_P_IPV6 = 0x0003, 0x0800, 0x86dd


def _packet_socket(host, device, kind, protocol=0):
    made = host.socket(socket.AF_PACKET, kind, 0)
    made.bind((device, protocol))
    return made


def mac_address(host, device):
    with _packet_socket(host, device, socket.SOCK_RAW) as made:
        return made.getsockname()[4]


class Injector:
    """Hands IP packets to a neighbour as they are, past the host's own IP layer."""

    def __init__(self, host, device, neighbour_mac):
        self._host, self._device = host, device
        self._socket = _packet_socket(host, device, socket.SOCK_RAW)
        self._addresses = neighbour_mac + mac_address(host, device)

    def _frame(self, packet, family=None):
        ipv6 = family == "ipv6" if family else packet[0] >> 4 == 6
        return self._addresses + (ETH_P_IPV6 if ipv6 else ETH_P_IP).to_bytes(2, "big") + packet

    def send(self, packet, family=None):
        self._socket.send(self._frame(packet, family))

    def flood(self, packet, count, pause_us=0):
        """Start sending copies of a UDP or TCP packet, each from the next address or /64."""
        reader, writer = os.pipe()
        os.write(writer, self._frame(packet))
        process = self._host.spawn(HELPERS / "flood", self._device, count, pause_us, stdin=reader)
        os.close(reader)
        os.close(writer)
        return process


class Tap:
    def __init__(self, host, device):
        self._socket = _packet_socket(host, device, socket.SOCK_DGRAM, ETH_P_ALL)
        self._socket.setblocking(False)

    def packets(self):
        """Return the IP packets that have crossed the link since the last call."""
        packets = []
        while True:
            try:
                packet, link = self._socket.recvfrom(65536)
            except BlockingIOError:
                return packets
            if link[1] in (ETH_P_IP, ETH_P_IPV6):
                packets.append(packet)

    def carrying(self, data):
        return [packet for packet in self.packets() if data in packet]

    def mentioning(self, host):
        return self.carrying(packed(host))
