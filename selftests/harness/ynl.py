# SPDX-License-Identifier: GPL-2.0-only
"""Loads the kernel's YNL library from a Linux 6.12 source tree."""

import sys

import yaml

from .paths import KERNEL_SOURCE

sys.path.append(str(KERNEL_SOURCE / "tools/net"))
try:
    from ynl.lib import ynl as library
except ModuleNotFoundError:
    print("KTAP version 1\n1..0 # SKIP set KSRC to a Linux 6.12 source tree, for its YNL library")
    sys.exit(4)

# YNL reads the spec with the parser that is written in Python, which takes an emulator seconds.
yaml.SafeLoader = yaml.CSafeLoader
# It also expects ASCII, but file names and health details are users' text.
library.NlAttr.as_strz = lambda attribute: attribute.raw[:-1].decode(errors="replace")
