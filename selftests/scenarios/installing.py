# SPDX-License-Identifier: GPL-2.0-only
"""A failed build leaves the installed module, and qlbd runs by default.

DKMS is a stand-in here; "make check-install" has the real one, and systemd.
"""

import os
import re
import shutil
from pathlib import Path

from harness import TOP, Host, expect, linux, scenario

# Has qlb for kernels "running" and "next", and fails to build for $BROKEN.
DKMS = """#!/bin/sh
echo "$1" >>calls
case $1 in
build) [ "$4" != "$BROKEN" ] ;;
status) echo "qlb/0.old, next, x86_64: installed" ;;
esac
"""


def stand_in(name, script):
    """Return an environment whose PATH has it."""
    Path(name).write_text(script)
    Path(name).chmod(0o755)
    return os.environ | {"PATH": f"{os.getcwd()}:{os.environ['PATH']}"}


@scenario(needs=["make"])
def failed_build():
    host, env = Host("lb"), stand_in("dkms", DKMS)
    for folder in "module", "uapi/linux":
        os.makedirs(folder)
    for name, text in {"Makefile": f"include {TOP}/packaging/install.mk", "VERSION": "0.new",
                       "Kbuild": "", "dkms.conf": ""}.items():
        Path(name).write_text(text)
    for broken in "running", "next":
        result = host.run("make", "install-dkms", "KERNEL_RELEASE=running", "STAGE=stage",
                          "KERNELS_WITH_HEADERS=next", env=env | {"BROKEN": broken}, check=False)
        assert result.returncode and f"not build for Linux {broken}" in result.stderr, result
    expect(set(Path("calls").read_text().split()), {"build", "status"}, "what DKMS was told")


@scenario()
def failed_package_upgrade():
    host, env = Host("lb"), stand_in("depmod", "#!/bin/sh\n")
    for folder in "/lib/modules", "/var/lib":
        linux.mount("none", folder, "tmpfs", 0, None)

    def modules():
        return sorted((path.parts[3], path.read_text())
                      for path in Path("/lib/modules").rglob("qlb.ko*"))

    def build(version, *kernels):
        for kernel in kernels:
            os.makedirs(f"/lib/modules/{kernel}/updates/dkms")
            Path(f"/lib/modules/{kernel}/updates/dkms/qlb.ko.xz").write_text(version)

    def keep(action):
        host.run(TOP / "packaging/keep-module", action, env=env)

    def upgrade(version, *kernels):
        keep("save")
        for folder in Path("/lib/modules").glob("*/updates/dkms"):
            shutil.rmtree(folder)
        keep("clear")
        build(version, *kernels)
        keep("restore")
        return modules()

    build("1", "a", "b")
    expect(upgrade("2", "a"), [("a", "2"), ("b", "1")])
    expect(upgrade("3"), [("a", "2"), ("b", "1")])
    expect(upgrade("4", "a", "b"), [("a", "4"), ("b", "4")])
    upgrade("5")
    keep("forget")
    expect((modules(), os.listdir("/var/lib")), ([], []), "what removal leaves")


@scenario()
def checks_run_by_default():
    def lines(unit):
        return set((TOP / f"packaging/{unit}.service.in").read_text().splitlines())

    assert "Wants=qlbd.service" in lines("qlb")
    assert {"Restart=always", "StartLimitIntervalSec=0"} <= lines("qlbd")
    steps = (TOP / "README.md").read_text().partition("sudo apt install")[2].partition("```")[0]
    needed = re.findall(r"^ ([\w-]+-dev)\b", (TOP / "debian/control").read_text(), re.MULTILINE)
    assert needed
    expect(set(needed) - set(steps.split()), set(), "libraries that the README leaves out")
    assert re.search(r"systemctl enable --now .*\bqlbd\b", steps)
