# SPDX-License-Identifier: GPL-2.0-only
"""Sets up each balancer for a row, in the current network namespace."""

import json
from pathlib import Path

from layouts import LAYOUTS, layout_config, server_id
from network import BACKEND_PORT, PORT, QLBADM, VIP, backend_addresses, endpoint, run
from rows import Row

HERE = Path(__file__).resolve().parent

MASQUERADE = """
table ip host {
    chain out { type nat hook postrouting priority srcnat; oifname "to-clients" masquerade; }
}
"""


def set_up_nftables(row: Row) -> None:
    ruleset = (HERE / "cid-routing.nft").read_text()
    for n, address in enumerate(backend_addresses(row.backends, 4), 1):
        backend = f"{address} . {BACKEND_PORT}"
        for name, key, value in [("by_server_id", n, n), ("by_lot", n - 1, n), ("zone", n, n),
                                 ("by_reply", backend, n), ("address", n, backend)]:
            ruleset += f"add element ip cid_routing {name} {{ {key} : {value} }}\n"
    run("nft", "-f", "-", text=ruleset)


def set_up_ipvs(row: Row) -> None:
    method = {"nat": "-m", "direct": "-g", "ipip": "-i"}[row.mode]
    port = BACKEND_PORT if row.mode == "nat" else PORT
    service = f"-u {endpoint(VIP[row.family], PORT)}"
    rules = f"-A {service} -s rr\n"
    for address in backend_addresses(row.backends, row.family):
        rules += f"-a {service} -r {endpoint(address, port)} {method}\n"
    run("ipvsadm", "--restore", text=rules)


def set_up_qlb(row: Row, scratch: Path) -> None:
    layout = LAYOUTS[row.layout]
    backends = {}
    for n, address in enumerate(backend_addresses(row.backends, row.family)):
        rewrites = row.mode in ("nat", "stateless-nat")
        backend = {"address": endpoint(address, BACKEND_PORT) if rewrites else address}
        if layout:
            backend["server-id"] = server_id(layout, n)
        backends[f"b{n}"] = backend
    service = {
        "listen": endpoint(VIP[row.family], PORT),
        "mode": row.mode,
        "fast-path": row.fast,
        "cid-layouts": [layout_config(layout, scratch)] if layout else [],
        "backends": backends,
    }
    run(QLBADM, "apply", "-", text=json.dumps({"services": {"bench": service | row.settings}}))


def set_up(row: Row, scratch: Path) -> None:
    if row.host:
        run(*row.host.split())
    if row.masquerade:
        run("nft", "-f", "-", text=MASQUERADE)
    if row.balancer == "nftables":
        set_up_nftables(row)
    elif row.balancer == "ipvs":
        set_up_ipvs(row)
    elif row.balancer == "qlb":
        set_up_qlb(row, scratch)


def publish(cids: list[bytes], backends: int) -> None:
    lines = "".join(f"{cid.hex()} b{n % backends}\n" for n, cid in enumerate(cids))
    run(QLBADM, "cid", "publish", "bench", "-", text=lines)


def counter(group: str, name: str) -> int:
    service = json.loads(run(QLBADM, "show", "bench", "--json"))["services"]["bench"]
    return int(service[group].get(name, 0))


def routed_by(rule: str) -> int:
    return counter("routed", rule)
