# SPDX-License-Identifier: GPL-2.0-only
"""Changes and faults under traffic, for a kernel with sanitizers."""

import contextlib
import itertools
import os
import random
import socket
import subprocess
import time
from pathlib import Path

from harness import (Host, NetlinkError, Rig, Skip, cids, expect, inet, linux, machine, note,
                     scenario, wait_for, wire)
from harness.crowd import repeating
from harness.family import address_family, message
from harness.links import Injector
from harness.mutation import seeded
from harness.netlink import Netlink
from harness.network import BACKEND_PORT, FORWARDING, FRONT, VIPS

PAUSE_US = 20000
BALANCER_MAC = bytes.fromhex("020000000001")
WEB = {"service": "web"}
KEY = bytes(16)
SOURCES = {"ipv4": ("172.16.0.1", 40000), "ipv6": ("3fff::1", 40000)}
LISTED = {"ipv4": "10.0.1.1", "ipv6": "fd00:0:0:1::1"}
SOURCE_NAT = {"client": {}, "link": {"source-nat": True},
              "list": {"source-nat": True,
                       "source-nat-address": [(host, 0) for host in LISTED.values()]}}
NETLINK_NETFILTER, CONNTRACK_DELETE = 12, 0x102


def sink(number, port=8443):
    return {**WEB, "name": f"sink{number}", "server-id": bytes([0, 0, 0, number]),
            "address": [(f"10.128.0.{number}", port), (f"fd00:1::{number:x}", port)]}


def cid(number):
    return b"\x0c" + cids.four_pass(KEY, sink(number)["server-id"] + bytes(8))


def service(**settings):
    return {"name": "web", "listen": list(VIPS.values()), "listen-tcp": list(VIPS.values()),
            "handshake-timeout-ms": 500, "flow-timeout-ms": 500, **settings}


def with_range():
    """Return listeners for the usual port, and for a range that begins at the backends' own."""
    ranges = [{"ipv6" if ":" in host else "ipv4": inet.packed(host), "port": BACKEND_PORT,
               "last-port": BACKEND_PORT + 7} for host, _ in VIPS.values()]
    return dict.fromkeys(("listen", "listen-tcp"), [*VIPS.values(), *ranges])


def layout(config_id, key):
    return {**WEB, "config-id": config_id, "server-id-length": 4, "nonce-length": 8, "key": key,
            "force": True}


def whole_change(settings, layouts, backends):
    """Return the requests that qlbadm apply would make."""
    return [("begin", {"replace": True}), ("service-set", service(**settings)),
            *(("layout-set", values) for values in layouts),
            *(("backend-new", values) for values in backends), ("commit", {"force": True})]


def pinned_to_cpus(floods):
    for flood, cpu in zip(floods, itertools.cycle(sorted(os.sched_getaffinity(0)))):
        os.sched_setaffinity(flood.pid, {cpu})
    return floods


def start_traffic(injector, pause_us=PAUSE_US):
    """New tuples of both families arrive, one family on each of two CPUs."""
    datagrams = {"ipv4": wire.initial(bytes(13)) + wire.zero_rtt(bytes(13)),
                 "ipv6": wire.short(cid(2))}
    return pinned_to_cpus([
        injector.flood(inet.udp(SOURCES[family], vip, datagrams[family]), 1 << 20, pause_us)
        for family, vip in VIPS.items()])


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
    if rng.getrandbits(1):
        settings["fast-path"] = True
    if mode == "nat":
        settings |= rng.choice(list(SOURCE_NAT.values()))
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


class Talk:
    """A client that tries again and again, since any of its packets may meet a flush."""

    # An address that was used before might rightly keep the source that it had then.
    numbers = itertools.count()

    def __init__(self, rig, kind, listener, source, cid):
        self.address = rig.client_address(next(self.numbers), inet.family_of(listener[0]))
        self.rig, self.kind, self.listener, self.source = rig, kind, listener, source or self.address
        self.datagrams = itertools.chain([wire.initial(cid), wire.handshake(cid)],
                                         iter(lambda: wire.short(cid), None))
        # A UDP flow is on the fast path from its second answer on.
        self.answers_due = 4 if kind == socket.SOCK_DGRAM else 1
        self.connect()

    def connect(self):
        self.socket = self.rig.client.socket(address_family(self.listener[0]), self.kind)
        self.socket.setblocking(False)
        self.socket.bind((self.address, 0))
        self.socket.connect_ex(self.listener)

    def step(self):
        """Return whether it has had all its answers. Each tells the source that was seen."""
        try:
            if self.kind == socket.SOCK_DGRAM:
                self.socket.send(next(self.datagrams))
            if not (answer := self.socket.recv(100)):
                raise ConnectionResetError
        except BlockingIOError:
            pass
        except OSError:
            self.socket.close()
            self.connect()
        else:
            expect(answer.split()[1].decode(), self.source, f"the source for {self.listener}")
            self.answers_due -= 1
        return not self.answers_due


