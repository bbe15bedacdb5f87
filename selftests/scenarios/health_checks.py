# SPDX-License-Identifier: GPL-2.0-only
"""qlbd's deeper checks: HTTPS, expected responses, commands, and lists of checks."""

import hashlib
import os
import re
import signal
import subprocess
from pathlib import Path

from harness import TOP, Network, endpoint, expect, scenario, wait_for
from harness.admin import write_file
from harness.daemon import QLBD, await_verdicts, hashed_to, lone_host, many_backends, start_qlbd
from harness.network import DIRECT_RETURN
from harness.servers import certificate

from .health import BRISK, PATIENT, service

NGINX = """
daemon off; master_process off; pid %(name)s.pid; error_log stderr; events {}
http {
    access_log off;
    ssl_certificate cert.pem; ssl_certificate_key key.pem;
    server {
        listen %(port)d quic default_server; listen %(port)d ssl default_server; listen 8080;
        root .;
        location = / { return 200 "%(name)s is ready"; }
        location /sick { return 503 sick; }
        location /name { return 200 "<$ssl_server_name> <$host>"; }
    }
}
"""
# It is longer than the probe's QUIC window, and its last words lie across a multiple of 16 KiB.
LONG = b"." * (6 * 16384 - 3) + b"the end"


def start_nginx(host, port):
    certificate()
    host.spawn("nginx", "-p", ".", "-e", "stderr", "-c",
               write_file(NGINX % {"name": host.name, "port": port}, f"{host}.conf"))
    wait_for(Path(f"{host}.pid").exists, "nginx")


def expect_verdicts(host, cases):
    """Each case is a service's settings, and what its backend's failure says, or None."""
    services = {f"s{n}": service(n + 1, {"be": 8443}) for n in range(len(cases))}
    host.apply({"services": services})
    qlbd = start_qlbd(host, **PATIENT | {"interval": "60s", "timeout": "20s", "verify-moves": False},
                      services={name: settings for name, (settings, _) in zip(services, cases)})
    for name, (settings, failure) in zip(services, cases):
        backend = await_verdicts(host, "health", {"be": "unhealthy" if failure else "healthy"}, name, 40)["be"]
        assert (failure or "") in backend.get("health-detail", ""), (settings, backend)
    return qlbd


@scenario(needs=["nginx"], extended=True)
def responses():
    host = lone_host()
    write_file(LONG, "long")
    write_file(b"." * (1 << 20) + b"too late", "huge")
    start_nginx(host, 8443)
    md5 = hashlib.md5(LONG).hexdigest()
    cases = [
        ({}, None),
        ({"path": "/sick"}, "HTTP status 503"),
        ({"path": "/sick", "status": [204, "500-503"], "body": "sick"}, None),
        ({"status": 204}, "HTTP status 200"),
        ({"body": "is Ready"}, 'the body lacks "is Ready"'),
        ({"path": "/long", "body": "the end", "body-md5": md5.upper()}, None),
        ({"path": "/long", "body-md5": 32 * "0"}, f"the body's MD5 is {md5}"),
    ]
    kinds = {"check": "http", "port": 8080}, {"check": "https"}, {"check": "http3"}
    expect_verdicts(host, [(kind | settings, failure) for kind in kinds for settings, failure in cases] + [
        (kinds[0] | {"path": "/huge", "body": "too late"}, "longer than 1 MiB"),
        ({"check": "https", "path": "/name", "sni": "a.test", "body": "<a.test> <a.test>"}, None),
        ({"check": "https", "path": "/name", "body": "<> <127.0.0.1>"}, None),
        ({"check": "https", "port": 8080}, "127.0.0.1:8080: SSL connect error"),
        ({"check": "https", "port": 8081}, "127.0.0.1:8081: Connection refused"),
        ({"body": "ready", "check": ["quic", "https", "http3", {"check": "http", "port": 8080}]}, None),
        ({"check": ["quic", "https", {"check": "https", "path": "/sick"}]},
         "127.0.0.1:8443 (https /sick): HTTP status 503"),
        ({"check": ["http3", {"check": "command", "command": "/bin/false"}]}, "(false): exit status 1"),
    ])


