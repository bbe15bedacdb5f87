# SPDX-License-Identifier: GPL-2.0-only
"""Flows outlive a stop and a new module, and nothing answers in qlb's place meanwhile.

Before each stop a new backend joins and all the others are drained, so neither the hash nor, since
it is off, an owner search could keep a connection.
"""

import errno
import fcntl
import itertools
import json
import os
import resource
import select
import signal
import subprocess
import time
from collections import namedtuple
from pathlib import Path
from socket import IPPROTO_TCP, IPPROTO_UDP

from harness import (QLBADM, NetlinkError, Network, Rig, Skip, endpoint, expect, linux,
                     load_modules, note, scenario, udp, wait_for, wire)
from harness.admin import sample_host, write_file
from harness.checks import PATIENCE
from harness.clients import curl
from harness.crowd import Crowd
from harness.family import address_family
from harness.machine import conntrack_max
from harness.netfilter import Netfilter
from harness.network import BACKEND_PORT
from harness.servers import serve_stock
from harness.tcp import TcpServers, exchange, send

STORE = Path("/run/qlb/netns-lb1.flows")
TRACKING = "table inet host { chain input { type filter hook input priority 0; ct state invalid; }; }"
SETUPS = {
    "source-nat": ("nat", {"source-nat": True}),
    "nat": ("nat", {}),
    "stateless-nat": ("stateless-nat", {}),
    "direct": ("direct", {}),
    "ipip": ("ipip", {}),
    "xdp": ("nat+xdp", {"source-nat": True}),
}

Flow = namedtuple("Flow", "client listener cid arrival")


def hold_back_last(net):
    del net.service["backends"][net.backends[-1].name]


def move_pool_to_last(net):
    net.service["backends"][net.backends[-1].name] = net.backends[-1].config
    for backend in net.backends[:-1]:
        backend.config["state"] = "draining"
    net.apply()


def start(net, **options):
    return net.lb.qlbadm("start", write_file(json.dumps(net.config)), **options)


def replace_module(net, after_each_step=lambda: None):
    if subprocess.call(["modprobe", "-qn", "qlb"]):
        raise Skip("modprobe could not load qlb again")
    expect(net.lb.qlbadm("stop").stderr, "", "the warnings of the stop")
    after_each_step()
    wait_for(lambda: not subprocess.call(["rmmod", "qlb"], stderr=subprocess.DEVNULL),
             "the module to be free")
    after_each_step()
    subprocess.check_call(["modprobe", "qlb"])
    after_each_step()
    assert "flow" not in (said := start(net).stderr), said
    vars(net.lb).pop("qlb", None)


def open_flow(rig, listener=None, client=None):
    """A stock server's connection, as far as the balancer can tell."""
    client, listener, cid = client or rig.socket(), listener or rig.vip, wire.unroutable(20)
    for datagram in wire.initial(), wire.handshake(cid), wire.short(cid):
        arrival = rig.deliver(client, datagram, listener)
        rig.answer(arrival, client, listener)
    return Flow(client, listener, cid, arrival)


def expect_kept(rig, flow, backend_first=False):
    if backend_first:
        rig.answer(flow.arrival, flow.client, flow.listener)
    arrival = rig.deliver(flow.client, wire.short(flow.cid), flow.listener)
    expect((arrival.backend, arrival.source), (flow.arrival.backend, flow.arrival.source),
           "the flow's backend and source")
    rig.answer(arrival, flow.client, flow.listener)


class Download:
    """curl writes to a small pipe, so the download goes only as far as the test reads."""

    BODY = bytes(range(251)) * 4000

    def __init__(self, net, vip, protocol):
        reader, writer = os.pipe()
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
        self.name = f"{protocol} from {endpoint(vip)}"
        self.process = net.client.spawn(*curl(vip, "/large", protocol), stdout=writer)
        os.close(writer)
        self.pipe, self.body = reader, b""

    def read(self, size, patience):
        goal = len(self.body) + size
        while len(self.body) < goal and select.select([self.pipe], [], [], patience)[0]:
            if not (data := os.read(self.pipe, 4096)):
                break
            self.body += data
        return len(self.body) >= goal

    def finish(self):
        self.read(len(self.BODY), 2 * PATIENCE)
        assert self.body == self.BODY, f"{self.name} ended at {len(self.body)} bytes"
        expect(self.process.wait(PATIENCE), 0, f"the status of {self.name}")


