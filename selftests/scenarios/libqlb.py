# SPDX-License-Identifier: GPL-2.0-only
"""libqlb by itself. The cases are in helpers/libqlb-units.c."""

import os

from harness import HELPERS, Host, scenario

CASES = [
    "mints-every-format", "nonces-never-repeat", "nonces-run-out",
    "plaintext-nonces-are-unrelated", "switches-key-and-layout", "reads-key-files-as-saved",
    "reads-server-id-from-environment", "refusals-name-the-cause", "steers-without-privilege",
    "takes-over-a-port",
]


@scenario(case=CASES)
def unit(case):
    # One case gives up root, and then reads key files here.
    os.umask(0o022)
    os.chmod(".", 0o755)
    host = Host("server")
    host.ip("link set lo up")
    host.run(HELPERS / "libqlb-units", case.replace("-", "_"))
