# SPDX-License-Identifier: GPL-2.0-only
"""Other people's clients, and every way in which QUIC can open a connection."""

import re
import signal
import time

from harness import FAMILIES, Network, expect, note, scenario, wait_for
from harness.checks import PATIENCE
from harness.clients import (MOVES, curl, expect_moved, gtlsclient, gtlsclient_log,
                             gtlsclient_moves, header, roam_with_aioquic, roam_with_gtlsclient)
from harness.crowd import QUIC_MODES, Crowd, repeating
from harness.family import traffic
from harness.servers import DOWNLOAD, download_body, serve, total

AIOQUIC = ["harness.visitor"]
GOAWAY = 0x07
H3_FRAME_UNEXPECTED = 0x105


@scenario(move=MOVES, needs=["gtlsclient"], timeout=300, extended={"move": ("rebind",)})
def gtlsclient_100(move):
    net = Network()
    serve(net)
    net.apply()
    owners = roam_with_gtlsclient(net, move, 100)
    expect(set(owners), {"be1", "be2", "be3"})
    note(f"gtlsclient: {len(owners)} of 100 survive ({move})")


@scenario(preload=AIOQUIC, extended=True, timeout=300)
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


@scenario(moves=[6, 60], extended={"moves": [60]}, timeout=180)
def restless(moves):
    """Rebindings and migrations in quick turns, with no balancer, trip ngtcp2 1.11.

    They do so if a migration is interrupted for longer than a probe timeout, and unless the
    server allows for it as the example does.
    """
    def interrupt():
        time.sleep(0.015)
        server.send_signal(signal.SIGSTOP)
        time.sleep(0.06)
        server.send_signal(signal.SIGCONT)

    net = Network(backends=1)
    serve(net)
    server = net.backends[0].server.process
    crowd = Crowd(net).connect(12, net.backends[0].listens)
    with repeating(interrupt):
        for _ in range(moves // 2):
            crowd.migrate().rebind()
    crowd.expect_alive(f"{moves} moves")


@scenario(preload=AIOQUIC)
def repeated_close():
    """The example server tells a client that missed its CONNECTION_CLOSE again."""
    from harness.visitor import Visitor

    net = Network(backends=1)
    serve(net)
    server = net.backends[0].server.process
    visitor = Visitor(net, net.client_address(0), net.backends[0].listen)
    visitor.get()
    # HTTP/3 forbids a request that begins with a DATA frame.
    visitor.quic.send_stream_data(visitor.quic.get_next_available_stream_id(), bytes(100))
    mistake = wait_for(visitor.flight, "aioquic to send")[0]
    server.send_signal(signal.SIGSTOP)
    for _ in range(2):
        visitor.socket.sendto(*mistake)
    server.send_signal(signal.SIGCONT)
    answers = []
    while (answer := visitor.socket.recv(2048)) not in answers:
        answers.append(answer)
    visitor.quic.receive_datagram(answer, visitor.peer, time.monotonic())
    expect(visitor.quic._close_event.error_code, H3_FRAME_UNEXPECTED, "the repeated packet's error")
