"""Reads an address as a sum of products, each an index times a factor that is the same in all programs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ...ir import Op, Var
from ...ir.mlir.flow import Flow, made_by
from ...ir.mlir.traits import ACCESSES, REARRANGING, SPREADING
from ...machine import dtypes

_SAME_NUMBER = SPREADING | REARRANGING | {
    "tt.bitcast", "tt.int_to_ptr", "tt.ptr_to_int", "arith.extsi", "arith.extui", "arith.trunci",
}  # fmt: skip
_SUMS = frozenset({"arith.addi", "arith.subi", "arith.select", "arith.minsi", "arith.maxsi"})
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add, "arith.subi": operator.sub, "arith.muli": operator.mul, "arith.shli": operator.lshift,
    "arith.divsi": lambda a, b: a // (b or 1), "arith.minsi": min, "arith.maxsi": max,
}  # fmt: skip
_CONSTANT = frozenset({"arith.constant"})
_GRID_LIMITS = (2**31 - 1, 65535, 65535)


@dataclass
class Term:
    """Describes an `op` that gives `index * factor`. Each unit of that moves the address by `weight` bytes."""

    op: Op
    index: Var
    factor: int
    weight: int
    constant: bool  # the factor is the same at any size, as a block's is
    inner: list[Term] = field(default_factory=list)  # the products that make up the index

    @property
    def step(self) -> int:
        return self.factor * self.weight


class Addresses:
    """Finds the terms of a launch's addresses, and bounds on their sizes."""

    def __init__(self, graph: Flow, scalars: Mapping[Var, int], grid: tuple[int, int, int]) -> None:
        self.graph, self.scalars, self.grid = graph, scalars, grid
        self._counters = {op.regions[0][0].args[0]: op for op in graph.ops if op.name == "scf.for"}

    def terms(self, start: Var, weight: int = 1) -> list[Term]:
        found: list[Term] = []
        pending, seen = [(start, weight)], set()
        while pending:
            var, weight = pending.pop()
            if var in seen:
                continue
            seen.add(var)
            op = var.op
            if op is None or var in self.graph.handed:
                pending += [(source, weight) for source in self.graph.inputs(var)]
            elif op.name == "tt.addptr" and op.type.pointee:
                pending += [(op.operands[0], 1), (op.operands[1], dtypes.itemsize(op.type.pointee.element))]
            elif term := self._term(op, weight):
                found.append(term)
            elif op.name in _SAME_NUMBER | _SUMS:
                pending += [(operand, weight) for operand in op.operands if operand.type.element != "i1"]
        return found

    def _term(self, op: Op, weight: int) -> Term | None:
        if op.name not in ("arith.muli", "arith.shli", "arith.addi") or self.value(op.results[0]) is not None:
            return None
        for index, other in (op.operands, op.operands[::-1]):
            factor = self.value(other)
            if not factor:
                continue
            constant = self.most(other) < math.inf
            if op.name == "arith.addi":  # a loop that adds it again and again
                return (
                    Term(op, index, abs(factor), weight, constant)
                    if op.results[0] in self.graph.inputs(index)
                    else None
                )
            factor = 2**factor if op.name == "arith.shli" else abs(factor)
            return Term(op, index, factor, weight, constant, self.terms(index, weight * factor))
        return None

    def value(self, var: Var) -> int | None:
        """The number that it is in every lane and program of this launch, if there is one."""
        op = var.op
        if op is None or var in self.graph.handed:
            return self.scalars.get(var)
        if op.name == "arith.constant":
            text = str(op.attrs["value"]).removeprefix("dense<").partition(">")[0]
            return int(text) if text.lstrip("-").isdigit() else None
        if op.name == "tt.get_num_programs":
            return self.grid[op.attrs["axis"]]
        if op.name in _SAME_NUMBER:
            return self.value(op.operands[0])
        if op.name in _FOLDS and (a := self.value(op.operands[0])) is not None:
            return None if (b := self.value(op.operands[1])) is None else _FOLDS[op.name](a, b)
        return None

    def most(self, var: Var) -> float:
        """A bound on its size at any sizes of the launch."""
        op = var.op
        if var in self._counters:
            return max(map(self.most, self._counters[var].operands[:2]))
        if op is None or var in self.graph.handed:
            return math.inf
        if op.name == "tt.get_program_id":
            return _GRID_LIMITS[op.attrs["axis"]]
        if op.name == "tt.make_range":
            return op.attrs["end"]
        if op.name == "arith.constant":
            return math.inf if (number := self.value(var)) is None else abs(number)
        if op.name in _SAME_NUMBER or op.name == "arith.divsi":
            return self.most(op.operands[0])
        if op.name in ("arith.remsi", "arith.remui", "arith.andi", "arith.minsi"):
            return min(map(self.most, op.operands))
        if op.name in ("arith.addi", "arith.subi", "arith.muli"):
            return (math.prod if op.name == "arith.muli" else sum)(map(self.most, op.operands))
        return math.inf

    def is_fixed_by_the_card(self, index: Var, processors: int) -> bool:
        """Says whether it is the id of a program that loops over a share of the work.

        A larger problem then makes longer loops, and need not make more programs.
        """
        program = _bare(index)
        if program.op is None or program.op.name != "tt.get_program_id":
            return False
        count = self.grid[program.op.attrs["axis"]]
        if count % processors == 0 and any(op.name in ("scf.for", "scf.while") for op in self.graph.ops):
            return True
        for loop in self._counters.values():
            start, stop, step = map(_bare, loop.operands[:3])
            factors = (
                [_bare(var) for var in start.op.operands] if start.op and start.op.name == "arith.muli" else [start]
            )
            if program in factors and not any(made_by(var, _CONSTANT) for var in factors):
                strided = self.value(step) == count and (count > 1 or not made_by(step, _CONSTANT))
                if strided or program in self.positions(stop):
                    return True
        return False

    def positions(self, var: Var) -> set[Var]:
        """The program ids, loop variables and loaded numbers that it comes from. These grow with the problem."""
        behind = self.graph.behind([var], lambda source: not made_by(source, ACCESSES))
        return {
            source
            for source in behind
            if source.type.element != "ptr"
            and (source in self.graph.handed or made_by(source, ACCESSES | {"tt.get_program_id"}))
        }


def _bare(var: Var) -> Var:
    while var.op is not None and var.op.name in _SAME_NUMBER:
        var = var.op.operands[0]
    return var
