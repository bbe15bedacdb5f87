#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""An aioquic server with random CIDs, each published to every balancer before it is issued."""

import asyncio
import os
import shlex
import subprocess
import sys
import time

import name_server

BATCH = 256


class Publisher:
    """Publishes in batches, so that few handshakes wait for a balancer.

    An entry is not renewed. A CID is issued within the first half of its TTL,
    so choose a TTL of twice the longest connection.
    """

    def __init__(self, commands: list[list[str]], length: int, ttl: int) -> None:
        self.commands = commands
        self.length = length
        self.ttl = ttl
        self.stock: list[bytes] = []
        self.stale_at = 0.0

    def restock(self) -> None:
        stale_at = time.monotonic() + self.ttl / 2
        cids = [os.urandom(self.length) for _ in range(BATCH)]
        lines = "".join(f"{cid.hex()}\n" for cid in cids)
        for command in self.commands:
            # qlbadm returns once the entries are in force.
            subprocess.run(command, input=lines, text=True, stdout=subprocess.DEVNULL,
                           timeout=30, check=True)
        self.stock, self.stale_at = cids, stale_at

    def mint(self) -> bytes:
        if not self.stock or time.monotonic() > self.stale_at:
            self.restock()
        return self.stock.pop()


def main() -> None:
    parser = name_server.argument_parser(__doc__)
    parser.add_argument("--qlbadm", required=True, action="append", type=shlex.split,
                        metavar="COMMAND", help="for each balancer, such as 'ssh lb1 qlbadm'")
    parser.add_argument("--service", required=True, help="in which --name is a backend")
    parser.add_argument("--cid-length", type=int, default=16, help="the cid-table's length")
    parser.add_argument("--ttl", type=int, default=3600, metavar="SECONDS")
    options = parser.parse_args()

    publish = ["cid", "publish", options.service, "--backend", options.name,
               "--ttl", f"{options.ttl}s"]
    publisher = Publisher([qlbadm + publish for qlbadm in options.qlbadm],
                          options.cid_length, options.ttl)
    try:
        publisher.restock()
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(f"cannot publish: {error}")
    asyncio.run(name_server.run(options, publisher.mint, options.cid_length))


if __name__ == "__main__":
    main()
