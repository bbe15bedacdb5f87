# SPDX-License-Identifier: GPL-2.0-only
"""A program that runs in the background of a scenario."""

import itertools
import re
import signal
import subprocess
from pathlib import Path

from .checks import PATIENCE, post_mortems, wait_for

_numbers = itertools.count(1)


class Process(subprocess.Popen):
    """Its standard output and error go to one file, unless the options say otherwise."""

    def __init__(self, argv, **options):
        self.name = Path(argv[0]).name
        self.log = Path(f"{self.name}-{next(_numbers)}.log").absolute()
        with self.log.open("ab") as log:
            super().__init__(argv, **{"stdout": log, "stderr": log, **options})
        post_mortems.append(self._print_last_words)

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_for_output(self, pattern, timeout=PATIENCE):
        """Return the match of a regular expression, in which ^ and $ match at each line."""
        def search():
            ended = self.poll() is not None
            match = re.search(pattern, self.output(), re.MULTILINE)
            assert match or not ended, f"{self.name} ended without printing {pattern!r}"
            return match

        return wait_for(search, f"{self.name} to print {pattern!r}", timeout)

    def stop(self, signal_number=signal.SIGTERM):
        self.send_signal(signal_number)
        return self.wait(PATIENCE)

    def forget(self):
        """For one that has ended, in a scenario that starts thousands."""
        post_mortems.remove(self._print_last_words)
        self.log.unlink()

    def _print_last_words(self):
        for line in self.output().splitlines()[-8:]:
            print(f"{self.log.name}: {line:.300}")
