# SPDX-License-Identifier: GPL-2.0-only
"""Real connections keep their backend whatever happens to the path or the pool."""

import json
from pathlib import Path

from harness import FAMILIES, Network, expect, load_modules, scenario, wait_for, write_key
from harness.crowd import FAST_QUIC_MODES, QUIC_MODES, Crowd
from harness.servers import serve, total


@scenario(mode=QUIC_MODES + FAST_QUIC_MODES, core={"mode": ["nat", "ipip+fast"]},
          extended={"mode": ("direct", "ipip", "gue", "direct+fast")})
def migration(mode):
    net = Network(mode)
    serve(net)
    net.apply()
    crowd = Crowd(net).connect_to_all(10, net.backends)
    crowd.migrate().expect_alive("a migration")
    crowd.rebind().expect_alive("a rebinding")
    wait_for(lambda: total(net.backends, "migrations") >= 10, "the servers to see the moves")
    counters = net.lb.qlb.counters()
    assert counters["routed.decoded"] > counters["routed.hashed"], counters


@scenario(mode=QUIC_MODES, needs=["nft", "conntrack"], extended={"mode": ("direct", "ipip", "gue")})
def rebinding_nat(mode):
    """The router masquerades, and forgets its mappings under the clients' feet."""
    def get_after_rebinding():
        net.router.run("conntrack", "-F")
        return crowd.get()

    net = Network(mode)
    net.router.nft("""table inet home { chain out {
        type nat hook postrouting priority srcnat; udp dport 443 masquerade fully-random;
    }; }""")
    serve(net)
    net.apply()
    crowd = Crowd(net).connect(6).expect_alive("connecting")
    get_after_rebinding().expect_alive("the NAT forgot")
    wait_for(lambda: total(net.backends, "migrations") >= 5, "the servers to see new ports")

    # By address alone, two in three land on a server that resets them.
    net.apply("--force", cid_layouts=None)
    wait_for(lambda: "stateless reset" in get_after_rebinding().fates(), "a reset", 60)


def replace_backend(net):
    """Drain be3, add be4 and remove be3. Return the connections from before."""
    old, new = net.backends[2:]
    del net.service["backends"][new.name]
    net.apply()
    crowd = Crowd(net).connect_to_all(8, [old])

    net.lb.qlbadm("backend", "drain", "web", old)
    net.lb.qlbadm("backend", "add", "web", new, "--server-id", new.server_id,
                  "--address", ",".join(new.config["address"]))
    assert old.name not in Crowd(net).connect_to_all(6, [new]).owners
    crowd.migrate().expect_alive("a drain")

    net.lb.qlbadm("backend", "del", "web", old)
    old.server.crash()
    return crowd


@scenario(mode=QUIC_MODES, extended={"mode": ("stateless-nat", "direct", "ipip")})
def drain_add_remove(mode):
    net = Network(mode, backends=4)
    serve(net)
    replace_backend(net).get().expect_only_lost("be3", "stateless reset")


@scenario()
def unshared_reset_key():
    """The resets are sent all the same, but no client can verify them."""
    net = Network(backends=4)
    serve(net, reset_key_file=None)
    replace_backend(net).get(patience=5).expect_only_lost("be3", "no answer")
    assert total([*net.backends[:2], net.backends[3]], "resets")


@scenario(mode=["nat", "ipip+fast"], needs=["tc"], extended={"mode": ("ipip+fast",)})
def delay(mode):
    """The pin expires within a few round trips; the server's CID carries the connection on."""
    load_modules("sch_netem")
    net = Network(mode)
    net.lb.run("tc", "qdisc", "add", "dev", "back", "root", "netem", "delay", "400ms")
    serve(net)
    net.apply(handshake_timeout="1s")
    Crowd(net).connect(4).expect_alive("connecting").migrate().expect_alive("a migration")


@scenario(mode=QUIC_MODES + ("stateless-nat+fast",),
          extended={"mode": ("stateless-nat", "direct", "gue")})
def smaller_mtu(mode):
    """The router's errors go to the VIP, and must reach the backend that sent too much."""
    def learned_mtu(backend, client):
        route, = json.loads(backend.run("ip", "-json", "route", "get", client).stdout)
        return {"mtu": 1300} in route.get("metrics", [])

    net = Network(mode)
    net.router.ip("link set client mtu 1300")
    serve(net)
    net.apply()
    crowd = Crowd(net).connect(2).download()
    for family, owner in zip(FAMILIES, crowd.owners):
        backend, = (backend for backend in net.backends if backend.name == owner)
        wait_for(lambda: learned_mtu(backend, crowd.source(family)), f"{owner} to learn the MTU")


@scenario(mode=QUIC_MODES, extended={"mode": ("stateless-nat", "direct", "ipip", "gue")})
def key_rotation(mode):
    def use_key(backends, config_id, key_file):
        for backend in backends:
            Path(f"{backend}.layout").write_text(f"config-id {config_id}\nkey-file {key_file}\n")

    def packets_by_key():
        backends = net.lb.qlbadm_json("show")["services"]["web"]["backends"]
        return {(name, usage["config-id"]): usage["packets"]
                for name, backend in backends.items() for usage in backend["usage"]}

    def users_of_old_key():
        before = packets_by_key()
        crowd.get().expect_alive("the rotation")
        return {name for (name, config_id), packets in packets_by_key().items()
                if config_id == 0 and packets > before[name, 0]}

    def move_until(users):
        """A connection takes up the new key once it has spent the CIDs that it held."""
        wait_for(lambda: crowd.migrate() and users_of_old_key() == users,
                 f"only {users} to use the old key", 60)

    net = Network(mode)
    use_key(net.backends, 0, net.key_file)
    serve(net, each=lambda backend: {"layout_file": f"{backend}.layout"},
          config_id=None, key_file=None)
    net.apply()
    crowd = Crowd(net).connect_to_all(8, net.backends)

    new_key = write_key("web-1.key")
    net.lb.qlbadm("layout", "add", "web", "--config-id", 1, "--server-id-length", 4,
                  "--nonce-length", 12, "--key-file", new_key)
    expect(users_of_old_key(), {"be1", "be2", "be3"})
    for backends, laggards in (net.backends[:2], {"be3"}), (net.backends[2:], set()):
        use_key(backends, 1, new_key)
        for backend in backends:
            backend.server.reload()
        move_until(laggards)

    net.lb.qlbadm("layout", "del", "web", "--config-id", 0, "--force")
    crowd.migrate().expect_alive("the old key's removal")
