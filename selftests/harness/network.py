# SPDX-License-Identifier: GPL-2.0-only
"""The topology. Each box is a network namespace, and every link has both families.

    +--------+  192.0.2.0/24     +--------+  203.0.113.0/24    +-----------+
    | client |  2001:db8:c::/64  | router |  2001:db8:f::/64   | lb1, lb2  |
    |   eth0 +-------------------+ client |                    | VIP on lo |
    +--------+ .10          .254 |  front +--------------------+ front     |
     also 100.64.0.0/10          |        | .254        .1, .2 |           |
     and 2001:db8:8000::/33      |   back |                    |   back    |
                                 +----+---+                    +-----+-----+
                                 .254 |    10.0.0.0/24, fd00::/64    | .1, .2
                                      +--------+------------+--------+
                                           .11 |        .12 |
                                           +---+--+     +---+--+
                                           | eth0 |     | eth0 |
                                           | be1  |     | be2  | ...
                                           +------+     +------+

The router's "front" and "back" are bridges. It sends the VIP (198.51.100.1 and
2001:db8::1) and the backends' network to the balancers, by ECMP if there are
several. With direct server return the backends hold the VIP and answer through
the router; in the other modes they answer through the balancers.
"""

import itertools
import os

from .checks import last_checks, wait_for
from .host import Host, endpoint, load_modules, write_key

FAMILIES = ("ipv4", "ipv6")
MODES = ("nat", "stateless-nat", "direct", "ipip", "gue", "handoff")
FAST_MODES = tuple(f"{mode}+fast" for mode in MODES[1:])
ALL_MODES = MODES + FAST_MODES
XDP_MODES = tuple(f"{mode}+xdp" for mode in MODES)
DIRECT_RETURN = ("direct", "ipip", "gue")
RELEASED_MODULE = "QLB_RELEASED_MODULE" in os.environ
# The released module cannot be told "fast-path: false", which is its default.
BARE_MODES_HAVE_DEFAULT = RELEASED_MODULE or "QLB_AUTO" in os.environ

VIPS = {"ipv4": ("198.51.100.1", 443), "ipv6": ("2001:db8::1", 443)}
VIP_NETWORKS = {"ipv4": "198.51.100.0/24", "ipv6": "2001:db8::/64"}
MORE_CLIENTS = {"ipv4": "100.64.0.0/10", "ipv6": "2001:db8:8000::/33"}
DEFAULT = {"ipv4": "0.0.0.0/0", "ipv6": "::/0"}
BACKEND_PORT = 8443
GUE_PORT = 6080
ROUTER = 254
FORWARDING = {
    "net.ipv4.ip_forward": 1,
    "net.ipv6.conf.all.forwarding": 1,
    "net.ipv4.icmp_ratemask": 0,
    "net.ipv6.icmp.ratelimit": 0,
}
# Rules for a balancer.
MASQUERADE = """
    table inet host {
        chain postrouting {
            type nat hook postrouting priority srcnat
            oifname "back" masquerade fully-random
        }
    }"""
STATEFUL_FIREWALL = """
    table inet firewall {
        chain forward {
            type filter hook forward priority filter; policy drop
            ct status dnat accept
        }
    }"""

_indexes = itertools.count(100)


class Subnet:
    def __init__(self, ipv4, ipv6):
        self._prefixes = {"ipv4": ipv4, "ipv6": ipv6}
        self.networks = {"ipv4": f"{ipv4}0/24", "ipv6": f"{ipv6}/64"}

    def host(self, number):
        return {family: f"{prefix}{number}" for family, prefix in self._prefixes.items()}

    def join(self, device, number, flags=""):
        """Return the ip commands that put a device on this subnet."""
        ipv4, ipv6 = self.host(number).values()
        return [f"link set {device} up", f"address add {ipv4}/24 dev {device} {flags}",
                f"address add {ipv6}/64 dev {device} nodad {flags}"]

    def route(self, networks, *numbers):
        """Return the ip commands that route a network of each family through these hosts."""
        return [f"route replace {network} " +
                " ".join(f"nexthop via {self.host(number)[family]}" for number in numbers)
                for family, network in networks.items()]


