"""Deciders: all that a `while` loop's end depends on. If an iteration changes none of it, no later one will."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...ir import Module, Op, Var
from ...ir.flow import flow, made_by
from ...ir.traits import ACCESSES, ATOMICS, WRITES

_FROM_ANYWHERE = frozenset(["tt.int_to_ptr", "tt.load", "ttng.reinterpret_tensor_descriptor"])


@dataclass(frozen=True)
class Deciders:
    carried: list[int]  # positions among the loop's arguments
    read: set[Var] | None  # the kernel's arguments through which they read memory; None if that could be any
    written: set[Var] | None  # the same, for all that the loop writes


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
    read = _roots([op for op in ops if op.name in ACCESSES], module)
    if any(op.attrs.get("pure") is False or op.name.startswith(("ttg.", "ttng.")) for op in ops):
        read = None
    writes = [op for op in _inside(loop, module) if op.name in WRITES | ATOMICS]
    return Deciders(carried, read, _roots(writes, module))


def _inside(op: Op, module: Module) -> Iterator[Op]:
    for inner in op.walk():
        yield inner
        if inner.name == "tt.call":
            yield from _inside(module.functions[inner.attrs["callee"]], module)


def _roots(accesses: Iterable[Op], module: Module) -> set[Var] | None:
    def is_address(var: Var) -> bool:
        return var.type.element in ("ptr", "desc")

    behind = set(filter(is_address, flow(module).behind([op.operands[0] for op in accesses], is_address)))
    if any(made_by(var, _FROM_ANYWHERE) for var in behind):
        return None
    return behind.intersection(module.kernel.regions[0][0].args)
