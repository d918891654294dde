"""Finds a reduction's result on the wrong axis, which compiles only because the tile is square.

The vector got a new leading axis, and meets a tile that has the vector's own axis in another position. A bare
broadcast chooses nothing, so the usual reading of the axes is enough to contradict it. A spelt-out `[None, :]` is the
author's word, and only links that are certain do.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...ir import Module, Op, Var
from ...ir.mlir.flow import Flow, flow, made_by
from ...ir.mlir.traits import ACCESSES, is_elementwise
from ...machine.execution import Execution
from ...model.source import statement_at
from ..base import Check
from .axes import WIDENING, Axes, Link, is_uniform, links


@dataclass(frozen=True)
class _Misplaced:
    expansion: Op
    reduction: Op
    use: Op
    axis: int
    home: int  # where the tile has the vector's axis
    certain: bool


class Broadcast(Check):
    """Warns of each misplaced reduction that the IR shows."""

    def finish(self) -> None:
        for found in _misplaced(self.execution.module):
            if found.certain or not _is_explicit(self.execution, found.expansion):
                self._report(found)

    def _report(self, found: _Misplaced) -> None:
        axis, home, reduced = found.axis, found.home, found.reduction.attrs["axis"]
        shape, vector = list(found.use.type.shape), list(found.expansion.operands[0].type.shape)
        index = ", ".join("None" if i == reduced else ":" for i in range(len(shape)))
        fields = {
            "message": f"a reduction's result runs along axis {home}, but it is lined up with axis {axis} here",
            "example": f"shape {vector} meets shape {shape}, and fits only because "
            f"axes {home} and {axis} both have length {shape[axis]}",
            "advice": f"index the result with [{index}], or reduce with keep_dims=True",
            "details": {"axis": axis, "expected_axis": home},
        }
        ops = [(found.use, "and here"), (found.reduction, f"the reduction over axis {reduced}")]
        self.diagnostics.note(
            "broadcast/wrong-axis", "warning", [self.execution.place(found.use), found.reduction], ops, 1, fields.copy
        )


@functools.lru_cache(maxsize=256)
def _misplaced(module: Module) -> list[_Misplaced]:
    graph = flow(module)
    suspects = {op: reduction for op in graph.ops if (reduction := _reduction_behind(graph, op))}
    if not suspects:
        return []
    # Values that hang on a suspect alone are kept apart from the tiles that they meet: that meeting is the question.
    hanging = _hanging_on(graph, set(suspects))
    known = [link for link in links(graph) if link.result in hanging or link.operand not in hanging]
    known = [link for link in known if not is_uniform(link.operand)]
    usual = Axes(known)
    certain = Axes([*(link for link in known if link.certain), *_symmetries(graph, hanging)])
    found = []
    for use in graph.ops:
        if is_elementwise(use.name) and use.results and use.results[0] not in hanging:
            for var in (var for var in use.operands if var in hanging):
                proved = len(use.type.shape) == 2 and bool(_clashes(certain, var, use))
                for axis, home in _clashes(usual, var, use):
                    found.append(_Misplaced(hanging[var], suspects[hanging[var]], use, axis, home, proved))
    return found


def _reduction_behind(graph: Flow, op: Op) -> Op | None:
    """For a vector that gets a new leading axis: the first reduction behind it that took a later axis away."""
    if op.name != "tt.expand_dims" or op.attrs["axis"] != 0 or op.operands[0].type.size == 1:
        return None
    shape = op.operands[0].type.shape
    behind = graph.behind(op.operands, lambda var: var.type.shape == shape and not made_by(var, ACCESSES))
    makers = [var.op for var in behind if var.op and var.type.shape == shape]
    reductions = [maker for maker in makers if maker.name == "tt.reduce" and maker.attrs["axis"] > 0]
    return min(reductions, key=lambda reduction: reduction.number, default=None)


def _hanging_on(graph: Flow, expansions: set[Op]) -> dict[Var, Op]:
    """The values that are made of one of these expanded vectors, and of no other tile."""
    hanging = {op.results[0]: op for op in expansions}
    for op in graph.ops:
        if op not in expansions and (op.name in WIDENING or is_elementwise(op.name)):
            tiles = [var for var in op.operands if var.type.shape and not is_uniform(var)]
            if tiles and all(var in hanging for var in tiles):
                hanging[op.results[0]] = hanging[tiles[0]]
    return hanging


def _symmetries(graph: Flow, hanging: dict[Var, Op]) -> Iterator[Link]:
    """A vector that is applied to one value along both axes, one after the other, says that they mean the same."""
    upright = _hanging_on(graph, {op for op in graph.ops if op.name == "tt.expand_dims" and op.attrs["axis"] == 1})
    for op in graph.ops:
        if is_elementwise(op.name) and op.results and len(op.type.shape) == 2:
            for last, first in ((hanging, upright), (upright, hanging)):
                vectors = {last[var].operands[0] for var in op.operands if var in last}
                earlier = graph.behind(op.operands if vectors else (), lambda var: len(var.type.shape) == 2)
                if any(first[var].operands[0] in vectors for var in earlier if var in first):
                    yield Link(op.results[0], op.results[0], [(0, 1)])


def _clashes(axes: Axes, vector: Var, use: Op) -> list[tuple[int, int]]:
    tile = axes.of(use.results[0])
    return [
        (axis, tile.index(name)) for axis, name in enumerate(axes.of(vector)) if name != tile[axis] and name in tile
    ]


def _is_explicit(execution: Execution, expansion: Op) -> bool:
    """Whether the source spells the new axis out. The IR is the same either way."""
    spot = expansion.location[0] if expansion.location else None
    place = spot and execution.compiled.spec.sources.locate(spot.file, spot.line)
    statement = statement_at(place) if place else None
    if spot is None or place is None or statement is None:
        return spot is None  # inside Triton's library it is implicit; with no location there is no telling
    definition = statement_at(execution.compiled.spec.sources.files[spot.file])
    column = spot.column + (definition.col_offset if definition else 0)  # the compiler saw the function dedented
    for node in ast.walk(statement):
        if isinstance(node, ast.Subscript):
            lead = node.slice.elts[0] if isinstance(node.slice, ast.Tuple) else node.slice
            spelt = isinstance(lead, ast.Constant) and lead.value is None
        else:
            spelt = isinstance(node, ast.Call) and ast.unparse(node.func).endswith("expand_dims")
        span: Any = node
        if spelt and (span.lineno, span.col_offset) <= (place[1], column) <= (span.end_lineno, span.end_col_offset):
            return True
    return False
