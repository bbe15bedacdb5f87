# SPDX-License-Identifier: GPL-2.0-only
"""How a scenario passes, fails and waits."""

import time

NOTE = "note: "
# Only a failing scenario waits this long, so it can suit the slowest machine.
PATIENCE = 20

# Functions that print what helps to explain a failure.
post_mortems = []
# Functions that a scenario must also pass, once it has ended.
last_checks = []


class Skip(Exception):
    """This host lacks something that the scenario needs."""


def note(text):
    """Report a figure, even when the scenario passes."""
    print(NOTE + text)


def expect(got, want, what="result"):
    if got != want:
        raise AssertionError(f"{what}: expected {want!r:.1000}, got {got!r:.1000}")


def wait_for(condition, what, timeout=PATIENCE):
    """Return the first true value of condition()."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.2)
    return value
