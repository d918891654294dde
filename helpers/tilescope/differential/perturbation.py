"""Measures how far a kernel's results can rightly move, by disturbing each op as another evaluation could."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import Block, Module, Op, Var
from ..machine import dtypes
from ..machine.access import Access
from ..machine.dtypes import Array
from ..machine.events import Listener
from ..machine.memory import Allocation
from ..machine.tiles.frame import Frame
from ..machine.tiles.ops.atomics import EXCHANGE
from ..machine.tiles.table import executes
from ..machine.values import Value, widened

_RESULT, _ARGUMENT, _ORDER, _OPEN = (f"tilescope.{name}" for name in ("result", "argument", "order", "open"))
_SUMS = {"arith.addf", "arith.subf"}
_ROUNDS = {"arith.mulf", "arith.divf", "arith.truncf", "math.fma", "tt.approx_divf"}
_DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
_FOLDS = {"tt.reduce", "tt.scan"}
_PRODUCTS_IN_HARDWARE = {"tt.dot_scaled", "ttng.warp_group_dot_wait", "ttng.tmem_load"}  # their terms are not at hand
_FUNCTIONS = {
    "arith.remf", "tt.extern_elementwise",
    *(f"math.{name}" for name in ("exp", "exp2", "log", "log2", "sin", "cos", "tanh", "sqrt", "rsqrt", "erf")),
}  # fmt: skip
_ROUNDINGS = 4  # in a function, or in a sum: there each is of the size of all terms together
_SPLIT_PRODUCTS = {1: 2.0**-21, 3: 2.0**-15, 4: 2.0**-21}  # by inputPrecision: tf32x3, bf16x3 and bf16x6 drop a term
_TINY = 2.0**-126  # approximate instructions flush what is smaller


def _past_the_range(op: Op, x: Array, *_: Array) -> Array:
    """Narrow results share a register, and one that is out of range can spill into the others."""
    bits = 8 * dtypes.itemsize(op.type.element)
    low, high = (-(2.0 ** (bits - 1)) - 1, 2.0 ** (bits - 1)) if op.name == "arith.fptosi" else (-1, 2.0**bits)
    outside = ~((x > low) & (x < high))
    return outside | (bits < 16 and outside.any())


# The lanes for which the language promises no value.
_UNDEFINED: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), _past_the_range),
    **dict.fromkeys(
        ("arith.shli", "arith.shrsi", "arith.shrui"), lambda op, a, by: dtypes.unsigned(by) >= 8 * by.itemsize
    ),
    **dict.fromkeys(_DIVISIONS, lambda op, a, b: b == 0),
    "tt.clampf": lambda op, x, low, high: (np.isnan(x) & (not op.attrs.get("propagateNan"))) | (low > high),
    "tt.bitcast": lambda op, x: x != x,  # a NaN's sign and payload
    "tt.histogram": lambda op, x, *_: np.array(((x < 0) | (x >= op.type.size)).any()),
}


class Perturbation(Listener):
    """Disturbs each op, as a run's first listener. One seed with opposite signs moves each value both ways.

    It also notes what hangs on the order of lanes and programs, which the tile machine never varies.
    """

    def __init__(self, seed: int, sign: int) -> None:
        self.random, self.seed, self.sign = np.random.default_rng(seed), seed, sign
        self.leeway = defaultdict[Allocation, list[tuple[Array, Array]]](list)  # offsets in bytes, and amounts
        self.shuffled = False  # whether a tile's lanes may come in any order, and more than its total is used
        self.divided_by_zero: Op | None = None
        self._taken = defaultdict[Allocation, list[Array]](list)

    def draw(self, shape: tuple[int, ...]) -> Array:
        noise = self.random.uniform(-0.5, 0.5, shape)
        return np.asarray(self.sign * (noise + np.copysign(0.5, noise)))

    def on_access(self, access: Access) -> None:
        if access.kind == "load" or access.value is None:
            return
        offsets, op, area = access.byte_offsets(), access.op, access.view.allocation
        if access.kind == "store":
            places, counts = np.unique(offsets, return_counts=True)
            self.leeway[area].append((places[counts > 1], np.array(np.inf)))
        elif any(var.users for var in op.results) or op.attrs.get("atomic_rmw_op") == EXCHANGE or "cas" in op.name:
            self._taken[area].append(offsets)
        elif access.value.dtype.kind == "f":
            terms = np.abs(access.full(access.flat(access.value.data))[access.full(access.mask)].astype(np.float64))
            _, inverse, counts = np.unique(offsets, return_inverse=True, return_counts=True)
            there = np.abs(dtypes.from_bits(access.words[offsets // access.itemsize], access.element))
            self.leeway[area].append(
                (offsets, dtypes.epsilon(access.element) * (there + terms * counts[inverse]) + _TINY)
            )

    def on_row_overrun(self, access: Access, changed: Array) -> None:
        self.on_access(access)

    @property
    def turns_matter(self) -> bool:
        """Whether some lanes met at an atomic whose result tells who came first."""
        return any(len(np.unique(each := np.concatenate(parts))) < len(each) for parts in self._taken.values())


def perturbed(module: Module) -> Module:
    """Changes the module, which must be the caller's own."""

    def visit(block: Block) -> None:
        ops, block.ops = block.ops, []
        for op in ops:
            if op.name == "tt.reduce" or (op.name in _FUNCTIONS and op.type.is_float):
                given, op.operands = op.operands, [Var(var.type, users=[op]) for var in op.operands]
                before = Op(_ORDER if op.name == "tt.reduce" else _ARGUMENT, given, op.operands, {"of": op})
                block.ops.append(_beside(op, before))
            block.ops.append(op)
            for inner in () if _step_of(op) else (inner for region in op.regions for inner in region):
                visit(inner)
            if op.name == "tt.cat" or op.attrs.get("allow_reorder"):
                given, op.results = op.results, [Var(op.type, op, list(op.results[0].users))]
                block.ops.append(_beside(op, Op(_ORDER, op.results, given, {"of": op})))
            for i, var in enumerate(op.results):
                inexact = var.type.is_float and _is_inexact(op)
                if inexact or (op.name in _UNDEFINED and var.type.element != "ptr"):
                    op.results[i] = Var(var.type, op, list(var.users))
                    terms = [op.results[i], *(() if op.name in _PRODUCTS_IN_HARDWARE else op.operands)]
                    block.ops.append(_beside(op, Op(_RESULT if inexact else _OPEN, terms, [var], {"of": op})))

    visit(module.root.regions[0][0])
    return module


