# SPDX-License-Identifier: GPL-2.0-only
"""Routine changes keep other owners' backends and live connections; accidents are refused."""

import errno
import json
import os
from pathlib import Path

from harness import QLBADM, Host, NetlinkError, Rig, cids, expect, scenario, wait_for, wire
from harness.admin import (SAMPLE, add_owned, edited, expect_failure, generation, sample_host,
                           with_setting, write_file)
from harness.family import traffic


def expect_refusal(rig, *phrases):
    before = generation(rig.lb)
    result = expect_failure(rig.lb, "apply -", 1, *phrases, input=json.dumps(rig.config))
    expect(generation(rig.lb), before)
    return result.stderr


@scenario(core=True)
def owners():
    host = sample_host()
    add_owned(host)
    expect(host.qlbadm("apply", "qlb.yaml").stdout, "no changes\n")
    shown = host.qlbadm_json("show")["services"]["web"]["backends"]
    expect({name: b["owner"] for name, b in shown.items()},
           {"auto1": "scaler", "be1": "file", "be2": "file"})
    assert "owner: scaler" in host.qlbadm("show").stdout
    assert "auto1" not in host.qlbadm("save").stdout

    before = generation(host)
    write_file(edited("be2", "auto1"), "clash.yaml")
    for command, owner in [
        ("apply --force clash.yaml", "scaler"),
        ("backend add web auto1 --address 10.0.0.9,fd00::9", "scaler"),
        ("backend set web auto1 --weight 2 --owner other", "scaler"),
        ("backend del web auto1", "scaler"),
        ("backend del web be1 --owner scaler", "file"),
        ("backend set web auto1 --owner scaler --server-id 0x5c1e0001 --move", "file"),
    ]:
        expect_failure(host, command, 1, f'another owner, "{owner}"')
    expect_failure(host, "backend del web auto1 --owner a/b", 2, "--owner")
    expect_failure(host, "apply -", 1, 'unknown key "owner"', input=edited("weight: 2", "owner: x"))
    expect(generation(host), before)

    host.qlbadm("backend", "drain", "web", "auto1")
    host.qlbadm("backend", "set", "web", "auto1", "--owner", "scaler", "--weight", 5)
    host.qlbadm("apply", "--force", write_file(edited("weight: 2", "weight: 3")))
    kept = host.qlb.backends()["auto1"]
    expect((kept["state"], kept["weight"]), ("draining", 5))
    host.qlbadm("backend", "del", "web", "auto1", "--owner", "scaler")
    expect(sorted(host.qlb.backends()), ["be1", "be2"])


@scenario()
def owner_during_apply():
    """What another owner does while a file's draft is open is kept, or refuses the commit."""
    host = sample_host()
    applying = host.open_qlb()

    def begin(name):
        applying.request("begin", {"replace": True})
        applying.request("service-set", {"name": "web", "listen": [("198.51.100.1", 443)]})
        applying.request("backend-new",
                         {"service": "web", "name": name, "address": [("10.0.0.11", 8443)]})

    begin("be1")
    add_owned(host)
    applying.request("commit")
    expect(sorted(host.qlb.backends()), ["auto1", "be1"])

    begin("auto2")
    add_owned(host, 2)
    with NetlinkError.expected(errno.EACCES):
        applying.request("commit")
    expect(host.qlb.backends()["auto2"]["owner"], "scaler")


@scenario()
def unnamed_backend():
    rig = Rig(backends=2, applied=False)
    extra, client = rig.backends[1], rig.socket()
    del rig.service["backends"][extra.name]

    def add():
        rig.lb.qlbadm("backend", "add", "web", extra.name, "--server-id", extra.server_id,
                      "--address", ",".join(extra.config["address"]))

    def apply_removes_it(*flags):
        rig.apply(*flags)
        expect(list(rig.lb.qlb.backends()), ["be1"])

    rig.apply()
    add()
    apply_removes_it()

    add()
    rig.expect_route(client, rig.short(extra), extra, "decoded")
    saved = rig.lb.qlbadm("save").stdout
    rig.lb.qlbadm("apply", "--check", "-", input=saved)
    expect_refusal(rig, "backend be2", "qlbadm save", "--owner", "--force")
    apply_removes_it("--force")

    add()
    rig.expect_route(client, rig.short(extra), extra, "decoded")
    expect(rig.lb.qlbadm("apply", "-", input=saved).stdout, "no changes\n")
    apply_removes_it()


@scenario(core=True)
def mistyped_server_id():
    rig = Rig(backends=3, applied=False)
    one, two, three = rig.backends
    backends, client = rig.service["backends"], rig.socket()
    one.config["server-id"] = ["0x5c1e00aa", one.server_id]
    rig.apply()
    for backend in rig.backends:
        rig.route(client, rig.short(backend))

    one.config["server-id"] = ["0x5c1e00aa", "0x5c1e00ff"]
    expect_refusal(rig, "backend be1", f"server ID {one.server_id}", "--force")
    backends["renamed"] = backends.pop("be1")
    expect_refusal(rig, "backend renamed", f"server ID {one.server_id}")
    expect_failure(rig.lb, "backend set web be1 --server-id none", 1, one.server_id, "--force")
    rig.expect_route(client, rig.short(one), one, "decoded")

    # An ID that routes nothing may go, and so may a whole backend.
    one.config["server-id"] = [one.server_id]
    rig.remove(three)
    rig.lb.qlbadm("backend", "set", "web", "be2", "--move",
                  "--server-id", f"{two.server_id},{one.server_id}")
    expect_failure(rig.lb, f"backend set web be2 --server-id {two.server_id}", 1, one.server_id)
    rig.lb.qlbadm("backend", "set", "web", "be2", "--server-id", two.server_id, "--force")

    rig.apply(flow_timeout="100ms")
    wait_for(lambda: rig.lb.qlb.backends()["be2"]["id-use"][0]["idle-ms"] > 100, "the ID to idle")
    rig.lb.qlbadm("backend", "set", "web", "be2", "--server-id", "none")


