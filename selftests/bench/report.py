# SPDX-License-Identifier: GPL-2.0-only
"""Turns costs into the columns that the terminal and the manual share."""

import re
from pathlib import Path

from rows import Row

HEADINGS = ["Row", "Path", "Instructions", "Compared", "Target"]
MANUAL = Path(__file__).resolve().parents[2] / "docs/performance.md"
TOLERANCE = 0.03
UNSTEADY_ROW = "ipvs-expiry"


def recorded_costs() -> dict[str, float]:
    """The figures that were last published."""
    lines = re.findall(r"^\| (\S+) \| [^|]+ \| (\d+) \|", MANUAL.read_text(), re.MULTILINE)
    return {name: float(cost) for name, cost in lines}


def regressions(costs: dict[str, float], recorded: dict[str, float]) -> list[str]:
    return [f"{name} costs {cost:.0f}, {cost / recorded[name] - 1:.1%} more than its recorded {recorded[name]:.0f}"
            for name, cost in costs.items()
            if name in recorded and name != UNSTEADY_ROW and cost > (1 + TOLERANCE) * recorded[name]]


def meets_target(row: Row, costs: dict[str, float]) -> bool:
    target, cost, peer = row.target, costs[row.name], costs[row.target.peer]
    if target.ratio:
        return cost <= target.ratio * peer
    return not target.added or cost <= peer + target.added


def columns(row: Row, costs: dict[str, float]) -> list[str]:
    target, cost = row.target, costs[row.name]
    compared = goal = ""
    if target.peer in costs and target.peer != row.name:
        peer = costs[target.peer]
        compared = (f"{cost - peer:+.0f} on {target.peer}" if target.added
                    else f"{cost / peer:.2f} x {target.peer}")
        if target.ratio or target.added:
            goal = f"+{target.added}" if target.added else f"{target.ratio:.2f}"
            goal += ", met" if meets_target(row, costs) else ", missed"
    return [row.name, row.title, f"{cost:.0f}", compared, goal]
