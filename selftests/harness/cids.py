# SPDX-License-Identifier: GPL-2.0-only
"""Mints CIDs without the product's codec, so that each checks the other."""

import ctypes
import hmac
import os

from .host import write_key

_nettle = ctypes.CDLL("libnettle.so.8")


def _aes(key, block):
    context, result = (ctypes.c_uint32 * 64)(), ctypes.create_string_buffer(16)
    _nettle.nettle_aes128_set_encrypt_key(context, key)
    _nettle.nettle_aes128_encrypt(context, ctypes.c_size_t(16), result, block)
    return result.raw


def four_pass(key, block):
    size = len(block)
    bits, half = 4 * size, (size + 1) // 2
    spare = 8 * half - bits
    left, right = divmod(int.from_bytes(block, "big"), 1 << bits)

    def mix(value, number):
        expanded = value.to_bytes(half, "big").ljust(14, b"\0") + bytes([size, number])
        return int.from_bytes(_aes(key, expanded)[:half], "big")

    for number in 1, 3:
        right ^= mix(left << spare, number) % (1 << bits)
        left ^= mix(right, number + 1) >> spare
    return (left << bits | right).to_bytes(size, "big")


def _read_key(path):
    with open(path) as file:
        return bytes.fromhex(file.read())


def quic_lb(config_id, server_id_length, nonce_length, keyed=True):
    """Return a layout as the configuration has it, with a new key."""
    secret = ({"key-file": str(write_key(f"{os.urandom(4).hex()}.key"))} if keyed
              else {"plaintext": True})
    return {"config-id": config_id, "server-id-length": server_id_length,
            "nonce-length": nonce_length, **secret}


def _mint_quic_lb(layout, server_id):
    block = server_id + os.urandom(layout["nonce-length"])
    if "key-file" in layout:
        block = (_aes if len(block) == 16 else four_pass)(_read_key(layout["key-file"]), block)
    return bytes([layout["config-id"] << 5 | len(block)]) + block


def _mint_mvfst(layout, server_id):
    version = layout["version"]
    if version == 1:
        return (1 << 22 | int.from_bytes(server_id, "big") << 6).to_bytes(3, "big") + os.urandom(5)
    return bytes([version << 6]) + server_id + os.urandom(7 - len(server_id))


def _mint_hmac(layout, server_id):
    head = bytes([layout["config-id"] << 6 | os.urandom(1)[0] >> 2]) + os.urandom(8)
    mask = hmac.digest(_read_key(layout["key-file"]), head, "sha256")
    return head + bytes(a ^ b for a, b in zip(server_id, mask)) + os.urandom(1)


_MINTERS = {
    "quic-lb": _mint_quic_lb,
    "aws-nlb": lambda _, server_id: b"\x10" + server_id + os.urandom(8),
    "msquic": lambda _, server_id: os.urandom(1) + server_id + os.urandom(9),
    "mvfst": _mint_mvfst,
    "hmac": _mint_hmac,
}


def mint(layout, server_id):
    """Both arguments are as the configuration has them."""
    return _MINTERS[layout.get("format", "quic-lb")](layout, bytes.fromhex(server_id[2:]))
