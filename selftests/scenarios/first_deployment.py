# SPDX-License-Identifier: GPL-2.0-only
"""The manual's first deployments, word for word, on hosts that have only what its drawings show.

The lab has no systemd or package mirror, so sudo, apt and systemctl are stand-ins.
"""

import os
import re
from pathlib import Path

from harness import QLBADM, TOP, Host, linux, scenario, wait_for
from harness.checks import PATIENCE
from harness.network import FORWARDING, veth, wait_for_links
from harness.paths import QLBD

STAND_INS = {
    "sudo": 'exec "$@"',
    "apt": '[ "$1 $2" = "install -y" ]; shift 2; for name; do command -v "$name"; done',
    "systemctl": f"""
        [ "$1 $2" = "enable --now" ]; shift 2
        for unit; do
            file={TOP}/packaging/$(echo "$unit" | sed 's/@.*/@/').service.in
            start=$(sed -n "s/^ExecStart=@SBINDIR@.//; T; s/%i/${{unit#*@}}/; p" "$file")
            if grep -qx Type=exec "$file"; then $start >"$unit.log" 2>&1 & else $start; fi
        done""",
}


def prepare_programs():
    """Return the environment. What the commands write outside their directory is thrown away."""
    for folder in "bin", "etc", "work":
        os.mkdir(folder)
    for name, script in STAND_INS.items():
        Path("bin", name).write_text(f"#!/bin/sh -e\n{script}\n")
        Path("bin", name).chmod(0o755)
    os.mkdir("etc/qlb")
    linux.mount("overlay", "/etc", "overlay", 0,
                f"lowerdir=/etc,upperdir={os.getcwd()}/etc,workdir={os.getcwd()}/work")
    for folder in "/var/lib/nginx", "/var/log/nginx":
        linux.mount("none", folder, "tmpfs", 0, None)
    folders = os.path.abspath("bin"), os.path.dirname(QLBADM), os.path.dirname(QLBD)
    return os.environ | {"PATH": ":".join([*folders, os.environ["PATH"]])}


def plug(switch, bridge, host, link, address=None, gateway=None):
    switch.ip(veth(f"{host}-{link}", host, link, f"master {bridge}"))
    if address:
        host.ip("link set lo up", f"link set {link} up", f"address add {address}/24 dev {link}",
                *([f"route add default via {gateway}"] if gateway else []))
        wait_for_links(host, link)


def build(layout):
    router, client, lb, *backends = map(Host, ("router", "client", "lb", "be1", "be2"))
    router.sysctl(FORWARDING)
    router.ip(*(f"link add {name} up type bridge" for name in ("far", "outer", "inner")),
              "address add 192.0.2.254/24 dev far")
    plug(router, "far", client, "eth0", "192.0.2.10", "192.0.2.254")
    if layout == "one-subnet":
        gateway = "10.0.0.254"
        router.ip(f"address add {gateway}/24 dev inner")
        plug(router, "inner", lb, "eth0", "10.0.0.1", gateway)
    else:
        gateway = None
        router.ip("address add 198.51.100.254/24 dev outer")
        plug(router, "outer", lb, "eth0", "198.51.100.2", "198.51.100.254")
        plug(router, "inner", lb, "eth1")
    for number, backend in enumerate(backends, 11):
        plug(router, "inner", backend, "eth0", f"10.0.0.{number}", gateway)
    return {"the balancer": [lb], "each backend": backends, "a client": [client]}


def run_block(host, commands, environment):
    """Return the output. It goes to a file, since what the block starts may keep a pipe open."""
    def succeeds(text):
        shell = host.spawn("sh", "-ec", text, cwd=host.name, env=environment)
        return not shell.wait(3 * PATIENCE) and shell

    os.makedirs(host.name, exist_ok=True)
    before, doctor, after = commands.partition("sudo qlbadm doctor\n")
    shell = succeeds(before)
    assert shell and not after, f"on {host}:\n{commands}"
    if doctor:
        # On a loaded machine, the first health checks may be late.
        wait_for(lambda: succeeds(doctor), "doctor to find nothing", 3 * PATIENCE)
    return shell.output()


def sections():
    page = (TOP / "docs/first-deployment.md").read_text()
    return {title.lower().replace(" ", "-"): text
            for title, text in re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", page, re.M | re.S)}


@scenario(layout=("one-subnet", "a-gateway"), needs=["nginx", "curl"], timeout=180)
def manual(layout):
    hosts, environment, page = build(layout), prepare_programs(), sections()
    promised = re.findall(r"`([\d.]+ answers [\d.]+)`", page[layout])
    for section in "the-servers", layout, "afterwards":
        for commands in re.findall(r"^```sh\n(.*?)^```", page[section], re.M | re.S):
            where = re.match(r"# On (.*)", commands)[1]
            for host in hosts[where]:
                output = run_block(host, commands, environment)
            if where == "a client":
                answer = output.strip()
    assert answer in promised, answer


@scenario(needs=["nginx", "curl"], timeout=180)
def readme():
    """Its VIP is a free address of one subnet, and its backends have no route to the client."""
    hosts, environment = build("a-gateway"), prepare_programs()
    (lb,), (client,) = hosts["the balancer"], hosts["a client"]
    lb.ip("link set eth1 up", "address add 10.0.0.1/24 dev eth1")
    for backend in hosts["each backend"]:
        run_block(backend, sections()["the-servers"].split("```")[1].removeprefix("sh"), environment)
    run_block(lb, re.search(r"^sudo tee .*?(?=^```)", (TOP / "README.md").read_text(),
                            re.M | re.S)[0], environment)
    answer = run_block(client, "curl -sS --http3-only --insecure https://198.51.100.1/", environment)
    assert re.search(r"answers 10\.0\.0\.1$", answer), answer
