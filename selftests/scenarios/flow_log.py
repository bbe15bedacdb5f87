# SPDX-License-Identifier: GPL-2.0-only
"""Finding a flow by the source that its backend sees, and "qlbadm monitor --flows"."""

import json
import re
import signal
import socket
from pathlib import Path

from harness import QLBADM, TOP, Network, Rig, endpoint, expect, scenario, udp, wait_for, wire
from harness.admin import expect_failure
from harness.crowd import Crowd
from harness.mock_quic import StockRig, expect_kept
from harness.netfilter import Netfilter
from harness.network import MASQUERADE, Subnet, veth, wait_for_links
from harness.servers import serve_nginx, wait_for_ports
from harness.tcp import TcpServers, exchange

MANUAL = TOP / "docs/troubleshooting.md"


def monitor(host, *arguments):
    process = host.spawn(QLBADM, "monitor", "--flows", *arguments)
    process.wait_for_output("watching flows")
    return process


def events(process, **wanted):
    lines = process.output().splitlines(keepends=True)
    found = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]
    return [event for event in found if wanted.items() <= event.items()]


def story(process, client, length, order=list):
    """Wait for so many events of a client, and return what happened and why."""
    def told():
        return events(process, client=endpoint(client.getsockname()),
                      protocol="tcp" if client.type == socket.SOCK_STREAM else "udp")

    wait_for(lambda: len(told()) >= length, f"{length} events of {client.getsockname()}")
    return [(event["event"], event["reason"], event.get("backend")) for event in order(told())]


def by_time(told):
    """For the events of two flows, which may be printed in either order."""
    return sorted(told, key=lambda event: event["time"])


def shake_hands(rig, client):
    arrival = rig.deliver(client, wire.initial())
    arrival.server.sendto(wire.initial(), arrival.source)
    client.recv(2000)
    for packet in wire.handshake(), wire.short():
        rig.deliver(client, packet)
    return arrival


@scenario(mode=("nat", "direct"), core=True, extended={"mode": ("direct",)})
def begins_and_ends(mode):
    rig = Rig(mode, backends=1, owner_search=False, source_nat=mode == "nat")
    as_json, as_text = monitor(rig.lb, "--json"), monitor(rig.lb, "web")
    clients = []
    for _ in rig.families():
        client = rig.socket()
        clients.append(client)
        source = endpoint(shake_hands(rig, client).source)
        expect(story(as_json, client, 1), [("begin", "handshake", "be1")])
        ends = {"client": endpoint(udp.name(client)), "listener": endpoint(rig.vip),
                "source": source}
        expect(len(events(as_json, service="web", protocol="udp", **ends)), 1)
        as_text.wait_for_output(r"^\d{4}-\d\d-\d\dT[\d:.]{12}Z " + re.escape(
            "begin web udp client {client} listener {listener} backend be1 source {source} "
            "reason handshake".format(**ends)) + "$")
        flow, = rig.lb.qlbadm_json("flows", "--source", source)["flows"]
        assert ends.items() <= flow.items(), flow

    rig.set_state(rig.backends[0], "disabled")
    for client in clients:
        expect(story(as_json, client, 2)[1:], [("end", "backend-gone", None)])


