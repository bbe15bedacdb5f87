# SPDX-License-Identifier: GPL-2.0-only
"""Changing the configuration over netlink: all or nothing, and in one namespace."""

import errno
import itertools
import json
import re
import signal
import subprocess
from collections import Counter

from harness import (QLBADM, Host, NetlinkError, Rig, Skip, endpoint, expect, scenario, wait_for,
                     wire)
from harness.admin import generation, sample_host, with_setting
from harness.family import message, spec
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


def expect_refusal(qlb, operation, values, number, text):
    try:
        qlb.request(operation, values)
    except NetlinkError as error:
        expect((errno.errorcode[error.errno], error.strerror), (errno.errorcode[number], text),
               f"the refusal of {operation} {values}")
    else:
        raise AssertionError(f"{operation} {values} was accepted")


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


@scenario()
def too_many_drafts():
    host = Host("lb")
    host.apply(big_config(1))
    *editors, late = (host.open_qlb() for _ in range(17))
    for editor in editors:
        editor.request("begin")
    expect_refusal(late, "begin", {}, errno.ENOSPC, "too many changes are under way; try again")

    # Starting a draft again, and an edit without one, need no further place.
    editors[0].request("begin")
    late.request("backend-new", backend(2))
    editors[0].close()
    for operation, values in ("begin", {}), ("backend-new", backend(3)), ("commit", {}):
        late.request(operation, values)
    expect(names(host), ["b1", "b2", "b3"])


@scenario(exclusive=True)
def draft_outlives_the_module():
    """An open draft does not keep the module loaded, and the next module knows nothing of it."""
    if subprocess.call(["modprobe", "-qn", "qlb"]):
        raise Skip("modprobe could not load qlb again")
    host = Host("lb")
    editor = host.open_qlb()
    editor.request("begin")
    editor.request("service-set", {"name": "web", "listen": LISTENER})
    wait_for(lambda: not subprocess.call(["rmmod", "qlb"], stderr=subprocess.DEVNULL),
             "the module to be free")
    subprocess.check_call(["modprobe", "qlb"])
    with NetlinkError.expected(errno.EINVAL):
        editor.netlink.transact(host.qlb.id, message("commit", {}))
    expect(host.qlb.dump("service-get"), [])


@scenario()
def removing_what_is_not_running():
    host = Host("lb")
    host.apply(big_config(1))
    before, shop = generation(host), {"name": "shop"}
    host.qlb.request("service-del", shop)
    for operation, values in [("begin", {}), ("service-set", shop | {"listen": (LISTENER[0], 444)}),
                              ("backend-new", backend(2, service="shop")), ("service-del", shop),
                              ("service-del", shop), ("commit", {})]:
        host.qlb.request(operation, values)
    expect([service["name"] for service in host.qlb.dump("service-get")], ["web"])
    expect(generation(host), before, "the generation")


@scenario()
def layouts_with_one_config_id():
    def formats():
        return sorted(layout["format"] for layout in host.qlb.dump("layout-get"))

    host, layout = Host("lb"), {"service": "web", "config-id": 1}
    host.qlb.request("service-set", {"name": "web", "listen": LISTENER})
    host.qlb.request("layout-set", layout | {"server-id-length": 2, "nonce-length": 8})
    host.qlb.request("layout-set", layout | {"format": "hmac", "key": bytes(32)})
    expect_refusal(host.qlb, "layout-del", layout, errno.EINVAL,
                   "two layouts have this config-id; give the format too")
    expect(formats(), ["hmac", "quic-lb"])
    host.qlb.request("layout-del", layout | {"format": "hmac"})
    expect(formats(), ["quic-lb"])


