"""Finds a kernel's uses of unwritten memory, and of masked lanes that have no `other`."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir import Module, Op
from ...ir.mlir.flow import flow
from ...ir.mlir.traits import READS, is_elementwise
from ...machine.access import Access
from ...machine.dtypes import Array
from ...machine.programs import Programs
from ...machine.values import Value, all_of
from ...model.diagnostics import Diagnostic
from ...model.source import Place
from ...sanitizer.examples import Examples
from ...sanitizer.shadow.memory import Shadow, Shadows, Suspicion
from ...sanitizer.shadow.propagation import PoisonSource, PoisonUse, ShadowPropagation
from ...sanitizer.shadow.taint import TaintOrigin, Taints, steering_taint, taint_in
from ..base import Check

KIND = "uninitialised"
_PARTLY_WRITTEN = (
    "{kernel} wrote other elements of this tensor, so check that its grid, loops and masks cover all of it. If the "
    "rest is padding, mask it off or slice it away (0 * NaN is still NaN). Use torch.zeros only if it must be zero"
)
_NEVER_WRITTEN = (
    "write these elements first, or mask them off (0 * NaN is still NaN). If they must be zero, use torch.zeros"
)
_ACCUMULATED = "allocate it with torch.zeros, or fill it with the value that the atomic should start from"


def advice(shadow: Shadow, accumulates: bool = False) -> str:
    """Zeros would hide the elements that a kernel missed, so they are the remedy only for an accumulator."""
    if accumulates:
        return _ACCUMULATED
    kernel = shadow.writer[0] if shadow.writer else shadow.output.kernel if shadow.output else None
    return _PARTLY_WRITTEN.format(kernel=kernel) if kernel else _NEVER_WRITTEN


@functools.lru_cache(maxsize=4096)
def _leaves_lanes_open(load: Op) -> bool:
    """Whether it has no `other`, and its masked lanes might count.

    They cannot if all that is made of them, lane by lane, is stored under the same mask. That is the commonest kernel.
    """
    if load.name != "tt.load" or len(load.operands) != 2:
        return False
    pending, seen = list(load.results), set(load.results)
    while pending:
        var = pending.pop()
        for user in var.users:
            if is_elementwise(user.name):
                pending += set(user.results) - seen
                seen.update(user.results)
            elif user.name != "tt.store" or user.operands[0] is var or user.operands[2:] != load.operands[1:]:
                return True
    return False


@functools.lru_cache(maxsize=256)
def _computed_from_poison(module: Module) -> list[Op]:
    """Triton gives a loop's variable no value after its loop. Control flow may pass such a value on, unused."""
    poison = (op.results[0] for op in flow(module).ops if op.name == "ub.poison")
    passing = ("scf.", "cf.", "tt.return", "arith.select")
    return [user for var in poison for user in var.users if not user.name.startswith(passing)]


@dataclass(eq=False)
class Uninitialised(Check):
    """Reports unwritten elements that reach a result, and warns of masked lanes that do."""

    taints: Taints
    examples: Examples
    shadows: Shadows
    propagation: ShadowPropagation

    def __post_init__(self) -> None:
        for allocation in self.execution.memory.allocations.values():
            if shadow := self.shadows.shadow(allocation.storage):
                shadow.watched = True
        self.propagation.unwritten = self._unwritten
        for op in _computed_from_poison(self.execution.module)[:1]:
            fields = {
                "message": "this uses a value that is undefined, such as a loop's variable after its loop",
                "advice": "keep the last index in a variable of your own, which is set before the loop",
            }
            self.diagnostics.note("uninitialised/poison", "warning", [op], [(op, "")], 1, fields.copy)

    def on_load(self, access: Access, result: Value) -> None:
        op, guard = access.op, access.guard
        if guard is not None and _leaves_lanes_open(op) and not all_of(guard.data):
            result.add_taint(~guard.data, self.taints.bit("masked", op, lambda: access.view.name))

    def _unwritten(self, access: Access, lanes: Array, shadow: Shadow) -> int:
        def source() -> PoisonSource:
            fields = self.examples.first(KIND, access, lanes, picture="unwritten")
            fields["advice"] = advice(shadow, accumulates=access.kind == "atomic")
            if (output := shadow.output) is not None:
                fields["leads"] = [(output.place, f"{output.kernel} is launched here, with the grid {output.grid}")]
            return PoisonSource(functools.partial(self._suspect, access.op, shadow.allocated, fields))

        self.examples.tally(KIND, access, lanes, picture="unwritten")
        return self.taints.bit("unwritten", access.op, source, shadow)

    def _suspect(self, read: Op, allocated: Place | None, fields: dict[str, Any], use: PoisonUse) -> int:
        execution, tensor = self.execution, fields["details"]["tensor"]
        place, cause = execution.place(read), allocated or (execution.launch.name, tensor)

        def make() -> Suspicion:
            rule = "uninitialised/load" if read.name in READS else "uninitialised/atomic"
            verb = "load reads" if read.name in READS else "atomic starts from"
            message = f"this {verb} elements of {tensor} that nobody wrote, and they reach a result"
            places = [(place, "this reads them too"), (execution.place(use.op), use.remark)]
            places += [(allocated, "allocated here, without contents")] if allocated else []
            diagnostic = Diagnostic(rule, "error", execution.launch.name, places, message, origin=cause, **fields)
            return Suspicion(diagnostic, computed=False)

        return self.shadows.suspect((place, execution.place(use.op), cause), make)

    def on_access(self, access: Access) -> None:
        if access.kind == "load" or not self.taints.bits("masked"):
            return
        steering, taint = steering_taint(access), taint_in(access, access.value)
        for origin, lanes in (*self.taints.origins(taint, "masked"), *self.taints.origins(steering, "masked")):
            example = functools.partial(self.examples.first, KIND, access, lanes)
            count = self.examples.tally(KIND, access, lanes)
            self._warn(origin, access.op, f"a value stored in {access.view.name}", count, example)

    def on_tainted_branch(self, frame: Programs, op: Op, condition: Value) -> None:
        for origin, lanes in self.taints.origins(condition.taint, "masked"):
            program = self.execution.program(frame.programs[np.argmax(lanes)])
            example = {"example": f"program {program}"}.copy
            self._warn(origin, op, "a branch or a loop's bounds", int(frame.each(lanes).sum()), example)

    def _warn(self, origin: TaintOrigin, use: Op, what: str, count: int, example: Any) -> None:
        def describe() -> dict[str, Any]:
            return {
                "message": f"the masked lanes of this load from {origin.data} have no value, yet they reach {what}",
                "advice": "pass `other=` (to a block pointer, `padding_option`), or select them away with tl.where",
                **example(),
            }

        ops = [(origin.op, "this load has no `other` either"), (use, "they arrive here")]
        self.diagnostics.note(
            "uninitialised/masked-lanes", "warning", [self.execution.place(origin.op), use], ops, count, describe
        )