@scenario(setup=SETUPS, extended={"setup": set(SETUPS) - {"source-nat"}}, needs=["nginx", "curl"],
          exclusive=True, timeout=180)
def downloads(setup):
    def go_on():
        for download in running:
            download.read(40000, 0)

    mode, settings = SETUPS[setup]
    net = Network(mode, backends=3)
    net.vips = {family: (host, BACKEND_PORT) for family, (host, _) in net.vips.items()}
    net.client.sysctl({"net.ipv4.tcp_rmem": "4096 32768 32768"})
    net.lb.nft(TRACKING)
    # As a NIC would, the router's ends complete the checksums.
    for side in net.config.get("xdp", []):
        net.router.run("ethtool", "-K", f"{net.lb}-{side}", "tx", "off")
    serve_stock(net, "nginx-shared-key")
    for backend in net.backends:
        Path(backend.name, "www/large").write_bytes(Download.BODY)
    hold_back_last(net)
    listen = [endpoint(vip) for vip in net.vips.values()]
    net.apply(listen=listen, listen_tcp=listen, owner_search=False, **settings)

    running = [Download(net, vip, protocol) for vip in net.vips.values()
               for protocol in ("--http3-only", "--http1.1")]
    idle_quic = Crowd(net).connect(4).expect_alive("connecting")
    for download in running:
        assert download.read(1, PATIENCE), f"{download.name} did not begin"
    idle_tcp = [net.client.socket(address_family(vip[0])) for vip in net.vips.values()]
    for sock, vip in zip(idle_tcp, net.vips.values()):
        sock.connect(vip)

    move_pool_to_last(net)
    replace_module(net, go_on)
    for sock in idle_tcp:
        sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert b"nginx" in sock.recv(4096), "an idle TCP connection was closed"
    for download in running:
        download.finish()
    idle_quic.get().expect_alive("an upgrade")


@scenario(setup=("source-nat", "range", "source-nat-range", "stateless-nat", "direct"), exclusive=True,
          extended={"setup": ("source-nat", "source-nat-range", "stateless-nat", "direct")})
def gap(setup):
    """Both sides send while there is no module, and afterwards either speaks first."""
    def speak():
        for flow in flows:
            flow.client.sendto(wire.short(flow.cid), flow.listener)
            if setup != "direct":
                flow.arrival.server.sendto(wire.short(), flow.arrival.source)
        for connection in connections[::2]:
            connection.client.sendall(b"?")
            connection.server.sendall(b"!")
        expect([entry for entry in netfilter.entries() if entry.protocol in (IPPROTO_TCP, IPPROTO_UDP)],
               [], "conntrack's new entries")

    rig = Rig(setup if setup in SETUPS and setup != "source-nat" else "nat", applied=False)
    netfilter = Netfilter(rig.lb)
    rig.lb.nft(TRACKING)
    listen = [endpoint(vip) for vip in rig.vips.values()]
    if "range" in setup:
        rig.vips = {family: (host, BACKEND_PORT) for family, (host, _) in rig.vips.items()}
        listen = [f"{endpoint((host, 8400))}-8499" for host, _ in rig.vips.values()]
    hold_back_last(rig)
    rig.apply(listen=listen, listen_tcp=listen, cid_layouts=None, owner_search=False,
              source_nat="source-nat" in setup)
    servers, flows, connections = TcpServers(rig), [], []
    for _ in rig.families():
        flows += [open_flow(rig) for _ in range(6)]
        connections += [servers.connect(source_kept=False) for _ in range(4)]
    for flow in flows:
        udp.set_options(flow.client, report_errors=1)
    for connection in connections:
        exchange(connection)
    move_pool_to_last(rig)

    steps = itertools.count()
    replace_module(rig, lambda: next(steps) == 1 and speak())
    rig.expect_silence()
    for number, flow in enumerate(flows):
        assert not udp.has_error(flow.client), "the host has answered with an ICMP error"
        expect_kept(rig, flow, backend_first=number % 2)
    for connection in connections[::2]:
        expect((connection.server.recv(1), connection.client.recv(1)), (b"?", b"!"))
    for connection in connections[1::4]:
        send(connection.server, connection.client)
    for connection in connections:
        exchange(connection)
    assert "qlb" not in rig.lb.run("nft", "list", "tables").stdout


