# SPDX-License-Identifier: GPL-2.0-only
"""The qlb netlink family, through the kernel's YNL library and uapi/qlb.yaml.

Attributes are dictionaries keyed by the spec's names. An enum is its entry's
name, a flag is True and an address is (host, port). Bytes are sent as they are.
"""

import copy
import functools
import os
import socket

from .netlink import NETLINK_GENERIC, Netlink, NetlinkError, attribute
from .paths import TOP
from .ynl import library

TRAFFIC = ("in-packets", "in-bytes", "out-packets", "out-bytes")


def address_family(host):
    return socket.AF_INET6 if ":" in host else socket.AF_INET


class Family(library.YnlFamily):
    """YNL's client, with addresses as tuples."""

    def __init__(self):
        # make lint checks the spec against its schema.
        super().__init__(str(TOP / "uapi/qlb.yaml"), schema="")
        self.sock.close()
        self.operations = self.ops
        self.constants = {name: item["value"] for name, item in self.consts.items()
                          if item["type"] == "const"}

    def _add_attr(self, space, name, value, search_attrs):
        field = self.attr_sets[space][name]
        if isinstance(value, tuple):
            host, port = value
            packed = socket.inet_pton(address_family(host), host)
            value = {"ipv6" if ":" in host else "ipv4": packed, "port": port}
        elif isinstance(value, str) and field["type"] == "string":
            value = value.encode() + b"\0"
        if isinstance(value, bytes):
            return attribute(field.value, value)
        return super()._add_attr(space, name, value, search_attrs)

    def _decode(self, attrs, space, outer_attrs=None):
        values = super()._decode(attrs, space, outer_attrs)
        if space == "address" and values:
            return values.get("ipv4") or values["ipv6"], values.get("port", 0)
        return values


@functools.cache
def spec():
    """The runner calls this before it forks, so the spec is read once for all scenarios."""
    return Family()


@functools.lru_cache(1)
def _protocol(_module_instance):
    """The family's numbers change when the module is loaded again; YNL would keep the first."""
    library.genl_family_name_to_id = None
    return library.GenlProtocol("qlb")


def protocol():
    return _protocol(os.stat("/sys/module/qlb").st_ino)


def message(operation, values):
    """Return the generic netlink header and the attributes of a request."""
    return library.NlMsg(spec()._encode_message(spec().ops[operation], values, [], 1), 0).raw


class Qlb:
    """One socket, and so one draft. A refusal raises NetlinkError.

    For a message that YNL would not make, use netlink.transact(id, ...).
    """

    def __init__(self):
        self.netlink = Netlink(NETLINK_GENERIC)
        self._ynl = copy.copy(spec())
        self._ynl.sock = self.netlink.socket
        self._ynl.nlproto = protocol()
        self._ynl.async_msg_queue = []
        self.id = self._ynl.nlproto.family_id

    def close(self):
        self.netlink.socket.close()

    def _call(self, method, operation, values):
        try:
            return method(operation, values)
        except library.NlError as refusal:
            text = (refusal.nl_msg.extack or {}).get("msg", "")
            raise NetlinkError(refusal.error, text) from None

    def request(self, operation, values={}):
        return self._call(self._ynl.do, operation, values)

    def dump(self, operation, values={}):
        return self._call(self._ynl.dump, operation, values)

    def subscribe(self):
        """Turn this socket into a listener for events()."""
        self.netlink.join(self._ynl.nlproto.get_mcast_id("changes", self._ynl.mcast_groups))
        self.netlink.socket.setblocking(False)
        return self

    def events(self):
        """Return the notifications that have arrived."""
        self._ynl.check_ntf()
        arrived, self._ynl.async_msg_queue = self._ynl.async_msg_queue, []
        return [notification["msg"] for notification in arrived]

    def service(self, name="web"):
        return self.dump("service-get", {"name": name})[0]

    def backends(self, service="web"):
        return {b["name"]: b for b in self.dump("backend-get", {"service": service})}

    def counters(self, name="web"):
        """Return {"routed.decoded": 3, "tables.flows": 1, "in-packets": 3, ...}."""
        service = self.service(name)
        counters = traffic(service)
        for group in "routed", "dropped", "events", "xdp":
            counters.update({f"{group}.{c['name']}": c["value"] for c in service.get(group, [])})
        counters.update({f"tables.{t['name']}": t["entries"] for t in service.get("tables", [])})
        return counters


def traffic(owner, **only):
    """Sum a service's or backend's traffic, perhaps of only one family or protocol."""
    rows = [row for row in owner.get("traffic", []) if only.items() <= row.items()]
    return {name: sum(row[name] for row in rows) for name in TRAFFIC}
