# SPDX-License-Identifier: GPL-2.0-only
"""qlbadm's commands: their effect, their output and their exit status."""

import hashlib
import json
import os
import re
from pathlib import Path

from harness import HELPERS, QLBADM, TOP, Host, Rig, endpoint, expect, scenario, wire, write_key
from harness.admin import (SAMPLE, edited, expect_failure, generation, sample_host, with_setting,
                           write_file)
from harness.network import BACK, FORWARDING

TABLE = with_setting("cid-table: {length: 8, size: 4000}")


def report_health(host, backend, health, ttl_ms=600000, **more):
    host.qlb.request("health-set", {"service": "web", "ttl-ms": ttl_ms,
                                    "report": {"backend": backend, "health": health, **more}})


@scenario()
def exit_status():
    host = sample_host()
    before = generation(host)
    for command, status, phrase in [
        ("shwo", 2, 'did you mean "show"'),
        ("backend", 2, "add, set, del"),
        ("apply", 2, "FILE"),
        ("show web be1 more", 2, '"more"'),
        ("backend set web be1 --wieght 2", 2, "did you mean --weight"),
        ("backend set web be1 --weight", 2, "needs a value"),
        ("backend set web be1 --weight --move", 2, "--weight needs a value"),
        ("backend set web be1 --weigh 2", 2, "did you mean --weight"),
        ("show -x", 2, "no flag -x"),
        ("show -- --json", 1, 'no service "--json"'),
        ("backend set web be1 --weight=heavy", 2, '--weight: "heavy"'),
        ("backend add web be3", 2, "--address is missing"),
        ("explain web", 2, "--from is missing"),
        ("show api", 1, 'no service "api"'),
        ("apply absent.yaml", 1, "absent.yaml: No such file"),
        ("backend drain web be9", 1, 'no backend "be9"'),
        ("backend add web be1 --address 10.0.0.9,fd00::9", 1, '"backend set"'),
        ("backend set web be9 --weight 1", 1, 'no backend "be9"'),
        ("cid publish web 01zz be1", 2, "not hex"),
        ("backend set web be2 --server-id 0x5c1e0001", 1, "backend be1"),
        ("layout add web --format msquic", 1, "overlap"),
    ]:
        expect(expect_failure(host, command, status, phrase).stdout, "", command)
    expect(generation(host), before)
    expect(host.run("sh", "-c", f"{QLBADM} save >/dev/full", check=False).returncode, 1)


@scenario(core=True)
def repeating():
    """Each command makes one change, and none when it is given again."""
    host = sample_host()
    for command, change in [
        ("backend add web be3 --address 10.0.0.13 --address=fd00::13 --server-id 0x5c1e0003",
         "added backend web/be3"),
        ("--weight=1 backend set web --server-id none be2",
         "changed backend web/be2: server-id 0x5c1e0002 -> none; weight 2 -> 1"),
        ("backend set web be3 --tcp-port 80 --preferred-address 192.0.2.3",
         "changed backend web/be3: preferred-address none -> 192.0.2.3:443; tcp-port none -> 80"),
        ("backend set web be3 --tcp-port 0 --preferred-address none",
         "changed backend web/be3: preferred-address 192.0.2.3:443 -> none; tcp-port 80 -> none"),
        ("backend drain web be3", "changed backend web/be3: state active -> draining"),
        ("backend disable web be3", "changed backend web/be3: state draining -> disabled"),
        ("backend enable web be3", "changed backend web/be3: state disabled -> active"),
        ("backend del web be3", "removed backend web/be3"),
        ("layout add web --config-id 1 --server-id-length 4 --nonce-length 4 --key-file web.key",
         "added layout web/1 (quic-lb)"),
        ("layout del web --config-id 0", "removed layout web/0 (quic-lb)"),
        ("service del web", "removed service web"),
    ]:
        before = generation(host)
        expect(host.qlbadm(*command.split()).stdout, change + "\n", command)
        expect(host.qlbadm_json(*command.split()), {"changes": []}, command)
        expect(generation(host), before + 1, command)