def _beside(op: Op, new: Op) -> Op:
    new.parent, new.number = op.parent, op.number
    for var in new.results:
        var.op = new
    return new


def _step_of(op: Op) -> str | None:
    """What a reduction or a scan does at each step, if that is one op. Longer functions are disturbed inside."""
    steps = op.regions[0][0].ops if op.name in _FOLDS else ()
    return steps[0].name if len(steps) == 2 and len(op.operands) == 1 else None


def _is_inexact(op: Op) -> bool:
    if op.name == "tt.fp_to_fp":
        return dtypes.itemsize(op.type.element) < dtypes.itemsize(op.operands[0].type.element)
    return (_step_of(op) or op.name) in {*_SUMS, *_ROUNDS, *_FUNCTIONS, *_PRODUCTS_IN_HARDWARE, "tt.dot"}


def _source(frame: Frame) -> Perturbation:
    source = frame.run.listeners[0]
    assert isinstance(source, Perturbation)
    return source


def _moved(frame: Frame, data: Array, bound: Array, element: str) -> Value:
    bound = np.nan_to_num(bound, nan=0.0, posinf=0.0)
    return Value(dtypes.rounded(data + bound * _source(frame).draw(bound.shape), element)[0])


@executes(_RESULT)
def _result(frame: Frame, op: Op, result: Value, *terms: Value) -> Value:
    of, element = op.attrs["of"], op.type.element
    step, size = dtypes.epsilon(element), np.abs(result.data.astype(np.float64))
    given = [widened(term.data, var.type.shape).astype(np.float64) for term, var in zip(terms, op.operands[1:])]
    if of.name in _FOLDS:
        bound = _in_a_fold(of, given[0], result.data, step)
    elif of.name == "tt.dot":
        step += _SPLIT_PRODUCTS.get(of.attrs.get("inputPrecision"), 0)
        bound = _ROUNDINGS * step * (np.abs(given[0]) @ np.abs(given[1]) + np.abs(given[2]))
    elif of.name in _PRODUCTS_IN_HARDWARE:
        step = dtypes.epsilon("bf16") if of.name == "tt.dot_scaled" else _ROUNDINGS**2 * step  # that may use bfloat16
        bound = step * np.where(np.isfinite(size), size, 0).max(initial=0) * np.ones(size.shape)
    elif of.name in _FUNCTIONS:
        bound = _ROUNDINGS * step * size + _TINY * (size < _TINY) * (size > 0)
    else:
        bound = step * (np.abs(given[0]) + np.abs(given[1]) if of.name in _SUMS else size)
    return _moved(frame, result.data, bound, element)