@scenario(mode=("nat", "direct"), extended=True)
def reasons(mode):
    rig = Rig(mode, backends=1, applied=False)
    log = monitor(rig.lb, "--json")
    rig.apply(owner_search=False, handshake_timeout="3s", flow_timeout="3s")
    idle, unanswered, stray = rig.socket(), rig.socket(), rig.socket()
    shake_hands(rig, idle)
    rig.deliver(unanswered, wire.initial())
    rig.deliver(stray, wire.short())
    for client, began, ended in ((idle, "handshake", "idle"),
                                 (unanswered, "handshake", "incomplete"),
                                 (stray, "hashed", "incomplete")):
        expect(story(log, client, 2), [("begin", began, "be1"), ("end", ended, "be1")])
    assert all(event["idle-ms"] >= 3000 for event in events(log, event="end")), log.output()

    abandoned = rig.socket()
    shake_hands(rig, abandoned)
    rig.set_health("unhealthy", *rig.backends)
    expect(story(log, abandoned, 2)[1], ("end", "backend-unhealthy", "be1"))

    rig.apply(listen_tcp=rig.service["listen"])
    connection = TcpServers(rig).connect()
    exchange(connection)
    expect(story(log, connection.client, 1), [("begin", "handshake", "be1")])
    if mode == "direct":
        connection.client.close()
        wait_for(lambda: events(log, protocol="tcp", event="end", reason="closed"), "TCP's end")
        rig.apply(pin_limit=1, handshake_timeout="600s")
        junk = rig.socket()
        rig.deliver(junk, wire.short())
        rig.deliver(rig.socket(), wire.initial())
        expect(story(log, junk, 2)[1], ("end", "evicted", "be1"))


@scenario()
def begins_without_a_handshake():
    """One client comes with a routable CID, and another's flow is put back as at a start."""
    rig = Rig(backends=2)
    log, owner = monitor(rig.lb, "--json"), rig.backends[1]
    for family in rig.families():
        restored, migrated = rig.socket(), rig.socket()
        rig.lb.qlb.request("flow-add", {"service": "web", "flow": [{
            "client": udp.name(restored), "listener": rig.vip, "protocol": socket.IPPROTO_UDP,
            "translation": {"server": owner.listens[family], "standing": "proven",
                            "lifetime-ms": 600000}}]})
        for client in restored, migrated:
            rig.expect_route(client, rig.short(owner), owner, "decoded")
        expect(story(log, migrated, 1), [("begin", "cid", "be2")])
        expect(story(log, restored, 1), [("begin", "restored", "be2")])


@scenario(needs=["nft"])
def route_leaves_the_masqueraded_link():
    """A flow that had no entry meanwhile loses one packet, and begins again from the new link."""
    rig = Rig(backends=1)
    backend, = rig.backends
    log, way = monitor(rig.lb, "--json"), Subnet("10.1.0.", "fd00:1::")
    rig.lb.nft(MASQUERADE.replace('"back"', '{ "back", "way" }'))
    rig.lb.ip(veth("way", backend, "way"), *way.join("way", 1))
    backend.ip(*way.join("way", 2))
    for host in rig.lb, backend:
        wait_for_links(host, "way")
    for family in rig.families():
        client = rig.socket()
        for _ in range(2):
            rig.answer(arrival := rig.deliver(client, rig.short(backend)), client)
        expect(arrival.source[0], rig.lb.back_addr[family], "the source")

        Netfilter(rig.lb).flush()
        rig.lb.ip(*way.route({family: backend.addr[family]}, 2))
        with rig.counts({"routed.decoded": 1, "dropped.no-route": 1}):
            client.sendto(rig.short(backend), rig.vip)
        rig.answer(arrival := rig.deliver(client, rig.short(backend)), client)
        expect(arrival.source[0], way.host(1)[family], "the source on the new link")
        expect(story(log, client, 3, by_time),
               [("begin", "cid", "be1"), ("end", "source-lost", "be1"), ("begin", "cid", "be1")])


@scenario(extended=True)
def moves():
    rig = StockRig()
    connections = rig.connect_to_all()
    log = monitor(rig.lb, "--json")
    connection = connections[0]
    connection.move_away()
    expect_kept([connection])
    moved, = wait_for(lambda: events(log, event="move", reason="searched"), "the move")
    expect(moved["client"], endpoint(udp.name(connection.socket)))
    assert len(events(log, event="begin")) <= 2, "the search's copies were reported"


