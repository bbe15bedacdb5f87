# SPDX-License-Identifier: GPL-2.0-only
"""Everything at once, for a long time. "make soak" runs it on the debug kernel."""

import gc
import itertools
import os
import time
from pathlib import Path

from harness import Rig, expect, inet, machine, note, scenario, wait_for, wire
from harness.crowd import Crowd, repeating
from harness.mutation import seeded
from harness.network import STATEFUL_FIREWALL
from harness.servers import serve

SECONDS = int(os.environ.get("QLB_SOAK_SECONDS", 1800))
LIMIT = 64
PATIENCE = 180
# What the kernel's own caches may keep.
NOISE_BYTES = 8 << 20
SIDE = "198.51.100.2", 443


def settled_memory():
    """A sanitizer holds on to freed objects until their caches are shrunk."""
    gc.collect()
    Path("/proc/sys/vm/drop_caches").write_text("3")
    for shrink in {path.resolve() for path in Path("/sys/kernel/slab").glob("*/shrink")}:
        shrink.write_text("1")
    return machine.kernel_memory()


@scenario(soak=True, exclusive=True, timeout=SECONDS + 1200, needs=["nft", "conntrack"])
def everything():
    rig, rng, sources = Rig(backends=4, applied=False), seeded(), itertools.count(1, LIMIT)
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
    settings = {"flow_limit": LIMIT, "pin_limit": LIMIT, "listen_tcp": rig.service["listen"],
                "handshake_timeout": "60s"}
    rig.apply(**settings)
    lasting, passing = Crowd(rig).connect(6, patience=PATIENCE).expect_alive("connecting"), Crowd(rig)

    def flood():
        junk = rng.choice((wire.initial(), wire.short(), None,
                           wire.initial(version=wire.UNKNOWN_VERSION)))
        first, family = next(sources) % (1 << 19) + 1, rng.choice(list(rig.vips))
        for _ in range(rng.randrange(1, 3)):
            expect(rig.flood(junk, LIMIT, first, 30000, family).wait(), 0)

    def churn_a_device():
        rig.lb.ip("link add churn up type dummy", "route add 10.200.0.0/24 dev churn")
        packet = inet.udp(("172.16.0.1", 40000), SIDE, wire.short())
        sender = rig.injector.flood(packet, 40, 20000)
        rig.lb.ip("link del churn")
        expect(sender.wait(), 0)

    def one_round():
        rig.service["backends"][guest.name] = guest.config
        rig.apply(mode=rng.choice(("nat", "nat", "nat", "stateless-nat")))
        rig.set_health("healthy", *rig.backends)
        rig.set_health("unhealthy", *rng.sample(rig.backends, rng.randrange(5)))
        passing.connect(4, patience=PATIENCE).expect_alive("connecting")
        rig.lb.qlbadm("backend", "drain", "web", guest)
        churn_a_device()
        rng.choice((lasting.migrate, lasting.rebind, lasting.get))(patience=PATIENCE)
        lasting.expect_alive("a change of the pool")
        if not rng.randrange(4):
            rig.lb.run("conntrack", "-F")
        passing.get(patience=PATIENCE).expect_alive("a drain")
        passing.close()
        rng.choice(survivors).config["weight"] = rng.randrange(1, 5)
        rig.remove(guest)

    def memory_when_idle():
        """With the service made anew, so that its tables are as small as at first."""
        rig.lb.qlbadm("service", "del", "web")
        wait_for(lambda: not rig.conntrack("-p", "udp", "--dport", "443"), "the entries to go", 60)
        rig.apply()
        return settled_memory()

    with repeating(flood):
        one_round()
    before, end, rounds = memory_when_idle(), time.monotonic() + SECONDS, 0
    with repeating(flood):
        while time.monotonic() < end:
            one_round()
            rounds += 1
    counters = rig.lb.qlb.counters()
    lasting.get(patience=PATIENCE).expect_alive("the soak")
    growth = memory_when_idle() - before

    note(f"{rounds} rounds in {SECONDS} s; {counters['in-packets']} packets, "
         f"{counters['events.flow-evicted']} evictions, {counters['events.flow-restored']} entries "
         f"restored; memory grew by {growth >> 10} KiB")
    assert counters["events.flow-evicted"] and counters["events.pin-evicted"], counters
    assert growth < NOISE_BYTES
