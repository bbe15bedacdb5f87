# SPDX-License-Identifier: GPL-2.0-only
"""Reading what the kernel logs."""

import os
import re

# KCSAN's headline names the functions that made the two accesses. The rest of the kernel
# has data races of its own, so one counts only if either function is qlb's.
TROUBLE = re.compile(r"BUG:(?! KCSAN:)|BUG: KCSAN:.*\[qlb\]|"
                     r"WARNING:|UBSAN:|Oops|cut here|general protection fault|"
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
