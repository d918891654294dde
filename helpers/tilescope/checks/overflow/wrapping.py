"""Finds integer arithmetic that wraps and then forms an address."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir import Op
from ...machine.access import Access
from ...machine.dtypes import Array
from ...machine.programs import Programs
from ...machine.values import Value
from ...sanitizer.examples import Examples
from ...sanitizer.shadow.taint import TaintOrigin, Taints, taint_in
from ..base import Check

KIND = "int-overflow"
_NAMES = {
    "arith.muli": ("multiplication", "*"),
    "arith.addi": ("addition", "+"),
    "arith.subi": ("subtraction", "-"),
    "arith.shli": ("shift", "<<"),
    "arith.trunci": ("conversion", ""),
}
# After these, the wrap was meant: a hash is cut down to a table's size, or the bits are read as unsigned.
_FORGIVING = {
    f"arith.{name}"
    for name in ("remsi", "remui", "andi", "xori", "shrui", "shrsi", "extui", "cmpi", "sitofp", "uitofp")
}


@dataclass(eq=False)
class Overflow(Check):
    """Taints the lanes that wrap, and reports the op once they are used as an address."""

    taints: Taints
    examples: Examples

    def on_integer_wrap(self, frame: Programs, op: Op, operands: Sequence[Value], exact: Array, result: Value) -> None:
        lanes = exact != result.data
        if result.taint is not None:
            lanes = lanes & self.taints.free_of(result.taint, "wrapped")
        if not lanes.any():
            return

        def sample() -> str:
            *given, true, held = (
                int(np.broadcast_to(array, lanes.shape).flat[np.argmax(lanes)])
                for array in (*(value.data for value in operands), exact, result.data)
            )
            working = f" {_NAMES[op.name][1]} ".join(map(str, given)) + f" = {true}" if len(given) > 1 else true
            return f"{working} becomes {held}"

        result.add_taint(lanes, self.taints.bit("wrapped", op, sample))

    def on_arithmetic(self, frame: Programs, op: Op, operands: Sequence[Value], result: Value, raised: bool) -> None:
        if op.name in _FORGIVING and self.taints.bits("wrapped"):
            result.clear_taint(self.taints.bits("wrapped"))

    def on_access(self, access: Access) -> None:
        if access.pointer.taint is None:
            return
        for origin, lanes in self.taints.origins(taint_in(access, access.pointer), "wrapped"):
            # Below 2 GiB the unwrapped address would be wild itself. So if this one is not, the wrap was meant.
            if access.view.allocation.size < 2**31:
                astray = [found for found in (access.outside, access.outside_view()) if found is not None]
                lanes = lanes & (np.logical_or.reduce(np.broadcast_arrays(*astray)) if astray else False)
            if lanes.any():
                self._report(access, origin, lanes)

    def on_load(self, access: Access, result: Value) -> None:
        if result.taint is not None:
            result.clear_taint(self.taints.bits("wrapped"))

    def _report(self, access: Access, origin: TaintOrigin, lanes: Array) -> None:
        def describe() -> dict[str, Any]:
            fields = self.examples.first(KIND, access, lanes)
            bits = origin.op.type.element[1:]
            return {
                **fields,
                "message": f"this {bits}-bit {_NAMES[origin.op.name][0]} wraps around, and the result is an address",
                "example": f"{origin.data}; {fields['example']}",
                "advice": "convert an operand with .to(tl.int64) before the arithmetic, not after it",
            }

        ops = [(origin.op, ""), (access.op, f"the {access.kind} that uses it")]
        self.diagnostics.note(
            "int-overflow/wrapped",
            "error",
            [self.execution.place(origin.op)],
            ops,
            self.examples.tally(KIND, access, lanes),
            describe,
        )
