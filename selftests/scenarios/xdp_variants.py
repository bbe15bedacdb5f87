# SPDX-License-Identifier: GPL-2.0-only
"""Other topics' scenarios, again with XDP on. network.py has what each then also asserts."""

from harness import registry
from harness.network import XDP_MODES

from . import (choosing, cid_table, connections, counters, forwarding, host_routing, malformed,
               odd_packets, ranges, return_path, search, stale_state, stock_moves)

QUIC = tuple(mode for mode in XDP_MODES if mode != "handoff+xdp")
TRANSLATING = "nat+xdp", "stateless-nat+xdp"
TUNNELS = "ipip+xdp", "gue+xdp"
# A nat flow is served only from its second exchange on, and some scenarios have just one.
UNTRACKED = tuple(mode for mode in QUIC if mode != "nat+xdp")


def again(function, modes, *regular, needs=()):
    registry.again(__name__, function, modes, *regular, needs=["ethtool", *needs])


again(choosing.server_id, XDP_MODES, "nat+xdp")
again(choosing.unknown_id, QUIC)
again(choosing.pins, UNTRACKED, "direct+xdp")
again(choosing.drain, QUIC)
again(cid_table.learning, ("stateless-nat+xdp", "ipip+xdp"))
again(cid_table.publishing, ("direct+xdp",))
again(counters.both_ways, QUIC)
again(forwarding.headers, QUIC)
again(forwarding.mixed_families, TUNNELS)
again(forwarding.forwarding_off, QUIC)
again(host_routing.dead_next_hop, ("stateless-nat+xdp", *TUNNELS))
again(host_routing.ipv6_gateway, TRANSLATING + TUNNELS, "stateless-nat+xdp")
again(host_routing.both_links_in_a_vrf, QUIC)
again(host_routing.route_leaked_into_a_vrf, QUIC)
again(host_routing.replies_follow_a_rule_for_the_vip, TRANSLATING)
again(host_routing.no_redirects_on_one_link, QUIC)
again(host_routing.forged_source, UNTRACKED)
again(host_routing.fast_through_br_netfilter, ("stateless-nat+xdp",))
again(host_routing.device_of_a_cached_route_is_removed, ("direct+xdp",))
again(malformed.packets, ("stateless-nat+xdp", "gue+xdp"))
again(odd_packets.delivered, ("stateless-nat+xdp",))
again(ranges.keep_the_port, ("stateless-nat+xdp", "direct+xdp", "gue+xdp"))
again(return_path.icmp, UNTRACKED)
again(stale_state.readdressing, TRANSLATING)
again(search.migration, TRANSLATING, needs=["nft"])
again(connections.migration, QUIC, "nat+xdp", "gue+xdp")
again(connections.rebinding_nat, TRANSLATING, needs=["nft", "conntrack"])
again(connections.drain_add_remove, QUIC)
again(connections.smaller_mtu, QUIC)
again(connections.key_rotation, ("nat+xdp", "ipip+xdp"))
again(stock_moves.sample, ("masquerade+xdp", "stateless-nat+xdp"), needs=["nginx", "nft"])
