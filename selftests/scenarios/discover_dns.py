# SPDX-License-Identifier: GPL-2.0-only
"""Backends from DNS."""

import signal
import subprocess
from collections import Counter
from pathlib import Path

from harness import Network, Skip, endpoint, expect, note, scenario, wait_for, write_key
from harness.crowd import Crowd
from harness.daemon import METRICS, QLBD, await_verdicts, http_get, lone_host
from harness.discovery import (CONSUL, RESOLVER, Consul, Dnsmasq, SmallDns, await_source,
                               await_states, discovering, follow_dns, migrating, states)
from harness.servers import serve, serve_stock

A, B, C = "10.0.0.11", "10.0.0.12", "10.0.0.13"


@scenario(needs=["dnsmasq"], servers=("routable", "stock"), extended={"servers": ("stock",)},
          timeout=180)
def pool(servers):
    """It grows, shrinks and loses its resolver, while its connections keep moving."""
    net = Network()
    first, leaver, joiner = net.backends
    discover = {"dns": "web.test", "port": 8443}
    if servers == "stock":
        serve_stock(net, "nginx")
    else:
        serve(net, each=lambda be: {"server_id": f"from-address:{be.addr['ipv4']}"})
        discover["server-id"] = "from-address"
    net.apply(listen=endpoint(net.vip), backends=None, discover=discover)
    dns = Dnsmasq(net.lb, {"web.test": [A, B]})
    qlbd = follow_dns(net.lb, "quic")
    await_states(net.lb, {A: "active", B: "active"})
    await_verdicts(net.lb, "health", {A: "healthy", B: "healthy"})

    def connect_to(*backends):
        crowd, names = Crowd(net), set(map(str, backends))
        wait_for(lambda: names <= set(crowd.connect(6, {"ipv4": net.vip})
                                      .expect_alive("connecting").owners), f"{names}", 60)
        return crowd

    early = connect_to(first, leaver)
    with migrating(early) as another_round:
        dns.set_hosts({"web.test": [A, B, C]})
        await_states(net.lb, {A: "active", B: "active", C: "active"})
        await_verdicts(net.lb, "health", {C: "healthy"})
        another_round()
        dns.set_hosts({"web.test": [A, C]})
        await_states(net.lb, {A: "active", B: "draining", C: "active"})
        late = connect_to(first, joiner)
        assert leaver.name not in late.owners, "a new connection went to the backend that left"

        dns.stop()
        await_source(net.lb, True, "web.test")
        assert 'qlb_discovery_stale{service="web"} 1' in http_get(net.lb, METRICS, "/metrics")[1]
        late.migrate().expect_alive("the loss of the resolver")
        another_round()
        expect(states(net.lb), {A: "active", B: "draining", C: "active"}, "without a resolver")
        dns.start()
        await_source(net.lb, False)
        another_round()

    qlbd.stop()
    follow_dns(net.lb, "quic", drain_timeout="0")
    await_states(net.lb, {A: "active", C: "active"})
    late.migrate().expect_alive("the end of the drain")
    if servers == "routable":
        await_verdicts(net.lb, "cid-check", {A: "ok", C: "ok"})


