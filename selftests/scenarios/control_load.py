# SPDX-License-Identifier: GPL-2.0-only
"""Readers, verdicts and qlbd among many backends, frequent changes and scarce resources."""

import contextlib
import itertools
import json
import os
import re
import resource
import socket
import threading
import time
from pathlib import Path

from harness import QLBADM, Network, Rig, endpoint, expect, note, scenario, wait_for, wire
from harness.admin import write_file
from harness.crowd import repeating
from harness.daemon import METRICS, await_verdicts, http_get, lone_host, many_backends, start_qlbd
from harness.family import message
from harness.netlink import NLM_F_DUMP


def services(**counts):
    return {"services": {name: {"listen": f"198.51.100.{n}:443", "backends": many_backends(count)}
                         for n, (name, count) in enumerate(counts.items(), 1)}}


def in_background(function):
    threading.Thread(target=function, daemon=True).start()


@scenario(core=True)
def snapshots():
    """A dump shows one generation, and so do all the dumps of a socket that has a snapshot."""
    host = lone_host()
    host.apply(services(web=600))
    reader = host.open_qlb()
    reader.netlink.send(reader.id, NLM_F_DUMP, message("backend-get", {}))
    host.apply(services(web=2), "--force")
    expect(len(reader.netlink.replies()), 600, "the backends in a dump that a commit crossed")

    reader.request("snapshot-take")
    generation = reader.request("config-get")["generation"]
    host.apply(services(other=1), "--force")
    expect(reader.request("config-get")["generation"], generation)
    expect([service["name"] for service in reader.dump("service-get")], ["web"])
    expect(list(reader.backends()), ["be0", "be1"])
    reader.request("snapshot-drop")
    expect([service["name"] for service in reader.dump("service-get")], ["other"])
    # This one goes with its socket.
    reader.request("snapshot-take")
    reader.close()


@scenario()
def reads_during_commit():
    """Reads and a report end while a commit is well under way, as its CPU time shows."""
    def overlaps():
        def commit():
            writer.request("backend-set", {"service": "big", "name": "be0", "weight": next(weights)})
            spent.append(time.thread_time())
            done.wait()

        spent, done, progress = [], threading.Event(), 0
        generation = host.qlb.request("config-get")["generation"]
        thread = threading.Thread(target=commit, daemon=True)
        thread.start()
        clock = time.pthread_getcpuclockid(thread.ident)
        while not spent:
            before = time.clock_gettime(clock)
            host.qlb.request("health-set", {"service": "web"})
            host.qlb.request("explain", {"service": "web"})
            host.qlb.backends()
            if host.qlb.request("config-get")["generation"] == generation:
                progress = before
        done.set()
        return progress > spent[0] / 4

    host, weights = lone_host(), itertools.count(2)
    host.apply(services(big=8000, web=1))
    writer = host.open_qlb()
    wait_for(overlaps, "reads in the middle of a commit", 60)


@scenario()
def no_cliff():
    """An apply does not pay for the tables of large pools. The benchmark has the exact bound."""
    def cpu_time(backends):
        host = lone_host()
        write_file(json.dumps(services(**{f"s{n}": backends for n in range(10)})))
        _, status, usage = os.wait4(host.spawn(QLBADM, "apply", "qlb.yaml").pid, 0)
        expect(status, 0)
        host.delete()
        return usage.ru_utime + usage.ru_stime

    small, large = (min(cpu_time(backends) for _ in range(3)) for backends in (128, 200))
    note(f"200 backends cost {large / small:.1f} times as much as 128")
    assert large < 4 * small, (small, large)


@scenario(count=(2000, 10000), extended={"count": (10000,)}, timeout=240)
def constant_edits(count):
    """One service is large, and another never rests. Readers finish, and checks go on."""
    host = lone_host()
    config = services(big=count, busy=1, web=1)
    host.apply(config)
    editor, done = host.open_qlb(), threading.Event()

    def edit():
        for weight in itertools.cycle((1, 2)):
            editor.request("backend-set", {"service": "busy", "name": "be0", "weight": weight})
            if done.wait(0.05):
                return

    thread = threading.Thread(target=edit, daemon=True)
    thread.start()
    start_qlbd(host, check="none", services={
        "web": {"check": "tcp", "interval": "500ms", "fall": 1, "rise": 1}})
    await_verdicts(host, "health", {"be0": "unhealthy"}, timeout=60)
    with host.tcp_server(("0.0.0.0", 8443)):
        await_verdicts(host, "health", {"be0": "healthy"})
    expect(host.qlbadm("show").stdout.count("backend: "), count + 2)
    assert thread.is_alive(), "the edits have stopped"
    done.set()
    thread.join()


@scenario(timeout=180)
def all_recover():
    """All are back before a third round of checks ends, by at most twenty requests a second."""
    def count(word):
        return qlbd.output().count(f": {word}")

    def accept():
        while True:
            checks.append(server.accept()[0].close())

    host, checks = lone_host(), []
    host.apply(services(web=1000))
    qlbd = start_qlbd(host, check="tcp", fall=1)
    wait_for(lambda: count("unhealthy") == 1000, "all to fall", 60)
    wait_for(lambda: host.qlbadm_json("ready", "web", check=False)["waiting"] == 0, "the reports")

    listener, started = host.open_qlb().subscribe(), time.monotonic()
    with host:
        server = socket.create_server(("0.0.0.0", 8443), backlog=4096)
    in_background(accept)
    events = []

    def recovered():
        passed = len(checks)
        events.extend(listener.events())
        back = sum(len(event["change"]) + event.get("omitted", 0) for event in events)
        assert back >= 1000 or passed <= 3000, f"only {back} are back after {passed} checks"
        return back >= 1000

    wait_for(recovered, "all to rise", 60)
    elapsed = time.monotonic() - started
    note(f"back after {elapsed:.1f} s and {len(events)} requests; rise x interval is 4 s")
    assert len(events) <= 20 * elapsed + 2
    expect(host.qlbadm_json("ready", "web")["usable"], 1000)


