# SPDX-License-Identifier: GPL-2.0-only
"""Changing the configuration over netlink: all or nothing, and in one namespace."""

import errno
import itertools
import json
import re
import signal
from collections import Counter

from harness import QLBADM, Host, NetlinkError, Rig, endpoint, expect, scenario, wait_for, wire
from harness.admin import generation
from harness.family import spec
from harness.network import FRONT, VIP_NETWORKS

LISTENER = "198.51.100.1", 443


def backend(number, **more):
    return {"service": "web", "name": f"b{number}",
            "address": (f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}", 443), **more}


def big_config(count, port=443):
    backends = {f"b{n}": {"address": endpoint((backend(n)["address"][0], port)),
                          "server-id": f"0x{n:08x}"} for n in range(1, count + 1)}
    layout = {"server-id-length": 4, "nonce-length": 8, "plaintext": True}
    return {"services": {"web": {"listen": endpoint(LISTENER), "cid-layouts": [layout],
                                 "backends": backends}}}


def names(host):
    return list(host.qlb.backends())


@scenario(core=True)
def drafts():
    host = Host("lb")
    host.apply(big_config(1))
    editor = host.open_qlb()

    editor.request("begin")
    editor.request("backend-new", backend(2))
    expect(names(host), ["b1"], "before the commit")
    editor.request("commit", {"check": True})
    expect(names(host), ["b1"], "after a check")

    editor.request("begin")
    editor.request("backend-new", backend(2))
    with NetlinkError.expected(errno.ENOENT):
        editor.request("backend-set", backend(9))
    for operation, values in ("backend-new", backend(3)), ("commit", {}):
        with NetlinkError.expected(errno.ECANCELED):
            editor.request(operation, values)
    expect(names(host), ["b1"], "after a failed edit")

    editor.request("begin")
    editor.request("backend-new", backend(2))
    host.qlb.request("backend-new", backend(3))
    with NetlinkError.expected(errno.EAGAIN):
        editor.request("commit")

    editor.request("begin", {"replace": True})
    editor.close()
    expect(names(host), ["b1", "b3"], "after the editor has gone")


@scenario(count=(10, 1000), extended={"count": (1000,)}, needs=["strace"], timeout=300)
def killed_midway(count):
    """qlbadm is killed before each of its sends in turn. Until the commit, nothing changes."""
    host = Host("lb")
    host.apply(big_config(count, 1))
    with open("new.json", "w") as file:
        json.dump(big_config(count, 2), file)

    def state():
        ports = re.findall(r"\b10\.0\.\d+\.\d+:(\d+)", host.qlbadm("save").stdout)
        return generation(host), Counter(map(int, ports))

    before = state()
    for send in itertools.count(1):
        result = host.run("strace", "--output=trace", "--trace=sendto", "--raw=sendto",
                          f"--inject=sendto:signal=KILL:when={send}", QLBADM, "apply", "new.json",
                          check=False)
        if state() != before:
            break
        expect(result.returncode, -signal.SIGKILL, f"qlbadm's status, after {result.stderr!r}")
    expect(state(), (before[0] + 1, {2: count}), f"the state after {send - 1} sends")
    assert send > 3, "an apply is at least a begin, edits and a commit"


@scenario()
def one_event():
    """A drain, an addition and a removal in one file are seen together; no change is not seen."""
    host = Host("lb")
    config = big_config(3)
    host.apply(config)
    watcher = host.open_qlb().subscribe()
    backends = config["services"]["web"]["backends"]
    backends["b3"]["state"] = "draining"
    backends["b4"] = {"address": "10.0.0.4:443"}
    del backends["b2"]
    for _ in range(2):
        host.apply(config)
    event, = watcher.events()
    expect(sorted((c["backend"], c["action"], c.get("state")) for c in event["change"]
                  if c["action"] != "added"),
           [("b2", "removed", None), ("b3", "changed", "draining")])
    expect([c["backend"] for c in event["change"] if c["action"] == "added"], ["b4"])
    expect(event["generation"], host.qlb.request("config-get")["generation"])

    host.apply(big_config(3000))
    event, = watcher.events()
    assert len(event["change"]) + event.get("omitted", 0) >= 2997


@scenario(core=True)
def namespaces():
    """Two namespaces serve one VIP differently, and one goes away with its service live."""
    rig = Rig(backends=2, balancers=2, applied=False)
    first, second = rig.balancers
    watcher = second.open_qlb().subscribe()
    for balancer, server in zip(rig.balancers, rig.backends):
        expect(balancer.qlb.dump("service-get") + watcher.events(), [], "another's state")
        balancer.apply({"services": {"web": dict(rig.service, backends={"be": server.config})}})

    for number, server in enumerate(rig.backends, 1):
        rig.router.ip(*FRONT.route(VIP_NETWORKS, number))
        for _ in rig.families():
            expect(rig.deliver(rig.socket(), wire.initial()).backend, server)
    for balancer in rig.balancers:
        expect(balancer.qlb.counters()["in-packets"], 2)

    first.delete()
    wait_for(lambda: "lb1" not in rig.router.read("/proc/thread-self/net/dev"), "lb1 to go")
    expect(rig.deliver(rig.socket(), wire.initial()).backend, rig.backends[1])


@scenario(timeout=600, extended=True)
def limits():
    host = Host("lb")
    limit = spec().constants
    assert limit["services-max"] >= 1024 and limit["backends-max"] >= 16384

    host.apply({"services": {f"s{n}": {"listen": endpoint((LISTENER[0], n + 1))}
                             for n in range(limit["services-max"])}})
    with NetlinkError.expected(errno.ENOSPC, errno.E2BIG):
        host.qlb.request("service-set", {"name": "extra", "listen": ("198.51.100.2", 443)})

    host.apply({"services": {}})
    with NetlinkError.expected(errno.ENOSPC, errno.E2BIG, errno.EINVAL):
        host.qlb.request("service-set", {"name": "web", "listen": [
            (LISTENER[0], port + 1) for port in range(limit["listeners-max"] + 1)]})

    config = big_config(limit["backends-max"])
    config["conntrack-zones"] = "1-65535"
    host.apply(config)
    answer = host.qlb.request("explain", {"service": "web", "cid": b"\0" + limit[
        "backends-max"].to_bytes(4, "big") + bytes(8)})
    expect(answer["owner"], f"b{limit['backends-max']}")
    with NetlinkError.expected(errno.ENOSPC, errno.E2BIG):
        host.qlb.request("backend-new", backend(1 << 16))