@scenario(needs=["dnsmasq"], extended=True)
def records():
    """SRV records, aliases, both families, and an answer too long for UDP."""
    host = lone_host()
    many = [f"10.1.{n // 250}.{n % 250 + 1}" for n in range(300)]
    hosts = {"a.test": [A, "fd00::11"], "b.test": [B, "fd00::12"], "c.test": [C],
             "both.test": [A, B, "fd00::11", "fd00::12"], "many.test": many,
             "odd.test": ["10.0.0.21", "224.0.0.1", "198.51.100.1"]}
    dns = Dnsmasq(host, hosts, "cname=alias.test,a.test", "host-record=slow.test,10.0.0.31,3000",
                  "srv-host=_web._udp.test,a.test,8001,10,5", "srv-host=_web._udp.test,b.test,8002,20",
                  "srv-host=_web._udp.test,c.test,8003,10", "srv-host=_web._udp.test,gone.test,8004,10",
                  "srv-host=_broken._udp.test,gone.test,8005,10", "srv-host=_broken._udp.test,a.test,8005,20")

    def dual(number):
        return [f"198.51.100.{number}:443", f"[2001:db8::{number}]:443"]

    host.apply({"services": {
        "odd": discovering("odd.test", 1),
        "srv": discovering("_web._udp.test", listen=dual(2)),
        "alias": discovering("Alias.Test.", listen="[2001:db8::3]:443"),
        "both": discovering("both.test", listen=dual(4)),
        "many": discovering("many.test", 5),
        "slow": discovering("slow.test", 6, mode="direct"),
        "broken": discovering("_broken._udp.test", 8),
        "refused": discovering("elsewhere.example", 7),
    }})
    qlbd = follow_dns(host)

    await_states(host, {f"{A}@8001": "active", f"{B}@8002": "active"}, "srv")
    found = host.qlbadm_json("show", "srv")["services"]["srv"]["backends"]
    expect([(b["address"], b["weight"], b["backup"], b["owner"]) for b in found.values()],
           [([f"{A}:8001", "[fd00::11]:8001"], 5, False, "discover"),
            ([f"{B}:8002", "[fd00::12]:8002"], 1, True, "discover")])
    await_source(host, False, f"left out 2, such as {C}@8003: it has no IPv6 address", "srv")
    await_source(host, False, "left out gone.test: this SRV target has no address", "broken")
    assert not host.qlb.backends("broken")[f"{A}@8005"].get("backup")
    await_states(host, {"fd00::11": "active"}, "alias")
    await_source(host, True, "use SRV records", "both")
    await_states(host, dict.fromkeys(many, "active"), "many")
    await_source(host, True, "elsewhere.example", "refused")
    await_states(host, {"10.0.0.21": "active"}, "odd")
    await_source(host, False, "left out 2, such as 198.51.100.1: ", "odd")
    await_states(host, {"10.0.0.31": "active"}, "slow")

    generation, asked = host.qlb.request("config-get")["generation"], dns.queries("_web._udp.test")
    wait_for(lambda: dns.queries("_web._udp.test") >= asked + 3, "the TTL to run out")
    expect(dns.queries("slow.test"), 1, "queries for a record whose TTL is long")
    expect(host.qlb.request("config-get")["generation"], generation, "with the same answers")
    expect(qlbd.stop(), 0, "qlbd's status")


@scenario(extended=True)
def trimmed_answers():
    """A server that trims what it sends over UDP gives the whole pool all the same."""
    host, addresses = lone_host(), [f"10.1.0.{n + 1}" for n in range(30)]
    host.apply({"services": {"web": discovering()}})
    dns = SmallDns(host, {"web.test": addresses}, udp_limit=3)
    follow_dns(host)
    await_states(host, dict.fromkeys(addresses, "active"))
    generation = host.qlb.request("config-get")["generation"]
    dns.await_rounds("web.test")
    expect(host.qlb.request("config-get")["generation"], generation, "with the same answers")

    print("when its TCP fails, a part is not taken for the whole")
    dns.stop()
    SmallDns(host, dns.zone, tcp=False, udp_limit=3)
    await_source(host, True, "over TCP")
    expect(states(host), dict.fromkeys(addresses, "active"))


@scenario(extended=True)
def resolver_without_tcp():
    host = lone_host()
    host.apply({"services": {"web": discovering()}})
    dns = SmallDns(host, {"web.test": [A]}, tcp=False)
    follow_dns(host)
    await_states(host, {A: "active"})
    dns.zone["web.test"] = [B]
    await_states(host, {A: "draining", B: "active"})


