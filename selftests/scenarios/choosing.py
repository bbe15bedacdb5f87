# SPDX-License-Identifier: GPL-2.0-only
"""The rules that choose a backend, in every mode."""

import os

from harness import ALL_MODES, MODES, Rig, cids, expect, scenario, udp, wait_for, wire

# Longer than any scenario, so that nothing expires by accident.
FOREVER = {"handshake_timeout": "600s", "flow_timeout": "600s"}


def every_form(cid):
    datagrams = [wire.short(cid), wire.short(cid, 21), wire.greased(wire.short(cid)),
                 wire.greased(wire.initial(cid)), wire.initial(cid) + bytes(20),
                 wire.initial(cid + bytes(100), version=wire.UNKNOWN_VERSION)]
    for version in wire.VERSIONS:
        datagrams += [form(cid, version=version)
                      for form in (wire.initial, wire.zero_rtt, wire.handshake)]
    return datagrams


@scenario(mode=ALL_MODES, core={"mode": ("nat", "stateless-nat+fast", "direct", "ipip+fast", "gue")})
def server_id(mode):
    """The CID decides, whatever the header, the tuple, or what the tuple carried before."""
    rig = Rig(mode)
    for _ in rig.families():
        client = rig.socket()
        sent = [(backend, datagram) for backend in rig.backends[:2]
                for datagram in every_form(rig.cid(backend))]
        with rig.counts({"routed.decoded": len(sent)}):
            for backend, datagram in sent:
                expect(rig.route(client, datagram), backend, f"{datagram[:6].hex()}...")

        # Two connections on one tuple, with both replies outstanding.
        arrivals = [rig.deliver(client, rig.short(backend)) for backend in rig.backends]
        expect([arrival.backend for arrival in arrivals], rig.backends)
        for arrival in arrivals:
            rig.answer(arrival, client)

        owner = rig.backends[2]
        cid = rig.cid(owner)
        rebound, migrated = (rig.socket_hashed_away_from(owner) for _ in range(2))
        with rig.counts({"routed.decoded": 3}):
            for client, dcid in (client, cid), (rebound, cid), (migrated, rig.cid(owner)):
                expect(rig.route(client, wire.short(dcid)), owner)


@scenario(mode=MODES, extended={"mode": ("stateless-nat", "direct", "gue", "handoff")})
def unknown_id(mode):
    """CIDs that name no backend follow the tuple, or are dropped if the service says so."""
    rig = Rig(mode, **FOREVER)
    stranger = cids.mint(rig.service["cid-layouts"][0], "0x5c1e00ff")
    other_layout = b"\x27" + bytes(16)
    target = rig.backends[1]
    for _ in rig.families():
        client = rig.socket_hashed_to(target)
        with rig.counts({"routed.hashed": 4, "routed.pinned": 1, "events.unknown-id": 1}):
            for datagram in wire.short(stranger), wire.short(), wire.short(other_layout):
                expect(rig.route(rig.socket_hashed_to(target), datagram), target)
            for datagram in wire.initial(b""), wire.handshake(rig.cid(rig.backends[0])[:-1]):
                expect(rig.route(client, datagram), target)

    rig.apply(unknown_id="drop")
    for _ in rig.families():
        client = rig.socket_hashed_to(target)
        rig.expect_route(client, wire.initial(stranger), target, "hashed")
        rig.expect_drop(client, wire.short(stranger), "unknown-id")
        rig.expect_route(client, wire.short(), target, "pinned")
    expect(rig.lb.qlb.dump("layout-get")[0]["unknown-ids"], 4, "the layout's unknown IDs")


@scenario(mode=MODES, core={"mode": ("nat",)},
          extended={"mode": ("stateless-nat", "ipip", "gue", "handoff")})
def pins(mode):
    """A handshake, and then a server without routable CIDs, stay put while the pool changes."""
    rig = Rig(mode, applied=False)
    old, _, new = rig.backends
    for _ in rig.families():
        rig.restore()
        rig.apply(**FOREVER)
        client, holder, survivor, forged = (rig.socket_hashed_to(new) for _ in range(4))
        rig.apply(backends={old.name: old.config})
        rig.expect_route(client, wire.initial(), old, "hashed")
        rig.expect_route(holder, wire.initial(), old, "hashed")
        rig.expect_route(holder, wire.short(), old, "pinned")
        rig.expect_route(survivor, wire.short(), old, "hashed")
        rig.expect_route(forged, wire.short(), old, "hashed")

        # A connection that had lost its pin has one again, but no handshake obeys a lone packet's.
        rig.restore()
        rig.expect_route(survivor, wire.short(), old, "pinned")
        rig.expect_route(forged, wire.initial(), new, "hashed")
        # Another connection on the tuple is routed by its CID, and moves nothing.
        rig.expect_route(client, wire.initial(rig.cid(new)), new, "decoded")
        with rig.counts({"routed.pinned": 6}):
            for form in wire.initial, wire.zero_rtt, wire.handshake, wire.short:
                expect(rig.route(client, form()), old)
            expect(rig.route(client, wire.initial(version=wire.V2)), old)
            expect(rig.route(holder, wire.short()), old)

        decoded = rig.socket_hashed_to(new)
        rig.route(decoded, wire.initial(rig.cid(old)))
        rig.expect_route(decoded, wire.initial(), old, "pinned")


