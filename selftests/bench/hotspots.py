# SPDX-License-Identifier: GPL-2.0-only
"""Where a row's instructions go, from timer samples."""

from bisect import bisect
from collections import Counter

from measure import Trial
from network import run


class Symbols:
    """The running kernel's functions. Read it after the row's modules have loaded."""

    def __init__(self) -> None:
        self.lines = run("sh", "-c", "grep ' [tT] ' /proc/kallsyms | LC_ALL=C sort").splitlines()

    def find(self, address: int) -> tuple[str, str, int]:
        """The module, the function and the offset in it."""
        at = bisect(self.lines, f"{address:016x}~")
        if not at:
            return "", "(user space)", 0
        start, _, name, *module = self.lines[at - 1].split()
        return "".join(module).strip("[]"), name, address - int(start, 16)


def inlined_in_qlb(places: set[str]) -> dict[str, str]:
    """Maps each "function+offset" to the innermost of qlb's own functions there."""
    module = run("modinfo", "-n", "qlb").strip()
    ordered = sorted(places)
    blocks = ("\n" + run("addr2line", "-afie", module, text="\n".join(ordered))).split("\n0x")[1:]
    names = {}
    for place, block in zip(ordered, blocks):
        lines = block.splitlines()[1:]
        own = [name for name, file in zip(lines[::2], lines[1::2]) if "/module/" in file]
        names[place] = own[0] if own else place.split("+")[0]
    return names


def by_function(samples: Counter[int]) -> Counter[str]:
    symbols = Symbols()
    found = {address: symbols.find(address) for address in samples}
    places = {address: f"{name}+{offset:#x}"
              for address, (module, name, offset) in found.items() if module == "qlb"}
    inlined = inlined_in_qlb(set(places.values())) if places else {}
    functions: Counter[str] = Counter()
    for address, (module, name, _) in found.items():
        if address in places:
            name = inlined[places[address]]
        functions[f"{name} [{module}]" if module else name] += samples[address]
    return functions


def profile(trial: Trial, cost: float) -> list[tuple[str, float]]:
    """Shares the row's cost among functions, by their samples."""
    samples = trial.samples(trial.packets * (1 if trial.row.new_flows else 10))
    scale = cost / samples.total()
    return [(name, count * scale) for name, count in by_function(samples).most_common()]
