# SPDX-License-Identifier: GPL-2.0-only
"""Past the backend: to the right worker, and to the right process on the balancer's own host."""

from harness import Network, endpoint, expect, note, scenario
from harness.crowd import Crowd, both_families
from harness.servers import H3Server, layout_flags, serve

LOOPBACK = {"ipv4": "127.0.0.1", "ipv6": "::1"}


@scenario(timeout=400, extended=True)
def steering():
    net = Network()
    serve(net, workers=4)
    net.apply()
    crowd = Crowd(net).connect(200).expect_alive("connecting")
    expect(len({(c["backend"], c["worker"]) for c in crowd.connections}), 12, "workers in use")
    for _ in range(10):
        crowd.migrate().expect_alive("a migration")
    expect(sum(c["moves"] for c in crowd.connections), 2000, "migrations")
    note("2000 migrations over 3 backends of 4 workers, none failed")


@scenario()
def second_process():
    net = Network(backends=1)
    backend, = net.backends
    serve(net, workers=4)
    net.apply()
    old = backend.server
    crowd = Crowd(net).connect(10).expect_alive("connecting")

    serve(net, workers=5)
    crowd.migrate().expect_alive("a second process bound the port")
    crowd.connect(20).migrate().expect_alive("connecting beside a second process")

    old.crash()
    crowd.connect(20).migrate().expect_alive("the first process died")
    expect(backend.server.stats()["connections"], 20, "the second process's connections")
    expect(len(backend.run("ss", "-Huan").stdout.splitlines()), 10, "sockets left on the port")


@scenario()
def no_steering():
    net = Network()
    serve(net, workers=4, no_steering=True)
    net.apply()
    crowd = Crowd(net).connect(20).expect_alive("connecting").migrate(patience=5)
    note(f"without steering, {crowd.lost()} of 20 migrations failed")
    assert crowd.lost()


@scenario()
def loopback_backend_replaced():
    def start(name, port, server_id):
        addresses = [endpoint(address) for address in both_families(LOOPBACK, port).values()]
        net.service["backends"][name] = {"address": addresses, "server-id": server_id}
        return H3Server(net.lb, name=name, listen=addresses, server_id=server_id,
                        **layout_flags(net)).ready()

    net = Network(backends=0)
    start("steady", 8001, "0x00010001")
    old = start("old", 8002, "0x00010002")
    net.apply()
    crowd = Crowd(net).connect_to_all(12, ["steady", "old"]).migrate().expect_alive("a migration")

    old.crash()
    del net.service["backends"]["old"]
    start("new", 8002, "0x00010003")
    net.apply("--force")
    crowd.get().expect_only_lost("old", "stateless reset")
    crowd.connect_to_all(12, ["steady", "new"]).migrate().expect_alive("a migration")
