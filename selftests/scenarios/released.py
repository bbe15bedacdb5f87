# SPDX-License-Identifier: GPL-2.0-only
"""What the first release read and printed, as recorded in ../released.

Each record is a list of facts, one to a line. A later release may add facts, and lose none.
"""

import json
import re
import shutil
from pathlib import Path

from harness import QLBADM, Host, Rig, expect, scenario, wait_for, wire
from harness.daemon import QLBD, await_verdicts, http_get
from harness.network import RELEASED_MODULE
from harness.paths import SELFTESTS

RELEASED = SELFTESTS / "released"
# In show's output, what the file does not decide.
STATE = re.compile(r"^\.(version|generation)|\.(traffic|routed|dropped|events|tables|zone|.*-ms)\b")


def expect_recorded(name, facts):
    recorded = (RELEASED / name).read_text().splitlines()
    assert recorded
    expect([fact for fact in recorded if fact not in facts], [], f"what is lost of {name}")


def copy_files():
    for name in "qlb.yaml", "qlbd.yaml", "web.key", "hmac.key":
        Path(shutil.copy(RELEASED / name, ".")).chmod(0o600)
    if RELEASED_MODULE:
        Path("qlb.yaml").write_text(Path("qlb.yaml").read_text().replace("    fast-path: false\n", ""))


def leaves(value, path=""):
    """Yield the path, as jq writes it, and the value of everything in a JSON document."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def fields(command, document):
    """Return facts like "show .services.*.backends.*.weight int"."""
    def general(path):
        return re.sub(r"\.(services|backends)\.[^.]+", r".\1.*", re.sub(r"\[\d+\]", "[]", path))

    return {f"{command} {general(path)} {type(value).__name__}" for path, value in leaves(document)}


def metric_names(text):
    """Return facts like "qlb_backend_weight gauge" and "qlb_backend_weight{service}"."""
    facts = set(re.findall(r"^# TYPE (.*)", text, re.MULTILINE))
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", text, re.MULTILINE):
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            own = label in ("service", "backend", "version")
            facts.add(f"{name}{{{label}}}" if own else f"{name}{{{label}={value}}}")
    return facts


@scenario(core=True)
def file():
    """The files mean what they did: each setting, each default and each key's fingerprint."""
    host = Host("lb")
    copy_files()
    host.qlbadm("apply", "qlb.yaml")
    expect_recorded("settings.txt", {f"{path} {json.dumps(value)}" for path, value in
                                     leaves(host.qlbadm_json("show")) if not STATE.search(path)})
    expect(host.qlbadm_json("apply", "-", input=host.qlbadm("save").stdout), {"changes": []})


@scenario()
def output():
    def ask(command, status=0):
        result = lb.qlbadm(*command.split(), "--json", check=False)
        expect(result.returncode, status, f"the status of {command!r}, after {result.stderr!r}")
        name = re.match(r"(backend|cid|key|layout|service) \w+|\w+", command)[0]
        for line in result.stdout.splitlines() if "--watch" in command else [result.stdout]:
            facts.update(fields(name, json.loads(line)))

    rig, facts = Rig(backends=2, applied=False), set()
    lb, be1 = rig.lb, rig.backends[0]
    copy_files()
    ask("apply --check qlb.yaml")
    ask("apply qlb.yaml")
    ask("apply absent.yaml", 1)

    # Some fields appear only once there has been traffic, and a verdict.
    rig.service["cid-layouts"][0]["key-file"] = "web.key"
    for _ in rig.families():
        expect(rig.route(rig.socket(), rig.short(be1)), be1)
        expect(rig.route(rig.socket(), wire.initial()), be1)
    servers = [be1.tcp_server((host, 8080)) for host in be1.addr.values()]
    qlbd = lb.spawn(QLBD, "--config", "qlbd.yaml")
    await_verdicts(lb, "health", {"be1": "healthy", "be2": "unhealthy"})
    for text in lb.qlbadm("metrics").stdout, http_get(lb, ("127.0.0.1", 9743), "/metrics")[1]:
        expect_recorded("metrics.txt", metric_names(text))
    qlbd.stop()
    for server in servers:
        server.close()

    cid, stranger = rig.cid(be1).hex(), "ff" * 17
    for command in ("version", "show --watch --interval 100ms --count 2", "ready web",
                    "key fingerprint web.key", "cid encode web --backend be1",
                    f"cid decode web {cid}", f"explain web --from 192.0.2.10:1 --cid {cid}",
                    f"explain web --from 192.0.2.10:1 --cid {stranger}",
                    f"cid publish web --cid {stranger} --backend be1", "flows web",
                    "backend add web be3 --address 10.0.0.13 --address fd00::13",
                    "backend set web be3 --weight 3", "backend drain web be3",
                    "backend del web be3", "layout del formats --config-id 4", "service del gue"):
        ask(command)
    ask("explain direct --from 192.0.2.10:1")
    lb.sysctl({"net.ipv4.ip_forward": 0})
    ask("doctor", 1)

    def monitored_change():
        for state in "drain", "enable":
            lb.qlbadm("backend", state, "web", "be1")
        return re.search(r'^.*"draining".*\n', monitor.output(), re.MULTILINE)

    monitor = lb.spawn(QLBADM, "monitor", "--json")
    facts |= fields("monitor", json.loads(wait_for(monitored_change, "monitor to report")[0]))
    expect_recorded("json-fields.txt", facts)
