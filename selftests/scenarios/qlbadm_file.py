# SPDX-License-Identifier: GPL-2.0-only
"""The configuration file: what apply refuses, what it accepts, and what save gives back."""

import codecs
import json
import os
import re
import select
import shutil
import signal
import subprocess
import textwrap
from pathlib import Path

from harness import QLBADM, TOP, Host, expect, note, scenario, write_key
from harness.admin import (SAMPLE, edited, expect_failure, generation, sample_host, with_setting,
                           write_file)
from harness.daemon import QLBD
from harness.family import spec

NOBODY = 65534

EVERY_KEY = """\
conntrack-zones: 100-200
services:
  "true":
    listen: 198.51.100.1:443
    listen-tcp: 198.51.100.1:443
    affinity: address
    unknown-id: drop
    handshake-timeout: 1.5s
    flow-timeout: 1h
    flow-limit: 1000
    pin-limit: 2000
    cid-table: {length: 8, learn: true, size: 3000, ttl: 2m}
    bypass-guard: any-initial
    zero-rtt-limit: {packets: 5, per: 250ms}
    guard-action: count
    cid-layouts:
      - {config-id: 1, server-id-length: 2, nonce-length: 6, key-file: web.key}
      - {format: aws-nlb}
      - {format: mvfst, version: 3}
      - {format: hmac, config-id: 1, key-file: hmac.key}
      - {config-id: 4, server-id-length: 1, nonce-length: 4, plaintext: true}
    backends:
      "007":
        address: 10.0.0.11
        preferred-address: ["[2001:db8::11]:4433", 192.0.2.11]
        server-id: [0x0001, "base64:AAAAAAAAAAE="]
        weight: 0
        tcp-port: 8443
        state: draining
  tunnel:
    listen: "[2001:db8::1]:443"
    mode: gue
    fast-path: true
    cid-layouts: [{format: msquic}]
    backends:
      a: {address: 10.0.0.12}
      b: {address: "10.0.0.13:7000", state: disabled}
"""


def many_backends(count, port=443):
    return SAMPLE.partition("      be1")[0] + "".join(
        f'      b{n}: {{address: ["10.1.{n >> 8}.{n & 255}:{port}", "[fd01::{n:x}]:{port}"], '
        f'server-id: "0x{n:08x}"}}\n' for n in range(count))


def expect_refusals(cases):
    host = sample_host()
    before = generation(host)
    for content, line, *phrases in cases:
        place = f"bad.yaml:{line}: " if line else "bad.yaml: "
        expect_failure(host, "apply " + write_file(content, "bad.yaml"), 1, place, *phrases)
    expect(generation(host), before, "the generation after the refusals")


@scenario(core=True)
def bad_values():
    write_key("long.key", 32)
    os.mkfifo("pipe.key")
    expect_refusals([
        (edited("weight", "wieght"), 8, '"wieght"', 'did you mean "weight"'),
        (edited("listen", "Listen"), 3, 'did you mean "listen"'),
        (edited("weight: 2", "weight: -2"), 8, "weight", "0 to 65535"),
        (edited("weight: 2", "weight: 2.5"), 8, "weight", "whole number"),
        (edited('"0x5c1e0002"', "1234"), 8, "server-id", "bare number"),
        (edited("10.0.0.12", "10.0.0.256"), 8, '"10.0.0.256:8443" is not an IP address'),
        (edited("100.1:443", "100.1"), 3, "198.51.100.1: a listener needs a port"),
        (edited("be2", "be 2"), 8, '"be 2"', "made of letters"),
        (edited("web.key", "absent.key"), 5, "absent.key", "No such file"),
        (edited("web.key", "long.key"), 5, "long.key", "wrong key length"),
        (edited(", key-file: web.key", ""), 5, "key-file or"),
        (edited("nonce-length: 12", "nonce-length: 16"), 5, "at most 19"),
        (with_setting("mode: dsr"), 4, '"dsr" is not nat, stateless-nat'),
        (with_setting("flow-timeout: 30"), 4, "flow-timeout", "needs a unit"),
        (with_setting("cid-table: {learn: true}"), 4, '"length" is missing'),
        ("conntrack-zones: 9-7\n" + SAMPLE, 1, "conntrack-zones must be a range"),
        (edited('"[fd00::12]:8443"', "10.0.0.13"), 8, "address", "one address of each family"),
        (edited("web.key", "pipe.key"), 5, "pipe.key", "FIFO"),
    ])


