# SPDX-License-Identifier: GPL-2.0-only
"""What is measured, and the targets."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

FLOWS = 1000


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
    balancer: str = "qlb"  # or ipvs, nftables, xdp-tx, xdp-pass, none
    mode: str = "nat"
    fast: bool = False  # fast-path: true
    auto: bool = False  # fast-path has its default; with neither, it is false
    layout: str = "single-pass"  # a key of layouts.LAYOUTS
    family: int = 4
    nics: int = 0  # of the balancer; with none, the packets come through a veth
    xdp: bool = False
    packet: str = "short"  # or initial, reply, search, or other: not for the service
    new_flows: bool = False  # every packet opens a flow
    new_cids: bool = False  # every packet has a CID of its own
    masquerade: bool = False  # the host's conntrack and NAT hooks run anyway
    firewall: bool = False  # the host has a stateful one
    stock: bool = False  # flows go through a whole handshake
    loaded: bool = False  # the backends have connections before the first new flow
    chain: bool = False  # the host has a foreign forward chain that only counts
    readme: bool = False  # the host has AppArmor, rp_filter=2 and, for qlb, qlb-forward
    source_nat: bool = False
    conntrack: bool = False  # IPVS keeps a conntrack entry for each flow
    expiry: bool = False  # what is measured is the end of a flow, and not a packet
    flows: int = FLOWS
    slow: bool = False  # runs only if it is named in full, or with --all
    host: str = ""  # commands that change the host, with ; between them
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

NIC_IPVS = "nic-ipvs"
DELETED_RULE = "ip rule add fwmark 1 lookup 100; ip rule delete fwmark 1 lookup 100"
MANAGEMENT_VRF = "ip link add mgmt up type vrf table 7; ip link add eth9 up master mgmt type dummy"

nic = partial(Row, nics=1, target=Target(NIC_IPVS))
xdp = partial(nic, xdp=True, fast=True, mode=STATELESS)
fast = partial(Row, mode=STATELESS, fast=True)
auto = partial(Row, auto=True)
stock = partial(auto, stock=True, chain=True, layout="random", rule="pinned")
readme = partial(stock, chain=False, readme=True)
stock_first = partial(stock, packet="initial", new_flows=True, rule="hashed")
million = partial(stock, flows=1_000_000, backends=1, slow=True)
expiry = partial(Row, expiry=True, flows=25_000, layout="random", packet="initial", rule="hashed")


def readme_rows(name: str, title: str, most: float | None, **options: Any) -> list[Row]:
    peer = f"ipvs-readme-{name}"
    return [readme(peer, f"IPVS NAT, {title}", "ipvs", target=Target(peer), **options),
            readme(f"readme-{name}", f"nat, source-nat, {title}", source_nat=True, target=Target(peer, most),
                   **options)]


def placement_rows(name: str, title: str, backends: int, **options: Any) -> list[Row]:
    peer = f"hash-{name}-{backends}"
    options |= {"backends": backends, "layout": "random", "packet": "initial", "new_flows": True,
                "rule": "hashed", "loaded": True}
    return [Row(peer, f"{title}, hash, {backends:,} backends", target=Target("ipvs-first"),
                **options),
            Row(f"least-{name}-{backends}", f"{title}, least-connections, {backends:,} backends",
                settings={"placement": "least-connections"}, target=Target(peer, 1.05), **options)]


# Rows that are compared with themselves run first. Any other must come before those that name it.
SECTIONS = {
    "The README's deployment": [
        *readme_rows("request", "request", 0.55),
        *readme_rows("reply", "reply", 0.55, packet="reply"),
        *readme_rows("request6", "request, IPv6", 0.60, family=6),
        *readme_rows("reply6", "reply, IPv6", 0.60, packet="reply", family=6),
        *(readme(f"readme-hiding-{packet}", f"the same with hide-rebinding, {name}", source_nat=True, packet=packet,
                 settings={"hide-rebinding": True}, target=Target(f"readme-{name}", 1.02))
          for name, packet in (("request", "short"), ("reply", "reply"))),
        *readme_rows("first", "first packet", None, packet="initial", new_flows=True, rule="hashed"),
    ],
    "Through virtio-net, without qlb's XDP": [
        nic("xdp-tx", "a bare XDP_TX", "xdp-tx"),
        nic("nic-forward", "plain IP forwarding", "none", packet="other"),
        nic("xdp-pass", "plain IP forwarding after a bare XDP_PASS", "xdp-pass", packet="other"),
        nic(NIC_IPVS, "IPVS NAT", "ipvs"),
        nic("nic-ipvs-reply", "IPVS NAT, reply", "ipvs", packet="reply", backends=1),
        nic("nic-ipvs6", "IPVS NAT, IPv6", "ipvs", family=6),
        nic("nic-ipvs-fw", "IPVS NAT, firewall", "ipvs", firewall=True),
        nic("nic-nat", "nat, normal path"),
        nic("nic-auto", "nat, auto", auto=True),
        nic("nic-nat-fast", "nat, fast-path", fast=True),
        nic("nic-fast", "stateless-nat, fast-path", mode=STATELESS, fast=True),
    ],
    "Through virtio-net, in XDP": [
        xdp("xdp-stateless", "XDP, stateless-nat", target=Target(NIC_IPVS, 0.26)),
        xdp("xdp-direct", "XDP, direct", mode="direct", target=Target(NIC_IPVS, 0.26)),
        xdp("xdp-four-pass", "XDP, stateless-nat, four-pass", layout="four-pass",
            target=Target(NIC_IPVS, 0.29)),
        xdp("xdp-direct-four-pass", "XDP, direct, four-pass", mode="direct", layout="four-pass",
            target=Target(NIC_IPVS, 0.29)),
        xdp("xdp-ipip", "XDP, ipip", mode="ipip", target=Target(NIC_IPVS, 0.28)),
        xdp("xdp-gue", "XDP, gue", mode="gue", target=Target(NIC_IPVS, 0.28)),
        xdp("xdp-pinned", "XDP, stateless-nat, a stock server's pinned tuple", layout="random",
            rule="pinned", target=Target(NIC_IPVS, 0.30)),
        xdp("xdp-nat", "XDP, nat", mode="nat", target=Target(NIC_IPVS, 0.35)),
        xdp("xdp-nat-reply", "XDP, nat, reply", mode="nat", packet="reply", backends=1,
            target=Target("nic-ipvs-reply", 0.35)),
        xdp("xdp-nat-pinned", "XDP, nat, a stock server's pinned tuple", mode="nat",
            layout="random", rule="pinned", backends=1),
        xdp("xdp-reply", "XDP, stateless-nat, reply", packet="reply", backends=1,
            target=Target("nic-ipvs-reply")),
        xdp("xdp-plaintext", "XDP, stateless-nat, plaintext", layout="plaintext"),
        xdp("xdp-new-cids", "XDP, stateless-nat, a new CID in every packet", new_cids=True,
            target=Target("xdp-stateless", 1.02)),
        xdp("xdp-redirect", "XDP, stateless-nat, leaving by another NIC", nics=2),
        xdp("xdp-stateless6", "XDP, stateless-nat, IPv6", family=6, target=Target("nic-ipvs6")),
        xdp("xdp-nat6", "XDP, nat, IPv6", mode="nat", family=6, target=Target("nic-ipvs6")),
        xdp("xdp-nat-fw", "XDP, nat, firewall", mode="nat", firewall=True,
            target=Target("nic-ipvs-fw")),
        xdp("xdp-miss", "XDP, traffic that is not for a service", packet="other",
            target=Target("xdp-pass")),
    ],
    "Through a veth: peers": [
        Row("forward", "plain IP forwarding", "none", packet="other"),
        Row("nftables", "nftables ruleset, plaintext", "nftables", layout="one-byte"),
        Row("ipvs-nat", "IPVS NAT", "ipvs"),
        Row("ipvs-dr", "IPVS direct routing", "ipvs", "direct"),
        Row("ipvs-tunnel", "IPVS tunnel", "ipvs", "ipip"),
    ],
    "Modes": [
        Row("nat", "nat, normal path", target=Target("ipvs-nat", 1.05)),
        Row("nat-plaintext", "nat, plaintext", layout="plaintext", target=Target("nftables", 0.67)),
        Row("nat-four-pass", "nat, four-pass", layout="four-pass"),
        Row("nat-fast", "nat, fast-path", fast=True, target=Target("ipvs-nat", 0.55)),
        Row("stateless", "stateless-nat, normal path", mode=STATELESS),
        fast("fast", "stateless-nat, fast-path", target=Target("ipvs-nat", 0.40)),
        Row("direct", "direct", mode="direct", target=Target("ipvs-dr")),
        fast("direct-fast", "direct, fast-path", mode="direct", target=Target("ipvs-dr", 0.55)),
        Row("ipip", "ipip", mode="ipip", target=Target("ipvs-tunnel")),
        fast("ipip-fast", "ipip, fast-path", mode="ipip", target=Target("ipvs-tunnel", 0.55)),
        fast("gue-fast", "gue, fast-path", mode="gue", target=Target("ipvs-tunnel")),
    ],
    "Replies": [
        Row("ipvs-reply", "IPVS NAT, reply", "ipvs", packet="reply", backends=1),
        Row("nat-reply", "nat, reply", packet="reply", backends=1, target=Target("ipvs-reply")),
        Row("nat-fast-reply", "nat, fast-path, reply", fast=True, packet="reply", backends=1,
            target=Target("ipvs-reply", 0.55)),
        Row("stateless-reply", "stateless-nat, reply", mode=STATELESS, packet="reply", backends=1,
            target=Target("ipvs-reply")),
        fast("fast-reply", "stateless-nat, fast-path, reply", packet="reply", backends=1,
             target=Target("ipvs-reply")),
    ],
    "IPv6": [
        Row("ipvs-nat6", "IPVS NAT, IPv6", "ipvs", family=6),
        Row("nat6", "nat, IPv6", family=6, target=Target("ipvs-nat6", 1.05)),
        Row("nat-fast6", "nat, fast-path, IPv6", fast=True, family=6, target=Target("ipvs-nat6")),
        Row("stateless6", "stateless-nat, IPv6", mode=STATELESS, family=6,
            target=Target("ipvs-nat6")),
        fast("fast6", "stateless-nat, fast-path, IPv6", family=6, target=Target("ipvs-nat6")),
    ],
    "With the default, fast-path: auto": [
        auto("auto", "nat, auto", target=Target("ipvs-nat", 0.50)),
        auto("auto-reply", "nat, auto, reply", packet="reply", backends=1, target=Target("ipvs-reply", 0.50)),
        auto("auto6", "nat, auto, IPv6", family=6, target=Target("ipvs-nat6", 0.55)),
        Row("ipvs-reply6", "IPVS NAT, reply, IPv6", "ipvs", packet="reply", backends=1, family=6,
            target=Target("ipvs-nat6")),
        auto("auto-reply6", "nat, auto, reply, IPv6", packet="reply", backends=1, family=6,
             target=Target("ipvs-reply6", 0.55)),
        auto("auto-stateless", "stateless-nat, auto", mode=STATELESS),
        auto("auto-direct", "direct, auto", mode="direct", target=Target("ipvs-dr")),
        auto("auto-ipip", "ipip, auto", mode="ipip", target=Target("ipvs-tunnel")),
        Row("ipvs-deleted-rule", "IPVS NAT, a deleted routing rule", "ipvs", host=DELETED_RULE),
        auto("auto-deleted-rule", "nat, auto, a deleted routing rule", host=DELETED_RULE,
             target=Target("ipvs-deleted-rule", 0.50)),
        Row("ipvs-vrf", "IPVS NAT, a management VRF", "ipvs", host=MANAGEMENT_VRF),
        auto("auto-vrf", "nat, auto, a management VRF", host=MANAGEMENT_VRF, target=Target("ipvs-vrf", 0.50)),
    ],
    "On a host with a stateful firewall": [
        Row("ipvs-fw", "IPVS NAT, firewall", "ipvs", firewall=True),
        Row("ipvs-fw-conntrack", "IPVS NAT, firewall, vs.conntrack=1", "ipvs", firewall=True,
            host="sysctl net.ipv4.vs.conntrack=1", target=Target("ipvs-fw")),
        Row("nat-fw", "nat, firewall", firewall=True, target=Target("ipvs-fw")),
        Row("nat-fast-fw", "nat, fast-path, firewall", fast=True, firewall=True,
            target=Target("ipvs-fw")),
        Row("stateless-fw", "stateless-nat, firewall", mode=STATELESS, firewall=True,
            target=Target("ipvs-fw")),
        fast("fast-fw", "stateless-nat, fast-path, firewall", firewall=True,
             target=Target("ipvs-fw")),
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
        fast("plaintext", "plaintext", layout="plaintext", target=Target("fast")),
        fast("four-pass", "four-pass", layout="four-pass", target=Target("fast")),
        fast("new-cids", "a new CID in every packet", new_cids=True, target=Target("fast", 1.02)),
        fast("hmac", "hmac", layout="hmac", target=Target("fast")),
        fast("published", "a hit in the CID table", layout="random", settings=TABLE,
             rule="published", target=Target("fast")),
        fast("pinned", "a stock server's pinned tuple", layout="random", rule="pinned",
             target=Target("fast")),
    ],
    "Hosts that need a lookup for each packet": [
        fast("fast-rp-filter", "stateless-nat, fast-path, loose rp_filter",
             host="sysctl net.ipv4.conf.all.rp_filter=2", target=Target("fast")),
        fast("fast-rules", "stateless-nat, fast-path, a routing rule",
             host="ip rule add fwmark 1 lookup 100", target=Target("fast")),
    ],
    "A flow's first packet": [
        Row("ipvs-first", "IPVS NAT, first packet", "ipvs", new_flows=True),
        Row("nat-first", "nat, first Initial", packet="initial", new_flows=True, rule="hashed",
            target=Target("ipvs-first")),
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
    "Stock servers, beside a forward chain": [
        stock("ipvs-chain-request", "IPVS NAT, request", "ipvs"),
        stock("chain-request", "nat, request", target=Target("ipvs-chain-request", 1.05)),
        stock("ipvs-chain-reply", "IPVS NAT, reply", "ipvs", packet="reply"),
        stock("chain-reply", "nat, reply", packet="reply", target=Target("ipvs-chain-reply", 1.0)),
        stock("ipvs-snat-request", "IPVS NAT, masquerade, request", "ipvs", source_nat=True,
              conntrack=True, target=Target("ipvs-chain-request")),
        stock("snat-request", "nat, source-nat, request", source_nat=True,
              target=Target("ipvs-snat-request")),
        stock("ipvs-snat-reply", "IPVS NAT, masquerade, reply", "ipvs", packet="reply",
              source_nat=True, conntrack=True, target=Target("ipvs-chain-reply")),
        stock("snat-reply", "nat, source-nat, reply", packet="reply", source_nat=True,
              target=Target("ipvs-snat-reply")),
        million("ipvs-million", "IPVS NAT, request, 1,000,000 flows", "ipvs",
                target=Target("ipvs-chain-request")),
        million("million", "nat, request, 1,000,000 flows", target=Target("ipvs-million"),
                settings={"flow-limit": 1 << 20, "pin-limit": 1 << 20, "flow-timeout": "600s"}),
    ],
    "A stock flow's first packet, beside a forward chain": [
        stock_first("ipvs-chain-first", "IPVS NAT, first packet", "ipvs"),
        stock_first("ipvs-conntrack-first", "IPVS NAT, vs.conntrack=1, first packet", "ipvs",
                    conntrack=True, target=Target("ipvs-chain-first")),
        stock_first("chain-first", "nat, first packet", target=Target("ipvs-chain-first", 2.3)),
        stock_first("ipvs-snat-first", "IPVS NAT, masquerade, first packet", "ipvs",
                    source_nat=True, conntrack=True, target=Target("ipvs-chain-first")),
        stock_first("snat-first", "nat, source-nat, first packet", source_nat=True,
                    target=Target("ipvs-snat-first")),
    ],
    "A first packet with least-connections, among established flows": [
        *placement_rows("nat", "nat", 4),
        *placement_rows("nat", "nat", 1000),
        *placement_rows("fast", "stateless-nat, fast-path", 4, mode=STATELESS, fast=True),
        *placement_rows("fast", "stateless-nat, fast-path", 1000, mode=STATELESS, fast=True),
    ],
    "A flow's expiry, in the background": [
        expiry("ipvs-expiry", "IPVS NAT, an unanswered flow", "ipvs", target=Target("ipvs-expiry")),
        expiry("expiry", "nat, an unanswered flow", target=Target("ipvs-expiry")),
    ],
    "Owner search, in nat": [
        *(Row(f"stock{kind}{suffix}", f"a stock server's {what}, search {state}", layout="random",
              packet=packet, backends=backends, rule="pinned",
              settings={"owner-search": state == "on"}, target=target)
          for kind, what, packet, backends, peer in [("", "pinned tuple", "short", 4, "nat"),
                                                     ("-reply", "reply", "reply", 1, "nat-reply")]
          for suffix, state, target in [("-off", "off", Target(peer)),
                                        ("", "on", Target(f"stock{kind}-off", 1.03))]),
        *(Row(f"search-{backends}", f"one whole search over {backends} backends", layout="random",
              packet="search", backends=backends, target=Target("nat-first"),
              settings={"owner-search": True, "search-budget": 65534})
          for backends in (4, 32)),
    ],
    "Both guards on": [
        Row("nat-guards", "nat, guards", settings=GUARDS, target=Target("nat", 1.02)),
        Row("fast-guards", "stateless-nat, fast-path, guards", mode=STATELESS,
            fast=True, settings=GUARDS, target=Target("fast", 1.02)),
        Row("initial", "nat, a repeated Initial", packet="initial", rule="pinned",
            target=Target("nat")),
        Row("initial-guards", "nat, a repeated Initial, guards", packet="initial",
            rule="pinned", settings=GUARDS, target=Target("initial")),
    ],
    "Many backends": [
        Row("nat-1000", "nat, plaintext, 1,000 backends", layout="plaintext", backends=1000,
            target=Target("nat-plaintext")),
        Row("nat-10000", "nat, plaintext, 10,000 backends", layout="plaintext", backends=10000,
            target=Target("nat-1000", 1.05)),
    ],
}

ROWS = {row.name: row for rows in SECTIONS.values() for row in rows}
