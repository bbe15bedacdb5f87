# SPDX-License-Identifier: GPL-2.0-only
"""Each CID layout, through the kernel's ciphers."""

from harness import Rig, cids, expect, scenario, wire, write_key


def server_id(backend, length):
    return "0x" + bytes([0x10 + backend.number, *range(0xa1, 0xa0 + length)]).hex()


def use(rig, layouts, lengths, *flags):
    for backend in rig.backends:
        backend.config["server-id"] = [server_id(backend, length) for length in set(lengths)]
    rig.apply(*flags, cid_layouts=layouts)


def check(rig, layouts, lengths, trailer=b""):
    client = rig.socket()
    with rig.counts({"routed.decoded": 2 * len(layouts) * len(rig.backends)}):
        for layout, length in zip(layouts, lengths):
            for backend in rig.backends:
                cid = cids.mint(layout, server_id(backend, length)) + trailer
                for form in wire.short, wire.handshake:
                    expect(rig.deliver(client, form(cid)).backend, backend, str(layout))


@scenario(core=True)
def seven_at_once():
    rig = Rig(backends=2, applied=False)
    shapes = [(1, 6, False), (2, 4, False), (4, 12, True), (3, 4, True), (5, 4, True),
              (15, 4, True), (1, 18, True)]
    layouts = [cids.quic_lb(config_id, *shape) for config_id, shape in enumerate(shapes)]
    lengths = [shape[0] for shape in shapes]
    use(rig, layouts, lengths)
    for _ in rig.families():
        check(rig, layouts, lengths)
    expect([layout["packets"] for layout in rig.lb.qlb.dump("layout-get")], [8] * 7)


@scenario()
def every_length():
    rig = Rig(backends=1, applied=False)
    shapes = [(length, nonce) for length in range(1, 16) for nonce in range(4, 20 - length)]
    expect(len(shapes), 120)
    for start in range(0, len(shapes), 7):
        layouts = [cids.quic_lb(n, *shape) for n, shape in enumerate(shapes[start:start + 7])]
        lengths = [layout["server-id-length"] for layout in layouts]
        use(rig, layouts, lengths, "--force")
        check(rig, layouts, lengths)


@scenario(core=True)
def other_formats():
    rig = Rig(backends=2, applied=False)
    generations = [{"format": "hmac", "config-id": n, "key-file": write_key(f"hmac{n}.key", 32)}
                   for n in range(3)]
    for layouts, lengths, trailer in (
            ([{"format": "aws-nlb"}], [8], b""),
            ([{"format": "mvfst", "version": n} for n in (1, 2, 3)], [2, 3, 4], b""),
            ([{"format": "msquic"}], [4], b""),
            (generations, [2, 2, 2], b""),
            # Envoy appends a worker's index that the encoded length leaves out.
            ([cids.quic_lb(0, 4, 8), cids.quic_lb(1, 6, 10)], [4, 6], b"\x05")):
        use(rig, layouts, lengths, "--force")
        for _ in rig.families():
            check(rig, layouts, lengths, trailer)


@scenario()
def rotation():
    """The counters show who still uses the old key, and removing it then needs --force."""
    rig = Rig(backends=2)
    behind, ahead = rig.backends
    old, new = rig.service["cid-layouts"][0], cids.quic_lb(1, 4, 8)
    rig.apply(cid_layouts=[old, new])
    client = rig.socket()
    for backend, layout in (behind, old), (ahead, new):
        rig.expect_route(client, wire.short(cids.mint(layout, backend.server_id)), backend,
                         "decoded")
    expect({name: [use["config-id"] for use in backend["usage"] if use["packets"]]
            for name, backend in rig.lb.qlb.backends().items()}, {"be1": [0], "be2": [1]})

    rig.service["cid-layouts"] = [new]
    refusal = rig.lb.apply(rig.config, check=False)
    assert refusal.returncode == 1 and "--force" in refusal.stderr, refusal
    stale = wire.short(cids.mint(old, behind.server_id))
    rig.expect_route(client, stale, behind, "decoded")
    rig.apply("--force")
    rig.expect_route(rig.socket_hashed_to(ahead), stale, ahead, "hashed")


@scenario()
def moving_an_id():
    rig = Rig(backends=2)
    giver, taker = rig.backends
    for _ in rig.families():
        client, datagram = rig.socket(), rig.short(rig.backends[0])
        rig.expect_route(client, datagram, giver, "decoded")
        watcher = rig.lb.open_qlb().subscribe()
        rig.lb.qlb.request("backend-set", {"service": "web", "name": taker.name, "take-ids": True,
                                           "server-id": bytes.fromhex("5c1e0001")})
        expect(len(watcher.events()), 1, "events")
        rig.expect_route(client, datagram, taker, "decoded")
        giver, taker = taker, giver
