# SPDX-License-Identifier: GPL-2.0-only
"""The commands that wait: for a drain to end, or for a backend to pass a check."""

import socket
import struct

from harness import QLBADM, Rig, endpoint, expect, scenario, wait_for, wire
from harness.admin import SAMPLE, expect_failure, generation, sample_host
from harness.tcp import TcpServers, exchange

DRAIN = "backend", "drain", "web", "be1"


def report(host, backend, service="web", **more):
    host.qlb.request("health-set", {"service": service, "ttl-ms": 600000,
                                    "report": {"backend": backend, "health": "healthy", **more}})


@scenario(mode=("nat", "direct"), extended={"mode": ("direct",)})
def open_connections(mode):
    """A short silence ends the wait, which then says what may be left."""
    rig = Rig(mode, backends=2, **{"handshake-timeout": "1h"})
    be1, be2 = rig.backends
    for _ in rig.families():
        for backend in be1, be1, be1, be2:
            client = rig.socket_hashed_to(backend)
            for datagram in wire.initial(), wire.handshake(), wire.short():
                expect(rig.route(client, datagram), backend)

    # Without conntrack, a connection that its CID routes leaves no trace.
    hidden = mode != "nat"
    text = rig.lb.qlbadm(*DRAIN, "--quiet-for", "1ms").stdout
    assert f"but {'at least ' * hidden}6 connections may still be open" in text, text
    expect(rig.lb.qlbadm_json(*DRAIN, "--quiet-for", "1ms")["may-be-open"],
           {"quic": 6, "tcp": 0, "uncounted": hidden})
    expect_failure(rig.lb, " ".join(DRAIN) + " --timeout 0", 1, "of 120s", "6 connections")


@scenario()
def servers_idle_timeout():
    host = sample_host(SAMPLE.replace("    cid-layouts", "    flow-timeout: 200ms\n    cid-layouts"))
    report(host, "be1", **{"idle-timeout-ms": 3600000})
    expect_failure(host, " ".join(DRAIN) + " --timeout 400ms", 1, "of 1h")
    report(host, "be1", **{"idle-timeout-ms": 100})
    expect(host.qlbadm(*DRAIN, "--wait").stdout.splitlines()[-1],
           "backend web/be1 drained: no packet for 200ms")


@scenario(mode=("nat", "direct"), extended={"mode": ("direct",)})
def tcp_connections(mode):
    """An idle one holds the wait, however long the backend has been quiet."""
    rig = Rig(mode, backends=1, applied=False)
    rig.apply(listen_tcp=[endpoint(vip) for vip in rig.vips.values()], flow_timeout="200ms")
    connection = TcpServers(rig).connect()
    exchange(connection)
    wait_for(lambda: rig.lb.qlb.backends()["be1"]["idle-ms"] > 200, "silence")

    assert "1 connection may still be open (1 TCP)" in rig.lb.qlbadm(*DRAIN, "--quiet-for", "1ms").stdout
    waiting = rig.lb.spawn(QLBADM, *DRAIN, "--wait")
    waiting.wait_for_output(r"quiet for .* \(1 TCP\)")
    exchange(connection)
    if mode == "nat":
        connection.client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.client.close()
    connection.server.close()
    waiting.wait_for_output("drained: no packet for 200ms$")
    expect(waiting.wait(), 0)


@scenario()
def all_services():
    host = sample_host(SAMPLE + "".join(
        f"  {name}: {{listen: '198.51.100.2:{port}', backends: {{{backend}: {{address: 10.0.0.11}}}}}}\n"
        for name, port, backend in (("api", 1, "be1"), ("other", 2, "be7"))))
    for command, state in ("disable", "disabled"), ("enable", "active"), ("drain", "draining"):
        before = generation(host)
        changes = host.qlbadm_json("backend", command, "--all", "be1")["changes"]
        expect([(c["service"], c["backend"], c["settings"]["state"]["to"]) for c in changes],
               [("api", "be1", state), ("web", "be1", state)])
        expect(generation(host), before + 1)
    host.qlbadm("stop")
    host.qlbadm("start", "qlb.yaml")
    expect(host.qlbadm("backend", "drain", "--all", "be1", "--quiet-for", "1ms").stdout,
           "no changes\nbackend be1 drained: no packet for 1ms\n")

    waiting = host.spawn(QLBADM, "backend", "enable", "--all", "be1", "--wait")
    waiting.wait_for_output("in service api: no check yet")
    for service in "api", "web":
        report(host, "be1", service)
    waiting.wait_for_output("backend be1 passed its check")
    expect_failure(host, "backend drain --all be9", 1, 'no service has a backend "be9"')
    expect_failure(host, "backend drain --all web be1", 2, "either")
    expect_failure(host, "backend drain be1", 2, "either")


@scenario()
def adding():
    host, add = sample_host(), "backend add web be3 --address 10.0.0.13,fd00::13"
    result = expect_failure(host, f"{add} --timeout 0", 1, "is qlbd running")
    expect(result.stdout, "added backend web/be3\n")
    waiting = host.spawn(QLBADM, *add.split(), "--wait")
    waiting.wait_for_output("no check yet")
    report(host, "be3")
    waiting.wait_for_output("backend web/be3 passed its check")
    expect(waiting.wait(), 0)


@scenario(extended=True)
def discovered_backend():
    """An operator's drain takes over from qlbd's, and ends when qlbd removes the backend."""
    host, owner = sample_host(), ("web", "pod", "--owner", "discover")
    host.qlbadm("backend", "add", *owner, "--address", "10.0.0.13,fd00::13", "--weight", "0",
                "--state", "draining")
    waiting = host.spawn(QLBADM, "backend", "drain", "web", "pod", "--wait")
    waiting.wait_for_output("quiet for")
    expect(host.qlb.backends()["pod"]["weight"], 1)
    host.qlbadm("backend", "del", *owner)
    waiting.wait_for_output("has been removed")
    expect(waiting.wait(), 0)