@scenario(extended=True)
def source_without_a_conntrack_entry():
    rig = Rig(backends=2, source_nat=True)
    client = rig.socket()
    arrival = shake_hands(rig, client)
    source = endpoint(arrival.source)
    assert f"  {source}  " in rig.lb.qlbadm("flows").stdout
    rig.lb.run("conntrack", "-F")
    flow, = rig.lb.qlbadm_json("flows", "--source", source)["flows"]
    expect([flow[key] for key in ("table", "client", "backend")],
           ["translations", endpoint(udp.name(client)), arrival.backend.name])
    expect(rig.lb.qlbadm_json("flows", "--source", "192.0.2.0/24"), {"flows": []})
    expect_failure(rig.lb, "flows --source nowhere", 2, "nowhere")
    expect_failure(rig.lb, "monitor web", 2, "only with --flows")
    expect_failure(rig.lb, "monitor --flows shop", 1, 'no service "shop"')


@scenario(extended=True, exclusive=True, timeout=180)
def slow_reader_and_none():
    """It runs alone, because a listener in any namespace keeps the reports on."""
    def flood(count, first):
        before = rig.lb.qlb.counters()["tables.handshake-pins"]
        rig.flood(wire.short(), count, first).wait()
        return rig.lb.qlb.counters()["tables.handshake-pins"] - before

    def sequence():
        return rig.lb.qlb.request("flow-watch")["sequence"]

    def accounted():
        text = log.output()
        missed = sum(map(int, re.findall(r" missed (\d+) events?$", text, re.MULTILINE)))
        return missed, missed + text.count(" begin web ")

    rig = Rig("direct", backends=1, handshake_timeout="600s")
    log = monitor(rig.lb)
    log.send_signal(signal.SIGSTOP)
    made = flood(80000, 1)
    log.send_signal(signal.SIGCONT)
    wait_for(lambda: accounted()[1] >= made, "every flow to be printed or counted as missed", 120)
    missed, total = accounted()
    assert missed and total == made, (missed, total, made)

    log.stop()
    # Asking for the sequence turns the reports on, but only until the module sees nobody listening.
    firsts = iter(range(100000, 200000, 100))
    wait_for(lambda: (before := sequence()) and rig.lb.run("sleep", "0.5") and
             flood(100, next(firsts)) and sequence() == before, "the reports to end")


def manuals_commands(heading):
    section = MANUAL.read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


@scenario(extended=True, needs=["nginx"], timeout=180)
def complaint():
    """From nginx's log line to the cause, by the commands of docs/troubleshooting.md."""
    def as_here(command):
        return (command.replace("/var/log/", "").replace("10.0.0.1:41873", source)
                .replace("be2", backend.name).replace("qlbadm", str(QLBADM)))

    def run(command):
        return net.lb.run("sh", "-ec", as_here(command)).stdout

    record, find, look_back, ask = manuals_commands("Why did this connection die?")
    log_format = re.search(r"`(log_format .*?)`", MANUAL.read_text())[1]
    net, source = Network(backends=2), ""
    for backend in net.backends:
        serve_nginx(backend, access_log=f"{log_format} access_log access.log ports;")
    wait_for_ports(net.backends, ["udp6"])
    net.apply(cid_layouts=None, source_nat=True)
    net.lb.spawn("sh", "-c", as_here(record)).wait_for_output("watching flows")

    crowd = Crowd(net).connect(1, {"ipv4": net.vip}).expect_alive("connecting")
    backend = next(backend for backend in net.backends if backend.name == crowd.owners[0])
    source = wait_for(Path(backend.name, "access.log").read_text, "nginx's log line").split()[0]
    client = endpoint(crowd.sources()[0])
    assert source.startswith("10.0.0.1:"), source
    assert re.search(f"{client} .* {backend} .* {source}", run(find))

    net.lb.qlbadm("backend", "disable", "web", backend.name)
    wait_for(lambda: " end web " in Path("qlb-flows.log").read_text(), "the flow's end")
    began, ended = run(look_back).splitlines()
    assert re.search(f"begin web udp client {client} .* backend {backend} .* handshake$", began)
    assert re.search(f"end web udp client {client} .* reason backend-gone", ended), ended
    assert "state: disabled for " in run(ask)
    expect(crowd.get(patience=2).lost(), 1, "the connections that died")
