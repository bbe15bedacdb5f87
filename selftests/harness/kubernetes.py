# SPDX-License-Identifier: GPL-2.0-only
"""Kubernetes API servers on a host's loopback: the real one, and a small one that can misbehave."""

import functools
import http.client
import json
import queue
import signal
import socket
import ssl
import subprocess
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from .checks import expect, wait_for

ADDRESS = "127.0.0.1", 6443
SLICES = "/apis/discovery.k8s.io/v1/namespaces/web/endpointslices"
# Only the lab's --kubernetes image has these.
ETCD, API_SERVER = "/opt/conda-forge/bin/etcd", "/opt/conda-forge/bin/kube-apiserver"
CONDITIONS = {
    "ready": {"ready": True, "serving": True, "terminating": False},
    "unready": {"ready": False, "serving": False, "terminating": False},
    "terminating": {"ready": False, "serving": True, "terminating": True},
    "ending": {"ready": False, "serving": False, "terminating": True},
    "unstated": {},
}
QUIC_PORT = {"name": "quic", "protocol": "UDP", "port": 8443}

Request = namedtuple("Request", "query token")


def pod(name, address, state="ready"):
    """A pod that comes back with another address is another pod, and has another UID."""
    uid = name[-30:] + address.replace(":", ".").rpartition(".")[2]
    return {"addresses": [address], "conditions": CONDITIONS[state], "nodeName": "node",
            "targetRef": {"kind": "Pod", "namespace": "web", "name": name, "uid": uid}}


def endpoint_slice(name, endpoints, family="IPv4", ports=(QUIC_PORT,), service="web"):
    return {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": service}},
            "addressType": family, "endpoints": list(endpoints) or None, "ports": list(ports)}


@functools.cache
def certificate(name="api", address=ADDRESS[0]):
    subprocess.run("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc "
                   f"-subj /CN={name} -addext subjectAltName=IP:{address} "
                   f"-out {name}.crt -keyout {name}.key".split(), check=True, capture_output=True)
    return readable(f"{name}.crt"), Path(f"{name}.key").absolute()


def readable(name, text=None):
    """Return the path of a file that qlbd's user may read, whose text is replaced in one step."""
    path, draft = Path(name).absolute(), Path(f"{name}.new")
    draft.write_text(path.read_text() if text is None else text)
    draft.chmod(0o644)
    draft.rename(path)
    return path


def client_settings(token, **more):
    """Return qlbd.yaml's "discover"."""
    return {"api-server": "https://%s:%d" % ADDRESS, "ca-file": str(certificate()[0]),
            "token-file": str(readable("token", token + "\n"))} | more


def status(code, message="", **details):
    return {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code,
            "message": message, "details": details}