CLIENTS = Subnet("192.0.2.", "2001:db8:c::")
FRONT = Subnet("203.0.113.", "2001:db8:f::")
BACK = Subnet("10.0.0.", "fd00::")


def veth(name, peer, peer_name, options=""):
    """Return the ip command that links a host to its peer."""
    # If the two ends have the same index, the kernel takes a second to see the carrier.
    return (f"link add {name} index {next(_indexes)} {options} up type veth "
            f"peer name {peer_name} index {next(_indexes)} netns {peer.name}")


def wait_for_links(host, *devices):
    """A link can resolve its neighbours once it has a link-local address."""
    def ready():
        lines = host.read("/proc/thread-self/net/if_inet6").splitlines()
        return set(devices) <= {line.split()[-1] for line in lines if line.startswith("fe80")}

    wait_for(ready, f"the links of {host}")


def take_frames(host, *devices):
    """XDP can send into a veth only if the peer has a queue for frames, as it does with GRO."""
    for device in devices:
        host.run("ethtool", "-K", device, "gro", "on")


class Backend(Host):
    """`listens[family]` is where its server binds; `listen` is the scenario's family's."""

    def __init__(self, number, mode, family):
        super().__init__(f"be{number}")
        self.number = number
        self.addr = BACK.host(10 + number)
        self.server_id = f"0x5c1e{number:04x}"
        own = {family: (host, BACKEND_PORT) for family, host in self.addr.items()}
        self.listens = VIPS if mode in DIRECT_RETURN else own
        self.listen = self.listens[family]
        addresses = self.addr.values() if mode in DIRECT_RETURN else map(endpoint, own.values())
        self.config = {"address": list(addresses), "server-id": self.server_id}


