"""Decides whether the script itself tests a comparison, or only prints it."""

from __future__ import annotations

from collections.abc import Sequence

from ...model.comparison import Comparison
from ...oracle.conditions import is_asserted
from ...util.files import digest


def are_asserted(comparisons: Sequence[Comparison]) -> bool:
    tested = (is_asserted(place) for each in comparisons for place in each.stack)
    return any(each.raised for each in comparisons) or any(tested)


def fail(comparisons: Sequence[Comparison], asserted: bool) -> bool:
    """Says whether the script fails. Its assertions decide; if it has none, the rounding of its types does."""
    return any(each.raised if asserted else not each.passes for each in comparisons)


def without_twins(comparisons: Sequence[Comparison]) -> list[int]:
    """Gives the positions of distinct comparisons. Where one is printed and then asserted, the later one stays."""
    last = {digest(each.actual.tobytes() + each.expected.tobytes()): i for i, each in enumerate(comparisons)}
    return sorted({*last.values(), *(i for i, each in enumerate(comparisons) if each.raised)})
