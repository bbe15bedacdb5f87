# SPDX-License-Identifier: GPL-2.0-only
"""Included files: how they are found, what is wrong with them, and when one goes missing."""

import codecs
import os
from pathlib import Path

from harness import Host, Rig, expect, scenario, write_key
from harness.admin import SAMPLE, edited, expect_failure, generation, write_file

from .restart import Unit

INCLUDE = "include: conf.d/*.yaml\n"


def service(name, port=1):
    return f"services:\n  {name}:\n    listen: 198.51.100.2:{port}\n"


def origins(host):
    return {name: shown.get("included-by")
            for name, shown in host.qlbadm_json("show")["services"].items()}


@scenario()
def finding_files():
    """Patterns start at the main file, whatever its directory is called, and keys at their own."""
    host, main = Host("lb"), "etc[1]/qlb.yaml"
    os.makedirs("etc[1]/conf.d")
    write_key("etc[1]/conf.d/web.key")
    write_file(codecs.BOM_UTF8 + SAMPLE.replace("\n", "\r\n").encode(), "etc[1]/conf.d/web.yaml")
    write_file("not: [read", "etc[1]/conf.d/.web.yaml")
    far = str(Path(write_file(service("far", 2), "far.yaml")).absolute())
    write_file(f'include: [conf.d/*.yaml, "*.yaml", conf.d/web.yaml, {far}]\n' + service("own"), main)
    expect(host.qlbadm("apply", main).stderr, "")
    expect(origins(host), {"own": None, "web": "conf.d/web.yaml", "far": far})
    expect(host.qlbadm("apply", "--check", "--exit-code", "qlb.yaml", cwd="etc[1]").returncode, 0)

    saved = host.qlbadm("save")
    assert 'no "include"' in saved.stderr and "include" not in saved.stdout, saved
    expect(host.qlbadm("apply", "-", input=saved.stdout).stdout, "no changes\n")
    expect(set(origins(host).values()), {None})
    assert "matches no file" in host.qlbadm("apply", "-", input=INCLUDE + service("own")).stderr


@scenario()
def faults():
    host = Host("lb")
    os.mkdir("conf.d")
    os.mkfifo("pipe")
    write_key("conf.d/web.key")
    write_file(SAMPLE, "conf.d/a.yaml")
    host.qlbadm("apply", write_file(INCLUDE + service("own")))
    before = generation(host)

    for content, *phrases in [
        (service("api", 0), "conf.d/b.yaml:3: listen"),
        (service("web", 2), 'conf.d/b.yaml:2: duplicate service "web"', "line 2 of conf.d/a.yaml"),
        (service("own", 2), "conf.d/b.yaml:2: duplicate", "line 3 of qlb.yaml"),
        (service("api"), "conf.d/b.yaml:3: ", "service own on line 3 of qlb.yaml"),
        (edited("web.key", "lost.key").replace("web:", "api:").replace(":443", ":444"),
         "conf.d/b.yaml:5: ", "conf.d/lost.key"),
        (INCLUDE, "conf.d/b.yaml:1: include: belongs in the main file"),
        ("services: [", "conf.d/b.yaml:", "not valid YAML"),
        ("", "conf.d/b.yaml: the file is empty"),
    ]:
        write_file(content, "conf.d/b.yaml")
        expect_failure(host, "apply qlb.yaml", 1, *phrases)
    os.unlink("conf.d/b.yaml")

    for pattern, phrase in [("absent.yaml", "No such file"), ("conf.d", "is a directory"),
                            ("pip?", "not a regular file"), ("conf.d/**", "each level"),
                            ("", "is empty"), (["a*"] * 65, "limit of 64")]:
        expect_failure(host, "apply -", 1, "stdin:1: include: ", phrase, input=f"include: {pattern}")
    expect(generation(host), before)


@scenario(extended=True, timeout=300)
def limits():
    """They hold for all the files together."""
    host = Host("lb")
    for directory in "many", "large":
        os.mkdir(directory)
    for number in range(4097):
        write_file("services: {}", f"many/{number}")
    for name in "ab":
        write_file("services: {}\n" + "#" * (17 << 20), f"large/{name}")
    for pattern, phrase in [("many/*", "limit of 4096 files"), ("large/*", "large/b: larger than"),
                            (["many/x*"] * 25, "100000 names")]:
        expect_failure(host, "apply -", 1, phrase, input=f"include: {pattern}")


@scenario()
def missing_file():
    rig = Rig(backends=1, applied=False)
    lb, unit = rig.lb, Unit(rig.lb)
    os.mkdir("conf.d")
    write_file(INCLUDE)
    write_file(service("idle"), "conf.d/idle.yaml")
    web = "services: {web: {listen: '198.51.100.1:443', backends: {be1: {address: '10.0.0.11:8443'}}}}"
    write_file(web, "conf.d/web.yaml")
    unit.restart()
    rig.check_every_backend()

    # The pattern still matches another file, and then none at all.
    refusal = "conf.d/web.yaml is no longer included", "service web"
    os.rename("conf.d/web.yaml", "conf.d/web.yml")
    expect_failure(lb, "apply qlb.yaml", 1, *refusal)
    os.rename("conf.d", "elsewhere")
    expect_failure(lb, "apply --check qlb.yaml", 1, *refusal)
    unit.restart(*refusal, "the last good configuration is serving")
    rig.check_every_backend()

    # Moving a service, or losing one without traffic, needs no force.
    os.mkdir("conf.d")
    write_file(web, "conf.d/moved.yaml")
    expect(lb.qlbadm("apply", "qlb.yaml").stdout, "removed service idle\n")
    expect(origins(lb), {"web": "conf.d/moved.yaml"})
    write_file("services: {}", "conf.d/moved.yaml")
    assert "removed service web" in lb.qlbadm("apply", "--check", "qlb.yaml").stdout
    os.unlink("conf.d/moved.yaml")
    expect_failure(lb, "apply qlb.yaml", 1, "conf.d/moved.yaml", "--force")
    expect(lb.qlbadm("apply", "--force", "qlb.yaml").stdout, "removed service web\n")
