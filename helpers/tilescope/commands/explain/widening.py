"""Makes kernels compute in float64, except on chosen lines. What one stores, the next loads unrounded."""

from __future__ import annotations

import weakref
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from ...ir import Block, Module, Op, Type, Var
from ...ir.mlir.traits import ACCESSES
from ...machine.access import Access
from ...machine.events import Listener
from ...machine.tiles.frame import Frame
from ...machine.tiles.table import executes
from ...machine.values import Value
from ...model.outcome import Array
from ...model.source import Place
from ...toolchain.compiler import Compiled

# These mean something only in the types that they were written for.
_TYPED = ACCESSES | {
    "arith.constant", "tt.bitcast", "arith.bitcast", "tt.extern_elementwise", "tt.elementwise_inline_asm",
    "tt.dot_scaled", "tt.print",
}  # fmt: skip
_CONTROL = ("scf.", "cf.", "tt.func", "tt.call", "tt.return")
_KEEP, _RECALL = "tilescope.keep", "tilescope.recall"


def rounding_lines(compiled: Compiled) -> list[Place]:
    ops = [op for op in compiled.module("ttir").root.walk() if not op.name.startswith(_CONTROL)]
    rounding = (op for op in ops if _stores_floats(op) or (op.name not in _TYPED and _makes_floats(op)))
    return list(dict.fromkeys(map(compiled.place, rounding)))


def _makes_floats(op: Op) -> bool:
    return any(var.type.is_float for var in op.results)


def _stores_floats(op: Op) -> bool:
    return op.name == "tt.store" and op.operands[1].type.is_float


def widened(compiled: Compiled, kept: Collection[Place]) -> Module:
    """Gives the TTIR in float64, except on the `kept` lines. It must run with an `Unrounded` as its first listener."""
    module = compiled.module("ttir", own=True)
    original: dict[Var, Type] = {}

    def widen(var: Var) -> None:
        if var.type.is_float:
            original[var], var.type = var.type, replace(var.type, element="f64")

    def visit(block: Block) -> None:
        for var in block.args:
            widen(var)
        ops, block.ops = block.ops, []
        for op in ops:
            if op.name in _TYPED or (compiled.place(op) in kept and not op.name.startswith(_CONTROL) and op.results):
                leave_narrow(op, block.ops)
                continue
            block.ops.append(op)
            for inner in (inner for region in op.regions for inner in region):
                visit(inner)
            for var in op.results:
                widen(var)

    def leave_narrow(op: Op, ops: list[Op]) -> None:
        wide = list(op.operands)
        for i, var in enumerate(wide):
            if var in original:
                op.operands[i] = Var(original[var], users=[op])
                ops.append(_beside(op, "arith.truncf", [var], op.operands[i]))
        ops.append(op)
        if _stores_floats(op) and compiled.place(op) not in kept:
            ops.append(_beside(op, _KEEP, [op.operands[1], wide[1]]))
        for i, var in enumerate(op.results):
            if var.type.is_float:
                op.results[i] = Var(var.type, op, list(var.users))
                widen(var)
                ops.append(_beside(op, _RECALL if op.name == "tt.load" else "arith.extf", [op.results[i]], var))

    visit(module.root.regions[0][0])
    return module


def _beside(op: Op, name: str, operands: list[Var], result: Var | None = None) -> Op:
    made = Op(name, operands, [result] if result else [], location=op.location, parent=op.parent, number=op.number)
    if result:
        result.op = made
    return made


class Unrounded(Listener):
    """Remembers each stored value as it was before rounding, for as long as memory holds its rounded form."""

    def __init__(self) -> None:
        self._kept: weakref.WeakKeyDictionary[Any, Array] = weakref.WeakKeyDictionary()  # rounded, and unrounded

    def on_access(self, access: Access) -> None:
        self._last = access

    def keep(self, rounded: Array, unrounded: Array) -> None:
        access, allocation = self._last, self._last.view.allocation
        if allocation.storage is not None:
            if self._planes() is None:
                self._kept[allocation.storage] = np.full((2, allocation.size // access.itemsize), np.nan)
            for plane, values in zip(self._kept[allocation.storage], (rounded, unrounded)):
                access.scatter(plane, access.flat(values.astype(np.float64)))

    def recall(self, loaded: Array) -> Array:
        if (planes := self._planes()) is None:
            return loaded.astype(np.float64)
        rounded, unrounded = (self._last.tile(self._last.gather(plane)) for plane in planes)
        return np.where(rounded == loaded, unrounded, loaded)

    def _planes(self) -> Array | None:
        allocation = self._last.view.allocation
        planes = None if allocation.storage is None else self._kept.get(allocation.storage)
        return planes if planes is not None and planes.shape[1] == allocation.size // self._last.itemsize else None


def _memory(frame: Frame) -> Unrounded:
    listener = frame.run.listeners[0]
    assert isinstance(listener, Unrounded)
    return listener


@executes(_KEEP)
def _keep(frame: Frame, op: Op, rounded: Value, unrounded: Value) -> None:
    _memory(frame).keep(rounded.data, unrounded.data)


@executes(_RECALL)
def _recall(frame: Frame, op: Op, loaded: Value) -> Value:
    return Value(_memory(frame).recall(loaded.data))
