# SPDX-License-Identifier: GPL-2.0-only
"""Importing keepalived's file, and replacing a running keepalived as the manual says."""

import http.client
import itertools
import os
import re
import ssl
import subprocess
import threading
from collections import Counter
from pathlib import Path

import yaml

from harness import QLBADM, TOP, Host, Network, expect, load_modules, note, scenario, wait_for
from harness.admin import write_file
from harness.checks import PATIENCE
from harness.crowd import Crowd
from harness.daemon import QLBD, await_verdicts
from harness.servers import certificate, serve

from .exposure import NO_FORWARDING
from .first_deployment import prepare_programs

WEB = """\
! The web servers
global_defs {
    router_id lb1
}
vrrp_instance outside {
    authentication { auth_pass it's }
    virtual_ipaddress {
        198.51.100.1
    }
}
virtual_server 198.51.100.1 443 {
    lb_algo wlc     # IPVS's default
    lb_kind NAT
    protocol TCP
    delay_loop 6
    virtualhost www.example.org
    sorry_server 10.0.0.19 8443
    real_server 10.0.0.11 8443 {
        weight 3
        CHECKS
    }
    real_server 10.0.0.12 8443
    {
        CHECKS
    }
}
""".replace("CHECKS", """SSL_GET {
            url {
                path "/up#1"
                status_code 200 301-302
                status_code 303
                regex "all is well"
            }
            url {
                path /logo
                digest 0123456789ABCDEF0123456789abcdef
                virtualhost static.example.org:8443
            }
            connect_timeout 2.5
            nb_get_retry 3
        }
        TCP_CHECK {
            connect_port 22
            retry 3
        }""")
IMPORTED_WEB = {"tcp-198.51.100.1-443": {
    "listen-tcp": ["198.51.100.1:443"], "placement": "least-connections",
    "backends": {"be-10.0.0.11": {"address": ["10.0.0.11:8443"], "weight": 3},
                 "be-10.0.0.12": {"address": ["10.0.0.12:8443"]},
                 "be-10.0.0.19": {"address": ["10.0.0.19:8443"], "backup": True}}}}
WEB_CHECKS = {"tcp-198.51.100.1-443": {
    "check": [{"check": "https", "timeout": "2500ms", "sni": "www.example.org", "path": "/up#1",
               "status": [200, "301-303"], "body": "all is well"},
              {"check": "https", "timeout": "2500ms", "sni": "static.example.org", "path": "/logo",
               "status": ["200-299"], "body-md5": 2 * "0123456789abcdef"},
              {"check": "tcp", "timeout": "5s", "port": 22}],
    "interval": "6s", "retry-interval": "1s", "fall": 4, "rise": 1, "check-backups": False}}


def virtual(*lines, at="198.51.100.9 80", protocol="TCP"):
    """Its own lines begin with the third."""
    return "\n".join((f"virtual_server {at} {{", f"protocol {protocol}", *lines, "}\n"))


def real(*lines, at="10.0.0.21 80"):
    return "\n".join((f"real_server {at} {{", *lines, "}"))


def get(*lines):
    return "\n".join(("HTTP_GET { url {", "path /", *lines, "} }"))


def run_import(text, *flags, path="k.conf"):
    Path("checks.yaml").unlink(missing_ok=True)
    return subprocess.run([QLBADM, "import", "keepalived", write_file(text, path), "--checks",
                           "checks.yaml", *flags], capture_output=True, text=True, timeout=60)


def imported(text, *flags, status=0, **options):
    """Return the services, their checks, which qlbd has accepted, and the warnings."""
    result = run_import(text, *flags, **options)
    expect(result.returncode, status, f"the status for {text!r:.300}, after {result.stderr!r}")
    subprocess.run([QLBD, "--check", "--config", "checks.yaml"], check=True)
    return (yaml.safe_load(result.stdout)["services"],
            yaml.safe_load(Path("checks.yaml").read_text())["services"], result.stderr.splitlines())


