"""broadcast: a reduction's result lined up with the wrong axis, which compiles only because the tile is square.

Axes that must mean the same thing are joined, as in type inference: through elementwise ops, loops, transposes and
dots. A finding needs three things. The vector comes from a reduction; it got a new leading axis; and the tile that it
meets has the vector's axis, but in another position. A leading axis that is spelt out, `[None, :]`, may well be meant,
so it counts only for a plain statistic of the rows that is applied to them nowhere.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Hashable, Iterator
from typing import Any

from ..analysis.context import Context
from ..core.source import statement_at
from ..ir import Module, Op, Var
from ..ir.flow import flow, made_by
from ..ir.traits import ACCESSES, LOADS, is_elementwise
from .base import Check

KIND = "broadcast"
_WIDENING = frozenset({"tt.expand_dims", "tt.broadcast"})


class Broadcast(Check):
    def finish(self) -> None:
        context, module = self.context, self.context.module
        for expansion, reduction, use, axis, home in _misplaced(module):
            if _is_explicit(context, expansion) and _may_be_meant(module, expansion, reduction):
                continue
            shape = list(use.type.shape)
            index = ", ".join("None" if i == reduction.attrs["axis"] else ":" for i in range(len(shape)))
            fields = {
                "message": f"a reduction's result runs along axis {home}, but it is lined up with axis {axis} here",
                "example": f"shape {list(expansion.operands[0].type.shape)} meets shape {shape}, and fits only because "
                f"axes {home} and {axis} both have length {shape[axis]}",
                "advice": f"index the result with [{index}], or reduce with keep_dims=True",
                "details": {"axis": axis, "expected_axis": home},
            }
            ops = [(use, "and here"), (reduction, f"the reduction over axis {reduction.attrs['axis']}")]
            self.facts.note(KIND, "warning", [context.place(use), reduction], ops, 1, fields.copy)


class _Axes:
    """Union-find over (variable, axis)."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def find(self, var: Var, axis: int) -> Any:
        node: Hashable = var, axis
        path = []
        while node in self._parents:
            path.append(node)
            node = self._parents[node]
        self._parents.update(dict.fromkeys(path, node))
        return node

    def join(self, a: Var, b: Var, pairs: Any) -> None:
        for i, j in pairs:
            if a.type.shape[i] > 1 and b.type.shape[j] > 1 and self.find(a, i) != self.find(b, j):
                self._parents[self.find(a, i)] = self.find(b, j)


@functools.lru_cache(maxsize=256)
def _misplaced(module: Module) -> list[tuple[Op, Op, Op, int, int]]:
    graph = flow(module)
    suspects = {}  # a vector with a new leading axis → the reduction behind it
    for op in graph.ops:
        if op.name == "tt.expand_dims" and op.attrs["axis"] == 0 and op.operands[0].type.size > 1:
            shape = op.operands[0].type.shape
            behind = graph.behind(op.operands, lambda v, s=shape: v.type.shape == s and not made_by(v, ACCESSES))  # type: ignore[misc]
            reductions = [v.op for v in behind if v.op and v.op.name == "tt.reduce" and v.type.shape == shape]
            if reductions := [reduction for reduction in reductions if reduction.attrs["axis"] > 0]:
                suspects[op] = min(reductions, key=lambda reduction: reduction.number)
    if not suspects:
        return []
    # Values that hang on a suspect alone are kept apart from the tiles that they meet: that meeting is the question.
    hanging: dict[Var, Op] = {}
    for op in graph.ops:
        tiles = [var for var in op.operands if var.type.shape and not _is_uniform(var)]
        if op in suspects:
            hanging[op.results[0]] = op
        elif tiles and all(var in hanging for var in tiles) and (op.name in _WIDENING or is_elementwise(op.name)):
            hanging[op.results[0]] = hanging[tiles[0]]
    axes = _Axes()
    for a, b, pairs in _links(graph):
        if not _is_uniform(b) and (a in hanging or b not in hanging):
            axes.join(a, b, pairs)
    found = []
    for use in graph.ops:
        if is_elementwise(use.name) and use.results and use.results[0] not in hanging:
            tile = [axes.find(use.results[0], axis) for axis in range(len(use.type.shape))]
            for var in (var for var in use.operands if var in hanging):
                for axis, name in enumerate(axes.find(var, axis) for axis in range(len(var.type.shape))):
                    if name != tile[axis] and name in tile:
                        found.append((hanging[var], suspects[hanging[var]], use, axis, tile.index(name)))
    return found