@scenario(extended=True)
def record_type():
    host = lone_host()
    SmallDns(host, {"web.test": [(1, 1, 8001, "a.test"), B], "a.test": [A], "_odd.test": [C]})
    host.apply({"services": {"web": discovering(discover={"dns": "web.test", "type": "srv"}),
                             "odd": discovering(number=2, discover={"dns": "_odd.test", "type": "address"})}})
    follow_dns(host)
    await_states(host, {f"{A}@8001": "active"})
    await_states(host, {C: "active"}, "odd")
    assert "type: srv" in host.qlbadm("save").stdout
    host.apply({"services": {"web": discovering()}})
    await_states(host, {f"{A}@8001": "draining", B: "active"})


@scenario(extended=True, fault=("servfail", "refused", "silent"), timeout=180)
def failing_target(fault):
    """One SRV target that cannot be resolved stays as it was, and the others are followed."""
    host, fault = lone_host(), getattr(SmallDns, fault.upper())
    a, b, c = (f"{address}@8443" for address in (A, B, C))
    host.apply({"services": {"web": discovering("_web._udp.test")}})
    dns = SmallDns(host, {"a.test": [A], "b.test": fault, "c.test": [C]})

    def list_targets(names):
        dns.zone["_web._udp.test"] = [(1, 1, 8443, f"{name}.test") for name in names]

    list_targets("ab")
    qlbd = follow_dns(host)
    await_states(host, {a: "active"})
    await_source(host, False, "left out b.test: ")
    dns.zone["b.test"] = [B]
    await_states(host, {a: "active", b: "active"})
    dns.zone["b.test"] = fault
    list_targets("bc")
    await_states(host, {a: "draining", b: "active", c: "active"})

    print("a new qlbd has never seen the target's address")
    qlbd.stop()
    list_targets("abc")
    follow_dns(host)
    await_states(host, {a: "active", b: "active", c: "active"})
    list_targets("ab")
    await_states(host, {a: "active", b: "active", c: "draining"})
    list_targets("a")
    await_states(host, {a: "active", b: "draining", c: "draining"})


@scenario(extended=True)
def zero_weight():
    """RFC 2782: beside others, weight 0 has a very small chance. Alone, all are equal."""
    host = lone_host()
    host.apply({"services": {"web": discovering("_web._udp.test")}})
    dns = SmallDns(host, {"a.test": [A], "b.test": [B], "c.test": [C]})

    def shares(*weights):
        dns.zone["_web._udp.test"] = [(1, weight, 8443, f"{name}.test") for name, weight in zip("abc", weights)]
        dns.await_rounds("_web._udp.test")
        wait_for(lambda: len(states(host)) == 3, "the backends")
        counts = Counter(host.qlb.request("explain", {"service": "web", "client": ("192.0.2.1", port)})
                         ["backend"] for port in range(1, 301))
        return [counts[f"{address}@8443"] for address in (A, B, C)]

    follow_dns(host)
    for weights in (1, 1, 0), (65535, 40000, 0):
        first, second, zero = shares(*weights)
        assert min(first, second) > 70 and zero < 5, (first, second, zero)
    assert min(shares(0, 0, 0)) > 60


@scenario(kubernetes=True, needs=[CONSUL], timeout=600)
def real_consul():
    """100 instances, of which Consul's UDP answers have a few, and one on its agent's loopback."""
    host = lone_host()
    consul = Consul(host)
    instances = {f"web{n}": (f"10.1.0.{n + 1}", 20000 + n) for n in range(100)}
    for name, address in (instances | {"local": ("", 8500)}).items():
        consul.register("web", name, *address)
    name = "web.service.consul"
    host.apply({"services": {"web": discovering(discover={"dns": name, "type": "srv"}),
                             "rfc": discovering("_web._tcp.service.consul", 2),
                             "plain": discovering(name, 3)}})
    qlbd = follow_dns(host, resolvers=Consul.RESOLVER)

    def await_all(draining=()):
        for service, form in ("web", "{}@{}"), ("rfc", "{}@{}"), ("plain", "{}"):
            await_states(host, {form.format(*address): "draining" if name in draining else "active"
                                for name, address in instances.items()}, service, Consul.PATIENCE)
            await_source(host, False, "left out 127.0.0.1", service)

    await_all()
    instances["late"] = "10.1.1.1", 443
    consul.register("web", "late", *instances["late"])
    await_all()
    consul.deregister("web7")
    await_all(["web7"])
    expect(qlbd.output().count(": draining"), 3, "drains, of one instance in three services")
    note("all 100 instances were followed, by SRV and by A records")


