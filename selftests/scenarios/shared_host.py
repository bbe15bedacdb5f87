# SPDX-License-Identifier: GPL-2.0-only
"""Other users of netfilter and of the balancer's host, as docs/netfilter.md describes them."""

import socket

from harness import MODES, Rig, endpoint, expect, inet, load_modules, scenario, udp, wait_for, wire
from harness.network import BACK, DEFAULT, FRONT, MASQUERADE, ROUTER, wait_for_links
from harness.tcp import Connection, exchange


def other_traffic(rig, port):
    """Exchange datagrams with a backend's own address, which is none of qlb's business."""
    backend = rig.backends[0]
    address = backend.addr[rig.family], port
    rig.serve(backend, backend, address)
    client = rig.socket()
    for _ in range(4):
        rig.answer(rig.deliver(client, wire.short(), address), client, address)


@scenario(mode=("nat", "stateless-nat"), needs=["nft", "conntrack"], core={"mode": ("nat",)})
def flowtable(mode):
    """An offloaded flow would bypass qlb, and its first CID would decide for the whole tuple."""
    rig = Rig(mode, backends=2)
    rig.lb.nft("""
        table inet host {
            flowtable fast {
                hook ingress priority filter
                devices = { front, back }
            }
            chain forward {
                type filter hook forward priority filter
                meta l4proto udp flow add @fast
            }
        }""")
    for _ in rig.families():
        other_traffic(rig, 5000)
        client = rig.socket()
        with rig.counts({"routed.decoded": 10, "out-packets": 10}):
            for backend in rig.backends:
                for _ in range(5):
                    expect(rig.route(client, rig.short(backend)), backend)
    expect(["dport=5000" in entry for entry in rig.conntrack() if "OFFLOAD" in entry], [True] * 2,
           "offloaded flows")


@scenario(needs=["nft", "conntrack"])
def docker():
    """A forward policy of drop, a published port, and masquerade."""
    rig = Rig(backends=2)
    container = rig.backends[0]
    rig.lb.nft("""
        table inet docker {
            chain prerouting {
                type nat hook prerouting priority dstnat
                fib daddr type local udp dport { 443, 8080 } dnat ip to 10.0.0.11:5000
                fib daddr type local udp dport { 443, 8080 } dnat ip6 to [fd00::11]:5000
            }
            chain forward {
                type filter hook forward priority filter; policy drop
                ct state established,related accept
                udp dport 5000 accept
            }
            chain postrouting {
                type nat hook postrouting priority srcnat
            }
        }""")
    for _ in rig.families():
        with rig.counts({"routed.decoded": 1}):
            rig.socket().sendto(rig.short(container), rig.vip)
        rig.expect_silence()

    rig.lb.nft("add rule inet docker forward ct status dnat accept")
    for family in rig.families():
        rig.check_every_backend()
        rig.serve("published", container, (container.addr[family], 5000))
        for published in (rig.lb.addr[family], 443), (rig.vip[0], 8080):
            client = rig.socket()
            arrival = rig.deliver(client, wire.initial(), published)
            expect(arrival.backend, "published")
            rig.answer(arrival, client, published)

    rig.lb.nft('add rule inet docker postrouting oifname "back" masquerade')
    for family in rig.families():
        # These clients have the same port, so masquerade must tell them apart.
        clients = [rig.socket(), rig.socket()]
        exchanges = [(client, backend, rig.deliver(client, rig.short(backend)))
                     for client in clients for backend in rig.backends]
        for client, backend, arrival in exchanges:
            expect((arrival.backend, arrival.source[0]), (backend, rig.lb.back_addr[family]))
            rig.answer(arrival, client)

        # The translation outlives the entry, but a port that was never given out leads nowhere.
        rig.lb.run("conntrack", "-F")
        for client, _, arrival in exchanges:
            rig.answer(arrival, client)
        with rig.counts({"dropped.orphan-reply": 1}):
            arrival.server.sendto(wire.short(), (arrival.source[0], 9))


@scenario(needs=["nft", "conntrack"])
def masquerade_after_a_flush():
    """Masquerade gives a new client the port of a flow that has lost its entry. The flow keeps it."""
    rig = Rig(backends=1, handshake_timeout="600s")
    owner = rig.backends[0]
    rig.lb.nft(MASQUERADE.replace(" fully-random", ""))
    for _ in rig.families():
        first, second = rig.socket(), rig.socket()
        held = rig.deliver(first, rig.short(owner))
        rig.answer(held, first)
        expect(held.source[1], udp.name(second)[1], "the port that masquerade tries first")

        rig.lb.run("conntrack", "-F")
        moved = rig.deliver(second, rig.short(owner))
        assert moved.source != held.source, f"both clients arrive from {held.source}"
        for client, arrival in (first, held), (second, moved):
            rig.answer(arrival, client)
            expect(rig.deliver(client, rig.short(owner)).source, arrival.source, "the source")