@scenario(exclusive=True, extended=True, timeout=180)
def many_ports():
    """So many flows that some did not get their first choice. They come back in the other order."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
    rig = Rig(backends=1, cid_layouts=None, source_nat=True, owner_search=False, flow_timeout="10m")
    flows = [open_flow(rig) for _ in range(1200)]
    replace_module(rig)
    for flow in reversed(flows):
        expect_kept(rig, flow)


def listed(rig, without_times=True):
    flows = [message["flow"][0] for message in rig.lb.qlb.dump("flow-get", {"service": "web"})]
    for flow, half in itertools.product(flows if without_times else [], ("pin", "translation")):
        if half in flow:
            flow[half] = {name: sorted(value) if name == "notes" else value
                          for name, value in flow[half].items()
                          if name == "lifetime-ms" or not name.endswith("-ms")}
    return sorted(flows, key=lambda flow: repr((flow.get("client"), flow.get("cid"))))


def publish(rig, backend, **ttl):
    cid = wire.unroutable(20)
    rig.lb.qlb.request("cid-publish", {"service": "web",
                                       "mapping": [{"cid": cid, "backend": backend.name, **ttl}]})
    return cid


@scenario(core=True)
def records():
    """Twice over, since a module that stays loaded still has what the first stop left behind."""
    rig = Rig(applied=False)
    hold_back_last(rig)
    rig.apply(cid_layouts=None, source_nat=True, owner_search=False, cid_table={"length": 20, "learn": True})
    flows = [open_flow(rig) for _ in rig.families() for _ in range(3)]
    published = publish(rig, rig.backends[0], **{"ttl-ms": 500000})
    move_pool_to_last(rig)
    before = listed(rig)
    expect({flow["pin"].get("kind") for flow in before}, {"held", "learned", "published"})

    for _ in range(2):
        rig.lb.qlbadm("stop")
        expect(STORE.stat().st_mode & 0o777, 0o600, "the store's mode")
        start(rig)
        assert not list(STORE.parent.glob("*.flows")) + list(STORE.parent.glob("*.restoring"))
        expect(listed(rig), before, "the flows")

    # The file gives each of two backends the other's name. A plain apply brings flows back too.
    rig.lb.qlbadm("stop")
    backends = rig.service["backends"]
    rig.apply(backends=backends | {"be1": backends["be2"], "be2": backends["be1"]})
    for flow in flows:
        expect_kept(rig, flow)
    expect(rig.deliver(rig.socket(), wire.short(published)).backend, rig.backends[0], "a published CID's")
    expect(rig.deliver(rig.socket(), wire.short(flows[-1].cid)).backend, flows[-1].arrival.backend,
           "a learned CID's")


@scenario(extended=True)
def lifetimes():
    rig = Rig("stateless-nat", cid_table={"length": 20})
    lasting = publish(rig, rig.backends[0], **{"ttl-ms": 500000})
    publish(rig, rig.backends[0], **{"ttl-ms": 4000})
    publish(rig, rig.backends[1], **{"ttl-ms": 500000})
    began = time.monotonic()
    rig.lb.qlbadm("stop")
    wait_for(lambda: time.monotonic() > began + 4.1, "a CID to expire")
    rig.backends[1].config["state"] = "disabled"
    start(rig)
    flow, = listed(rig, without_times=False)
    expect((flow["cid"], flow["pin"]["lifetime-ms"]), (lasting, 500000))
    assert flow["pin"]["idle-ms"] >= 4000, flow


@scenario(extended=True, timeout=120)
def silence():
    """It spares a backend's other clients, fails no local sender's call, and ends by itself."""
    def refused():
        client.sendto(wire.short(), rig.vip)
        return udp.has_error(client, 0.5)

    rig = Rig()
    client, backend = udp.set_options(rig.socket(), report_errors=1), rig.backends[0]
    local = rig.lb.udp((rig.lb.back_addr["ipv4"], 0))
    rig.lb.qlbadm("stop")
    stopped = time.monotonic()
    local.sendto(wire.short(), rig.vip)
    for asker in rig.socket(), local:
        rig.answer(rig.deliver(asker, wire.short(), backend.listen), asker, backend.listen)
    wait_for(refused, "the silence to end", 60)
    assert time.monotonic() - stopped > 20, "the silence ended early"


@scenario(extended=True)
def loopback_backend():
    """Its calls must not fail in the gap, for a server would close the connection."""
    def routes():
        return rig.lb.run("ip", "route", "show", "table", "local").stdout

    rig = Rig(backends=1, applied=False)
    rig.add_local_backends(["127.0.0.1", "::1"])
    flow, before = open_flow(rig), routes()
    rig.lb.qlbadm("stop")
    flow.arrival.server.sendto(wire.short(), flow.arrival.source)
    start(rig)
    expect_kept(rig, flow, backend_first=True)
    expect(routes(), before, "the routes")


@scenario(extended=True)
def refused_long_after():
    """The listener may be another program's by then."""
    rig = Rig()
    rig.lb.qlbadm("stop")
    rig.lb.nft("delete table inet qlb-silence")
    os.utime(STORE, (0, 0))
    rig.service["backends"]["twin"] = rig.backends[0].config
    assert rig.lb.apply(rig.config, check=False).returncode
    assert "qlb-silence" not in rig.lb.run("nft", "list", "tables").stdout


