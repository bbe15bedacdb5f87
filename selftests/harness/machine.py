# SPDX-License-Identifier: GPL-2.0-only
"""What all namespaces share. A scenario that changes any of it must be exclusive."""

import contextlib
import os
import re
from pathlib import Path

from . import linux
from .checks import Skip

# Opened by the runner, before any scenario leaves it.
_initial_namespace = os.open("/proc/self/ns/net", os.O_RDONLY)


def _open_as_host(path, mode):
    with open("/proc/thread-self/ns/net") as ours:
        os.setns(_initial_namespace, os.CLONE_NEWNET)
        try:
            return open(path, mode)
        except FileNotFoundError:
            raise Skip(f"needs {path}") from None
        finally:
            os.setns(ours.fileno(), os.CLONE_NEWNET)


@contextlib.contextmanager
def setting(path, value):
    """Change a file of /proc/sys or debugfs, as the host sees it, for a while."""
    def write(text):
        with _open_as_host(path, "w") as file:
            file.write(text)

    with _open_as_host(path, "r") as file:
        old = file.read()
    write(str(value))
    try:
        yield
    finally:
        write(old)


def conntrack_max(entries):
    return setting("/proc/sys/net/netfilter/nf_conntrack_max", entries)


def kernel_memory():
    """Return the bytes in unreclaimable slabs, vmalloc and per-CPU areas."""
    sizes = re.findall(r"^(?:SUnreclaim|VmallocUsed|Percpu): +(\d+)",
                       Path("/proc/meminfo").read_text(), re.MULTILINE)
    return 1024 * sum(map(int, sizes))


@contextlib.contextmanager
def tracing(*events):
    """Yield a function that returns the lines that qlb's tracepoints have written."""
    os.makedirs("tracing", exist_ok=True)
    linux.mount("trace", "tracing", "tracefs", 0, None)
    instance = Path("tracing/instances/qlb-selftest")
    instance.mkdir(exist_ok=True)
    try:
        for event in events:
            (instance / "events/qlb" / event / "enable").write_text("1")
        yield lambda: re.findall(r"^[^#].*", (instance / "trace").read_text(), re.MULTILINE)
    finally:
        instance.rmdir()