@scenario(needs=["nft"])
def stateless_behind_a_firewall():
    rig = Rig("stateless-nat", backends=2)
    rig.lb.nft("""
        table inet host {
            chain forward {
                type filter hook forward priority filter; policy drop
                ct state untracked accept
            }
            chain postrouting {
                type nat hook postrouting priority srcnat
                masquerade
            }
        }""")
    for _ in rig.families():
        rig.check_every_backend()


@scenario(needs=["nft", "conntrack"], core=True)
def zones():
    """Other users' zones keep their entries, even one inside qlb's range."""
    rig = Rig(backends=2)
    theirs = {5001: 1, 5002: 2, 5003: 64000, 5004: rig.lb.qlb.backends()["be1"]["zone"]}
    rules = "\n".join(f"udp {side} {port} ct zone set {zone}"
                      for port, zone in theirs.items() for side in ("sport", "dport"))
    rig.lb.nft(f"""
        table inet host {{
            chain raw {{
                type filter hook prerouting priority raw
                {rules}
            }}
        }}""")
    for _ in rig.families():
        for port in theirs:
            other_traffic(rig, port)
        rig.check_every_backend()

    for rule in "ct zone set 2", "ct original zone set 1", "notrack":
        print(rule)
        rig.lb.nft(f"flush chain inet host raw\nadd rule inet host raw meta l4proto udp {rule}")
        for _ in rig.families():
            with rig.counts({"routed.decoded": 2, "out-packets": 2, "events.untracked-reply": 0}):
                rig.check_every_backend()

    rig.apply(backends={})
    wait_for(lambda: not rig.conntrack("-p", "udp", "--dport", "443"), "qlb's entries to go")
    expect(len(rig.conntrack("-p", "udp")), 2 * len(theirs), "other users' entries")


@scenario(needs=["nft"])
def published_in_another_zone():
    """The host's own DNAT leads to a backend's port, and its replies are not taken for qlb's."""
    rig = Rig(backends=1)
    rig.lb.nft("""
        table inet host {
            chain raw {
                type filter hook prerouting priority raw
                meta l4proto udp ct zone set 5
            }
            chain prerouting {
                type nat hook prerouting priority dstnat
                udp dport 8080 dnat ip to 10.0.0.11:8443
                udp dport 8080 dnat ip6 to [fd00::11]:8443
            }
        }""")
    for family in rig.families():
        client, published = rig.socket(), (rig.lb.addr[family], 8080)
        with rig.counts({"events.untracked-reply": 0, "out-packets": 0}):
            rig.answer(rig.deliver(client, wire.short(), published), client, published)
        rig.check_every_backend()


@scenario(mode=MODES, core={"mode": ("nat",)}, extended={"mode": ("ipip", "handoff")})
def local_client(mode):
    rig = Rig(mode, backends=2)
    for family in rig.families():
        client = rig.lb.udp((rig.lb.addr[family], 0))
        with rig.counts({"routed.decoded": 7}):
            for backend in rig.backends:
                expect(rig.route(client, rig.short(backend)), backend)
            owners = [rig.backends[n % 2] for n in range(5)]
            datagrams = [rig.short(owner) for owner in owners]
            udp.send_batch(client, datagrams, rig.vip)
            expect({a.data: a.backend for a in [rig.receive() for _ in owners]},
                   dict(zip(datagrams, owners)))


@scenario(mode=("nat", "stateless-nat", "stateless-nat+fast"),
          extended={"mode": ("stateless-nat",)})
def local_backends(mode):
    rig = Rig(mode, backends=2, applied=False)
    rig.add_local_backends(BACK.host(1).values())
    for family in rig.families():
        rig.check_every_backend()
        client = rig.lb.udp((FRONT.host(1)[family], 0))
        for backend in rig.backends:
            expect(rig.route(client, rig.short(backend)), backend)


@scenario(core=True)
def loopback_backends():
    rig = Rig(backends=2, applied=False)
    loopback = {"ipv4": "127.0.0.1", "ipv6": "::1"}
    rig.add_local_backends(loopback.values())
    rig.lb.sysctl({"net.ipv4.conf.all.route_localnet": 0, "net.ipv4.conf.front.route_localnet": 0})
    old, survivor = rig.backends
    for family in rig.families():
        # The sockets stay out of reach of anyone who names them.
        rig.injector.send(inet.udp((rig.client_address(0), 40000), (loopback[family], 9001),
                                   wire.short()))
        rig.check_every_backend()
        client = rig.lb.udp((rig.lb.addr[family], 0))
        expect(rig.route(client, rig.short(old)), old)

    # A process comes back on its port with a new ID; its old CIDs must reach someone.
    stale = rig.short(old)
    old.server_id = old.config["server-id"] = "0x5c1e00aa"
    rig.apply("--force")
    for _ in rig.families():
        rig.check_every_backend()
        rig.expect_route(rig.socket_hashed_to(survivor), stale, survivor, "hashed")


