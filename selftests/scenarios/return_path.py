# SPDX-License-Identifier: GPL-2.0-only
"""Replies, and the ICMP errors that they draw."""

import contextlib
import errno

from harness import MODES, Network, Rig, endpoint, expect, inet, scenario, udp, wait_for, wire
from harness.crowd import Crowd, repeating
from harness.links import Tap
from harness.network import (BACK, DEFAULT, FRONT, MASQUERADE, MORE_CLIENTS, ROUTER,
                             STATEFUL_FIREWALL)
from harness.servers import serve
from harness.tcp import TcpServers

EGRESS_FILTER = """
    table inet edge {
        chain forward {
            type filter hook forward priority filter
            oifname "client" ip saddr != 198.51.100.0/24 drop
            oifname "client" ip6 saddr != 2001:db8::/64 drop
        }
    }"""


@scenario(mode=MODES[:-1], needs=["nft"], extended={"mode": ("direct", "gue")})
def egress_filter(mode):
    """Replies pass a router that lets out only the VIP, with strict reverse path filtering on."""
    rig = Rig(mode, backends=2)
    rig.router.nft(EGRESS_FILTER)
    rig.lb.sysctl({"net.ipv4.conf.all.rp_filter": 1})
    for _ in rig.families():
        rig.check_every_backend()


def two_ports(rig):
    return [endpoint((host, port)) for host, _ in rig.vips.values() for port in (443, 4433)]


@scenario(needs=["conntrack", "nft"], core=True)
def backend_speaks_first():
    rig = Rig(backends=2)
    backend = rig.backends[0]
    rig.lb.nft(STATEFUL_FIREWALL)
    outside = Tap(rig.lb, "front")
    for _ in rig.families():
        client = rig.socket()
        arrival = rig.deliver(client, rig.short(backend))
        rig.lb.run("conntrack", "-F")
        with rig.counts({"events.flow-restored": 1, "out-packets": 1}):
            rig.answer(arrival, client)
        # That reply must not have tied the tuple to its backend.
        for other in reversed(rig.backends):
            expect(rig.route(client, rig.short(other)), other)

    # With two listeners, only what was kept of the entry says which one the client knows.
    rig.apply(listen=two_ports(rig))
    for family in rig.families():
        for listener in rig.vip, (rig.vip[0], 4433):
            client = rig.socket()
            arrival = rig.deliver(client, rig.short(backend), listener)
            rig.answer(arrival, client, listener)
            for _ in range(2):
                rig.lb.run("conntrack", "-F")
                rig.answer(arrival, client, listener)
        with rig.counts({"dropped.orphan-reply": 1}):
            arrival.server.sendto(wire.short(), udp.name(rig.socket()))
        expect(outside.mentioning(backend.addr[family]), [], "packets with the backend's address")


@scenario(needs=["nft"])
def only_a_pin_is_left():
    """After a change of mode, the pinned backend's packet gets an entry, and no other's does."""
    rig = Rig("stateless-nat", backends=2, handshake_timeout="600s")
    owner, other = rig.backends
    clients = {family: rig.socket_hashed_to(owner) for family in rig.families()}
    arrivals = {family: rig.deliver(clients[family], wire.initial()) for family in rig.families()}
    rig.apply(mode="nat")
    rig.lb.nft(STATEFUL_FIREWALL)
    for family in rig.families():
        client = clients[family]
        with rig.counts({"events.untracked-reply": 1, "events.flow-restored": 0}):
            other.servers[family].sendto(wire.short(), udp.name(client))
        with rig.counts({"events.untracked-reply": 0, "events.flow-restored": 1}):
            rig.answer(arrivals[family], client)
        rig.expect_route(client, wire.short(), owner, "pinned")


@scenario(needs=["conntrack", "nft"])
def forged_reply():
    """A backend's address opens no way through the firewall, from any link."""
    rig = Rig(backends=2)
    rig.lb.nft(STATEFUL_FIREWALL)
    for family in rig.families():
        forged, target = (backend.listens[family] for backend in rig.backends)
        with rig.counts({"dropped.orphan-reply": 1, "events.flow-restored": 0}):
            rig.injector.send(inet.udp(forged, target, wire.short()))
        stranger = rig.socket()
        with rig.counts({"events.untracked-reply": 1, "events.flow-restored": 0}):
            rig.backends[0].servers[family].sendto(wire.short(), udp.name(stranger))
        # The first packet that the stranger gets is the answer to its own.
        rig.route(stranger, rig.short(rig.backends[0]))
        rig.check_every_backend()