@scenario()
def move_server_id():
    host = sample_host()
    before = generation(host)
    report = host.qlbadm_json("backend", "set", "web", "be2", "--move",
                              "--server-id", "0x5c1e0002,0x5c1e0001")
    expect({c["backend"]: c["settings"]["server-id"]["to"] for c in report["changes"]},
           {"be1": [], "be2": ["0x5c1e0002", "0x5c1e0001"]})
    expect(generation(host), before + 1)


@scenario()
def odd_text():
    """It stays text in JSON, in a saved file and on a terminal."""
    name = 'a "b\\c\n\x1b[31m: é#.key'
    write_key(name)
    host = sample_host(edited("web.key", json.dumps(name)))
    report_health(host, "be1", "unhealthy", detail=b'"\x1b]0;x\x07\n\xff\0')

    service = host.qlbadm_json("show")["services"]["web"]
    expect(service["cid-layouts"][0]["key-file"], os.path.abspath(name))
    expect(service["backends"]["be1"]["health-detail"], r'"\x1b]0;x\x07\x0a\xff')
    shown = host.qlbadm().stdout
    assert "\x1b" not in shown and r"\x0a\x1b[31m: é" in shown, shown
    expect(host.qlbadm("apply", "-", input=host.qlbadm("save").stdout).stdout, "no changes\n")

    result = expect_failure(host, "apply --json -", 1, r'"\x1b[2J"', input='"\\e[2J": 1')
    assert '"\x1b[2J"' in json.loads(result.stdout)["error"]


@scenario()
def keys():
    host = Host("lb")
    created = host.qlbadm("key", "gen", "web.key").stdout
    key = bytes.fromhex(Path("web.key").read_text())
    expect((len(key), os.stat("web.key").st_mode & 0o777), (16, 0o600))
    fingerprint = hashlib.sha256(key).hexdigest()[:8]
    expect(created, f"created web.key, with fingerprint {fingerprint}\n")
    expect_failure(host, "key gen web.key", 1, "never overwritten")
    expect(host.qlbadm("key", "fingerprint", input=key.hex()).stdout.strip(), fingerprint)
    expect(len(bytes.fromhex(host.qlbadm("key", "gen", "--format", "hmac").stdout)), 32)

    host.qlbadm("apply", write_file(SAMPLE))
    assert f"fingerprint {fingerprint}" in host.qlbadm("show", "web").stdout


@scenario()
def encode_and_decode():
    write_key("hmac.key", 32)
    layouts = """web.key}
      - {config-id: 1, server-id-length: 4, nonce-length: 4, plaintext: true}
      - {format: hmac, config-id: 1, key-file: hmac.key}
      - {format: mvfst, version: 2}"""
    host = sample_host(edited("web.key}", layouts).replace(
        '"0x5c1e0002"', "[0x5c1e0002, 0x0002, 0x000002]"))

    def encode(flags):
        return host.qlbadm("cid", "encode", "web", *flags.split()).stdout.split()

    for flags in "--config-id 0", "--format hmac", "--format mvfst":
        minted = set(encode("--backend be2 --count 5 " + flags))
        expect([host.qlb.request("explain", {"service": "web", "cid": bytes.fromhex(cid)})["owner"]
                for cid in minted], ["be2"] * 5, flags)
    cid, = encode("--server-id 0x5c1e0001 --config-id 1 --nonce 01020304")
    expect(cid, "285c1e000101020304")
    expect(host.qlbadm_json("cid", "decode", "web", cid),
           {"service": "web", "cid": cid, "format": "quic-lb", "config-id": 1,
            "server-id": "0x5c1e0001", "backend": "be1"})

    expect_failure(host, "cid decode web 285c1e000901020304", 1, "no backend", "0x5c1e0009")
    expect_failure(host, "cid decode web 285c1e", 1, "needs 9")
    host.qlbadm("backend", "disable", "web", "be1")
    expect_failure(host, f"cid decode web {cid}", 1, "be1 is disabled")
    answer = host.qlbadm_json("explain", "web", "--from", "192.0.2.1:1", "--cid", cid)
    expect((answer["unroutable"], answer["backend"]), ("be1 is disabled", "be2"))
    expect_failure(host, "cid encode web be1", 1, "choose with --config-id")
    write_key("web.key")
    expect_failure(host, "cid encode web be1 --config-id 0", 1, "runs with key")


