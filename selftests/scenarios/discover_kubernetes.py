# SPDX-License-Identifier: GPL-2.0-only
"""Backends from EndpointSlices: the API's rules, and examples/kubernetes."""

import base64
import os
import re
import shutil
import time
from pathlib import Path

import yaml

from harness import Network, expect, note, scenario, wait_for, write_key
from harness.crowd import Crowd
from harness.daemon import await_verdicts, hashed_to, lone_host, start_qlbd
from harness.discovery import TOLERANT, await_source, await_states, migrating, states
from harness.kubernetes import (ADDRESS, API_SERVER, ETCD, QUIC_PORT, SLICES, RealApi, SmallApi,
                                certificate, client_settings, endpoint_slice, pod, readable, status)
from harness.servers import EXAMPLES, H3_SERVER
from harness.servers import certificate as server_certificate

EXAMPLE = EXAMPLES / "kubernetes"


def balancer(port=None, **settings):
    host = lone_host()
    layout = {"server-id-length": 4, "nonce-length": 12, "key-file": write_key("web.key")}
    discover = {"kubernetes": "web/web", "server-id": "from-address"} | ({"port": port} if port else {})
    host.service = {"listen": "198.51.100.1:443", "cid-layouts": [layout],
                    "discover": discover} | settings
    host.apply({"services": {"web": host.service}})
    return host


def follow(host, api, **settings):
    return start_qlbd(host, check="none", discover=client_settings(api.token) | settings)


def lone_pod(number, state="ready"):
    return endpoint_slice(f"slice{number}", [pod(f"pod{number}", f"10.1.0.{number}", state)])


def active(*numbers):
    return {f"pod{number}": "active" for number in numbers}


def requests_after(api, action, count):
    before = len(api.requests)
    action()
    wait_for(lambda: len(api.requests) >= before + count, f"{count} more requests")
    return [request.query for request in api.requests[before:before + count]]


def is_first_page(query):
    return not {"watch", "continue", "resourceVersion"} & set(query)


@scenario()
def protocol():
    """Pages, bookmarks, 410, 429 and a token that rotates."""
    host = balancer()
    api = SmallApi(host, page_size=2)
    for number in 1, 2, 3:
        api.put(lone_pod(number))
    api.mishaps = [lambda _: False, lambda h: api.respond(h, 410, status(410, "expired"))]
    events = host.open_qlb().subscribe()
    qlbd = follow(host, api)
    await_states(host, active(1, 2, 3))
    api.await_watch()
    expect([is_first_page(r.query) for r in api.requests[:5]], [True, False, True, False, False])
    expect(api.requests[4].query["resourceVersion"], str(api.version), "where the watch began")
    expect([len(event["change"]) for event in events.events() if event.get("change")], [3],
           "the backends in each change")

    print("a watch resumes from a bookmark, with the new token, when the server allows")
    times = []

    def too_many(handler):
        times.append(time.monotonic())
        api.respond(handler, 429, status(429), Retry_After=2)

    api.mishaps = [too_many, lambda _: times.append(time.monotonic()) or False]
    api.token = "second-secret-token"
    readable("token", f"\ufeff{api.token}\r\n")
    api.bookmark()
    for query in requests_after(api, lambda: api.tell(None), 2):
        expect((query["resourceVersion"], query["allowWatchBookmarks"]), (str(api.version), "true"))
    api.put(lone_pod(2, "terminating"))
    await_states(host, active(1, 3) | {"pod2": "draining"})
    assert times[1] - times[0] >= 2, "Retry-After was not obeyed"

    print("a version that is gone leads to a new list, which has what the watch missed")

    def forget(_):
        api.delete("slice3")
        api.put(lone_pod(4))
        api.oldest = api.version
        return False

    api.mishaps = [forget]
    assert is_first_page(requests_after(api, lambda: api.tell(ConnectionError()), 2)[1])
    await_states(host, active(1, 4) | {"pod2": "draining", "pod3": "draining"})
    await_source(host, False)
    expect(qlbd.stop(), 0, "qlbd's status")
    assert "secret-token" not in qlbd.output()