def expect_warnings(warnings, *due):
    for phrase in due:
        assert any(re.search(phrase, line) for line in warnings), (phrase, warnings)
    expect(len(warnings), len(due), f"the number of {warnings}")


def expect_refused(text, pattern, **options):
    result = run_import(text, **options)
    expect((result.returncode, result.stdout, os.path.exists("checks.yaml")), (1, "", False),
           f"the status, the output and the file of checks for {text!r:.300}")
    assert re.search(pattern, result.stderr.splitlines()[-1]), (text[:300], pattern, result.stderr[-999:])


@scenario()
def import_file():
    for text in WEB, "\ufeff" + WEB.replace("\n", " \r\n\r\n"), WEB.replace("    ", "\t").rstrip():
        expect(imported(text), (IMPORTED_WEB, WEB_CHECKS, []))
    host = Host("lb")
    result = host.qlbadm("import", "keepalived", "-", input=WEB)
    assert "--checks FILE" in result.stderr, result.stderr
    assert host.qlbadm_json("apply", "--check", "-", input=result.stdout)["kernel-checked"]


@scenario(extended=True)
def import_services():
    services, checks, warnings = imported(
        virtual("lvs_method TUN type gue port 6080", "lvs_sched sed", "weight 5",
                real(at="10.0.0.21"), real("weight 0", at="fd00::22"), at="group both") +
        "virtual_server_group both {\n198.51.100.255-198.51.101.0 80\n2001:db8::9-a 81\n192.0.2.2/31 82\n}\n")
    expect(sorted(service["listen-tcp"][0] for service in services.values()),
           ["192.0.2.2:82", "192.0.2.3:82", "198.51.100.255:80", "198.51.101.0:80", "[2001:db8::9]:81",
            "[2001:db8::a]:81"])
    expect(services["tcp-2001:db8::a-81"], {
        "listen-tcp": ["[2001:db8::a]:81"], "mode": "gue", "placement": "least-connections",
        "backends": {"be-10.0.0.21": {"address": ["10.0.0.21:6080"], "weight": 5},
                     "be-fd00::22": {"address": ["[fd00::22]:6080"], "weight": 0}}})
    expect(checks, dict.fromkeys(services, {"check": "none"}))
    expect_warnings(warnings, *6 * ["k.conf:1: .*scheduler sed"])

    for lines, settings in (
            (["lb_algo rr"], {}),
            (["lb_algo lc", "persistence_timeout 0"], {"placement": "least-connections"}),
            (["lb_algo wlc", "persistence_timeout"], {"affinity": "address"}),
            (["lb_algo rr", "persistence_granularity 255.255.255.255"], {"affinity": "address"}),
            (["lb_algo mh", "sh-port"], {"affinity": "address"}),
            (["lb_algo mh", "mh-port"], {}),
            (["lb_algo rr", "lb_kind NAT", "lvs_method DR"], {"mode": "direct"}),
            (["lb_algo rr", "lb_kind TUN"], {"mode": "ipip"})):
        service, = imported(virtual(*lines, real()))[0].values()
        expect({key: service[key] for key in service if key not in ("listen-tcp", "backends")}, settings, lines)

    # keepalived's default protocol is UDP, so these two are twins.
    services, checks, warnings = imported(
        virtual("lb_kind DR", "sorry_server 127.0.0.1", real(get(), at="10.0.0.21 443"), at="198.51.100.9 443") +
        "virtual_server 198.51.100.9 443 {\nlb_kind DR\nsorry_server 127.0.0.1\nnat_mask 255.0.0.0\n" +
        real("UDP_CHECK { }", "notify_down /bin/true", at="10.0.0.21") + "\n}")
    expect(services, {"quic-198.51.100.9-443": {
        "listen": ["198.51.100.9:443"], "listen-tcp": ["198.51.100.9:443"], "mode": "direct",
        "placement": "least-connections",
        "backends": {"be-10.0.0.21": {"address": ["10.0.0.21"]},
                     "be-127.0.0.1": {"address": ["198.51.100.9"], "backup": True}}}})
    expect([check["check"] for check in checks["quic-198.51.100.9-443"]["check"]], ["quic", "http"])
    expect_warnings(warnings, ":11: .*means UDP", ':14: "nat_mask" is no keyword', ":16: UDP_CHECK becomes",
                    ":17: notify_down is dropped")


