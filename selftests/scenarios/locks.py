# SPDX-License-Identifier: GPL-2.0-only
"""Locks that would keep new flows from scaling with processors, for a kernel with LOCK_STAT."""

import os
import re
from collections import Counter
from pathlib import Path

from harness import Rig, Skip, expect, note, scenario, wire

LOCK_STAT = Path("/proc/lock_stat")
FLOWS_PER_CPU = 3000
# A variable, or a member of one. A lock in an array, or behind a pointer, does not match.
VARIABLE = re.compile(r"&?(\w+)(\.\w+)*(#\d+)?(/\d+)?")
# The clock and the console take their locks as time passes, which is long on a slow machine.
# A sequence count is not written by its readers, and a key names a whole class of locks.
NO_CONCERN = re.compile(r"jiffies|timekeeper|tk_core|console|seqcount|_key$|_class$")


def acquisitions():
    """Return how often each class of locks has been taken."""
    text = LOCK_STAT.read_text()
    assert "lock debugging disabled" not in text, "the kernel has stopped counting"
    counts = Counter()
    for name, figures in re.findall(r"^ *(\S.*?)(?:-[RW])?:((?: +[\d.]+){12}) *$", text, re.M):
        counts[name] += int(figures.split()[7])
    return counts


def machine_wide(names):
    """Return the locks that are static variables, other than those that each CPU has."""
    symbols = [line.split()[:3] for line in Path("/proc/kallsyms").read_text().splitlines()
               if line[17] in "bBdD"]
    # On x86-64 the address of a per-CPU variable is a small offset.
    variables = {name.partition(".")[0] for address, _, name in symbols if int(address, 16) >> 63}
    assert "nf_conntrack_expect_lock" in variables, "the kernel does not list its variables"
    return [name for name in names if not NO_CONCERN.search(name) and
            (match := VARIABLE.fullmatch(name)) and match[1] in variables]


@scenario(locks=True, exclusive=True, timeout=600, source=("client", "source-nat"))
def new_flows(source):
    """Two CPUs make flows at a full table, so that nearly each one evicts another."""
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if not LOCK_STAT.exists() or len(cpus) < 2:
        raise Skip("needs CONFIG_LOCK_STAT and two processors")
    rig = Rig(backends=1, applied=False)
    backends = rig.sinks(4)
    rig.lb.ip("address add 10.128.255.1/32 dev sink", "address add fd00:1::ffff/128 dev sink nodad")
    rig.apply(backends=backends, cid_layouts=None, source_nat=source == "source-nat",
              flow_limit=256, pin_limit=256, handshake_timeout="600s")

    LOCK_STAT.write_text("0")
    floods = []
    for cpu, family in zip(cpus, rig.vips):
        os.sched_setaffinity(0, {cpu})
        floods.append(rig.flood(wire.initial(), FLOWS_PER_CPU, family=family))
    expect([flood.wait() for flood in floods], [0, 0], "the senders' status")
    counts = acquisitions()

    flows = len(floods) * FLOWS_PER_CPU
    evicted = rig.lb.qlb.counters()["events.flow-evicted"]
    assert evicted > flows * 3 // 4, f"only {evicted} of {flows} flows were evicted"
    frequent = {name: round(count / flows, 1) for name, count in counts.most_common()
                if count > flows // 2}
    print("taken for each flow:", frequent)
    assert any("nf_conntrack_locks" in name for name in frequent), "no entry's lock was counted"
    note(f"{flows} flows were made and {evicted} evicted")
    expect({name: frequent[name] for name in machine_wide(frequent)}, {},
           "the machine-wide locks that were taken for each flow")
