"""Finds a false `tl.multiple_of`, `tl.max_contiguous` or `tl.max_constancy`.

The lanes of which a hint is false are tainted. What they do to an access decides the severity, because working kernels
often promise too much where the compiler can make nothing of it.
"""

from __future__ import annotations

import ast
import linecache
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir import Op
from ...ir.mlir.hints import hints
from ...ir.vectors import vector_bytes
from ...machine import dtypes
from ...machine.access import Access
from ...machine.dtypes import Array
from ...machine.programs import Programs
from ...machine.values import Value, widened
from ...model.source import Place, statement_at
from ...sanitizer.shadow.taint import TaintOrigin, Taints, taint_in
from ..base import Check
from . import meaning

_LAYOUT, _CONSTANCY = "false layout", "false constancy"
_IDIOM = "false layout, by custom"  # no warning, but still an error where it breaks a vector
_ALL = _LAYOUT, _CONSTANCY, _IDIOM
_HOST_ALIGNMENT = 64  # of torch's allocations here; a GPU's are aligned to more
_WRAPPING = ("arith.remsi", "arith.remui")
_CLAMPING = ("arith.select", "arith.minsi", "arith.minui")


@dataclass(frozen=True)
class _Lie:
    hint: str
    number: int
    example: str
    details: dict[str, Any]


@dataclass(eq=False)
class Hints(Check):
    """Reports a false hint once it reaches an access."""

    taints: Taints

    def on_hint(self, frame: Programs, op: Op, result: Value) -> None:
        type, claims = op.type, hints(op)
        if type.element == "desc" or (type.is_float and "max_constancy" not in claims):
            return
        data = widened(result.data, type.shape)
        data = dtypes.to_bits(data, type.element) if type.is_float else data
        data = data.astype(np.int64).reshape(len(data), *(type.shape or (1,)))
        step = dtypes.itemsize(type.pointee.element) if type.pointee else 1
        for hint, numbers in claims.items():
            for axis, number in enumerate(numbers[: data.ndim - 1]):
                if number <= 1:
                    continue
                along = np.moveaxis(data, axis + 1, -1)
                if hint == "multiple_of":
                    groups = claims.get("max_contiguous")
                    multiple = min(number & -number, _HOST_ALIGNMENT) if type.pointee else number & -number
                    false = meaning.misaligned(along, multiple, max(groups[axis], 1) if groups else None, step)
                else:
                    false = meaning.off_course(along, number, step if hint == "max_contiguous" else 0)
                if not false.any():
                    continue
                false = np.moveaxis(false, -1, axis + 1)
                excused = _by_custom(op, hint, axis + 1, data, false, step)
                own = _CONSTANCY if hint == "max_constancy" else _LAYOUT
                for kind, part in ((own, false & ~excused), (_IDIOM, false & excused)):
                    if (lanes := part.reshape(len(data), *type.shape)).any():
                        bit = self._bit(frame, op, kind, hint, number, data.reshape(lanes.shape), lanes)
                        result.add_taint(lanes, bit)

    def _bit(self, frame: Programs, op: Op, kind: str, hint: str, number: int, data: Array, lanes: Array) -> int:
        def sample() -> _Lie:
            row, *lane = map(int, np.argwhere(lanes)[0])
            program, value = self.execution.program(frame.programs[row]), data[(row, *lane)]
            held = f"an address {value % number} past a multiple" if op.type.pointee else value
            if op.type.is_float or (op.type.pointee and hint != "multiple_of"):
                held = "a value that does not follow from its group's first"
            who = f"program {program}" + (f", lane {lane}," if lane else "")
            return _Lie(hint, number, f"{who} holds {held}", {"program": list(program), "lane": lane, "hint": hint})

        return self.taints.bit(kind, op, sample, hint)

    def on_access(self, access: Access) -> None:
        if not self.taints.bits(*_ALL):
            return
        guides = [value for value in (access.pointer, access.guard) if value is not None]
        for origin, _ in self.taints.origins(taint_in(access, *guides, access.value), _CONSTANCY):
            self._report(access, origin, "error", "the compiler may compute one lane of each group for all of it")
        # A vector follows its first lane, so even a lane that is off can mislead it.
        suspects = {
            (origin.op, origin.data.hint): origin
            for kinds in ([_IDIOM], [_LAYOUT, _CONSTANCY])  # the later one's example is the more telling
            for value in guides
            for origin, _ in self.taints.origins(value.taint, *kinds)
        }
        if suspects and (width := self._broken_vector(access)):
            for origin in suspects.values():
                harm = f"on its word a {access.kind} moves {width} bytes at once, which faults or takes wrong elements"
                self._report(access, origin, "error", harm)
            return
        for origin, _ in self.taints.origins(taint_in(access, *guides), _LAYOUT):
            self._report(access, origin, "warning", "no access was seen to suffer, but with other sizes one may")

    def on_load(self, access: Access, result: Value) -> None:
        if bits := self.taints.bits(*_ALL):
            result.clear_taint(bits)

    def _broken_vector(self, access: Access) -> int:
        """The bytes of the compiler's vectors, if the lanes do not form such vectors along any axis; else 0."""
        widths = vector_bytes(self.execution.compiled.stages.get("llir", ""))
        size = widths.get(access.op.location[0][1:], 0) if access.op.location else 0
        width = size // access.itemsize
        axes = [axis + 1 for axis, length in enumerate(access.shape) if length >= width > 1]
        if not axes:
            return 0
        index, active = (access.full(array).reshape(-1, *access.shape) for array in (access.index, access.tried))
        fitting = (meaning.fits_vectors(index.swapaxes(a, -1), active.swapaxes(a, -1), width) for a in axes[::-1])
        return 0 if any(fitting) else size

    def _report(self, access: Access, origin: TaintOrigin, severity: str, harm: str) -> None:
        lie, place = origin.data, self.execution.place(origin.op)
        fields = {
            "message": f"this tl.{lie.hint}(..., {lie.number}) is false: {harm}",
            "example": lie.example,
            "advice": "promise only what holds for every input, or remove the hint",
            "details": lie.details,
        }
        ops = [(origin.op, ""), (access.op, f"the {access.kind} that relies on it")]
        rule = f"promise/{lie.hint.replace('_', '-')}"
        diagnostic = self.diagnostics.note(rule, severity, [place], ops, len(access.frame.rows), fields.copy)
        if diagnostic.count == len(access.frame.rows):
            diagnostic.places[0] = _line_of(lie.hint, place), ""