@scenario(extended=True)
def import_checks():
    def checks_of(*lines):
        _, checks, warnings = imported(virtual(*lines))
        return checks["tcp-198.51.100.9-80"], warnings

    def script(number, port):
        return real("MISC_CHECK {", f"misc_path \"/bin/ask 10.0.0.{number}:{port} 110.0.0.1 'a b' c\\ d\"",
                    "}", at=f"10.0.0.{number} {port}")

    usual = {"interval": "60s", "rise": 1}
    for port, word in (80, "{address}:80"), (81, "{address}:{port}"):
        check, warnings = checks_of(script(1, 80), script(2, port))
        expect(check, usual | {"check": "command", "timeout": "60s", "fall": 1,
                               "command": ["/bin/ask", word, "110.0.0.1", "a b", "c d"]})
        expect_warnings(warnings, "k.conf:5: .*without privilege")

    tcp = usual | {"check": "tcp", "timeout": "5s", "retry-interval": "1s", "fall": 2}
    expect(checks_of(real("TCP_CHECK {}"), real("TCP_CHECK {}", at="10.0.0.22 81")), (tcp, []))
    expect(checks_of(real("TCP_CHECK {}"), real("TCP_CHECK { connect_port 80 }", at="10.0.0.22 81")),
           (tcp | {"port": 80}, []))
    # Direct routing keeps the client's port, but the check goes to the one that is written.
    expect(checks_of("lb_kind DR", real("TCP_CHECK {}", at="10.0.0.21 81")), (tcp | {"port": 81}, []))

    check, warnings = checks_of("delay_loop 4", "connect_timeout 9", real("retry 5", "TCP_CHECK {}"),
                                real("TCP_CHECK { delay_loop 0.5 }", at="10.0.0.22 80"))
    expect(check, {"check": "tcp", "timeout": "500ms", "interval": "500ms", "fall": 6, "rise": 1})
    expect_warnings(warnings, ":10: .*run together", ":4: connect_timeout is cut down")


@scenario(extended=True)
def import_preprocessing():
    os.makedirs("a [1]/servers/more")
    write_file("include more/${LAST}.conf\n" + real(at="10.0.0.1"), "a [1]/servers/one.conf")
    write_file(real(at="10.0.0.2"), "a [1]/servers/more/last.conf")
    write_file(real(at="10.0.0.3"), "a [1]/servers/three.inc")
    write_file(real(at="10.0.0.4"), "a [1]/servers/script.conf")
    os.chmod("a [1]/servers/script.conf", 0o755)
    text = ("$LAST=last\n$NET=10.0.${THIRD}\n$THIRD=1\n@lb1 $WEIGHT=7\n@^lb1 $WEIGHT=8\n"
            "$SERVER= \\\n  real_server ${NET}.$N { \\\n# a comment\n  weight $WEIGHT \\\n  }\n" +
            virtual("include servers/*.{conf,inc}", "include none/*", "~SEQ(N, 1, 2, 4) $SERVER",
                    "$THIRD=2", "~LST(N, 9) $SERVER", "~SEQx(N, 0x10, 0x11) $SERVER"))
    for name, weight in ("lb1", 7), ("lb2", 8):
        services, _, warnings = imported(text, "--config-id", name, path="a [1]/k.conf")
        expect({name[3:]: backend.get("weight") for name, backend in
                services["tcp-198.51.100.9-80"]["backends"].items()},
               dict.fromkeys(("10.0.0.1", "10.0.0.2", "10.0.0.3")) |
               dict.fromkeys(("10.0.1.1", "10.0.1.3", "10.0.2.9", "10.0.2.10", "10.0.2.11"), weight))
        expect_warnings(warnings, "k.conf:13: .*script.conf is executable", "k.conf:14: no file matches")

    host = os.uname().nodename.partition(".")[0]
    _, checks, warnings = imported(virtual(real(f'@{host} MISC_CHECK {{ misc_path "${{_PWD}}/x a#b" }}')))
    expect(checks["tcp-198.51.100.9-80"]["command"], [f"{os.getcwd()}/x", "a#b"])
    expect_warnings(warnings, f'k.conf:4: .* host "{host}"', "without privilege")


