# SPDX-License-Identifier: GPL-2.0-only
"""System calls that Python lacks."""

import ctypes
import os

MS_BIND = 0x1000
MS_REC = 0x4000
MS_PRIVATE = 0x40000
MNT_DETACH = 2
PR_SET_PDEATHSIG = 1

_libc = ctypes.CDLL(None, use_errno=True)


def _system_call(name):
    function = getattr(_libc, name)

    def call(*arguments):
        if function(*(a.encode() if isinstance(a, str) else a for a in arguments)) < 0:
            error = ctypes.get_errno()
            raise OSError(error, f"{name}: {os.strerror(error)}")

    return call


delete_module = _system_call("delete_module")
mount = _system_call("mount")
umount2 = _system_call("umount2")
prctl = _system_call("prctl")