@scenario(mode=DIRECT_RETURN, needs=["nginx"], extended=True)
def through_the_listener(mode):
    """All backends have the same URL here, and each must still be judged by its own answer."""
    net = Network(mode, backends=2)
    for backend in net.backends:
        start_nginx(backend, 443)
        del backend.config["server-id"]
    net.apply(listen=endpoint(net.vip), listen_tcp=endpoint(net.vip), cid_layouts=None)
    start_qlbd(net.lb, **PATIENT, sni="qlb.test", check=["http3", {"check": "https", "body": "be1 is"}])
    backends = await_verdicts(net.lb, "health", {"be1": "healthy", "be2": "unhealthy"})
    expect(backends["be2"]["health-detail"], '198.51.100.1:443 (https /): the body lacks "be1 is"')
    assert "traits: CID length 20" in net.lb.qlbadm("show", "web", "be1").stdout


def script(text, *words, **settings):
    return {"check": "command", "command": ["/bin/sh", "-c", text, "sh", *words], **settings}


def running(word):
    return subprocess.run(["pgrep", "-xf", f"sleep {word}"], capture_output=True).stdout.split()


@scenario(extended=True)
def commands():
    write_file("echo no first line\n", "unmarked")
    os.chmod("unmarked", 0o755)
    expect_verdicts(lone_host(), [
        (script('echo "$@"; exit 3', "{service}/{backend}", "{address}:{port}", "{other}", "$HOME;*"),
         "127.0.0.1:8443 (sh): exit status 3: s0/be 127.0.0.1:8443 {other} $HOME;*"),
        (script('[ "$1" = 99 ]', "{port}", port=99), None),
        ({"check": "command", "command": "/absent"}, "cannot run it: No such file"),
        ({"check": "command", "command": os.path.abspath("unmarked")}, "cannot run it: Exec format error"),
        (script("kill -PIPE $$"), "killed by signal 13"),
        (script(r"printf 'a\033b\nc' >&2; exit 1"), "exit status 1: a?b"),
        (script("head -c 500000 /dev/zero"), None),
        ({"check": "command", "command": "/usr/bin/yes"}, "printed more than 1 MiB"),
        (script("sleep 1001 & sleep 1001", timeout="2s"), "no exit within 2000 ms"),
        (script("sleep 1001 &"), None),
    ])
    wait_for(lambda: not running(1001), "what the commands started to be killed")


