# SPDX-License-Identifier: GPL-2.0-only
"""Where the programs under test are."""

import shutil
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
HELPERS = TOP / "selftests/helpers"
QLBADM = shutil.which(TOP / "tools/qlbadm/qlbadm") or shutil.which("qlbadm")
