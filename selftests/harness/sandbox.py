# SPDX-License-Identifier: GPL-2.0-only
"""Runs one scenario as process 1 of new PID, mount and network namespaces.

The kernel then destroys whatever the scenario made, however it ends.
"""

import os
import shutil
import signal
import sys
import traceback

from . import checks, linux

PASS, FAIL, SKIP = 0, 1, 4
SCRATCH = "/run/scratch"
STATE_DIR = f"{SCRATCH}/state"


def start(variant, output):
    """Return the PID of a child that writes to the descriptor `output`."""
    ours = os.open("/proc/self/ns/pid", os.O_RDONLY)
    sys.stdout.flush()
    os.unshare(os.CLONE_NEWPID)
    pid = os.fork()
    if not pid:
        status = FAIL
        try:
            _redirect(output)
            status = _run(variant)
        finally:
            os._exit(status)
    os.setns(ours, os.CLONE_NEWPID)
    os.close(ours)
    return pid


def in_child(function):
    """Call a function in a process of its own, where it may give up privileges."""
    pid = os.fork()
    if not pid:
        try:
            function()
            os._exit(PASS)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(FAIL)
    checks.expect(os.waitpid(pid, 0)[1], 0, f"the status of {function.__name__}")


def _redirect(output):
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.stdout.reconfigure(line_buffering=True)


def _isolate():
    linux.prctl(linux.PR_SET_PDEATHSIG, int(signal.SIGKILL))
    os.unshare(os.CLONE_NEWNS | os.CLONE_NEWNET)
    linux.mount("none", "/", None, linux.MS_REC | linux.MS_PRIVATE, None)
    linux.mount("proc", "/proc", "proc", 0, None)
    linux.mount("run", "/run", "tmpfs", 0, "mode=755")
    os.mkdir("/run/netns")
    os.mkdir(SCRATCH)
    os.chdir(SCRATCH)
    os.environ["TMPDIR"] = SCRATCH
    os.environ["QLB_STATE_DIR"] = STATE_DIR


def _time_is_up(*_):
    raise AssertionError("the scenario's time is up")


def _run(variant):
    try:
        for program in variant.needs:
            if not shutil.which(program):
                raise checks.Skip(f"needs {program}")
        _isolate()
        signal.signal(signal.SIGALRM, _time_is_up)
        signal.alarm(variant.timeout)
        variant.function()
        for check in checks.last_checks:
            check()
    except checks.Skip as reason:
        print(reason)
        return SKIP
    except Exception as error:
        _explain(error)
        return FAIL
    return PASS


def _explain(error):
    for frame in traceback.extract_tb(error.__traceback__)[1:]:
        print(f"{os.path.basename(frame.filename)}:{frame.lineno}: {frame.line}")
    print(f"{type(error).__name__}: {error}")
    for post_mortem in checks.post_mortems:
        post_mortem()