class Network:
    """Always has both families; `family` picks `vip`, `listen` and the like.

    A bare mode has `fast-path: false`. With "+auto" it has the default, and with "+fast" `true`.
    With "+xdp" the scenario fails unless XDP has served packets, or has passed some up for the
    reason that it puts in `xdp_outcome`.
    """

    def __init__(self, mode="nat", family="ipv4", backends=3, balancers=1):
        self.mode, _, fast = mode.partition("+")
        self.fast_path = fast in ("fast", "xdp")
        self.family = family
        self.vips = VIPS
        self.vip = VIPS[family]
        if self.mode == "gue":
            load_modules("fou", "fou6")

        self.client = Host("client")
        self.router = Host("router")
        self.balancers = [Host(f"lb{n + 1}") for n in range(balancers)]
        self.lb = self.balancers[0]
        self.backends = [Backend(n + 1, self.mode, family) for n in range(backends)]
        self._gateways = range(1, balancers + 1)
        self._set_up_router()
        self._set_up_client()
        for number, balancer in enumerate(self.balancers, 1):
            self._set_up_balancer(balancer, number)
        for backend in self.backends:
            self._set_up_backend(backend)
        wait_for_links(self.router, "client", "front", "back")
        for balancer in self.balancers:
            wait_for_links(balancer, "front", "back")
        for host in self.client, *self.backends:
            wait_for_links(host, "eth0")

        self.key_file = write_key("web-0.key")
        self.service = {
            "listen": [endpoint(vip) for vip in VIPS.values()],
            "mode": self.mode,
            "fast-path": self.fast_path,
            "cid-layouts": [{"config-id": 0, "server-id-length": 4, "nonce-length": 12,
                             "key-file": str(self.key_file)}],
            "backends": {backend.name: backend.config for backend in self.backends},
        }
        self.config = {"services": {"web": self.service}}
        if fast == "auto" or (BARE_MODES_HAVE_DEFAULT and not fast):
            del self.service["fast-path"]
        if fast == "xdp":
            self._use_xdp()

    def _use_xdp(self):
        def check():
            count = sum(lb.qlb.counters()[f"xdp.{self.xdp_outcome}"] for lb in self.balancers)
            assert count, f"XDP never counted a packet as {self.xdp_outcome}"

        self.config["xdp"] = ["front", "back"]
        take_frames(self.router, *(f"{lb}-{side}" for lb in self.balancers
                                   for side in self.config["xdp"]))
        self.xdp_outcome = "served"
        last_checks.append(check)

    def apply(self, *flags, **settings):
        """Merge settings into the service ("_" for "-"; None removes one) and apply the file."""
        for name, value in settings.items():
            self.service[name.replace("_", "-")] = value
            if value is None:
                del self.service[name.replace("_", "-")]
        for balancer in self.balancers:
            balancer.apply(self.config, *flags)

    def client_address(self, number, family=None):
        """Return one of the client's many addresses; in IPv6 each is in a /64 of its own."""
        high, low = divmod(number, 250)
        if (family or self.family) == "ipv4":
            return f"100.{64 + high // 256}.{high % 256}.{low + 1}"
        return f"2001:db8:{0x8000 + high:x}:{low + 1:x}::1"

    def _set_up_router(self):
        commands = ["link set lo up", veth("client", self.client, "eth0")]
        commands += [f"link add {name} type bridge mcast_snooping 0" for name in ("front", "back")]
        for balancer in self.balancers:
            commands += [veth(f"{balancer}-{side}", balancer, side, f"master {side}")
                         for side in ("front", "back")]
        commands += [veth(f"{be}-back", be, "eth0", "master back") for be in self.backends]
        self.router.addr = CLIENTS.host(ROUTER)
        self.router.sysctl(FORWARDING)
        self.router.ip(*commands,
                       *CLIENTS.join("client", ROUTER),
                       *FRONT.join("front", ROUTER),
                       *BACK.join("back", ROUTER, "noprefixroute"),
                       *CLIENTS.route(MORE_CLIENTS, 10),
                       *FRONT.route(VIP_NETWORKS, *self._gateways),
                       *FRONT.route(BACK.networks, *self._gateways))

    def _set_up_client(self):
        self.client.addr = CLIENTS.host(10)
        self.client.sysctl({"net.ipv6.ip_nonlocal_bind": 1})
        self.client.ip("link set lo up", *CLIENTS.join("eth0", 10), *CLIENTS.route(DEFAULT, ROUTER),
                       *(f"route add local {network} dev lo" for network in MORE_CLIENTS.values()))

    def _set_up_balancer(self, balancer, number):
        balancer.addr = FRONT.host(number)
        balancer.back_addr = BACK.host(number)
        balancer.sysctl(FORWARDING)
        balancer.ip("link set lo up", *FRONT.join("front", number), *BACK.join("back", number),
                    *FRONT.route(DEFAULT, ROUTER), *_hold_vips())

    def _set_up_backend(self, backend):
        commands = ["link set lo up", *BACK.join("eth0", 10 + backend.number)]
        if self.mode in DIRECT_RETURN:
            backend.sysctl({"net.ipv4.conf.all.arp_ignore": 1, "net.ipv4.conf.all.arp_announce": 2})
            commands += _hold_vips() + BACK.route(DEFAULT, ROUTER)
        else:
            commands += BACK.route(DEFAULT, *self._gateways)
        if self.mode in ("ipip", "gue"):
            ipv4, ipv6 = backend.addr.values()
            commands += [f"link add 4in4 up type ipip local {ipv4}",
                         f"link add 6in4 up type sit local {ipv4}",
                         f"link add in6 up type ip6tnl mode any local {ipv6}"]
        if self.mode == "gue":
            commands += [f"fou add port {GUE_PORT} gue", f"fou add port {GUE_PORT} gue -6"]
        backend.ip(*commands)


def _hold_vips():
    return [f"address add {host} dev lo" for host, _ in VIPS.values()]
