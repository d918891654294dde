"""Finds what the inputs behind the wrong elements have in common, and which parts of an input were never read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...model.source import Place
from ...util.numerics import Array
from .constants import Evidence, Noise
from .observations import Clue


@dataclass
class Input:
    """Holds a tensor as a launch found it."""

    name: str
    values: Array
    loads: Sequence[Place]
    read: Array | None = None  # by element, over the whole run, where that is known


def clues(inputs: Sequence[Input], wrong: Array | None) -> list[Clue]:
    """Gives the clues, strongest first. `wrong` marks the wrong elements of the result."""
    found = [clue for each in inputs for clue in (_in_common(each, wrong), _unread(each)) if clue]
    return sorted(dict.fromkeys(found), key=lambda clue: -clue.weight)


def _unread(given: Input) -> Clue | None:
    read = given.read
    if read is None or read.all() or not read.any():
        return None
    along = [read.any(tuple(other for other in range(read.ndim) if other != axis)) for axis in range(read.ndim)]
    parts = [_slice(np.flatnonzero(each), each.size) for each in along]
    is_a_box = all(parts) and math.prod(int(each.sum()) for each in along) == read.sum()
    part = f"`{given.name}[{', '.join(parts)}]`" if is_a_box else f"`{given.name}` in part"
    sentence = f"the kernels read only {part}: {read.sum():,} of the {read.size:,} elements of shape {list(read.shape)}"
    return Clue(sentence, tuple(given.loads), Evidence.ONE_READ if read.sum() == 1 else Evidence.UNREAD)


def _slice(positions: Array, length: int) -> str:
    """Writes positions as an index, or gives nothing if they are not evenly spaced."""
    first, last, steps = positions[0], positions[-1], set(np.diff(positions).tolist())
    if len(positions) == length:
        return ":"
    if len(steps) != 1:
        return "" if steps else str(first)
    step = steps.pop()
    return f"{first or ''}:{last + 1 if last + step < length else ''}" + f":{step}" * (step > 1)


def _in_common(given: Input, wrong: Array | None) -> Clue | None:
    """Looks for a property that an input has in every wrong row or column, and in no other."""
    for noun, guilty, values, read in () if wrong is None else _groups(given, wrong):
        count, others = int(guilty.sum()), int((~guilty).sum())
        if not (count and others):
            continue
        ways = math.lgamma(count + others + 1) - math.lgamma(count + 1) - math.lgamma(others + 1)
        for words, holds, rare in _properties(values, read, guilty):
            if (holds == guilty).all() and (rare or ways > math.log(Noise.COINCIDENCE)):
                where = f"in each of the {count:,} wrong {noun}s" if count > 1 else f"in the one wrong {noun}"
                nowhere = f"in none of the {others:,} right ones" if others > 1 else "not in the right one"
                sentence = f"`{given.name}` {words} {where}, and {nowhere}"
                return Clue(sentence, tuple(given.loads), Evidence.IN_COMMON if rare else Evidence.UNREAD)
    return None


def _groups(given: Input, wrong: Array) -> Iterator[tuple[str, Any, Array, Array | None]]:
    """Yields each way to cut the result and the input into as many parts, with a row for each part."""
    values, read = given.values, given.read
    leading = {math.prod(values.shape[:axis]) for axis in range(1, values.ndim + 1)}
    for axis in range(wrong.ndim, 0, -1):
        rows = math.prod(wrong.shape[:axis])
        if rows > 1 and (rows in leading or values.size == wrong.size):
            noun = "element" if rows == wrong.size else "row" if axis == wrong.ndim - 1 else "slice"
            parts = None if read is None else read.reshape(rows, -1)
            yield noun, wrong.reshape(rows, -1).any(1), values.reshape(rows, -1), parts
    if wrong.ndim > 1 and values.shape[-1:] == wrong.shape[-1:]:
        width = wrong.shape[-1]
        parts = None if read is None else read.reshape(-1, width).T
        yield "column", wrong.reshape(-1, width).any(0), values.reshape(-1, width).T, parts


def _properties(values: Array, read: Array | None, guilty: Array) -> Iterator[tuple[str, Any, bool]]:
    """Yields each property with the parts that have it, and whether it is so rare that even one match is no chance."""
    yield "holds a NaN", np.isnan(values).any(1), True
    yield "holds an infinity", np.isinf(values).any(1), True
    if read is not None:
        yield "goes unread", ~read.any(1), True
    yield "is zero", (values == 0).all(1), values.shape[1] >= Noise.ELEMENTS
    yield "holds a zero", (values == 0).any(1), False
    if (first := values[guilty].flat[0]).is_integer():
        yield f"is {first:g}", (values == first).all(1), False
    yield "is not zero", (values != 0).any(1), False
    yield "is negative", (values < 0).all(1), False
    yield "is positive", (values > 0).all(1), False
    sizes = np.abs(values).max(1)
    yield f"reaches a magnitude of {sizes[guilty].min():.3g} or more", sizes >= sizes[guilty].min(), False
    yield f"stays within a magnitude of {sizes[guilty].max():.3g}", sizes <= sizes[guilty].max(), False
