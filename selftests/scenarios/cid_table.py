# SPDX-License-Identifier: GPL-2.0-only
"""The CID table, for servers whose CIDs are random."""

import errno
import os
import time

from harness import NetlinkError, Rig, endpoint, expect, scenario, wait_for, wire

LENGTH = 8


def stock_rig(mode="nat", **table):
    rig = Rig(mode, applied=False)
    for backend in rig.backends:
        del backend.config["server-id"]
    rig.apply(cid_layouts=None, cid_table={"length": LENGTH, "ttl": "600s", **table},
              handshake_timeout="600s", flow_timeout="600s")
    return rig


def connect(rig, backend):
    """Return the socket and the server's CID of a new connection."""
    client, cid = rig.socket_hashed_to(backend), os.urandom(LENGTH)
    for datagram in wire.initial(), wire.handshake(cid), wire.short(cid):
        expect(rig.route(client, datagram), backend)
    return client, cid


def expect_rebinding(rig, cid, backend, rule="learned"):
    rig.expect_route(rig.socket_hashed_away_from(backend), wire.short(cid), backend, rule)


def expect_miss(rig, cid):
    backend = rig.backends[2]
    rig.expect_route(rig.socket_hashed_to(backend), wire.short(cid), backend, "hashed")


def publish(rig, owners, service="web", **more):
    mappings = [{"cid": cid, "backend": str(backend), **more} for cid, backend in owners.items()]
    rig.lb.qlb.request("cid-publish", {"service": service, "mapping": mappings})


@scenario(mode=("nat", "stateless-nat+fast", "ipip"), core={"mode": ("nat",)},
          extended={"mode": ("ipip",)})
def learning(mode):
    rig = stock_rig(mode, learn=True)
    owner = rig.backends[0]
    for _ in rig.families():
        _, cid = connect(rig, owner)
        rebound = rig.socket_hashed_away_from(owner)
        with rig.counts({"routed.learned": 1, "events.cid-table-hit": 1}):
            expect(rig.route(rebound, wire.short(cid)), owner)
        # The hit pinned the new tuple, so the connection may change its CID there.
        rig.expect_route(rebound, wire.short(os.urandom(LENGTH)), owner, "pinned")

        # An Initial's DCID is the client's choice, and is never learned.
        client, chosen = rig.socket_hashed_to(owner), os.urandom(LENGTH)
        for _ in range(2):
            rig.route(client, wire.initial(chosen))
        with rig.counts({"events.cid-table-miss": 1}, others=True):
            expect_miss(rig, chosen)

    rig.set_state(owner, "draining")
    expect_rebinding(rig, cid, owner)
    rig.remove(owner)
    expect_miss(rig, cid)


@scenario()
def forgery():
    """Forged packets neither move an entry nor evict one."""
    rig = stock_rig(learn=True, size=32)
    owner, other, _ = rig.backends
    victims = {family: connect(rig, owner)[1] for family in rig.families()}
    for family in rig.families():
        forger, _ = connect(rig, other)
        for form in wire.handshake, wire.short:
            rig.route(forger, form(victims[family]))
        expect_rebinding(rig, victims[family], owner)

        before = len(rig.entries("learned-cids"))
        for _ in range(30):
            rig.deliver(forger, wire.short(os.urandom(LENGTH)))
        assert len(rig.entries("learned-cids")) - before < 8, "one tuple may teach only a few"

    for _ in range(40):
        forger = rig.socket()
        for form in wire.initial, wire.short:
            rig.deliver(forger, form(os.urandom(LENGTH)))
    counters = rig.lb.qlb.counters()
    expect(counters["tables.learned-cids"], 32)
    assert counters["events.cid-table-full"]
    for family in rig.families():
        expect_rebinding(rig, victims[family], owner)
    # Nor can they crowd out what a backend publishes.
    cid = os.urandom(LENGTH)
    publish(rig, {cid: other})
    expect_rebinding(rig, cid, other, "published")


@scenario()
def contested():
    """Two backends chose one CID. Each keeps its connection, and the CID routes to neither."""
    rig = stock_rig(learn=True)
    one, two, _ = rig.backends
    for _ in rig.families():
        first, cid = connect(rig, one)
        second = rig.socket_hashed_to(two)
        for datagram in wire.initial(), wire.handshake(cid):
            expect(rig.route(second, datagram), two)
        for client, backend in (first, one), (second, two):
            rig.expect_route(client, wire.short(cid), backend, "pinned")
        expect_miss(rig, cid)