@scenario()
def bad_sources():
    """Of packets, of backends, and of the devices that XDP serves."""
    expect_refusals([
        (edited("100.1:443", "100.1:443-442"), 3, "a rising range"),
        (edited("100.1:443", "100.1:443-65536"), 3, "within 1-65535"),
        (edited("12:8443", "12:8443-8444"), 8, "address", "needs a port"),
        (with_setting("source-nat: masquerade"), 4, "true, false, or one or more addresses"),
        (with_setting("source-nat: [10.0.0.1:80]"), 4, "takes no port"),
        (with_setting("discover: {}"), 4, "either dns or kubernetes"),
        (with_setting("discover: {dns: a, kubernetes: a/b}"), 4, "either dns or kubernetes"),
        (with_setting("discover: {dns: 'a.example:53'}"), 4, 'a port goes under "port"'),
        (with_setting("discover: {dns: a.example, port: quic}"), 4, "must be a number"),
        (with_setting("discover: {dns: a.example, tcp-port: tls}"), 4, "must be a number"),
        (with_setting("discover: {dns: a.example, type: mx}"), 4, "srv or address"),
        (with_setting("discover: {kubernetes: a/b, type: srv}"), 4, "only for dns"),
        (with_setting("discover: {kubernetes: ../web}"), 4, "NAMESPACE/SERVICE"),
        (with_setting("included-by: a.yaml"), 4, "unknown key"),
        ("xdp: true\n" + SAMPLE, 1, "names of devices"),
        ("xdp: [eth0, eth0]\n" + SAMPLE, 1, "eth0 is given twice"),
    ])


@scenario()
def conflicts():
    overlapping = edited("    backends:", "      - {format: msquic}\n    backends:")
    stateless = with_setting("mode: stateless-nat")
    expect_refusals([
        (edited("be2", "be1"), 8, 'duplicate "be1"', "line 7"),
        (edited("weight: 2", "weight: 2, weight: 3"), 8, 'duplicate "weight"'),
        (edited("0x5c1e0002", "base64:XB4AAQ=="), 8,
         "backend be2, server ID 0x5c1e0001: duplicate", "be1 on line 7"),
        (SAMPLE + "  api: {listen: 198.51.100.1:443}\n", 9, "service api",
         "duplicate listener", "web on line 2"),
        (overlapping, 6, "overlaps", "line 5"),
        (edited(', "[fd00::12]:8443"', ""), 8, "be2", "[2001:db8::1]:443",
         "no address in this listener's family"),
        (edited("10.0.0.12:8443", "198.51.100.1:443"), 8, "be2", "cannot be a listener"),
        (with_setting("unknown-id: drop").replace(', server-id: "0x5c1e0001"', ""), 8, "be1"),
        (stateless.replace("listen: [", 'listen: ["198.51.100.2:443", '), 8, "one listener"),
        ("conntrack-zones: 7-7\n" + SAMPLE, 3, "conntrack-zones"),
    ])


@scenario()
def broken_files():
    limit = spec().constants
    doubling = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    services = "".join(f"  s{n}:\n" for n in range(limit["services-max"] + 1))
    backends = "".join(f"      {n}:\n" for n in range(limit["backends-max"]))
    long_keys = ", ".join(f"{n:01000}: 0" for n in range(1000))
    merges = f"a: &a {{{long_keys}}}\nb: [" + "{<<: *a}, " * 260000 + "]\n"
    expect_refusals([
        ("", None, "empty"),
        ("# nothing yet\n", None, "empty"),
        ("services:\n", 1, "empty"),
        (SAMPLE[:-20], 8, "not valid YAML"),
        (edited("    backends", "\tbackends"), 6, "tab"),
        (edited('"[2001:db8::1]:443"', "[2001:db8::1]:443"), 3, "needs quotes"),
        (with_setting("listen-tcp: [2001:db8::1]:443"), 4, "needs quotes"),
        (SAMPLE.encode() + b"# caf\xe9 au lait\n", 9, "UTF-8"),
        (with_setting("mode:\u00a0nat"), 4, "no-break space"),
        (edited("weight", "\u200bweight"), 8, r'"\xe2\x80\x8bweight"'),
        (f"```yaml\n{SAMPLE}```\n", 1, "starts with `"),
        (SAMPLE + "---\n" + SAMPLE, 10, "second"),
        ("[" * 100000, 1, "16 levels"),
        ("a0: &a0 x\n" + doubling, 19, "aliases"),
        (merges, 2, "32 MiB, with aliases expanded"),
        ("".join(f"%TAG !t{n}! x\n" for n in range(20)).encode("utf-16"), 17, "%TAG"),
        ("services:\n" + services, 1, f"limit of {limit['services-max']}"),
        (SAMPLE + backends, 6, f"limit of {limit['backends-max']}"),
    ])
    os.truncate("bad.yaml", 1 << 30)
    expect_failure(Host("other"), "apply bad.yaml", 1, "limit of 32 MiB")


