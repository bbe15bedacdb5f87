# SPDX-License-Identifier: GPL-2.0-only
"""qlbadm keeps the XDP program on the listed devices, and leaves other programs alone."""

import ctypes
import json
import os
import socket
import struct

from harness import QLBADM, Host, Rig, expect, linux, scenario, write_key
from harness.admin import SAMPLE, expect_failure, write_file

OURS = "qlb_xdp"
BPF_PROG_TYPE_XDP, XDP_PASS = 6, 2
MODES = {"generic": 2, "native": 4}


def host_with_links():
    host = Host("lb")
    host.ip("link add one up type veth peer name two", "link add plain up type dummy")
    write_key("web.key")
    return host


def listing(*devices):
    return write_file(f"xdp: {json.dumps(devices)}\n{SAMPLE}")


def programs(host, field="name"):
    """What ip says that each link runs."""
    return {link["ifname"]: link["xdp"]["prog"][field]
            for link in json.loads(host.run("ip", "-json", "link").stdout) if "xdp" in link}


def states(host):
    return {device["name"]: device["state"] for device in host.qlbadm_json("show")["xdp-devices"]}


def problems(host):
    return [finding["problem"] for finding in host.qlbadm_json("doctor", check=False)["findings"]
            if finding["id"] == "xdp-not-attached"]


def attach_another(host, device, mode):
    libbpf = ctypes.CDLL("libbpf.so.1")
    code = struct.pack("BBhi" * 2, 0xb7, 0, 0, XDP_PASS, 0x95, 0, 0, 0)  # r0 = XDP_PASS; exit
    program = libbpf.bpf_prog_load(BPF_PROG_TYPE_XDP, b"firewall", b"GPL", code,
                                   ctypes.c_size_t(2), None)
    assert program >= 0, os.strerror(-program)
    with host:
        expect(libbpf.bpf_xdp_attach(socket.if_nametoindex(device), program, MODES[mode], None), 0)
    os.close(program)


@scenario()
def follows_the_list():
    host = host_with_links()
    host.ip("link set one mtu 9000", "link set two mtu 9000")
    host.qlbadm("apply", "--check", listing("one"))
    expect(programs(host), {}, "the programs after a check")

    expect(host.qlbadm("apply", listing("one")).stderr, "", "the warnings")
    expect((programs(host), states(host)), ({"one": OURS}, {"one": "attached"}))
    first = programs(host, "id")["one"]
    host.qlbadm("apply", listing("one", "two"))
    expect(programs(host, "id")["one"], first, "the program of a device that stays")

    host.qlbadm("apply", "--check", listing())
    expect_failure(host, "apply " + write_file(SAMPLE + "      be3: {address: 10.0.0.11:8443}"), 1)
    expect(programs(host), {"one": OURS, "two": OURS}, "the programs after a check and a refusal")
    host.qlbadm("apply", listing("two"))
    expect(programs(host), {"two": OURS})

    host.qlbadm("stop")
    expect(programs(host), {}, "the programs after a stop")
    expect_failure(host, "start " + write_file("services: ["), 1, "the last good configuration")
    expect(programs(host), {"two": OURS}, "the programs of the last good configuration")
    host.qlbadm("apply", write_file(SAMPLE))
    expect(programs(host), {}, "the programs of a file without the key")


@scenario(mode=MODES, extended={"mode": ["generic"]})
def another_program(mode):
    host = host_with_links()
    attach_another(host, "one", mode)
    assert "another XDP program" in host.qlbadm("apply", listing("one")).stderr
    expect(states(host), {"one": "other-program"})
    expect(host.qlbadm("stop").stderr, "", "the warnings")
    expect(programs(host), {"one": "firewall"})


@scenario()
def missing_device_or_driver():
    host = host_with_links()
    for flags in ["--check"], []:
        warnings = host.qlbadm("apply", *flags, listing("late", "plain")).stderr
        assert "no such device" in warnings and "no native XDP" in warnings, warnings
    expect(states(host), {"late": "no-device", "plain": "no-driver"})
    assert "xdp: plain, not attached: its driver has no native XDP" in host.qlbadm("show").stdout
    expect(len(problems(host)), 2, "doctor's findings")

    host.ip("link set two name late")
    expect(states(host)["late"], "detached")
    expect_failure(host, "xdp attach", 1, "plain is not attached")
    expect(programs(host), {"late": OURS})


@scenario(extended=True)
def renamed_device():
    host = host_with_links()
    host.ip("link property add dev two altname uplink")
    expect(host.qlbadm("apply", listing("two", "uplink")).stderr, "", "the warnings")
    host.qlbadm("apply", listing("uplink"))
    expect((programs(host), problems(host)), ({"two": OURS}, []))
    host.ip("link property del dev two altname uplink", "link set two name other")
    host.qlbadm("stop")
    expect(programs(host), {})


@scenario(extended=True)
def without_privilege():
    host = host_with_links()
    weak = ["setpriv", "--bounding-set=-all,+net_admin", QLBADM]
    assert "CAP_SYS_ADMIN" in host.run(*weak, "apply", listing("one")).stderr
    host.qlbadm("xdp", "attach")
    assert "xdp: one, unknown" in host.run(*weak, "show").stdout
    assert "one is not detached" in host.run(*weak, "stop").stderr
    host.qlbadm("stop")
    expect(programs(host), {})


@scenario(core=True)
def without_btf():
    """Debian 12's headers cannot give the module any. Elsewhere it is hidden."""
    if os.path.exists("/sys/kernel/btf/qlb"):
        linux.mount("none", "/sys/kernel/btf", "tmpfs", 0, None)
        write_file("", "/sys/kernel/btf/vmlinux")
    rig = Rig("stateless-nat+fast", backends=1, applied=False)
    assert "BTF" in rig.lb.apply(rig.config | {"xdp": ["front"]}).stderr
    expect((programs(rig.lb), states(rig.lb)), ({}, {"front": "no-btf"}))
    rig.check_every_backend()