@scenario(user=("unit", "root"), extended={"user": ("root",)})
def command_has_no_privilege(user):
    host = lone_host()
    host.apply({"services": {"web": service(1, {"be": 9})}})
    settings = {"check": "command", "command": ["/usr/bin/sleep", "1002"], "interval": "10m", "timeout": "10m"}
    qlbd = (start_qlbd(host, **settings) if user == "unit" else
            host.spawn(QLBD, "--config", write_file(str(settings), "qlbd.yaml")))
    pid, = wait_for(lambda: subprocess.run(["pgrep", "-x", "sleep"], capture_output=True).stdout.split(),
                    "the command")
    process = Path("/proc", pid.decode())
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    expect([status[key].split() for key in ("Uid", "Gid", "NoNewPrivs")], [4 * ["65534"], 4 * ["65534"], ["1"]])
    expect({int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Amb")}, {0}, "its capabilities")
    wait_for(lambda: sorted(os.listdir(process / "fd")) == ["0", "1", "2"], "it to have only its own files")
    expect(re.findall(r"(\w+)=", (process / "environ").read_text()), ["PATH"], "its environment")
    qlbd.stop(signal.SIGKILL)
    wait_for(lambda: not process.exists() or "zombie" in (process / "status").read_text(), "it to end with qlbd")


@scenario(extended=True)
def commands_take_turns():
    """32 run at once, and each of the others starts when one of those ends."""
    host, backends = lone_host(), many_backends(40)
    host.apply({"services": {"web": {"listen": "198.51.100.1:443", "backends": backends}}})
    start_qlbd(host, **script("sleep 1003; true"), interval="10m", timeout="10m", fall=1)
    first = wait_for(lambda: len(pids := running(1003)) >= 32 and pids, "32 commands", 60)
    os.kill(int(first[0]), signal.SIGKILL)
    second = wait_for(lambda: set(pids := running(1003)) - set(first) and pids, "the next command")
    expect((len(first), len(second)), (32, 32), "the commands that run at once")
    for pid in second:
        os.kill(int(pid), signal.SIGKILL)
    for pid in wait_for(lambda: len(pids := set(running(1003)) - set(second)) == 7 and pids, "the last ones"):
        os.kill(int(pid), signal.SIGKILL)
    await_verdicts(host, "health", dict.fromkeys(backends, "healthy"))


@scenario(extended=True)
def retries_and_backups():
    """Three failures take far less than three intervals, and the backup then serves unchecked."""
    host, web = lone_host(), service(1, {"main": 9, "spare": 10})
    web["backends"]["spare"]["backup"] = True
    host.apply({"services": {"web": web}})
    qlbd = start_qlbd(host, check=["tcp"], interval="10m", **{"retry-interval": "100ms", "check-backups": False})
    await_verdicts(host, "health", {"main": "unhealthy", "spare": "unchecked"})
    wait_for(lambda: hashed_to(host) == {"spare"}, "the backup to serve")

    # A reload sees a change within the list.
    for program, verdict in ("/bin/true", "healthy"), ("/bin/false", "unhealthy"):
        write_file(str({"check": [{"check": "command", "command": program}]} | BRISK), "qlbd.yaml")
        qlbd.send_signal(signal.SIGHUP)
        await_verdicts(host, "health", {"main": verdict, "spare": verdict})


@scenario(extended=True)
def settings():
    def check(text):
        return subprocess.run([QLBD, "--check", "--config", "-"], input=text, text=True, capture_output=True)

    manual = re.findall(r"^```yaml\n(.*?)^```", (TOP / "docs/monitoring.md").read_text(), re.M | re.S)
    for text in (*manual, (TOP / "examples/health-checks/qlbd.yaml").read_text(),
                 "check: [tcp, {check: http, timeout: 2s}]\nservices: {a: {interval: 1s}, b: {check: quic}}"):
        result = check(text)
        expect((result.returncode, result.stderr), (0, ""), text)
    for text, message in (
            ("check: []", ":1: check: .*from 1 to 16"),
            ("check:\n- tcp\n- none", ':3: check: "none" cannot'),
            ("check:\n- {path: /}", ':2: check: "check" is missing'),
            ("check:\n- {check: tcp, fall: 1}", ':2: unknown key "fall"'),
            ("check:\n- {check: tcp, timeout: 3s}", ":2: timeout: .*longer than the interval"),
            ("retry-interval: 3s", ":1: retry-interval: .*longer than the interval"),
            *((f"status: {status}", ":1: status: .*from 200 to 599") for status in (100, 600, "2xx", "300-200")),
            ("body: " + 256 * "x", ":1: body: .*255 bytes"),
            ("body-md5: abc", ":1: body-md5: .*32 hexadecimal"),
            ("check: command", ':1: check: .*needs the key "command"'),
            ("command: /bin/echo a", ":1: command: no shell"),
            ("command: [echo]", ":1: command: .*absolute path"),
            ("command: [/bin/echo, {address}]", ":1: command: .*in quotes"),
            (f"command: [/bin/echo, {1024 * 'x'}]", ":1: command: .*1024 bytes")):
        result = check(text)
        assert result.returncode == 1 and re.search(message, result.stderr), (text, result)
