# SPDX-License-Identifier: GPL-2.0-only
"""Where the programs under test are, in a checkout or beside an installed copy of the tests."""

import os
import shutil
from pathlib import Path

SELFTESTS = Path(__file__).resolve().parents[1]
# An installed copy brings what it needs of the checkout along, in "top".
TOP = SELFTESTS / "top" if (SELFTESTS / "top").is_dir() else SELFTESTS.parent
HELPERS = TOP / "selftests/helpers"
KERNEL_SOURCE = Path(os.environ.get("KSRC", TOP / "linux"))


def _tool(name):
    if tools := os.environ.get("QLB_TOOLS"):
        return shutil.which(Path(tools, name, name).absolute())
    return shutil.which(TOP / "tools" / name / name) or shutil.which(name)


QLBADM, QLBD = _tool("qlbadm"), _tool("qlbd")