@scenario()
def shared_tuple():
    """A drain has moved the tuple's pin. Learned CIDs keep their backends, and do not move it."""
    rig = stock_rig(learn=True)
    leaver, heir, third = rig.backends
    for _ in rig.families():
        rig.restore()
        (client, old), (_, visitor) = connect(rig, leaver), connect(rig, third)
        third.config["state"] = "draining"
        rig.set_state(leaver, "draining")
        new = os.urandom(LENGTH)
        for datagram in wire.initial(), wire.handshake(new), wire.short(new):
            expect(rig.route(client, datagram), heir)

        rig.expect_route(client, wire.short(visitor), third, "learned")
        unseen = os.urandom(LENGTH)
        for cid, backend in (old, leaver), (visitor, third), (new, heir), (unseen, heir):
            rig.expect_route(client, wire.short(cid), backend, "pinned")


@scenario(mode=("nat", "direct+fast"))
def publishing(mode):
    rig = stock_rig(mode)
    one, two, _ = rig.backends
    for _ in rig.families():
        cid = os.urandom(LENGTH)
        rig.lb.qlbadm("cid", "publish", "web", "--cid", cid.hex(), "--backend", one.name)
        # It outranks the tuple's pin, in every header form.
        client, _ = connect(rig, two)
        for form in wire.short, wire.handshake, wire.initial:
            rig.expect_route(client, form(cid), one, "published")

        publish(rig, {cid: two})
        expect_rebinding(rig, cid, two, "published")
        rig.lb.qlb.request("cid-withdraw", {"service": "web", "mapping": {"cid": cid}})
        expect_miss(rig, cid)
    expect(rig.entries("learned-cids"), [], "learning is off")

    owners = {os.urandom(LENGTH): rig.backends[n % 3] for n in range(2000)}
    rig.lb.qlbadm("cid", "publish", "web",
                  input="".join(f"{cid.hex()} {backend}\n" for cid, backend in owners.items()))
    expect(rig.lb.qlb.counters()["tables.published-cids"], len(owners))
    for cid in list(owners)[::100]:
        expect(rig.route(client, wire.short(cid)), owners[cid])


@scenario()
def bounds():
    rig = stock_rig(size=4, learn=True)
    owner = rig.backends[0]
    cids = [os.urandom(LENGTH) for _ in range(5)]
    publish(rig, dict.fromkeys(cids[:3], owner))
    for owners, error in ((dict.fromkeys(cids[3:], owner), errno.ENOSPC),
                          ({cids[3]: owner, cids[4][1:]: owner}, errno.EINVAL),
                          ({cids[3]: owner, cids[4]: "nobody"}, errno.ENOENT)):
        with NetlinkError.expected(error):
            publish(rig, owners)
        expect({entry["cid"] for entry in rig.entries("published-cids")}, set(cids[:3]))

    publish(rig, {cids[3]: owner}, **{"ttl-ms": 200})
    wait_for(lambda: rig.lb.qlb.counters()["events.cid-table-expired"] == 1, "the entry to expire")
    expect_miss(rig, cids[3])
    publish(rig, {cids[4]: owner})
    expect_rebinding(rig, cids[4], owner, "published")


@scenario()
def use_renews():
    """A published CID lasts for its own TTL after each use."""
    rig = stock_rig()
    owner, cid = rig.backends[0], os.urandom(LENGTH)
    publish(rig, {cid: owner}, **{"ttl-ms": 200000})

    def left():
        return rig.entries("published-cids")[0]["expires-ms"]

    client = rig.socket()
    wait_for(lambda: left() < 199000, "the CID to age")
    expires_at = time.monotonic() + left() / 1000
    rig.expect_route(client, wire.short(cid), owner, "published")
    assert left() <= 200000 and left() / 1000 + time.monotonic() > expires_at + 0.9


@scenario()
def two_services():
    """Each service has its own table, so one CID can mean two backends."""
    rig = stock_rig(learn=True)
    one, two, _ = rig.backends
    rig.config["services"]["api"] = dict(
        rig.service, listen=[endpoint((host, 4433)) for host, _ in rig.vips.values()])
    rig.apply()
    for _ in rig.families():
        cid, api = os.urandom(LENGTH), (rig.vip[0], 4433)
        publish(rig, {cid: one})
        publish(rig, {cid: two}, "api")
        client = rig.socket()
        arrivals = [rig.deliver(client, wire.short(cid), to) for to in (rig.vip, api)]
        expect([arrival.backend for arrival in arrivals], [one, two])
        rig.answer(arrivals[0], client)
        rig.answer(arrivals[1], client, api)

        rig.lb.qlb.request("cid-withdraw", {"service": "api", "mapping": {"cid": cid}})
        expect_rebinding(rig, cid, one, "published")