@scenario(extended=True, timeout=180)
def borrowed_table():
    """A busy pool, which uses tables, agrees with an idle twin, which computes."""
    def picks(service, numbers):
        clients = [(f"100.64.{n // 250}.{n % 250}", 1) for n in numbers]
        return [host.qlb.request("explain", {"service": service, "client": client})["backend"]
                for client in clients]

    host = lone_host()
    config = services(busy=1000, idle=1000)
    for service in config["services"].values():
        service["affinity"] = "address"
    host.apply(config)
    picks("busy", range(600))
    expect(picks("busy", range(100)), picks("idle", range(100)))
    for service in config["services"].values():
        for name in list(service["backends"])[::4]:
            service["backends"][name]["weight"] = 3
        for name in list(service["backends"])[1::4]:
            service["backends"][name]["state"] = "draining"
    host.apply(config)
    expect(picks("busy", range(200)), picks("idle", range(200)))


@scenario(stress=True, extended=True, timeout=600)
def large_pool_churn():
    """Tables are ordered, lent and dropped, as two writers and a checker race under a flood."""
    def drain(qlb, name):
        qlb.request("backend-set", {"service": "web", "name": name, "state": next(states)})

    rig = Rig("stateless-nat", backends=1, applied=False)
    rig.apply(backends=rig.sinks(600), cid_layouts=None)
    states = itertools.cycle(("draining", "draining", "active"))
    qlb, first, second = rig.lb.qlb, rig.lb.open_qlb(), rig.lb.open_qlb()
    flood = rig.flood(wire.short(), 1 << 20, pause_us=10000)
    with repeating(lambda: drain(first, "sink0")), repeating(lambda: drain(second, "sink1")):
        for turn in range(6):
            due = qlb.counters()["routed.hashed"] + 200
            wait_for(lambda: qlb.counters()["routed.hashed"] > due, "packets", 120)
            reports = [{"backend": f"sink{n}", "health": "healthy" if (n + turn) % 4 else "unhealthy"}
                       for n in range(2, 600)]
            qlb.request("health-set", {"service": "web", "lease-ms": 500, "report": reports})
    expect(qlb.counters()["dropped.no-backend"], 0)
    rig.lb.apply({"services": {}}, "--force")
    flood.stop()


@scenario()
def slow_scrapers():
    host = lone_host()
    start_qlbd(host).wait_for_output("0 services")
    slow = []
    for _ in range(3):
        for _ in range(32):
            slow.append(host.socket())
            slow[-1].connect(METRICS)
            slow[-1].send(b"GET /met")
        expect(http_get(host, METRICS, "/metrics")[0], 200)
        # It did not get in by waiting for the others to time out.
        slow[-1].sendall(b"rics HTTP/1.0\r\n\r\n")
        expect(slow[-1].recv(12)[9:], b"200")


@scenario()
def no_descriptors():
    """With a scrape that it cannot accept, qlbd sleeps, and answers when it can."""
    def exporter(file, pattern):
        task = min(int(task) for task in os.listdir(f"/proc/{qlbd.pid}/task") if int(task) != qlbd.pid)
        return int(re.search(pattern, Path(f"/proc/{qlbd.pid}/task/{task}/{file}").read_text(), re.M)[1])

    def sleeps():
        return exporter("status", r"^voluntary_ctxt_switches:\s+(\d+)")

    host = lone_host()
    qlbd = start_qlbd(host)
    qlbd.wait_for_output("0 services")
    limits = resource.prlimit(qlbd.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(qlbd.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with host.socket() as scraper:
        before, started = sleeps(), time.monotonic()
        scraper.connect(METRICS)
        scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        wait_for(lambda: sleeps() >= before + 5, "the exporter to sleep between its tries")
        assert sleeps() - before <= 20 * (time.monotonic() - started) + 5, "it hardly pauses"
        resource.prlimit(qlbd.pid, resource.RLIMIT_NOFILE, limits)
        expect(scraper.recv(12)[9:], b"200")


@scenario()
def few_ports():
    """HTTP checks leave no port in use, though all go to the VIP and qlbd is the first to close."""
    def answer():
        while True:
            with server.accept()[0] as connection, contextlib.suppress(OSError):
                checks.append(connection.recv(1000))
                connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
                connection.recv(1)

    net, checks = Network("direct", backends=1), []
    server = net.backends[0].tcp_server(net.vip)
    in_background(answer)
    net.apply(listen=None, listen_tcp=endpoint(net.vip), cid_layouts=None,
              backends={"be1": {"address": net.backends[0].addr["ipv4"]}})
    net.lb.sysctl({"net.ipv4.ip_local_port_range": "40000 40007"})
    qlbd = start_qlbd(net.lb, check="http", interval="200ms")
    wait_for(lambda: len(checks) >= 20, "more checks than there are ports", 40)
    assert "cannot probe" not in qlbd.output(), qlbd.output()
