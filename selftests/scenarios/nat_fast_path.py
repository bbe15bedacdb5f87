# SPDX-License-Identifier: GPL-2.0-only
"""nat with fast-path skips the rest of netfilter for an assured flow, and obeys its entry."""

import json
import re

from harness import Rig, expect, scenario, udp, wait_for
from harness.network import MASQUERADE
from harness.registry import again
from harness.tcp import TcpServers, exchange

from . import choosing, connections, forwarding, ranges, return_path, search, source_nat, stale_state

DOORS = "nat+fast", "nat+xdp"
COUNTING = """
    table inet firewall {
        counter seen { }
        chain forward {
            type filter hook forward priority filter
            meta l4proto { udp, tcp } counter name seen
        }
    }"""


def counting_rig(mode, **settings):
    rig = Rig(mode, backends=1, applied=False)
    rig.lb.nft(COUNTING)
    rig.apply(handshake_timeout="600s", **settings)
    return rig


def seen_by_firewall(rig, action):
    def count():
        listing = rig.lb.run("nft", "-j", "list", "counter", "inet", "firewall", "seen").stdout
        return json.loads(listing)["nftables"][1]["counter"]["packets"]

    before = count()
    action()
    return count() - before


def talk(rig, client, rounds=1):
    """Return the address by which the backend last saw the client."""
    for _ in range(rounds):
        arrival = rig.deliver(client, rig.short(rig.backends[0]))
        rig.answer(arrival, client)
    return arrival.source


def entry_of(rig, client):
    entry, = rig.conntrack("-f", rig.family, "-p", "udp", "-s", udp.name(client)[0])
    return entry


@scenario(mode=DOORS, core={"mode": DOORS[:1]}, needs=["nft", "conntrack", "ethtool"])
def follows_its_entry(mode):
    rig = counting_rig(mode, flow_timeout="600s")
    rig.lb.nft(MASQUERADE)
    rig.lb.sysctl({"net.netfilter.nf_conntrack_acct": 1})
    for family in rig.families():
        client = rig.socket()
        # The request that follows the first reply is the last to take the normal path.
        expect(seen_by_firewall(rig, lambda: talk(rig, client, 2)), 3, "a new flow's packets")
        source = talk(rig, client)
        expect(source[0], rig.lb.back_addr[family], "the client's address at the backend")
        expect(seen_by_firewall(rig, lambda: expect(talk(rig, client, 3), source)), 0,
               "an assured flow's packets")
        expect(re.findall(r"packets=(\d+)", entry_of(rig, client)), ["6", "6"], "the accounts")

        rig.lb.run("conntrack", "-D", "-f", family, "-s", udp.name(client)[0])
        expect(seen_by_firewall(rig, lambda: talk(rig, client, 3)), 3, "packets after a deletion")


@scenario(mode=DOORS, extended=True, needs=["nft", "conntrack", "ethtool"])
def either_side_keeps_it_fresh(mode):
    def seconds_left():
        return int(entry_of(rig, client).split()[2])

    rig = counting_rig(mode, flow_timeout="600s")
    client, backend = rig.socket(), rig.backends[0]
    talk(rig, client, 2)
    arrival = rig.deliver(client, rig.short(backend))
    for send in lambda: rig.answer(arrival, client), lambda: rig.deliver(client, rig.short(backend)):
        aged = wait_for(lambda: (left := seconds_left()) < 596 and left, "the entry to age")
        expect(seen_by_firewall(rig, send), 0, "packets")
        assert seconds_left() > aged


@scenario(mode=DOORS, extended={"mode": DOORS[1:]}, needs=["nft", "conntrack", "ethtool"])
def what_stays_on_the_normal_path(mode):
    """TCP, and any flow whose route a mark may choose."""
    rig = counting_rig(mode)
    rig.apply(listen_tcp=rig.service["listen"])
    connection = TcpServers(rig).connect()
    exchange(connection)
    assert seen_by_firewall(rig, lambda: exchange(connection)) >= 2

    client = rig.socket()
    talk(rig, client, 2)
    rig.lb.ip("rule add from 10.9.9.9 lookup 9")
    expect(seen_by_firewall(rig, lambda: talk(rig, client)), 0, "packets under a rule for sources")
    rig.lb.ip("rule add fwmark 7 lookup 9")
    wait_for(lambda: seen_by_firewall(rig, lambda: talk(rig, client)) == 2, "the normal path")


@scenario(mode=DOORS, extended={"mode": DOORS[:1]}, needs=["nft", "ethtool"])
def source_nat_and_a_range(mode):
    rig = counting_rig(mode, source_nat=True)
    rig.apply(listen=ranges.ranges(ranges.vips(rig)))
    source_nat.cut_the_way_back(rig)
    for family in rig.families():
        client = rig.socket()

        def talk_at_4321():
            return ranges.exchange_at(rig, rig.backends[0], 4321, client)

        source, = {talk_at_4321() for _ in range(2)}
        expect(source[0], rig.lb.back_addr[family], "the client's address at the backend")
        with rig.counts({"xdp.served": 2 * mode.endswith("xdp")}, others=True):
            expect(seen_by_firewall(rig, lambda: expect(talk_at_4321(), source)), 0, "packets")


again(__name__, forwarding.headers, DOORS[:1], *DOORS[:1], needs=["ethtool"])
for other in (choosing.server_id, forwarding.batches, return_path.icmp, stale_state.readdressing,
              search.migration, connections.migration, connections.smaller_mtu):
    again(__name__, other, DOORS[:1], needs=["nft", "ethtool"])
