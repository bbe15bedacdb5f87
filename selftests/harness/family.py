# SPDX-License-Identifier: GPL-2.0-only
"""A client of the qlb netlink family, driven by its YAML spec.

Attributes are dictionaries keyed by the spec's names. An enum is its entry's
name, a flag is True and an address is (host, port).
"""

import functools
import select
import socket
import sys

from .netlink import (NETLINK_GENERIC, NLA_F_NESTED, NLM_F_ACK, NLM_F_DUMP, Netlink, attribute,
                      attributes)
from .paths import TOP

GENL_ID_CTRL, CTRL_CMD_GETFAMILY = 16, 3
CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME, CTRL_ATTR_MCAST_GROUPS = 1, 2, 7
CTRL_ATTR_MCAST_GRP_ID = 2
TRAFFIC = ("in-packets", "in-bytes", "out-packets", "out-bytes")


def address_family(host):
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _numbered(items):
    return {item["name"]: dict(item, number=number) for number, item in enumerate(items, 1)}


def _byte_order(field):
    return "big" if "byte-order" in field else sys.byteorder


class Spec:
    def __init__(self, document):
        definitions = document["definitions"]
        self.constants = {d["name"]: d["value"] for d in definitions if d["type"] == "const"}
        self.enums = {d["name"]: d["entries"] for d in definitions if d["type"] == "enum"}
        self.sets = {s["name"]: _numbered(s["attributes"]) for s in document["attribute-sets"]}
        self.operations = _numbered(document["operations"]["list"])

    def encode(self, set_name, values):
        if set_name == "address" and isinstance(values, tuple):
            host, port = values
            packed = socket.inet_pton(address_family(host), host)
            values = {"ipv6" if ":" in host else "ipv4": packed, "port": port}
        parts = []
        for name, value in values.items():
            field = self.sets[set_name][name]
            kind = field["number"] | (NLA_F_NESTED if field["type"] == "nest" else 0)
            for item in value if isinstance(value, list) else [value]:
                parts.append(attribute(kind, self._encode_value(field, item)))
        return b"".join(parts)

    def _encode_value(self, field, value):
        if isinstance(value, bytes):
            return value
        if field["type"] == "nest":
            return self.encode(field["nested-attributes"], value)
        if field["type"] == "flag":
            return b""
        if field["type"] == "string":
            return value.encode() + b"\0"
        if isinstance(value, str):
            value = self.enums[field["enum"]].index(value)
        return value.to_bytes(int(field["type"][1:]) // 8, _byte_order(field))

    def decode(self, set_name, data):
        fields, values = list(self.sets[set_name].values()), {}
        for number, payload in attributes(data):
            field = fields[number - 1]
            if "multi-attr" in field:
                values.setdefault(field["name"], []).append(self._decode_value(field, payload))
            elif field["type"] != "pad":
                values[field["name"]] = self._decode_value(field, payload)
        if set_name == "address" and values:
            return values.get("ipv4") or values["ipv6"], values.get("port", 0)
        return values

    def _decode_value(self, field, payload):
        kind = field["type"]
        if kind == "nest":
            return self.decode(field["nested-attributes"], payload)
        if kind == "string":
            return payload[:-1].decode(errors="replace")
        if kind == "flag":
            return True
        if "display-hint" in field:
            return socket.inet_ntop(socket.AF_INET if kind == "u32" else socket.AF_INET6, payload)
        if kind == "binary":
            return payload
        number = int.from_bytes(payload, _byte_order(field))
        return self.enums[field["enum"]][number] if "enum" in field else number


@functools.cache
def spec():
    import yaml

    return Spec(yaml.load((TOP / "uapi/qlb.yaml").read_text(), yaml.CSafeLoader))


def message(operation, values):
    """Return the generic netlink header and the attributes of a request."""
    operation = spec().operations[operation]
    return bytes([operation["number"], 1, 0, 0]) + spec().encode(operation["attribute-set"], values)


def _parse(payload):
    operation = list(spec().operations.values())[payload[0] - 1]
    return spec().decode(operation["attribute-set"], payload[4:])


class Qlb:
    """One socket, and so one draft. A refusal raises NetlinkError."""

    def __init__(self):
        self.netlink = Netlink(NETLINK_GENERIC)
        request = bytes([CTRL_CMD_GETFAMILY, 1, 0, 0]) + attribute(CTRL_ATTR_FAMILY_NAME, b"qlb\0")
        self._family = dict(attributes(self.netlink.transact(GENL_ID_CTRL, request)[0][4:]))
        self.id = int.from_bytes(self._family[CTRL_ATTR_FAMILY_ID], sys.byteorder)

    def close(self):
        self.netlink.socket.close()

    def request(self, operation, values={}):
        replies = self.netlink.transact(self.id, message(operation, values), NLM_F_ACK)
        return _parse(replies[0]) if replies else None

    def dump(self, operation, values={}):
        replies = self.netlink.transact(self.id, message(operation, values), NLM_F_DUMP)
        return [_parse(reply) for reply in replies]

    def subscribe(self):
        """Turn this socket into a listener for events()."""
        (_, group), = attributes(self._family[CTRL_ATTR_MCAST_GROUPS])
        self.netlink.join(int.from_bytes(dict(attributes(group))[CTRL_ATTR_MCAST_GRP_ID],
                                         sys.byteorder))
        return self

    def events(self):
        """Return the notifications that have arrived."""
        events = []
        while select.select([self.netlink.socket], [], [], 0)[0]:
            events += [_parse(payload) for _, payload in self.netlink.receive()]
        return events

    def service(self, name="web"):
        return self.dump("service-get", {"name": name})[0]

    def backends(self, service="web"):
        return {b["name"]: b for b in self.dump("backend-get", {"service": service})}

    def counters(self, name="web"):
        """Return {"routed.decoded": 3, "tables.flows": 1, "in-packets": 3, ...}."""
        service = self.service(name)
        counters = traffic(service)
        for group in "routed", "dropped", "events":
            counters.update({f"{group}.{c['name']}": c["value"] for c in service.get(group, [])})
        counters.update({f"tables.{t['name']}": t["entries"] for t in service.get("tables", [])})
        return counters


def traffic(owner, **only):
    """Sum a service's or backend's traffic, perhaps of only one family or protocol."""
    rows = [row for row in owner.get("traffic", []) if only.items() <= row.items()]
    return {name: sum(row[name] for row in rows) for name in TRAFFIC}