@scenario(extended=True)
def left_out():
    """Each of these would not behave as it did. The service beside it is imported all the same."""
    other = "10.0.0.22 80"
    for text, line, phrase in (
            (virtual(real(), at="fwmark 7"), 1, "no marks"),
            (virtual(real(), at="198.51.100.9"), 1, "every port"),
            (virtual(real(), protocol="UDP"), 1, "--quic-port 80"),
            (virtual(real(), protocol="SCTP"), 1, "SCTP"),
            (virtual("sorry_server 10.0.0.29"), 1, "no real server"),
            (virtual("lb_algo lblc", real()), 1, '"lblc"'),
            (virtual("lb_algo fo", "sorry_server 10.0.0.29", real("weight 2")), 1, "one server at a time"),
            (virtual("persistence_granularity 255.255.255.0", real()), 1, "(persistence_granularity)"),
            (virtual("lb_kind TUN type gre", real()), 1, "GRE"),
            (virtual(real("uthreshold 100")), 3, "uthreshold"),
            (virtual(real(), real("lvs_method DR", at=other)), 5, "has DR while another has NAT"),
            (virtual("quorum 2", "sorry_server 10.0.0.29", real(), real(at=other)), 3, "no quorum"),
            (virtual(real("SMTP_CHECK { host { connect_port 25 } }")), 4, "nothing like SMTP_CHECK"),
            (virtual(real("UDP_CHECK {}")), 4, "no UDP"),
            (virtual(real("TCP_CHECK { connect_ip 10.0.0.99 }")), 4, "connect_ip"),
            (virtual(real("TCP_CHECK {}"), real(at=other)), 6, "other checks"),
            (virtual(real(get("regex a.*b"))), 6, "regular expression"),
            (virtual(real(get("regex down", "regex_no_match"))), 7, "regex_no_match"),
            (virtual(real(*17 * ["TCP_CHECK {}"])), 20, "at most 16"),
            (virtual(real("MISC_CHECK {", "misc_path /bin/x", "misc_dynamic", "}")), 6, "weights"),
            (virtual(real("MISC_CHECK { misc_path x }")), 4, "absolute path")):
        services, checks, (warning, total) = imported(text + WEB, status=3)
        expect((services, checks), (IMPORTED_WEB, WEB_CHECKS), f"what is imported beside {text!r}")
        assert f"k.conf:{line}: " in warning and "left out" in warning and phrase in warning, (text, warning)
        assert "1 of 2" in total, total


