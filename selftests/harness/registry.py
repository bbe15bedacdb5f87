# SPDX-License-Identifier: GPL-2.0-only
"""Declaring scenarios, and selecting them by set and name."""

import fnmatch
import functools
import itertools
from collections import namedtuple

Variant = namedtuple("Variant", "name function sets timeout exclusive needs preload")

SETS = ("all", "regular", "core", "all-stress", "stress", "locks", "soak", "peers", "restricted",
        "kubernetes")

_variants = []


def _marks(mark, arguments):
    """A mark is a boolean, or {parameter: values} for the variants that match all of it."""
    if isinstance(mark, dict):
        return all(arguments[name] in values for name, values in mark.items())
    return mark


def scenario(*, core=False, extended=False, stress=False, soak=False, peers=False, restricted=False,
             kubernetes=False, locks=False, timeout=90, exclusive=False, needs=(), preload=(),
             **parameters):
    """Declare one variant of the function for each combination of the parameters.

    core       True, or {parameter: values} for some variants: run on every kernel
    extended   likewise: run only in make check-all, whatever core says
    stress     for the debug kernel, and no part of "all"
    soak       likewise, and only for make soak
    locks      for the kcsan kernel, which has lock statistics, and no part of "all"
    peers      True, or some variants: only for make check-peers, whose programs they need
    kubernetes only for make check-kubernetes, which brings the real API server and Consul
    restricted for a kernel booted with ipv6.disable=1 and fips=1, and no part of "all"
    exclusive  run alone, because it changes or measures something global
    needs      programs without which it is skipped
    preload    slow Python modules, imported once for all the scenarios that name them
    """
    def sets_of(arguments):
        if soak:
            return {"soak"}
        if locks:
            return {"locks"}
        if _marks(peers, arguments):
            return {"peers"}
        if kubernetes:
            return {"kubernetes"}
        if restricted:
            return {"restricted"}
        if _marks(extended, arguments):
            return {"all-stress"} if stress else {"all"}
        sets = {"stress", "all-stress"} if stress else {"all", "regular"}
        return sets | {"core"} if _marks(core, arguments) else sets

    def declare(function):
        topic = function.__module__.rpartition(".")[2]
        base = f"{topic}.{function.__name__}".replace("_", "-")
        for values in itertools.product(*parameters.values()):
            arguments = dict(zip(parameters, values))
            _variants.append(Variant(":".join([base, *map(str, values)]),
                                     functools.partial(function, **arguments),
                                     sets_of(arguments), timeout, exclusive, needs, preload))
        return function

    return declare


def again(topic, function, modes, *regular, **options):
    """Declare another topic's scenario in `topic` too, with other modes. Most are extended."""
    def variant(mode):
        function(mode)

    variant.__module__ = topic
    variant.__name__ = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
    scenario(mode=modes, extended={"mode": set(modes) - set(regular)}, **options)(variant)


def select(set_name, patterns):
    if not patterns:
        set_name = set_name or "all"
    candidates = [v for v in _variants if not set_name or set_name in v.sets]
    names = [variant.name for variant in candidates]
    chosen = set() if patterns else set(names)
    for pattern in patterns:
        matches = fnmatch.filter(names, pattern) + fnmatch.filter(names, pattern + "[.:]*")
        if not matches:
            raise LookupError(f"no scenario matches {pattern}; --list shows them")
        chosen.update(matches)
    return [variant for variant in candidates if variant.name in chosen]
