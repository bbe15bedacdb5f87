# SPDX-License-Identifier: GPL-2.0-only
"""Flows that have a conntrack entry in the default zone, from a DNAT rule or from conntrackd."""

from harness import Rig, endpoint, expect, scenario, udp, wire
from harness.network import BACKEND_PORT
from harness.tcp import TcpServers, exchange, send

from .handover import expect_kept, open_flow


def dnat_rule(backend, masquerade):
    return f"""
        table inet old {{
            chain prerouting {{
                type nat hook prerouting priority dstnat
                meta l4proto {{ tcp, udp }} th dport 443 dnat ip to {endpoint(backend.listens["ipv4"])}
                meta l4proto {{ tcp, udp }} th dport 443 dnat ip6 to {endpoint(backend.listens["ipv6"])}
            }}
            chain postrouting {{
                type nat hook postrouting priority srcnat
                {'oifname "back" masquerade fully-random' * masquerade}
            }}
        }}"""


@scenario(source=("masquerade", "own"), extended={"source": ("own",)})
def dnat(source):
    """The rule's backend is draining, so the hash would keep none of its connections."""
    rig = Rig(applied=False)
    owner = rig.backends[0]
    rig.lb.nft(dnat_rule(owner, source == "masquerade"))
    servers, flows, connections = TcpServers(rig), [], []
    for _ in rig.families():
        flows += [open_flow(rig), open_flow(rig), open_flow(rig)._replace(cid=rig.cid(owner))]
        connections += [servers.connect(source_kept=False) for _ in range(2)]
    for connection in connections:
        exchange(connection)

    owner.config["state"] = "draining"
    rig.apply(listen_tcp=rig.service["listen"], source_nat=source == "masquerade", owner_search=False)
    rig.lb.nft("delete table inet old")
    with rig.counts({"events.flow-adopted": 10}, others=True):
        for number, flow in enumerate(flows):
            expect_kept(rig, flow, backend_first=number % 3 == 1)
        for connection in connections[::2]:
            send(connection.server, connection.client)
        for connection in connections:
            exchange(connection, 50000)


@scenario(needs=["conntrack"], extended=True)
def what_outranks():
    def leave_entry(backend, source=None, status="SEEN_REPLY,ASSURED", client=None):
        client = client or rig.socket()
        (host, port), server = udp.name(client), endpoint(backend.listen)
        rig.lb.run("conntrack", "-I", "-p", "udp", "-t", 600, "-u", status, "-s", host, "--sport", port,
                   "-d", rig.vip[0], "--dport", rig.vip[1], "--dst-nat", server,
                   *(["--src-nat", endpoint(source)] if source else []))
        return client

    def arrival(client, datagram=None):
        found = rig.deliver(client, datagram or wire.short())
        rig.answer(found, client)
        return found

    rig = Rig(backends=3, applied=False)
    draining, disabled, active = rig.backends
    draining.config["state"], disabled.config["state"] = "draining", "disabled"
    rig.apply(source_nat=True, owner_search=False)
    own = rig.lb.back_addr["ipv4"], BACKEND_PORT + 1

    found = arrival(leave_entry(draining, own))
    expect((found.backend, found.source), (draining, own), "an adopted flow")
    found = arrival(leave_entry(draining, ("10.0.0.2", 5000)))
    expect((found.backend, found.source[0]), (draining, own[0]), "one with another balancer's source")

    expect(arrival(leave_entry(disabled)).backend, active, "after an entry for a disabled backend")
    expect(arrival(leave_entry(draining, status="UNSET")).backend, active, "after an unanswered one")
    expect(arrival(leave_entry(draining), rig.short(active)).backend, active, "a routable CID's backend")
    expect(arrival(leave_entry(draining), wire.initial()).backend, active, "a new connection's")
    flow = open_flow(rig)
    leave_entry(draining, client=flow.client)
    expect_kept(rig, flow)
