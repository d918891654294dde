"""What is worked out once for a module, before any program runs."""

from __future__ import annotations

import copy
import functools
import inspect
from typing import Any, NamedTuple

from ...ir import Block, Module, Op, Var
from ...ir.mlir.flow import flow, made_by
from ...ir.mlir.hints import hints
from ...ir.mlir.traits import ACCESSES, ATOMICS, REARRANGING, SPREADING, is_elementwise
from ...util.errors import Unsupported
from ..values import Value
from .deciders import deciders
from .table import HANDLERS, Handler

_BATCH_LANES = 1 << 18  # of the largest tile; measured with `make bench`
_BATCH_PROGRAMS = 1 << 14
# Nothing behind these is address arithmetic: it is loaded, or scrambled on purpose.
_OPAQUE = ACCESSES | {"arith.xori", "arith.fptosi", "arith.fptoui", "tt.mulhiui"}
_PLAIN = SPREADING | REARRANGING | {"tt.load", "tt.make_range", "tt.dot", "tt.reduce", "tt.reduce.return", "scf.yield"}


class Step(NamedTuple):
    op: Op
    handler: Handler
    waits: bool
    dead: list[Var]  # not needed after this step; dropping them keeps the working set in the cache


class Plan:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.flow = flow(module)
        self.constants: dict[Op, Value] = {}
        self.captured: dict[Op, set[Var]] = {}  # what an op's regions use from outside
        self.steps: dict[Block, list[Step]] = {}
        for op in reversed(self.flow.ops):
            self._prepare(op)
        tiles = [var.type for op in self.flow.ops for var in op.results if not var.type.shared]
        self.largest_tile = max((tile.size for tile in tiles), default=1)
        self.batch_size = min(max(_BATCH_LANES // self.largest_tile, 1), _BATCH_PROGRAMS)
        self.polling = {op for op in self.flow.ops if op.name in ("scf.while", "tt.atomic_poll") and self._polls(op)}
        self.orderless = {op for op in self.flow.ops if op.name == "scf.for" and is_plain(op, stores=False)}
        self.specialised = any(op.name == "ttg.warp_specialize" for op in self.flow.ops)
        self.deciders = {op: deciders(op, module) for op in self.flow.ops if op.name == "scf.while"}
        guides = [
            var
            for op in self.flow.ops
            if op.name in ACCESSES or op.name.startswith("ttg.async_copy")
            for var in op.operands
            if var.type.element in ("ptr", "i1", "desc") or "descriptor" in op.name
        ]
        behind = self.flow.behind(guides, lambda var: not var.type.is_float and not made_by(var, _OPAQUE))
        self.addressing = {var.op for var in behind}  # the ops whose results lead to an address or a mask

    def _prepare(self, op: Op) -> None:
        captured: set[Var] = set()
        for region in op.regions:
            own = {var for block in region for inner in block.ops for var in inner.results}
            own.update(var for block in region for var in block.args)
            for block in region:
                needed = set(block.ops[-1].operands) if block.ops else set()
                steps = []
                for inner in reversed(block.ops[:-1]):
                    used = {*inner.operands, *self.captured[inner]}
                    dead = list((used - needed) & own) if len(region) == 1 else []
                    handler = HANDLERS.get(inner.name, _missing)
                    if hints(inner):  # a step of its own, so that other ops pay nothing
                        steps.append(Step(Op("hint", inner.results, inner.results, parent=inner), _hint, False, []))
                    steps.append(Step(inner, handler, inspect.isgeneratorfunction(handler), dead))
                    needed |= used
                self.steps[block] = steps[::-1]
                captured |= needed - own
        self.captured[op] = captured

    def _polls(self, op: Op) -> bool:
        """Whether it reads memory that another program may be about to change."""
        return any(
            (inner.name in ATOMICS and any(var.users for var in inner.results))
            or inner.attrs.get("isVolatile")
            or (inner.name == "tt.call" and self._polls(self.module.functions[inner.attrs["callee"]]))
            for inner in op.walk()
        )


@functools.lru_cache(maxsize=256)
def plan(module: Module) -> Plan:
    return Plan(module)


def is_plain(loop: Op, stores: bool) -> bool:
    """Whether its body only loads, computes in registers, and perhaps stores."""
    return all(
        (op.name in _PLAIN or is_elementwise(op.name) or (stores and op.name == "tt.store"))
        and not (op.attrs.get("isVolatile") or any(var.type.shared for var in op.operands))
        for op in loop.regions[0][0].walk()
    )


def _hint(frame: Any, step: Op, value: Value) -> Value:
    value = copy.copy(value)  # the op may have handed on a constant, or its operand
    for handle in frame.run.handlers("on_hint"):
        handle(frame, step.parent, value)
    return value


def _missing(frame: Any, op: Op, *operands: Value) -> None:
    raise Unsupported(f"the op {op.name} is not modelled", f"op:{op.name}")
