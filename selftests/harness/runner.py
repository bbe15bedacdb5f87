# SPDX-License-Identifier: GPL-2.0-only
"""Runs scenarios side by side and reports them in KTAP."""

import gc
import importlib
import os
import select
import signal
import time
from collections import Counter, deque
from itertools import dropwhile

from . import family, sandbox
from .checks import NOTE
from .host import load_modules
from .kernel_log import TROUBLE, KernelLog

# How long after its own time limit a scenario is killed.
GRACE = 15


class Job:
    def __init__(self, variant):
        self.variant = variant
        self.kernel_messages = []
        self._output = open(os.memfd_create("output"), errors="replace")
        self._started = time.monotonic()
        self._pid = sandbox.start(variant, self._output.fileno())
        self._pidfd = os.pidfd_open(self._pid)

    def fileno(self):
        return self._pidfd

    def kill_if_overdue(self):
        if time.monotonic() > self._started + self.variant.timeout + GRACE:
            os.kill(self._pid, signal.SIGKILL)

    def finish(self, number, verbose):
        """Print the result, and return "pass", "fail" or "skip"."""
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        os.close(self._pidfd)
        with self._output:
            self._output.seek(0)
            lines = self._output.read().splitlines()
        if status < 0:
            lines.append(f"killed by {signal.Signals(-status).name}")
        if trouble := list(dropwhile(lambda line: not TROUBLE.search(line), self.kernel_messages)):
            status = sandbox.FAIL
            lines += ["the kernel reported a problem:", *trouble[:150]]

        result = f"{number} {self.variant.name}"
        if status == sandbox.SKIP:
            print(f"ok {result} # SKIP {lines[-1]}", flush=True)
            return "skip"
        passed = status == sandbox.PASS
        for line in lines:
            if verbose or not passed or line.startswith(NOTE):
                print("#", line.removeprefix(NOTE))
        print("ok" if passed else "not ok", result,
              f"# {time.monotonic() - self._started:.1f} s", flush=True)
        return "pass" if passed else "fail"


def _preload(variant):
    """Do slow work before the fork, so that it is done once."""
    for module in variant.preload:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            return variant._replace(needs=[f"the Python module {error.name}"])
    # A collection in the child would otherwise copy every page of the heap.
    gc.freeze()
    return variant


def _may_start(variant, running, jobs):
    if variant.exclusive:
        return not running
    return len(running) < jobs and not any(job.variant.exclusive for job in running)


def run(variants, jobs, verbose):
    waiting = deque(sorted(variants, key=lambda variant: variant.exclusive))
    running, totals, log = [], Counter(), KernelLog()
    load_modules("qlb")
    family.spec()
    family.protocol()

    print(f"1..{len(waiting)}")
    while waiting or running:
        while waiting and _may_start(waiting[0], running, jobs):
            running.append(Job(_preload(waiting.popleft())))
        finished = select.select(running, [], [], 1)[0]
        messages = log.read()
        for job in running:
            job.kernel_messages += messages
            job.kill_if_overdue()
        for job in finished:
            running.remove(job)
            totals[job.finish(totals.total() + 1, verbose)] += 1
    print(f"# Totals: pass:{totals['pass']} fail:{totals['fail']} xfail:0 xpass:0 "
          f"skip:{totals['skip']} error:0")
    return totals