@scenario()
def loopback_clients():
    """Over TCP too, no client looks like a loopback peer, and the route for that goes with it."""
    def routes():
        return rig.lb.run("ip", "route", "show", "table", "all").stdout

    rig = Rig(backends=1, applied=False)
    before = routes()
    rig.service["listen-tcp"] = rig.service["listen"]
    rig.add_local_backends(["127.0.0.1", "::1"])
    listener = rig.lb.tcp_server(("127.0.0.1", 9001))
    client = rig.client.socket(socket.AF_INET)
    client.connect(rig.vip)
    server, (source, _) = listener.accept()
    assert source.startswith("254."), source
    exchange(Connection(None, client, server))

    # A dual-stack server would take this for 127.0.0.1.
    with rig.counts({"dropped.bad-source": 1}):
        rig.injector.send(inet.udp(("::ffff:127.0.0.1", 40000), rig.vips["ipv6"], wire.short()))

    rig.lb.ip("route del local 254.0.0.0/8 dev lo table local")
    rig.apply(flow_timeout="200s")
    rig.check_every_backend()
    rig.lb.qlbadm("service", "del", "web")
    expect(routes(), before, "the routes")


@scenario(needs=["ethtool", "tc"])
def loopback_route_is_not_lent():
    """Among packets that arrive together, IPv4 reuses one's route for the next to that address."""
    load_modules("sch_netem")
    rig = Rig(backends=1, applied=False)
    rig.add_local_backends(["127.0.0.1", "::1"])
    rig.check_every_backend()
    rig.router.run("ethtool", "-K", "lb1-front", "tso", "off")
    rig.lb.run("ethtool", "-K", "front", "gro", "on")
    rig.router.run("tc", "qdisc", "add", "dev", "lb1-front", "root", "netem",
                   "slot", "200ms", "200ms")
    rig.serve("a private socket", rig.lb, ("127.0.0.1", 5000))

    source = rig.client_address(0), 40000
    datagrams = [rig.short(rig.backends[0]) for _ in range(4)]
    for datagram in datagrams:
        rig.injector.send(inet.udp(source, rig.vip, datagram))
        rig.injector.send(inet.udp(source, ("127.0.0.1", 5000), wire.short()))
    for datagram in datagrams:
        rig.arrival_of(datagram)
    rig.expect_silence()


@scenario(mode=("nat", "stateless-nat"))
def vrf(mode):
    """A VRF shows each packet to the hooks twice, and has routes of its own."""
    rig = Rig(mode, backends=2)
    rig.lb.sysctl({"net.ipv6.conf.all.keep_addr_on_down": 1})
    rig.lb.ip("link add blue up type vrf table 7", "link set front master blue",
              "link set back master blue",
              *(f"route add {network} via {FRONT.host(ROUTER)[family]} vrf blue"
                for family, network in DEFAULT.items()))
    wait_for_links(rig.lb, "front", "back")
    for _ in rig.families():
        with rig.counts({"routed.decoded": 2, "out-packets": 2}):
            rig.check_every_backend()


@scenario(needs=["ipvsadm"])
def ipvs_cutover():
    """A client with a routable CID is served before, during and after a move in each direction."""
    load_modules("ip_vs", "ip_vs_sh")
    rig = Rig(backends=2, applied=False)
    rules = "".join(f"-A -u {endpoint(vip)} -s sh\n" +
                    "".join(f"-a -u {endpoint(vip)} -r {endpoint(be.listens[family])} -m\n"
                            for be in rig.backends) for family, vip in rig.vips.items())
    rig.lb.run("ipvsadm", "--restore", input=rules)
    clients = {family: rig.socket() for family in rig.families()}
    owners = {family: rig.route(clients[family], wire.initial()) for family in rig.families()}

    def check_clients():
        for family in rig.families():
            for _ in range(2):
                expect(rig.route(clients[family], rig.short(owners[family])), owners[family])

    rig.apply()
    with rig.counts({"routed.decoded": 4}):
        check_clients()
    saved = rig.lb.run("ipvsadm", "--save", "-n").stdout
    rig.lb.run("ipvsadm", "--clear")
    check_clients()
    for _ in rig.families():
        rig.check_every_backend()

    rig.lb.run("ipvsadm", "--restore", input=saved)
    check_clients()
    rig.lb.qlbadm("service", "del", "web")
    check_clients()
    for _ in rig.families():
        assert rig.route(rig.socket(), wire.initial()) in rig.backends
