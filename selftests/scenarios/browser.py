# SPDX-License-Identifier: GPL-2.0-only
"""Headless Chromium downloads from stock servers while a NAT changes its port."""

import base64
import hashlib
import json
import os
import re
import subprocess
from pathlib import Path

from harness import FAMILIES, Host, Network, expect, note, scenario
from harness.clients import TOP_BIT, forgetful_nat, old_ports
from harness.servers import CURRENT_CADDY, certificate, serve_stock

# Each name gets a connection of its own.
SITES = {f"site{n}.test": FAMILIES[n % 2] for n in range(20)}
LINE, LINES = "0123456789abcde\n", 32768
# The requests block the page's load, for which Chromium waits before it prints the page.
PAGE = f"""<body><script>
    for (const site of {json.dumps(list(SITES))}) {{
        const request = new XMLHttpRequest(), start = Date.now();
        try {{
            request.open("GET", `https://${{site}}/download.txt`, false);
            request.send();
        }} catch {{}}
        const whole = request.responseText == {json.dumps(LINE)}.repeat({LINES});
        document.body.append(`[${{site}} ${{whole ? "whole" : "broken"}} ${{Date.now() - start}}]`);
    }}
</script>"""


def key_digest():
    key = subprocess.check_output(["openssl", "pkey", "-in", certificate()[1], "-pubout",
                                   "-outform", "der"])
    return base64.b64encode(hashlib.sha256(key).digest()).decode()


def chromium(net):
    """Return the page, once its script has run."""
    hosts = {"ipv4": net.vips["ipv4"][0], "ipv6": f"[{net.vips['ipv6'][0]}]"}
    # Chromium takes 2001:db8::/32 for a local network, which a page from elsewhere may not read.
    names = SITES | {"qlb.test": "ipv6"}
    rules = [f"MAP {name} {hosts[family]}" for name, family in names.items()]
    return net.client.run(
        "chromium", "--headless", "--disable-gpu", "--disable-background-networking",
        "--disable-component-update", "--disable-sync", "--no-first-run",
        f"--user-data-dir={Path('profile').absolute()}", "--enable-quic",
        *([] if os.geteuid() else ["--no-sandbox"]),
        "--host-resolver-rules=" + ", ".join([*rules, "MAP * ~NOTFOUND"]),
        "--origin-to-force-quic-on=" + ",".join(f"{name}:443" for name in names),
        f"--ignore-certificate-errors-spki-list={key_digest()}",
        "--dump-dom", "https://qlb.test/", env=os.environ | {"HOME": os.getcwd()}).stdout


def download_all(net):
    for backend in net.backends:
        Path(backend.name, "www/index.html").write_text(PAGE)
        Path(backend.name, "www/download.txt").write_text(LINE * LINES)
    net.router.nft(forgetful_nat(len(LINE) * LINES // 4))

    results = re.findall(r"\[(site\d+\.test) (\w+) (\d+)\]", chromium(net))
    note("the downloads took " + ", ".join(ms for *_, ms in results) + " ms")
    print(net.lb.qlbadm("show").stdout)
    expect({site: state for site, state, _ in results}, dict.fromkeys(SITES, "whole"), "downloads")
    # When a download stalls, Chromium may try a new port of its own, which the NAT changes too.
    assert len(old_ports(net)) >= len(SITES), f"the NAT changed only the ports {old_ports(net)}"


# Alone, since an emulated Chromium that shares its processors stalls for seconds at a time.
@scenario(needs=["chromium", CURRENT_CADDY, "nft"], peers=True, exclusive=True, timeout=600)
def port_change():
    def hashed(family, port):
        # It sees no traffic, so the hash alone answers.
        client = net.client.addr[family], port
        return idle.qlb.request("explain", {"service": "web", "client": client})["backend"]

    net, idle = Network(), Host("idle")
    serve_stock(net, "caddy")
    net.apply()
    idle.apply(net.config)
    download_all(net)
    ports = old_ports(net)
    pins = [flow["client"] for flow in net.lb.qlb.dump("entry-get", {"service": "web"})
            if flow.get("searched") and flow["client"][1] + TOP_BIT in ports]
    family_of = {host: family for family, host in net.client.addr.items()}
    elsewhere = sum(hashed(family_of[host], port) != hashed(family_of[host], port + TOP_BIT)
                    for host, port in pins)
    assert elsewhere, "the hash alone would have kept every connection"
    note(f"Chromium: all {len(SITES)} downloads survive a change of port; {elsewhere} hashed elsewhere")


@scenario(needs=["chromium", "nginx", "nft"], peers=True, exclusive=True, timeout=600)
def port_change_is_hidden():
    net = Network()
    serve_stock(net, "nginx-workers")
    net.apply(hide_rebinding=True)
    download_all(net)
    expect(net.lb.qlb.counters()["events.rebinding-hidden"], len(SITES), "the hidden moves")
