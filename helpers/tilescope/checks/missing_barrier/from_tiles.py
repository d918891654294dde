"""Finds missing barriers on AMD's GPUs, whose threads are not executed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir.mlir.traits import LOADS, STORES
from ...sanitizer.examples import Examples
from ...sanitizer.races.conflicts import Conflict, Conflicts
from ...sanitizer.races.lane_hazards import may_overtake
from ..base import Check
from .from_ptx import KIND


@dataclass(eq=False)
class MissingBarrierInTiles(Check):
    """Warns of unordered accesses by two lanes, on the guess that they are in different threads."""

    examples: Examples
    conflicts: Conflicts

    def __post_init__(self) -> None:
        if not self.execution.has_ptx:
            self.conflicts.within_program.append(self.on_conflict)

    def on_conflict(self, conflict: Conflict) -> None:
        access, earlier = conflict.access, conflict.earlier
        if not may_overtake(self.execution.graph, conflict):
            return
        before = "load" if earlier.name in LOADS else "store" if earlier.name in STORES else "atomic"

        def describe() -> dict[str, Any]:
            own = conflict.lanes % (access.height * access.width)
            farthest = np.lexsort((own, abs(own - conflict.their_lanes)))[-1]  # least likely to share a thread
            fields = self.examples.first(KIND, access, conflict.as_mask(farthest))
            shape = (earlier.results or earlier.operands[1:])[0].type.shape
            lane = [int(i) for i in np.unravel_index(conflict.their_lanes[farthest], shape)]
            who = f"lane {lane} of the earlier {before}" if shape else f"the earlier scalar {before}"
            return {
                **fields,
                "sites": frozenset({(access.op, access.view), (earlier, access.view)}),
                "message": f"this {access.kind} may overtake another thread's {before} "
                f"of the same elements of {access.view.name} "
                "(a guess: for AMD, which thread holds which lane is not known)",
                "example": f"{fields['example']}, which {who} touched",
                "advice": f"put tl.debug_barrier() between the {before} and the {access.kind}",
            }

        ops = [(access.op, f"this {access.kind} is unordered too"), (earlier, f"the earlier {before}")]
        self.diagnostics.note(
            "missing-barrier/lanes",
            "warning",
            [access.view.allocation],
            ops,
            self.examples.tally(KIND, access, conflict.as_mask()),
            describe,
        )
