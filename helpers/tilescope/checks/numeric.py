"""Finds the op that makes a NaN or an infinity, or divides an integer by zero, if that reaches a result.

A lane is tainted `born` for as long as it stays NaN or infinite. Most ways back to a finite value are meant: `where`, a
clamp, exp(-inf), the 1 / (1 + inf) of a sigmoid. Two are not, and turn the taint into `poisoned`, which stays: dividing
by a sum or product that overflowed, and converting to an integer.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import Op, Var
from ..ir.mlir.traits import DOTS
from ..machine import dtypes
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.programs import Programs
from ..machine.tiles.ops.dot import spread
from ..machine.tiles.plan import plan
from ..machine.values import Value
from ..model.diagnostics import Diagnostic
from ..model.source import ORIGINS
from ..sanitizer.examples import Examples
from ..sanitizer.shadow.memory import Shadows, Suspicion
from ..sanitizer.shadow.propagation import POISONED, PoisonSource, PoisonUse
from ..sanitizer.shadow.taint import Taints
from ..util.files import shown
from .base import Check

KIND = "numeric"
_DIVISION = re.compile(r"div|rsqrt|rcp")
_EXPONENTIAL = re.compile(r"exp|ex2|cosh|sinh|pow")
_LOGARITHM = re.compile(r"log|lg2")
_NAMES = {
    "addf": "addition", "subf": "subtraction", "mulf": "multiplication", "divf": "division", "remf": "remainder",
    "approx_divf": "division",
    "precise_divf": "division", "truncf": "conversion", "fp_to_fp": "conversion", "sitofp": "conversion",
    "uitofp": "conversion", "divsi": "integer division", "divui": "integer division", "remsi": "remainder",
    "remui": "remainder", "ceildivsi": "integer division", "floordivsi": "integer division",
}  # fmt: skip
_ADVICE = {
    "NaN": "guard the operands with tl.where, tl.maximum or a small epsilon, or select the NaN away before the store",
    "overflow": "rearrange the formula so that this value stays in range, as by subtracting a maximum before exp",
    "pole": "keep the divisor from zero with tl.maximum or a small epsilon",
    "zero": "keep the divisor from zero with tl.maximum or `other=1`",
}
_SORTS = {"NaN": "nan", "pole": "division-by-zero", "zero": "integer-division-by-zero"}
_MAGNITUDES: dict[str, Any] = {"truncf": np.abs, "fp_to_fp": np.abs, "mulf": np.multiply, "divf": np.divide}
_SCALING = 32  # how far a stand-in for -inf may have been scaled on its way, as by 1 / sqrt(d) or log2(e)


def _function(op: Op) -> str:
    name = op.attrs.get("symbol") or op.attrs.get("asm_string") or op.name.partition(".")[2]
    return str(name).removeprefix("__nv_")


def _saturates(op: Op) -> bool:
    """Whether it is an exponential, perhaps narrowed. Overflowing one and dividing by it is the usual sigmoid."""
    source = op.operands[0].op
    return bool(_EXPONENTIAL.search(_function(op))) or (
        op.name == "arith.truncf" and bool(source and _saturates(source))
    )


def _advice(op: Op, how: str) -> str:
    """Advises float32 only for a type of a shorter range. That of bfloat16 is the same."""
    if how != "overflow" or dtypes.largest(op.type.element) >= dtypes.largest("bf16"):
        return _ADVICE[how]
    return f"keep the value in tl.float32, or scale it into the range of {op.type.element} first"


@dataclass(frozen=True)
class _Birth:
    op: Op
    how: str
    sample: str
    excess: float  # as in Suspicion

    @property
    def overflowed(self) -> bool:
        return self.how == "overflow" and not _saturates(self.op)


@dataclass(eq=False)
class Numeric(Check):
    """Taints each NaN and infinity where it arises, and reports that op once the taint reaches a result."""

    taints: Taints
    examples: Examples
    shadows: Shadows

    def __post_init__(self) -> None:
        self._codes: dict[Hashable, int] = {}
        self._chosen: dict[Op, list[float]] = {}

    def on_load(self, access: Access, result: Value) -> None:
        """Notes the first NaN that the launch is given, unless its origin is known. It is no fault of this kernel."""
        data, remarks = result.data, self.diagnostics.remarks
        if data.dtype.kind != "f" or "nan_input" in remarks or not data.size or not math.isnan(data.min()):
            return
        lanes = np.isnan(data) & access.tile(access.mask)
        if result.taint is not None:
            lanes = lanes & self.taints.free_of(result.taint, *POISONED)
        if lanes.any():
            file, line = self.execution.place(access.op)
            file, line = (ORIGINS.get((file, line)) or [(file, line)])[0]
            remarks["nan_input"] = {"tensor": access.view.name, "file": shown(file), "line": line}

    def on_arithmetic(self, frame: Programs, op: Op, operands: Sequence[Value], result: Value, raised: bool) -> None:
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
                if (hiding or origin.data.overflowed) and (lanes & finite).any():
                    source = functools.partial(dataclasses.replace, origin.data)
                    result.add_taint(lanes & finite, self.taints.bit("poisoned", origin.op, source, origin.data))
        result.clear_taint(self.taints.bits("born"), finite)

    def _births(self, op: Op, operands: Sequence[Value], result: Value) -> None:
        data = result.data
        inputs = [value.data for value in operands]

        def reached(flags: list[Array]) -> Any:
            return spread(flags) if op.name in DOTS else functools.reduce(np.logical_or, flags)

        fresh: Any = True if result.taint is None else self.taints.free_of(result.taint, *POISONED, "masked")
        if not op.type.is_float:
            if len(operands) == 2:
                self._taint(
                    "poisoned", op, "zero", inputs, result, (inputs[1] == 0) & np.ones(data.shape, np.bool_) & fresh
                )
            return
        nan = np.isnan(data) & ~reached([np.isnan(array) for array in inputs])
        infinite = np.isinf(data) & ~reached([~np.isfinite(array) for array in inputs]) & fresh
        births = {"NaN": nan & fresh}
        if _DIVISION.search(_function(op)):
            births["pole"] = infinite & (inputs[-1] == 0)
            infinite = infinite & (inputs[-1] != 0)
        if op.name not in DOTS and (infinite & (data < 0)).any():
            infinite = infinite & ~((data < 0) & reached([self._stands_in(op, array) for array in inputs]))
        if not _LOGARITHM.search(_function(op)):  # log(0) is how an empty sum is written
            births["overflow"] = infinite
        for how, lanes in births.items():
            self._taint("born", op, how, inputs, result, lanes)

    def _stands_in(self, op: Op, operand: Array) -> Array:
        """The lanes that hold a mask: a number that was chosen to be out of range, and so is meant to end as -inf.

        It was chosen if it is a constant or an argument that the op depends on, or the lowest number of a type.
        """
        if op not in self._chosen:
            execution = self.execution
            given = dict(zip(execution.module.kernel.regions[0][0].args, execution.arguments.values(execution.module)))
            given |= {made.results[0]: value for made, value in plan(execution.module).constants.items()}
            behind = [var for var in execution.graph.behind(op.operands) if var in given and var.type.is_float]
            self._chosen[op] = [abs(float(given[var].data.flat[0])) for var in behind]
        size, limit = -operand.astype(np.float64), dtypes.largest(op.type.element)
        lanes = np.isin(size, [dtypes.largest(name) for name in ("f16", "bf16", "f32", "f64")])
        for number in self._chosen[op]:
            if number >= limit / 4:
                lanes |= (size >= number / _SCALING) & (size <= number * _SCALING)
        return lanes

    def _taint(self, kind: str, op: Op, how: str, inputs: Sequence[Array], result: Value, lanes: Array) -> None:
        def first(array: Array) -> str:
            return f"{np.broadcast_to(array, lanes.shape).flat[np.argmax(lanes)]:g}"

        def source() -> PoisonSource:
            given = "finite operands" if op.name in DOTS else " and ".join(map(first, inputs))
            birth = _Birth(op, how, f"from {given} comes {first(result.data)}", self._excess(op, how, inputs, lanes))
            return PoisonSource(functools.partial(self._suspect, birth), birth.overflowed)

        if lanes.any():
            result.add_taint(lanes, self.taints.bit(kind, op, source, how))

    def _excess(self, op: Op, how: str, inputs: Sequence[Array], lanes: Array) -> float:
        """By what factor, at least, a loss scale must fall to avoid this birth. Zero if it does not depend on one.

        A gradient is linear in the scale. So the scale can cause an overflow that is no exponential's, and a NaN that
        comes of an infinite gradient.
        """
        if not self.shadows.gradients or how not in ("NaN", "overflow") or _saturates(op):
            return 0.0
        scaled = [array for var, array in zip(op.operands, inputs) if self._is_gradient(var)]
        if how == "NaN":
            return float(any(np.isinf(array).any() for array in scaled))
        if not scaled or (exact := _MAGNITUDES.get(_function(op))) is None:
            return float(bool(scaled))
        with np.errstate(all="ignore"):
            sizes = np.abs(exact(*(array.astype(np.float64) for array in inputs)))
        return max(float(np.broadcast_to(sizes, lanes.shape)[lanes].max()) / dtypes.largest(op.type.element), 1.0)

    def _is_gradient(self, var: Var) -> bool:
        """Whether it is computed from a tensor that the backward pass has written."""
        execution = self.execution
        behind = {each.op for each in execution.graph.behind([var])}
        tensors = [each for each in execution.memory.allocations.values() if each.storage in self.shadows.gradients]
        return any(not behind.isdisjoint(execution.usage.ops(tensor)) for tensor in tensors)

    def _suspect(self, birth: _Birth, use: PoisonUse) -> int:
        if use.access is not None:
            self.examples.tally(KIND, use.access, use.lanes)
        key = birth, use.op, use.steers
        if key not in self._codes:
            diagnostic, kinds = self._diagnostic(birth, use), self.diagnostics.kinds
            suspicion = Suspicion(diagnostic, fades=birth.how != "zero", overflowed=birth.overflowed, kinds=kinds)
            suspicion.excess = birth.excess
            self._codes[key] = self.shadows.add(suspicion)
        return self._codes[key]

    def _diagnostic(self, birth: _Birth, use: PoisonUse) -> Diagnostic:
        execution, op, access = self.execution, birth.op, use.access
        event = {"NaN": "makes a NaN", "overflow": f"overflows {op.type.element}"}.get(birth.how, "divides by zero")
        fields = self.examples.first(KIND, access, use.lanes) if access else {}
        example = "; ".join(filter(None, [birth.sample, fields.pop("example", "")]))
        harm, remark = "decides an address or a branch", use.remark
        if access is not None and access.value is not None and not use.steers:
            harm, remark = f"spoils what is stored in {access.view.name}", "the spoilt value is stored here"
            example += f" = {access.full(access.flat(access.value.data))[access.full(use.lanes)][0]:g}"
        message = f"this {_NAMES.get(_function(op), _function(op))} {event}, and that {harm}"
        places = [(execution.place(op), "the same happens here"), (execution.place(use.op), remark)]
        diagnostic = Diagnostic(
            f"numeric/{_SORTS.get(birth.how, birth.how)}",
            "error",
            execution.launch.name,
            places,
            message,
            example,
            _advice(op, birth.how),
            **fields,
        )
        # Births that poison the same store in the same way, like the two halves of a merge, have one cause.
        diagnostic.origin = execution.launch.name, execution.place(op)
        diagnostic.causes = [diagnostic.origin, (use.op, birth.how, _function(op))]
        diagnostic.rank = op.number, use.op.number
        return diagnostic