@scenario()
def as_people_save_it():
    host = sample_host()
    as_json = json.dumps(host.qlbadm_json("save"), indent="\t")
    merged = edited("be1: {", "be1: &first {").replace("be2: {", "be2: {<<: *first, ")
    for content in [
        codecs.BOM_UTF8 + SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.encode("utf-16"),
        "---\n\n# café\n" + SAMPLE.replace("\n", "  \n\n") + "---\n",
        with_setting("mode: NAT").replace("0x5c1e", "0X5C1E").replace("fd00::", "FD00:0::"),
        with_setting("flow-timeout: 2m").replace('"0x5c1e0001"', "0x5c1e0001").rstrip(),
        merged,
        as_json,
        edited("weight: 2", "weight: 2.0"),
    ]:
        expect(host.qlbadm("apply", write_file(content)).stdout, "no changes\n", content)


@scenario()
def warnings():
    host = sample_host()

    def check(content):
        return host.qlbadm("apply", "--check", write_file(content)).stderr

    expect(check(SAMPLE), "")
    assert "RFC 9000" in check(with_setting("mode: handoff"))
    assert "0x5c1e routes nothing" in check(edited("0x5c1e0002", "0x5c1e"))
    assert "ignores port 8443" in check(with_setting("mode: direct"))
    os.chmod("web.key", 0o644)
    assert "web.key is readable by other users" in check(SAMPLE)
    write_key("web.key")
    assert "runs with key" in host.qlbadm("save").stderr


def program_for_nobody():
    """Return a copy of qlbadm, since the checkout may be closed to other users."""
    os.chown("web.key", NOBODY, NOBODY)
    os.chmod(".", 0o755)
    return shutil.copy(QLBADM, ".")


@scenario()
def check():
    host = sample_host()
    before = generation(host)
    report = host.qlbadm_json("apply", "--check", write_file(edited("weight: 2", "weight: 3")))
    expect(report, {"valid": True, "kernel-checked": True, "changes": [
        {"action": "changed", "service": "web", "backend": "be2",
         "settings": {"weight": {"from": 2, "to": 3}}}]})

    program = program_for_nobody()
    os.chmod("qlb.yaml", 0o644)
    result = host.run(program, "apply", "--check", "--json", "qlb.yaml", user=NOBODY)
    expect(json.loads(result.stdout), {"valid": True, "kernel-checked": False})
    result = host.run(program, "apply", "qlb.yaml", user=NOBODY, check=False)
    assert result.returncode == 1 and "CAP_NET_ADMIN" in result.stderr, result
    expect(generation(host), before)


@scenario()
def exit_code():
    host, command = sample_host(), "apply --check --exit-code qlb.yaml"
    host.qlbadm("backend", "drain", "web", "be1")
    expect_failure(host, command, 0)
    host.qlbadm("backend", "set", "web", "be2", "--backup")
    assert "backup true -> false" in expect_failure(host, command, 3).stdout
    expect(len(json.loads(expect_failure(host, command + " --json", 3).stdout)["changes"]), 1)
    expect_failure(host, "apply --exit-code qlb.yaml", 2, "needs --check")

    os.chmod("qlb.yaml", 0o644)
    result = host.run(program_for_nobody(), *command.split(), user=NOBODY, check=False)
    assert result.returncode == 1 and "cannot be compared" in result.stderr, result