@scenario(extended=True, timeout=180)
def import_refusals():
    write_file("\n\nweight heavy\n", "bad.conf")
    write_file(virtual(real()), "twice.conf")
    group = "virtual_server_group g {\n%s\n}\n" + virtual(real(), at="group g")
    for text, pattern in (
            ("global_defs {\n}\n", "k.conf: has no virtual_server"),
            (WEB.encode("utf-16"), "k.conf: .*UTF-16"),
            (WEB.rstrip()[:-1], "k.conf:11: .*never closed"),
            (WEB.replace("}", "", 1), "k.conf:2: .*never closed"),
            (virtual(real()) + "}", "k.conf:6: .*closes no block"),
            (virtual("}", real()), "k.conf:4: real_server cannot stand here"),
            (virtual("real_server 10.0.0.21 80", "weight 1"), "k.conf:3: real_server needs a block"),
            (virtual(real("TCP_CHEK {", "}")), 'k.conf:4: "TCP_CHEK" is not a block'),
            (virtual(real("weight 1,5")), 'k.conf:4: weight "1,5"'),
            (virtual(real("weight")), "k.conf:4: weight needs a value"),
            (virtual(real("weight\u00a02")), "k.conf:4: .*no-break space"),
            (virtual("delay_loop 5s", real()), "k.conf:3: .*number of seconds"),
            (virtual("lb_kind dr", real()), 'k.conf:3: the method "dr"'),
            (virtual("lb_kind TUN type gue", real()), "k.conf:3: .*needs a port"),
            (virtual('virtualhost "a', real()), "k.conf:3: a quote is not closed"),
            (virtual(real(), protocol="QUIC"), 'k.conf:2: protocol "QUIC"'),
            (virtual(real(at="www.example.org 80")), "k.conf:3: .*not an IP address"),
            (virtual(real(at="10.0.0.21:80")), "k.conf:3: .*a space comes between"),
            (virtual(real(at="$UNDEFINED 80")), 'k.conf:3: "\\$UNDEFINED"'),
            (virtual(real(), at="198.51.100.9 65536"), "k.conf:1: .*not a port"),
            (virtual(real(), real()), "k.conf:5: .*on line 3 already"),
            (virtual(real(get("status_code 2xx"))), 'k.conf:6: status_code "2xx"'),
            (virtual(real(get("digest abc"))), 'k.conf:6: digest "abc"'),
            (virtual(real("HTTP_GET {", "}")), "k.conf:4: HTTP_GET needs a url"),
            (virtual(real(), at="group g"), 'k.conf:1: there is no virtual_server_group "g"'),
            (group % "192.0.2.9-1 80", "k.conf:2: .*not a rising range"),
            (group % "192.0.2.1/24 80", "k.conf:2: .*or a network"),
            (virtual(real("include bad.conf")), 'bad.conf:3: weight "heavy"'),
            (virtual(real()) + "include twice.conf", "twice.conf:1: .*also at k.conf:1"),
            ("\ninclude absent.conf", "k.conf:2: no file matches"),
            ("includew absent/*.conf", "k.conf:1: no file matches"),
            (virtual(real("weight ${_RANDOM 1 5}")), "k.conf:4: .*write the value out"),
            ("~LST({A, B}, {1, 2}) x", "k.conf:1: .*several names"),
            ("~SEQ(A, 1, 0, 5) x", "k.conf:1: steps of 0"),
            # Each of these is past a limit.
            ("include k.conf", "k.conf:1: .*nest deeper"),
            ("$A=$A\n$A", "k.conf:2: .*refer to itself"),
            ("$A=$A $A\n$A", "k.conf:2: .*longer than"),
            ("x" * 1024, "k.conf:1: .*limit of 1023 bytes"),
            ("~SEQ(A, 2000000000) instance " + 500 * "x", "k.conf:1: .*limit of 64 MiB"),
            ("include " + 20 * "{a,b}", "k.conf:1: .*limit of 1024"),
            (group % "10.128.0.0/9 80", "k.conf:4: more services than the limit"),
            (" " * (32 << 20) + "\n", "k.conf: larger than the limit of 32 MiB")):
        expect_refused(text, pattern)

    # Neither file is left behind if the other one exists.
    for flags in ("--output", "bad.conf", "--checks", "new"), ("--output", "new", "--checks", "bad.conf"):
        result = subprocess.run([QLBADM, "import", "keepalived", "twice.conf", *flags], capture_output=True)
        expect((result.returncode, os.path.exists("new"), Path("bad.conf").read_text()),
               (1, False, "\n\nweight heavy\n"))