@scenario(mode=("nat", "ipip"), extended={"mode": ("ipip",)})
def renaming(mode):
    rig = Rig(mode, applied=False)
    for backend in rig.backends:
        del backend.config["server-id"]
    rig.apply(cid_layouts=None, handshake_timeout="600s")
    clients = {backend: rig.socket_hashed_to(backend) for backend in rig.backends}
    for backend, client in clients.items():
        rig.expect_route(client, wire.initial(), backend, "hashed")
    rig.lb.qlbadm("backend", "drain", "web", "be1")
    rig.set_health("unhealthy", rig.backends[1])

    def state(names):
        running = rig.lb.qlb.backends()
        return [(traffic(running[n]), *(running[n][key] for key in ("zone", "state", "health")))
                for n in names]

    names = ["be1", "be2", "be3"]
    for new_names in ["x", "y", "z"], ["y", "x", "z"], ["z", "w", "y"]:
        before, names = state(names), new_names
        rig.apply(backends={name: b.config for name, b in zip(names, rig.backends)})
        expect(state(names), before, f"the backends as {names}")
        for backend, client in clients.items():
            rig.expect_route(client, wire.short(), backend, "pinned")


@scenario()
def key_added_by_command():
    rig = Rig(backends=1)
    layout, backend = cids.quic_lb(1, 4, 8), rig.backends[0]
    rig.lb.qlbadm("layout", "add", "web", *(f"--{key}={value}" for key, value in layout.items()))
    rig.route(rig.socket(), wire.short(cids.mint(layout, backend.server_id)))
    assert "--force" not in expect_refusal(rig, "layout 1", "qlbadm save")
    rig.lb.qlbadm("apply", "-", input=rig.lb.qlbadm("save").stdout)
    assert "save" not in expect_refusal(rig, "layout 1", "--force")


@scenario()
def key_rotated_in_the_file():
    """The steps of docs/operating.md need no --force, and a reload between them changes nothing."""
    def reload_and_route(*layouts):
        expect(rig.lb.apply(rig.config).stdout, "no changes\n")
        for layout in layouts:
            rig.expect_route(client, wire.short(cids.mint(layout, backend.server_id)), backend,
                             "decoded")

    rig = Rig(backends=1)
    backend, client = rig.backends[0], rig.socket()
    old, new = rig.service["cid-layouts"][0], cids.quic_lb(1, 4, 12)
    rig.apply(cid_layouts=[old, new])
    for _ in "before the new key is used", "after":
        reload_and_route(old, new)

    rig.service["cid-layouts"] = [new]
    expect_refusal(rig, "layout 0")
    rig.apply(cid_layouts=[old, new], flow_timeout="100ms")
    rig.service["cid-layouts"] = [new]
    wait_for(lambda: not rig.lb.apply(rig.config, check=False).returncode, "the old key to idle")
    reload_and_route(new)


@scenario()
def cut_short():
    host = sample_host()
    for key, advice in ("services:", "{}"), ("cid-layouts:", "[]"), ("backends:", "{}"):
        expect_failure(host, "apply -", 1, f"{key} {advice}",
                       input=SAMPLE[:SAMPLE.index(key)] + key + "\n")
    blank = SAMPLE[:SAMPLE.index("backends:")] + "backends:"
    host.qlbadm("stop")
    expect_failure(host, "apply -", 1, "backends: {}", input=blank)
    host.qlbadm("apply", "-", input=blank + " {}")
    add_owned(host)
    expect(host.qlbadm("apply", "-", input=blank).stdout, "no changes\n")


@scenario()
def redirected_key():
    Host("lb").run("sh", "-ec", f"""umask 0; {QLBADM} key gen >new.key
                                    : >old.key; umask 077; {QLBADM} key gen >old.key""")
    for name in "new.key", "old.key":
        expect((os.stat(name).st_mode & 0o777, len(bytes.fromhex(Path(name).read_text()))),
               (0o600, 16), name)


@scenario()
def no_effect():
    host = sample_host()
    for content, phrase in [
        (edited(SAMPLE[SAMPLE.index("    cid-layouts"):SAMPLE.index("    backends")], ""),
         "server-id has no effect"),
        (edited("web.key}", "web.key}\n      - {format: mvfst, version: 2}"), "server-id of 3 bytes"),
        (edited("weight: 2", "tcp-port: 80"), "tcp-port has no effect"),
        (edited("weight: 2", "preferred-address: 192.0.2.3"), "preferred-address has no effect"),
        (with_setting("guard-action: count"), "guard-action has no effect"),
        (with_setting("mode: gue\n    flow-limit: 9"), "flow-limit has no effect"),
        (edited("listen:", "listen-tcp:"), "cid-layouts has no effect"),
    ]:
        assert phrase in host.qlbadm("apply", "-", input=content).stderr, phrase
        found, = (f for f in host.qlbadm_json("doctor", check=False)["findings"]
                  if f["id"] == "no-effect")
        assert phrase in found["problem"], found
