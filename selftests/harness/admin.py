# SPDX-License-Identifier: GPL-2.0-only
"""A small configuration, and checking what qlbadm makes of a command."""

from pathlib import Path

from .checks import expect
from .host import Host, write_key

SAMPLE = """\
services:
  web:
    listen: ["198.51.100.1:443", "[2001:db8::1]:443"]
    cid-layouts:
      - {config-id: 0, server-id-length: 4, nonce-length: 12, key-file: web.key}
    backends:
      be1: {address: ["10.0.0.11:8443", "[fd00::11]:8443"], server-id: "0x5c1e0001"}
      be2: {address: ["10.0.0.12:8443", "[fd00::12]:8443"], server-id: "0x5c1e0002", weight: 2}
"""


def edited(old, new):
    assert old in SAMPLE
    return SAMPLE.replace(old, new, 1)


def with_setting(line):
    """Return the sample with one more of the service's settings, on line 4."""
    return edited("    cid-layouts:", f"    {line}\n    cid-layouts:")


def write_file(content, name="qlb.yaml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def sample_host(content=SAMPLE):
    host = Host("lb")
    write_key("web.key")
    host.qlbadm("apply", write_file(content))
    return host


def generation(host):
    return host.qlb.request("config-get")["generation"]


def expect_failure(host, command, status, *phrases, **options):
    result = host.qlbadm(*command.split(), check=False, **options)
    expect(result.returncode, status, f"the status of {command!r}, after {result.stderr!r}")
    for phrase in phrases:
        assert phrase in result.stderr, f"{command}: no {phrase!r} in {result.stderr!r}"
    return result


def add_owned(host, number=1):
    """Add a backend to the sample, as an autoscaler would."""
    host.qlbadm("backend", "add", "web", f"auto{number}", "--owner", "scaler",
                "--address", f"10.0.0.{20 + number}:8443,[fd00::{20 + number}]:8443",
                "--server-id", f"0x5c1e00{20 + number}")