class SmallApi:
    """Lists and watches the slices of web/web.

    `mishaps` has functions, each of which answers one request in its place, or lets it
    through by returning False. `requests` has all that came.
    """

    def __init__(self, host, page_size=100, port=ADDRESS[1]):
        self.host, self.page_size, self.address = host, page_size, (ADDRESS[0], port)
        self.token = "first-secret-token"
        self.mishaps, self.requests = [], []
        self.version = self.oldest = 1
        self._slices, self._history, self._pages, self._watchers = {}, [], {}, []
        self._lock = threading.Lock()
        self.start()

    def start(self, identity=None):
        api = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_GET(self):
                self.close_connection = True
                api._serve(self)

            def log_message(self, *_):
                pass

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*identity or certificate())
        # Binding it would look up the host's name.
        with self.host:
            self._server = ThreadingHTTPServer(self.address, Handler, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket = tls.wrap_socket(self.host.tcp_server(self.address), server_side=True,
                                              do_handshake_on_connect=False)
        self._server.handle_error = lambda *_: None
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.socket.close()
        self.tell(ConnectionError())

    def put(self, content):
        name = content["metadata"]["name"]
        self._change("MODIFIED" if name in self._slices else "ADDED", content)

    def delete(self, name):
        self._change("DELETED", self._slices[name])

    def bookmark(self):
        """Move on, as a change to some other object makes the real one do."""
        self._change("BOOKMARK", {"kind": "EndpointSlice", "metadata": {}})

    def tell(self, event):
        """Send the watches an event or bytes. None ends them, and an exception breaks them."""
        with self._lock:
            for watcher in self._watchers:
                watcher.put(event)

    def await_watch(self):
        wait_for(lambda: self._watchers, "a watch")

    def _change(self, kind, content):
        with self._lock:
            self.version += 1
            metadata = content["metadata"] | {"resourceVersion": str(self.version)}
            event = {"type": kind, "object": content | {"metadata": metadata}}
            if kind == "DELETED":
                del self._slices[metadata["name"]]
            elif kind != "BOOKMARK":
                self._slices[metadata["name"]] = event["object"]
            self._history.append((self.version, event))
            for watcher in self._watchers:
                watcher.put(event)

    @staticmethod
    def respond(handler, code, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        handler.send_response(code)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()
        handler.wfile.write(body)

    def _serve(self, handler):
        url = urlsplit(handler.path)
        query = handler.query = dict(parse_qsl(url.query))
        token = handler.headers.get("Authorization", "").removeprefix("Bearer ")
        self.requests.append(Request(query, token))
        if self.mishaps and self.mishaps.pop(0)(handler) is not False:
            return
        if token != self.token:
            self.respond(handler, 401, status(401, f"Unauthorized: {token}"))
        elif (url.path, query.get("labelSelector")) != (SLICES, "kubernetes.io/service-name=web"):
            self.respond(handler, 403, status(403, "forbidden"))
        elif query.get("watch") == "true":
            self._watch(handler, int(query["resourceVersion"]))
        else:
            self._list(handler, query)

    def _list(self, handler, query):
        with self._lock:
            version, items = (self._pages[query["continue"]] if "continue" in query else
                              (self.version, list(self._slices.values())))
            size = min(self.page_size, int(query["limit"]))
            metadata = {"resourceVersion": str(version)}
            if items[size:]:
                metadata["continue"] = f"a+b/c={len(self._pages)}&"
                self._pages[metadata["continue"]] = version, items[size:]
        self.respond(handler, 200, {"kind": "EndpointSliceList", "metadata": metadata,
                                    "items": items[:size]})

    def _watch(self, handler, since):
        events = queue.SimpleQueue()
        with self._lock:
            if since < self.oldest:
                events.put({"type": "ERROR", "object": status(410, "too old resource version")})
            for version, event in self._history:
                if version > since >= self.oldest:
                    events.put(event)
            self._watchers.append(events)
        try:
            handler.send_response(200)
            handler.send_header("Transfer-Encoding", "chunked")
            handler.end_headers()
            self._stream(handler, events)
        finally:
            with self._lock:
                self._watchers.remove(events)

    @staticmethod
    def _stream(handler, events):
        expiry = threading.Timer(int(handler.query["timeoutSeconds"]), events.put, [None])
        expiry.daemon = True
        expiry.start()
        while (event := events.get()) is not None:
            if isinstance(event, Exception):
                raise event
            data = event if isinstance(event, bytes) else json.dumps(event).encode() + b"\n"
            handler.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            if isinstance(event, dict) and event["type"] == "ERROR":
                break
        handler.wfile.write(b"0\r\n\r\n")


class RealApi:
    """kube-apiserver and etcd, with RBAC. There is no controller and no node."""

    ADMIN = "the-administrator's-token"
    PATIENCE = 600

    def __init__(self, host):
        self.host = host
        Path("tokens.csv").write_text(f"{self.ADMIN},admin,1,system:masters\n")
        host.spawn("nice", ETCD, "--data-dir=etcd", "--logger=zap", "--log-level=error",
                   "--listen-client-urls=http://127.0.0.1:2379",
                   "--advertise-client-urls=http://127.0.0.1:2379")
        wait_for(self._etcd_listens, "etcd", self.PATIENCE)
        self.start()

    def _etcd_listens(self):
        with self.host.socket() as connection:
            return not connection.connect_ex(("127.0.0.1", 2379))

    def start(self):
        cert, key = certificate()
        self._process = self.host.spawn(
            "nice", "env", "GOGC=400", API_SERVER, "--etcd-servers=http://127.0.0.1:2379",
            f"--bind-address={ADDRESS[0]}", f"--secure-port={ADDRESS[1]}",
            "--advertise-address=192.0.2.100", "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24", "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv", f"--tls-cert-file={cert}",
            f"--tls-private-key-file={key}", "--service-account-issuer=https://issuer.test",
            f"--service-account-key-file={cert}", f"--service-account-signing-key-file={key}",
            "--etcd-healthcheck-timeout=1m", "--etcd-readycheck-timeout=1m", "--profiling=false")
        wait_for(self._is_ready, "the API server", self.PATIENCE)

    def _is_ready(self):
        assert self._process.poll() is None, "the API server has ended"
        try:
            return self.request("GET", "/readyz")[0] == 200
        except OSError:
            return False

    def stop(self):
        self._process.stop(signal.SIGKILL)

    def request(self, method, path, body=None, token=ADMIN):
        """Return the status and the text."""
        connection = http.client.HTTPConnection(*ADDRESS)
        with self.host:
            plain = socket.create_connection(ADDRESS, self.PATIENCE)
        tls = ssl.create_default_context(cafile=certificate()[0])
        with tls.wrap_socket(plain, server_hostname=ADDRESS[0]) as connection.sock:
            connection.request(method, path, body and json.dumps(body),
                               {"Authorization": f"Bearer {token}",
                                "Content-Type": "application/json"})
            response = connection.getresponse()
            assert not response.getheader("Warning"), response.getheader("Warning")
            return response.status, response.read().decode()

    def create(self, manifest):
        """As "kubectl create" does, which refuses a field that the API does not know."""
        version, namespace = manifest["apiVersion"], manifest["metadata"].get("namespace")
        path = "/".join(["/apis" if "/" in version else "/api", version,
                         *(["namespaces", namespace] if namespace else []),
                         manifest["kind"].lower() + "s"])
        code, text = self.request("POST", path + "?fieldValidation=Strict", manifest)
        expect(code, 201, f"creating a {manifest['kind']}: {text}")

    def token_of(self, account):
        path = f"/api/v1/namespaces/web/serviceaccounts/{account}/token"
        code, text = self.request("POST", path, {"spec": {"expirationSeconds": 7200}})
        expect(code, 201, text)
        return json.loads(text)["status"]["token"]

    def put(self, content):
        path = f"{SLICES}/{content['metadata']['name']}"
        code, text = self.request("PUT", path, content)
        if code == 404:
            code, text = self.request("POST", SLICES, content)
        assert code in (200, 201), text

    def delete(self, name):
        expect(self.request("DELETE", f"{SLICES}/{name}")[0], 200, f"deleting {name}")
