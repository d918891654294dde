"""Finds false assumptions, negative loop steps, misaligned descriptors and traps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ...ir import Op
from ...machine import dtypes
from ...machine.dtypes import Array
from ...machine.execution import Execution
from ...machine.programs import Programs
from ...machine.tiles.ops.descriptors import BULK_BYTES
from ...machine.traps import Trap
from ...machine.values import Value
from ...sanitizer.diagnostic_log import DiagnosticLog
from ..base import Check


def note_trap(execution: Execution, diagnostics: DiagnosticLog, trap: Trap) -> None:
    """Reports what ends a launch on a GPU, such as a failed assert."""
    rule, programs = f"promise/{trap.cause}", np.array([trap.program])
    Rules(execution, diagnostics).note(rule, [(trap.op, "")], programs, str(trap), "ends the launch here", trap.advice)


class Rules(Check):
    """Reports a broken rule at the op that breaks it."""

    def on_broken_assumption(self, frame: Programs, op: Op, operands: Sequence[Value], programs: Array) -> None:
        rule = "promise/negative-step" if op.name == "scf.for" else "promise/assume"
        if op.name == "scf.for":
            start, stop, step = (frame.each(value.data)[programs][0] for value in operands)
            message = "this loop's step is negative, and the compiler takes a step that is no constant to be positive"
            example = f"{'skips' if start > stop else 'runs away in'} range({start}, {stop}, {step})"
            advice = "make the step a tl.constexpr, or count upwards and compute the index from the count"
        else:
            message, example = "this tl.assume is false, and the compiler may drop any code on its word", "breaks it"
            advice = "weaken the assumption or remove it"
        self.note(rule, [(op, "")], frame.programs[programs], message, example, advice)

    def on_descriptor_access(self, frame: Programs, op: Op, desc: Value, column: Value) -> None:
        """Only a descriptor that reaches the hardware is seen: for older cards the compiler makes plain pointers."""
        tile = op.operands[0].type.pointee
        assert tile is not None
        size = dtypes.itemsize(tile.element)
        for what, amounts, advice in _in_bytes(desc.data, column.data, size):
            if (odd := amounts % BULK_BYTES != 0).any():
                maker = op.operands[0].op
                made_here = maker and maker.name == "tt.make_tensor_descriptor" and "offset" not in what
                ops = [(maker, ""), (op, "the access that uses it")] if maker and made_here else [(op, "")]
                message = f"this tensor descriptor's {what} is not a multiple of {BULK_BYTES} bytes"
                example = f"has one that is {amounts[odd][0] % BULK_BYTES} bytes past a multiple"
                rule = f"promise/descriptor-{what.split()[0]}"
                self.note(rule, ops, frame.programs[frame.each(odd)], message, example, advice)

    def note(self, rule: str, ops: list[tuple[Op, str]], programs: Array, message: str, deed: str, advice: str) -> None:
        program = self.execution.program(programs[0])
        fields = {"message": message, "example": f"program {program} {deed}", "advice": advice}
        causes = [self.execution.place(ops[0][0])]
        self.diagnostics.note(
            rule, "error", causes, ops, len(programs), lambda: {**fields, "details": {"program": list(program)}}
        )


def _in_bytes(desc: Array, column: Array, size: int) -> Iterator[tuple[str, Array, str]]:
    yield "base address", desc[:, 0], "describe the whole tensor, or copy the slice with .clone()"
    lengths, strides = np.split(desc[:, 2:], 2, axis=1)
    for axis in range(lengths.shape[1] - 1):
        used = strides[:, axis] * (lengths[:, axis] > 1)
        yield f"stride along axis {axis}", used * size, "pad the tensor's rows, or use plain pointers"
    yield "offset along its last axis", column * size, "start the tile at an aligned column, or use plain pointers"