@scenario(extended=True, timeout=300)
def bad_answers():
    """Each is shown, as text, and none changes a backend."""
    host = balancer()
    api = SmallApi(host)
    api.put(lone_pod(1))
    qlbd = follow(host, api, **{"empty-after": "0"})
    await_states(host, active(1))
    qlbd.stop()
    generation = host.qlb.request("config-get")["generation"]

    def expect_stale(phrase, **settings):
        host.qlb.request("discovery-set", {"service": "web"})
        qlbd = follow(host, api, **{"empty-after": "0"} | settings)
        await_source(host, True, phrase)
        expect(qlbd.stop(), 0, "qlbd's status")
        seen = qlbd.output() + host.qlbadm("show").stdout
        assert "secret-token" not in seen and "\033" not in seen, seen

    empty = {"kind": "EndpointSliceList", "metadata": {"resourceVersion": "9"}, "items": []}
    for code, body, phrase in [
        (403, status(403, "no \033[2J\n" + "x" * 999), r"status 403: no \x1b[2J\x0axxx"),
        (502, b"<html>", "status 502"),
        (302, b"", "status 302"),
        (200, b"", "the answer is empty"),
        (200, b"<html>", "not a JSON object"),
        (200, b'{"kind": "EndpointSliceList", "items": [', "cut short"),
        (200, {}, "not an EndpointSliceList"),
        (200, empty | {"metadata": {}}, "no valid resourceVersion"),
        (200, empty | {"metadata": {"resourceVersion": "9", "continue": 7}}, "continue token"),
        (200, empty | {"items": [lone_pod(1) | {"endpoints": 3}]}, "slice1 is malformed"),
        (200, b'{"a":' + b"[" * 100, "nesting too deep"),
        (200, b'{"a":[' + b"{}," * 1000000, "too large"),
    ]:
        api.mishaps = [lambda handler: api.respond(handler, code, body)] * 100
        expect_stale(phrase)
    api.mishaps = []

    expect_stale("status 401", **{"token-file": str(readable("other", "wrong-secret-token"))})
    expect_stale("No such file", **{"token-file": "/absent"})
    expect_stale("one word", **{"token-file": str(readable("other", "secret-token\r\nX: y"))})
    asked = len(api.requests)
    expect_stale("certificate", **{"ca-file": str(certificate("stranger")[0])})
    api.stop()
    expect_stale("connect")
    api.start(certificate("misnamed", "192.0.2.9"))
    expect_stale("certificate", **{"ca-file": str(certificate("misnamed", "192.0.2.9")[0])})
    expect(len(api.requests), asked, "requests to a server that was not verified")
    expect(host.qlb.request("config-get")["generation"], generation, "the generation")


@scenario(extended=True)
def cut_watches():
    """A proxy that cuts quiet connections does not keep an empty Service from being believed."""
    host = balancer()
    api = SmallApi(host)
    api.put(lone_pod(1))
    follow(host, api, **{"empty-after": "20s"})
    await_states(host, active(1))
    api.delete("slice1")

    def cut_and_look():
        time.sleep(8)
        api.tell(ConnectionError())
        return states(host) == {"pod1": "draining"}

    wait_for(cut_and_look, "the drain", 60)


@scenario(extended=True, place=("credential", "pod"))
def credentials(place):
    host = balancer()
    api = SmallApi(host)
    api.put(lone_pod(1))
    if place == "pod":
        # /var/run leads to /run, which is the scenario's own.
        home, names = Path("/run/secrets/kubernetes.io/serviceaccount"), ("token", "ca.crt")
        settings, environment = {}, [f"KUBERNETES_SERVICE_HOST={ADDRESS[0]}",
                                     f"KUBERNETES_SERVICE_PORT={ADDRESS[1]}"]
    else:
        home, names = Path("credentials").absolute(), ("qlbd.kubernetes-token", "qlbd.kubernetes-ca")
        settings = {"api-server": "https://%s:%d/" % ADDRESS}
        environment = [f"CREDENTIALS_DIRECTORY={home}"]
    os.umask(0o022)
    home.mkdir(parents=True)
    (home / names[0]).write_text(api.token)
    shutil.copy(certificate()[0], home / names[1])
    if place == "pod":
        elsewhere = {"api-server": "https://%s:%d" % ADDRESS, "ca-file": str(certificate()[0])}
        qlbd = start_qlbd(host, "env", *environment, check="none", discover=elsewhere)
        await_source(host, True, "there is no token")
        qlbd.stop()
    start_qlbd(host, "env", *environment, check="none", discover=settings)
    await_states(host, active(1))


