"""Infers which axes of a kernel's tiles mean the same thing, through arithmetic, loops and dots."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from ...ir import Op, Var
from ...ir.mlir.flow import Flow, made_by
from ...ir.mlir.traits import LOADS, is_elementwise

WIDENING = frozenset({"tt.expand_dims", "tt.broadcast"})
_UNIFORM = frozenset({"arith.constant", "tt.splat", "tt.make_range", "ub.poison"})
_CONVERSIONS = frozenset({"arith.extf", "arith.truncf", "arith.extsi", "arith.extui", "arith.trunci", "tt.broadcast"})
_EQUAL = 0  # the predicate of `arith.cmpi`


class Link(NamedTuple):
    """Says that some axes of an op's result are those of an operand."""

    result: Var
    operand: Var
    pairs: list[tuple[int, int]]  # an axis of each
    certain: bool = True  # False where that is only the usual reading


class Axes:
    """Groups the linked axes of all variables, by union-find."""

    def __init__(self, links: Iterable[Link]) -> None:
        self._parents: dict[Hashable, Hashable] = {}
        for a, b, pairs, _ in links:
            for i, j in pairs:
                if a.type.shape[i] > 1 and b.type.shape[j] > 1 and self._find(a, i) != self._find(b, j):
                    self._parents[self._find(a, i)] = self._find(b, j)

    def of(self, var: Var) -> list[Hashable]:
        """A name for each axis. Axes that mean the same have the same."""
        return [self._find(var, axis) for axis in range(len(var.type.shape))]

    def _find(self, var: Var, axis: int) -> Hashable:
        node: Hashable = var, axis
        path = []
        while node in self._parents:
            path.append(node)
            node = self._parents[node]
        self._parents.update(dict.fromkeys(path, node))
        return node


def is_uniform(var: Var) -> bool:
    return made_by(var, _UNIFORM)


def links(graph: Flow) -> Iterator[Link]:
    data = _data(graph)
    for var, sources in graph.handed.items():
        yield from (Link(var, source, _alike(var)) for source in sources if source in data)
    for op in graph.ops:
        if not op.results or not op.operands or op.results[0] in graph.handed:
            continue
        if op.name == "tt.load" and len(op.type.shape) > 1:  # tiles at the same offsets are usually alike
            pointer = op.operands[0]
            offsets = pointer.op.operands[1] if pointer.op and pointer.op.name == "tt.addptr" else pointer
            yield Link(op.results[0], pointer if made_by(offsets, WIDENING) else offsets, _alike(pointer), False)
        elif op.results[0] in data:
            yield from (link for link in _links_of(op) if link.operand in data)


def _data(graph: Flow) -> set[Var]:
    """The compiler shares index vectors between rows and columns of equal length, so only data has meaningful axes."""
    data = {var for op in graph.ops if op.name in LOADS for var in op.results if var.type.shape}
    size = -1
    while size != len(data):
        size = len(data)
        data |= {var for op in graph.ops if not data.isdisjoint(op.operands) for var in op.results}
        data |= {var for var, sources in graph.handed.items() if not data.isdisjoint(sources)}
    return data


def _links_of(op: Op) -> list[Link]:
    result, first = op.results[0], op.operands[0]
    match op.name:
        case "tt.expand_dims":
            return [Link(result, first, [(axis + (axis >= op.attrs["axis"]), axis) for axis, _ in _alike(first)])]
        case "tt.reduce":
            kept = [(axis, axis + (axis >= op.attrs["axis"])) for axis, _ in _alike(result)]
            return [Link(out, var, kept, _is_statistic(op)) for out, var in zip(op.results, op.operands)]
        case "tt.trans":
            return [Link(result, first, list(enumerate(op.attrs.get("order", (1, 0)))))]
        case "tt.dot":
            *rows, columns = _alike(result)
            return [Link(result, var, pairs) for var, pairs in zip(op.operands, (rows, [columns], _alike(result)))]
    if op.name in ("tt.broadcast", "tt.scan") or is_elementwise(op.name):
        return [Link(result, var, _alike(var)) for var in op.operands]
    return []


def _alike(var: Var) -> list[tuple[int, int]]:
    return [(axis, axis) for axis in range(len(var.type.shape))]


def _is_statistic(reduction: Op) -> bool:
    """Whether it sums a tile up. Otherwise it applies a matrix to a vector, and its result may go either way."""
    factors = _factors(reduction.operands[0])
    vectors = [factor for factor in factors if made_by(factor, WIDENING | {"arith.cmpi"})]
    return not vectors or len(factors) - len(vectors) > 1


def _factors(var: Var) -> list[Var]:
    """Selecting where two indices are equal is multiplying by a unit vector."""
    op = _unconverted(var).op
    if op is not None and op.name in ("arith.mulf", "arith.muli"):
        return [factor for operand in op.operands for factor in _factors(operand)]
    if op is not None and op.name == "arith.select":
        test = _unconverted(op.operands[0])
        if test.op is not None and test.op.name == "arith.cmpi" and test.op.attrs["predicate"] == _EQUAL:
            return [test, op.operands[1]]
    return [] if is_uniform(var) else [_unconverted(var)]


def _unconverted(var: Var) -> Var:
    while var.op is not None and var.op.name in _CONVERSIONS:
        var = var.op.operands[0]
    return var