@scenario()
def encode_other_formats():
    host = Host("lb")
    for layout, server_id in (({"format": "aws-nlb"}, "0x0102030405060708"),
                              ({"format": "msquic"}, "0x01020304"),
                              ({"format": "mvfst", "version": 1}, "0x0102"),
                              ({"format": "mvfst", "version": 3}, "0x01020304")):
        host.apply({"services": {"web": {
            "listen": "198.51.100.1:443", "cid-layouts": [layout],
            "backends": {"be1": {"address": "10.0.0.11:443", "server-id": server_id}}}}}, "--force")
        cid = host.qlbadm("cid", "encode", "web", "be1").stdout.strip()
        answer = host.qlb.request("explain", {"service": "web", "cid": bytes.fromhex(cid)})
        expect(answer["owner"], "be1", str(layout))


@scenario()
def publish_in_bulk():
    host = sample_host(TABLE)

    def published():
        return host.qlb.counters()["tables.published-cids"]

    lines = "".join(f"{n:016X}\r\n" for n in range(1500)) + "\n# be2's\nffffffffffffffff be2 1h"
    expect_failure(host, "cid publish web --backend be1", 1, "stdin:1504", '"be9"',
                   input=lines + "\n0102030405060708 be9\n")
    expect_failure(host, "cid publish web --backend be1", 1, "stdin:1", "CR alone",
                   input="# saved on an old Mac\r0102030405060708\r")
    expect(published(), 0)
    expect(host.qlbadm_json("cid", "publish", "web", "--backend", "be1", input="\ufeff" + lines),
           {"published": 1501})
    expect(published(), 1501)

    flow, = host.qlbadm_json("flows", "--cid", "ffff")["flows"]
    expect((flow["table"], flow["backend"]), ("published-cids", "be2"))
    assert flow["expires-ms"] > 3000000
    expect_failure(host, "cid publish web 0102 be1", 1, "length is 8")
    host.qlbadm("cid", "withdraw", "web", "f" * 16)
    expect(published(), 1500)
    host.qlbadm("cid", "withdraw", "web", "-", input=lines)
    expect(published(), 0)


@scenario()
def health():
    host = sample_host(edited("weight: 2", "weight: 0"))
    host.sysctl(FORWARDING)
    host.ip("link add back up type dummy", *BACK.join("back", 1))
    expect(host.qlbadm_json("ready", "web"),
           {"service": "web", "ready": True, "usable": 1, "waiting": 0, "backends": 2})
    expect_failure(host, "backend enable web be1 --wait --timeout 0", 1, "is qlbd running")
    report_health(host, "be1", "unhealthy", ttl_ms=1, detail="no answer")
    assert "not ready" in expect_failure(host, "ready web", 1).stdout
    assert "unhealthy (no answer), but stale" in host.qlbadm("show").stdout

    # A check that passed before the command does not count.
    report_health(host, "be1", "healthy")
    host.qlbadm("backend", "drain", "web", "be1")
    waiting = host.spawn(QLBADM, "backend", "enable", "web", "be1", "--wait")
    waiting.wait_for_output("no check yet")
    report_health(host, "be1", "healthy")
    waiting.wait_for_output("passed its check")
    expect(waiting.wait(), 0)


@scenario()
def monitor():
    host = sample_host()
    text, lines = host.spawn(QLBADM, "monitor"), host.spawn(QLBADM, "monitor", "--json")
    for process in text, lines:
        process.wait_for_output("watching")
    host.qlbadm("apply", write_file(edited("be2", "be3")))
    report_health(host, "be1", "unhealthy")

    text.wait_for_output(r"generation \d+: changed backend web/be1: health unhealthy$")
    lines.wait_for_output(r"unhealthy.*\}$")
    change, _ = map(json.loads, lines.output().splitlines()[1:])
    expect(sorted((c["action"], c["backend"]) for c in change["changes"]),
           [("added", "be3"), ("removed", "be2")])