@scenario(needs=["dnsmasq"], extended=True)
def drains():
    """Discovery ends its own drains and no operator's, also after a restart."""
    host = lone_host()
    service = discovering(backends={"fixed": {"address": "10.0.0.99"}})
    host.apply({"services": {"web": service}})
    dns = Dnsmasq(host, {"web.test": [A, B, C]})

    def expect_after(addresses, *wanted):
        dns.set_hosts({"web.test": addresses})
        await_states(host, dict(zip((A, B, C), wanted)) | {"fixed": "active"})

    qlbd = follow_dns(host)
    expect_after([A, B, C], "active", "active", "active")
    host.qlbadm("backend", "drain", "web", B)
    expect_after([A], "active", "draining", "draining")
    qlbd.stop()
    host.qlbadm("stop")
    host.apply({"services": {"web": service}})
    qlbd = follow_dns(host)
    expect_after([A, B, C], "active", "draining", "active")

    print("an operator drains what discovery has drained already")
    host.qlbadm("backend", "enable", "web", B)
    expect_after([A], "active", "draining", "draining")
    host.qlbadm("backend", "drain", "web", C)
    expect_after([A, B, C], "active", "active", "draining")

    print("what is quiet is removed, long before drain-timeout")
    dns.set_hosts({"web.test": [A]})
    host.apply({"services": {"web": service | {"flow-timeout": "1s"}}})
    await_states(host, {A: "active", "fixed": "active"})

    print("without the setting, all is drained")
    del service["discover"]
    host.apply({"services": {"web": service}})
    await_states(host, {A: "draining", "fixed": "active"})
    host.apply({"services": {"web": service | {"flow-timeout": "1s"}}})
    await_states(host, {"fixed": "active"})
    wait_for(lambda: len(list(Path(f"/proc/{qlbd.pid}/task").iterdir())) == 2, "its thread to end")


@scenario(needs=["dnsmasq"], extended=True)
def empty_answer():
    host = lone_host()
    host.apply({"services": {"web": discovering()}})
    dns = Dnsmasq(host, {"web.test": [A]})
    qlbd = follow_dns(host, empty_after="1h")
    await_states(host, {A: "active"})

    dns.set_hosts({})
    await_source(host, True, "no ready backend, which is believed after 1h")
    asked = dns.queries("web.test")
    wait_for(lambda: dns.queries("web.test") >= asked + 2, "more empty answers")
    expect(states(host), {A: "active"})
    result = host.qlbadm("doctor", check=False)
    assert "no ready backend" in result.stdout, result.stdout
    assert "no ready backend" in host.qlbadm("show").stdout

    Path("qlbd.yaml").write_text(f"{{check: none, discover: {{resolvers: '{RESOLVER}', empty-after: 2s}}}}")
    qlbd.send_signal(signal.SIGHUP)
    await_states(host, {A: "draining"})
    await_source(host, False, "no ready backend")
    dns.set_hosts({"web.test": [A]})
    await_states(host, {A: "active"})


