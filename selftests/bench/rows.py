# SPDX-License-Identifier: GPL-2.0-only
"""What is measured, and the targets."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Target:
    """A row is compared with another: by their ratio, or else by what it adds."""

    peer: str
    ratio: float | None = None
    added: int | None = None


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    balancer: str = "qlb"  # or ipvs, nftables, none
    mode: str = "nat"
    fast: bool = False
    layout: str = "plaintext"  # a key of layouts.LAYOUTS
    family: int = 4
    checksum: bool = False  # IPv6 always has one
    packet: str = "short"  # or initial, reply, search, or other: not for the service
    new_flows: bool = False  # every packet opens a flow
    new_cids: bool = False  # every packet has a CID of its own
    masquerade: bool = False  # the host's conntrack and NAT hooks run anyway
    host: str = ""  # a command that changes the host's routing
    backends: int = 4
    settings: dict[str, object] = field(default_factory=dict)  # more keys for the service
    rule: str = "decoded"  # the rule that must route the packets
    target: Target = Target("ipvs-nat")


GUARDS: dict[str, object] = {
    "bypass-guard": "lone-initial",
    "zero-rtt-limit": {"packets": 100, "per": "1s"},
}
TABLE: dict[str, object] = {"cid-table": {"length": 16}}
STATELESS = "stateless-nat"

SECTIONS = {
    "Peers": [
        Row("forward", "plain IP forwarding", "none", packet="other"),
        Row("nftables", "nftables ruleset, plaintext", "nftables", layout="one-byte"),
        Row("ipvs-nat", "IPVS NAT", "ipvs"),
        Row("ipvs-dr", "IPVS direct routing", "ipvs", "direct"),
        Row("ipvs-tunnel", "IPVS tunnel", "ipvs", "ipip"),
    ],
    "Modes": [
        Row("nat", "nat, plaintext", target=Target("nftables", 0.67)),
        Row("nat-enc", "nat, encrypted", layout="four-pass", target=Target("ipvs-nat", 1.10)),
        Row("stateless", "stateless-nat, plaintext", mode=STATELESS,
            target=Target("ipvs-nat", 0.62)),
        Row("stateless-enc", "stateless-nat, encrypted", mode=STATELESS, layout="four-pass"),
        Row("fast", "stateless-nat, fast-path, plaintext", mode=STATELESS, fast=True,
            target=Target("ipvs-nat", 0.33)),
        Row("fast-enc", "stateless-nat, fast-path, encrypted", mode=STATELESS, fast=True,
            layout="four-pass", target=Target("ipvs-nat", 0.45)),
        Row("direct-enc", "direct, encrypted", mode="direct", layout="four-pass",
            target=Target("ipvs-dr")),
        Row("direct-fast-enc", "direct, fast-path, encrypted", mode="direct", fast=True,
            layout="four-pass", target=Target("ipvs-dr", 0.55)),
        Row("ipip-enc", "ipip, encrypted", mode="ipip", layout="four-pass",
            target=Target("ipvs-tunnel")),
        Row("ipip-fast-enc", "ipip, fast-path, encrypted", mode="ipip", fast=True,
            layout="four-pass", target=Target("ipvs-tunnel", 0.55)),
        Row("gue-fast-enc", "gue, fast-path, encrypted", mode="gue", fast=True,
            layout="four-pass", target=Target("ipvs-tunnel")),
    ],
    "With a UDP checksum": [
        Row("ipvs-nat-sum", "IPVS NAT, checksum", "ipvs", checksum=True),
        Row("nat-enc-sum", "nat, encrypted, checksum", layout="four-pass", checksum=True,
            target=Target("ipvs-nat-sum")),
        Row("stateless-sum", "stateless-nat, plaintext, checksum", mode=STATELESS,
            checksum=True, target=Target("ipvs-nat-sum")),
        Row("fast-enc-sum", "stateless-nat, fast-path, encrypted, checksum", mode=STATELESS,
            fast=True, layout="four-pass", checksum=True, target=Target("ipvs-nat-sum")),
    ],
    "Traffic that is not for a service": [
        Row("masquerade", "forwarding with conntrack and NAT hooks", "none", packet="other",
            masquerade=True, target=Target("forward")),
        Row("miss-nat", "the same beside a nat service", packet="other", masquerade=True,
            target=Target("masquerade", added=150)),
        Row("miss-stateless", "the same beside a stateless-nat service", mode=STATELESS,
            packet="other", masquerade=True, target=Target("masquerade", added=150)),
    ],
    "Other ways to a backend, in stateless-nat with fast-path": [
        Row(name, title, mode=STATELESS, fast=True, layout=layout, new_cids=new_cids,
            settings=TABLE if rule == "published" else {}, rule=rule, target=Target(peer))
        for name, title, layout, new_cids, rule, peer in [
            ("single-pass", "single-pass", "single-pass", False, "decoded", "fast"),
            ("new-cids", "encrypted, a new CID in every packet", "four-pass", True,
             "decoded", "fast-enc"),
            ("hmac", "hmac", "hmac", False, "decoded", "fast"),
            ("published", "a hit in the CID table", "random", False, "published", "fast"),
            ("pinned", "a stock server's pinned tuple", "random", False, "pinned", "fast"),
        ]
    ],
    "Hosts that need a lookup for each packet, in stateless-nat with fast-path": [
        Row("fast-rp-filter", "loose rp_filter", mode=STATELESS, fast=True,
            host="sysctl net.ipv4.conf.all.rp_filter=2", target=Target("fast")),
        Row("fast-rules", "a routing rule", mode=STATELESS, fast=True,
            host="ip rule add fwmark 1 lookup 100", target=Target("fast")),
    ],
    "Replies": [
        Row("ipvs-reply", "IPVS NAT, reply", "ipvs", packet="reply", checksum=True, backends=1),
        Row("nat-reply", "nat, reply", packet="reply", checksum=True, backends=1,
            target=Target("ipvs-reply")),
        Row("stateless-reply", "stateless-nat, reply", mode=STATELESS, packet="reply", checksum=True,
            backends=1, target=Target("ipvs-reply")),
        Row("fast-reply", "stateless-nat, fast-path, reply", mode=STATELESS, fast=True,
            packet="reply", checksum=True, backends=1, target=Target("ipvs-reply")),
    ],
    "IPv6": [
        Row("ipvs-nat6", "IPVS NAT, IPv6", "ipvs", family=6),
        Row("nat6", "nat, plaintext, IPv6", family=6, target=Target("ipvs-nat6")),
        Row("stateless6", "stateless-nat, plaintext, IPv6", mode=STATELESS, family=6,
            target=Target("ipvs-nat6")),
        Row("fast-enc6", "stateless-nat, fast-path, encrypted, IPv6", mode=STATELESS, fast=True,
            layout="four-pass", family=6, target=Target("ipvs-nat6")),
    ],
    "A flow's first packet": [
        Row("ipvs-first", "IPVS NAT, first packet", "ipvs", new_flows=True),
        Row("nat-first", "nat, first Initial", packet="initial", new_flows=True, rule="hashed",
            target=Target("ipvs-first", 1.5)),
        Row("nat-full", "nat, first Initial, with the table full", packet="initial",
            new_flows=True, rule="hashed", settings={"flow-limit": 1000},
            target=Target("nat-first", 1.5)),
        Row("nat-migrated", "nat, first packet after a migration", new_flows=True,
            target=Target("ipvs-first")),
        Row("fast-first", "stateless-nat, fast-path, first Initial", mode=STATELESS, fast=True,
            packet="initial", new_flows=True, rule="hashed", target=Target("ipvs-first")),
        Row("fast-migrated", "stateless-nat, fast-path, after a migration", mode=STATELESS,
            fast=True, new_flows=True, target=Target("ipvs-first")),
    ],
    "Owner search, in nat": [
        *(Row(f"stock{kind}{suffix}", f"a stock server's {what}, search {state}", layout="random",
              checksum=True, packet=packet, backends=backends, rule="pinned",
              settings={"owner-search": state == "on"}, target=target)
          for kind, what, packet, backends, peer in [("", "pinned tuple", "short", 4, "nat"),
                                                     ("-reply", "reply", "reply", 1, "nat-reply")]
          for suffix, state, target in [("-off", "off", Target(peer)),
                                        ("", "on", Target(f"stock{kind}-off", 1.03))]),
        *(Row(f"search-{backends}", f"one whole search over {backends} backends", layout="random",
              checksum=True, packet="search", backends=backends, target=Target("nat-first"),
              settings={"owner-search": True, "search-budget": 65534})
          for backends in (4, 32)),
    ],
    "Both guards on": [
        Row("nat-guards", "nat, plaintext, guards", settings=GUARDS, target=Target("nat", 1.02)),
        Row("fast-guards", "stateless-nat, fast-path, plaintext, guards", mode=STATELESS,
            fast=True, settings=GUARDS, target=Target("fast", 1.02)),
        Row("initial", "nat, a repeated Initial", packet="initial", rule="pinned",
            target=Target("nat")),
        Row("initial-guards", "nat, a repeated Initial, guards", packet="initial",
            rule="pinned", settings=GUARDS, target=Target("initial")),
    ],
    "Many backends": [
        Row("nat-1000", "nat, 1,000 backends", backends=1000, target=Target("nat")),
        Row("nat-10000", "nat, 10,000 backends", backends=10000,
            target=Target("nat-1000", 1.05)),
    ],
}

ROWS = {row.name: row for rows in SECTIONS.values() for row in rows}
