# SPDX-License-Identifier: GPL-2.0-only
"""Changes to the routing of a network's balancer."""

from .host import load_modules
from .links import Tap
from .network import BACK, DEFAULT, FRONT, ROUTER, wait_for_links

TUNNEL_MODES = ("ipip", "ipip+fast", "gue", "gue+fast")


def filter_bridges(host, on=True):
    """Have br_netfilter show the host's bridged frames to the IP hooks."""
    load_modules("br_netfilter")
    host.sysctl({f"net.bridge.bridge-nf-call-{tables}": int(on)
                 for tables in ("iptables", "ip6tables")})


def add_management_link(host):
    """Turn the main table's default route to a link that leads nowhere, and return a tap on it."""
    host.ip("link add mgmt up type dummy", "address add 172.31.0.1/24 dev mgmt",
            "address add fd31::1/64 dev mgmt nodad", "route replace default via 172.31.0.254",
            "route replace ::/0 via fd31::254")
    return Tap(host, "mgmt")


def _add_vrf(net, *links):
    net.lb.sysctl({"net.ipv6.conf.all.keep_addr_on_down": 1})
    net.lb.ip("link add blue up type vrf table 7", *(f"link set {link} master blue" for link in links))
    wait_for_links(net.lb, *links)
    net.lb.ip(*(f"route add {network} via {FRONT.host(ROUTER)[family]} dev front vrf blue"
                for family, network in DEFAULT.items()))


def move_into_vrf(net):
    """Both links and the VIPs go into the VRF "blue"."""
    _add_vrf(net, "front", "back")
    for vip, _ in net.vips.values():
        net.lb.ip(f"address delete {vip} dev lo", f"address add {vip} dev blue")


def leak_into_vrf(net):
    """Only the backends' link goes into the VRF "blue", and each side has a route to the other."""
    _add_vrf(net, "back")
    net.lb.ip(*(f"route add {network} dev blue" for network in BACK.networks.values()))
