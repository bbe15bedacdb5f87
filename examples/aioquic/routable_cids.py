# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Routable connection IDs for an aioquic server.

    mint = quic_lb_minter(0, server_id, key)
    configuration.connection_id_length = 17
    await serve(host, port, configuration=configuration,
                create_protocol=lambda quic, **kw: YourProtocol(use_cids(quic, mint), **kw))
"""

import hashlib
import ipaddress
import itertools
import secrets
from collections.abc import Callable

from aioquic.quic.connection import QuicConnection
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes


def server_id_from_address(address: str, length: int) -> bytes:
    """The ID that "server-id: from-address" gives to the backend at this address."""
    parsed = ipaddress.ip_address(address)
    packed = (getattr(parsed, "ipv4_mapped", None) or parsed).packed
    whole = packed.rjust(32, b"\0") if len(packed) == 4 else hashlib.sha256(packed).digest()
    return whole[32 - length:]


def quic_lb_minter(config_id: int, server_id: bytes, key: bytes) -> Callable[[], bytes]:
    """For an encrypted layout whose server-id-length and nonce-length add up to 16."""
    if not (0 <= config_id <= 6 and 1 <= len(server_id) <= 8 and len(key) == 16):
        raise ValueError("need a config ID of 0 to 6, a server ID of 1 to 8 bytes and a 16-byte key")
    aes = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
    length = 16 - len(server_id)
    # A nonce must not repeat under one key, so count instead of drawing it.
    nonces = itertools.count(secrets.randbits(8 * length - 1))
    first_byte = bytes([config_id << 5 | 16])
    return lambda: first_byte + aes.update(server_id + next(nonces).to_bytes(length, "big"))


def use_cids(quic: QuicConnection, mint: Callable[[], bytes]) -> QuicConnection:
    """aioquic has no hook for this, so replace each CID that it draws before it is sent."""
    quic._host_cids[0].cid = quic.host_cid = quic._local_initial_source_connection_id = mint()
    draw_cids = quic._replenish_connection_ids

    def replenish() -> None:
        held = len(quic._host_cids)
        draw_cids()
        for new in quic._host_cids[held:]:
            new.cid = mint()

    setattr(quic, "_replenish_connection_ids", replenish)
    return quic
