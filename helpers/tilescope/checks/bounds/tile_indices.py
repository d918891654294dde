"""Finds indices that leave a tile, a histogram's bins or a ring of shared memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir import Op
from ...machine.access import Access
from ...machine.dtypes import Array
from ...machine.events import SlotEvent
from ...machine.programs import Programs
from ...machine.values import Value
from ...sanitizer.shadow.taint import Taints, taint_in
from ..base import Check

_STRAY, _MISCOUNTED = "gathered", "miscounted"


@dataclass(eq=False)
class Gather(Check):
    """Warns of a `tl.gather` outside its tile, and reports an error once such a lane reaches memory."""

    taints: Taints

    def on_gather_out_of_range(self, frame: Programs, op: Op, index: Array, result: Value) -> None:
        length = op.operands[0].type.shape[op.attrs["axis"]]
        lanes = (index < 0) | (index >= length)
        row, *lane = map(int, np.argwhere(lanes)[0])
        program, wanted = self.execution.program(frame.programs[row]), int(index[(row, *lane)])
        fields = {
            "message": "this tl.gather reads outside its tile, which on a GPU gives some other value or faults",
            "example": f"program {program}, lane {lane}, takes index {wanted} of {length}",
            "advice": "clamp the index before the gather, also in lanes that are not used",
            "details": {"program": list(program), "lane": lane, "index": [wanted]},
        }
        result.add_taint(lanes, self.taints.bit(_STRAY, op, fields.copy))
        count = np.count_nonzero(np.broadcast_to(lanes, (len(frame.rows), *lanes.shape[1:])))
        self._note("warning", [(op, "")], int(count), fields.copy)

    def on_access(self, access: Access) -> None:
        if self.taints.bits(_STRAY):
            for origin, _ in self.taints.origins(taint_in(access, access.pointer, access.guard, access.value), _STRAY):
                ops = [(origin.op, ""), (access.op, f"the {access.kind} that uses it")]
                self._note("error", ops, 0, origin.data.copy)  # the warning has counted the lanes

    def _note(self, severity: str, ops: list[tuple[Op, str]], count: int, fields: Callable[[], dict[str, Any]]) -> None:
        self.diagnostics.note(
            "out-of-bounds/gather", severity, [(_STRAY, self.execution.place(ops[0][0]))], ops, count, fields
        )


@dataclass(eq=False)
class Histogram(Check):
    """Warns once a bin that counted a value out of range reaches memory. Later releases drop such values."""

    taints: Taints

    def on_histogram_out_of_range(self, frame: Programs, op: Op, values: Array, result: Value) -> None:
        def fields() -> dict[str, Any]:
            row, wrong = map(int, np.argwhere(values)[0])
            program, value = self.execution.program(frame.programs[row]), int(values[row, wrong])
            return {
                "message": "this tl.histogram is given values outside its bins, and counts them by their low bits",
                "example": f"program {program} counts {value} in bin {wrong} of {values.shape[1]}",
                "advice": "leave those lanes out with `mask=`, or send them to a bin that is not used",
                "details": {"program": list(program), "index": [value]},
            }

        result.add_taint(values != 0, self.taints.bit(_MISCOUNTED, op, fields))

    def on_access(self, access: Access) -> None:
        if self.taints.bits(_MISCOUNTED):
            taint = taint_in(access, access.pointer, access.guard, access.value)
            for origin, lanes in self.taints.origins(taint, _MISCOUNTED):
                ops = [(origin.op, ""), (access.op, f"the {access.kind} that uses such a bin")]
                self.diagnostics.note(
                    "out-of-bounds/histogram", "warning", [origin.op], ops, access.count(lanes), origin.data.copy
                )


class SlotIndex(Check):
    """Reports a slot outside its buffer of shared memory. Only a Gluon kernel picks its own slots."""

    def on_shared_access(self, frame: Programs, event: SlotEvent) -> None:
        if event.ring is None or 0 <= event.slot < event.ring:
            return
        program = self.execution.program(frame.first + event.rows[0])
        fields = {
            "message": "this uses a slot outside its buffer, which on a GPU is another buffer's memory or faults",
            "example": f"program {program} takes slot {event.slot} of {event.ring}",
            "advice": "take the index modulo the number of slots, or allocate more of them",
            "details": {"program": list(program), "index": [event.slot]},
        }
        ops = [(event.op, "this leaves it too"), (event.buffer, "the buffer")]
        self.diagnostics.note("out-of-bounds/slot", "error", [event.buffer], ops, len(event.rows), fields.copy)
