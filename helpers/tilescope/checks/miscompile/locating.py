"""Finds the op of the TTGIR whose lowering goes wrong.

The kernel is compiled once more, with a print after each op, so the compiler itself says which thread holds which
lane. The tile machine then runs the same IR, and at each print goes on from the PTX's values. So each op is checked
on its own inputs, and an error shows only where it is made.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...differential.reruns import Reruns
from ...differential.sampling import Sample
from ...ir import Op, Var
from ...ir.mlir.flow import flow
from ...ir.mlir.printing import with_prints
from ...ir.mlir.traits import PROBE
from ...ir.ptx.model import Instruction
from ...machine import dtypes
from ...machine.dtypes import Array
from ...machine.events import Listener
from ...machine.execution import Execution
from ...machine.threads.events import Geometry, ThreadListener
from ...machine.tiles.frame import Frame
from ...machine.values import Value
from ...toolchain.compiler import Compiled, compile
from ...util.errors import Unsupported
from ...util.numerics import distance, for_one_op, magnitude

_MOST_PRINTS = 1500  # by each thread; the compile takes a few milliseconds for each
_LINES = 8
_NOT_YET_THERE = ("ttng.warp_group_dot", "arith.constant", "ub.poison", "tt.atomic_rmw", "tt.atomic_cas")


@dataclass(frozen=True)
class LoweringFault:
    """Names the op, the lane and the thread whose value in the PTX is furthest off."""

    op: Op
    error: float  # as a multiple of what is allowed
    program: int
    lane: list[int]
    thread: int
    right: Any
    found: Any


def locate(execution: Execution, reruns: Reruns, sample: Sample) -> LoweringFault | None:
    """None if the fault does not show under the prints, or lies in a store."""
    compiled = execution.compiled
    module = compiled.module("ttgir")
    chosen = _worth_printing(flow(module).ops, 32 * compiled.metadata["num_warps"])
    text = with_prints(compiled.generic("ttgir"), {var: f"{PROBE}{n}:" for n, var in enumerate(chosen)})
    printing = compile(
        execution.launch, compiled.triton, compiled.arch, until="ptx", ttgir=text, limits=execution.limits
    )
    if printing.failure is not None:
        return None
    printed = _Printed(chosen)
    reruns.run_threads(sample, [printed], printing, bounded=False)
    follower = _Follower(chosen, printed)
    try:
        execution.execute(printing.module("ttgir"), [follower], only=sample.programs)
    except Unsupported:  # it went on from wrong values
        pass
    finally:
        execution.memory.rewind()
    return follower.worst


def instructions(compiled: Compiled, op: Op) -> list[str]:
    """What the op, or failing that its line, became in the kernel as it is. Of many, one of each kind."""
    code = compiled.ptx().instructions
    own = [i for i in code if op.location and i.location and i.location[0][1:] == op.location[0][1:]]
    own = own or [i for i in code if compiled.place(i) == compiled.place(op)]
    if len(own) > _LINES:
        own = sorted({i.opcode: i for i in reversed(own)}.values(), key=lambda i: i.number)
    return [i.text[:110] for i in own[:_LINES]]


def _worth_printing(ops: Sequence[Op], threads: int) -> list[Var]:
    """Where they are too many, large tiles of integers go first, then the largest of all."""

    def inside_a_fold(op: Op | None) -> bool:
        return op is not None and (
            op.name in ("tt.reduce", "tt.scan", "tt.map_elementwise") or inside_a_fold(op.parent)
        )

    found = [
        var
        for op in ops
        for var in op.results
        if re.fullmatch(r"i\d+|b?f\d.*", var.type.element) and not var.type.shared
        if op.name not in _NOT_YET_THERE and not op.name.startswith("scf.") and not inside_a_fold(op.parent)
    ]
    ranked = sorted(found, key=lambda var: var.type.size * (1 if var.type.is_float else 4))
    prints = np.cumsum([max(var.type.size // threads, 1) for var in ranked])
    kept = set(ranked[: np.searchsorted(prints, _MOST_PRINTS)])
    return [var for var in found if var in kept]


class _Printed(ThreadListener):
    """By print, program and visit: rows of thread, lane and value."""

    def __init__(self, chosen: list[Var]) -> None:
        self.rows = defaultdict[tuple[int, int, int], list[tuple[Array, Array, Array]]](list)
        self._chosen, self._visits = chosen, Counter[tuple[Instruction, int]]()

    def on_batch_start(self, geometry: Geometry) -> None:
        self._geometry = geometry

    def on_print(self, instruction: Instruction, form: str, arguments: Array, threads: Array) -> None:
        if not (named := re.search(f"{PROBE}(\\d+):", form)):
            return
        type, kinds = self._chosen[int(named[1])].type, re.findall(r"%\d*(l*)([a-z])", form)
        layout = [("", "f8" if letter == "f" else "i8" if long or letter in "sp" else "i4") for long, letter in kinds]
        record = np.dtype(layout, align=True)
        fields = np.ascontiguousarray(arguments[:, : record.itemsize]).view(record)[:, 0]
        columns = [fields[name] for name in record.names or ()]
        lanes = (
            np.ravel_multi_index(columns[3 : 3 + len(type.shape)], type.shape, "wrap") if type.shape else 0 * threads
        )
        rows, numbers = np.divmod(threads, self._geometry.block * self._geometry.cluster)
        for row in np.unique(rows).tolist():
            program, own = int(self._geometry.programs[row]), rows == row
            visit = self._visits[instruction, program]
            self.rows[int(named[1]), program, visit].append(
                (numbers[own], lanes[own], _as(columns[-1][own], type.element))
            )
            self._visits[instruction, program] += 1


def _as(printed: Array, element: str) -> Array:
    """An 8-bit float is printed as its bits."""
    if element in dtypes.NARROW and printed.dtype.kind == "i":
        return dtypes.from_bits(printed.astype(dtypes.WORDS[dtypes.itemsize(element)]), element)
    return printed.astype(dtypes.held_as(element))


class _Follower(Listener):
    def __init__(self, chosen: list[Var], printed: _Printed) -> None:
        self.worst: LoweringFault | None = None
        self._chosen, self._printed, self._visits = chosen, printed, Counter[tuple[int, int]]()
        self._sizes: dict[Var, float] = {}

    def on_probe(self, frame: Any, op: Op, operands: Sequence[Value]) -> None:
        assert isinstance(frame, Frame)
        number = int(op.attrs["prefix"].split(":")[1])
        var, shape = self._chosen[number], (len(frame.rows), *op.operands[0].type.shape)
        tiles = np.broadcast_to(operands[0].data, shape).reshape(shape[0], -1).copy()
        self._sizes[var] = float(magnitude(tiles).max(initial=0))
        for tile, program in zip(tiles, frame.programs.tolist()):
            rows = self._printed.rows.get((number, program, self._visits[number, program]))
            self._visits[number, program] += 1
            if rows:
                threads, lanes, found = (np.concatenate(column) for column in zip(*rows))
                self._compare(var, program, threads, lanes, tile[lanes], found)
                tile[lanes] = found
        if var.type.is_float and op.operands[0] in frame.env:
            frame.env[op.operands[0]] = Value(tiles.reshape(shape))

    def _compare(self, var: Var, program: int, threads: Array, lanes: Array, right: Array, found: Array) -> None:
        assert var.op is not None
        if var.type.is_float:
            size = max(self._sizes.get(each, 0) for each in (var, *var.op.operands) if each.type.is_float)
            errors = distance(right, found, nan=np.inf) / for_one_op(dtypes.epsilon(var.type.element), size).atol
        else:
            errors = np.where(right == found, 0, np.inf)
        row = int(np.argmax(errors))
        if errors[row] > (self.worst.error if self.worst else 1):
            lane = [int(i) for i in np.unravel_index(lanes[row], var.type.shape)]
            self.worst = LoweringFault(
                var.op, errors[row], program, lane, int(threads[row]), right[row].item(), found[row].item()
            )
