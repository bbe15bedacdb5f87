# SPDX-License-Identifier: GPL-2.0-only
"""Changes and faults under traffic, for a kernel with sanitizers."""

import contextlib
import itertools
import os
import subprocess
import time
from pathlib import Path

from harness import (Host, NetlinkError, Rig, Skip, cids, expect, inet, linux, machine, note,
                     scenario, wait_for, wire)
from harness.crowd import repeating
from harness.family import message
from harness.links import Injector
from harness.mutation import seeded
from harness.network import FORWARDING, FRONT, VIPS

PAUSE_US = 20000
BALANCER_MAC = bytes.fromhex("020000000001")
WEB = {"service": "web"}
KEY = bytes(16)
SOURCES = {"ipv4": ("172.16.0.1", 40000), "ipv6": ("3fff::1", 40000)}


def sink(number, port=8443):
    return {**WEB, "name": f"sink{number}", "server-id": bytes([0, 0, 0, number]),
            "address": [(f"10.128.0.{number}", port), (f"fd00:1::{number:x}", port)]}


def cid(number):
    return b"\x0c" + cids.four_pass(KEY, sink(number)["server-id"] + bytes(8))


def service(**settings):
    return {"name": "web", "listen": list(VIPS.values()), "listen-tcp": list(VIPS.values()),
            "handshake-timeout-ms": 500, "flow-timeout-ms": 500, **settings}


def layout(config_id, key):
    return {**WEB, "config-id": config_id, "server-id-length": 4, "nonce-length": 8, "key": key,
            "force": True}


def whole_change(settings, layouts, backends):
    """Return the requests that qlbadm apply would make."""
    return [("begin", {"replace": True}), ("service-set", service(**settings)),
            *(("layout-set", values) for values in layouts),
            *(("backend-new", values) for values in backends), ("commit", {"force": True})]


def start_traffic(injector, pause_us=PAUSE_US):
    """New tuples of both families arrive, one family on each of two CPUs."""
    datagrams = {"ipv4": wire.initial(bytes(13)) + wire.zero_rtt(bytes(13)),
                 "ipv6": wire.short(cid(2))}
    floods = [injector.flood(inet.udp(SOURCES[family], vip, datagrams[family]), 1 << 20, pause_us)
              for family, vip in VIPS.items()]
    for flood, cpu in zip(floods, itertools.cycle(sorted(os.sched_getaffinity(0)))):
        os.sched_setaffinity(flood.pid, {cpu})
    return floods


def busy_rig():
    rig = Rig(backends=1, applied=False)
    rig.sinks(0)
    return rig, start_traffic(rig.injector)


def check_recovery(rig, floods):
    expect([flood.poll() for flood in floods], [None, None], "the senders' status")
    for flood in floods:
        flood.stop()
    rig.apply("--force")
    rig.discard_arrivals()
    for _ in rig.families():
        rig.check_every_backend()


def random_change(rng):
    mode = rng.choice(("nat", "nat", "stateless-nat", "direct", "ipip", "gue", "handoff"))
    settings = {"mode": mode, "cid-table-length": rng.choice((8, 13)), "cid-table-learn": True,
                "bypass-guard": "lone-initial", "zero-rtt-packets": rng.randrange(1, 3)}
    if mode != "nat" and rng.getrandbits(1):
        settings["fast-path"] = True
    number, key = rng.randrange(1, 5), rng.choice((KEY, KEY, rng.randbytes(16)))
    return rng.choice((
        [("service-set", service(**settings))],
        [("backend-del", {**WEB, "name": f"sink{number}"})],
        [("begin", {}), ("backend-del", {**WEB, "name": f"sink{number}"}),
         ("backend-new", dict(sink(number, rng.randrange(1, 60000)),
                              state=rng.choice(("active", "active", "draining", "disabled")))),
         ("commit", {})],
        [("layout-set", layout(0, key))],
        [("health-set", {**WEB, "ttl-ms": 100, "report": [
            {"backend": f"sink{number}", "health": rng.choice(("healthy", "unhealthy"))}]})],
        whole_change(settings, [layout(0, key)], map(sink, range(1, number + 1))),
    ))


def conversations(router):
    """Requests routed by their CID, their replies, and ICMP errors about those."""
    for number in 1, 2:
        for (family, vip), backend in zip(VIPS.items(), sink(number)["address"]):
            client = SOURCES[family]
            yield inet.udp(client, vip, wire.short(cid(number)))
            yield inet.udp(backend, client, wire.short())
            yield inet.icmp_error(router.addr[family], vip[0], "too-big",
                                  inet.udp(vip, client, wire.short()))


