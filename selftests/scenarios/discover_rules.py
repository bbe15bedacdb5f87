# SPDX-License-Identifier: GPL-2.0-only
"""When discovery keeps a backend and when it gives one up, whatever the source is."""

from harness import FAMILIES, MODES, Network, Rig, endpoint, expect, scenario, wait_for
from harness.daemon import await_verdicts, hashed_to, lone_host
from harness.discovery import RESOLVER, SmallDns, await_source, await_states, discovering, follow_dns, states
from harness.tcp import TcpServers, exchange

A, B, C = "10.0.0.11", "10.0.0.12", "10.0.0.13"
ADDRESSES = {"ipv4": [f"10.1.0.{n}" for n in range(1, 5)], "ipv6": [f"fd00:1::{n}" for n in range(1, 5)]}
VIPS = {"ipv4": "198.51.100.{}:443", "ipv6": "[2001:db8::{}]:443"}


class Checked:
    """A network whose backends pass a check for as long as they are up."""

    CHECK = {"check": "tcp", "port": 8080, "interval": "1s", "rise": 1}

    def __init__(self, name="web.test", mode="nat", family="ipv4"):
        self.net = Network(mode, family)
        self.net.apply(listen=endpoint(self.net.vip), backends=None, discover={"dns": name})
        self.addresses = [backend.addr[family] for backend in self.net.backends]
        self._servers = {}
        for address in self.addresses:
            self.up(address)

    def up(self, address):
        self._servers[address] = self.net.backends[self.addresses.index(address)].tcp_server((address, 8080))

    def down(self, address):
        self._servers.pop(address).close()


@scenario(extended=True, mode=MODES, family=FAMILIES, timeout=180)
def empty_source(mode, family):
    """The first resolver stops, and the second does not know the zone."""
    pool = Checked(mode=mode, family=family)
    lb, (a, b, c) = pool.net.lb, pool.addresses
    first, second = SmallDns(lb, {"web.test": [a, b]}), SmallDns(lb, {}, port=5354)
    follow_dns(lb, pool.CHECK, resolvers=[RESOLVER, "127.0.0.1:5354"], empty_after="0")
    await_states(lb, {a: "active", b: "active"})
    await_verdicts(lb, "health", {a: "healthy", b: "healthy"})

    first.stop()
    await_source(lb, True, "no ready backend")
    second.await_rounds("web.test", 1)
    expect(hashed_to(lb, client=pool.net.client.addr[family]), {a, b}, "who gets new connections")
    pool.down(b)
    await_states(lb, {a: "active"})

    second.zone["web.test"] = [c]
    await_states(lb, {a: "draining", c: "active"})
    await_source(lb, False)


@scenario(extended=True)
def long_drain():
    """A server that left ten minutes ago stays until it fails its checks, or until the user's deadline."""
    pool = Checked()
    lb = pool.net.lb
    pool.net.apply(flow_timeout="1h")
    for address in B, C:
        lb.qlb.request("backend-new", {"service": "web", "name": address, "address": [(address, 443)],
                                       "owner": "discover", "state": "draining", "weight": 0,
                                       "state-age-ms": 600000})
    SmallDns(lb, {"web.test": [A]})
    qlbd = follow_dns(lb, pool.CHECK)
    await_states(lb, {A: "active", B: "draining", C: "draining"})
    pool.down(B)
    await_states(lb, {A: "active", C: "draining"})
    qlbd.stop()
    follow_dns(lb, pool.CHECK, drain_timeout="5m")
    await_states(lb, {A: "active"})


@scenario(extended=True)
def idle_tcp():
    """A drain waits for an open TCP connection, however quiet it is, and then ends."""
    rig = Rig(applied=False)
    servers = TcpServers(rig)
    rig.apply(listen=endpoint(rig.vip), listen_tcp=endpoint(rig.vip), backends=None, flow_timeout="1s",
              discover={"dns": "web.test", "port": 8443})
    dns = SmallDns(rig.lb, {"web.test": [A]})
    follow_dns(rig.lb)
    await_states(rig.lb, {A: "active"})
    connection = servers.connect()
    dns.zone["web.test"] = [B]
    await_states(rig.lb, {A: "draining", B: "active"})
    dns.await_rounds("web.test", 3)
    exchange(connection)
    connection.client.close()
    connection.server.close()
    await_states(rig.lb, {B: "active"})