@scenario()
def forged_reply_to_the_balancer():
    """Reverse path filtering protects the host's own client in stateless-nat too."""
    rig = Rig("stateless-nat", backends=1)
    backend, = rig.backends
    rig.lb.sysctl({"net.ipv4.conf.all.rp_filter": 1})
    client = rig.lb.udp((rig.lb.addr["ipv4"], 0))
    arrival = rig.deliver(client, rig.short(backend))
    with rig.counts({"dropped.no-route": 1}):
        rig.injector.send(inet.udp(backend.listen, arrival.source, wire.short()))
    rig.answer(arrival, client)


@scenario()
def direct_replies_cross_the_balancer():
    """It is the backends' router, and forwards what they send from the VIP as it is."""
    rig = Rig("direct", backends=2)
    rig.lb.sysctl({"net.ipv4.conf.all.accept_local": 1})
    for backend in rig.backends:
        backend.ip(*BACK.route(DEFAULT, 1))
    for _ in rig.families():
        with rig.counts({"routed.decoded": 2, "out-packets": 0}):
            rig.check_every_backend()


@scenario(case=("two-listeners", "masquerade"), needs=["conntrack", "nft"])
def flush_during_downloads(case):
    """The clients have nothing to say until the servers' packets reach them."""
    net = Network(backends=2)
    net.lb.nft(STATEFUL_FIREWALL + (MASQUERADE if case == "masquerade" else ""))
    serve(net)
    net.apply(**{"listen": two_ports(net)} if case == "two-listeners" else {})
    crowd = Crowd(net).connect(4).start_download()
    with repeating(lambda: net.lb.run("conntrack", "-F")) if case == "two-listeners" \
            else contextlib.nullcontext(net.lb.run("conntrack", "-F")):
        crowd.finish_download()


@scenario(needs=["conntrack"])
def server_pushes():
    """The client's acknowledgement earns flow-timeout, though the push came before the entry."""
    rig = Rig(backends=1, handshake_timeout="100s", flow_timeout="900s")
    backend = rig.backends[0]
    clients = {family: rig.socket() for family in rig.families()}
    arrivals = {family: rig.deliver(clients[family], rig.short(backend))
                for family in rig.families()}
    rig.lb.run("conntrack", "-F")
    for family in rig.families():
        rig.answer(arrivals[family], clients[family])
        rig.deliver(clients[family], rig.short(backend))
        host = udp.name(clients[family])[0]
        entry, = rig.conntrack("-p", "udp", "-s", host)
        assert 800 < int(entry.split()[2]) <= 900, entry
        assert host in rig.lb.qlbadm("flows", "web").stdout

    rig.apply(listen=two_ports(rig))
    for family in rig.families():
        rig.answer(arrivals[family], clients[family])


def _move(rig):
    for backend in rig.backends:
        backend.config["address"] = [address.replace("8443", "8444")
                                     for address in backend.config["address"]]
    rig.apply()


DEPARTURES = {
    "backend-del": lambda rig: rig.lb.qlbadm("backend", "del", "web", "be1"),
    "disabled": lambda rig: rig.set_state(rig.backends[0], "disabled"),
    "readdressed": _move,
    "direct": lambda rig: rig.apply(mode="direct", listen_tcp=None),
    "service-del": lambda rig: rig.lb.qlbadm("service", "del", "web"),
}


@scenario(mode=("nat", "stateless-nat+fast"), change=DEPARTURES,
          core={"mode": ("nat",), "change": ("backend-del",)},
          extended={"mode": ("stateless-nat+fast",), "change": ("disabled", "readdressed", "direct")})
def closing_after_a_change(mode, change):
    """A server that has left the pool still closes its connections from the VIP."""
    rig = Rig(mode, backends=1, applied=False)
    rig.apply(listen_tcp=rig.service["listen"])
    backend, servers, outside = rig.backends[0], TcpServers(rig), Tap(rig.lb, "front")
    clients = {family: rig.socket() for family in rig.families()}
    arrivals = {family: rig.deliver(clients[family], rig.short(backend))
                for family in rig.families()}
    connections = {family: servers.connect() for family in rig.families()}

    DEPARTURES[change](rig)
    # It holds across later changes too.
    rig.lb.qlb.request("service-set", {"name": "other", "listen": [("198.51.100.2", 443)]})
    wait_for(lambda: not any(value for name, value in rig.lb.qlb.counters().items()
                             if name.endswith("flows")) if change != "service-del" else True,
             "the entries to go")
    for family in rig.families():
        rig.answer(arrivals[family], clients[family])
        connections[family].server.close()
        expect(connections[family].client.recv(1), b"", "the end of the connection")
        expect(outside.mentioning(backend.addr[family]), [], "packets with the backend's address")

    # Whoever then asks the server itself gets its own answer.
    for family in rig.families() if change != "disabled" else ():
        client, address = rig.socket(), backend.listens[family]
        rig.answer(rig.deliver(client, wire.short(), address), client, address)


