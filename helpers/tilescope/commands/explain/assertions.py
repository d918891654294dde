"""Whether the script itself tests a comparison, or only prints it."""

from __future__ import annotations

from collections.abc import Sequence

from ...model.comparison import Comparison
from ...oracle.conditions import is_asserted
from ...util.files import digest


def are_asserted(comparisons: Sequence[Comparison]) -> bool:
    tested = (is_asserted(place) for each in comparisons for place in each.stack)
    return any(each.raised for each in comparisons) or any(tested)


def fail(comparisons: Sequence[Comparison], asserted: bool) -> bool:
    """A script's own assertions decide. Only where it has none is what it prints judged, by the types behind it."""
    return any(each.raised if asserted else not each.passes for each in comparisons)


def without_twins(comparisons: Sequence[Comparison]) -> list[int]:
    """Positions. A script often prints its error and then asserts, and the later of the two has the tolerance."""
    last = {digest(each.actual.tobytes() + each.expected.tobytes()): i for i, each in enumerate(comparisons)}
    return sorted({*last.values(), *(i for i, each in enumerate(comparisons) if each.raised)})
