# SPDX-License-Identifier: GPL-2.0-only
"""The CID layouts under test, and files of CIDs for the sender."""

import os
from dataclasses import dataclass
from pathlib import Path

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


def write_cids(path: Path, layout: Layout | None, owners: list[int], count: int) -> None:
    """CID n belongs to backend owners[n % len(owners)]. Random CIDs are unroutable."""
    if layout is None:
        cids = (b"\xff" + os.urandom(RANDOM_CID_LENGTH - 1) for _ in range(count))
        path.write_bytes(bytes([RANDOM_CID_LENGTH]) + b"".join(cids))
        return
    ids = [bytes.fromhex(server_id(layout, n)[2:]) for n in owners]
    path.write_bytes(bytes([1 + layout.server_id_length + layout.nonce_length]) + b"".join(b"\0" + ids[n % len(ids)] + os.urandom(layout.nonce_length) for n in range(count)))


def read_cids(path: Path) -> list[bytes]:
    data = path.read_bytes()
    return [data[at:at + data[0]] for at in range(1, len(data), data[0])]