def _by_custom(op: Op, hint: str, axis: int, data: Array, false: Array, step: int) -> Array:
    """The lanes of which working kernels promise too much as a matter of course.

    To do without a mask, they wrap a tile's last lanes round, or send them all to one place. And `multiple_of` takes a
    number for every axis, even where only the starts of the rows are meant.
    """
    excused = np.zeros(data.shape, np.bool_)
    if hint == "max_contiguous":
        excused |= op.name in _WRAPPING or (op.name in _CLAMPING and meaning.hold_one_value(data, false))
    elif hint == "multiple_of":
        for other in set(range(1, data.ndim)) - {axis}:
            excused.swapaxes(other, -1)[..., 1:] |= np.diff(data.swapaxes(other, -1)) == step
    return excused


def _line_of(hint: str, made: Place) -> Place:
    """The IR knows only where the value was made. If it got a name there, the hint may come further down."""
    statement = statement_at(made)
    if not isinstance(statement, ast.Assign | ast.AugAssign) or hint in ast.unparse(statement):
        return made
    name = ast.unparse(statement.targets[0] if isinstance(statement, ast.Assign) else statement.target)
    for number, line in enumerate(linecache.getlines(made[0])[made[1] :], made[1] + 1):
        if line.lstrip().startswith("def "):
            break
        if re.search(rf"{hint}\((?:[\w.]+\()*{re.escape(name)}\s*,", line):
            return made[0], number
    return made