NGINX = """
daemon off; master_process off; pid %(name)s.pid; error_log stderr; events {}
http {
    access_log off; keepalive_timeout 600;
    server {
        listen 80; listen 443 ssl; server_name qlb.test;
        ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location / { return %(status)d %(name)s; }
        location /healthz { root %(name)s; }
    }
}
"""
VRRP = """\
vrrp_instance outside {
    state MASTER
    interface front
    virtual_router_id 51
    priority 255
    virtual_ipaddress {
        198.51.100.1/32
    }
}
"""
DIRECTOR = """\
virtual_server 198.51.100.1 %(port)d {
    delay_loop 4
    connect_timeout 4
    lb_algo wlc
    lb_kind DR
    persistence_timeout 300
    protocol %(protocol)s
    virtualhost qlb.test
    sorry_server 10.0.0.13 %(port)d
    ~SEQ(N, 11, 12) $%(checker)s
}
"""
REAL_SERVER = """\
$%(checker)s= \\
    real_server 10.0.0.${N} %(port)d { \\
        %(checker)s { \\
            url { \\
                path /healthz \\
                status_code 200 \\
                regex ready \\
            } \\
            retry 2 \\
            delay_before_retry 1 \\
        } \\
    }
"""
SERVICES = "tcp-198.51.100.1-80", "quic-198.51.100.1-443"


class Visitor:
    """An HTTP connection that stays open, from an address of its own."""
    numbers = itertools.count(100)

    def __init__(self, net, port):
        plain = net.client.socket()
        plain.bind((net.client_address(next(self.numbers)), 0))
        plain.connect((net.vip[0], port))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        self.connection = http.client.HTTPConnection("qlb.test")
        self.connection.auto_open = False
        self.connection.sock = tls.wrap_socket(plain) if port == 443 else plain
        self.backend = self.ask()

    def ask(self):
        self.connection.request("GET", "/")
        return self.connection.getresponse().read().decode()


def follow_manual(lb, block, environment):
    commands = re.findall(r"^```sh\n(.*?)^```", (TOP / "docs/keepalived.md").read_text(), re.M | re.S)[block]
    shell = lb.spawn("sh", "-ec", commands, env=environment)
    expect(shell.wait(3 * PATIENCE), 0, f"the status after {shell.output()!r}")
    return shell.output()


def start_director(net):
    """Return the environment, in which systemctl can also reload daemons and stop qlb."""
    environment = prepare_programs()
    os.rename("bin/systemctl", "bin/start-units")
    write_file(f"""#!/bin/sh
        [ "$*" != "reload keepalived" ] || exec /usr/bin/kill -HUP $(cat {os.getcwd()}/keepalived.pid)
        [ "$*" != "try-reload-or-restart qlbd" ] || exec /usr/bin/kill -HUP $(cat {os.getcwd()}/qlbd.pid)
        [ "$1" != disable ] || exec qlbadm stop
        exec start-units $(echo "$@" | sed 's/ qlbd$//')\n""", "bin/systemctl")
    os.chmod("bin/systemctl", 0o755)

    # The packages start it before there is any file.
    qlbd = net.lb.spawn(QLBD)
    qlbd.wait_for_output("following generation")
    write_file(str(qlbd.pid), "qlbd.pid")

    os.makedirs("/etc/keepalived", exist_ok=True)
    kinds = (80, "TCP", "HTTP_GET"), (443, "TCP", "SSL_GET"), (443, "UDP", "SSL_GET")
    write_file(VRRP + "".join(
        (REAL_SERVER + DIRECTOR) %
        {"port": port, "protocol": protocol, "checker": checker} for port, protocol, checker in kinds),
        "/etc/keepalived/keepalived.conf")
    load_modules("ip_vs", "ip_vs_wlc")
    net.lb.sysctl(NO_FORWARDING)
    net.lb.ip(f"address del {net.vip[0]}/32 dev lo")
    net.lb.spawn("keepalived", "--dont-fork", "--log-console", "--no-syslog",
                 *(f"--{part}pid={os.getcwd()}/keepalived.{part}pid" for part in ("", "vrrp_", "checkers_")))
    return environment