@scenario(extended=True)
def endpoints():
    host = balancer("quic", listen=["198.51.100.1:443", "[2001:db8::1]:443"])
    api, long_name = SmallApi(host), "x" * 200
    ports = {"name": "metrics", "port": 9000}, {"name": "dns", "protocol": "UDP", "port": 53}, QUIC_PORT

    def put(**pods):
        """Each is (number, state)."""
        for family, prefix in ("IPv4", "10.1.0."), ("IPv6", "fd00:1::"):
            api.put(endpoint_slice(family, [pod(name, f"{prefix}{number}", state)
                                            for name, (number, state) in pods.items()], family, ports))

    def shown():
        return host.qlbadm_json("show", "web")["services"]["web"]["backends"]

    put(a=(1, "ready"), b=(2, "unstated"), c=(3, "unready"), d=(4, "terminating"))
    api.put(endpoint_slice("names", [{"addresses": ["web.example"]}], "FQDN"))
    api.put(endpoint_slice("none", []))
    follow(host, api)
    await_states(host, {"a": "active", "b": "active", "d": "draining"})
    expect((shown()["a"]["address"], shown()["a"]["server-id"][0], len(shown()["a"]["server-id"])),
           (["10.1.0.1:8443", "[fd00:1::1]:8443"], "0x0a010001", 2))

    print("a pod falls ill, and a new one has the address of one that is still listed")
    put(a=(1, "ready"), b=(2, "unready"), d=(4, "terminating"), e=(4, "ready"))
    await_states(host, {"a": "active", "b": "draining", "e": "active"})

    print("a pod comes back under its name, with another address")
    zone = host.qlb.backends()["a"]["zone"]
    put(a=(5, "ready"), b=(2, "ready"), e=(4, "ready"))
    wanted = {"a": "active", "10.1.0.1@8443": "draining", "b": "active", "e": "active"}
    await_states(host, wanted)
    expect(host.qlb.backends()["10.1.0.1@8443"]["zone"], zone, "the zone of its connections")

    print("names that cannot be backends', and none")
    put(a=(5, "ready"), b=(2, "ready"), e=(4, "ready"),
        **{long_name: (6, "ready"), "\033[2J": (7, "ready")})
    wait_for(lambda: len(states(host)) == 6, "two more backends")
    names = " ".join(sorted(set(states(host)) - set(wanted)))
    assert re.fullmatch("_[0-9a-f]{16} x{46}_[0-9a-f]{16}", names), names
    api.put(endpoint_slice("manual", [{"addresses": ["10.1.0.9"]}]))
    await_source(host, False, "left out 10.1.0.9: it has no IPv6 address")

    print("a pod that loses a family keeps its connections, however long that lasts")
    api.put(endpoint_slice("IPv6", [pod("a", "fd00:1::5")], "IPv6", ports))
    host.apply({"services": {"web": host.service | {"flow-timeout": "1s"}}})
    await_states(host, dict.fromkeys([*names.split(), "b", "e"], "draining") | {"a": "active"})

    print("a port that has lost its name is an error, not an empty service")
    before = states(host)
    api.stop()
    api.delete("manual")
    ports = ports[:2]
    put(a=(5, "ready"))
    api.oldest = api.version
    api.start()
    await_source(host, True, "left out a: it has no UDP port of that name")
    expect(states(host), before)


@scenario(extended=True)
def terminating():
    """As in kube-proxy, pods that terminate and still serve are used while none is ready."""
    host = balancer()
    api = SmallApi(host)

    def step(wanted, *conditions):
        api.put(endpoint_slice("web", [pod(f"pod{n}", f"10.1.0.{n}", state)
                                       for n, state in enumerate(conditions, 1) if state]))
        wanted = {f"pod{n}": state for n, state in enumerate(wanted.split(), 1)}
        await_states(host, wanted)
        if "active" in wanted.values():
            expect(hashed_to(host), {name for name in wanted if wanted[name] == "active"})

    follow(host, api, **{"empty-after": "0"})
    step("active active", "ready", "ready")
    step("draining active", "terminating", "ready")
    step("active active", "terminating", "terminating")
    step("draining active", "ending", "terminating", "unready")
    step("draining draining active", "ending", "terminating", "ready")
    step("draining active active", None, "terminating", "terminating")


@scenario(extended=True)
def last_pod():
    """An empty list takes no pod away, except one that was known to be terminating."""
    host = balancer()
    api = SmallApi(host)
    api.put(lone_pod(1))
    follow(host, api)
    await_states(host, active(1))
    api.delete("slice1")
    await_source(host, True, "no ready backend")
    expect(states(host), active(1))
    api.put(lone_pod(1, "terminating"))
    await_source(host, False, "terminating")
    api.delete("slice1")
    await_states(host, {"pod1": "draining"})


