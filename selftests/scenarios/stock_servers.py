# SPDX-License-Identifier: GPL-2.0-only
"""Unmodified nginx and Caddy, with the files of examples/stock-servers, in one service."""

import subprocess

from harness import Network, expect, scenario
from harness.clients import curl
from harness.crowd import Crowd, repeating
from harness.servers import (DOWNLOAD, download_body, serve, serve_caddy, serve_nginx,
                             wait_for_ports)


def stock_fleet():
    """be1 is nginx and be2 Caddy; be3 and be4 mint CIDs, and are not in the pool yet."""
    net = Network(backends=4)
    serve_nginx(net.backends[0])
    serve_caddy(net.backends[1])
    serve(net, net.backends[2:])
    wait_for_ports(net.backends[:2])
    net.service["backends"] = {backend.name: backend.config for backend in net.backends[:2]}
    # Caddy's CIDs have four bytes, which serve as well to tell nginx's apart.
    net.apply(listen_tcp=net.service["listen"], cid_table={"length": 4, "learn": True})
    return net


def set_states(net, **states):
    for name, state in states.items():
        net.service["backends"][name]["state"] = state
    net.apply()


def start_http2_download(net, vip):
    """Return a curl that has stalled, since nothing reads its output."""
    process = net.client.spawn(*curl(vip, DOWNLOAD, "--http2", "--dump-header", "/dev/stderr"),
                               stdout=subprocess.PIPE, pipesize=4096)
    assert process.stdout.peek(1), "curl got nothing"
    return process


@scenario(needs=["nginx", "caddy", "curl"], timeout=180)
def downloads():
    net = stock_fleet()
    net.client.sysctl({"net.ipv4.tcp_rmem": "4096 16384 16384"})
    crowd = Crowd(net).connect_to_all(12, ["be1", "be2"]).start_download()
    curls = []
    for vip, (owner, other) in zip(net.vips.values(), (("be1", "be2"), ("be2", "be1"))):
        set_states(net, **{owner: "active", other: "draining"})
        curls.append((owner, start_http2_download(net, vip)))
        expect(net.client.run(*curl(vip, "/", "--http3-only")).stdout, f"{owner}\n")

    net.service["backends"]["be3"] = net.backends[2].config
    set_states(net, be1="draining", be2="draining")
    crowd.finish_download()
    for owner, process in curls:
        assert process.stdout.read() == download_body(), f"the HTTP/2 download from {owner}"
        expect(process.wait(), 0, "curl's status")
        for line in "HTTP/2 200", f"x-backend: {owner}", 'alt-svc: h3=":443"':
            assert line in process.output(), process.output()

    crowd.start_download().finish_download(move="rebind")
    assert net.lb.qlb.counters()["routed.learned"] >= 12


@scenario(needs=["nginx", "caddy"], extended=True, timeout=180)
def replacing_the_fleet():
    net = stock_fleet()
    load, slow = Crowd(net), Crowd(net)
    with repeating(lambda: load.connect(4).download()) as another_round:
        for old, new in zip(net.backends[:2], net.backends[2:]):
            slow.connect_to_all(6, [old]).start_download()
            net.service["backends"][new.name] = new.config
            set_states(net, **{old.name: "draining"})
            another_round()
            slow.finish_download().close()
            net.lb.qlbadm("backend", "drain", "web", old, "--wait", "--quiet-for", "2s",
                          "--timeout", "60s")
            del net.service["backends"][old.name]
            net.apply()
            old.server.terminate()
        another_round()

    net.apply(cid_table=None, unknown_id="drop")
    slow.connect_to_all(12, ["be3", "be4"]).migrate().expect_alive("a migration")
