# SPDX-License-Identifier: GPL-2.0-only
"""The cost of a whole owner search, most of which a work item spends, and not the sender."""

import time
from pathlib import Path

import balancers
from measure import NOBODYS_MAC, Result, Trial
from network import Failure
from rows import FLOWS

SEARCHES = 200
# Until the copies have been sent, and until the searches have been freed.
COPY_SECONDS, LINGER_SECONDS = 0.3, 6


def workers_time() -> int:
    return sum(int((task / "schedstat").read_text().split()[0])
               for task in Path("/proc").glob("[0-9]*")
               if (task / "comm").read_text().startswith("kworker/u"))


class SearchTrial(Trial):
    """No backend answers before all are asked, so each gets two copies. Each but the owner then
    sends the same reply twice, as nginx does. The owner comes last, with two different ones."""

    def warm_up(self) -> None:
        self.cpus = self.cpus[:1]

    def send_to_each(self, kind: str, round_number: int) -> float:
        first = self.next_packet = round_number * FLOWS
        elapsed = self.send(SEARCHES, kind)
        self.next_packet = first
        return elapsed - self.send(SEARCHES, kind, mac=NOBODYS_MAC)

    def measure(self) -> Result:
        spent = float(-workers_time())
        spent += self.send_to_each("short", 0)
        time.sleep(COPY_SECONDS)
        *others, owner = enumerate(self.backends)
        for number, backend in [*others, *others, owner, (len(self.backends), owner[1])]:
            self.replier = backend
            spent += self.send_to_each("reply", number)
        time.sleep(LINGER_SECONDS)
        spent += workers_time()

        counts = [balancers.counters()[f"events.{name}"] for name in ("search-found", "search-copy")]
        if counts != [SEARCHES, SEARCHES * (2 * len(self.backends) - 1)]:
            raise Failure("{} searches found their owner, with {} copies".format(*counts))
        return Result(cost=spent / SEARCHES, rate=SEARCHES / spent * 1e9, memory=None)