@scenario(needs=["keepalived", "ipvsadm", "nginx"], timeout=170)
def replaced():
    """Old connections go on and new ones are made all through the move. Then the checks are tried."""
    def ipvs_servers():
        return net.lb.run("ipvsadm-save", "-n").stdout.count("-a ")

    def newcomers():
        return {Visitor(net, port).backend for port in 12 * (80, 443)}

    def keep_arriving():
        while not moved.is_set():
            try:
                arrivals.append(Visitor(net, 80))
            except OSError as error:
                failures.append(error)
            moved.wait(0.1)

    net = Network("direct")
    certificate()
    for backend in net.backends:
        os.mkdir(backend.name)
        write_file(NGINX % {"name": backend.name, "status": 503 if backend.number == 3 else 200},
                   f"{backend}.conf")
        backend.spawn("nginx", "-p", ".", "-c", f"{backend}.conf", "-e", "stderr")
    for name in "be1", "be2":
        write_file("ready", f"{name}/healthz")
    serve(net)
    wait_for(lambda: all(os.path.exists(f"{backend}.pid") for backend in net.backends), "nginx")
    environment = start_director(net)
    wait_for(lambda: ipvs_servers() == 6 and net.vip[0] in net.lb.ip("address show front"), "keepalived", 40)

    visitors = [Visitor(net, port) for port in 6 * [80] + 6 * [443]]
    crowds = [Crowd(net).connect(3, {"ipv4": net.vip}), Crowd(net).connect(1, {"ipv4": net.vip})]
    # A crowd has a new address each time, and persistence keeps one address on one server.
    wait_for(lambda: crowds[1].connect(3, {"ipv4": net.vip}).owners != crowds[0].owners, "the other server")
    expect({visitor.backend for visitor in visitors}, {"be1", "be2"}, "the servers under keepalived")

    arrivals, failures, moved = [], [], threading.Event()
    traffic = threading.Thread(target=keep_arriving, daemon=True)
    traffic.start()
    said = follow_manual(net.lb, 0, environment)
    assert re.search(r"took over \d+ connections from IPVS", said), said
    follow_manual(net.lb, 1, environment)
    wait_for(lambda: not net.lb.run("ipvsadm-save", "-n").stdout, "keepalived to let go of IPVS")
    verdicts = {"be-10.0.0.11": "healthy", "be-10.0.0.12": "healthy", "be-10.0.0.13": "unchecked"}
    for service in SERVICES:
        await_verdicts(net.lb, "health", verdicts, service)
    moved.set()
    traffic.join()

    expect(failures, [], "the connections that could not be made")
    everyone = visitors + arrivals
    expect(Counter(visitor.ask() == visitor.backend for visitor in everyone), {True: len(everyone)})
    for crowd in crowds:
        crowd.get().expect_alive("the move")
    note(f"kept {len(visitors)} TCP and 6 QUIC connections, and {len(arrivals)} made during the move")
    assert net.vip[0] in net.lb.ip("address show front"), "keepalived has let the VIP go"
    expect(newcomers(), {"be1", "be2"}, "the servers under qlb")

    # One fails by its body and the other by its status. The sorry server would fail too, if asked.
    write_file("starting", "be1/healthz")
    os.unlink("be2/healthz")
    for service in SERVICES:
        await_verdicts(net.lb, "health", dict.fromkeys(verdicts, "unhealthy") | {"be-10.0.0.13": "unchecked"},
                       service)
    expect(newcomers(), {"be3"}, "the servers while all fail")
    expect([visitor.ask() for visitor in visitors], [visitor.backend for visitor in visitors])

    for name in "be1", "be2":
        write_file("ready", f"{name}/healthz")
    follow_manual(net.lb, 2, environment)
    wait_for(lambda: ipvs_servers() == 6, "keepalived to fill IPVS again", 40)
    follow_manual(net.lb, 3, environment)
    # IPVS still counts the connections that it had, so it may give all new ones to one server.
    expect((net.lb.qlb.dump("service-get"), newcomers() - {"be1", "be2"}), ([], set()), "the way back")
