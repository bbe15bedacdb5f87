# SPDX-License-Identifier: GPL-2.0-only
"""Only the host's administrator can use the family, and not even they get a key back."""

import errno
import os

from harness import Host, NetlinkError, expect, scenario, write_key
from harness.family import Qlb, message, spec
from harness.netlink import NLM_F_DUMP
from harness.sandbox import in_child

NOBODY = 65534


def configured_host():
    host, key_file = Host("lb"), write_key("web.key")
    host.apply({"services": {"web": {
        "listen": "198.51.100.1:443",
        "cid-layouts": [{"server-id-length": 1, "nonce-length": 8, "key-file": key_file}],
        "backends": {"be1": {"address": "10.0.0.11:443", "server-id": "0x01"}}}}})
    return host, bytes.fromhex(key_file.read_text())


def everything_is_refused():
    qlb = Qlb()
    for name, operation in spec().operations.items():
        for kind, call in ("do", qlb.request), ("dump", qlb.dump):
            if kind in operation:
                with NetlinkError.expected(errno.EPERM):
                    call(name)


@scenario(core=True)
def unprivileged():
    host, _ = configured_host()
    before = host.qlb.request("config-get")

    def as_nobody():
        os.setuid(NOBODY)
        everything_is_refused()
        with NetlinkError.expected(errno.EPERM):
            Qlb().subscribe()

    def as_root_of_a_user_namespace():
        os.unshare(os.CLONE_NEWUSER)
        everything_is_refused()
        os.unshare(os.CLONE_NEWNET)
        everything_is_refused()

    with host:
        in_child(as_nobody)
        in_child(as_root_of_a_user_namespace)
    expect(host.qlb.request("config-get"), before)


@scenario()
def keys_stay_in():
    host, key = configured_host()
    replies = [reply for name, operation in spec().operations.items() if "dump" in operation
               for reply in host.qlb.netlink.transact(
                   host.qlb.id, message(name, {"name" if name == "service-get" else "service":
                                               "web"}), NLM_F_DUMP)]
    expect(len(replies), 4, "a service, a layout, a backend and its load")
    assert not any(key[n:n + 4] in reply for reply in replies for n in range(0, 16, 4))
    for command in ["show"], ["show", "--json"], ["save"]:
        assert key[:4].hex() not in host.qlbadm(*command).stdout
