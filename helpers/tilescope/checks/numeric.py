"""numeric: the op where a NaN or an infinity was born, if it spoils a stored value.

A lane is tainted `born` for as long as it stays NaN or infinite. Most ways back to a finite value are meant: `where`, a
clamp, exp(-inf), the 1 / (1 + inf) of a sigmoid. Two are not, and turn the taint into `hidden`, which stays: dividing
by a sum or product that overflowed, and converting to an integer.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..analysis.taint import Origin, taint_in
from ..ir import Op
from ..ir.traits import DOTS
from ..machine import dtypes
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.programs import Programs
from ..machine.tiles.ops.dot import spread
from ..machine.values import Value
from .base import Check

KIND = "numeric"
_DIVISION = re.compile(r"div|rsqrt|rcp")
_EXPONENTIAL = re.compile(r"exp|ex2|cosh|sinh|pow")
_LOGARITHM = re.compile(r"log|lg2")
_NAMES = {
    "addf": "addition", "subf": "subtraction", "mulf": "multiplication", "divf": "division", "remf": "remainder",
    "precise_divf": "division", "truncf": "conversion", "fp_to_fp": "conversion", "sitofp": "conversion",
    "uitofp": "conversion",
}  # fmt: skip
_ADVICE = {
    "NaN": "guard the operands with tl.where, tl.maximum or a small epsilon, or select the NaN away before the store",
    "overflow": "compute in tl.float32, or scale first (subtract the maximum before an exponential)",
    "pole": "keep the divisor from zero with tl.maximum or a small epsilon",
}


def _function(op: Op) -> str:
    name = op.attrs.get("symbol") or op.attrs.get("asm_string") or op.name.partition(".")[2]
    return str(name).removeprefix("__nv_")


def _saturates(op: Op) -> bool:
    """Whether it is an exponential, perhaps narrowed. Overflowing one and dividing by it is the usual sigmoid."""
    source = op.operands[0].op
    return bool(_EXPONENTIAL.search(_function(op))) or (
        op.name == "arith.truncf" and bool(source and _saturates(source))
    )


class Numeric(Check):
    def computed(self, frame: Programs, op: Op, operands: Sequence[Value], result: Value, raised: bool) -> None:
        if result.taint is not None and self.taints.bits("born"):
            self._fade(op, operands, result)
        if raised:
            self._births(op, operands, result)

    def _fade(self, op: Op, operands: Sequence[Value], result: Value) -> None:
        if not op.operands[0].type.is_float:
            return
        finite = np.isfinite(result.data)
        hiding = op.name in ("arith.fptosi", "arith.fptoui")
        if hiding or _DIVISION.search(_function(op)):
            for origin, lanes in self.taints.origins(operands[-1].taint, "born"):
                if (hiding or (origin.facts["how"] == "overflow" and not _saturates(origin.op))) and (
                    lanes & finite
                ).any():
                    bit = self.taints.bit("hidden", origin.op, functools.partial(dict, origin.facts))
                    result.add_taint(lanes & finite, bit)
        result.clear_taint(self.taints.bits("born"), finite)

    def _births(self, op: Op, operands: Sequence[Value], result: Value) -> None:
        data = result.data
        inputs = [value.data for value in operands]

        def reached(flags: list[Array]) -> Any:
            return spread(flags) if op.name in DOTS else functools.reduce(np.logical_or, flags)

        fresh: Any = True if result.taint is None else self.taints.free_of(result.taint, "born", "unwritten", "masked")
        nan = np.isnan(data) & ~reached([np.isnan(array) for array in inputs])
        infinite = np.isinf(data) & ~reached([~np.isfinite(array) for array in inputs]) & fresh
        births = {"NaN": nan & fresh}
        if _DIVISION.search(_function(op)):
            births["pole"] = infinite & (inputs[-1] == 0)
            infinite = infinite & (inputs[-1] != 0)
        if op.name not in DOTS:  # a stand-in for -inf, such as -1e9 or the type's minimum, may become the real thing
            narrowing = op.name in ("arith.truncf", "tt.fp_to_fp")
            floor = -1e9 if narrowing else -dtypes.largest(op.type.element) / 4
            if narrowing or op.type.element != "f16" or any(array.min() == -dtypes.largest("f16") for array in inputs):
                infinite = infinite & ~((data < 0) & reached([array <= floor for array in inputs]))
        if not _LOGARITHM.search(_function(op)):  # log(0) is how an empty sum is written
            births["overflow"] = infinite
        for how, lanes in births.items():
            if lanes.any():
                facts = functools.partial(_facts, op, how, inputs, data, lanes)
                result.add_taint(lanes, self.taints.bit("born", op, facts, how))

    def accessing(self, access: Access) -> None:
        for origin, lanes in self.taints.origins(taint_in(access, access.value), "born", "hidden"):
            self._report(access, origin, lanes)

    def _report(self, access: Access, origin: Origin, lanes: Array) -> None:
        context, facts, op = self.context, origin.facts, origin.op

        def describe() -> dict[str, Any]:
            assert access.value is not None
            fields = self.examples.first(KIND, access, lanes)
            stored = access.full(access.flat(access.value.data))[access.full(lanes)][0]
            event = {"NaN": "makes a NaN", "overflow": f"overflows {op.type.element}", "pole": "divides by zero"}
            name = _NAMES.get(_function(op), _function(op))
            return {
                **fields,
                "message": f"this {name} {event[facts['how']]}, and that spoils what is stored in {access.view.name}",
                "example": f"{facts['sample']}; {fields['example']} = {stored:g}",
                "advice": _ADVICE[facts["how"]],
            }

        ops = [(op, "the same happens here"), (access.op, "the spoilt value is stored here")]
        # Births that spoil the same store in the same way, like the two halves of a merge, have one cause.
        causes = [context.place(op), (access.op, facts["how"], _function(op))]
        self.facts.note(KIND, "error", causes, ops, self.examples.tally(KIND, access, lanes), describe)


def _facts(op: Op, how: str, inputs: Sequence[Array], data: Array, lanes: Array) -> dict[str, str]:
    def first(array: Array) -> str:
        return f"{np.broadcast_to(array, lanes.shape).flat[np.argmax(lanes)]:g}"

    given = "finite operands" if op.name in DOTS else " and ".join(map(first, inputs))
    return {"how": how, "sample": f"from {given} comes {first(data)}"}
