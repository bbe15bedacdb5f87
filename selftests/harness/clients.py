# SPDX-License-Identifier: GPL-2.0-only
"""Stock HTTP clients, each a process for one request."""

import functools
import os
import re

from . import linux
from .checks import PATIENCE
from .host import endpoint
from .paths import TOP
from .servers import certificate

QUIC_GO_CLIENT = TOP / "selftests/quic-go-client/quic-go-client"
TRUST_STORE = "/etc/ssl/certs/ca-certificates.crt"


@functools.cache
def _shrink_trust_store():
    """In the scenario's own mount namespace. Parsing it is half of gtlsclient's work."""
    if os.path.exists(TRUST_STORE):
        linux.mount(str(certificate()[0]), TRUST_STORE, None, linux.MS_BIND, None)


def gtlsclient(net, server, *options):
    _shrink_trust_store()
    return net.client.spawn("gtlsclient", "--no-quic-dump", "--no-http-dump", "--no-pmtud",
                            "--groups=-GROUP-ALL:+GROUP-X25519", f"--handshake-timeout={PATIENCE}s",
                            "--exit-on-all-streams-close", f"--timeout={PATIENCE}s", *options,
                            *server, "https://qlb.test/")


def gtlsclient_log(process):
    """Wait for a page to be fetched. gtlsclient's exit status does not tell."""
    process.wait(3 * PATIENCE)
    log = process.output()
    assert "[:status: 200]" in log, f"gtlsclient got no page: {log[-600:]}"
    return log


def header(log, name):
    return re.search(rf"\[{name}: (.*)\]", log)[1]


def curl(server, path, *options):
    """Return a command line that checks the certificate."""
    return ["curl", "--silent", "--show-error", "--fail", "--cacert", certificate()[0],
            "--connect-to", f"::{endpoint(server)}", *options, f"https://qlb.test{path}"]
