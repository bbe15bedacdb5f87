# SPDX-License-Identifier: GPL-2.0-only
"""What takes a long time to show. "make soak" runs both scenarios."""

import contextlib
import itertools
import math
import os
import time
from collections import Counter
from pathlib import Path

from harness import Rig, expect, inet, load_modules, machine, note, scenario, wait_for, wire
from harness.crowd import Crowd, repeating
from harness.mutation import seeded
from harness.network import STATEFUL_FIREWALL
from harness.servers import DOWNLOAD, serve

SECONDS = int(os.environ.get("QLB_SOAK_SECONDS", 1800))
LIMIT = 64
PATIENCE = 180
# What the kernel's own caches may keep.
NOISE_BYTES = 1 << 20
# A smaller change than this is not worth waiting for.
SETTLED_BYTES = 256 << 10
# How long qlb remembers a lost entry's translation, at the default flow-timeout.
REMEMBERED = 120
# How long a removed backend's packets still get the VIP.
GUARDED = 900
SIDE = "198.51.100.2", 443


def settled_memory():
    """A sanitizer holds on to freed objects until their caches are shrunk, which frees more."""
    last = math.inf
    while True:
        Path("/proc/sys/vm/drop_caches").write_text("3")
        for shrink in {path.resolve() for path in Path("/sys/kernel/slab").glob("*/shrink")}:
            shrink.write_text("1")
        now = machine.kernel_memory()
        if now > last - SETTLED_BYTES:
            return min(now, last)
        last = now


def slab_bytes():
    rows = map(str.split, Path("/proc/slabinfo").read_text().splitlines()[2:])
    return Counter({name: int(objects) * int(size) for name, _, objects, size, *_ in rows})


