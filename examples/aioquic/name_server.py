# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""An HTTP/3 server that answers with its name, and takes its CIDs from a function."""

import argparse
import asyncio
from collections.abc import Callable
from typing import Any

from aioquic.asyncio import QuicConnectionProtocol, serve
from aioquic.h3.connection import H3_ALPN, H3Connection
from aioquic.h3.events import HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.events import ProtocolNegotiated, QuicEvent

from routable_cids import use_cids


class Responder(QuicConnectionProtocol):
    def __init__(self, quic: QuicConnection, name: bytes) -> None:
        super().__init__(quic)
        self.name = name
        self.http: H3Connection | None = None

    def quic_event_received(self, event: QuicEvent) -> None:
        if isinstance(event, ProtocolNegotiated):
            self.http = H3Connection(self._quic)
        if self.http is None:
            return
        for request in self.http.handle_event(event):
            if isinstance(request, HeadersReceived) and b":method" in dict(request.headers):
                self.http.send_headers(request.stream_id,
                                       [(b":status", b"200"), (b"x-backend", self.name)])
                self.http.send_data(request.stream_id, self.name + b"\n", end_stream=True)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--listen", required=True, action="append", metavar="ADDRESS:PORT")
    parser.add_argument("--cert", required=True, help="the TLS certificate")
    parser.add_argument("--key", required=True, help="its private key")
    parser.add_argument("--name", required=True, help="named in each response")
    return parser


async def run(options: argparse.Namespace, mint: Callable[[], bytes], cid_length: int) -> None:
    configuration = QuicConfiguration(is_client=False, alpn_protocols=H3_ALPN,
                                      connection_id_length=cid_length)
    configuration.load_cert_chain(options.cert, options.key)

    def create_protocol(quic: QuicConnection, **_: Any) -> Responder:
        return Responder(use_cids(quic, mint), options.name.encode())

    for address in options.listen:
        host, _, port = address.rpartition(":")
        await serve(host.strip("[]"), int(port), configuration=configuration,
                    create_protocol=create_protocol)
    print("ready", flush=True)
    await asyncio.Future()
