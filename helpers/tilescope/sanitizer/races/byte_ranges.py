"""Finds the bytes of a storage that a torch op or a kernel touches, as sorted ranges."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from ...machine.dtypes import Array
from ...util.tensors import by_name, mapped
from ..stores import Store

_GATHERS = frozenset({"index", "index_select", "gather", "embedding", "take", "masked_select"})
_SCATTERS = frozenset({
    "index_put_", "_index_put_impl_", "index_copy_", "index_fill_", "index_add_", "scatter_", "scatter_add_",
    "scatter_reduce_", "index_reduce_", "masked_fill_", "masked_scatter_", "put_",
})  # fmt: skip
INDEXED = _GATHERS | _SCATTERS  # ops that touch only some elements of their first argument
_INDICES = ("index", "indices", "mask")
Layout = tuple[Any, Any, int, int]  # a view's shape, strides, offset and element size


class Ranges(NamedTuple):
    """Holds ranges of bytes that are sorted and do not touch."""

    starts: Array
    stops: Array

    @classmethod
    def merged(cls, starts: Array, stops: Array) -> Ranges:
        order = np.argsort(starts, kind="stable")
        starts, reach = starts[order], np.maximum.accumulate(stops[order])
        gaps = np.flatnonzero(starts[1:] > reach[:-1])
        return cls(starts[np.r_[0, gaps + 1]], reach[np.r_[gaps, -1]]) if len(starts) else cls(starts, stops)

    def first_shared(self, other: Ranges) -> int | None:
        """The lowest byte that is in both."""
        after = np.searchsorted(other.stops, self.starts, "right")
        theirs = np.r_[other.starts, np.iinfo(np.int64).max][after]
        meeting = np.flatnonzero(theirs < self.stops)
        return int(max(self.starts[meeting[0]], theirs[meeting[0]])) if len(meeting) else None

    def covers(self, other: Ranges) -> bool:
        both = Ranges.merged(np.r_[self.starts, other.starts], np.r_[self.stops, other.stops])
        return np.array_equal(both.starts, self.starts) and np.array_equal(both.stops, self.stops)


def layout_of(tensor: torch.Tensor) -> Layout:
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.element_size()


def of_view(layout: Layout) -> Ranges:
    shape, strides, offset, itemsize = layout
    starts, run = np.full(0 if 0 in shape else 1, offset, np.int64), 1
    for stride, length in sorted(zip(strides, shape)):
        if stride <= run and len(starts) == 1:
            run += stride * (length - 1)
        else:
            starts = (starts[:, None] + stride * np.arange(length)).ravel()
    return Ranges.merged(starts * itemsize, (starts + run) * itemsize)


def of_accesses(accesses: Iterable[Store]) -> Ranges:
    parts = [Ranges(np.zeros(0, np.int64), np.zeros(0, np.int64))]
    for access in accesses:
        starts = access.lanes()[0] * access.itemsize
        parts.append(Ranges.merged(starts, starts + access.itemsize))
    return Ranges.merged(*map(np.concatenate, zip(*parts)))


class Indexing:
    """Keeps the indices of an op of INDEXED, so that it can be repeated later to see which elements it picks."""

    def __init__(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        _, *others = by_name(func, args, kwargs).items()
        self._op, self._layout = func.overloadpacket, layout_of(args[0])
        self._given = {name: _for_the_repeat(name, value) for name, value in others if name != "out"}

    def __call__(self) -> Ranges:
        shape, strides, offset, itemsize = self._layout
        elements = torch.full(shape, offset)
        for axis, (length, stride) in enumerate(zip(shape, strides)):
            elements += (torch.arange(length) * stride).reshape(-1, *[1] * (len(shape) - axis - 1))
        if self._op.__name__ in _GATHERS:
            picked = self._op(elements, **self._given)
        else:
            picked = elements[self._op(torch.zeros(shape, dtype=torch.float32), **self._given).isnan()]
        starts = picked.flatten().numpy() * itemsize
        return Ranges.merged(starts, starts + itemsize)


def _for_the_repeat(name: str, value: Any) -> Any:
    """Copies indices. Values become NaN, which shows in an element however the op combines it with what is there."""
    if name in _INDICES:
        return mapped(value, torch.Tensor, torch.clone)
    if isinstance(value, torch.Tensor):
        return torch.tensor(torch.nan, dtype=torch.float32).expand(value.shape)
    return torch.nan if name == "value" else value