@scenario(extended=True, timeout=180)
def priorities():
    """RFC 2782: a priority is used only when all the better ones have failed, even while DNS fails."""
    pool = Checked("_web._udp.test")
    lb = pool.net.lb
    dns = SmallDns(lb, {"a.test": [A], "b.test": [B], "c.test": [C], "_web._udp.test": [
        (priority, 1, 8443, f"{name}.test") for priority, name in zip((10, 20, 30), "abc")]})
    follow_dns(lb, pool.CHECK)
    wait_for(lambda: len(states(lb)) == 3, "the backends")

    def after(change, address, wanted):
        change(address)
        await_verdicts(lb, "health", {f"{address}@8443": "healthy" if change == pool.up else "unhealthy"})
        wait_for(lambda: hashed_to(lb) == {f"{wanted}@8443"}, f"all clients to go to {wanted}")

    after(pool.down, A, B)
    dns.stop()
    await_source(lb, True)
    after(pool.down, B, C)
    after(pool.up, B, B)
    after(pool.up, A, A)


@scenario(family=FAMILIES, extended={"family": ("ipv6",)})
def local_addresses(family):
    """A record cannot put a port of the balancer on the VIP, unless the user allows that."""
    host, (good, own, routed, _) = lone_host(), ADDRESSES[family]
    local = [own, routed, *(["127.0.53.53", "169.254.7.7"] if family == "ipv4" else ["::1"])]
    host.ip(f"address add {own} dev lo", f"route add local {routed} dev lo")
    host.apply({"services": {"web": discovering(listen=VIPS[family].format(1))}})
    dns = SmallDns(host, {"web.test": [good, *local]})
    qlbd = follow_dns(host)
    await_states(host, {good: "active"})
    await_source(host, False, f"left out {len(local)}, such as {min(local)}: its address is local")
    qlbd.stop()

    qlbd = follow_dns(host, allow_local=True)
    await_states(host, dict.fromkeys([good, *local], "active"))
    qlbd.stop()
    dns.zone["web.test"] = local
    follow_dns(host)
    await_states(host, {good: "active"})
    await_source(host, True, "allow-local")


@scenario(extended=True, mode=MODES, family=FAMILIES)
def passed_address(mode, family):
    """An address goes from one service to another, which learns of that later or sooner."""
    host, (a, b, c, d) = lone_host(), ADDRESSES[family]
    host.apply({"services": {name: discovering(f"{name}.test", listen=VIPS[family].format(number), mode=mode)
                             for number, name in enumerate(("web", "new"), 1)}})
    dns = SmallDns(host, {"web.test": [a, b, c], "new.test": [d]})
    follow_dns(host)
    await_states(host, {a: "active", b: "active", c: "active"})
    dns.zone["web.test"] = [a, b]
    await_states(host, {a: "active", b: "active", c: "draining"})
    dns.zone["new.test"] = [c, d]
    await_states(host, {c: "active", d: "active"}, "new")
    await_states(host, {a: "active", b: "active"})

    dns.zone |= {"web.test": SmallDns.SERVFAIL, "new.test": [b, c, d]}
    await_source(host, True)
    dns.await_rounds("new.test", 1)
    expect(states(host), {a: "active", b: "active"}, "while the source fails")
    dns.zone["web.test"] = []
    await_states(host, {b: "active", c: "active", d: "active"}, "new")
    await_states(host, {a: "active"})


@scenario(extended=True)
def shared_server():
    """A server that is in two services, or a host that has two servers, drains as usual."""
    host = lone_host()
    config = {"services": {"web": discovering(), "other": discovering("other.test", 2)}}
    host.apply(config)
    dns = SmallDns(host, {"web.test": [A], "other.test": [B, C]})
    follow_dns(host)
    await_states(host, {B: "active", C: "active"}, "other")
    dns.zone["web.test"] = [A, B, C]
    await_states(host, {A: "active", B: "active", C: "active"})
    dns.zone["web.test"] = [A]
    await_states(host, {A: "active", B: "draining", C: "draining"})

    print("the file gives one address to a third service, and another port of the other")
    config["services"]["third"] = {"listen": "198.51.100.3:443", "backends": {
        "b": {"address": f"{B}:9443"}, "c": {"address": f"{C}:443"}}}
    host.apply(config)
    await_states(host, {A: "active", B: "draining"})


@scenario(extended=True)
def many_refusals():
    """However many entries the kernel refuses, the others are followed."""
    host, taken = lone_host(), [f"10.1.0.{n + 1}" for n in range(40)]
    other = {"listen": "198.51.100.2:443", "mode": "stateless-nat",
             "backends": {address: {"address": address} for address in taken}}
    host.apply({"services": {"web": discovering(), "other": other}})
    SmallDns(host, {"web.test": [A, *taken]})
    follow_dns(host)
    await_states(host, {A: "active"})
    await_source(host, False, "left out 40")
    host.apply({"services": {"web": discovering()}})
    await_states(host, dict.fromkeys([A, *taken], "active"))