def _in_a_fold(op: Op, terms: Array, result: Array, step: float) -> Array:
    """A sum's bound includes this machine's own error, which grows where it adds one term after another."""
    axis, scans = op.attrs["axis"] + 1, op.name == "tt.scan"
    roundings = step * (_ROUNDINGS + terms.shape[axis] ** 0.5)
    if _step_of(op) not in _SUMS:
        return np.asarray(roundings * np.abs(result))

    def total(x: Array) -> Array:
        if scans and op.attrs.get("reverse"):
            return np.flip(np.cumsum(np.flip(x, axis), axis), axis)
        return np.cumsum(x, axis) if scans else x.sum(axis)

    return np.asarray(roundings * total(np.abs(terms)) + np.abs(total(terms) - result))


@executes(_ARGUMENT)
def _argument(frame: Frame, op: Op, *operands: Value) -> list[Value]:
    """A function may give the exact value at a neighbouring argument. Near its zeros, that is most of its error."""

    def near(value: Value, element: str) -> Value:
        flushed = np.where((np.abs(value.data) < _TINY) & (_source(frame).sign < 0), 0 * value.data, value.data)
        return _moved(frame, flushed, dtypes.epsilon(element) * np.abs(flushed) * (flushed % 1 != 0), element)

    return [near(value, var.type.element) if var.type.is_float else value for value, var in zip(operands, op.operands)]


@executes(_ORDER)
def _order(frame: Frame, op: Op, *operands: Value) -> list[Value]:
    """A reduction takes its lanes in any order, which decides ties. `tl.cat` and some reshapes give them in any."""
    axis, shape = op.attrs["of"].attrs.get("axis"), op.type.shape
    if axis is None:  # the same for tiles of one size, which may be reduced together
        _source(frame).shuffled |= len(shape) > 1 or any(user.name != "tt.reduce" for user in op.results[0].users)
        lanes = np.random.default_rng(_source(frame).seed).permutation(op.type.size)[:: _source(frame).sign]
        return [operands[0].reshaped(lambda a: widened(a, shape).reshape(len(a), -1)[:, lanes].reshape(-1, *shape))]
    order = _source(frame).random.permutation(shape[axis])[:: _source(frame).sign]
    return [value.reshaped(lambda array: widened(array, shape).take(order, axis + 1)) for value in operands]


@executes(_OPEN)
def _open(frame: Frame, op: Op, result: Value, *terms: Value) -> Value:
    lanes: Any = _UNDEFINED[op.attrs["of"].name](op.attrs["of"], *(term.data for term in terms))
    if not lanes.any():
        return result
    if op.attrs["of"].name in _DIVISIONS:
        _source(frame).divided_by_zero = op.attrs["of"]
    shape = np.broadcast_shapes(lanes.shape, result.data.shape)
    words = _source(frame).random.integers(0, 256, (*shape, dtypes.itemsize(op.type.element)), np.uint8)
    anything = dtypes.from_bits(words.view(dtypes.WORDS[words.shape[-1]])[..., 0], op.type.element)
    return Value(np.where(lanes, anything, result.data))