def wrong_requests():
    """Return (operation, values, errno, message). In a list, only the last item is wrong."""
    web, too_long = {"service": "web"}, spec().constants["timeout-max"] + 1
    service, be1 = {"name": "web", "listen": LISTENER}, web | {"name": "be1"}
    layout = web | {"config-id": 1, "server-id-length": 2, "nonce-length": 8}
    mapping, ipv4 = {"cid": bytes(8), "backend": "be1"}, {"ipv4": bytes([10, 0, 0, 11]), "port": 1}
    pin = {"client": ("192.0.2.10", 1), "listener": LISTENER, "backend": "be1"}
    return [
        *(("service-set", service | {"cid-table-length": length}, errno.ERANGE, "must be 4 to 20")
          for length in (3, 21)),
        ("service-set", service | {"fast-path": True, "no-fast-path": True},
         errno.EINVAL, "fast-path and no-fast-path exclude each other"),
        ("service-set", service | {"slow-start-ms": too_long}, errno.ERANGE, "out of range"),
        ("service-set", service | {"mode": "direct", "listen-tcp": LISTENER},
         errno.EINVAL, "this mode does not change ports, so tcp-port must be the listener's"),
        ("service-set", service | {"mode": "gue", "listen": [LISTENER, ("10.0.0.11", 8443)]},
         errno.EADDRINUSE, "a backend's address cannot be a listener"),
        ("layout-set", layout | {"key": bytes(32)}, errno.EINVAL, "the key must be 16 bytes long"),
        ("layout-set", layout | {"format": "hmac", "key": bytes(16)},
         errno.EINVAL, "the key must be 32 bytes long"),
        *(("backend-set", be1 | {"address": [("fd00::11", 1), *addresses]}, errno.EINVAL, text)
          for addresses, text in [
              ([("fd00::13", 1)], "at most one for each family"),
              ([{"port": 1}], "an address is either IPv4 or IPv6"),
              ([ipv4 | {"ipv6": bytes(16)}], "an address is either IPv4 or IPv6"),
              ([ipv4 | {"last-port": 2}], "it takes no range of ports"),
              ([("10.0.0.11", 0)], "a backend's address needs a port in this mode"),
              ([], "the backend has no address in this listener's family")]),
        ("backend-set", be1 | {"preferred-address": ("224.0.0.1", 443)},
         errno.EINVAL, "not a unicast address"),
        ("backend-set", be1 | {"server-id": [b"\1", bytes(16)]}, errno.ERANGE, "at most 15 bytes"),
        ("backend-set", be1 | {"server-id": [bytes([n]) for n in range(17)]},
         errno.ENOSPC, "at most 16 for each backend"),
        ("cid-publish", web | {"mapping": [mapping, mapping | {"backend": "be2"}]},
         errno.EINVAL, "a disabled backend has no CIDs"),
        *(("cid-publish", web | {"mapping": [mapping, mapping | {"ttl-ms": ttl}]},
           errno.ERANGE, "a TTL must be 1 ms to 24 h") for ttl in (0, too_long)),
        *(("pin-add", web | {"pin": [pin, {key: pin[key] for key in pin if key != missing}]},
           errno.EINVAL, "a pin needs a client, a listener and a backend") for missing in pin),
        ("pin-add", {"service": "shop", "pin": [pin]}, errno.ENOENT, "no such service"),
        ("health-set", web | {"lease-ms": too_long, "ttl-ms": 600000,
                              "report": [{"backend": "be1", "health": "unhealthy"}]},
         errno.ERANGE, "a lease lasts at most 24 h"),
        ("explain", web | {"cid": bytes(21)}, errno.ERANGE, "a CID has at most 20 bytes"),
        *(("explain", web | {"client": pin["client"], "listener": listener},
           errno.EINVAL, "no such listener in the client's family")
          for listener in ((LISTENER[0], 444), ("2001:db8::1", 443))),
    ]


@scenario()
def refusals():
    """Each has its error and its message, and changes nothing."""
    def state():
        return (generation(host), host.qlb.dump("entry-get", {"service": "web"}),
                host.qlb.backends()["be1"]["health"])

    expect_refusal(Host("idle").qlb, "flow-add", {}, errno.ENOENT, "no service is running")
    host = sample_host(with_setting("cid-table: {length: 8}"))
    host.qlb.request("backend-set", {"service": "web", "name": "be1", "tcp-port": 80})
    host.qlb.request("backend-set", {"service": "web", "name": "be2", "state": "disabled"})
    before, saved = state(), host.qlbadm("save").stdout
    for operation, values, number, text in wrong_requests():
        expect_refusal(host.qlb, operation, values, number, text)
        expect(state(), before, f"the state after {text!r}")
    expect(host.qlbadm("save").stdout, saved, "the configuration")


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


@scenario(timeout=600, extended=True)
def no_room_for_an_owners_backend():
    """A file that is at the limit by itself is refused, and does not push that backend out."""
    host, most = Host("lb"), spec().constants["backends-max"]
    host.apply(big_config(1))
    host.qlb.request("backend-new", backend(1 << 16, owner="scaler"))
    error = host.apply(big_config(most) | {"conntrack-zones": "1-65535"}, check=False).stderr
    assert f"at most {most} backends in all" in error, error
    expect(names(host), ["b1", f"b{1 << 16}"])
