"""Finds a store through a descriptor that runs past a row's end, since it writes whole pieces of 16 bytes.

The elements that it changes there are followed like any garbage. Padding that nobody uses is no finding.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...machine.access import Access
from ...machine.dtypes import Array
from ...machine.tiles.ops.descriptors import BULK_BYTES
from ...model.diagnostics import Diagnostic
from ...sanitizer.examples import Examples
from ...sanitizer.shadow.memory import UNWRITTEN, Shadows, Suspicion
from ...sanitizer.shadow.propagation import ShadowPropagation
from ..base import Check

KIND = "promise"


@dataclass(eq=False)
class RowEnds(Check):
    """Poisons the elements past the rows' ends, so that a use of them is reported."""

    examples: Examples
    shadows: Shadows
    propagation: ShadowPropagation

    def on_row_overrun(self, access: Access, changed: Array) -> None:
        execution, shadows = self.execution, self.shadows
        if (shadow := shadows.shadow(access.view.allocation.storage)) and (codes := shadow.gather(access)) is not None:
            changed = changed & (codes != UNWRITTEN)  # whoever uses those gets a finding of their own
        if not changed.any():
            return
        place, count = execution.place(access.op), self.examples.tally(KIND, access, changed)

        def make() -> Suspicion:
            message = (
                f"this {'store' if access.kind == 'store' else 'reduction'} through a descriptor runs past the ends of "
                f"the rows of {access.view.name}, to a multiple of {BULK_BYTES} bytes, over elements that are used"
            )
            advice = (
                f"pad each row to a multiple of {BULK_BYTES} bytes and keep nothing in the padding, "
                "or store through plain pointers with a mask"
            )
            fields = self.examples.first(KIND, access, changed)
            return Suspicion(
                Diagnostic(
                    "promise/row-end", "error", execution.launch.name, [(place, "")], message, advice=advice, **fields
                ),
                computed=False,
            )

        code = shadows.suspect((KIND, place, access.view.name), make)
        shadows.count(code, count)
        self.propagation.mark_lanes_poisoned(access, changed, code)
