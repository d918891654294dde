"""How far rounding can move a kernel's results: each op is disturbed by what another order of evaluation could do."""

from __future__ import annotations

import numpy as np

from ..ir import Block, Module, Op, Var
from ..machine import dtypes
from ..machine.dtypes import Array
from ..machine.events import Listener
from ..machine.tiles.frame import Frame
from ..machine.tiles.table import executes
from ..machine.values import Value, widened

_JITTER = "tilescope.jitter"
_SUMS = {"arith.addf", "arith.subf"}
_ROUNDS = {"arith.mulf", "arith.divf", "arith.truncf", "tt.fp_to_fp", "math.fma"}
_PRODUCTS = {"tt.dot"}
_IN_A_SUM = 4  # roundings, each of the size of all terms together
_SPLIT_PRODUCTS = {1: 2.0**-21, 3: 2.0**-15, 4: 2.0**-21}  # by inputPrecision: tf32x3, bf16x3 and bf16x6 drop a term


class Jitter(Listener):
    """It must be a run's first listener. Runs with the same seed and opposite signs move each value both ways."""

    def __init__(self, seed: int, sign: int) -> None:
        self._random, self._sign = np.random.default_rng(seed), sign

    def draw(self, shape: tuple[int, ...]) -> Array:
        noise = self._random.uniform(-0.5, 0.5, shape)
        return np.asarray(self._sign * (noise + np.copysign(0.5, noise)))


def jittered(module: Module) -> Module:
    """Changes the module, which must be the caller's own."""

    def visit(block: Block) -> None:
        ops, block.ops = block.ops, []
        for op in ops:
            block.ops.append(op)
            if op.name not in ("tt.reduce", "tt.scan"):
                for inner in (inner for region in op.regions for inner in region):
                    visit(inner)
            for i, var in enumerate(op.results if _is_inexact(op) else ()):
                if var.type.is_float:
                    op.results[i] = Var(var.type, op, list(var.users))
                    terms = [op.operands[i]] if op.name == "tt.reduce" else op.operands
                    var.op = Op(_JITTER, [op.results[i], *terms], [var], {"of": op}, parent=op.parent, number=op.number)
                    block.ops.append(var.op)

    visit(module.root.regions[0][0])
    return module


def _is_inexact(op: Op) -> bool:
    if op.name == "tt.reduce":
        return any(inner.name in _SUMS | _ROUNDS for inner in op.walk())
    if op.name == "tt.fp_to_fp":
        return dtypes.itemsize(op.type.element) < dtypes.itemsize(op.operands[0].type.element)
    return op.name in _SUMS | _ROUNDS | _PRODUCTS or op.name == "tt.dot_scaled"


@executes(_JITTER)
def _jitter(frame: Frame, op: Op, result: Value, *terms: Value) -> Value:
    of, element, source = op.attrs["of"], op.type.element, frame.run.listeners[0]
    assert isinstance(source, Jitter)
    step = dtypes.epsilon(element)
    sizes = [np.abs(widened(term.data, var.type.shape).astype(np.float64)) for term, var in zip(terms, op.operands[1:])]
    if of.name == "tt.reduce":
        bound = _IN_A_SUM * step * sizes[0].sum(of.attrs["axis"] + 1)
    elif of.name in _PRODUCTS:
        step += _SPLIT_PRODUCTS.get(of.attrs.get("inputPrecision"), 0)
        bound = _IN_A_SUM * step * (sizes[0] @ sizes[1] + sizes[2])
    elif of.name == "tt.dot_scaled":  # it may be done in bfloat16
        bound = dtypes.epsilon("bf16") * np.abs(result.data).max(initial=0) * np.ones(result.data.shape)
    else:
        bound = step * (sizes[0] + sizes[1] if of.name in _SUMS else np.abs(result.data.astype(np.float64)))
    bound = np.nan_to_num(bound, nan=0.0, posinf=0.0)
    moved = result.data + bound * source.draw(bound.shape)
    return Value(dtypes.rounded(moved, element)[0])