@scenario(extended=True)
def tcp_port():
    host = balancer(**{"listen-tcp": "198.51.100.1:443"})
    api = SmallApi(host)

    def expect_port(wanted, **ports):
        api.put(endpoint_slice("web", [pod("pod1", "10.1.0.1")], ports=[
            QUIC_PORT, *({"name": name, "protocol": "TCP", "port": port} for name, port in ports.items())]))
        wait_for(lambda: [backend.get("tcp-port") or 8443 for backend in host.qlb.backends().values()]
                 == [wanted], f"TCP to go to {wanted}")

    follow(host, api)
    expect_port(9443, tls=9443)
    expect_port(8443, metrics=9000, tls=8443)
    expect_port(9444, metrics=9000, https=9444)
    expect_port(8443)
    expect_port(8443, metrics=9000, tls=9443)
    await_source(host, True, 'several TCP ports; choose one with "tcp-port"')
    for choice, wanted in ("tls", 9443), (7443, 7443):
        host.service["discover"]["tcp-port"] = choice
        host.apply({"services": {"web": host.service}})
        expect_port(wanted, metrics=9000, tls=9443)


@scenario(extended=True, mode=("nat", "stateless-nat", "direct"))
def reused_address(mode):
    """A pod of another Service gets the address of one that is still listed, or has just gone."""
    host = lone_host()
    old, new = SmallApi(host), SmallApi(host, port=6444)
    host.apply({"services": {
        name: {"listen": f"198.51.100.{number}:443", "mode": mode, "discover": {"kubernetes": "web/web"}}
        for number, name in enumerate(("web", "new"), 1)}})
    for number in 1, 2, 3:
        old.put(lone_pod(number))
    settings = client_settings(old.token)
    start_qlbd(host, check="none", discover=settings,
               services={"new": {"discover": settings | {"api-server": "https://%s:%d" % new.address}}})
    await_states(host, active(1, 2, 3))
    old.put(lone_pod(2, "terminating"))
    old.delete("slice3")
    await_states(host, active(1) | {"pod2": "draining", "pod3": "draining"})

    new.put(endpoint_slice("b", [pod("b", "10.1.0.2")]))
    new.put(endpoint_slice("c", [pod("c", "10.1.0.3")], ports=[QUIC_PORT | {"port": 9443}]))
    await_states(host, {"b": "active", "c": "active"}, "new")
    await_states(host, active(1))
    old.put(lone_pod(4))
    await_states(host, active(1, 4))


def manifests(name):
    return list(yaml.safe_load_all((EXAMPLE / name).read_text()))


def start_pod(backend, deployment):
    """Run the Deployment's command, with its Secrets in the present directory."""
    container = deployment["spec"]["template"]["spec"]["containers"][0]
    fields = {"metadata.name": backend.name, "status.podIP": backend.addr["ipv4"]}
    words = {f"$({variable['name']})": fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
             for variable in container["env"]}
    words |= {mount["mountPath"]: "." for mount in container["volumeMounts"]}
    pattern = "|".join(map(re.escape, words))
    backend.spawn(H3_SERVER, *(re.sub(pattern, lambda match: words[match[0]], argument)
                               for argument in container["args"])).wait_for_output("^ready")


def set_up_example():
    net = Network(backends=4)
    for source, name in zip(server_certificate(), ("tls.crt", "tls.key")):
        shutil.copy(source, name)
    write_key("reset.key")
    shutil.copy(EXAMPLE / "qlb.yaml", ".")
    net.lb.qlbadm("apply", "qlb.yaml")
    return net


def roll(net, api, token, patience):
    """Replace two pods as a Deployment would, and restart the API server in between."""
    deployment = manifests("servers.yaml")[-1]
    old, new = net.backends[:2], net.backends[2:]
    pods = {}

    def step(wanted, **changes):
        pods.update(changes)
        api.put(endpoint_slice("web-1", [pod(be.name, be.addr["ipv4"], pods[be.name])
                                         for be in net.backends if pods.get(be.name)]))
        await_states(net.lb, dict(zip(("be1", "be2", "be3", "be4"), wanted.split())), timeout=patience)

    def connect_to(backends):
        crowd, names = Crowd(net), set(map(str, backends))
        await_verdicts(net.lb, "cid-check", dict.fromkeys(names, "ok"), timeout=patience)
        wait_for(lambda: names <= set(crowd.connect(6, {"ipv4": net.vip})
                                      .expect_alive("connecting").owners), f"{names}", 60)
        expect(set(crowd.owners), names, "who gets new connections")
        return crowd

    for backend in net.backends:
        start_pod(backend, deployment)
    settings = yaml.safe_load((EXAMPLE / "qlbd.yaml").read_text())["discover"] | client_settings(token)
    qlbd = start_qlbd(net.lb, **TOLERANT, discover=settings)
    step("active active", be1="ready", be2="ready")
    early = connect_to(old)
    with migrating(early) as another_round:
        step("active active", be3="unready")
        step("active active active", be3="ready")
        step("draining active active", be1="terminating", be4="unready")
        another_round()

        api.stop()
        await_source(net.lb, True, "the API server", timeout=patience)
        another_round()
        began = time.monotonic()
        api.start()
        note(f"the API server was back after {time.monotonic() - began:.0f} s")
        expect(states(net.lb), {"be1": "draining", "be2": "active", "be3": "active"})

        step("draining active active active", be4="ready")
        step("draining draining active active", be2="terminating")
        await_source(net.lb, False, timeout=patience)
        late = connect_to(new)
        step("draining draining active active", be1=None, be2=None)
        another_round()
    with migrating(late) as another_round:
        early.close()
        net.lb.qlbadm("apply", "-", input=Path("qlb.yaml").read_text() + "    flow-timeout: 10s\n")
        await_states(net.lb, {"be3": "active", "be4": "active"}, timeout=patience + 60)
        another_round()
    counters = net.lb.qlb.counters()
    note(f"12 connections, none lost; {counters['routed.decoded']} packets were routed by server ID")
    assert token not in qlbd.output()


