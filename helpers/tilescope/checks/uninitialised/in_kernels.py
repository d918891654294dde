"""uninitialised, inside a kernel: unwritten memory and, as a warning, masked lanes with no `other`."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...analysis.context import Context
from ...analysis.shadows import UNWRITTEN, WRITTEN, Shadow
from ...analysis.taint import Origin, taint_in
from ...core.facts import Fact
from ...ir import Op, Var
from ...ir.traits import LOADS
from ...machine.access import Access
from ...machine.dtypes import Array
from ...machine.programs import Programs
from ...machine.tiles.ops.atomics import EXCHANGE
from ...machine.values import Value, either, tainted
from ..base import Check

KIND = "uninitialised"
ADVICE = "allocate with torch.zeros, or write these elements first, or mask them off (0 * NaN is still NaN)"


@dataclass(frozen=True)
class _Read:
    code: int
    shadow: Shadow
    fields: dict[str, Any]


def _repeated(code: int, words: Array) -> Any:
    return words.dtype.type(code * (2 ** (8 * words.itemsize) // 255))


class Uninitialised(Check):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.shadows = context.shadows
        for allocation in context.memory.allocations.values():
            if shadow := self.shadows.shadow(allocation.storage):
                shadow.watched = True
        self._before_atomic: dict[Access, list[tuple[int, Array]]] = {}

    def loaded(self, access: Access, result: Value) -> None:
        op, guard = access.op, access.guard
        if op.name == "tt.load" and len(op.operands) == 2 and guard is not None and not guard.data.all():
            result.add_taint(~guard.data, self.taints.bit("masked", op, lambda: access.view.name))
        for bit, lanes in self._unwritten(access) if access.kind == "load" else self._before_atomic.pop(access):
            result.add_taint(access.tile(lanes), bit)

    def _unwritten(self, access: Access) -> list[tuple[int, Array]]:
        """A taint's bit for each kind of undefined content that the access reads, and its lanes."""
        shadow = self._shadow(access)
        if shadow is None:
            return []
        if access.kind == "load":  # what an atomic reads, it leaves in place
            self.shadows.unread.discard(shadow)
        words = shadow.at(access.itemsize)
        found = access.gather(words, _repeated(WRITTEN, words))
        lanes = found != _repeated(WRITTEN, words)
        if not lanes.any():
            return []
        self.examples.tally(KIND, access, lanes)
        codes = found[..., None].view(np.uint8)
        codes = np.where(codes == WRITTEN, UNWRITTEN, codes).max(-1)
        taint = []
        for code in np.unique(codes[lanes]).tolist():
            chosen = lanes & (codes == code)
            facts = functools.partial(self._read, access, chosen, code, shadow)
            taint.append((self.taints.bit("unwritten", access.op, facts, (code, shadow)), chosen))
        return taint

    def _read(self, access: Access, lanes: Array, code: int, shadow: Shadow) -> _Read:
        return _Read(code, shadow, self.examples.first(KIND, access, lanes))

    def _shadow(self, access: Access) -> Shadow | None:
        storage = access.view.allocation.storage
        return None if storage is None else self.shadows.shadow(storage)

    def accessing(self, access: Access) -> None:
        steering = taint_in(access, access.pointer)
        if access.guard is not None and access.guard.taint is not None and access.kind != "load":
            steering = either(access.flat(access.guard.taint), steering)
        for origin, lanes in self.taints.origins(steering, "unwritten"):
            self._confirm(origin, access.op, f"it decides where this {access.kind} goes", access.count(lanes))
        if access.kind == "load":
            return
        taint = taint_in(access, access.value)
        for origin, lanes in (*self.taints.origins(taint, "masked"), *self.taints.origins(steering, "masked")):
            example = functools.partial(self.examples.first, KIND, access, lanes)
            count = self.examples.tally(KIND, access, lanes)
            self._warn(origin, access.op, f"a value stored in {access.view.name}", count, example)
        spoilt = list(self.taints.origins(taint, "unwritten"))
        if access.kind == "atomic":
            before = self._before_atomic[access] = self._unwritten(access)
            if access.op.attrs.get("atomic_rmw_op") != EXCHANGE:
                old = either(*(tainted(lanes, bit) for bit, lanes in before))
                spoilt += self.taints.origins(old, "unwritten")
        self._write(access, spoilt)

    def _write(self, access: Access, spoilt: list[tuple[Origin, Array]]) -> None:
        storage, shadow = access.view.allocation.storage, self._shadow(access)
        if storage is None or (shadow is None and not spoilt):
            return
        shadow = shadow or self.shadows.open(storage, access.itemsize, None)
        shadow.writer = self.context.launch.name, self.context.place(access.op)
        words = shadow.at(access.itemsize)
        access.scatter(words, np.full((1, 1, 1), _repeated(WRITTEN, words)))
        active = access.mask
        for origin, lanes in reversed(spoilt):  # in a second pass, so that among colliding atomics the taint wins
            computed = access.kind == "atomic" or not _is_copy(access.op.operands[1], origin.op)
            code = self._suspect(origin, access.op, f"it reaches {access.view.name} here", computed)
            self.shadows.count(code, access.count(lanes))
            access.mask = active & lanes
            access.scatter(words, np.full((1, 1, 1), _repeated(code, words)))
            self.shadows.unread.add(shadow)
        access.mask = active
        self.shadows.wrote(storage, shadow, len(access.frame.rows) * access.height * access.width * access.itemsize)

    def branching(self, frame: Programs, op: Op, condition: Value) -> None:
        for origin, lanes in self.taints.origins(condition.taint, "unwritten", "masked"):
            count = int(frame.each(lanes).sum())
            if origin.kind == "unwritten":
                self._confirm(origin, op, "it decides this branch or loop", count)
            else:
                program = self.context.program(frame.programs[np.argmax(lanes)])
                self._warn(
                    origin,
                    op,
                    "a branch or a loop's bounds",
                    count,
                    functools.partial(dict, example=f"program {program}"),
                )

    def _suspect(self, origin: Origin, use: Op, remark: str, computed: bool) -> int:
        read: _Read = origin.facts
        context, allocated = self.context, read.shadow.allocated
        if read.code != UNWRITTEN:
            if computed and read.code in self.shadows.suspicions:
                self.shadows.suspicions[read.code].computed = True
            return read.code
        place, tensor = context.place(origin.op), read.fields["details"]["tensor"]

        cause = allocated or (context.launch.name, tensor)

        def make() -> Fact:
            verb = "load reads" if origin.op.name in LOADS else "atomic starts from"
            message = f"this {verb} elements of {tensor} that nobody wrote, and they reach a result"
            places = [(place, ""), (context.place(use), remark)]
            places += [(allocated, "allocated here, without contents")] if allocated else []
            return Fact(KIND, "error", context.launch.name, places, message, advice=ADVICE, origin=cause, **read.fields)

        return self.shadows.suspect((place, context.place(use), cause), computed, make)

    def _confirm(self, origin: Origin, use: Op, remark: str, count: int) -> None:
        code = self._suspect(origin, use, remark, True)
        self.shadows.count(code, count)
        self.shadows.confirm(code, (self.context.place(use), remark))

    def _warn(self, origin: Origin, use: Op, what: str, count: int, example: Any) -> None:
        def describe() -> dict[str, Any]:
            return {
                "message": f"the masked lanes of this load from {origin.facts} have no value, yet they reach {what}",
                "advice": "pass `other=` (to a block pointer, `padding_option`), or select them away with tl.where",
                **example(),
            }

        ops = [(origin.op, "this load has no `other` either"), (use, "they arrive here")]
        self.facts.note(KIND, "warning", [self.context.place(origin.op), use], ops, count, describe)


def _is_copy(stored: Var, load: Op) -> bool:
    while stored.op is not None and stored.op.name in ("tt.trans", "tt.reshape", "tt.bitcast"):
        stored = stored.op.operands[0]
    return stored.op is not None and stored.op.location == load.location and stored.op.name == load.name