@scenario(mode=MODES, extended={"mode": ("stateless-nat", "direct", "gue", "handoff")})
def drain(mode):
    """A backend is drained, disabled and removed."""
    rig = Rig(mode, **FOREVER)
    leaver = rig.backends[2]
    for _ in rig.families():
        pinned, fresh, late = (rig.socket_hashed_to(leaver) for _ in range(3))
        cid = rig.cid(leaver)
        rig.route(pinned, wire.initial())

        rig.set_state(leaver, "draining")
        assert rig.route(fresh, wire.initial()) != leaver
        rig.expect_route(pinned, wire.short(), leaver, "pinned")
        with rig.counts({"routed.decoded": 2}):
            expect(rig.route(rig.socket(), wire.short(cid)), leaver)
            expect(rig.route(rig.socket(), wire.initial(cid)), leaver, "an early Initial")

        rig.set_state(leaver, "disabled")
        with rig.counts({"routed.hashed": 2}):
            assert rig.route(pinned, wire.short()) != leaver
            assert rig.route(late, wire.short(cid)) != leaver

        rig.restore()
        again = rig.socket_hashed_to(leaver)
        rig.expect_route(again, wire.initial(), leaver, "hashed")
        rig.remove(leaver)
        with rig.counts({"routed.hashed": 1, "events.unknown-id": 1}):
            assert rig.route(again, wire.short(cid)) != leaver
        rig.restore()


@scenario(cause=("draining", "unhealthy"))
def chance_dcid(cause):
    """A backend empties although clients' random DCIDs go on decoding to it."""
    rig = Rig(handshake_timeout="1s")
    leaver = rig.backends[0]
    cid = rig.cid(leaver)
    if cause == "draining":
        rig.set_state(leaver, cause)
    else:
        rig.set_health(cause, leaver)
    wait_for(lambda: rig.route(rig.socket(), wire.initial(cid)) != leaver, "Initials to move on")

    for _ in rig.families():
        for version in wire.VERSIONS:
            first = wire.initial(cid, version=version)
            early = wire.zero_rtt(cid, version=version)
            finished = wire.handshake(cid, version=version)
            with rig.counts({"routed.hashed": 4}):
                for datagram in (first, early, first + early,
                                 first + wire.handshake(version=version)):
                    assert rig.route(rig.socket(), datagram) != leaver
            with rig.counts({"routed.decoded": 5}):
                for datagram in (finished, wire.short(cid), first + finished,
                                 first + wire.short(cid), first + early + finished):
                    expect(rig.route(rig.socket(), datagram), leaver)


@scenario(mode=("nat", "stateless-nat+fast", "gue"), extended={"mode": ("gue",)})
def health(mode):
    rig = Rig(mode, **FOREVER)
    sick = rig.backends[0]
    for _ in rig.families():
        pinned, fresh, desperate = (rig.socket_hashed_to(sick) for _ in range(3))
        rig.route(pinned, wire.initial())

        rig.set_health("unhealthy", sick)
        assert rig.route(fresh, wire.initial()) != sick
        rig.expect_route(fresh, rig.short(sick), sick, "decoded")
        rig.expect_route(pinned, wire.short(), sick, "pinned")
        heir = rig.route(pinned, wire.initial())
        assert heir != sick, "an Initial must replace a pin to an unhealthy backend"

        rig.set_health("unhealthy", *rig.backends)
        rig.expect_route(desperate, wire.initial(), sick, "hashed")
        rig.set_health("healthy", *rig.backends)
        rig.expect_route(pinned, wire.short(), heir, "pinned")

    for backend in rig.backends:
        backend.config["state"] = "draining"
    rig.apply()
    for _ in rig.families():
        rig.expect_drop(rig.socket(), wire.initial(), "no-backend")


@scenario()
def pin_lifetime():
    """Long headers do not renew a pin, short ones hold it, and both kinds expire."""
    rig = Rig(handshake_timeout="300s", flow_timeout="900s")

    def lifetime(table):
        (entry,) = (e for e in rig.entries(table) if e["client"] == udp.name(client))
        return entry["expires-ms"]

    for _ in rig.families():
        client = rig.socket()
        rig.route(client, wire.initial())
        aged = wait_for(lambda: (left := lifetime("handshake-pins")) < 299500 and left, "time")
        rig.route(client, wire.initial())
        assert lifetime("handshake-pins") <= aged
        rig.route(client, wire.short())
        assert lifetime("held-pins") > 300000

    rig.lb.qlbadm("service", "del", "web")
    rig.apply(handshake_timeout="1s", flow_timeout="1s")
    target = rig.backends[0]
    shaking, holding = rig.socket_hashed_to(target), rig.socket_hashed_to(target)
    rig.deliver(shaking, wire.initial())
    for form in wire.initial, wire.short:
        rig.deliver(holding, form())
    wait_for(lambda: not rig.lb.qlb.dump("entry-get", {"service": "web"}), "the pins to expire")
    with rig.counts({"routed.hashed": 2}):
        rig.deliver(shaking, wire.initial())
        rig.deliver(holding, wire.short())


