# SPDX-License-Identifier: GPL-2.0-only
"""An aioquic client whose datagrams the scenario can hold back, copy and send itself.

aioquic is slow to import: declare the scenario with preload=["harness.visitor"],
and import this inside it.
"""

import select
import ssl
import time

from aioquic.h3.connection import H3Connection
from aioquic.h3.events import HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.events import ConnectionTerminated, StreamDataReceived

from .checks import PATIENCE

SERVER_CONTROL_STREAM = 3


class Visitor:
    def __init__(self, net, source, server, ticket=None, alpn=("h3",), empty_cid=False):
        self._client = net.client
        self.socket = net.client.udp((source, 0))
        self.tickets = []
        self.peer = None
        self.control_stream = b""
        self.responses = {}
        self._finished = set()
        self.quic = QuicConnection(
            configuration=QuicConfiguration(alpn_protocols=list(alpn), server_name="qlb.test",
                                            verify_mode=ssl.CERT_NONE, session_ticket=ticket,
                                            initial_rtt=0.333),
            session_ticket_handler=self.tickets.append)
        if empty_cid:
            # aioquic's own setting would empty the first destination CID too.
            self.quic.host_cid = self.quic._host_cids[0].cid = b""
            self.quic._local_initial_source_connection_id = b""
            self.quic.configuration.connection_id_length = 0
            self.quic._replenish_connection_ids = lambda: None
        self.quic.connect(server, time.monotonic())
        self._http = H3Connection(self.quic) if "h3" in alpn else None

    def flight(self):
        """Return the datagrams that are due, each with its destination, and send none."""
        return self.quic.datagrams_to_send(time.monotonic())

    def _send(self):
        for datagram, destination in self.flight():
            self.socket.sendto(datagram, destination)

    def _receive(self):
        datagram, sender = self.socket.recvfrom(2048)
        self.peer = sender[:2]
        self.quic.receive_datagram(datagram, self.peer, time.monotonic())

    def _handle_events(self):
        while event := self.quic.next_event():
            assert not isinstance(event, ConnectionTerminated), event
            if isinstance(event, StreamDataReceived) and event.stream_id == SERVER_CONTROL_STREAM:
                self.control_stream += event.data
            if isinstance(event, StreamDataReceived) and event.end_stream and not self._http:
                self._finished.add(event.stream_id)
            for message in self._http.handle_event(event) if self._http else ():
                if isinstance(message, HeadersReceived):
                    self.responses[message.stream_id] = {
                        name.decode(): value.decode() for name, value in message.headers}
                if message.stream_ended:
                    self._finished.add(message.stream_id)

    def run_until(self, condition, what, patience=PATIENCE):
        deadline = time.monotonic() + patience
        self._send()
        while not condition():
            assert time.monotonic() < deadline, f"aioquic waited in vain for {what}"
            pause = min(self.quic.get_timer(), deadline) - time.monotonic()
            if select.select([self.socket], [], [], max(pause, 0))[0]:
                while select.select([self.socket], [], [], 0)[0]:
                    self._receive()
            else:
                self.quic.handle_timer(time.monotonic())
            self._handle_events()
            self._send()

    def request(self, path="/"):
        stream = self.quic.get_next_available_stream_id()
        self._http.send_headers(stream, [(b":method", b"GET"), (b":scheme", b"https"),
                                         (b":authority", b"qlb.test"), (b":path", path.encode())],
                                end_stream=True)
        return stream

    def response(self, stream):
        self.run_until(lambda: stream in self._finished, "a response")
        assert self.responses[stream][":status"] == "200", self.responses[stream]
        return self.responses[stream]

    def get(self, path="/"):
        """Return the response's headers, once its body has arrived."""
        return self.response(self.request(path))

    def exchange(self, message, patience=PATIENCE):
        """Outside HTTP/3: send on a new stream, and wait for the end of the answer."""
        stream = self.quic.get_next_available_stream_id()
        self.quic.send_stream_data(stream, message, end_stream=True)
        self.run_until(lambda: stream in self._finished, "an answer", patience)

    def rebind(self, source=None, port=0):
        old = self.socket
        self.socket = self._client.udp((source or old.getsockname()[0], port))
        old.close()

    def migrate(self, source):
        self.run_until(lambda: self.quic._peer_cid_available, "a spare CID")
        self.quic.change_connection_id()
        self.rebind(source)

    def take_ticket(self):
        self.run_until(lambda: self.tickets, "a session ticket")
        self.close()
        return self.tickets[0]

    def close(self):
        self.quic.close()
        self._send()
        self.socket.close()
