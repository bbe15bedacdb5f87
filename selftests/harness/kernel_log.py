# SPDX-License-Identifier: GPL-2.0-only
"""Reading what the kernel logs."""

import os
import re

TROUBLE = re.compile(r"WARNING:|BUG:|UBSAN:|Oops|cut here|general protection fault|"
                     r"detected stall|blocked for more than|to become free|hw csum failure")


class KernelLog:
    def __init__(self):
        self._fd = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self._fd, 0, os.SEEK_END)

    def read(self):
        """Return the messages since the last call."""
        messages = []
        while True:
            try:
                record = os.read(self._fd, 8192).decode(errors="replace")
            except BlockingIOError:
                return messages
            except BrokenPipeError:
                record = ";(the kernel's log overflowed)"
            messages.append(record.partition(";")[2].partition("\n")[0])