@scenario(needs=["ipvsadm"], extended=True)
def ipvs_outranks():
    rig = Rig(applied=False)
    hold_back_last(rig)
    rig.apply(cid_layouts=None, owner_search=False)
    idle, moved = open_flow(rig), open_flow(rig)
    move_pool_to_last(rig)
    load_modules("ip_vs", "ip_vs_rr")
    rig.lb.run("ipvsadm", "--restore", input=f"-A -u {endpoint(rig.vip)} -s rr\n"
               f"-a -u {endpoint(rig.vip)} -r {endpoint(rig.backends[-1].listen)} -m\n")
    rig.lb.qlbadm("stop")
    moved = open_flow(rig, client=moved.client)
    expect(moved.arrival.backend, rig.backends[-1], "IPVS's backend")
    start(rig)
    for flow in idle, moved:
        expect_kept(rig, flow)


def stateless_rig():
    """In this mode the kernel keeps nothing of a stopped service's flows."""
    rig = Rig("stateless-nat", applied=False)
    hold_back_last(rig)
    rig.apply(cid_layouts=None, owner_search=False, flow_timeout="10m")
    flows = [open_flow(rig) for _ in range(2)]
    move_pool_to_last(rig)
    return rig, flows


def expect_serving(rig):
    expect(open_flow(rig).arrival.backend, rig.backends[-1], "a new client's backend")


@scenario(extended=True)
def damaged_store():
    def changed(offset):
        return lambda data: data[:offset] + bytes([data[offset] ^ 2]) + data[offset:][1:]

    rig, flows = stateless_rig()
    for damage, phrase in ((lambda data: data[:-10], "not all flows are put back"),
                           (changed(-40), "it is damaged"),
                           (changed(8), "it has version 3"),
                           (changed(0), "it is damaged"),
                           (lambda data: b"", "it is cut short"),
                           (None, "is missing")):
        rig.lb.qlbadm("stop")
        if damage:
            STORE.write_bytes(damage(STORE.read_bytes()))
        else:
            STORE.unlink()
        said = start(rig).stderr
        assert phrase in said and str(STORE) in said, said
        expect_serving(rig)
        # What comes before the damage is used.
        while flows:
            expect_kept(rig, flows.pop())

    rig.lb.qlbadm("stop")
    Path("boot").write_text("another\n")
    linux.mount("boot", "/proc/sys/kernel/random/boot_id", None, linux.MS_BIND, None)
    start(rig)
    expect(listed(rig), [], "the flows of another boot")
    expect_serving(rig)


