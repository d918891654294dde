"""Ops that make values or move their lanes about, and compute nothing."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir import Op, Type
from ....util.errors import Unsupported
from ... import dtypes
from ...dtypes import Array
from ...values import Value, bounds, combined, either, tidy, widened
from ...wide_loops import chosen
from ..frame import Frame
from ..table import executes


@executes("arith.constant", "tt.make_range", "ub.poison", "llvm.mlir.undef")
def constant(frame: Frame, op: Op) -> Value:
    known = frame.run.plan.constants
    if op not in known:
        if op.name == "tt.make_range":
            data = np.arange(op.attrs["start"], op.attrs["end"], dtype=np.int32)[None]
        elif op.name == "arith.constant":
            data = _literal(op.attrs["value"], op.type)
        elif op.type.shared or op.type.element.startswith(("!", "desc")):
            data = np.zeros(1, np.int64)
        else:
            data = _literal(0, op.type)
        known[op] = Value(data, span=(int(data.min()), int(data.max())) if data.dtype.kind == "i" else None)
    return known[op]


def _literal(written: Any, type: Type) -> Array:
    text = str(written).lower().removeprefix("dense<")
    text = re.split(r">?:", text)[0]
    word = dtypes.WORDS[dtypes.itemsize(type.element)]
    if text.startswith('"0x'):  # long lists are written as their bytes
        data = dtypes.from_bits(np.frombuffer(bytes.fromhex(text[3:-1]), word).copy(), type.element)
    else:
        data = np.concatenate([_number(item, type.element, word) for item in re.findall(r"[^\[\],]+", text)])
    return data.reshape(1, *(type.shape if data.size > 1 else [1] * len(type.shape)))


def _number(text: str, element: str, word: Any) -> Array:
    if text.startswith("0x"):
        return dtypes.from_bits(np.array([int(text, 16)], word), element)
    if dtypes.held_as(element).kind == "f":
        return dtypes.rounded(np.array([float(text)]), element)[0]
    number = {"true": 1, "false": 0}[text] if text.isalpha() else int(text)
    return np.array([number % 2**64], np.uint64).astype(dtypes.held_as(element))


@executes("tt.get_program_id", "tt.get_num_programs")
def grid_position(frame: Frame, op: Op) -> Value:
    axis = op.attrs["axis"]
    if op.name == "tt.get_num_programs":
        return Value(np.array([frame.run.grid[axis]], np.int32))
    ids, grid = frame.programs, frame.run.grid
    if grid[axis] < math.prod(grid):
        ids = ids // math.prod(grid[:axis]) % grid[axis]
    low, high = bounds(ids)
    return Value((ids[:1] if low == high else ids).astype(np.int32), span=(low, high))


@executes("tt.broadcast", "ttg.convert_layout")
def unchanged(frame: Frame, op: Op, value: Value) -> Value:
    return value


@executes("tt.splat", "tt.unsplat")
def splat(frame: Frame, op: Op, value: Value) -> Value:
    return value.reshaped(_to_rank(len(op.results[0].type.shape)))


@functools.cache
def _to_rank(rank: int) -> Callable[[Array], Array]:
    return operator.methodcaller("reshape", -1, *[1] * rank)


@executes("tt.expand_dims")
def expand_dims(frame: Frame, op: Op, value: Value) -> Value:
    where = (*[slice(None)] * (op.attrs["axis"] + 1), None)
    return value.reshaped(operator.itemgetter(where))


@executes("tt.trans", "tt.reshape")
def rearrange(frame: Frame, op: Op, value: Value) -> Value:
    if op.type.shared:
        return frame.batch.shared.derive(value, op, functools.partial(_rearranged, op))
    return value.reshaped(functools.partial(_rearranged, op))


def _rearranged(op: Op, array: Array) -> Array:
    if op.name == "tt.trans":
        return array.transpose(0, *(axis + 1 for axis in op.attrs.get("order", (1, 0))))
    if array.size == len(array):
        return array.reshape(-1, *[1] * len(op.type.shape))
    return widened(array, op.operands[0].type.shape).reshape(len(array), *op.type.shape)


@executes("tt.join", "tt.cat")
def join(frame: Frame, op: Op, *halves: Value) -> Value:
    def build(arrays: list[Array]) -> Array:
        pair = np.broadcast_arrays(*(widened(array, op.operands[0].type.shape) for array in arrays))
        return np.stack(pair, -1) if op.name == "tt.join" else np.concatenate(pair, 1)

    return combined(halves, build)


@executes("tt.split")
def split(frame: Frame, op: Op, value: Value) -> list[Value]:
    return [value.reshaped(lambda array: array[..., 0]), value.reshaped(lambda array: array[..., -1])]


@executes("tt.gather")
def gather(frame: Frame, op: Op, source: Value, indices: Value) -> Value:
    axis, shape = op.attrs["axis"], op.operands[0].type.shape
    index = widened(indices.data, op.type.shape).astype(np.int64)
    inside = index % shape[axis]
    result = combined([source], lambda arrays: np.take_along_axis(widened(arrays[0], shape), inside, axis + 1))
    result.taint = either(result.taint, indices.taint)
    if (inside != index).any():
        for handle in frame.run.handlers("on_gather_out_of_range"):
            handle(frame, op, index, result)
    return result


@executes("arith.select")
def select(frame: Frame, op: Op, condition: Value, yes: Value, no: Value) -> Value:
    for handle in frame.run.handlers("on_branch"):
        handle(frame, op, condition.data)
    if condition.taint is None and condition.data.size == 1:
        return yes if condition.data.item() else no
    if op.type.shared and yes.owner != no.owner:
        raise Unsupported("programs that choose between shared-memory buffers are not modelled", "chosen-buffer")
    rank = yes.data.ndim

    def aligned(array: Array) -> Array:  # a scalar condition may choose between tiles
        return array.reshape(array.shape + (1,) * (rank - array.ndim))

    truth = aligned(condition.data)
    result = combined([yes, no], lambda arrays: chosen(truth, *arrays))
    if condition.taint is not None:
        result.taint = tidy(either(result.taint, aligned(condition.taint)))
    return result
