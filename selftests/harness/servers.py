# SPDX-License-Identifier: GPL-2.0-only
"""Real HTTP/3 servers on the backends. Each names itself in an x-backend header."""

import functools
import hashlib
import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

from .checks import wait_for
from .host import endpoint, write_key
from .network import BACKEND_PORT, VIPS
from .paths import TOP

EXAMPLES = TOP / "examples"
H3_SERVER = EXAMPLES / "h3-server/h3-server"
# Only the lab's --peers image has these.
CURRENT_CADDY, TRAEFIK = "/opt/conda-forge/bin/caddy", "/opt/conda-forge/bin/traefik"
DOWNLOAD_SIZE = 251 * 800
DOWNLOAD = f"/bytes/{DOWNLOAD_SIZE}"


def download_body():
    return bytes(range(251)) * (DOWNLOAD_SIZE // 251)


def download_digest():
    return hashlib.sha256(download_body()).hexdigest()


@functools.cache
def certificate():
    """Return the files of a certificate and its key, of a kind that is cheap to emulate."""
    subprocess.run("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc "
                   "-subj /CN=qlb.test -addext subjectAltName=DNS:qlb.test "
                   "-out cert.pem -keyout key.pem".split(), check=True, capture_output=True)
    return Path("cert.pem").absolute(), Path("key.pem").absolute()


@functools.cache
def shared_reset_key():
    return write_key("reset.key", 32)


def flags(settings):
    """Turn {"listen": [a, b], "retry": True, "name": None} into arguments."""
    arguments = []
    for name, values in settings.items():
        for value in values if isinstance(values, list) else [values]:
            if value is not None:
                arguments += ["--" + name.replace("_", "-")] + ([] if value is True else [value])
    return arguments


class H3Server:
    """examples/h3-server. Settings are its flags."""

    def __init__(self, host, **settings):
        cert, key = certificate()
        defaults = {"cert": cert, "key": key, "name": host.name, "idle_timeout": 120,
                    "reset_key_file": shared_reset_key()}
        self.process = host.spawn(H3_SERVER, *flags(defaults | settings))

    def ready(self):
        self.process.wait_for_output("^ready")
        return self

    def _ask(self, signal_number, word):
        def answers():
            return [line for line in self.process.output().splitlines() if line.startswith(word)]

        before = len(answers())
        self.process.send_signal(signal_number)
        return wait_for(lambda: answers()[before:], f"the server to say {word}")[0]

    def stats(self):
        pairs = (word.split("=") for word in self._ask(signal.SIGUSR1, "stats").split()[1:])
        return {name: int(value) for name, value in pairs}

    def reload(self):
        self._ask(signal.SIGHUP, "reloaded")

    def crash(self):
        self.process.stop(signal.SIGKILL)


def layout_flags(net):
    return {name.replace("-", "_"): value for name, value in net.service["cid-layouts"][0].items()}


def serve(net, backends=None, each=lambda backend: {}, **settings):
    """Start the example server, with the service's layout, as `server` of each backend."""
    backends = backends or net.backends
    for backend in backends:
        own = {"listen": [endpoint(address) for address in backend.listens.values()],
               "server_id": backend.server_id}
        backend.server = H3Server(backend, **layout_flags(net) | own | settings | each(backend))
    for backend in backends:
        backend.server.ready()


def total(backends, statistic):
    return sum(backend.server.stats()[statistic] for backend in backends)


def _serve_stock(backend, *command, files={}):
    """Run a server in a directory and under a host name of its own, with further {name: text}."""
    home = Path(backend.name).absolute()
    (home / "www/bytes").mkdir(parents=True)
    (home / "www/index.html").write_text(f"{backend}\n")
    (home / f"www{DOWNLOAD}").write_bytes(download_body())
    for file in *certificate(), *(EXAMPLES / "stock-servers").iterdir():
        shutil.copy(file, home)
    for name, text in files.items():
        (home / name).write_text(text)
    del backend.config["server-id"]
    environment = os.environ | {"HOME": str(home), "HOSTNAME": backend.name}
    backend.server = backend.spawn("unshare", "--uts", "sh", "-c",
                                   'echo $0 >/proc/sys/kernel/hostname && exec "$@"', backend,
                                   *command, cwd=home, env=environment)


def _edited(name, *replacements):
    text = (EXAMPLES / "stock-servers" / name).read_text()
    for old, new in replacements:
        assert old in text, f"{name} lacks {old!r}"
        text = text.replace(old, new)
    return {name: text}


def serve_nginx(backend, workers=1, bpf=False, shared_key=False, cid_limit=8,
                access_log="access_log off;"):
    """With a shared key, any nginx that lacks a connection can reset it."""
    main = f"worker_processes {workers};" + bpf * " quic_bpf on;"
    key = f"quic_host_key {shared_reset_key()};" if shared_key else ""
    _serve_stock(backend, "nginx", "-p", ".", "-c", "nginx.conf", "-g", "daemon off;",
                 files=_edited("nginx.conf", ("worker_processes 1;", main),
                               ("connection_id_limit 8;", f"connection_id_limit {cid_limit};"),
                               ("access_log off;", access_log),
                               ("root www;", "root www; add_header Access-Control-Allow-Origin *; " + key)))


def serve_caddy(backend, program="caddy"):
    """A browser may read its files from a page of any origin."""
    _serve_stock(backend, program, "run", files=_edited(
        "Caddyfile", ("file_server\n", "file_server\nheader Access-Control-Allow-Origin *\n"),
        ("# bind ", "bind " if backend.listens == VIPS else "# bind ")))


def serve_traefik(backend):
    _serve_stock(backend, TRAEFIK, "--configFile", "traefik.toml")


def serve_haproxy(backend):
    cert, key = certificate()
    _serve_stock(backend, "haproxy", "-db", "-f", "haproxy.cfg", files={
        "both.pem": cert.read_text() + key.read_text(),
        "haproxy.cfg": f"""
            global
                limited-quic
                maxconn 1000
                tune.bufsize {2 * DOWNLOAD_SIZE}
            frontend web
                mode http
                timeout client 2m
                bind quic4@:{BACKEND_PORT} ssl crt both.pem alpn h3
                bind quic6@:{BACKEND_PORT} v6only ssl crt both.pem alpn h3
                http-request return content-type text/plain file www{DOWNLOAD} if {{ path {DOWNLOAD} }}
                http-request return content-type text/plain string hello hdr x-backend {backend}
"""})


def serve_knot(backend):
    """DNS over QUIC. It has no zone, and so refuses every query."""
    home = Path(backend.name).absolute()
    _serve_stock(backend, "knotd", "-c", "knot.conf", files={"knot.conf": f"""
server:
    rundir: {home}
    listen-quic: [0.0.0.0@{BACKEND_PORT}, ::@{BACKEND_PORT}]
    cert-file: {home}/cert.pem
    key-file: {home}/key.pem
    udp-workers: 1
    quic-idle-close-timeout: 2m
database:
    storage: {home}
"""})


STOCK = {
    "nginx": serve_nginx,
    "nginx-shared-key": functools.partial(serve_nginx, shared_key=True),
    "nginx-2-cids": functools.partial(serve_nginx, cid_limit=2),
    "nginx-4-cids": functools.partial(serve_nginx, cid_limit=4),
    "nginx-workers": functools.partial(serve_nginx, workers=4),
    "nginx-bpf": functools.partial(serve_nginx, workers=4, bpf=True),
    "debian-caddy": serve_caddy,
    "caddy": functools.partial(serve_caddy, program=CURRENT_CADDY),
    "traefik": serve_traefik,
    "haproxy": serve_haproxy,
    "knot": serve_knot,
}


def wait_for_ports(backends, tables=("udp6", "tcp6")):
    def listening(backend, table):
        return f":{BACKEND_PORT:04X} " in backend.read(f"/proc/thread-self/net/{table}")

    wait_for(lambda: all(listening(backend, table) for backend in backends for table in tables),
             "the servers to listen", 120)


def _wait_for_page(backend):
    """Traefik listens before it has read its certificate and routes."""
    command = "curl", "--fail", "--insecure", f"https://{endpoint(backend.listen)}/"
    wait_for(lambda: not backend.run(*command, check=False).returncode, "a page", 60)


def serve_stock(net, *kinds):
    """Start the kinds of STOCK in turn on the backends, and strip the service to its defaults."""
    kind_of = dict(zip(net.backends, itertools.cycle(kinds)))
    for backend, kind in kind_of.items():
        STOCK[kind](backend)
    for setting in set(net.service) - {"listen", "backends"}:
        if setting == "cid-layouts" or (net.mode == "nat" and not net.fast_path):
            del net.service[setting]
    wait_for_ports(net.backends, ["udp6"])
    for backend, kind in kind_of.items():
        if kind == "traefik":
            _wait_for_page(backend)