@scenario(extended=True)
def full_disk():
    rig, _ = stateless_rig()
    linux.mount("small", str(STORE.parent), "tmpfs", 0, "size=4k,mode=700")
    Path(STORE.parent, "filler").write_bytes(bytes(4096))
    assert "No space left on device" in rig.lb.qlbadm("stop").stderr
    assert "no flows are put back" in start(rig).stderr
    expect_serving(rig)


@scenario(command=("stop", "start"), needs=["strace"], extended=True, timeout=400)
def killed(command):
    """At the calls that change something. Every other time, a stop comes before the next start."""
    rig, flows = stateless_rig()
    arguments = [command] + [write_file(json.dumps(rig.config))] * (command == "start")
    deaths = 0
    for call in "sendto", "sendmsg", "?rename,?renameat", "?unlink,?unlinkat", "write":
        # Most netlink requests only read, and come in long runs.
        for nth in itertools.count(1, 5 if call == "sendto" else 1):
            if command == "start":
                rig.lb.qlbadm("stop")
            status = rig.lb.run("strace", "-o", os.devnull, "-e", f"trace={call}", "-e",
                                f"inject={call}:signal=KILL:when={nth}", QLBADM, *arguments,
                                check=False).returncode
            assert status in (0, -signal.SIGKILL), status
            print(f"{call} {nth}: status {status}")
            deaths += bool(status)
            if deaths % 2:
                rig.lb.qlbadm("stop")
            start(rig)
            for flow in flows:
                expect_kept(rig, flow)
            if not status:
                break
    assert deaths > 8
    note(f"{command} was killed at {deaths} points")


@scenario()
def bad_flows():
    host = sample_host()
    good = {"client": ("192.0.2.1", 1), "listener": ("198.51.100.1", 443), "protocol": 17,
            "backend": "be1", "pin": {"kind": "held", "standing": "proven", "lifetime-ms": 100000}}
    for bad in ({"protocol": 1}, {"client": ("2001:db8::5", 1)}, {"cid-hash": 2}, {"cid": bytes(21)},
                {"cid": bytes(8)}, {"pin": {"kind": "learned"}}, {"translation": {"lifetime-ms": 1}},
                {"translation": {"server": ("fd00::11", 8443)}}):
        try:
            host.qlb.request("flow-add", {"service": "web", "flow": [good, good | bad]})
        except NetlinkError as error:
            expect(error.errno, errno.EINVAL, f"the error for {bad}")
        else:
            raise AssertionError(f"{bad} was accepted")
    expect(host.qlb.dump("flow-get", {"service": "web"}), [], "the flows after refusals")
    left_out = [good | {"backend": "gone"}, good | {"listener": ("198.51.100.1", 444)}]
    for flows, age, added in (left_out, 0, 0), ([good], 100000, 0), ([good], 0, 1), ([good], 0, 0):
        expect(host.qlb.request("flow-add", {"service": "web", "flow": flows, "age-ms": age})["added"], added)


@scenario(exclusive=True, extended=True, timeout=600)
def cost():
    """The figures of docs/operating.md. Under lab run --icount, a nanosecond is an instruction."""
    def seconds(step):
        began = time.monotonic()
        step()
        return time.monotonic() - began

    def pins():
        return rig.lb.qlb.counters()["tables.handshake-pins"]

    rig = Rig(backends=1, applied=False)
    sizes = []
    with conntrack_max(1000000):
        rig.apply(backends=rig.sinks(4), cid_layouts=None, owner_search=False, pin_limit=1000000,
                  handshake_timeout="20m", flow_timeout="20m")
        for count in 0, 20000, 80000:
            if count:
                rig.flood(wire.initial(), count - pins(), first=pins() + 1).wait()
            flows = pins()
            assert flows >= 0.9 * count, f"the flood made only {flows} flows"
            stop = seconds(lambda: rig.lb.qlbadm("stop"))
            sizes.append(STORE.stat().st_size / max(flows, 1))
            began = seconds(lambda: start(rig))
            expect(pins(), flows, "the flows that came back")
            note(f"{flows} flows: stop {stop:.3f} s, start {began:.3f} s, {sizes[-1] * max(flows, 1):.0f} bytes")
    assert max(sizes[1:]) < 250, sizes
