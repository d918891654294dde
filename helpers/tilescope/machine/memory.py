"""Global memory is the script's own tensors, at their real addresses, so tables of pointers work too."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..ir import Op
from .dtypes import WORDS, Array

_CHUNK, _MOST_CHUNKS = 1 << 18, 64
_ANY_LENGTH = ctypes.c_char * (1 << 60)  # each other length would be a new class


@dataclass(eq=False)
class Allocation:
    storage: Any  # torch's
    address: int
    size: int
    buffer: Array | None = None  # its bytes, if it is no tensor's; then the address need not be real
    _words: dict[int, Array] = field(default_factory=dict)

    def words(self, itemsize: int) -> Array:
        if itemsize not in self._words:
            count = self.size // itemsize
            raw: Any = self.buffer
            if raw is None:
                raw = _ANY_LENGTH.from_address(self.address) if count else bytearray()
            self._words[itemsize] = np.frombuffer(raw, WORDS[itemsize], count)
        return self._words[itemsize]


@dataclass(eq=False)
class View:
    """A tensor argument. Offsets and strides count its own elements."""

    name: str
    allocation: Allocation
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    def __post_init__(self) -> None:
        self.axes, self.extent, self.has_gaps = _geometry(self.shape, self.strides)

    def holds(self, elements: Array) -> Array:
        """Which of these elements of the allocation belong to the view."""
        rest = elements - self.offset
        inside = (rest >= 0) & (rest < self.extent)
        if self.has_gaps:
            for stride, length, _ in self.axes:
                step, rest = np.divmod(rest, stride)
                inside &= step < length
            inside &= rest == 0
        return inside

    def coordinates(self, element: Any) -> list[Any]:
        """The index of an element of the allocation. Past the view's ends, the widest axis runs on."""
        index, rest = [element * 0] * len(self.shape), element - self.offset
        for stride, _, position in self.axes:
            index[position], rest = divmod(rest, stride)
        return index if self.axes else [*index[:-1], rest]


@functools.lru_cache(maxsize=1024)
def _geometry(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[list[tuple[int, int, int]], int, bool]:
    """Stride, length and position of the axes that move through memory, the widest first; the elements from the first
    to the last; and whether some of those are not the view's own. Overlapping views count as solid.
    """
    axes = sorted((axis for axis in zip(strides, shape, range(len(shape))) if axis[0] and axis[1] > 1), reverse=True)
    reach, gaps, overlaps = 1, False, False
    for stride, length, _ in reversed(axes):
        overlaps, gaps = overlaps or stride < reach, gaps or stride > reach
        reach += stride * (length - 1)
    return axes, 0 if 0 in shape else reach, gaps and not overlaps


class Memory:
    """The tensors that one launch may touch. `lookup` finds the storage at an address that was not passed."""

    def __init__(self, lookup: Callable[[int], Any] = lambda address: None) -> None:
        self.views: list[View] = []
        self.allocations: dict[int, Allocation] = {}
        self.nowhere = self._add("no tensor", Allocation(None, 0, 0), 0, (0,), (1,), 1)
        # For a view and an access's pointer operand: addresses in the other tensors that it is meant to reach.
        self.meant: Callable[[View, Any], list[int]] = lambda view, pointer: []
        self.overrun: set[Op] = set()  # the accesses of the tile machine in which some lane left its allocation
        self._lookup = lookup
        self._saved: Snapshot | None = None

    def add(self, name: str, tensor: Any) -> int:
        allocation = self._allocation(tensor.untyped_storage())
        shape, strides = tuple(tensor.shape), tuple(tensor.stride())
        return self._add(name, allocation, tensor.storage_offset(), shape, strides, tensor.element_size())

    def owners(self, addresses: Array, itemsize: int) -> Array:
        """For pointers that were loaded or cast from integers: a view of the whole allocation that each is in."""
        owners = np.full(addresses.shape, self.nowhere)
        pending = np.unique(addresses)
        while pending.size:
            allocation = self.containing(int(pending[0]))
            if allocation is None:
                pending = pending[1:]
                continue
            known = [(i, view) for i, view in enumerate(self.views) if view.allocation is allocation]
            owner = next((i for i, view in known if view.itemsize * view.extent == allocation.size), None)
            if owner is None or self.views[owner].has_gaps:
                name = f"the allocation of {known[0][1].name}" if known else "a tensor passed by address"
                owner = self._add(name, allocation, 0, (allocation.size // itemsize,), (1,), itemsize)
            end = allocation.address + allocation.size
            owners[(addresses >= allocation.address) & (addresses < end)] = owner
            pending = pending[pending >= end]
        return owners

    def containing(self, address: int) -> Allocation | None:
        for allocation in self.allocations.values():
            if 0 <= address - allocation.address < allocation.size:
                return allocation
        storage = self._lookup(address)
        return None if storage is None else self._allocation(storage)

    def _allocation(self, storage: Any) -> Allocation:
        address, size = storage.data_ptr(), storage.nbytes()
        if address not in self.allocations or self.allocations[address].size < size:
            self.allocations[address] = Allocation(storage, address, size)
        return self.allocations[address]

    def _add(self, *fields: Any) -> int:
        self.views.append(View(*fields))
        return len(self.views) - 1

    def remember(self) -> None:
        """From now on, keep what stores overwrite, so that `rewind` can bring it back."""
        self._saved = self._saved or {}

    def about_to_write(self, allocation: Allocation, low: int, high: int, offsets: Callable[[], Array]) -> None:
        """The bytes that are written lie from `low` to `high`. Only if that is far are their `offsets` asked for."""
        if self._saved is None:
            return
        first, last = max(low, 0) // _CHUNK, min(high, allocation.size - 1) // _CHUNK
        near = last - first < _MOST_CHUNKS
        for chunk in range(first, last + 1) if near else np.unique(offsets() // _CHUNK).tolist():
            if (key := (allocation, chunk * _CHUNK, (chunk + 1) * _CHUNK)) not in self._saved:
                self._saved[key] = _bytes(key).copy()

    def rewind(self) -> Snapshot:
        """Undoes every store since `remember`, and returns what they had made of memory."""
        assert self._saved is not None
        after, self._saved = self._saved, {}
        for key, content in after.items():
            after[key] = _bytes(key).copy()
            _bytes(key)[:] = content
        return after

    def restore(self, snapshot: Snapshot) -> None:
        """As if it were stored. It is emptied, so that memory is not held twice."""
        while snapshot:
            key, content = snapshot.popitem()
            self.about_to_write(key[0], key[1], key[1], lambda: np.array([]))
            _bytes(key)[:] = content

    def before(self, key: Key) -> Array:
        """What a part of memory held at `remember`."""
        return (self._saved or {}).get(key, _bytes(key))


def _bytes(key: Key) -> Array:
    return key[0].words(1)[key[1] : key[2]]


Key = tuple[Allocation, int, int]  # a range of its bytes
Snapshot = dict[Key, Array]
