"""Deciders: all that a `while` loop's end depends on. If an iteration changes none of it, no later one will."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...ir import Module, Op, Var
from ...ir.mlir.flow import flow
from ...ir.mlir.traits import ACCESSES, ATOMICS, WRITES


@dataclass(frozen=True)
class Deciders:
    carried: list[int]  # positions among the loop's arguments
    read: list[int] | None  # the kernel's arguments through which they read memory; None if that could be any
    written: list[int] | None  # the same, for all that the loop writes


def deciders(loop: Op, module: Module) -> Deciders:
    """An op with regions counts as a whole, so that what decides its branches is taken in too."""
    test, body = (region[0] for region in loop.regions)
    condition, *passed = test.ops[-1].operands
    handed = dict(zip([*test.args, *body.args], [*body.ops[-1].operands, *passed]))
    seen, stack = set[Var](), [condition]
    ops: list[Op] = []
    while stack:
        if (var := stack.pop()) not in seen:
            seen.add(var)
            if var in handed:
                stack.append(handed[var])
            elif var.op is not None and var.op.parent is loop:
                ops += _inside(var.op, module)
                stack += [operand for inner in var.op.walk() for operand in inner.operands]
    carried = [i for i, var in enumerate(test.args) if var in seen]
    read = flow(module).roots(op.operands[0] for op in ops if op.name in ACCESSES)
    if any(op.attrs.get("pure") is False or op.name.startswith(("ttg.", "ttng.")) for op in ops):
        read = None
    writes = [op.operands[0] for op in _inside(loop, module) if op.name in WRITES | ATOMICS]
    return Deciders(carried, read, flow(module).roots(writes))


def _inside(op: Op, module: Module) -> Iterator[Op]:
    for inner in op.walk():
        yield inner
        if inner.name == "tt.call":
            yield from _inside(module.functions[inner.attrs["callee"]], module)
