# SPDX-License-Identifier: GPL-2.0-only
"""The CID layouts under test, and CIDs in each."""

import os
from dataclasses import dataclass
from pathlib import Path

from network import QLBADM, run

RANDOM_CID_LENGTH = 16


@dataclass(frozen=True)
class Layout:
    format: str
    server_id_length: int
    nonce_length: int
    key_length: int = 0


LAYOUTS = {
    "random": None,
    "one-byte": Layout("quic-lb", 1, 6),
    "plaintext": Layout("quic-lb", 4, 8),
    "four-pass": Layout("quic-lb", 4, 8, 16),
    "single-pass": Layout("quic-lb", 4, 12, 16),
    "hmac": Layout("hmac", 2, 8, 32),
}


def server_id(layout: Layout, backend: int) -> str:
    return f"0x{backend + 1:0{2 * layout.server_id_length}x}"


def key_file(layout: Layout, scratch: Path) -> Path:
    path = scratch / f"{layout.key_length}.key"
    if not path.exists():
        path.touch(0o600)
        path.write_text(os.urandom(layout.key_length).hex() + "\n")
    return path


def layout_config(layout: Layout, scratch: Path) -> dict[str, object]:
    config: dict[str, object] = {"format": layout.format}
    if layout.format == "quic-lb":
        config["server-id-length"] = layout.server_id_length
        config["nonce-length"] = layout.nonce_length
    if layout.key_length:
        config["key-file"] = str(key_file(layout, scratch))
    else:
        config["plaintext"] = True
    return config


def mint(layout: Layout, backend: int, count: int) -> list[bytes]:
    """The peers have no service to ask, and their CIDs need no key."""
    name = server_id(layout, backend)
    if not layout.key_length:
        start = b"\0" + bytes.fromhex(name[2:])
        return [start + os.urandom(layout.nonce_length) for _ in range(count)]
    lines = run(QLBADM, "cid", "encode", "bench", "--server-id", name, "--count", count)
    return [bytes.fromhex(line) for line in lines.split()]


def make_cids(layout: Layout | None, owners: list[int], count: int) -> list[bytes]:
    """CID n belongs to backend owners[n % len(owners)]. Random CIDs are unroutable."""
    if layout is None:
        return [b"\xff" + os.urandom(RANDOM_CID_LENGTH - 1) for _ in range(count)]
    by_owner = [mint(layout, owner, count // len(owners)) for owner in owners]
    return [cid for turn in zip(*by_owner) for cid in turn]
