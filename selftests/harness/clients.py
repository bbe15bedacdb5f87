# SPDX-License-Identifier: GPL-2.0-only
"""Other people's HTTP clients, and making them move."""

import functools
import itertools
import json
import os
import re
import signal
from pathlib import Path

from . import linux
from .checks import PATIENCE, expect
from .host import endpoint
from .network import FAMILIES
from .paths import TOP
from .servers import DOWNLOAD, DOWNLOAD_SIZE, certificate, download_body

QUIC_GO_CLIENT = TOP / "selftests/quic-go-client/quic-go-client"
TRUST_STORE = "/etc/ssl/certs/ca-certificates.crt"
TOP_BIT = 0x8000
# forgetful_nat() leaves a port dead once it has been used.
_fresh_ports = itertools.count(TOP_BIT + 10000)
MOVES = {"migrate": [], "rebind": ["--nat-rebinding"]}


@functools.cache
def _shrink_trust_store():
    """In the scenario's own mount namespace. Parsing it is half of gtlsclient's work."""
    if os.path.exists(TRUST_STORE):
        linux.mount(str(certificate()[0]), TRUST_STORE, None, linux.MS_BIND, None)


def gtlsclient(net, server, *options, stay=False):
    _shrink_trust_store()
    return net.client.spawn("gtlsclient", "--no-quic-dump", "--no-http-dump", "--no-pmtud",
                            "--groups=-GROUP-ALL:+GROUP-X25519", f"--handshake-timeout={PATIENCE}s",
                            *([] if stay else ["--exit-on-all-streams-close"]),
                            f"--timeout={PATIENCE}s", *options,
                            *server, "https://qlb.test/")


def gtlsclient_log(process):
    """Wait for a page to be fetched. gtlsclient's exit status does not tell."""
    process.wait(3 * PATIENCE)
    log = process.output()
    assert "[:status: 200]" in log, f"gtlsclient got no page: {log[-600:]}"
    return log


def header(log, name):
    return re.search(rf"\[{name}: (.*)\]", log)[1]


def gtlsclient_moves(net, server, *options):
    return gtlsclient(net, server, "--change-local-addr=10ms", "--delay-stream=20ms", *options,
                      stay=True)


def expect_moved(process):
    """Return the log of a client that changed its port, and then got its page.

    When it migrates it keeps its old port open, and quic-go answers there until it has validated
    the new one. So the new path must be seen to work too.
    """
    process.wait_for_output(r"(?s)\[:status: 200\].*headers ended", 3 * PATIENCE)
    moved = re.search(r"Local address is now (\S+)", process.output())
    assert moved and moved.start() < process.output().index("[:status"), "gtlsclient did not move"
    if "--nat-rebinding" in process.args:
        before_page = process.output().partition("[:status")[0]
        expect(re.findall(r"Received packet: local=(\S+)", before_page)[-1], moved[1],
               "where the page arrived")
    else:
        process.wait_for_output(rf"Path validation .*local:{re.escape(moved[1])}.* succeeded")
    process.stop(signal.SIGINT)
    return process.output()


def roam_with_gtlsclient(net, move, count):
    """Return the backend of each connection."""
    owners = []
    while len(owners) < count:
        # No port is used twice. On one that was just in use, a wrong backend's reset gets through.
        lowest = 20000 + 16 * len(owners)
        net.client.sysctl({"net.ipv4.ip_local_port_range": f"{lowest} {lowest + 63}"})
        batch = [gtlsclient_moves(net, vip, *MOVES[move]) for vip in 2 * [*net.vips.values()]]
        owners += [header(expect_moved(process), "x-backend") for process in batch]
    return owners


def roam_with_aioquic(net, count):
    """Each connection migrates and then rebinds. Preload harness.visitor."""
    from .visitor import Visitor

    for family in itertools.islice(itertools.cycle(FAMILIES), count):
        visitor = Visitor(net, net.client_address(0, family), net.vips[family])
        owner = visitor.get()["x-backend"]
        visitor.migrate(net.client_address(1, family))
        expect(visitor.get()["x-backend"], owner, "after a migration")
        visitor.rebind()
        expect(visitor.get()["x-backend"], owner, "after a rebinding")
        visitor.close()


def curl(server, path, *options):
    """Return a command line that checks the certificate."""
    return ["curl", "--silent", "--show-error", "--fail", "--cacert", certificate()[0],
            "--connect-to", f"::{endpoint(server)}", *options, f"https://qlb.test{path}"]


def forgetful_nat(after):
    """For the router. After so many bytes, a client's port loses its top bit, and the old one goes dead."""
    return f"""
    table inet nat {{
        set moved {{ type inet_service; flags dynamic; }}
        chain to_client {{
            type filter hook prerouting priority raw
            iifname "front" udp sport 443 udp dport @moved drop
            iifname "front" udp sport 443 udp dport set udp dport | {TOP_BIT}
        }}
        chain from_client {{
            type filter hook postrouting priority srcnat
            udp dport 443 ct reply bytes > {after} add @moved {{ udp sport }} \\
                udp sport set udp sport & {TOP_BIT - 1}
        }}
    }}"""


def old_ports(net):
    listing = json.loads(net.router.run("nft", "--json", "list set inet nat moved").stdout)
    return listing["nftables"][1]["set"].get("elem", [])


def download_across_port_change(net, count, patience=PATIENCE // 2):
    """Return how many of curl's downloads end whole, over both families, though a NAT changes their port."""
    net.router.nft("table inet nat; delete table inet nat;" + forgetful_nat(DOWNLOAD_SIZE // 4))
    whole, vips = 0, itertools.cycle(net.vips.values())
    for first in range(0, count, 4):
        files = [f"download-{n}" for n in range(first, min(first + 4, count))]
        running = [net.client.spawn(*curl(next(vips), DOWNLOAD, "--http3-only", "--speed-limit", "1",
                                          "--speed-time", str(patience), "--output", file,
                                          "--local-port", str(next(_fresh_ports))))
                   for file in files]
        whole += sum(process.wait(4 * PATIENCE) == 0 and Path(file).read_bytes() == download_body()
                     for process, file in zip(running, files))
    expect(len(old_ports(net)), count, "the connections whose port changed")
    return whole
