# SPDX-License-Identifier: GPL-2.0-only
"""What outlives a stop, a new module, a reboot and a crash, and the state file that holds it."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

from harness import QLBADM, TOP, Host, Rig, Skip, expect, linux, scenario, wait_for, write_key
from harness.admin import SAMPLE, add_owned, edited, expect_failure, sample_host, write_file
from harness.paths import SELFTESTS
from harness.sandbox import STATE_DIR

STATE = Path(STATE_DIR, "netns-lb.json")
FRESH = {"be1": "active", "be2": "active"}
KEPT = {"auto1": "active", "be1": "draining", "be2": "active"}
TRAITS = {"cid-length": 20, "stray-answer": "reset", "greases": True}
MS_RDONLY, MS_REMOUNT = 1, 32


class Unit:
    """Runs the shipped qlb.service as systemd.service(5) says of Type=oneshot.

    The first command that fails ends a step. A unit whose start failed is not
    active, so it gets no ExecStop. A restart is a stop and then a start.
    """

    def __init__(self, host):
        self.host, self.active = host, False
        self.lines = (TOP / "packaging/qlb.service.in").read_text().splitlines()
        assert {"Type=oneshot", "RemainAfterExit=yes"} <= set(self.lines)
        assert {line.partition("=")[0] for line in self.lines if line.startswith("Exec")} == {
            "ExecStart", "ExecReload", "ExecStop"}

    def _run(self, key):
        for line in self.lines:
            if line.startswith(key + "="):
                command = line.partition("=")[2].replace("@SBINDIR@/qlbadm", str(QLBADM))
                result = self.host.run(*shlex.split(command.replace("/etc/qlb/", "")), check=False)
                if result.returncode:
                    break
        return result

    def stop(self):
        if self.active:
            expect(self._run("ExecStop").returncode, 0, "the status of ExecStop")
        self.active = False

    def reload(self):
        result = self._run("ExecReload")
        assert not result.returncode, result

    def restart(self, *errors):
        self.stop()
        result = self._run("ExecStart")
        self.active = not result.returncode
        assert self.active != bool(errors) and all(e in result.stderr for e in errors), result
        return result


def states(host):
    return {name: backend["state"] for name, backend in host.qlb.backends().items()}


def traits(host):
    return {name: backend["traits"] for name, backend in host.qlb.backends().items()
            if "traits" in backend}


def busy_host():
    host = sample_host()
    add_owned(host)
    host.qlbadm("backend", "drain", "web", "be1")
    report = {"backend": "be2", "health": "unhealthy", "detail": "no answer", "traits": TRAITS}
    host.qlb.request("health-set", {"service": "web", "report": report})
    return host


def crash(host):
    """Return the same host, booted anew."""
    boot = Path(f"boot-{uuid.uuid4()}")
    boot.write_text(f"{uuid.uuid4()}\n")
    linux.mount(str(boot), "/proc/sys/kernel/random/boot_id", None, linux.MS_BIND, None)
    shutil.rmtree("/run/qlb")
    host.delete()
    return Host("lb")


def start_drain(host):
    waiting = host.spawn(QLBADM, "backend", "drain", "web", "be1", "--wait", "--quiet-for", "1h")
    waiting.wait_for_output("quiet for")
    return waiting


def expect_still_waiting(host, waiting):
    host.qlbadm("backend", "enable", "web", "be1")
    waiting.wait_for_output("it was enabled again")


@scenario(core=True)
def in_mid_drain():
    host = busy_host()
    unit = Unit(host)
    unit.restart()
    # This one is not in the state file until the stop.
    host.qlb.request("backend-set", {"service": "web", "name": "auto1", "state": "disabled"})
    waiting, before = start_drain(host), host.qlb.backends()["be1"]
    host.qlb.request("backend-set", {"service": "web", "name": "auto1", "state": "draining"})

    unit.stop()
    expect(host.qlb.dump("service-get"), [])
    host.qlbadm("stop")
    waiting.wait_for_output("the service is stopped")
    assert "web/be1 is still draining" in unit.restart().stderr
    after = host.qlb.backends()
    expect(states(host), KEPT | {"auto1": "draining"})
    expect((after["auto1"]["owner"], after["be2"]["health"], after["be2"]["health-detail"]),
           ("scaler", "unhealthy", "no answer"))
    expect(traits(host), {"be2": TRAITS})
    assert all(after["be1"][age] >= before[age] for age in ("state-age-ms", "idle-ms"))
    expect_still_waiting(host, waiting)
    unit.restart()
    expect(states(host)["be1"], "active")


@scenario(exclusive=True)
def new_module():
    if subprocess.call(["modprobe", "-qn", "qlb"]):
        raise Skip("modprobe could not load qlb again")
    host = sample_host()
    add_owned(host)
    with contextlib.closing(host.open_qlb()) as qlb:
        qlb.request("health-set", {"service": "web", "report": {"backend": "auto1", "traits": TRAITS}})
    waiting = start_drain(host)
    host.qlbadm("stop")
    waiting.wait_for_output("the service is stopped")
    wait_for(lambda: not subprocess.call(["rmmod", "qlb"], stderr=subprocess.DEVNULL),
             "the module to be free")
    subprocess.check_call(["modprobe", "qlb"])
    host.qlbadm("apply", "qlb.yaml")
    expect((states(host), traits(host)), (KEPT, {"auto1": TRAITS}))
    expect_still_waiting(host, waiting)


@scenario()
def reboot():
    host = busy_host()
    host.qlbadm("stop")
    for _ in "after a stop", "after a crash":
        host = crash(host)
        Unit(host).restart()
        expect(states(host), KEPT)
        expect(host.qlb.backends()["be2"]["health"], "unchecked")
        expect(traits(host), {"be2": TRAITS})

    host.qlbadm("stop")
    write_file(edited("10.0.0.12", "10.0.0.13"))
    Unit(host).restart()
    expect(traits(host), {}, "the traits at another address")


@scenario()
def bad_file():
    host = busy_host()
    unit, good = Unit(host), host.qlbadm("save").stdout
    unit.restart()
    write_file(edited("weight", "wieght"))
    for _ in range(2):
        unit.restart("wieght", "the last good configuration is serving")
        expect((host.qlbadm("save").stdout, states(host)), (good, KEPT))
    assert Path("web.key").read_text().strip() not in STATE.read_text()
    expect(STATE.stat().st_mode & 0o777, 0o600)

    host.qlbadm("stop")
    expect(expect_failure(host, "save", 1, "nothing to save").stdout, "")
    expect(host.run("sh", "-c", f"{QLBADM} save >qlb.yaml", check=False).returncode, 1)
    expect(Path("qlb.yaml").read_text(), good)

    os.rename("web.key", "moved.key")
    recorded = STATE.read_text()
    for _ in range(2):
        unit.restart("a degraded configuration is serving: service web lacks its layout", "web.key")
        expect((states(host), host.qlb.dump("layout-get"), STATE.read_text()), (KEPT, [], recorded))


@scenario()
def long_stop():
    host = busy_host()
    for minutes, health in (1, "unhealthy"), (6, "unchecked"):
        host.qlbadm("stop")
        state = json.loads(STATE.read_text())
        state["time-ms"] -= minutes * 60000
        STATE.write_text(json.dumps(state))
        host.qlbadm("start", "qlb.yaml")
        expect((states(host), host.qlb.backends()["be2"]["health"]), (KEPT, health))


@scenario()
def still_in_use():
    rig = Rig(backends=2, applied=False)
    lb, (one, two), client = rig.lb, rig.backends, rig.socket()
    del rig.service["backends"]["be2"]
    rig.apply(flow_timeout="1h")
    rig.route(client, rig.short(one))
    unit = Unit(lb)
    write_file(json.dumps(rig.config))
    unit.restart()

    for start in unit.restart, lambda: (lb.qlbadm("stop"), rig.apply()):
        start()
        expect_failure(lb, "layout del web --config-id 0", 1, "has routed traffic")
        expect_failure(lb, "backend set web be1 --server-id none", 1, "has routed traffic")

    write_file(json.dumps(rig.config).replace(one.server_id, "0x5c1e00ff"))
    unit.restart(f"server ID {one.server_id}")
    rig.expect_route(client, rig.short(one), one, "decoded")

    write_file(json.dumps(rig.config))
    unit.restart()
    lb.qlbadm("backend", "add", "web", "be2", "--server-id", two.server_id,
              "--address", ",".join(two.config["address"]))
    rig.route(client, rig.short(two))
    unit.restart("backend be2", "qlbadm save")
    rig.expect_route(client, rig.short(two), two, "decoded")


@scenario()
def nothing_stale():
    """Once something has been ended on purpose, no later start brings it back."""
    def commands(*lines):
        return lambda host: [host.qlbadm(*line.split()) for line in lines] and host

    def over_netlink(host):
        host.qlb.request("service-del", {"name": "web"})
        return host

    def name_reused(host):
        host.qlbadm("stop")
        host.delete()
        return Host("lb")

    write_file("services: {}", "empty.yaml")
    write_file(edited("web:", "api:"), "api.yaml")
    write_file("".join(line for line in SAMPLE.splitlines(True) if "be1" not in line), "less.yaml")
    for number, end in enumerate([
        commands("backend enable web be1", "backend del web auto1 --owner scaler", "stop"),
        commands("backend del web be1", "backend del web auto1 --owner scaler", "stop"),
        commands("backend del web auto1 --owner scaler", "stop", "apply less.yaml", "stop"),
        commands("service del web", "stop"),
        commands("apply --force empty.yaml"),
        commands("stop", "service del web"),
        commands("stop", "apply api.yaml", "stop"),
        commands("stop", "apply empty.yaml"),
        over_netlink,
        name_reused,
    ]):
        host = end(busy_host())
        host.qlbadm("start", "qlb.yaml")
        expect(states(host), FRESH, f"the backends after ending number {number}")
        host.delete()


@scenario()
def edited_while_stopped():
    """A drain follows a renamed backend, and a backend that no longer fits stops nothing."""
    host = busy_host()
    add_owned(host, 2)
    add_owned(host, 3)
    host.qlbadm("stop")
    write_file(edited("be1", "first").replace("be2", "auto3").replace("0x5c1e0002", "0x5c1e0022"))
    generation = host.qlb.request("config-get")["generation"]
    warnings = Unit(host).restart().stderr
    expect(host.qlb.request("config-get")["generation"], generation + 1, "one commit")
    assert "auto2 of owner scaler is not put back" in warnings and "auto3 of" in warnings, warnings
    expect(states(host), {"auto1": "active", "auto3": "active", "first": "draining"})
    assert "owner" not in host.qlb.backends()["auto3"]


@scenario()
def damaged():
    host = busy_host()
    host.qlbadm("stop")
    good = STATE.read_bytes()
    contents = (b"", good[:len(good) // 2], bytes(len(good)), b"[1]",
                good.replace(b'"version":1', b'"version":2'),
                good.replace(b'"draining"', b'"drowning"'))
    STATE.write_bytes(contents[-1])
    assert "ignored" in host.run("sh", "-c", f"{QLBADM} save >saved.yaml", check=False).stderr
    expect(os.listdir(STATE_DIR), [STATE.name])
    for content in contents:
        STATE.write_bytes(content)
        assert "set aside" in Unit(host).restart().stderr, content
        expect(states(host), FRESH)
        host.qlbadm("stop")
    expect(tuple(path.read_bytes() for path in sorted(STATE.parent.glob("*.damaged*"))), contents)


@scenario()
def unreadable():
    host = busy_host()
    host.qlbadm("stop")
    STATE.unlink()
    STATE.symlink_to(STATE.name)
    assert "cannot be read" in Unit(host).restart().stderr
    assert "not outlive a reboot" in host.qlbadm("backend", "drain", "web", "be2").stderr
    host.qlbadm("stop")
    Unit(host).restart()
    expect((states(host), os.listdir(STATE_DIR), STATE.is_symlink()),
           (FRESH | {"be2": "draining"}, [STATE.name], True))


@scenario()
def version_1():
    host = Host("lb")
    write_key("web.key").write_text(bytes(range(16)).hex())
    os.mkdir(STATE_DIR)
    shutil.copy(SELFTESTS / "released/state-1.json", STATE)
    assert "warning" not in Unit(host).restart("qlb.yaml: No such file").stderr
    expect(states(host), {"auto1": "active", "be1": "draining", "be2": "disabled"})
    auto1, be1, be2 = (backend for _, backend in sorted(host.qlb.backends().items()))
    expect((auto1["owner"], auto1["weight"], be1["id-use"][0]["server-id"], be1["health"],
            be2["unnamed"], host.qlb.service()["flow-timeout-ms"]),
           ("scaler", 3, bytes.fromhex("5c1e0001"), "unchecked", True, 300000))
    expect(traits(host), {"auto1": TRAITS, "be1": {"cid-length": 4, "stray-answer": "silence"}})
    expect([(layout["format"], "idle-ms" in layout, "unnamed" in layout)
            for layout in host.qlb.dump("layout-get")],
           [("quic-lb", True, False), ("mvfst", False, True)])


def recorded_backends():
    return json.loads(STATE.read_text())["services"]["web"]["backends"]


@scenario(needs=["strace"])
def killed_writer():
    """The file is the old or the new one, whichever step of its writing is the last."""
    host = busy_host()
    for weight, (calls, when, is_new) in enumerate([
            ("flock", 1, False), ("write", 1, False), ("fsync", 1, False),
            ("/^rename", 1, False), ("fsync", 2, True)], 10):
        old = STATE.read_text()
        result = host.run("strace", "-o/dev/null", f"-etrace={calls}",
                          f"-einject={calls}:signal=KILL:error=EIO:when={when}",
                          QLBADM, "backend", "set", "web", "be2", "--weight", weight, check=False)
        expect(result.returncode, -signal.SIGKILL, calls)
        assert recorded_backends()["be2"]["weight"] == weight if is_new else STATE.read_text() == old
    expect(os.listdir(STATE_DIR), [STATE.name])


@scenario()
def many_writers():
    host = sample_host()
    writers = [host.spawn(QLBADM, "backend", "add", "web", f"auto{n}", "--owner", f"owner{n}",
                          "--address", f"10.0.1.{n},fd00::1:{n}") for n in range(1, 7)]
    writers.append(host.spawn(QLBADM, "apply", "qlb.yaml"))
    while any(writer.poll() is None for writer in writers):
        assert "be1" in recorded_backends()
    expect([writer.returncode for writer in writers], [0] * 7)
    expect((len(recorded_backends()), len(host.qlb.backends())), (8, 8))


@scenario(fault=("full", "read-only"))
def unwritable(fault):
    os.mkdir(STATE_DIR)
    linux.mount("state", STATE_DIR, "tmpfs", 0, "size=256k")
    host = busy_host()
    old = STATE.read_text()
    if fault == "full":
        with open(f"{STATE_DIR}/filler", "wb", buffering=0) as filler:
            filler.write(bytes(1 << 20))
    else:
        linux.mount("state", STATE_DIR, None, MS_REMOUNT | MS_RDONLY, None)

    assert "not outlive a reboot" in host.qlbadm("backend", "enable", "web", "be1").stderr
    host.qlbadm("stop")
    # As if the clock had been set back.
    os.utime(Path("/run/qlb", STATE.name), (1, 1))
    Unit(host).restart()
    expect(states(host), KEPT | {"be1": "active"})
    expect(STATE.read_text(), old)
