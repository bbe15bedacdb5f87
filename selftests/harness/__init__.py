# SPDX-License-Identifier: GPL-2.0-only
"""What a scenario is written with. network.py has a drawing of the topology."""

from .checks import Skip, expect, note, wait_for
from .host import Host, endpoint, load_modules, write_key
from .netlink import NetlinkError
from .network import ALL_MODES, FAMILIES, FAST_MODES, MODES, Network
from .paths import HELPERS, QLBADM, TOP
from .registry import scenario
from .rig import Rig

__all__ = [
    "ALL_MODES", "FAMILIES", "FAST_MODES", "HELPERS", "MODES", "QLBADM", "TOP", "Host",
    "NetlinkError", "Network", "Rig", "Skip", "endpoint", "expect", "load_modules", "note",
    "scenario", "wait_for", "write_key",
]
