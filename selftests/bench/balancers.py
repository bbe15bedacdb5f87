# SPDX-License-Identifier: GPL-2.0-only
"""Sets up each balancer for a row, in the current network namespace."""

import ctypes
import json
import os
import socket
import struct
from collections import Counter
from pathlib import Path
from typing import Any

from layouts import LAYOUTS, layout_config, server_id
from network import BACKEND_PORT, PORT, QLBADM, VIP, Failure, backend_addresses, endpoint, run
from rows import Row

HERE = Path(__file__).resolve().parent
QLB_FORWARD = QLBADM.with_name("qlb-forward")

MASQUERADE = """
table ip host {
    chain out { type nat hook postrouting priority srcnat; oifname "to-clients" masquerade; }
}
"""
FIREWALL = f"""
table inet firewall {{
    chain admit {{
        ct state established,related accept
        ct state invalid drop
        udp dport {{ {PORT}, {BACKEND_PORT} }} accept
        udp sport {{ {PORT}, {BACKEND_PORT} }} accept
    }}
    chain input {{ type filter hook input priority filter; policy drop; jump admit; }}
    chain forward {{ type filter hook forward priority filter; policy drop; jump admit; }}
}}
"""
COUNTING_CHAIN = """
table inet foreign {
    counter seen { }
    chain forward { type filter hook forward priority filter; counter name seen; }
}
"""
# IPVS needs conntrack's hooks, which a rule that no packet reaches is enough to register.
IPVS_CONNTRACK = """
table ip tracking {
    chain unused { ct state new; }
}
"""
IPVS_SOURCE_NAT = """
table ip sources {
    chain out { type nat hook postrouting priority srcnat; oifname "to-backends" masquerade; }
}
"""
BPF_PROG_TYPE_XDP, XDP_FLAGS_DRV_MODE = 6, 4
XDP_ACTIONS = {"xdp-pass": 2, "xdp-tx": 3}


def set_up_bare_xdp(action: int) -> None:
    """A program that does not even look at the frame."""
    libbpf = ctypes.CDLL("libbpf.so.1")
    code = struct.pack("BBhi" * 2, 0xb7, 0, 0, action, 0x95, 0, 0, 0)  # r0 = action; exit
    program = libbpf.bpf_prog_load(BPF_PROG_TYPE_XDP, b"bare", b"GPL", code,
                                   ctypes.c_size_t(2), None)
    if program < 0 or libbpf.bpf_xdp_attach(socket.if_nametoindex("ingress"), program,
                                            XDP_FLAGS_DRV_MODE, None):
        raise Failure("the bare XDP program cannot be attached")
    os.close(program)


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
    if row.conntrack:
        run("sysctl", "net.ipv4.vs.conntrack=1")
        run("nft", "-f", "-", text=IPVS_SOURCE_NAT if row.source_nat else IPVS_CONNTRACK)


def set_up_qlb(row: Row, scratch: Path) -> None:
    layout = LAYOUTS[row.layout]
    backends = {}
    for n, address in enumerate(backend_addresses(row.backends, row.family)):
        rewrites = row.mode in ("nat", "stateless-nat")
        backend = {"address": endpoint(address, BACKEND_PORT) if rewrites else address}
        if layout:
            backend["server-id"] = server_id(layout, n)
        backends[f"b{n}"] = backend
    service: dict[str, object] = {
        "listen": endpoint(VIP[row.family], PORT),
        "mode": row.mode,
        "source-nat": row.source_nat,
        "cid-layouts": [layout_config(layout, scratch)] if layout else [],
        "backends": backends,
    }
    if not row.auto:
        service["fast-path"] = row.fast
    config: dict[str, object] = {"services": {"bench": service | row.settings}}
    if row.xdp:
        config["xdp"] = ["ingress", "egress"][:row.nics]
    run(QLBADM, "apply", "-", text=json.dumps(config))


def set_up(row: Row, scratch: Path) -> None:
    if row.masquerade:
        run("nft", "-f", "-", text=MASQUERADE)
    if row.firewall:
        run("nft", "-f", "-", text=FIREWALL)
    if row.chain:
        run("nft", "-f", "-", text=COUNTING_CHAIN)
    if row.readme:
        run("sysctl", "net.ipv4.conf.all.rp_filter=2")
    if row.balancer in XDP_ACTIONS:
        set_up_bare_xdp(XDP_ACTIONS[row.balancer])
    elif row.balancer == "nftables":
        set_up_nftables(row)
    elif row.balancer == "ipvs":
        set_up_ipvs(row)
    elif row.balancer == "qlb":
        set_up_qlb(row, scratch)
        if row.readme:
            run("sysctl", "net.ipv4.ip_forward=0", "net.ipv6.conf.all.forwarding=0")
            run(QLB_FORWARD, f"ipv{row.family}")
    for command in filter(None, row.host.split(";")):
        run(*command.split())


def tear_down(row: Row) -> None:
    """The guard would keep its namespace alive."""
    if row.readme and row.balancer == "qlb":
        run(QLB_FORWARD, "--stop", f"ipv{row.family}")


def publish(cids: list[bytes], backends: int) -> None:
    lines = "".join(f"{cid.hex()} b{n % backends}\n" for n, cid in enumerate(cids))
    run(QLBADM, "cid", "publish", "bench", "-", text=lines)


def show() -> Any:
    return json.loads(run(QLBADM, "show", "bench", "--json"))["services"]["bench"]


def flows_held(row: Row) -> int:
    if row.balancer == "qlb":
        return int(show()["tables"]["flows"]["entries"])
    # A backend's line ends with its inactive connections, which all of UDP's are.
    lines = Path("/proc/thread-self/net/ip_vs").read_text().splitlines()
    return sum(int(line.split()[-1]) for line in lines if " Masq " in line)


def counters() -> Counter[str]:
    """By names such as "routed.decoded"."""
    service = show()
    return Counter({f"{group}.{name}": value for group in ("routed", "dropped", "events", "xdp")
                    for name, value in service.get(group, {}).items()})