@scenario(extended=True, timeout=300)
def rollout():
    net = set_up_example()
    api = SmallApi(net.lb)
    roll(net, api, api.token, 30)


@scenario(kubernetes=True, needs=[ETCD, API_SERVER], timeout=1500)
def real_rollout():
    net = set_up_example()
    api = RealApi(net.lb)
    for manifest in manifests("servers.yaml") + manifests("rbac.yaml"):
        api.create(manifest)
    api.create({"apiVersion": "v1", "kind": "Secret",
                "metadata": {"name": "web-cid-key", "namespace": "web"},
                "data": {"web-0.key": base64.b64encode(net.key_file.read_bytes()).decode()}})
    token = api.token_of("qlbd")
    for path in "/api/v1/namespaces/web/secrets", SLICES.replace("/web/", "/default/"):
        expect(api.request("GET", path, token=token)[0], 403, f"qlbd's right to {path}")

    # More than a page of slices, and one of another Service.
    for number in range(12):
        api.put(endpoint_slice(f"a-{number}", []))
    api.put(endpoint_slice("other", [pod("other", "10.0.0.99")], service="other"))
    roll(net, api, token, 120)


@scenario(extended=True, needs=["strace"], timeout=600)
def large():
    """One change among 5,000 endpoints. Under "lab run --icount", a nanosecond is an instruction."""
    def slice_of(number, first_state="ready"):
        return endpoint_slice(f"slice{number}", [
            pod(f"web-7d4b9c6f5-{number}-{n}", f"10.1.{number}.{n + 1}", "ready" if n else first_state)
            for n in range(100)])

    def total_ns():
        """Read clock_getcpuclockid()'s clock, which includes the threads that have ended."""
        return time.clock_gettime_ns(~qlbd.pid << 3 | 2)

    def change(number):
        api.put(slice_of(number, "terminating"))
        qlbd.wait_for_output(f"following generation {generation + number}: ", 120)

    def memory(name):
        return int(re.search(name + r":\s+(\d+)", Path(f"/proc/{qlbd.pid}/status").read_text())[1]) >> 10

    host = balancer()
    api = SmallApi(host)
    for number in range(50):
        api.put(slice_of(number))
    qlbd = follow(host, api)
    generation = int(qlbd.wait_for_output(r"generation (\d+): 1 service, 5000 backends", 300)[1])
    note(f"the first list: {total_ns():,} ns")
    events = host.open_qlb().subscribe()

    before = total_ns()
    change(1)
    note(f"one change: {total_ns() - before:,} ns; "
         f"{memory('VmRSS')} MiB resident, {memory('VmHWM')} MiB at most")
    assert memory("VmHWM") < 64, "qlbd's peak memory is twice what the manual says"
    changes = [change for event in events.events() for change in event.get("change", [])]
    expect([(c["backend"], c["state"]) for c in changes], [("web-7d4b9c6f5-1-0", "draining")])

    tracer = host.spawn("strace", "-f", "-e", "trace=sendto", "-e", "verbose=none", "-o", "sent",
                        "-p", qlbd.pid)
    tracer.wait_for_output("attached")
    change(2)
    tracer.stop()
    sizes = [int(size) for size in re.findall(r"= (\d+)$", Path("sent").read_text(), re.MULTILINE)]
    note(f"it sent {sum(sizes)} bytes in {len(sizes)} calls")
    assert 0 < max(sizes) < 1000, sizes