@scenario(soak=True, exclusive=True, timeout=SECONDS + 1200, needs=["nft", "conntrack"])
def everything():
    rig, sources = Rig(backends=4, applied=False), itertools.count(1, LIMIT)
    rng, flood_rng = seeded(), seeded()
    *survivors, guest = rig.backends
    for backend in rig.backends:
        for server in backend.servers.values():
            server.close()
    serve(rig, idle_timeout=3600)
    rig.lb.nft(STATEFUL_FIREWALL.replace("accept", "accept; ct state untracked accept"))
    rig.router.ip("route add blackhole 172.16.0.0/12", "route add blackhole 3fff::/20")
    rig.config["services"]["side"] = {"listen": f"{SIDE[0]}:443", "mode": "gue", "fast-path": True,
                                      "backends": {"far": {"address": "10.200.0.1"}}}
    del rig.service["backends"][guest.name]
    rig.apply(flow_limit=LIMIT, pin_limit=LIMIT, listen_tcp=rig.service["listen"],
              handshake_timeout="60s")
    lasting, passing = Crowd(rig), Crowd(rig)

    def flood():
        junk = flood_rng.choice((wire.initial(), wire.short(), None,
                                 wire.initial(version=wire.UNKNOWN_VERSION)))
        first, family = next(sources) % (1 << 19) + 1, flood_rng.choice(list(rig.vips))
        for pause_us in flood_rng.choice(((10000,), (10000, 0), (0, 10000))):
            sender = rig.flood(junk, LIMIT, first, pause_us, family)
            expect(sender.wait(), 0)
            sender.forget()

    def await_side_packets():
        due = rig.lb.qlb.counters("side")["in-packets"] + 3
        wait_for(lambda: rig.lb.qlb.counters("side")["in-packets"] >= due, "packets", PATIENCE)

    def churn_a_device():
        """It goes while a cached route leads through it."""
        rig.lb.ip("link add churn up type dummy", "route add 10.200.0.0/24 dev churn")
        packet = inet.udp(("172.16.0.1", 40000), SIDE, wire.short())
        sender = rig.injector.flood(packet, 1 << 16, 50000)
        await_side_packets()
        rig.lb.ip("link del churn")
        await_side_packets()
        sender.kill()
        sender.wait()
        sender.forget()

    def one_round(name):
        rig.service["backends"][guest.name] = guest.config
        rig.apply(mode=rng.choice(("nat", "nat", "nat", "stateless-nat")))
        rig.set_health("healthy", *rig.backends)
        rig.set_health("unhealthy", *rng.sample(rig.backends, rng.randrange(5)))
        passing.connect(4, patience=PATIENCE).expect_alive(f"connecting in {name}")
        rig.lb.qlbadm("backend", "drain", "web", guest)
        churn_a_device()
        rng.choice((lasting.migrate, lasting.rebind, lasting.get))(patience=PATIENCE)
        lasting.expect_alive(f"a change of the pool in {name}")
        if not rng.randrange(4):
            rig.lb.run("conntrack", "-F")
            passing.finish_download(get=DOWNLOAD, patience=PATIENCE)
        passing.get(patience=PATIENCE).expect_alive(f"a drain in {name}")
        passing.close()
        rng.choice(survivors).config["weight"] = rng.randrange(1, 5)
        rig.remove(guest)

    def soak(seconds):
        """Return the number of rounds, and the counters."""
        # With CIDs of their own, ngtcp2's clients may not migrate soon after a rebinding.
        lasting.connect(6, empty_cid=True, patience=PATIENCE).expect_alive("connecting")
        end = time.monotonic() + seconds
        with repeating(flood):
            for rounds in itertools.count(1):
                one_round(f"round {rounds}")
                if time.monotonic() > end:
                    break
        lasting.get(patience=PATIENCE).expect_alive("the soak")
        lasting.close()
        return rounds, rig.lb.qlb.counters()

    def memory_when_idle():
        """With the service made anew, so that its tables are as small as at first."""
        rig.lb.qlbadm("service", "del", "web")
        wait_for(lambda: not any("zone-orig" in entry for entry in rig.conntrack()),
                 "qlb's entries to go", PATIENCE)
        rig.apply(mode="nat")
        return settled_memory()

    # Whatever is allocated on first use belongs to the starting figure.
    soak(0)
    before, slabs = memory_when_idle(), slab_bytes()
    rounds, counters = soak(SECONDS)
    note(f"{rounds} rounds in {SECONDS} s and no connection lost; {counters['in-packets']} packets, "
         f"{counters['events.flow-evicted']} entries and {counters['events.pin-evicted']} pins "
         f"evicted, {counters['events.flow-restored']} entries restored")
    memory_when_idle()
    with contextlib.suppress(AssertionError):
        wait_for(lambda: settled_memory() - before < SETTLED_BYTES, "translations to expire",
                 REMEMBERED + 30)
    after = settled_memory()
    note(f"kernel memory went from {before >> 10} to {after >> 10} KiB; most grew " +
         ", ".join(f"{name} by {size >> 10}" for name, size in (slab_bytes() - slabs).most_common(5)))
    assert counters["events.flow-evicted"] and counters["events.pin-evicted"], counters
    assert after - before < NOISE_BYTES


@scenario(soak=True, timeout=GUARDED + 180, needs=["nft"])
def after_the_last_service():
    """Its backends are hidden for a while. Then qlb takes its hooks out, and can put them back."""
    def source_seen():
        time.sleep(5)
        arrival.server.sendto(wire.short(), arrival.source)
        return client.recvfrom(2048)[1][:2]

    def has_hooks():
        return "qlb_hook_ipv4" in rig.lb.run("nft", "list", "hooks").stdout

    load_modules("nfnetlink_hook")
    rig = Rig("stateless-nat", backends=1)
    client = rig.socket()
    arrival = rig.deliver(client, rig.short(rig.backends[0]))
    rig.lb.qlbadm("service", "del", "web")
    start = time.monotonic()
    assert has_hooks(), "the hooks went with the service"
    wait_for(lambda: source_seen() != rig.vip, "the backend to be left alone", GUARDED + 60)
    assert time.monotonic() - start > GUARDED - 10, "the backend was not hidden for long enough"

    wait_for(lambda: time.sleep(1) or not has_hooks(), "the hooks to go", 60)
    expect(source_seen(), rig.backends[0].listens[rig.family], "the source, with no hooks")
    rig.apply()
    rig.check_every_backend()