@scenario()
def two_listeners():
    """One client socket talks to one backend through two listeners."""
    rig = Rig(backends=1, applied=False)
    rig.apply(listen=two_ports(rig))
    for _ in rig.families():
        client = rig.socket()
        listeners = [rig.vip, (rig.vip[0], 4433)]
        arrivals = [rig.deliver(client, rig.short(rig.backends[0]), to) for to in listeners]
        for arrival, listener in zip(arrivals, listeners):
            rig.answer(arrival, client, listener)


@scenario(needs=["conntrack"])
def flow_timeout():
    """Entries follow the service's timeouts and not the host's."""
    rig = Rig(backends=1, handshake_timeout="300s", flow_timeout="900s")
    rig.lb.sysctl({"net.netfilter.nf_conntrack_udp_timeout": 1,
                   "net.netfilter.nf_conntrack_udp_timeout_stream": 1})

    def seconds_left():
        entry, = rig.conntrack("-p", "udp", "-s", udp.name(client)[0])
        return int(entry.split()[2])

    for _ in rig.families():
        client = rig.socket()
        arrival = rig.deliver(client, wire.initial())
        assert 200 < seconds_left() <= 300
        rig.answer(arrival, client)
        assert 200 < seconds_left() <= 300
        rig.deliver(client, rig.short(rig.backends[0]))
        assert 800 < seconds_left() <= 900
        rig.answer(arrival, client)
        assert 800 < seconds_left() <= 900

    rig.lb.sysctl({"net.netfilter.nf_conntrack_udp_timeout": 600})
    rig.apply(flow_timeout="1s", handshake_timeout="1s")
    client = rig.socket()
    rig.route(client, wire.initial())
    wait_for(lambda: not rig.conntrack("-s", udp.name(client)[0]), "the entry to expire")


def errors_at(rig):
    """Return the backends that have been sent an ICMP error, and forget the errors."""
    told = [backend for backend in rig.backends if udp.has_error(backend.servers[rig.family])]
    for backend in told:
        udp.read_error(backend.servers[rig.family])
    return told


@scenario(mode=MODES[:-1] + ("stateless-nat+fast", "ipip+fast"), core={"mode": ("nat", "gue")},
          extended={"mode": ("ipip", "direct")})
def icmp(mode):
    """The router finds replies too big, and tells the VIP."""
    rig = Rig(mode, handshake_timeout="600s")
    rig.router.ip("link set client mtu 1300")
    owner = rig.backends[1]

    def expect_too_big(client, reply):
        server.sendto(reply, udp.name(client))
        error = udp.read_error(server)
        expect(error[:3], (errno.EMSGSIZE, 1300, udp.name(client)))
        expect(error.data[:64], reply[:64], "the quote")

    for family in rig.families():
        for backend in rig.backends:
            udp.set_options(backend.servers[family], report_errors=1)
        server = owner.servers[family]
        rig.check_every_backend()

        with rig.counts({"events.icmp-forwarded": 2, "events.icmp-copied": 0}, others=True):
            # By the quoted SCID, although the tuple is pinned to another backend.
            client = rig.socket_hashed_away_from(owner)
            rig.route(client, wire.initial())
            expect_too_big(client, wire.handshake(b"client", size=1400, scid=rig.cid(owner)))

            # By the tuple. A short header's DCID is the client's, and must not be decoded.
            client = rig.socket_hashed_away_from(owner)
            rig.route(client, wire.initial(rig.cid(owner)))
            expect_too_big(client, rig.short(rig.backends[0], 1400))
        expect(errors_at(rig), [], "other backends with errors")

        # After a migration only nat knows the tuple. The other modes tell every backend.
        client = rig.socket_hashed_away_from(owner)
        rig.route(client, rig.short(owner))
        expect_too_big(client, wire.short(size=1400))
        expect(errors_at(rig), [] if rig.mode == "nat" else [rig.backends[0], rig.backends[2]])

        client = rig.socket_hashed_to(owner)
        arrival = rig.deliver(client, wire.initial())
        client.close()
        server.sendto(wire.short(), arrival.source)
        expect(udp.read_error(server).errno, errno.ECONNREFUSED)


