"""Value: one IR variable, for every program of a batch at once."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .dtypes import Array

Span = tuple[int, int]
TAINT = np.uint32


class Value:
    """`data` has a leading program axis, then the tile's axes. Any axis may have length 1 and stand for all of it.

    An integer or pointer tile may be kept as `terms`: small int64 arrays (per program, per row, per column) whose
    sum it is. Addresses usually reach memory in that form and are never written out.

    `taint` holds, lane by lane, bits that listeners set and that spread with the data. None means none.
    `owner` says which tensor argument a pointer came from: one index, or an array of them.
    """

    __slots__ = ("_data", "_span", "dtype", "owner", "taint", "terms")

    def __init__(self, data: Array, taint: Array | None = None, owner: Any = None, span: Span | None = None) -> None:
        self._data: Array | None = data
        self.dtype = data.dtype
        self.terms: tuple[Array, ...] | None = None
        self._span = span
        self.taint = taint
        self.owner = owner

    @classmethod
    def sum_of(
        cls,
        terms: Sequence[Array],
        dtype: np.dtype[Any],
        span: Span | None,
        taint: Array | None = None,
        owner: Any = None,
    ) -> Value:
        """`terms` must add up to values that `dtype` can hold."""
        if len(terms) == 1:
            return cls(terms[0].astype(dtype, copy=False), taint, owner, span)
        value = cls(terms[0], taint, owner, span)
        value._data, value.terms, value.dtype = None, tuple(terms), dtype
        return value

    @property
    def data(self) -> Array:
        if self._data is None:
            assert self.terms is not None
            self._data = total(self.terms, self.dtype)
        return self._data

    @property
    def span(self) -> Span:
        """Bounds on an integer value. They may be wider than its true range."""
        if self._span is None:
            low = high = 0
            for part in self.terms or (self.data,):
                least, most = bounds(part)
                low, high = low + least, high + most
            self._span = low, high
        return self._span

    @property
    def known_span(self) -> Span | None:
        """The bounds, if they are there or are cheap."""
        return self.span if self._span or self.terms or self.data.size <= 64 else None

    def addends(self) -> tuple[Array, ...]:
        return self.terms or (self.data.astype(np.int64, copy=False),)

    def reshaped(self, change: Callable[[Array], Array]) -> Value:
        """Moves lanes about. `change` must work on arrays whose axes have length 1."""
        taint, owner = self.taint, self.owner
        if taint is not None:
            taint = change(taint)
        if type(owner) is np.ndarray:
            owner = change(owner)
        if self.terms is None:
            return Value(change(self.data), taint, owner, self._span)
        return Value.sum_of(list(map(change, self.terms)), self.dtype, self._span, taint, owner)

    def take(self, rows: Array | slice) -> Value:
        """The value for some of the programs."""
        if self._data is not None and len(self._data) == 1 and self.taint is None and self.owner is None:
            return self
        return self.reshaped(lambda array: array[rows] if len(array) > 1 else array)

    def add_taint(self, lanes: Array, bit: int) -> None:
        self.taint = either(self.taint, tainted(lanes, bit))

    def clear_taint(self, bits: int, lanes: Array | None = None) -> None:
        if self.taint is not None:
            kept = restricted(self.taint, ~bits)
            self.taint = tidy(kept if lanes is None else np.where(lanes, kept, self.taint))


def bounds(array: Array) -> Span:
    if array.size > 32:
        return int(array.min()), int(array.max())
    items = array.ravel().tolist()  # for so few, this is quicker
    return int(min(items)), int(max(items))


def all_of(mask: Array) -> bool:
    return bool(mask) if mask.size == 1 else bool(np.count_nonzero(mask) == mask.size)


@functools.cache
def everywhere(rank: int) -> Array:
    """A mask that holds throughout a tile."""
    return np.ones((1,) * (rank + 1), np.bool_)


def as_run(positions: Array) -> Array | slice:
    """Rising positions that are neighbours become a slice, which copies nothing."""
    neighbours = len(positions) and all_of(positions[1:] - positions[:-1] == 1)
    return slice(int(positions[0]), int(positions[-1]) + 1) if neighbours else positions


def tainted(lanes: Array, bit: int) -> Array:
    """Taint takes the narrowest words that hold its bits. Past 64 those are Python's integers: slow, but exact."""
    return lanes * _as_word(bit)


@functools.lru_cache(maxsize=256)
def _as_word(bit: int) -> Array:
    return np.array(bit, np.promote_types(TAINT, np.min_scalar_type(bit)))


def restricted(taint: Array, bits: int) -> Array:
    return taint & (bits if taint.dtype == object else taint.dtype.type(bits % 256**taint.itemsize))


_size = operator.attrgetter("size")


def total(terms: Sequence[Array], dtype: Any = np.int64) -> Array:
    result, *rest = sorted(terms, key=_size) if len(terms) > 1 else terms
    result = result.astype(dtype, copy=False)
    for term in rest:
        result = result + term.astype(dtype, copy=False)
    return result


def add_terms(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
    """The terms of a sum. Two are merged wherever one already has room for the other."""
    if len(left) == 1 and left[0].size == 1:
        left, right = right, left
    if len(right) == 1 and right[0].size == 1:  # a base, or a constant: it fits in with any term
        smallest, *others = sorted(left, key=_size)
        return [smallest + right[0], *others]
    terms = list(left)
    for term in right:
        best = None
        for i, other in enumerate(terms):
            fits = all(map(operator.le, term.shape, other.shape)) or all(map(operator.ge, term.shape, other.shape))
            if fits and (best is None or other.size < terms[best].size):
                best = i
        if best is None:
            terms.append(term)
        else:
            terms[best] = terms[best] + term
    return terms


def either(*taint: Array | None) -> Array | None:
    result = None
    for array in taint:
        if array is not None:
            result = array if result is None else result | array
    return result


def tidy(taint: Array | None) -> Array | None:
    return taint if taint is not None and taint.any() else None


def widened(array: Array, shape: Sequence[int]) -> Array:
    """`array` with its tile axes at full length. The program axis stays as it is."""
    return array if array.shape[1:] == tuple(shape) else np.broadcast_to(array, (len(array), *shape))


def combined(values: Sequence[Value], build: Callable[[list[Array]], Array]) -> Value:
    """Assembles one value from the lanes of several: `build` is applied to data, taint and owners alike."""
    result = Value(build([value.data for value in values]))
    blank = (1,) * values[0].data.ndim
    if any(value.taint is not None for value in values):
        result.taint = tidy(build([np.zeros(blank, TAINT) if v.taint is None else v.taint for v in values]))
    owners = [value.owner for value in values if value.owner is not None]
    if all(isinstance(owner, int) for owner in owners) and len(set(owners)) <= 1:
        result.owner = owners[0] if owners else None
    else:
        filled = [-1 if value.owner is None else value.owner for value in values]
        result.owner = build([np.full(blank, owner) if isinstance(owner, int) else owner for owner in filled])
    return result


def reunited(parts: Sequence[tuple[Array, Sequence[Value]]], programs: int) -> list[Value]:
    """Joins what diverged programs computed. Each part is some programs' positions, and their values."""
    if len(parts) == 1:
        return list(parts[0][1])

    def build(arrays: list[Array]) -> Array:
        whole = np.empty(
            (programs, *np.broadcast_shapes(*(array.shape[1:] for array in arrays))), np.result_type(*arrays)
        )
        for (rows, _), array in zip(parts, arrays):
            whole[rows] = array
        return whole

    return [combined(column, build) for column in zip(*(values for _, values in parts))]
