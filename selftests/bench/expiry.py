# SPDX-License-Identifier: GPL-2.0-only
"""What it costs to expire a flow. Work items, timers and RCU spend that, and not the sender."""

import re
import time
from pathlib import Path

import balancers
import network
from measure import Result, Trial
from network import Failure, run

# qlb's default handshake-timeout, which IPVS is given too, and how long freeing may take.
TIMEOUT_SECONDS, WAIT_SECONDS = 10, 30


def busy_time() -> int:
    """The nanoseconds for which the only processor has not slept, interrupts included."""
    text = Path("/proc/timer_list").read_text()
    now, *asleep = re.findall(r"(?:now at|\.(?:idle|iowait)_sleeptime *:) (\d+) nsecs", text)
    if len(asleep) != 2:
        raise Failure("this row needs a single processor that sleeps without a tick")
    return int(now) - sum(map(int, asleep))


def busy_while_waiting() -> int:
    start = busy_time()
    time.sleep(WAIT_SECONDS)
    return busy_time() - start


class ExpiryTrial(Trial):
    """Flows that nobody answers, as in a flood, from their first packet until they are freed."""

    def warm_up(self) -> None:
        if self.row.balancer == "ipvs":
            run("ipvsadm", "--set", 0, 0, TIMEOUT_SECONDS)
        # Whatever earlier rows have left must expire first.
        time.sleep(WAIT_SECONDS)

    def measure(self) -> Result:
        with self.accounting_for(self.flows):
            self.send(self.flows)
        if (held := balancers.flows_held(self.row)) != self.flows:
            raise Failure(f"{held} of {self.flows} flows were made")
        spent = busy_while_waiting()
        if left := balancers.flows_held(self.row) or network.conntrack_count():
            raise Failure(f"{left} flows are left after {WAIT_SECONDS} s")
        spent -= busy_while_waiting()
        return Result(cost=spent / self.flows, rate=self.flows / spent * 1e9, memory=None)
