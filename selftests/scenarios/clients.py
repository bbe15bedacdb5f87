# SPDX-License-Identifier: GPL-2.0-only
"""Other people's clients, and every way in which QUIC can open a connection."""

import itertools
import re

from harness import FAMILIES, Network, expect, note, scenario, wait_for
from harness.checks import PATIENCE
from harness.clients import curl, gtlsclient, gtlsclient_log, header
from harness.crowd import QUIC_MODES, Crowd
from harness.family import traffic
from harness.servers import DOWNLOAD, download_body, serve, total

MOVES = {"migrate": [], "rebind": ["--nat-rebinding"]}
AIOQUIC = ["harness.visitor"]
GOAWAY = 0x07


def gtlsclient_moves(net, server, *options):
    return gtlsclient(net, server, "--change-local-addr=10ms", "--delay-stream=20ms", *options)


def expect_moved(process):
    """Return the log of a client that changed its port, and then got its page there."""
    log = gtlsclient_log(process)
    moved = re.search(r"Local address is now (\S+)", log)
    assert moved, "gtlsclient did not move"
    expect(re.findall(r"Received packet: local=(\S+)", log[:log.index("[:status")])[-1], moved[1],
           "where the page arrived")
    return log


@scenario(move=MOVES, needs=["gtlsclient"], timeout=300, extended={"move": ("rebind",)})
def gtlsclient_100(move):
    net = Network()
    serve(net)
    net.apply()
    owners = []
    for _ in range(25):
        batch = [gtlsclient_moves(net, vip, *MOVES[move]) for vip in 2 * [*net.vips.values()]]
        owners += [header(expect_moved(process), "x-backend") for process in batch]
    expect(set(owners), {"be1", "be2", "be3"})
    note(f"gtlsclient: {len(owners)} of 100 survive ({move})")


def roam_with_aioquic(net, count):
    from harness.visitor import Visitor

    for family in itertools.islice(itertools.cycle(FAMILIES), count):
        visitor = Visitor(net, net.client_address(0, family), net.vips[family])
        owner = visitor.get()["x-backend"]
        visitor.migrate(net.client_address(1, family))
        expect(visitor.get()["x-backend"], owner, "after a migration")
        visitor.rebind()
        expect(visitor.get()["x-backend"], owner, "after a rebinding")
        visitor.close()


@scenario(preload=AIOQUIC, timeout=300)
def aioquic_100():
    net = Network()
    serve(net)
    net.apply()
    roam_with_aioquic(net, 100)
    note("aioquic: 100 of 100 survive a migration, and then a rebinding")


def check_curl(net, vip):
    result = net.client.run(*curl(vip, DOWNLOAD, "--http3-only", "--output", "page",
                                  "--write-out", "%{http_version}"))
    with open("page", "rb") as page:
        expect((result.stdout, page.read() == download_body()), ("3", True), "curl")


def check_version_2(net, vip):
    log = expect_moved(gtlsclient_moves(net, vip, "--version=v2"))
    assert re.search(r"pkt rx .*version=0x6b3343cf type=Handshake", log), "not QUIC v2"


def check_early_data(net, vip):
    options = [f"--session-file={vip[0]}.session", f"--tp-file={vip[0]}.parameters"]
    gtlsclient_log(gtlsclient(net, vip, "--wait-for-ticket", *options))
    expect(header(gtlsclient_log(gtlsclient(net, vip, *options)), "x-early-data"), "1", "0-RTT")


def check_split_client_hello(net, family):
    """The pool changes between the halves, so that the hash would part them."""
    from harness.visitor import Visitor

    def received():
        return {name: traffic(backend)["in-packets"]
                for name, backend in net.lb.qlb.backends().items()}

    visitor = Visitor(net, net.client_address(2, family), net.vips[family],
                      alpn=["h3", *(str(n) * 200 for n in range(6))])
    first, second = visitor.flight()
    before = received()
    visitor.socket.sendto(*first)
    owner, = wait_for(lambda: [name for name, n in received().items() if n > before[name]],
                      "the first half")
    net.lb.qlbadm("backend", "drain", "web", owner)
    visitor.socket.sendto(*second)
    expect(visitor.get()["x-backend"], owner, "a split ClientHello")
    visitor.close()
    net.lb.qlbadm("backend", "enable", "web", owner)


@scenario(mode=QUIC_MODES, needs=["gtlsclient", "curl"], preload=AIOQUIC,
          extended={"mode": ("stateless-nat", "direct", "ipip")})
def handshakes(mode):
    net = Network(mode)
    serve(net)
    net.apply()
    for family in FAMILIES:
        check_split_client_hello(net, family)
    for vip in net.vips.values():
        check_curl(net, vip)
        check_version_2(net, vip)
        check_early_data(net, vip)
    roam_with_aioquic(net, 2)


@scenario(mode=QUIC_MODES, needs=["nft"], extended={"mode": ("stateless-nat", "direct", "ipip")})
def retry_and_grease(mode):
    """ngtcp2 clears the fixed bit on half of its connections."""
    def greased():
        crowd.connect(6).expect_alive("a Retry").migrate().expect_alive("a migration")
        return "packets 0 " not in net.router.nft("list table inet watch")

    net = Network(mode)
    net.router.nft("""table inet watch { chain greased {
        type filter hook prerouting priority 0; udp dport 443 @th,64,2 0 counter;
    }; }""")
    serve(net, retry=True)
    net.apply()
    crowd = Crowd(net)
    wait_for(greased, "a client to grease the fixed bit", 60)
    assert total(net.backends, "retries") >= 6


@scenario(preload=AIOQUIC)
def goaway():
    """On SIGTERM the example server says GOAWAY, finishes what it has begun, and exits."""
    from harness.visitor import Visitor

    net = Network(backends=1)
    serve(net)
    net.apply()
    server = net.backends[0].server.process
    visitor = Visitor(net, net.client_address(0), net.vip)
    visitor.get()
    settings = visitor.control_stream
    download = visitor.request(DOWNLOAD)
    visitor.run_until(lambda: download in visitor.responses, "the download to begin")

    server.terminate()
    visitor.run_until(lambda: visitor.control_stream != settings, "GOAWAY")
    expect(visitor.control_stream.removeprefix(settings), bytes([GOAWAY, 1, download + 4]))
    visitor.response(download)
    visitor.close()
    expect(server.wait(PATIENCE), 0, "the server's status")