@scenario(stress=True, timeout=900, count=(400, 1000), extended={"count": (1000,)})
def changes(count):
    def converse():
        injector.send(next(packets))
        time.sleep(PAUSE_US / 1e6)

    rig, floods = busy_rig()
    rng, qlb, injector = seeded(), rig.lb.qlb, rig.injector
    packets = itertools.cycle(conversations(rig.router))
    qlb.request("service-set", service())
    with repeating(converse):
        while qlb.request("config-get")["generation"] < count:
            for _ in range(50):
                for request in random_change(rng):
                    qlb.request(*request)
    counters = qlb.counters()
    note(f"{qlb.request('config-get')['generation']} changes while {counters['in-packets']} "
         "packets were routed")
    for counter in "routed.decoded", "routed.hashed", "out-packets", "events.icmp-forwarded":
        assert counters[counter], counters
    check_recovery(rig, floods)


def add_busy_service(host, mode):
    for request in whole_change(mode, [layout(0, KEY)], [sink(1), sink(2)]):
        host.qlb.request(*request)
    wait_for(lambda: host.qlb.dump("entry-get", WEB), "traffic")


@scenario(stress=True, exclusive=True, timeout=900, cycles=(12, 50), extended={"cycles": (50,)})
def lifecycle(cycles):
    """Each cycle loads the module, deletes a namespace under traffic, and unloads it."""
    if subprocess.call(["modprobe", "-qn", "qlb"]):
        raise Skip("modprobe could not load qlb again")
    router = Host("router")
    router.ip("link add out up type veth peer name feed", "link set feed up")
    modes = itertools.cycle(({"mode": "nat"}, {"mode": "gue", "fast-path": True},
                             {"mode": "stateless-nat"}))
    start_traffic(Injector(router, "out", BALANCER_MAC), 2 * PAUSE_US)

    def users():
        return int(Path("/sys/module/qlb/refcnt").read_text())

    for _ in range(cycles):
        host = Host("lb")
        host.sysctl(FORWARDING)
        router.ip(f"link add front link feed netns lb address {BALANCER_MAC.hex(':')} up "
                  "type macvlan")
        host.ip("link add sink up type dummy", "route add default dev sink",
                "route add ::/0 dev sink", *FRONT.join("sink", 1))
        add_busy_service(host, next(modes))
        assert users(), "a service must hold the module"
        host.delete()
        wait_for(lambda: not users(), "the module to be free")
        linux.delete_module("qlb", os.O_NONBLOCK)
        subprocess.check_call(["modprobe", "qlb"])


@contextlib.contextmanager
def failing_slabs():
    with machine.setting("/sys/kernel/debug/failslab/ignore-gfp-wait", "N"), \
            machine.setting("/sys/kernel/debug/failslab/verbose", 0):
        yield os.open("/proc/thread-self/fail-nth", os.O_RDWR)


@scenario(stress=True, exclusive=True, timeout=900, step=(5, 1), extended={"step": (1,)})
def allocation_failures(step):
    """An apply loses each of its allocations in turn, and takes effect whole or not at all."""
    rig, floods = busy_rig()
    old = whole_change({"mode": "stateless-nat"}, [layout(0, KEY)], [sink(1), sink(2)])
    new = whole_change({"cid-table-length": 13, "cid-table-learn": True, "zero-rtt-packets": 1},
                       [layout(1, KEY)], [sink(2, 1), sink(3)])
    messages = [message(*request) for request in new]
    qlb = rig.lb.qlb

    def state():
        return (qlb.service()["mode"], [item["config-id"] for item in qlb.dump("layout-get")],
                [(item["name"], item["address"]) for item in qlb.dump("backend-get")])

    def state_after(requests):
        for request in requests:
            qlb.request(*request)
        return state()

    after, before = state_after(new), state_after(old)
    with failing_slabs() as fail_nth:
        for nth in itertools.count(1, step):
            editor = rig.lb.open_qlb()
            os.write(fail_nth, str(nth).encode())
            try:
                for payload in messages:
                    editor.netlink.transact(editor.id, payload)
                refusal = None
            except OSError as error:
                refusal = error
            unspent = int(os.pread(fail_nth, 16, 0))
            os.write(fail_nth, b"0")
            editor.close()

            now = state()
            # Without an acknowledgement, the caller cannot know which it was.
            allowed = ([after] if not refusal else [before] if isinstance(refusal, NetlinkError)
                       else [before, after])
            assert now in allowed, f"allocation {nth}: {refusal!r} left {now}"
            if unspent:
                break
            if now == after:
                state_after(old)
    note(f"{nth // step} of about {nth} allocations were failed")
    assert nth > 20
    check_recovery(rig, floods)
