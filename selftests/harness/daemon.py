# SPDX-License-Identifier: GPL-2.0-only
"""qlbd, run as its unit runs it: as nobody, with CAP_NET_ADMIN alone."""

import contextlib
import json
import shutil
from pathlib import Path

from .checks import PATIENCE, expect, wait_for
from .family import address_family
from .host import Host
from .paths import QLBD

METRICS = "127.0.0.1", 9742
UNPRIVILEGED = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
NET_ADMIN = [f"--{kind}=-all,+net_admin" for kind in ("inh-caps", "ambient-caps", "bounding-set")]


def lone_host():
    """A balancer whose backends are on its loopback ports."""
    host = Host("lb")
    host.ip("link set lo up")
    return host


def many_backends(count):
    """Each has a loopback address of its own, so one server on 0.0.0.0:8443 can be them all."""
    return {f"be{n}": {"address": f"127.1.{n // 250}.{n % 250 + 1}:8443"} for n in range(count)}


def start_qlbd(host, *wrapper, **settings):
    """Settings are the keys of qlbd.yaml; with none, there is no file."""
    # The checkout may be closed to other users.
    program = Path("qlbd").absolute()
    if not program.exists():
        shutil.copy(QLBD, program)
    Path("qlbd.yaml").write_text(json.dumps(settings))
    Path("qlbd.yaml").chmod(0o644)
    return host.spawn(*wrapper, *UNPRIVILEGED, *NET_ADMIN, program,
                      *(("--config", "qlbd.yaml") if settings else ()))


def await_verdicts(host, key, verdicts, service="web", timeout=PATIENCE):
    """Wait until the backends have {name: value} for a key, and return them all."""
    backends = {}

    def seen():
        backends.update(host.qlb.backends(service))
        return {name: backends[name].get(key) for name in verdicts}

    with contextlib.suppress(AssertionError):
        wait_for(lambda: seen() == verdicts, key, timeout)
        return backends
    expect(seen(), verdicts, f"{key} in {service}")
    return backends


def hashed_to(host, service="web", client="192.0.2.1"):
    """Return the backends that get any of 30 clients: all of a small pool."""
    return {host.qlb.request("explain", {"service": service, "client": (client, port)})["backend"]
            for port in range(1, 31)}


def http_get(host, address, path):
    """Return the status and the body."""
    with host.socket(address_family(address[0])) as connection:
        connection.connect(address)
        connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        head, _, body = connection.makefile("rb").read().decode().partition("\r\n\r\n")
    return int(head.split()[1]), body