@scenario(core=True)
def with_traffic():
    rig = Rig(backends=2, **{"handshake-timeout": "1h"})
    lb, owner = rig.lb, rig.backends[0]
    clients = []
    for _ in rig.families():
        clients.append(rig.socket())
        rig.route(clients[-1], wire.initial(rig.cid(owner)))
    client = endpoint(clients[-1].getsockname())

    flows = lb.qlbadm_json("flows", "web", "--client", client)["flows"]
    expect([(f["table"], f["backend"], f["listener"]) for f in flows],
           [(table, owner.name, endpoint(rig.vip)) for table in ("flows", "handshake-pins")])
    expect(len(lb.qlbadm("flows", "--backend", owner.name).stdout.splitlines()), 5)
    expect(lb.qlbadm_json("flows", "--backend", "be2"), {"flows": []})

    answer = lb.qlbadm_json("explain", "web", "--from", client)
    expect((answer["routed"], answer["backend"]), ("pinned", owner.name))
    assert "result: decoded to backend be2" in lb.qlbadm(
        "explain", "web", "--from", client, "--cid", rig.cid(rig.backends[1]).hex()).stdout

    shown = lb.qlbadm().stdout
    print(shown)
    assert "routed: 2 decoded" in shown and "in (2 packets)" in shown
    watch = lb.spawn(QLBADM, "show", "--watch", "--interval", "100ms", "--json")
    watch.wait_for_output('"rate"')
    for _ in range(20):
        rig.route(clients[-1], rig.short(owner))
    watch.wait_for_output(r'"rate":\{"in-packets":[1-9]')
    watch.stop()

    expect_failure(lb, "backend drain web be1 --wait --quiet-for 1h --timeout 300ms", 1,
                   "quiet for", "timed out")
    rig.route(clients[-1], rig.short(owner))
    assert "drained" in lb.qlbadm("backend", "drain", "web", "be1", "--wait",
                                  "--quiet-for", "500ms").stdout
    assert lb.qlb.backends()["be1"]["idle-ms"] >= 500

    # The kernel's own refusal gets the file's line too.
    write_key(rig.key_file)
    write_file(saved := lb.qlbadm("save").stdout)
    first_layout = saved.splitlines().index("    cid-layouts:") + 2
    expect_failure(lb, "apply qlb.yaml", 1, f"qlb.yaml:{first_layout}: ", "--force")
    expect_failure(lb, "layout del web --config-id 0", 1, "--force")
    assert "fingerprint" in lb.qlbadm("apply", "--force", "qlb.yaml").stdout


@scenario()
def newer_than_the_module():
    attribute, request = Host("lb").run(HELPERS / "newer-client").stdout.splitlines()
    assert 'does not know "new-setting"' in attribute and "upgrade" in attribute, attribute
    assert "does not know this request" in request, request


@scenario(needs=["bash"])
def manuals():
    """Every command has examples, and the manual and the completion know it and its flags."""
    host = Host("lb")
    manual = (TOP / "tools/qlbadm/qlbadm.8").read_text()
    entries = re.split(r"^\.It Cm ", manual, flags=re.MULTILINE)
    overview = host.qlbadm("--help").stdout.partition("Flags:")[0]
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?) ", overview, re.MULTILINE)
    assert len(commands) > 20, commands
    for command in commands:
        flags, _, examples = host.qlbadm(*command.split(), "--help").stdout.partition("Examples:")
        assert "qlbadm" in examples, command
        entry = "".join(e for e in entries if e.startswith(command))
        assert entry, f"the manual lacks {command}"
        for flag in set(re.findall(r"^  --([a-z-]+)", flags, re.MULTILINE)) - {"json"}:
            assert f"Fl -{flag}" in entry, f"the manual lacks {command} --{flag}"

    write_key("web.key")
    host.qlbadm("apply", write_file(SAMPLE))
    typed = {"ba": "backend", "backend d": "del drain disable", "backend drain w": "web",
             "backend drain web b": "be1 be2", "backend drain web be1 --q": "--quiet-for",
             "backend drain --all b": "be1 be2", "show web b": "be1 be2",
             "backend set web be1 --state dr": "draining",
             "backend set --move web b": "be1 be2", "layout del web --format m": "mvfst msquic",
             "explain web --packet i": "initial", "layout add web --key-file w": "web.key"}
    script = f". {TOP}/tools/qlbadm/qlbadm.bash\n" + "".join(
        f"COMP_WORDS=({QLBADM} {line}) COMP_CWORD={len(line.split())}\n"
        "_qlbadm; echo ${COMPREPLY[*]}\n" for line in typed)
    expect(host.run("bash", input=script).stdout.splitlines(), list(typed.values()))