def answer_all(servers):
    """Answer with a short header that names the client, but not for ever under a flood."""
    def answer(client):
        return b"@" + bytes(20) + f" {client[0]} ".encode() + os.urandom(16)

    for server in servers:
        with contextlib.suppress(OSError):
            for _ in range(50):
                if server.type == socket.SOCK_DGRAM:
                    client = server.recvfrom(1)[1]
                    server.sendto(answer(client), client)
                else:
                    connection, client = server.accept()
                    with connection:
                        connection.send(answer(client))


def start_rivals(rig):
    """Two CPUs open the same new flows at about the same time, and one also sends SYNs."""
    initial = inet.udp(SOURCES["ipv4"], VIPS["ipv4"], wire.initial(bytes(13)))
    syn = inet.tcp_syn(SOURCES["ipv6"], (VIPS["ipv6"][0], BACKEND_PORT + 1))
    return pinned_to_cpus([rig.injector.flood(packet, 1 << 20, 2 * PAUSE_US)
                           for packet in (initial, initial, syn)])


@scenario(stress=True, timeout=900, rounds=(6, 60), extended={"rounds": (60,)})
def flows(rounds):
    """Real flows of each kind, while nat's small tables overflow, are flushed and are reloaded."""
    def disturb():
        limits = {"flow-limit": rng.choice((12, 24, 5000)), "pin-limit": rng.choice((4, 24, 5000)),
                  "handshake-timeout-ms": 2000, "flow-timeout-ms": rng.choice((2000, 60000))}
        for request in whole_change(settings | limits, [layout(0, KEY)], backends):
            qlb.request(*request)
        if rng.getrandbits(1):
            conntrack.transact(CONNTRACK_DELETE, bytes(4))
        time.sleep(5 * PAUSE_US / 1e6)

    def all_answered():
        answer_all(servers)
        talks[:] = [talk for talk in talks if not talk.step()]
        return not talks

    rig, rng = Rig(backends=2, applied=False), seeded()
    rig.lb.ip(*(f"address add {host} dev lo" for host in LISTED.values()))
    backends = [sink(be.number) | {"address": list(be.listens.values())} for be in rig.backends]
    servers = [server for be in rig.backends
               for server in (*be.servers.values(), *map(be.tcp_server, be.listens.values()))]
    for server in servers:
        server.setblocking(False)
    with rig.lb:
        qlb, conntrack = rig.lb.open_qlb(), Netlink(NETLINK_NETFILTER)
    seen_as = {"client": {}, "link": rig.lb.back_addr, "list": LISTED}
    floods = start_rivals(rig)

    for number, source in zip(range(rounds), itertools.cycle(SOURCE_NAT)):
        settings = with_range() | SOURCE_NAT[source] | ({} if number % 2 else {"fast-path": True})
        print(f"round {number}: {source}, {'normal' if number % 2 else 'fast'} path")
        disturb()
        talks = [Talk(rig, kind, (host, port), seen_as[source].get(family),
                      cid(1) if rng.getrandbits(1) else wire.unroutable(13))
                 for family, (host, usual) in VIPS.items() for port in (usual, BACKEND_PORT)
                 for kind in (socket.SOCK_DGRAM, socket.SOCK_STREAM)]
        with repeating(disturb):
            wait_for(all_answered, "every client to be answered", 300)

    # The floods must get as far as evicting, however fast the rounds went.
    qlb.request("service-set", service(**settings | {"flow-limit": 2, "handshake-timeout-ms": 60000}))
    evicted = wait_for(lambda: qlb.counters()["events.flow-evicted"], "an eviction")
    note(f"{qlb.request('config-get')['generation']} reloads and {evicted} evictions")
    expect([flood.poll() for flood in floods], [None] * 3, "the senders' status")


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
                             {"mode": "stateless-nat"},
                             {"fast-path": True, **SOURCE_NAT["list"], **with_range()}))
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
    new = whole_change({"cid-table-length": 13, "cid-table-learn": True, "zero-rtt-packets": 1,
                        **SOURCE_NAT["list"], **with_range()},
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
    # Each run fails a different sample, unless a seed is given.
    seed = int(os.environ.get("QLB_SEED", random.SystemRandom().randrange(step)))
    print(f"QLB_SEED={seed}")
    with failing_slabs() as fail_nth:
        for nth in itertools.count(1 + seed % step, step):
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
