# SPDX-License-Identifier: GPL-2.0-only
"""Seeded damage to valid input. QLB_SEED picks another seed."""

import os
import random

AWKWARD_BYTES = (0, 1, 7, 8, 20, 21, 0x3f, 0x40, 0x7f, 0x80, 0xc0, 0xff)


def seeded():
    seed = int(os.environ.get("QLB_SEED", 1))
    print(f"QLB_SEED={seed}")
    return random.Random(seed)


def mutated(rng, data, start=0, reach=120):
    """Change a few of the bytes after `start`, and sometimes cut the rest off."""
    data = bytearray(data)
    if len(data) <= start:
        return bytes(data)
    for _ in range(rng.randrange(1, 4)):
        position = rng.randrange(start, min(len(data), start + reach))
        data[position] = rng.choice(AWKWARD_BYTES) if rng.getrandbits(1) else rng.getrandbits(8)
    if not rng.randrange(4):
        del data[rng.randrange(start, min(len(data), start + reach)):]
    return bytes(data)