@scenario()
def one_set_of_rules():
    """A user who cannot ask the kernel gets the kernel's verdict all the same."""
    host = sample_host()
    program = program_for_nobody()

    def check(content):
        return host.run(program, "apply", "--check", "--json", "-", input=content, user=NOBODY,
                        check=False)

    def listeners(udp, tcp):
        return json.dumps({"services": {"web": {
            key: [f"198.51.100.1:{n + 1}" for n in range(count)]
            for key, count in (("listen", udp), ("listen-tcp", tcp))}}})

    direct = with_setting("mode: direct\n    listen-tcp: 198.51.100.1:443")
    handoff = ("  api:\n    listen: 198.51.100.2:443\n    mode: handoff\n"
               "    backends: {a: {address: 10.0.0.11:8443}}\n")
    most = spec().constants["listeners-max"]
    for content, *phrases in [
        (direct.replace("weight: 2", "tcp-port: 444"),
         "stdin:10: service web, backend be2", "tcp-port must be the listener's"),
        (edited("fd00::12", "fe80::12"), "stdin:8: service web, backend be2", "link-local"),
        (SAMPLE + handoff, "stdin:12: service api, backend a, address 10.0.0.11:8443",
         "both nat and handoff", "backend be1 on line 7"),
        (listeners(1, most + 1), "stdin:1: listen-tcp", f"limit of {most}"),
    ]:
        result = check(content)
        assert result.returncode == 1 and all(p in result.stderr for p in phrases), result

    expect(json.loads(check(listeners(most, most)).stdout), {"valid": True, "kernel-checked": False})
    host.qlbadm("apply", "-", input=listeners(most, most))
    service = host.qlb.service("web")
    expect((len(service["listen"]), len(service["listen-tcp"])), (most, most))


@scenario(core=True)
def round_trip():
    """The key files are found beside the file, and the saved one works from anywhere."""
    os.mkdir("etc")
    write_key("etc/web.key")
    write_key("etc/hmac.key", 32)
    first, second = Host("first"), Host("second")
    first.qlbadm("apply", write_file(EVERY_KEY, "etc/qlb.yaml"))

    service, backend = first.qlb.service("true"), first.qlb.backends("true")["007"]
    for reply, want in (service, {
        "affinity": "address", "unknown-id": "drop", "handshake-timeout-ms": 1500,
        "flow-timeout-ms": 3600000, "flow-limit": 1000, "pin-limit": 2000, "cid-table-length": 8,
        "cid-table-learn": True, "cid-table-size": 3000, "cid-table-ttl-ms": 120000,
        "bypass-guard": "any-initial", "zero-rtt-packets": 5, "zero-rtt-period-ms": 250,
        "guard-action": "count", "listen-tcp": [("198.51.100.1", 443)],
    }), (backend, {
        "address": [("10.0.0.11", 443)], "server-id": [b"\0\1", bytes(7) + b"\1"], "weight": 0,
        "preferred-address": [("192.0.2.11", 443), ("2001:db8::11", 4433)], "tcp-port": 8443,
        "state": "draining",
    }):
        expect({key: reply.get(key) for key in want}, want)

    saved, before = first.qlbadm("save").stdout, generation(first)
    print(saved)
    expect(first.qlbadm("apply", "etc/qlb.yaml").stdout, "no changes\n")
    expect(first.qlbadm("apply", "-", input=saved).stdout, "no changes\n")
    expect(generation(first), before)
    second.qlbadm("apply", "-", input=first.qlbadm("save", "--json").stdout)
    expect(second.qlbadm("save").stdout, saved)


@scenario()
def printed_changes():
    host = sample_host()
    host.qlbadm("backend", "drain", "web", "be1")
    changed = with_setting("affinity: address").replace("be2", "be3").replace(".11:", ".21:")
    expect(host.qlbadm("apply", write_file(changed)).stdout.splitlines(), [
        "changed service web: affinity tuple -> address",
        "removed backend web/be2",
        "changed backend web/be1: address 10.0.0.11:8443, [fd00::11]:8443 -> "
        "10.0.0.21:8443, [fd00::11]:8443",
        "added backend web/be3"])
    expect(host.qlb.backends()["be1"]["state"], "draining")
    host.qlbadm("apply", write_file(with_setting("discover: {dns: a.example}")))
    expect(host.qlbadm("apply", write_file(with_setting("discover: {kubernetes: a/b}"))).stdout,
           "changed service web: discover kubernetes none -> a/b, dns a.example -> none\n")
    host.qlbadm("apply", write_file(with_setting("cid-table: {length: 8}")))
    assert "cid-table:\n      length: 8\n    cid-layouts" in host.qlbadm("save").stdout
    write_file(with_setting("cid-table: {length: 8, learn: true, ttl: 5s}"))
    expect(host.qlbadm("apply", "qlb.yaml").stdout,
           "changed service web: cid-table learn false -> true, ttl 120s -> 5s\n")
    expect(host.apply({"services": {}}).stdout, "removed service web\n")


