#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""An aioquic server with encrypted QUIC-LB connection IDs."""

import asyncio
from pathlib import Path

import name_server
from routable_cids import quic_lb_minter, server_id_from_address


def from_hex(text: str) -> bytes:
    return bytes.fromhex(text.strip().lower().removeprefix("0x"))


def read_server_id(text: str, length: int) -> bytes:
    address = text.removeprefix("from-address:")
    return from_hex(text) if address == text else server_id_from_address(address, length)


def main() -> None:
    parser = name_server.argument_parser(__doc__)
    parser.add_argument("--config-id", type=int, default=0)
    parser.add_argument("--server-id", required=True, help="0x and hex, or from-address:IP")
    parser.add_argument("--server-id-length", type=int, choices=range(1, 9), default=4,
                        help="the layout's, for from-address")
    parser.add_argument("--key-file", required=True, type=Path, help="the layout's key")
    options = parser.parse_args()
    try:
        key = from_hex(options.key_file.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        parser.error(f"--key-file: {error}")
    try:
        server_id = read_server_id(options.server_id, options.server_id_length)
    except ValueError as error:
        parser.error(f"--server-id: {error}")
    try:
        mint = quic_lb_minter(options.config_id, server_id, key)
    except ValueError as error:
        parser.error(str(error))
    asyncio.run(name_server.run(options, mint, 17))


if __name__ == "__main__":
    main()