def _is_uniform(var: Var) -> bool:
    return var.op is not None and var.op.name in ("arith.constant", "tt.splat", "tt.make_range", "ub.poison")


def _links(graph: Any) -> Iterator[tuple[Var, Var, Any]]:
    """(result, operand, pairs of their axes that are the same axis)."""
    # The compiler shares index vectors between rows and columns of equal length, so only data gives an axis meaning.
    data = {var for op in graph.ops if op.name in LOADS for var in op.results if var.type.shape}
    size = -1
    while size != len(data):
        size = len(data)
        data |= {var for op in graph.ops if not data.isdisjoint(op.operands) for var in op.results}
        data |= {var for var, sources in graph.handed.items() if not data.isdisjoint(sources)}
    for var, sources in graph.handed.items():
        yield from ((var, source, _alike(var)) for source in sources if source in data)
    for op in graph.ops:
        if not op.results or not op.operands or op.results[0] in graph.handed:
            continue
        result, first = op.results[0], op.operands[0]
        if op.name == "tt.load" and len(result.type.shape) > 1:  # tiles loaded at the same offsets are alike
            offsets = first.op.operands[1] if first.op and first.op.name == "tt.addptr" else first
            yield result, first if made_by(offsets, _WIDENING) else offsets, _alike(result)
        elif result not in data:
            continue
        elif op.name == "tt.expand_dims":
            yield result, first, [(axis + (axis >= op.attrs["axis"]), axis) for axis, _ in _alike(first)]
        elif op.name == "tt.reduce":
            kept = [(axis, axis + (axis >= op.attrs["axis"])) for axis, _ in _alike(result)]
            yield from ((out, var, kept) for out, var in zip(op.results, op.operands))
        elif op.name == "tt.trans":
            yield result, first, list(enumerate(op.attrs.get("order", (1, 0))))
        elif op.name == "tt.dot":
            yield result, first, _alike(result)[:-1]
            yield result, op.operands[1], [(len(result.type.shape) - 1,) * 2]
            if op.operands[2] in data:
                yield result, op.operands[2], _alike(result)
        elif op.name in ("tt.broadcast", "tt.scan") or is_elementwise(op.name):
            yield from ((result, var, _alike(var)) for var in op.operands if var in data)


def _alike(var: Var) -> list[tuple[int, int]]:
    return [(axis, axis) for axis in range(len(var.type.shape))]


def _may_be_meant(module: Module, expansion: Op, reduction: Op) -> bool:
    """A matrix times a vector, or a line picked out of it, can go either way. So can what a symmetric matrix gives."""
    if len(expansion.type.shape) != 2 or len(reduction.operands) > 1:
        return True
    if made_by(tile := _unconverted(reduction.operands[0]), frozenset({"arith.select"})):
        assert tile.op is not None
        test = _unconverted(tile.op.operands[0]).op
        if test is not None and test.name == "arith.cmpi" and test.attrs["predicate"] == 0:  # equal
            return True
    factors = [made_by(factor, _WIDENING) for factor in _factors(tile) if not _is_uniform(factor)]
    if any(factors) and factors.count(False) <= 1:
        return True
    graph, shape = flow(module), reduction.type.shape
    upright = (op.operands[0] for op in graph.ops if op.name == "tt.expand_dims" and op.attrs["axis"] == 1)
    both_ways = graph.behind(upright, lambda var: var.type.shape == shape and not made_by(var, ACCESSES))
    return reduction.results[0] in both_ways and expansion.operands[0] in both_ways


def _unconverted(var: Var) -> Var:
    while var.op is not None and var.op.name.startswith(("arith.ext", "arith.trunc", "tt.broadcast")):
        var = var.op.operands[0]
    return var


def _factors(var: Var) -> list[Var]:
    var = _unconverted(var)
    if var.op is not None and var.op.name in ("arith.mulf", "arith.muli"):
        return [factor for operand in var.op.operands for factor in _factors(operand)]
    return [var]


def _is_explicit(context: Context, expansion: Op) -> bool:
    """Whether the source spells the new axis out. The IR is the same either way."""
    spot = expansion.location[0] if expansion.location else None
    place = spot and context.compiled.description.sources.locate(spot.file, spot.line)
    statement = statement_at(place) if place else None
    if spot is None or place is None or statement is None:
        return spot is None  # inside Triton's library it is implicit; with no location there is no telling
    definition = statement_at(context.compiled.description.sources.files[spot.file])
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
