# SPDX-License-Identifier: GPL-2.0-only
"""What the kernel only keeps for the tools: labels, and the reports of discovery."""

import errno

from harness import Host, NetlinkError, expect, scenario, wait_for

SERVICE = {"name": "web", "listen": [("198.51.100.1", 443)]}
LABELS = {"included-by": "conf.d/" + "w" * 248, "discover-kubernetes": "shop/web",
          "discover-port": "quic", "discover-server-id": "from-address",
          "discover-tcp-port": "https", "discover-type": "srv"}


def refused(qlb, operation, values, error=errno.EINVAL):
    with NetlinkError.expected(error):
        qlb.request(operation, values)


@scenario()
def kept():
    def generation():
        return qlb.request("config-get")["generation"]

    def commit(**values):
        qlb.request("begin", values)
        qlb.request("commit")
        return qlb.request("config-get").get("xdp", [])

    qlb = Host("lb").qlb
    qlb.request("service-set", SERVICE | LABELS)
    expect({name: qlb.service()[name] for name in LABELS}, LABELS)
    before = generation()
    qlb.request("service-set", SERVICE | LABELS)
    expect(generation(), before, "the generation after no change")
    qlb.request("service-set", SERVICE | LABELS | {"included-by": "other.yaml"})
    expect(generation(), before + 1, "the generation after a new label")
    for wrong in LABELS | {"discover-dns": "web.example"}, {"discover-port": "443"}:
        refused(qlb, "service-set", SERVICE | wrong)

    expect(commit(xdp=["eth1", "eth0"]), ["eth1", "eth0"])
    expect(commit(), ["eth1", "eth0"], "the devices after a change that names none")
    refused(qlb, "begin", {"xdp": ["eth0", "eth0"]}, errno.EEXIST)
    refused(qlb, "begin", {"xdp": ["a/b"]})
    refused(qlb, "begin", {"xdp": [f"eth{n}" for n in range(65)]}, errno.ENOSPC)
    expect(commit(xdp=[""]), [])
    commit(xdp=["eth0"])
    expect(commit(replace=True), [], "the devices after a file that names none")


@scenario()
def reports():
    def state():
        service = qlb.service()
        return ("discovery-age-ms" in service, "discovery-stale" in service,
                service.get("discovery-detail"))

    def report(**values):
        qlb.request("discovery-set", {"service": "web", **values})
        return state()

    qlb = Host("lb").qlb
    qlb.request("service-set", SERVICE)
    expect(state(), (False, False, None), "without a source")
    refused(qlb, "discovery-set", {"service": "web"})
    qlb.request("service-set", SERVICE | {"discover-dns": "web.example"})
    expect(state(), (False, True, None), "before any report")
    expect(report(detail="3 addresses"), (True, False, "3 addresses"))
    qlb.request("backend-new", {"service": "web", "name": "a", "address": [("10.0.0.1", 443)]})
    expect(state(), (True, False, "3 addresses"), "after a change")
    expect(report(failed=True, detail="timed out"), (True, True, "timed out"))
    report(**{"ttl-ms": 1})
    wait_for(lambda: state() == (True, True, None), "the report to go stale")
    qlb.request("service-set", SERVICE | {"discover-dns": "other.example"})
    expect(state(), (False, True, None), "with another source")

    for more in {"idle-timeout-ms": 30000}, {}:
        qlb.request("health-set", {"service": "web",
                                   "report": [{"backend": "a", "health": "healthy", **more}]})
        expect(qlb.backends()["a"]["idle-timeout-ms"], 30000)