@scenario(needs=["strace"])
def killed_at_each_request():
    """Each run is killed one request later than the last, until one completes."""
    host = sample_host(many_backends(70))
    before = generation(host)
    write_file(many_backends(70, port=444))
    for request in range(7, 30):
        result = host.run("strace", "-o/dev/null", "-etrace=sendto",
                          f"-einject=sendto:signal=KILL:error=EIO:when={request}",
                          QLBADM, "apply", "qlb.yaml", check=False)
        expect(result.returncode, -signal.SIGKILL, f"the status at request {request}")
        # The requests after the commit only read, for the state file.
        if generation(host) != before:
            break
    assert request > 10, "it was not killed at each of begin, two batches and commit"
    expect(generation(host), before + 1)
    expect({b["address"][0][1] for b in host.qlb.backends().values()}, {444})


@scenario(timeout=300)
def cost():
    def measure(count):
        write_file(many_backends(count))
        host = Host(f"lb{count}")
        # It stalls on the small pipe, with its work done and its memory still there to see.
        process = host.spawn(QLBADM, "apply", "qlb.yaml", stdout=subprocess.PIPE, pipesize=4096)
        select.select([process.stdout], [], [])
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        expect(process.stdout.read().count(b"added backend"), count)
        _, status, usage = os.wait4(process.pid, 0)
        expect(status, 0)
        note(f"{count} backends: {usage.ru_utime:.2f} s user, {usage.ru_stime:.2f} s system, "
             f"{peak / 1024:.1f} MiB")
        return peak

    write_key("web.key")
    assert 10 * measure(1000) >= measure(10000)


def documented_configurations():
    for page in [TOP / "README.md", *sorted(TOP.glob("docs/*.md"))]:
        for _, block in re.findall(r"^( *)```(?:yaml|json)\n(.*?)^\1```", page.read_text(),
                                   re.MULTILINE | re.DOTALL):
            yield page.name, textwrap.dedent(block)
        for block in re.findall(r"<<-? ?'?EOF'?[^\n]*\n(.*?)^EOF", page.read_text(),
                                re.MULTILINE | re.DOTALL):
            if block.startswith("services:"):
                yield page.name, block
    manual = (TOP / "tools/qlbadm/qlb.yaml.5").read_text()
    for block in re.findall(r"^\.Bd -literal.*?\n(.*?)^\.Ed", manual, re.MULTILINE | re.DOTALL):
        yield "qlb.yaml.5", block
    for path in sorted(TOP.glob("examples/**/*.yaml")):
        # Kubernetes's manifests are for "make check-kubernetes".
        if "apiVersion:" not in path.read_text():
            yield path.name, path.read_text()


@scenario()
def documented_examples():
    """Every YAML or JSON block is a whole file, one layout, or marked as qlbd's."""
    def with_own_key(line):
        return re.sub(r"key-file: *[^\s,}]+",
                      "key-file: " + ("hmac.key" if "hmac" in line else "web.key"), line)

    host, checked = Host("lb"), []
    write_key("web.key")
    write_key("hmac.key", 32)
    for source, text in documented_configurations():
        if "qlbd" in source + text.partition("\n")[0]:
            host.run(QLBD, "--check", "--config", "-", input=text)
            checked.append(source)
            continue
        if text.startswith("{config-id"):
            text = re.sub(r"\{config-id.*", text.strip(), SAMPLE)
        print(f"from {source}:\n{text}")
        text = "\n".join(map(with_own_key, text.splitlines()))
        assert host.qlbadm_json("apply", "--check", "-", input=text)["kernel-checked"]
        checked.append(source)
    assert {"README.md", "configuration.md", "monitoring.md", "qlb.yaml.5"} <= set(checked), checked
    note(f"{len(checked)} examples in {len(set(checked))} files")
