# SPDX-License-Identifier: GPL-2.0-only
"""A network namespace, and running things in it."""

import functools
import json
import os
import socket
import subprocess
from pathlib import Path

from . import linux
from .checks import PATIENCE, Skip, post_mortems
from .family import Qlb, address_family
from .paths import QLBADM
from .process import Process

SO_RCVBUFFORCE = 33
IP_TRANSPARENT = 19

# New namespaces copy some settings from the host's, so these are all spelt out.
SYSCTLS = {
    "net.ipv4.ip_forward": 0,
    "net.ipv4.conf.all.rp_filter": 0,
    "net.ipv4.conf.default.rp_filter": 0,
}
if os.path.exists("/proc/sys/net/ipv6"):
    SYSCTLS |= {"net.ipv6.conf.default.accept_dad": 0,
                "net.ipv6.conf.default.router_solicitations": 0}


def endpoint(address):
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def write_key(path, length=16):
    path = Path(path).absolute()
    path.touch(0o600)
    path.write_text(os.urandom(length).hex() + "\n")
    return path


def load_modules(*names):
    missing = [name for name in names if not os.path.exists(f"/sys/module/{name}")]
    if missing and subprocess.call(["modprobe", "-qa", *missing]):
        raise Skip(f"needs the kernel's {', '.join(missing)}")


def _current_namespace():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _return_to(namespace):
    os.setns(namespace, os.CLONE_NEWNET)
    os.close(namespace)


class Host:
    """Inside `with host:`, new sockets, processes and /proc/sys/net are the host's."""

    def __init__(self, name):
        self.name = name
        self.addr = {}
        self._path = f"/run/netns/{name}"
        self._outer = []
        os.close(os.open(self._path, os.O_CREAT | os.O_EXCL))
        outer = _current_namespace()
        os.unshare(os.CLONE_NEWNET)
        self._fd = _current_namespace()
        linux.mount("/proc/thread-self/ns/net", self._path, None, linux.MS_BIND, None)
        _return_to(outer)
        self.sysctl(SYSCTLS)

    def __repr__(self):
        return self.name

    def __enter__(self):
        self._outer.append(_current_namespace())
        os.setns(self._fd, os.CLONE_NEWNET)
        return self

    def __exit__(self, *_):
        _return_to(self._outer.pop())

    def delete(self):
        """The namespace goes once the caller's sockets in it are closed too."""
        if "qlb" in vars(self):
            vars(self).pop("qlb").close()
            post_mortems.remove(self._print_counters)
        os.close(self._fd)
        linux.umount2(self._path, linux.MNT_DETACH)
        os.unlink(self._path)

    def run(self, *argv, check=True, **options):
        argv = [str(argument) for argument in argv]
        with self:
            result = subprocess.run(argv, capture_output=True, text=True, **options)
        if check and result.returncode:
            raise AssertionError(f"{' '.join(argv):.300} on {self} exited with "
                                 f"{result.returncode}: {result.stderr or result.stdout:.2000}")
        return result

    def spawn(self, *argv, **options):
        with self:
            return Process([str(argument) for argument in argv], **options)

    def ip(self, *commands):
        return self.run("ip", "-batch", "-", input="\n".join(commands) + "\n").stdout

    def nft(self, ruleset):
        return self.run("nft", "-f", "-", input=ruleset).stdout

    def read(self, path):
        with self, open(path) as file:
            return file.read()

    def sysctl(self, settings):
        with self:
            for name, value in settings.items():
                fd = os.open("/proc/sys/" + name.replace(".", "/"), os.O_WRONLY)
                os.write(fd, str(value).encode())
                os.close(fd)

    def socket(self, *arguments):
        with self:
            made = socket.socket(*arguments)
        made.settimeout(PATIENCE)
        return made

    def udp(self, bind):
        """Return a socket that may be bound to any address, and holds a burst."""
        made = self.socket(address_family(bind[0]), socket.SOCK_DGRAM)
        made.setsockopt(socket.SOL_IP, IP_TRANSPARENT, 1)
        made.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20)
        made.bind(bind)
        return made

    def tcp_server(self, address):
        with self:
            return socket.create_server(address, family=address_family(address[0]))

    def qlbadm(self, *arguments, **options):
        return self.run(QLBADM, *arguments, **options)

    def qlbadm_json(self, *arguments, **options):
        return json.loads(self.qlbadm(*arguments, "--json", **options).stdout)

    def apply(self, config, *flags, **options):
        return self.qlbadm("apply", *flags, "-", input=json.dumps(config, default=str), **options)

    @functools.cached_property
    def qlb(self):
        post_mortems.append(self._print_counters)
        return self.open_qlb()

    def open_qlb(self):
        with self:
            return Qlb()

    def _print_counters(self):
        qlb = self.open_qlb()
        for service in qlb.dump("service-get")[:4]:
            counters = qlb.counters(service["name"])
            print(f"{self} {service['name']}:", *(f"{k}={v}" for k, v in counters.items() if v))
