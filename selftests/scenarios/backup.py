# SPDX-License-Identifier: GPL-2.0-only
"""Backends that take new clients only while no other is usable."""

from harness import Rig, expect, scenario, wait_for, wire


@scenario()
def takes_over():
    def hashed():
        return [rig.explain(client=(rig.client_address(n), 50000))["backend"] for n in range(24)]

    rig = Rig(handshake_timeout="1s")
    *others, spare = rig.backends
    rig.remove(spare)
    alone = hashed()
    rig.restore()
    rig.lb.qlb.request("backend-set", {"service": "web", "name": spare.name, "backup": 1})
    expect(rig.lb.qlb.backends()[spare.name]["backup"], 1)
    expect(hashed(), alone, "the hash beside a backup")

    rig.set_health("unhealthy", others[0])
    expect(set(hashed()), {others[1].name}, "with one other left")
    rig.set_health("unhealthy", others[1])
    expect(set(hashed()), {spare.name}, "with no other left")
    client, cid = rig.socket(), wire.unroutable()
    rig.expect_route(client, wire.initial(), spare, "hashed")
    expect(rig.route(client, wire.handshake(cid)), spare)
    expect(rig.route(client, wire.short(cid)), spare)

    rig.set_health("unhealthy", spare)
    expect(hashed(), alone, "the hash when every check fails")
    rig.set_health("healthy", *rig.backends)
    expect(hashed(), alone, "the hash once the others are back")
    rig.expect_route(client, wire.short(cid), spare, "pinned")
    rig.expect_route(rig.socket(), rig.short(spare), spare, "decoded")

    # A new connection stays away, though it shares a tuple or its first CID decodes by chance.
    assert rig.route(client, wire.initial()) in others
    rig.expect_route(client, wire.short(cid), spare, "pinned")
    wait_for(lambda: rig.explain(client=(rig.client_address(999), 1), cid=rig.cid(spare),
                                 packet="initial")["routed"] == "hashed", "the handshakes to end")

    for backend in others:
        rig.lb.qlb.request("backend-set", {"service": "web", "name": backend.name,
                                           "state": "draining"})
    expect(set(hashed()), {spare.name}, "with the others draining")
