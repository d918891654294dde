"""out-of-bounds: an index of `tl.gather` that leaves its tile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..analysis.taint import taint_in
from ..ir import Op
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.programs import Programs
from ..machine.values import Value
from .base import Check

KIND = "out-of-bounds"
_STRAY = "gathered"


class Gather(Check):
    """An error once such a lane reaches memory. Until then a warning: a GPU reads it anyway, and may fault."""

    def strayed(self, frame: Programs, op: Op, index: Array, result: Value) -> None:
        length = op.operands[0].type.shape[op.attrs["axis"]]
        lanes = (index < 0) | (index >= length)
        row, *lane = map(int, np.argwhere(lanes)[0])
        program, wanted = self.context.program(frame.programs[row]), int(index[(row, *lane)])
        fields = {
            "message": "this tl.gather reads outside its tile, which on a GPU gives some other value or faults",
            "example": f"program {program}, lane {lane}, takes index {wanted} of {length}",
            "advice": "clamp the index before the gather, also in lanes that are not used",
            "details": {"program": list(program), "lane": lane, "index": [wanted]},
        }
        result.add_taint(lanes, self.taints.bit(_STRAY, op, fields.copy))
        count = np.count_nonzero(np.broadcast_to(lanes, (len(frame.rows), *lanes.shape[1:])))
        self._note("warning", [(op, "")], int(count), fields.copy)

    def accessing(self, access: Access) -> None:
        if self.taints.bits(_STRAY):
            for origin, _ in self.taints.origins(taint_in(access, access.pointer, access.guard, access.value), _STRAY):
                ops = [(origin.op, ""), (access.op, f"the {access.kind} that uses it")]
                self._note("error", ops, 0, origin.facts.copy)  # the warning has counted the lanes

    def _note(self, severity: str, ops: list[tuple[Op, str]], count: int, fields: Callable[[], dict[str, Any]]) -> None:
        self.facts.note(KIND, severity, [(_STRAY, self.context.place(ops[0][0]))], ops, count, fields)