@scenario(needs=["dnsmasq"], extended=True)
def collisions():
    """With one byte of server ID, 10.0.0.11 and 10.0.1.11 have the same."""
    host, twin = lone_host(), "10.0.1.11"
    layout = {"server-id-length": 1, "nonce-length": 8, "key-file": write_key("web.key")}
    service = discovering(**{"cid-layouts": [layout]},
                          backends={C: {"address": "10.0.0.99", "server-id": "0x63"}})
    service["discover"]["server-id"] = "from-address"
    host.apply({"services": {"web": service}})
    dns = Dnsmasq(host, {"web.test": [twin]})
    follow_dns(host)
    await_states(host, {twin: "active", C: "active"})

    dns.set_hosts({"web.test": [A, B, twin]})
    await_source(host, False, f"left out {A}: its server ID 0x0b is that of {twin}")
    dns.set_hosts({"web.test": [A, B]})
    await_states(host, {twin: "draining", B: "active", C: "active"})
    host.apply({"services": {"web": service | {"flow-timeout": "1s"}}})
    await_states(host, {A: "active", B: "active", C: "active"})

    dns.set_hosts({"web.test": [A, B, C]})
    await_source(host, False, f'left out {C}: its name is taken by a backend of the owner "file"')
    service["cid-layouts"].append(layout | {"config-id": 1, "server-id-length": 5})
    host.apply({"services": {"web": service}})
    await_verdicts(host, "server-id", {A: [b"\x0b", b"\0\x0a\0\0\x0b"]})


@scenario(needs=["dnsmasq"], extended=True)
def silent_resolver():
    """Checks go on while a query waits, and so does stopping."""
    host = lone_host()
    host.apply({"services": {"web": discovering(backends={"be": {"address": "127.0.0.1:8080"}})}})
    with host.udp(("127.0.0.1", 5353)) as silent, host.tcp_server(("127.0.0.1", 8080)):
        qlbd = follow_dns(host, "tcp")
        silent.settimeout(20)
        silent.recv(512)
        await_verdicts(host, "health", {"be": "healthy"})
        await_source(host, True, "Timeout")
        expect(qlbd.stop(), 0, "qlbd's status")


@scenario(needs=["dnsmasq"], extended=True, exclusive=True)
def module_reload():
    if subprocess.call(["modprobe", "-qn", "qlb"]):
        raise Skip("modprobe could not load qlb again")
    host, config = lone_host(), {"services": {"web": discovering()}}

    def await_shown(wanted):
        def shown():
            backends = host.qlbadm_json("show", "web")["services"]["web"]["backends"]
            return {name: backend["state"] for name, backend in backends.items()}
        wait_for(lambda: shown() == wanted, f"{wanted}")

    host.apply(config)
    dns = Dnsmasq(host, {"web.test": [A, B]})
    qlbd = follow_dns(host)
    await_shown({A: "active", B: "active"})
    dns.set_hosts({"web.test": [A]})
    await_shown({A: "active", B: "draining"})
    host.qlbadm("stop")
    wait_for(lambda: not subprocess.call(["rmmod", "qlb"], stderr=subprocess.DEVNULL),
             "the module to be free")
    try:
        qlbd.wait_for_output("not loaded; trying again")
    finally:
        subprocess.check_call(["modprobe", "qlb"])
    host.apply(config)
    await_shown({A: "active", B: "draining"})
    dns.set_hosts({"web.test": [A, B, C]})
    await_shown({A: "active", B: "active", C: "active"})


@scenario()
def refused_settings():
    host = lone_host()
    for text, phrase in [
        ("discover: {api-server: 'http://192.0.2.1'}", "api-server: must be a URL such as https://"),
        ("discover: {api-server: 'https://'}", "api-server: must be a URL"),
        ("services: {web: {discover: {api-server: 'https://192.0.2.1'}}}", "its own token-file"),
        ("discover: {resolvers: [dns.test]}", "is not an IP address"),
        ("services: {web: {discover: {drain: 1s}}}", "drain"),
        ("discover: {allow-local: perhaps}", "allow-local"),
        ("{check: dns, query: 'a..b'}", "query: must be a DNS name"),
    ]:
        result = host.run(QLBD, "--check", "--config", "-", input=text, check=False)
        assert result.returncode == 1 and phrase in result.stderr, result