@scenario(core=True)
def pin_quotas():
    """A pin evicts only one that looks less like a connection, and each kind has its quota."""
    rig = Rig("stateless-nat", pin_limit=8, **FOREVER)

    def send(clients, form, **counts):
        with rig.counts({name.replace("_", ".", 1).replace("_", "-"): count
                         for name, count in counts.items()}):
            for client in clients:
                rig.deliver(client, form())

    def clients_in(table):
        return {entry["client"] for entry in rig.entries(table)}

    def names(clients):
        return set(map(udp.name, clients))

    strays, first, second, real = ([rig.socket() for _ in range(12)] for _ in range(4))
    send(strays, wire.short, routed_hashed=12, events_pin_table_full=4, events_pin_evicted=0)
    for clients, evicted, unheld in (first, 8, 0), (second, 0, 8):
        send(clients, wire.initial, routed_hashed=12, events_pin_table_full=4,
             events_pin_evicted=evicted)
        expect(clients_in("handshake-pins"), names(clients[:8]))
        send(clients[:8], wire.short, routed_pinned=8, events_pin_table_full=unheld)
        expect(clients_in("held-pins"), names(first[:8]))

    # Both quotas are full of junk. Real handshakes get in, and then nothing displaces them.
    send(real[:8], wire.handshake, routed_hashed=8, events_pin_evicted=8)
    send(real[:8], wire.short, routed_pinned=8, events_pin_evicted=8)
    send(real[8:], wire.handshake, routed_hashed=4)
    send(real[8:], wire.short, routed_pinned=4, events_pin_table_full=4, events_pin_evicted=0)
    expect((clients_in("held-pins"), clients_in("handshake-pins")), (names(real[:8]), names(real[8:])))


@scenario(mode=("nat", "direct"), length=(4, 20), extended={"mode": ("direct",), "length": (20,)})
def shared_tuple(mode, length):
    """A port's new connections leave a draining backend, and its live ones stay there."""
    rig = Rig(mode, **FOREVER)
    leaver = rig.backends[0]

    def connect():
        # As nginx's, the long CIDs all begin alike.
        cid = (b"\xe7" + bytes(3))[:length - 3] + os.urandom(3 if length == 4 else length - 4)
        first = wire.initial()
        backends = {rig.route(client, datagram) for datagram in (
            first, first, wire.initial(cid) + wire.handshake(cid), wire.short(cid))}
        expect(len(backends), 1, "the backends of one connection")
        return cid, backends.pop()

    for _ in rig.families():
        rig.restore()
        client = rig.socket_hashed_to(leaver)
        live = dict(connect() for _ in range(6))
        expect(set(live.values()), {leaver})

        # A handshake that has begun ends where it is.
        late = wire.unroutable(length)
        rig.route(client, wire.initial())
        rig.set_state(leaver, "draining")
        for datagram in wire.initial(late), wire.handshake(late):
            expect(rig.route(client, datagram), leaver)
        live[late] = leaver

        for _ in range(5):
            cid, live[cid] = connect()
            assert live[cid] != leaver
        for cid, backend in live.items():
            expect(rig.route(client, wire.short(cid)), backend)


@scenario(cause=("draining", "unhealthy"))
def no_room_to_share_a_tuple(cause):
    """The live CID can get no pin, so a new connection joins its backend unless that is down."""
    rig = Rig(backends=2, pin_limit=1, **FOREVER)
    leaver, heir = rig.backends
    client, live, new = rig.socket_hashed_to(leaver), wire.unroutable(), wire.unroutable()
    for datagram in wire.initial(), wire.handshake(live), wire.short(live):
        rig.route(client, datagram)

    if cause == "draining":
        rig.set_state(leaver, cause)
        backend, rule = leaver, "pinned"
    else:
        rig.set_health(cause, leaver)
        backend, rule = heir, "hashed"
    rig.expect_route(client, wire.initial(), backend, rule)
    for datagram in wire.handshake(new), wire.short(new), wire.short(live):
        rig.expect_route(client, datagram, backend, "pinned")


@scenario()
def affinity():
    rig = Rig(applied=False)

    def backends_of(host, ports):
        return {rig.route(rig.client.udp((host, port)), wire.initial()) for port in ports}

    rig.apply(affinity="tuple")
    for _ in rig.families():
        expect(backends_of(rig.client_address(0), range(1000, 1030)), set(rig.backends))

    rig.apply(affinity="address")
    for _ in rig.families():
        chosen = [backends_of(rig.client_address(n), range(2000, 2003)) for n in range(20)]
        expect({len(backends) for backends in chosen}, {1}, "backends for each address")
        expect(set.union(*chosen), set(rig.backends))
