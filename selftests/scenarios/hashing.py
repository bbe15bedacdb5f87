# SPDX-License-Identifier: GPL-2.0-only
"""The fallback hash: stable, weighted, and the same on every balancer."""

import json

from harness import Rig, endpoint, expect, inet, note, scenario, wait_for, wire
from harness.family import traffic
from harness.links import Tap
from harness.paths import SELFTESTS

WEIGHTS = {"equal": (1,), "mixed": (1, 2, 3, 5, 8), "extreme": (0, 1, 1000, 40000, 65535)}


def golden_pool(rig, size, weights):
    cycle = WEIGHTS[weights]
    return {name: dict(sink, weight=cycle[number % len(cycle)])
            for number, (name, sink) in enumerate(rig.sinks(size).items())}


@scenario(size=(5, 128, 129, 1000), weights=WEIGHTS, extended={"size": (128, 1000)},
          core={"size": (129,), "weights": ("mixed",)})
def golden(size, weights):
    """Balancers of different releases must agree, so these vectors may never change.

    They were recorded from the first release, which uses a table above 128 backends.
    Backend n is called sinkN, and has the nth of the weights, over and over.
    """
    vectors = json.loads((SELFTESTS / "released/hash.json").read_text())
    flows = [(tuple(client), tuple(listener)) for client, listener in vectors["flows"]]
    rig = Rig("stateless-nat", backends=0, applied=False)
    pool = golden_pool(rig, size, weights)
    tap, datagram = Tap(rig.lb, "sink"), wire.short()
    names = {inet.packed(address.rpartition(":")[0].strip("[]")): name
             for name, sink in pool.items() for address in sink["address"]}

    def forward(client, listener):
        rig.injector.send(inet.udp(client, listener, datagram))
        packet, = wait_for(lambda: tap.carrying(datagram), "the packet to be forwarded")
        return names[packet[24:40] if ":" in client[0] else packet[16:20]]

    for affinity in "tuple", "address":
        rig.apply(backends=pool, affinity=affinity, cid_layouts=None)
        due = [f"sink{n}" for n in vectors["winners"][f"{size} {weights} {affinity}"]]
        expect([rig.explain(client=client, listener=listener)["backend"]
                for client, listener in flows], due, f"explain by {affinity}")
        expect([forward(*flow) for flow in flows], due, f"packets by {affinity}")
        # Its pins would answer in place of the next hash.
        rig.lb.qlbadm("service", "del", "web")


@scenario(timeout=180)
def stability():
    rig = Rig("stateless-nat", backends=1, applied=False)
    host = rig.backends[0]
    pool = {}
    for port in range(9000, 9100):
        addresses = [(address, port) for address in host.addr.values()]
        pool[f"port{port}"] = {"address": list(map(endpoint, addresses))}
        for address in addresses:
            rig.serve(f"port{port}", host, address)
    datagram = wire.short()

    def placement(backends):
        # A new service has no pins, so this is the hash alone.
        rig.lb.apply({"services": {}})
        rig.apply(backends=backends)
        placed = []
        for _ in rig.families():
            for port in range(1024, 1524):
                rig.injector.send(inet.udp((rig.client_address(0), port), rig.vip, datagram))
                placed.append(rig.receive().backend)
        return placed

    before = placement(pool)
    leaver = before[0]
    # The order of the file must not matter either.
    after = placement({name: pool[name] for name in reversed(pool) if name != leaver})
    others = [old != new for old, new in zip(before, after) if old != leaver]
    assert leaver not in after and len(set(before)) > 95
    expect(sum(others), 0, "tuples that moved between the other backends")


@scenario(timeout=300)
def weights():
    rig = Rig("stateless-nat+fast", backends=0, applied=False)
    sinks, tuples = rig.sinks(4), 15000
    shares = dict(zip(sinks, (0, 2, 3, 5)))
    rig.apply(backends={name: dict(sinks[name], weight=shares[name]) for name in sinks},
              pin_limit=1)
    for _ in rig.families():
        expect(rig.flood(wire.short(), tuples).wait(), 0)
    for name, backend in rig.lb.qlb.backends().items():
        got, due = traffic(backend)["in-packets"], 2 * tuples * shares[name] // 10
        note(f"weight {shares[name]}: {got} tuples, for a share of {due}")
        assert abs(got - due) <= 0.05 * due


@scenario()
def two_balancers():
    """Requests and replies may cross different balancers, which agree on every tuple."""
    rig = Rig("stateless-nat", balancers=2)
    for _ in rig.families():
        for number in range(1000, 1020):
            client = rig.client_address(number), 40000
            answers = {lb.qlb.request("explain", {"service": "web", "client": client})["backend"]
                       for lb in rig.balancers}
            expect(answers, {rig.route(rig.client.udp(client), wire.initial()).name})
    for balancer in rig.balancers:
        assert balancer.qlb.counters()["routed.hashed"], f"the router sent {balancer} nothing"