@scenario(mode=("nat", "stateless-nat"))
def icmp_without_a_flow(mode):
    rig = Rig(mode, backends=2)

    def send_error(kind, size=64):
        quote = inet.udp(rig.vip, (rig.client_address(5000), 40000), wire.short(size=size))
        rig.injector.send(inet.icmp_error(rig.router.addr[rig.family], rig.vip[0], kind, quote))

    for _ in rig.families():
        with rig.counts({"dropped.icmp-unroutable": 1}):
            send_error("unreachable")
        with rig.counts({"dropped.malformed": 1, "events.icmp-copied": 0}):
            send_error("too-big", 1300)
    limited = wait_for(lambda: [send_error("too-big") for _ in range(200)] and
                       rig.lb.qlb.counters()["dropped.icmp-rate-limit"], "the rate limit")
    assert limited and rig.lb.qlb.counters()["events.icmp-copied"]

    # The allowance is the service's own, so a flood elsewhere cannot use it up.
    rig.config["services"]["other"] = {"listen": "198.51.100.2:443",
                                       "backends": {"far": {"address": "10.0.0.99:443"}}}
    rig.apply()
    for _ in range(200):
        send_error("too-big")
    quote = inet.udp(("198.51.100.2", 443), ("192.0.2.99", 40000), wire.short())
    rig.injector.send(inet.icmp_error(rig.router.addr["ipv4"], "198.51.100.2", "too-big", quote))
    wait_for(lambda: rig.lb.qlb.counters("other")["events.icmp-copied"], "the other service's copy")

    # In a large pool a copy for each backend would amplify, so one is chosen by hash.
    rig.apply(backends=rig.sinks(65))
    sink = Tap(rig.lb, "sink")
    for _ in rig.families():
        with rig.counts({"events.icmp-forwarded": 1, "events.icmp-copied": 0}):
            send_error("too-big")
        expect(len(sink.mentioning(rig.client_address(5000))), 1, "copies")


@scenario(mode=("nat", "stateless-nat"), extended={"mode": ("stateless-nat",)})
def icmp_is_withheld(mode):
    """A damaged error reaches no backend, and a disabled backend gets no copy of a sound one."""
    rig = Rig(mode)
    first, disabled, last = rig.backends
    rig.set_state(disabled, "disabled")
    for family in rig.families():
        for backend in rig.backends:
            udp.set_options(backend.servers[family], report_errors=1)
        client = rig.client_address(5000), 40000
        error = inet.icmp_error(rig.router.addr[family], rig.vip[0], "too-big",
                                inet.udp(rig.vip, client, wire.short()))
        with rig.counts({"dropped.bad-checksum": 1, "events.icmp-copied": 0}):
            rig.injector.send(error[:-1] + bytes([error[-1] ^ 1]))
        with rig.counts({"events.icmp-copied": 1}):
            rig.injector.send(error)
        for backend in first, last:
            expect(udp.read_error(backend.servers[family])[:3], (errno.EMSGSIZE, 1300, client))
        expect(errors_at(rig), [], "the backends with further errors")


@scenario(mode=("nat", "stateless-nat", "stateless-nat+fast", "direct"),
          extended={"mode": ("stateless-nat",)})
def closed_port(mode):
    """A backend's own ICMP error reaches the client as the VIP's."""
    rig = Rig(mode, backends=1)
    backend = rig.backends[0]
    outside = Tap(rig.client, "eth0")
    for family in rig.families():
        backend.servers[family].close()
        client = udp.set_options(rig.socket(), report_errors=1)
        client.sendto(rig.short(backend), rig.vip)
        error = udp.read_error(client)
        expect((error.errno, error.destination), (errno.ECONNREFUSED, rig.vip))
        expect(outside.mentioning(backend.addr[family]), [], "packets with the backend's address")


@scenario(mode=("nat", "stateless-nat"), needs=["nft"])
def marked_replies(mode):
    """A reply is routed by the mark that the host's rules give it."""
    rig = Rig(mode, backends=1)
    rig.lb.nft("""
        table inet host {
            chain mangle {
                type filter hook prerouting priority mangle
                iifname "back" meta mark set 7
            }
        }""")
    rig.lb.ip(*(route.replace("replace", "replace table 7")
                for route in FRONT.route(MORE_CLIENTS, ROUTER)),
              *(f"route add {network} dev back" for network in MORE_CLIENTS.values()))
    for family in rig.families():
        rig.lb.run("ip", f"-{family[-1]}", "rule", "add", "fwmark", "7", "table", "7")
        rig.check_every_backend()


@scenario()
def rule_before_the_local_table():
    """The balancer holds the client's address too, but a rule sends the backends' packets on."""
    rig = Rig("stateless-nat", backends=1)
    rig.lb.ip(*(route.replace("replace", "replace table 7")
                for route in FRONT.route(MORE_CLIENTS, ROUTER)))
    for family in rig.families():
        client = rig.socket()
        arrival, host = rig.deliver(client, rig.short(rig.backends[0])), udp.name(client)[0]
        rig.lb.ip(f"address add {host} dev lo")
        for rule in "add pref 20 table local", f"add pref 10 to {host} table 7", "del pref 0":
            rig.lb.run("ip", f"-{family[-1]}", "rule", *rule.split())
        with rig.counts({"out-packets": 1}):
            rig.answer(arrival, client)
