# SPDX-License-Identifier: GPL-2.0-only
"""What qlbadm lists: the state of a large host, TCP's flows, and the results of searches."""

import contextlib
import json
import os
import pty
import re
import select
import subprocess
from pathlib import Path

from harness import QLBADM, Host, Rig, endpoint, expect, note, scenario, wait_for, wire
from harness.checks import PATIENCE
from harness.family import address_family


def host_with(services, backends):
    host = Host("lb")
    host.apply({"services": {f"s{s}": {
        "listen": f"198.18.{s >> 8}.{s & 255}:443",
        "backends": {f"b{b}": {"address": f"10.{s >> 8}.{s & 255}.{b + 1}:443"}
                     for b in range(backends)}} for s in range(services)}})
    return host


def output_and_peak(host, *arguments):
    """Its peak is read after each piece of output, so up to the last that fits the pipe."""
    process = host.spawn(QLBADM, *arguments, stdout=subprocess.PIPE)
    pieces, peak = [], 0
    while piece := os.read(process.stdout.fileno(), 1 << 16):
        pieces.append(piece)
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = int(found[1])
    expect(process.wait(), 0)
    assert peak, "it ended before its memory was seen"
    return b"".join(pieces), peak


@scenario(services=(384, 4096), extended={"services": (4096,)}, timeout=400)
def json_memory(services):
    host = host_with(services, 8)
    _, for_text = output_and_peak(host, "show")
    output, for_json = output_and_peak(host, "show", "--json")
    note(f"{for_text / 1024:.1f} MiB for text, {for_json / 1024:.1f} MiB for JSON")
    assert for_json < 1.2 * for_text, (for_text, for_json)
    expect({name: list(service["backends"])
            for name, service in json.loads(output)["services"].items()},
           {f"s{s}": [f"b{b}" for b in range(8)] for s in range(services)})


@scenario()
def json_layout():
    """Although printed in pieces, it is one line in a pipe, and indented on a terminal."""
    for services, backends in (0, 0), (1, 0), (2, 2):
        host = host_with(services, backends)
        line = host.qlbadm("show", "--json").stdout
        expect(line, json.dumps(json.loads(line), separators=(",", ":")) + "\n")

        ours, terminal = pty.openpty()
        host.spawn(QLBADM, "show", "--json", stdout=terminal)
        os.close(terminal)
        text = ""
        with contextlib.suppress(OSError):
            while piece := os.read(ours, 1 << 16):
                text += piece.decode()
        # Versions of json-c differ in how they print what is empty.
        expect(re.sub(r"([[{])\s+([]}])", r"\1\2", text).splitlines(),
               json.dumps(json.loads(text), indent=2).splitlines())
        host.delete()


@scenario(mode=("nat", "handoff"))
def tcp_flows(mode):
    rig = Rig(mode, applied=False)
    rig.backends[1].config["tcp-port"] = 8080
    rig.apply(listen_tcp=rig.service["listen"])
    servers = {backend.tcp_server((host, backend.config.get("tcp-port", port))): backend.name
               for backend in rig.backends for host, port in backend.listens.values()}
    owners, kept_open = {}, []
    for _ in rig.families():
        for number in range(15):
            client = rig.client.socket(address_family(rig.vip[0]))
            client.bind((rig.client_address(number), 40000))
            client.connect(rig.vip)
            server, = select.select(servers, [], [], PATIENCE)[0]
            kept_open += client, server.accept()[0]
            owners[endpoint(client.getsockname()[:2])] = servers[server]
    expect(set(owners.values()), {"be1", "be2", "be3"})

    def listed(*flags):
        return sorted((flow["client"], flow["backend"])
                      for flow in rig.lb.qlbadm_json("flows", *flags)["flows"]
                      if (flow["table"], flow.get("protocol")) == ("flows", "tcp"))

    def held_by(*names):
        return sorted(item for item in owners.items() if item[1] in names)

    expect(listed(), held_by("be1", "be2", "be3"))
    expect(listed("--backend", "be2"), held_by("be2"))
    rig.lb.qlbadm("backend", "disable", "web", "be1")
    rig.lb.qlbadm("backend", "del", "web", "be1")
    expect(listed(), held_by("be2", "be3"))


@scenario()
def searched_pin():
    rig = Rig(applied=False)
    for backend in rig.backends:
        del backend.config["server-id"]
    rig.apply(cid_layouts=None, owner_search=True, handshake_timeout="1h")
    lb, owner, cid = rig.lb, rig.backends[0], wire.unroutable(20)
    mover, newcomer = rig.socket_hashed_away_from(owner), rig.socket()
    source = endpoint(mover.getsockname())
    rig.route(newcomer, wire.initial())

    def pins():
        return [flow for flow in lb.qlbadm_json("flows")["flows"] if flow["table"].endswith("pins")]

    def found():
        mover.sendto(wire.short(cid), rig.vip)
        server = owner.servers[rig.family]
        while select.select([server], [], [], 0.2)[0]:
            client = server.recvfrom(2048)[1]
            for _ in range(2):
                server.sendto(wire.short(), client)
        return [(pin["client"], pin["backend"]) for pin in pins() if pin.get("searched")]

    expect(wait_for(found, "a search to find the owner"), [(source, owner.name)])
    expect(len(pins()), 2, "the pins, with the newcomer's")
    line, = (line for line in lb.qlbadm("flows").stdout.splitlines() if line.endswith(" (searched)"))
    assert source in line, line
    text = lb.qlbadm("explain", "web", "--from", source, "--cid", cid.hex()).stdout
    assert re.search(rf"\d\. searched .*\nresult: searched to backend {owner.name} ", text), text
